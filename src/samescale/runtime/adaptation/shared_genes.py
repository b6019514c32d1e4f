"""The moments of the genes that a study and a site share, and their agreement."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from msgspec import Struct

from samescale.runtime.adaptation.gene_matching import FeaturePairs
from samescale.runtime.arrays import BoolArray, FloatArray, IntArray
from samescale.runtime.compatibility.check import compute_correlation
from samescale.runtime.compatibility.class_moments import ExpressionMoments
from samescale.runtime.compatibility.tissue import has_expression_profile, is_centred
from samescale.runtime.signature.summary import StudySummary


@dataclass(frozen=True, eq=False)
class GeneMoments:
    means: FloatArray
    stds: FloatArray
    skewness: FloatArray  # Zeros if it is unknown.

    def __getitem__(self, indices: IntArray) -> GeneMoments:
        return GeneMoments(self.means[indices], self.stds[indices], self.skewness[indices])

    @property
    def has_profile(self) -> bool:
        return has_expression_profile(self.means, self.stds)

    def correlate_with(self, others: Sequence[GeneMoments]) -> FloatArray:
        """Return Spearman's correlation of each moment with that of each of `others`: (others, moments)."""
        ranks = np.array([list(map(compute_ranks, vars(moments).values())) for moments in (self, *others)])
        return compute_correlation(ranks[0], ranks[1:])

    @property
    def is_centred(self) -> bool:
        return is_centred(self.means, self.stds)


class SharedGenes(Struct, frozen=True, eq=False):
    """Each of the study's features with the site's best one, in the order of the site's rows."""

    pairs: FeaturePairs
    summary_indices: IntArray  # Into `StudySummary.features`.
    study: GeneMoments
    site: GeneMoments
    site_rows: GeneMoments  # Of all the site's features.
    mean_correlation: float
    std_correlation: float
    skewness_z_score: float | None  # None if the summary has no skewness.

    @classmethod
    def select(cls, summary: StudySummary, pairs: FeaturePairs, moments: ExpressionMoments, mask: BoolArray) -> Self:
        """`moments` are those of one class, for all of the site's features. `mask` selects the informative ones."""
        rows = GeneMoments(moments.class_means[0], moments.within_stds, moments.skewness)
        is_usable = (mask & (moments.counts[0] > 1))[pairs.target_indices]
        pairs = pairs.subset(is_usable & np.isin(pairs.source_indices, summary.features))
        pairs = pairs.subset(pairs.find_best_pair_indices(rows.means[pairs.target_indices]))
        pairs = pairs.subset(np.argsort(pairs.target_indices, kind="stable"))
        indices = np.searchsorted(summary.features, pairs.source_indices)
        skewness = np.zeros(len(summary.means)) if summary.skewness is None else summary.skewness
        study, site = GeneMoments(summary.means, summary.deviations, skewness)[indices], rows[pairs.target_indices]
        z_score = None
        if summary.skewness is not None and len(indices):
            # Noise dominates the skewness of a gene that varies little.
            weights = ((compute_ranks(study.stds) + 1) * (compute_ranks(site.stds) + 1) / len(indices) ** 2) ** 2
            z_score = _test_rank_correlation(study.skewness, site.skewness, weights)
        [[mean_correlation, std_correlation, _]] = study.correlate_with([site]).tolist() if len(indices) else [[0] * 3]
        return cls(pairs, indices, study, site, rows, mean_correlation, std_correlation, z_score)

    def __len__(self) -> int:
        return len(self.summary_indices)


def compute_ranks(values: FloatArray) -> FloatArray:
    """Return average ranks from 0."""
    _, inverse_indices, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - (counts + 1) / 2)[inverse_indices]


def _test_rank_correlation(first: FloatArray, second: FloatArray, weights: FloatArray) -> float:
    """Return the z-score of a weighted rank correlation."""
    first, second = (ranks - np.average(ranks, weights=weights) for ranks in map(compute_ranks, (first, second)))
    terms = weights * first * second
    return float(terms.sum() / (math.sqrt((terms**2).sum()) or 1))
