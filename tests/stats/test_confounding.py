from datetime import datetime

import numpy as np
import pytest

from samescale.stats.confounding import (
    BatchVariable,
    check_class_confounding,
    check_survival_confounding,
    find_batch_variables,
)


def make_batch_variables(cells, name="batch"):
    return [BatchVariable(name, tuple(map(str, cells)))]


def test_batch_columns_are_detected_by_name():
    expected = ["Batch", "seq_batch2", "Centre", "tissue_source_site", "PlateID", "Sentrix_ID", "scanDate", "run:ch1"]
    others = ["age", "label", "platelets", "date_of_death", "primary site", "last_follow_up_date", "candidate"]
    columns = dict.fromkeys(others + expected, ("a", "b"))
    assert [column.name for column in find_batch_variables(columns, [None, None])] == expected
    assert find_batch_variables({}, [datetime(2020, 1, 2, 3), None]) == [
        BatchVariable("scan date", ("2020-01-02", ""), True)
    ]


@pytest.mark.parametrize(
    "cells",
    [("2020-02-01 10:00", "2020-03-13 11:30", ""), ("01.02.2020", "13.03.2020", ""), ("Feb 1 2020", "Mar 13 2020", "")],
)
def test_dates_are_normalized_to_iso_days(cells):
    assert find_batch_variables({"date": cells}) == [BatchVariable("date", ("2020-02-01", "2020-03-13", ""), True)]


def test_class_site_association_is_reported():
    site = np.arange(48) % 2
    classes = np.where(site ^ (np.arange(48) < 6), "case", "control")
    check = check_class_confounding(
        "label", classes, make_batch_variables(site, "site") + make_batch_variables(np.arange(48) // 8, "plate")
    )
    [confounding] = check.confounded
    assert check.tested == ("site", "plate") and '"site"' in confounding.format_message()
    assert confounding.counts == {"case": {"0": 3, "1": 21}, "control": {"0": 21, "1": 3}}


def test_complete_confounding_in_small_study():
    [confounding] = check_class_confounding("label", list("AAAABBB"), make_batch_variables("1123445")).confounded
    assert confounding.is_complete and confounding.p_value > 0.05
    assert not check_class_confounding("label", list("AAAABBB"), make_batch_variables("1123345")).confounded


def test_skipped_tests_have_reasons():
    columns = (
        make_batch_variables("111111", "site")
        + make_batch_variables("123456", "slide")
        + make_batch_variables(["1", "2", "1", "", "", ""], "plate")
    )
    check = check_class_confounding("label", list("AAABBB"), columns + make_batch_variables([""] * 6, "run"))
    assert not check.tested and not check.confounded
    assert [(entry.batch, entry.reason) for entry in check.untested] == [
        ("site", "all samples are of one batch"),
        ("slide", "every sample is a batch of its own"),
        ("plate", "the batch is known for one class only"),
        ("run", "no sample has both"),
    ]


def test_date_trend_is_detected_with_unique_dates():
    days = find_batch_variables({"date": [f"2020-01-{day:02}" for day in range(1, 21)]})
    assert check_class_confounding("label", ["A"] * 10 + ["B"] * 10, days).confounded
    mixed = check_class_confounding("label", list("ABBA") * 5, days)
    assert not mixed.confounded and not mixed.tested


def test_false_positive_rate_with_many_columns_and_repeated_patients():
    rng = np.random.default_rng(0)
    patients = np.repeat(np.arange(30), 3)
    columns = [BatchVariable(f"batch {n}", tuple(rng.choice(list("xyz"), 30)[patients])) for n in range(3)]
    checks = [
        check_class_confounding("label", rng.choice(["A", "B"], 30)[patients], columns, patients) for _ in range(40)
    ]
    assert sum(bool(check.confounded) for check in checks) <= 4


def test_survival_confounding_ignores_follow_up_length():
    site = np.arange(200) % 2
    times = np.random.default_rng(0).exponential(size=200)
    end = np.where(site, 0.3, 3)
    assert not check_survival_confounding(
        "os", np.minimum(times, end), times < end, make_batch_variables(site)
    ).confounded
    assert check_survival_confounding(
        "os", times / (1 + site), np.ones(200, bool), make_batch_variables(site)
    ).confounded
