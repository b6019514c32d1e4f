"""A `BlockMatrix` in scratch files, for matrices that do not fit in memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from samescale.runtime import block_matrix
from samescale.runtime.arrays import FloatArray, IntArray, split_range
from samescale.runtime.block_matrix import BlockMatrix
from samescale.runtime.io.atomic import translate_write_errors
from samescale.runtime.io.scratch import generate_unique_path


@dataclass(frozen=True)
class Tile:
    """A rectangular submatrix, stored in row-major order in its own file."""

    path: Path
    rows: range
    columns: range

    def read(self, rows: range) -> FloatArray:
        width = len(self.columns)
        offset = 8 * width * (rows.start - self.rows.start)
        return np.fromfile(self.path, np.float64, width * len(rows), offset=offset).reshape(-1, width)


def write_tile(directory: Path, values: FloatArray, row_offset: int = 0, column_offset: int = 0) -> Tile:
    """Write `values`, whose first element is at (`row_offset`, `column_offset`) of the whole matrix."""
    path = generate_unique_path(directory)
    with translate_write_errors(path):
        path.write_bytes(np.ascontiguousarray(values, np.float64).data)
    height, width = values.shape
    return Tile(path, range(row_offset, row_offset + height), range(column_offset, column_offset + width))


@dataclass(frozen=True, eq=False)
class DiskMatrix(BlockMatrix):
    """Tiles that cover a matrix in any order, and an optional column selection."""

    tiles: tuple[Tile, ...]
    row_count: int
    stored_column_count: int
    selected_columns: IntArray | None = None

    @classmethod
    def from_tiles(cls, tiles: Sequence[Tile]) -> DiskMatrix:
        return cls(tuple(tiles), max(tile.rows.stop for tile in tiles), max(tile.columns.stop for tile in tiles))

    @property
    def shape(self) -> tuple[int, int]:
        return self.row_count, self.stored_column_count if self.selected_columns is None else len(self.selected_columns)

    def select_columns(self, columns: Sequence[int] | IntArray) -> Self:
        indices = np.asarray(columns, np.intp)
        stored_indices = indices if self.selected_columns is None else self.selected_columns[indices]
        is_identity = np.array_equal(stored_indices, np.arange(self.stored_column_count))
        return replace(self, selected_columns=None if is_identity else stored_indices)

    def get_row_ranges(self) -> list[range]:
        return split_range(self.row_count, block_matrix.MAX_BLOCK_VALUES // self.stored_column_count)

    def iter_blocks(self) -> Iterator[FloatArray]:
        return map(self.read_rows, self.get_row_ranges())

    def read_rows(self, rows: range) -> FloatArray:
        block: FloatArray = np.empty((len(rows), self.stored_column_count))
        for tile in self.tiles:
            if overlap := range(max(rows.start, tile.rows.start), min(rows.stop, tile.rows.stop)):
                part = tile.read(overlap)
                if part.shape == block.shape:
                    block = part
                    break
                block_rows = slice(overlap.start - rows.start, overlap.stop - rows.start)
                block[block_rows, tile.columns.start : tile.columns.stop] = part
        return block if self.selected_columns is None else block.take(self.selected_columns, axis=1)

    def write_transpose(self, directory: Path) -> DiskMatrix:
        tiles = [write_tile(directory, self.read_rows(rows).T, 0, rows.start) for rows in self.get_row_ranges()]
        return DiskMatrix.from_tiles(tiles)
