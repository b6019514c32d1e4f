"""The parent signature's study summary, which is reconstructed from the rule if the file has none."""

import numpy as np

from samescale.errors import StudyError
from samescale.messages import format_count
from samescale.runtime.adaptation.linear_algebra import compute_covariance
from samescale.runtime.rules.centroids import CentroidRule
from samescale.runtime.signature.evidence import ClassEvidence
from samescale.runtime.signature.signature import Signature
from samescale.runtime.signature.summary import StudySummary

_MIN_GENE_COUNT = 10
_DEFAULT_STD_RATIO = 0.6  # A gene's standard deviation over its `spread`, which includes the fudge factor.
_DEFAULT_SCORE_STD_RATIO = 0.25  # The within-class standard deviation of scores over the class separation.


def get_parent_summary(parent: Signature) -> StudySummary:
    if parent.adaptation:
        raise StudyError(
            "This signature is adapted already, and no longer holds its study's class means. Adapt the one that it "
            f"was made from, whose checksum begins with {parent.adaptation.parent[:12]}."
        )
    if parent.summary:
        return parent.summary
    if len(parent.genes) < _MIN_GENE_COUNT or not (
        isinstance(parent.rule, CentroidRule) and isinstance(parent.evidence, ClassEvidence)
    ):
        raise StudyError(
            f"This signature is of format 1.0, which keeps too little of its study to adapt a rule of "
            f"{format_count(len(parent.genes), 'gene')}. Train it again."
        )
    return _reconstruct_summary(parent.rule, parent.evidence)


def _reconstruct_summary(rule: CentroidRule, evidence: ClassEvidence) -> StudySummary:
    """Invert the soft thresholding to estimate the class means, and assume default within-class variances."""
    class_sizes = np.array(list(evidence.class_sizes.values()))
    proportions = class_sizes / class_sizes.sum()
    offsets = rule.coefficients + np.sign(rule.coefficients) * rule.threshold * np.sqrt(
        1 / class_sizes - 1 / class_sizes.sum()
    )
    # Classes whose coefficient is zero get a common offset that makes the weighted mean offset zero.
    is_zero = rule.coefficients == 0
    offsets -= is_zero * ((offsets * proportions).sum(1) / np.maximum((is_zero * proportions).sum(1), 1e-12))[:, None]
    class_scores = np.einsum("gk,gj->kj", offsets, rule.coefficients)
    return StudySummary(
        rule.genes,
        rule.center,
        _DEFAULT_STD_RATIO * rule.spread,
        proportions,
        rule.center[:, None] + rule.spread[:, None] * offsets,
        _DEFAULT_SCORE_STD_RATIO**2 * 2 * compute_covariance(class_scores),
        np.ones(len(class_sizes)),
    )
