"""A workspace with bounded memory: each sample is in a scratch file, and large matrices are in tiles."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import cast, override

import numpy as np

from samescale.dataset.probe_blocks import estimate_scratch_bytes_per_sample
from samescale.dataset.records import FileRecord, LookupMatrix, SampleCache
from samescale.runtime import block_matrix
from samescale.runtime.arrays import split_range
from samescale.runtime.block_matrix import BlockMatrix
from samescale.runtime.io.scratch import check_scratch_space
from samescale.runtime.samples import workspace
from samescale.runtime.samples.design import Design, ProbeSelection
from samescale.runtime.samples.store import SampleRecord, SampleStore
from samescale.runtime.samples.workspace import RecordFactory, SampleFunction, Workspace, apply_to_record
from samescale.storage.disk_matrix import DiskMatrix, Tile, write_tile

MAX_CACHED_SAMPLE_BYTES = 3 * 2**26  # 200 MB
_MAX_IN_MEMORY_VALUES = 3 * 2**22  # 100 MB. Larger expression matrices are written to disk.


class DiskWorkspace(Workspace):
    """Its stores consist of `FileRecord`s."""

    @override
    def prepare_records(self, design: Design, sample_count: int) -> RecordFactory:
        check_scratch_space(self.directory, sample_count * estimate_scratch_bytes_per_sample(design, sample_count))
        return partial(FileRecord.write, self.directory)

    @override
    def cache_if_small(self, store: SampleStore) -> SampleStore:
        records = cast(Sequence[FileRecord], store.records)
        if records[0].cache or sum(record.path.stat().st_size for record in records) > MAX_CACHED_SAMPLE_BYTES:
            return store
        cache = SampleCache(records)
        cached_records = (replace(record, cache=cache, cache_index=index) for index, record in enumerate(records))
        return SampleStore(store.design, tuple(cached_records))

    @override
    def build_sample_matrix(
        self, compute_column: SampleFunction, store: SampleStore, row_count: int, progress_label: str
    ) -> DiskMatrix:
        write_batch = partial(_write_batch, compute_column, self.directory)
        tiles = self.runner.map(write_batch, split_sample_batches(store, row_count), progress_label)
        return DiskMatrix.from_tiles(list(tiles))

    @override
    def build_lookup_matrix(
        self, build_table: SampleFunction, store: SampleStore, selection: ProbeSelection
    ) -> BlockMatrix:
        """A cached study stays in memory: as values or, where many values repeat, as its samples' lookup tables."""
        records = cast(Sequence[FileRecord], store.records)
        value_count = len(store) * len(selection.features)
        unique_value_count = sum(record.unique_value_count for record in records)
        cache = records[0].cache
        if cache and value_count <= min(_MAX_IN_MEMORY_VALUES, 2 * unique_value_count):
            return Workspace(self.runner, self.directory).build_lookup_matrix(build_table, store, selection)
        if cache and unique_value_count <= _MAX_IN_MEMORY_VALUES:
            read_table = partial(apply_to_record, build_table)
            tables = self.runner.map(read_table, records, workspace.EXPRESSION_PROGRESS_LABEL, 32)
            return LookupMatrix.from_tables(cache, records, tables, selection.features)
        return super().build_lookup_matrix(build_table, store, selection)


def split_sample_batches(store: SampleStore, row_count: int) -> list[tuple[int, Sequence[SampleRecord]]]:
    """Split `store` into batches whose columns of `row_count` values fit in a block, each with its first index."""
    batch_size = min(block_matrix.MAX_BLOCK_VALUES // row_count, max(2, len(store) // 16))
    return [(span.start, store.records[span.start : span.stop]) for span in split_range(len(store), batch_size)]


def _write_batch(compute_column: SampleFunction, directory: Path, batch: tuple[int, Sequence[SampleRecord]]) -> Tile:
    start, records = batch
    return write_tile(directory, np.array([compute_column(record.read()) for record in records]).T, 0, start)
