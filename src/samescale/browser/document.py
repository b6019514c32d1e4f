"""The HTML file: the diagnosis form with the card, followed by the archives that worker.js unpacks."""

import base64
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from samescale.browser.archives import pack_archive
from samescale.pages.application import Application, Page
from samescale.pages.rendering import format_content_policy, read_script
from samescale.pages.results import Download, format_signature_stem
from samescale.runtime.report.blocks import FactTable
from samescale.runtime.samples.design import Chip
from samescale.runtime.scales.file import SCALE_TYPES
from samescale.runtime.self_test import build_self_test
from samescale.runtime.signature.signature import Signature

PUBLICATION_DIRECTORY = "publication"
SIGNATURE_FILE_NAME = "published.signature"
MANIFEST_FILE_NAME = "manifest.json"

_SCRIPT = read_script("samescale.browser", "worker.js", "transport.js")
# Blob URLs refer to the page's own memory. A worker that is created from one inherits this policy.
_POLICY = format_content_policy(
    _SCRIPT, "connect-src 'none'; form-action 'none'; worker-src blob:", "blob:", "'wasm-unsafe-eval'"
)
_INSTALLED_METHOD_NAMES = "rma", "vsn", "mas5"  # Fitting them needs Numba.


@dataclass(frozen=True)
class Manifest:
    """What the file stores beside the signature and the runtime."""

    validations: Sequence[tuple[str, FactTable]]  # Each cohort's name and figures.
    licences: str
    self_test: dict[str, Any]


class StandaloneApplication(Application):
    """The page of the HTML file, which can also save its signature, and an adapted one as a new HTML file."""

    reads_layouts = False
    method_names = tuple(name for name in SCALE_TYPES if name not in _INSTALLED_METHOD_NAMES)

    def __init__(self, signature: Signature, manifest: Manifest, read_archives: Callable[[], Sequence[bytes]]) -> None:
        super().__init__(signature, _SCRIPT)
        self.template_variables["standalone"] = manifest
        self._licences, self._read_archives = manifest.licences, read_archives

    def build_signature_downloads(self, signature: Signature) -> dict[str, Download]:
        def render_file() -> bytes:
            return render_document(signature, (), self._licences, self._read_archives())

        downloads = super().build_signature_downloads(signature)
        can_self_test = not isinstance(signature.scale.design, Chip)  # The runtime cannot write a synthetic CEL file.
        if signature.adaptation and can_self_test and signature.checksum != self.served_signature.checksum:
            file_name = f"{format_signature_stem(signature)}.html"
            downloads["file"] = Download("Save as HTML file", file_name, "text/html", render_file)
        return downloads

    def handle_get(self, path: str, query: Mapping[str, str]) -> Page | Download:
        if path.startswith("/downloads/") and (signature := self.find_signature(query)):
            return self.build_signature_downloads(signature)[path.removeprefix("/downloads/")]
        return super().handle_get(path, query)


def render_document(
    signature: Signature, validations: Sequence[tuple[str, FactTable]], licences: str, runtime_archives: Sequence[bytes]
) -> bytes:
    sample_content, expected = build_self_test(signature)
    manifest = Manifest(validations, licences, expected)
    files = {
        SIGNATURE_FILE_NAME: signature.to_bytes(),
        MANIFEST_FILE_NAME: msgspec.json.encode(manifest),
        expected["sample"]: sample_content,
    }
    publication = pack_archive({f"{PUBLICATION_DIRECTORY}/{name}": content for name, content in files.items()})
    page = StandaloneApplication(signature, manifest, lambda: runtime_archives).render_form("/")
    page = page.replace("<title>", f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n<title>', 1)
    # The archives come last, so that the browser shows the page before it has parsed them.
    front, end_tag, back = page.encode(errors="replace").rpartition(b"</body>")
    elements = (
        b'<script type="application/gzip">%b</script>\n' % base64.b64encode(archive)
        for archive in (*runtime_archives, publication)
    )
    return b"".join([front, *elements, b'<template id="end"></template>', end_tag, back])
