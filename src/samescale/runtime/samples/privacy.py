"""Summary statistics that disclose no single sample's value (docs/methods/privacy.md)."""

from typing import TYPE_CHECKING

import numpy as np
from msgspec import Struct

from samescale.errors import StudyError
from samescale.runtime.arrays import BoolArray, FloatArray, IntArray, subsample_evenly
from samescale.runtime.runner import Runner
from samescale.runtime.samples.design import Chip
from samescale.runtime.samples.informative_features import MIN_SAMPLE_COUNT, count_expressed

if TYPE_CHECKING:
    from samescale.runtime.samples.store import SampleStore

_DUPLICATES_MESSAGE = (
    "The samples are mostly copies, or near copies, of one or two, so a file made from them would disclose those "
    f"samples' values. Use at least {MIN_SAMPLE_COUNT} different samples."
)


class PrivacyParameters(Struct, frozen=True):
    """The statistical constants of the disclosure checks."""

    duplicate_tolerance: float = 0.05  # Relative to the standard deviation of all values.
    max_differing_fraction: float = 0.1  # Of features in which near duplicates may exceed that tolerance.
    min_bin_size: int = 4  # Values per published quantile.
    max_bin_count: int = 50


PARAMETERS = PrivacyParameters()


class DuplicateSamplesError(StudyError):
    def __init__(self, message: str = _DUPLICATES_MESSAGE) -> None:
        super().__init__(message)


def compute_interquartile_mean(values: FloatArray) -> float:
    """Return the mean of the middle half, of at least three values. A median would be one sample's."""
    trim_count = max(0, min(len(values) // 4, (len(values) - MIN_SAMPLE_COUNT) // 2))
    return float(np.sort(values)[trim_count : len(values) - trim_count].mean())


def check_distinct_samples(values: FloatArray) -> None:
    """Reject `values` (samples, features) that mostly duplicate one or two samples, which means disclose."""
    rows, columns = subsample_evenly(np.arange(len(values)), 48), subsample_evenly(np.arange(values.shape[1]), 500)
    values = values[np.ix_(rows, columns)]
    duplicate_pair_count = len(values) ** 2
    if np.isfinite(values).any():
        tolerance = PARAMETERS.duplicate_tolerance * np.nanstd(values)
        differing_fractions = np.array([(np.abs(values - row) > tolerance).mean(1) for row in values])
        duplicate_pair_count = int(np.sum(differing_fractions <= PARAMETERS.max_differing_fraction))
    # The effective number of distinct samples: the inverse Simpson index of the duplicate groups.
    if len(values) ** 2 / duplicate_pair_count < MIN_SAMPLE_COUNT - 0.5:
        raise DuplicateSamplesError


def find_publishable_features(store: SampleStore, classes: IntArray, runner: Runner) -> BoolArray:
    """Mask the informative features for which no class mean depends on a single expressing sample."""
    is_publishable = store.design.informative.copy()
    if not isinstance(store.design, Chip):
        for class_index in np.unique(classes):
            members = store.subset(np.flatnonzero(classes == class_index))
            is_publishable &= count_expressed(members.records, runner) != 1
    return is_publishable


def compute_central_mean(values: FloatArray) -> float:
    """Return the mean of the middle three or four non-missing values."""
    sorted_values = np.sort(values[~np.isnan(values)])
    trim_count = max(0, (len(sorted_values) - 3) // 2)
    return float(sorted_values[trim_count : len(sorted_values) - trim_count].mean())


def compute_binned_quantiles(values: FloatArray) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Return the means of bins of at least four sorted values, and each bin's central percentile."""
    bin_count = min(PARAMETERS.max_bin_count, max(1, len(values) // PARAMETERS.min_bin_size))
    bins = np.array_split(np.arange(len(values)), bin_count)
    means = np.sort([np.sort(values)[indices].mean() for indices in bins])  # Rounding errors can reorder tied means.
    return tuple(means.tolist()), tuple(100 * (float(indices.mean()) + 0.5) / len(values) for indices in bins)
