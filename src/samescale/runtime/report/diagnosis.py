"""The summary view of a batch of diagnoses, which precedes the patient pages."""

from collections import Counter

from samescale.messages import format_count, format_list
from samescale.runtime.report.blocks import Fact, Paragraph, Section, View
from samescale.runtime.report.formatting import join_sentences
from samescale.runtime.report.parts.limits import build_calls_table
from samescale.runtime.report.record import RecordView
from samescale.runtime.report.signature import format_signature_title
from samescale.runtime.signature.diagnoses import Diagnoses

_TRANSFER_TEXT = (
    "The calls are provisional: each sample was transferred on its own from another platform, which is less reliable "
    "than adapting the signature on six or more of them."
)


def build_view(diagnoses: Diagnoses) -> View:
    signature, sample_count_text = diagnoses.signature, format_count(len(diagnoses), "sample")
    call_counts = Counter(diagnosis.call for diagnosis in diagnoses)
    unusual_count = sum(diagnosis.status == "unusual" for diagnosis in diagnoses)
    unusual_text = f"Of these, {unusual_count:,} {'is' if unusual_count == 1 else 'are'} unusual for the signature."
    no_call_text = "Where there is no call, the sample's page says why."
    transfer_text = _TRANSFER_TEXT if diagnoses.transferred else ""
    text = join_sentences(
        transfer_text, unusual_text if unusual_count else "", no_call_text if call_counts[None] else ""
    )
    samples_section = Section("Each sample", [build_calls_table(diagnoses, with_links=True)])
    return View(
        report_type="Diagnosis report",
        title=f"{format_signature_title(signature)}: {sample_count_text}",
        conclusion=[Paragraph(text, f"{len(diagnoses) - call_counts[None]:,} of {sample_count_text} got a call.")],
        warnings=[*_list_identity_warnings(diagnoses), *diagnoses.warnings],
        logged_warnings=diagnoses.remarks,
        key_metrics=[Fact(name or "No call", f"{call_counts[name]:,}") for name in (*signature.classes, None)],
        sections=[samples_section, RecordView(diagnoses).build_section(diagnoses)],
    )


def _list_identity_warnings(diagnoses: Diagnoses) -> list[str]:
    copy_groups = sorted({" = ".join(sorted((item.sample, *item.copies))) for item in diagnoses if item.copies})
    findings = {
        "These samples match the signature's training data, so their results are not independent": [
            item.sample for item in diagnoses if item.in_training
        ],
        "These samples are copies, with the same values": copy_groups,
    }
    return [f"{finding}: {format_list(names)}." for finding, names in findings.items() if names]
