"""Reports of diagnoses and signatures need only the runtime's dependencies."""

import re
import subprocess
import sys

import pytest
from studies import make_matrix

import samescale as ss
from samescale.reporting.html import build_result_view
from samescale.runtime.report import html

OPTIONAL_MODULES = "polars", "pandas", "scipy", "numba", "matplotlib", "isal", "psutil"
NO_FIGURES_NOTE = "they need Matplotlib"

WRITE_REPORTS_SCRIPT = """
import sys
sys.modules.update(dict.fromkeys(sys.argv[1:]))
from pathlib import Path
import samescale as ss

for path in Path().glob("*.signature"):
    signature = ss.load_signature(path)
    ss.write_report(signature, path.with_suffix(".html"))
    if path.stem == "classes":
        ss.write_report(signature.diagnose("samples.tsv"), "diagnosis.html")
"""

LIST_IMPORTS_SCRIPT = """
import sys
import samescale as ss

ss.write_report(ss.load_signature("classes.signature").diagnose("samples.tsv"), "diagnosis.html")
print(*sys.modules)
"""


@pytest.fixture
def input_directory(signatures, tmp_path):
    for kind, (signature, _) in signatures.items():
        signature.save(tmp_path / f"{kind}.signature")
    make_matrix((2, 2), 120, first=50)[0].to_csv(tmp_path / "samples.tsv", sep="\t")
    return tmp_path


def run_script(script, directory, *arguments):
    return subprocess.check_output([sys.executable, "-c", script, *arguments], cwd=directory, text=True)


def assert_complete_without_figures(document):
    assert document.count(NO_FIGURES_NOTE) == 1
    assert not re.search("<svg|<figure|<figcaption", document)
    assert not re.search(r'</h2>\s*(<h2|<p class="notice")', document)


def test_write_report_with_optional_modules_blocked(signatures, input_directory):
    run_script(WRITE_REPORTS_SCRIPT, input_directory, *OPTIONAL_MODULES)
    for kind in signatures:
        document = (input_directory / f"{kind}.html").read_text("utf-8")
        assert_complete_without_figures(document)
        assert document == html.render_report(ss.load_signature(input_directory / f"{kind}.signature"))
    document = (input_directory / "diagnosis.html").read_text("utf-8")
    call_count = sum(bool(result.call) for result in signatures["classes"][0].diagnose(input_directory / "samples.tsv"))
    assert call_count and f"{call_count} of 4 samples got a call" in document
    assert NO_FIGURES_NOTE not in document


def test_signature_figures_need_only_matplotlib(signatures, input_directory):
    run_script(WRITE_REPORTS_SCRIPT, input_directory, *(set(OPTIONAL_MODULES) - {"matplotlib"}))
    for kind in signatures:
        document = (input_directory / f"{kind}.html").read_text("utf-8")
        assert "<svg" in document and NO_FIGURES_NOTE not in document


def test_diagnosis_report_imports_neither_matplotlib_nor_evaluation(input_directory):
    modules = set(run_script(LIST_IMPORTS_SCRIPT, input_directory).split())
    assert "samescale.runtime.report.patient" in modules
    assert not modules & {"matplotlib", "samescale.evaluation", "samescale.quality"}


def test_report_without_figures_says_that_gene_table_is_truncated(signatures):
    signature, _ = signatures["classes"]
    assert f"The 20 highest-weighted of the {len(signature.genes)} genes." in html.render_report(signature)


@pytest.mark.parametrize("kind", ["training", "validation", "evaluation", "quality"])
def test_report_without_figures_keeps_every_table(results, html_reports, kind):
    document = html.render_view(build_result_view(results[kind]))
    assert_complete_without_figures(document)
    table_pattern = re.compile("<table.*?</table>", re.DOTALL)
    assert table_pattern.findall(document) == table_pattern.findall(html_reports[kind])
    assert "Samples that lie close together" not in document  # The note of the PCA plots.
