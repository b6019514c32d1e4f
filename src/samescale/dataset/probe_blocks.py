"""Reads stored samples by probe block: a range of probes across all samples."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from samescale.runtime import block_matrix
from samescale.runtime.arrays import FloatArray, IntArray, split_range
from samescale.runtime.samples.design import Chip, Design
from samescale.runtime.samples.sample import Sample
from samescale.runtime.samples.store import SampleRecord
from samescale.runtime.samples.workspace import Workspace
from samescale.storage.disk_matrix import DiskMatrix, Tile, write_tile

type LookupTableFactory = Callable[[Sample], FloatArray]  # Has an entry for each unique value.
type _Table = FloatArray | Path  # A path, if the tables do not fit in memory together.

# A direct read opens every sample's files for every block. Blocks shrink as samples are added, so the cost is
# quadratic in the sample count. Beyond this many blocks, the values are first written as tiles.
MAX_DIRECT_BLOCKS = 80
_TARGET_PROBES_PER_BLOCK = 32768
_ESTIMATED_UNIQUE_COUNT = 20_000


@dataclass(frozen=True, eq=False)
class ProbeBlocks:
    """The values of `probes`, transformed by each sample's lookup table."""

    probes: IntArray
    records: Sequence[SampleRecord]
    tables: Sequence[_Table]
    tiled_matrix: DiskMatrix | None = None

    @classmethod
    def open(
        cls,
        records: Sequence[SampleRecord],
        table_factories: Sequence[LookupTableFactory],
        probes: IntArray,
        workspace: Workspace,
    ) -> ProbeBlocks:
        pairs = list(zip(records, table_factories, strict=True))
        store_table = partial(_store_table, workspace.directory, block_matrix.MAX_BLOCK_VALUES // len(pairs))
        tables, lengths = zip(*workspace.runner.map(store_table, pairs, chunk_size=16), strict=True)
        blocks = cls(probes, records, tables)
        if not _needs_tiles(len(probes), len(tables), sum(lengths) // len(tables)):
            return blocks
        batches = split_range(len(tables), 8 * block_matrix.MAX_BLOCK_VALUES // len(probes))
        tiles = workspace.runner.map(partial(blocks._write_tile, workspace.directory), batches, "Arranging probes")
        return cls(probes, (), (), DiskMatrix.from_tiles(list(tiles)))

    def read(self, rows: range) -> FloatArray:
        """Read the values of `probes[rows]`: (samples, len(rows))."""
        if self.tiled_matrix:
            return np.ascontiguousarray(self.tiled_matrix.read_rows(rows).T)
        probes = self.probes[rows.start : rows.stop]
        is_contiguous = bool((np.diff(probes) == 1).all())
        probe_indexer = slice(probes[0], probes[-1] + 1) if is_contiguous else probes
        block = np.empty((len(self.records), len(probes)))
        for values, record, table in zip(block, self.records, self.tables, strict=True):
            lookup_table = np.fromfile(table) if isinstance(table, Path) else table
            # "wrap" avoids buffering `out`.
            lookup_table.take(record.read().inverse_indices[probe_indexer], out=values, mode="wrap")
        return block

    def _write_tile(self, directory: Path, batch: range) -> Tile:
        blocks = ProbeBlocks(self.probes, self.records[batch.start : batch.stop], self.tables[batch.start : batch.stop])
        return write_tile(directory, blocks.read(range(len(self.probes))).T, 0, batch.start)


def compute_probes_per_block(sample_count: int) -> int:
    min_block_values = block_matrix.MAX_BLOCK_VALUES // 2
    block_values = min(max(_TARGET_PROBES_PER_BLOCK * sample_count, min_block_values), 16 * min_block_values)
    return max(1, block_values // sample_count)


def split_probeset_ranges(starts: IntArray, sample_count: int) -> list[range]:
    """Split the probesets into consecutive ranges of about one probe block each."""
    split_indices = np.searchsorted(starts, np.arange(0, starts[-1], compute_probes_per_block(sample_count)))
    return [range(*pair) for pair in pairwise(sorted({*split_indices.tolist(), len(starts) - 1}))]


def estimate_scratch_bytes_per_sample(design: Design, sample_count: int) -> int:
    """Estimate the bytes of inverse indices, tables, three results, mismatches and tiles."""
    unique_count = min(_ESTIMATED_UNIQUE_COUNT, design.n_probes)
    bytes_per_probe = 2 + 8 * _needs_tiles(design.n_probes, sample_count, unique_count)
    if isinstance(design, Chip) and design.mm is not None:
        bytes_per_probe += 4
    return bytes_per_probe * design.n_probes + 32 * unique_count + 24 * len(design.features)


def _needs_tiles(probe_count: int, sample_count: int, unique_count: int) -> bool:
    blocks = probe_count / compute_probes_per_block(sample_count)
    return blocks > MAX_DIRECT_BLOCKS or blocks * unique_count > 8 * probe_count


def _store_table(directory: Path, max_length: int, pair: tuple[SampleRecord, LookupTableFactory]) -> tuple[_Table, int]:
    """Return a sample's lookup table, or its path if it exceeds `max_length`, and its length."""
    record, build_table = pair
    values = build_table(record.read())
    # A copy, since a view would keep the sample's file open.
    return values.copy() if len(values) <= max_length else write_tile(directory, values[None]).path, len(values)
