"""Clopper-Pearson intervals and their effective sample sizes, against the definition by binomial tails."""

import math
from statistics import NormalDist

import pytest
from naive_training import assert_close
from scipy.stats import beta

from samescale.runtime.estimates import (
    HELD_OUT_VARIANCE_INFLATION,
    Z_CRITICAL,
    estimate_held_out_mean_proportion,
    estimate_held_out_proportion,
    estimate_mean_proportion,
    estimate_proportion,
)

VARIANCE_INFLATION = 1 + 2 / math.pi


def sum_binomial_probabilities(counts, trial_count, p):
    return sum(math.comb(trial_count, k) * p**k * (1 - p) ** (trial_count - k) for k in counts)


def assert_estimate(estimate, fraction, effective_size):
    successes, failures = fraction * effective_size, (1 - fraction) * effective_size
    low, high = estimate.interval
    assert_close(estimate, fraction)
    assert_close([beta.cdf(low, successes, failures + 1), beta.sf(high, successes + 1, failures)], 0.025)


@pytest.mark.parametrize(("successes", "trial_count"), [(1, 10), (7, 10), (39, 40)])
def test_proportion_binomial_tails(successes, trial_count):
    low, high = estimate_proportion(successes, trial_count).interval
    assert_close(sum_binomial_probabilities(range(successes, trial_count + 1), trial_count, low), 0.025)
    assert_close(sum_binomial_probabilities(range(successes + 1), trial_count, high), 0.025)


def test_proportion_boundaries():
    assert_close(estimate_proportion(0, 12).interval, (0, 1 - 0.025 ** (1 / 12)))
    assert_close(estimate_proportion(12, 12).interval, (0.025 ** (1 / 12), 1))


def test_proportion_effective_size():
    assert_estimate(estimate_proportion(30, 40, 25), 0.75, 25)
    assert_estimate(estimate_held_out_proportion(30, 40, 25), 0.75, 25 / VARIANCE_INFLATION)


def test_mean_proportion_effective_size():
    counts = [9, 10, 3], [10, 20, 4], [8, 15, 4]
    fraction, effective_size = (0.9 + 0.5 + 0.75) / 3, 9 / (1 / 8 + 1 / 15 + 1 / 4)
    assert_estimate(estimate_mean_proportion(*counts), fraction, effective_size)
    assert_estimate(estimate_held_out_mean_proportion(*counts), fraction, effective_size / VARIANCE_INFLATION)


def test_interval_constants():
    assert_close([Z_CRITICAL, HELD_OUT_VARIANCE_INFLATION], [NormalDist().inv_cdf(0.975), 2])
