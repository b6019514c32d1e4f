import json
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from studies import R_RESULTS_DIRECTORY, make_matrix, make_survival_matrix, run_cli

import samescale as ss
from samescale.errors import SamescaleError
from samescale.runtime.inputs.sources.arrays import _read_array

GENES_BY_SET = {"c1 genes": range(10, 20), "c0 genes": range(10), "noise": range(100, 110)}
GENE_SETS = pd.DataFrame(
    [(name, f"g{number}") for name, numbers in GENES_BY_SET.items() for number in numbers],
    columns=["signature", "symbol"],
)


def open_cohort(first, effect=0.3):
    return ss.open_study(*make_matrix((12, 12), effect=effect, first=first))


@pytest.fixture(scope="module")
def trained():
    return ss.train(open_cohort(0, effect=0.6), "class")


def test_table_matches_proc():
    patients = pd.read_csv(R_RESULTS_DIRECTORY / "cox_patients.tsv", sep="\t").rename(index="p{}".format)
    expected = json.loads((R_RESULTS_DIRECTORY / "discrimination.json").read_text())
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 90)), columns=patients.index).rename("g{}".format)
    values = pd.concat([noise, patients[["risk"]].T, patients[["age"]].T / 10]).rename({"risk": "r1", "age": "a1"})
    study = ss.open_study(values, patients[["event"]].rename_axis("sample").reset_index())
    gene_sets = pd.DataFrame({"signature": ["age", "risk"], "symbol": ["a1", "r1"]})
    _, row = ss.compare(study, "event", positive="1", gene_sets=gene_sets, rule_type="zscore", method="none").rows()
    assert [row["auc_low"], row["auc"], row["auc_high"]] == pytest.approx(expected["auc"], abs=1e-9)
    assert row["p_value"] == pytest.approx(expected["paired_p_value"], abs=1e-9)
    assert row["specificity_at_90_sensitivity"] == pytest.approx(expected["specificity"], abs=1e-9)


@pytest.mark.parametrize("rule_type", ["singscore", "ssgsea", "zscore"])
def test_gene_sets_keep_their_direction_and_are_tested_against_random_ones(rule_type):
    cohorts = [open_cohort(100), open_cohort(200)]
    options = {"positive": "c1", "gene_sets": GENE_SETS, "rule_type": rule_type}
    result = ss.compare(cohorts, "class", **options, workers=2)
    assert result.pooled["c1 genes"].estimate > 0.85 > 0.15 > result.pooled["c0 genes"].estimate
    assert result.pooled["c0 genes"].test.adjusted_p_value < 0.001
    assert [row["random_p_value"] <= 0.05 for row in result.rows()] == [True, True, False, False, False, False]
    assert result.to_dict() == ss.compare(cohorts, "class", **options, workers=1).to_dict()


def test_signature_is_scored_as_validate_does_on_each_platform(trained):
    values, sheet = make_matrix((12, 12), effect=0.15, first=200)
    same, other = open_cohort(100, effect=0.15), ss.open_study(values[1:200], sheet)
    rows = ss.compare([same, other], "class", positive="c1", signature=trained, method="quantile").rows()
    assert [row["scoring"] for row in rows] == ["stored scale", "adapted"]
    assert rows[0]["note"] == "" and "of its weight: g0" in rows[1]["note"]
    validations = ss.validate(trained, same, "class"), ss.validate(trained, other, "class", adapt=True)
    assert [row["auc"] for row in rows] == pytest.approx([item.performance.auc for item in validations])


def test_training_samples_are_excluded_only_for_their_signature(trained):
    (known, known_sheet), (new, new_sheet) = (make_matrix((12, 12), effect=0.6, first=first) for first in (0, 100))
    values = pd.concat([known[["m000", "m023"]], new], axis=1).assign(m999=new["m100"])
    sheet = pd.concat([known_sheet, new_sheet, pd.DataFrame({"sample": ["m999"], "class": ["c0"]})])
    cohorts = [ss.open_study(values, sheet), ss.open_study(known, known_sheet)]
    result = ss.compare(cohorts, "class", positive="c1", signature={"ours": trained}, gene_sets=GENE_SETS)
    partly_known, fully_known, gene_set, gene_set_in_study, *_ = result.results
    assert (partly_known.training_samples, partly_known.samples) == (("m000", "m023"), 24)
    assert (gene_set.samples, gene_set.test.samples, result.cohorts["cohort (1)"].copies) == (26, 24, ("m999",))
    assert (fully_known.estimate, fully_known.note) == (None, "It was trained on this cohort.")
    assert (gene_set_in_study.samples, gene_set_in_study.test, result.pooled["ours"].cohorts) == (24, None, 1)


def test_frozen_gene_set_scores_like_the_gene_set():
    gene_set, cohort = GENE_SETS[GENE_SETS["signature"] == "c1 genes"], open_cohort(100, effect=0.1)
    frozen = ss.freeze(gene_set, open_cohort(0), rule_type="singscore")
    values, sheet = make_matrix((12, 12), effect=0.1, first=200)
    cohorts = [cohort, ss.open_study(values[:250], sheet)]
    rows = ss.compare(cohorts, "class", positive="c1", signature={"frozen": frozen}, gene_sets=gene_set).rows()
    assert [row["auc"] for row in rows[:2]] == pytest.approx([row["auc"] for row in rows[2:]], abs=0.02)


def test_missing_genes_are_noted_in_the_row():
    gene_sets = pd.DataFrame({"signature": [*"aaab"], "symbol": ["g10", "x1", "x2", "x3"]})
    partial_row, absent_row = ss.compare(open_cohort(100), "class", positive="c1", gene_sets=gene_sets).rows()
    assert (partial_row["matched_genes"], partial_row["note"]) == (1, "The cohort has 1 of its 3 genes.")
    assert (absent_row["auc"], absent_row["note"]) == (None, "The cohort has 0 of its 1 gene.")


def test_each_cohort_has_its_own_annotation_and_class_names(trained):
    cohorts, tables = [], []
    for prefix, first, positive in (("a", 100, "c1"), ("b", 200, "ill")):
        values, sheet = make_matrix((12, 12), first=first)
        tables.append(pd.DataFrame({"feature": prefix + values.index, "symbol": values.index}))
        cohorts.append(ss.open_study(values.add_prefix(prefix, axis=0), sheet.replace("c1", positive)))
    options = {"signature": trained, "gene_sets": GENE_SETS, "annotation": tables, "rename": {"ill": "c1"}}
    assert [row["auc"] for row in ss.compare(cohorts, "class", positive="c1", **options).rows()[:4]] == [1] * 4


def test_concordance_equals_that_of_validate():
    signature = ss.train(ss.open_study(*make_survival_matrix(80)), time="months", event="died")
    cohort = ss.open_study(*make_survival_matrix(60, first=500))
    gene_sets = pd.DataFrame({"symbol": [f"g{n}" for n in range(20)], "direction": ["up", "down"] * 10})
    result = ss.compare(cohort, time="months", event="died", signature=signature, gene_sets=gene_sets)
    expected = ss.validate(signature, cohort, time="months", event="died").prognosis.concordance
    row, gene_set_row = result.rows()
    actual = row["concordance"], row["concordance_low"], row["concordance_high"]
    assert actual == pytest.approx((expected, *expected.interval))
    assert gene_set_row["concordance"] > gene_set_row["random_median"] > 0.5
    assert list(ss.figures(result)) == ["forest"]


def test_arrays_are_read_once_and_need_no_layout(signature, later, tmp_path):
    for path in later.glob("*.CEL"):
        (tmp_path / path.name).write_bytes(path.read_bytes())
    cohort = ss.open_study(tmp_path, later / "samples.csv")
    with patch("samescale.runtime.inputs.sources.arrays._read_array", side_effect=_read_array) as read_array:
        row, _ = ss.compare(cohort, "class", positive=signature.classes[1], signature=[signature] * 2).rows()
    assert read_array.call_count == len(cohort)
    expected = ss.validate(signature, cohort, "class", positive=signature.classes[1]).performance.auc
    assert (row["auc"], row["scoring"]) == (pytest.approx(expected), "stored scale")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"positive": None}, "Give either"),
        ({"positive": "C9"}, 'each cohort needs "C9"'),
        ({"gene_sets": None}, "nothing to compare"),
        ({"rule_type": "pairs"}, "must be one of singscore"),
        ({"rename": {"c7": "c1"}}, 'no value "c7"'),
        ({"gene_sets": pd.DataFrame({"symbol": ["TP53"]})}, "no gene of the gene sets"),
    ],
)
def test_invalid_options_are_refused(options, message):
    with pytest.raises(SamescaleError, match=message):
        ss.compare(open_cohort(100), "class", **{"positive": "c1", "gene_sets": GENE_SETS, **options})


def test_command_writes_table_json_and_report(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, first in (("north", 100), ("south", 200)):
        values, sheet = make_matrix(first=first)
        values.to_csv(f"{name}.v1.tsv.gz", sep="\t")
        sheet.to_csv(f"{name}.csv", index=False)
    trained.save("ours.signature")
    GENE_SETS.to_csv("sets.csv", index=False)
    command = [
        "compare",
        "north.v1.tsv.gz",
        "south.v1.tsv.gz",
        "--label",
        "class",
        "--positive",
        "c1",
        "--signature",
        "ours.signature",
    ]
    command += ["--gene-sets", "sets.csv", "--samples", "north.csv"]
    run_cli(*command, "south.csv", "-o", "table.tsv", "--report", "report.html")
    run_cli(*command, "--samples", "south.csv", "-o", "all.json")
    table, content = pd.read_csv("table.tsv", sep="\t"), json.loads(Path("all.json").read_text())
    assert table[["signature", "cohort"]].values.tolist()[:2] == [["ours", "north.v1"], ["ours", "south.v1"]]
    assert table["auc"].tolist() == pytest.approx([result["estimate"] for result in content["results"]])
    report = Path("report.html").read_text("utf-8")
    assert (report.count("<svg"), "DerSimonian" in report) == (3, True)
    run_cli(*command, "south.csv", "-o", "sets.csv", expected_exit_code=1)  # It is an input.
