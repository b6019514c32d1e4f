"""Warnings and routine remarks, which are logged and also collected for the `remarks` of a result.

The command shows messages from the level NOTICE up, and the others only on request. INFO is for how the input was
read, which the page shows. A routine remark is at DEBUG, since the page has it from the result.
"""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from samescale.messages import Hint, Message, Text

log = logging.getLogger("samescale")
NOTICE = 25  # Between INFO and WARNING: a wait, a download, or how a rule was read.

_collectors: ContextVar[tuple[list[str], ...]] = ContextVar("collectors", default=())
_is_suppressed: ContextVar[bool] = ContextVar("is_suppressed", default=False)


def warn(message: Text, *hints: Text) -> None:
    """Log a warning, and add it to every list that `collect_warnings` has open in this context."""
    _record_message(logging.WARNING, Message(message, *map(Hint, hints)))


def add_remark(message: Text) -> None:
    """Like `warn`, for a routine finding that does not change what a result means."""
    _record_message(logging.DEBUG, Message(message))


def _record_message(level: int, message: Message) -> None:
    if _is_suppressed.get():
        return
    log.log(level, message)
    for collected_warnings in _collectors.get():
        if message not in collected_warnings:
            collected_warnings.append(message)


@contextmanager
def suppress_warnings() -> Iterator[None]:
    """Discard the block's warnings, for a caller that reports the same condition itself."""
    with _is_suppressed.set(True):
        yield


@contextmanager
def collect_warnings(initial_warnings: Iterable[str] = ()) -> Iterator[list[str]]:
    """Yield a list that starts with `initial_warnings` and receives each distinct warning of the block."""
    collected_warnings = list(initial_warnings)
    with _collectors.set((*_collectors.get(), collected_warnings)):
        yield collected_warnings
