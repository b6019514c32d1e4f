"""Quantile normalisation of a matrix. It uses only a new sample's ranks, so its values may be log or linear."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from samescale.runtime.arrays import FloatArray, IntArray
from samescale.runtime.io.container import Container
from samescale.runtime.samples.design import Design, MatrixDesign
from samescale.runtime.samples.sample import Sample
from samescale.runtime.scales.base import LookupTableScale
from samescale.runtime.scales.counts import summarize_counts
from samescale.runtime.scales.summarization import map_ranks_to_quantiles

_MISSINGNESS_Z_THRESHOLD = 4
_MIN_FRACTION_PER_SIDE = 0.03  # Of a centred sample's values, on each side of the centre.
_MIN_INTEGER_FRACTION = 0.15  # Of positive counts. Estimated ones are integers for the genes that share no reads.
_MIN_TOTAL_RATIO = 3  # Rounded rates are integers too, but have the study's total.


@dataclass(frozen=True, eq=False, repr=False)
class QuantileScale(LookupTableScale):
    method = "quantile"
    title = "quantile normalisation"
    design_types = (MatrixDesign,)

    quantiles: FloatArray  # (features,): the target distribution, ascending, in the study's units
    typical_ranks: IntArray  # Each feature's 0-based rank by mean rank; -1 if it was observed in too few samples.
    take_log: float  # 1 if `quantiles` are linear, so that the output is log-transformed; else 0.
    softness: float  # The generalized-log offset; 0, a plain logarithm, if all `quantiles` are positive.
    dim_gaps: float  # 1 if the study's missingness depends on intensity, e.g. left-censoring in proteomics; else 0.
    centred: float  # 1 if the study held ratios or z-scores, whose features all have about the same mean; else 0.
    rates: float  # 1 if the study held TPM, FPKM or CPM; else 0.

    @classmethod
    def read(cls, file: Container, design: Design, sample_count: int, parameters: dict[str, float]) -> Self:
        quantiles = file.read_array("scale/quantiles", "<f8", design.n_probes)
        take_log, glog_offset = parameters["take_log"], parameters["softness"]
        file.require(not take_log or glog_offset > 0 or bool(quantiles.min() > 0), "its quantiles have no logarithm")
        ranks = file.read_indices("scale/typical_ranks", design.n_probes, range(-1, design.n_probes))
        flags = (parameters.get(name, 0.0) for name in ("dim_gaps", "centred", "rates"))
        return cls(design, sample_count, quantiles, ranks, take_log, glog_offset, *flags)

    def build_lookup_table(self, sample: Sample) -> FloatArray:
        lookup_table = map_ranks_to_quantiles(self._select_target_quantiles(sample), sample)
        if not self.take_log:
            return lookup_table
        if self.softness > 0:  # log2((x + √(x² + 4 softness²)) / 2)
            return np.arcsinh(lookup_table / (2 * self.softness)) / np.log(2) + np.log2(self.softness)
        return np.log2(lookup_table)

    def synthesize_raw_values(self, expression: FloatArray) -> FloatArray:
        return expression

    def _find_units_rejection_reason(self, sample: Sample) -> str | None:
        """Reject counts for rates, and intensities for centred values: long or abundant genes would seem raised."""
        if self.rates:
            integer_fraction, total = summarize_counts(sample)
            if integer_fraction > _MIN_INTEGER_FRACTION and total > _MIN_TOTAL_RATIO * self.quantiles.sum():
                return "seems to hold read counts, but the study has rates such as TPM. Give the study's quantity."
        if not self.centred:
            return None
        centre = self.take_log  # 1 for linear ratios, else 0.
        observed_count = sample.counts[: sample.observed_unique_count].sum()
        fraction_below = sample.counts[sample.unique_values < centre].sum() / observed_count
        if _MIN_FRACTION_PER_SIDE <= fraction_below <= 1 - _MIN_FRACTION_PER_SIDE:
            return None
        return (
            f"is not centred as the study's ratios or z-scores are: {fraction_below:.0%} of its values lie below "
            f"{centre:g}. Give values in the study's units."
        )

    def _select_target_quantiles(self, sample: Sample) -> FloatArray:
        """Return the quantiles for the features that `sample` has.

        If its values are missing at random, they are interpolated over all quantiles, as in R. If missingness depends
        on intensity, as after filtering, that would shift every value, so the quantiles at the missing features'
        `typical_ranks` are removed first. With `dim_gaps` they are always removed.
        """
        if sample.observed_unique_count == len(sample.unique_values):
            return self.quantiles
        has_rank, is_missing = self.typical_ranks >= 0, sample.inverse_indices == sample.observed_unique_count
        missing_ranks = self.typical_ranks[is_missing & has_rank]
        if self.dim_gaps or is_missingness_intensity_dependent(missing_ranks, self.typical_ranks[has_rank]):
            return np.delete(self.quantiles, missing_ranks)
        return self.quantiles


def is_missingness_intensity_dependent(missing_ranks: IntArray, all_ranks: IntArray) -> bool:
    """Test, by a two-sided z-test, whether the mean of `missing_ranks` differs from that of `all_ranks`."""
    if not len(missing_ranks):
        return False
    threshold = _MISSINGNESS_Z_THRESHOLD * all_ranks.std() / len(missing_ranks) ** 0.5
    return bool(abs(missing_ranks.mean() - all_ranks.mean()) > threshold)
