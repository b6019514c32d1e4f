"""Nearest shrunken centroids, by pamr's rule. docs/methods/rules.md has the formulas."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from samescale.runtime.arrays import FloatArray
from samescale.runtime.io.container import Container
from samescale.runtime.rules.base import Rule

_Z_SCORE_MARGIN = 4  # In units of `spread`, which is one to two within-class standard deviations.


@dataclass(frozen=True, eq=False)
class CentroidRule(Rule):
    """The genes that remain after soft thresholding, with each class's shrunken centroid.

    `center` is the overall mean. `spread` is the within-class standard deviation plus its median over genes (s0).
    `coefficients` are the offsets of the centroids from `center`, in units of `spread`.
    """

    name = "centroids"
    title = "nearest shrunken centroids"

    priors: FloatArray  # (classes,)
    threshold: float

    @classmethod
    def read(cls, file: Container, base_fields: Mapping[str, Any], parameters: Mapping[str, float]) -> Self:
        priors = file.read_array("rule/priors", "<f8", len(base_fields["classes"]))
        file.require(bool(priors.min() > 0), "its priors are not all positive")
        file.require(base_fields["coefficients"].shape[1] == len(priors), "it lacks a centroid")
        return cls(**base_fields, priors=priors, threshold=parameters["threshold"])

    @property
    def shrunken_centroids(self) -> FloatArray:
        """The shrunken centroids on the expression scale: (genes, classes)."""
        return self.center[:, None] + self.spread[:, None] * self.coefficients

    def compute_contributions(self, expression: FloatArray) -> FloatArray:
        z, offsets = self.standardize(expression)[:, None], self.coefficients
        return np.where(np.isnan(z), 0, offsets * (z - offsets / 2))

    def compute_scores(self, expression: FloatArray) -> FloatArray:
        """Return the discriminant score of each class. The call is the argmax."""
        return self.compute_contributions(expression).sum(0) + np.log(self.priors)

    def compute_gene_weights(self) -> FloatArray:
        """Return each gene's contribution to the squared distances between the centroids."""
        return self.coefficients.var(1)

    def build_gene_columns(self) -> dict[str, FloatArray]:
        return {
            f"centroid_{name}": values for name, values in zip(self.classes, self.shrunken_centroids.T, strict=True)
        }


def compute_z_score_bounds(class_offsets: FloatArray) -> FloatArray:
    """Return `Rule.plausible` from the (genes, classes) unshrunken class means, given as z-scores."""
    return np.stack([class_offsets.min(1) - _Z_SCORE_MARGIN, class_offsets.max(1) + _Z_SCORE_MARGIN], 1)
