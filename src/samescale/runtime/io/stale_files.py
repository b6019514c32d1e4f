"""Removing the temporary files of a process that was killed.

A temporary file's name holds an owner tag: a digest of the user and the host, and a process id. A later run removes
the file only if the digest is its own and that process no longer exists. A directory can therefore be shared with other
users, other hosts and running processes.
"""

import hashlib
import os
import re
import secrets
import shutil
import socket
from contextlib import suppress
from functools import cache
from pathlib import Path

from samescale.runtime.extensions import import_optional

_OWNER_TAG_PATTERN = r"(?P<host_digest>[0-9a-f]{12})-(?P<pid>[0-9]{1,9})-[0-9a-f]{8}"
_SCRATCH_NAME_PATTERN = re.compile(rf"samescale-{_OWNER_TAG_PATTERN}")
_TEMPORARY_NAME_PATTERN = re.compile(rf"\..*\.{_OWNER_TAG_PATTERN}\.part")


def generate_scratch_name() -> str:
    return f"samescale-{_generate_owner_tag()}"


def generate_temporary_name(name: str) -> str:
    """Return a unique hidden name for the file `name` while it is being written."""
    return f".{name[:50]}.{_generate_owner_tag()}.part"


def remove_stale_files(directory: Path) -> None:
    """Remove the temporary files of terminated processes from `directory`, ignoring errors.

    Without psutil no process is known to have terminated, so nothing is removed.
    """
    if any(map(_SCRATCH_NAME_PATTERN.fullmatch, directory.parts)):
        return  # `directory` is inside a scratch directory in use, which may hold very many files.
    with suppress(OSError):
        for path in directory.iterdir():
            tag = _SCRATCH_NAME_PATTERN.fullmatch(path.name) or _TEMPORARY_NAME_PATTERN.fullmatch(path.name)
            if tag and tag["host_digest"] == _compute_host_digest() and _has_terminated(int(tag["pid"])):
                with suppress(OSError):
                    shutil.rmtree(path) if tag.re is _SCRATCH_NAME_PATTERN else path.unlink()


def _generate_owner_tag() -> str:
    return f"{_compute_host_digest()}-{os.getpid()}-{secrets.token_hex(4)}"


@cache
def _compute_host_digest() -> str:
    """Hash the user and the scope of a process id: the host and the PID namespace, as far as the platform has them."""
    identifiers: list[object] = []
    with suppress(OSError):
        identifiers.append(socket.gethostname())
    identifiers.append(os.getuid() if hasattr(os, "getuid") else os.environ.get("USERNAME"))
    with suppress(OSError):
        identifiers.append(Path("/proc/self/ns/pid").stat().st_ino)
        identifiers.append(Path("/etc/machine-id").read_bytes())
    return hashlib.sha256(repr(identifiers).encode()).hexdigest()[:12]


def _has_terminated(pid: int) -> bool:
    psutil = None if pid == os.getpid() else import_optional("psutil")
    return psutil is not None and not psutil.pid_exists(pid)
