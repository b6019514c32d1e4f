"""Detects undeclared replicates: samples that are repeated measurements of one patient.

Distance alone is insufficient: two patients of a homogeneous class can be closer than two noisy measurements of one.
But what those patients share, the rest of the class shares too. So a sample and its nearest neighbours are each
regressed on the next nearest ones. If their residuals still correlate, they share a component that no other sample has.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from samescale.runtime.arrays import FloatArray, IntArray, split_range, subsample_evenly
from samescale.runtime.block_matrix import MAX_BLOCK_VALUES
from samescale.runtime.runner import Runner
from samescale.runtime.samples.design import FEATURE_COUNT_THRESHOLDS, ProbeSelection
from samescale.runtime.samples.store import SampleRecord, SampleStore

_BATCH_SIZE = 128
_MAX_SUBSAMPLE_VALUES = 2**24


@dataclass(frozen=True)
class ReplicateParameters:
    """The statistical constants of replicate detection. The correlations are thresholds on that of the residuals."""

    max_set_size: int = 8
    max_regressor_count: int = 40
    max_feature_count: int = 4000
    strict_correlation: float = 0.65  # Distinct patients rarely reach it, but often reach the next two.
    design_correlation: float = 0.3  # In a replicated design, most samples are in many disjoint sets that reach it.
    relaxed_correlation: float = 0.2  # Applies only to a replicated design.
    min_replicated_fraction: float = 0.7  # Of the samples of a replicated design.
    min_set_count: int = 8  # In a replicated design.


PARAMETERS = ReplicateParameters()


def compute_feature_subsample_size(sample_count: int) -> int:
    """Return the maximum number of features to compare."""
    feature_count = min(PARAMETERS.max_feature_count, _MAX_SUBSAMPLE_VALUES // sample_count)
    return max(feature_count, 2 * FEATURE_COUNT_THRESHOLDS.replicate_ranks)


def compute_feature_subsample(store: SampleStore, runner: Runner) -> FloatArray:
    """Return (samples, features) of highly expressed features, comparable without a fitted scale."""
    features = subsample_evenly(np.flatnonzero(store.design.informative), compute_feature_subsample_size(len(store)))
    is_panel = len(features) < FEATURE_COUNT_THRESHOLDS.replicate_ranks
    read_row = partial(_read_subsample_row, store.design.select(features), is_panel)
    subsample = np.array(list(runner.map(read_row, store.records, chunk_size=64)))
    if is_panel:
        return subsample
    rank_sums = np.nansum(subsample, 0)
    return subsample[:, rank_sums >= np.median(rank_sums)]


def find_replicates(
    feature_subsample: FloatArray, centered_subsample: FloatArray | None = None, runner: Runner | None = None
) -> IntArray:
    """Return each sample's replicate group index, from (samples, features) with NaN for missing values.

    With several cohorts, neighbours are searched in `centered_subsample`, the same values centred by cohort. The
    regression cannot use it, since the samples of a centred cohort are linearly dependent.

    >>> patients = np.random.default_rng(0).normal(size=(5, 500))
    >>> find_replicates(np.vstack([patients, patients[1] + 0.3 * patients[1, ::-1]])).tolist()
    [0, 1, 2, 3, 4, 1]
    """
    sample_count, feature_count = feature_subsample.shape
    max_set_size = min(PARAMETERS.max_set_size, sample_count // 3)
    neighbour_count = min(sample_count, max_set_size + min(PARAMETERS.max_regressor_count, feature_count // 5))
    if max_set_size < 2 or feature_count < 20:
        return np.arange(sample_count)
    values = _standardize_features(feature_subsample)
    search_values = values if centered_subsample is None else _standardize_features(centered_subsample)
    neighbours = _find_nearest_neighbours(search_values, neighbour_count)
    correlations: dict[frozenset[int], float] = {}
    batches = np.array_split(neighbours, 1 + sample_count // _BATCH_SIZE)
    task = partial(_compute_partial_correlations, values, max_set_size=max_set_size)
    for batch, batch_correlations in zip(batches, (runner or Runner()).map(task, batches), strict=True):
        for neighbourhood, by_size in zip(batch.tolist(), batch_correlations.tolist(), strict=True):
            correlations.update((frozenset(neighbourhood[:size]), value) for size, value in enumerate(by_size, 2))

    # With few features, pairs correlate by chance. Use the expected maximum of Fisher's z plus 2 standard errors.
    chance_level = math.tanh((2 * math.sqrt(math.log(sample_count)) + 2) / math.sqrt(feature_count - neighbour_count))
    strict_threshold = max(PARAMETERS.strict_correlation, chance_level)
    replicate_sets = [members for members, correlation in correlations.items() if correlation >= strict_threshold]
    candidate_sets = _select_disjoint_sets(correlations, max(PARAMETERS.design_correlation, chance_level))
    are_most_replicated = sum(map(len, candidate_sets)) >= PARAMETERS.min_replicated_fraction * sample_count
    if are_most_replicated and len(candidate_sets) >= PARAMETERS.min_set_count:
        replicate_sets += _select_disjoint_sets(correlations, max(PARAMETERS.relaxed_correlation, chance_level))
    group_indices = np.arange(sample_count)
    for members in replicate_sets:
        merged_groups = group_indices[list(members)]
        group_indices[np.isin(group_indices, merged_groups)] = merged_groups.min()
    return np.unique(group_indices, return_inverse=True)[1]


def _select_disjoint_sets(correlations: dict[frozenset[int], float], min_correlation: float) -> list[frozenset[int]]:
    """Greedily select disjoint sets with at least `min_correlation`, in descending order of correlation."""
    selection: list[frozenset[int]] = []
    used_samples: set[int] = set()
    for members in sorted(correlations, key=lambda members: -correlations[members]):
        if correlations[members] >= min_correlation and used_samples.isdisjoint(members):
            selection.append(members)
            used_samples |= members
    return selection


def _read_subsample_row(selection: ProbeSelection, is_panel: bool, record: SampleRecord) -> FloatArray:
    """Return a panel's values, or else within-sample ranks scaled to (0, 1] and averaged per probeset."""
    sample = record.read()
    lookup_table = sample.unique_values.copy()
    if not is_panel:
        unique_count = sample.observed_unique_count
        lookup_table[:unique_count] = sample.compute_ranks() / sample.counts[:unique_count].sum()
    probes = lookup_table.take(selection.take_probes(sample.inverse_indices))
    return (np.add.reduceat(probes, selection.starts[:-1]) / np.diff(selection.starts)).astype(np.float32)


def _standardize_features(subsample: FloatArray) -> FloatArray:
    """Standardize each feature, clip z-scores to ±2, and centre each sample. A missing value gets a z-score of 0."""
    is_observed = np.isfinite(subsample)
    observed_counts = np.maximum(is_observed.sum(0), 1)
    values = np.where(is_observed, subsample - np.nansum(subsample, 0, float) / observed_counts, 0)
    sds = np.sqrt((values**2).sum(0) / observed_counts)
    values = np.clip(values / np.where(sds > 0, sds, 1), -2, 2)
    return values - values.mean(1, keepdims=True)


def _find_nearest_neighbours(values: FloatArray, count: int) -> IntArray:
    """Return (samples, count) indices: each sample, then its neighbours in descending order of correlation."""
    unit_vectors = values / np.maximum(np.linalg.norm(values, axis=1, keepdims=True), 1e-12)
    neighbours = []
    for span in split_range(len(values), MAX_BLOCK_VALUES // len(values)):
        correlations = (unit_vectors[span.start : span.stop] @ unit_vectors.T).round(9)
        np.fill_diagonal(correlations[:, span.start :], np.inf)
        for row, threshold in zip(correlations, np.partition(correlations, -count)[:, -count], strict=True):
            candidates = np.flatnonzero(row >= threshold)
            neighbours.append(candidates[np.argsort(-row[candidates], kind="stable")[:count]])
    return np.array(neighbours)


def _compute_partial_correlations(values: FloatArray, neighbourhoods: IntArray, max_set_size: int) -> FloatArray:
    """For the first 2 to `max_set_size` samples of each row, return their minimum partial correlation."""
    products = np.array([_compute_difference_gram_matrix(values[neighbourhood]) for neighbourhood in neighbourhoods])
    precision = np.linalg.inv(products)
    correlations = []
    for size in range(2, max_set_size + 1):
        residual_covariance = np.linalg.inv(precision[:, :size, :size])  # Their covariance, given the others.
        sds = np.sqrt(residual_covariance.diagonal(0, 1, 2))
        correlations.append((residual_covariance / sds[:, None] / sds[:, :, None]).min((1, 2)))
    return np.transpose(correlations)


def _compute_difference_gram_matrix(neighbourhood: FloatArray) -> FloatArray:
    # A regression on differences has weights that sum to 1, and needs no origin.
    differences = neighbourhood[:-1] - neighbourhood[-1]
    products = differences @ differences.T
    return products + 1e-6 * (1 + products.diagonal().mean()) * np.eye(len(products))
