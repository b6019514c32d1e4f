"""Writing small tables and tabular results in the format of the file extension. Only Parquet needs polars."""

import csv
import gzip
import io
import json
import math
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, cast

import numpy as np

from samescale.errors import OutputError
from samescale.runtime import extensions
from samescale.runtime.io.atomic import get_extension, replace_atomically
from samescale.runtime.io.tables.cells import escape_formula

if TYPE_CHECKING:
    import pandas as pd

type Cell = str | float | int | bool | None
type Row = dict[str, Cell]

SEPARATORS = {"tsv": "\t", "csv": ","}
_GZIP_LEVEL = 2  # The default of isal. Higher levels of zlib are many times slower.
_FORMATS = {".tsv": "tsv", ".txt": "tsv", ".csv": "csv", ".parquet": "parquet", ".json": "json"}


def get_output_format(path: Path) -> str:
    """Return "tsv", "csv", "parquet" or "json". Only the first two may have the suffix .gz."""
    file_format = _FORMATS.get(get_extension(path))
    if file_format is None or (path.suffix.lower() == ".gz" and file_format not in SEPARATORS):
        advice = "End its name in .tsv, .csv, .tsv.gz, .csv.gz, .parquet or .json."
        raise OutputError(f"{path} does not name a format that samescale writes. {advice}")
    return file_format


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
    """Replace `path` with a table, atomically. None and NaN are empty in text, null otherwise."""
    file_format = get_output_format(path)
    if file_format not in SEPARATORS and len(set(header)) < len(header):
        raise OutputError(f"{path} cannot hold two columns of one name. Write a .tsv or .csv file instead.")
    plain_rows = [[_convert_to_builtin(cell) for cell in row] for row in rows]
    if file_format == "parquet":
        extensions.write_parquet_table(path, header, plain_rows)
        return
    separator = SEPARATORS.get(file_format)
    text = format_delimited(header, plain_rows, separator) if separator else _format_json(header, plain_rows)
    with open_output(path) as file:
        file.write(text.encode())


def format_delimited(header: Sequence[str], rows: Iterable[Sequence[Cell]], separator: str) -> str:
    """Format a table with floats at full precision, and with `escape_formula` applied to every string."""
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator="\n")
    writer.writerows([_format_text_cell(_convert_to_builtin(cell)) for cell in row] for row in (header, *rows))
    return text.getvalue()


@contextmanager
def open_output(path: Path) -> Iterator[IO[bytes]]:
    """Open a stream that replaces `path` atomically, with gzip compression if its suffix is .gz."""
    with replace_atomically(path) as partial, partial.open("wb") as file:
        if path.suffix.lower() == ".gz":
            igzip = extensions.import_optional("isal.igzip")
            gzip_class = igzip.IGzipFile if igzip else gzip.GzipFile
            with gzip_class("", "wb", _GZIP_LEVEL, file, mtime=0) as compressed_file:
                yield cast(IO[bytes], compressed_file)
        else:
            yield file


def _convert_to_builtin(cell: Cell | np.generic) -> Cell:
    value = cell.item() if isinstance(cell, np.generic) else cell
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()  # File names need not be valid Unicode.
    return None if isinstance(value, float) and math.isnan(value) else value


def _format_text_cell(cell: Cell) -> Cell:
    if isinstance(cell, bool):
        return str(cell).upper()  # R, pandas and spreadsheets all read this spelling.
    return escape_formula(cell.replace("\r\n", "\n").replace("\r", "\n")) if isinstance(cell, str) else cell


def _format_json(header: Sequence[str], rows: list[list[Cell]]) -> str:
    finite = ([None if cell in (math.inf, -math.inf) else cell for cell in row] for row in rows)
    records = [dict(zip(header, row, strict=True)) for row in finite]
    return json.dumps(records, ensure_ascii=False, indent=1) + "\n"


class Tabular(ABC):
    @abstractmethod
    def rows(self) -> list[Row]:
        """Return one dictionary per row, all with the same keys."""

    def to_pandas(self) -> pd.DataFrame:
        """Return `rows` as a DataFrame."""
        return extensions.import_required("pandas").DataFrame(self.rows())

    def save_table(self, path: str | os.PathLike[str]) -> None:
        """Write the table as .tsv, .csv (either with .gz), .parquet or .json."""
        rows = self.rows()
        write_table(Path(path), list(rows[0]), [list(row.values()) for row in rows])
