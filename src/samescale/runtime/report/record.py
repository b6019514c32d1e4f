"""The audit trail in a report: the inputs, the signature, the date and samescale's version."""

from collections.abc import Iterable

from samescale.messages import format_count, format_list
from samescale.runtime.report.blocks import Fact, FactTable, Footnote, Section
from samescale.runtime.report.formatting import join_sentences
from samescale.runtime.report.methods import create_evidence_view
from samescale.runtime.report.parts.adaptation import create_adaptation_view
from samescale.runtime.report.parts.rules import create_rule_view
from samescale.runtime.signature.diagnoses import Diagnoses
from samescale.runtime.signature.predictor import Diagnosis
from samescale.version import VERSION

_MAX_LISTED_INPUTS = 5


class RecordView:
    """Computes the description of the signature once, for all pages of a report."""

    def __init__(self, batch: Diagnoses) -> None:
        self._batch, signature = batch, batch.signature
        adaptation = create_adaptation_view(signature)
        self._description = join_sentences(
            f"The rule is {create_rule_view(signature.rule).title}, with {format_count(len(signature.genes), 'gene')} "
            f"and the preprocessing method “{signature.method}”.",
            adaptation.summary if adaptation else "",
            create_evidence_view(signature).summary,
            "That does not apply to transferred samples." if batch.transferred and signature.evidence else "",
        )

    def build_section(self, diagnoses: Iterable[Diagnosis]) -> Section:
        """Return the record of `diagnoses`, which are the whole batch or one patient's."""
        batch, inputs = self._batch, dict.fromkeys(item for diagnosis in diagnoses for item in diagnosis.inputs)
        facts = [Fact("Input", name, f"SHA-256 {checksum}") for name, checksum in inputs]
        if len(inputs) > _MAX_LISTED_INPUTS:
            names = format_list(batch.input_names or dict.fromkeys(item.name for item in inputs), _MAX_LISTED_INPUTS)
            facts = [Fact("Input", names, "the JSON has each checksum")]
        facts.append(Fact("Signature", batch.signature.title, f"SHA-256 {batch.signature.checksum}"))
        facts.append(Fact("Date", batch.date, f"samescale {VERSION}"))
        return Section("Record", [FactTable(facts, is_compact=True), Footnote(self._description)])
