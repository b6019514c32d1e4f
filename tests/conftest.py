import gc
import os
import shutil
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import pytest
from hypothesis import settings
from loopback import run_loopback_server
from studies import open_study_directory, write_study

import samescale as ss

QUICK_REAL_DATA_FILES = "test_accuracy.py", "test_reported_cases.py"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=30)
settings.load_profile("seeded")
gc.set_threshold(100_000)  # Each collection is slow once a worker has imported every library.


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One worker runs all tests that need a browser or Pyodide, and starts first, since they take longest.

    Any other file is a group too, so that its fixtures run once. Most tests on real data are marked as slow.
    """

    def is_browser_test(item):
        return not {"get_browser", "job_directory", "runtime_archives"}.isdisjoint(getattr(item, "fixturenames", ()))

    items.sort(key=is_browser_test, reverse=True)
    for item in items:
        item.add_marker(pytest.mark.xdist_group("browsers" if is_browser_test(item) else item.path.stem))
        if "shared" in getattr(item, "fixturenames", ()) and item.path.name not in QUICK_REAL_DATA_FILES:
            item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    gc.freeze()  # Garbage collections then skip the objects of the imported libraries.


@pytest.fixture(scope="session", autouse=True)
def _isolate_cache_and_network(tmp_path_factory):
    os.environ["SAMESCALE_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["SAMESCALE_OFFLINE"] = "1"


@pytest.fixture(scope="session")
def shared():
    """The directory of real data sets and R's results, which is not part of the repository."""
    directory = Path(os.environ.get("SAMESCALE_TEST_DATA") or Path(__file__).parents[2] / "shared")
    if not (directory / "data").is_dir():
        pytest.skip("needs the real data sets: set SAMESCALE_TEST_DATA to their directory")
    return directory


@pytest.fixture(scope="session")
def rscript():
    path = shutil.which("Rscript")
    if path is None:
        pytest.skip("needs R: Rscript is not on PATH")
    return path


@pytest.fixture(scope="session")
def get_browser(tmp_path_factory):
    """Return a function from a browser's name to its only instance, which starts at first use."""
    from browsers import open_browser

    with ExitStack() as stack:
        yield cache(lambda name: stack.enter_context(open_browser(name, tmp_path_factory.mktemp("downloads"))))


@pytest.fixture(scope="session")
def simulated(tmp_path_factory):
    """A directory with 8 + 6 simulated arrays, their CDF and their sheet."""
    return write_study(tmp_path_factory.mktemp("study"), {"healthy": 8, "tumour": 6})


@pytest.fixture(scope="session")
def later(tmp_path_factory):
    """A second cohort of 5 + 5 arrays of the same chip."""
    return write_study(tmp_path_factory.mktemp("later"), {"healthy": 5, "tumour": 5}, first=101)


@pytest.fixture(scope="session")
def signature(simulated):
    return ss.train(open_study_directory(simulated), "class", threshold=3)


@pytest.fixture(scope="session")
def signature_file(signature, tmp_path_factory):
    path = tmp_path_factory.mktemp("signature") / "test.signature"
    signature.save(path)
    return path


@pytest.fixture(scope="session")
def job_directory(tmp_path_factory, simulated):
    """The cases that run natively, under Pyodide and in the HTML file."""
    from runtime.portable_cases import write_cases

    return write_cases(tmp_path_factory.mktemp("job"), simulated)


@pytest.fixture(scope="module")
def runtime_archives():
    """The runtime of the HTML file. For this module's tests, samescale's cache is the one that dev.py fills."""
    from samescale.browser.bundle import build_runtime_archives

    cache_directory = Path(__file__).parents[1] / ".pyodide"
    if not ((cache_directory / "browser").is_dir() and shutil.which("node")):
        pytest.skip("needs Node.js and Pyodide: run `python3 dev.py pyodide`")
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("SAMESCALE_CACHE", str(cache_directory))
        yield build_runtime_archives()[0]


@pytest.fixture
def tiny_blocks(monkeypatch):
    """Shrink the blocks, so that small test data spans several."""
    monkeypatch.setattr("samescale.runtime.block_matrix.MAX_BLOCK_VALUES", 700)


@pytest.fixture
def save(tmp_path):
    """Return a function that writes text or bytes to a file, and returns its path."""

    def write_file(content, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_file


@pytest.fixture
def series():
    """A synthetic GEO series matrix."""
    lines = [
        ["!Series_title", '"A made-up study"'],
        [],
        ["!Sample_title", '"first"', '"a 5" biopsy"', '"third"'],
        ["!Sample_geo_accession", '"GSM1"', '"GSM2"', '"GSM3"'],
        ["!Sample_source_name_ch1", '"liver"', '"liver"', '"lung"'],
        ["!Sample_characteristics_ch1", '"state: ill"', '"age: 40"', '"State: well"'],
        ["!Sample_characteristics_ch1", '"drug: x"', '"state: well"', '"smoker"'],
        ["!Sample_characteristics_ch1", '"drug: y: 2 mg"', '""', '"title: none"'],
        ["!Sample_description", '"one"', '"two"', '""'],
        ["!Sample_description", '"more"', '""', '""'],
        ["!Sample_platform_id", '"GPL1"', '"GPL1"', '"GPL1"'],
        ["!series_matrix_table_begin"],
        ['"ID_REF"', '"GSM1"', '"GSM2"', '"GSM3"'],
        ["7001", "1.5", "2", "null"],
        ['"b_at"', "4", "5.25", ""],
        ["!series_matrix_table_end"],
    ]
    return "".join("\t".join(line) + "\n" for line in lines)


@pytest.fixture
def site(monkeypatch, tmp_path):
    """A mock of GEO and Bioconductor on the loopback interface."""
    with run_loopback_server(monkeypatch, tmp_path / "cache") as site:
        yield site
