"""Reference-gene normalisation, for panels: each log value minus the mean of the sample's reference genes."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from samescale.errors import FitError
from samescale.messages import Command, Hint, Message, format_list
from samescale.runtime.arrays import FloatArray, IntArray
from samescale.runtime.io.container import Container
from samescale.runtime.samples.design import Design, MatrixDesign
from samescale.runtime.samples.informative_features import UNDETECTED_CT
from samescale.runtime.samples.sample import Sample
from samescale.runtime.scales.base import LOG_TRANSFORMED_MESSAGE, LookupTableScale, is_log_transformed

LOG_UNITS, LINEAR_UNITS, CT_UNITS = 0.0, 1.0, 2.0
_MAX_MEAN_DECREASE = 4  # From `level`, in log2. No usable sample has a lower reference mean.
_MIN_DISCORDANT_DEVIATION = 0.5  # In log2. Replicate wells differ as much.


@dataclass(frozen=True, eq=False, repr=False)
class ReferenceScale(LookupTableScale):
    """The output increases with expression for any `units`, so Ct values become −ΔCt."""

    method = "reference"
    title = "reference-gene normalisation"
    design_types = (MatrixDesign,)

    reference_features: IntArray  # Indices of the reference genes.
    units: float  # LOG_UNITS, LINEAR_UNITS or CT_UNITS.
    floor: float  # Replaces non-positive linear values before the logarithm.
    level: float  # The study's mean of the reference genes' log values.

    @classmethod
    def read(cls, file: Container, design: Design, sample_count: int, parameters: dict[str, float]) -> Self:
        reference_features = file.read_indices("scale/reference_features", None, range(design.n_probes))
        units, floor = parameters["units"], parameters["floor"]
        file.require(units in (LOG_UNITS, LINEAR_UNITS, CT_UNITS) and floor > 0, "its units are not valid")
        return cls(design, sample_count, reference_features, units, floor, parameters["level"])

    @property
    def reference_genes(self) -> tuple[str, ...]:
        return tuple(self.design.features[index] for index in self.reference_features)

    def build_lookup_table(self, sample: Sample) -> FloatArray:
        if math.isnan(reference_mean := self.compute_reference_mean(sample)):
            genes = format_list(self.reference_genes)
            raise FitError(f"{sample.name} lacks a reference gene, of {genes}. Give them all.")
        return self._to_log_values(sample.unique_values) - reference_mean

    def compute_reference_mean(self, sample: Sample) -> float:
        return float(self._to_log_values(self._get_reference_values(sample)).mean())

    def find_discordant_references(self, expression: FloatArray) -> dict[str, float]:
        features, ranges = self.reference_features, self.compatibility
        if not ranges or len(features) < 2 or not ranges.informative[features].all():
            return {}
        indices = np.searchsorted(np.flatnonzero(ranges.informative), features)
        deviations = expression[features] - ranges.means[indices]
        # One gene's error moves the others too, but by less. Of two genes, either may be the wrong one.
        suspects = range(2) if len(features) == 2 else [np.abs(deviations).argmax()]
        return {
            self.reference_genes[index]: float(deviations[index]) / (len(features) - 1)
            for index in suspects
            if abs(deviations[index]) > max(ranges.half_widths[indices[index]], _MIN_DISCORDANT_DEVIATION)
        }

    def synthesize_raw_values(self, expression: FloatArray) -> FloatArray:
        values = expression + self.level
        values[self.reference_features] = np.nan_to_num(values[self.reference_features], nan=self.level)
        return np.exp2(values) if self.units == LINEAR_UNITS else -values if self.units == CT_UNITS else values

    def _find_missingness_rejection_reason(self, sample: Sample) -> str | None:
        if reason := super()._find_missingness_rejection_reason(sample):
            return reason
        values = self._get_reference_values(sample)
        upper_bound = UNDETECTED_CT if self.units == CT_UNITS else np.inf
        is_detected = values > 0 if self.units == LINEAR_UNITS else values < upper_bound
        if not is_detected.all():
            undetected_genes = format_list(np.array(self.reference_genes)[~is_detected])
            return Message(
                f"has no signal for a reference gene: {undetected_genes}. Measure the sample again.",
                Hint(t"If the panel has other reference genes or units, use {Command('adapt')}."),
            )
        return None

    def _find_units_rejection_reason(self, sample: Sample) -> str | None:
        if self.units == LINEAR_UNITS:
            if is_log_transformed(sample) and self.compute_reference_mean(sample) < self.level - _MAX_MEAN_DECREASE:
                return f"{LOG_TRANSFORMED_MESSAGE}, but the study's are linear. Give values in the study's units."
        elif np.abs(self._get_reference_values(sample)).max() > 2 * UNDETECTED_CT:
            return "seems to hold linear values, but the study's are not. Give values in the study's units."
        return None

    def _get_reference_values(self, sample: Sample) -> FloatArray:
        return sample.unique_values.take(sample.inverse_indices.take(self.reference_features))

    def _to_log_values(self, values: FloatArray) -> FloatArray:
        if self.units == LINEAR_UNITS:
            return np.log2(np.where(values <= 0, self.floor, values))
        return -np.minimum(values, UNDETECTED_CT) if self.units == CT_UNITS else values
