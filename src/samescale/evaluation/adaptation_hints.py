"""Rewording the hints about the command `adapt` for `validate`, which has an option for it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from samescale.errors import ChipMismatchError
from samescale.messages import Command, Hint, Message, Option
from samescale.runtime.signature.predictor import Diagnosis

ADAPT_OPTION = Option("adapt", True)
ADAPT_OPTION_HINT = Hint(
    t"If the cohort is of the same tissue, but from another laboratory or platform, validate it with {ADAPT_OPTION}."
)


@contextmanager
def suggest_adapt_option() -> Iterator[None]:
    """Make ADAPT_OPTION_HINT the only hint about adaptation in a ChipMismatchError that the block raises."""
    try:
        yield
    except ChipMismatchError as error:
        raise ChipMismatchError(Message(_remove_adapt_hints(error.message), ADAPT_OPTION_HINT)) from None


def replace_adapt_hints(diagnosis: Diagnosis, *, is_adapted: bool) -> Diagnosis:
    """Replace the hints about adaptation in `diagnosis.note` by ADAPT_OPTION_HINT or, if `is_adapted`, remove them."""
    if not (isinstance(diagnosis.note, Message) and any(map(_is_adapt_hint, diagnosis.note.hints))):
        return diagnosis
    note = _remove_adapt_hints(diagnosis.note)
    return replace(diagnosis, note=note if is_adapted else Message(note, ADAPT_OPTION_HINT))


def _is_adapt_hint(part: object) -> bool:
    return isinstance(part, Hint) and (Command("adapt") in part.references or ADAPT_OPTION in part.references)


def _remove_adapt_hints(message: Message) -> Message:
    parts = (part for part in message.parts if not _is_adapt_hint(part))
    return type(message)(*(_remove_adapt_hints(part) if isinstance(part, Message) else part for part in parts))
