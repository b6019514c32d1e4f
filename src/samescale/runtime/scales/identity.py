"""The identity transform, for a matrix that is already normalised. The scale only checks the units."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from samescale.runtime.arrays import FloatArray
from samescale.runtime.io.container import Container
from samescale.runtime.samples.design import Design, MatrixDesign
from samescale.runtime.samples.sample import Sample
from samescale.runtime.scales.base import LookupTableScale


@dataclass(frozen=True, eq=False, repr=False)
class IdentityScale(LookupTableScale):
    """Limits on a sample's moments, which the compatibility distance ignores. They detect a shift or another unit."""

    method = "none"
    title = "unchanged"
    design_types = (MatrixDesign,)
    preserves_sample_moments = True

    min_mean: float  # Of a sample's informative features.
    max_mean: float
    min_deviation: float  # Their standard deviation.
    max_deviation: float

    @classmethod
    def read(cls, file: Container, design: Design, sample_count: int, parameters: dict[str, float]) -> Self:
        limits = (parameters[key] for key in ("min_mean", "max_mean", "min_deviation", "max_deviation"))
        return cls(design, sample_count, *limits)

    def build_lookup_table(self, sample: Sample) -> FloatArray:
        return sample.unique_values

    def synthesize_raw_values(self, expression: FloatArray) -> FloatArray:
        # A mean profile has a smaller standard deviation than a real sample.
        std_ratio = np.sqrt(self.min_deviation * self.max_deviation) / (np.nanstd(expression) or 1)
        return (expression - np.nanmean(expression)) * std_ratio + (self.min_mean + self.max_mean) / 2

    def _find_units_rejection_reason(self, sample: Sample) -> str | None:
        mean, std = compute_sample_moments(self.design, sample)
        if self.min_mean <= mean <= self.max_mean and self.min_deviation <= std <= self.max_deviation:
            return None
        return (
            f"seems to be in other units than the study: its mean is {mean:.3g} (expected {self.min_mean:.3g} "
            f"to {self.max_mean:.3g}) and its standard deviation {std:.3g} (expected {self.min_deviation:.3g} "
            f"to {self.max_deviation:.3g}). Normalise and log-transform it as the study was."
        )


def compute_sample_moments(design: Design, sample: Sample) -> tuple[float, float]:
    """Return the mean and standard deviation of the informative features' non-missing values."""
    values = sample.values[design.informative] if design.informative.any() else sample.values
    values = values[~np.isnan(values)]
    return (float(values.mean()), float(values.std())) if len(values) else (0.0, 0.0)
