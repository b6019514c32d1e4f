"""The fast path from a block of regular delimited text to an array, with polars or with NumPy.

`parse_plain_block` validates the block and removes its quotes, so that both backends receive rows of equal length
without quoting. Both round correctly, and so return bit-identical values. For anything irregular, such as a comment,
a short row or grouped digits, the result is None, and the caller parses the block cell by cell.
"""

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from samescale.runtime.arrays import BoolArray
from samescale.runtime.extensions import import_optional, import_required
from samescale.runtime.io.tables.cells import CELL_TERMINATOR, TextColumn

# Importing polars takes as long as NumPy needs to parse several times this many characters of numbers.
MIN_POLARS_IMPORT_SIZE = 3_000_000
MIN_POLARS_BLOCK_SIZE = 2**16  # In characters. Below this, the fixed cost of a call to polars dominates.
MAX_POLARS_COLUMN_COUNT = 3000  # Above this, the fixed cost of each column dominates.

UNIT_SEPARATOR = "\x1f"
_NEWLINE, _QUOTE = b'\n"'
_SWAPPED_MARKS = str.maketrans(".,", ",.")
_SWAPPED_MARK_BYTES = bytes.maketrans(b".,", b",.")
_MAX_FLOAT32_INTEGER = 2**24

type ParsedBlock = tuple[list[TextColumn], NDArray[Any]]  # The text columns, and the values (rows, numeric columns).


@dataclass(frozen=True)
class BlockSchema:
    separator: str
    column_count: int
    text_indices: Sequence[int]
    numeric_indices: Sequence[int]
    missing_token: str = "NA"  # An empty cell is missing too.
    has_decimal_comma: bool = False
    is_integer: bool = False  # Accept only 32-bit integers, which are parsed twice as fast.


def load_polars_if_large(character_count: int) -> bool:
    """Import polars, if it is installed, for an input this large. Return whether the input will be parsed with it."""
    return character_count >= MIN_POLARS_IMPORT_SIZE and import_optional("polars") is not None


def is_polars_loaded() -> bool:
    return "polars" in sys.modules and import_optional("polars") is not None


def parse_plain_block(text: str, schema: BlockSchema) -> ParsedBlock | None:
    """Parse whole lines. Return None if the result could differ from that of parsing cell by cell."""
    if not set(schema.text_indices).isdisjoint(schema.numeric_indices):
        return None  # polars reads each column as one type.
    if not text.endswith("\n") or text.endswith("\n\n"):
        text = text.rstrip("\n") + "\n"
    if schema.separator == " " and ("  " in text or "\n " in text or text.startswith(" ")):
        return None  # The CSV reader skips these spaces.
    if schema.is_integer and "-" in text and re.search(r"-0(?<!\w-0)", text):
        return None  # An integer has no negative zero.
    if CELL_TERMINATOR in text:
        return None
    data = text.encode()
    if '"' in text:
        if (unquoted_data := _remove_quotes(data, schema.separator)) is None:
            return None
        data, schema = unquoted_data, replace(schema, separator=UNIT_SEPARATOR)
    if not _has_equal_row_lengths(data, schema):
        return None
    if schema.has_decimal_comma:
        data = data.translate(_SWAPPED_MARK_BYTES)
        separator, missing_token = (item.translate(_SWAPPED_MARKS) for item in (schema.separator, schema.missing_token))
        schema = replace(schema, separator=separator, missing_token=missing_token)
    parse = parse_with_polars if len(data) >= MIN_POLARS_BLOCK_SIZE and is_polars_loaded() else parse_with_numpy
    if (block := parse(data, schema)) is None:
        return None
    text_columns, values = block
    if schema.has_decimal_comma:
        text_columns = [TextColumn(column.data.translate(_SWAPPED_MARK_BYTES)) for column in text_columns]
    if schema.is_integer:
        fits_float32 = values.min() >= -_MAX_FLOAT32_INTEGER and values.max() <= _MAX_FLOAT32_INTEGER
        values = values.astype(np.float32 if fits_float32 else np.float64)
    return text_columns, values


def _remove_quotes(data: bytes, separator: str) -> bytes | None:
    """Return `data` without quotes, delimited by `UNIT_SEPARATOR`; or None unless each pair encloses one cell."""
    if UNIT_SEPARATOR.encode() in data:
        return None
    codes = np.frombuffer(data, np.uint8)
    quote_indices = np.flatnonzero(codes == _QUOTE)
    if len(quote_indices) % 2:
        return None
    # Index -1 is the final newline, which stands in for the start of the block.
    adjacent_codes = codes[np.concatenate([quote_indices[::2] - 1, quote_indices[1::2] + 1])]
    if ((adjacent_codes != ord(separator)) & (adjacent_codes != _NEWLINE)).any():
        return None
    run_lengths = np.diff(quote_indices, prepend=0, append=len(codes))
    is_quoted: BoolArray = np.repeat(np.arange(len(run_lengths)) % 2 == 1, run_lengths)
    if (is_quoted & (codes == _NEWLINE)).any():
        return None
    is_delimiter = (codes == ord(separator)) & ~is_quoted
    delimited_codes = codes ^ (is_delimiter * np.uint8(ord(separator) ^ ord(UNIT_SEPARATOR)))
    return delimited_codes.tobytes().replace(b'"', b"")


def _has_equal_row_lengths(data: bytes, schema: BlockSchema) -> bool:
    """Check that every line has `column_count` cells. Neither backend counts the cells that it skips."""
    codes = np.frombuffer(data, np.uint8)
    mask = codes == _NEWLINE
    line_ends = np.flatnonzero(mask)
    # Counting set bits in 64-bit words is several times faster than listing the separators' indices.
    bits = np.packbits(np.equal(codes, ord(schema.separator), out=mask), bitorder="little")
    words = np.pad(bits, (0, -len(bits) % 8)).view("<u8")
    word_indices, bit_offsets = line_ends >> 6, (line_ends & 63).astype(np.uint64)
    counts_through_word = np.cumsum(np.bitwise_count(words), dtype=np.int64)[word_indices]
    counts_before_line_end = counts_through_word - np.bitwise_count(words[word_indices] >> bit_offsets)
    return bool((np.diff(counts_before_line_end, prepend=0) == schema.column_count - 1).all())


def parse_with_numpy(data: bytes, schema: BlockSchema) -> ParsedBlock | None:
    """Parse validated, unquoted rows with `np.loadtxt`."""
    text = data.decode()
    lines = text.split("\n")[:-1]

    def load_values(source: list[str], dtype: type) -> NDArray[Any]:
        return np.loadtxt(
            source, dtype, comments=None, delimiter=schema.separator, usecols=schema.numeric_indices, ndmin=2
        )

    try:
        try:
            values = load_values(lines, np.int32 if schema.is_integer else np.float64)
        except ValueError:
            if schema.is_integer:
                return None  # The caller retries with floats.
            values = load_values(_replace_missing_cells(text, schema), np.float64)
    except ValueError:
        return None
    return _extract_text_columns(data, schema), values


def _extract_text_columns(data: bytes, schema: BlockSchema) -> list[TextColumn]:
    """Gather each text column's bytes, without creating a string for each cell."""
    codes, columns = np.frombuffer(data, np.uint8), []
    bounds = np.append(0, np.flatnonzero((codes == ord(schema.separator)) | (codes == _NEWLINE)) + 1)
    for index in schema.text_indices:
        starts, stops = bounds[index : -1 : schema.column_count], bounds[index + 1 :: schema.column_count]
        run_lengths = np.diff(np.column_stack([starts, stops]).ravel(), prepend=0)
        cells = codes[: stops[-1]][np.repeat(np.tile([False, True], len(starts)), run_lengths)]
        cells[np.cumsum(stops - starts) - 1] = ord(CELL_TERMINATOR)
        columns.append(TextColumn(cells.tobytes()))
    return columns


def _replace_missing_cells(text: str, schema: BlockSchema) -> list[str]:
    """Return the lines of `text` with "nan" in each cell that is empty or equal to `missing_token`."""
    separator, token = re.escape(schema.separator), re.escape(schema.missing_token)
    text = re.sub(f"{token}(?<![^{separator}\n]{token})(?=[{separator}\n])", "nan", text)
    text = re.sub(f"{separator}(?=[{separator}\n])", f"{schema.separator}nan", text)
    return f"\n{text}".replace(f"\n{schema.separator}", f"\nnan{schema.separator}").split("\n")[1:-1]


def parse_with_polars(data: bytes, schema: BlockSchema) -> ParsedBlock | None:
    """Parse validated, unquoted rows with polars, which releases the GIL."""
    pl = import_required("polars")
    number_type = pl.Int32() if schema.is_integer else pl.Float64()
    parse = _parse_polars_cells if schema.column_count > MAX_POLARS_COLUMN_COUNT else _parse_polars_columns
    try:
        return parse(pl, data, schema, number_type)
    except pl.exceptions.PolarsError, pl.exceptions.PanicException:
        return None


def _parse_polars_columns(pl: Any, data: bytes, schema: BlockSchema, number_type: Any) -> ParsedBlock | None:
    numeric_names = [str(index) for index in schema.numeric_indices]
    types = dict.fromkeys(map(str, range(schema.column_count)), pl.String()) | dict.fromkeys(numeric_names, number_type)
    frame = pl.read_csv(
        data,
        has_header=False,
        separator=schema.separator,
        quote_char=None,
        schema=types,
        columns=sorted({*schema.text_indices, *schema.numeric_indices}),
        null_values=schema.missing_token if schema.missing_token[0].encode() in data else None,
        empty_string_is_null=False,
    )
    text_columns = [_convert_series(frame[str(index)].fill_null(schema.missing_token)) for index in schema.text_indices]
    return text_columns, frame[:, numeric_names].to_numpy(writable=True)


def _parse_polars_cells(pl: Any, data: bytes, schema: BlockSchema, number_type: Any) -> ParsedBlock | None:
    """Parse a wide block as a single column of cells, so that the cost does not depend on its shape."""
    lines = data.decode().split("\n")[:-1]
    cells = pl.Series(lines, dtype=pl.String).str.split(schema.separator).explode(empty_as_null=False)
    row_starts = np.arange(len(lines)) * schema.column_count
    numeric_cells = cells.gather(np.add.outer(row_starts, schema.numeric_indices).ravel())
    values = numeric_cells.cast(number_type, strict=False)
    if values.has_nulls() and not numeric_cells.filter(values.is_null()).is_in(["", schema.missing_token]).all():
        return None
    text_columns = [_convert_series(cells.gather(row_starts + index)) for index in schema.text_indices]
    return text_columns, values.to_numpy(writable=True).reshape(len(lines), -1)


def _convert_series(cells: Any) -> TextColumn:
    return TextColumn((cells.str.join(CELL_TERMINATOR).item() + CELL_TERMINATOR).encode())
