"""Reading a matrix from a file, a DataFrame or an AnnData."""

import os
import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from samescale.errors import ChipMismatchError, FormatError, SheetError, StudyError
from samescale.messages import Option, format_list, format_quoted_list
from samescale.runtime import extensions
from samescale.runtime.annotation.ids import normalize_feature_ids
from samescale.runtime.inputs.matrices import alignment, orientation
from samescale.runtime.inputs.matrices.alignment import IdColumn
from samescale.runtime.inputs.matrices.columns import (
    ColumnSelection,
    get_quantity,
    infer_columns,
    select_declared_columns,
)
from samescale.runtime.inputs.matrices.long_table import detect_long_table_columns, read_long_table
from samescale.runtime.inputs.matrices.matrix import ExpressionMatrix, may_be_qpcr_table
from samescale.runtime.inputs.matrices.table_parser import ParseLog, build_id_columns, parse_table_to_disk
from samescale.runtime.io.archives import StoredFile
from samescale.runtime.io.discovery import derive_sample_names
from samescale.runtime.io.scratch import ScratchDirectory
from samescale.runtime.io.tables.cells import TextTable, is_instance_by_name, is_value_column_name
from samescale.runtime.io.tables.frames import convert_frame_to_table
from samescale.runtime.io.tables.known_formats import detect_quantity, detect_table_format, find_column_indices
from samescale.runtime.io.tables.numbers import NumberParser
from samescale.runtime.io.tables.reader import detect_container_format, open_table
from samescale.runtime.io.tables.table import Table
from samescale.runtime.samples.design import CT_UNIT_NAMES
from samescale.runtime.warning_log import add_remark, log, warn


@dataclass(frozen=True)
class _ReadContext:
    sheet: TextTable | None
    features: Collection[str] | None
    id_column: str | None
    read_options: Mapping[str, str]
    units: str
    workers: int | None
    scratch: ScratchDirectory

    def resolve_units(self, declared_units: str) -> str:
        """The caller's units take precedence over the table's, and those over the design's."""
        return self.units or declared_units or self.read_options.get("units", "")


def open_matrix(
    source: Any,
    *,
    sheet: TextTable | None = None,
    features: Collection[str] | None = None,
    id_column: str | None = None,
    read_options: Mapping[str, str] | None = None,
    units: str = "",
    scratch: str | os.PathLike[str] | None = None,
    workers: int | None = None,
) -> ExpressionMatrix:
    """Read a file, a DataFrame or an AnnData block by block into a new directory under `scratch`.

    `sheet` and `features` determine the orientation, and `sheet` also selects the sample columns. `id_column` names the
    column of feature ids, and `read_options` come from a design. `units` override those that the table declares.
    With `workers=1`, no thread is started. Many `features` should be a set or a dict, whose lookups are fast.
    """
    directory = ScratchDirectory(scratch)
    context = _ReadContext(sheet, features, id_column, read_options or {}, units, workers, directory)
    with directory.close_on_error():
        if is_instance_by_name(source, "anndata", "AnnData"):
            matrix = extensions.read_anndata("the AnnData", source, id_column, directory)
        elif is_instance_by_name(source, "pandas", "DataFrame"):
            matrix = _build_matrix(convert_frame_to_table("the data frame", source), context)
        else:
            file = source if isinstance(source, StoredFile) else StoredFile.from_path(Path(source))
            if detect_container_format(file) == "hdf5":
                matrix = extensions.read_h5ad(file, id_column, directory)
            else:
                with open_table(file) as table:
                    matrix = _build_matrix(table, context, derive_sample_names([file.path_parts])[0])
                    title_rows = table.preview_rows[: table.data_start_index]
                    title = " ".join(cell for row in title_rows for cell in row[:2])
                    matrix = replace(matrix, title=title, quantity=matrix.quantity or _detect_rate(file.file_name))
        units = matrix.units or context.resolve_units("ct" if matrix.value_type == "cycles" else "")
        if units in CT_UNIT_NAMES and not matrix.wells:
            from samescale.runtime.inputs.matrices.wells import combine_table_wells

            matrix = combine_table_wells(replace(matrix, units=units), features)
        _check_samples(matrix)
    return matrix


def _detect_rate(file_name: str) -> str:
    """Return "TPM" or "FPKM" if `file_name` states it. "counts" in a name is too often loose to be evidence."""
    quantities = {detect_quantity([word]) for word in re.findall("[a-z]+", file_name.lower())} - {""}
    return quantities.pop() if quantities in ({"TPM"}, {"FPKM"}) else ""


def _build_matrix(table: Table, context: _ReadContext, default_sample_name: str = "") -> ExpressionMatrix:
    sheet, id_column = context.sheet, context.id_column
    if table.ambiguous_worksheets:
        titles = format_quoted_list(table.ambiguous_worksheets)
        raise FormatError(
            f"{table.name} has the same features in the worksheets {titles}, so the choice is ambiguous.",
            "Save one worksheet as a separate file, or put all samples in one worksheet.",
        )
    if may_be_qpcr := may_be_qpcr_table(table):
        from samescale.runtime.inputs.matrices import ct_headings, plate_exports

        if export := plate_exports.detect_plate_export(table, id_column):
            return plate_exports.read_plate_export(export, context.resolve_units(export.units), context.scratch)
    table, table_format = detect_table_format(table)
    long_columns = None
    if table_format and table_format.value_columns:
        columns = select_declared_columns(table, table_format, id_column, sheet, context.read_options)
        if table_format.has_strands:
            columns = replace(columns, value_indices=columns.value_indices[:1], value_names=columns.value_names[:1])
    else:
        columns = infer_columns(table, table_format, id_column, get_quantity(context.read_options))
        long_columns = detect_long_table_columns(columns, id_column)
    columns, named_units, has_ct_token = long_columns or columns, "", False
    if may_be_qpcr:
        columns, named_units = ct_headings.detect_declared_units(columns, default_sample_name or "sample")
        has_ct_token = ct_headings.has_not_amplified_token(columns)
    units = context.resolve_units(named_units or ("ct" if has_ct_token else ""))
    if long_columns:
        matrix = read_long_table(long_columns, units, context.scratch)
    else:
        matrix = _read_oriented_table(columns, replace(context, units=units), default_sample_name)
    if matrix.value_type == "cycles" and not context.resolve_units(named_units):
        from samescale.runtime.inputs.matrices.ct_headings import check_ct_level

        check_ct_level(matrix.name, matrix.values)
    return matrix


def _read_oriented_table(columns: ColumnSelection, context: _ReadContext, default_sample_name: str) -> ExpressionMatrix:
    """Read a wide table, after determining whether its rows are features or samples."""
    sheet = context.sheet
    if not columns.value_indices:
        orientation.check_not_sample_sheet(columns)
    columns.check_usable(sheet)
    is_orientation_known = columns.format or columns.table.has_fixed_layout or context.id_column is not None
    is_transposed = False if is_orientation_known else orientation.is_transposed(columns, sheet, context.features)
    samples_are_rows = orientation.has_sample_id_column(columns) if is_transposed is None else is_transposed
    column_sheet = None if context.units == "ct" else sheet  # A sheet does not list the no-template control.
    columns = columns.with_samples_in_rows(sheet) if samples_are_rows else columns.with_samples_in_columns(column_sheet)
    columns.check_usable(sheet)
    if samples_are_rows and context.features:
        orientation.check_rows_are_named(columns, context.features)
    matrix = _read_wide_table(columns, context, default_sample_name)
    if is_transposed is None:
        row_count = len(matrix.samples) if samples_are_rows else matrix.values.shape[1]
        orientation.check_inferred_orientation(columns, row_count)
    if not is_orientation_known:
        _check_axis_matches(matrix, columns, sheet, context.features)
    return matrix


def _read_wide_table(columns: ColumnSelection, context: _ReadContext, default_sample_name: str) -> ExpressionMatrix:
    table, table_format, name = columns.table, columns.format, columns.table.name
    parse_log = ParseLog(NumberParser(name, may_hold_ct=context.units != "log"))
    text_columns, values = parse_table_to_disk(columns, parse_log, context.scratch.path, context.workers)
    ids = build_id_columns(columns, text_columns)
    if not any(any(column.ids) for column in ids):
        raise FormatError(f"{name} has no column of ids. Name its rows in a first column, or in the index.")
    samples, annotations = tuple(columns.value_names), table.annotations
    if columns.samples_are_rows:
        selected_column = alignment.select_best_id_column(ids, orientation.find_listed_row_names(ids, context.sheet))
        column_names = tuple(column.name or ("sample" if column is selected_column else "") for column in ids)
        rows = tuple(zip(*(column.ids for column in ids), strict=True))
        annotations = TextTable(name, column_names, rows) if len(ids) > 1 else None
        samples, ids = selected_column.ids, [IdColumn("", samples)]
    else:
        selected_column = alignment.select_best_id_column(ids, context.features)
        if context.units not in CT_UNIT_NAMES or len(samples) == 1:  # Else a column may number the replicates.
            alignment.check_not_long_format(name, ids)
        is_single_sample = table_format and table_format.is_single_sample
        is_unnamed = not samples[0] or is_value_column_name(samples[0]) or is_single_sample
        if len(samples) == 1 and is_unnamed and not columns.samples_in_sheet:
            samples = (default_sample_name or samples[0] or "sample",)
    _log_selected_columns(columns, selected_column)
    parse_log.emit_warnings(name)
    errors = {samples[index]: error.message for index, error in parse_log.parse_errors.items()}
    notes = {samples[index]: note for index, note in parse_log.notes.items()}
    skipped_samples = columns.samples_not_in_sheet
    matrix = ExpressionMatrix(name, samples, values, context.scratch, annotations, ids, errors, skipped_samples)
    matrix = replace(matrix, value_type=parse_log.get_value_type(columns), quantity=columns.quantity)
    matrix = replace(matrix, units=context.units, are_columns_inferred=columns.are_samples_inferred, notes=notes)
    matrix = replace(matrix, are_features_inferred=not (table_format or table.has_fixed_layout))
    return matrix if columns.samples_in_sheet or columns.samples_are_rows else _exclude_note_columns(matrix, parse_log)


def _exclude_note_columns(matrix: ExpressionMatrix, parse_log: ParseLog) -> ExpressionMatrix:
    """Exclude columns that are empty in the preview, and contain text but no number after it."""
    indices = (index for index, error in parse_log.parse_errors.items() if not error.is_failure_marker)
    notes = [matrix.samples[index] for index in indices if np.isnan(matrix.values.read(index)).all()]
    if not 0 < len(notes) < len(matrix.samples):
        return matrix
    warn(f"Skipped columns of {matrix.name} that hold no expression values: {format_quoted_list(notes)}.")
    return replace(matrix, non_sample_columns=notes)


def _log_selected_columns(columns: ColumnSelection, selected_column: IdColumn) -> None:
    table, table_format = columns.table, columns.format
    if table_format and columns.value_pattern:
        value_names = format_list((table.header[i].replace("\t", " ") for i in columns.value_indices), 2)
        log.info("%s (%s): reading %s.", table.name, table_format.name, value_names)
        return
    row_type = "samples" if columns.samples_are_rows else "features"
    column = f'column "{selected_column.name}"' if selected_column.name else "the column without a name"
    log.info("%s has %s in its rows, named in %s.", Path(table.name).name, row_type, column)
    ids = [table.header[i] for i in columns.text_indices] if table_format and table_format.id_columns else []
    reported_names = {"", selected_column.name, *ids, *columns.value_names, *columns.samples_not_in_sheet}
    if table_format:
        reported_names |= {table.header[i] for i in find_column_indices(table.header, *table_format.required_columns)}
    skipped_names = [column_name for column_name in dict.fromkeys(table.header) if column_name not in reported_names]
    if skipped_names and not table.has_fixed_layout:
        add_remark(
            f"Skipped columns of {table.name} that hold no expression values: {format_quoted_list(skipped_names)}."
        )


def _check_axis_matches(
    matrix: ExpressionMatrix, columns: ColumnSelection, sheet: TextTable | None, features: Collection[str] | None
) -> None:
    """Raise an error that shows both axes if neither matches `features` or the samples of `sheet`."""
    ids = matrix.get_feature_ids(features)
    axis_description = f"It has {format_list(matrix.samples, 4)} one way, and {format_list(ids, 4)} the other."
    if (
        features
        and not any(cell in features for cell in ids)
        and set(normalize_feature_ids(features)).isdisjoint(normalize_feature_ids(ids))
    ):
        orientation.check_not_sample_sheet(columns, max(len(matrix.samples), len(ids)))
        raise ChipMismatchError(
            f"Neither the rows nor the columns of {matrix.name} are the features needed, which are "
            f"{format_list(features, 4)}. {axis_description}",
            alignment.ADAPT_HINT,
        )
    if not sheet or sheet.is_positional:
        return
    from samescale.runtime.metadata.join import check_no_near_matches, find_names_in_sheet

    if not find_names_in_sheet(sheet, list(dict.fromkeys(matrix.samples))):
        sheet_cells = [cell for row in sheet.rows[:1000] for cell in row[:50]]
        check_no_near_matches(sheet, [*matrix.samples, *ids[:1000]], sheet_cells)
        raise SheetError(
            f"Neither the columns nor the rows of {matrix.name} are the samples of {sheet.name}, whose first "
            f"row is {format_list(sheet.rows[0] if sheet.rows else (), 6)}. {axis_description}",
            "Use the same sample names in both.",
        )


def _check_samples(matrix: ExpressionMatrix) -> None:
    name, samples = matrix.name, [sample for sample in matrix.samples if sample not in matrix.non_sample_columns]
    if "" in samples:
        raise StudyError(f"Sample {samples.index('') + 1} of {name} has no name. Name it or remove it.")
    if repeated := [sample for sample, count in Counter(samples).items() if count > 1]:
        raise StudyError(
            f"{name} has several samples named {format_list(repeated)}. Give each its own name.",
            t"If they are replicate qPCR wells, use {Option('units', 'ct')}.",
        )
    if len(matrix.parse_errors) == len(matrix.samples) and not matrix.wells:
        raise FormatError(next(iter(matrix.parse_errors.values())), t"Name a column of ids with {Option('features')}.")
