"""Float64 matrices that are read in blocks of rows, so that no step holds a large one in memory."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from samescale.runtime.arrays import FloatArray, IntArray, split_range
from samescale.runtime.runner import Runner

MAX_BLOCK_VALUES = 2**21  # The block size of one task: 16 MB.


class RowBlockMatrix(ABC):
    """A matrix that is read in row blocks, such as expression: (features, samples), NaN where missing."""

    @abstractmethod
    def get_row_ranges(self) -> list[range]:
        """Return row blocks that each fit in memory. They do not depend on the worker count."""

    @abstractmethod
    def read_rows(self, rows: range) -> FloatArray:
        """Read consecutive rows into a new array: (len(rows), columns)."""

    def take_rows(self, rows: IntArray) -> FloatArray:
        """Read ascending `rows` of one block: (len(rows), columns)."""
        span = range(rows[0], rows[-1] + 1) if len(rows) else range(0)
        block = self.read_rows(span)
        return block if len(rows) == len(span) else block[rows - span.start]

    def split_by_block(self, rows: IntArray) -> list[IntArray]:
        """Split ascending `rows` by block, omitting empty parts."""
        split_indices = np.searchsorted(rows, [span.start for span in self.get_row_ranges()[1:]])
        return [part for part in np.split(rows, split_indices) if len(part)]


class BlockMatrix(RowBlockMatrix):
    """A `RowBlockMatrix` that supports column selection."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]: ...

    @abstractmethod
    def select_columns(self, columns: Sequence[int] | IntArray) -> Self:
        """Return a view of `columns`, in that order."""

    def get_row_ranges(self) -> list[range]:
        """Return blocks that fit the CPU cache. A subclass that opens files per block uses larger ones."""
        return split_range(self.shape[0], MAX_BLOCK_VALUES // 4 // self.shape[1])

    def iter_blocks(self) -> Iterator[FloatArray]:
        """Yield all rows in order, in blocks of at most `MAX_BLOCK_VALUES`."""
        return map(self.read_rows, split_range(self.shape[0], MAX_BLOCK_VALUES // self.shape[1]))


@dataclass(frozen=True, eq=False)
class MemoryMatrix(BlockMatrix):
    transposed_values: FloatArray  # (columns, rows)
    selected_columns: IntArray

    @classmethod
    def from_columns(cls, transposed_values: FloatArray) -> Self:
        return cls(transposed_values, np.arange(len(transposed_values)))

    @property
    def shape(self) -> tuple[int, int]:
        return self.transposed_values.shape[1], len(self.selected_columns)

    def select_columns(self, columns: Sequence[int] | IntArray) -> Self:
        return replace(self, selected_columns=self.selected_columns[np.asarray(columns, np.intp)])

    def read_rows(self, rows: range) -> FloatArray:
        return self.transposed_values[self.selected_columns, rows.start : rows.stop].T


def read_feature_rows(expression: RowBlockMatrix, feature_indices: IntArray, runner: Runner) -> FloatArray:
    """Read the rows at ascending `feature_indices`: (features, samples)."""
    blocks = runner.map(expression.take_rows, expression.split_by_block(feature_indices), chunk_size=4)
    return np.ascontiguousarray(np.vstack(list(blocks)))
