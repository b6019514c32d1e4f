"""The sample metadata at the start of a GEO series matrix."""

import re
from collections.abc import Iterable, Iterator
from itertools import count
from pathlib import Path

from samescale.errors import FormatError
from samescale.runtime.io.limits import MAX_IN_MEMORY_CELLS, MAX_SHEET_BYTES, check_limit
from samescale.runtime.io.tables.cells import TextTable, clean_cell, normalize_text
from samescale.runtime.io.tables.delimited import limit_text_size, open_lines

_BEGIN_MARKER = "!series_matrix_table_begin"
_COLUMN_NAME_BY_FIELD = {
    "geo_accession": "sample",
    "title": "title",
    "source_name_ch1": "source_name",
    "description": "description",
    "platform_id": "platform",
}


def is_series_matrix(preview_lines: Iterable[str]) -> bool:
    return any(re.match(r'"?!(Series|Sample)_\w+"?\t', line) for line in preview_lines)


def read_series_samples(path: Path) -> TextTable:
    """Read one row per sample: sample, title, source_name, description, platform, then the characteristics."""
    with open_lines(path) as lines:
        return parse_series_samples(str(path), lines)


def parse_series_samples(name: str, lines: Iterator[str]) -> TextTable:
    """Like `read_series_samples`. It leaves `lines` at the header of the values."""
    entries: list[str] = []
    for line in limit_text_size(name, lines, MAX_SHEET_BYTES):
        if line[:30].lstrip('"').lower().startswith(_BEGIN_MARKER):
            matches = ((re.match(r'"?!Sample_(\w+)', entry), entry) for entry in entries)
            return _build_sample_table(name, [(key[1], _split_cells(entry)) for key, entry in matches if key])
        if line.startswith(("!", '"!')):
            entries.append(line.rstrip("\n"))
        elif entries and line.strip():  # Some titles hold a carriage return.
            entries[-1] += " " + line.rstrip("\n")
    reason = f"it has no line {_BEGIN_MARKER}"
    raise FormatError(f"{name} is truncated or is not a GEO series matrix: {reason}. Download it again.")


def _split_cells(line: str) -> list[str]:
    # GEO quotes every cell but does not double the quotes inside one, which a CSV reader would misread.
    cells = line.split("\t")[1:]
    return [clean_cell(cell[1:-1] if len(cell) > 1 and cell[0] == cell[-1] == '"' else cell) for cell in cells]


def _build_sample_table(name: str, fields: list[tuple[str, list[str]]]) -> TextTable:
    accessions = next((cells for key, cells in fields if key == "geo_accession"), [])
    column_names = {normalize_text(column_name): column_name for column_name in _COLUMN_NAME_BY_FIELD.values()}
    samples = [dict.fromkeys(column_names, "") for accession in accessions if accession]
    if not samples:
        raise FormatError(f"{name} names no samples: it has no line !Sample_geo_accession. Download it again.")
    for key, cells in fields:
        characteristic = re.fullmatch(r"characteristics_(ch\d)", key)
        if not characteristic and key not in _COLUMN_NAME_BY_FIELD:
            continue
        if len(cells) < len(samples) or any(cells[len(samples) :]):
            reason = f"a line !Sample_{key} has {len(cells):,} cells for {len(samples):,} samples"
            raise FormatError(f"{name} is corrupt: {reason}. Download it again.")
        for sample, cell in zip(samples, cells, strict=False):
            if cell and characteristic:
                for pair in _split_key_value_pairs(cell):
                    _add_characteristic(sample, column_names, pair, characteristic[1])
            elif cell:
                column = normalize_text(_COLUMN_NAME_BY_FIELD[key])
                sample[column] += f"; {cell}" if sample[column] else cell
        check_limit(name, len(samples) * len(column_names), MAX_IN_MEMORY_CELLS, "cells that describe samples")
    rows = tuple(tuple(sample.get(column, "") for column in column_names) for sample in samples)
    return TextTable(name, tuple(column_names.values()), rows)


def _split_key_value_pairs(cell: str) -> list[str]:
    """Some submitters put several pairs in one cell: "age: 5; sex: F"."""
    parts = [part.strip() for part in cell.removesuffix(";").split(";")]
    return parts if all(": " in part for part in parts) else [cell]


def _add_characteristic(sample: dict[str, str], column_names: dict[str, str], cell: str, channel: str) -> None:
    """Store "key: value" under its key, or under "key (2)" if `sample` already has that key."""
    key, colon, value = cell.partition(": " if ": " in cell else ":")
    if not (colon and normalize_text(key)) or value.startswith("//"):
        key, value = "characteristics", cell
    key = key.strip() if channel == "ch1" else f"{key.strip()} ({channel})"
    names = (key if number == 1 else f"{key} ({number})" for number in count(1))
    column_name = next(column_name for column_name in names if normalize_text(column_name) not in sample)
    column_names.setdefault(normalize_text(column_name), column_name)
    sample[normalize_text(column_name)] = value.strip()
