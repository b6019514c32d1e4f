"""Fitting VSN to a study by least trimmed squares: each fit uses the probes with the least residuals in the last."""

import math
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from samescale.dataset.probe_blocks import ProbeBlocks, compute_probes_per_block
from samescale.errors import FitError
from samescale.messages import Option, format_count
from samescale.preprocessing.median_polish import fit_median_polish
from samescale.runtime import block_matrix
from samescale.runtime.arrays import BoolArray, FloatArray, IntArray, split_range, subsample_evenly
from samescale.runtime.fitting.base import ScaleMethod, check_units, map_samples
from samescale.runtime.fitting.quantile import get_unique_values
from samescale.runtime.runner import Runner
from samescale.runtime.samples.design import Chip, MatrixDesign, ProbeSelection
from samescale.runtime.samples.sample import Sample, encode_values
from samescale.runtime.samples.store import SampleStore
from samescale.runtime.samples.workspace import Workspace
from samescale.runtime.scales.base import find_zeros_rejection_reason
from samescale.runtime.scales.vsn import VsnScale, find_vsn_rejection_reason, fit_vsn_sample, transform_unique_values
from samescale.runtime.scales.vsn_likelihood import VsnFit, apply_arcsinh_transform, minimize_neg_log_likelihood
from samescale.storage.disk_matrix import DiskMatrix, Tile, write_tile

_BLOCK_VALUE_COUNT = 2**15  # The likelihood's temporary arrays then fit in the CPU cache.
_MIN_BLOCK_PROBE_COUNT = 128
_PILOT_PROBE_COUNT = 2000  # Approximate. It affects only the speed.

type Block = FloatArray | Tile  # Raw values (samples, probes); in a file, if the study is large.
type MaskedBlock = tuple[Block, BoolArray]  # With a mask over its probes.
type TrimmedFit = tuple[VsnFit, IntArray, FloatArray]  # With the indices of the probes that it used, and their means.


@dataclass(frozen=True)
class VsnParameters:
    """The tolerances are step sizes. Each step of a converging fit is under a tenth of the previous one."""

    max_probe_count: int = 30_000  # Of a chip.
    min_probe_count: int = 20
    stratum_count: int = 5
    trim_quantile: float = 0.9
    trimming_tolerance: float = 1e-4  # For a fit that only determines the trimming.
    pilot_tolerance: float = 0.02
    log_regime_shift: float = 12  # With this added to b, asinh equals a logarithm for all but the smallest values.


VSN = VsnParameters()


def fit_trimmed_vsn(store: SampleStore, workspace: Workspace) -> TrimmedFit:
    probes, blocks = _load_candidate_probes(store, workspace)
    b = -np.log(map_samples(_compute_median_magnitude, store, workspace.runner, 16))
    try:
        return _fit_jointly(store, probes, blocks, b, workspace)
    except FitError:
        if isinstance(store.design, Chip) or any(record.read().unique_values[0] <= 0 for record in store.records):
            raise
    return _fit_to_log_means(store, probes, blocks, b, workspace.runner)


def _fit_jointly(
    store: SampleStore, probes: IntArray, blocks: list[Block], b: FloatArray, workspace: Workspace
) -> TrimmedFit:
    runner, description = workspace.runner, format_count(len(store), "sample")
    a: FloatArray = np.zeros(len(store))
    probe_mask = np.ones(len(probes), bool)
    fit_count = 4 if isinstance(store.design, Chip) else 7
    for fit_index in range(fit_count):
        is_last = fit_index == fit_count - 1
        if fit_index < 2:  # Later fits start near their optimum.
            a, b = _run_pilot_fit(blocks, probe_mask, a, b, workspace)
        compute_sums = partial(_compute_study_sums, _attach_masks(blocks, probe_mask), runner)
        tolerance = 0 if is_last else VSN.trimming_tolerance
        fit = minimize_neg_log_likelihood(compute_sums, a, b, description, early_stop_tolerance=tolerance)
        a, b = fit.a, fit.b
        means, variances = np.hstack(list(runner.map(partial(_compute_probe_moments, a, b), blocks, "Fitting VSN", 4)))
        if not is_last:
            probe_mask = _trim_probes(means, variances)
    return fit, probes[probe_mask], means[probe_mask]


def _fit_to_log_means(
    store: SampleStore, probes: IntArray, blocks: list[Block], b: FloatArray, runner: Runner
) -> TrimmedFit:
    """Fit positive values whose likelihood is unbounded, as happens with few features and no additive noise.

    There the offsets converge to a feature that is the minimum of every sample, and its mean diverges to −∞. So the
    means are fixed at those of plain logarithms, and each sample is fitted to them separately.
    """
    a, b = np.zeros(len(store)), b + VSN.log_regime_shift
    probe_mask = np.ones(len(probes), bool)
    for is_last in (False, True):
        means, variances = np.hstack(list(runner.map(partial(_compute_probe_moments, a, b), blocks, chunk_size=4)))
        if is_last:
            probe_mask = _trim_probes(means, variances)
        variance = float(variances[probe_mask].mean()) * (len(store) - 1) / len(store)
        if not variance > 0:
            raise FitError("VSN needs samples that differ by more than a scale factor. Check the input.")
        fit_sample = partial(fit_vsn_sample, probes=probes[probe_mask], means=means[probe_mask], variance=variance)
        fits = map_samples(fit_sample, store, runner, 16)
        a, b = np.concatenate([fit.a for fit in fits]), np.concatenate([fit.b for fit in fits])
    neg_log_likelihood, step_size = sum(fit.neg_log_likelihood for fit in fits), max(fit.last_step_size for fit in fits)
    return VsnFit(a, b, variance, neg_log_likelihood, step_size), probes[probe_mask], means[probe_mask]


def _run_pilot_fit(
    blocks: list[Block], probe_mask: BoolArray, a: FloatArray, b: FloatArray, workspace: Workspace
) -> tuple[FloatArray, FloatArray]:
    """Return initial values near the optimum, from a subsample of the probes, on which iterations are cheap."""
    stride = len(probe_mask) // _PILOT_PROBE_COUNT
    if stride < 4:
        return a, b
    subsample = _attach_masks(blocks, probe_mask & (np.arange(len(probe_mask)) % stride == 0))
    values = np.hstack(list(workspace.runner.map(_read_masked_block, subsample, chunk_size=16)))
    with workspace.open_temporary() as temporary, suppress(FitError):
        directory = temporary.directory if values.size > block_matrix.MAX_BLOCK_VALUES else None
        pilot_blocks = _attach_masks(_split_into_blocks(values, directory), np.ones(values.shape[1], bool))
        compute_sums = partial(_compute_study_sums, pilot_blocks, workspace.runner)
        fit = minimize_neg_log_likelihood(compute_sums, a, b, "", early_stop_tolerance=VSN.pilot_tolerance)
        if fit.last_step_size < VSN.pilot_tolerance:  # Else the subsample's optimum is b = ∞; the study's may not be.
            return fit.a, fit.b
    return a, b


def _trim_probes(means: FloatArray, variances: FloatArray) -> BoolArray:
    """Select the lowest quintile of `means`, and in each other quintile the 90% with the smallest `variances`."""
    sample = Sample("", *encode_values(means))
    ranks = sample.compute_ranks()[sample.inverse_indices]
    strata = np.searchsorted(np.linspace(ranks.min(), ranks.max(), VSN.stratum_count + 1)[1:-1], ranks)
    probe_mask = strata == 0
    for stratum_mask in (strata == stratum for stratum in range(1, VSN.stratum_count)):
        if stratum_mask.any():
            probe_mask |= stratum_mask & (variances <= np.quantile(variances[stratum_mask], VSN.trim_quantile))
    return probe_mask


def _compute_median_magnitude(sample: Sample) -> float:
    """Return the median absolute value of a sample's non-zero values."""
    magnitudes = np.abs(sample.unique_values)
    order = np.argsort(magnitudes, kind="stable")
    order = order[magnitudes[order] > 0]
    if not len(order):
        return 1.0
    cumulative_counts = np.cumsum(sample.counts[order])
    return float(magnitudes[order[np.searchsorted(cumulative_counts, cumulative_counts[-1] / 2)]])


def _compute_study_sums(blocks: list[MaskedBlock], runner: Runner, a: FloatArray, b: FloatArray) -> FloatArray:
    chunk_size = max(1, min(16, len(blocks) // 4))
    return sum(runner.map(partial(_compute_masked_sums, a, b), blocks, chunk_size=chunk_size), np.zeros(1))


def _compute_masked_sums(a: FloatArray, b: FloatArray, masked_block: MaskedBlock) -> FloatArray:
    from samescale.preprocessing.vsn_kernel import compute_block_sums

    block, probe_mask = masked_block
    return compute_block_sums(a, b, _read_block(block), probe_mask)


def _compute_probe_moments(a: FloatArray, b: FloatArray, block: Block) -> FloatArray:
    """Return (2, probes): the mean and variance of h over each probe's non-missing values."""
    h = apply_arcsinh_transform(_read_block(block), a, b)
    means = h.mean(0)
    if np.isnan(means).any():
        return np.array([np.nanmean(h, 0), np.nanvar(h, 0, ddof=1)])
    h -= means
    return np.array([means, np.einsum("ik,ik->k", h, h) / (len(h) - 1)])


def _load_candidate_probes(store: SampleStore, workspace: Workspace) -> tuple[IntArray, list[Block]]:
    """Return the indices of the probes that a fit may use, and their raw values."""
    design = store.design
    candidates = design.full_selection.probes
    if isinstance(design, Chip):
        # R draws a random subsample, and so differs from run to run.
        candidates = subsample_evenly(design.unique_probe_indices, VSN.max_probe_count)
    elif design.informative.any():  # The stored mean of a feature that one sample expresses would disclose its value.
        candidates = np.flatnonzero(design.informative)
    source = ProbeBlocks.open(store.records, [get_unique_values] * len(store), candidates, workspace)
    directory = workspace.directory if len(candidates) * len(store) > block_matrix.MAX_BLOCK_VALUES else None
    load_blocks = partial(_load_blocks, source, directory, isinstance(design, MatrixDesign))
    probe_ranges = split_range(len(candidates), compute_probes_per_block(len(store)))
    results = list(workspace.runner.map(load_blocks, probe_ranges))
    probes = candidates[np.concatenate([is_usable for is_usable, _ in results])]
    if len(probes) < (min_count := VSN.min_probe_count):
        raise FitError(
            f"VSN needs at least {min_count} features that vary between samples, but there are {len(probes)}.",
            t"Choose another {Option('method')}.",
        )
    return probes, [block for _, blocks in results for block in blocks]


def _load_blocks(
    source: ProbeBlocks, directory: Path | None, is_matrix: bool, rows: range
) -> tuple[BoolArray, list[Block]]:
    """Return a mask of the usable probes in `rows`, and their values. A matrix's constant rows are unusable."""
    values = source.read(rows)
    if not is_matrix:
        return np.ones(len(rows), bool), _split_into_blocks(values, directory)
    is_usable = np.fmax.reduce(values) > np.fmin.reduce(values)
    return is_usable, _split_into_blocks(values.compress(is_usable, 1), directory)


def _split_into_blocks(values: FloatArray, directory: Path | None) -> list[Block]:
    spans = split_range(values.shape[1], max(_MIN_BLOCK_PROBE_COUNT, _BLOCK_VALUE_COUNT // len(values)))
    blocks = (np.ascontiguousarray(values[:, span.start : span.stop]) for span in spans)
    return [write_tile(directory, block) if directory else block for block in blocks]


def _attach_masks(blocks: list[Block], probe_mask: BoolArray) -> list[MaskedBlock]:
    widths = [len(block.columns) if isinstance(block, Tile) else block.shape[1] for block in blocks]
    return list(zip(blocks, np.split(probe_mask, np.cumsum(widths)[:-1]), strict=True))


def _read_block(block: Block) -> FloatArray:
    return block.read(block.rows) if isinstance(block, Tile) else block


def _read_masked_block(masked_block: MaskedBlock) -> FloatArray:
    block, probe_mask = masked_block
    return _read_block(block).compress(probe_mask, 1)


class VsnMethod(ScaleMethod):
    scale_type = VsnScale
    min_samples = 2

    def check_study(self, store: SampleStore, runner: Runner) -> None:
        super().check_study(store, runner)
        if isinstance(store.design, MatrixDesign):
            check_units(store, find_vsn_rejection_reason, runner)
            check_units(store, find_zeros_rejection_reason, runner)

    def fit(self, store: SampleStore, workspace: Workspace, selection: ProbeSelection) -> tuple[VsnScale, DiskMatrix]:
        design = store.design
        with workspace.open_temporary() as temporary:
            fit, probes, means = fit_trimmed_vsn(store, temporary)
        offset = 1 + float(fit.b.mean()) / math.log(2)
        lookup_tables = [partial(transform_unique_values, a, b, offset) for a, b in zip(fit.a, fit.b, strict=True)]
        if isinstance(design, Chip):
            effects, expression = fit_median_polish(store, lookup_tables, workspace, selection)
        else:
            effects = np.zeros(design.n_probes)
            with workspace.open_temporary() as temporary:
                blocks = ProbeBlocks.open(store.records, lookup_tables, selection.probes, temporary)
                rows = split_range(len(selection.probes), compute_probes_per_block(len(store)))
                tiles = workspace.runner.map(partial(_write_block, blocks, workspace.directory), rows)
                expression = DiskMatrix.from_tiles(list(tiles))
        return VsnScale(design, len(store), probes, means, fit.variance, offset, effects), expression


def _write_block(blocks: ProbeBlocks, directory: Path, rows: range) -> Tile:
    return write_tile(directory, blocks.read(rows).T, rows.start)
