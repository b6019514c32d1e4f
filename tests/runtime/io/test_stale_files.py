import errno
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest.mock import Mock

import pytest

from samescale.errors import SamescaleError
from samescale.runtime.io import stale_files
from samescale.runtime.io.atomic import replace_atomically, write_file_atomically
from samescale.runtime.io.scratch import ScratchDirectory
from samescale.runtime.samples.workspace import open_workspace

CHILD_SCRIPT = """
import pathlib, sys
from samescale.runtime.io.atomic import replace_atomically
from samescale.runtime.io.scratch import ScratchDirectory

directory = pathlib.Path(sys.argv[1])
with ScratchDirectory(directory) as scratch, replace_atomically(directory / "out.tsv") as temporary_path:
    temporary_path.touch()
    (scratch.path / "tile").touch()
    print(flush=True)
    sys.stdin.read()
"""


def test_only_files_of_terminated_local_process_are_removed(tmp_path):
    with subprocess.Popen(
        [sys.executable, "-c", CHILD_SCRIPT, tmp_path], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        process.stdout.readline()
        active_paths = set(tmp_path.iterdir())
        ScratchDirectory(tmp_path).close()
        assert len(active_paths) == 2 and set(tmp_path.iterdir()) == active_paths
        process.kill()
    unrelated_paths = {
        tmp_path / name for name in ("samescale-demo", f"samescale-{'0' * 12}-{process.pid}-{'0' * 8}", ".a.part")
    }
    for directory in unrelated_paths:
        directory.mkdir()
    write_file_atomically(tmp_path / "new.tsv", b"")
    assert set(tmp_path.iterdir()) == unrelated_paths | {tmp_path / "new.tsv"}


def test_nothing_is_removed_without_psutil(tmp_path, monkeypatch):
    stale_path = tmp_path / stale_files.generate_scratch_name().replace(f"-{os.getpid()}-", "-999999996-")
    stale_path.mkdir()
    with monkeypatch.context() as patches:
        patches.setattr(stale_files, "import_optional", lambda name: None)
        stale_files.remove_stale_files(tmp_path)
    assert stale_path.exists()
    stale_files.remove_stale_files(tmp_path)
    assert not stale_path.exists()


def test_scratch_needs_no_hostname_procfs_or_home_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(stale_files, "_compute_host_digest", stale_files._compute_host_digest.__wrapped__)
    monkeypatch.setattr(socket, "gethostname", Mock(side_effect=OSError))
    monkeypatch.setattr(Path, "read_text", Mock(side_effect=FileNotFoundError))
    monkeypatch.setattr(os, "access", lambda path, mode: False)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with ScratchDirectory() as scratch:
        write_file_atomically(scratch.path / "out.tsv", b"a")
        assert (tmp_path / scratch.path.name / "out.tsv").read_bytes() == b"a"


@pytest.mark.parametrize(
    ("error_number", "name", "message"),
    [
        (errno.EIO, "input.CEL", r"^input\.CEL cannot be used"),
        (errno.EMFILE, None, "^The operating system reported an error"),
        (errno.ENOSPC, None, "^The disk is full"),
        (errno.ENOENT, "{scratch}/tile", "^The scratch file .*`scratch`"),
    ],
)
def test_os_error_is_attributed_to_its_source(tmp_path, error_number, name, message):
    with pytest.raises(SamescaleError, match=message), open_workspace(scratch=tmp_path) as workspace:
        raise OSError(error_number, os.strerror(error_number), name and name.format(scratch=workspace.directory))


def test_missing_input_is_not_attributed_to_output(tmp_path):
    with pytest.raises(SamescaleError, match="absent cannot be used"), replace_atomically(tmp_path / "out.tsv"):
        (tmp_path / "absent").read_bytes()
