"""Array type aliases, and basic operations on arrays and ranges."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type FloatArray = NDArray[np.floating[Any]]
type IntArray = NDArray[np.integer[Any]]
type BoolArray = NDArray[np.bool_]


def subsample_evenly(items: IntArray, max_count: int) -> IntArray:
    size = min(max_count, len(items))
    return items[np.arange(size) * len(items) // max(size, 1)]


def compute_median(values: FloatArray) -> float:
    """Return the median of NaN-free values. It is several times faster than np.median, which uses no SIMD."""
    half = len(values) // 2
    partitioned = np.partition(values, half)
    return float(partitioned[: (len(values) + 1) // 2].max() + partitioned[half]) / 2


def split_range(total: int, chunk_size: int) -> list[range]:
    """Split `range(total)` into consecutive ranges of `chunk_size` (at least 1). The last may be shorter."""
    chunk_size = max(1, chunk_size)
    return [range(start, min(start + chunk_size, total)) for start in range(0, total, chunk_size)]
