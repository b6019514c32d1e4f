"""The runtime gives the native results without compiled libraries or threads, and under Pyodide."""

import json
import sys
from pathlib import Path

import pandas as pd
import pytest
from runtime import portable_job
from studies import run_process

import samescale as ss
from samescale.browser import bundle
from samescale.browser.archives import unpack_archive
from samescale.browser.bundle import SITE_PACKAGES, run_under_pyodide, write_files

BLOCK_IMPORTS = """
import runpy, sys, threading
sys.modules.update(dict.fromkeys("polars pandas scipy numba matplotlib isal psutil".split()))
threading.Thread.start = None
"""
WRITE_REPORTS = """
import samescale as ss
adapted = ss.adapt("parent.signature", sys.argv[1], workers=1)
diagnoses = adapted.diagnose(sys.argv[1], workers=1)
ss.write_report(adapted, "adapted.html")
ss.write_report(diagnoses, "diagnoses.html")
print(adapted.checksum)
"""


@pytest.fixture(scope="module")
def native_results(job_directory):
    return portable_job.run_job(job_directory)


def assert_results_equal(directory, expected, tolerance):
    actual = json.loads((directory / "results.json").read_text())
    (directory / "results.json").unlink()
    assert list(actual) == list(expected)
    for name, rows in expected.items():
        assert any(row["call"] for row in rows), name
        frames = pd.DataFrame(actual[name]), pd.DataFrame(rows)
        pd.testing.assert_frame_equal(*frames, rtol=tolerance, atol=tolerance, obj=name)


def test_results_without_compiled_libraries_or_threads(job_directory, native_results):
    script = BLOCK_IMPORTS + "runpy.run_path(sys.argv[1], run_name='__main__')"
    run_process(portable_job.__file__, command=[sys.executable, "-c", script], cwd=job_directory)
    assert_results_equal(job_directory, native_results, 0)


def test_write_report_without_compiled_libraries_on_real_cohorts(shared, tmp_path):
    cohorts = shared / "data/cohorts/aml_subtype"
    parent = ss.train(ss.open_study(cohorts / "verhaak.tsv.gz", cohorts / "verhaak.samples.tsv"), "label")
    parent.save(tmp_path / "parent.signature")
    command = [sys.executable, "-c", BLOCK_IMPORTS + WRITE_REPORTS]
    checksum = run_process(cohorts / "balgobind.tsv.gz", command=command, cwd=tmp_path).stdout.strip()
    assert checksum == ss.adapt(parent, cohorts / "balgobind.tsv.gz").checksum
    assert all(checksum in (tmp_path / name).read_text("utf-8") for name in ("adapted.html", "diagnoses.html"))


def test_results_under_pyodide(job_directory, runtime_archives, native_results):
    """The packages are those of the HTML file, so an import of one that it lacks fails."""
    for files in map(unpack_archive, runtime_archives):
        assert not any("__pycache__" in name for name in files)  # Numba's cache files contain local paths.
        write_files(job_directory, {name: files[name] for name in files if name.startswith(SITE_PACKAGES)})
    script = f"import sys; sys.path.append({SITE_PACKAGES!r})\n{Path(portable_job.__file__).read_text('utf-8')}"
    run_under_pyodide(script, job_directory)
    # WebAssembly has another libm and no fused multiply-add, so the last digits of a logarithm or a sum may differ.
    assert_results_equal(job_directory, native_results, 1e-12)


@pytest.mark.usefixtures("runtime_archives")
@pytest.mark.slow
def test_pyodide_compiles_for_a_python_with_other_bytecode(monkeypatch):
    monkeypatch.setattr(bundle, "MAGIC_NUMBER", b"")
    files = bundle._compile_sources({"lib/module.py": b"value = 1"}, optimize=2)
    assert list(files) == ["lib/module.pyc"] and files["lib/module.pyc"].startswith(bundle._PYODIDE_MAGIC_NUMBER)
