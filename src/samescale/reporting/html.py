"""The HTML report of any result type, with figures if Matplotlib is installed."""

from importlib import import_module
from pathlib import Path

from samescale.plotting.result_types import ReportableResult, get_result_type_name
from samescale.runtime.io.atomic import check_output_type, write_file_atomically
from samescale.runtime.report import html
from samescale.runtime.report.blocks import View
from samescale.runtime.settings import PathLike
from samescale.runtime.signature.diagnoses import Diagnoses
from samescale.runtime.signature.signature import Signature


def build_result_view(result: ReportableResult) -> View:
    package = "samescale.runtime.report" if isinstance(result, Diagnoses | Signature) else "samescale.reporting"
    return import_module(f"{package}.{get_result_type_name(result)}").build_view(result)


def render_report(result: ReportableResult) -> str:
    """Return the HTML report of a `Signature`, `Diagnoses`, `Validation`, `Evaluation` or `Quality`."""
    if isinstance(result, Diagnoses):  # Its charts are HTML and CSS, so it never imports Matplotlib.
        return html.render_report(result)
    return html.render_view(build_result_view(result), _render_figure_svgs(result))


def write_report(result: ReportableResult, path: PathLike) -> None:
    """Write the HTML report of `result` to `path` atomically. Apart from the date, it is deterministic.

    If Matplotlib cannot be imported, the report omits the figures and says so.

    Example:
        samescale.write_report(signature.diagnose("patient.CEL.gz"), "patient.html")
    """
    check_output_type(Path(path), "a report")
    # A sample name derived from a file name can contain surrogates.
    write_file_atomically(Path(path), render_report(result).encode(errors="replace"))


def _render_figure_svgs(result: ReportableResult) -> dict[str, str] | None:
    """Return the SVG of each figure by name, or None if Matplotlib cannot be imported."""
    try:
        import matplotlib.figure  # noqa: F401
    except ImportError:
        return None
    from samescale.plotting.dispatch import figures
    from samescale.plotting.export import render_inline_svg

    return {name: render_inline_svg(figure, name) for name, figure in figures(result).items()}
