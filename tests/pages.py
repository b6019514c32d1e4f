"""Text extraction from HTML reports."""

import html
import re
from unittest.mock import patch

from samescale.reporting.html import render_report


def render_report_text(result):
    with patch("matplotlib.layout_engine.ConstrainedLayoutEngine.execute"):  # It is slow, and changes no text.
        return extract_text(render_report(result))


def extract_text(report):
    """Return the visible text of the HTML `report`, with whitespace collapsed."""
    body = re.sub("</?(wbr|bdi)>", "", report.partition("<main>")[2])
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", body)).split())
