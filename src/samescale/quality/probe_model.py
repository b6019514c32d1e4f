"""The robust probe-level model of affyPLM, and the box plots of its standard errors (NUSE) and expression (RLE)."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from samescale.dataset.probe_blocks import ProbeBlocks, split_probeset_ranges
from samescale.preprocessing.rma import compute_corrected_quantiles
from samescale.runtime.arrays import BoolArray, FloatArray, IntArray, split_range, subsample_evenly
from samescale.runtime.block_matrix import BlockMatrix
from samescale.runtime.samples.design import group_probesets_by_size
from samescale.runtime.samples.store import SampleStore
from samescale.runtime.samples.workspace import Workspace
from samescale.runtime.scales.rma import normalize_unique_values
from samescale.runtime.scales.summarization import compute_row_medians
from samescale.storage.disk_matrix import DiskMatrix, Tile, write_tile

BOX_PLOT_QUANTILES = 0.05, 0.25, 0.5, 0.75, 0.95
_FEATURE_SUBSAMPLE_SIZE = 2000  # Evenly spaced features, for the principal components and the duplicate search.
_BATCH_VALUE_COUNT = 2**16


def fit_probe_model(store: SampleStore, workspace: Workspace) -> tuple[DiskMatrix, DiskMatrix]:
    """Return expression and NUSE, each (probesets, arrays), after RMA's background and normalisation."""
    design = store.design
    tables = [partial(normalize_unique_values, compute_corrected_quantiles(store, workspace.runner))] * len(store)
    with workspace.open_temporary() as temporary:
        blocks = ProbeBlocks.open(store.records, tables, design.full_selection.probes, temporary)
        task = partial(_fit_block, blocks, design.starts, workspace.directory)
        tiles = list(workspace.runner.map(task, split_probeset_ranges(design.starts, len(store)), "Fitting probes"))
    return DiskMatrix.from_tiles([pair[0] for pair in tiles]), DiskMatrix.from_tiles([pair[1] for pair in tiles])


def fit_probesets(values: FloatArray) -> tuple[FloatArray, FloatArray]:
    """For log2 `values` (probesets, probes, arrays), return expression and its relative error, (probesets, arrays).

    Each probeset is a table whose rows are the shorter of its two axes, since the fit solves for the rows.
    """
    from samescale.quality.probe_model_kernel import fit_two_way_tables

    _, probe_count, array_count = values.shape
    rows_are_probes = probe_count <= array_count
    tables = np.array(values if rows_are_probes else values.transpose(0, 2, 1), order="C")
    table_count, row_count, column_count = tables.shape
    row_effects, column_effects = np.zeros((table_count, row_count)), np.zeros((table_count, column_count))
    weights, normal_matrices = np.empty_like(tables), np.empty((table_count, row_count, row_count))
    fit_two_way_tables(tables, row_effects, column_effects, weights, normal_matrices)

    weight_totals = weights.sum(1)
    normalized_weights = weights / weight_totals[:, None]
    # The covariance of the row effects, corrected for the 1 that was added to each entry of the normal matrices.
    covariance = np.linalg.inv(normal_matrices) - 1 / row_count**2
    if rows_are_probes:
        variances = 1 / weight_totals + ((covariance @ normalized_weights) * normalized_weights).sum(1)
        return column_effects, np.sqrt(variances)
    # Here the arrays' effects sum to zero, so the mean of the probes' effects is added to them.
    contrasts = np.eye(row_count) - normalized_weights.mean(2)[:, :, None]
    variances = ((covariance @ contrasts) * contrasts).sum(1)
    variances += (1 / weight_totals).sum(1, keepdims=True) / probe_count**2
    return row_effects + column_effects.mean(1, keepdims=True), np.sqrt(variances)


def _fit_block(blocks: ProbeBlocks, starts: IntArray, directory: Path, probesets: range) -> tuple[Tile, Tile]:
    offsets = starts[probesets.start : probesets.stop + 1]
    values = blocks.read(range(offsets[0], offsets[-1])).T
    expression, errors = np.empty((2, len(probesets), values.shape[1]))
    for rows, probes in group_probesets_by_size(offsets - offsets[0], np.arange(len(values))):
        for span in split_range(len(rows), _BATCH_VALUE_COUNT // values.shape[1] // probes.shape[1]):
            batch = slice(span.start, span.stop)
            expression[rows[batch]], errors[rows[batch]] = fit_probesets(values[probes[batch]])
    errors /= compute_row_medians(errors.copy())[:, None]
    return write_tile(directory, expression, probesets.start), write_tile(directory, errors, probesets.start)


@dataclass(frozen=True, eq=False)
class BoxPlotStatistics:
    quantiles: FloatArray  # (samples, 5), at `BOX_PLOT_QUANTILES`; zeros for a sample without a value
    missing_fractions: FloatArray  # (samples,)

    @classmethod
    def from_matrix(cls, sample_matrix: DiskMatrix, workspace: Workspace) -> BoxPlotStatistics:
        """Summarize each row of `sample_matrix` (samples, features)."""
        task = partial(_summarize_samples, sample_matrix)
        table = np.vstack(list(workspace.runner.map(task, sample_matrix.get_row_ranges())))
        return cls(table[:, :-1], table[:, -1])

    def get_sample_metrics(self, prefix: str, sample_index: int) -> dict[str, float]:
        _, lower, median, upper, _ = self.quantiles[sample_index].tolist()
        return {f"{prefix}_median": median, f"{prefix}_iqr": upper - lower}


def compute_relative_log_expression(
    expression: BlockMatrix, informative: BoolArray, workspace: Workspace
) -> tuple[BoxPlotStatistics, FloatArray]:
    """Return the RLE box plots, and the RLE of a feature subsample: (samples, features), NaN where missing."""
    is_sampled = np.zeros(len(informative), bool)
    is_sampled[subsample_evenly(np.flatnonzero(informative), _FEATURE_SUBSAMPLE_SIZE)] = True
    task = partial(_centre_block, expression, informative, is_sampled, workspace.directory)
    row_ranges = [rows for rows in expression.get_row_ranges() if informative[rows.start : rows.stop].any()]
    tiles, subsamples = zip(*workspace.runner.map(task, row_ranges), strict=True)
    return BoxPlotStatistics.from_matrix(DiskMatrix.from_tiles(tiles), workspace), np.hstack(subsamples)


def _centre_block(
    expression: BlockMatrix, informative: BoolArray, is_sampled: BoolArray, directory: Path, rows: range
) -> tuple[Tile, FloatArray]:
    is_informative = informative[rows.start : rows.stop]
    values = expression.read_rows(rows)[is_informative]
    values -= (np.nanmedian(values, 1) if np.isnan(values).any() else compute_row_medians(values.copy()))[:, None]
    tile = write_tile(directory, values.T, 0, int(informative[: rows.start].sum()))
    return tile, values[is_sampled[rows.start : rows.stop][is_informative]].T


def _summarize_samples(sample_matrix: DiskMatrix, rows: range) -> FloatArray:
    """For each sample in `rows`, return its quantiles and then its fraction of missing values."""
    summaries = []
    for sorted_values in np.sort(sample_matrix.read_rows(rows)):  # Faster than np.quantile's five selections.
        observed = sorted_values[~np.isnan(sorted_values)]
        quantiles = np.quantile(observed if len(observed) else np.zeros(1), BOX_PLOT_QUANTILES, overwrite_input=True)
        summaries.append([*quantiles, 1 - len(observed) / len(sorted_values)])
    return np.array(summaries)
