"""Reading and writing Parquet files, and writing large tables of any format, with polars."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np
import polars as pl

from samescale.dataset.executors import prefetch_items
from samescale.runtime.arrays import FloatArray, IntArray
from samescale.runtime.io.scratch import ScratchDirectory
from samescale.runtime.io.tables.cells import format_cell_value
from samescale.runtime.io.tables.containers import translate_parse_errors
from samescale.runtime.io.tables.frames import TypedBody, build_typed_table
from samescale.runtime.io.tables.table import Table, check_table_shape, compute_block_row_count
from samescale.runtime.io.tables.writer import SEPARATORS, Cell, get_output_format, open_output

_UNNAMED_INDEX_PREFIX = "__index_level_"  # Written by pandas.


def write_parquet_table(path: Path, header: Sequence[str], rows: Sequence[Sequence[Cell]]) -> None:
    """Replace `path` with a small table, atomically."""
    columns = {name: [row[index] for row in rows] for index, name in enumerate(header)}
    write_frames(path, iter([pl.DataFrame(columns, strict=False).cast({pl.Null: pl.Float64})]))


def write_frames(path: Path, frames: Iterator[pl.DataFrame]) -> None:
    """Replace `path` with consecutive blocks of rows, atomically. For TSV and CSV, apply `escape_formula` first."""
    file_format = get_output_format(path)
    with open_output(path) as file, prefetch_items(frames) as blocks:
        if file_format == "parquet":
            _write_parquet(blocks, file, path.parent)
        elif file_format == "json":
            for index, frame in enumerate(blocks):
                file.write((b"," if index else b"[") + frame.write_json()[1:-1].encode())
            file.write(b"]\n")
        else:
            for index, frame in enumerate(blocks):
                frame.write_csv(file, separator=SEPARATORS[file_format], include_header=not index, null_value="NA")


def _write_parquet(frames: Iterator[pl.DataFrame], file: IO[bytes], scratch_parent: Path) -> None:
    # polars cannot append to a Parquet file, but it can stream several files into one.
    with ScratchDirectory(scratch_parent) as scratch:
        paths, row_group_size = [], 1
        for index, frame in enumerate(frames):
            paths.append(Path(scratch.path, f"{index}.arrow"))
            frame.write_ipc(paths[-1])
            row_group_size = max(row_group_size, frame.height)
        pl.scan_ipc(paths, glob=False).sink_parquet(file, row_group_size=row_group_size)


def read_parquet_table(path: Path, table_name: str) -> Table:
    """Open a Parquet file. The columns of a pandas index come first."""
    with translate_parse_errors(table_name, "Parquet"):
        frame = pl.scan_parquet(path.resolve(), glob=False, hive_partitioning=False)
        schema = frame.collect_schema()
        pandas_metadata = json.loads(pl.read_parquet_metadata(path.resolve()).get("pandas", "{}"))
        index_names = pandas_metadata.get("index_columns", ())
        names = sorted(schema, key=lambda name: not (name in index_names or name.startswith(_UNNAMED_INDEX_PREFIX)))
        row_count = frame.select(pl.len()).collect().item()
    check_table_shape(table_name, row_count, len(names))

    def read_slice(rows: range, numeric: IntArray, textual: Sequence[int]) -> tuple[FloatArray, list[list[str]]]:
        with translate_parse_errors(table_name, "Parquet"):
            block = frame.slice(rows.start, len(rows)).collect()
            values = pl.DataFrame([block[names[i]] for i in numeric]).cast(pl.Float64).to_numpy(writable=True)
            text_columns = [[*map(format_cell_value, block[names[i]].to_list())] for i in textual]
            return values.reshape(len(rows), len(numeric)), text_columns

    is_numeric = np.array([schema[name].is_numeric() for name in names], bool)
    is_float = np.array([schema[name].is_float() for name in names], bool)
    # Each slice is decoded from the start of its row group, so the blocks are larger than for text.
    body = TypedBody(row_count, is_numeric, is_float, read_slice, 8 * compute_block_row_count(len(names)))
    header = ["" if name.startswith(_UNNAMED_INDEX_PREFIX) else name for name in names]
    return build_typed_table(table_name, header, body)
