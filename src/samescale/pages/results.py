"""The result of a form: a report, and the files that can be saved."""

import codecs
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from samescale.messages import format_count
from samescale.pages.forms import sanitize_upload_path
from samescale.runtime.report.html import render_report
from samescale.runtime.runner import track_progress
from samescale.runtime.signature.diagnoses import Diagnoses
from samescale.runtime.signature.signature import Signature

MAX_STORED_RESULTS = 20


@dataclass(frozen=True)
class Download:
    button_label: str
    file_name: str
    media_type: str
    read_content: Callable[[], bytes]


@dataclass(frozen=True)
class JobResult:
    """A report and its downloads, stored in memory only."""

    report_html: str
    downloads: dict[str, Download]  # By the last segment of their URL.
    signature: Signature  # For the next diagnosis.
    next_button_label: str  # Of the button that opens the diagnosis form.
    suggested_controls: frozenset[str] = frozenset()  # Those that the samples' notes name, such as "transfer".
    log_messages: tuple[str, ...] = ()


def build_diagnosis_result(diagnoses: Diagnoses, scratch_directory: Path) -> JobResult:
    subject = diagnoses[0].sample if len(diagnoses) == 1 else format_count(len(diagnoses), "sample")
    stem = sanitize_upload_path(f"diagnosis of {subject.replace('/', '_')}").name
    report = _build_report_download(render_report, diagnoses, stem)
    diagnoses.save_table(csv_path := scratch_directory / "table.csv")
    diagnoses.save_table(json_path := scratch_directory / "table.json")
    # Without a byte-order mark, Excel decodes a CSV file with the system's code page.
    csv_content, json_content = codecs.BOM_UTF8 + csv_path.read_bytes(), json_path.read_bytes()
    downloads = {
        "report": report,
        "table": Download("Save CSV", f"{stem}.csv", "text/csv", lambda: csv_content),
        "json": Download("Save JSON", f"{stem}.json", "application/json", lambda: json_content),
    }
    return JobResult(report.read_content().decode(), downloads, diagnoses.signature, "Next patient")


def build_adaptation_result(
    signature: Signature, render: Callable[[Signature], str], signature_downloads: dict[str, Download]
) -> JobResult:
    report = _build_report_download(render, signature, f"report on {format_signature_stem(signature)}")
    downloads = {**signature_downloads, "report": report}
    return JobResult(report.read_content().decode(), downloads, signature, "Diagnose with it")


def format_signature_stem(signature: Signature) -> str:
    return f"{'adapted' if signature.adaptation else 'published'}-{signature.checksum[:8]}"


def _build_report_download[ResultT](render: Callable[[ResultT], str], result: ResultT, stem: str) -> Download:
    with track_progress("Writing the report", None):
        content = render(result).encode(errors="replace")
    return Download("Save report", f"{stem}.html", "text/html", lambda: content)
