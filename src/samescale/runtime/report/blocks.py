"""The view model: a result as blocks of formatted plain text.

The terminal, the HTML report and the model card only lay out these blocks, so a number is identical in all three.
"""

from collections.abc import Sequence
from copy import replace
from itertools import pairwise
from typing import Literal

from msgspec import Struct


class Fact(Struct, frozen=True):
    label: str
    value: str
    detail: str = ""

    @property
    def text(self) -> str:
        return f"{self.value} ({self.detail})" if self.detail else self.value


class FactTable(Struct, frozen=True):
    facts: Sequence[Fact]
    is_compact: bool = False


class Paragraph(Struct, frozen=True):
    text: str
    bold_prefix: str = ""

    def __str__(self) -> str:
        return f"{self.bold_prefix} {self.text}".strip()


class Footnote(Struct, frozen=True):
    """Small text that explains the preceding block."""

    text: str


class BlockQuote(Struct, frozen=True):
    """Text to copy into a paper, with its references."""

    text: str
    references: Sequence[str]


class Cell(Struct, frozen=True):
    text: str
    detail: str = ""  # Shown in parentheses, such as a confidence interval.
    css_class: Literal["", "flagged", "correct", "incorrect"] = ""
    color_intensity: float = 0  # Background intensity of a correct or incorrect cell, from 0 to 1.
    anchor_id: str = ""  # The HTML id that the cell links to.

    def __str__(self) -> str:
        return f"{self.text} ({self.detail})" if self.detail else self.text


type TableRows = list[list[str | Cell]]


class Table(Struct, frozen=True):
    """Columns are ordered by importance, because a narrow viewport shows only the first ones."""

    column_names: Sequence[str]
    rows: Sequence[Sequence[str | Cell]]
    text_column_count: int = 1  # The leading columns contain text; the others are numeric.


class Plot(Struct, frozen=True):
    name: str  # A key of `samescale.figures(result)`.
    caption: str = ""


class PlotGroup(Struct, frozen=True):
    plots: Sequence[Plot]
    fallback_text: str = ""  # Replaces the plots in a report without figures.


class Bar(Struct, frozen=True):
    label: str
    width_fraction: float  # From 0 to 1.
    value: Cell
    is_highlighted: bool = False


class BarChart(Struct, frozen=True):
    bars: Sequence[Bar]


class Gauge(Struct, frozen=True):
    """A pointer over zones of equal width, so that every label fits."""

    zone_labels: Sequence[str]
    position: float  # From 0 to 1.


class GeneRow(Struct, frozen=True):
    name: Cell
    weight: str
    relative_weight: float  # The weight divided by the largest absolute weight, from -1 to 1.
    formatted_values: Sequence[str]  # The sample's expression, then that of each reference profile.
    positions: Sequence[float]  # The same values as axis positions, from 0 to 1.


class GeneTable(Struct, frozen=True):
    """The genes that contribute most to a call, each with one or two reference values, such as centroids."""

    reference_labels: Sequence[str]
    rows: Sequence[GeneRow]


type Block = FactTable | Paragraph | Footnote | BlockQuote | Table | PlotGroup | BarChart | Gauge | GeneTable


class Section(Struct, frozen=True):
    title: str
    blocks: Sequence[Block]
    show_in_terminal: bool = False  # Whether the terminal prints its facts, tables and paragraphs.


class View(Struct, frozen=True, kw_only=True):
    report_type: str  # Such as "Training report".
    title: str
    conclusion: Sequence[Paragraph]
    warnings: Sequence[str] = ()  # Warnings about the interpretation of the result.
    logged_warnings: Sequence[str] = ()  # Warnings that were logged while the result was computed.
    key_metrics: Sequence[Fact] = ()
    sections: Sequence[Section] = ()


def remove_plots(view: View) -> View:
    """Return `view` without its plots, the notes that explain them, and the sections that become empty."""
    sections = []
    for section in view.sections:
        blocks: list[Block] = []
        for previous, block in pairwise([None, *section.blocks]):
            if isinstance(block, PlotGroup):
                if block.fallback_text:
                    blocks.append(Paragraph(block.fallback_text))
            elif block and not (isinstance(block, Footnote) and isinstance(previous, PlotGroup)):
                blocks.append(block)
        if blocks:
            sections.append(replace(section, blocks=blocks))
    return replace(view, sections=sections)
