"""Fitting the compatibility check to a study's expression, from closed-form leave-one-out metrics."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from samescale.messages import format_list
from samescale.runtime.arrays import BoolArray, FloatArray, IntArray, subsample_evenly
from samescale.runtime.block_matrix import BlockMatrix
from samescale.runtime.compatibility.check import Compatibility, Limits
from samescale.runtime.compatibility.parameters import PARAMETERS
from samescale.runtime.compatibility.ranges import FeatureMoments, FeatureSubsample, cluster_feature_modules
from samescale.runtime.runner import Runner
from samescale.runtime.samples.design import FEATURE_COUNT_THRESHOLDS
from samescale.runtime.samples.informative_features import MIN_SAMPLE_COUNT
from samescale.runtime.samples.privacy import check_distinct_samples, compute_interquartile_mean
from samescale.runtime.warning_log import warn

_SUBSAMPLE_VALUE_COUNT = 2**21
_SUBSAMPLE_FEATURE_COUNT_BOUNDS = 500, 8000

type AnyMatrix = BlockMatrix | FloatArray
type BlockFunction[Result] = Callable[[FloatArray], Result]


@dataclass(frozen=True, eq=False)
class _CorrelationTest:
    correlations: FloatArray  # Each sample's, held out.
    min_correlation: float | None  # For a new sample; None if the correlation cannot distinguish samples from noise.
    uses_modules: bool = False  # Else it uses the mean profile,
    group_means: FloatArray | None = None  # or the nearest of these.


def fit_compatibility(
    expression: AnyMatrix,
    informative: BoolArray,
    sample_names: Sequence[str],
    *,
    classes: IntArray | None = None,
    range_padding: FloatArray | None = None,
    class_deviation: float = 0,
    known_outliers: BoolArray | None = None,
    match_moments: bool = False,
    runner: Runner | None = None,
) -> tuple[Compatibility, BoolArray]:
    """Return the check, and a mask of the outlying samples. A warning names them.

    Args:
        expression: (features, samples), on the scale, NaN where missing.
        classes: each sample's class index, if known, so that a small class is not treated as outliers.
        range_padding: added to each feature's half-width, to cover classes that these samples may lack.
        class_deviation: the RMS by which such a class may lie outside the ranges, in units of expression.
        known_outliers: a mask of samples to exclude, such as arrays with artifacts.
        match_moments: for a scale that preserves each sample's mean and standard deviation, and limits those itself.
    """
    runner, sample_count, features = runner or Runner(), len(sample_names), np.flatnonzero(informative)
    # Samples are sorted by name, so that no sum depends on the order of the files.
    order = np.array(sorted(range(sample_count), key=sample_names.__getitem__))
    range_padding = np.zeros(len(features)) if range_padding is None else range_padding[features]
    classes = np.zeros(sample_count, int) if classes is None else classes[order]
    known_outliers = np.zeros(sample_count, bool) if known_outliers is None else known_outliers[order]
    match_moments = match_moments and len(features) >= FEATURE_COUNT_THRESHOLDS.feature_modules

    subsample_size = int(np.clip(_SUBSAMPLE_VALUE_COUNT // sample_count, *_SUBSAMPLE_FEATURE_COUNT_BOUNDS))
    subsample_indices = subsample_evenly(np.arange(len(features)), subsample_size)
    values = np.hstack(_map_blocks(np.ascontiguousarray, expression, features[subsample_indices], order, runner))
    subsample = FeatureSubsample(values, range_padding[subsample_indices], match_moments)
    check_distinct_samples(values)
    class_limit = class_deviation and class_deviation / FeatureMoments.from_values(values).overall_std
    class_limit *= PARAMETERS.upper_bound_factor
    is_inlier, deviations, test = _find_inliers(subsample, classes, known_outliers, class_limit)

    # A site's samples may all be of one class, which is more probable the fewer they are.
    inflation = math.sqrt(1 + PARAMETERS.small_site_sample_count / sample_count) if range_padding.any() else 1.0
    compute_limit = partial(_compute_limit, deviations[is_inlier], classes[is_inlier], values.shape[1])
    # Only a mean profile can exclude other tissues. Without one, the whole limit is inflated.
    uses_profile = test.min_correlation is not None and not test.uses_modules
    incompatible_limit = compute_limit(inflation) if uses_profile else inflation * compute_limit()
    incompatible_limit = max(incompatible_limit, class_limit)
    # The weight maps the minimum correlation to that limit.
    correlation_weight = 0.0 if test.min_correlation is None else incompatible_limit / (1 - test.min_correlation)
    distances = np.maximum(deviations, correlation_weight * (1 - test.correlations))
    max_unusual_limit = PARAMETERS.max_unusual_ratio * incompatible_limit
    unusual_limit = min(_compute_upper_bound(np.sqrt(distances[is_inlier])) ** 2, max_unusual_limit)

    moment_blocks = _map_blocks(FeatureMoments.from_values, expression, features, order[is_inlier], runner)
    overall_std = FeatureMoments.from_values(values[is_inlier]).overall_std
    means, half_widths = FeatureMoments.concatenate(moment_blocks).compute_reference_ranges(overall_std, range_padding)
    modules = None
    if test.uses_modules:
        modules = np.zeros(len(features), int)
        modules[subsample_indices] = cluster_feature_modules(values[is_inlier])

    outlier_mask = (~is_inlier | (distances > incompatible_limit))[np.argsort(order)]
    _warn_about_fit([sample_names[index] for index in order if outlier_mask[index]], test)
    limits, outlier_count = Limits(unusual_limit, incompatible_limit, None), int(outlier_mask.sum())
    ranges = informative, means, half_widths, modules, overall_std
    compatibility = Compatibility(*ranges, correlation_weight, match_moments, limits, outlier_count, test.group_means)
    return compatibility, outlier_mask


def with_likelihood_limit(
    compatibility: Compatibility, neg_log_likelihoods: Sequence[float | None], outlier_mask: BoolArray
) -> Compatibility:
    """Return `compatibility` with a 95% upper bound of `neg_log_likelihoods`, if the scale gives any."""
    values = np.array(neg_log_likelihoods, float)[~outlier_mask]
    if len(values) < MIN_SAMPLE_COUNT or np.isnan(values).any():
        return compatibility
    limits = replace(compatibility.limits, neg_log_likelihood=_compute_upper_bound(np.sort(values)))
    return replace(compatibility, limits=limits)


def _find_inliers(
    subsample: FeatureSubsample, classes: IntArray, known_outliers: BoolArray, min_limit: float
) -> tuple[BoolArray, FloatArray, _CorrelationTest]:
    """Return the inlier mask, and every sample's out-of-range RMS and correlation against the inliers.

    Outliers widen the ranges, and so mask each other. Therefore all candidates are first excluded. Each iteration
    readmits those that are within the inliers' limit, or within `tail_factor` of their largest deviation.
    """
    is_inlier = _select_all_if_too_few(~known_outliers & ~_find_outlier_candidates(subsample.values, classes))
    for remaining_iterations in reversed(range(PARAMETERS.max_outlier_iterations)):
        deviations, correlations = subsample.compute_held_out_metrics(is_inlier)
        test = _choose_test(subsample, is_inlier, classes, correlations)
        min_correlation = -1 if test.min_correlation is None else test.min_correlation
        is_eligible = ~known_outliers & (test.correlations >= min_correlation)
        is_reference = _select_all_if_too_few(is_inlier & is_eligible)
        limit = _compute_limit(deviations[is_reference], classes[is_reference], subsample.values.shape[1])
        limit = max(limit, min_limit, PARAMETERS.tail_factor * float(deviations[is_reference].max()))
        is_admitted = _select_all_if_too_few(is_eligible & (is_inlier | (deviations <= limit)))
        if not remaining_iterations or (is_admitted == is_inlier).all():
            break
        is_inlier = is_admitted
    return is_inlier, deviations, test


def _find_outlier_candidates(values: FloatArray, classes: IntArray) -> BoolArray:
    """Return a mask of the samples with a large mean squared deviation from their class's median."""
    values = values[:, subsample_evenly(np.arange(values.shape[1]), 1000)]
    mean_squares = np.empty(len(values))
    for class_mask in (classes == class_index for class_index in np.unique(classes)):
        class_values = values[class_mask]
        is_observed = ~np.isnan(class_values)
        counts = np.maximum(is_observed.sum(0), 1)
        medians = np.take_along_axis(np.sort(class_values, 0), np.array([(counts - 1) // 2, counts // 2]), 0).mean(0)
        mean_squares[class_mask] = np.nansum((class_values - medians) ** 2, 1) / np.maximum(is_observed.sum(1), 1)
    max_count = min(len(values) // 4, max(3, int(PARAMETERS.max_outlier_fraction * len(values))))
    is_distant = mean_squares > PARAMETERS.outlier_distance_ratio**2 * np.median(mean_squares)
    return is_distant & (mean_squares > np.sort(mean_squares)[-max_count - 1])


def _choose_test(
    subsample: FeatureSubsample, is_inlier: BoolArray, classes: IntArray, correlations: FloatArray
) -> _CorrelationTest:
    """Use the `correlations` with the study's mean profile or, if that is weak, those with its groups or modules."""
    sample_count, feature_count = subsample.values.shape
    null_std, may_lack_classes = 1 / math.sqrt(feature_count), subsample.range_padding.any()
    is_small_panel = feature_count < FEATURE_COUNT_THRESHOLDS.feature_modules
    if may_lack_classes and is_small_panel:  # Another class can have an unrelated profile.
        return _CorrelationTest(correlations, None)
    min_central_correlation, ratio = PARAMETERS.min_profile_correlation, PARAMETERS.min_correlation_ratio
    if may_lack_classes:  # In centred data, a few samples of one class share a weak, class-specific profile.
        min_central_correlation, ratio = PARAMETERS.min_site_profile_correlation, ratio / 2

    null_bound = min(3 * null_std, PARAMETERS.min_site_profile_correlation)
    profile_minimum = _compute_min_correlation(correlations, classes, is_inlier, null_bound, ratio)
    if profile_minimum and compute_interquartile_mean(correlations[is_inlier]) >= min_central_correlation:
        return _CorrelationTest(correlations, profile_minimum)

    group_masks = [is_inlier & (classes == class_index) for class_index in np.unique(classes)]
    group_masks = [mask for mask in group_masks if mask.sum() >= MIN_SAMPLE_COUNT]
    if is_small_panel and len(group_masks) > 1:
        group_correlations, group_means = subsample.compute_group_correlations(group_masks)
        group_minimum = _compute_min_correlation(group_correlations, classes, is_inlier, 0, ratio)
        if group_minimum and group_minimum >= ratio * min_central_correlation:
            # The correlation over few genes is noisy, so the minimum also admits the study's own variation.
            lower_bound = 1 - PARAMETERS.upper_bound_factor * _compute_upper_bound(1 - group_correlations[is_inlier])
            return _CorrelationTest(group_correlations, min(group_minimum, lower_bound), group_means=group_means)
    if not is_small_panel and is_inlier.sum() >= 2 * MIN_SAMPLE_COUNT:
        folds = np.arange(sample_count) % PARAMETERS.module_fold_count
        training_masks = (is_inlier & (folds != fold) for fold in range(PARAMETERS.module_fold_count))
        modules_by_fold = [cluster_feature_modules(subsample.values[mask]) for mask in training_masks]
        _, module_correlations = subsample.compute_held_out_metrics(is_inlier, modules_by_fold)
        null_bound = (math.sqrt(PARAMETERS.max_module_count) + 2.5) * null_std
        if module_minimum := _compute_min_correlation(module_correlations, classes, is_inlier, null_bound, ratio):
            return _CorrelationTest(module_correlations, module_minimum, uses_modules=True)
    return _CorrelationTest(correlations, None if may_lack_classes else profile_minimum)


def _compute_min_correlation(
    correlations: FloatArray, classes: IntArray, is_inlier: BoolArray, null_bound: float, ratio: float
) -> float | None:
    """Return `ratio` × the central correlation, but at least `null_bound`; or None if the inliers would fail that.

    The central correlation is that of the most distinct class if it is lower, so that this class is admitted. It counts
    the class's outliers too, since they may be most of it.
    """
    class_centers = _compute_class_centers(correlations, classes) if np.ptp(classes) else []
    central_correlation = min([compute_interquartile_mean(correlations[is_inlier]), *class_centers])
    minimum = max(ratio * central_correlation, null_bound)
    failing_fraction = np.mean(correlations[is_inlier] < minimum)
    return (
        minimum if central_correlation > 1.5 * minimum and failing_fraction <= PARAMETERS.max_failing_fraction else None
    )


def _compute_limit(deviations: FloatArray, classes: IntArray, feature_count: int, inflation: float = 1.0) -> float:
    """Return the limit for incompatible samples, from the inliers' out-of-range RMS `deviations`.

    `inflation` multiplies the minimum limit. It divides the central deviation, which a small sample overestimates.
    """
    max_class_deviation = max(_compute_class_centers(deviations, classes), default=0)
    return max(
        inflation * math.sqrt(PARAMETERS.min_limit**2 + PARAMETERS.single_feature_allowance / feature_count),
        PARAMETERS.tail_factor * float(np.sort(deviations)[-MIN_SAMPLE_COUNT:].mean()),
        PARAMETERS.central_deviation_factor / inflation * compute_interquartile_mean(deviations),
        PARAMETERS.upper_bound_factor * max(max_class_deviation, _compute_upper_bound(np.sqrt(deviations)) ** 2),
    )


def _compute_class_centers(values: FloatArray, classes: IntArray) -> list[float]:
    """Return the interquartile mean of `values` in each class that is large enough for one."""
    by_class = (values[classes == class_index] for class_index in np.unique(classes))
    return [compute_interquartile_mean(members) for members in by_class if len(members) >= MIN_SAMPLE_COUNT]


def _compute_upper_bound(values: FloatArray) -> float:
    """Return an approximate 95% normal prediction bound. A percentile would be one sample's value."""
    return float(values.mean() + PARAMETERS.upper_bound_z * values.std(ddof=1) * (1 + 2 / len(values)))


def _select_all_if_too_few(mask: BoolArray) -> BoolArray:
    return mask if mask.sum() >= MIN_SAMPLE_COUNT else np.ones_like(mask)


def _warn_about_fit(outliers: list[str], test: _CorrelationTest) -> None:
    if outliers:
        subject, pronoun = ("it", "it") if len(outliers) == 1 else (f"these {len(outliers):,} samples", "them")
        advice = f"Check {subject}, and consider removing {pronoun} from the study."
        warn(f"Excluded as outlying from the compatibility limits: {format_list(outliers)}.", advice)
    if test.min_correlation is None:
        advice = "So a new sample that is noise, or is misaligned with its ids, may not be detected."
        warn(f"These samples have no common mean profile, and no modules of correlated features. {advice}")


def _map_blocks[Result](
    function: BlockFunction[Result], expression: AnyMatrix, features: IntArray, samples: IntArray, runner: Runner
) -> list[Result]:
    """Apply `function` to each block (samples, some of `features`) of `expression`."""
    if not isinstance(expression, BlockMatrix):
        return [function(np.ascontiguousarray(expression[np.ix_(features, samples)].T))]
    blocks = expression.split_by_block(features) or [features]  # Copies of one sample have no informative feature.
    return list(runner.map(partial(_apply_to_block, function, expression.select_columns(samples)), blocks))


def _apply_to_block[Result](function: BlockFunction[Result], expression: BlockMatrix, features: IntArray) -> Result:
    return function(expression.take_rows(features).T)
