"""Private temporary directories on disk."""

import os
import secrets
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from samescale.errors import OutputError
from samescale.messages import Option
from samescale.runtime.io.atomic import translate_os_error, translate_write_errors
from samescale.runtime.io.stale_files import generate_scratch_name, remove_stale_files
from samescale.runtime.settings import PathLike, get_cache_directory


class ScratchDirectory:
    """A directory that is removed on `close`, on garbage collection, or when Python exits."""

    def __init__(self, parent: PathLike | None = None) -> None:
        directory = _find_default_parent() if parent is None else Path(parent)
        with translate_write_errors(directory):
            directory.mkdir(parents=True, exist_ok=True)
            remove_stale_files(directory)
            self.path = directory.resolve() / generate_scratch_name()
            self._remove = weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)
            self.path.mkdir(0o700)

    def close(self) -> None:
        self._remove()

    @contextmanager
    def close_on_error(self) -> Iterator[None]:
        """Remove the directory if the block raises, and keep it otherwise."""
        try:
            yield
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@contextmanager
def open_scratch_directory(parent: PathLike | None) -> Iterator[Path]:
    """Yield a new scratch directory under `parent`, and translate an `OSError` in the block to a `SamescaleError`."""
    with ScratchDirectory(parent) as scratch:
        try:
            yield scratch.path
        except OSError as error:
            raise translate_os_error(error, scratch.path, is_writing=False) from error


def generate_unique_path(directory: Path) -> Path:
    """Return a path in `directory` that no other task, nor a retry of this one, will use."""
    return directory / secrets.token_hex(12)


def check_scratch_space(directory: Path, required_bytes: int) -> None:
    """Raise an `OutputError` unless `directory` has `required_bytes` free."""
    free_bytes = shutil.disk_usage(directory).free
    if required_bytes > free_bytes:
        raise OutputError(
            f"This needs about {required_bytes / 1e6:,.0f} MB of scratch space, but {directory.parent} has only "
            f"{free_bytes / 1e6:,.0f} MB free. Free some space.",
            t"{Option('scratch')} sets another scratch directory.",
        )


def _find_default_parent() -> Path:
    for directory in (Path(tempfile.gettempdir()), Path("/var/tmp")):
        if os.access(directory, os.W_OK) and not _is_in_memory(directory):
            return directory
    has_home = os.access(os.path.expanduser("~"), os.W_OK)  # noqa: PTH111 (Path.home may raise)
    return get_cache_directory() / "scratch" if has_home else Path(tempfile.gettempdir())


def _is_in_memory(directory: Path) -> bool:
    """Many Linux systems keep /tmp in RAM, where scratch files would count towards memory use."""
    try:
        mounts = [line.split() for line in Path("/proc/mounts").read_text(errors="replace").splitlines()]
    except OSError:
        return False
    file_systems = {Path(mount[1]): mount[2] for mount in mounts}
    directory = directory.resolve()
    file_system = next((file_systems[path] for path in (directory, *directory.parents) if path in file_systems), "")
    return file_system in ("tmpfs", "ramfs")
