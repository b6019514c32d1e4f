"""Training for prognosis: reading follow-up, and the evidence from the held-out risks."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from samescale.errors import StudyError
from samescale.messages import Option, format_count
from samescale.runtime.arrays import BoolArray, FloatArray, IntArray
from samescale.runtime.estimates import HELD_OUT_VARIANCE_INFLATION, Z_CRITICAL
from samescale.runtime.metadata.follow_up import TimeColumns, list_time_columns, read_follow_up
from samescale.runtime.metadata.labels import read_groups
from samescale.runtime.metadata.sheet import SampleSheet
from samescale.runtime.rules.decision_rules import CutOffs
from samescale.runtime.samples.privacy import compute_binned_quantiles, compute_central_mean
from samescale.runtime.signature.evidence import GroupSurvival, RiskEvidence, ValueWithInterval
from samescale.runtime.warning_log import warn
from samescale.stats.concordance import estimate_concordance
from samescale.stats.cox import fit_cox
from samescale.stats.survival import fit_kaplan_meier
from samescale.training.cross_validation import CrossValidationResult, Task
from samescale.training.outcomes import MIN_CLASS_SIZE, Outcomes
from samescale.training.risk_trainer import RISK_GROUP_NAMES, RiskTrainer
from samescale.training.trainer import Trainer

MIN_EVENT_COUNT = 10
_MIN_AT_RISK_COUNT = 5  # A stored curve ends where fewer patients are at risk.
_MAX_TIME_STEPS = 12


@dataclass(frozen=True)
class PrognosisTask(Task):
    """The options of `train` for a prognostic signature."""

    time_columns: TimeColumns
    event_column: str
    event_value: str | None
    max_genes: int | None
    has_common_time_unit: bool = True  # If not, each study's times are divided by its follow-up per event.

    @property
    def outcome_columns(self) -> tuple[str, ...]:
        return self.event_column, *list_time_columns(self.time_columns)

    def read_outcomes(self, sheet: SampleSheet, group_column: str | None) -> Outcomes:
        sheet = sheet.subset(sorted(sheet.samples))
        follow_up = read_follow_up(sheet, self.time_columns, self.event_column, self.event_value)
        samples = tuple(follow_up)
        times, has_event = (np.array(column) for column in zip(*follow_up.values(), strict=True))
        groups = read_groups(sheet, group_column, samples) if group_column else np.arange(len(samples))
        is_stratified = len(np.unique(groups[~has_event])) >= MIN_CLASS_SIZE
        class_names = ("censored", "event") if is_stratified else ("followed",)
        outcomes = Outcomes(samples, class_names, (has_event & is_stratified).astype(int), groups, times, has_event)
        _check_event_count(outcomes)
        return outcomes

    def align_studies(self, outcomes: Outcomes, study_indices: Iterable[IntArray]) -> Outcomes:
        if self.has_common_time_unit:
            return outcomes
        assert outcomes.times is not None and outcomes.event_indicators is not None
        times = outcomes.times.copy()
        for indices in study_indices:
            times[indices] /= times[indices].sum() / max(1, int(outcomes.event_indicators[indices].sum())) or 1
        return replace(outcomes, times=times)

    def create_trainer(self, outcomes: Outcomes) -> Trainer:
        _check_event_count(outcomes)
        return RiskTrainer(self.max_genes)

    def calibrate(self, cv_result: CrossValidationResult, warnings: Sequence[str]) -> tuple[CutOffs, RiskEvidence]:
        outcomes = cv_result.outcomes
        assert outcomes.times is not None and outcomes.event_indicators is not None
        # Risks vary more in a rule's training samples than in new ones, so percentiles come from held-out risks.
        patient_indices = np.unique(outcomes.groups, return_index=True)[1]  # One sample per patient.
        risks = np.array([sample.scores[0] for sample in cv_result.held_out_predictions])[patient_indices]
        times, has_event = outcomes.times[patient_indices], outcomes.event_indicators[patient_indices]
        decision_rule = CutOffs((compute_central_mean(risks),), *compute_binned_quantiles(risks))
        is_high = risks > decision_rule.cut_offs[0]
        strata = cv_result.fold_indices[patient_indices]
        concordance = estimate_concordance(times, has_event, risks, strata=strata, is_cross_validated=True)
        time_grid = _build_time_grid(times)
        masks = [(name, mask) for name, mask in zip(RISK_GROUP_NAMES, (~is_high, is_high), strict=True) if mask.any()]
        if not self.has_common_time_unit:
            masks = []
            hint = t"If the studies use one unit, give it, as in {Option('time_unit', 'months')}."
            warn("The signature has no survival curves, since the unit of the follow-up times is not stated.", hint)
        return decision_rule, RiskEvidence(
            **cv_result.build_common_evidence_fields(decision_rule, warnings),
            held_out=len(outcomes.samples),
            events=int(has_event.sum()),
            concordance_figure=(float(concordance), *concordance.interval),
            group_ratio_figure=_estimate_hazard_ratio(times, has_event, is_high.astype(float)),
            deviation_ratio_figure=_estimate_hazard_ratio(times, has_event, risks / (risks.std() or 1)),
            curves={name: _estimate_group_survival(times[mask], has_event[mask], time_grid) for name, mask in masks},
        )


def _check_event_count(outcomes: Outcomes) -> None:
    assert outcomes.event_indicators is not None
    if (event_count := len(np.unique(outcomes.groups[outcomes.event_indicators]))) < MIN_EVENT_COUNT:
        raise StudyError(
            f"A prognostic signature needs at least {MIN_EVENT_COUNT} patients with the event, but there are too few "
            f"events: {event_count} among {format_count(len(outcomes.samples), 'sample')}. "
            "Add patients, or follow them longer."
        )


def _estimate_hazard_ratio(times: FloatArray, has_event: BoolArray, covariate: FloatArray) -> ValueWithInterval | None:
    """Return the hazard ratio per unit of `covariate`, with an interval widened for correlated held-out risks."""
    if covariate.min() == covariate.max():
        return None
    [coefficient] = fit_cox(times, has_event, covariate[:, None]).coefficients
    if coefficient is None or coefficient.standard_error is None:
        return None
    margin = Z_CRITICAL * coefficient.standard_error * math.sqrt(HELD_OUT_VARIANCE_INFLATION)
    return math.exp(coefficient), math.exp(coefficient - margin), math.exp(min(coefficient + margin, 200))


def _build_time_grid(times: FloatArray) -> FloatArray:
    """Return evenly spaced round times over the follow-up. In months, they include whole years."""
    max_time = float(np.sort(times)[-_MIN_AT_RISK_COUNT]) or 1.0
    power = 10.0 ** math.floor(math.log10(max_time / _MAX_TIME_STEPS))
    step = next(step for step in (power * factor for factor in (1, 2, 3, 6, 12)) if max_time / step <= _MAX_TIME_STEPS)
    return np.round(np.arange(_MAX_TIME_STEPS + 1) * step, 10)


def _estimate_group_survival(times: FloatArray, has_event: BoolArray, time_grid: FloatArray) -> GroupSurvival:
    curve = fit_kaplan_meier(times, has_event)
    rows = []
    for time in time_grid.tolist():
        at_risk_count, survival = int((times >= time).sum()), curve.estimate_survival_at(time)
        if survival is not None and (at_risk_count >= _MIN_AT_RISK_COUNT or not time):
            rows.append((time, float(survival), *survival.interval, at_risk_count))
    return GroupSurvival(len(times), int(has_event.sum()), *zip(*rows, strict=True))
