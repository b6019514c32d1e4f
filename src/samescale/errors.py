"""Exceptions for invalid input. A message states the file and the problem, and its hints state the remedy."""

from importlib import import_module
from types import ModuleType

from samescale.messages import Hint, Message, Text


class SamescaleError(Exception):
    """Invalid input or a missing requirement. Any other exception is a bug in samescale.

    `str(error)` is in the Python wording. `message` retains the references to options, which the command line and the
    web page word in their own way.
    """

    def __init__(self, message: Text, *hints: Text) -> None:
        self.message = Message(message, *map(Hint, hints))
        super().__init__(self.message)

    @property
    def hints(self) -> tuple[Hint, ...]:
        """The advice in `message`."""
        return self.message.hints


class FormatError(SamescaleError):
    """A file is missing, corrupt, too large, or in an unsupported format."""


class ChipMismatchError(SamescaleError):
    """A sample does not match the expected chip, features or units."""


class LayoutError(SamescaleError):
    """No layout was found for a chip, or the one given does not fit the arrays."""


class SheetError(SamescaleError):
    """A sample sheet does not match the samples, or its labels cannot be used."""


class StudyError(SamescaleError):
    """The samples as a set do not support the requested operation."""


class SeveralTablesError(StudyError):
    """The inputs are several matrices, each of which is a separate study."""


class FitError(SamescaleError):
    """A model could not be fitted to these values."""


class DownloadError(SamescaleError):
    """A download failed or is incomplete."""


class OutputError(SamescaleError):
    """A result or scratch file cannot be written."""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import `module`, or raise an error that names the `extra` that installs it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise SamescaleError(
            f"This needs the package {error.name}, which is not installed.",
            f'In samescale\'s source directory, run: pip install ".[{extra}]"',
        ) from error
