"""An open table of any format: a text preview of its first rows, and a body that can be read once."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from msgspec import Struct

from samescale.runtime.arrays import BoolArray, FloatArray
from samescale.runtime.io.limits import MAX_COLUMNS, MAX_ROWS, MAX_VALUES, check_limit
from samescale.runtime.io.tables.cells import (
    TextColumn,
    TextTable,
    build_row_length_error,
    build_text_table,
    clean_cell,
    get_row_length,
)
from samescale.runtime.io.tables.numbers import NumberParser

MAX_BLOCK_CELLS = 2**20


class BlockRequest(Struct, frozen=True, eq=False):
    text_indices: Sequence[int]  # The columns to return as raw text.
    numeric_indices: Sequence[int]  # The columns to parse with `number_parser`.
    number_parser: NumberParser


class TableBlock(Struct, frozen=True, eq=False):
    """Consecutive rows of the requested columns."""

    text_columns: list[TextColumn]
    values: FloatArray  # (rows, columns of numbers)
    invalid_mask: BoolArray | None = None  # Shaped like `values`: neither a number nor a missing-value token.
    raw_cells: list[str] | None = None  # The text of `values` in row-major order, present with `invalid_mask`.


class TableBody(Protocol):
    def iter_rows(self, table: Table) -> Iterator[Sequence[str]]:
        """Yield the rows from `table.data_start_index` on, as text. The size limits of sample sheets apply."""

    def iter_blocks(self, table: Table, request: BlockRequest) -> Iterator[TableBlock]:
        """Yield the same rows in blocks."""


@dataclass(frozen=True, eq=False)
class Table:
    """`preview_rows` are the body's first rows, cleaned. Those before `data_start_index` are titles and the header."""

    name: str
    header: Sequence[str]
    preview_rows: Sequence[Sequence[str]]
    data_start_index: int
    body: TableBody
    id_column_count: int = 0  # The number of leading columns that are known not to contain values.
    has_fixed_layout: bool = False  # The format puts features in rows, and samples in all the other columns.
    annotations: TextTable | None = None  # Sample metadata in the same file.
    value_name: str = ""  # The name of all values, such as that of an R object's assay.
    declared_row_count: int | None = None  # The number of rows, if the file gives it.
    ambiguous_worksheets: Sequence[str] = ()  # All worksheets with these ids, if there are several.

    def to_text_table(self) -> TextTable:
        """Read all of a small table."""
        return build_text_table(self.name, self.header, self.body.iter_rows(self))

    def get_first_data_rows(self) -> dict[int, list[str]]:
        """Return the non-empty data rows of `preview_rows` by index, padded or trimmed to the header's length."""
        rows = enumerate(self.preview_rows[self.data_start_index :], self.data_start_index)
        return {i: self._resize_row(row) for i, row in rows if any(row) and not _is_comment_row(row)}

    def normalize_rows(self, rows: Iterable[Sequence[str]]) -> Iterator[Sequence[str]]:
        """Yield `rows` padded or trimmed to the header's length, without empty rows and comments."""
        column_count, min_row_length = len(self.header), get_row_length(self.header)
        for row in rows:
            if not any(map(clean_cell, row)) or _is_comment_row(row):
                continue
            if len(row) == column_count:
                yield row
            elif len(row) < min_row_length or any(map(clean_cell, row[column_count:])):
                raise build_row_length_error(self.name, row, column_count)
            else:
                yield self._resize_row(row)

    def _resize_row(self, row: Sequence[str]) -> list[str]:
        return [*row[: len(self.header)], *[""] * (len(self.header) - len(row))]


def _is_comment_row(row: Sequence[str]) -> bool:
    return len(row) == 1 and row[0].startswith("#")


def check_table_shape(name: str, row_count: int, column_count: int) -> None:
    check_limit(name, row_count, MAX_ROWS, "rows")
    check_limit(name, column_count, MAX_COLUMNS, "columns")
    check_limit(name, row_count * column_count, MAX_VALUES, "values")


def compute_block_row_count(column_count: int) -> int:
    return max(1, MAX_BLOCK_CELLS // max(16, column_count))
