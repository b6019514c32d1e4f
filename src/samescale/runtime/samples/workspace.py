"""Where a long computation runs, and where it stores samples and expression matrices."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self, Unpack

import numpy as np

from samescale.runtime import extensions
from samescale.runtime.arrays import FloatArray
from samescale.runtime.block_matrix import BlockMatrix, MemoryMatrix
from samescale.runtime.io.scratch import ScratchDirectory, open_scratch_directory
from samescale.runtime.runner import IS_WEBASSEMBLY, Resources, Runner, open_runner
from samescale.runtime.samples.design import Design, ProbeSelection
from samescale.runtime.samples.fingerprints import Fingerprints
from samescale.runtime.samples.sample import Sample
from samescale.runtime.samples.store import MemoryRecord, SampleRecord, SampleStore

type RecordFactory = Callable[[Sample, float, Fingerprints], SampleRecord]  # The float is the coherence.
type SampleFunction = Callable[[Sample], FloatArray]

EXPRESSION_PROGRESS_LABEL = "Summarising samples"


@dataclass(frozen=True)
class Workspace:
    """Stores everything in memory. `dataset.disk_workspace.DiskWorkspace` bounds the memory with files."""

    runner: Runner
    directory: Path

    @contextmanager
    def open_temporary(self) -> Iterator[Self]:
        """Yield a workspace with the same runner, and a directory that is removed afterwards."""
        with ScratchDirectory(self.directory) as scratch:
            try:
                yield replace(self, directory=scratch.path)
            except BaseException:
                self.runner.cancel_and_wait()
                raise

    def prepare_records(self, design: Design, sample_count: int) -> RecordFactory:
        """Return a picklable function that stores one of `sample_count` samples."""
        return _create_memory_record

    def cache_if_small(self, store: SampleStore) -> SampleStore:
        """Return `store` with its samples in memory if they fit, for work that reads each many times."""
        return store

    def build_sample_matrix(
        self, compute_column: SampleFunction, store: SampleStore, row_count: int, progress_label: str
    ) -> BlockMatrix:
        """Return the (row_count, samples) matrix with the column `compute_column(sample)` for each sample."""
        columns = self.runner.map(partial(apply_to_record, compute_column), store.records, progress_label, 32)
        values = np.empty((len(store), row_count))
        for index, column in enumerate(columns):
            values[index] = column
        return MemoryMatrix.from_columns(values)

    def build_lookup_matrix(
        self, build_table: SampleFunction, store: SampleStore, selection: ProbeSelection
    ) -> BlockMatrix:
        """Return the (features, samples) matrix in which `build_table(sample)` replaces each unique value."""
        compute_column = partial(look_up_column, build_table, selection)
        return self.build_sample_matrix(compute_column, store, len(selection.features), EXPRESSION_PROGRESS_LABEL)


@contextmanager
def open_workspace(**resources: Unpack[Resources]) -> Iterator[Workspace]:
    workspace_type = Workspace if IS_WEBASSEMBLY else extensions.DiskWorkspace
    with open_scratch_directory(resources.get("scratch")) as directory, open_runner(**resources) as runner:
        yield workspace_type(runner, directory)


def apply_to_record[Result](function: Callable[[Sample], Result], record: SampleRecord) -> Result:
    return function(record.read())


def look_up_column(build_table: SampleFunction, selection: ProbeSelection, sample: Sample) -> FloatArray:
    return build_table(sample).take(selection.take_probes(sample.inverse_indices))


def _create_memory_record(sample: Sample, coherence: float, fingerprints: Fingerprints) -> MemoryRecord:
    return MemoryRecord(sample.name, sample.scan_date, coherence, fingerprints, sample)
