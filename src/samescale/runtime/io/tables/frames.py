"""Tables with typed columns. A pandas DataFrame is read through its own methods, without importing pandas."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from msgspec import Struct

from samescale.runtime.arrays import BoolArray, FloatArray, IntArray
from samescale.runtime.io.limits import MAX_IN_MEMORY_CELLS, check_limit
from samescale.runtime.io.tables.cells import TextColumn, clean_cell, format_cell_value, is_instance_by_name
from samescale.runtime.io.tables.delimited import PREVIEW_ROW_COUNT
from samescale.runtime.io.tables.table import BlockRequest, Table, TableBlock, compute_block_row_count

type _Slice = tuple[FloatArray, list[list[str]]]  # The values (rows, numeric columns), and the text columns.
type SliceReader = Callable[[range, IntArray, Sequence[int]], _Slice]  # (rows, numeric_indices, text_indices)


class TypedBody(Struct, frozen=True, eq=False):
    row_count: int
    is_numeric: BoolArray  # (columns,)
    is_float: BoolArray  # (columns,). A large integer would lose digits if it were formatted through a float.
    read_slice: SliceReader
    block_row_count: int

    def format_rows(self, rows: range) -> list[list[str]]:
        float_indices, other_indices = np.flatnonzero(self.is_float), np.flatnonzero(~self.is_float)
        values, text_columns = self.read_slice(rows, float_indices, other_indices.tolist())
        float_cells = [*map(format_cell_value, values.ravel().tolist())]
        cells = np.empty((len(rows), len(self.is_float)), object)
        cells[:, float_indices] = np.array(float_cells, object).reshape(values.shape)
        for index, column in zip(other_indices, text_columns, strict=True):
            cells[:, index] = [clean_cell(cell) for cell in column]
        return cells.tolist()

    def iter_rows(self, table: Table) -> Iterator[Sequence[str]]:
        check_limit(table.name, self.row_count * len(table.header), MAX_IN_MEMORY_CELLS, "cells")
        return iter(self.format_rows(range(table.data_start_index, self.row_count)))

    def iter_blocks(self, table: Table, request: BlockRequest) -> Iterator[TableBlock]:
        indices, text_count = np.array(request.numeric_indices, np.intp), len(request.text_indices)
        is_typed = self.is_numeric[indices]  # The other columns hold their numbers as text.
        text_indices = [*request.text_indices, *indices[~is_typed].tolist()]
        for start in range(table.data_start_index, self.row_count, self.block_row_count):
            rows = range(start, min(start + self.block_row_count, self.row_count))
            typed_values, columns = self.read_slice(rows, indices[is_typed], text_indices)
            text_columns, untyped_columns = [*map(TextColumn.from_cells, columns[:text_count])], columns[text_count:]
            if not untyped_columns:
                yield TableBlock(text_columns, typed_values)
                continue
            cells = np.full((len(rows), len(indices)), "", object)
            cells[:, ~is_typed] = np.array(untyped_columns, object).T
            parsed_values, is_parsed_invalid = request.number_parser.parse_cells(cells[:, ~is_typed].ravel().tolist())
            values, is_invalid = np.empty(cells.shape), np.zeros(cells.shape, bool)
            values[:, is_typed] = typed_values
            values[:, ~is_typed] = parsed_values.reshape(len(rows), -1)
            is_invalid[:, ~is_typed] = is_parsed_invalid.reshape(len(rows), -1)
            yield TableBlock(text_columns, values, is_invalid, cells.ravel().tolist())


def build_typed_table(name: str, header: Sequence[str], body: TypedBody, id_column_count: int = 0) -> Table:
    preview_row_count = min(body.row_count, PREVIEW_ROW_COUNT, max(12, 2**14 // max(1, len(header))))
    preview_rows = body.format_rows(range(preview_row_count))
    return Table(name, [*map(clean_cell, header)], preview_rows, 0, body, id_column_count)


def convert_frame_to_table(name: str, frame: Any) -> Table:
    """Convert a pandas DataFrame. Its index comes first, unless it is the default `RangeIndex`."""
    has_default_index = is_instance_by_name(frame.index, "pandas", "RangeIndex") and frame.index.name is None
    levels = [] if has_default_index else [frame.index.get_level_values(i) for i in range(frame.index.nlevels)]
    labels = [level.name for level in levels]
    labels += [label[-1] if isinstance(label, tuple) else label for label in frame.columns]
    level_count = len(levels)

    def read_slice(rows: range, numeric_indices: IntArray, text_indices: Sequence[int]) -> _Slice:
        span = slice(rows.start, rows.stop)
        block = frame.iloc[span]
        values = block.iloc[:, numeric_indices - level_count].to_numpy(np.float64, copy=True, na_value=np.nan)
        columns = (levels[i][span] if i < level_count else block.iloc[:, i - level_count] for i in text_indices)
        return values, [format_pandas_column(column) for column in columns]

    dtype_kinds = np.array(["O"] * level_count + [dtype.kind for dtype in frame.dtypes], str)
    is_numeric, is_float = np.isin(dtype_kinds, list("iuf")), dtype_kinds == "f"
    body = TypedBody(len(frame), is_numeric, is_float, read_slice, 4 * compute_block_row_count(len(labels)))
    return build_typed_table(name, [format_cell_value(label) for label in labels], body, level_count)


def format_pandas_column(column: Any) -> list[str]:
    """Format a pandas Series or Index as text, with "" for a missing value."""
    if set(map(type, values := column.tolist())) == {str}:
        return values
    cells = zip(values, column.isna(), strict=True)
    return ["" if is_missing else format_cell_value(value) for value, is_missing in cells]
