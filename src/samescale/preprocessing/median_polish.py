"""Median polish of a study: its probe effects and expression."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from samescale.dataset.probe_blocks import LookupTableFactory, ProbeBlocks, split_probeset_ranges
from samescale.runtime.arrays import FloatArray, IntArray
from samescale.runtime.samples.design import ProbeSelection
from samescale.runtime.samples.store import SampleStore
from samescale.runtime.samples.workspace import Workspace
from samescale.runtime.scales.summarization import build_median_network
from samescale.storage.disk_matrix import DiskMatrix, Tile, write_tile

# Sorting networks find many medians at once, without branches. Above these sizes quickselect is faster.
MAX_NETWORK_PROBES = 48
MAX_NETWORK_ARRAYS = 200


def fit_median_polish(
    store: SampleStore, lookup_tables: Sequence[LookupTableFactory], workspace: Workspace, selection: ProbeSelection
) -> tuple[FloatArray, DiskMatrix]:
    """Return probe effects (probes,) and expression (features, samples), from each sample's log2 lookup table."""
    effects, starts, tiles = np.full(store.design.n_probes, np.nan), selection.starts, []
    with workspace.open_temporary() as temporary:
        blocks = ProbeBlocks.open(store.records, lookup_tables, selection.probes, temporary)
        task = partial(_polish_range, blocks, starts, workspace.directory)
        for block_effects, tile in workspace.runner.map(task, split_probeset_ranges(starts, len(store)), "Summarising"):
            effects[selection.probes[starts[tile.rows.start] : starts[tile.rows.stop]]] = block_effects
            tiles.append(tile)
    return effects, DiskMatrix.from_tiles(tiles)


def run_median_polish(values: FloatArray, starts: IntArray) -> tuple[FloatArray, FloatArray]:
    """Return probe effects (probes,) and expression (probesets, arrays), from log2 values (arrays, probes)."""
    from samescale.preprocessing.median_polish_kernel import polish_block

    array_count, probe_count = values.shape
    size_counts = np.bincount(np.minimum(np.diff(starts), MAX_NETWORK_PROBES + 1), minlength=MAX_NETWORK_PROBES + 1)
    networks = [build_median_network(size if size_counts[size] else 0) for size in range(MAX_NETWORK_PROBES + 1)]
    effects, expression = np.zeros(probe_count), np.zeros((len(starts) - 1, array_count))
    array_network = build_median_network(array_count if array_count <= MAX_NETWORK_ARRAYS else 0)
    network_starts = np.cumsum([0, *map(len, networks)], dtype=np.int64)
    values, starts = np.ascontiguousarray(values, np.float64), starts.astype(np.int64)
    polish_block(values, starts, array_network, np.concatenate(networks), network_starts, effects, expression)
    return effects, expression


def _polish_range(blocks: ProbeBlocks, starts: IntArray, directory: Path, probesets: range) -> tuple[FloatArray, Tile]:
    offsets = starts[probesets.start : probesets.stop + 1]
    effects, expression = run_median_polish(blocks.read(range(offsets[0], offsets[-1])), offsets - offsets[0])
    return effects, write_tile(directory, expression, probesets.start)
