"""Single-sample scores of gene sets: singscore, ssGSEA and the mean z-score.

Each score is a closed function of a few sums over the set's genes. `GeneSetScorer` computes the terms of those sums
once, so that any number of sets costs one ranking of each sample. A score is the up genes' minus the down genes'.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Literal, Self

import numpy as np

from samescale.runtime.arrays import FloatArray, IntArray
from samescale.runtime.samples.sample import encode_values

type GeneSetMethod = Literal["singscore", "ssgsea", "zscore"]

GENE_SET_METHODS: tuple[GeneSetMethod, ...] = ("singscore", "ssgsea", "zscore")


@dataclass(frozen=True, eq=False)
class GeneSetScorer:
    """The per-gene terms of one method, for some samples. A sample's scores do not depend on the other samples."""

    method: GeneSetMethod
    terms: FloatArray  # (terms, samples, genes), 0 for a missing value. The first term is 1 for any other.

    @classmethod
    def from_values(cls, values: FloatArray, method: GeneSetMethod) -> Self:
        """`values` is (genes, samples), with NaN where missing. For "zscore" they must already be standardized."""
        terms = np.empty((4 if method == "ssgsea" else 2, *values.T.shape))
        for sample_terms, sample_values in zip(terms.swapaxes(0, 1), values.T, strict=True):  # Each fits the cache.
            sample_terms[0] = is_observed = ~np.isnan(sample_values)
            sample_terms[1:] = _compute_terms(sample_values, method)
            if not is_observed.all():
                sample_terms[:, ~is_observed] = 0
        return cls(method, terms)

    def score_sets(self, up_sets: Sequence[IntArray], down_sets: Sequence[IntArray] | None = None) -> FloatArray:
        """Return (sets, samples) scores. Each set has gene indices in `up_sets` and `down_sets`; one may be empty.

        A score is NaN where the sample lacks all of the set's up genes, or all of its down genes.
        """
        scores = self._score_one_direction(up_sets)
        return scores if down_sets is None else scores - self._score_one_direction(down_sets)

    def score_prefixes(self, gene_orders: IntArray, sizes: IntArray) -> FloatArray:
        """Score the first `sizes` (ascending, positive) genes of each row of `gene_orders`: (sizes, rows, samples)."""
        segments = np.split(gene_orders.T, sizes)[:-1]

        def sum_prefixes(term: FloatArray) -> FloatArray:
            term = np.ascontiguousarray(term.T)  # Each lookup then copies a gene's values for all samples.
            return np.array(list(accumulate(term.take(genes, 0).sum(0) for genes in segments)))

        counts = sizes[:, None, None].astype(float) if self.terms[0].all() else sum_prefixes(self.terms[0])
        return self._score_sums(counts, *map(sum_prefixes, self.terms[1:]))

    def _score_one_direction(self, index_sets: Sequence[IntArray]) -> FloatArray:
        sizes = np.array([len(indices) for indices in index_sets], np.intp)
        scores = np.zeros((len(sizes), self.terms.shape[1]))
        if sizes.any():
            indices, starts = np.concatenate(index_sets).astype(np.intp), (np.cumsum(sizes) - sizes)[sizes > 0]
            sums = (np.add.reduceat(term.take(indices, 1), starts, 1).T for term in self.terms)
            scores[sizes > 0] = self._score_sums(*sums)
        return scores

    def _score_sums(self, n: FloatArray, total: FloatArray, *weighted: FloatArray) -> FloatArray:
        """Each argument has the sums of one of `terms` over a set's genes, with samples on its last axis."""
        gene_counts = self.terms[0].sum(1)
        with np.errstate(divide="ignore", invalid="ignore"):
            if self.method == "zscore":
                scores = total / n
            elif self.method == "singscore":  # Foroutan et al. 2018: the mean rank, scaled to its possible range.
                scores = (total / n - (n + 1) / 2) / (gene_counts - n) - 0.5
            else:  # Barbie et al. 2009. A gene of rank r is in the last r terms of its running sum.
                other_rank_sums = gene_counts * (gene_counts + 1) / 2 - total
                scores = weighted[1] / weighted[0] - other_rank_sums / (gene_counts - n)
        return np.where(np.isfinite(scores), scores, np.nan)


def _compute_terms(values: FloatArray, method: GeneSetMethod) -> list[FloatArray]:
    """Return one sample's terms after the first. Ranks are from 1, with NaN last, and ties are treated as in R."""
    if method == "zscore":
        return [values]
    _, counts, codes = encode_values(values)
    highest_ranks = np.cumsum(counts)
    if method == "singscore":
        return [(highest_ranks - counts + 1.0).take(codes)]
    # Tied genes share the weight of their mean rank, rounded down, but enter the running sum in the order of the rows.
    weights = np.sqrt(np.sqrt(highest_ranks - counts // 2)).take(codes)  # Unlike a power, the same on every CPU.
    ranks, indices = codes + 1.0, np.arange(len(values))
    if len(counts) < len(values):
        # Sorting keys that end in the reversed row index is several times faster than an argsort.
        keys = np.sort(codes[::-1].astype(np.int64) << 32 | indices)
        ranks[::-1][keys & 0xFFFFFFFF] = indices + 1
    return [ranks, weights, ranks * weights]
