"""A Griffe extension that adapts the source's documentation conventions to the manual's API reference."""

import re
from typing import Any

import griffe

EXAMPLE_SECTION = re.compile(r"^Example:\n((?:    .*\n?)+)", re.MULTILINE)
DOCTEST = re.compile(r"^>>> .*(?:\n.+)*", re.MULTILINE)
GROUPED_NAMES = re.compile(r"^    \w+(?:, \w+)+(?=:)", re.MULTILINE)


class DocstringConventions(griffe.Extension):
    def on_attribute_instance(self, *, attr: griffe.Attribute, **_: Any) -> None:
        """Use the comment at the end of a field's line as its docstring."""
        if not attr.docstring and attr.lines and (comment := attr.lines[-1].partition("  # ")[2]):
            attr.docstring = griffe.Docstring(comment, parent=attr)

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        """Mark examples as code, and keep `time, event:` one entry: Griffe would parse `event` as the type."""
        if obj.docstring:
            text = EXAMPLE_SECTION.sub(r"Example:\n    ```python\n\1\n    ```", obj.docstring.value)
            text = DOCTEST.sub(r"```pycon\n\g<0>\n```", text)
            obj.docstring.value = GROUPED_NAMES.sub(lambda match: match[0].replace(", ", ",\N{NO-BREAK SPACE}"), text)
