"""Library sets: a PGF maps probesets to probes, a CLF maps probes to cells, and an optional MPS groups probesets."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from samescale.errors import LayoutError
from samescale.layouts.formats.layout import ChipShape, Layout, LayoutSource, Probes, build_corruption_error
from samescale.layouts.formats.library import LibraryFile, find_library_set
from samescale.layouts.formats.lines import LINE_COLUMN, check_last_line, read_lines, split_fields
from samescale.messages import format_count, format_list
from samescale.runtime.arrays import IntArray
from samescale.runtime.io.limits import MAX_PROBES

PROBESET_LEVEL = "the probeset level"
# The vendor's types of probeset, such as "control->affx" and "normgene->intron", that measure no gene of the sample.
CONTROL_TYPE_PATTERN = r"(?i)^(control|normgene|reporter|oligo_spike_in|r1_bac_spike|bac_spike|polya_spike)"


def build_grouped_layout(source: LayoutSource, shape: ChipShape, probes: pl.DataFrame, groups: pl.DataFrame) -> Layout:
    """Build a layout by joining `groups` (name, probeset) and `probes` (probeset, pm, mm). Duplicates are kept."""
    sizes = groups.join(probes.group_by("probeset").len(), on="probeset")["len"]
    source.check_limit(int(sizes.cast(pl.Int64).sum()), MAX_PROBES, "probes")
    groups = groups.with_columns(pl.col("name").fill_null("")).with_columns(rank=pl.col("name").rank("dense") - 1)
    rows = groups.drop("name").join(probes, on="probeset", maintain_order="left_right")
    names = groups.unique("rank").sort("rank")["name"].to_list()
    grouped_probes = Probes(rows["rank"].to_numpy(), rows["pm"].to_numpy(), rows["mm"].to_numpy())
    return source.assemble_layout(shape, names, grouped_probes)


def annotate_layout(layout: Layout, summarization_level: str, groups: pl.DataFrame, controls: pl.Series) -> Layout:
    """Set the level and the controls: those of `groups` (name, probeset) whose probesets are all among `controls`."""
    control_groups = groups.group_by("name").agg(pl.col("probeset").is_in(controls.implode()).all()).filter("probeset")
    control_names = tuple(sorted(set(layout.probesets) & set(control_groups["name"])))
    return replace(layout, summarization_level=summarization_level, controls=control_names)


def read_pgf_set(source: LayoutSource) -> Layout:
    """Read the set of which `source` is a file or the directory. The layout is named after the PGF."""
    pgf, clf, mps = find_library_set(source.path)
    shape = (_parse_header_integer(clf, "cols"), _parse_header_integer(clf, "rows"))
    replace(source, path=clf.path).check_declared_shape(shape)
    probesets, controls, table = _read_pgf(pgf)
    cells = _map_probes_to_cells(clf, shape, table["probe_id"].to_numpy(), pgf.path)
    types = table["type"].str.to_lowercase()
    is_pm, is_mm = (types.str.starts_with(prefix).to_numpy() for prefix in ("pm", "mm"))
    probes = Probes.from_cells(table["probeset_index"].to_numpy(), table["atom"].to_numpy(), cells, is_pm, is_mm)
    if mps is None:
        layout = LayoutSource(pgf.path).assemble_layout(shape, probesets.to_list(), probes)
        control_names = tuple(sorted(set(layout.probesets) & set(controls)))
        level = f"{PROBESET_LEVEL}, as no MPS file is beside it"
        return replace(layout, summarization_level=level, controls=control_names)

    groups = _read_mps(mps.path)
    if len(unknown_probesets := groups.filter(~pl.col("probeset").is_in(probesets.implode()))["probeset"]):
        raise LayoutError(
            f"{mps.path} lists {format_count(len(unknown_probesets), 'probeset')} that {pgf.path} lacks "
            f"({format_list(unknown_probesets, 5)}). Use the complete files of one release together."
        )
    members = pl.DataFrame({"probeset": probesets.gather(probes.probeset_indices), "pm": probes.pm, "mm": probes.mm})
    layout = build_grouped_layout(LayoutSource(pgf.path), shape, members, groups)
    return annotate_layout(layout, f"the level of {mps.path.name}", groups, controls)


def _parse_header_integer(file: LibraryFile, key: str) -> int:
    text = file.get_header_value(key).strip()
    if not (text.isdecimal() and len(text) < 10):
        raise build_corruption_error(file.path, f"its header has no valid {key}")
    return int(text)


def _read_records(path: Path) -> pl.DataFrame:
    return read_lines(path).filter(~LINE_COLUMN.str.starts_with("#") & (LINE_COLUMN.str.strip_chars() != ""))


def _read_pgf(file: LibraryFile) -> tuple[pl.Series, pl.Series, pl.DataFrame]:
    """Return the probeset ids, the control ids, and each probe's id, type, atom and probeset index."""
    is_probe = LINE_COLUMN.str.starts_with("\t\t")
    is_probeset = ~LINE_COLUMN.str.starts_with("\t")
    lines = _read_records(file.path)
    if len(lines) and not lines.select(is_probeset.first() & is_probe.last()).item():
        raise build_corruption_error(file.path, "it does not begin with a probeset and end with a probe")
    lines = lines.with_columns(probeset_index=is_probeset.cum_sum().cast(pl.Int32) - 1, atom=(~is_probe).cum_sum())
    columns, probesets = file.get_header_value("header0").split("\t"), lines.filter(is_probeset)
    ids = split_fields(file.path, probesets, columns, {"probeset_id": pl.String})["probeset_id"]
    controls = ids.clear()
    if "type" in columns:
        types = probesets["line"].str.split("\t").list.get(columns.index("type"), null_on_oob=True)
        controls = ids.filter(types.str.contains(CONTROL_TYPE_PATTERN))
    header, fields = file.get_header_value("header2").split("\t"), {"probe_id": pl.Int32, "type": pl.String}
    lines = lines.filter(is_probe)
    check_last_line(file.path, lines, header, list(fields))
    return ids, controls, split_fields(file.path, lines, header, fields)


def _map_probes_to_cells(clf: LibraryFile, shape: ChipShape, probe_ids: IntArray, pgf: Path) -> IntArray:
    """Return the cell of each of `probe_ids`: as listed, or computed if the CLF declares sequential ids."""
    fields = dict.fromkeys(("probe_id", "x", "y"), pl.Int32)
    table = split_fields(clf.path, _read_records(clf.path), clf.get_header_value("header0").split("\t"), fields)
    if table["probe_id"].is_duplicated().any():
        raise build_corruption_error(clf.path, "it lists a probe twice")
    listed_ids = table["probe_id"].to_numpy().astype(np.int64)
    listed_cells = LayoutSource(clf.path).compute_cell_indices(table["x"].to_numpy(), table["y"].to_numpy(), shape)
    cells = pl.Series(probe_ids).replace_strict(table["probe_id"], listed_cells, default=-1, return_dtype=pl.Int64)
    cell_indices = cells.to_numpy()

    first_id = _parse_header_integer(clf, "sequential") if clf.get_header_value("sequential") else 0
    cell_count = shape[0] * shape[1]
    is_on_chip = (listed_ids >= first_id) & (listed_ids < first_id + cell_count)
    # The header's `order` has had both spellings for one numbering, so only the listed cells can contradict it.
    if first_id and np.array_equal(listed_cells[is_on_chip], listed_ids[is_on_chip] - first_id):
        cell_indices = np.where(cell_indices < 0, probe_ids.astype(np.int64) - first_id, cell_indices)
    if len(unmapped_ids := probe_ids[(cell_indices < 0) | (cell_indices >= cell_count)]):
        raise LayoutError(
            f"{clf.path} gives no cell for {format_count(len(unmapped_ids), 'probe')} of {pgf} "
            f"({format_list(unmapped_ids, 5)}). Use the complete files of one release together."
        )
    return cell_indices


def _read_mps(path: Path) -> pl.DataFrame:
    """Return one row for each probeset of each group: the group's `name`, and the `probeset`."""
    lines = _read_records(path)
    header = lines["line"][0].split("\t") if len(lines) else []
    fields = dict.fromkeys(("probeset_id", "probeset_list"), pl.String)
    check_last_line(path, lines, header, list(fields))
    groups = split_fields(path, lines.slice(1), header, fields)
    members = pl.col("probeset_list").str.extract_all(r"\S+")
    return groups.select(name="probeset_id", probeset=members).explode("probeset", empty_as_null=True)
