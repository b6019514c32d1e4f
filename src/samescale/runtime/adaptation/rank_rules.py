"""Completing the transfer of a platform-independent rule. Its scores stay as published, and only its cut-offs move."""

from dataclasses import replace

import numpy as np

from samescale.runtime.adaptation.gene_matching import FeaturePairs, select_highest_features
from samescale.runtime.adaptation.mix import reweight_score_distribution
from samescale.runtime.adaptation.parameters import TRANSFER_PARAMETERS
from samescale.runtime.adaptation.transfer import TransferResult
from samescale.runtime.arrays import FloatArray
from samescale.runtime.block_matrix import RowBlockMatrix
from samescale.runtime.rules.base import Rule
from samescale.runtime.rules.decision_rules import CutOffs
from samescale.runtime.rules.gene_sets import GeneSetRule
from samescale.runtime.runner import Runner


def match_ranked_genes(
    rule: Rule, pairs: FeaturePairs, expression: RowBlockMatrix, sample_count: int, runner: Runner
) -> Rule:
    """Replace a gene set's ranked features, still the parent's, with the site's highest feature for each."""
    if not isinstance(rule, GeneSetRule):
        return rule
    best_features = select_highest_features(pairs, rule.ranked, expression, sample_count, runner)
    return replace(rule, ranked=np.union1d(best_features, rule.genes))


def move_cut_offs(transfer: TransferResult, site_scores: FloatArray) -> TransferResult:
    """Map the study's score distribution, at the site's group proportions, to the mean and variance at the site."""
    cut_offs = transfer.decision_rule
    if not isinstance(cut_offs, CutOffs):
        return transfer
    mean, variance = np.mean(cut_offs.risks, keepdims=True), float(np.var(cut_offs.risks))
    if transfer.class_proportions is not None:
        mean, variance = reweight_score_distribution(mean, np.eye(1), cut_offs, transfer.class_proportions)
    scores, prior_df = site_scores[:, 0], TRANSFER_PARAMETERS.variance_prior_df
    variance_ratio = np.nanvar(scores) / variance if variance > 1e-20 else 1
    std_ratio = np.sqrt((len(scores) * variance_ratio + prior_df) / (len(scores) + prior_df))

    def move_scores(values: tuple[float, ...]) -> tuple[float, ...]:
        return tuple((np.nanmean(scores) + std_ratio * (np.array(values) - mean)).tolist())

    moved = replace(cut_offs, cut_offs=move_scores(cut_offs.cut_offs), risks=move_scores(cut_offs.risks))
    return replace(transfer, decision_rule=moved)
