import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import cohen_kappa_score
from studies import R_RESULTS_DIRECTORY

from samescale.runtime.estimates import estimate_held_out_proportion, estimate_proportion
from samescale.stats import agreement
from samescale.stats.agreement import compute_auc_interval
from samescale.stats.survival import compute_log_rank_test, fit_kaplan_meier


@given(st.integers(1, 200).flatmap(lambda n: st.tuples(st.integers(0, n), st.just(n))))
def test_binomial_interval_matches_scipy(case):
    assert estimate_proportion(*case).interval == pytest.approx(tuple(stats.binomtest(*case).proportion_ci()), abs=1e-9)


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2)), max_size=60))
def test_kappa_matches_sklearn(pairs):
    first, second = np.array([(0, 1), *pairs]).T
    table = np.bincount(3 * first + second, minlength=9).reshape(3, 3)
    assert agreement.estimate_kappa(table) == pytest.approx(cohen_kappa_score(first, second))


def test_kappa_interval_matches_sampling_distribution():
    table = np.array([[530, 50, 20], [110, 140, 50], [10, 60, 30]])
    draws = np.random.default_rng(0).multinomial(1000, table.ravel() / 1000, 4000).reshape(-1, 3, 3)
    expected = np.quantile([agreement.compute_kappa(draw) for draw in draws], [0.025, 0.975])
    assert agreement.estimate_kappa(table).interval == pytest.approx(expected, abs=0.003)


def test_kappa_of_constant_classifier_is_undefined():
    assert agreement.estimate_kappa(np.array([[50, 0], [0, 0]])) is None


def test_proportion_difference_interval_matches_simulation():
    rng = np.random.default_rng(0)
    draws = (rng.binomial(1000, 0.97, 10**5) - rng.binomial(1000, 0.73, 10**5)) / 1000
    difference = agreement.estimate_proportion_difference(970, 730, 1000)
    assert difference == 0.24 and difference.interval == pytest.approx(np.quantile(draws, [0.025, 0.975]), abs=0.0011)


def test_stability_examples():
    assert agreement.compute_stability(np.array([[10, 0, 0], [5, 5, 0], [8, 2, 0], [1, 6, 3]])).tolist() == [
        1,
        0,
        0.75,
        0.5,
    ]
    assert agreement.compute_stability_interval(np.array([10, 0])) == (1, 1)
    assert agreement.compute_stability_interval(np.array([46, 46]))[0] == 0
    # The minority of 10 calls at p = 0.2: P(0) = 0.107, P(≤ 1) = 0.376, P(≤ 2) = 0.678, P(≤ 3) = 0.880.
    assert agreement.compute_stability_interval(np.array([2, 8])) == pytest.approx((1 - 3 / 7, 1 - 1 / 9))


def test_null_stability_is_positive_and_sorted():
    curve = agreement.simulate_null_stability_curve(np.full(50, 2500), 2, np.random.default_rng(0))
    assert curve.mean() == pytest.approx(1.6 / 50, rel=0.05) and (np.diff(curve) >= 0).all()


def test_auc_interval_coverage_and_boundary():
    rng = np.random.default_rng(0)
    true_auc = stats.norm.cdf(1.5 / np.sqrt(2))
    areas = (rng.normal(1.5, 1, (1000, 15, 1)) > rng.normal(0, 1, (1000, 1, 25))).mean((1, 2))
    covered = [low <= true_auc <= high for low, high in (compute_auc_interval(area, 15, 25) for area in areas)]
    assert 0.94 < np.mean(covered) < 0.99
    assert compute_auc_interval(1, 5, 5)[0] < 0.8


def test_kaplan_meier_and_log_rank_match_r():
    sheet, expected = (pd.read_csv(R_RESULTS_DIRECTORY / name, sep="\t") for name in ("samples.tsv", "survival.tsv"))
    arms = {name: (arm["time"].to_numpy(float), arm["event"].to_numpy(bool)) for name, arm in sheet.groupby("class")}
    for name, reference in expected.groupby("class"):
        curve = fit_kaplan_meier(*arms[name])
        np.testing.assert_allclose(
            [curve.times, curve.survival, curve.at_risk], reference[["time", "survival", "at_risk"]].T
        )
        has_interval = reference["survival"].to_numpy() > 0
        np.testing.assert_allclose(
            np.array([curve.low, curve.high]).T[has_interval], reference[["low", "high"]][has_interval]
        )
        assert curve.median == reference["median"].iloc[0]
    chi_square = expected["chi_square"][0]
    assert compute_log_rank_test(list(arms.values())) == pytest.approx((chi_square, 2, stats.chi2.sf(chi_square, 2)))


def test_held_out_interval_has_nominal_coverage_under_null():
    """Random labels of 15 + 15, and the nearest class mean in five folds."""
    values, signs, folds = (
        np.random.default_rng(0).normal(size=(1000, 30, 100)),
        np.tile([1, -1], 15),
        np.arange(30) // 6,
    )
    scores = (values @ values.transpose(0, 2, 1) * (folds[:, None] != folds)) @ signs
    correct_counts = (scores * signs > 0).sum(1).tolist()

    def compute_coverage(estimates):
        return np.mean([estimate.interval[0] <= 0.5 <= estimate.interval[1] for estimate in estimates])

    assert compute_coverage(estimate_proportion(count, 30) for count in correct_counts) < 0.93
    assert 0.95 < compute_coverage(estimate_held_out_proportion(count, 30, 30) for count in correct_counts) < 0.995
