"""Each optimised step, against a naive reference implementation."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import optimize, special, stats

from samescale.preprocessing.median_polish import run_median_polish
from samescale.preprocessing.rma import _compute_truncated_normal_mean
from samescale.preprocessing.signed_rank_kernel import compute_signed_rank_p_values
from samescale.preprocessing.vsn_kernel import compute_block_sums
from samescale.quality.probe_model import fit_probesets
from samescale.quality.probe_model_kernel import _select_median_magnitude
from samescale.runtime.samples.design import ProbeSelection
from samescale.runtime.samples.sample import Sample, encode_values
from samescale.runtime.scales.summarization import map_ranks_to_quantiles, summarize_probesets
from samescale.runtime.scales.vsn_likelihood import minimize_neg_log_likelihood

SEEDS = st.integers(0, 2**32)
RAW_VALUES = st.one_of(st.integers(0, 40).map(lambda n: n / 4), st.floats(-1e6, 1e6, width=32), st.just(np.nan))


@given(st.sampled_from([np.float32, np.float64]).flatmap(lambda t: arrays(t, st.integers(1, 60), elements=RAW_VALUES)))
def test_encode_values_is_lossless(raw):
    unique_values, counts, inverse_indices = encode_values(raw)
    expected_values, expected_counts = np.unique(raw, return_counts=True)
    np.testing.assert_array_equal(unique_values, expected_values)
    np.testing.assert_array_equal(counts, expected_counts)
    np.testing.assert_array_equal(unique_values[inverse_indices], raw)


@given(SEEDS, st.sampled_from([np.float32, np.float64]), st.integers(0, 2), st.sampled_from([0, -1, 0.03, 1e7, np.nan]))
def test_encode_scanner_values_is_lossless(seed, dtype, decimals, last):
    raw = np.append(np.random.default_rng(seed).lognormal(5, 1.5, 70_000).clip(0, 65535).round(decimals), last)
    test_encode_values_is_lossless.hypothesis.inner_test(raw.astype(dtype))


@pytest.mark.parametrize("size", [1, 2, 10, 11, 16, 17])
def test_summarize_probesets_equals_median(size):
    random = np.random.default_rng(size)
    raw, effects = random.normal(8, 1, (2, 5000 * size)).round(2)
    sample = Sample("x", *encode_values(raw))
    selection = ProbeSelection(np.arange(5000), np.arange(5001) * size, np.arange(len(raw)))
    actual = summarize_probesets(sample.unique_values, sample, effects, selection)
    np.testing.assert_array_equal(actual, np.median((raw - effects).reshape(-1, size), 1))


@given(SEEDS, st.integers(2, 40), st.floats(0, 0.5))
def test_rank_mapping_with_ties_and_missing_values(seed, size, missing_fraction):
    random = np.random.default_rng(seed)
    target, raw = np.sort(random.normal(size=size)), random.integers(0, 9, size).astype(float)
    raw[2:][random.random(size - 2) < missing_fraction] = np.nan
    sample = Sample("x", *encode_values(raw))
    ranks = stats.rankdata(raw, nan_policy="omit")
    expected = np.interp((ranks - 1) * (size - 1) / (np.isfinite(raw).sum() - 1), np.arange(size), target)
    np.testing.assert_allclose(map_ranks_to_quantiles(target, sample)[sample.inverse_indices], expected, atol=1e-12)


def run_naive_median_polish(values):
    residuals, effects, previous = values.copy(), np.zeros(len(values)), 0
    for _ in range(10):
        medians = np.median(residuals, axis=1)
        effects += medians
        residuals -= medians[:, None]
        residuals -= np.median(residuals, axis=0)
        total = np.abs(residuals).sum()
        if total == 0 or abs(1 - previous / total) < 0.01:
            break
        previous = total
    effects -= np.median(effects)
    return effects, np.median(values - effects[:, None], axis=0)


@given(
    SEEDS,
    st.sampled_from([1, 2, 3, 8, 21, 100, 401, 430]),
    st.lists(st.sampled_from([1, 2, 4, 11, 16, 48, 49, 70, 200]), min_size=1, max_size=8),
    st.booleans(),
)
def test_median_polish(seed, array_count, sizes, has_ties):
    values = np.random.default_rng(seed).normal(8, 2, (sum(sizes), array_count))
    values = values.round() if has_ties else values
    starts = np.cumsum([0, *sizes])
    effects, expression = run_median_polish(values.T, starts)
    expected = [run_naive_median_polish(part) for part in np.split(values, starts[1:-1])]
    np.testing.assert_allclose(effects, np.concatenate([pair[0] for pair in expected]), rtol=0, atol=1e-12)
    np.testing.assert_allclose(expression, [pair[1] for pair in expected], rtol=0, atol=1e-12)


def test_truncated_normal_mean_in_both_tails():
    z = np.linspace(-200, 50, 1001)
    expected = z + np.sqrt(2 / np.pi) / special.erfcx(np.maximum(-z, -25) / np.sqrt(2))
    np.testing.assert_allclose(_compute_truncated_normal_mean(z), expected, rtol=1e-10)


def fit_naive_probe_model(values):
    probes, n = values.shape
    sums_to_zero = np.vstack([np.eye(probes - 1), -np.ones(probes - 1)])
    design = np.hstack([np.tile(np.eye(n), (probes, 1)), sums_to_zero.repeat(n, 0)])
    weights = np.ones(values.size)

    def solve_weighted_least_squares():
        inverse = np.linalg.inv(design.T @ (weights[:, None] * design))
        fitted = inverse @ design.T @ (weights * values.ravel())
        return fitted, values.ravel() - design @ fitted, inverse

    fitted, residuals, inverse = solve_weighted_least_squares()
    for _ in range(20):
        scale, previous = np.median(np.abs(residuals)) / 0.6745, residuals
        if scale < 1e-10:
            break
        weights = 1.345 * scale / np.maximum(np.abs(residuals), 1.345 * scale)
        fitted, residuals, inverse = solve_weighted_least_squares()
        if np.linalg.norm(residuals - previous) < 1e-4 * np.linalg.norm(previous):
            break
    return fitted[:n], np.sqrt(np.diag(inverse)[:n])


@given(SEEDS, st.integers(1, 12), st.integers(1, 9))
def test_probe_level_model(seed, probes, array_count):
    values = np.random.default_rng(seed).standard_t(3, (4, probes, array_count))
    expected = np.array([fit_naive_probe_model(probeset) for probeset in values]).transpose(1, 0, 2)
    np.testing.assert_allclose(fit_probesets(values), expected, rtol=0, atol=1e-9)


@given(arrays(float, st.integers(1, 20), elements=st.sampled_from([-2, -1, -0.5, 0.5, 1, 2, 3, np.nan])))
def test_signed_rank_statistic(scores):
    usable = scores[np.isfinite(scores)]
    n, ties = len(usable), np.unique(usable, return_counts=True)[1] - 1
    variance = n * (n + 1) * (2 * n + 1) / 24 - (ties**3 - ties).sum() / 48
    statistic = stats.rankdata(np.abs(usable))[usable > 0].sum()
    expected = (statistic - n * (n + 1) / 4) / np.sqrt(variance) if n else 0
    assert compute_signed_rank_p_values(scores[:, None].copy())[0] == pytest.approx(stats.norm.sf(expected))


@pytest.mark.parametrize("missing_fraction", [0, 0.2])
@pytest.mark.parametrize("n", [2, 5])
def test_vsn_matches_general_optimiser(n, missing_fraction):
    random = np.random.default_rng(n)
    raw = random.lognormal(4, 1.5, 400) * random.lognormal(0, 0.15, (n, 400)) + random.normal(50, 8, (n, 400))
    raw *= random.uniform(0.5, 2, (n, 1))
    raw[1:][random.random((n - 1, 400)) < missing_fraction] = np.nan

    def compute_neg_log_likelihood(parameters):
        a, b = parameters.reshape(2, n, 1)
        z = a + np.exp(b) * raw
        residuals = np.arcsinh(z) - np.nanmean(np.arcsinh(z), axis=0)
        size = np.isfinite(raw).sum()
        return size / 2 * (np.log(2 * np.pi * np.nanmean(residuals**2)) + 1) + np.nansum(np.log1p(z * z) / 2 - b)

    start = np.zeros(n), -np.log(np.nanmedian(raw, axis=1))
    fit = minimize_neg_log_likelihood(lambda a, b: compute_block_sums(a, b, raw, np.ones(400, bool)), *start, "x")
    expected = optimize.minimize(
        compute_neg_log_likelihood, np.concatenate(start), jac="3-point", options={"gtol": 1e-6}
    )
    assert fit.neg_log_likelihood == pytest.approx(expected.fun, abs=1e-7)
    np.testing.assert_allclose(np.concatenate([fit.a, fit.b]), expected.x, atol=1e-5)


@given(SEEDS, st.integers(1, 200), st.integers(0, 3), st.sampled_from([1e-10, 0.5, 1.0, 1e6]))
def test_median_magnitude_is_exact_for_any_estimate(seed, size, decimals, estimate):
    values = np.random.default_rng(seed).normal(size=size).round(decimals)
    assert _select_median_magnitude(values, estimate, np.empty(size)) == np.median(np.abs(values))
