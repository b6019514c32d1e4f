from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from studies import assert_grid_matches_pamr, assert_scores_match_pamr, read_table

import samescale as ss


@pytest.fixture(scope="module")
def data_directory(shared):
    return shared / "data/matrices"


def test_khan_matches_pamr(shared, data_directory):
    reference = shared / "reference/khan"
    study, test = (
        ss.open_study(data_directory / f"khan_{part}.tsv.gz", data_directory / "khan_samples.tsv")
        for part in ("train", "test")
    )
    folds = read_table(reference / "training.tsv")["fold"]
    signature = ss.train(study, "class", method="none", threshold=4.34, priors="study", folds=folds)
    assert len(signature.genes) == 43
    assert_grid_matches_pamr(signature, reference / "pam_grid.tsv")
    result = ss.validate(signature, test, "class")
    assert result.training_samples == ("test16",)  # It repeats train20.
    assert_scores_match_pamr(signature.diagnose(test), reference / "pam_posterior_at_4.34.tsv")
    assert all(diagnosis.best_class == result.labels[diagnosis.sample] for diagnosis in result.diagnoses)
    # The class distance withholds 3 of the 19, which is more than its nominal 5%.
    assert (result.performance.calls, result.performance.accuracy) == (16, 1)


@pytest.mark.parametrize("method", ["quantile", "none"])
@pytest.mark.parametrize(
    ("name", "sheet", "label", "feature_count"),
    [("golub_{}.csv.gz", "golub_samples.csv", "cancer", 7129), ("khan_{}.tsv.gz", "khan_samples.tsv", "class", 2308)],
)
def test_test_samples_are_compatible_and_shuffled_ones_are_not(
    data_directory, name, sheet, label, feature_count, method
):
    signature = ss.train(
        ss.open_study(data_directory / name.format("train"), data_directory / sheet), label, method=method
    )
    assert len(signature.scale.design.features) == feature_count
    assert all(result.status != "incompatible" for result in signature.diagnose(data_directory / name.format("test")))
    test = ss.preprocess(data_directory / name.format("test"), method="none").to_pandas()
    shuffled = test.sample(frac=1, random_state=0).set_axis(test.index)
    assert {result.status for result in signature.diagnose(shuffled)} == {"incompatible"}


def test_arthritis_signature_transfers_to_second_site(data_directory):
    merge = {"synovial tissue isolated from osteoarthritic joint": "osteoarthritis"}
    signature = ss.train(data_directory / "GSE55235_series_matrix.txt.gz", "disease state", rename=merge)
    cohort, rename = data_directory / "GSE55457_series_matrix.txt.gz", {"normal control": "healthy control"}
    result = ss.validate(signature, cohort, "clinical status", rename=rename)
    assert sum(diagnosis.best_class == result.labels[diagnosis.sample] for diagnosis in result.diagnoses) >= 22
    # Without adaptation, the batch effect puts 12 of the 33 beyond the limit of the class distance.
    assert result.performance.calls == 21 and round(21 * result.performance.accuracy) == 17


def test_beer_survival_on_held_out_half(data_directory):
    sheet = pd.read_csv(data_directory / "beer_samples.tsv", sep="\t")
    sheet["risk"] = np.select([(sheet["status"] == 1) & (sheet["os"] < 36), sheet["os"] > 36], ["high", "low"], "")
    study = ss.open_study(data_directory / "beer.tsv.gz", sheet)
    signature = ss.train(study.subset(study.samples[::2]), "risk")
    test = study.subset(study.samples[1::2])
    assert signature.withholding_reason and not any(result.call for result in signature.diagnose(test))
    assert ss.validate(signature, test, time="os", event="status").prognosis.patients == 0
    signature = replace(signature, withholding_reason="", class_profiles=None)  # As in a file of format 2.0.
    result = ss.validate(signature, test, time="os", event="status")
    # Three tumours lie far outside the ranges of the 27 that have a class.
    assert [diagnosis.sample for diagnosis in result.diagnoses if not diagnosis.call] == ["L54", "L81", "L89"]
    assert sum(curve.samples for curve in result.survival.curves.values()) == 40
    assert len(result.survival.curves) == 2 and result.survival.p_value is not None
    assert any("surviv" in name for name in ss.figures(result))


def test_cervical_size_factors_are_medians_of_ratios(data_directory):
    counts = pd.read_csv(data_directory / "cervical_counts.txt", sep="\t", index_col=0).groupby(level=0).max()
    log_counts = np.log(counts[(counts > 0).all(axis=1)])
    expected = np.exp(log_counts.sub(log_counts.mean(axis=1), axis=0).median())
    actual = ss.preprocess(data_directory / "cervical_counts.txt", method="counts").to_pandas()
    np.testing.assert_allclose(counts.sum() / (np.exp2(actual) - 1).sum(), expected, rtol=1e-8)


def test_whole_blood_gets_no_transferred_call_of_leukaemia(shared):
    study, site = shared / "data/cohorts/aml_vs_all", shared / "data/cohorts/tb_vs_latent_counts"
    golub = ss.open_study(study / "golub.tsv.gz", study / "golub.samples.tsv")
    signature = ss.train(golub, "label", annotation=study / "Hu6800.genes.tsv.gz")
    results = signature.diagnose(
        site / "GSE107991.tsv.gz", transfer=True, annotation=site / "RNA-seq-hg38.genes.tsv.gz"
    )
    assert [result.sample for result in results if result.call or "another tissue" not in result.note] == []
