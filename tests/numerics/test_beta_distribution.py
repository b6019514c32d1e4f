"""The pure-Python beta quantile against SciPy, closed forms and an exact binomial sum."""

import math
from decimal import Decimal, localcontext
from itertools import product

import numpy as np
import pytest
from scipy.special import betaincinv

from samescale.runtime.estimates import compute_beta_quantile


@pytest.mark.parametrize("probability", [0.025, 0.975])
def test_quantile_matches_scipy(probability):
    rng = np.random.default_rng(0)
    shapes = [
        *(10 ** rng.uniform(-3, 7, (3000, 2))).tolist(),
        *(10 ** rng.uniform(6, 7, (100, 2))).tolist(),
        *product([1e-3, 0.5, 1, 2, 29.9, 30, 1e7], repeat=2),
    ]
    actual = [compute_beta_quantile(a, b, probability) for a, b in shapes]
    np.testing.assert_allclose(actual, betaincinv(*np.transpose(shapes), probability), rtol=0, atol=1e-12)


@pytest.mark.parametrize(("a", "probability"), list(product([0.01, 0.3, 5, 1e4], [1e-3, 0.025, 0.5, 0.975])))
def test_quantile_matches_closed_form(a, probability):
    assert compute_beta_quantile(a, 1, probability) == pytest.approx(probability ** (1 / a), rel=1e-11, abs=0)


def test_quantile_matches_exact_binomial_tail():
    """At these shapes, the quantile of SciPy 1.18 has an error of 5e-12, so it cannot be the reference."""
    a, b = 1000, 10**7
    trial_count = a + b - 1
    with localcontext(prec=50):
        x = Decimal(compute_beta_quantile(a, b, 0.975))
        lower_tail = sum(math.comb(trial_count, k) * x**k * (1 - x) ** (trial_count - k) for k in range(a))
    assert float(lower_tail) == pytest.approx(0.025, abs=1e-11)  # The density is 2e4, so x is within 1e-15.


@pytest.mark.parametrize("arguments", [(0, 1, 0.5), (1, -1, 0.5), (math.nan, 1, 0.5), (1, math.inf, 0.5), (1, 1, 1)])
def test_quantile_rejects_invalid_arguments(arguments):
    with pytest.raises(ValueError, match="Expected finite"):
        compute_beta_quantile(*arguments)
