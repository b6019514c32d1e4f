"""The descriptive fields of a signature's provenance: its name and positive class."""

import re
from collections.abc import Sequence

from samescale.errors import StudyError
from samescale.messages import Option, format_quoted_list
from samescale.runtime.io.tables.cells import clean_cell, format_cell_value

_NEGATIVE_CLASS = re.compile(
    r"(.+ )?(controls?|normal|neg(ative)?)|ctrl|healthy|benign|latent|good|low|no|false|0|(non|not|no) .+|.+-"
)
_POSITIVE_CLASS = re.compile(
    r"cases?|diseased?|tumou?r|cancer|malignant|active|poor|high|yes|true|1|(.+ )?pos(itive)?|.+\+"
)


def normalize_title(text: str | None) -> str | None:
    """Return `text` on one line, or None if it is blank."""
    return " ".join(format_cell_value(text).split()) or None


def resolve_positive_class(positive: str | None, classes: Sequence[str]) -> str | None:
    """Validate `positive`. By default return the one of two `classes` that their names mark as positive, if any."""
    if positive is not None:
        if (class_name := clean_cell(format_cell_value(positive))) not in classes:
            raise StudyError(
                t"{Option('positive')} must be one of {format_quoted_list(classes)}, but is {class_name!r}."
            )
        return class_name
    keys = [re.sub(r"[\s_-]+(?=.)", " ", name.casefold()) for name in classes]
    signs = [-1 if _NEGATIVE_CLASS.fullmatch(key) else int(bool(_POSITIVE_CLASS.fullmatch(key))) for key in keys]
    return classes[signs.index(max(signs))] if len(signs) == len(set(signs)) == 2 else None
