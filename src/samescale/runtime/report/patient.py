"""The view of one patient's page. It is self-contained, and names no other patient."""

from collections.abc import Sequence
from copy import replace

from msgspec import Struct

from samescale.runtime.report import formatting
from samescale.runtime.report.blocks import Fact, Footnote, GeneRow, GeneTable, Section
from samescale.runtime.report.methods import create_evidence_view
from samescale.runtime.report.parts.decision_rules import create_decision_rule_view, rank_classes
from samescale.runtime.report.parts.limits import build_compatibility_section
from samescale.runtime.report.parts.rules import create_rule_view
from samescale.runtime.report.parts.scales import get_scale_description
from samescale.runtime.report.record import RecordView
from samescale.runtime.report.signature import build_gene_cell
from samescale.runtime.signature.diagnoses import TRAINING_SAMPLE_NOTE, Diagnoses
from samescale.runtime.signature.predictor import Diagnosis

_PAGE_HEIGHT_PIXELS = 945  # The printable height of US Letter, which is shorter than A4.
_FIXED_HEIGHT_PIXELS = 870  # The maximum height of a page without its sample name and warnings.
_PIXELS_PER_CHARACTER = 0.17  # The height that one character of a warning adds.
_CHARACTERS_PER_LINE = 100
_COPY_WARNING = "It is a copy of another sample of its batch. Check for a sample mix-up."
_BATCH_WARNING = "The summary of this batch has notes on its input, such as skipped files."


class PatientPage(Struct, frozen=True):
    sample: str
    key_metrics: Sequence[Fact]  # The call and its scores, or the status if there is no call.
    has_call: bool
    no_call_reason: str
    warnings: Sequence[str]
    logged_warnings: Sequence[str]
    panels: Sequence[Section]  # Sections of half the page width.
    sections: Sequence[Section]

    @property
    def print_zoom(self) -> float:
        """The CSS zoom at which the page fits one printed page.

        Fixed-height content scales linearly with the zoom. Wrapped text scales quadratically, because more fits a line.
        """
        heading_length = 4 * formatting.compute_display_width(self.sample + self.key_metrics[0].value)
        texts = self.no_call_reason, *self.warnings, *self.logged_warnings
        line_count = sum(1 + text.count("\n") for text in texts)
        text_length = sum(map(formatting.compute_display_width, texts)) + _CHARACTERS_PER_LINE * line_count
        text_height = _PIXELS_PER_CHARACTER * (heading_length + text_length)
        for zoom in (percent / 100 for percent in range(100, 40, -5)):
            if _FIXED_HEIGHT_PIXELS * zoom + text_height * zoom**2 <= _PAGE_HEIGHT_PIXELS:
                return zoom
        return 0.4


class PatientPageBuilder:
    """Builds the pages of one report. The content that they share is computed once."""

    def __init__(self, diagnoses: Diagnoses) -> None:
        self.diagnoses, signature = diagnoses, diagnoses.signature
        self._record_view = RecordView(diagnoses)
        # The reason for withholding every call is in each note.
        self._signature_warnings = [text for text in diagnoses.warnings if text != signature.withholding_reason]
        self._gene_indices = {feature: index for index, feature in enumerate(signature.genes)}
        # A batch's warnings can name other patients, so each page of a batch only refers to the summary.
        self.has_summary = len(diagnoses) != 1 or (diagnoses.is_batch and bool(diagnoses.remarks))
        self._logged_warnings = [_BATCH_WARNING] if self.has_summary and diagnoses.remarks else diagnoses.remarks

    def build_page(self, diagnosis: Diagnosis) -> PatientPage:
        signature, note = self.diagnoses.signature, formatting.strip_directories(diagnosis.note)
        decision, evidence = create_decision_rule_view(signature), create_evidence_view(signature)
        key_metrics, warnings = [Fact(f"The sample is {diagnosis.status}", "No call")], []
        if diagnosis.call:
            score_facts = map(Fact, decision.score_column_names, decision.format_scores(diagnosis), strict=True)
            call_fact = evidence.build_call_fact(diagnosis.call)
            if diagnosis.status == "provisional":
                call_fact = replace(call_fact, label=f"Provisional {call_fact.label[0].lower()}{call_fact.label[1:]}")
            key_metrics = [call_fact, *score_facts]
            warnings = [
                formatting.join_sentences("This sample is unusual." if diagnosis.status == "unusual" else "", note)
            ]
        warnings += [TRAINING_SAMPLE_NOTE * diagnosis.in_training, _COPY_WARNING * bool(diagnosis.copies)]
        panels = decision.build_score_section(diagnosis), build_compatibility_section(signature, diagnosis)
        sections = evidence.build_prognosis_section(diagnosis), self._build_genes_section(diagnosis)
        return PatientPage(
            diagnosis.sample,
            key_metrics,
            bool(diagnosis.call),
            "" if diagnosis.call else note,
            [*filter(None, warnings), *self._signature_warnings],
            self._logged_warnings,
            list(filter(None, panels)),
            [*filter(None, sections), self._record_view.build_section([diagnosis])],
        )

    def _build_genes_section(self, diagnosis: Diagnosis) -> Section | None:
        if not (diagnosis.call and diagnosis.drivers):
            return None
        signature, top_classes = self.diagnoses.signature, rank_classes(diagnosis)[:2]
        profiles = create_rule_view(signature.rule).get_reference_profiles(top_classes)
        values = [
            [driver.value, *(float(profile[self._gene_indices[driver.feature]]) for profile in profiles.values())]
            for driver in diagnosis.drivers
        ]
        # Each row is centered on its own values. All rows share one scale, so that distances are comparable.
        max_range = max(max(row) - min(row) for row in values) or 1
        rows = [
            GeneRow(
                build_gene_cell(signature, driver.feature),
                "+" * (driver.weight > 0) + formatting.format_number(driver.weight),
                driver.weight / abs(diagnosis.drivers[0].weight),
                [formatting.format_number(value) for value in row],
                [0.5 + 0.9 * (value - (max(row) + min(row)) / 2) / max_range for value in row],
            )
            for driver, row in zip(diagnosis.drivers, values, strict=True)
        ]
        labels = formatting.abbreviate_names(signature.classes, 24)
        note = formatting.join_sentences(
            f"Expression is {get_scale_description(signature.scale).units}.",
            create_decision_rule_view(signature).format_weight_interpretation([labels[name] for name in top_classes]),
        )
        table = GeneTable([labels.get(name, name) for name in profiles], rows)
        return Section("Genes with the largest contributions", [table, Footnote(note)])
