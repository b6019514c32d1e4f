"""Layout files: CDF, probe tables, PGF and Bioconductor packages."""

from pathlib import Path

from samescale.layouts.formats.layout import Layout, LayoutSource, log_layout_messages

__all__ = ["Layout", "read_layout"]


def read_layout(path: Path, shape: tuple[int, int] | None = None) -> Layout:
    """Read a layout file of any format, gzipped or not, or a directory with one PGF set.

    `shape` is the arrays' (columns, rows), which the layout must fit. If it is None, a format that declares no shape
    gets the smallest chip that holds its cells.
    """
    from samescale.layouts.formats.detection import parse_layout

    layout = parse_layout(LayoutSource(path, shape))
    log_layout_messages(layout)
    return layout
