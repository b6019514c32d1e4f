"""Building cohorts with the same features from several studies, or from the batches of one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations

import numpy as np

from samescale.errors import SheetError, StudyError
from samescale.messages import Option, format_count, format_list
from samescale.runtime.adaptation.gene_matching import FeaturePairs
from samescale.runtime.annotation.gene_info import GENE_INFO_HINT
from samescale.runtime.arrays import BoolArray, FloatArray, IntArray
from samescale.runtime.block_matrix import BlockMatrix
from samescale.runtime.fitting.base import ScaleMethod
from samescale.runtime.fitting.panels import check_global_scale
from samescale.runtime.inputs.loading import load_store
from samescale.runtime.inputs.study import Study
from samescale.runtime.inputs.units import check_same_direction, is_reversed
from samescale.runtime.io.tables.cells import is_missing
from samescale.runtime.metadata.labels import read_groups
from samescale.runtime.metadata.sheet import SampleSheet
from samescale.runtime.runner import Runner
from samescale.runtime.samples.privacy import find_publishable_features
from samescale.runtime.samples.sample import Sample
from samescale.runtime.samples.store import SampleStore
from samescale.runtime.samples.workspace import Workspace
from samescale.runtime.scales.base import Scale
from samescale.runtime.signature.checks import Check
from samescale.runtime.warning_log import add_remark, suppress_warnings, warn
from samescale.training.cross_validation import TrainingContext
from samescale.training.moments import compute_overall_moments
from samescale.training.multi_cohort.centering import Cohort, PooledExpression, pool_cohorts
from samescale.training.outcomes import Outcomes, check_confounding, check_label_leakage, check_no_duplicates
from samescale.training.trainer import compute_usable_feature_mask

MIN_COHORT_SIZE = 6  # Fewer samples give no reliable estimate of a cohort's location.
_MIN_SHARED_FEATURES = 5


@dataclass(frozen=True, eq=False)
class MultiCohortData:
    """The signature gets the scale of `stores[0]`: the first study's, or that of all batches together."""

    stores: list[SampleStore]  # One for each study.
    scale: Scale
    expression: BlockMatrix  # Of `stores[0]`.
    cohorts: list[Cohort]
    outcomes: Outcomes
    usable_mask: BoolArray
    has_common_scale: bool

    def centre_cohorts(self, cohorts: Sequence[Cohort], runner: Runner) -> tuple[PooledExpression, BoolArray]:
        classes = self.outcomes.classes if self.outcomes.times is None else np.zeros_like(self.outcomes.classes)
        return pool_cohorts(cohorts, self.usable_mask, classes, runner, has_common_scale=self.has_common_scale)


def build_cohorts_from_batches(
    method: ScaleMethod, store: SampleStore, outcomes: Outcomes, sheet: SampleSheet, column: str, workspace: Workspace
) -> MultiCohortData:
    cells = sheet.subset(outcomes.samples).get_column(column)
    if unassigned := [sample for sample, cell in zip(outcomes.samples, cells, strict=True) if is_missing(cell)]:
        raise SheetError(
            f'Column "{column}" of {sheet.name} gives no batch for {format_list(unassigned)}. '
            "Fill it in, or remove their rows."
        )
    batch_codes = read_groups(sheet, column, outcomes.samples)
    names = dict(zip(batch_codes.tolist(), cells, strict=True))
    if len(names) < 2:
        raise StudyError(f'All samples are of one batch in the column "{column}".', t"Omit {Option('batch')}.")
    indices_by_cohort = {names[code]: np.flatnonzero(batch_codes == code) for code in sorted(names)}
    if singletons := [name for name, indices in indices_by_cohort.items() if len(indices) < 2]:
        raise StudyError(
            f'The batch {format_list(singletons)} of "{column}" has one sample, so it cannot be centred. '
            "Merge or drop it."
        )
    _check_class_overlap(indices_by_cohort, outcomes)
    scale, expression = method.fit(store, workspace, store.design.full_selection)
    cohorts = [Cohort(name, expression.select_columns(indices), indices) for name, indices in indices_by_cohort.items()]
    is_publishable = find_publishable_features(store, outcomes.classes, workspace.runner)
    usable_mask = compute_usable_feature_mask(store.design) & is_publishable
    return MultiCohortData([store], scale, expression, cohorts, outcomes, usable_mask, has_common_scale=True)


def _concatenate_sheets(studies: Sequence[Study], columns: Sequence[str], group_column: str | None) -> SampleSheet:
    """Return one sheet for all `studies`. Sample names are qualified by cohort, so they cannot collide."""
    sheets = {_format_cohort_name(index): study.require_sheet() for index, study in enumerate(studies)}
    samples = tuple(f"{sample} of {name}" for name, sheet in sheets.items() for sample in sheet.samples)
    cells = {name: tuple(cell for sheet in sheets.values() for cell in sheet.get_column(name)) for name in columns}
    if group_column:
        ids_by_cohort = {name: sheet.get_column(group_column) for name, sheet in sheets.items()}
        cells[group_column] = _merge_patient_ids(ids_by_cohort, group_column)
    return SampleSheet(" and ".join(dict.fromkeys(sheet.name for sheet in sheets.values())), samples, cells)


def _merge_patient_ids(cells_by_cohort: Mapping[str, Sequence[str]], column: str) -> tuple[str, ...]:
    """Concatenate patient ids. If most of a cohort's ids recur in another, treat all ids as local to their cohort."""
    ids = [{cell for cell in cells if not is_missing(cell)} for cells in cells_by_cohort.values()]
    if all(2 * len(first & second) <= min(len(first), len(second)) for first, second in combinations(ids, 2)):
        return tuple(cell for cells in cells_by_cohort.values() for cell in cells)
    warn(f'Most ids in the column "{column}" recur in another cohort. They are taken to be different patients.')
    named_cells = ((name, cell) for name, cells in cells_by_cohort.items() for cell in cells)
    return tuple("" if is_missing(cell) else f"{cell} of {name}" for name, cell in named_cells)


def build_cohorts_from_studies(
    studies: Sequence[Study], methods: Sequence[ScaleMethod], context: TrainingContext
) -> MultiCohortData:
    """Fit a scale to each study, and align its features with the first study's."""
    task, workspace, group_column = context.task, context.workspace, context.group_column
    outcomes = task.read_outcomes(_concatenate_sheets(studies, task.outcome_columns, group_column), group_column)
    task.create_trainer(outcomes)  # Validates the options before the samples are loaded.
    index_by_sample = {sample: index for index, sample in enumerate(outcomes.samples)}
    stores, indices_by_cohort, warnings = [], {}, list(outcomes.warnings)
    checks: list[Check] = []
    for index, (study, method) in enumerate(zip(studies, methods, strict=True)):
        name = _format_cohort_name(index)
        samples = sorted(sample for sample in study.samples if f"{sample} of {name}" in index_by_sample)
        if len(samples) < MIN_COHORT_SIZE:
            raise StudyError(
                f"A cohort needs at least {MIN_COHORT_SIZE} samples with an outcome, but {name} has {len(samples)}."
            )
        subset, mismatches = study.subset(samples), method.needs_mismatches
        store = load_store(subset, workspace, mismatches=mismatches, fingerprints=True, allow_caching=False)
        method.check_study(store, workspace.runner)
        stores.append(store)
        indices_by_cohort[name] = np.array([index_by_sample[f"{sample} of {name}"] for sample in store.names])
        study_outcomes = replace(outcomes.subset(indices_by_cohort[name]), samples=store.names, warnings=())
        for column in task.outcome_columns:
            check_label_leakage(store, study.require_sheet(), column)
        check_global_scale(method, store, study_outcomes.classes, workspace.runner, study_outcomes.log_rank_scores)
        study_outcomes = check_confounding(study, store, study_outcomes, task.outcome_columns[0], context.vouch)
        warnings += [f"{name.capitalize()}: {text}" for text in study_outcomes.warnings]
        checks += study_outcomes.checks
    check_same_direction(
        *(is_reversed(method.name, store.design) for method, store in zip(methods, stores, strict=True))
    )
    design, order = stores[0].design, np.concatenate(list(indices_by_cohort.values()))
    outcomes = task.align_studies(outcomes, indices_by_cohort.values())
    outcomes_in_order = replace(outcomes.subset(order), warnings=tuple(warnings), checks=tuple(checks))
    records = tuple(record for store in stores for record in store.records)
    check_no_duplicates(SampleStore(design, records), outcomes_in_order.samples)
    _check_class_overlap(indices_by_cohort, outcomes)

    scale, expression = methods[0].fit(stores[0], workspace, design.full_selection)
    cohorts = [Cohort(_format_cohort_name(0), expression, np.arange(len(stores[0])))]
    usable_mask = compute_usable_feature_mask(design)
    for name, store, method in list(zip(indices_by_cohort, stores, methods, strict=True))[1:]:
        aligned, is_matched = _align_expression(design.features, name, store, method, context)
        cohorts.append(Cohort(name, aligned, cohorts[-1].sample_indices[-1] + 1 + np.arange(len(store))))
        usable_mask = usable_mask & is_matched
        if usable_mask.sum() < _MIN_SHARED_FEATURES:
            raise StudyError(
                f"With {name}, the cohorts share {format_count(int(usable_mask.sum()), 'usable feature')}. "
                f"The first has ids like {format_list(design.features, 3)}, "
                f"and {name} like {format_list(store.design.features, 3)}.",
                t"Give a table of gene symbols for each with {Option('annotation')}.",
                GENE_INFO_HINT,
            )
    outcomes_in_order.check_class_sizes()
    return MultiCohortData(stores, scale, expression, cohorts, outcomes_in_order, usable_mask, has_common_scale=False)


def _format_cohort_name(index: int) -> str:
    return f"cohort {index + 1}"


def _align_expression(
    features: Sequence[str], cohort_name: str, store: SampleStore, method: ScaleMethod, context: TrainingContext
) -> tuple[BlockMatrix, BoolArray]:
    """Return the expression in `store` of the genes of `features`, and the mask of those that it measures.

    Of several features for one gene, select the one with the highest mean; on a tie, the first.
    """
    workspace, usable_mask = context.workspace, compute_usable_feature_mask(store.design)
    with workspace.open_temporary() as temporary:
        scale, expression = method.fit(store, temporary, store.design.full_selection)
        moments = compute_overall_moments(expression, usable_mask, len(store), workspace.runner)
    with suppress_warnings():
        matches = context.annotation.match(features, {}, store.design.features)
    pairs = FeaturePairs.from_matches(np.arange(len(features)), matches)
    pairs = pairs.subset(np.isin(pairs.target_indices, moments.feature_indices))
    means = moments.center[np.searchsorted(moments.feature_indices, pairs.target_indices)]
    pairs = pairs.subset(pairs.find_best_pair_indices(means))
    if missing_count := len(features) - len(pairs.source_indices):
        add_remark(
            f"{missing_count:,} of the first cohort's {len(features):,} features have no match in {cohort_name}."
        )
    task = partial(_align_sample, scale, pairs, len(features))
    aligned = workspace.build_sample_matrix(task, store, len(features), f"Joining {cohort_name}")
    return aligned, np.isin(np.arange(len(features)), pairs.source_indices)


def _align_sample(scale: Scale, pairs: FeaturePairs, feature_count: int, sample: Sample) -> FloatArray:
    values = np.full(feature_count, np.nan)
    values[pairs.source_indices] = scale.apply(sample, skip_checks=True).values[pairs.target_indices]
    return values


def _check_class_overlap(indices_by_cohort: Mapping[str, IntArray], outcomes: Outcomes) -> None:
    """Require each class in two cohorts, and with another class in one, so that its effect is identifiable."""
    if outcomes.times is not None:
        return
    classes_by_cohort = {name: set(outcomes.classes[indices].tolist()) for name, indices in indices_by_cohort.items()}
    for index, label in enumerate(outcomes.class_names):
        cohort_names = [name for name, classes in classes_by_cohort.items() if index in classes]
        if len(cohort_names) < 2:
            raise StudyError(
                f"The class {label} lies in only one cohort, {format_list(cohort_names)}, so it is confounded with "
                "that cohort. Add a cohort that has it.",
                t"Or drop it with {Option('rename', {label: ''})}.",
            )
        if all(len(classes_by_cohort[name]) == 1 for name in cohort_names):
            raise StudyError(
                f"No cohort holds the class {label} together with another, so it is confounded with the cohorts. "
                "Add a cohort that has several classes."
            )
