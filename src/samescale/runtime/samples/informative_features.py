"""Selects the matrix features that vary between samples and disclose no single sample's value."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import TYPE_CHECKING

import numpy as np
from msgspec import Struct

from samescale.errors import StudyError
from samescale.runtime.arrays import BoolArray, FloatArray, IntArray
from samescale.runtime.runner import Runner
from samescale.runtime.samples.design import MatrixDesign
from samescale.runtime.samples.sample import Sample
from samescale.runtime.warning_log import add_remark

if TYPE_CHECKING:
    from samescale.runtime.samples.store import SampleRecord

MIN_SAMPLE_COUNT = 3  # The mean and standard deviation of two values determine both.
UNDETECTED_CT = 40.0  # The Ct value of a gene that qPCR did not detect.
_MIN_OBSERVED_FRACTION = 0.25


class FeatureStatistics(Struct, frozen=True, eq=False):
    """Per-feature statistics of a set of samples."""

    observed_counts: IntArray  # Samples with a value.
    expressed_counts: IntArray  # Samples with a value above their detection floor.
    min_values: FloatArray
    max_values: FloatArray

    def __add__(self, other: FeatureStatistics) -> FeatureStatistics:
        return FeatureStatistics(
            self.observed_counts + other.observed_counts,
            self.expressed_counts + other.expressed_counts,
            np.fmin(self.min_values, other.min_values),
            np.fmax(self.max_values, other.max_values),
        )


def count_expressed(records: Sequence[SampleRecord], runner: Runner) -> IntArray:
    """Count, for each feature, the samples in which it is above the detection floor."""
    from samescale.runtime.samples.store import split_into_batches  # Diagnosing imports this module's constants.

    return reduce(np.add, runner.map(_count_expressed_in_batch, split_into_batches(records)))


def mark_informative(design: MatrixDesign, records: Sequence[SampleRecord], runner: Runner) -> MatrixDesign:
    """Return `design` with the features marked that vary, and are observed and expressed in enough samples."""
    from samescale.runtime.samples.store import split_into_batches

    statistics = reduce(FeatureStatistics.__add__, runner.map(_compute_batch_statistics, split_into_batches(records)))
    sample_count, min_values, max_values = len(records), statistics.min_values, statistics.max_values
    if statistics.observed_counts.sum() > 1 and (value := np.nanmin(min_values)) == np.nanmax(max_values):
        raise StudyError(f"Every value is {value:g}, so there is nothing to compare. Check how the table was made.")
    min_observed_count = min(sample_count, max(MIN_SAMPLE_COUNT, math.ceil(_MIN_OBSERVED_FRACTION * sample_count)))
    is_sparse = statistics.observed_counts < min_observed_count
    is_variable = ~is_sparse & (max_values > min_values)
    is_rare = is_variable & (statistics.expressed_counts < MIN_SAMPLE_COUNT) & (sample_count >= MIN_SAMPLE_COUNT)
    informative = is_variable & ~is_rare
    reasons = {
        f"with a value in fewer than {min_observed_count} of the {sample_count} samples": is_sparse,
        "with the same value in every sample": ~is_sparse & ~is_variable,
        "that only one or two samples express": is_rare,
    }
    if sample_count >= MIN_SAMPLE_COUNT and not informative.all():
        details = "; ".join(f"{np.count_nonzero(mask):,} {reason}" for reason, mask in reasons.items() if mask.any())
        total, excluded = len(informative), np.count_nonzero(~informative)
        add_remark(
            f"Of {total:,} features, {excluded:,} are excluded from rules and from sample comparisons: {details}."
        )
    missing_fraction = 1 - statistics.observed_counts[informative].mean() / sample_count if informative.any() else 0.0
    return replace(design, informative=informative, mean_missing_fraction=float(missing_fraction))


def _compute_batch_statistics(records: Sequence[SampleRecord]) -> FeatureStatistics:
    first_values = records[0].read().values
    observed_counts = np.full(len(first_values), len(records), np.int32)
    min_values, max_values = first_values, first_values.copy()
    for record in records:
        sample = record.read()
        values = sample.values
        if sample.observed_unique_count < len(sample.unique_values):
            observed_counts -= np.isnan(values)
        np.fmin(min_values, values, out=min_values)
        np.fmax(max_values, values, out=max_values)
    return FeatureStatistics(observed_counts, _count_expressed_in_batch(records), min_values, max_values)


def _count_expressed_in_batch(records: Sequence[SampleRecord]) -> IntArray:
    return np.sum([_is_expressed(record.read()) for record in records], 0, np.int32)


def _is_expressed(sample: Sample) -> BoolArray:
    """Mask the features off the detection floor: 0, a tied minimum (such as logged zeros) or `UNDETECTED_CT`."""
    start = 1 if sample.counts[0] > 1 else 0
    stop = sample.observed_unique_count
    if sample.unique_values[stop - 1] == UNDETECTED_CT:
        stop -= 1
    expressed = (sample.inverse_indices >= start) & (sample.inverse_indices < stop)
    for zero_index in np.flatnonzero(sample.unique_values == 0).tolist():
        expressed &= sample.inverse_indices != zero_index
    return expressed
