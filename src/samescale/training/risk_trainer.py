"""A risk score from shrunken Cox scores. docs/methods/rules.md has the formulas."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.random import Generator

from samescale.errors import FitError
from samescale.messages import Option
from samescale.runtime.arrays import BoolArray, FloatArray, IntArray
from samescale.runtime.block_matrix import RowBlockMatrix, read_feature_rows
from samescale.runtime.rules.base import MAX_Z_SCORE
from samescale.runtime.rules.weights import WeightedSumRule
from samescale.runtime.runner import Runner
from samescale.runtime.samples.design import FEATURE_COUNT_THRESHOLDS
from samescale.training.contrasts import apply_soft_threshold, compute_fudge_factor, find_threshold_for_gene_count
from samescale.training.moments import ClassMoments, compute_overall_moments
from samescale.training.trainer import FitResult, Trainer, TrainingData

RISK_GROUP_NAMES = "low", "high"
# Fixed, since typical event counts are too low for cross-validation to distinguish rule sizes.
MAX_RISK_GENE_COUNT = 500
_MAX_GENE_FRACTION = 0.25  # Without this limit, the genes of a small table would get almost no shrinkage.


@dataclass(frozen=True, eq=False)
class RiskTrainer(Trainer):
    max_genes: int | None = None

    def fit_rule(self, data: TrainingData, rng: Generator, runner: Runner) -> FitResult:
        expression, times, has_event = data.expression, data.outcomes.times, data.outcomes.event_indicators
        assert times is not None and has_event is not None
        moments = compute_overall_moments(expression, data.selectable_mask, len(times), runner)
        task = partial(_compute_block_scores, expression, moments, times, has_event)
        scores, variances = np.hstack(list(runner.map(task, expression.split_by_block(moments.feature_indices))))
        standard_errors = np.sqrt(variances)
        statistics = scores / (standard_errors + compute_fudge_factor(standard_errors))
        is_candidate = np.ones(len(statistics), bool)
        if self.candidates:
            mask = self.candidates.select_features(moments, statistics[None], data.selectable_mask)
            is_candidate = mask[moments.feature_indices]
        statistics *= is_candidate

        max_count = max(FEATURE_COUNT_THRESHOLDS.risk_gene_selection, int(_MAX_GENE_FRACTION * is_candidate.sum()))
        gene_count = min(self.max_genes or max_count, max_count, MAX_RISK_GENE_COUNT)
        shrunken = apply_soft_threshold(statistics, find_threshold_for_gene_count(np.abs(statistics), gene_count))
        [indices] = np.nonzero(shrunken)
        if not len(indices):
            message = "No feature has a Cox score above the threshold."
            raise FitError(message, t"Check the follow-up, or increase {Option('max_genes')}.")
        genes, weights = moments.feature_indices[indices], shrunken[indices, None]
        center, deviations = moments.center[indices], moments.deviations[indices]
        bounds = np.tile([-MAX_Z_SCORE, MAX_Z_SCORE], (len(genes), 1))
        rule = WeightedSumRule(RISK_GROUP_NAMES, genes, center, deviations, weights, bounds, np.zeros(1))
        # In standard deviations of the study's risks, so that the rules of different folds can be compared.
        values = read_feature_rows(expression, genes, runner)
        risk_std = np.std([rule.compute_scores(sample) for sample in values.T]) or 1
        return FitResult(replace(rule, coefficients=rule.coefficients / risk_std), moments)


def compute_cox_score_statistics(values: FloatArray, times: FloatArray, has_event: BoolArray) -> FloatArray:
    """For each row of `values` (genes, samples), return the Cox score U at a coefficient of 0, and its variance V.

    Each event adds to U the patient's value minus the mean of the risk set, and to V the variance of the risk set.
    Tied events share one risk set (Breslow's method).
    """
    order = np.argsort(-times, kind="stable")
    values, times, has_event = np.ascontiguousarray(values.T[order].T), times[order], has_event[order]
    at_risk_counts = np.searchsorted(-times, -times[has_event], "right")  # Each risk set is a prefix.
    terms = values.astype(complex)  # The imaginary parts are the squares, so one pass gives both running sums.
    np.square(values, out=terms.imag)
    sums = np.cumsum(terms, 1, out=terms).take(at_risk_counts - 1, 1)
    means, mean_squares = sums.real / at_risk_counts, sums.imag / at_risk_counts
    return np.array([(values.compress(has_event, 1) - means).sum(1), np.maximum(mean_squares - means**2, 0).sum(1)])


def _compute_block_scores(
    expression: RowBlockMatrix, moments: ClassMoments, times: FloatArray, has_event: BoolArray, genes: IntArray
) -> FloatArray:
    centred = expression.take_rows(genes)
    centred -= moments.center[np.searchsorted(moments.feature_indices, genes), None]
    centred[np.isnan(centred)] = 0  # Mean imputation.
    return compute_cox_score_statistics(centred, times, has_event)
