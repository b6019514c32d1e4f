"""Class contrasts, and their shrinkage to centroids. docs/methods/rules.md has the formulas."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from samescale.runtime.arrays import BoolArray, FloatArray, IntArray, compute_median
from samescale.runtime.rules.centroids import CentroidRule, compute_z_score_bounds
from samescale.training.moments import ClassMoments


@dataclass(frozen=True, eq=False)
class ClassContrasts:
    feature_indices: IntArray
    center: FloatArray  # (genes,)
    scale_factors: FloatArray  # (genes,)
    standard_errors: FloatArray  # (classes, genes): a class mean's standard error, in units of `scale_factors`
    t_statistics: FloatArray  # (classes, genes): a class's mean minus the center, in standard errors

    @classmethod
    def from_moments(cls, moments: ClassMoments, standard_errors: FloatArray | None = None) -> Self:
        """As in pamr, a fold keeps the whole study's `standard_errors`."""
        if standard_errors is None:
            standard_errors = np.sqrt(1 / moments.counts - 1 / moments.counts.sum(0))
        scale_factors = moments.deviations + compute_fudge_factor(moments.deviations)
        t_statistics = (moments.means - moments.center) / (scale_factors * standard_errors)
        return cls(moments.feature_indices, moments.center, scale_factors, standard_errors, t_statistics)

    @cached_property
    def max_abs_t_statistics(self) -> FloatArray:
        """For each gene, the threshold at which it leaves the rule."""
        return np.abs(self.t_statistics).max(0)

    def find_threshold(self, gene_count: int) -> float:
        return find_threshold_for_gene_count(self.max_abs_t_statistics, gene_count)

    def count_genes(self, threshold: float) -> int:
        return int(np.count_nonzero(self.max_abs_t_statistics > threshold))

    def subset(self, indices: IntArray | slice) -> ClassContrasts:
        genes, center, scale_factors = self.feature_indices[indices], self.center[indices], self.scale_factors[indices]
        standard_errors, t_statistics = self.standard_errors[:, indices], self.t_statistics[:, indices]
        return ClassContrasts(genes, center, scale_factors, standard_errors, t_statistics)

    def select_features(self, feature_mask: BoolArray) -> ClassContrasts:
        is_selected = feature_mask[self.feature_indices]
        return self if is_selected.all() else self.subset(np.flatnonzero(is_selected))

    def select_above_threshold(self, threshold: float) -> ClassContrasts:
        return self.subset(np.flatnonzero(self.max_abs_t_statistics > threshold))

    def compute_pairwise_statistics(self, counts: FloatArray) -> FloatArray:
        """Return the (pairs of classes, genes) t statistics, for the (classes, genes) `counts` of observed values."""
        offsets, (first, second) = self.compute_shrunken_offsets(0), np.triu_indices(len(counts), 1)
        return (offsets[first] - offsets[second]) / np.sqrt(1 / counts[first] + 1 / counts[second])

    def compute_shrunken_offsets(self, threshold: float) -> FloatArray:
        """Return the shrunken centroids minus `center`, in units of `scale_factors`: (classes, genes)."""
        return self.standard_errors * apply_soft_threshold(self.t_statistics, threshold)

    def build_shrunken_centroids(self, threshold: float, classes: tuple[str, ...], priors: FloatArray) -> CentroidRule:
        selected = self.select_above_threshold(threshold)
        offsets = np.ascontiguousarray(selected.compute_shrunken_offsets(threshold).T)
        bounds = compute_z_score_bounds(selected.compute_shrunken_offsets(0).T)
        genes = selected.feature_indices
        return CentroidRule(classes, genes, selected.center, selected.scale_factors, offsets, bounds, priors, threshold)

    def compute_scores(self, values: FloatArray, thresholds: Sequence[float]) -> FloatArray:
        """Compute `CentroidRule.compute_scores` without the priors, for many samples and thresholds at once.

        `values` is (genes, samples), and the result (thresholds, samples, classes).
        """
        order = np.argsort(-self.max_abs_t_statistics, kind="stable")  # Each threshold then selects a prefix.
        ordered = self.subset(order)
        z_scores = values.T.take(order, 1)  # (samples, genes)
        z_scores -= ordered.center
        z_scores /= ordered.scale_factors
        is_missing = np.isnan(z_scores)
        if has_missing_values := is_missing.any():
            z_scores[is_missing] = 0
        scores = np.zeros((len(thresholds), len(z_scores), len(self.standard_errors)))
        for threshold_index, threshold in enumerate(thresholds):
            if gene_count := self.count_genes(threshold):
                offsets = np.ascontiguousarray(ordered.subset(slice(gene_count)).compute_shrunken_offsets(threshold))
                if has_missing_values:
                    squared_norms = np.einsum("kg,sg->sk", offsets**2, ~is_missing[:, :gene_count])
                else:
                    squared_norms = (offsets**2).sum(1)
                scores[threshold_index] = np.einsum("kg,sg->sk", offsets, z_scores[:, :gene_count]) - squared_norms / 2
        return scores


def compute_fudge_factor(deviations: FloatArray) -> float:
    """Return s₀, the median of `deviations`. If that is 0, where pamr fails, use the median of the positive ones."""
    if median := compute_median(deviations):
        return median
    return compute_median(deviations[deviations > 0]) if deviations.any() else 1.0


def apply_soft_threshold(values: FloatArray, threshold: float) -> FloatArray:
    return values - np.clip(values, -threshold, threshold)


def find_threshold_for_gene_count(abs_statistics: FloatArray, gene_count: int) -> float:
    """Return the smallest threshold that at most `gene_count` of `abs_statistics` exceed."""
    if gene_count >= len(abs_statistics):
        return 0.0
    return float(np.partition(abs_statistics, -gene_count - 1)[-gene_count - 1])
