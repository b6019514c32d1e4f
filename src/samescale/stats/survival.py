"""Survival by call: Kaplan-Meier curves and the log-rank test."""

from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from samescale.runtime.arrays import BoolArray, FloatArray
from samescale.runtime.estimates import Z_CRITICAL, Estimate
from samescale.runtime.warning_log import warn

_TIE_TOLERANCE = 1.5e-8  # Relative to the mean time.


@dataclass(frozen=True)
class SurvivalCurve:
    """Survival immediately after each event time or censoring time."""

    samples: int
    events: int
    median: float | None  # None if the curve stays above one half.
    times: tuple[float, ...]
    survival: tuple[float, ...]
    at_risk: tuple[int, ...]  # Just before each time.
    censored: tuple[int, ...]
    low: tuple[float, ...]  # The 95% interval at each time.
    high: tuple[float, ...]

    def estimate_survival_at(self, time: float) -> Estimate | None:
        """Return the survival at `time`; None after the end of follow-up, unless survival has reached 0."""
        if time > self.times[-1] and self.survival[-1] > 0:
            return None
        step = bisect_right(self.times, time) - 1
        return Estimate(self.survival[step], (self.low[step], self.high[step])) if step >= 0 else Estimate(1, (1, 1))


@dataclass(frozen=True)
class SurvivalComparison:
    time: str  # The sheet's columns.
    event: str
    curves: dict[str, SurvivalCurve]  # By call.
    chi_square: float | None  # None with one curve, or no event.
    degrees_of_freedom: int
    p_value: float | None

    @property
    def patient_count(self) -> int:
        return sum(curve.samples for curve in self.curves.values())

    @property
    def event_count(self) -> int:
        return sum(curve.events for curve in self.curves.values())


def compare_survival(
    time_column: str, event_column: str, follow_up_by_call: Mapping[str, list[tuple[float, bool]]]
) -> SurvivalComparison:
    arms = {
        call: (np.array([time for time, _ in follow_up]), np.array([event for _, event in follow_up]))
        for call, follow_up in follow_up_by_call.items()
        if follow_up
    }
    chi_square, degrees_of_freedom, p_value = compute_log_rank_test(list(arms.values()))
    if p_value is None:
        warn("There is no log-rank test: it needs events, and 2 different calls.")
    curves = {call: fit_kaplan_meier(*arm) for call, arm in arms.items()}
    return SurvivalComparison(time_column, event_column, curves, chi_square, degrees_of_freedom, p_value)


def merge_near_ties(times: FloatArray) -> FloatArray:
    """Merge times that differ only by floating-point rounding, such as 0.1 + 0.2 and 0.3, as R does."""
    unique_times, time_indices = np.unique(np.asarray(times, float), return_inverse=True)
    is_new = np.diff(unique_times, prepend=-np.inf) > _TIE_TOLERANCE * np.abs(unique_times).mean()
    return unique_times[is_new][np.cumsum(is_new) - 1][time_indices]


def fit_kaplan_meier(times: FloatArray, has_event: BoolArray) -> SurvivalCurve:
    """The curve with the intervals of R's `survfit`: Greenwood's variance, on the scale of log survival.

    Where the curve reaches 0, R gives no interval. Here it runs from 0 to the upper end of the one before.
    """
    times = merge_near_ties(times)
    unique_times = np.unique(times)
    at_risk, events, censored = _count_risk_sets(times, has_event, unique_times)
    survival = np.cumprod(1 - events / at_risk)
    # As in R, if survival equals 0.5 over an interval, the median is its midpoint.
    reached, passed = unique_times[survival <= 0.5 + 1e-12], unique_times[survival < 0.5 - 1e-12]
    median = float(reached[0] + (passed if len(passed) else reached)[0]) / 2 if len(reached) else None
    margin = np.exp(Z_CRITICAL * np.sqrt(np.cumsum(events / at_risk / np.maximum(at_risk - events, 1))))
    low, high = survival / margin, np.minimum(survival * margin, 1)
    if survival[-1] == 0:
        high[-1] = high[-2] if len(high) > 1 else 1
    columns = (tuple(column.tolist()) for column in (unique_times, survival, at_risk, censored, low, high))
    return SurvivalCurve(len(times), int(has_event.sum()), median, *columns)


def compute_log_rank_test(arms: list[tuple[FloatArray, BoolArray]]) -> tuple[float | None, int, float | None]:
    """Return the chi-square statistic, its degrees of freedom and the p-value."""
    from scipy.special import chdtrc

    if len(arms) < 2:
        return None, 0, None
    unique_times = np.unique(merge_near_ties(np.concatenate([times for times, _ in arms])))
    at_risk, events, _ = np.array([_count_risk_sets(*arm, unique_times) for arm in arms]).transpose(1, 0, 2)
    total_at_risk, total_events = at_risk.sum(0), events.sum(0)
    risk_fractions = at_risk / total_at_risk
    weighted = risk_fractions * total_events * (total_at_risk - total_events) / np.maximum(total_at_risk - 1, 1)
    covariance = np.diag(weighted.sum(1)) - weighted @ risk_fractions.T
    residuals = (events - risk_fractions * total_events).sum(1)
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    is_nonzero = eigenvalues > 1e-9
    if not is_nonzero.any():
        return None, 0, None
    chi_square = float(((residuals @ eigenvectors[:, is_nonzero]) ** 2 / eigenvalues[is_nonzero]).sum())
    return chi_square, int(is_nonzero.sum()), float(chdtrc(is_nonzero.sum(), chi_square))


def _count_risk_sets(times: FloatArray, has_event: BoolArray, unique_times: FloatArray) -> list[FloatArray]:
    """Return the numbers at risk, of events and of censorings at each of `unique_times`."""
    time_indices = np.searchsorted(unique_times, times, side="right") - 1
    events, censored = (
        np.bincount(time_indices[mask], minlength=len(unique_times)) for mask in (has_event, ~has_event)
    )
    return [np.cumsum((events + censored)[::-1])[::-1], events, censored]


def compute_log_rank_scores(times: FloatArray, has_event: BoolArray) -> FloatArray:
    """Return each patient's observed minus expected events. A group's sum is its log-rank statistic."""
    unique_times, time_indices = np.unique(merge_near_ties(times), return_inverse=True)
    at_risk, events, _ = _count_risk_sets(unique_times[time_indices], has_event, unique_times)
    return has_event - np.cumsum(events / at_risk)[time_indices]
