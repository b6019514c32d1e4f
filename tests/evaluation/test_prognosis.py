import numpy as np
import pandas as pd
import pytest
from studies import make_matrix

import samescale as ss
from samescale.errors import FitError, SheetError, StudyError
from samescale.stats.concordance import estimate_concordance
from samescale.stats.cox import fit_cox


def make_cohort(first):
    """Class c1 has a hazard ratio of 5. Age and stage are independent of survival."""
    frame, sheet = make_matrix((40, 40), effect=0.8, first=first)
    rng = np.random.default_rng(first)
    times = rng.exponential(np.repeat([50, 10], 40))
    follow_up = {"months": np.minimum(times, 60).round(), "died": (times < 60).astype(int)}
    return frame, sheet.assign(**follow_up, age=rng.integers(40, 80, 80), stage=rng.choice(["I", "II", "III"], 80))


@pytest.fixture(scope="module")
def risk_signature():
    return ss.train(ss.open_study(*make_cohort(0)), time="months", event="died")


@pytest.fixture
def cohort():
    return make_cohort(100)


def validate_survival(signature, frame, sheet, **options):
    return ss.validate(signature, ss.open_study(frame, sheet), time="months", event="died", **options)


def test_prognosis_matches_direct_cox_fit(risk_signature, cohort):
    result = validate_survival(risk_signature, *cohort, adjust=["age", "stage"])
    table = cohort[1].join(result.to_pandas()[["call", "risk"]]).dropna()
    table = table.join(pd.get_dummies(table["stage"])).assign(high=table["call"] == "high")
    table["risk"] /= table["risk"].std()
    outcome = table["months"].to_numpy(), table["died"].to_numpy()

    def fit_columns(*columns):
        return fit_cox(*outcome, table[list(columns)].to_numpy(float))

    prognosis, full_fit = result.prognosis, fit_columns("age", "II", "III", "risk")
    assert prognosis.concordance == estimate_concordance(*outcome, table["risk"].to_numpy()) > 0.6
    assert prognosis.per_deviation.ratio == pytest.approx(fit_columns("risk").hazard_ratios[0])
    [high] = prognosis.between_calls
    assert high.term == "high against low" and high.ratio == pytest.approx(fit_columns("high").hazard_ratios[0])
    terms = prognosis.adjusted.marker_terms + prognosis.adjusted.signature_terms
    assert [term.term for term in terms[:3]] == ["age, for each unit", "stage II against I", "stage III against I"]
    assert [term.ratio for term in terms] == pytest.approx(full_fit.hazard_ratios)
    assert prognosis.adjusted.test.p_value == pytest.approx(
        full_fit.compare_with_nested_model(fit_columns("age", "II", "III")).p_value
    )
    assert prognosis.adjusted.adds and result.to_dict()["prognosis"]["concordance_interval"][0] > 0.5


def test_adds_is_false_for_redundant_or_inverted_risk(risk_signature, cohort):
    frame, sheet = cohort
    assert not validate_survival(risk_signature, frame, sheet, adjust="class").prognosis.adjusted.adds
    sheet[["months", "died"]] = sheet[["months", "died"]].to_numpy()[::-1]
    adjusted = validate_survival(risk_signature, frame, sheet, adjust="age").prognosis.adjusted
    assert adjusted.test.p_value < 0.01 and not adjusted.adds


def test_classifier_has_hazard_ratios_without_concordance(cohort):
    signature = ss.train(ss.open_study(*make_cohort(0)), "class")
    prognosis = validate_survival(signature, *cohort, adjust="stage").prognosis
    assert prognosis.concordance is None and prognosis.between_calls[0].p_value < 0.001 and prognosis.adjusted.adds


def test_risk_groups_validate_against_labels(risk_signature, cohort):
    result = ss.validate(risk_signature, ss.open_study(*cohort), "class", rename={"c0": "low", "c1": "high"})
    assert result.performance.auc > 0.95 and result.performance.brier_score is None


def test_excluded_samples_are_counted_and_reported(risk_signature, cohort):
    frame, sheet = cohort
    sheet = sheet.astype(str).assign(patient=[*range(79), 78])
    sheet.loc[0, "months"], sheet.loc[1, "stage"], sheet.loc[2, "stage"] = "NA", "#N/A", " ii"
    frame["m103"] = frame["m103"].to_numpy()[::-1]
    result = validate_survival(risk_signature, frame, sheet, adjust="stage", group="patient")
    assert result.without_follow_up == ("m100",) and result.survival.patient_count == result.prognosis.patients == 77
    assert result.prognosis.adjusted.patients == 76 and len(result.prognosis.adjusted.marker_terms) == 2
    for expected_text in ("died: m100", "lack of stage: m101", "lack of a call: m103", "77 of 78 samples"):
        assert expected_text in " ".join(result.remarks)


def test_cohort_without_events_or_calls_warns(risk_signature, cohort):
    frame, sheet = cohort
    noise = frame.set_axis(frame.index[::-1])
    for result in (
        validate_survival(risk_signature, frame, sheet.assign(died=0), adjust="age"),
        validate_survival(risk_signature, noise, sheet),
    ):
        assert result.prognosis.concordance is None and "no Cox model" in result.remarks[-1]


def test_invalid_covariates_raise(risk_signature, cohort):
    frame, sheet = cohort
    with pytest.raises(SheetError, match=">89"):
        validate_survival(risk_signature, frame, sheet.assign(age=[">89", *sheet["age"][1:]]), adjust="age")
    with pytest.raises(SheetError, match=r"has \d+ categories"):
        validate_survival(risk_signature, frame, sheet.assign(name=[f"P{row}" for row in sheet.index]), adjust="name")
    with pytest.raises(FitError, match=r"born.* follows from"):
        validate_survival(risk_signature, frame, sheet.assign(born=2000 - sheet["age"]), adjust=["age", "born"])
    with pytest.raises(FitError, match="have the sex F"):
        validate_survival(risk_signature, frame, sheet.assign(sex="F"), adjust="sex")
    with pytest.raises(StudyError, match="is the outcome"):
        validate_survival(risk_signature, frame, sheet, adjust="Died")
    with pytest.raises(StudyError, match="requires `time`"):
        ss.validate(risk_signature, ss.open_study(frame, sheet), cohort="stage", adjust="age")


def test_ignored_options_warn(risk_signature, cohort):
    result = validate_survival(risk_signature, *cohort, vouch=True, annotation=cohort[1], positive="high")
    assert "Without adapt=True, these options are ignored: `annotation`, `vouch`." in result.remarks
    assert "Without `label`, `positive` and `rename` are ignored." in result.remarks
    assert not any(
        "ignored" in warning for warning in validate_survival(risk_signature, *cohort, annotation=()).remarks
    )
