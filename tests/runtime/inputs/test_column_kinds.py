"""A plain table is refused if a column holds another quantity than the samples."""

import numpy as np
import pandas as pd
import pytest

import samescale as ss
from samescale.errors import FormatError

GENE_COUNT = 300


def simulate_counts(rng, sample_count=6):
    means = rng.lognormal(4, 2, (GENE_COUNT, 1)) * rng.gamma(10, 0.1, (GENE_COUNT, sample_count))
    index = pd.Index([f"g{i}" for i in range(GENE_COUNT)], name="gene")
    return pd.DataFrame(rng.poisson(means), index, [f"S{i}" for i in range(sample_count)])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("is_logged", [False, True])
@pytest.mark.parametrize(
    ("name", "simulate_column"),
    [
        ("x", lambda rng: rng.random(GENE_COUNT)),
        ("x", lambda rng: rng.normal(0, 1, GENE_COUNT)),
        ("x", lambda rng: rng.integers(0, 10**8, GENE_COUNT)),
        ("x", lambda rng: np.ones(GENE_COUNT)),
        ("Exonic length", lambda rng: rng.integers(200, 5000, GENE_COUNT)),
    ],
)
def test_column_of_another_quantity_is_named(seed, is_logged, name, simulate_column):
    rng = np.random.default_rng(seed)
    frame = np.log2(simulate_counts(rng) + 1) if is_logged else simulate_counts(rng)
    frame.insert(seed, name, simulate_column(rng))
    with pytest.raises(FormatError, match=rf'differ from "S\d": "{name}" \([^"]*\)\. Remove'):
        ss.preprocess(frame, method="none")
    sheet = pd.DataFrame({"sample": frame.columns, "class": "a"})
    assert ss.preprocess(ss.open_study(frame, sheet), method="none").to_pandas().shape == frame.shape


@pytest.mark.parametrize("seed", range(10))
def test_shallow_rounded_unrelated_and_incomplete_samples_are_accepted(seed):
    rng = np.random.default_rng(seed)
    counts = simulate_counts(rng)
    frame = counts * rng.uniform(0.9, 1.1, counts.shape)
    frame["shallow"] = frame["S0"] / 100
    frame["rounded"] = frame["S1"].round()
    frame["unrelated"] = rng.permutation(frame["S2"])
    frame["incomplete"] = frame["S3"].mask(rng.random(GENE_COUNT) < 0.5)
    assert ss.preprocess(frame, method="none").to_pandas().shape == frame.shape


@pytest.mark.parametrize("is_logged", [False, True])
@pytest.mark.parametrize("sample_count", [3, 6, 120])
@pytest.mark.parametrize("noun", ["mean", "sum", "median", "min", "max"])
def test_summary_column_is_named(noun, sample_count, is_logged):
    counts = simulate_counts(np.random.default_rng(0), sample_count)
    frame = np.log2(counts + 1) if is_logged else counts * 1.01
    frame["Gesamt"] = frame.agg(noun, axis=1)
    with pytest.raises(FormatError, match=r'"Gesamt" \('):
        ss.preprocess(frame.round(2), method="none")


@pytest.mark.parametrize("noun", ["mean", "median"])
def test_group_summaries_are_named(noun):
    frame = simulate_counts(np.random.default_rng(0))
    frame = frame.assign(day0=frame.iloc[:, :3].agg(noun, axis=1), day7=frame.iloc[:, 3:].agg(noun, axis=1)).round()
    expected = rf'"day0" \(the {noun} of "S0" to "S2"\).*"day7" \(the {noun} of "S3" to "S5"'
    with pytest.raises(FormatError, match=expected):
        ss.preprocess(frame)


@pytest.mark.parametrize("seed", range(3))
def test_technical_replicates_of_any_depth_are_no_summaries(seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.poisson(rng.lognormal(9, 1, (GENE_COUNT, 1)) * rng.uniform(0.3, 3, 40))).add_prefix("S")
    assert ss.preprocess(frame.add_prefix("g", axis=0)).to_pandas().shape == frame.shape


@pytest.mark.parametrize("name", ["Start", "End", "Length", "GC", "ID"])
def test_column_with_metadata_name_is_a_sample_only_if_its_values_are(name):
    rng = np.random.default_rng(0)
    frame = simulate_counts(rng)
    assert ss.open_study(frame.rename(columns={"S3": name})).samples == ("S0", "S1", "S2", name, "S4", "S5")
    assert ss.open_study(frame.rename(columns={"S0": name}).reset_index().iloc[:, [1, 0, 2]]).samples == (name, "S1")
    assert ss.open_study(frame.assign(**{name: rng.integers(20, 80, GENE_COUNT)})).samples == tuple(frame.columns)


def test_first_gene_does_not_name_the_rows(tmp_path):
    frame = simulate_counts(np.random.default_rng(0))
    frame.iloc[0] = np.arange(100, 106)
    frame.T.to_csv(tmp_path / "rows.csv", index=False)
    with pytest.raises(FormatError, match="no column that names them"):
        ss.preprocess(tmp_path / "rows.csv", scale=ss.preprocess(frame).scale)


def test_total_row_is_no_sample():
    frame = simulate_counts(np.random.default_rng(0)).T.rename_axis("sample_id")
    frame.loc["Total"] = frame.sum()
    assert ss.open_study(frame).samples == tuple(frame.index[:-1])


def test_sample_of_another_class_on_marker_panel_is_accepted():
    """It has a lower range, negative values, and no correlation with the others."""
    frame = pd.DataFrame(np.arange(4.0, 14)[:, None] + np.random.default_rng(0).normal(0, 0.3, (10, 6)))
    frame = frame.add_prefix("S").add_prefix("GENE", axis=0).assign(S6=np.linspace(2.9, -1.9, 10))
    assert ss.preprocess(frame, method="none").to_pandas().shape == frame.shape
    with pytest.raises(FormatError, match='"p"'):
        ss.preprocess(frame.assign(p=np.linspace(0.9, 0.1, 10)), method="none")
