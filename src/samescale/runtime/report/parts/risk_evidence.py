"""The view of a signature's cross-validated prognostic performance."""

import math
from copy import replace
from dataclasses import dataclass
from typing import Any

from samescale.messages import format_count
from samescale.runtime.estimates import Estimate, to_json_value
from samescale.runtime.report import blocks
from samescale.runtime.report.formatting import (
    build_proportion_cell,
    build_ratio_fact,
    format_ratio_with_interval,
    join_sentences,
    join_with_and,
)
from samescale.runtime.report.parts.base_evidence import CrossValidatedEvidenceView
from samescale.runtime.signature.evidence import RiskEvidence
from samescale.runtime.signature.predictor import Diagnosis
from samescale.runtime.signature.signature import Provenance

_MAX_SHARED_TIMES = 3


def format_event(provenance: Provenance) -> str:
    return f"“{provenance.label} = {provenance.event_value}”" if provenance.event_value else f"“{provenance.label}”"


@dataclass(frozen=True)
class RiskEvidenceView(CrossValidatedEvidenceView):
    evidence: RiskEvidence

    @property
    def target_description(self) -> str:
        return f"the risk of the event {format_event(self.signature.provenance)}"

    @property
    def summary(self) -> str:
        concordance_text = format_ratio_with_interval(self.evidence.concordance)
        return f"{self._subject_text} had a concordance of {concordance_text} on {self._held_out_text}."

    def build_conclusion(self) -> blocks.Paragraph:
        finding = self._build_finding("0.50")
        return replace(finding, text=join_sentences(finding.text, self._format_hazard_ratio_sentence()))

    def build_call_fact(self, call: str) -> blocks.Fact:
        return blocks.Fact(f"Risk group for the event {format_event(self.signature.provenance)}", f"{call} risk")

    def build_key_metrics(self) -> list[blocks.Fact]:
        return [*self._build_metric_facts()[:2], *self._build_no_call_facts()]

    def build_facts(self) -> list[blocks.Fact]:
        return self._qualify_labels([*self._build_metric_facts(), *self._build_cross_validation_facts()])

    def build_sections(self) -> list[blocks.Section]:
        evidence, event = self.evidence, format_event(self.signature.provenance)
        note = (
            "Concordance says how often, of two patients, the one with the higher risk score had the event first. "
            "A hazard ratio of 2 means twice the rate of events."
        )
        paragraph = blocks.Paragraph(f"{self._cross_validation_text} {self._no_call_text}")
        content: list[blocks.Block] = [paragraph, blocks.FactTable(self._build_metric_facts()), blocks.Footnote(note)]
        if evidence.curves:
            caption = (
                f"Kaplan-Meier curves of the held-out patients for the event {event}, with 95% intervals. "
                "A signature stores them at round times only, so that they disclose no patient's follow-up."
            )
            rows = [[name, f"{curve.samples:,}", f"{curve.events:,}"] for name, curve in evidence.curves.items()]
            content.append(blocks.PlotGroup([blocks.Plot("survival", caption)]))
            content.append(blocks.Table(["Group", "Patients", "Events"], rows))
        return [blocks.Section(self._qualify_title("Held-out performance"), content)]

    def format_provenance(self, platform_clause: str) -> str:
        evidence, time, unit = self.evidence, self.signature.provenance.time, self.signature.time_unit
        time_text = f"“{time}” ({unit})" if unit and unit != time else f"“{time}”"
        return (
            f"A signature for {self.target_description}, with follow-up in {time_text}, "
            f"was trained on {format_count(evidence.patients, 'patient')}{self._cohorts_clause} "
            f"({format_count(evidence.events, 'event')}){platform_clause}."
        )

    def format_methods(self) -> str:
        return join_sentences(
            "The weights are the genes' score statistics in Cox's model (Cox 1972), after any shrinkage.",
            self._cross_validation_text,
            f"The concordance (Harrell et al. 1982) was {format_ratio_with_interval(self.evidence.concordance)}.",
            self._format_hazard_ratio_sentence(),
            self._no_call_text,
        )

    def to_dict(self) -> dict[str, Any]:
        keys = "events", "concordance", "hazard_ratio", "hazard_ratio_per_deviation", "curves"
        return to_json_value({key: getattr(self.evidence, key) for key in keys} | super().to_dict())

    def build_prognosis_section(self, diagnosis: Diagnosis) -> blocks.Section | None:
        if not ((call := diagnosis.call) and self.evidence.curves):
            return None
        provenance, curves = self.signature.provenance, self.evidence.curves
        title = f"Outcome of each risk group in {self._study_text}"
        if not (grids := [curve.times[1:] for curve in curves.values() if len(curve.times) > 1]):
            return blocks.Section(title, [blocks.Footnote("Too few patients were followed to estimate it.")])
        # The times at which all groups can be compared, and the end of follow-up if it is much later.
        shared_times, last_time = min(grids, key=len), max(map(max, grids))
        times = sorted(shared_times[:: -math.ceil(len(shared_times) / _MAX_SHARED_TIMES)])
        times += [last_time] if last_time >= 1.5 * times[-1] else []
        unit = provenance.time_unit
        rows: blocks.TableRows = [[f"{time:,g} {unit}" if unit else f"time {time:,g}"] for time in times]
        column_names = ["Event-free at"]
        for group, curve in curves.items():
            column_names.append(f"{group} risk, n = {curve.samples:,}" + " (this patient's group)" * (group == call))
            points = zip(curve.times, curve.survival, curve.low, curve.high, strict=True)
            estimates = {time: Estimate(survival, (low, high)) for time, survival, low, high in points}
            for row, time in zip(rows, times, strict=True):
                row.append(build_proportion_cell(estimates.get(time)))
        note = join_sentences(
            f"Kaplan-Meier estimates of the held-out patients still without the event {format_event(provenance)}, with "
            "95% intervals. They describe the groups, and are not a forecast for one person.",
            "" if unit else f"Times are those of the study's column “{provenance.time}”, whose unit was not recorded.",
        )
        return blocks.Section(title, [blocks.Table(column_names, rows), blocks.Footnote(note)])

    def _build_metric_facts(self) -> list[blocks.Fact]:
        evidence, groups = self.evidence, self.signature.classes
        return [
            build_ratio_fact("Held-out concordance", evidence.concordance),
            build_ratio_fact(f"Hazard ratio, {groups[-1]} against {groups[0]}", evidence.hazard_ratio),
            build_ratio_fact("Hazard ratio per standard deviation", evidence.hazard_ratio_per_deviation),
            blocks.Fact("Events", f"{evidence.events:,}", f"in {format_count(evidence.patients, 'patient')}"),
        ]

    def _format_hazard_ratio_sentence(self) -> str:
        if (hazard_ratio := self.evidence.hazard_ratio) is None:
            return ""
        groups = join_with_and(f"“{name}”" for name in (self.signature.classes[-1], self.signature.classes[0]))
        return f"The hazard ratio between the groups {groups} was {format_ratio_with_interval(hazard_ratio)}."
