"""Imports and threads of the table reader, observed in a new interpreter."""

import gzip
import json
import subprocess
import sys

import numpy as np
import pytest

SCRIPT = """
import hashlib, json, sys, threading
from pathlib import Path

directory, workers, *blocked_modules = sys.argv[1:]
directory, workers = Path(directory), int(workers) or None
sys.modules.update(dict.fromkeys(blocked_modules))
started_threads, start_thread = [], threading.Thread.start
threading.Thread.start = lambda thread: (started_threads.append(thread), start_thread(thread))

from samescale.errors import SamescaleError
from samescale.runtime.inputs.matrices.reader import open_matrix
from samescale.runtime.inputs.matrices.sample_file import read_sample_files
from samescale.runtime.io.archives import StoredFile
from samescale.runtime.io.tables.writer import write_table

files = [StoredFile.from_path(path) for path in sorted(directory.glob("input*"))]
if len(files) > 1:
    columns = [file.read_values() for file in read_sample_files(files, None, "", directory, workers=workers).values()]
else:
    try:
        matrix = open_matrix(files[0], workers=workers)
    except SamescaleError as error:
        sys.exit(print(json.dumps({"error": str(error)})))
    columns = map(matrix.values.read, range(len(matrix.samples)))
write_table(directory / "output.csv.gz", ["a"], [[1.5]])
print(json.dumps({
    "digest": hashlib.sha256(b"".join(columns)).hexdigest(),
    "has_polars": bool(sys.modules.get("polars")),
    "has_threads": bool(started_threads),
}))
"""
COMPILED_LIBRARIES = ("polars", "pandas", "isal")


def run_reader(directory, workers=0, blocked_modules=()):
    command = [sys.executable, "-c", SCRIPT, directory, str(workers), *blocked_modules]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


def write_counts(path, row_count, sample_count):
    counts = np.random.default_rng(0).integers(0, 10**6, (100, sample_count))
    rows = ["\t".join(map(str, row)) for row in counts]
    header = "\t".join(["gene", *(f"s{index}" for index in range(sample_count))])
    path.write_text("\n".join([header, *(f"ENSG{index:011}\t{rows[index % 100]}" for index in range(row_count))]))


def test_small_input_imports_no_polars(tmp_path):
    write_counts(tmp_path / "input.tsv", 60_000, 1)
    result = run_reader(tmp_path)
    assert not result["has_polars"]
    assert not result["has_threads"]


@pytest.mark.parametrize(("file_count", "row_count", "sample_count"), [(1, 30_000, 100), (12, 60_000, 1)])
@pytest.mark.slow
def test_large_input_is_independent_of_libraries_and_workers(tmp_path, file_count, row_count, sample_count):
    for index in range(file_count):
        write_counts(tmp_path / f"input{index}.tsv", row_count, sample_count)
    expected = run_reader(tmp_path)
    assert expected["has_polars"]
    assert expected["has_threads"]
    assert run_reader(tmp_path, workers=1) == expected | {"has_threads": False}
    assert run_reader(tmp_path, 0, COMPILED_LIBRARIES) == expected | {"has_polars": False, "has_threads": False}
    assert gzip.decompress((tmp_path / "output.csv.gz").read_bytes()) == b"a\n1.5\n"


@pytest.mark.parametrize(("content", "library"), [(b"PAR1", "polars"), (b"RDX3\nX\n", "rdata")])
def test_missing_library_is_named(tmp_path, content, library):
    (tmp_path / "input").write_bytes(content)
    assert f"needs {library}, which is not installed" in run_reader(tmp_path, 0, [library])["error"]
