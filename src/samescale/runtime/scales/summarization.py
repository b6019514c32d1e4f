"""The steps that scales share: summarising probes to probesets by their medians, and mapping ranks to quantiles."""

from functools import cache

import numpy as np

from samescale.runtime.arrays import FloatArray, IntArray, split_range
from samescale.runtime.samples.design import ProbeSelection
from samescale.runtime.samples.sample import Sample

# Outside these bounds, np.sort is faster than a sorting network.
_MAX_NETWORK_SIZE, _MIN_NETWORK_COLUMN_COUNT = 16, 2048
PROBESET_BATCH_SIZE = 4096  # The probes of one batch fit in the CPU cache.


def summarize_probesets(
    lookup_table: FloatArray, sample: Sample, probe_effects: FloatArray, selection: ProbeSelection
) -> FloatArray:
    """Return one array's expression: each probeset's median of the log2 values minus the probe effects."""
    expression = np.empty(len(selection.features))
    inverse_indices, effects = selection.take_probes(sample.inverse_indices), selection.take_probes(probe_effects)
    sizes = np.diff(selection.starts)
    for size in np.flatnonzero(np.bincount(sizes)):
        probesets_of_size = np.flatnonzero(sizes == size)
        for span in split_range(len(probesets_of_size), PROBESET_BATCH_SIZE):
            probesets = probesets_of_size[span.start : span.stop]
            probe_indices = selection.starts[probesets] + np.arange(size)[:, None]
            values = lookup_table.take(inverse_indices.take(probe_indices)) - effects.take(probe_indices)
            expression[probesets] = compute_column_medians(values)
    return expression


def compute_column_medians(values: FloatArray) -> FloatArray:
    """Return the median of each column. It may reorder `values`.

    For many short columns, a sorting network on whole rows is twice as fast as sorting each column.
    """
    size, column_count = values.shape
    if size > _MAX_NETWORK_SIZE or column_count < _MIN_NETWORK_COLUMN_COUNT:
        return compute_row_medians(values.T.copy())
    rows, buffer = list(values), np.empty(column_count)
    for low, high in build_median_network(size).tolist():
        np.minimum(rows[low], rows[high], out=buffer)
        np.maximum(rows[low], rows[high], out=rows[high])
        rows[low], buffer = buffer, rows[low]
    return (rows[(size - 1) // 2] + rows[size // 2]) / 2


def compute_row_medians(values: FloatArray) -> FloatArray:
    """Return medians along the last axis. It sorts `values` in place, several times faster than np.median."""
    values.sort()
    size = values.shape[-1]
    return (values[..., (size - 1) // 2] + values[..., size // 2]) / 2


@cache
def build_median_network(size: int) -> IntArray:
    """Return the comparators (k, 2) of Batcher's odd-even merge sort on which the median depends."""
    comparators = []
    for run_length in (2**power for power in range(max(size - 1, 0).bit_length())):
        for stride in (run_length >> shift for shift in range(run_length.bit_length())):
            for start in range(stride % run_length, size - stride, 2 * stride):
                for low in range(start, min(start + stride, size - stride)):
                    if low // (2 * run_length) == (low + stride) // (2 * run_length):
                        comparators.append((low, low + stride))
    required_indices, required_comparators = {(size - 1) // 2, size // 2}, []
    for comparator in reversed(comparators):
        if required_indices.intersection(comparator):
            required_indices.update(comparator)
            required_comparators.append(comparator)
    return np.array(required_comparators[::-1], np.uint32).reshape(-1, 2)


def map_ranks_to_quantiles(target_quantiles: FloatArray, sample: Sample) -> FloatArray:
    """Return the target quantile for each of `sample.unique_values`. A half-integer rank gives the mean of two.

    If values are missing, the ranks of the others are rescaled to span all of `target_quantiles`.
    """
    observed_count = int(sample.counts[: sample.observed_unique_count].sum())
    positions = (sample.compute_ranks() - 1) * compute_rank_scale_factor(observed_count, len(target_quantiles))
    lookup_table = interpolate_at_positions(target_quantiles, positions)
    return lookup_table if len(lookup_table) == len(sample.unique_values) else np.append(lookup_table, np.nan)


def compute_rank_scale_factor(source_length: int, target_length: int) -> float:
    """Return the factor that maps the last index of the source to that of the target."""
    return (target_length - 1) / max(1, source_length - 1)


def interpolate_at_positions(values: FloatArray, positions: FloatArray) -> FloatArray:
    """Interpolate `values` linearly at fractional indices."""
    indices = positions.astype(np.intp)
    lower = values.take(indices, mode="clip")
    return lower + (positions - indices) * (values.take(indices + 1, mode="clip") - lower)
