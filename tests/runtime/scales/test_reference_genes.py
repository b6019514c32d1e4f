"""A call does not rest on one reference gene that disagrees with the others."""

import numpy as np
import pandas as pd
import pytest
from r_program import assert_r_program_matches

import samescale as ss

REFERENCE_GENES = ["ACTB", "B2M", "GAPDH"]
MARKERS = [f"GENE{index}" for index in range(12)]


def simulate_ct_values(is_case, seed):
    """The markers amplify 1.5 cycles earlier in a case, and each sample has its own amount of RNA."""
    rng = np.random.default_rng(seed)
    markers = np.linspace(24, 32, 12)[:, None] - 1.5 * is_case + rng.normal(0, 0.7, (12, len(is_case)))
    references = np.array([[17], [18], [19]]) + rng.normal(0, 0.15, (3, len(is_case)))
    values = np.vstack([markers, references]) + rng.normal(0, 1, len(is_case))
    index = pd.Index(MARKERS + REFERENCE_GENES, name="gene (Ct)")
    return pd.DataFrame(values, index, [f"s{seed}x{number}" for number in range(len(is_case))])


def train_panel_signature(reference_genes):
    table = simulate_ct_values(is_case := np.arange(40) % 2, 1)
    sheet = pd.DataFrame({"sample": table.columns, "class": np.where(is_case, "case", "control")})
    return ss.train(ss.open_study(table, sheet), "class", reference_genes=reference_genes, genes=MARKERS, threshold=0)


def write_delayed_samples(path, delay):
    """Write a control and a case, and both again with GAPDH `delay` cycles late, which raises every marker."""
    table = simulate_ct_values(np.array([0, 1]), 2)
    delayed = table.add(delay * (table.index == "GAPDH"), axis=0).add_suffix(" delayed")
    pd.concat([table, delayed], axis=1).to_csv(path)
    return path


@pytest.mark.parametrize(("reference_count", "names"), [(3, "GAPDH"), (2, "B2M or GAPDH")])
def test_call_that_depends_on_one_reference_gene_is_withheld(reference_count, names, tmp_path):
    signature = train_panel_signature(REFERENCE_GENES[-reference_count:])
    results = signature.diagnose(write_delayed_samples(tmp_path / "new.csv", 1.2 * reference_count))
    assert [result.call for result in results] == ["control", "case", None, "case"]
    assert results[2].best_class == "case" and f"disagrees with the others: {names}." in results[2].note


def test_r_program_withholds_the_same_calls(rscript, tmp_path):
    case = train_panel_signature(REFERENCE_GENES), write_delayed_samples(tmp_path / "new.csv", 3.6)
    assert "indeterminate" in assert_r_program_matches(rscript, [case], tmp_path)
