"""Content of the evaluation report."""

from dataclasses import replace

from pages import render_report_text

import samescale as ss
from samescale.cli import summaries
from samescale.runtime.report.formatting import format_percent


def test_report_counts_changed_diagnoses_and_lists_unstable_samples(results):
    evaluation = results["evaluation"]
    result = evaluation.methods["quantile"]
    unstable = tuple(replace(result.stability[0], sample=f"unstable{index}", stability=0.999) for index in range(24))
    result = replace(result, stability=unstable, by_reference=replace(result.by_reference, changed=2))
    evaluation = replace(evaluation, methods={"quantile": result}, remarks=("A logged warning.",))
    page = render_report_text(evaluation)
    for text in (page, summaries.format_result_summary(evaluation)):
        assert "Without it, 2 of 6 diagnoses (33.3%) changed" in text and "24 of 24 samples got different calls" in text
        assert "joint diagnosis" in text and "reference diagnosis" not in text
    assert all(f"{sample.sample} " in page for sample in unstable) and page.count(">0.99 (") >= 24
    assert "A logged warning." in page


def test_report_has_both_intervals_and_constant_classifier_note(results):
    page = render_report_text(results["evaluation"])
    consistency = results["evaluation"].methods["quantile"].by_value.consistency
    for interval in (consistency.interval, consistency.patient_interval):
        assert " to ".join(format_percent(bound, 1) for bound in interval) in page
    assert "always gives the same call is perfectly consistent" in page
    assert page.count(": exactly zero") == 1


def test_risk_groups_have_no_accuracy(signatures):
    page = render_report_text(ss.evaluate(signatures["risk"][1], time="months", event="died", rounds=4))
    assert "the risk groups for “died”" in page and "ccuracy" not in page and "None" not in page
