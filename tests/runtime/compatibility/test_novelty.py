"""Samples of a class that was not trained."""

from dataclasses import replace
from functools import cache
from math import exp, log, sqrt
from statistics import fmean, geometric_mean, stdev

import numpy as np
import pandas as pd
import pytest
from platforms import SYMBOLS, compute_balanced_accuracy, simulate_measurements, train_array_signature
from studies import make_matrix

import samescale as ss

MIN_MARKER_COUNT, MARKER_FRACTION, TOP_FEATURE_FRACTION = 10, 0.05, 0.005
LIMIT_Z_SCORE, MIN_LOG_DISTANCE_STD = 1.55, 0.12


def simulate_heterogeneous_cohort(sizes, seed, gene_count=400):
    """Return log2 values that are exact in float32, and their sheet. Each sample has its own noise level."""
    table, sheet = simulate_measurements("array", sizes, seed, effect=2)
    rng = np.random.default_rng([seed, 1])
    table = table[:gene_count] + rng.normal(size=(gene_count, len(sheet))) * rng.lognormal(-0.7, 0.4, len(sheet))
    return (table * 1024).round() / 1024, sheet


def compute_naive_deviations(sample, class_index, values_by_class, fudge_factor, rule_genes):
    """Return the class-specific and the overall deviation. `values_by_class` are arrays (samples, features)."""
    means = [values.mean(0) for values in values_by_class]
    residuals = np.vstack([values - mean for values, mean in zip(values_by_class, means, strict=True)])
    spreads = np.sqrt((residuals**2).sum(0) / (len(residuals) - len(means))) + fudge_factor
    z_scores = (sample - means[class_index]) / spreads
    squared_offsets = ((means[class_index] - np.mean(means, 0)) / spreads) ** 2
    marker_count = max(MIN_MARKER_COUNT, int(MARKER_FRACTION * len(sample)))
    weights = (squared_offsets - sorted(squared_offsets, reverse=True)[marker_count]).clip(0)
    top_count = max(MIN_MARKER_COUNT, int(TOP_FEATURE_FRACTION * len(sample)))
    top_mean = fmean(map(abs, sorted(z_scores)[-top_count:]))
    correction = sqrt(1 + 1 / len(values_by_class[class_index]))
    terms = sqrt(fmean(z_scores[rule_genes] ** 2)), sqrt(fmean(z_scores**2, weights)), top_mean
    return geometric_mean(terms) / correction, np.median(np.abs(z_scores)) / correction


@pytest.mark.parametrize(("sizes", "gene_count"), [((9, 6), 120), ((8, 5, 7), 400)])
def test_class_distance_and_limit_match_naive_leave_one_out(sizes, gene_count, tiny_blocks):
    table, sheet = simulate_heterogeneous_cohort(sizes, 1, gene_count)
    signature = ss.train(ss.open_study(table, sheet), "class", method="none", threshold=1)
    values_by_class = [table[group["sample"]].to_numpy().T for _, group in sheet.groupby("class")]
    squares = sum(len(values) * values.var(0) for values in values_by_class)
    fudge_factor = np.median(np.sqrt(squares / (sum(sizes) - len(sizes))))

    deviations, rule_genes = [], signature.rule.genes
    for class_index, values in enumerate(values_by_class):
        for index, sample in enumerate(values):
            remaining = [
                *values_by_class[:class_index],
                np.delete(values, index, 0),
                *values_by_class[class_index + 1 :],
            ]
            deviations.append(compute_naive_deviations(sample, class_index, remaining, fudge_factor, rule_genes))
    typical_deviation = round(geometric_mean(overall for _, overall in deviations), 6)

    def compute_distance(specific, overall):
        return specific * min(1, sqrt(typical_deviation / overall))

    log_distances = [log(compute_distance(*pair)) for pair in deviations]
    std = stdev(log_distances) * (1 + 2 / sum(sizes))
    assert std > MIN_LOG_DISTANCE_STD and signature.compatibility.outlier_count == 0
    profiles = signature.class_profiles
    assert profiles.typical_deviation == typical_deviation
    assert profiles.limit == pytest.approx(exp(fmean(log_distances) + LIMIT_Z_SCORE * std), abs=1e-6)  # It is rounded.

    sample = simulate_heterogeneous_cohort((1,), 2, gene_count)[0].to_numpy()[:, 0]
    for class_index, name in enumerate(signature.classes):
        expected = compute_distance(
            *compute_naive_deviations(sample, class_index, values_by_class, fudge_factor, rule_genes)
        )
        assert replace(profiles, limit=0.999 * expected).find_excess_distance(sample, name) == pytest.approx(
            expected, rel=1e-9
        )
        assert replace(profiles, limit=1.001 * expected).find_excess_distance(sample, name) is None


@pytest.mark.parametrize("platform", ["array", "logs"])
def test_untrained_class_is_withheld_with_scores_and_reason(platform):
    signature = train_array_signature(effect=2)
    if platform != "array":
        signature = ss.adapt(signature, simulate_measurements(platform, (12, 12), 2, effect=2)[0])
    table, _ = simulate_measurements(platform, (50, 50, 20), 3, effect=2)
    results = signature.diagnose(table)
    assert sum(result.call is not None for result in results[:100]) >= 85
    for result in results[100:]:
        assert (result.status, result.call) == ("indeterminate", None)
        assert set(result.scores) == set(result.probabilities) == {"c0", "c1"}
        assert "resembles none of the classes" in result.note
        assert f"the limit is {signature.class_profiles.limit:.2f}" in result.note
    assert signature.diagnose(table.iloc[:, [-1]])[0] == results[-1]


@pytest.mark.parametrize("untrained_count", [5, 16])
def test_untrained_class_among_adaptation_samples_stays_out_of_profiles(untrained_count):
    site, _ = simulate_measurements("logs", (16, 16, untrained_count), 2, effect=2)
    signature = ss.adapt(train_array_signature(effect=2), site)
    assert sum(signature.class_profiles.sizes) <= 32
    results = signature.diagnose(simulate_measurements("logs", (50, 50, 20), 3, effect=2)[0])
    assert sum(result.call is not None for result in results[:100]) >= 85
    assert all(result.call is None for result in results[100:])


@pytest.mark.parametrize(("sizes", "names"), [((8, 0, 0), "the classes"), ((8, 8, 0), "c2"), ((8, 8, 8), None)])
def test_class_without_profile_at_site_is_reported_as_unchecked(sizes, names):
    site = ss.open_study(*simulate_measurements("logs", sizes, 2))
    warnings = ss.adapt(train_array_signature((10, 10, 10)), site, "class").warnings
    findings = [text.partition("too few clear samples of ")[2] for text in warnings if "called class" in text]
    assert [text.partition(",")[0] for text in findings] == ([names] if names else [])


def test_class_without_probable_members_at_site_gets_no_profile():
    """A short rule splits a site of one class. The mean of its upper part would reject the other class's members."""
    parent, table = train_array_signature(max_genes=4), simulate_measurements("logs", (0, 20), 9)[0]
    for seed in (2, 7, 8):
        site = simulate_measurements("logs", (12, 0), seed)[0]
        results = ss.adapt(parent, site).diagnose(table)
        assert not any("resembles none" in result.note for result in results)


def test_about_five_percent_of_trained_classes_are_withheld():
    notes = []
    for seed in range(1, 5):
        study = ss.open_study(*simulate_heterogeneous_cohort((25, 25), seed))
        signature = ss.train(study, "class", method="none", threshold=2)
        notes += [result.note for result in signature.diagnose(simulate_heterogeneous_cohort((75, 75), seed + 10)[0])]
    # Each limit is estimated from 50 samples, so the rate has a standard error of about 0.012.
    assert 0.02 <= fmean("resembles none of the classes" in note for note in notes) <= 0.075


def simulate_distant_class(platform, sizes, seed):
    """The last of four classes differs from the others in every gene."""
    table, sheet = simulate_measurements(platform, sizes, seed)
    offsets = np.random.default_rng(99).normal(0, 2 if platform == "array" else 3, len(table))
    return table + np.outer(offsets, sheet["class"] == "c3"), sheet


@cache
def train_with_distant_class():
    table, sheet = simulate_distant_class("array", (10, 10, 10, 5), 1)
    # The ranges of the rule's own genes are padded anyway, so most features must be outside the rule.
    return ss.train(ss.open_study(table.set_axis(SYMBOLS), sheet), "class", max_genes=100)


@pytest.mark.parametrize("distant_count", [0, 1, 4])
@pytest.mark.parametrize("label", [None, "class"])
def test_distant_trained_class_is_admitted_after_adapting(distant_count, label):
    site = ss.open_study(*simulate_distant_class("logs", (12, 12, 12, distant_count), 2))
    table, sheet = simulate_distant_class("logs", (0, 0, 0, 10), 3)
    results = ss.adapt(train_with_distant_class(), site, label).diagnose(table)
    assert not [result.note for result in results if result.status == "incompatible"]
    assert [result.best_class for result in results] == ["c3"] * 10
    assert compute_balanced_accuracy(results, sheet) >= 0.8


def test_best_correlation_under_minimum_is_withheld():
    reference = simulate_measurements("logs", (10, 10), 1)[0]
    signs = np.tile([1.0, -1], 30)
    centroids = pd.DataFrame({"c0": signs * np.repeat([1, 0], 30), "c1": signs * np.repeat([0, 1], 30)}, SYMBOLS[:60])
    signature = ss.freeze(centroids, reference, method="none", correlation="pearson", mix="study")
    # Unit vectors: the centroids are orthogonal, and `residual` is orthogonal to both.
    first, residual = centroids["c0"].to_numpy() / sqrt(30), np.tile([1.0, 1, -1, -1], 15) / sqrt(60)
    table = pd.DataFrame(dict.fromkeys(["below", "above"], reference.mean(axis=1)))
    for name, correlation in ("below", 0.09), ("above", 0.11):
        deviations = 4 * (correlation * first + sqrt(1 - correlation**2) * residual)
        table.loc[SYMBOLS[:60], name] = signature.rule.center + deviations
    below, above = signature.diagnose(table)
    assert (below.status, below.call, above.call) == ("indeterminate", None, "c0")
    assert below.scores["c0"] == pytest.approx(0.09, abs=1e-6) and "best correlation is 0.09" in below.note


def test_note_names_depth_of_shallow_library():
    def simulate_counts(sizes, first, depth=1.0):
        table, sheet = make_matrix(sizes, first=first)
        return table.apply(lambda column: np.random.default_rng(first).poisson(depth * column)), sheet

    signature = ss.train(ss.open_study(*simulate_counts((10, 10), 0)), "class", method="counts", threshold=2)
    shallow = simulate_counts((1, 0), 100, depth=0.003)[0]
    [result] = signature.diagnose(shallow)
    assert result.call is None and "another tissue" not in result.note
    assert f"shallow: it has {shallow.to_numpy().sum():,} counts" in result.note
    deep = simulate_counts((1, 0), 100)[0]
    [permuted] = signature.diagnose(deep.set_axis(deep.index[::-1]))
    assert permuted.call is None and "shallow" not in permuted.note
    assert signature.diagnose(simulate_counts((1, 0), 100, depth=0.2)[0])[0].call == "c0"
