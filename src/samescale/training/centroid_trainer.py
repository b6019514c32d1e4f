"""Selecting the threshold of shrunken centroids by repeated cross-validation, and the temperature of their scores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from samescale.errors import FitError, StudyError
from samescale.messages import Option
from samescale.runtime.arrays import BoolArray, FloatArray, IntArray
from samescale.runtime.block_matrix import RowBlockMatrix, read_feature_rows
from samescale.runtime.rules.base import Rule
from samescale.runtime.rules.centroids import CentroidRule
from samescale.runtime.rules.decision_rules import apply_laplace_smoothing, softmax
from samescale.runtime.runner import Runner
from samescale.runtime.signature.evidence import ThresholdGrid, ThresholdSearch
from samescale.training.contrasts import ClassContrasts
from samescale.training.folds import assign_inner_folds
from samescale.training.moments import ClassMoments, compute_class_moments
from samescale.training.trainer import FitResult, Trainer, TrainingData


@dataclass(frozen=True)
class _SearchParameters:
    """The grids on which the threshold and the temperature are searched."""

    # With fewer genes a call depends on single values; more add noise that differs between laboratories.
    gene_counts: tuple[int, ...] = 50, 80, 120, 200, 300, 500
    multiclass_gene_counts: tuple[int, ...] = 800, 1300, 2000, 3200, 5000  # One distinct class can take all the above.
    genes_per_class_range: tuple[int, int] = 3, 50  # Multiclass candidates span this, in the class with the fewest.
    pamr_grid_size: int = 30  # The number of thresholds in the reported grid.
    log2_temperature_range: tuple[int, int] = -10, 6  # Relative to the mean margin of a score to its sample's maximum.


_PARAMETERS = _SearchParameters()


def fit_temperature(scores: FloatArray, classes: IntArray, priors: FloatArray) -> float:
    """Return the temperature that minimizes the log-loss of held-out scores (samples, classes)."""
    temperatures, losses = compute_log_losses(scores[None], classes, priors, steps_per_doubling=16)
    return float(temperatures[losses.argmin()])


def compute_log_losses(
    scores: FloatArray, classes: IntArray, priors: FloatArray, steps_per_doubling: int = 3
) -> tuple[FloatArray, FloatArray]:
    """Return a grid of temperatures and the log-loss at each, for held-out `scores` (repeats, samples, classes).

    Each class is weighted by its prior, regardless of its size. The targets get the same Laplace smoothing as the
    probabilities; otherwise a study without errors would drive the temperature to zero.
    """
    margins = np.ascontiguousarray((scores - scores.max(-1, keepdims=True)).transpose(2, 0, 1))  # Classes first.
    log2_temperatures = np.arange(*_PARAMETERS.log2_temperature_range, 1 / steps_per_doubling)
    temperatures = (float(-margins.mean()) or 1) * 2**log2_temperatures
    targets = apply_laplace_smoothing(np.eye(len(priors))[classes], len(classes)).T[:, None]
    logits = margins / temperatures[:, None, None, None]
    losses = np.log(np.exp(logits).sum(1)) - (targets * logits).sum(1)  # (temperatures, repeats, samples)
    weights = (priors / np.maximum(np.bincount(classes, minlength=len(priors)), 1))[classes]
    return temperatures, (losses.mean(1) * weights).sum(1)


@dataclass(frozen=True, eq=False)
class CentroidFitResult(FitResult):
    rule: CentroidRule
    contrasts: ClassContrasts
    threshold_search: ThresholdSearch | None
    threshold_grid: ThresholdGrid | None

    def build_size_matched_rule(self, final_fit: FitResult) -> Rule:
        if self.threshold_search is None:
            return self.rule
        threshold = self.contrasts.find_threshold(len(final_fit.rule.genes))
        return self.contrasts.build_shrunken_centroids(threshold, self.rule.classes, self.rule.priors)


@dataclass(frozen=True, eq=False)
class CentroidTrainer(Trainer):
    priors: FloatArray
    threshold: float | None = None  # By default chosen by cross-validation.
    max_genes: int | None = None
    is_final: bool = False  # Whether the rule is the signature's: then it is validated and gets pamr's grid.

    def create_fold_trainer(self) -> Trainer:
        return replace(self, is_final=False)

    def fit_rule(self, data: TrainingData, rng: Generator, runner: Runner) -> CentroidFitResult:
        outcomes, classes = data.outcomes, data.outcomes.classes
        repeats: IntArray = np.empty((0, len(classes)), int)  # The fold indices of each repeat.
        if self.is_final and outcomes.fold_indices is not None:
            repeats = outcomes.fold_indices[None]
        elif self.is_final or self.threshold is None:
            repeats = assign_inner_folds(classes, outcomes.groups, rng)
        masks = [repeat == fold_index for repeat in repeats for fold_index in np.unique(repeat)]
        held_out = np.array(masks, bool).reshape(-1, len(classes))  # (folds, samples)
        moments, *fold_moments = compute_class_moments(data.expression, data.usable_mask, classes, held_out, runner)
        usable_contrasts = ClassContrasts.from_moments(moments)
        study_moments, threshold = moments.select_features(data.selectable_mask), self.threshold
        if self.candidates:
            statistics = usable_contrasts.compute_pairwise_statistics(moments.counts)
            mask = self.candidates.select_features(moments, statistics, data.selectable_mask)
            data, threshold = replace(data, selectable_mask=mask), 0.0 if self.candidates.panel_size else threshold
        contrasts = usable_contrasts.select_features(data.selectable_mask)
        if not contrasts.max_abs_t_statistics.any():
            raise FitError("The classes do not differ in any feature that may enter a rule. Check the labels.")

        def build_folds(fold_count: int, feature_mask: BoolArray, gene_count: int | None) -> list[_Fold]:
            task = partial(_compute_fold_contrasts, usable_contrasts.standard_errors, feature_mask, gene_count)
            return list(map(_Fold, runner.map(task, fold_moments[:fold_count]), held_out, strict=False))

        search, grid = None, None
        if threshold is None:
            gene_counts = _select_gene_counts(contrasts, self.max_genes)
            folds = build_folds(len(held_out), data.selectable_mask, gene_counts[-1] + 1)
            search = _search_threshold(data, contrasts, folds, gene_counts, runner)
            threshold = search.thresholds[_select_candidate_index(search.log_loss, int(held_out.sum()))]
        if self.is_final:
            grid_mask = data.selectable_mask if self.candidates else data.usable_mask
            grid_folds = build_folds(len(np.unique(repeats[0])), grid_mask, None)  # The first repeat.
            grid = _compute_pamr_grid(
                data, usable_contrasts.select_features(grid_mask), grid_folds, self.priors, runner
            )
        rule = contrasts.build_shrunken_centroids(float(threshold), outcomes.class_names, self.priors)
        if self.is_final and not len(rule.genes):
            raise StudyError(
                f"No gene survives the threshold {threshold:g}.",
                t"Set {Option('threshold')} below {contrasts.max_abs_t_statistics.max():.4g}, "
                t"or omit it to select one by cross-validation.",
            )
        if self.is_final and self.max_genes and len(rule.genes) > self.max_genes:
            raise StudyError(
                t"The threshold {threshold:g} keeps {len(rule.genes):,} genes, more than "
                t"{Option('max_genes', self.max_genes)} allows. Give only one of the two."
            )
        return CentroidFitResult(rule, study_moments, contrasts, search, grid)


class _Fold(NamedTuple):
    contrasts: ClassContrasts  # Of the samples outside `held_out_mask`.
    held_out_mask: BoolArray


def _compute_fold_contrasts(
    standard_errors: FloatArray, feature_mask: BoolArray, gene_count: int | None, moments: ClassMoments
) -> ClassContrasts:
    """Return the contrasts of the features in `feature_mask`, or only of the top `gene_count` of them."""
    contrasts = ClassContrasts.from_moments(moments, standard_errors).select_features(feature_mask)
    return contrasts.select_above_threshold(contrasts.find_threshold(gene_count)) if gene_count else contrasts


def _select_gene_counts(contrasts: ClassContrasts, max_genes: int | None) -> list[int]:
    """Return the candidate rule sizes, in ascending order."""
    counts = list(_PARAMETERS.gene_counts)
    if len(contrasts.t_statistics) > 2:
        counts += _PARAMETERS.multiclass_gene_counts
        min_class_counts = np.array([_count_min_genes_per_class(contrasts, count) for count in counts])
        first, last = np.minimum(np.searchsorted(min_class_counts, _PARAMETERS.genes_per_class_range), len(counts) - 1)
        counts = counts[first : max(last + 1, len(_PARAMETERS.gene_counts))]
    max_count = min(counts[-1], max_genes or counts[-1], len(contrasts.feature_indices))
    counts = [*(count for count in counts if count < max_count), max_count]
    # Duplicates of one gene reach 0 at the same threshold, so a very small rule may not exist.
    counts = [count for count in counts if contrasts.find_threshold(count) < contrasts.max_abs_t_statistics.max()]
    if not counts:
        message = f"More than {max_count} features tie for the largest t statistic."
        raise FitError(message, t"Increase {Option('max_genes')}.")
    return counts


def _count_min_genes_per_class(contrasts: ClassContrasts, count: int) -> int:
    """Assign each of the top `count` genes to the class with its largest |t|, and return the smallest class total."""
    t_statistics = contrasts.select_above_threshold(contrasts.find_threshold(count)).t_statistics
    return int(np.bincount(np.abs(t_statistics).argmax(0), minlength=len(t_statistics)).min())


def _search_threshold(
    data: TrainingData, study_contrasts: ClassContrasts, folds: list[_Fold], counts: list[int], runner: Runner
) -> ThresholdSearch:
    """For each of `counts`, every fold selects that many of its own top genes and scores its held-out samples."""
    fold_genes = [fold.contrasts.feature_indices for fold in folds]
    genes = np.unique(np.concatenate([study_contrasts.feature_indices[:1], *fold_genes]))
    values, classes = read_feature_rows(data.expression, genes, runner), data.outcomes.classes
    class_count, repeat_count = len(study_contrasts.standard_errors), sum(fold.held_out_mask[0] for fold in folds)
    scores = np.empty((len(counts), repeat_count, len(classes), class_count))
    repeat_indices = np.zeros(len(classes), int)  # How often each sample has been held out so far.
    for contrasts, held_out_mask in folds:
        [held_out] = np.nonzero(held_out_mask)
        held_out_values = values[np.ix_(np.searchsorted(genes, contrasts.feature_indices), held_out)]
        fold_thresholds = [contrasts.find_threshold(count) for count in counts]
        scores[:, repeat_indices[held_out], held_out] = contrasts.compute_scores(held_out_values, fold_thresholds)
        repeat_indices[held_out] += 1
    equal_priors = np.full(class_count, 1 / class_count)
    losses = tuple(float(compute_log_losses(candidate, classes, equal_priors)[1].min()) for candidate in scores)
    thresholds = tuple(map(study_contrasts.find_threshold, counts))
    return ThresholdSearch(thresholds, tuple(map(study_contrasts.count_genes, thresholds)), losses)


def _select_candidate_index(log_losses: Sequence[float], prediction_count: int) -> int:
    """Return the mean index of the candidates, weighted by the likelihood of their held-out predictions.

    If one candidate clearly minimizes the loss, this is its index. If several have similar losses, this varies less
    with the seed than the argmin does.
    """
    likelihoods = softmax(-prediction_count * np.array(log_losses))
    return round(float((likelihoods * np.arange(len(likelihoods))).sum()))


def _compute_pamr_grid(
    data: TrainingData, contrasts: ClassContrasts, folds: list[_Fold], priors: FloatArray, runner: Runner
) -> ThresholdGrid:
    """Return the error counts of pamr.cv, for thresholds from 0 to the one that removes every gene.

    As in pamr, every fold keeps the whole study's thresholds and priors.
    """
    thresholds = np.linspace(0, contrasts.max_abs_t_statistics.max(), _PARAMETERS.pamr_grid_size).tolist()
    blocks, classes = data.expression.split_by_block(contrasts.feature_indices), data.outcomes.classes
    parts = runner.map(partial(_compute_block_scores, data.expression, folds, thresholds), blocks)
    is_error = sum(parts, np.log(priors)).argmax(-1) != classes  # Scores are sums over genes, so blocks add up.
    class_error = np.mean([is_error[:, classes == index].mean(1) for index in range(len(priors))], 0)
    gene_counts = tuple(map(contrasts.count_genes, thresholds))
    return ThresholdGrid(tuple(thresholds), gene_counts, tuple(is_error.sum(1).tolist()), tuple(class_error.tolist()))


def _compute_block_scores(
    expression: RowBlockMatrix, folds: list[_Fold], thresholds: list[float], genes: IntArray
) -> FloatArray:
    """Return the contribution of one block of `genes` to the held-out scores: (thresholds, samples, classes)."""
    values, first_contrasts = expression.take_rows(genes), folds[0].contrasts
    block_slice = slice(*np.searchsorted(first_contrasts.feature_indices, [genes[0], genes[-1] + 1]))
    scores = np.empty((len(thresholds), values.shape[1], len(first_contrasts.standard_errors)))
    for contrasts, held_out_mask in folds:
        scores[:, held_out_mask] = contrasts.subset(block_slice).compute_scores(values[:, held_out_mask], thresholds)
    return scores
