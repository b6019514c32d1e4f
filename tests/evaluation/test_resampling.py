from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from studies import make_matrix, open_study_directory, write_array, write_study

import samescale as ss
from samescale.dataset.simulation import Simulator
from samescale.errors import StudyError
from samescale.evaluation.core_sampling import draw_core, draw_test_indices
from samescale.runtime.io.cel.files import CelSource
from samescale.training.outcomes import Outcomes


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    """An evaluation of 7 + 7 arrays with a small effect size. Every second array has 6 times the intensity."""
    simulator = Simulator(probeset_count=200, probes_per_probeset=8, effect_size=0.4)
    directory = write_study(tmp_path_factory.mktemp("study"), {"a": 7, "b": 7}, simulator)
    for number in range(1, 15, 2):
        write_array(
            directory / f"S{number:03}.CEL", simulator.simulate_intensities(number, number > 7, gain=6), simulator
        )
    return ss.evaluate(open_study_directory(directory), "class", method=["rma", "vsn", "mas5"], rounds=28)


def test_stored_scale_increases_rma_consistency(result):
    rma, vsn, mas5 = result.methods.values()
    assert rma.by_value.consistency > 0.95 and rma.gain == pytest.approx(
        rma.by_value.consistency - rma.by_reference.consistency
    )
    assert rma.gain > 0.1
    assert vsn.by_reference is None and vsn.gain is None and vsn.by_value.consistency > 0.9
    assert mas5.by_value == mas5.by_reference and mas5.by_value.consistency == 1


def test_all_held_out_samples_are_diagnosed_each_round(result):
    assert result.core == 10 and "10 samples instead of 20" in result.remarks[-1]
    assert sum(sum(sample.calls.values()) for sample in result.methods["rma"].stability) == 28 * 4


def test_inclusion_effect_decreases_with_size_and_is_zero_for_mas5(result):
    inclusion = ss.evaluate(ss.open_study(*make_matrix()), "class", rounds=1).methods["quantile"].inclusion
    assert inclusion.iqr[0] > 2 * inclusion.iqr[-1] > 0
    sizes = np.array(inclusion.sizes, float)
    assert inclusion.alpha == pytest.approx(np.linalg.lstsq(1 / sizes[:, None], inclusion.iqr)[0][0])
    assert result.methods["mas5"].inclusion.alpha == 0


def test_json_includes_intervals(result):
    methods = result.to_dict()["methods"]
    assert methods["vsn"]["by_reference"] is None
    for key in ("consistency", "kappa", "accuracy"):
        actual = methods["rma"]["by_reference"]
        for suffix in ("_interval", "_patient_interval"):
            assert actual[key + suffix][0] <= actual[key] <= actual[key + suffix][1]


def test_result_depends_on_seed_not_workers_and_arrays_are_read_once(simulated, monkeypatch, caplog):
    reads, read = Counter(), CelSource.read
    monkeypatch.setattr(CelSource, "read", lambda self: (reads.update([self.name]), read(self))[1])
    serial_result = ss.evaluate(open_study_directory(simulated), "class", method=["rma", "mas5"], rounds=6, workers=1)
    assert len(reads) == 14 and set(reads.values()) == {1}
    assert "10 samples instead of 20" in caplog.text
    parallel_result, other_seed_result = (
        ss.evaluate(open_study_directory(simulated), "class", method=["rma", "mas5"], rounds=6, workers=3, seed=seed)
        for seed in (0, 1)
    )
    assert serial_result.to_dict() == parallel_result.to_dict() and serial_result.methods != other_seed_result.methods


@given(st.lists(st.integers(1, 3), min_size=14, max_size=20), st.integers(0, 999))
def test_core_and_held_out_patients_are_disjoint(sizes, seed):
    groups = np.repeat(np.arange(len(sizes)), sizes)
    outcomes = Outcomes(tuple(map(str, range(len(groups)))), ("a", "b", "c"), groups % 3, groups)
    rng = np.random.default_rng(seed)
    test_indices = draw_test_indices(outcomes, 10, 50, rng)
    assert np.ptp(np.bincount(test_indices, minlength=len(groups))) <= 1
    core_indices, held_out_indices = draw_core(outcomes, 10, test_indices[0], rng)
    assert len(set(core_indices)) == 10 and np.bincount(outcomes.classes[core_indices]).min() >= 3
    assert test_indices[0] in held_out_indices and not set(groups[core_indices]) & set(groups[held_out_indices])


def test_small_study_reduces_core_or_raises(tmp_path):
    result = ss.evaluate(open_study_directory(write_study(tmp_path, {"a": 4, "b": 3})), "class", rounds=4)
    assert result.core == 6 and {sample.label for sample in result.methods["rma"].stability} == {"a"}
    with pytest.raises(StudyError, match="too small"):
        ss.evaluate(ss.open_study(*make_matrix((3, 3))), "class")
    with pytest.raises(StudyError, match="smaller `core`"):
        ss.evaluate(ss.open_study(*make_matrix((6, 6))), "class", core=12)


def test_four_class_matrix():
    frame, sheet = make_matrix((7, 7, 7, 7))
    result = ss.evaluate(ss.open_study(frame, sheet), "class", method=["quantile", "vsn", "counts", "none"], rounds=5)
    assert all(
        actual.by_value.consistency == 1 and len(actual.guessing) == len(actual.stability)
        for actual in result.methods.values()
    )


def test_risk_groups_have_no_accuracy():
    frame, sheet = make_matrix((20, 20), effect=0.6)
    times = np.random.default_rng(0).exponential(np.repeat([5, 1], 20))
    study = ss.open_study(frame, sheet.assign(months=np.minimum(times, 4), died=(times < 4).astype(int)))
    result = ss.evaluate(study, time="months", event="died", rounds=30)
    quantile = result.methods["quantile"]
    assert result.calls == ("low", "high") and quantile.by_value.accuracy is None
    assert quantile.by_value.consistency > 0.9
    assert quantile.by_reference.changed == round(30 * (1 - quantile.by_reference.consistency))
    high = {sample.sample: sample.calls["high"] / sum(sample.calls.values()) for sample in quantile.stability}
    assert np.mean([high[name] for name in sheet["sample"][20:]]) > 0.7
    assert quantile.unstable == tuple(sample for sample in quantile.stability if all(sample.calls.values()))
    with pytest.raises(StudyError, match="either `label`"):
        ss.evaluate(study, "class", time="months", event="died")


def test_matrix_with_missing_values():
    frame, sheet = make_matrix()
    incomplete_frame = frame.mask(np.random.default_rng(0).random(frame.shape) < 0.1)
    result = ss.evaluate(ss.open_study(incomplete_frame, sheet), "class", rounds=5).methods["quantile"]
    assert result.by_value.accuracy == 1 and 0 < result.inclusion.alpha < 1
