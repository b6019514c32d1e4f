from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from platforms import GENE_COUNT, PROBES, SYMBOLS, get_checks, simulate_measurements, train_array_signature

import samescale as ss
from samescale.runtime.adaptation import shared_genes


def assert_rejected(message, table, parent=None, **options):
    with pytest.raises(ss.SamescaleError, match=message):
        ss.adapt(parent or train_array_signature(), table, **options)


def test_minimum_sample_count_excludes_duplicates():
    table, _ = simulate_measurements("logs", (3, 2), 2)
    assert_rejected("at least 6", table)
    assert_rejected("at least 6", table.assign(again=table.iloc[:, 0]))


def test_insufficient_gene_coverage():
    table, _ = simulate_measurements("logs", (5, 5), 2)
    assert_rejected("Too few of the rule's genes.*`annotation`", table.rename(lambda symbol: f"other{symbol}"))
    top_genes = [row["symbol"] for row in train_array_signature().rows()][:-5]
    assert_rejected("Too few of the rule's genes", table.drop(top_genes))
    table.loc[top_genes] = 0
    assert_rejected("Too few of the rule's genes", table)


@pytest.mark.parametrize(
    ("platform", "offset", "start"), [("counts", 1, 0), ("ratios", -1, 0), ("logs", 2, GENE_COUNT // 2)]
)
def test_row_offset_is_rejected(platform, offset, start):
    table, _ = simulate_measurements(platform, (5, 5), 3)
    table.iloc[start:] = np.roll(table.to_numpy()[start:], offset, 0)
    assert_rejected(f"offset.* {abs(offset)} rows? further {'down' if offset > 0 else 'up'}", table, vouch=True)


@pytest.mark.parametrize("platform", ["counts", "logs", "ratios"])
@pytest.mark.parametrize("statistic", ["mean", "std"])
@pytest.mark.parametrize("sorted_by", ["study", "site"])
def test_sorted_table_is_no_row_offset(platform, statistic, sorted_by):
    """Its neighbouring rows agree with the study as well as its own do, and by chance somewhat better."""
    study = simulate_measurements("array", (20, 20), 1)[0]
    for seed in range(3, 6):
        table = simulate_measurements(platform, (4, 4), seed)[0]
        order = (study if sorted_by == "study" else table).agg(statistic, axis=1).argsort()
        adapted = ss.adapt(train_array_signature(), table.iloc[order], vouch=True)  # It never overrides this check.
        assert get_checks(adapted)["ids"].outcome == "passed"


def test_row_offset_is_rejected_where_neighbours_fit_better_in_one_moment():
    """The rows are sorted by the mean of both cohorts, so a gene's own means agree less than its neighbours' do."""
    study = simulate_measurements("array", (20, 20), 1)[0]
    table = simulate_measurements("logs", (8, 8), 3)[0] + np.random.default_rng(1).normal(0, 3, (GENE_COUNT, 1))
    table = table.iloc[(2 * study.mean(axis=1).to_numpy() + table.mean(axis=1)).argsort()]
    assert get_checks(ss.adapt(train_array_signature(), table, vouch=True))["ids"].outcome == "passed"
    assert_rejected("offset.* 1 row further", table.set_axis(np.roll(table.index, 1)).rename_axis("gene"), vouch=True)


@pytest.mark.parametrize(("platform", "size"), [("logs", 3), ("ratios", 8)])
def test_permuted_ids_are_rejected(platform, size):
    table, _ = simulate_measurements(platform, (size, size), 4)
    assert_rejected(
        "do not fit their ids", table.set_axis(np.random.default_rng(0).permutation(SYMBOLS)).rename_axis("gene")
    )


@pytest.mark.parametrize("seed", range(3))
def test_noise_is_rejected(seed):
    table, rng = simulate_measurements("logs", (3, 3), 5)[0], np.random.default_rng(seed)
    for values in (rng.normal(size=table.shape), rng.poisson(50, table.shape), rng.permuted(table, axis=0)):
        assert_rejected("noise", pd.DataFrame(values, table.index, table.columns))


def test_sign_inverted_values_are_rejected():
    parent, (table, _) = train_array_signature(max_genes=20), simulate_measurements("logs", (5, 5), 6)
    panel = table.loc[list(parent.symbols.values())]
    assert_rejected("seem to be sign-inverted", 25 - table)
    assert_rejected("seem to be sign-inverted", 12 - panel, parent, method="none")
    assert ss.adapt(parent, panel - 12, method="none").adaptation.calls_after == {"c0": 5, "c1": 5, "": 0}
    relative = panel.sub(panel.mean(axis=1), axis=0)
    assert_rejected("sign-inverted.*vouch=True", relative, parent, method="none")
    assert get_checks(ss.adapt(parent, relative, method="none", vouch=True))["sign"].outcome == "overridden"


def simulate_skewed_ratios(seed):
    """Return log ratios, whose gene means are unrelated between cohorts, and their sheet."""
    table, sheet = simulate_measurements("array", (15, 15), seed)
    rng = np.random.default_rng([seed, 1])
    table += np.random.default_rng(0).choice([-0.6, 0.6], (GENE_COUNT, 1)) * rng.exponential(size=table.shape)
    return table.sub(table.mean(axis=1) + rng.normal(0, 0.2, GENE_COUNT), axis=0), sheet


@pytest.mark.parametrize("seed", [2, 3, 4])
def test_inverted_ratios_are_rejected_by_skewness(seed):
    parent = ss.train(ss.open_study(*simulate_skewed_ratios(1)), "class", method="none", threshold=2)
    table, _ = simulate_skewed_ratios(seed)
    check = get_checks(ss.adapt(parent, table, method="none"))["sign"]
    assert check.outcome == "passed" and "skewed the same way" in check.finding
    assert_rejected("sign-inverted.*skewed the opposite way.*vouch=True", -table, parent, method="none")
    override = get_checks(ss.adapt(parent, -table, method="none", vouch=True))["sign"]
    assert (override.outcome, override.figure) == ("overridden", pytest.approx(-check.figure))
    # A file before format 3.0 has no skewness.
    old_parent = replace(parent, summary=replace(parent.summary, skewness=None))
    warnings = ss.adapt(old_parent, -table, method="none").warnings
    assert any(text.startswith("Not checked: the direction") and "older than 3.0" in text for text in warnings)


@pytest.mark.parametrize(
    ("z_score", "outcome"), [(-1.6, "refused"), (-1.4, "impossible"), (1.4, "impossible"), (1.6, "passed")]
)
def test_sign_of_few_samples_needs_stronger_evidence(z_score, outcome, monkeypatch):
    parent = ss.train(ss.open_study(*simulate_skewed_ratios(1)), "class", method="none", threshold=2)
    table = simulate_skewed_ratios(2)[0].iloc[:, ::3]
    monkeypatch.setattr(shared_genes, "_test_rank_correlation", lambda *_: z_score)
    if outcome == "refused":
        assert_rejected("sign-inverted", table, parent, method="none")
    else:
        assert get_checks(ss.adapt(parent, table, method="none"))["sign"].outcome == outcome


@pytest.mark.parametrize("sign", [1, -1])
def test_ratios_of_unconfirmed_sign_give_no_calls_without_labels_or_vouch(sign):
    parent = ss.train(ss.open_study(*simulate_skewed_ratios(1)), "class", method="none", threshold=2)
    table, sheet = simulate_measurements("ratios", (8, 8), 2)
    # Mirrored residuals make every gene's skewness nearly 0.
    class_means = table.T.groupby(sheet["class"].to_numpy()).transform("mean").T
    table = sign * table.join((2 * class_means - table).add_suffix("b")).set_axis(pd.Index(PROBES, name="gene"))
    sheet = pd.concat([sheet, sheet.assign(sample=sheet["sample"] + "b")])
    adapted = ss.adapt(parent, table, method="none")
    assert get_checks(adapted)["sign"].outcome == "impossible"
    for result in adapted.diagnose(table):
        assert result.call is None and result.scores and "do not confirm the sign" in result.note
    assert any(result.call for result in ss.adapt(parent, table, method="none", vouch=True).diagnose(table))
    if sign > 0:
        assert not ss.adapt(parent, ss.open_study(table, sheet), "class", method="none").withholding_reason


@pytest.mark.parametrize("seed", range(2, 8))
def test_ratios_are_accepted_if_study_has_no_skewness(seed):
    """The test's z-score would be noise, and would reject a third of such sites."""
    table, _ = simulate_measurements("ratios", (5, 5), seed)
    assert_rejected("does not say what its values are", table)  # With so few features, they may be ΔΔCt values.
    adapted = ss.adapt(train_array_signature(), ss.open_study(table, units="log"))
    assert get_checks(adapted)["sign"].outcome == "impossible" and not adapted.withholding_reason


def test_linear_values_with_method_none_are_rejected():
    assert_rejected("seem to be linear", np.exp2(simulate_measurements("logs", (5, 5), 6)[0]), method="none")


def test_z_score_ids_are_confirmed_by_coexpression():
    table, _ = simulate_measurements("logs", (10, 10), 6)
    z_scores = table.sub(table.mean(axis=1), axis=0).div(table.std(axis=1), axis=0)
    checks = get_checks(ss.adapt(train_array_signature(), z_scores, method="none"))
    assert (checks["ids"].outcome, checks["tissue"].outcome) == ("passed", "impossible")
    assert "rule's genes are correlated" in checks["ids"].finding


def test_other_tissue_on_same_probes_is_rejected_unless_vouched():
    table, _ = simulate_measurements("array", (5, 5), 7)
    same = ss.adapt(train_array_signature(), table)
    assert get_checks(same)["tissue"].outcome == "passed" and not any("tissue" in warning for warning in same.warnings)
    table.loc[table.mean(axis=1).nsmallest(12).index] += 8
    assert_rejected("another tissue.*vouch=True", table)
    assert get_checks(ss.adapt(train_array_signature(), table, vouch=True))["tissue"].outcome == "overridden"


def test_tissue_of_ratios_is_unverified():
    adapted = ss.adapt(train_array_signature(), simulate_measurements("ratios", (5, 5), 8)[0], method="none")
    assert any(warning.startswith("Not checked:") and "the tissue" in warning for warning in adapted.warnings)


def test_adapting_adapted_signature_names_parent():
    table, _ = simulate_measurements("logs", (5, 5), 9)
    assert_rejected(
        f"adapted already.*{train_array_signature().checksum[:12]}", table, ss.adapt(train_array_signature(), table)
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mix": {"c0": 0.5, "c7": 0.5}}, "cannot be used"),
        ({"mix": {"c0": -1, "c1": 2}}, "cannot be used"),
        ({"mix": {"c0": float("nan"), "c1": 1}}, "cannot be used"),
        ({"mix": "all"}, "a number for each class.*study"),
        ({"mix": {"c0": 0.3}}, "adds up to 0.3"),
        ({"mix": {"c0": 1}, "label": "class"}, "either `label` or `mix`"),
        ({"label": "class", "rename": {"c0": "healthy"}}, '"healthy".*rename='),
        ({"rename": {"c0": "c1"}}, "`label`"),
    ],
)
def test_invalid_mix_and_label_options(options, message):
    assert_rejected(message, ss.open_study(*simulate_measurements("logs", (5, 5), 10)), **options)


def test_advice_to_adapt_an_adapted_signature_refers_to_its_parent():
    table, _ = simulate_measurements("logs", (5, 5), 9)
    [result] = ss.adapt(train_array_signature(), table).diagnose(table.iloc[::2, :1])
    assert result.status == "incompatible" and "needs the one that it was made from" in result.note
