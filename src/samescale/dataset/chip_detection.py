"""Detects the chip type of a study's arrays, and loads its layout."""

import re
from collections.abc import Sequence
from pathlib import Path

from samescale.errors import FormatError, StudyError
from samescale.layouts.formats.layout import Layout
from samescale.layouts.lookup import find_layout, load_layout
from samescale.messages import Hint, Message, Option, format_count, format_list, join_messages
from samescale.runtime.io.cel import CelHeader
from samescale.runtime.io.cel.files import CelSource, try_read_header
from samescale.runtime.runner import Runner
from samescale.runtime.samples.design import Chip, describe_chip, get_chip_key

_GENOTYPING_CHIP_TYPE = re.compile(
    r"(?i)Mapping\d+K|GenomeWideSNP|GenomeWideEx|CytoScan|Cytogenetics|Axiom|DMET|OncoScan|PharmacoScan"
    r"|Centurion|MOUSEDIV|ax13339"
)


def check_single_chip_type(cels: Sequence[CelSource], runner: Runner) -> None:
    """Raise an error if the arrays mix chip types or are all unreadable, listing every problem."""
    headers = runner.map(try_read_header, cels, chunk_size=16)
    groups = _group_by_chip([(cel, header) for cel, header in zip(cels, headers, strict=True) if header]).items()
    if len(groups) == 1:
        return
    lines = [f"{chip}: {format_count(len(files), 'array')} ({format_list(files, 10)})" for chip, files in groups]
    lines += filter(None, runner.map(_find_read_error, cels, "Reading arrays"))
    if groups:
        hint = Hint(t"Select one with {Option('only_chip')}.")
        summary = Message("The arrays are of several chips, which cannot be mixed.", hint)
        raise StudyError(join_messages("\n  ", [summary, *lines]))
    raise FormatError(join_messages("\n  ", ["No file could be read:", *lines]))


def detect_chip(cels: Sequence[CelSource], layout_file: Path | None, runner: Runner, *, mismatches: bool) -> Chip:
    """Return the chip of the first array that names one, with its layout. The others are checked when read."""
    representative = None
    for cel in sorted(cels, key=lambda cel: cel.name):
        if header := try_read_header(cel):
            representative = cel, header
            if header.chip_type:
                break
    if representative is None or layout_file is None:  # Fail before any layout is downloaded.
        check_single_chip_type(cels, runner)
    assert representative is not None
    cel, header = representative
    if _GENOTYPING_CHIP_TYPE.match(header.chip_type or ""):
        raise StudyError(
            f"{cel.file.label} is a genotyping array ({header.chip_type}), which measures DNA. "
            "samescale needs expression arrays."
        )
    shape = header.columns, header.rows
    if layout_file:
        layout = load_layout(layout_file, shape)
    else:
        layout = find_layout(header.chip_type, shape, sorted({cel.file.path.parent for cel in cels}))
    return build_chip(layout, header.chip_type, mismatches=mismatches)


def build_chip(layout: Layout, chip_type: str | None, *, mismatches: bool) -> Chip:
    mm = layout.mm if mismatches else None
    shape = layout.columns, layout.rows
    return Chip(chip_type, layout.name, *shape, layout.probesets, layout.starts, layout.pm, mm, layout.controls)


def _group_by_chip(arrays: list[tuple[CelSource, CelHeader]]) -> dict[str, list[str]]:
    """Group file names by chip. An array without a chip type joins a named one of the same dimensions."""
    header_by_shape = {(header.columns, header.rows): header for _, header in arrays if header.chip_type}
    description_by_key: dict[tuple[str, int, int], str] = {}
    groups: dict[str, list[str]] = {}
    for cel, header in arrays:
        chip = header if header.chip_type else header_by_shape.get((header.columns, header.rows), header)
        key = get_chip_key(chip.chip_type or ""), chip.columns, chip.rows
        groups.setdefault(description_by_key.setdefault(key, describe_chip(chip)), []).append(cel.file.file_name)
    return groups


def _find_read_error(cel: CelSource) -> str | None:
    try:
        cel.read()
    except FormatError as error:
        return error.message
    return None
