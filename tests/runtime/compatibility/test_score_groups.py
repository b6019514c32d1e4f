"""The compatibility limits admit a rare class that no label names, and refuse samples that are in no class."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from r_program import assert_r_program_matches

import samescale as ss
from samescale.errors import StudyError
from samescale.runtime.compatibility.score_groups import group_by_scores

GENES = [f"GENE{index}" for index in range(16)]
WEIGHTS = pd.Series(np.repeat([1.0, -1], 8), GENES)


def simulate_marker_panel(common_count, rare_count, seed):
    """The rare class has the opposite profile, and its patients have earlier events."""
    rng, is_rare = np.random.default_rng(seed), np.arange(common_count + rare_count) >= common_count
    values = 8 + np.outer(WEIGHTS, np.where(is_rare, 2, -2)) + rng.normal(0, 0.5, (len(GENES), len(is_rare)))
    table = pd.DataFrame(values, pd.Index(GENES, name="gene"), [f"s{seed}x{index}" for index in range(len(is_rare))])
    times, events = rng.exponential(np.where(is_rare, 2, 60)), (rng.random(len(is_rare)) < 0.6).astype(int)
    return table, pd.DataFrame({"sample": table.columns, "time": times, "event": events})


def freeze_weights(table, _):
    return ss.freeze(WEIGHTS, table, method="none")


def train_risk(table, sheet):
    return ss.train(ss.open_study(table, sheet), time="time", event="event", method="none")


def adapt_frozen_weights(table, _):
    parent = freeze_weights(*simulate_marker_panel(54, 6, 3))
    return ss.adapt(parent, ss.open_study(table, units="log"), method="none", mix="study")


@pytest.mark.parametrize("build_signature", [freeze_weights, train_risk, adapt_frozen_weights])
def test_rare_class_is_compatible(build_signature):
    signature = build_signature(*simulate_marker_panel(170, 30, 1))
    assert signature.compatibility.outlier_count == 0
    common, *rare = signature.diagnose(ss.open_study(simulate_marker_panel(1, 10, 2)[0], units="log"))
    assert all(result.call == "high" and result.risk > common.risk for result in rare)


def write_misaligned_samples(path):
    """Write a valid sample of each class, and one of each in which every second gene has another gene's value."""
    valid = simulate_marker_panel(1, 1, 2)[0]
    misaligned = valid.where(np.tile([[True], [False]], (8, 2)), valid.to_numpy()[::-1]).add_suffix(" misaligned")
    pd.concat([valid, misaligned], axis=1).to_csv(path)
    return path


@pytest.mark.parametrize("build_signature", [freeze_weights, train_risk])
def test_sample_that_resembles_no_group_is_incompatible(build_signature, tmp_path):
    build_signature(*simulate_marker_panel(170, 30, 1)).save(tmp_path / "panel.signature")
    results = ss.load_signature(tmp_path / "panel.signature").diagnose(write_misaligned_samples(tmp_path / "new.csv"))
    assert [result.status == "incompatible" for result in results] == [False, False, True, True]


def test_r_program_uses_the_group_means(rscript, tmp_path):
    case = freeze_weights(*simulate_marker_panel(170, 30, 1)), write_misaligned_samples(tmp_path / "new.csv")
    assert {"ok", "incompatible"} <= assert_r_program_matches(rscript, [case], tmp_path)


def test_marker_panel_with_stored_units_requires_the_units_of_a_table():
    table, _ = simulate_marker_panel(170, 30, 1)
    signature = ss.freeze(WEIGHTS, ss.open_study(table, units="log"), method="none")
    with pytest.raises(StudyError, match="no sample can confirm its direction"):
        signature.diagnose(16 - table.iloc[:, :3])


@given(st.lists(st.integers(-50, 50), min_size=6, max_size=12, unique=True))
def test_clusters_minimize_within_sum_of_squares(values):
    def compute_within_squares(mask):
        return sum(len(part) * part.var() for part in (scores[mask], scores[~mask]))

    scores = np.array(values, float)
    expected = min(compute_within_squares(scores >= threshold) for threshold in np.sort(scores)[3:-2])
    assert compute_within_squares(group_by_scores(scores[:, None]) == 1) == pytest.approx(expected)
