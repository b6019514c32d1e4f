"""Properties of the report and the figures of every result type."""

import io
import re
from concurrent.futures import ThreadPoolExecutor
from html.parser import HTMLParser

import matplotlib
import pytest

import samescale as ss
from samescale.reporting.html import render_report

EXPECTED_FIGURE_NAMES = {
    "training": {"search", "threshold", "centroids"},
    "diagnosis": {"overview"},
    "validation": {"roc", "calibration", "survival", "distances"},
    "evaluation": {"stability", "inclusion_histogram", "inclusion_by_size"},
    "quality": {"rle", "components", "components:<u>kind", "components:died", "components:site"},
}


class ParsedReport(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.html, self.tags, self.attributes, self.labels = html, [], [], []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes += attrs

    def handle_data(self, data):
        if self.lasttag == "text":
            self.labels.append(data)


@pytest.fixture(scope="module")
def parsed_reports(html_reports):
    return {kind: ParsedReport(report) for kind, report in html_reports.items()}


@pytest.mark.parametrize("kind", EXPECTED_FIGURE_NAMES)
def test_conclusion_precedes_tables_and_all_figures_are_embedded(parsed_reports, kind):
    report = parsed_reports[kind]
    assert report.html.index('class="conclusion"') < report.html.index("<table")
    assert report.tags.count("svg") == (0 if kind == "diagnosis" else len(EXPECTED_FIGURE_NAMES[kind]))


@pytest.mark.parametrize("kind", EXPECTED_FIGURE_NAMES)
def test_report_has_no_external_references(parsed_reports, kind):
    report = parsed_reports[kind]
    ids = [f"#{value}" for name, value in report.attributes if name == "id"]
    targets = {value for name, value in report.attributes if name.endswith(("href", "src"))}
    assert len(ids) == len(set(ids))
    assert targets | set(re.findall(r"url\((.*?)\)", report.html)) <= {*ids, "data:,"}
    assert "://" not in report.html
    assert "@import" not in report.html


@pytest.mark.parametrize("kind", EXPECTED_FIGURE_NAMES)
def test_names_are_html_escaped(parsed_reports, kind):
    assert not {"script", "img", "u"} & set(parsed_reports[kind].tags)
    assert "&lt;script&gt;" in parsed_reports[kind].html


def test_names_are_escaped_in_figures(parsed_reports):
    assert {"<script>", "$x$", "_a", "{{x}} 肺癌"} <= set(parsed_reports["training"].labels)
    assert any(re.fullmatch(r"<u>\$\\gene\d+\$", label) for label in parsed_reports["training"].labels)
    assert {"_a (4)", "_here (8)", "=1+1", "longlonglo…glonglong"} <= set(parsed_reports["quality"].labels)


def test_report_is_deterministic_and_thread_safe(results, parsed_reports, tmp_path):
    original_rc_params = repr(matplotlib.rcParams)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(ss.write_report, results.values(), [tmp_path / kind for kind in results]))
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == {
        kind: report.html.encode() for kind, report in parsed_reports.items()
    }
    assert repr(matplotlib.rcParams) == original_rc_params


@pytest.mark.filterwarnings("ignore:Glyph")
@pytest.mark.parametrize("kind", EXPECTED_FIGURE_NAMES)
def test_figures_have_expected_names_and_can_be_saved(results, kind):
    figures = ss.figures(results[kind])
    assert set(figures) == EXPECTED_FIGURE_NAMES[kind]
    file = io.BytesIO()
    next(iter(figures.values())).savefig(file, format="png", dpi=40)
    assert file.getvalue().startswith(b"\x89PNG")


@pytest.mark.parametrize("render", [render_report, ss.figures])
def test_unsupported_result_type_raises(results, render):
    with pytest.raises(ss.SamescaleError, match="type Diagnosis has no report"):
        render(results["diagnosis"][0])
