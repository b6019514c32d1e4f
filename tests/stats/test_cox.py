import json

import numpy as np
import pandas as pd
import pytest
from studies import R_RESULTS_DIRECTORY

from samescale.errors import FitError
from samescale.stats import concordance as concordance_module
from samescale.stats.concordance import estimate_concordance
from samescale.stats.cox import fit_cox
from samescale.stats.survival import fit_kaplan_meier

PATIENTS = pd.read_csv(R_RESULTS_DIRECTORY / "cox_patients.tsv", sep="\t")
PATIENTS = PATIENTS.join(pd.get_dummies(PATIENTS["stage"]))
EXPECTED = json.loads((R_RESULTS_DIRECTORY / "cox.json").read_text())
with_and_without_ties = pytest.mark.parametrize("time", ["days", "months"])


def approx_array(expected):
    return pytest.approx(np.array(expected), abs=1e-6)


def fit_columns(time, columns, patients=PATIENTS):
    return fit_cox(patients[time].to_numpy(), patients["event"].to_numpy(), patients[columns].to_numpy(float), columns)


def estimate_patient_concordance(time, **options):
    return estimate_concordance(*(PATIENTS[column].to_numpy() for column in (time, "event", "risk")), **options)


@with_and_without_ties
@pytest.mark.parametrize(("model", "columns"), [("alone", ["risk"]), ("adjusted", ["risk", "age", "II", "III"])])
def test_cox_fit_matches_r(time, model, columns):
    result, expected = fit_columns(time, columns), EXPECTED[time][model]
    assert result.coefficients == approx_array(expected["coefficients"])
    assert np.array([(ratio, *ratio.interval) for ratio in result.hazard_ratios]) == approx_array(
        expected["hazard_ratios"]
    )
    assert result.p_values == approx_array(expected["p_values"])
    assert (result.null_log_likelihood, result.log_likelihood) == approx_array(expected["log_likelihoods"])
    assert tuple(vars(result.likelihood_ratio_test).values()) == approx_array(expected["test"])


@with_and_without_ties
def test_nested_model_test_matches_r(time):
    test = fit_columns(time, ["risk", "age", "II", "III"]).compare_with_nested_model(
        fit_columns(time, ["age", "II", "III"])
    )
    assert tuple(vars(test).values()) == approx_array(EXPECTED[time]["added"])


@with_and_without_ties
def test_group_without_events_has_no_hazard_ratio(time):
    result, expected = fit_columns(time, ["risk", "spared"]), EXPECTED[time]["unbounded"]
    risk, spared = result.hazard_ratios
    assert spared is None and (risk, *risk.interval) == approx_array(expected["hazard_ratios"][0])
    assert result.log_likelihood == approx_array(expected["log_likelihoods"][1])


@pytest.mark.parametrize("size", [3, 10, 300])
def test_monotone_likelihood_has_no_hazard_ratio(size):
    times = np.random.default_rng(0).exponential(size=size)
    result = fit_cox(times, np.ones(size, bool), -times[:, None])
    assert result.hazard_ratios == (None,) and result.likelihood_ratio_test.chi_square > 3


def test_fit_is_invariant_to_units_and_offsets():
    rescaled_patients = PATIENTS.assign(age=PATIENTS["age"] * 1e6 + 1e12, months=PATIENTS["months"] * 0.1)
    rescaled_patients.loc[::2, "months"] = PATIENTS["months"] / 10  # 3 * 0.1 is not quite 3 / 10.
    assert fit_columns("months", ["risk", "age"], rescaled_patients).p_values == pytest.approx(
        fit_columns("months", ["risk", "age"]).p_values
    )


def test_degenerate_models_raise_fit_error():
    with pytest.raises(FitError, match=r"III is .* follows from"):
        fit_columns("days", ["risk", "I", "II", "III"])
    with pytest.raises(FitError, match="age is the same for all"):
        fit_columns("days", ["age"], PATIENTS.assign(age=0.1))
    with pytest.raises(FitError, match="needs events"):
        fit_columns("days", ["age"], PATIENTS.assign(event=0))


@with_and_without_ties
def test_concordance_and_standard_error_match_r(time, monkeypatch):
    monkeypatch.setattr(concordance_module, "_MAX_BLOCK_PAIR_COUNT", 1000)
    for name, result in {
        "concordance": estimate_patient_concordance(time),
        "by_patient": estimate_patient_concordance(time, groups=PATIENTS["patient"].to_numpy()),
        "within_folds": estimate_patient_concordance(time, strata=PATIENTS["fold"].to_numpy()),
    }.items():
        assert (result, result.standard_error) == approx_array(EXPECTED[time][name])


def test_perfect_concordance_has_nonzero_interval_width():
    result = estimate_concordance(np.arange(4), np.ones(4, bool), -np.arange(4))
    assert result == 1 and result.interval[0] < 0.5
    with pytest.raises(FitError, match="still followed"):
        estimate_concordance(np.arange(2), np.array([False, True]), np.arange(2))


def test_survival_lookup_between_steps_and_after_follow_up():
    curve = fit_kaplan_meier(np.array([1.0, 2, 3, 4]), np.array([True, False, True, False]))
    assert [curve.estimate_survival_at(time) for time in (0.5, 1, 2.9, 4, 5)] == [1, 0.75, 0.75, 0.375, None]
