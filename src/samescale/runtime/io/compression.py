"""Reading files that may be compressed. Compression is detected by content, not by extension."""

import gzip
import io
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from samescale.errors import FormatError
from samescale.runtime.extensions import import_optional, import_required
from samescale.runtime.io import magic
from samescale.runtime.io.limits import check_limit

COMPRESSION_SUFFIX = r"\.(?:gz|bz2|xz)"  # A regular expression.


def get_file_version(path: Path) -> tuple[int, int]:
    """Return the size and modification time of `path`."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns


@contextmanager
def guard_read(path: Path, name: str, expected_version: tuple[int, int] | None = None) -> Iterator[None]:
    """Translate read errors, and raise a `FormatError` if `path` changes: the data read could mix two versions."""
    with translate_read_errors(name):
        initial_version = expected_version or get_file_version(path)
        try:
            yield
        finally:  # A change is also the likeliest cause of any other error.
            if not path.exists() or get_file_version(path) != initial_version:
                raise FormatError(f"{name} changed while it was being read. Wait until it is written, and try again.")


@contextmanager
def translate_read_errors(name: str) -> Iterator[None]:
    """Translate a failure to read or decompress the file `name` to a `FormatError`."""
    try:
        yield
    except _get_decompression_error_types() as error:
        reason = "is truncated" if isinstance(error, EOFError) else "is corrupt"
        raise FormatError(f"{name} {reason}: it cannot be decompressed. Copy or download it again.") from error
    except OSError as error:
        reason = error.strerror or str(error)
        raise FormatError(f"{name} cannot be read: {reason}. Check the path and its permissions.") from error


def _get_decompression_error_types() -> tuple[type[Exception], ...]:
    """Only a library that has been imported can have raised an error."""
    optional_types = (("isal.isal_zlib", "error"), ("lzma", "LZMAError"))
    imported_types = (getattr(module, name) for path, name in optional_types if (module := sys.modules.get(path)))
    return EOFError, zlib.error, gzip.BadGzipFile, *imported_types


def open_decompressed(stream: IO[bytes]) -> IO[bytes]:
    """Wrap the seekable `stream` in a gzip, bzip2 or xz decompressor, if needed. Read under `translate_read_errors`."""
    start = stream.tell()
    head = stream.read(10)
    stream.seek(start)
    if not head.startswith(magic.COMPRESSED):
        return stream
    if not head.startswith(magic.GZIP):
        return import_required("lzma" if head.startswith(magic.XZ) else "bz2").open(stream)
    igzip = import_optional("isal.igzip")  # Faster than zlib.
    return cast(IO[bytes], (igzip.IGzipFile if igzip else gzip.GzipFile)(fileobj=stream, mode="rb"))


def decompress_bytes(data: bytes, name: str, max_bytes: int) -> bytes:
    """Return `data`, decompressed if necessary. Reject a result longer than `max_bytes`."""
    if data.startswith(magic.COMPRESSED):
        # The gzip trailer gives the size of the last member, which is nearly always the only one.
        # Reading exactly that size fills one buffer, without reallocation or concatenation.
        expected_size = min(int.from_bytes(data[-4:], "little"), max_bytes, 1032 * len(data))
        with translate_read_errors(name), open_decompressed(io.BytesIO(data)) as stream:
            chunks = [stream.read(expected_size if data.startswith(magic.GZIP) else 0)]
            size = len(chunks[0])
            while size <= max_bytes and (chunk := stream.read(2**20)):
                chunks.append(chunk)
                size += len(chunk)
        check_limit(name, size, max_bytes, "decompressed bytes")
        return b"".join(chunks)
    check_limit(name, len(data), max_bytes, "bytes")
    return data


def read_decompressed_file(path: Path, max_bytes: int) -> bytes:
    """Return the content of `path`, decompressed if necessary. Reject a result longer than `max_bytes`."""
    with guard_read(path, str(path)):
        check_limit(str(path), path.stat().st_size, max_bytes, "bytes")
        data = path.read_bytes()
    return decompress_bytes(data, str(path), max_bytes)
