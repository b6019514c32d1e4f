"""Long tables, with one row per feature and sample, as written by R's tidyverse and by Olink's software."""

import re
from dataclasses import replace

import numpy as np

from samescale.errors import FormatError
from samescale.messages import Option
from samescale.runtime.arrays import IntArray
from samescale.runtime.inputs.matrices.alignment import IdColumn
from samescale.runtime.inputs.matrices.column_names import find_quantity_indices
from samescale.runtime.inputs.matrices.columns import ColumnSelection
from samescale.runtime.inputs.matrices.matrix import ExpressionMatrix, StoredValues
from samescale.runtime.inputs.matrices.table_parser import ParseLog, iter_row_blocks
from samescale.runtime.io.scratch import ScratchDirectory
from samescale.runtime.io.tables.cells import (
    clean_cell,
    is_feature_column_name,
    is_sample_column_name,
    is_value_column_name,
    normalize_column_name,
)
from samescale.runtime.io.tables.known_formats import TableFormat, find_column_indices
from samescale.runtime.io.tables.numbers import NumberParser
from samescale.runtime.io.tables.table import check_table_shape
from samescale.runtime.samples.design import CT_UNIT_NAMES
from samescale.runtime.warning_log import log

_QPCR_TARGET = re.compile("(target|detector|assay)(name)?")
_MELTED_COLUMN_NAMES = ("variable", "name", "key")  # The defaults of pandas, tidyr and reshape2.
_OLINK_QC_COLUMN = "QC Warning|Sample QC"
# One protein can be on several panels, so its assay name is not unique.
_OLINK = TableFormat(
    "Olink",
    ("Sample ID", "Olink ID", "NPX"),
    ("Olink ID", "Assay", "UniProt( ID)?"),
    excluded_rows={
        "Sample ID": "(CONTROL_SAMPLE|(NEG|PLATE)_CTRL).*",
        "Sample Type": ".*CONTROL",
        "Assay Type": ".+_ctrl",
        "Assay": r"(Incubation|Extension|Amplification|Detection|Inc|Ext|Det) (control|ctrl)( \d+)?",
    },
)


def detect_long_table_columns(columns: ColumnSelection, id_column: str | None) -> ColumnSelection | None:
    """For a long table, select its feature and sample columns as text, and its value column. Else return None."""
    header = columns.table.header
    if columns.table.has_fixed_layout or len(header) > 100:
        return None
    if all(required := [find_column_indices(header, name) for name in _OLINK.required_columns]):
        feature, *aliases = columns.text_indices if id_column else find_column_indices(header, *_OLINK.id_columns)
        qc_indices = find_column_indices(header, _OLINK_QC_COLUMN)
        selection = columns.with_indices([feature, required[0][0], *aliases, *qc_indices], required[2][:1])
        return replace(selection, is_long=True, format=_OLINK)
    rows = list(columns.table.get_first_data_rows().values())
    keys = dict(enumerate(map(normalize_column_name, header)))
    features = [i for i, key in keys.items() if is_feature_column_name(header[i]) or _QPCR_TARGET.fullmatch(key)]
    features = columns.text_indices if id_column else features
    samples = [i for i, column_name in enumerate(header) if is_sample_column_name(column_name)]
    melted = [i for i, key in keys.items() if key in _MELTED_COLUMN_NAMES and "value" in header]
    features, samples = features or melted, samples or (melted if features else [])
    values = [i for i in columns.value_indices if i not in (*features, *samples)]
    measures = {i: header[i] for i in values if is_value_column_name(header[i]) or len(values) == 1}
    values = find_quantity_indices(measures, columns.preferred_quantity) or list(measures)
    if not (features and samples and values) or features[0] == samples[0]:
        return None
    # "Case" may also be a sample's name, and "Name" a column of gene aliases. A long table has repeated ids.
    unique_count = min(len({row[i] for row in rows}) for i in (features[0], samples[0]))
    is_numeric = samples[0] in columns.value_indices
    if is_numeric and not all(row[samples[0]].isdigit() for row in rows):
        return None
    if (is_numeric or samples == melted) and unique_count**2 > 2 * len(rows):
        return None
    return replace(columns.with_indices([features[0], samples[0]], values[:1]), is_long=True)


def read_long_table(columns: ColumnSelection, units: str, scratch: ScratchDirectory) -> ExpressionMatrix:
    """Pivot a long table to a matrix. In the `units` of qPCR, repeated rows are replicate wells."""
    name, header = columns.table.name, columns.table.header
    parse_log = ParseLog(NumberParser(name, may_hold_ct=units != "log"))
    encoders = [_NameEncoder() for _ in columns.text_indices]
    blocks = [
        (values[:, 0], *(encoder.encode(column.to_list()) for encoder, column in zip(encoders, cells, strict=True)))
        for cells, values in iter_row_blocks(columns, parse_log)
    ]
    values, feature_indices, sample_indices, *other_indices = map(np.concatenate, zip(*blocks, strict=True))
    features, samples, *other_cells = (tuple(encoder.index_by_name) for encoder in encoders)
    check_table_shape(name, len(features), len(samples))
    if len(features) * len(samples) > 100 * len(values):
        raise FormatError(f"{name} seems to be a long table, but its samples share few features. Check its columns.")
    column_names = [header[i] for i in (*columns.value_indices, *columns.text_indices)]
    log.info('%s is a long table: reading "%s" for each "%s" and "%s".', name, *column_names[:3])
    if columns.format is _OLINK:
        parse_log.skipped_rows.clear()  # Those of control samples, which would be listed by their assays.
    parse_log.emit_warnings(name)
    errors: dict[str, str] = {}
    for row, error in parse_log.parse_errors.items():
        errors.setdefault(samples[sample_indices[row]], error.message)
    if (units := units or ("ct" if parse_log.number_parser.has_ct_tokens else "")) in CT_UNIT_NAMES:
        from samescale.runtime.inputs.matrices.wells import Well, combine_wells

        rows = zip(sample_indices.tolist(), feature_indices.tolist(), values.tolist(), strict=True)
        wells = [Well(name, samples[sample], features[feature], value) for sample, feature, value in rows]
        return combine_wells(name, wells, units, scratch, errors)
    is_named = np.array([*map(bool, features)])[feature_indices] & np.array([*map(bool, samples)])[sample_indices]
    is_observed = is_named & ~np.isnan(values)
    flat_indices = (sample_indices.astype(np.int64) * len(features) + feature_indices)[is_observed]
    if (counts := np.bincount(flat_indices, minlength=1)).max() > 1:
        sample_index, feature_index = divmod(int(counts.argmax()), len(features))
        raise FormatError(
            f"{name} has several rows for {features[feature_index]} in the sample {samples[sample_index]}. "
            "Keep one, or give each measurement a sample name of its own.",
            t"If they are replicate qPCR wells, use {Option('units', 'ct')}.",
        )
    pivoted = np.full((len(samples), len(features)), np.nan)
    pivoted.put(flat_indices, values[is_observed])
    ids, notes = [IdColumn("", features)], {}
    for column_name, cells, indices in zip(column_names[3:], other_cells, other_indices, strict=True):
        if not find_column_indices([column_name], _OLINK_QC_COLUMN):
            first_rows = np.unique(feature_indices, return_index=True)[1]
            ids.append(IdColumn(column_name, tuple(cells[index] for index in indices[first_rows])))
            continue
        is_flagged = np.array([cell.lower().startswith(("warn", "fail", "manual")) for cell in cells])[indices]
        for index in np.unique(sample_indices[is_flagged]):
            notes[samples[index]] = f'Olink\'s quality control flagged it, in the column "{column_name}".'
    matrix = ExpressionMatrix(name, samples, StoredValues.write(scratch.path, [pivoted]), scratch, None, ids, errors)
    value_type = "normalized" if columns.format is _OLINK else ""
    return replace(matrix, value_type=value_type, non_sample_columns=[""], notes=notes, quantity=columns.quantity)


class _NameEncoder(dict[str, int]):
    """Maps raw cells to consecutive indices. Cells that are equal after `clean_cell` share an index."""

    def __init__(self) -> None:
        self.index_by_name: dict[str, int] = {}

    def __missing__(self, cell: str) -> int:
        self[cell] = index = self.index_by_name.setdefault(clean_cell(cell), len(self.index_by_name))
        return index

    def encode(self, cells: list[str]) -> IntArray:
        return np.fromiter(map(self.__getitem__, cells), np.int32, len(cells))
