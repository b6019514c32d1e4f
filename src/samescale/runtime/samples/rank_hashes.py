"""Locality-sensitive hashes of matrix samples, robust to rounding, logarithms, normalization and missing rows.

Features with similar mean rank in the study are paired. A sample's rank sign for a pair (which feature is higher) is
then nearly a fair Bernoulli variable that is specific to the patient and invariant to increasing transformations. The
signs are not stored. They are multiplied by a fixed random ±1 matrix, and one bit of each projection is kept: whether
its absolute value exceeds the median. Negating all signs leaves the bits unchanged, so the bits favour neither value of
any sign, and there is only one bit for every two signs. A sample with nearly the same signs has nearly the same
projections, and so predicts the bits.
"""

import hashlib
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
from msgspec import Struct

from samescale.runtime.arrays import BoolArray, FloatArray, IntArray, subsample_evenly
from samescale.runtime.runner import Runner
from samescale.runtime.samples.design import FEATURE_COUNT_THRESHOLDS, Design, MatrixDesign
from samescale.runtime.samples.fingerprints import compute_rounded_hashes
from samescale.runtime.samples.sample import Sample

if TYPE_CHECKING:
    from samescale.runtime.samples.store import SampleRecord, SampleStore

type SampleRole = Literal["training", "labelled site", "site"]


class RankHashParameters(Struct, frozen=True):
    """The statistical constants of rank hashes."""

    max_pair_count: int = 2048
    target_pair_count: int = 1024
    max_ranking_samples: int = 100  # The samples from which the mean ranks are estimated.
    bit_threshold: float = 0.6745  # The median absolute value of a standard normal variable.
    duplicate_correlation: float = 0.985  # Between the rank signs of a sample and of its rounded copy.
    similar_correlation_bounds: tuple[float, float] = 0.5, 0.9  # On the sign correlation between similar patients.
    bit_error_rate: float = 0.005  # The probability that a bit is wrong for any other reason.
    min_effective_pair_count: int = 90  # The information of a bit falls with the square of the observed fraction.
    min_log_odds: float = 7.0  # That a cohort has any copy.


PARAMETERS = RankHashParameters()


@dataclass(frozen=True)
class RankHashes:
    first: tuple[str, ...]  # The features of each pair.
    second: tuple[str, ...]
    decided: float  # The mean fraction of pairs that are neither tied nor missing in a study sample.
    similar: float  # The sign correlation that similar patients of the study reach.
    bits: tuple[bytes, ...]  # One per sample; sorted, so that the order discloses no names or classes.
    symbols: dict[str, str] = field(default_factory=dict)  # Of the pairs' features. Formats before 3.0 lack them.

    def __post_init__(self) -> None:
        pair_count = len(self.first)
        has_valid_lengths = pair_count == len(self.second) and {len(bits) for bits in self.bits} == {pair_count // 16}
        has_valid_statistics = 0 < self.decided <= 1 and 0 <= self.similar < PARAMETERS.duplicate_correlation
        if not (has_valid_lengths and has_valid_statistics and 16 <= pair_count <= PARAMETERS.max_pair_count):
            raise ValueError("the pairs of features do not fit their bits")

    @classmethod
    def from_store(cls, store: SampleStore, symbols: Mapping[str, str], runner: Runner) -> Self | None:
        """Hash the samples of `store`. Return None for a panel, whose few signs could be recovered from the bits."""
        informative = np.flatnonzero(store.design.informative)
        if len(informative) < FEATURE_COUNT_THRESHOLDS.panel:
            return None
        subsample = store.subset(subsample_evenly(np.arange(len(store)), PARAMETERS.max_ranking_samples)).records
        rank_sums = np.zeros(len(informative))
        for ranks in runner.map(partial(_read_ranks, informative), subsample, chunk_size=25):
            rank_sums += ranks
        # Highly expressed features come first: they have few ties, and survive the filtering of a table.
        sorted_features = informative[np.argsort(-rank_sums, kind="stable")]
        genes = [symbols.get(store.design.features[index], "") for index in sorted_features.tolist()] if symbols else []
        if len(gene_indices := _select_gene_representatives(genes)) >= FEATURE_COUNT_THRESHOLDS.panel:
            sorted_features = sorted_features[gene_indices]
        pair_count = max(len(sorted_features) // 4, min(len(sorted_features) // 2, PARAMETERS.target_pair_count))
        pairs = sorted_features[: 2 * min(pair_count, PARAMETERS.max_pair_count)].reshape(-1, 2).T
        rank_signs = np.array(list(runner.map(partial(_read_rank_signs, pairs), store.records, chunk_size=64)))
        if not rank_signs.any():
            return None
        bits = np.packbits(np.abs(_project_signs(rank_signs)) > PARAMETERS.bit_threshold, axis=1)
        first, second = (tuple(store.design.features[index] for index in side) for side in pairs)
        decided, similar = float((rank_signs != 0).mean()), _estimate_similar_correlation(rank_signs)
        pair_symbols = {name: symbols[name] for name in (*first, *second) if symbols.get(name, name) != name}
        return cls(first, second, decided, similar, tuple(sorted(map(bytes, bits))), pair_symbols)

    def find_pair_indices(self, design: Design) -> IntArray:
        """Return the (2, pairs) indices of the pairs in `design`. An incomplete pair gets index 0 twice: a tie."""
        get_index = design.index_by_feature.get
        indices = np.array([[get_index(name, -1) for name in side] for side in (self.first, self.second)])
        return np.where(indices.min(0) < 0, 0, indices)

    def has_power(self, rank_signs: IntArray) -> bool:
        """Whether the samples have enough of the pairs for `match_samples` to find most copies among them."""
        observed_fraction = self._compute_observed_fractions(rank_signs).mean()
        return bool(len(self.first) * observed_fraction**2 >= PARAMETERS.min_effective_pair_count)

    def match_samples(self, rank_signs: IntArray) -> BoolArray:
        """Mask the samples that match a stored hash, given their `rank_signs`: (samples, pairs)."""
        projections = _project_signs(rank_signs)
        observed_fraction = self._compute_observed_fractions(rank_signs)
        stored_bits = (
            np.unpackbits(np.frombuffer(b"".join(self.bits), np.uint8)).reshape(len(self.bits), -1).T.astype(float)
        )

        def compute_log_likelihood(correlation: float, rows: BoolArray | slice) -> FloatArray:
            """Return (rows, stored samples) log-likelihoods of the bits, given the signs' `correlation`."""
            attenuated_correlation = correlation * np.sqrt(observed_fraction[rows])
            mean, sd = attenuated_correlation * projections[rows], np.sqrt(1 - attenuated_correlation**2)
            upper_tail = _compute_normal_cdf((mean - PARAMETERS.bit_threshold) / sd)
            lower_tail = _compute_normal_cdf((-mean - PARAMETERS.bit_threshold) / sd)
            probability = np.clip(upper_tail + lower_tail, PARAMETERS.bit_error_rate, 1 - PARAMETERS.bit_error_rate)
            return np.log(probability / (1 - probability)) @ stored_bits + np.log(1 - probability).sum(1, keepdims=True)

        log_likelihoods = compute_log_likelihood(PARAMETERS.duplicate_correlation, slice(None))
        log_ratios = log_likelihoods - compute_log_likelihood(0, slice(1))  # Without correlation, all rows are equal.
        # Only the samples that beat that null need the costlier one, of a similar patient.
        rows = (log_ratios > 0).any(1)
        similar_ratios = log_likelihoods[rows] - compute_log_likelihood(self.similar, rows)
        log_ratios[rows] = np.minimum(log_ratios[rows], similar_ratios)
        return _select_copies(np.logaddexp.reduce(log_ratios, 1) - math.log(len(self.bits)))

    def _compute_observed_fractions(self, rank_signs: IntArray) -> FloatArray:
        """Return (samples, 1): the pairs that are neither tied nor missing, relative to a sample of the study."""
        return np.minimum((rank_signs != 0).mean(1, keepdims=True) / self.decided, 1)


def _select_copies(log_ratios: FloatArray) -> BoolArray:
    """Mask the probable copies, given each sample's log-likelihood ratio of being a copy rather than new.

    The prior is the cohort's most likely fraction of copies (empirical Bayes). So evidence that is too weak for one
    sample adds up over many.
    """
    sample_count = len(log_ratios)
    fractions = np.geomspace(1, sample_count, 20)[:, None] / (sample_count + 1)
    as_copy, as_new = np.log(fractions) + log_ratios, np.log1p(-fractions)
    log_evidence = np.logaddexp(as_copy, as_new).sum(1)
    return (as_copy > as_new)[log_evidence.argmax()] & (log_evidence.max() > PARAMETERS.min_log_odds)


def _select_gene_representatives(genes: Sequence[str]) -> list[int]:
    """Return the indices of the features whose values survive when a table is collapsed to one row for each gene.

    `genes` are in descending order of expression. A gene's only feature always survives. If there are too few of
    those, each gene's highest feature is used, which is the most common choice.
    """
    counts = Counter(genes)
    first_indices = {gene: index for index, gene in reversed(list(enumerate(genes))) if gene and "///" not in gene}
    unique_indices = [index for gene, index in first_indices.items() if counts[gene] == 1]
    return sorted(unique_indices if len(unique_indices) >= 2 * PARAMETERS.target_pair_count else first_indices.values())


def compute_rank_signs(first: FloatArray, second: FloatArray) -> IntArray:
    """Return 1 where `first` is higher, -1 where `second` is, and 0 for a tie or a missing value."""
    return (first > second).astype(np.int8) - (first < second)


def compute_sample_rank_signs(sample: Sample, pair_indices: IntArray) -> IntArray:
    return compute_rank_signs(*sample.unique_values.take(sample.inverse_indices[pair_indices]))


def _compute_normal_cdf(z_scores: FloatArray) -> FloatArray:
    """Look up the standard normal CDF to within 0.0002. NumPy lacks it, and `math.erfc` is slow for a large batch."""
    indices = np.rint(1000 * np.clip(z_scores + 5, 0, 10)).astype(np.intp)
    return _tabulate_normal_cdf().take(indices)


@cache
def _tabulate_normal_cdf() -> FloatArray:
    return np.array([math.erfc(-z / math.sqrt(2)) / 2 for z in np.linspace(-5, 5, 10_001).tolist()])


def _read_ranks(features: IntArray, record: SampleRecord) -> FloatArray:
    sample = record.read()
    return np.append(sample.compute_ranks(), 0).take(sample.inverse_indices[features])


def _read_rank_signs(pairs: IntArray, record: SampleRecord) -> IntArray:
    return compute_sample_rank_signs(record.read(), pairs)


def _estimate_similar_correlation(rank_signs: IntArray) -> float:
    """Return the 90th percentile of each sample's highest sign correlation with another sample."""
    subsample = rank_signs[subsample_evenly(np.arange(len(rank_signs)), 500)].astype(float)
    products = subsample @ subsample.T
    norms = np.sqrt(np.maximum(products.diagonal(), 1))
    np.fill_diagonal(products, 0)
    max_correlations = (products / norms / norms[:, None]).max(1)
    return round(float(np.clip(np.quantile(max_correlations, 0.9), *PARAMETERS.similar_correlation_bounds)), 2)


def _project_signs(rank_signs: IntArray) -> FloatArray:
    """Return standardized projections (samples, bits). These small integer sums are exact in any order."""
    projections = rank_signs.astype(np.float32) @ _build_projection_matrix(rank_signs.shape[1])
    return projections / np.sqrt(np.maximum(np.count_nonzero(rank_signs, axis=1, keepdims=True), 1))


@cache
def _build_projection_matrix(pair_count: int) -> FloatArray:
    """Return a (pairs, bits) matrix of ±1. SHAKE-128 makes it independent of any library's random generator."""
    stream = hashlib.shake_128(b"samescale").digest(pair_count * (pair_count // 16))
    return np.unpackbits(np.frombuffer(stream, np.uint8)).reshape(pair_count, -1).astype(np.float32) * 2 - 1


@dataclass(frozen=True)
class KnownSamples:
    """One study's or site's samples. A signature has several if it was adapted, or trained on several cohorts."""

    role: SampleRole  # "labelled site" if adaptation used the site's labels.
    hashes: tuple[str, ...]  # Sorted.
    orders: RankHashes | None = None

    @classmethod
    def from_store(
        cls, store: SampleStore, symbols: Mapping[str, str], runner: Runner, role: SampleRole = "training"
    ) -> Self:
        """Collect the hashes of a `store` that was loaded with `fingerprints=True`."""
        hashes = {digest for record in store.records for digest in record.fingerprints}
        if not isinstance(store.design, MatrixDesign):
            return cls(role, tuple(sorted(hashes)))
        # With few features the rank hashes are short or absent, so rounded copies need hashes of their own.
        if store.design.informative.sum() < 2 * FEATURE_COUNT_THRESHOLDS.panel:
            hashes.update(digest for record in store.records for digest in compute_rounded_hashes(record.read()))
        return cls(role, tuple(sorted(hashes)), RankHashes.from_store(store, symbols, runner))
