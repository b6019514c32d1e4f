"""Text CDF files."""

from pathlib import Path

import numpy as np
import polars as pl

from samescale.layouts.formats.layout import Layout, LayoutSource, Probes, build_corruption_error, is_perfect_match
from samescale.layouts.formats.lines import LINE_COLUMN, check_last_line, read_lines, split_fields
from samescale.runtime.arrays import IntArray

_CELL_FIELDS = {"X": pl.Int32, "Y": pl.Int32, "PBASE": pl.String, "TBASE": pl.String, "ATOM": pl.Int32}
_SECTION_KEYS = ("Name", "Cols", "Rows", "NumberOfUnits", "UnitType", "NumberBlocks", "NumCells", "CellHeader")
_EXPRESSION_UNIT_TYPES = [3, 10]  # Expression and expression control.
_MAX_DISTINCT_HEADERS = 16  # All blocks of a real file have the same CellHeader.


def read_text_cdf(source: LayoutSource) -> Layout:
    path = source.path
    lines = read_lines(path).with_columns(
        section=LINE_COLUMN.str.starts_with("[").cum_sum(),
        is_cell=LINE_COLUMN.str.starts_with("Cell") & ~LINE_COLUMN.str.starts_with("CellHeader"),
    )
    sections = _parse_sections(lines.filter(~pl.col("is_cell")))
    chip = sections.filter(title="[Chip]").select(_cast_to_integer("Cols", "Rows", "NumberOfUnits"))
    if len(chip) != 1 or None in chip.row(0):
        raise build_corruption_error(path, "it has no [Chip] section with Cols, Rows and NumberOfUnits")
    columns, rows, declared_unit_count = chip.row(0)
    source.check_declared_shape((columns, rows))

    units, blocks = _select_units_and_blocks(path, sections, declared_unit_count)
    exclusions = source.check_unit_types(len(units), int(units["is_expression"].sum()))
    cells = _parse_cells(path, lines.filter("is_cell"), blocks)
    block_indices = np.searchsorted(blocks["section"].to_numpy(), cells["section"].to_numpy())
    blocks = blocks.with_columns(cell_count=pl.Series(np.bincount(block_indices, minlength=len(blocks))))
    if len(invalid_blocks := blocks.filter(pl.col("cell_count").ne_missing(_cast_to_integer("NumCells")))):
        title, actual_count, declared_count = invalid_blocks.select("title", "cell_count", "NumCells").row(0)
        reason = f"{title} lists {actual_count} cells, but its NumCells is {declared_count or 'missing'}"
        raise build_corruption_error(path, reason)
    cell_indices = source.compute_cell_indices(cells["X"].to_numpy(), cells["Y"].to_numpy(), (columns, rows))
    is_pm = is_perfect_match(_encode_bases(cells["PBASE"]), _encode_bases(cells["TBASE"]))
    probes = Probes.from_cells(block_indices, cells["ATOM"].to_numpy(), cell_indices, is_pm, ~is_pm)
    return source.assemble_layout((columns, rows), blocks["Name"].fill_null("").to_list(), probes, exclusions)


def _cast_to_integer(*keys: str) -> pl.Expr:
    return pl.col(keys).cast(pl.Int32, strict=False)


def _encode_bases(letters: pl.Series) -> IntArray:
    codes = {letter: ord(letter) for letter in "ACGTacgt"}
    return letters.replace_strict(codes, default=0, return_dtype=pl.UInt8).to_numpy()


def _parse_sections(lines: pl.DataFrame) -> pl.DataFrame:
    """Return one row for each section, in order: its number, its title, and the values of `_SECTION_KEYS` as text."""
    sections = lines.filter(LINE_COLUMN.str.starts_with("[")).select("section", title=LINE_COLUMN.str.strip_chars())
    for key in _SECTION_KEYS:
        value = LINE_COLUMN.str.strip_prefix(f"{key}=").str.strip_chars().alias(key)
        values = lines.filter(LINE_COLUMN.str.starts_with(f"{key}=")).select("section", value)
        values = values.filter(pl.col("section").is_first_distinct())
        sections = sections.join(values, on="section", how="left", maintain_order="left")
    return sections


def _select_units_and_blocks(path: Path, sections: pl.DataFrame, unit_count: int) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the sections of all units, of which the file declares `unit_count`, and of the expression blocks."""
    is_unit = pl.col("title").str.contains(r"^\[Unit\d+\]$")
    is_block = pl.col("title").str.contains(r"^\[Unit\d+_Block\d+\]$")
    is_expression = _cast_to_integer("UnitType").is_in(_EXPRESSION_UNIT_TYPES)
    sections = sections.with_columns(is_expression=pl.when(is_unit).then(is_expression).forward_fill())
    units, blocks = sections.filter(is_unit), sections.filter(is_block)
    if len(units) < unit_count:
        raise build_corruption_error(path, f"it holds {len(units):,} of its {unit_count:,} units")
    if units.select(_cast_to_integer("UnitType", "NumberBlocks")).null_count().row(0) != (0, 0):
        raise build_corruption_error(path, "a unit lacks its UnitType or NumberBlocks")
    if len(blocks) != (block_count := units.select(_cast_to_integer("NumberBlocks").sum()).item()):
        raise build_corruption_error(path, f"it holds {len(blocks):,} blocks where its units declare {block_count:,}")
    return units, blocks.filter("is_expression")


def _parse_cells(path: Path, lines: pl.DataFrame, blocks: pl.DataFrame) -> pl.DataFrame:
    """Return the `_CELL_FIELDS` and the section of each cell of `blocks`."""
    headers = blocks["CellHeader"].fill_null("")
    if headers.n_unique() > _MAX_DISTINCT_HEADERS:
        raise build_corruption_error(path, "its blocks disagree on their CellHeader")
    tables = [pl.DataFrame(schema={"number": pl.UInt32, "section": pl.UInt32, **_CELL_FIELDS})]
    for header in headers.unique(maintain_order=True):
        cell_lines = lines.filter(pl.col("section").is_in(blocks["section"].filter(headers == header).implode()))
        cell_lines = cell_lines.select("number", "section", line=LINE_COLUMN.str.splitn("=", 2).struct[1].fill_null(""))
        check_last_line(path, cell_lines, header.split("\t"), list(_CELL_FIELDS))
        tables.append(split_fields(path, cell_lines, header.split("\t"), _CELL_FIELDS))
    return pl.concat(tables)
