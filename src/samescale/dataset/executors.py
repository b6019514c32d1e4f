"""Parallel runners: on threads, or on an executor such as a Dask cluster."""

import logging
import os
import pickle
import secrets
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from samescale.errors import SamescaleError, import_extra
from samescale.messages import Option
from samescale.runtime.io.scratch import open_scratch_directory
from samescale.runtime.runner import Runner, run_chunk
from samescale.runtime.settings import PathLike

MAX_DEFAULT_WORKERS = 8  # Each holds a block in memory, and beyond this the GIL limits the throughput.
_MAX_PENDING_REMOTE_TASKS = 1024
_CANCEL_TIMEOUT_SECONDS = 30
_HEALTH_CHECK_INTERVAL_SECONDS = 2  # The cluster is checked whenever a result takes longer than this.
SCHEDULER_TIMEOUT_SECONDS = 120  # For a response from the scheduler.
WORKER_TIMEOUT_SECONDS = 300  # For a replacement, after the last worker is lost.

log = logging.getLogger("samescale")


class PoolRunner(Runner):
    """Maps functions over items on an executor.

    With a `payload_directory`, functions and results are exchanged as files in it, so that only paths pass through a
    cluster's scheduler.
    """

    def __init__(self, executor: Executor, max_pending_tasks: int, payload_directory: Path | None = None):
        self._executor = executor
        self._max_pending_tasks = max_pending_tasks
        self._payload_directory = payload_directory
        self._submitted_futures: set[Future[Any]] = set()

    def cancel_and_wait(self) -> None:
        """Cancel pending tasks, and wait for running ones."""
        wait([future for future in self._submitted_futures if not future.cancel()], _CANCEL_TIMEOUT_SECONDS)

    def _wait_for_result(self, future: Future[Any]) -> Any:
        try:
            if isinstance(self._executor, _ClusterExecutor):
                while not (future.done() or wait([future], _HEALTH_CHECK_INTERVAL_SECONDS).done):
                    self._executor.check_health()
            return future.result()
        except Exception as error:
            # Match KilledWorker by name, since Dask is optional.
            if isinstance(error, BrokenExecutor) or type(error).__name__ == "KilledWorker":
                advice = "Allocate 2 GB to each, and run again."
                raise SamescaleError("Workers died during a task, possibly for lack of memory.", advice) from error
            if isinstance(error, CancelledError):
                raise _build_scheduler_lost_error() from error
            raise

    def _run_chunks[Item, Result](
        self, function: Callable[[Item], Result], chunks: list[Sequence[Item]]
    ) -> Iterator[list[Result]]:
        job_path = _write_payload(self._payload_directory, (function, chunks)) if self._payload_directory else None
        pending: deque[Future[Any]] = deque()
        for index, chunk in enumerate(chunks):
            if job_path:
                pending.append(self._executor.submit(_run_job_chunk, job_path, index))
            else:
                pending.append(self._executor.submit(run_chunk, function, chunk))
            self._submitted_futures.add(pending[-1])
            while len(pending) >= self._max_pending_tasks or (pending and index == len(chunks) - 1):
                result = self._wait_for_result(pending[0])
                self._submitted_futures.remove(pending.popleft())
                yield _consume_payload(result) if job_path else result
        if job_path:
            job_path.unlink()


@contextmanager
def open_pool_runner(workers: int | None, executor: Executor | None, scratch: PathLike | None) -> Iterator[Runner]:
    """Open a runner on `executor`, whose workers must share `scratch`, or else on `workers` threads."""
    thread_count = workers or min(os.process_cpu_count() or 1, MAX_DEFAULT_WORKERS)
    with ExitStack() as stack:
        executor = executor or stack.enter_context(ThreadPoolExecutor(thread_count))
        if isinstance(executor, ThreadPoolExecutor):
            runner = PoolRunner(executor, 2 * thread_count + 2)
        else:
            payload_directory = stack.enter_context(open_scratch_directory(scratch))
            runner = PoolRunner(executor, _MAX_PENDING_REMOTE_TASKS, payload_directory)
        stack.callback(runner.cancel_and_wait)
        yield runner


@contextmanager
def open_cluster_executor(address: str) -> Iterator[Executor]:
    """Connect to the Dask scheduler at `address`, and yield its executor."""
    distributed = import_extra("distributed", "cluster")
    try:
        client = distributed.Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        advice = "Start one with `dask scheduler`, and use its address."
        raise SamescaleError(f"No Dask scheduler answers at {address}.", advice) from error
    with ExitStack() as stack:
        # Dask logs a traceback for each broken connection. `check_health` reports these failures instead.
        for dask_log in map(logging.getLogger, ("distributed", "distributed.client")):
            stack.callback(dask_log.setLevel, dask_log.level)
            dask_log.setLevel(logging.CRITICAL)
        stack.callback(_close_client, client)
        yield _ClusterExecutor(client)


class _ClusterExecutor(Executor):
    """Dask's executor with health checks. Without them it blocks forever if the scheduler or all workers are lost."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._executor = client.get_executor(pure=False)
        self._has_had_workers = False
        self._empty_since: float | None = None
        self.check_health()

    def submit[Result](self, function: Callable[..., Result], /, *arguments: Any, **keywords: Any) -> Future[Result]:
        if self._client.status != "running":
            raise _build_scheduler_lost_error()
        return self._executor.submit(function, *arguments, **keywords)

    def check_health(self) -> None:
        """Raise an error if the scheduler is unreachable, or if no worker replaces the last one in time."""
        if self._client.status != "running":
            raise _build_scheduler_lost_error()
        try:
            workers = self._client.nthreads(callback_timeout=SCHEDULER_TIMEOUT_SECONDS)
        except OSError as error:
            raise _build_scheduler_lost_error() from error
        if workers:
            self._has_had_workers, self._empty_since = True, None
        elif self._empty_since is None:
            self._empty_since = time.monotonic()
            if self._has_had_workers:
                timeout = WORKER_TIMEOUT_SECONDS
                log.warning("The cluster has lost its last worker. Waiting %d seconds for another.", timeout)
            else:
                log.warning("The cluster has no worker yet. Waiting for one: start it with `dask worker`.")
        elif self._has_had_workers and time.monotonic() - self._empty_since > WORKER_TIMEOUT_SECONDS:
            raise SamescaleError(
                f"The cluster lost its last worker, and no other connected within {WORKER_TIMEOUT_SECONDS} seconds.",
                "Check the workers' logs, restart them, and repeat the command.",
            )


def _build_scheduler_lost_error() -> SamescaleError:
    advice = "Check that it is running, and repeat the command."
    return SamescaleError("The connection to the cluster's scheduler was lost, or it cancelled the work.", advice)


def _close_client(client: Any) -> None:
    with suppress(OSError):  # The scheduler may be unreachable.
        client.close(timeout=2)


def _write_payload(directory: Path, value: object) -> Path:
    """Pickle `value` to a new file. `directory` is private to this run, so no untrusted pickle is ever loaded."""
    path = directory / secrets.token_hex(12)
    path.write_bytes(pickle.dumps(value, pickle.HIGHEST_PROTOCOL))
    return path


def _consume_payload(path: Path) -> Any:
    value = pickle.loads(path.read_bytes())
    path.unlink()
    return value


@lru_cache(maxsize=1)
def _read_job(job_path: Path) -> Any:
    try:
        return pickle.loads(job_path.read_bytes())
    except OSError as error:
        hint = t"Specify a directory that all workers share with {Option('scratch')}."
        raise SamescaleError(f"A worker cannot read {job_path.parent}.", hint) from error


def _run_job_chunk(job_path: Path, index: int) -> Path:
    function, chunks = _read_job(job_path)
    return _write_payload(job_path.parent, run_chunk(function, chunks[index]))


@contextmanager
def prefetch_items[Item](items: Iterator[Item]) -> Iterator[Iterator[Item]]:
    """Yield an iterator over `items` that computes one item ahead in a worker thread. No item may be None."""
    with ThreadPoolExecutor(1) as executor:

        def iter_items() -> Iterator[Item]:
            future = executor.submit(next, items, None)
            while (item := future.result()) is not None:
                future = executor.submit(next, items, None)
                yield item

        yield iter_items()
