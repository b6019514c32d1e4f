"""Inferring from a table's header and preview which columns contain ids and which contain values."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from samescale.errors import FormatError
from samescale.messages import Option, format_list, format_quoted_list
from samescale.runtime.arrays import BoolArray
from samescale.runtime.inputs.matrices.column_names import (
    GC_NAME,
    check_one_column_per_sample,
    find_statistic_columns,
    select_single_measure,
)
from samescale.runtime.io.tables.cells import (
    TextTable,
    build_text_table,
    is_feature_column_name,
    is_id_column_name,
    is_sample_column_name,
    normalize_column_name,
)
from samescale.runtime.io.tables.known_formats import (
    SITE_ONLY_COLUMN,
    TableFormat,
    compile_column_pattern,
    detect_quantity,
    find_column_indices,
)
from samescale.runtime.io.tables.numbers import classify_cells
from samescale.runtime.io.tables.table import Table

_MAX_TEXT_COLUMN_COUNT = 64  # Kept as possible ids. Some tables have a column of calls for every sample.
# This pattern matches the result of `normalize_column_name`.
_FEATURE_METADATA_NAME = re.compile(
    "(chr|chrom|chromosome|seqnames?|gene|transcript|exon|feature|effective|eff)?"
    "(name|start|end|stop|strand|length|width|position|)|description|notes?|comments?|remarks?"
)
SAMPLE_METADATA_PATTERN = "class|label|target|group|batch|age|sex|status|time|event"
# The cells of a sample whose measurement failed.
FAILURE_MARKER = re.compile(
    r"(?i)(qc.?)?fail(ed|ure)?|error|err|invalid|n\.?d\.?|not (done|measured)|no (data|result)|#.*[!?]"
)

type _Rows = list[list[str]]


@dataclass(frozen=True, eq=False)
class ColumnSelection:
    """The columns of `table` to parse, and their roles."""

    table: Table
    text_indices: list[int]  # The candidate columns of row ids.
    value_indices: list[int]
    value_names: list[str]  # One for each of `value_indices`.
    format: TableFormat | None = None
    value_pattern: str = ""  # The selected entry of `format.value_columns`.
    samples_are_rows: bool = False
    is_long: bool = False  # If true, `text_indices` are the feature column and the sample column.
    samples_in_sheet: frozenset[str] = frozenset()  # The column names that the sample sheet lists.
    samples_not_in_sheet: list[str] = field(default_factory=list)  # Possible samples that are skipped.
    preferred_quantity: str = ""  # The design's, which is read if the table has several.
    misnamed_indices: frozenset[int] = frozenset()  # Named like metadata, but with the values of a sample.

    @property
    def quantity(self) -> str:
        """The quantity that the column names or the format state, or ""."""
        table, table_format = self.table, self.format
        if table_format and table_format.first_row_pattern:  # Its header is not the file's.
            return "counts" if table_format.has_strands else ""
        names = [table.value_name] if table.value_name else [table.header[i] for i in self.value_indices]
        return detect_quantity(names) or ("counts" if table_format and table_format.value_type == "counts" else "")

    @property
    def are_samples_inferred(self) -> bool:
        """Whether neither a sheet nor the format identifies the value columns as samples."""
        is_counts_format = self.format and self.format.value_type == "counts"  # It may have a failed library.
        is_declared = self.value_pattern or self.table.has_fixed_layout or self.samples_in_sheet or is_counts_format
        return not (is_declared or self.samples_are_rows)

    def with_indices(self, text_indices: list[int], value_indices: list[int]) -> ColumnSelection:
        """Select other columns, with `value_names` from the header."""
        value_names = [self.table.header[i] for i in value_indices]
        return replace(self, text_indices=text_indices, value_indices=value_indices, value_names=value_names)

    def with_samples_in_columns(self, sheet: TextTable | None) -> ColumnSelection:
        """Keep the columns that `sheet` lists, if any; otherwise all except summaries and test results."""
        table, header = self.table, self.table.header
        is_plain = not (self.value_pattern or table.has_fixed_layout)
        samples = dict(zip(self.value_indices, self.value_names, strict=True))
        samples = dict(sorted((samples | {i: header[i] for i in self.misnamed_indices}).items()))
        listed: frozenset[str] = frozenset()
        if sheet:
            # A sample's column counts even if it holds text, so that its failure is reported.
            candidates = {i: name for i, name in enumerate(header) if is_plain and i and not is_id_column_name(name)}
            candidates |= samples
            listed = find_listed_names(sheet, [name for name in dict.fromkeys(candidates.values()) if name])
            samples = {i: candidates[i] for i in sorted(candidates) if i in samples or candidates[i] in listed}
        if is_plain:
            excluded = {i for i in self.text_indices if not (is_sample_column_name(header[i]) or header[i] in listed)}
            unlisted_columns = {i: name for i, name in samples.items() if name not in listed and i not in excluded}
            excluded |= find_statistic_columns(table.name, unlisted_columns, listed)
            excluded -= self.misnamed_indices
            samples = {i: name for i, name in samples.items() if i not in excluded} or samples
        unlisted = [name for name in dict.fromkeys(samples.values()) if listed and name and name not in listed]
        if listed:
            samples = {i: name for i, name in samples.items() if name in listed}
        elif is_plain:
            check_one_column_per_sample(table.name, list(samples.values()))
            samples = select_single_measure(table.name, samples, self.preferred_quantity)
        text_indices = [i for i in self.text_indices if i not in samples]
        selection = replace(self, text_indices=text_indices, value_indices=[*samples], value_names=[*samples.values()])
        return replace(selection, samples_in_sheet=listed, samples_not_in_sheet=unlisted)

    def with_samples_in_rows(self, sheet: TextTable | None) -> ColumnSelection:
        """Keep the feature columns, and drop numeric sample metadata such as class or age."""
        header = self.table.header
        sheet_names = set(sheet.header if sheet else ())
        # A sheet that is the matrix itself has every column, and is ignored.
        in_sheet = set() if sheet_names.issuperset(self.value_names) else sheet_names
        is_metadata = re.compile(f"{SAMPLE_METADATA_PATTERN}|total|unnamed[0-9]+").fullmatch
        indices = [i for i in self.value_indices if i not in self.text_indices and header[i] not in in_sheet]
        indices = [i for i in indices if not is_metadata(normalize_column_name(header[i]))] or self.value_indices
        text_indices = sorted(set(self.text_indices).difference(indices))
        return replace(self.with_indices(text_indices, indices), samples_are_rows=True)

    def check_usable(self, sheet: TextTable | None) -> None:
        """Raise FormatError if the table has no values, no ids, or no header."""
        table, header = self.table, self.table.header
        if not self.value_indices:
            reason = f"has no column of numbers beside its ids: its columns are {format_quoted_list(header[:10])}"
            raise FormatError(f"{table.name} {reason}. Give a table of expression values.")
        if not self.text_indices:
            raise FormatError(f"{table.name} has no column of ids. Name its rows in a first column, or in the index.")
        names = [name for name in self.value_names if name and not name.isalpha()]
        are_numbers = all(re.fullmatch(r"[-+]?[0-9][0-9.,]*([eE][-+]?[0-9]+)?|NA|", name) for name in self.value_names)
        if table.id_column_count or self.format or not (names and are_numbers):
            return
        if sheet and find_listed_names(sheet, names) == {*names}:
            return
        id_names = [header[i] for i in self.text_indices if header[i] or i == 0]
        are_ids = len(names) > 2 and all(map(str.isdigit, names)) and not re.search("[0-9]", "".join(id_names[:1]))
        if not are_ids and not any(is_id_column_name(name) or not name for name in id_names):
            raise FormatError(
                f"{table.name} seems to have no header: its first row is {format_list(header, 4)}. Add a row that has "
                '"gene" above the ids and a name above each sample.'
            )


def select_declared_columns(
    table: Table,
    table_format: TableFormat,
    id_column: str | None,
    sheet: TextTable | None = None,
    read_options: Mapping[str, str] | None = None,
) -> ColumnSelection:
    """Select the columns of `table_format`. Among alternatives, a design's `read_options` or else `sheet` decides."""
    if read_options and "columns" in read_options:  # A design of format 2.0 may have such rows among its features.
        excluded_rows = {key: value for key, value in table_format.excluded_rows.items() if key != SITE_ONLY_COLUMN}
        table_format = replace(table_format, excluded_rows=excluded_rows)
    name, header = table.name, table.header
    options = {pattern: find_column_indices(header, pattern) for pattern in table_format.value_columns}
    options = {pattern: indices for pattern, indices in options.items() if indices}
    if not options:
        raise FormatError(f"{name} is a {table_format.name} table without its columns of values. Export it again.")
    quantity, cells = get_quantity(read_options), {cell for row in sheet.rows for cell in row} if sheet else set()

    def compute_priority(pattern: str) -> tuple[bool, int]:
        names = [header[i] for i in options[pattern]]
        return bool(quantity) and detect_quantity(names) == quantity, sum(name in cells for name in names)

    pattern = max(options, key=compute_priority)
    value_indices = [indices[0] for indices in options.values()] if table_format.has_strands else options[pattern]
    total_indices = find_column_indices(header, *table_format.total_columns)
    value_indices = [i for i in value_indices if i not in total_indices] or value_indices
    matches = (compile_column_pattern(pattern).fullmatch(header[i]) for i in value_indices)
    names = [match[1] if match and match.groups() else "" for match in matches]
    if table_format.has_second_header and len(set(names)) < len(names):
        quantities = format_quoted_list(dict.fromkeys(header[i].partition("\t")[2] for i in value_indices))
        raise FormatError(f"{name} has several columns a sample: {quantities}. Keep one of them.")
    quantity_indices = {i for indices in options.values() for i in indices}
    first_index, *other_indices = [i for i in range(len(header)) if i not in quantity_indices] or [0]
    inferred_indices = [first_index, *(i for i in other_indices if is_feature_column_name(header[i]))]
    text_indices = _find_id_indices(table, table_format, id_column) or inferred_indices
    return ColumnSelection(table, text_indices, value_indices, names, table_format, pattern)


def get_quantity(read_options: Mapping[str, str] | None) -> str:
    """Return the quantity in a design's `read_options`, or "". Format 2.0 stored the pattern of MaxQuant's columns."""
    options = read_options or {}
    return detect_quantity([options["columns"]]) if "columns" in options else options.get("quantity", "")


def infer_columns(
    table: Table, table_format: TableFormat | None, id_column: str | None, preferred_quantity: str = ""
) -> ColumnSelection:
    """Select every numeric column as values, except ids and feature metadata."""
    table, cells, is_text, is_number = _split_metadata_rows(table)
    header, id_indices = table.header, _find_id_indices(table, table_format, id_column)
    excluded_indices = set(find_column_indices(header, *table_format.excluded_columns) if table_format else ())
    for column_pattern, cell_pattern in table_format.excluded_rows.items() if table_format else ():
        for i in find_column_indices(header, column_pattern):  # The text of a skipped row says nothing of its column.
            is_text[find_column_indices([row[i] for row in cells], cell_pattern)] = False
    is_value = np.arange(len(header)) >= table.id_column_count
    if not table.has_fixed_layout:
        is_value &= _detect_values(header, cells, is_text, is_number)
    is_value[[*id_indices, *excluded_indices]] = False
    value_indices = np.flatnonzero(is_value).tolist()
    text_indices = np.flatnonzero(~is_value)[:_MAX_TEXT_COLUMN_COUNT].tolist()
    if not table.has_fixed_layout:
        text_indices += [i for i in value_indices[:_MAX_TEXT_COLUMN_COUNT] if is_id_column_name(header[i])]
    text_indices = id_indices or sorted(set(text_indices) - excluded_indices)
    names = [header[i] for i in value_indices]
    columns = ColumnSelection(
        table, text_indices, value_indices, names, table_format, preferred_quantity=preferred_quantity
    )
    if table_format or table.has_fixed_layout:
        return columns
    is_numeric = is_number.any(0) & ~is_text.any(0)
    is_numeric[id_indices or ([] if is_text.any() else [0])] = False  # Without text, the first column has the ids.
    numeric_indices = set(np.flatnonzero(is_numeric).tolist())
    return replace(columns, misnamed_indices=_find_misnamed_indices(columns, cells, numeric_indices))


def _find_misnamed_indices(columns: ColumnSelection, cells: _Rows, numeric_indices: set[int]) -> frozenset[int]:
    """Of the numeric columns that their names would exclude from the samples, return those that resemble a sample."""
    gc_indices = (i for i in numeric_indices if GC_NAME.fullmatch(normalize_column_name(columns.table.header[i])))
    candidates = numeric_indices.intersection(columns.text_indices).union(gc_indices)
    if not candidates:
        return frozenset()
    from samescale.runtime.inputs.matrices.misnamed_samples import find_misnamed_samples

    return find_misnamed_samples(cells, candidates, [i for i in columns.value_indices if i not in candidates])


def get_column_index(table_name: str, column_name: str, column_names: Sequence[str]) -> int:
    """Return the index of `column_name`, or raise FormatError if there is no unique match."""
    from samescale.runtime.metadata.sheet import find_column_index

    if (index := find_column_index(column_name, column_names)) is None:
        choices = format_quoted_list(column_names[:20])
        raise FormatError(f'{table_name} has no single column "{column_name}". Choose one of {choices}.')
    return index


def find_listed_names(sheet: TextTable, names: Sequence[str]) -> frozenset[str]:
    """Call `find_names_in_sheet`, whose module is slow to import and is not needed without a sheet."""
    from samescale.runtime.metadata.join import find_names_in_sheet

    return find_names_in_sheet(sheet, names)


def _find_id_indices(table: Table, table_format: TableFormat | None, id_column: str | None) -> list[int]:
    if id_column is not None:
        return [get_column_index(table.name, id_column, table.header)]
    return list(dict.fromkeys(find_column_indices(table.header, *table_format.id_columns))) if table_format else []


def _split_metadata_rows(table: Table) -> tuple[Table, _Rows, BoolArray, BoolArray]:
    """Move text rows directly below the header, such as class labels, to the table's `annotations`.

    Return that table, its remaining preview rows, and the masks of their text cells and their numeric cells.
    """
    rows = table.get_first_data_rows()
    if not rows and table.annotations:
        raise FormatError(
            f"{table.name} has no rows below its header. It describes samples but holds no values, as is typical of "
            "sequencing studies.",
            t"Give it as {Option('samples')}, with the series' supplementary table or raw files as input.",
        )
    if not rows:
        raise FormatError(f"{table.name} has no rows below its header.", "Check that it is not truncated.")
    cells = list(rows.values())
    flat_cells = [cell for row in cells for cell in row]
    is_text, is_missing = (mask.reshape(len(cells), -1) for mask in classify_cells(flat_cells))
    is_number = ~is_text & ~is_missing
    numeric_indices = np.flatnonzero(is_number.sum(axis=0) > is_text.sum(axis=0))
    count = 0  # Of metadata rows.
    while not table.has_fixed_layout and count < len(cells) - 1 and not is_number[count, numeric_indices].any():
        label = cells[count][0]
        is_labelled = re.fullmatch(SAMPLE_METADATA_PATTERN, normalize_column_name(label)) or is_id_column_name(label)
        if is_text[count, numeric_indices].sum() < max(1 if is_labelled else 2, len(numeric_indices) / 2):
            break
        count += 1
    if count:
        sample_rows = [[table.header[i], *(row[i] for row in cells[:count])] for i in numeric_indices.tolist()]
        annotations = build_text_table(table.name, ["sample", *(row[0] for row in cells[:count])], sample_rows)
        table = replace(table, data_start_index=list(rows)[count], annotations=table.annotations or annotations)
    return table, cells[count:], is_text[count:], is_number[count:]


def _detect_values(header: Sequence[str], cells: _Rows, is_text: BoolArray, is_number: BoolArray) -> BoolArray:
    """Return the mask of value columns."""
    text_counts, number_counts = is_text.sum(axis=0), is_number.sum(axis=0)
    is_value = (text_counts + number_counts > 0) | np.array([bool(column_name) for column_name in header])
    for i in np.flatnonzero(text_counts).tolist():
        words = {cells[row][i] for row in np.flatnonzero(is_text[:, i])}
        if i == 0 or is_id_column_name(header[i]):
            is_value[i] = False
        elif not number_counts[i]:
            is_value[i] = all(map(FAILURE_MARKER.fullmatch, words))
        elif text_counts[i] > number_counts[i]:
            is_value[i] = len(words) <= 3  # Ids have many distinct values; placeholders have few.
    keys = map(normalize_column_name, header)
    is_value[[i for i, key in enumerate(keys) if key and _FEATURE_METADATA_NAME.fullmatch(key)]] = False
    has_text = bool(text_counts[~is_value].any())
    if is_value[0] and _is_numeric_id_column(header[0], [row[0] for row in cells], has_text=has_text):
        is_value[0] = False
    return is_value


def _is_numeric_id_column(column_name: str, cells: list[str], *, has_text: bool) -> bool:
    """Check whether a numeric first column contains ids, such as Entrez ids, rather than a sample."""
    if normalize_column_name(column_name) in ("", "unnamed0", "v1") or is_id_column_name(column_name):
        return True
    if has_text and re.search("[0-9]", column_name):
        return False
    are_integers = all(re.fullmatch(r"([0-9]+(\.0)?|NA)?", cell) for cell in cells)
    return are_integers and len(set(cells)) > (0.9 if has_text else 0.5) * len(cells)
