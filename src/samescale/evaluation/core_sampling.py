"""Sampling of each round's core (training set) and test sample."""

import math

import numpy as np

from samescale.errors import StudyError
from samescale.messages import Option, format_count
from samescale.runtime.arrays import BoolArray, IntArray
from samescale.runtime.warning_log import warn
from samescale.training.folds import count_samples_by_group_and_class
from samescale.training.outcomes import MIN_CLASS_SIZE, Outcomes
from samescale.training.prognosis import MIN_EVENT_COUNT

DEFAULT_CORE_SIZE = 20


def resolve_core_size(outcomes: Outcomes, requested_size: int | None) -> int:
    sample_count, min_size = len(outcomes.samples), MIN_CLASS_SIZE * len(outcomes.class_names)
    if requested_size is not None and requested_size < min_size:
        problem = f"A core of {requested_size} cannot hold {MIN_CLASS_SIZE} of every class."
        raise StudyError(problem, t"Use {Option('core', min_size)} or more.")
    default_size = DEFAULT_CORE_SIZE
    if outcomes.event_indicators is not None:  # The expected event count must reach MIN_EVENT_COUNT.
        default_size = max(default_size, math.ceil(MIN_EVENT_COUNT / outcomes.event_indicators.mean()))
    size = requested_size or max(min_size, min(default_size, 3 * sample_count // 4))
    if not _find_eligible_samples(outcomes, size).any():
        raise StudyError(
            f"With {format_count(sample_count, 'sample')}, none is left outside a core of {size} that has "
            f"{MIN_CLASS_SIZE} of every class.",
            t"Use a smaller {Option('core')}." if size > min_size else "The study is too small for this experiment.",
        )
    if requested_size is None and size != default_size:
        reason = f"the study has only {sample_count}" if size < default_size else "there are many classes"
        warn(f"Each core has {size} samples instead of {default_size}, since {reason}.")
    return size


def _find_eligible_samples(outcomes: Outcomes, core_size: int) -> BoolArray:
    """Return a mask of the samples whose patient can be excluded while a valid core remains."""
    counts = count_samples_by_group_and_class(outcomes.classes, outcomes.groups)
    remaining_counts = counts.sum(0) - counts
    is_eligible = (remaining_counts.min(1) >= MIN_CLASS_SIZE) & (remaining_counts.sum(1) >= core_size)
    return is_eligible[np.unique(outcomes.groups, return_inverse=True)[1]]


def draw_test_indices(outcomes: Outcomes, core_size: int, round_count: int, rng: np.random.Generator) -> IntArray:
    """Return each round's test index, from successive permutations of the eligible samples."""
    candidates = np.flatnonzero(_find_eligible_samples(outcomes, core_size))
    if ineligible_count := len(outcomes.samples) - len(candidates):
        warn(f"{format_count(ineligible_count, 'sample')} must be in every core, and cannot be diagnosed from outside.")
    permutations = [rng.permutation(candidates) for _ in range(math.ceil(round_count / len(candidates)))]
    return np.concatenate(permutations)[:round_count]


def draw_core(outcomes: Outcomes, size: int, test_index: int, rng: np.random.Generator) -> tuple[IntArray, IntArray]:
    """Return the indices of a core that excludes the patient of `test_index`, and of all other patients' samples."""
    groups = outcomes.groups
    group_ranks = rng.permutation(groups.max() + 1)[groups]
    order = np.lexsort((rng.permutation(len(groups)), group_ranks))
    order = order[groups[order] != groups[test_index]]

    required_indices: list[int] = []
    for class_index in range(len(outcomes.class_names)):
        members = order[outcomes.classes[order] == class_index]
        is_repeat = np.diff(groups[members], prepend=-1) == 0  # Prefer distinct patients.
        required_indices += members[np.argsort(is_repeat, kind="stable")][:MIN_CLASS_SIZE].tolist()
    other_indices = order[~np.isin(order, required_indices)]
    # Prefer further samples of the patients that are already in the core.
    other_indices = other_indices[np.argsort(~np.isin(groups[other_indices], groups[required_indices]), kind="stable")]
    core_indices = np.sort(np.concatenate([required_indices, other_indices])[:size])
    return core_indices, np.flatnonzero(~np.isin(groups, groups[core_indices]))
