"""Removing cohort effects while preserving class effects."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from samescale.runtime import block_matrix
from samescale.runtime.arrays import BoolArray, FloatArray, IntArray, split_range
from samescale.runtime.block_matrix import BlockMatrix, RowBlockMatrix
from samescale.runtime.runner import Runner
from samescale.training.contrasts import compute_fudge_factor
from samescale.training.moments import compute_class_moments

_ITERATION_COUNT = 50


@dataclass(frozen=True, eq=False)
class Cohort:
    name: str
    expression: BlockMatrix  # (the first cohort's features, samples), on the cohort's own scale
    sample_indices: IntArray  # Into the outcomes of all cohorts.

    def exclude_samples(self, excluded_mask: BoolArray) -> Cohort:
        [kept_indices] = np.nonzero(~excluded_mask[self.sample_indices])
        return Cohort(self.name, self.expression.select_columns(kept_indices), self.sample_indices[kept_indices])


@dataclass(frozen=True, eq=False)
class PooledExpression(RowBlockMatrix):
    """The cohorts' columns concatenated, with each value transformed to scale factor x value + shift."""

    cohorts: Sequence[Cohort]
    scale_factors: FloatArray  # (cohorts, features)
    shifts: FloatArray  # (cohorts, features)

    @property
    def sample_indices(self) -> IntArray:
        return np.concatenate([cohort.sample_indices for cohort in self.cohorts])

    def get_row_ranges(self) -> list[range]:
        return split_range(self.scale_factors.shape[1], block_matrix.MAX_BLOCK_VALUES // len(self.sample_indices))

    def read_rows(self, rows: range) -> FloatArray:
        genes = slice(rows.start, rows.stop)
        parts = zip(self.cohorts, self.scale_factors[:, genes, None], self.shifts[:, genes, None], strict=True)
        return np.hstack([cohort.expression.read_rows(rows) * factors + shifts for cohort, factors, shifts in parts])


def pool_cohorts(
    cohorts: Sequence[Cohort], usable_mask: BoolArray, classes: IntArray, runner: Runner, *, has_common_scale: bool
) -> tuple[PooledExpression, BoolArray]:
    """Return the centred cohorts, and the mask of usable features that have a location in every cohort.

    With `has_common_scale`, cohorts are shifted to their mean location, weighted by size. Otherwise they get the first
    cohort's location and standard deviation.
    """
    means = np.full((len(cohorts), classes.max() + 1, len(usable_mask)), np.nan)
    deviations = np.full((len(cohorts), len(usable_mask)), np.nan)
    for cohort_index, cohort in enumerate(cohorts):
        present_classes, class_indices = np.unique(classes[cohort.sample_indices], return_inverse=True)
        task = partial(_compute_class_means, cohort.expression, class_indices)
        means[cohort_index, present_classes] = np.hstack(list(runner.map(task, cohort.expression.get_row_ranges())))
        if not has_common_scale:
            no_folds = np.empty((0, len(class_indices)), bool)
            [moments] = compute_class_moments(cohort.expression, usable_mask, class_indices, no_folds, runner)
            fudge_factor = compute_fudge_factor(moments.deviations)
            deviations[cohort_index, moments.feature_indices] = moments.deviations + fudge_factor
    scale_factors = np.ones_like(deviations) if has_common_scale else deviations[0] / deviations
    locations = _fit_cohort_locations(means * scale_factors[:, None])
    cohort_sizes = [len(cohort.sample_indices) for cohort in cohorts]
    target = np.average(locations, 0, cohort_sizes) if has_common_scale else locations[0]
    return PooledExpression(cohorts, scale_factors, target - locations), usable_mask & np.isfinite(locations).all(0)


def _compute_class_means(expression: BlockMatrix, classes: IntArray, rows: range) -> FloatArray:
    values = expression.read_rows(rows)
    return np.array([_compute_nanmean(values.compress(classes == index, 1), 1) for index in range(classes.max() + 1)])


def _fit_cohort_locations(means: FloatArray) -> FloatArray:
    """Fit class mean = cohort location + class effect, by least squares, to `means` (cohorts, classes, genes).

    If every cohort has every class, a location is the unweighted mean of the cohort's class means, regardless of its
    class proportions. Otherwise alternating least squares estimates an absent class's effect from the other cohorts.
    """
    locations = _compute_nanmean(means, 1)
    for _ in range(_ITERATION_COUNT if np.isnan(means).all(2).any() else 0):
        effects = _compute_nanmean(means - locations[:, None], 0)
        locations = _compute_nanmean(means - (effects - _compute_nanmean(effects, 0)), 1)
    return locations


def _compute_nanmean(values: FloatArray, axis: int) -> FloatArray:
    """Like `np.nanmean`, but without its warning for a slice that is all NaN."""
    counts = np.count_nonzero(~np.isnan(values), axis)
    return np.nansum(values, axis) / np.where(counts > 0, counts, np.nan)
