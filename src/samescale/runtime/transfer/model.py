"""The model of one sample on an unknown platform.

The sample's ranks are mapped onto the study's quantiles. What then follows a gene's mean in the study is the platform's
nonlinearity, and is regressed out. The residual is a class's offset plus a large platform effect for each gene, so a
score needs many genes with large offsets, and its variance includes that effect.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import Self

import numpy as np
from msgspec import Struct

from samescale.runtime.adaptation.shared_genes import compute_ranks
from samescale.runtime.arrays import FloatArray, IntArray
from samescale.runtime.signature.platforms import PlatformEffects
from samescale.runtime.transfer.parameters import PARAMETERS


class PlatformModel(Struct, frozen=True, eq=False):
    """The study's statistics for the genes that a sample has."""

    center: FloatArray  # The mean of the class means.
    class_offsets: FloatArray  # (classes, genes)
    quantiles: FloatArray
    basis: FloatArray  # (terms, genes), orthonormal
    platform_offsets: FloatArray
    platform_variances: FloatArray

    @classmethod
    def build(
        cls, class_means: FloatArray, stds: FloatArray, indices: IntArray, effects: PlatformEffects | None
    ) -> Self:
        """`class_means` (classes, features), `stds` and `effects` cover all features, of which `indices` are shared."""
        class_means, stds = class_means.take(indices, 1), stds[indices]
        center = class_means.mean(0)
        quantiles = np.sort(np.hstack([class_means - stds, class_means + stds])).mean(0).reshape(-1, 2).mean(1)
        prior_variance = PARAMETERS.platform_std_ratio**2 * quantiles.var()
        variances: FloatArray = np.full(len(center), prior_variance)
        offsets: FloatArray = np.zeros(len(center))
        if effects:
            variances = (effects.cohort_count - 1) * effects.variances[
                indices
            ] + PARAMETERS.platform_prior_df * variances
            variances, offsets = variances * prior_variance / variances.mean(), effects.offsets[indices]
        basis = _orthonormalize((np.ones(len(center)), center, center * center))
        return cls(center, class_means - center, quantiles, basis, offsets, variances)

    def map_to_quantiles(self, values: FloatArray) -> FloatArray:
        ranks = compute_ranks(values)  # Multiples of a half.
        return (self.quantiles[ranks.astype(np.intp)] + self.quantiles[(ranks + 0.5).astype(np.intp)]) / 2

    def compute_residuals(self, expression: FloatArray) -> FloatArray:
        """Return the residuals of `expression` (..., genes) after regression on `basis`."""
        return expression - np.einsum("...t,tg->...g", np.einsum("...g,tg->...t", expression, self.basis), self.basis)


class TransferClassifier(Struct, frozen=True, eq=False):
    """Shrunken centroids, whose scale factors include the platform's variance."""

    weights: FloatArray  # (classes, genes), orthogonal to the basis
    intercepts: FloatArray
    separations: FloatArray  # (classes, classes): the change in the difference of two scores between their classes
    platform_variances: FloatArray  # (classes, classes), of that difference

    @classmethod
    def build(cls, model: PlatformModel, spreads: FloatArray) -> Self:
        scale_factors = np.sqrt(spreads * spreads + model.platform_variances)
        contrasts = model.class_offsets / scale_factors
        gene_count = min(PARAMETERS.genes_per_class * len(contrasts) + 1, len(spreads))
        threshold = np.sort(np.abs(contrasts).max(0))[-gene_count]
        weights = model.compute_residuals(np.sign(contrasts) * (np.abs(contrasts) - threshold).clip(0) / scale_factors)
        # Platforms also shift the genes with large effects together. As in linear discriminant analysis, that variance
        # lowers the weights along those axes, which balances a score's up and down genes.
        effect_sizes, factor = model.class_offsets.std(0), PARAMETERS.common_shift_factor
        axes = _orthonormalize((*model.basis, effect_sizes, effect_sizes * compute_ranks(model.center)))[
            len(model.basis) :
        ]
        loadings = np.einsum("kg,tg->kt", weights, axes) / (1 + factor)
        weights -= factor * np.einsum("kt,tg->kg", loadings, axes)
        covariance = np.einsum("kg,jg->kj", weights, weights * model.platform_variances)
        covariance += factor * model.platform_variances.mean() * np.einsum("kt,jt->kj", loadings, loadings)

        class_scores = np.einsum("kg,jg->kj", model.class_offsets, weights)
        intercepts = -PARAMETERS.attenuation / 2 * class_scores.diagonal() - (weights * model.platform_offsets).sum(1)
        separations = _compute_pair_contrasts(class_scores).clip(1e-12)
        return cls(weights, intercepts, separations, _compute_pair_contrasts(covariance))

    def compute_scores(self, expression: FloatArray) -> FloatArray:
        """`expression` is on the study's quantiles."""
        return np.einsum("kg,g->k", self.weights, expression) + self.intercepts

    def compute_log_odds(self, scores: FloatArray, relative_variance: float) -> FloatArray:
        """Return each class's log-odds against the best one. `relative_variance` is `estimate_relative_variance`'s."""
        separations, margins = self.separations[scores.argmax()], scores - scores.max()
        variances = PARAMETERS.within_class_inflation * relative_variance * separations**2
        variances += PARAMETERS.platform_inflation * self.platform_variances[scores.argmax()]
        # A smooth limit keeps the order.
        margins /= (1 + (margins / (PARAMETERS.max_margin * separations)) ** 4) ** 0.25
        return separations * margins / variances.clip(1e-30)

    def compute_margin_z_score(self, expression: FloatArray) -> float:
        """Return the margin between the two best classes, in standard deviations of that of permuted values."""
        second, best = np.argsort(self.compute_scores(expression), kind="stable")[-2:]
        direction = self.weights[best] - self.weights[second]
        return float(
            (direction * expression).sum() / (math.sqrt((direction * direction).sum() * expression.var()) or 1)
        )


def estimate_relative_variance(confusion: Sequence[Sequence[int]]) -> float:
    """Return the variance within classes over their squared separation (1/d′²), from a held-out `confusion` matrix.

    The variance of the training scores would be too low in a small study, since the genes were selected on them.
    """
    counts = np.array(confusion)
    sample_count, error_rate = counts.sum(), 1 - (counts.diagonal() / counts.sum(1)).mean()
    pair_error_rate = (sample_count * error_rate + 0.5) / (sample_count + 1) / (len(counts) - 1)
    return 1 / (2 * NormalDist().inv_cdf(min(pair_error_rate, 0.499))) ** 2


def estimate_risk(
    model: PlatformModel, weights: FloatArray, weight_fraction: float, study_variance: float, expression: FloatArray
) -> tuple[float, float]:
    """Return a risk score's deviation from the study's mean, and its standard error. `weights` are per unit."""
    weights = model.compute_residuals(weights) / (weight_fraction * PARAMETERS.risk_attenuation)
    variance = PARAMETERS.risk_inflation * study_variance
    variance += PARAMETERS.risk_platform_inflation * (weights * weights * model.platform_variances).sum()
    return float((weights * (expression - model.platform_offsets)).sum()), math.sqrt(variance)


def _compute_pair_contrasts(matrix: FloatArray) -> FloatArray:
    """Return (eₖ − eⱼ)ᵀ `matrix` (eₖ − eⱼ) for each pair k, j."""
    return matrix.diagonal()[:, None] + matrix.diagonal() - matrix - matrix.T


def _orthonormalize(vectors: tuple[FloatArray, ...]) -> FloatArray:
    """Modified Gram-Schmidt, which drops dependent vectors. LAPACK's last digits would depend on the processor."""
    basis: list[FloatArray] = []
    for vector in vectors:
        original_squares = (vector * vector).sum()
        for axis in basis:
            vector = vector - (vector * axis).sum() * axis
        if (squares := (vector * vector).sum()) > 1e-12 * original_squares:
            basis.append(vector / math.sqrt(squares))
    return np.array(basis)
