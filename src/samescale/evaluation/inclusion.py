"""The inclusion effect: the change in a study's expression values when one sample is added."""

from dataclasses import dataclass
from functools import partial
from itertools import batched
from pathlib import Path

import numpy as np

from samescale.dataset.disk_workspace import DiskWorkspace
from samescale.runtime.arrays import FloatArray, subsample_evenly
from samescale.runtime.fitting.base import ScaleMethod
from samescale.runtime.runner import Runner
from samescale.runtime.samples.design import ProbeSelection
from samescale.runtime.samples.store import SampleStore
from samescale.runtime.samples.workspace import Workspace

_STUDY_SIZES = 3, 4, 6, 8, 11, 15, 20, 28, 40
_MAX_FEATURE_COUNT = 4000
_HISTOGRAM_BIN_COUNT = 61


@dataclass(frozen=True)
class InclusionEffect:
    """Relative changes, (with - without) / their mean, of log2 values."""

    sizes: tuple[int, ...]  # Of the study before the addition.
    iqr: tuple[float, ...]  # The changes' interquartile range at each size.
    alpha: float  # Of the least-squares fit iqr = alpha / size.
    histogram_size: int
    histogram_edges: tuple[float, ...]
    histogram_shares: tuple[float, ...]  # Of all changes, of which the edges span 98%.


def measure_inclusion_effect(
    method: ScaleMethod,
    store: SampleStore,
    core_size: int,
    repeat_count: int,
    rng: np.random.Generator,
    workspace: Workspace,
) -> InclusionEffect:
    sizes = np.array(sorted({core_size, *(size for size in _STUDY_SIZES if size < len(store))}))
    subsets = [store.subset(rng.permutation(len(store))[: size + 1]) for size in sizes for _ in range(repeat_count)]
    selection = store.design.select(subsample_evenly(np.flatnonzero(store.design.informative), _MAX_FEATURE_COUNT))
    task = partial(_compute_relative_changes, method, selection, workspace.directory)
    batches = batched(workspace.runner.map(task, subsets, "Inclusion effect"), repeat_count, strict=True)
    changes = dict(zip(sizes.tolist(), map(np.concatenate, batches), strict=True))

    iqrs = np.array([np.ptp(np.quantile(values, [0.25, 0.75])) for values in changes.values()])
    alpha = float((iqrs / sizes).sum() / (1 / sizes**2).sum())
    half_width = float(np.quantile(np.abs(changes[core_size]), 0.98)) or 0.01
    counts, edges = np.histogram(changes[core_size], _HISTOGRAM_BIN_COUNT, (-half_width, half_width))
    fractions = tuple((counts / len(changes[core_size])).tolist())
    return InclusionEffect(tuple(changes), tuple(iqrs.tolist()), alpha, core_size, tuple(edges.tolist()), fractions)


def compute_joint_expression(
    method: ScaleMethod, store: SampleStore, selection: ProbeSelection, workspace: Workspace
) -> FloatArray:
    """Preprocess the samples of `store` together, and return the (features, samples) values of `selection`."""
    with workspace.open_temporary() as temporary:
        return method.fit(store, temporary, selection)[1].read_rows(range(len(selection.features)))


def _compute_relative_changes(
    method: ScaleMethod, selection: ProbeSelection, scratch_directory: Path, store: SampleStore
) -> FloatArray:
    workspace = DiskWorkspace(Runner(), scratch_directory)
    before = compute_joint_expression(method, store.subset(range(len(store) - 1)), selection, workspace)
    after = compute_joint_expression(method, store, selection, workspace)[:, :-1]
    mean = (after + before) / 2
    return np.divide(after - before, mean, out=np.zeros_like(mean), where=mean != 0)[~np.isnan(mean)]
