"""Formatting of numbers and names."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from samescale.reporting.text import format_table
from samescale.runtime.report.blocks import Table
from samescale.runtime.report.formatting import (
    abbreviate_names,
    compute_display_width,
    format_number,
    format_percent,
    format_ratio,
    strip_directories,
)


def test_format_percent_never_rounds_to_0_or_100():
    assert [format_percent(proportion) for proportion in (0, 0.004, 0.5, 0.996, 1)] == [
        "0%",
        "<1%",
        "50%",
        ">99%",
        "100%",
    ]


def test_small_and_large_values_keep_significant_digits():
    assert [format_number(value) for value in (0, -0.0004, 0.08, 7.126, 25000.4)] == [
        "0.00",
        "−0.00040",
        "0.080",
        "7.13",
        "25,000",
    ]
    assert [format_ratio(value) for value in (1e-9, 0.5, 1e80)] == ["<0.001", "0.50", ">1,000"]


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("/home/ann/My Study/a.CEL is a copy of /tmp/b.CEL.", "a.CEL is a copy of b.CEL."),
        (r"Left out (C:\Users\Ann Lee\v1.2\a.CEL) and \\server\share\b.CEL", "Left out (a.CEL) and b.CEL"),
        ("Left out:\n  /x/raw.tar: a.CEL has 3/4 of it", "Left out:\n  raw.tar: a.CEL has 3/4 of it"),
        ("ESR1/205225_at, A /// B, and / or https://example.org/a/b", None),
    ],
)
def test_strip_directories_changes_only_absolute_paths(message, expected):
    assert strip_directories(message) == (expected or message)


def test_abbreviations_keep_distinguishing_words():
    subtypes = [f"Diffuse large B-cell lymphoma, {kind} type, not otherwise specified" for kind in ("ABC", "GCB")]
    others = ["Follicular lymphoma", "Primary mediastinal (thymic) large B-cell lymphoma"]
    labels = list(abbreviate_names(subtypes + others, 20).values())
    assert "ABC" in labels[0] and "GCB" in labels[1] and labels[2] == "Follicular lymphoma"


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    st.lists(
        st.lists(st.sampled_from(["long ", "a", "b", "肺癌", "_", "\n", " ", "…"]), max_size=25).map("".join),
        max_size=12,
    ),
    st.integers(10, 30),
)
def test_abbreviations_are_unique_and_within_max_width(names, max_width):
    labels = abbreviate_names(names, max_width)
    assert len(set(labels.values())) == len(set(names))
    assert all(compute_display_width(label) <= max_width and label.isprintable() for label in labels.values())


def test_table_aligns_wide_and_combining_characters():
    lines = format_table(Table(["Class", "n"], [["肺癌", "1"], ["cafe\u0301", "20"]])).splitlines()
    assert lines == ["Class   n", "肺癌    1", "cafe\u0301   20"]
