"""Content of the quality report."""

from dataclasses import replace

from pages import extract_text, render_report_text

import samescale as ss
from samescale.cli import summaries


def test_only_array_report_has_nuse_scan_dates_and_duplicates(html_reports, arrays):
    def create_confounded_files(simulator):
        numbers = enumerate([1, 1, 3, 4, 5, 6, 7, 8])
        return {
            f"S00{index + 1}.CEL": simulator.build_cel(
                simulator.simulate_intensities(number, index // 4), day=index // 4
            )
            for index, number in numbers
        }

    quality = ss.qc(arrays({"A": 4, "B": 4}, create_extra_files=create_confounded_files))
    page, matrix_page = render_report_text(quality), extract_text(html_reports["quality"])
    assert all(finding in page.partition("Flagged samples")[0] for finding in quality.findings)
    for part in ("NUSE", "Duplicates", "“class” with “scan date”", "2020-01-07"):
        assert part in page and part not in matrix_page


def test_flagged_samples_are_all_listed_by_severity(results):
    quality = results["quality"]
    samples = tuple(
        replace(quality.samples[0], sample=f"array{number}", flags=("odd",) * (number % 10 == 9), severity=number)
        for number in range(300)
    )
    summary, _, details = render_report_text(replace(quality, samples=samples, classes={})).partition("Flagged samples")
    assert (
        "30 of 300 samples are flagged for review. The worst is array299." in summary and "Warning. array299" in summary
    )
    assert details.index("array299 odd 300") < details.index("array9 odd 10")


def test_report_names_unreadable_array_and_untested_checks(arrays):
    study = arrays({"A": 4, "B": 4}, create_extra_files=lambda simulator: {"S003.CEL": b"no array"})
    quality = ss.qc(replace(study, skip_unreadable=True, sheet=None))
    page = render_report_text(quality)
    assert "Left out 1 unreadable sample: S003.CEL" in page.partition("Each sample against")[0]
    for text in (page, summaries.format_quality_summary(quality)):
        assert "See the notes" in text and "Confounding with a batch was not tested" in text
        assert "no confounding" not in text.lower()
