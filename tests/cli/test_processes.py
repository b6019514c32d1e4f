"""Tests that need real processes: signals, a cluster, and a read-only installation."""

import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from distributed import Client
from studies import COMMAND, run_cli, run_process

import samescale as ss

# The command, without the wait for a replacement worker.
ZERO_TIMEOUT_SCRIPT = """
import samescale.__main__, samescale.dataset.executors
samescale.dataset.executors.WORKER_TIMEOUT_SECONDS = 0
samescale.__main__.run()
"""
# By default each process profiles and monitors itself many times a second.
DASK_SETTINGS = {
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
    "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "250ms",
}


def wait_until(condition, timeout=90):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"The condition is still false after {timeout} seconds."
        time.sleep(0.01)


def start_process(stack, *arguments, stderr=subprocess.DEVNULL, **options):
    process = subprocess.Popen(
        list(map(str, arguments)), stdout=subprocess.DEVNULL, stderr=stderr, text=True, **options
    )
    stack.callback(process.wait)
    stack.callback(process.kill)
    return process


def get_study_arguments(directory):
    return directory, "--samples", directory / "samples.csv", "--label", "class"


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP", "SIGKILL"])
def test_terminated_run_leaves_no_output_or_stale_scratch(name, simulated, tmp_path):
    scratch = tmp_path / "scratch"
    options = "--rounds", 10**5, "-o", tmp_path / "out.json", "--scratch", scratch
    with ExitStack() as stack:
        # A shell's background jobs inherit an ignored SIGINT.
        stack.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.default_int_handler))
        process = start_process(stack, *COMMAND, "evaluate", *get_study_arguments(simulated), *options)
        wait_until(lambda: any(scratch.glob("*/*.corrected")))
        process.send_signal(getattr(signal, name))
        exit_code = process.wait(60)
    assert list(tmp_path.iterdir()) == [scratch]
    if name == "SIGKILL":
        assert any(scratch.iterdir())
        run_cli("preprocess", simulated, "-o", tmp_path / "x.tsv", "--scratch", scratch)
    assert exit_code == (-9 if name == "SIGKILL" else 130)
    assert not any(scratch.iterdir())


@pytest.mark.parametrize("module", ["click", "lazy_loader", "numpy"])
def test_sigint_during_import_prints_one_line(module, signature_file):
    script = (
        "import runpy, signal, sys\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        f"interrupt = lambda event, args: event == 'import' and args[0] == {module!r} and signal.raise_signal(2)\n"
        "sys.addaudithook(interrupt)\n"
        "runpy.run_module('samescale', run_name='__main__')"
    )
    result = run_process("show", signature_file, command=[sys.executable, "-c", script], expected_exit_code=130)
    assert result.stderr == "Interrupted.\n"


@pytest.mark.slow
def test_cluster_output_matches_local_after_worker_is_killed(simulated, signature_file, later, tmp_path):
    dask, scheduler_file = (sys.executable, "-m", "dask"), tmp_path / "scheduler.json"
    loopback_options = (
        "--host",
        "127.0.0.1",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
        "--scheduler-file",
        scheduler_file,
    )
    jobs = {
        "x.tsv": ("preprocess", simulated),
        "mas5.tsv": ("preprocess", simulated, "--method", "mas5"),
        "vsn.tsv": ("preprocess", simulated, "--method", "vsn"),
        "x.signature": ("train", *get_study_arguments(simulated)),
        "qc.tsv": ("qc", simulated),
        "calls.tsv": ("diagnose", signature_file, later),
    }
    with ExitStack() as stack:
        environment = os.environ | DASK_SETTINGS
        # The scheduler would spend 30 seconds requesting a killed worker's last result.
        short_timeout_environment = environment | {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "5s"}
        scheduler = start_process(
            stack, *dask, "scheduler", "--port", 0, *loopback_options, env=short_timeout_environment
        )
        worker_options = "--nthreads", 1, "--no-nanny", "--local-directory", tmp_path, *loopback_options
        workers = [start_process(stack, *dask, "worker", *worker_options, env=environment) for _ in range(2)]
        client = stack.enter_context(Client(scheduler_file=str(scheduler_file), timeout=90))
        client.wait_for_workers(2, 90)
        cluster_options = "--cluster", client.scheduler.address, "--scratch", tmp_path / "scratch"

        def get_task_count():
            return client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)

        def compute_local_output(name, arguments):
            run_cli(*arguments, "-o", tmp_path / f"local-{name}")
            return (tmp_path / f"local-{name}").read_bytes()

        for name, arguments in jobs.items():
            # The local run comes first, so that each worker finds the kernels in Numba's cache.
            initial_task_count, expected = get_task_count(), compute_local_output(name, arguments)
            run_cli(*arguments, "-o", tmp_path / name, *cluster_options)
            assert get_task_count() > initial_task_count and (tmp_path / name).read_bytes() == expected

        arguments, initial_task_count = ("evaluate", *get_study_arguments(simulated), "--rounds", 150), get_task_count()
        process = start_process(stack, *COMMAND, *arguments, "-o", tmp_path / "x.json", *cluster_options)
        wait_until(lambda: get_task_count() > initial_task_count + 100 and all(client.processing().values()))
        workers[0].kill()
        assert process.wait(120) == 0
        assert (tmp_path / "x.json").read_bytes() == compute_local_output("x.json", arguments)

        def start_long_run():
            options = "--rounds", 10**4, "-o", tmp_path / "never.json", *cluster_options
            command = sys.executable, "-c", ZERO_TIMEOUT_SCRIPT, "evaluate", *get_study_arguments(simulated), *options
            return start_process(stack, *command, stderr=subprocess.PIPE)

        initial_task_count, process = get_task_count(), start_long_run()
        wait_until(lambda: get_task_count() > initial_task_count)
        workers[1].kill()
        assert "lost its last worker, and no other" in process.communicate(timeout=60)[1] and process.returncode == 1

        client.close()
        process = start_long_run()
        assert any("no worker yet" in line for line in process.stderr)
        scheduler.kill()
        error_output = process.communicate(timeout=60)[1]
        assert "scheduler was lost" in error_output and "Traceback" not in error_output and process.returncode == 1
    assert not any((tmp_path / "scratch").iterdir())


@pytest.mark.slow
def test_first_run_logs_compilation_with_read_only_installation(simulated, tmp_path):
    package = shutil.copytree(Path(ss.__file__).parent, tmp_path / "site/samescale", ignore=lambda *_: ["__pycache__"])
    for directory in {path.parent for path in package.rglob("*.py")}:
        (directory / "__pycache__").touch()  # Unlike permissions, a file with this name also blocks root.
    home = {key: str(tmp_path / "home") for key in ("HOME", "XDG_CACHE_HOME", "LOCALAPPDATA")}
    environment = {key: value for key, value in os.environ.items() if key != "NUMBA_CACHE_DIR"} | home
    environment |= {"PYTHONPATH": str(package.parent)}
    first, second = (run_process("preprocess", simulated, "-o", tmp_path / "x.tsv", env=environment) for _ in range(2))
    assert "Compiling" in first.stderr and "Compiling" not in second.stderr


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_full_disk_on_stdout_prints_one_line(signature_file):
    with Path("/dev/full").open("w") as full:
        result = subprocess.run([*COMMAND, "show", signature_file], stdout=full, stderr=subprocess.PIPE, text=True)
    assert result.returncode == 1 and "disk is full" in result.stderr and result.stderr.count("\n") == 1
