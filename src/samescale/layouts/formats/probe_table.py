"""The vendor's probe tables, with one row for each PM probe, as shipped or as exported from a spreadsheet."""

import csv
import re
from pathlib import Path

import polars as pl

from samescale.errors import FormatError
from samescale.layouts.formats.layout import Layout, LayoutSource, Probes, build_corruption_error, build_format_error
from samescale.layouts.formats.lines import iter_text_chunks
from samescale.runtime.io.limits import MAX_PROBES

# Each column's names, in order of preference, in lower case and without punctuation.
_COLUMN_ALIASES = {
    "probeset": ("probesetname", "probesetid", "probeset", "transcriptclusterid"),
    "Probe X": ("probex", "x"),
    "Probe Y": ("probey", "y"),
}
_COORDINATE_PATTERN = r"^[0-9]{1,9}([.,]00?)?$"  # A spreadsheet may have added decimals.
_MAX_HEADER_LINES = 50
_MAX_HEADER_CHARACTERS = 10_000


def read_probe_table(source: LayoutSource) -> Layout:
    path = source.path
    text = "".join(iter_text_chunks(path))
    source.check_limit(text.count("\n"), MAX_PROBES, "probes")
    table = _parse_table(path, text).with_columns(pl.col(*_COLUMN_ALIASES).str.strip_chars().fill_null(""))
    table = table.filter(pl.any_horizontal(pl.col(*_COLUMN_ALIASES) != ""))
    for column, pattern in zip(_COLUMN_ALIASES, (".", _COORDINATE_PATTERN, _COORDINATE_PATTERN), strict=True):
        if len(invalid_rows := table.filter(~pl.col(column).str.contains(pattern))):
            raise FormatError(
                f"{path} has no valid {column} on line {invalid_rows['line'][0]:,}: it reads "
                f"{invalid_rows[column][0][:40]!r}. Correct that line, or download the probe table again."
            )
    x, y = (table[name].str.extract(r"^(\d+)").cast(pl.Int32).to_numpy() for name in ("Probe X", "Probe Y"))
    shape = source.resolve_shape_from_coordinates((int(x.max(initial=0)) + 1, int(y.max(initial=0)) + 1))
    probes = Probes((table["probeset"].rank("dense") - 1).to_numpy(), source.compute_cell_indices(x, y, shape))
    return source.assemble_layout(shape, table["probeset"].unique().sort().to_list(), probes)


def _parse_table(path: Path, text: str) -> pl.DataFrame:
    """Return the columns of `_COLUMN_ALIASES` as text, and each row's line number."""
    *head, _ = (text + "\n").split("\n", _MAX_HEADER_LINES)
    for line_number, line in enumerate(head, 1):
        for separator in "\t,;|":
            fields = next(csv.reader([line[:_MAX_HEADER_CHARACTERS]], delimiter=separator), [])
            keys = [re.sub(r"[\W_]", "", field.lower()) for field in fields]
            indices = [[keys.index(name) for name in names if name in keys] for names in _COLUMN_ALIASES.values()]
            if all(indices):
                body = text[sum(len(header_line) + 1 for header_line in head[:line_number]) :]
                names = {f"column_{matches[0]}": name for matches, name in zip(indices, _COLUMN_ALIASES, strict=True)}
                return _parse_rows(path, body, separator, len(fields), names).with_row_index("line", line_number + 1)
    description = "a table, such as a sample sheet or a matrix," if re.search(r"[\t,;]", head[0]) else "a file"
    raise build_format_error(path, f"{description} without the columns Probe Set Name, Probe X and Probe Y")


def _parse_rows(path: Path, body: str, separator: str, column_count: int, names: dict[str, str]) -> pl.DataFrame:
    data = (separator.join(f"column_{index}" for index in range(column_count)) + f"\n{body}").encode()
    try:
        rows = pl.read_csv(data, separator=separator, columns=[*names], infer_schema=False, truncate_ragged_lines=True)
        return rows.rename(names)
    except pl.exceptions.PolarsError as error:
        raise build_corruption_error(path, "its rows cannot be split into columns") from error
