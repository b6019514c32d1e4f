"""A rule as its authors published it, before it is matched to a study."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from samescale.runtime.arrays import FloatArray, IntArray

type RuleType = Literal[
    "weights", "logistic", "centroids", "uncentred-centroids", "pairs", "singscore", "ssgsea", "zscore"
]

RULE_TYPES: tuple[RuleType, ...] = get_args(RuleType.__value__)
LINEAR_TYPES: tuple[RuleType, ...] = ("weights", "logistic")
CENTROID_TYPES: tuple[RuleType, ...] = ("centroids", "uncentred-centroids")
RANK_TYPES: tuple[RuleType, ...] = ("pairs", "singscore", "ssgsea")  # A monotone transform changes no score.


@dataclass(frozen=True, eq=False)
class PublishedRule:
    name: str
    rule_type: RuleType
    description: str  # How the source was read.
    id_columns: tuple[tuple[str, ...], ...]  # Each names every gene: by probeset, by symbol, or otherwise.
    coefficients: FloatArray  # (genes or pairs, scores): weights, centroids, or a gene set's signs.
    intercepts: FloatArray  # (scores,)
    classes: tuple[str, ...] = ()  # Empty for a score whose groups the cut-offs will define.
    pairs: IntArray | None = None  # (pairs, 2): indices of genes.
    is_fitted_model: bool = False  # Then it was probably fitted to the reference study.
    is_classifier: bool = False  # Whether its intercepts decide the call.
    centers: FloatArray | None = None  # (genes,): subtracted from the expression, before the weights multiply it.

    @property
    def row_weights(self) -> FloatArray:
        """The importance of each row of `coefficients`."""
        return self.coefficients.var(1) if self.rule_type in CENTROID_TYPES else np.abs(self.coefficients).sum(1)

    @property
    def row_genes(self) -> IntArray:
        """The (rows, 1 or 2) indices of the genes that each row of `coefficients` needs."""
        return np.arange(len(self.coefficients))[:, None] if self.pairs is None else self.pairs
