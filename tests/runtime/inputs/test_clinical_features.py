"""Clinical measurements among a plain table's features never enter a rule."""

import numpy as np
import pandas as pd
import pytest

import samescale as ss

IS_CASE = np.arange(24) % 2
SHEET = pd.DataFrame({"sample": [f"P{index}" for index in range(24)], "class": np.where(IS_CASE, "case", "control")})


def simulate_rows(genes):
    """Return log expression with samples in rows. The first three genes are higher in the cases."""
    rng = np.random.default_rng(0)
    values = rng.uniform(4, 10, len(genes)) + rng.normal(0, 0.5, (24, len(genes)))
    values[:, :3] += 1.5 * IS_CASE[:, None]
    return pd.DataFrame(values, pd.Index(SHEET["sample"], name="sample_id"), genes)


def train_signature(table, sheet=SHEET):
    return ss.train(ss.open_study(table, sheet), "class", method="none", threshold=1)


@pytest.mark.parametrize("has_samples_in_rows", [True, False])
@pytest.mark.parametrize(
    ("name", "is_integer", "is_kept"),
    [
        ("OS_MONTHS", False, False),
        ("tumorSize", False, False),
        ("KI67", True, False),
        ("creatinine", False, True),
        ("Serum albumin", False, True),
        ("CRP", False, True),
        ("CA125", False, True),
    ],
)
def test_clinical_feature_enters_no_rule(name, is_integer, is_kept, has_samples_in_rows):
    table = simulate_rows([f"IL{number}" for number in range(60)])
    table.insert(60 * is_integer, name, 5 + 3 * IS_CASE + (0 if is_integer else np.linspace(0.1, 0.9, 24)))
    table = table if has_samples_in_rows else table.T
    signature = train_signature(table)
    assert "IL0" in signature.genes and name not in signature.genes
    assert (name in signature.scale.design.features) == is_kept
    assert any(f'"{name}"' in remark for remark in signature.remarks)
    assert [result.best_class for result in signature.diagnose(table)] == list(SHEET["class"])


def test_columns_of_a_wide_sheet_are_no_features():
    table = simulate_rows(["IL1", "IL2", "IL3", "IL4", "IL5"]).assign(CA125=5.5 + IS_CASE)
    sheet = SHEET.assign(CA125=table["CA125"].to_numpy(), site="a", operator="b")
    assert "CA125" not in train_signature(table, sheet).scale.design.features


@pytest.mark.parametrize(
    "genes",
    [
        ["TNF", "IL6", "IL1B", "C1orf112", "BMI1", "OS9", "EFS", "HLA-A", "KIAA0101", "GAPDH"],
        ["Tnf", "Il6", "Il1b", "mt-Nd1", "Bmi1", "Os9", "Efs", "H2-K1", "0610007P14Rik", "Gapdh"],
        ["early growth response 1", "serum albumin", "von Willebrand factor", "protein C", "death receptor 5"],
        ["AFP", "ALB", "APOA1", "CYP3A4", "GPC3", "KRT19", "TTR"],
        ["TTR", "APOA1", "CRP", "ALB", "GPC3", "KRT19", "CYP3A4"],
        [f"Os.{number}.1.S1_at" for number in range(10)],
    ],
    ids=["human", "mouse", "titles", "sorted tests", "inner tests", "rice probesets"],
)
def test_genes_are_not_taken_for_clinical_features(genes):
    design = ss.preprocess(ss.open_study(simulate_rows(genes), SHEET), method="none").scale.design
    assert list(design.features) == genes and not design.controls.any()
