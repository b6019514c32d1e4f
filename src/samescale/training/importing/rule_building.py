"""Building the runtime's rule from a published one and the reference study."""

from collections.abc import Mapping, Sequence

import numpy as np

from samescale.errors import StudyError
from samescale.messages import Option
from samescale.runtime.adaptation.gene_matching import FeaturePairs
from samescale.runtime.adaptation.mix import estimate_centroid_center
from samescale.runtime.arrays import FloatArray, IntArray
from samescale.runtime.rules.base import MAX_Z_SCORE, Rule
from samescale.runtime.rules.correlation import CorrelationRule, UncentredCorrelationRule
from samescale.runtime.rules.gene_sets import SingscoreRule, SsgseaRule
from samescale.runtime.rules.pairs import PairRule
from samescale.runtime.rules.weights import WeightedSumRule
from samescale.runtime.samples.design import Design
from samescale.runtime.samples.privacy import compute_central_mean
from samescale.training.candidates import list_gene_names
from samescale.training.importing.gene_matching import MatchedGenes

_UNBOUNDED = 1e50


def select_ranked_features(
    features: Sequence[str], symbols: Mapping[str, str], means: FloatArray, members: IntArray
) -> IntArray:
    """Return the features among which a gene set of `members` is ranked: these, and each gene's highest.

    They are sorted by descending mean, which breaks ssGSEA's ties, so that no score depends on the row order.
    """
    names = list_gene_names(features, symbols)
    [indices] = np.nonzero(names)
    pairs = FeaturePairs(np.unique(names, return_inverse=True)[1][indices], indices)
    ranked = np.union1d(indices[pairs.find_best_pair_indices(means[indices])], members)
    return ranked[np.argsort(-means[ranked], kind="stable")]


def build_rule(
    genes: MatchedGenes, design: Design, ranked: IntArray, correlation: str | None, proportions: FloatArray | None
) -> Rule:
    """`ranked` are the features among which a gene set is ranked. `proportions` are those of the study's classes."""
    published, indices, classes = genes.rule, genes.feature_indices, genes.rule.classes
    center = np.array([compute_central_mean(gene) for gene in genes.values])
    # The standard deviation of a gene that only one or two samples express would disclose their values.
    deviations = np.where(design.informative[indices], np.nanstd(genes.values, 1, ddof=1), 0)
    spreads = np.where(deviations > 0, deviations, 1)
    bounds = np.where(deviations > 0, MAX_Z_SCORE * deviations, _UNBOUNDED)[:, None] * [-1, 1]
    no_bounds = np.full((len(indices), 1), _UNBOUNDED) * [-1, 1]
    if published.pairs is not None:
        index_by_row = np.full(len(published.id_columns[0]), -1)
        index_by_row[genes.row_indices] = np.arange(len(indices))
        is_kept = (index_by_row[published.pairs] >= 0).all(1) & (published.row_weights > 0)
        (first, second), weights = index_by_row[published.pairs[is_kept]].T, published.coefficients[is_kept, 0]
        effects = (np.bincount(first, weights, len(indices)) - np.bincount(second, weights, len(indices)))[:, None] / 2
        intercept = float(published.intercepts[0])
        return PairRule(classes, indices, center, spreads, effects, no_bounds, first, second, weights, intercept)
    coefficients = published.coefficients[genes.row_indices]
    match published.rule_type:
        case "centroids":
            center = estimate_centroid_center(coefficients, genes.values, proportions)
            uses_ranks = float(correlation != "pearson")
            return CorrelationRule(classes, indices, center, np.ones(len(center)), coefficients, bounds, uses_ranks)
        case "uncentred-centroids":
            uses_ranks = float(correlation == "spearman")
            return UncentredCorrelationRule(classes, indices, center, spreads, coefficients, no_bounds, uses_ranks)
        case "singscore" | "ssgsea":
            weights = _average_by_direction(coefficients)
            if len(ranked) <= max(np.sum(weights > 0), np.sum(weights < 0)):
                raise StudyError(
                    "The reference study has no genes outside the set, so the set has no rank.",
                    t"Give all genes, or use {Option('rule_type', 'zscore')}.",
                )
            rule_class = SingscoreRule if published.rule_type == "singscore" else SsgseaRule
            return rule_class(classes, indices, center, spreads, weights, no_bounds, ranked, float(len(ranked)))
        case "zscore":
            center = np.where(deviations > 0, np.nanmean(genes.values, 1), center)
            weights, intercepts = _average_by_direction(coefficients * (deviations > 0)[:, None]), published.intercepts
        case _:  # The same linear function, reparameterized in z-scores.
            weights = coefficients * spreads[:, None]
            offsets = center if published.centers is None else center - published.centers[genes.row_indices]
            intercepts = published.intercepts + (coefficients * offsets[:, None]).sum(0)
    return WeightedSumRule(classes, indices, center, spreads, weights, bounds / spreads[:, None], intercepts)


def _average_by_direction(signs: FloatArray) -> FloatArray:
    """Return the weights that give the mean of the up genes less that of the down genes."""
    return signs / np.maximum(1, np.where(signs > 0, np.sum(signs > 0), np.sum(signs < 0)))
