"""The compiled loops of median polish. `median_polish.run_median_polish` prepares their arguments."""

import numpy as np

from samescale.preprocessing.jit import compile_kernel
from samescale.runtime.arrays import FloatArray, IntArray

_MAX_SWEEP_COUNT = 10
_TOLERANCE = 0.01
_LANE_COUNT = 64  # Probes whose medians are computed in parallel.
_CHUNK_VALUE_COUNT = 40_000  # Residuals that fit in the CPU cache.


@compile_kernel
def _apply_network(work: FloatArray, network: IntArray, lane_count: int) -> None:
    """Apply a sorting network to every column of `work`."""
    for step in range(len(network)):
        first, second = work[network[step, 0]], work[network[step, 1]]
        for lane in range(lane_count):
            a, b = first[lane], second[lane]
            # Without the 0.0 LLVM stores only where a value changes, which takes three times as long on AMD cores.
            first[lane] = (a if a < b else b) + 0.0
            second[lane] = b if a < b else a


@compile_kernel
def _partition(values: FloatArray, low: int, high: int, bound: float) -> int:
    """Move the elements under `bound` to the front of values[low:high], without branches. Return their end index."""
    split = np.uint64(low)
    for index in range(np.uint64(low), np.uint64(high)):
        value = values[index]
        values[index] = values[split]
        values[split] = value
        split += np.uint64(value < bound)
    return int(np.int64(split))


@compile_kernel
def select_median(values: FloatArray, size: int) -> float:
    """Return the median of values[:size], by quickselect, which reorders them."""
    return select_rank(values, size, size // 2, size % 2 == 0)


@compile_kernel
def select_rank(values: FloatArray, size: int, rank: int, averages_with_previous: bool) -> float:
    """Return the element of values[:size] with the 0-based `rank`, or its mean with the next lower one."""
    low, high = size - size, size  # A literal 0 would compile `_partition` twice.
    while high - low > 1:
        a, b, c = values[low], values[(low + high) // 2], values[high - 1]
        pivot = max(min(a, b), min(max(a, b), c))
        split = _partition(values, low, high, pivot)
        if split == low:  # The pivot is the minimum. Partition off the values that equal it.
            split = _partition(values, low, high, np.nextafter(pivot, np.inf))
            if rank < split or split == low:
                break
        low, high = (low, split) if rank < split else (split, high)
    if not averages_with_previous:
        return float(values[rank])
    lower = values[0]
    for index in range(rank):
        lower = max(lower, values[index])
    return float((lower + values[rank]) / 2)


@compile_kernel
def _sweep_probes(
    residuals: FloatArray, rows: IntArray, network: IntArray, effects: FloatArray, work: FloatArray, buffer: FloatArray
) -> None:
    """Move the median across arrays of each of these rows into its probe effect."""
    array_count = residuals.shape[1]
    for first in range(0, len(rows), _LANE_COUNT):
        lane_count = min(_LANE_COUNT, len(rows) - first)
        if len(network):
            for lane in range(lane_count):
                row = residuals[rows[first + lane]]
                for array in range(array_count):
                    work[array, lane] = row[array]
            _apply_network(work, network, lane_count)
        for lane in range(lane_count):
            row = residuals[rows[first + lane]]
            if len(network):
                median = (work[(array_count - 1) // 2, lane] + work[array_count // 2, lane]) / 2
            else:
                for array in range(array_count):
                    buffer[array] = row[array]
                median = select_median(buffer, array_count)
            effects[rows[first + lane]] += median
            for array in range(array_count):
                row[array] -= median


@compile_kernel
def _sweep_arrays(
    residuals: FloatArray, network: IntArray, expression: FloatArray, work: FloatArray, buffer: FloatArray
) -> float:
    """Move each array's median over one probeset into its expression. Return the sum of |residuals|."""
    size, array_count = residuals.shape
    medians, sums = work[-1], work[-2]
    if len(network):
        for probe in range(size):
            for array in range(array_count):
                work[probe, array] = residuals[probe, array]
        _apply_network(work, network, array_count)
        lower, upper = work[(size - 1) // 2], work[size // 2]
        for array in range(array_count):
            medians[array] = (lower[array] + upper[array]) / 2
    else:
        for array in range(array_count):
            for probe in range(size):
                buffer[probe] = residuals[probe, array]
            medians[array] = select_median(buffer, size)
    for array in range(array_count):
        expression[array] += medians[array]
        sums[array] = 0.0
    for probe in range(size):
        row = residuals[probe]
        for array in range(array_count):
            row[array] -= medians[array]
            sums[array] += abs(row[array])
    total = 0.0
    for array in range(array_count):
        total += sums[array]
    return total


@compile_kernel
def polish_block(
    values: FloatArray,
    starts: IntArray,
    array_network: IntArray,
    probe_networks: IntArray,
    network_starts: IntArray,
    effects: FloatArray,
    expression: FloatArray,
) -> None:
    """Add to `effects` and `expression`, which start as zeros. An empty network means quickselect."""
    array_count, probeset_count = len(values), len(starts) - 1
    chunk_row_count, max_size = max(2 * _LANE_COUNT, _CHUNK_VALUE_COUNT // array_count), 0
    for probeset in range(probeset_count):
        max_size = max(max_size, starts[probeset + 1] - starts[probeset])
    residuals = np.empty((chunk_row_count + max_size, array_count))
    # The 8 columns of padding avoid cache set conflicts between rows.
    probe_work = np.empty((array_count if len(array_network) else 1, _LANE_COUNT + 8))
    array_work = np.empty((len(network_starts) + 2, array_count))
    buffer = np.empty(max(array_count, max_size))
    rows = np.empty(chunk_row_count + max_size, np.int64)
    active = np.empty(chunk_row_count + 1, np.int64)
    sums = np.empty(probeset_count)

    first = 0
    while first < probeset_count:
        offset, active_count = starts[first], 0
        while first < probeset_count and starts[first] - offset < chunk_row_count:
            active[active_count], sums[first] = first, 0.0
            active_count, first = active_count + 1, first + 1
        for band in range(0, array_count, 8):
            for row in range(starts[first] - offset):
                for array in range(band, min(band + 8, array_count)):
                    residuals[row, array] = values[array, offset + row]

        for sweep in range(_MAX_SWEEP_COUNT):
            row_count = 0
            for index in range(active_count):
                for row in range(starts[active[index]], starts[active[index] + 1]):
                    rows[row_count] = row - offset
                    row_count += 1
            _sweep_probes(residuals, rows[:row_count], array_network, effects[offset:], probe_work, buffer)

            unconverged_count = 0
            for index in range(active_count):
                probeset = active[index]
                start, size = starts[probeset], starts[probeset + 1] - starts[probeset]
                network_index = size if size < len(network_starts) - 1 else 0
                network = probe_networks[network_starts[network_index] : network_starts[network_index + 1]]
                probeset_residuals = residuals[start - offset : start - offset + size]
                total = _sweep_arrays(probeset_residuals, network, expression[probeset], array_work, buffer)
                if total > 0 and abs(1 - sums[probeset] / total) >= _TOLERANCE and sweep < _MAX_SWEEP_COUNT - 1:
                    sums[probeset], active[unconverged_count] = total, probeset
                    unconverged_count += 1
                    continue
                for probe in range(size):
                    buffer[probe] = effects[start + probe]
                overall_effect = select_median(buffer, size)  # It is moved into the expression.
                for probe in range(size):
                    effects[start + probe] -= overall_effect
                for array in range(array_count):
                    expression[probeset, array] += overall_effect
            active_count = unconverged_count
