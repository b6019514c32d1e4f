"""Selecting the unlabelled samples from which a site's class profiles are fitted.

Patients of an untrained class would widen the profile of their predicted class, which would then admit others like
them. They lack that class's markers, which the parent's profiles name, so they form a cluster with low marker scores.
"""

import numpy as np

from samescale.runtime.adaptation.gene_matching import FeaturePairs, select_highest_features
from samescale.runtime.adaptation.parameters import PARAMETERS
from samescale.runtime.arrays import BoolArray, FloatArray, IntArray
from samescale.runtime.block_matrix import RowBlockMatrix, read_feature_rows
from samescale.runtime.compatibility.novelty import ClassProfiles
from samescale.runtime.compatibility.ranges import FeatureMoments
from samescale.runtime.compatibility.score_groups import split_into_two_clusters
from samescale.runtime.runner import Runner
from samescale.runtime.samples.informative_features import MIN_SAMPLE_COUNT


def select_class_members(
    profiles: ClassProfiles, pairs: FeaturePairs, expression: RowBlockMatrix, classes: IntArray, runner: Runner
) -> BoolArray:
    """Mask the samples that express the markers of their predicted `classes`, by the parent's `profiles`."""
    is_member, sizes = np.ones(len(classes), bool), np.bincount(classes, minlength=len(profiles.classes))
    for class_index in np.flatnonzero((sizes > MIN_SAMPLE_COUNT) & (len(classes) - sizes >= MIN_SAMPLE_COUNT)).tolist():
        is_predicted = classes == class_index
        other_means = np.average(profiles.means, 0, np.where(np.arange(len(sizes)) == class_index, 0, sizes))
        effect_sizes = (profiles.means[class_index] - other_means) / profiles.spreads
        scores = _compute_marker_scores(profiles, effect_sizes, pairs, expression, len(classes), runner)
        scores = scores[is_predicted] - scores[~is_predicted].mean()
        is_high = split_into_two_clusters(scores, 1) == 1
        if MIN_SAMPLE_COUNT <= is_high.sum() < len(scores):
            is_lacking = scores[~is_high].mean() < PARAMETERS.min_marker_score_ratio * scores[is_high].mean()
            is_member[is_predicted] = is_high | ~is_lacking
    return is_member


def _compute_marker_scores(
    profiles: ClassProfiles,
    effect_sizes: FloatArray,
    pairs: FeaturePairs,
    expression: RowBlockMatrix,
    sample_count: int,
    runner: Runner,
) -> FloatArray:
    """Return each sample's weighted sum of the centred z-scores of the shared genes with the largest `effect_sizes`."""
    [shared] = np.nonzero(np.isin(profiles.features, pairs.source_indices))
    markers = np.sort(shared[np.argsort(-effect_sizes[shared], kind="stable")[: PARAMETERS.member_marker_count]])
    features = select_highest_features(pairs, profiles.features[markers], expression, sample_count, runner)
    unique_features, rows = np.unique(features, return_inverse=True)
    values = read_feature_rows(expression, unique_features, runner)[rows].T
    deviations = np.nan_to_num(values - FeatureMoments.from_values(values).means)
    return (deviations * (effect_sizes / profiles.spreads)[markers]).sum(1)
