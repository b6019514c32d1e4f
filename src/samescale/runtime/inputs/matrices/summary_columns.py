"""Detecting columns whose values are the mean, the sum or an order statistic of adjacent columns."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from msgspec import Struct

from samescale.runtime.arrays import FloatArray, IntArray

_ORDER_STATISTICS: dict[str, Callable[..., FloatArray]] = {"median": np.median, "minimum": np.min, "maximum": np.max}

type _Summary = tuple[int, str, slice]  # A column's index, its statistic, and the columns that it summarises.


class SummaryColumnParameters(Struct, frozen=True):
    summary_row_count: int = 200
    order_statistic_row_count: int = 40  # Fewer, since each column needs its own pass over the table.
    max_summary_error: float = 0.05  # Relative to the distance from one of the summarized columns.


PARAMETERS = SummaryColumnParameters()


def find_summary_columns(
    names: Sequence[str], values: FloatArray, outer_count: int, min_feature_count: int
) -> list[str]:
    """Describe each outer column of `values` (columns, features) that summarises a run of adjacent ones."""
    values = values[:, np.isfinite(values).all(0)]
    # Each feature is scaled to weigh the same, and those that vary most are the least affected by rounding.
    deviations = np.abs(values - np.median(values, axis=0)).mean(0)
    features = np.argsort(-deviations, kind="stable")[: min(np.count_nonzero(deviations), PARAMETERS.summary_row_count)]
    if len(features) < min_feature_count:
        return []
    values = values[:, features] / deviations[features]
    bounds = np.arange(len(names) + 1)
    bounds = np.union1d(bounds[: outer_count + 1], bounds[-outer_count - 1 :])
    summaries = [*_find_means_and_sums(values, bounds)]
    summaries = summaries or [*_find_order_statistics(values[:, : PARAMETERS.order_statistic_row_count], bounds)]
    return [
        f'"{names[index]}" (the {noun} of "{names[run.start]}" to "{names[run.stop - 1]}")'
        for index, noun, run in summaries
    ]


def _find_means_and_sums(values: FloatArray, bounds: IntArray) -> Iterator[_Summary]:
    runs = _ColumnRuns.accumulate(values, bounds)
    starts, stops, sizes = runs.starts, runs.stops, runs.stops - runs.starts
    norms, mean_norms = np.square(values).sum(1), runs.squared_norms / sizes**2  # Both are squared.
    for index in bounds[:-1].tolist():
        # A summary is far closer to the mean than to the run's first and last columns, whatever their depth.
        squared_sines = 1 - (values @ values[index]) ** 2 / (norms * norms[index]).clip(1e-12) - 1e-9
        limits = PARAMETERS.max_summary_error**2 * mean_norms * squared_sines[[starts, stops - 1]].min(0)
        is_candidate = (limits > 0) & ((index < starts) | (index >= stops))
        mean_products = runs.multiply(values[index]) / sizes
        for noun, factors in (("mean", 1), ("sum", 1 / sizes)):
            errors = norms[index] * factors**2 - 2 * factors * mean_products + mean_norms
            for run in np.flatnonzero(is_candidate & (errors < limits))[:1]:
                yield index, noun, slice(starts[run], stops[run])


def _find_order_statistics(values: FloatArray, bounds: IntArray) -> Iterator[_Summary]:
    """Apart from ties, such a column has one rank in its run. That run is tested, and so is the longest."""
    for index in bounds[:-1].tolist():
        signs = np.sign(values - values[index])
        runs = _ColumnRuns.accumulate(signs - signs.mean(1, keepdims=True), bounds)
        is_candidate = (runs.stops - runs.starts > 2) & ((index < runs.starts) | (index >= runs.stops))
        if not is_candidate.any():
            continue
        starts, stops = runs.starts[is_candidate], runs.stops[is_candidate]
        relative_variances = (runs.squared_norms[is_candidate] + 1) / (stops - starts) ** 2
        for best in sorted({relative_variances.argmin(), (stops - starts).argmax()}):
            run = slice(starts[best], stops[best])
            limit = PARAMETERS.max_summary_error**2 * np.square(values[run] - values[index]).sum(1).min()
            for noun, summarize in _ORDER_STATISTICS.items():
                if np.square(summarize(values[run], axis=0) - values[index]).sum() < limit:
                    yield index, noun, run


class _ColumnRuns(Struct, frozen=True, eq=False):
    """The sums of all runs of two or more columns between `bounds`, as differences of cumulative sums."""

    cumulative_sums: FloatArray  # (bounds, features)
    first: IntArray  # Each run's two indices into the bounds.
    last: IntArray
    starts: IntArray  # Its two bounds.
    stops: IntArray
    squared_norms: FloatArray  # Of its sum.

    @classmethod
    def accumulate(cls, values: FloatArray, bounds: IntArray) -> _ColumnRuns:
        sums = np.vstack([np.zeros(values.shape[1]), values.cumsum(0)])[bounds]
        gram, (first, last) = sums @ sums.T, np.triu_indices(len(bounds), 2)
        squared_norms = gram[first, first] + gram[last, last] - 2 * gram[first, last]
        return cls(sums, first, last, bounds[first], bounds[last], squared_norms)

    def multiply(self, column: FloatArray) -> FloatArray:
        """Return the dot product of each run's sum with `column`."""
        products = self.cumulative_sums @ column
        return products[self.last] - products[self.first]
