"""Base classes of the evidence views."""

from copy import replace
from dataclasses import dataclass
from typing import Any

from samescale.messages import format_count
from samescale.runtime.report.blocks import Fact, Paragraph, Section
from samescale.runtime.report.formatting import build_finding, capitalize_first_letter, format_percent, join_sentences
from samescale.runtime.signature.evidence import Evidence
from samescale.runtime.signature.predictor import Diagnosis
from samescale.runtime.signature.signature import Signature


@dataclass(frozen=True)
class EvidenceView:
    """The view of a signature without evidence. A frozen rule has no performance estimate."""

    signature: Signature

    @property
    def class_sizes(self) -> dict[str, int]:
        """The training sample count of each class or group, or an empty dict if unknown."""
        return {}

    @property
    def target_description(self) -> str:
        """The prediction target, as a noun phrase."""
        return f"“{self.signature.provenance.label}”"

    @property
    def summary(self) -> str:
        """One sentence for the record section of other reports."""
        return "The rule was made elsewhere and frozen, and its accuracy was not measured then."

    def build_conclusion(self) -> Paragraph:
        if self.signature.adaptation:
            return Paragraph("Its parent is a frozen rule, which claims no accuracy of its own.")
        return Paragraph(
            "The rule was made elsewhere, and a reference study only fixed its scale. To measure its accuracy, "
            "validate it on a cohort whose outcomes are known.",
            "This frozen rule claims no accuracy of its own.",
        )

    def build_call_fact(self, call: str) -> Fact:
        """Return the headline of a patient's page."""
        return Fact(f"Call for “{self.signature.title}”", call)

    def build_key_metrics(self) -> list[Fact]:
        return self.build_facts()

    def build_facts(self) -> list[Fact]:
        label = "Parent's accuracy" if self.signature.adaptation else "Accuracy"
        return [Fact(label, "not measured", "the rule was made elsewhere")]

    def build_sections(self) -> list[Section]:
        return []

    def format_provenance(self, platform_clause: str) -> str:
        """Return the first sentence of the methods paragraph."""
        study = "a reference study"
        if not self.signature.adaptation:
            study += f" of {format_count(self.signature.scale.n_samples, 'sample')}"
        return f"The rule {self.target_description} was made elsewhere, and frozen on {study}{platform_clause}."

    def format_methods(self) -> str:
        return "No accuracy was estimated from the reference study."

    def list_limitations(self) -> list[str]:
        return ["The rule was made elsewhere. Freezing it measured no accuracy."]

    def to_dict(self) -> dict[str, Any]:
        """Return the entries that this view adds to `describe`."""
        return {}

    def build_prognosis_section(self, diagnosis: Diagnosis) -> Section | None:
        """Return the patient page's section on the survival of training patients with the same call."""
        return None


@dataclass(frozen=True)
class CrossValidatedEvidenceView(EvidenceView):
    """The view of cross-validated evidence. For an adapted signature, every label attributes it to the parent."""

    evidence: Evidence

    def list_limitations(self) -> list[str]:
        if self.signature.adaptation:
            return ["The parent's performance was measured in the parent's study. It may not hold at this site."]
        if self.evidence.cohorts > 1:
            return ["The held-out estimates are for a cohort to which the signature was adapted. Adapt it to yours."]
        return ["The estimates come from cross-validation within one study. They may be lower in another laboratory."]

    def to_dict(self) -> dict[str, Any]:
        return {key: getattr(self.evidence, key) for key in ("folds", "cohorts", "patients", "uncalled")}

    @property
    def _subject_text(self) -> str:
        return "Its parent" if self.signature.adaptation else "The signature"

    @property
    def _study_text(self) -> str:
        return "the parent's study" if self.signature.adaptation else "the study"

    def _build_finding(self, chance_level: str) -> Paragraph:
        verdict = f"{capitalize_first_letter(self._study_text)} does not show that the signature is better than chance."
        return build_finding(self.summary, chance_level, "" if self.evidence.is_better_than_chance else verdict)

    @property
    def _cohorts_clause(self) -> str:
        return f" in {self.evidence.cohorts} cohorts" if self.evidence.cohorts > 1 else ""

    @property
    def _held_out_text(self) -> str:
        study_clause = " in the parent's study" if self.signature.adaptation else ""
        if self.evidence.cohorts > 1:
            cohorts_clause = f"each of {self.evidence.cohorts} cohorts{study_clause} was left out in turn"
            return f"{format_count(self.evidence.samples, 'sample')}, when {cohorts_clause}"
        return format_count(self.evidence.samples, "held-out sample") + study_clause

    @property
    def _cross_validation_text(self) -> str:
        evidence, group = self.evidence, self.signature.provenance.group
        if evidence.cohorts > 1:
            return (
                f"The {evidence.cohorts} cohorts were centred gene by gene, and each was left out in turn. The rule "
                "was retrained on the others, and adapted to the one left out without its outcomes."
            )
        scheme_name = "leave-one-out" if evidence.folds == evidence.patients else f"{evidence.folds}-fold"
        return join_sentences(
            f"An outer {scheme_name} cross-validation refitted the scale and the rule in every fold, and treated "
            "the held-out samples as new ones.",
            f"Samples with the same “{group}” were held out together." if group else "",
        )

    def _qualify_title(self, title: str) -> str:
        return f"Parent's {title[0].lower()}{title[1:]}" if self.signature.adaptation else title

    def _qualify_labels(self, facts: list[Fact]) -> list[Fact]:
        return [replace(fact, label=self._qualify_title(fact.label)) for fact in facts]

    def _build_cross_validation_facts(self) -> list[Fact]:
        scheme = f"{self.evidence.folds} folds"
        if self.evidence.cohorts > 1:
            scheme = f"one of {self.evidence.cohorts} cohorts left out at a time, and adapted to without labels"
        return [*self._build_no_call_facts(), Fact("Cross-validation", scheme)]

    def _build_no_call_facts(self) -> list[Fact]:
        no_call_count, sample_count = self.evidence.uncalled, self.evidence.samples
        if no_call_count is None:
            return []
        detail = f"{no_call_count:,} of {sample_count:,} held out"
        return [Fact("No-call rate", format_percent(no_call_count / sample_count), detail)]

    @property
    def _no_call_text(self) -> str:
        if (no_call_count := self.evidence.uncalled) is None:
            return "These estimates count a call for every sample."
        if not no_call_count:
            return "No held-out sample's call would have been withheld."
        return f"These estimates count a call for every sample, but in use {no_call_count:,} would have been withheld."
