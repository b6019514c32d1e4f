"""The cache of parsed layouts. An entry is a NumPy .npz file, whose CRCs detect corruption."""

import hashlib
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from samescale.errors import OutputError
from samescale.layouts.formats import Layout, read_layout
from samescale.layouts.formats.layout import list_library_paths, log_layout_messages
from samescale.runtime.io.atomic import replace_atomically
from samescale.runtime.settings import get_cache_directory
from samescale.version import VERSION

_INVALID_ENTRY_ERRORS = (OSError, EOFError, KeyError, TypeError, ValueError, RuntimeError, zipfile.BadZipFile)
_HASHED_PREFIX_BYTES = 2**16


def get_layout_directory() -> Path:
    """Return the directory of downloaded and user-supplied layout files. It may not exist yet."""
    return get_cache_directory() / "layouts"


def load_layout(path: Path, shape: tuple[int, int] | None) -> Layout:
    """Call `read_layout` through the cache, so that an unchanged file is parsed once."""
    shape = shape and (int(shape[0]), int(shape[1]))
    fingerprint = _compute_fingerprint(path)
    digest = _compute_digest(repr((str(path.absolute()), shape)).encode())  # The file name must not reveal `path`.
    entry_path = get_cache_directory() / "parsed" / f"{digest}.npz"
    if layout := _read_entry(entry_path, fingerprint):
        log_layout_messages(layout)
    else:
        layout = read_layout(path, shape)
        _write_entry(entry_path, fingerprint, layout)
    return layout


def _compute_fingerprint(path: Path) -> str:
    """Return a digest that changes with the layout at `path` and with any library file beside it.

    It covers sizes and timestamps, because hashing a large CDF takes longer than loading its entry. It also covers the
    first bytes, for file systems with coarse timestamps.
    """
    metadata: list[object] = [VERSION]
    # An unreadable file gets a fingerprint that matches no entry, so its parser reports the error.
    with suppress(OSError):
        if not path.is_dir():
            with path.open("rb") as file:
                metadata += [_compute_digest(file.read(_HASHED_PREFIX_BYTES)), _get_file_status(path)]
        metadata += map(_get_file_status, list_library_paths(path if path.is_dir() else path.parent))
    return _compute_digest(repr(metadata).encode())


def _read_entry(entry_path: Path, fingerprint: str) -> Layout | None:
    """Return the layout stored with `fingerprint`, or None if the entry is missing, stale or corrupt."""
    try:
        with entry_path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            stored_digest, fields = msgspec.msgpack.decode(arrays["metadata"].data, type=tuple[str, dict[str, Any]])
            if stored_digest != fingerprint:
                return None
            fields = {key: tuple(value) if isinstance(value, list) else value for key, value in fields.items()}
            mm = arrays["mm"]
            return Layout(**fields, starts=arrays["starts"], pm=arrays["pm"], mm=mm if len(mm) else None)
    except _INVALID_ENTRY_ERRORS:
        return None


def _write_entry(entry_path: Path, fingerprint: str, layout: Layout) -> None:
    """Store a layout, unless the cache cannot be written."""
    metadata = {key: value for key, value in vars(layout).items() if key not in ("starts", "pm", "mm")}
    mm = layout.pm[:0] if layout.mm is None else layout.mm
    with suppress(OSError, OutputError, UnicodeError):
        encoded_metadata = np.frombuffer(msgspec.msgpack.encode((fingerprint, metadata)), np.uint8)
        entry_path.parent.mkdir(parents=True, exist_ok=True)
        with replace_atomically(entry_path) as temporary_path, temporary_path.open("wb") as file:
            np.savez(file, metadata=encoded_metadata, starts=layout.starts, pm=layout.pm, mm=mm)


def _get_file_status(path: Path) -> tuple[object, ...]:
    status = path.stat()
    return path.name, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def _compute_digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
