"""Fixtures for the server and for Chromium and Firefox."""

import os
import re
import subprocess
from contextlib import contextmanager

import pytest
from browsers import BROWSER_NAMES
from studies import COMMAND, make_matrix

import samescale as ss

# The command, with its scratch directory in TMPDIR even if that is a tmpfs.
SERVER_SCRIPT = (
    "import samescale.runtime.io.scratch as s, samescale.cli as c; s._is_in_memory = lambda _: False; c.main()"
)


@pytest.fixture(scope="package")
def matrix_signature():
    return ss.train(ss.open_study(*make_matrix()), "class", threshold=2)


@pytest.fixture(scope="package")
def run_server(tmp_path_factory):
    """Runs `setup_code`, then `samescale serve`. Yields the process, its URL and its temporary directory."""

    @contextmanager
    def serve(signature, setup_code="", port=0):
        directory = tmp_path_factory.mktemp("served")
        signature.save(directory / "served.signature")
        (temporary_directory := directory / "temporary").mkdir()
        command = [
            COMMAND[0],
            "-c",
            f"{setup_code}\n{SERVER_SCRIPT}",
            "serve",
            directory / "served.signature",
            "--port",
            str(port),
        ]
        environment = os.environ | {"TMPDIR": str(temporary_directory)}
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
            try:
                [url] = re.findall(r"http://127\.0\.0\.1:\d+/", process.stdout.readline())
                yield process, url, temporary_directory
            finally:
                process.kill()

    return serve


@pytest.fixture(scope="module", params=BROWSER_NAMES)
def browser(request, get_browser):
    return get_browser(request.param)
