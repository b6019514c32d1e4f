"""An output directory in which only unmodified files that samescale wrote are replaced."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from samescale.errors import OutputError
from samescale.messages import format_list
from samescale.runtime.io.atomic import replace_atomically, translate_write_errors, write_file_atomically

CHECKSUM_FILE_NAME = ".samescale-files.json"


class OutputDirectory:
    """Records the checksum of each file that it writes in `CHECKSUM_FILE_NAME`, to detect edited and foreign files.

    Names are relative to `path`, with "/" as the separator.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self._checksum_path = self.path / CHECKSUM_FILE_NAME
        try:
            self._checksums = msgspec.json.decode(self._checksum_path.read_bytes(), type=dict[str, list[str]])
        except OSError, ValueError:
            self._checksums = {}

    def has_recorded_checksum(self, name: str) -> bool:
        """Return whether the file `name` exists, was written by samescale, and is unmodified."""
        path = self.path / name
        with translate_write_errors(path):
            return name in self._checksums and path.is_file() and _compute_checksum(path) in self._checksums[name]

    def can_write(self, name: str) -> bool:
        return not os.path.lexists(self.path / name) or self.has_recorded_checksum(name)

    def check_writable(self, names: Iterable[str]) -> None:
        """Raise an `OutputError` if one of `names` exists without a matching checksum."""
        if conflicting_names := [name for name in names if not self.can_write(name)]:
            raise OutputError(
                f"{self.path} already holds {format_list(conflicting_names)}, which samescale did not write or "
                "which has been edited since. Move it, or choose another output directory."
            )

    @contextmanager
    def replace_file(self, name: str) -> Iterator[Path]:
        """Yield a temporary path, and rename it to `name` if the block succeeds."""
        self.check_writable([name])
        path = self.path / name
        with translate_write_errors(path.parent):
            path.parent.mkdir(parents=True, exist_ok=True)
        with replace_atomically(path) as temporary_path:
            yield temporary_path
            # Record the old and new checksums before the rename, so that either matches if the process is killed.
            self._checksums[name] = [*self._checksums.get(name, [])[-1:], _compute_checksum(temporary_path)]
            write_file_atomically(self._checksum_path, msgspec.json.encode(self._checksums, order="sorted"))

    def write_files(self, files: dict[str, bytes]) -> None:
        """Write all of `files`, or none if one of them must not be replaced."""
        self.check_writable(files)
        for name, content in files.items():
            with self.replace_file(name) as temporary_path:
                temporary_path.write_bytes(content)


def _compute_checksum(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
