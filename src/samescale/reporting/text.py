"""Rendering of a view as plain text for the terminal."""

from collections.abc import Iterable, Sequence

from samescale.runtime.report.blocks import Fact, FactTable, Paragraph, Section, Table, View
from samescale.runtime.report.formatting import compute_display_width


def format_view(view: View) -> str:
    """Return the conclusion, key metrics, warnings and the sections that have `show_in_terminal` set."""
    parts = ["\n".join(map(str, view.conclusion)), format_facts(view.key_metrics), format_warnings(view.warnings)]
    parts += (format_section(section) for section in view.sections if section.show_in_terminal)
    return join_paragraphs(parts)


def format_section(section: Section) -> str:
    parts = []
    for block in section.blocks:
        match block:
            case FactTable():
                parts.append(format_facts(block.facts))
            case Table():
                parts.append(format_table(block))
            case Paragraph():
                parts.append(str(block))
    return f"{section.title}\n{'-' * compute_display_width(section.title)}\n{join_paragraphs(parts)}"


def format_facts(facts: Sequence[Fact]) -> str:
    width = max((compute_display_width(fact.label) for fact in facts), default=0)
    return "\n".join(f"{fact.label}: {' ' * (width - compute_display_width(fact.label))}{fact.text}" for fact in facts)


def format_warnings(warnings: Iterable[str]) -> str:
    return "\n".join(f"Warning: {warning}" for warning in warnings)


def format_table(table: Table) -> str:
    """Left-align the text columns and right-align the numeric ones."""
    columns = [[str(cell) for cell in column] for column in zip(table.column_names, *table.rows, strict=True)]
    return align_columns(columns, [index < table.text_column_count for index in range(len(columns))])


def align_columns(columns: Sequence[Sequence[str]], left_aligned: Sequence[bool], indent: str = "") -> str:
    padded_columns = []
    for cells, is_left_aligned in zip(columns, left_aligned, strict=True):
        column_width = max(map(compute_display_width, cells))
        pairs = ((cell, " " * (column_width - compute_display_width(cell))) for cell in cells)
        padded_columns.append([cell + padding if is_left_aligned else padding + cell for cell, padding in pairs])
    return "\n".join(indent + "  ".join(cells).rstrip() for cells in zip(*padded_columns, strict=True))


def join_paragraphs(parts: Iterable[str]) -> str:
    return "\n\n".join(filter(None, parts))
