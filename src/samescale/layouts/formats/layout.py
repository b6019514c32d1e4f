"""The format-independent `Layout`, and the checks and sorting that build one from parsed probes."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from math import isqrt, prod
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from samescale.errors import FormatError, LayoutError
from samescale.messages import format_count, format_list
from samescale.runtime.arrays import BoolArray, IntArray
from samescale.runtime.io.limits import MAX_CELLS, MAX_PROBES, check_limit
from samescale.runtime.warning_log import add_remark

type ChipShape = tuple[int, int]  # (columns, rows)

logger = logging.getLogger("samescale")

LIBRARY_NAME_PATTERN = re.compile(r"(?P<stem>[^.].*)\.(pgf|clf|mps)(\.gz)?", re.IGNORECASE)
_COMPLEMENTS = np.full(256, -1, np.int16)
_COMPLEMENTS[list(b"acgt")] = list(b"tgca")
_LOWERCASE_BIT = 0x20


@dataclass(frozen=True, eq=False)
class Layout:
    """A chip's probesets, sorted by name, each with at least one probe.

    A cell is numbered x + columns * y, from 0. Probeset i has the probes starts[i] to starts[i + 1],
    in probe order. A cell that belongs to two probesets is two probes.
    """

    name: str  # The layout file's name, without its directory.
    columns: int
    rows: int
    probesets: tuple[str, ...]
    starts: IntArray  # (probesets + 1,), int64
    pm: IntArray  # (probes,), int32
    mm: IntArray | None  # (probes,), int32, -1 for a probe without a mismatch; None if no probe has one
    summarization_level: str | None = None  # Set by the formats that have several levels.
    exclusions: tuple[str, ...] = ()  # Descriptions of the units and probesets that were not read.
    controls: tuple[str, ...] = ()  # The probesets that the file itself marks as controls.


class Probes(NamedTuple):
    probeset_indices: IntArray
    pm: IntArray
    mm: IntArray | None = None  # -1 for a probe without a mismatch

    @classmethod
    def from_cells(
        cls, indices: IntArray, atoms: IntArray, cells: IntArray, is_pm: BoolArray, is_mm: BoolArray
    ) -> Self:
        """Pair each atom's PM and MM `cells`, sorted by their probeset `indices` and by 32-bit atom."""
        keys = (indices.astype(np.int64) << 32) + atoms.astype(np.int64)
        order = np.argsort(keys, kind="stable")
        pm, mm = order[is_pm[order]], order[is_mm[order]]
        pm_keys, mm_keys = keys[pm], keys[mm]
        # An atom normally has one PM. Where it has several, its k-th PM goes with its k-th MM.
        mm_indices = np.searchsorted(mm_keys, pm_keys) + np.arange(len(pm)) - np.searchsorted(pm_keys, pm_keys)
        is_paired = mm_indices < np.searchsorted(mm_keys, pm_keys, side="right")
        mm_cells = np.full(len(pm), -1, np.int64)
        mm_cells[is_paired] = cells[mm[mm_indices[is_paired]]]
        return cls(indices[pm], cells[pm], mm_cells)


@dataclass(frozen=True)
class LayoutSource:
    """A layout file or its archive, and the shape of the arrays that it must fit, if known."""

    path: Path
    array_shape: ChipShape | None = None

    def check_limit(self, count: int, limit: int, unit: str) -> None:
        check_limit(str(self.path), count, limit, unit)

    def build_mismatch_error(self, required_size: str) -> LayoutError:
        assert self.array_shape is not None
        return LayoutError(
            f"{self.path} describes a chip of {required_size} cells, but the arrays have "
            f"{_format_shape(self.array_shape)}. Give the layout of the chip that the arrays were measured on."
        )

    def check_declared_shape(self, shape: ChipShape) -> None:
        """Check the declared `shape` against `MAX_CELLS` and against `array_shape`."""
        if min(shape) < 1:
            raise build_corruption_error(self.path, f"it declares a chip of {_format_shape(shape)} cells")
        self.check_limit(prod(shape), MAX_CELLS, "cells")
        if self.array_shape is not None and self.array_shape != shape:
            raise self.build_mismatch_error(_format_shape(shape))

    def resolve_shape_from_coordinates(self, min_shape: ChipShape) -> ChipShape:
        """Return the shape of a chip whose layout gives only coordinates, which require `min_shape`."""
        self.check_limit(prod(min_shape), MAX_CELLS, "cells")
        if self.array_shape is not None and (min_shape[0] > self.array_shape[0] or min_shape[1] > self.array_shape[1]):
            raise self.build_mismatch_error(f"at least {_format_shape(min_shape)}")
        return self.array_shape or min_shape

    def resolve_shape_from_cell_count(self, cell_count: int) -> ChipShape:
        """Return the shape of a chip whose layout gives only cell indices, all below `cell_count`."""
        self.check_limit(cell_count, MAX_CELLS, "cells")
        side = isqrt(max(cell_count, 1) - 1) + 1
        if self.array_shape is not None and cell_count > prod(self.array_shape):
            raise self.build_mismatch_error(f"at least {cell_count:,} (about {side} x {side})")
        return self.array_shape or (side, side)

    def compute_cell_indices(self, x: IntArray, y: IntArray, shape: ChipShape) -> IntArray:
        """Return the indices of the cells (`x`, `y`), all of which must be within `shape`."""
        is_outside = (x < 0) | (x >= shape[0]) | (y < 0) | (y >= shape[1])
        if is_outside.any():
            cell = f"({x[is_outside][0]}, {y[is_outside][0]})"
            raise build_corruption_error(self.path, f"cell {cell} lies outside its {_format_shape(shape)} chip")
        return x.astype(np.int64) + shape[0] * y.astype(np.int64)

    def assemble_layout(
        self, shape: ChipShape, names: Sequence[str], probes: Probes, exclusions: Sequence[str] = ()
    ) -> Layout:
        """Sort `probes` into the probesets `names`. Equal names are merged."""
        probeset_indices, pm, mm = probes
        self.check_limit(len(pm), MAX_PROBES, "probes")
        if len(pm) == 0:
            raise FormatError(f"{self.path} describes no expression probesets. Give the layout of an expression chip.")
        cell_count = prod(shape)
        if pm.min() < 0 or pm.max() >= cell_count or (mm is not None and (mm.min() < -1 or mm.max() >= cell_count)):
            raise build_corruption_error(self.path, f"some cells lie outside its {_format_shape(shape)} chip")

        used_indices = np.flatnonzero(np.bincount(probeset_indices, minlength=len(names)))
        used_names = [names[index] for index in used_indices.tolist()]
        probesets = tuple(sorted(set(used_names)))
        if not probesets[0] or not "".join(probesets).isprintable():
            raise build_corruption_error(self.path, "a probeset's name is empty or is not text")
        rank_by_name = {name: rank for rank, name in enumerate(probesets)}
        if empty_names := [name for name in names if name not in rank_by_name]:
            count = format_count(len(empty_names), "probeset")
            exclusions = [*exclusions, f"{count} without PM probes ({format_list(empty_names, 5)})"]

        ranks = np.zeros(len(names), np.int64)
        ranks[used_indices] = [rank_by_name[name] for name in used_names]
        probe_ranks = ranks[probeset_indices]
        order = np.argsort(probe_ranks, kind="stable")
        starts = np.concatenate([[0], np.cumsum(np.bincount(probe_ranks))]).astype(np.int64)
        pm = pm[order].astype(np.int32)
        mm = None if mm is None or mm.max() < 0 else mm[order].astype(np.int32)
        return Layout(self.path.name, shape[0], shape[1], probesets, starts, pm, mm, exclusions=tuple(exclusions))

    def check_unit_types(self, unit_count: int, expression_count: int) -> list[str]:
        """Reject a chip whose units are mostly not for expression. Otherwise return the exclusions."""
        other_count = unit_count - expression_count
        if other_count > expression_count:
            raise FormatError(
                f"{self.path} is the CDF of a genotyping, resequencing or tag chip: {other_count:,} of its "
                f"{unit_count:,} units do not measure expression. samescale reads expression chips only."
            )
        return [f"{format_count(other_count, 'unit')} not for expression"] if other_count else []


def is_perfect_match(probe_bases: IntArray, target_bases: IntArray) -> BoolArray:
    """Return whether each CDF cell's probe base complements its target base. Bases are ASCII codes."""
    return _COMPLEMENTS[probe_bases | _LOWERCASE_BIT] == (target_bases | _LOWERCASE_BIT)


def build_corruption_error(path: Path, reason: str) -> FormatError:
    return FormatError(f"{path} is corrupt or truncated: {reason}. Copy or download it again.")


def build_format_error(path: Path, file_description: str) -> FormatError:
    return FormatError(
        f"{path} is not a chip layout: it is {file_description}. "
        "Give a CDF, a PGF with its CLF, a Bioconductor cdf or pd package, or a probe table."
    )


def log_layout_messages(layout: Layout) -> None:
    """Log the layout's summarization level, and warn of its exclusions."""
    if layout.summarization_level:
        logger.info(f"{layout.name} is used at {layout.summarization_level}.")
    for exclusion in layout.exclusions:
        add_remark(f"{layout.name}: excluded {exclusion}.")


def list_library_paths(directory: Path) -> list[Path]:
    """Return the files in `directory` that have a PGF, CLF or MPS extension."""
    return sorted(path for path in directory.iterdir() if LIBRARY_NAME_PATTERN.fullmatch(path.name) and path.is_file())


def _format_shape(shape: ChipShape) -> str:
    return f"{shape[0]} x {shape[1]}"
