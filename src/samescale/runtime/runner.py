"""Mapping a function over items, in order, with progress. The runtime's own runner starts no thread."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from contextvars import Context, ContextVar
from typing import TYPE_CHECKING, TypedDict

from samescale.errors import SamescaleError
from samescale.messages import Option
from samescale.runtime import extensions
from samescale.runtime.settings import PathLike

if TYPE_CHECKING:
    from concurrent.futures import Executor

type ProgressCallback = Callable[[int], None]
type ProgressDisplay = Callable[[str, int | None], AbstractContextManager[ProgressCallback]]

# Set by an interface that shows progress. Tasks run in an empty context, so nested steps show none.
progress_display: ContextVar[ProgressDisplay | None] = ContextVar("progress_display", default=None)

IS_WEBASSEMBLY = sys.platform == "emscripten"  # Pyodide has no threads, and its file system is in memory.


class Resources(TypedDict, total=False):
    """The keyword options of every long call. None of them changes a result."""

    workers: int | None  # The number of threads; by default one for each core.
    executor: Executor | None  # Used instead of threads, such as Dask's `client.get_executor()`.
    scratch: PathLike | None  # The parent directory of temporary files; an executor's workers must share it.


def track_progress(description: str, total: int | None) -> AbstractContextManager[ProgressCallback]:
    """Show the progress of a long step. The context yields a callback that takes each increment."""
    display = progress_display.get()
    return display(description, total) if display and description else nullcontext(lambda increment: None)


class Runner:
    """Runs tasks serially in the calling thread. `dataset.executors.PoolRunner` runs them in parallel."""

    def map[Item, Result](
        self, function: Callable[[Item], Result], items: Sequence[Item], description: str = "", chunk_size: int = 1
    ) -> Iterator[Result]:
        """Yield results in the order of `items`. A task processes `chunk_size` items."""
        chunks = [items[start : start + chunk_size] for start in range(0, len(items), chunk_size)]
        with track_progress(description, len(items)) as advance:
            for results in self._run_chunks(function, chunks):
                advance(len(results))
                yield from results

    def cancel_and_wait(self) -> None:
        """Cancel pending tasks, and wait for running ones. A serial runner has neither."""

    def _run_chunks[Item, Result](
        self, function: Callable[[Item], Result], chunks: list[Sequence[Item]]
    ) -> Iterator[list[Result]]:
        # A worker thread has an empty context too, so the collected warnings do not depend on the runner.
        return (Context().run(run_chunk, function, chunk) for chunk in chunks)


def run_chunk[Item, Result](function: Callable[[Item], Result], chunk: Sequence[Item]) -> list[Result]:
    return [function(item) for item in chunk]


def check_worker_count(workers: int | None) -> None:
    if workers is not None and workers < 1:
        raise SamescaleError(t"{Option('workers')} must be at least 1, but is {workers}.")


def open_runner(
    workers: int | None = None,
    executor: Executor | None = None,
    scratch: PathLike | None = None,
    *,
    is_single_task: bool = False,
) -> AbstractContextManager[Runner]:
    """Open a runner for these `Resources`. It is serial for one worker, for a single task, and under Pyodide."""
    check_worker_count(workers)
    if executor is None and (workers == 1 or is_single_task or IS_WEBASSEMBLY):
        return nullcontext(Runner())
    return extensions.open_pool_runner(workers, executor, scratch)
