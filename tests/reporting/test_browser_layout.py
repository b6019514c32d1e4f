"""Print layout and mobile layout of reports in headless Chromium."""

import html
import re
from dataclasses import replace

import pytest
from selenium.webdriver.common.print_page_options import PrintOptions

from samescale.reporting.html import render_report
from samescale.runtime.report.blocks import Section, Table, View
from samescale.runtime.report.html import render_view
from samescale.runtime.report.parts.limits import build_confusion_table


@pytest.mark.parametrize("kind", ["special characters", "adapted risk"])
def test_patient_page_fits_one_printed_page_and_can_be_printed_alone(results, signatures, kind, chromium):
    diagnoses = (
        results["diagnosis"] if kind == "special characters" else signatures[kind][0].diagnose(signatures[kind][1])
    )
    called = next(diagnosis for diagnosis in diagnoses if diagnosis.call)
    note_lengths = 0, 40, 150, 400, 1200
    patients = tuple(
        replace(called, sample=f"Patient{index} " + "of a ward " * 3 * index, note="Some notes. " * (length // 2))
        for index, length in enumerate(note_lengths)
    )
    chromium.show_html(render_report(replace(diagnoses, results=patients)))
    pages = chromium.print_pages(PrintOptions.LETTER)[-len(note_lengths) :]  # It is shorter than A4.
    assert all(f"Patient{index}" in page and "For research use only" in page for index, page in enumerate(pages))
    if kind == "special characters":
        chromium.find_element("#sample-2 label").click()
        [page] = chromium.print_pages(PrintOptions.LETTER)
        assert set(re.findall(r"Patient\d", page)) == {"Patient1"} and "For research use only" in page


@pytest.mark.parametrize("class_count", [12, 40])
def test_all_columns_of_many_classes_are_printed_on_a4(class_count, chromium):
    names = [f"Subtype_of_leukaemia_{index}" for index in range(class_count)]
    counts = [[1001 + 100 * row + column for column in range(class_count + 1)] for row in range(class_count)]
    tables = [build_confusion_table(names, counts, "no call"), Table(["Gene", *"ABCDEFGH"], [["g", *["x" * 20] * 8]])]
    chromium.show_html(render_view(View(report_type="", title="", conclusion=[], sections=[Section("", tables)])))
    words = " ".join(chromium.print_pages()).split()
    assert {f"{count:,}" for row in counts for count in (*row, sum(row))} <= set(words) and words.count("x" * 20) == 8


def test_numbers_stay_beside_right_to_left_names(results, chromium):
    validation = results["validation"]
    cohorts = dict(zip(["مستشفى الرياض", "جدة"], validation.cohorts.values(), strict=True))
    script = """
    const paragraph = [...document.querySelectorAll(".conclusion p")].find(item => item.textContent.includes("جدة"));
    paragraph.style.whiteSpace = "nowrap";
    const positions = [], walker = document.createTreeWalker(paragraph, NodeFilter.SHOW_TEXT);
    while (walker.nextNode())
        for (const match of walker.currentNode.data.matchAll(/[0-9]+|الرياض|جدة/g)) {
            const range = new Range();
            range.setStart(walker.currentNode, match.index);
            range.setEnd(walker.currentNode, match.index + match[0].length);
            positions.push(Math.round(range.getBoundingClientRect().left));
        }
    return positions;
    """
    chromium.show_html(render_report(replace(validation, cohorts=cohorts)))
    positions = chromium.driver.execute_script(script)
    assert len(positions) == 4 and positions == sorted(positions)


def test_report_fits_390_pixel_viewport_with_call_column_visible(html_reports, signatures, chromium):
    reports = [*html_reports.values(), render_report(signatures["adapted"][0])]
    frames = (f'<iframe width="390" srcdoc="{html.escape(report)}"></iframe>' for report in reports)
    script = """
    function measureWidth({contentDocument: page}) {
        const calls = [...page.querySelectorAll("thead th")].filter(cell => cell.textContent == "Call");
        const edges = calls.map(cell => Math.ceil(cell.getBoundingClientRect().right));
        return Math.max(page.documentElement.scrollWidth, ...edges);
    }
    const frames = [...document.querySelectorAll("iframe")];
    return frames.every((frame) => frame.contentDocument.querySelector("footer")) && frames.map(measureWidth);
    """
    chromium.show_html("".join(frames))
    assert [width <= 390 for width in chromium.wait_for_script(script)] == [True] * len(reports)
