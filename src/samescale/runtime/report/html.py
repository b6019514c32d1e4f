"""Rendering of a report as one HTML file that needs no network and no script."""

from collections.abc import Mapping
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from samescale.messages import format_count, format_list
from samescale.runtime.report import diagnosis, formatting, signature
from samescale.runtime.report.blocks import Cell, Table, View, remove_plots
from samescale.runtime.report.patient import PatientPageBuilder
from samescale.runtime.settings import get_current_date
from samescale.runtime.signature.diagnoses import Diagnoses
from samescale.runtime.signature.signature import Signature
from samescale.version import VERSION

_MAX_UNBROKEN_LENGTH = 16
_PAGE_WIDTH, _MAX_COLUMN_WIDTH = 108, 42  # In characters, on A4.


def render_report(result: Diagnoses | Signature, figure_svgs: Mapping[str, str] | None = None) -> str:
    """Return the HTML report of `result`. See `render_view` for `figure_svgs`; a diagnosis report has no figures."""
    if isinstance(result, Signature):
        return render_view(signature.build_view(result), figure_svgs)
    builder, template = PatientPageBuilder(result), get_template_environment().get_template("diagnosis.html")
    summary = diagnosis.build_view(result) if builder.has_summary else None
    return template.render(summary=summary, pages=list(map(builder.build_page, result)), name=result.signature.name)


def render_view(view: View, figure_svgs: Mapping[str, str] | None = None) -> str:
    """Return `view` as an HTML document.

    `figure_svgs` maps the name of each `Plot` to an `<svg>` element, which is inserted unescaped. If it is None, the
    document omits the plots and says that they need Matplotlib.
    """
    svgs = figure_svgs and {name: Markup(svg) for name, svg in figure_svgs.items()}
    template = get_template_environment().get_template("report.html")
    return template.render(view=remove_plots(view) if svgs is None else view, figure_svgs=svgs, date=get_current_date())


def _format_text(text: str) -> Markup:
    """Escape `text`, allow line breaks in long words, and isolate right-to-left names from the numbers around them."""
    has_long_word = max(map(len, text.split()), default=0) > _MAX_UNBROKEN_LENGTH
    html = str(escape(text)).replace("_", "_<wbr>" if has_long_word else "_")
    return Markup(formatting.isolate_right_to_left(html, "<bdi>", "</bdi>"))


def _compute_table_zoom(table: Table, has_vertical_header: bool) -> float:
    """Return the CSS zoom at which the narrowest layout of `table` fits the width of a printed page."""
    rows = table.rows if has_vertical_header else [table.column_names, *table.rows]
    width = sum(min(max(map(_measure_cell, column)), _MAX_COLUMN_WIDTH) + 2 for column in zip(*rows, strict=True))
    return round(_PAGE_WIDTH / max(width, _PAGE_WIDTH), 2)


def _measure_cell(cell: str | Cell) -> int:
    """Return the width of the longest part that cannot wrap."""
    parts = [*cell.text.split(), f"({cell.detail})"] if isinstance(cell, Cell) else cell.split()
    return max(map(formatting.compute_display_width, parts), default=0)


@cache
def get_template_environment() -> Environment:
    """Return the Jinja environment of the report templates, with autoescaping."""
    loader = PackageLoader("samescale.runtime.report")
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.globals.update(formatting=formatting, version=VERSION, compute_table_zoom=_compute_table_zoom)
    environment.filters.update(
        format_count=format_count,
        format_list=format_list,
        format_text=_format_text,
        strip_directories=formatting.strip_directories,
        block_type=lambda block: type(block).__name__,
    )
    return environment
