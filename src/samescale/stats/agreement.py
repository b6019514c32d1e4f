"""Agreement between diagnoses, the stability of repeated diagnoses, ROC curves, and the cluster bootstrap."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from samescale.runtime.arrays import BoolArray, FloatArray, IntArray
from samescale.runtime.estimates import TAIL_PROBABILITY, Z_CRITICAL, Estimate, Interval

_BRACKET_OFFSET = 1e-12


@dataclass(frozen=True)
class AgreementParameters:
    """The statistical constants of intervals and simulations."""

    stability_tail_probability: float = 0.125  # Per tail: the stability interval is 75%.
    null_simulation_count: int = 200  # Stability curves of random calls.
    bootstrap_resample_count: int = 2000  # Resamples of the patients.


PARAMETERS = AgreementParameters()


def compute_kappa(contingency_table: FloatArray) -> float:
    """Return Cohen's kappa, or NaN if both methods always call the same single class."""
    proportions = contingency_table / contingency_table.sum()
    expected = float((proportions.sum(0) * proportions.sum(1)).sum())
    return (float(proportions.trace()) - expected) / (1 - expected) if expected < 1 - 1e-12 else math.nan


def estimate_kappa(contingency_table: FloatArray) -> Estimate | None:
    """Return kappa with the large-sample interval of Fleiss, Cohen and Everitt (1969); None if it is undefined."""
    value = compute_kappa(contingency_table)
    if math.isnan(value):
        return None
    proportions = contingency_table / contingency_table.sum()
    rows, columns = proportions.sum(1), proportions.sum(0)
    expected = (rows * columns).sum()
    influence = np.eye(len(contingency_table)) - (columns[:, None] + rows) * (1 - value)
    variance = (proportions * influence**2).sum() - (value - expected * (1 - value)) ** 2
    margin = Z_CRITICAL * math.sqrt(max(variance, 0) / contingency_table.sum()) / (1 - expected)
    return Estimate(value, (max(-1, value - margin), min(1, value + margin)))


def estimate_proportion_difference(first_successes: int, second_successes: int, trials: int) -> Estimate:
    """Return the difference of two proportions, with an interval from the convolution of independent binomials."""
    first, second = (_compute_binomial_pmf(trials, count / trials) for count in (first_successes, second_successes))
    pmf = np.convolve(first, second[::-1])
    low, high = (np.searchsorted(np.cumsum(pmf), [TAIL_PROBABILITY, 1 - TAIL_PROBABILITY]) - trials) / trials
    return Estimate((first_successes - second_successes) / trials, (low, high))


def compute_stability(call_counts: IntArray) -> FloatArray:
    """Return 1 - second largest count / largest count, along the last axis of `call_counts`."""
    sorted_counts = np.sort(call_counts)
    return 1 - sorted_counts[..., -2] / sorted_counts[..., -1]


def compute_stability_interval(call_counts: IntArray) -> Interval:
    """Return the 75% interval, from the binomial split between a sample's two most frequent calls."""
    second_count, top_count = np.sort(call_counts)[-2:].tolist()
    size = second_count + top_count
    outcomes = np.arange(size + 1)
    pmf = np.bincount(np.minimum(outcomes, size - outcomes), _compute_binomial_pmf(size, second_count / size))
    tail = PARAMETERS.stability_tail_probability
    low_count, high_count = np.searchsorted(np.cumsum(pmf), [tail, 1 - tail]).tolist()
    high_count = max(high_count, second_count)  # An even split is on the boundary of the support.
    return 1 - high_count / (size - high_count), 1 - low_count / (size - low_count)


def simulate_null_stability_curve(diagnosis_counts: IntArray, class_count: int, rng: np.random.Generator) -> FloatArray:
    """Return the expected sorted stabilities of samples with `diagnosis_counts` uniformly random calls."""
    probabilities = np.full(class_count, 1 / class_count)
    draws = (rng.multinomial(diagnosis_counts, probabilities) for _ in range(PARAMETERS.null_simulation_count))
    return sum((np.sort(compute_stability(draw)) for draw in draws), np.zeros(1)) / PARAMETERS.null_simulation_count


def _compute_binomial_pmf(trials: int, probability: float) -> FloatArray:
    """Return the probabilities of 0 to `trials` successes."""
    from scipy.stats import binom

    return binom.pmf(np.arange(trials + 1), trials, probability)


def add_cluster_bootstrap_interval(
    estimate: Estimate, statistic: Callable[[FloatArray], float], patient_codes: IntArray
) -> Estimate:
    """Add the percentile interval of `statistic(weights)` as `patient_interval`, ignoring non-finite results.

    `patient_codes` has a zero-based code for each observation, whose weight is the number of draws of its patient.
    The interval is widened to contain `estimate.interval`, since it has zero width if all patients agree.
    """
    rng = np.random.default_rng(0)
    patient_count = int(patient_codes.max()) + 1
    draws = (rng.integers(patient_count, size=patient_count) for _ in range(PARAMETERS.bootstrap_resample_count))
    resampled_weights = (np.bincount(draw, minlength=patient_count)[patient_codes] for draw in draws)
    with np.errstate(invalid="ignore", divide="ignore"):
        values = np.array([statistic(weights.astype(float)) for weights in resampled_weights])
    values = values[np.isfinite(values)]
    if not len(values):
        return estimate
    low, high = np.quantile(values, [TAIL_PROBABILITY, 1 - TAIL_PROBABILITY]).tolist()
    return Estimate(estimate, estimate.interval, (min(low, estimate.interval[0]), max(high, estimate.interval[1])))


def compute_roc_curve(ranks: IntArray, is_positive: BoolArray, weights: FloatArray) -> FloatArray:
    """Return the vertices (1 - specificity, sensitivity), from dense `ranks` with 0 for the highest score."""
    counts = np.array([np.bincount(ranks, weights * class_mask) for class_mask in (~is_positive, is_positive)])
    return (np.pad(np.cumsum(counts, 1), ((0, 0), (1, 0))) / counts.sum(1, keepdims=True)).T


def compute_auc(curve: FloatArray) -> float:
    false_positives, true_positives = curve.T
    return float(np.clip(np.trapezoid(true_positives, false_positives), 0, 1))


def compute_auc_interval(auc: float, positive_count: int, negative_count: int) -> Interval:
    """Newcombe's (2006) score interval, which unlike DeLong's does not collapse at an AUC of 1."""
    from scipy.optimize import brentq

    def compute_score_residual(theta: float) -> float:
        """Return |theta - auc| minus the margin of error at a true AUC of `theta`."""
        shape = 1 + ((positive_count + negative_count) / 2 - 1) * ((1 - theta) / (2 - theta) + theta / (1 + theta))
        variance = theta * (1 - theta) * shape / (positive_count * negative_count)
        return abs(theta - auc) - Z_CRITICAL * math.sqrt(variance)

    low = brentq(compute_score_residual, 0, auc - _BRACKET_OFFSET) if auc > _BRACKET_OFFSET else 0.0
    high = brentq(compute_score_residual, auc + _BRACKET_OFFSET, 1) if auc < 1 - _BRACKET_OFFSET else 1.0
    return low, high
