"""A weighted sum of genes: a prognostic risk, a score from a paper, or a linear model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from samescale.runtime.arrays import FloatArray
from samescale.runtime.io.container import Container
from samescale.runtime.rules.base import Rule


@dataclass(frozen=True, eq=False)
class WeightedSumRule(Rule):
    """Each score is its intercept plus the sum of coefficient × z, which imputes a missing gene at `center`."""

    name = "weights"
    title = "a weighted sum of genes"

    intercepts: FloatArray  # (scores,)

    @classmethod
    def read(cls, file: Container, base_fields: Mapping[str, Any], parameters: Mapping[str, float]) -> Self:
        return cls(
            **base_fields, intercepts=file.read_array("rule/intercepts", "<f8", base_fields["coefficients"].shape[1])
        )

    def compute_contributions(self, expression: FloatArray) -> FloatArray:
        return self.coefficients * np.nan_to_num(self.standardize(expression))[:, None]

    def compute_scores(self, expression: FloatArray) -> FloatArray:
        return self.compute_contributions(expression).sum(0) + self.intercepts

    def compute_gene_weights(self) -> FloatArray:
        return np.abs(self.coefficients).sum(1)

    def build_gene_columns(self) -> dict[str, FloatArray]:
        """Return the unstandardized weights, per unit of expression, as publications report them."""
        weights = self.coefficients.T / self.spread
        column_names = ["weight"] if len(weights) == 1 else [f"weight_{name}" for name in self.classes]
        return dict(zip(column_names, weights, strict=True))
