"""The SQLite database of a Bioconductor `pd.*` (platform design) package."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path, PurePath
from urllib.parse import quote

import numpy as np
import polars as pl

from samescale.errors import FormatError
from samescale.layouts.formats.layout import ChipShape, Layout, LayoutSource, build_corruption_error
from samescale.layouts.formats.pgf import CONTROL_TYPE_PATTERN, PROBESET_LEVEL, annotate_layout, build_grouped_layout
from samescale.runtime.arrays import IntArray
from samescale.runtime.io.limits import MAX_PROBES, check_limit


def read_platform_design(source: LayoutSource, database: Path) -> Layout:
    """Read the layout in `database` at oligo's default summarization level."""
    try:
        with closing(sqlite3.connect(build_read_only_uri(database.resolve()), uri=True)) as connection:
            return _build_layout(source, _TableReader(source.path, connection))
    # Corrupt text reaches sqlite3's own decoder, and values of the wrong type reach polars.
    except (sqlite3.Error, UnicodeDecodeError, MemoryError, pl.exceptions.PolarsError) as error:
        raise build_corruption_error(source.path, "its database cannot be read") from error


def build_read_only_uri(database: PurePath) -> str:
    """Build the SQLite URI of `database`. SQLite rejects a host, so a Windows share's server goes in the path."""
    location = database.as_posix()
    return f"file://{'' if location.startswith('/') else '/'}{quote(os.fsencode(location), safe='/:')}?immutable=1"


class _TableReader:
    """Reads the stored tables of a database. Views are ignored, because their queries may not terminate."""

    def __init__(self, path: Path, connection: sqlite3.Connection) -> None:
        self._path = path
        self._connection = connection
        rows = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        self._table_names = {str(name).lower() for [name] in rows}

    def get_column_names(self, table: str) -> set[str]:
        if table.lower() not in self._table_names:
            return set()
        return {row[1].lower() for row in self._connection.execute(f"PRAGMA table_info({table})")}

    def read_columns(self, table: str, integer_columns: list[str], text_columns: tuple[str, ...] = ()) -> pl.DataFrame:
        """Read columns of `table`, skipping the rows in which the key, `integer_columns[0]`, is NULL."""
        [[row_count]] = self._connection.execute(f"SELECT count(*) FROM {table}")
        check_limit(str(self._path), row_count, MAX_PROBES, "probes")
        fields = [f"CASE typeof({name}) WHEN 'integer' THEN {name} END" for name in integer_columns]
        fields += [f"CAST({name} AS TEXT)" for name in text_columns]
        schema = pl.Schema({**dict.fromkeys(integer_columns, pl.Int32), **dict.fromkeys(text_columns, pl.String)})
        query = f"SELECT {', '.join(fields)} FROM {table} WHERE {integer_columns[0]} IS NOT NULL"
        cursor = self._connection.execute(query)
        frames = [pl.DataFrame(schema=schema)]
        while rows := cursor.fetchmany(200_000):
            frames.append(pl.DataFrame(rows, schema=schema, orient="row"))
        frame = pl.concat(frames)
        if any(frame[name].has_nulls() for name in integer_columns):
            raise build_corruption_error(self._path, f"its table {table} has missing or non-integer values")
        return frame


def _build_layout(source: LayoutSource, tables: _TableReader) -> Layout:
    columns = tables.get_column_names("pmfeature")
    has_core_groups = {"meta_fsetid", "fsetid"} <= tables.get_column_names("core_mps")
    has_probeset_names = {"man_fsetid", "fsetid"} <= tables.get_column_names("featureSet")
    if not {"fid", "fsetid", "x", "y"} <= columns or "allele" in columns or not (has_core_groups or has_probeset_names):
        raise FormatError(
            f"{source.path} is not the pd package of an expression chip: it may be for genotyping, tiling or "
            "annotation. Give the pd or cdf package named after the arrays' chip."
        )
    order = ["fsetid", "atom", "fid"] if "atom" in columns else ["fsetid", "fid"]
    probes = tables.read_columns("pmfeature", [*order, "x", "y"]).sort(order)
    probes = probes.with_columns(pm=pl.col("fid").cast(pl.Int64) - 1, mm=pl.lit(-1, pl.Int64))
    if {"fid", "fidpm"} <= tables.get_column_names("mmfeature"):
        pairs = tables.read_columns("mmfeature", ["fidpm", "fid"]).unique("fidpm", keep="first", maintain_order=True)
        mm_id = pl.col("fid").replace_strict(pairs["fidpm"], pairs["fid"], default=0, return_dtype=pl.Int64)
        probes = probes.with_columns(mm=mm_id - 1)
    shape = _infer_shape(source, probes)

    if has_core_groups:
        groups, level = _read_core_groups(tables), "the core level (transcript clusters)"
    else:
        groups, level = tables.read_columns("featureSet", ["fsetid"], ("man_fsetid",)), PROBESET_LEVEL
        groups = groups.with_columns(name=pl.coalesce("man_fsetid", pl.col("fsetid").cast(pl.String)))
    groups = groups.select("name", probeset="fsetid").sort("probeset", maintain_order=True)
    controls = _read_controls(tables)
    layout = build_grouped_layout(source, shape, probes.select("pm", "mm", probeset="fsetid"), groups)
    return annotate_layout(layout, level, groups, controls)


def _read_controls(tables: _TableReader) -> pl.Series:
    """Return the probesets whose type, as the table type_dict names it, is a control type."""
    has_type_names = {"type", "type_id"} <= tables.get_column_names("type_dict")
    if not (has_type_names and {"type", "fsetid"} <= tables.get_column_names("featureSet")):
        return pl.Series(dtype=pl.Int32)
    is_control = pl.col("type_id").str.contains(CONTROL_TYPE_PATTERN)
    types = tables.read_columns("type_dict", ["type"], ("type_id",)).filter(is_control)
    return tables.read_columns("featureSet", ["type", "fsetid"]).join(types, on="type")["fsetid"]


def _read_core_groups(tables: _TableReader) -> pl.DataFrame:
    """Name transcript clusters by their ids on HTA-type chips (TC01000001.hg.1), and by number on the others."""
    cluster = pl.col("transcript_cluster_id")
    text_columns = tuple({"transcript_cluster_id"} & tables.get_column_names("core_mps"))
    groups = tables.read_columns("core_mps", ["fsetid"], ("meta_fsetid", *text_columns))
    if text_columns and 2 * groups.select(cluster.str.contains("[A-Za-z]").sum()).item() > len(groups):
        return groups.with_columns(name=pl.coalesce(cluster.replace("", None), "meta_fsetid"))
    return groups.with_columns(name="meta_fsetid")


def _infer_shape(source: LayoutSource, probes: pl.DataFrame) -> ChipShape:
    """Infer the chip's column count from the probes' cell indices and coordinates. The tables declare no shape."""
    cells: IntArray = probes["pm"].to_numpy()
    x, y = (probes[name].to_numpy().astype(np.int64) for name in "xy")
    max_cell_index = int(max(cells.max(initial=0), probes["mm"].to_numpy().max(initial=0)))
    if y.max(initial=0) > 0:
        columns = int((cells - x)[y.argmax()] // y.max())
        if columns > 0 and np.array_equal(cells, x + columns * y):
            rows = max_cell_index // columns + 1
            if source.array_shape is not None and source.array_shape[0] != columns:
                raise source.build_mismatch_error(f"{columns} x {rows} or more")
            return source.resolve_shape_from_coordinates((columns, rows))
    return source.resolve_shape_from_cell_count(max_cell_index + 1)
