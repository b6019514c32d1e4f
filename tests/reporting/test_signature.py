"""Content of the terminal summary, the report and `describe` for each type of signature."""

import json
from dataclasses import dataclass, fields, replace

import numpy as np
import pandas as pd
import pytest
from pages import extract_text, render_report_text
from studies import make_matrix

import samescale as ss
from samescale.cli import summaries
from samescale.runtime.report import html
from samescale.runtime.report.formatting import format_percent, format_ratio_with_interval
from samescale.runtime.report.methods import format_signature_methods, list_references
from samescale.runtime.report.signature import build_signature_conclusion, build_signature_facts
from samescale.runtime.rules.weights import WeightedSumRule

KINDS = "classes", "risk", "pooled", "weights", "correlation", "adapted", "adapted risk", "adapted weights"
RELEASED_KEYS = """kind classes class_sizes method samples input features threshold priors temperature min_probability
    accuracy accuracy_interval balanced_accuracy balanced_accuracy_interval majority_baseline confusion folds per_class
    warnings limits grid provenance checksum genes"""


@pytest.fixture(scope="module")
def reports(signatures):
    return {kind: render_report_text(signature) for kind, (signature, _) in signatures.items()}


@pytest.mark.parametrize("kind", KINDS)
def test_describe_has_released_keys_for_every_signature_type(signatures, kind):
    signature, _ = signatures[kind]
    description = json.loads(json.dumps(ss.describe(signature), allow_nan=False))
    assert set(RELEASED_KEYS.split()) <= set(description)
    assert (description["accuracy"] is None) == (kind not in ("classes", "pooled", "adapted"))
    assert ("concordance" in description) == kind.endswith("risk")
    assert bool(description["adaptation"]) == kind.startswith("adapted")


@pytest.mark.parametrize("kind", KINDS)
def test_warnings_appear_in_report_terminal_and_methods(signatures, kind):
    signature, _ = signatures[kind]
    with_warnings = replace(
        signature, provenance=replace(signature.provenance, cautions=("A warning.",)), remarks=("A logged warning.",)
    )
    summary = extract_text(html.render_report(with_warnings)).partition("Accepted samples")[0]
    assert "A logged warning." in summary
    for text in (summary, summaries.format_signature_summary(with_warnings), format_signature_methods(with_warnings)):
        assert all(warning in text for warning in ("A warning.", *signature.warnings))


def test_accuracy_near_100_percent_is_formatted_consistently(signatures):
    signature, study = signatures["classes"]
    counts = {"confusion": ((150, 0, 0), (1, 149, 0)), "patients": 300, "class_patients": (150, 150), "uncalled": 1}
    signature = replace(signature, evidence=replace(signature.evidence, **counts))
    accuracy_text = signature.evidence.balanced_accuracy.format_with_interval()
    assert accuracy_text.startswith(">99% (") and accuracy_text.endswith(" to >99%)")
    for text in (
        render_report_text(signature),
        summaries.format_signature_summary(signature),
        render_report_text(signature.diagnose(study)[:1]),
    ):
        assert accuracy_text in text
    assert "No-call rate: <1% (1 of 300 held out)" in " ".join(summaries.format_signature_summary(signature).split())
    assert "No-call rate <1% 1 of 300 held out" in render_report_text(signature)


def test_gene_table_has_fold_selection_frequency(signatures):
    signature, _ = signatures["classes"]
    frequencies = dict.fromkeys(signature.genes, 0.4)
    signature = replace(signature, evidence=replace(signature.evidence, chosen_share=frequencies))
    first = signature.rows()[0]
    for text in (render_report_text(signature), " ".join(summaries.format_signature_summary(signature).split())):
        assert "Selection frequency" in text
        assert f"{first['feature']} {format_percent(first['weight_share'], 1)} 40%" in text


def test_methods_paragraph_has_parameters_and_citations(vsn_signature):
    paragraph = format_signature_methods(vsn_signature)
    for fact in (
        "A, n = 4; B, n = 4",
        "Simulated arrays",
        "VSN (Huber et al. 2002)",
        f"the threshold {vsn_signature.threshold:.4g}",
        f"has {len(vsn_signature.genes)} genes",
        "leave-one-out",
        vsn_signature.evidence.accuracy.format_with_interval(),
    ):
        assert fact in paragraph
    assert [reference.split()[0] for reference in list_references(vsn_signature)] == ["Huber", "Kostka", "Tibshirani"]
    assert paragraph in render_report_text(vsn_signature)
    given = replace(vsn_signature.provenance, threshold_was_given=True)
    assert "was fixed in advance" in format_signature_methods(replace(vsn_signature, provenance=given))


@pytest.mark.parametrize(
    ("transform", "options", "expected_preprocessing", "expected_units"),
    [
        (np.asarray, {}, "and transformed to log2.", "in log2."),
        (np.log, {}, "on the logarithmic scale on which they were given", "on the study's own log scale."),
        (np.round, {"method": "counts"}, "log2(x + 1)", "in log2 of the normalised count plus one."),
        (np.asarray, {"method": "none"}, "no normalisation or logarithm", "in the units of the input."),
        (np.asarray, {"reference_genes": "g50,g51"}, "reference genes (g50 and g51)", "in log2, relative to"),
    ],
)
def test_transform_and_units_match_scale(transform, options, expected_preprocessing, expected_units):
    values, sheet = make_matrix((4, 4), 60)
    values[:] = transform(values.to_numpy())
    study = ss.open_study(values, sheet)
    signature = ss.train(study, "class", threshold=0.5, **options)
    called = tuple(diagnosis for diagnosis in signature.diagnose(study) if diagnosis.call)
    assert expected_preprocessing in format_signature_methods(signature)
    assert f"Expression is {expected_units}" in render_report_text(ss.Diagnoses(called[:1], signature))


def test_extreme_priors_are_not_rounded_to_0_or_1(signatures):
    signature, _ = signatures["classes"]
    assert "equal class priors" in format_signature_methods(signature)
    for min_prior, expected in (
        (0.002, "c0 0.998, c1 0.002"),
        (0.499, "c0 0.501, c1 0.499"),
        (2e-5, "c0 0.99998, c1 0.00002"),
    ):
        imbalanced = replace(signature, rule=replace(signature.rule, priors=np.array([1 - min_prior, min_prior])))
        assert expected in format_signature_methods(imbalanced) and expected in summaries.format_signature_summary(
            imbalanced
        )


def test_conclusion_reports_chance_level_performance(vsn_signature, signatures):
    evidence = replace(vsn_signature.evidence, confusion=((4, 0, 0), (3, 0, 1)))
    summary, _, details = render_report_text(replace(vsn_signature, evidence=evidence)).partition(
        "Held-out performance"
    )
    assert "does not show that the signature is better than chance" in summary and "exact tie" in details

    risk, _ = signatures["risk"]
    evidence = replace(risk.evidence, concordance_figure=(0.55, 0.45, 0.65), group_ratio_figure=None, curves={})
    summary = render_report_text(replace(risk, evidence=evidence)).partition("Held-out performance")[0]
    assert "does not show that the signature is better than chance" in summary and "hazard ratio between" not in summary


def test_prognostic_report_has_concordance_hazard_ratio_and_curves(signatures, reports):
    evidence = signatures["risk"][0].evidence
    summary = reports["risk"].partition("Held-out performance")[0]
    assert (
        format_ratio_with_interval(evidence.concordance) in summary
        and format_ratio_with_interval(evidence.hazard_ratio) in summary
    )
    assert "At risk" in reports["risk"] and "accuracy" not in reports["risk"].lower()


@pytest.mark.parametrize("kind", ["weights", "correlation"])
def test_frozen_rule_report_has_no_performance_estimates(signatures, reports, kind):
    assert "claims no accuracy" in reports[kind]
    for text in (reports[kind], summaries.format_signature_summary(signatures[kind][0])):
        assert "interval" not in text and "eld-out" not in text and "seed" not in text


def test_multi_cohort_report_describes_leave_one_cohort_out(reports):
    assert "each of 3 cohorts was left out in turn" in reports["pooled"].partition("Held-out performance")[0]
    assert "adapted to the one left out without its outcomes" in reports["pooled"]
    assert "cohort" not in reports["classes"].replace("on another cohort", "")


def test_adaptation_report_separates_site_and_parent_metrics(signatures, reports):
    signature, _ = signatures["adapted"]
    adaptation = signature.adaptation
    facts = {fact.label: fact.text for fact in build_signature_facts(signature)}
    assert facts["Balanced accuracy at the site"] == adaptation.held_out.balanced_accuracy.format_with_interval()
    assert facts["Parent's balanced accuracy"] == signature.evidence.balanced_accuracy.format_with_interval()
    assert not {"Balanced accuracy", "Held-out accuracy"} & set(facts)
    assert facts["Genes found"].startswith(f"{adaptation.genes_wanted - 2} of {adaptation.genes_wanted} ")
    for part in ("Gene missing at the site", "c0 50%, c1 50%", "Call Before After", adaptation.parent):
        assert part in reports["adapted"]
    assert "Its accuracy at the site has not been measured" in reports["adapted risk"]
    assert facts["Check of the tissue"].startswith("not possible")
    unreadable = replace(signature, adaptation=replace(adaptation, calls_before=None))
    assert "no calls from before" in render_report_text(unreadable)


@pytest.mark.parametrize(("correct_count", "is_chance"), [(3, True), (15, False)])
def test_single_class_site_reports_sensitivity_and_labels_parent_warnings(
    signatures, correct_count, is_chance, show_report
):
    signature, _ = signatures["adapted"]
    confusion = (correct_count, 16 - correct_count, 0), (0, 0, 0)
    held_out = replace(signature.adaptation.held_out, confusion=confusion, class_patients=(16, 0))
    adaptation, evidence = replace(signature.adaptation, held_out=held_out), replace(signature.evidence, uncalled=9)
    signature = replace(signature, adaptation=adaptation, evidence=evidence)
    summary = show_report(signature).partition("Held-out performance")[0]
    for text in (summary, format_signature_methods(signature)):
        assert f"its sensitivity for c0 was {correct_count / 16:.0%}" in text and "had no c1" in text
        assert ("At the site it may be no better than chance" in text) == is_chance
        assert "About the parent signature, before adapting: 9 of the 16 held-out samples" in text
    assert "Balanced accuracy at the site" not in summary + summaries.format_signature_summary(signature)
    bold_text = " ".join(paragraph.bold_prefix for paragraph in build_signature_conclusion(signature))
    assert "parent" not in bold_text and ("not shown to be better than chance" in bold_text) == is_chance


def test_adapted_rank_rule_reports_only_its_cut_offs(signatures, reports):
    _, study = signatures["classes"]
    gene_set = pd.DataFrame({"symbol": [f"g{index}" for index in range(10)]})
    report = render_report_text(ss.adapt(ss.freeze(gene_set, study, rule_type="singscore"), study, mix="study"))
    assert "Only the cut-offs were moved" in report
    for text in ("Each gene's mean", "Shift of the gene means"):
        assert text not in report and text in reports["adapted weights"]


def test_exclusions_name_no_patient():
    values, sheet = make_matrix((6, 6), 120)
    sheet["Patient ID"] = [f"P{index // 3}" for index in range(len(sheet))]
    study = ss.open_study(values, sheet, where={"Patient ID": ["P0", "P1", "P2"]})
    assert study.exclusions == {"outside the selection by “Patient ID”": 3}


def test_exclusions_are_stored_and_reported_by_reason(tmp_path, show_report):
    values, sheet = make_matrix((9, 9, 3), 120)
    sheet = sheet.assign(ward=["east"] * 2 + ["west"] * 19).drop(index=9)
    sheet.loc[10, "class"] = ""
    study, options = ss.open_study(values, sheet, where={"ward": "west"}), {"rename": {"c2": ""}}
    trained = ss.train(study, "class", threshold=1, **options)
    trained.save(tmp_path / "a.signature")
    other = ss.train(ss.open_study(*make_matrix((6, 6), 120, first=50)), "class", threshold=1)
    expected = (
        "1 sample not listed in the sample sheet; 3 samples of the dropped class “c2”; "
        "2 samples outside the selection “ward” = “west”; 1 sample without a label."
    )
    loaded = ss.load_signature(tmp_path / "a.signature")
    for result in (loaded, ss.adapt(other, study, "class", **options), ss.validate(other, study, "class", **options)):
        summary, _, methods = show_report(result).partition("Methods, for a paper")
        assert expected in summary and expected in methods
    assert 'Left out 3 samples of the dropped class "c2": m018, m019, m020.' in trained.remarks


def test_name_and_positive_class_are_reported(signatures):
    signature, study = signatures["classes"]
    signature = replace(signature, provenance=replace(signature.provenance, name="Panel 7", positive="c0"))
    report = render_report_text(signature)
    assert "Training report Panel 7" in report
    assert f"Sensitivity for c0 {format_percent(signature.evidence.sensitivity['c0'])}" in report
    assert "Call for “Panel 7”" in render_report_text(signature.diagnose(study)[:1])
    assert "Positive class: c0" in " ".join(summaries.format_signature_summary(signature).split())


def test_unregistered_rule_uses_base_view(signatures):
    @dataclass(frozen=True, eq=False)
    class UnregisteredRule(WeightedSumRule):
        name, title = "novel", "a novel rule"

    signature, study = signatures["weights"]
    rule = UnregisteredRule(**{field.name: getattr(signature.rule, field.name) for field in fields(WeightedSumRule)})
    signature = replace(signature, rule=rule)
    assert set(ss.figures(signature)) == {"coefficients"}
    assert "a novel rule" in render_report_text(signature) and "a novel rule" in render_report_text(
        signature.diagnose(study)[:1]
    )
    assert ss.describe(signature)["rule"] == "novel" and "A novel rule" in summaries.format_signature_summary(signature)
