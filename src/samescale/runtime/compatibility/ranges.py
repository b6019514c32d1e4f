"""The features' reference ranges and modules, and each sample's leave-one-out metrics against them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from msgspec import Struct

from samescale.runtime.arrays import BoolArray, FloatArray, IntArray, split_range, subsample_evenly
from samescale.runtime.compatibility import check
from samescale.runtime.compatibility.parameters import PARAMETERS

_BATCH_VALUE_COUNT = 2**16  # A batch fits in the CPU cache.


@dataclass(frozen=True, eq=False)
class FeatureMoments:
    """Each feature's moments over its non-missing values."""

    counts: FloatArray
    means: FloatArray
    sums_of_squares: FloatArray  # Of the deviations from `means`.

    @classmethod
    def from_values(cls, values: FloatArray) -> Self:
        """Compute the moments of `values` (samples, features)."""
        is_missing = np.isnan(values)
        counts = len(values) - is_missing.sum(0, dtype=float)
        means = (np.where(is_missing, 0, values) if is_missing.any() else values).sum(0) / np.maximum(counts, 1)
        deviations = values - means
        deviations[is_missing] = 0
        return cls(counts, means, np.square(deviations, out=deviations).sum(0))

    @classmethod
    def concatenate(cls, blocks: Sequence[Self]) -> Self:
        """Join the moments of consecutive blocks of features."""
        return cls(*(np.concatenate([getattr(block, field.name) for block in blocks]) for field in fields(cls)))

    @property
    def overall_std(self) -> float:
        """The standard deviation of all values."""
        is_observed = self.counts > 0
        within_variance = (self.sums_of_squares[is_observed] / self.counts[is_observed]).mean()
        return math.sqrt(self.means[is_observed].var() + within_variance)

    def leave_one_out(self, values: FloatArray) -> FeatureMoments:
        """Return the moments without each row of `values`, by Welford's downdate. A NaN removes nothing."""
        is_missing = np.isnan(values)
        counts, deviations = self.counts - ~is_missing, np.where(is_missing, 0, values - self.means)
        mean_shifts = deviations / np.maximum(counts, 1)
        sums_of_squares = np.maximum(self.sums_of_squares - mean_shifts * deviations * self.counts, 0)
        return FeatureMoments(counts, self.means - mean_shifts, sums_of_squares)

    def compute_reference_ranges(self, overall_std: float, range_padding: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return coarsely rounded means and half-widths.

        These exclude outliers, and a signature also stores means that include them. Without rounding, the difference
        of the two would disclose an outlier's values.
        """
        step = _compute_rounding_step(overall_std, PARAMETERS.rounding_steps_per_std)
        stds, has_std = np.sqrt(self.sums_of_squares / np.maximum(self.counts - 1, 1)), self.counts > 1
        means = np.where(has_std, self.means, 0)
        half_widths = np.where(has_std, PARAMETERS.half_width_in_stds * stds + range_padding, 1e6 * overall_std)
        return step * np.rint(means / step), step * np.maximum(np.rint(half_widths / step), 1)


def _compute_rounding_step(overall_std: float, steps_per_std: int) -> float:
    return 2.0 ** round(math.log2(overall_std / steps_per_std))


class FeatureSubsample(Struct, frozen=True, eq=False):
    """A subsample of a study's features, in memory."""

    values: FloatArray  # (samples, features)
    range_padding: FloatArray
    match_moments: bool

    def compute_held_out_metrics(
        self, reference_mask: BoolArray, modules_by_fold: list[IntArray] | None = None
    ) -> tuple[FloatArray, FloatArray]:
        """Return each sample's out-of-range RMS and reference correlation, against the others in `reference_mask`.

        Sample i belongs to fold i modulo the number of folds, whose modules were fitted without it.
        """
        moments = FeatureMoments.from_values(self.values[reference_mask])
        overall_std = moments.overall_std
        rms_deviations, correlations = np.empty((2, len(reference_mask)))
        for rows, modules in self._iter_batches(modules_by_fold or [None]):
            values = self.values[rows]
            held_out_moments = moments.leave_one_out(np.where(reference_mask[rows, None], values, np.nan))
            means, half_widths = held_out_moments.compute_reference_ranges(overall_std, self.range_padding)
            if self.match_moments:
                values = check.match_study_moments(values, moments.means, overall_std)
            rms_deviations[rows] = check.compute_out_of_range_rms(values, means, half_widths, overall_std)
            correlations[rows] = check.compute_reference_correlation(values, means, half_widths, modules)
        return rms_deviations, correlations

    def compute_group_correlations(self, group_masks: Sequence[BoolArray]) -> tuple[FloatArray, FloatArray]:
        """Return each sample's largest correlation with a group's means, held out of its own group; and those means."""
        overall = FeatureMoments.from_values(self.values[np.any(group_masks, 0)])
        step = _compute_rounding_step(overall.overall_std, PARAMETERS.group_rounding_steps_per_std)

        def round_means(moments: FeatureMoments) -> FloatArray:
            return step * np.rint(np.where(moments.counts > 1, moments.means, overall.means) / step)

        correlations, group_means = [], []
        for mask in group_masks:
            moments = FeatureMoments.from_values(self.values[mask])
            held_out_means = round_means(moments.leave_one_out(np.where(mask[:, None], self.values, np.nan)))
            correlations.append(check.compute_correlation(self.values, held_out_means))
            group_means.append(round_means(moments))
        return np.max(correlations, 0), np.array(group_means)

    def _iter_batches(self, modules_by_fold: Sequence[IntArray | None]) -> Iterator[tuple[IntArray, IntArray | None]]:
        sample_count, feature_count = self.values.shape
        for fold, modules in enumerate(modules_by_fold):
            rows = np.arange(fold, sample_count, len(modules_by_fold))
            for span in split_range(len(rows), _BATCH_VALUE_COUNT // feature_count):
                yield rows[span.start : span.stop], modules


def cluster_feature_modules(values: FloatArray) -> IntArray:
    """Return each column's 1-based module label, negated if it is anticorrelated with its module.

    This is k-means on `values` (samples, features), with the absolute correlation as the similarity. Unlike principal
    components, which approximate single samples in a small study, the labels disclose no measurement.
    """
    values = values[subsample_evenly(np.arange(len(values)), PARAMETERS.max_module_sample_count)]
    scores = _quantize_columns(np.nan_to_num(values - FeatureMoments.from_values(values).means))
    labels = np.arange(1, min(PARAMETERS.max_module_count, len(values) // 2) + 1)
    centroids = scores[:, subsample_evenly(np.arange(scores.shape[1]), len(labels))]
    for _ in range(PARAMETERS.module_iteration_count):
        products = scores.T @ centroids
        nearest = np.abs(products).argmax(1)
        signs = np.where(products[np.arange(len(nearest)), nearest] < 0, -1, 1)
        centroids = _quantize_columns(scores @ ((nearest[:, None] + 1 == labels) * signs[:, None].astype(float)))
    return signs * (nearest + 1)


def _quantize_columns(deviations: FloatArray) -> FloatArray:
    """Scale columns to equal RMS, and round to small integers, whose BLAS products are exact in any summation order."""
    rms = np.sqrt((deviations * deviations).mean(0))
    return np.rint(16 * (deviations / np.where(rms > 0, rms, 1)).clip(-3, 3))
