"""Transfer against naive implementations of docs/methods/transfer.md, which use least squares and dense matrices."""

import numpy as np
import pytest
from platforms import GENE_COUNT, PROBE_SYMBOLS, SYMBOLS, simulate_measurements, train_array_signature
from scipy.special import softmax
from scipy.stats import norm, rankdata

import samescale as ss
from samescale.runtime.transfer.model import PlatformModel, estimate_risk
from samescale.runtime.transfer.parameters import PARAMETERS
from samescale.training.multi_cohort import leave_one_cohort_out
from samescale.training.multi_cohort.platform_effects import estimate_platform_effects

TOLERANCE = 1e-8  # Least squares and Gram-Schmidt round differently.


def compute_quantiles(class_means, stds):
    """Each gene contributes its mean ± 1 standard deviation. The classes' quantiles are averaged."""
    points = np.mean([sorted([*(means - stds), *(means + stds)]) for means in class_means], axis=0)
    return (points[::2] + points[1::2]) / 2


def map_ranks(values, quantiles):
    return np.interp(rankdata(values), np.arange(1, len(values) + 1), quantiles)


def build_projection(*columns):
    matrix = np.column_stack(columns)
    return matrix @ np.linalg.pinv(matrix)


def build_trend_projection(center):
    return build_projection(np.ones(len(center)), center, center**2)


def compute_platform_moments(quantiles, effects, indices):
    prior = np.full(len(indices), (PARAMETERS.platform_std_ratio * quantiles.std()) ** 2)
    if effects is None:
        return np.zeros(len(indices)), prior
    df = effects.cohort_count - 1, PARAMETERS.platform_prior_df
    variances = np.average([effects.variances[indices], prior], axis=0, weights=df)
    return effects.offsets[indices], variances * prior / variances.mean()


def compute_probabilities(signature, values, indices):
    """`values` are those of the summary's features at `indices`."""
    summary, rule, effects = signature.summary, signature.rule, signature.platform_effects
    class_means, spreads = signature.class_profiles.means[:, indices], signature.class_profiles.spreads[indices]
    center, quantiles = class_means.mean(0), compute_quantiles(class_means, summary.deviations[indices])
    platform_offsets, platform_variances = compute_platform_moments(quantiles, effects, indices)
    offsets, scale_factors = class_means - center, np.sqrt(spreads**2 + platform_variances)
    largest_contrasts = sorted(np.abs(offsets / scale_factors).max(0), reverse=True)
    threshold = largest_contrasts[min(PARAMETERS.genes_per_class * len(offsets), len(indices) - 1)]
    shrunken = offsets - np.clip(offsets, -threshold * scale_factors, threshold * scale_factors)

    identity, effect_sizes = np.eye(len(indices)), offsets.std(0)
    detrend = identity - build_trend_projection(center)
    common_shifts = build_projection(detrend @ effect_sizes, detrend @ (effect_sizes * (rankdata(center) - 1)))
    shift_covariance = PARAMETERS.common_shift_factor * common_shifts
    weights = np.linalg.solve(identity + shift_covariance, detrend @ (shrunken / scale_factors**2).T).T
    covariance = np.diag(platform_variances) + platform_variances.mean() * shift_covariance

    expression = map_ranks(values, quantiles) - platform_offsets
    scores = [
        w @ (expression - PARAMETERS.attenuation * offset / 2) for w, offset in zip(weights, offsets, strict=True)
    ]
    evidence = signature.evidence
    error_rate = (evidence.samples * (1 - evidence.balanced_accuracy) + 0.5) / (evidence.samples + 1)
    d_prime = 2 * norm.isf(error_rate / (len(scores) - 1))
    best, log_odds = np.argmax(scores), np.zeros(len(scores))
    for other in set(range(len(scores))) - {best}:
        direction = weights[best] - weights[other]
        separation = direction @ (offsets[best] - offsets[other])
        variance = PARAMETERS.within_class_inflation * (separation / d_prime) ** 2
        variance += PARAMETERS.platform_inflation * direction @ covariance @ direction
        margin = ((scores[best] - scores[other]) ** -4 + (PARAMETERS.max_margin * separation) ** -4) ** -0.25
        log_odds[other] = -separation * margin / variance
    probabilities = softmax(log_odds / (effects.temperature if effects else 1) + np.log(rule.priors))
    return (PARAMETERS.smoothing_sample_count * probabilities + 1) / (PARAMETERS.smoothing_sample_count + len(scores))


def train_pooled_signature():
    studies = []
    for seed in (11, 12, 13):
        table, sheet = simulate_measurements("array", (6, 6), seed)
        affinities = np.random.default_rng(seed).normal(size=(GENE_COUNT, 1)) * np.tile(
            [[0.2], [1]], (GENE_COUNT // 2, 1)
        )
        studies.append(ss.open_study(table + affinities, sheet))
    return ss.train(studies, "class", annotation=PROBE_SYMBOLS, threshold=1)


@pytest.mark.parametrize("sizes", [(20, 20), (8, 8, 8), None], ids=["two classes", "three classes", "pooled"])
def test_probabilities_match_naive_implementation(sizes):
    signature = train_array_signature(sizes) if sizes else train_pooled_signature()
    assert (signature.platform_effects is None) == bool(sizes)
    table = simulate_measurements("counts", [2] * len(signature.classes), 2)[0].drop(SYMBOLS[::7])
    symbols = np.array(signature.feature_symbols)[signature.summary.features]
    [indices] = np.nonzero(np.isin(symbols, table.index))
    for result in signature.diagnose(table, transfer=True):
        expected = compute_probabilities(signature, table.loc[symbols[indices], result.sample].to_numpy(), indices)
        np.testing.assert_allclose([result.probabilities[name] for name in signature.classes], expected, TOLERANCE)


def test_platform_effects_match_naive_implementation(monkeypatch, tmp_path):
    calls = []

    def record_arguments(fit, pooled):
        calls.append((fit.moments, pooled))
        return estimate_platform_effects(fit, pooled)

    monkeypatch.setattr(leave_one_cohort_out, "estimate_platform_effects", record_arguments)
    signature = train_pooled_signature()
    signature.save(path := tmp_path / "pooled.signature")
    effects, [(moments, pooled)] = ss.load_signature(path).platform_effects, calls
    center, quantiles = moments.means.mean(0), compute_quantiles(moments.means, moments.deviations)
    residuals = []
    for shifts, scale_factors in zip(pooled.shifts, pooled.scale_factors, strict=True):
        locations = (center - shifts[moments.feature_indices]) / scale_factors[moments.feature_indices]
        mapped = map_ranks(locations, quantiles)
        residuals.append(mapped - np.polyval(np.polyfit(center, mapped, 2), center))
    assert effects.cohort_count == 3 and effects.temperature >= PARAMETERS.min_temperature
    np.testing.assert_allclose(effects.offsets, np.mean(residuals, axis=0), atol=TOLERANCE)
    np.testing.assert_allclose(effects.variances, np.var(residuals, axis=0, ddof=1), atol=TOLERANCE)
    is_variable = signature.summary.features % 2 == 1  # Their simulated variance is 25 times as large.
    assert effects.variances[is_variable].mean() > 5 * effects.variances[~is_variable].mean()


def test_risk_and_standard_error_match_naive_implementation():
    rng, indices = np.random.default_rng(0), np.arange(50)
    means, stds, weights, values = rng.normal(8, 2, 50), rng.uniform(0.2, 1, 50), *rng.normal(size=(2, 50))
    model, quantiles = PlatformModel.build(means[None], stds, indices, None), compute_quantiles([means], stds)
    actual = estimate_risk(model, weights, 0.9, 3, model.map_to_quantiles(values))

    weights = (weights - build_trend_projection(means) @ weights) / 0.9 / PARAMETERS.risk_attenuation
    platform_variance = weights**2 @ compute_platform_moments(quantiles, None, indices)[1]
    variance = PARAMETERS.risk_inflation * 3 + PARAMETERS.risk_platform_inflation * platform_variance
    np.testing.assert_allclose(actual, [weights @ map_ranks(values, quantiles), np.sqrt(variance)], TOLERANCE)
