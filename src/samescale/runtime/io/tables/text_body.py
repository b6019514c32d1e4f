"""The body of a text table.

Each chunk goes to `parse_plain_block` first, which is fast but strict. A chunk that it rejects is parsed again row
by row, with `NumberParser`.
"""

from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import batched, chain, islice

import numpy as np
from msgspec import Struct

from samescale.errors import FormatError
from samescale.runtime.io.limits import MAX_IN_MEMORY_CELLS, MAX_SHEET_BYTES, check_limit
from samescale.runtime.io.tables.block_parser import BlockSchema, load_polars_if_large, parse_plain_block
from samescale.runtime.io.tables.cells import TextColumn, clean_cell, clean_cells, is_missing
from samescale.runtime.io.tables.delimited import (
    PREVIEW_ROW_COUNT,
    LineReader,
    detect_separator,
    limit_text_size,
    split_rows,
)
from samescale.runtime.io.tables.header import find_header
from samescale.runtime.io.tables.numbers import NumberParser
from samescale.runtime.io.tables.table import BlockRequest, Table, TableBlock, compute_block_row_count

_MAX_PREVIEW_CELL_COUNT = 5000


def build_table_from_lines(lines: LineReader, separator: str = "", header: Sequence[str] | None = None) -> Table:
    """Build the table in `lines`. `separator` and `header` are detected unless they are given."""
    preview_lines = lines.peek_lines()
    separator = separator or detect_separator(preview_lines)
    preview_rows = []
    with suppress(FormatError):  # The preview may end inside a quoted cell. If the file does, parsing reports it.
        for row in split_rows(lines.name, preview_lines, separator):
            preview_rows.append(clean_cells(row))
    header, data_start_index = find_header(lines.name, preview_rows) if header is None else (header, 0)
    return Table(lines.name, header, preview_rows, data_start_index, _LinesBody(lines, separator))


def build_table_from_rows(name: str, rows: Sequence[Sequence[str]], header: Sequence[str] | None = None) -> Table:
    """Build the table in `rows`, which are already split into cells."""
    preview_rows = [[clean_cell(cell) for cell in row] for row in rows[:PREVIEW_ROW_COUNT]]
    header, data_start_index = find_header(name, preview_rows) if header is None else ([*map(clean_cell, header)], 0)
    return Table(name, header, preview_rows, data_start_index, _RowsBody(rows))


class _RowsBody(Struct, frozen=True, eq=False):
    rows: Sequence[Sequence[str]]

    def iter_rows(self, table: Table) -> Iterator[Sequence[str]]:
        return islice(self.rows, table.data_start_index, None)

    def iter_blocks(self, table: Table, request: BlockRequest) -> Iterator[TableBlock]:
        return _parse_rows(table, self.iter_rows(table), request)


class _LinesBody(Struct, frozen=True, eq=False):
    lines: LineReader
    separator: str

    def iter_rows(self, table: Table) -> Iterator[Sequence[str]]:
        # The limits are checked first, because splitting the text takes a hundred times as long.
        chunks = list(limit_text_size(table.name, self.lines.iter_chunks(), MAX_SHEET_BYTES))
        cell_count = sum(chunk.count(self.separator) + chunk.count("\n") for chunk in chunks)
        check_limit(table.name, cell_count, MAX_IN_MEMORY_CELLS, "cells")
        rows = split_rows(table.name, LineReader(table.name, iter(chunks)), self.separator)
        return islice(rows, table.data_start_index, None)

    def iter_blocks(self, table: Table, request: BlockRequest) -> Iterator[TableBlock]:
        deque(islice(split_rows(table.name, self.lines, self.separator), table.data_start_index), 0)  # Skip the header.
        column_count, numeric_indices, number_parser = len(table.header), request.numeric_indices, request.number_parser
        preview_rows = (row for row in table.preview_rows[table.data_start_index :] if len(row) == column_count)
        preview_cells = list(islice((row[i] for row in preview_rows for i in numeric_indices), _MAX_PREVIEW_CELL_COUNT))
        number_parser.detect_decimal_comma(preview_cells)
        token_counts = Counter(cell for cell in preview_cells if cell and is_missing(cell))
        missing_token = max(token_counts, key=token_counts.__getitem__, default="NA")
        is_integer = all(map(str.isdigit, preview_cells))
        schema = BlockSchema(self.separator, column_count, request.text_indices, numeric_indices, missing_token)
        character_count = 0
        for chunk in self.lines.iter_chunks():
            character_count += len(chunk)
            # The estimate excludes ids and unread columns, on which polars saves little.
            load_polars_if_large(character_count * len(numeric_indices) // column_count)
            block = _parse_chunk(chunk, replace(schema, is_integer=True), number_parser) if is_integer else None
            is_integer = block is not None
            if block := block or _parse_chunk(chunk, schema, number_parser):
                yield block
                continue
            self.lines.buffer_chunk(chunk)
            for block in _parse_rows(table, self._split_buffered_lines(), request):
                # If a token that the preview lacks caused this fallback, the next chunk can take the fast path.
                schema = replace(schema, missing_token=_find_missing_token(block) or schema.missing_token)
                yield block

    def _split_buffered_lines(self) -> Iterator[list[str]]:
        while self.lines.buffered_lines:
            line = next(self.lines)
            if '"' in line or self.separator == " ":  # A quoted cell may continue on the next lines.
                yield next(split_rows(self.lines.name, chain([line], self.lines), self.separator), [])
            else:
                yield line.removesuffix("\n").split(self.separator)


def _parse_chunk(chunk: str, schema: BlockSchema, number_parser: NumberParser) -> TableBlock | None:
    """Parse `chunk` on the fast path, or return None."""
    has_decimal_comma = number_parser.decimal_mark == "," and not schema.is_integer
    if (block := parse_plain_block(chunk, replace(schema, has_decimal_comma=has_decimal_comma))) is None:
        return None
    text_columns, values = block
    has_decimal_points = not (schema.is_integer or has_decimal_comma) and "." in chunk
    if has_decimal_points and not number_parser.confirm_decimal_point(values):
        return None
    return TableBlock(text_columns, values)


def _find_missing_token(block: TableBlock) -> str | None:
    cells = block.raw_cells or []
    nan_cells = (cells[index] for index in np.flatnonzero(np.isnan(block.values))[:_MAX_PREVIEW_CELL_COUNT])
    return next((cell for cell in nan_cells if cell and is_missing(cell)), None)


def _parse_rows(table: Table, rows: Iterable[Sequence[str]], request: BlockRequest) -> Iterator[TableBlock]:
    """Parse `rows` cell by cell."""
    for batch in batched(table.normalize_rows(rows), compute_block_row_count(len(table.header)), strict=False):
        numeric_cells = [row[index] for row in batch for index in request.numeric_indices]
        values, is_invalid = request.number_parser.parse_cells(numeric_cells)
        shape = len(batch), len(request.numeric_indices)
        text_columns = [TextColumn.from_cells([row[index] for row in batch]) for index in request.text_indices]
        yield TableBlock(text_columns, values.reshape(shape), is_invalid.reshape(shape), numeric_cells)
