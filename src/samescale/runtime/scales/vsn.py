"""The VSN add-on: fit a sample's offset a and log scale factor b to the study's means, then apply asinh."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from samescale.errors import FitError
from samescale.runtime.arrays import FloatArray, IntArray
from samescale.runtime.io.container import Container
from samescale.runtime.samples.design import Chip, Design, MatrixDesign, ProbeSelection
from samescale.runtime.samples.sample import Sample
from samescale.runtime.scales.base import LOG_TRANSFORMED_MESSAGE, Profile, Scale, is_log_transformed
from samescale.runtime.scales.summarization import summarize_probesets
from samescale.runtime.scales.vsn_likelihood import VsnFit, compute_sample_sums, minimize_neg_log_likelihood


@dataclass(frozen=True, eq=False, repr=False)
class VsnScale(Scale):
    method = "vsn"
    title = "VSN"
    design_types = (Chip, MatrixDesign)
    has_likelihood = True

    stable_probes: IntArray  # (K,): indices of the probes that remained after least-trimmed-squares trimming
    means: FloatArray  # (K,): their means of h = asinh(a + exp(b) x)
    variance: float  # The residual variance of h around `means`.
    offset: float  # The output is h / ln 2 - offset, which tends to log2 x for large x.
    probe_effects: FloatArray  # (probes,): the median polish's row effects, log2; zeros for a matrix

    @classmethod
    def read(cls, file: Container, design: Design, sample_count: int, parameters: dict[str, float]) -> Self:
        probes = file.read_indices("scale/stable_probes", None, range(design.n_probes))
        means = file.read_array("scale/means", "<f8", len(probes))
        effects = file.read_array("scale/probe_effects", "<f8", design.n_probes)
        file.require(parameters["variance"] > 0 and bool(np.abs(means).max() < 700), "its VSN fit is not valid")
        return cls(design, sample_count, probes, means, parameters["variance"], parameters["offset"], effects)

    def synthesize_raw_values(self, expression: FloatArray) -> FloatArray:
        log_values = np.log(super().synthesize_raw_values(expression))
        z = np.sinh(log_values + (self.probe_effects + self.offset) * math.log(2))
        return 1e4 * (z - np.nanmin(z)) / (np.nanquantile(z, 0.99) - np.nanmin(z))

    def _find_units_rejection_reason(self, sample: Sample) -> str | None:
        return find_vsn_rejection_reason(sample) if isinstance(self.design, MatrixDesign) else None

    def _transform(self, sample: Sample, selection: ProbeSelection) -> Profile:
        fit = fit_vsn_sample(sample, self.stable_probes, self.means, self.variance)
        lookup_table = transform_unique_values(fit.a[0], fit.b[0], self.offset, sample)
        return Profile(summarize_probesets(lookup_table, sample, self.probe_effects, selection), fit.neg_log_likelihood)


def find_vsn_rejection_reason(sample: Sample) -> str | None:
    reason = f"{LOG_TRANSFORMED_MESSAGE}, but VSN needs linear ones. Undo the logarithm."
    return reason if is_log_transformed(sample) else None


def transform_unique_values(a: float, b: float, offset: float, sample: Sample) -> FloatArray:
    """Return the generalized log2 of each of `sample.unique_values`."""
    return np.arcsinh(a + math.exp(b) * sample.unique_values) / math.log(2) - offset


def fit_vsn_sample(sample: Sample, probes: IntArray, means: FloatArray, variance: float) -> VsnFit:
    """Fit one sample's a and b to the fixed `means` of `probes`. Its likelihood is rescaled for missing values."""
    values = sample.unique_values.take(sample.inverse_indices.take(probes))
    is_observed = ~np.isnan(values)
    values, means = values[is_observed], means[is_observed]
    if len(values) < 2 or values.min() == values.max():
        raise FitError(f"{sample.name} has too few distinct values for VSN. Check the sample.")
    # The initial a and b match the sample's median and interquantile range to the study's.
    ranks = [len(values) // 4, len(values) // 2, len(values) * 9 // 10]
    (low, median, high), (low_z, median_z, high_z) = np.sort(values)[ranks], np.sort(np.sinh(means))[ranks]
    scale_factor = (high_z - low_z or 1) / (high - low or np.ptp(values))
    a, b = np.array([median_z - scale_factor * median]), np.log([scale_factor])
    compute_sums = partial(compute_sample_sums, values=values, means=means)
    fit = minimize_neg_log_likelihood(compute_sums, a, b, sample.name, variance)
    return replace(fit, neg_log_likelihood=fit.neg_log_likelihood * len(is_observed) / len(values))
