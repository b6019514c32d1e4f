"""Stratified group folds: classes are balanced across folds, and a patient's samples share one fold. Also seeding."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from samescale.errors import StudyError
from samescale.messages import Option
from samescale.runtime.arrays import IntArray


@dataclass(frozen=True)
class _FoldParameters:
    """The layout of the nested cross-validation."""

    outer_fold_count: int = 5  # For evaluating the whole procedure.
    inner_fold_count: int = 5  # For selecting the threshold.
    inner_repeat_count: int = 3  # Repeating the split reduces its variance.
    max_leave_one_out_groups: int = 30  # Each group then costs a fit of the scale.


_PARAMETERS = _FoldParameters()


def count_samples_by_group_and_class(classes: IntArray, groups: IntArray) -> IntArray:
    """Return the sample counts of the groups that occur: (groups, classes)."""
    _, group_indices = np.unique(groups, return_inverse=True)
    counts = np.zeros((group_indices.max() + 1, classes.max() + 1), np.int64)
    np.add.at(counts, (group_indices, classes), 1)
    return counts


def count_groups_per_class(classes: IntArray, groups: IntArray) -> IntArray:
    return np.count_nonzero(count_samples_by_group_and_class(classes, groups), axis=0)


def assign_inner_folds(classes: IntArray, groups: IntArray, rng: Generator) -> IntArray:
    """Return folds (repeats, samples) for selecting the threshold."""
    fold_count = max(2, min(_PARAMETERS.inner_fold_count, int(count_groups_per_class(classes, groups).min())))
    repeats = range(_PARAMETERS.inner_repeat_count)
    return np.array([_assign_stratified_group_folds(classes, groups, fold_count, rng) for _ in repeats])


def assign_outer_folds(classes: IntArray, groups: IntArray, rng: Generator) -> IntArray:
    """Return folds for evaluating the whole procedure: leave-one-group-out for a small study with a small class."""
    _, group_indices = np.unique(groups, return_inverse=True)
    has_small_class = count_groups_per_class(classes, groups).min() < _PARAMETERS.outer_fold_count
    if has_small_class and group_indices.max() < _PARAMETERS.max_leave_one_out_groups:
        return group_indices
    return _assign_stratified_group_folds(classes, groups, _PARAMETERS.outer_fold_count, rng)


def _assign_stratified_group_folds(classes: IntArray, groups: IntArray, fold_count: int, rng: Generator) -> IntArray:
    """Greedily assign each group to the fold with the fewest samples of its classes.

    Groups of rare classes are assigned first, and among those the large ones.
    """
    counts = count_samples_by_group_and_class(classes, groups)
    min_class_sizes = np.where(counts > 0, np.count_nonzero(counts, axis=0), len(counts) + 1).min(1)
    class_fractions = counts / np.maximum(counts.sum(0), 1)
    fold_counts = np.zeros((fold_count, counts.shape[1]))
    group_folds = np.empty(len(counts), np.int64)
    for group in np.lexsort((rng.permutation(len(counts)), -counts.sum(1), min_class_sizes)):
        group_folds[group] = np.lexsort((fold_counts.sum(1), (fold_counts * class_fractions[group]).sum(1)))[0]
        fold_counts[group_folds[group]] += counts[group]
    return np.unique(group_folds, return_inverse=True)[1][np.unique(groups, return_inverse=True)[1]]


def create_rng(seed: int, *stream: int) -> Generator:
    if not 0 <= seed < 2**53:
        raise StudyError(t"{Option('seed')} must be an integer from 0 to 2**53 - 1, but is {seed}.")
    return np.random.default_rng([seed, *stream])
