"""Content of the validation report and its terminal summary."""

from dataclasses import replace

import numpy as np
import pytest
from pages import render_report_text
from studies import make_matrix, make_survival_matrix

import samescale as ss
from samescale.cli import summaries
from samescale.reporting.validation import format_validation_methods
from samescale.runtime.report.formatting import build_proportion_cell, build_ratio_cell, format_ratio_with_interval


@pytest.mark.parametrize(
    ("columns", "heading"),
    [
        ({"label": "<u>kind"}, "Calls against the true classes"),
        ({"time": "$\\months$", "event": "died"}, "Survival by call"),
        ({"cohort": "site"}, "Compatibility by cohort"),
    ],
)
def test_report_has_only_requested_sections(results, cohort, columns, heading):
    validation = ss.validate(results["training"], cohort, **columns)
    parts = "Calls against the true classes", "Survival by call", "Compatibility by cohort"
    for text in (render_report_text(validation), summaries.format_result_summary(validation)):
        assert [part for part in parts if part in text] == [heading]


def test_conclusion_states_sample_size(signatures):
    values, sheet = make_survival_matrix(43, 120, first=200)
    sheet["months"] = sheet["months"].where(sheet.index >= 15)
    validation = ss.validate(signatures["risk"][0], ss.open_study(values, sheet), time="months", event="died")
    summary = render_report_text(validation).partition("Survival by call")[0]
    assert validation.prognosis.patients <= 28 and validation.remarks
    assert f"in {validation.prognosis.patients} patients" in summary and "15 samples without follow-up" in summary
    assert all(remark in summary for remark in validation.remarks)


def test_hazard_ratios_and_adjusted_model_match_in_report_and_terminal(signatures):
    values, sheet = make_survival_matrix(80, 120, first=300)
    study = ss.open_study(values, sheet.assign(age=np.arange(80) % 37))
    validation = ss.validate(signatures["risk"][0], study, time="months", event="died", adjust="age")
    prognosis = validation.prognosis
    terms = *prognosis.between_calls, prognosis.per_deviation, *prognosis.adjusted.marker_terms
    for text in (render_report_text(validation), " ".join(summaries.format_result_summary(validation).split())):
        assert f"Concordance was {format_ratio_with_interval(prognosis.concordance)}" in text
        assert all(f"{term.term} {build_ratio_cell(term.ratio)}" in text for term in terms)
        assert "The signature adds information to “age”" in text
    assert format_ratio_with_interval(prognosis.per_deviation.ratio) in format_validation_methods(validation)
    non_significant = replace(
        validation, prognosis=replace(prognosis, adjusted=replace(prognosis.adjusted, adds=False))
    )
    assert "is not shown to add information" in summaries.format_result_summary(non_significant)


@pytest.mark.parametrize("adapt", [False, True])
def test_conclusion_has_balanced_accuracy_and_declares_adaptation(signatures, adapt):
    signature, _ = signatures["classes"]
    signature = replace(signature, provenance=replace(signature.provenance, cautions=("A warning.",)))
    validation = ss.validate(signature, ss.open_study(*make_matrix((14, 6), 120, first=400)), "class", adapt=adapt)
    performance = validation.performance
    for text in (
        render_report_text(validation),
        summaries.format_result_summary(validation),
        format_validation_methods(validation),
    ):
        assert (
            f"Balanced accuracy was {performance.balanced_accuracy.format_with_interval()}" in text
            and "A warning." in text
        )
        assert ("adapted on the cohort's other samples" in text) == adapt
    values = performance.positive_predictive_value, performance.negative_predictive_value
    assert " ".join(str(build_proportion_cell(value)) for value in values) in render_report_text(validation)


def test_single_class_report_states_limitation_and_excluded_samples(vsn_signature, arrays):
    validation = ss.validate(vsn_signature, arrays({"A": 8}, first=4), "class", cohort="class")
    page = render_report_text(validation)
    assert "cannot show that the signature tells classes apart" in page and "Chance level" not in page
    assert "Used to fit the signature: S004" in page
    assert set(ss.figures(validation)) == {"calibration", "distances", "likelihoods"}


def test_mostly_refused_cohort_is_not_assessable(results, cohort, show_report):
    signature = results["training"]
    distances = sorted(diagnosis.distance for diagnosis in results["diagnosis"])
    for limit, refused_count in ((distances[2], 13), (1e-9, 16)):
        limits = replace(signature.limits, unusual=0, incompatible=limit)
        strict = replace(signature, compatibility=replace(signature.compatibility, limits=limits))
        validation = ss.validate(strict, cohort, "<u>kind", time="$\\months$", event="died", cohort="site")
        for text in (show_report(validation), summaries.format_result_summary(validation)):
            summary = text.partition("Record")[0]
            assert f"No call for {refused_count} samples: {refused_count} incompatible" in summary
            assert "not assessable" in summary and "ccuracy" not in summary and "Log-rank" not in summary
        assert validation.to_dict()["assessable"] is False and "accuracy" not in repr(validation)


def test_sensitivity_counts_withheld_calls_as_wrong(signatures, show_report):
    signature, _ = signatures["classes"]
    values, sheet = make_matrix((12, 10), 120, first=400)
    values.iloc[:20, 13:] = np.nan
    validation = ss.validate(signature, ss.open_study(values, sheet), "class", positive="c1")
    rates = validation.performance.per_class["c1"]
    assert (rates.sensitivity, rates.overall_sensitivity) == (1, 0.1)
    assert "NPV AUC c1 10% (" in show_report(validation)


def test_signature_that_withholds_every_call_is_assessed_by_its_scores(signatures):
    signature = replace(signatures["classes"][0], withholding_reason="No calls.")
    page = render_report_text(ss.validate(signature, ss.open_study(*make_matrix((6, 6), 120, first=400)), "class"))
    assert "accuracy of calls is not assessable" in page and "in place of a withheld call gives 100%" in page
    assert "Balanced accuracy" not in page


def test_transferred_calls_count_as_similar_and_have_no_distance_plot():
    signature = ss.train(ss.open_study(*make_matrix((10, 10), 300, effect=5)), "class", threshold=0.5)
    validation = ss.validate(signature, ss.open_study(*make_matrix((4, 4), 300, 5, 50)), cohort="class", transfer=True)
    assert any(diagnosis.status == "provisional" for diagnosis in validation.diagnoses)
    assert "100% in c0; 100% in c1" in render_report_text(validation) and not ss.figures(validation)


def test_methods_of_adapting_state_the_genes_used_and_the_checks(show_report):
    signature = ss.train(ss.open_study(*make_matrix((10, 10), 600)), "class", threshold=0.5)
    values, sheet = make_matrix((10, 10), 600, first=400)
    validation = ss.validate(
        signature, ss.open_study(values.drop(list(signature.genes[::4])), sheet), "class", adapt=True
    )
    gene_count, (body, _, methods) = len(signature.genes), show_report(validation).partition("Methods, for a paper")
    assert f"used {gene_count - len(signature.genes[::4])} of the signature's {gene_count} genes" in methods
    assert "passed the check" in methods and "Not checked: the tissue" in methods
    assert "Check of the gene ids passed" in body
