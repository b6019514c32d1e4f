"""The model card of a published signature: a Markdown README, rendered from the same view as the reports."""

import re
from collections.abc import Iterable, Sequence

from samescale.pages.card import format_privacy_notice
from samescale.publishing.validations import ValidationSummary
from samescale.runtime.report.blocks import Fact
from samescale.runtime.report.formatting import RESEARCH_USE
from samescale.runtime.report.methods import format_signature_methods, list_references
from samescale.runtime.report.signature import (
    build_signature_conclusion,
    build_signature_facts,
    build_status_facts,
    build_view,
    list_signature_limitations,
)
from samescale.runtime.signature.signature import Signature
from samescale.version import VERSION

_ADAPTATION_INSTRUCTIONS = """\
Another laboratory or platform shifts the measurements. Adapt the signature to yours under “Adapt to this site” on the
page, with six or more of your own samples. Save the adapted signature, and on later days choose it under “Open a
signature”. For CEL files of another chip, adapting may download that chip's layout. In a terminal:

```sh
python3 start.py --adapt our-samples -o site.signature
python3 start.py --signature site.signature {example}
```

If your features have other ids than the signature's, and are not gene symbols, add `--annotation` with a table of
each id's symbol."""
_ADAPTED_SIGNATURE_NOTICE = """\
This signature was adapted to one site, and is meant for samples that were measured as that site measures them. For any
other laboratory or platform, ask the publisher for its parent, and adapt that."""


def render_model_card(
    signature: Signature, file_name: str, validations: Sequence[ValidationSummary], python_version: str
) -> str:
    """`python_version`, such as "3.14", is the version for which the requirements were pinned."""
    example = signature.scale.design.example_file
    warnings = "".join(f"> **Warning.** {_escape_markdown(warning)}\n\n" for warning in signature.warnings)
    conclusion = " ".join(map(str, build_signature_conclusion(signature)))
    return f"""# {_escape_markdown(signature.name or build_view(signature).title)}

This folder diagnoses one new sample at a time, on your own computer. The signature stores its own scale, so you need
none of the study's data. {RESEARCH_USE}

{warnings}{_render_validations(validations)}## The signature

{_escape_markdown(conclusion)}

{_render_table(build_signature_facts(signature))}

## Use it

You need Python 3.14 or newer. The libraries are pinned to the publisher's versions, which suit Python {python_version}.
Double-click `start-windows.bat`, `start-macos.command` or `start-linux.sh`, or run this in the folder:

```sh
python3 start.py
```

The first start installs the libraries into the subfolder `env`, which needs the internet. Each start runs a self-test,
which passes if you get the publisher's answer for a synthetic sample, and then opens a page in your browser. Drop a
patient's files there to get the diagnosis. No sample leaves your computer. Adapting and some file formats need
further libraries, which are installed at first use, or by `python3 start.py --install-all`.

The same can be done in a terminal. On Windows, write `py` for `python3`.

```sh
python3 start.py --self-test
python3 start.py {example} --report report.html -o results.csv
```

Each sample gets one of these statuses.

{_render_table(build_status_facts(signature), "status", "meaning")}

## Another laboratory or platform

{_ADAPTED_SIGNATURE_NOTICE if signature.adaptation else _ADAPTATION_INSTRUCTIONS.format(example=example)}

## Limits

{_render_list(list_signature_limitations(signature))}

## What the file can reveal

{format_privacy_notice(signature)}

## Method

{_escape_markdown(format_signature_methods(signature))}

{_render_list(list_references(signature))}

## Files

| file | content |
|---|---|
| `{file_name}` | The scale, the rule and the limits, as a zip of JSON and NumPy arrays. Its SHA-256 is above. |
| `genes.tsv` | The rule's genes, in descending order of weight. |
| `start.py`, `start-*` | They set up `env` from `requirements.txt`, and run `diagnose.py` in it. |
| `diagnose.py`, `program/` | samescale {VERSION} (MIT licence). Use this copy: it is on no package index. |
| `diagnose.R` | A second program, in R, for plain tables and RMA: `Rscript diagnose.R {example}`. |
| `self-test/` | The synthetic sample and the publisher's answer for it. |
"""


def _render_validations(validations: Sequence[ValidationSummary]) -> str:
    if not validations:
        return ""
    tables = "".join(
        f"### {_escape_markdown(validation.name)}\n\n{_render_table(validation.facts)}\n\n"
        for validation in validations
    )
    return (
        f"## Validation on other cohorts\n\nThe publisher chose these cohorts, and measured this on them.\n\n{tables}"
    )


def _render_table(facts: Iterable[Fact], *column_names: str) -> str:
    rows = [
        column_names or ("", ""),
        ("---", "---"),
        *((_escape_markdown(fact.label), _escape_markdown(fact.text)) for fact in facts),
    ]
    return "\n".join(f"| {left} | {right} |" for left, right in rows)


def _render_list(lines: Iterable[str]) -> str:
    return "\n".join(f"- {_escape_markdown(line)}" for line in lines)


def _escape_markdown(text: str) -> str:
    """Escape Markdown and HTML syntax in user-supplied `text`."""
    text = " ".join(text.split()).replace("&", "&amp;").replace("<", "&lt;").replace("&amp; ", "& ")
    return re.sub(r"([\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", text)
