"""Tables with one row per qPCR well, as instruments export them. Column patterns are those of `known_formats`."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress, pairwise

from samescale.errors import FormatError
from samescale.messages import format_count
from samescale.runtime.inputs.matrices.ct_headings import CT_NAME_BY_UNITS, WELL_CT_NAME
from samescale.runtime.inputs.matrices.matrix import ExpressionMatrix
from samescale.runtime.inputs.matrices.wells import Well, WellRole, combine_wells
from samescale.runtime.io.scratch import ScratchDirectory
from samescale.runtime.io.tables.cells import build_row_length_error, clean_cell, trim_row
from samescale.runtime.io.tables.known_formats import compile_column_pattern, find_column_indices
from samescale.runtime.io.tables.numbers import MAX_CT_VALUE, NumberParser
from samescale.runtime.io.tables.table import Table
from samescale.runtime.warning_log import log, warn


@dataclass(frozen=True)
class PlateFormat:
    """Of several patterns for a column, the first that matches counts."""

    name: str
    required_columns: tuple[str, ...] = ()
    sample_columns: tuple[str, ...] = ("Sample (Name|ID)?", "(Patient|Subject|Donor|Specimen|Case) (Name|ID)?")
    target_columns: tuple[str, ...] = (
        "(Target|Detector|Gene|miRNA) (Name|Symbol)?",
        "(Assay|Gene|Target) (Name|ID)?",
        "(Primers?|Amplicon) (Name|Pair|Set)?",
    )
    has_group_row: bool = False  # The row above the header has the first word of each column name.
    blank_is_undetected: bool = False
    has_inlets: bool = False  # The chambers "S01-A01" and "S01-A02" are loaded through the sample inlet S01.


PLATE_FORMATS = (
    PlateFormat(
        "Fluidigm", ("Chamber ID",), target_columns=("(?!Sample).+ Name",), has_group_row=True, has_inlets=True
    ),
    PlateFormat("Bio-Rad CFX", ("Well", "Fluor"), blank_is_undetected=True),
    PlateFormat("Applied Biosystems", ("Well|Pos", "Task")),
    PlateFormat("Roche LightCycler", ("Pos(ition)?", "Colou?r"), ("(Sample )?Name",), blank_is_undetected=True),
    PlateFormat("Qiagen Rotor-Gene", (r"No\.?", "Colou?r"), ("Name",), blank_is_undetected=True),
    PlateFormat("Agilent", ("Well", "Well Type"), ("Sample Name", "Well Name")),
    PlateFormat("qPCR wells"),
)

# Each well's own value is preferred to the instrument's mean of its replicates.
_VALUE_COLUMNS = (("ct", WELL_CT_NAME), *CT_NAME_BY_UNITS.items())
_POSITION_COLUMNS = ("Well Position", "Well", "Pos(ition)?", "Chamber ID")
_PLATE_COLUMNS = ("Plate (Name|ID|Number|Barcode)?", "Experiment Name", "Run (Name|ID)?")
_DYE_COLUMNS = ("Fluor(ophore)?|Reporter|Dye( Name)?|Channel",)
# These separate the samples of one name.
_QUALIFIER_COLUMN = (
    "Sample rConc|Biological (Set Name|Replicate)|Bio Rep(licate)?|Biogroup( Name)?|Group|Condition|Treatment|Dose"
    "|Tissue|Time( Point)?|Day|Week|Visit"
)
_TASK_COLUMN = "Task|Content|(Sample |Well )?Type"
_FALSE_CELL = r"f|fals(e|ch|o|kt?)|faux|onwaar|no?|nein|non|unchecked|0(\.0)?"  # A spreadsheet translates FALSE.
# A column pattern, a cell pattern, and the well's role. The first match counts.
_ROLES: tuple[tuple[str, str, WellRole], ...] = (
    ("Omit(ted)?|Excluded?", f"(?!({_FALSE_CELL}|n/?a|-)$).+", "omitted"),
    ("Included?", _FALSE_CELL, "omitted"),
    ("(?!Sample).+ Type", "NRC", "control"),
    (_TASK_COLUMN, r"(NTC|No Template( Control)?|Neg(ative)? (Ctrl|Control))(-[0-9]+)?", "no template"),
    (
        _TASK_COLUMN,
        "(Std|Standard|Pos(itive)? (Ctrl|Control|[12]/[12])|NRT|NAC|Blank|(Blocked )?IPC)(-[0-9]+)?",
        "control",
    ),
    ("Ct Call", "Fail", "failed"),
    ("Amp Status", "No Amp", "failed"),  # Noise that crosses the threshold still gets a Ct value.
)
_MAX_COLUMN_COUNT = 200
_UNDETECTED_CELL = re.compile(
    r"(?i)nan|n/a|n\. def\.|非数字|非數值|-|n\.?d\.?|undetected|not detected|no amp|> ?[34][0-9](\.0*)?"
)


@dataclass(frozen=True, eq=False)
class PlateExport:
    table: Table  # With the header that `format` defines.
    format: PlateFormat
    sample_index: int
    target_index: int
    value_indices: list[int]  # Several are replicates.
    units: str


def detect_plate_export(table: Table, id_column: str | None) -> PlateExport | None:
    """Find a header with a sample, a target and a Ct column, below any lines of run information."""
    rows = [(table.header, table.data_start_index)]
    rows += ((row, start) for start, row in enumerate(table.preview_rows, 1) if any(row))
    rows = [(row, start) for row, start in rows if len(row) <= _MAX_COLUMN_COUNT]
    joined_rows: list[tuple[Sequence[str], int]] = [
        ([*map(" ".join, zip(above, row, strict=False))], start) for (above, _), (row, start) in pairwise(rows)
    ]
    for plate_format in PLATE_FORMATS:
        target_columns = (re.escape(id_column).replace("\\ ", " "),) if id_column else plate_format.target_columns
        for header, start in joined_rows if plate_format.has_group_row else rows:
            samples = find_column_indices(header, *plate_format.sample_columns)
            if not samples or not all(find_column_indices(header, name) for name in plate_format.required_columns):
                continue
            targets = find_column_indices(header, *target_columns)
            for units, pattern in _VALUE_COLUMNS if targets else ():
                if values := find_column_indices(header, pattern):
                    located_table = replace(table, header=header, data_start_index=start)
                    values = values if pattern == WELL_CT_NAME else values[:1]
                    export = PlateExport(located_table, plate_format, samples[0], targets[0], values, units)
                    return export if _is_long(export) else None
    return None


def _is_long(export: PlateExport) -> bool:
    """A table with samples in rows may have a class column "target" and a gene CP or DCT, but repeats no sample."""
    rows = export.table.get_first_data_rows().values()
    samples, targets = ({row[index] for row in rows} for index in (export.sample_index, export.target_index))
    return len(samples) < len(rows) or len(targets) < 2 or bool(export.format.required_columns)


def read_plate_export(export: PlateExport, units: str, scratch: ScratchDirectory) -> ExpressionMatrix:
    """Read the wells and combine them. `units`, if not empty, overrides those of the column name."""
    table, units = export.table, units or export.units
    name, header = table.name, table.header
    if export.format.has_group_row and len(export.value_indices) > 1:
        raise FormatError(f"{name} has Ct values of several dyes in each row.", "Export one dye for each file.")
    log.info('%s (%s): reading "%s".', name, export.format.name, header[export.value_indices[0]])
    rows = list(_iter_well_rows(export))

    def get_column(*patterns: str) -> list[str]:
        indices = find_column_indices(header, *patterns)
        return [row[indices[0]] if indices else "" for row in rows]

    roles = _assign_roles(header, rows)
    plates = [f"{name}, plate {plate}" if plate else name for plate in get_column(*_PLATE_COLUMNS)]
    samples = [row[export.sample_index] for row in rows]
    for index in find_column_indices(header, _QUALIFIER_COLUMN):
        samples = _qualify_names(samples, [row[index] for row in rows], roles)
    targets, positions = [row[export.target_index] for row in rows], get_column(*_POSITION_COLUMNS)
    dye_by_well: dict[tuple[str, ...], str] = {}
    for dye, role, *key in zip(get_column(*_DYE_COLUMNS), roles, plates, positions, samples, targets, strict=True):
        if role == "sample" and all(key) and (first_dye := dye_by_well.setdefault(tuple(key), dye)) != dye:
            raise FormatError(
                f"{name} has {key[-1]} on both {first_dye} and {dye} in well {key[1]}, and dyes are not replicates.",
                "Export only the dye that measures each target, or give each dye its own target name.",
            )
    wells, errors, number_parser = list[Well](), dict[str, str](), NumberParser(name)
    for index in export.value_indices:
        cells = [row[index] for row in rows]
        # No Ct value has a thousands separator, so a comma is a decimal mark.
        number_parser.decimal_mark = "."
        values, is_invalid = number_parser.parse_cells([cell.replace(",", ".") for cell in cells])
        for row_index, cell in enumerate(cells):
            if _UNDETECTED_CELL.fullmatch(cell) or (not cell and export.format.blank_is_undetected):
                values[row_index] = MAX_CT_VALUE
            elif (is_invalid[row_index] or math.isinf(values[row_index])) and roles[row_index] != "omitted":
                values[row_index] = math.nan
                message = (
                    f'{name} has "{cell[:40]}" in column "{header[index]}", for {targets[row_index]}. That is not a '
                    "number. Correct it, or write Undetermined if it did not amplify, or NA if it is missing."
                )
                if roles[row_index] == "no template":
                    raise FormatError(message)
                errors.setdefault(samples[row_index], message)
        wells += map(Well, plates, samples, targets, values.tolist(), positions, roles, strict=True)
    return combine_wells(name, _fail_empty_inlets(wells) if export.format.has_inlets else wells, units, scratch, errors)


def _fail_empty_inlets(wells: Sequence[Well]) -> list[Well]:
    """Mark as failed the chambers of an inlet in which nothing amplified, if another inlet of its sample worked."""
    inlets = [(well.plate, well.position.partition("-")[0]) for well in wells]
    is_amplified = [0 < well.value < MAX_CT_VALUE for well in wells]
    loaded, samples = set(compress(inlets, is_amplified)), {well.sample for well in compress(wells, is_amplified)}
    return [
        well._replace(value=math.nan, role="failed")
        if inlet not in loaded and well.sample in samples and well.role in ("sample", "failed")
        else well
        for inlet, well in zip(inlets, wells, strict=True)
    ]


def _iter_well_rows(export: PlateExport) -> Iterator[list[str]]:
    """Yield the rows of wells, padded. Instruments drop trailing empty cells, and append settings and summaries."""
    table, column_count = export.table, len(export.table.header)
    header = [*table.preview_rows[table.data_start_index - 1]] if export.format.has_group_row else [*table.header]
    is_other_table, skipped_count = False, 0
    for raw_row in table.body.iter_rows(table):
        row = [*map(clean_cell, raw_row), *[""] * (column_count - len(raw_row))]
        target, value = row[export.target_index], row[export.value_indices[0]]
        if header[export.sample_index] in row and header[export.target_index] in row:
            is_other_table = trim_row(row) != trim_row(header)  # Concatenation repeats the header.
        elif is_other_table:
            skipped_count += any(row)
        elif target or value:
            is_short = len(trim_row(row)) <= export.value_indices[0]
            if is_short and export.format.required_columns and re.fullmatch(r"(?i)slope|y-intercept|r\W?2", row[0]):
                continue
            is_truncated = len(raw_row) <= export.value_indices[0] and not export.format.required_columns
            if is_truncated or any(row[column_count:]):
                raise build_row_length_error(table.name, raw_row, column_count)
            yield row
    if skipped_count:
        warn(f"{table.name}: skipped {format_count(skipped_count, 'row')} below a second header with other columns.")


def _assign_roles(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[WellRole]:
    matchers = [
        (index, compile_column_pattern(cell_pattern).fullmatch, role)
        for column_pattern, cell_pattern, role in _ROLES
        for index in find_column_indices(header, column_pattern)
    ]
    return [next((role for index, matches, role in matchers if matches(row[index])), "sample") for row in rows]


def _qualify_names(names: Sequence[str], qualifiers: Sequence[str], roles: Sequence[WellRole]) -> list[str]:
    """Append the qualifier to each sample name that occurs with several, such as the dilutions of one sample."""
    pairs = list(zip(names, qualifiers, strict=True))
    counts = Counter(name for name, _ in {pair for pair, role in zip(pairs, roles, strict=True) if role == "sample"})
    return [f"{name} ({qualifier})" if name and qualifier and counts[name] > 1 else name for name, qualifier in pairs]
