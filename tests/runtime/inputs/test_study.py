import sys
import threading

import pytest
from studies import make_matrix, run_process

import samescale as ss


@pytest.mark.parametrize("file_count", [1, 3])
def test_open_study_with_one_worker_starts_no_thread(tmp_path, monkeypatch, file_count):
    frame, _ = make_matrix((3,))
    paths = [tmp_path / f"{name}.tsv" for name in frame.columns[:file_count]]
    for path in paths:
        (frame if file_count == 1 else frame[[path.stem]]).to_csv(path, sep="\t")
    monkeypatch.setattr(threading.Thread, "start", lambda thread: pytest.fail(f"started {thread.name}"))
    assert ss.open_study(paths, workers=1).samples == tuple(frame.columns)


def test_open_study_rejects_zero_workers():
    with pytest.raises(ss.SamescaleError, match="at least 1"):
        ss.open_study(make_matrix()[0], workers=0)


def test_diagnosing_table_imports_no_store_annotation_or_sheet_modules(tmp_path):
    frame, sheet = make_matrix()
    ss.train(ss.open_study(frame, sheet), "class").save(tmp_path / "a.signature")
    frame.iloc[:, :2].to_csv(tmp_path / "a.tsv", sep="\t")
    script = "import sys, samescale; samescale.load_signature('a.signature').diagnose('a.tsv'); print(*sys.modules)"
    modules = set(run_process("-c", script, command=[sys.executable], cwd=tmp_path).stdout.split())
    unneeded = "samples.store", "samples.workspace", "annotation.annotation", "annotation.table", "metadata"
    assert not modules & {f"samescale.runtime.{name}" for name in unneeded}
