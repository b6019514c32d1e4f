"""Vectorized parsing of text layouts, which have millions of lines."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import polars as pl

from samescale.layouts.formats.layout import build_corruption_error
from samescale.messages import format_list
from samescale.runtime.io.limits import MAX_LAYOUT_BYTES, MAX_PROBES, check_limit
from samescale.runtime.io.tables.delimited import limit_text_size, open_lines

type FieldTypes = Mapping[str, type[pl.DataType]]

LINE_COLUMN = pl.col("line")


def iter_text_chunks(path: Path) -> Iterator[str]:
    """Yield the decoded text of a layout file in chunks of whole lines, up to `MAX_LAYOUT_BYTES` characters."""
    with open_lines(path) as lines:
        yield from limit_text_size(str(path), lines.iter_chunks(), MAX_LAYOUT_BYTES)


def read_lines(path: Path) -> pl.DataFrame:
    """Return the non-empty lines of a text file as the columns `number` (from 1) and `line`."""
    frames = [pl.DataFrame(schema={"line": pl.String})]
    line_count = 0
    for chunk in iter_text_chunks(path):
        frames.append(pl.read_lines(chunk.encode()))
        line_count += len(frames[-1])
        check_limit(str(path), line_count, 3 * MAX_PROBES, "lines")
    return pl.concat(frames).with_row_index("number", 1).filter(LINE_COLUMN != "")


def split_fields(path: Path, lines: pl.DataFrame, header: Sequence[str], field_types: FieldTypes) -> pl.DataFrame:
    """Replace the column `line`, whose tab-separated fields `header` names, with the fields in `field_types`."""
    if missing_names := [name for name in field_types if name not in header]:
        raise build_corruption_error(path, f"its column names lack {format_list(missing_names)}")
    texts = {name: LINE_COLUMN.list.get(header.index(name), null_on_oob=True).str.strip_chars() for name in field_types}
    fields = [texts[name].cast(dtype, strict=False).alias(name) for name, dtype in field_types.items()]
    query = lines.lazy().with_columns(LINE_COLUMN.str.split("\t")).with_columns(fields).drop("line")
    table = query.collect(engine="streaming")
    for name in field_types:
        if table[name].has_nulls():
            line_number = table.filter(pl.col(name).is_null())["number"][0]
            raise build_corruption_error(path, f"line {line_number:,} has no valid {name}")
    return table


def check_last_line(path: Path, lines: pl.DataFrame, header: Sequence[str], required_fields: Sequence[str]) -> None:
    """Reject a last line that ends within `required_fields`, where a truncated number would parse as valid."""
    field_counts = [line.count("\t") + 1 for line in lines["line"].tail(2)]
    is_shorter = len(field_counts) == 2 and field_counts[1] < field_counts[0]
    if is_shorter and set(header[field_counts[1] - 1 :]) & set(required_fields):
        raise build_corruption_error(path, f"line {lines['number'][-1]:,} is truncated")
