import pytest
from studies import make_matrix, make_survival_matrix, run_cli

import samescale as ss
from samescale.publishing.model_card import render_model_card
from samescale.training.naming import resolve_positive_class


@pytest.mark.parametrize(
    ("classes", "expected"),
    [
        (("TB", "healthy"), "TB"),
        (("Healthy_Control", "SLE"), "SLE"),
        (("active", "latent"), "active"),
        (("TB", "latent"), "TB"),
        (("ER+", "ER-"), "ER+"),
        (("ER-negative", "ER-positive"), "ER-positive"),
        (("non-responder", "responder"), "responder"),
        (("0", "1"), "1"),
        (("ALL", "AML"), None),
        (("control", "healthy"), None),
        (("OA", "RA", "normal"), None),
    ],
)
def test_default_positive_class_is_independent_of_order(classes, expected):
    assert resolve_positive_class(None, classes) == resolve_positive_class(None, classes[::-1]) == expected


def test_name_and_positive_class_survive_saving_and_adapting(tmp_path):
    for table, file_name in zip(make_matrix(), ("values.csv", "sheet.csv"), strict=True):
        table.to_csv(tmp_path / file_name, index=file_name == "values.csv")
    options = "--label", "class", "--name", "Blood *test*", "--positive", "c0", "-o", tmp_path / "a.signature"
    run_cli("train", tmp_path / "values.csv", "--samples", tmp_path / "sheet.csv", *options)
    adapted = ss.adapt(tmp_path / "a.signature", make_matrix(first=100)[0])
    assert (adapted.name, adapted.positive, adapted.time_unit) == ("Blood *test*", "c0", None)
    assert render_model_card(adapted, "a.signature", [], "3.14").startswith("# Blood \\*test\\*\n")
    assert ss.validate(adapted, ss.open_study(*make_matrix(first=200)), "class").performance.positive == "c0"


def test_without_positive_class_validation_takes_second_class():
    signature = ss.train(ss.open_study(*make_matrix()), "class", threshold=1)
    performance = ss.validate(signature, ss.open_study(*make_matrix(first=100)), "class").performance
    assert (performance.positive, performance.sensitivity, performance.auc) == ("c1", 1, 1)
    assert [rates.sensitivity for rates in performance.per_class.values()] == [1, 1]


def test_prognostic_and_frozen_signatures_store_the_time_unit():
    study = ss.open_study(*make_survival_matrix(60))
    trained = ss.train(study, time="months", event="died", time_unit="Monate")
    assert (trained.time_unit, trained.positive) == ("Monate", "high")
    frozen = ss.freeze({"g0": 1, "g1": -1}, study, classes="Z,A", name="Score", time_unit="years")
    assert (frozen.name, frozen.time_unit, frozen.positive) == ("Score", "years", "A")


@pytest.mark.parametrize(
    ("options", "message"), [({"positive": "c7"}, 'one of "c0", "c1"'), ({"time_unit": "days"}, "is for prognosis")]
)
def test_invalid_option_is_rejected(options, message):
    with pytest.raises(ss.SamescaleError, match=message):
        ss.train(ss.open_study(*make_matrix()), "class", **options)
