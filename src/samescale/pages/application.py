"""The page's routes: from a request to HTML, a redirect or a download."""

import secrets
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from samescale.errors import SamescaleError, StudyError
from samescale.messages import format_result_messages
from samescale.pages import forms, jobs, results
from samescale.pages.card import build_card_sections
from samescale.pages.messages import ControlLabels, MessageFormatter, capture_info_messages, get_control_labels
from samescale.pages.rendering import render_error_page, render_template
from samescale.pages.results import MAX_STORED_RESULTS, Download, JobResult
from samescale.runtime.report.html import render_report
from samescale.runtime.report.signature import build_view, format_signature_title
from samescale.runtime.samples.design import UNITS
from samescale.runtime.scales.file import SCALE_TYPES
from samescale.runtime.signature.signature import Signature
from samescale.runtime.warning_log import collect_warnings

_TEMPLATE_BY_PATH = {"/": "diagnose.html", "/adapt": "adapt.html", "/open": "open.html"}
_STALE_SIGNATURE_ERROR = (
    "samescale was restarted, and the signature of this tab is no longer open. Open its file again, or start again "
    "with the signature that is served now."
)
_EXPIRED_RESULT_ERROR = f"That result has expired: only the last {MAX_STORED_RESULTS} are kept, until samescale stops."


@dataclass(frozen=True)
class Page:
    html: str
    status_code: int = 200


@dataclass(frozen=True)
class Redirect:
    url: str


class Application:
    """The signatures that are open, and the latest results. A subclass adds what its transport offers."""

    reads_layouts = True  # Whether CEL files of another chip can be read.
    method_names: Collection[str] = SCALE_TYPES

    def __init__(self, signature: Signature, script: str) -> None:
        self.served_signature = signature
        self.template_variables: dict[str, Any] = {
            "script": script,
            "standalone": None,
            "served_signature": signature,
            "format_signature_title": format_signature_title,
        }
        self._signatures_by_checksum = {signature.checksum: signature}  # Includes those opened or adapted since.
        self._results_by_token: dict[str, JobResult] = {}

    def render_signature_report(self, signature: Signature) -> str:
        return render_report(signature)

    def build_signature_downloads(self, signature: Signature) -> dict[str, Download]:
        file_name = f"{results.format_signature_stem(signature)}.signature"
        return {"signature": Download("Save signature", file_name, "application/octet-stream", signature.to_bytes)}

    def handle_get(self, path: str, query: Mapping[str, str]) -> Page | Download:
        if path in _TEMPLATE_BY_PATH:
            signature = self.find_signature(query)
            if signature is None and path == "/":
                return self._render_stale_signature_error()
            return Page(self.render_form(path, signature, is_transfer_checked="transfer" in query))
        match path.split("/"):
            case ["", "results", token] if result := self._results_by_token.get(token):
                head, body = result.report_html.split("<body>", 1)
                toolbar = render_template("buttons.html", **self.template_variables, result=result, token=token)
                return Page(f"{head}<body>{toolbar}{body}")
            case ["", "results", token, name] if result := self._results_by_token.get(token):
                if name in result.downloads:
                    return result.downloads[name]
            case ["", "results", *_]:
                return Page(render_error_page(_EXPIRED_RESULT_ERROR), 404)
        return Page(render_error_page("There is no such page."), 404)

    def handle_post(
        self, path: str, query: Mapping[str, str], directory: Path, receive_form: Callable[[Path], forms.UploadedForm]
    ) -> Page | Redirect:
        """Run the form at `path`. `receive_form` stores its files in the scratch `directory`."""
        if path not in _TEMPLATE_BY_PATH:
            return Page(render_error_page("There is no such form."), 404)
        signature = self.find_signature(query)
        formatter = MessageFormatter(self._get_labels(path, signature), directory)
        with collect_warnings() as warnings, capture_info_messages(formatter.format_reference) as log_messages:
            try:
                form = receive_form(directory)
                if uploaded := jobs.extract_signature(form):
                    signature = self._signatures_by_checksum[uploaded.checksum] = uploaded
                    if not form.list_paths("files"):
                        return Redirect(f"/?signature={signature.checksum}")
                    formatter = MessageFormatter(self._get_labels(path, signature), directory)
                if path == "/open":
                    raise StudyError("No file was chosen. Choose a .signature file.")
                if signature is None:
                    return self._render_stale_signature_error()
                result = (self._adapt if path == "/adapt" else _diagnose)(signature, form, formatter)
            except SamescaleError as error:
                errors = list(map(formatter.format_text, (error.message, *warnings, *log_messages)))
                suggested_controls = formatter.find_suggested_controls([error.message])
                return Page(self.render_form(path, signature, errors, suggested_controls), 400)
        # With its own URL, a result survives Back and Reload. The token is random, as local users can reach a server.
        token = secrets.token_urlsafe(16)
        result = replace(result, log_messages=tuple(map(formatter.format_text, log_messages)))
        self._signatures_by_checksum[result.signature.checksum] = result.signature
        self._results_by_token = dict([*self._results_by_token.items(), (token, result)][-MAX_STORED_RESULTS:])
        return Redirect(f"/results/{token}")

    def find_signature(self, query: Mapping[str, str]) -> Signature | None:
        """Each form carries a checksum, so that a stale tab never diagnoses with a different signature."""
        return self._signatures_by_checksum.get(query.get("signature", self.served_signature.checksum))

    def render_form(
        self,
        path: str,
        signature: Signature | None = None,
        errors: Sequence[str] = (),
        suggested_controls: Collection[str] = (),
        *,
        is_transfer_checked: bool = False,
    ) -> str:
        """Render a form of `signature`, by default the served one."""
        signature = signature or self.served_signature
        return render_template(
            _TEMPLATE_BY_PATH[path],
            **self.template_variables,
            signature=signature,
            parent=self._find_parent(signature),
            signature_downloads=self.build_signature_downloads(signature),
            view=build_view(signature),
            card_sections=build_card_sections(signature),
            methods=self.method_names,
            units=UNITS,
            forms=forms,
            max_stored_results=MAX_STORED_RESULTS,
            control_labels={reference.name: label for reference, label in self._get_labels(path, signature).items()},
            errors=errors,
            suggested_controls=suggested_controls,
            is_transfer_checked=is_transfer_checked,
        )

    def _find_parent(self, signature: Signature) -> Signature:
        """Return the signature from which `signature` was adapted, if that is open, and otherwise `signature`."""
        return self._signatures_by_checksum.get(signature.adaptation.parent if signature.adaptation else "", signature)

    def _get_labels(self, path: str, signature: Signature | None) -> ControlLabels:
        return get_control_labels(path, signature or self.served_signature, self.reads_layouts)

    def _render_stale_signature_error(self) -> Page:
        return Page(self.render_form("/open", None, [_STALE_SIGNATURE_ERROR], {"restart", "open"}), 404)

    def _adapt(self, current: Signature, form: forms.UploadedForm, formatter: MessageFormatter) -> JobResult:
        def render(signature: Signature) -> str:
            return self.render_signature_report(format_result_messages(signature, formatter.format_text))

        signature = jobs.adapt_to_form(self._find_parent(current), form)
        return results.build_adaptation_result(signature, render, self.build_signature_downloads(signature))


def _diagnose(signature: Signature, form: forms.UploadedForm, formatter: MessageFormatter) -> JobResult:
    diagnoses = jobs.diagnose_form(signature, form)
    suggested_controls = formatter.find_suggested_controls(item.note for item in diagnoses if not item.call)
    result = results.build_diagnosis_result(format_result_messages(diagnoses, formatter.format_text), form.directory)
    return replace(result, suggested_controls=suggested_controls)
