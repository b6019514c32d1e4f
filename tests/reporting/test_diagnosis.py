"""Content of the diagnosis report."""

from dataclasses import replace

import pytest
from pages import render_report_text

import samescale as ss
from samescale.reporting.html import render_report
from samescale.runtime.report.formatting import RESEARCH_USE, format_number, format_percent
from samescale.runtime.report.patient import PatientPageBuilder


@pytest.fixture
def called_diagnoses(results):
    return replace(results["diagnosis"], results=tuple(item for item in results["diagnosis"] if item.call))


def test_patient_page_is_self_contained(called_diagnoses):
    diagnoses = called_diagnoses
    signature = diagnoses.signature
    signature = replace(signature, provenance=replace(signature.provenance, cautions=("A warning.",)))
    diagnoses = replace(diagnoses, signature=signature, remarks=("Left out Smith.",))
    _, summary, *pages = render_report_text(diagnoses).split("Diagnosis report")
    assert f"{len(diagnoses)} of {len(diagnoses)} samples got a call" in summary and "Left out Smith." in summary
    for diagnosis, page in zip(diagnoses, pages, strict=True):
        for fact in (diagnosis.sample, diagnosis.drivers[0].feature, signature.checksum, RESEARCH_USE, "A warning."):
            assert fact in page
        assert f"” {diagnosis.call} Probability" in page
        assert "summary of this batch has notes" in page and "Smith" not in page
    *_, summary, page = render_report_text(diagnoses[:1]).split("Diagnosis report")
    assert "Smith" in summary and "Smith" not in page
    single_sample_text = render_report_text(replace(diagnoses[:1], is_batch=False))
    assert "got a call" not in single_sample_text and "Left out Smith." in single_sample_text


def test_gene_weight_is_positive_when_sample_is_nearer_called_centroid(called_diagnoses):
    builder = PatientPageBuilder(called_diagnoses)
    genes = [
        gene for diagnosis in called_diagnoses for gene in builder.build_page(diagnosis).sections[0].blocks[0].rows
    ]
    assert genes
    for gene in genes:
        sample, call, runner_up = gene.positions
        assert (abs(sample - call) < abs(sample - runner_up)) == (gene.relative_weight > 0)
        assert all(0 <= position <= 1 for position in gene.positions)


def test_no_call_page_gives_reason_without_directory(vsn_signature, arrays):
    def create_invalid_files(simulator):
        tissues = {"liver.CEL": 1, "usual.CEL": 0}
        files = {
            name: simulator.build_cel(simulator.simulate_intensities(50, tissue=tissue))
            for name, tissue in tissues.items()
        }
        return files | {"damaged.CEL": b"no array"}

    study = arrays({}, create_extra_files=create_invalid_files)
    diagnoses = replace(vsn_signature, decision_rule=replace(vsn_signature.decision_rule, min_probability=1)).diagnose(
        study
    )
    assert [diagnosis.status for diagnosis in diagnoses] == ["unreadable", "incompatible", "indeterminate"]
    directory = str(study.files[0])
    assert directory in diagnoses[0].note
    for index, diagnosis in enumerate(diagnoses):
        page = render_report_text(diagnoses[index : index + 1])
        assert f"No call {diagnosis.note.replace(directory, '')[:40].strip('/').strip(chr(92))}" in page
        assert "Call for" not in page and directory not in page
        assert ("Probabilities" in page) == (diagnosis.status == "indeterminate")
        assert ("log-likelihood" in page) == (diagnosis.status != "unreadable")
    assert set(ss.figures(diagnoses)) == {"overview"}


@pytest.mark.parametrize(("unit", "time_format"), [("days", "{:g} days"), (None, "time {:g}")])
def test_risk_page_has_the_event_the_time_unit_and_both_groups(signatures, unit, time_format, show_report):
    signature, study = signatures["risk"]
    signature = replace(signature, provenance=replace(signature.provenance, time_unit=unit, event_value="yes"))
    diagnoses, curves = signature.diagnose(study), signature.evidence.curves
    index = min(len(curve.times) for curve in curves.values()) - 1
    for group in curves:
        diagnosis = next(item for item in diagnoses if item.call == group and 1 < item.percentile < 99)
        page = show_report(replace(diagnoses, results=(diagnosis,)))
        scores = f"Risk score {format_number(diagnosis.risk)} Percentile {diagnosis.percentile:.0f}"
        assert (
            f"event “died = yes” {group} risk {scores}" in page
            and f"{group} risk, n = {curves[group].samples} (this" in page
        )
        for curve in curves.values():
            survival, low, high = (format_percent(row[index]) for row in (curve.survival, curve.low, curve.high))
            assert f"{survival} ({low} to {high})" in page and time_format.format(curve.times[index]) in page
        assert ("column “months”" in page) == (unit is None) and "robabilit" not in page


@pytest.mark.parametrize("kind", ["weights", "correlation", "adapted weights"])
def test_frozen_rule_page_has_no_probability_risk_or_accuracy(signatures, kind):
    signature, study = signatures[kind]
    diagnoses = signature.diagnose(study)
    page = render_report_text(diagnoses)
    assert "accuracy was not measured" in page and " Score " in page
    assert "Probability" not in page and "risk" not in page.lower() and "interval" not in page
    assert set(ss.figures(diagnoses)) == {"overview"}


def test_report_of_500_samples_is_under_3_megabytes(results):
    diagnoses = results["diagnosis"]
    assert len(render_report(replace(diagnoses, results=(diagnoses[4],) * 500))) < 3_000_000
