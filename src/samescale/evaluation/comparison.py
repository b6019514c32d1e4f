"""Comparing signatures and gene sets on several cohorts."""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from samescale.errors import SheetError, StudyError
from samescale.evaluation.cohort_gene_sets import PARAMETERS, score_gene_sets
from samescale.evaluation.cohort_scores import CohortScorer, ScoringOptions
from samescale.evaluation.comparison_result import (
    TARGET_SENSITIVITY,
    CohortResult,
    CohortSummary,
    Comparison,
    PairedTest,
    PooledResult,
    Scores,
    SetSize,
)
from samescale.evaluation.overlap import find_duplicate_samples
from samescale.messages import Message, Option, format_count, format_list, format_quoted_list, join_messages
from samescale.runtime.annotation.annotation import Annotation, AnnotationInputs
from samescale.runtime.arrays import BoolArray, FloatArray
from samescale.runtime.fitting.methods import ReferenceGenes
from samescale.runtime.inputs.study import Inputs, Study
from samescale.runtime.metadata.follow_up import TimeColumns, read_follow_up
from samescale.runtime.metadata.labels import read_groups, read_labels
from samescale.runtime.rules.decision_rules import CutOffs
from samescale.runtime.rules.gene_set_scores import GENE_SET_METHODS
from samescale.runtime.runner import Resources
from samescale.runtime.samples.workspace import open_workspace
from samescale.runtime.settings import PathLike
from samescale.runtime.signature.file import load_signature
from samescale.runtime.signature.signature import Signature
from samescale.runtime.warning_log import collect_warnings, warn
from samescale.stats import discrimination
from samescale.stats.agreement import compute_roc_curve
from samescale.stats.discrimination import BinaryOutcome, Outcome, SurvivalOutcome
from samescale.training.importing.gene_sets import GeneSet, read_gene_sets
from samescale.training.multi_cohort.inputs import open_cohorts

type SignatureInput = Signature | PathLike
type _SampleOutcomes = dict[str, tuple[float, bool]]  # Each sample's time, if any, and whether it is a case.

_FILE_EXTENSIONS = re.compile(r"(?<=.)(\.[a-z]\w*)?(\.gz|\.bz2|\.xz)?$")


def compare(
    study: Inputs,
    label: str | None = None,
    *,
    samples: Any = None,
    signature: SignatureInput | Sequence[SignatureInput] | Mapping[str, SignatureInput] = (),
    gene_sets: Any = None,
    rule_type: str | None = None,
    positive: str | None = None,
    rename: Mapping[str, str] | None = None,
    group: str | None = None,
    time: TimeColumns | None = None,
    event: str | None = None,
    event_value: str | None = None,
    method: str | None = None,
    reference_genes: ReferenceGenes = None,
    annotation: AnnotationInputs = None,
    seed: int = 0,
    **resources: Unpack[Resources],
) -> Comparison:
    """Measure how well each signature and gene set orders the patients of each cohort, and test it against the first.

    Args:
        study: a cohort or a list of cohorts. `samples` has one sheet for all or one for each, unless they are studies.
        label, positive: the column of classes, and the class that a higher score should indicate.
        signature: one or several signatures or their files, or a mapping of names to them.
        gene_sets: a GMT file, or a table with the columns signature, symbol and perhaps direction.
        rule_type: the score of a gene set: "singscore" (the default), "ssgsea" or "zscore".
        rename, group, time, event, event_value: as for `validate`.
        method, reference_genes, annotation: how the cohorts are preprocessed, and their genes identified.
        seed: for the random gene sets.

    Example:
        cohorts = [samescale.open_study("north.tsv", "north.csv"), samescale.open_study("south.tsv", "south.csv")]
        samescale.compare(cohorts, "status", positive="TB", signature="tb.signature", gene_sets="published.gmt")
    """
    if bool(label) == bool(time) or bool(time) != bool(event) or (label and positive is None):
        raise StudyError(
            t"Give either {Option('label')} and {Option('positive')}, or {Option('time')} and {Option('event')}."
        )
    set_method = next((name for name in GENE_SET_METHODS if name == (rule_type or "singscore").lower()), None)
    if set_method is None:
        raise StudyError(t"{Option('rule_type')} must be one of {format_list(GENE_SET_METHODS)}, but is {rule_type!r}.")
    positive = None if positive is None else str(positive)
    sheets = samples if isinstance(samples, list | tuple) else [] if samples is None else [samples]
    studies = open_cohorts(study, sheets, scratch=resources.get("scratch"), workers=resources.get("workers"))
    cohorts = dict(zip(_make_names_unique(list(map(_get_cohort_name, studies))), studies, strict=True))
    with collect_warnings() as remarks:
        signatures, sets = _load_candidates(signature, gene_sets, positive)
        tables = Annotation.open(annotation, [file for item in studies for file in item.files])
    if time and event:
        outcomes = [read_follow_up(item.require_sheet(), time, event, event_value) for item in studies]
    else:
        outcomes = _read_cases(studies, label or "", positive, rename or {})

    options = ScoringOptions(set_method, method, reference_genes, positive, group, seed, tables, resources)
    summaries, results = {}, []
    tables.is_usage_check_deferred = True
    for (name, cohort), sample_outcomes in zip(cohorts.items(), outcomes, strict=True):
        with collect_warnings(cohort.remarks) as cohort_remarks, open_workspace(**resources) as workspace:
            scorer = CohortScorer.load(cohort, signatures.values(), options, workspace)
            summaries[name], cohort_results = _compare_in_cohort(name, scorer, signatures, sets, sample_outcomes)
        results += _adjust_tests(cohort_results)
        remarks += [Message(f"{name}: ", remark) for remark in cohort_remarks]
    tables.is_usage_check_deferred = False
    tables.check_all_tables_used()
    if all(result.estimate is None for result in results):
        raise StudyError(t"No signature can be measured in any cohort. {results[0].note}")
    by_signature = {name: [item for item in results if item.signature == name] for name in (*signatures, *sets)}
    pooled = _adjust_tests([_pool_results(name, items) for name, items in by_signature.items()])
    return Comparison(
        metric="auc" if label else "concordance",
        outcome=label or event or "",
        positive=positive,
        group=group,
        rule_type=set_method,
        random_sets=PARAMETERS.random_set_count,
        cohorts=summaries,
        pooled={item.signature: item for item in pooled},
        results=tuple(result for items in by_signature.values() for result in items),
        warnings=tuple(Message(f"{name}: ", text) for name, item in signatures.items() for text in item.warnings),
        remarks=tuple(remarks),
    )


def _get_cohort_name(study: Study) -> str:
    return _FILE_EXTENSIONS.sub("", study.input_names[0], 1) if len(study.input_names) == 1 else "cohort"


def _make_names_unique(names: Sequence[str]) -> list[str]:
    """Append its position, from 1, to each name that is repeated."""
    counts = Counter(names)
    return [f"{name} ({number})" if counts[name] > 1 else name for number, name in enumerate(names, 1)]


def _load_candidates(
    inputs: Any, gene_sets: Any, positive: str | None
) -> tuple[dict[str, Signature], dict[str, GeneSet]]:
    if isinstance(inputs, Mapping):
        names, items = list(inputs), list(inputs.values())
    else:
        items = [inputs] if isinstance(inputs, Signature | str | os.PathLike) else list(inputs or ())
        names = [
            item.name or item.provenance.label if isinstance(item, Signature) else Path(item).stem for item in items
        ]
    sets = [] if gene_sets is None else read_gene_sets(gene_sets)
    if not (items or sets):
        raise StudyError("There is nothing to compare.", t"Give {Option('signature')} or {Option('gene_sets')}.")
    names = _make_names_unique([*names, *(item.name for item in sets)])
    loaded = (item if isinstance(item, Signature) else load_signature(item) for item in items)
    signatures = dict(zip(names, loaded, strict=False))
    for name, signature in signatures.items():
        if positive not in signature.classes and not isinstance(signature.decision_rule, CutOffs):
            raise StudyError(
                f"The signature {name} has the classes {format_list(signature.classes)}, and no single score.",
                t"Set {Option('positive')} to one of them. {Option('rename')} maps a sheet's classes to them.",
            )
    if undirected := [f"{gene} in {item.name}" for item in sets for gene in item.undirected_genes]:
        warn(f"Left out genes without a direction from sets that have directions: {format_list(undirected)}.")
    return signatures, dict(zip(names[len(items) :], sets, strict=True))


def _read_cases(
    studies: Sequence[Study], label: str, positive: str | None, rename: Mapping[str, str]
) -> list[_SampleOutcomes]:
    """Every class other than `positive` is a control. A key of `rename` need occur in only one cohort."""
    sheets = [study.require_sheet() for study in studies]
    values = {cell for sheet in sheets for cell in sheet.get_column(label)}
    outcomes = []
    for sheet in sheets:
        foreign_values = values.difference(sheet.get_column(label))
        labels = read_labels(sheet, label, {old: new for old, new in rename.items() if str(old) not in foreign_values})
        if positive not in labels.classes or len(labels.classes) < 2:
            raise SheetError(
                f'Column "{label}" of {sheet.name} has {format_quoted_list(labels.classes)}, but each cohort needs '
                f'"{positive}" and another class.',
                t"Check {Option('positive')}, or map another spelling to it with {Option('rename')}.",
            )
        is_case = labels.class_indices == labels.classes.index(positive)
        outcomes.append({name: (np.nan, case) for name, case in zip(labels.samples, is_case.tolist(), strict=True)})
    return outcomes


def _compare_in_cohort(
    cohort_name: str,
    scorer: CohortScorer,
    signatures: Mapping[str, Signature],
    gene_sets: Mapping[str, GeneSet],
    sample_outcomes: _SampleOutcomes,
) -> tuple[CohortSummary, list[CohortResult]]:
    study, samples, group = scorer.study, scorer.store.names, scorer.options.group
    patient_codes = read_groups(study.require_sheet(), group, study.samples).tolist() if group else []
    patient_by_sample = dict(zip(study.samples, patient_codes, strict=False))
    fingerprints = {record.name: record.fingerprints for record in scorer.store.records}
    copies = find_duplicate_samples(fingerprints, [name for name in samples if name not in sample_outcomes])
    is_known = np.array([name in sample_outcomes and name not in copies for name in samples])
    times, cases = np.array([sample_outcomes.get(name, (np.nan, False)) for name in samples], float).T
    codes = np.array([patient_by_sample.get(name, index) for index, name in enumerate(samples)])
    outcome = BinaryOutcome(cases > 0, codes) if np.isnan(times).all() else SurvivalOutcome(cases > 0, codes, times)

    scores = [scorer.score_signature(signature, patient_by_sample) for signature in signatures.values()]
    set_scores, random_scores, gene_count = score_gene_sets(
        scorer, [*gene_sets.values()], [item.size for item in scores]
    )
    scores = [replace(item, values=np.where(is_known, item.values, np.nan)) for item in (*scores, *set_scores)]
    cohort = _ScoredCohort(cohort_name, samples, is_known, outcome, scores[0])
    task = partial(_measure_candidate, cohort, random_scores)
    candidates = list(zip((*signatures, *gene_sets), scores, strict=True))
    results = list(scorer.workspace.runner.map(task, candidates, chunk_size=4))
    sizes = int(is_known.sum()), int(outcome.is_case[is_known].sum())
    return CohortSummary(*sizes, scorer.method_name, gene_count, copies), results


@dataclass(frozen=True, eq=False)
class _ScoredCohort:
    name: str
    samples: Sequence[str]
    is_known: BoolArray  # The samples that have an outcome and are no duplicates.
    outcome: Outcome
    baseline: Scores

    def measure_scores(self, signature_name: str, scores: Scores, random_scores: FloatArray | None) -> CohortResult:
        mask, notes = ~np.isnan(scores.values), list(scores.notes)
        outcome, values = self.outcome.subset(mask), scores.values[mask]
        is_expected = self.is_known & ~np.isin(self.samples, scores.training_samples)
        if (unscored_count := int((is_expected & ~mask).sum())) and (mask.any() or not notes):
            notes.append(f"No score for {format_count(unscored_count, 'sample')}.")
        pair_count, metrics = outcome.count_pairs(), dict[str, Any]()
        if pair_count:
            metrics["estimate"] = estimate = outcome.estimate_statistic(values)
            if (estimate.standard_error or 0) < discrimination.MIN_STANDARD_ERROR:
                notes.append("Its standard error is 0, so the interval is too narrow.")
            metrics |= _measure_roc_curve(outcome, values) | _compare_with_random(
                outcome, estimate, random_scores, mask
            )
        elif mask.any():
            notes.append("It needs two positive and two other samples, or two events.")
        return CohortResult(
            signature=signature_name,
            cohort=self.name,
            scoring=scores.scoring,
            genes=scores.gene_count,
            matched_genes=scores.matched_gene_count,
            samples=len(values),
            cases=int(outcome.is_case.sum()),
            comparable_pairs=pair_count,
            training_samples=scores.training_samples,
            note=join_messages(" ", notes),
            scores=dict(zip(np.array(self.samples)[mask].tolist(), values.tolist(), strict=True)),
            test=self._test_against_baseline(scores),
            **metrics,
        )

    def _test_against_baseline(self, scores: Scores) -> PairedTest | None:
        mask = ~np.isnan(scores.values + self.baseline.values)
        if scores is self.baseline or not (outcome := self.outcome.subset(mask)).count_pairs():
            return None
        difference = outcome.estimate_difference(scores.values[mask], self.baseline.values[mask])
        return PairedTest(int(mask.sum()), difference, discrimination.compute_wald_p_value(difference))


def _measure_candidate(
    cohort: _ScoredCohort, random_scores: Mapping[SetSize, FloatArray], candidate: tuple[str, Scores]
) -> CohortResult:
    name, scores = candidate
    return cohort.measure_scores(name, scores, random_scores.get(scores.size))


def _measure_roc_curve(outcome: Outcome, values: FloatArray) -> dict[str, Any]:
    if not isinstance(outcome, BinaryOutcome):
        return {}
    curve = compute_roc_curve(np.unique(-values, return_inverse=True)[1], outcome.is_case, np.ones(len(values)))
    specificity = 1 - float(curve[curve[:, 1] >= TARGET_SENSITIVITY, 0].min())
    return {"roc": tuple(map(tuple, curve.tolist())), "specificity_at_90_sensitivity": specificity}


def _compare_with_random(
    outcome: Outcome, estimate: float, random_scores: FloatArray | None, mask: BoolArray
) -> dict[str, Any]:
    """A random set has no known direction, so each is taken in its better one."""
    if random_scores is None:
        return {}
    random_scores = random_scores if mask.all() else random_scores.compress(mask, 1)
    if not (is_complete := ~np.isnan(random_scores).any(1)).any():
        return {}
    statistics = 0.5 + np.abs(outcome.compute_statistics(random_scores[is_complete]) - 0.5)
    p_value = (1 + int((statistics >= estimate - discrimination.MIN_STANDARD_ERROR).sum())) / (1 + len(statistics))
    return {"random_median": float(np.median(statistics)), "random_p_value": p_value}


def _pool_results(name: str, results: Sequence[CohortResult]) -> PooledResult:
    estimates = [result.estimate for result in results if result.estimate is not None]
    pair_counts = [result.comparable_pairs for result in results if result.estimate is not None]
    estimate, heterogeneity = discrimination.pool_statistics(estimates, pair_counts) if estimates else (None, None)
    test = None
    if tests := [result.test for result in results if result.test]:
        sample_counts = [item.samples for item in tests]
        difference = discrimination.average_differences([item.difference for item in tests], sample_counts)
        test = PairedTest(sum(sample_counts), difference, discrimination.compute_wald_p_value(difference))
    return PooledResult(name, len(estimates), estimate, heterogeneity, test)


def _adjust_tests[ResultT: (CohortResult, PooledResult)](results: Sequence[ResultT]) -> list[ResultT]:
    adjusted = iter(discrimination.adjust_p_values([result.test.p_value for result in results if result.test]))
    return [
        replace(result, test=replace(result.test, adjusted_p_value=next(adjusted))) if result.test else result
        for result in results
    ]
