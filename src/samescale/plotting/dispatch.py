"""Selection of the drawing function by result type."""

from importlib import import_module

from matplotlib.figure import Figure

from samescale.plotting.result_types import ReportableResult, get_result_type_name
from samescale.plotting.style import add_fallback_fonts


def figures(result: ReportableResult) -> dict[str, Figure]:
    """Return the figures of a `Signature`, `Diagnoses`, `Validation`, `Evaluation` or `Quality`, by name.

    Each call creates new figures, which the caller may modify and save. docs/reference/reports.md lists the names.

    Example:
        samescale.figures(signature)["centroids"].savefig("centroids.pdf")
    """
    module = import_module(f"samescale.plotting.{get_result_type_name(result)}")
    figures_by_name: dict[str, Figure] = module.draw_figures(result)
    for figure in figures_by_name.values():
        add_fallback_fonts(figure)
    return figures_by_name
