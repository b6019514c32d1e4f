"""Messages whose references to options and commands each interface words for itself.

The library refers to an option as an `Option` in a template string, and puts advice in a `Hint`:

>>> message = Message("The values are linear.", Hint(t"Use {Option('method', 'quantile')}."))
>>> print(message)
The values are linear. Use method='quantile'.

That is the Python wording. Another interface passes its own to `format_message`, which omits a hint that refers to
something that the interface lacks:

>>> format_message(message, lambda reference: None)
'The values are linear.'
"""

from collections.abc import Callable, Iterable, Iterator
from copy import copy
from dataclasses import dataclass, fields, is_dataclass
from logging import LogRecord
from operator import is_
from string.templatelib import Template, convert
from typing import Any, Self, cast


@dataclass(frozen=True)
class Option:
    """A reference to an option, by its Python keyword. `value` is a Python value for it, or None for any."""

    name: str
    value: object = None


@dataclass(frozen=True)
class Command:
    """A reference to a command, by the name of its Python function, with an option to pass to it."""

    name: str
    option: Option | None = None


type Reference = Option | Command
type Text = str | Template
type ReferenceFormatter = Callable[[Reference], str | None]  # None if the interface lacks the option or command.

_MESSAGE_FIELD_NAMES = frozenset({"note", "remarks"})


class Message(str):
    """A string in the Python wording that retains the `parts` from which it was composed.

    String operations and f-strings return a plain string. To retain the parts, interpolate a message into a template
    string, pass it to `Message`, or use `join_messages`.
    """

    parts: tuple[str | Reference, ...]

    def __new__(cls, *parts: Text | Reference) -> Self:
        flat_parts = tuple(_flatten_parts(parts))
        message = super().__new__(cls, _format_parts(flat_parts, format_python_reference))
        message.parts = flat_parts
        return message

    @property
    def hints(self) -> tuple[Hint, ...]:
        """The hints among `parts`, at any depth."""
        messages = (part for part in self.parts if isinstance(part, Message))
        return tuple(hint for part in messages for hint in ((part,) if isinstance(part, Hint) else part.hints))

    @property
    def references(self) -> tuple[Reference, ...]:
        """The options and commands among `parts`, without those of nested messages."""
        return tuple(part for part in self.parts if not isinstance(part, str))


class Hint(Message):
    """Advice in whole sentences. It is separated from the preceding text by a space."""


def format_python_reference(reference: Reference) -> str:
    if isinstance(reference, Command):
        return f"samescale.{reference.name}({format_python_reference(reference.option) if reference.option else ''})"
    return f"`{reference.name}`" if reference.value is None else f"{reference.name}={reference.value!r}"


def format_message(text: str, format_reference: ReferenceFormatter) -> str:
    """Return `text` in an interface's wording. A plain string is returned unchanged."""
    return _format_parts((text,), format_reference)


def format_log_record(record: LogRecord, format_reference: ReferenceFormatter) -> str:
    """Like `record.getMessage`, but with the message and its arguments in an interface's wording."""

    def format_value(value: object) -> object:
        return format_message(value, format_reference) if isinstance(value, Message) else value

    text = str(format_value(record.msg))
    arguments = tuple(map(format_value, record.args)) if isinstance(record.args, tuple) else record.args
    return text % arguments if arguments else text


def format_result_messages[ResultT](result: ResultT, format_text: Callable[[str], str]) -> ResultT:
    """Return `result` with `format_text` applied to the `note` and `remarks` of its dataclasses, at any depth.

    `result` is not modified. Other fields keep the Python wording, so a signature's file and checksum do not depend on
    the interface.
    """

    def format_value(value: Any, is_message_field: bool) -> Any:
        if isinstance(value, str):
            return format_text(value) if is_message_field else value
        if type(value) in (tuple, list) and value and (is_message_field or is_dataclass(value[0])):
            items = [format_value(item, is_message_field) for item in value]
            return value if all(map(is_, items, value, strict=True)) else type(value)(items)
        if not is_dataclass(value) or isinstance(value, type):
            return value
        formatted = value
        for field in fields(value):
            original = getattr(value, field.name, None)
            if (replacement := format_value(original, field.name in _MESSAGE_FIELD_NAMES)) is not original:
                # `dataclasses.replace` would reset the fields that have init=False.
                formatted = copy(value) if formatted is value else formatted
                object.__setattr__(formatted, field.name, replacement)
        return formatted

    return cast("ResultT", format_value(result, False))


def join_messages(separator: str, texts: Iterable[Text]) -> Message:
    """Like `separator.join`, but retain the parts of messages and skip empty strings."""
    return Message(*[part for text in texts if text for part in (separator, text)][1:])


def format_list(names: Iterable[object], max_items: int = 20) -> str:
    """Join names for a message: "a, b, c and 4 more"."""
    names = tuple(names)
    suffix = f" and {len(names) - max_items} more" if len(names) > max_items else ""
    return ", ".join(map(str, names[:max_items])) + suffix


def format_quoted_list(values: Iterable[str]) -> str:
    """Join users' strings for a message, in quotes, so that their whitespace is visible."""
    return format_list((f'"{value}"' for value in values), 40)


def format_count(count: int, noun: str) -> str:
    """Return a count with its noun: "1 sample", "1,200 samples", "2 classes"."""
    plural_suffix = "" if count == 1 else "es" if noun.endswith("s") else "s"
    return f"{count:,} {noun}{plural_suffix}"


def _flatten_parts(parts: Iterable[Text | Reference]) -> Iterator[str | Reference]:
    for part in parts:
        for item in part if isinstance(part, Template) else [part]:
            if isinstance(item, str | Option | Command):
                yield item
            elif isinstance(item.value, Message | Option | Command):
                yield item.value
            else:
                yield format(convert(item.value, item.conversion), item.format_spec)


def _format_parts(parts: Iterable[str | Reference], format_reference: ReferenceFormatter) -> str:
    text = ""
    for part in parts:
        if not isinstance(part, str):
            text += format_reference(part) or part.name
        elif not isinstance(part, Message):
            text += part
        elif not isinstance(part, Hint):
            text += _format_parts(part.parts, format_reference)
        elif part and all(map(format_reference, part.references)):
            needs_space = text and not text[-1].isspace() and not part[0].isspace()
            text += " " * bool(needs_space) + _format_parts(part.parts, format_reference)
    return text
