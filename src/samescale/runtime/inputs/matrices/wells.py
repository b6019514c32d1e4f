"""Combining qPCR wells to a matrix: control wells, the vendors' codes for "not detected", and replicates."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from statistics import fmean, median_low
from typing import Literal, NamedTuple

import numpy as np

from samescale.errors import FormatError
from samescale.messages import Hint, Message, Option, format_list
from samescale.runtime.inputs.matrices.alignment import IdColumn, select_best_id_column
from samescale.runtime.inputs.matrices.matrix import ExpressionMatrix, StoredValues
from samescale.runtime.io.limits import MAX_IN_MEMORY_CELLS, check_limit
from samescale.runtime.io.scratch import ScratchDirectory
from samescale.runtime.io.tables.numbers import MAX_CT_VALUE
from samescale.runtime.warning_log import log, warn

type WellRole = Literal["sample", "omitted", "failed", "no template", "control"]

_MAX_WELL_COUNT = 5_000_000
_MAX_CYCLE_COUNT = 100
_UNDETECTED_CODES_BY_UNITS = {"ct": (0, -1, MAX_CT_VALUE, 999), "delta-ct": (MAX_CT_VALUE, 999), "log": ()}
# Controls that were set up as ordinary samples.
_NO_TEMPLATE_NAME = re.compile(
    r"(?i)(.*[-_ .])?(ntc|no.?template(.?control)?)([-_ .].*|[0-9]*)|(d*h2o|water)[-_ .]?[0-9]*"
)
_OTHER_CONTROL_NAME = re.compile(r"(?i)(blank|nrt|no.?rt|-.?rt|rt.?-)[-_ .]?[0-9]*")
_LAYOUT_COLUMN_NAME = re.compile(r"(?i)(rep(licate)?|well|plate|run|pos(ition)?)[ _.]?(id|no|number|position)?")


@dataclass(frozen=True)
class ReplicateParameters:
    """Two wells agree within a tolerance in cycles, which grows linearly between two Ct values.

    A late well started from a few molecules, so Poisson sampling alone separates its replicates.
    """

    ct_values: tuple[float, float] = (30, 35)
    tolerances: tuple[float, float] = (1, 3)
    min_concordant_fraction: float = 2 / 3
    # So many detected wells give their own tolerance, within `tolerances`. Nanolitre chambers scatter more widely.
    min_well_count_for_scatter: int = 8
    max_deviation_in_mads: float = 4.5  # Three standard deviations of a normal distribution.


PARAMETERS = ReplicateParameters()


class Well(NamedTuple):
    """One reaction. A multiplex well has one for each target."""

    plate: str
    sample: str
    target: str
    value: float  # NaN if missing.
    position: str = ""
    role: WellRole = "sample"


def combine_table_wells(matrix: ExpressionMatrix, features: Collection[str] | None) -> ExpressionMatrix:
    """Combine a wide table, in which repeated ids and sample names are replicates. `features` select its id column."""
    check_limit(matrix.name, math.prod(matrix.values.shape), _MAX_WELL_COUNT, "wells")
    is_layout_name = _LAYOUT_COLUMN_NAME.fullmatch
    id_columns = [column for column in matrix.id_columns if not is_layout_name(column.name)] or matrix.id_columns
    ids = select_best_id_column(id_columns, features).ids
    for column in id_columns:
        if len(set(zip(ids, column.ids, strict=True))) > len(set(ids)) and all(ids):
            raise FormatError(
                f'{matrix.name} repeats a target in rows that differ in the column "{column.name}".',
                'Name that column "Sample" if it identifies samples, or "Replicate" if the rows are replicates.',
            )
    row_labels = matrix.annotations  # For a table with samples in rows, its text columns.
    if row_labels and len(row_labels.rows) == len(matrix.samples):
        for index, name in enumerate(row_labels.header):
            pair_count = len(set(zip(matrix.samples, row_labels.get_column(index), strict=True)))
            if name and not is_layout_name(name) and pair_count > len(set(matrix.samples)):
                raise FormatError(
                    f'{matrix.name} repeats a sample in rows that differ in the column "{name}".',
                    'Name that column "Target" if it holds genes, or "Replicate" if the rows are replicates. Otherwise '
                    "give each sample its own name.",
                )
    rows = [(row, target) for row, target in enumerate(_strip_replicate_suffixes(ids)) if not is_layout_name(target)]
    wells, has_several_samples = list[Well](), len(set(matrix.samples)) > 1
    for index, sample in enumerate(_strip_replicate_suffixes(matrix.samples)):
        if sample not in matrix.non_sample_columns and not (has_several_samples and is_layout_name(sample)):
            values = matrix.values.read(index).tolist()
            if not sample:
                raise FormatError(f"Sample {index + 1} of {matrix.name} has no name. Name it or remove it.")
            wells += (Well(matrix.name, sample, target, values[row]) for row, target in rows)
    combined = combine_wells(matrix.name, wells, matrix.units, matrix.scratch, matrix.parse_errors)
    combined = replace(combined, are_features_inferred=matrix.are_features_inferred)
    return replace(combined, annotations=matrix.annotations, samples_not_in_sheet=matrix.samples_not_in_sheet)


def _strip_replicate_suffixes(names: Sequence[str]) -> list[str]:
    """Give one name to "a Ct1" and "a Ct2"; and to "a", "a.1" and "a.2", which pandas and R make of a repeated name."""
    unique_names = set(names)
    stems = (re.sub(r"\.[1-9]$", "", name) for name in names)
    return [
        stem if {stem, f"{stem}.1"} <= unique_names else re.sub(r"[ ._]+C[tq][ ._]?[0-9]$", "", name)
        for name, stem in zip(names, stems, strict=True)
    ]


def combine_wells(
    name: str, wells: Sequence[Well], units: str, scratch: ScratchDirectory, parse_errors: Mapping[str, str]
) -> ExpressionMatrix:
    """Return one value for each sample and target, with each sample's note and withholding reason."""
    check_limit(name, len(wells), _MAX_WELL_COUNT, "wells")
    normalized_wells = list(_normalize_wells(wells, units))
    wells_by_sample: dict[str, dict[str, list[Well]]] = defaultdict(lambda: defaultdict(list))
    sample_wells = [
        well for well in normalized_wells if well.role in ("sample", "failed") and well.sample and well.target
    ]
    for well in sample_wells:
        wells_by_sample[well.sample][well.target].append(well)
    _report_unused_wells(name, normalized_wells, wells_by_sample)
    if not wells_by_sample:
        raise FormatError(f"{name} has no well with both a sample name and a target, apart from controls.")
    targets = tuple(dict.fromkeys(well.target for well in sample_wells))
    check_limit(name, len(wells_by_sample) * len(targets), MAX_IN_MEMORY_CELLS, "pairs of a sample and a target")
    index_by_target = {target: index for index, target in enumerate(targets)}
    reason_by_plate = _find_contaminated_plates(normalized_wells) if units != "log" else {}
    values, notes, withholding_reasons = np.full((len(wells_by_sample), len(targets)), np.nan), {}, {}
    for row, (sample, wells_by_target) in zip(values, wells_by_sample.items(), strict=True):
        findings, conflicts = [], []
        for target, replicates in wells_by_target.items():
            row[index_by_target[target]], finding = _combine_replicates(replicates)
            findings += [f"For {target}, {finding}."] if finding else []
            conflicts += [target] if finding and _has_discordant_plates(replicates) else []
        plates = sorted({well.plate for replicates in wells_by_target.values() for well in replicates})
        reasons = [reason_by_plate[plate] for plate in plates if plate in reason_by_plate]
        if conflicts:
            reasons.append(
                f"The sample name is on several plates ({format_list(plates, 5)}), whose values of "
                f"{format_list(conflicts, 5)} disagree, so it may denote different samples."
            )
        if findings:
            notes[sample] = " ".join(findings)
        if reasons:
            withholding_reasons[sample] = " ".join(reasons)
    samples, stored = tuple(wells_by_sample), StoredValues.write(scratch.path, [values])
    errors = {sample: error for sample, error in parse_errors.items() if sample in wells_by_sample}
    for sample in compress(samples, np.isnan(values).all(1)):
        errors.setdefault(sample, f"{sample} has no value for any target. {notes.get(sample, '')}".rstrip())
    for well in sample_wells if units == "ct" else ():
        if well.value < 0 or well.value > _MAX_CYCLE_COUNT:
            errors[well.sample] = Message(
                f"{well.plate} has {well.value:g} for {well.target} in {well.sample}, which is not a Ct value.",
                Hint(t"Give the raw Ct values. For a study or a signature of ΔCt, use {Option('units', 'delta-ct')}."),
            )
    matrix = ExpressionMatrix(name, samples, stored, scratch, None, [IdColumn("", targets)], errors)
    matrix = replace(matrix, value_type="cycles" if units == "ct" else "normalized", units=units)
    return replace(matrix, wells=wells, notes=notes, withholding_reasons=withholding_reasons)


def _normalize_wells(wells: Iterable[Well], units: str) -> Iterator[Well]:
    """Yield the wells with one code for "not detected", and with controls identified by name.

    A target takes its first spelling, since operators type it for each plate, in any letter case.
    """
    target_by_key: dict[str, str] = {}
    for well in wells:
        if (target := target_by_key.setdefault(well.target.casefold(), well.target)) != well.target:
            well = well._replace(target=target)
        if well.value in _UNDETECTED_CODES_BY_UNITS[units]:
            # A gene that was not detected has no ΔCt. Fluidigm also marks such a chamber as failed.
            role = "sample" if well.role == "failed" else well.role
            well = well._replace(value=MAX_CT_VALUE if units == "ct" else math.nan, role=role)
        if well.role in ("sample", "failed") and _NO_TEMPLATE_NAME.fullmatch(well.sample):
            well = well._replace(role="no template" if well.role == "sample" else "control")
        elif well.role in ("sample", "failed") and _OTHER_CONTROL_NAME.fullmatch(well.sample):
            well = well._replace(role="control")
        yield well


def _report_unused_wells(name: str, wells: Sequence[Well], samples: Collection[str]) -> None:
    if control_count := sum(well.role in ("no template", "control") for well in wells):
        log.info("%s: %d wells are controls or standards.", name, control_count)
    omitted_samples = dict.fromkeys(well.sample for well in wells if well.role == "omitted" and well.sample)
    if omitted := [sample for sample in omitted_samples if sample not in samples]:
        warn(f"{name}: left out {format_list(omitted)}, because all of their wells are marked as omitted.")
    amplified = (well for well in wells if well.role == "sample" and well.value < MAX_CT_VALUE)
    if unnamed := [well for well in amplified if not (well.sample and well.target)]:
        warn(f"{name}: left out wells that amplified but lack a sample name or a target: {_format_wells(unnamed)}.")


def _find_contaminated_plates(wells: Iterable[Well]) -> dict[str, str]:
    """Return a withholding reason for each plate on which a no-template control amplified."""
    findings_by_plate = defaultdict(list)
    for well in wells:
        if well.role == "no template" and well.value < MAX_CT_VALUE:
            findings_by_plate[well.plate].append(f"{well.target or 'a target'} in {_format_wells([well])}")
    return {
        plate: f"A no-template control amplified on {plate}, so the plate may be contaminated: {format_list(items, 5)}."
        for plate, items in findings_by_plate.items()
    }


def _combine_replicates(wells: Sequence[Well]) -> tuple[float, str]:
    """Return the mean of the wells that agree with the median well, or NaN; and a clause on the other wells."""
    if len(wells) == 1 and wells[0].role == "sample":
        return wells[0].value, ""
    failed = [well for well in wells if well.role == "failed"]
    findings = [f"the quality check excludes {_format_wells(failed)}"] if failed else []
    usable = [well for well in wells if well.role == "sample" and not math.isnan(well.value)]
    if not usable:
        return math.nan, "".join(findings)
    median = median_low(well.value for well in usable)
    deviations = [abs(well.value - median) for well in usable if well.value < MAX_CT_VALUE]
    has_scatter = len(deviations) >= PARAMETERS.min_well_count_for_scatter
    scatter = PARAMETERS.max_deviation_in_mads * median_low(deviations) if has_scatter else 0
    concordant = [well.value for well in usable if _are_concordant(well.value, median, scatter)]
    if len(concordant) < PARAMETERS.min_concordant_fraction * len(usable):
        return math.nan, "; ".join(
            [*findings, f"the replicates disagree, so there is no value: {_format_wells(usable)}"]
        )
    if discordant := [well for well in usable if not _are_concordant(well.value, median, scatter)]:
        findings.append(f"the value excludes {_format_wells(discordant)}, which the other replicates contradict")
    # MAX_CT_VALUE is a bound and not a measurement, so it never enters a mean.
    detected = [value for value in concordant if value != MAX_CT_VALUE]
    return fmean(detected) if 2 * len(detected) >= len(concordant) else MAX_CT_VALUE, "; ".join(findings)


def _are_concordant(first: float, second: float, scatter: float = 0) -> bool:
    low, high = sorted((min(first, MAX_CT_VALUE), min(second, MAX_CT_VALUE)))
    difference = round(high - low, 9)  # 25.1 - 24.1 exceeds 1 in floating point.
    if difference <= max(PARAMETERS.tolerances[0], min(scatter, PARAMETERS.tolerances[1])):
        return True
    return bool(difference <= np.interp(low, PARAMETERS.ct_values, PARAMETERS.tolerances))


def _has_discordant_plates(wells: Sequence[Well]) -> bool:
    plates = {well.plate for well in wells}
    values = (_combine_replicates([well for well in wells if well.plate == plate])[0] for plate in plates)
    observed = [value for value in values if not math.isnan(value)]
    return len(observed) > 1 and not _are_concordant(min(observed), max(observed))


def _format_wells(wells: Iterable[Well]) -> str:
    def format_well(well: Well) -> str:
        is_detected = well.value != MAX_CT_VALUE and not math.isnan(well.value)
        name = f"well {well.position}" if well.position else "a well"
        return f"{name} ({well.value:.2f})" if is_detected else f"{name} (not detected)"

    return format_list(map(format_well, wells), 5)
