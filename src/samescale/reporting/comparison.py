"""The view of a comparison of signatures."""

from collections import defaultdict
from statistics import median

from samescale.evaluation.comparison_result import CohortResult, Comparison, PairedTest
from samescale.messages import format_count, format_list
from samescale.plotting.result_types import list_roc_results
from samescale.runtime.report import formatting
from samescale.runtime.report.blocks import (
    Block,
    BlockQuote,
    Cell,
    Footnote,
    Paragraph,
    Plot,
    PlotGroup,
    Section,
    Table,
    TableRows,
    View,
)
from samescale.runtime.report.formatting import (
    MISSING_VALUE_TEXT,
    build_ratio_cell,
    format_ratio_with_interval,
    join_sentences,
)
from samescale.version import VERSION

_SIGNIFICANCE_LEVEL = 0.05
_METRIC_NAMES = {"auc": "AUC", "concordance": "concordance"}
_SCORE_DESCRIPTIONS = {
    "singscore": "singscore (Foroutan et al. 2018)",
    "ssgsea": "ssGSEA (Barbie et al. 2009)",
    "zscore": "the mean z-score within each cohort",
}
_REFERENCES = {
    "Barbie": "Barbie DA et al. (2009). Nature 462, 108–112.",
    "DeLong": "DeLong ER, DeLong DM, Clarke-Pearson DL (1988). Biometrics 44, 837–845.",
    "DerSimonian": "DerSimonian R, Laird N (1986). Controlled Clinical Trials 7, 177–188.",
    "Foroutan": "Foroutan M et al. (2018). BMC Bioinformatics 19, 404.",
    "Harrell": "Harrell FE et al. (1982). JAMA 247, 2543–2546.",
    "Hartung": "Hartung J, Knapp G (2001). Statistics in Medicine 20, 1771–1782.",
    "Holm": "Holm S (1979). Scandinavian Journal of Statistics 6, 65–70.",
}
_FEW_COHORTS_NOTE = Paragraph(
    "Two or three cohorts say little about how much cohorts vary, so a pooled interval is very wide if they differ at "
    "all. Each cohort's own interval then tells more."
)


def build_view(comparison: Comparison) -> View:
    methods_text = _format_methods(comparison)
    references = [reference for author, reference in _REFERENCES.items() if author in methods_text]
    forest = Plot("forest", "The first signature and the highest others. Lines are 95% intervals; guessing gives 0.5.")
    roc_plots = [Plot(f"roc-{cohort}") for cohort in list_roc_results(comparison)]
    roc_note = Footnote("The first signature, and the others with the highest pooled AUC. Legends give each AUC.")
    return View(
        report_type="Comparison report",
        title=f"{format_count(len(comparison.pooled), 'signature')} on {_describe_cohorts(comparison)}",
        conclusion=_build_conclusion(comparison),
        warnings=[*comparison.warnings, *_list_result_warnings(comparison)],
        logged_warnings=comparison.remarks,
        sections=[
            Section("Forest plot", [PlotGroup([forest]), *[_FEW_COHORTS_NOTE] * (len(comparison.cohorts) in (2, 3))]),
            *([Section("ROC curves", [PlotGroup(roc_plots), roc_note])] if roc_plots else []),
            _build_ranking_section(comparison),
            _build_cohort_section(comparison),
            *_build_exclusion_sections(comparison),
            Section("Methods, for a paper", [BlockQuote(methods_text, references)]),
        ],
    )


def _describe_cohorts(comparison: Comparison) -> str:
    sample_count = sum(cohort.samples for cohort in comparison.cohorts.values())
    return f"{format_count(len(comparison.cohorts), 'cohort')} ({format_count(sample_count, 'sample')})"


def _build_conclusion(comparison: Comparison) -> list[Paragraph]:
    best, baseline = comparison.rank_signatures()[0], comparison.pooled[comparison.baseline]
    metric = f"{'pooled ' * (len(comparison.cohorts) > 1)}{_METRIC_NAMES[comparison.metric]}"
    texts = {
        item.signature: f"{format_ratio_with_interval(item.estimate)} in {format_count(item.cohorts, 'cohort')}"
        for item in (best, baseline)
        if item.estimate is not None
    }
    if len(comparison.pooled) == 1:
        return [Paragraph(f"{texts[best.signature]}.", f"The {metric} of {best.signature}:")]
    text = f"It is {texts[best.signature]}. The highest of several estimates tends to be too high."
    paragraphs = [Paragraph(text, f"{best.signature} has the highest {metric}.")]
    if tests := {name: item.test for name, item in comparison.pooled.items() if item.test}:
        significant = {name: test for name, test in tests.items() if test.adjusted_p_value < _SIGNIFICANCE_LEVEL}
        better = [name for name, test in significant.items() if test.difference > 0]
        verdict = f"Better than {baseline.signature}: {format_list(better)}."
        text = (
            f"{baseline.signature} has {texts[baseline.signature]}. In paired tests with Holm's correction, "
            f"{len(better)} of {len(tests)} did better and {len(significant) - len(better)} did worse."
        )
        paragraphs.append(Paragraph(text, verdict if better else f"None is shown to beat {baseline.signature}."))
    return paragraphs


def _list_result_warnings(comparison: Comparison) -> list[str]:
    names_by_note = defaultdict(list)
    for result in comparison.results:
        if result.estimate is None:
            names_by_note[result.note].append(f"{result.signature} in {result.cohort}")
    return [f"No estimate for {format_list(names, 5)}. {note}" for note, names in names_by_note.items()]


def _group_by_signature(comparison: Comparison) -> dict[str, list[CohortResult]]:
    """Return each signature's results, by descending pooled estimate."""
    groups: dict[str, list[CohortResult]] = {item.signature: [] for item in comparison.rank_signatures()}
    for result in comparison.results:
        groups[result.signature].append(result)
    return groups


def _build_ranking_section(comparison: Comparison) -> Section:
    is_auc = comparison.metric == "auc"
    rows: TableRows = []
    for name, results in _group_by_signature(comparison).items():
        pooled = comparison.pooled[name]
        p_values = [item.random_p_value for item in results if item.random_p_value is not None]
        win_count = sum(p_value <= _SIGNIFICANCE_LEVEL for p_value in p_values)
        specificities = [value for item in results if (value := item.specificity_at_90_sensitivity) is not None]
        fractions = [median(specificities) if specificities else None] * is_auc + [pooled.heterogeneity]
        rows.append(
            [
                name,
                build_ratio_cell(pooled.estimate),
                *_build_test_cells(pooled.test),
                f"{win_count} of {len(p_values)}" if p_values else MISSING_VALUE_TEXT,
                *(MISSING_VALUE_TEXT if value is None else formatting.format_percent(value) for value in fractions),
                f"{results[0].genes:,}",
            ]
        )
    metric = _METRIC_NAMES[comparison.metric]
    column_names = ["Signature", f"Pooled {metric}", "Difference", "Holm", "Beats random", *["Specificity"] * is_auc]
    note = join_sentences(
        f"Parentheses hold 95% intervals. Difference: from {comparison.baseline}, on the samples that both scored.",
        "Beats random: the cohorts in which it beat 95% of random gene sets of its size.",
        "Specificity: at 90% sensitivity, the median over cohorts." * is_auc,
        "I²: the fraction of the variation between cohorts that chance does not explain.",
    )
    table = Table([*column_names, "I²", "Genes"], rows)
    return Section("All signatures", [table, Footnote(note)], show_in_terminal=True)


def _build_test_cells(test: PairedTest | None) -> list[str | Cell]:
    if test is None:
        return [MISSING_VALUE_TEXT] * 2
    value, low, high = (formatting.format_decimal(x, signed=True) for x in (test.difference, *test.difference.interval))
    return [Cell(value, f"{low} to {high}"), formatting.format_p_value(test.adjusted_p_value)]


def _build_cohort_section(comparison: Comparison) -> Section:
    cases_name = "Positive" if comparison.metric == "auc" else "Events"
    cohort_rows = [
        [name, item.method, f"{item.samples:,}", f"{item.cases:,}", f"{item.ranked_genes:,}"]
        for name, item in comparison.cohorts.items()
    ]
    groups = _group_by_signature(comparison)
    rows: TableRows = [[name, *(build_ratio_cell(item.estimate) for item in items)] for name, items in groups.items()]
    blocks: list[Block] = [
        Table(["Cohort", "Preprocessing", "Samples", cases_name, "Genes"], cohort_rows, text_column_count=2),
        Table(["Signature", *comparison.cohorts], rows),
    ]
    cohorts_by_note = defaultdict(list)
    for result in comparison.results:
        if result.note:
            cohorts_by_note[result.signature, result.note].append(result.cohort)
    blocks += [Footnote(f"{name} in {', '.join(names)}: {note}") for (name, note), names in cohorts_by_note.items()]
    return Section("Each cohort", blocks)


def _build_exclusion_sections(comparison: Comparison) -> list[Section]:
    reasons = {f"{item.cohort}, known to {item.signature}:": item.training_samples for item in comparison.results}
    reasons |= {f"{name}, as copies:": cohort.copies for name, cohort in comparison.cohorts.items()}
    blocks = [Paragraph(f"{', '.join(names)}.", reason) for reason, names in reasons.items() if names]
    return [Section("Samples left out", blocks)] if blocks else []


def _format_methods(comparison: Comparison) -> str:
    scorings, metric = {result.scoring for result in comparison.results}, _METRIC_NAMES[comparison.metric]
    score_name, is_pooled = _SCORE_DESCRIPTIONS[comparison.rule_type], len(comparison.cohorts) > 1
    methods = formatting.join_with_and(dict.fromkeys(f"“{cohort.method}”" for cohort in comparison.cohorts.values()))
    statistic_text = (
        f"The AUC for “{comparison.positive}” against all other samples in “{comparison.outcome}” was estimated with "
        "DeLong's 95% interval (DeLong et al. 1988), and specificity at the highest threshold with 90% sensitivity."
        if comparison.metric == "auc"
        else f"Concordance with the event “{comparison.outcome}” (Harrell et al. 1982) was estimated with an "
        "infinitesimal jackknife 95% interval."
    )
    sentences = {
        f"We compared {format_count(len(comparison.pooled), 'signature')} on {_describe_cohorts(comparison)}.": True,
        f"Gene sets were scored by {score_name}, as up genes minus down genes, after preprocessing each cohort by the "
        f"method {methods} and taking each gene's feature with the highest mean.": comparison.rule_type in scorings,
        "On its own platform, a stored signature scored each sample on its stored scale.": "stored scale" in scorings,
        "On another platform or scale, a stored signature scored each sample as adapted on the cohort's other "
        "samples, without labels.": "adapted" in scorings,
        "Samples on which a signature was trained were excluded from its estimates.": any(
            result.training_samples for result in comparison.results
        ),
        f"{statistic_text} No score was reversed to fit a cohort.": True,
        f"Samples with the same “{comparison.group}” counted as one patient in standard errors.": comparison.group,
        f"The logit of the {metric} was pooled with random effects (DerSimonian & Laird 1986), with the wider of "
        "their interval and that of Hartung & Knapp (2001).": is_pooled,
        f"Each signature was compared with {comparison.baseline} by a paired test on the samples that both scored"
        f"{', with differences averaged over cohorts by sample size' * is_pooled}, and p-values were corrected for "
        "the number of signatures (Holm 1979).": len(comparison.pooled) > 1,
        f"In each cohort, each signature was compared with {comparison.random_sets} random gene sets of its size, "
        f"scored by {comparison.rule_type} and taken in their better direction.": True,
        f"The analysis used samescale {VERSION}.": True,
    }
    return join_sentences(*(sentence for sentence, applies in sentences.items() if applies))
