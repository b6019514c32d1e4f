"""Inferring whether a plain table has samples in rows or in columns."""

from collections.abc import Callable, Collection, Sequence

from samescale.errors import FormatError
from samescale.messages import Option, format_quoted_list
from samescale.runtime.annotation.ids import normalize_feature_id
from samescale.runtime.inputs.matrices.alignment import ADAPT_HINT, IdColumn
from samescale.runtime.inputs.matrices.columns import ColumnSelection, find_listed_names
from samescale.runtime.io.tables.cells import TextTable, is_feature_column_name, is_sample_column_name
from samescale.runtime.samples.design import FEATURE_COUNT_THRESHOLDS

_MAX_SAMPLE_COUNT = 5000


def is_transposed(columns: ColumnSelection, sheet: TextTable | None, features: Collection[str] | None) -> bool | None:
    """Return whether samples are rows, by matching the preview with `sheet` and `features`; None without either."""
    column_names = list(dict.fromkeys(columns.value_names))
    rows = columns.table.get_first_data_rows().values()
    row_name_columns = [list(dict.fromkeys(row[i] for row in rows)) for i in columns.text_indices]
    column_match_count = row_match_count = 0
    if features:
        for get_key in (str, normalize_feature_id):  # The second is slower, and seldom needed.
            keys = features if get_key is str else set(map(get_key, features))
            column_match_count, *row_match_counts = (
                sum(key in keys for key in set(map(get_key, names))) for names in (column_names, *row_name_columns)
            )
            row_match_count = max(row_match_counts)
            if column_match_count or row_match_count:
                break
        if column_match_count > max(row_match_count, len(features) / 2):
            return True
    if sheet and sheet.is_positional:
        return False
    if sheet:
        column_match_fraction = len(find_listed_names(sheet, column_names)) / len(column_names)
        row_match_fraction = max(len(find_listed_names(sheet, cells)) for cells in row_name_columns) / len(rows)
        if column_match_fraction != row_match_fraction:
            return row_match_fraction > column_match_fraction
    if features:
        # Samples numbered 1, 2, 3… are also Entrez ids, but they match few of the features.
        return column_match_count > 0 and not row_match_count
    # A sheet that names no column can only name rows.
    return None if sheet is None else not _has_id_column(columns, is_feature_column_name)


def find_listed_row_names(id_columns: Sequence[IdColumn], sheet: TextTable | None) -> set[str]:
    """Return the cells of `id_columns` that `sheet` lists as samples."""
    return {name for column in id_columns if sheet for name in find_listed_names(sheet, [*dict.fromkeys(column.ids)])}


def has_sample_id_column(columns: ColumnSelection) -> bool:
    """Check for a column such as "sample_id". Above metadata rows, that name labels the header row instead."""
    is_named = _has_id_column(columns, is_sample_column_name) and not _has_id_column(columns, is_feature_column_name)
    return is_named and columns.table.annotations is None


def check_not_sample_sheet(columns: ColumnSelection, row_count: int = 0) -> None:
    """For a table without usable features: raise FormatError if it has the shape and the id column of a sheet."""
    is_small = row_count <= _MAX_SAMPLE_COUNT and len(columns.value_indices) < FEATURE_COUNT_THRESHOLDS.panel
    if is_small and has_sample_id_column(columns):
        raise FormatError(
            f"{columns.table.name} seems to be a sample sheet: its columns are "
            f"{format_quoted_list(columns.table.header[:10])}, and none is a feature that is needed.",
            t"Give the expression values as the input, and a sheet with {Option('samples')}.",
            *[ADAPT_HINT] * bool(columns.value_indices),
        )


def check_rows_are_named(columns: ColumnSelection, features: Collection[str]) -> None:
    """With samples in rows: raise FormatError if what looks like their numeric ids is one of `features`."""
    if all(columns.table.header[i] in features for i in columns.text_indices):
        raise FormatError(
            f"{columns.table.name} has samples in its rows, but no column that names them.",
            "Name them in a first column, or in the index.",
        )


def check_inferred_orientation(columns: ColumnSelection, row_count: int) -> None:
    """Raise FormatError if the table's shape contradicts an orientation that rests on a column name or a default."""
    if columns.samples_are_rows:
        may_be_xena_table = columns.table.header[0] == "sample"  # UCSC Xena names its gene column so.
        is_ambiguous = row_count > max(0 if may_be_xena_table else _MAX_SAMPLE_COUNT, len(columns.value_indices))
    else:
        has_feature_rows = _has_id_column(columns, is_feature_column_name) or columns.table.annotations
        is_ambiguous = row_count < len(columns.value_indices) and not has_feature_rows
    if is_ambiguous:
        raise FormatError(
            f"{columns.table.name} has {row_count:,} rows and {len(columns.value_indices):,} columns of numbers, and "
            "nothing tells for sure whether its rows are samples or features.",
            'Name the first column "gene" or "sample_id".',
            t"Alternatively, give the sample sheet with {Option('samples')}.",
        )


def _has_id_column(columns: ColumnSelection, is_id_name: Callable[[str], bool]) -> bool:
    return any(is_id_name(columns.table.header[i]) for i in set(columns.text_indices).difference(columns.value_indices))
