import pytest

from samescale.cli.output import format_cli_message
from samescale.errors import ChipMismatchError
from samescale.evaluation.adaptation_hints import ADAPT_OPTION_HINT, replace_adapt_hints, suggest_adapt_option
from samescale.messages import Command, Hint, Message
from samescale.runtime.signature.predictor import Diagnosis

OTHER_HINT = Hint("Check the ids.")
REASON = Message("has other ids.", OTHER_HINT, Hint(t"Use {Command('adapt')}."))
MESSAGE = Message(t"--adapt.tsv {REASON}")  # A file name that resembles the flag must not suppress the hint.


def test_error_hint_is_replaced_once():
    with pytest.raises(ChipMismatchError) as raised, suggest_adapt_option(), suggest_adapt_option():
        raise ChipMismatchError(MESSAGE)
    assert raised.value.hints == (OTHER_HINT, ADAPT_OPTION_HINT)
    assert str(raised.value).startswith("--adapt.tsv has other ids. Check the ids. If the cohort")
    assert format_cli_message(raised.value.message).endswith("validate it with --adapt.")


@pytest.mark.parametrize(("is_adapted", "expected"), [(False, (OTHER_HINT, ADAPT_OPTION_HINT)), (True, (OTHER_HINT,))])
def test_note_hint_is_replaced_or_removed(is_adapted, expected):
    diagnosis = replace_adapt_hints(Diagnosis("a", "incompatible", note=MESSAGE), is_adapted=is_adapted)
    assert diagnosis.note.hints == expected


@pytest.mark.parametrize("note", ["", Message("It is truncated.", OTHER_HINT)])
def test_note_without_adapt_hint_is_unchanged(note):
    diagnosis = Diagnosis("a", "unreadable", note=note)
    assert replace_adapt_hints(diagnosis, is_adapted=False) is diagnosis
