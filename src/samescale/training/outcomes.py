"""The supervision of training: classes, follow-up, patients and priors."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from samescale.errors import SheetError, StudyError
from samescale.messages import Option, format_count, format_list
from samescale.runtime.arrays import BoolArray, FloatArray, IntArray
from samescale.runtime.inputs.study import Study
from samescale.runtime.io.tables.cells import format_cell_value, normalize_text
from samescale.runtime.metadata.labels import read_groups, read_labels
from samescale.runtime.metadata.sheet import SampleSheet, find_column_index
from samescale.runtime.runner import Runner
from samescale.runtime.samples.replicates import compute_feature_subsample, find_replicates
from samescale.runtime.samples.store import SampleStore
from samescale.runtime.signature.checks import Check
from samescale.runtime.warning_log import warn
from samescale.stats.confounding import check_class_confounding, check_survival_confounding, find_batch_variables
from samescale.stats.survival import compute_log_rank_scores
from samescale.training.folds import count_groups_per_class

type Priors = str | Mapping[str, float] | Sequence[float] | None

MIN_CLASS_SIZE = 3


@dataclass(frozen=True, eq=False)
class Outcomes:
    """Each sample's class and patient, as codes, and for prognosis its follow-up.

    Folds are stratified by class. For prognosis the classes are therefore "censored" and "event".
    """

    samples: tuple[str, ...]
    class_names: tuple[str, ...]
    classes: IntArray
    groups: IntArray
    times: FloatArray | None = None
    event_indicators: BoolArray | None = None  # False where censored.
    fold_indices: IntArray | None = None  # For selecting the threshold, if the user gave them.
    warnings: tuple[str, ...] = ()  # Possible causes of optimistic held-out estimates. They name no sample.
    checks: tuple[Check, ...] = ()

    def subset(self, indices: Iterable[int]) -> Outcomes:
        rows = list(indices)
        samples = tuple(self.samples[row] for row in rows)
        columns = {name: column[rows] for name, column in vars(self).items() if isinstance(column, np.ndarray)}
        return replace(self, samples=samples, **columns)  # type: ignore[arg-type]

    def align_with_store(self, store: SampleStore, runner: Runner) -> Outcomes:
        """Drop the samples that `store` lacks, and group replicates, which would bias the accuracy optimistically."""
        names = store.names
        check_no_duplicates(store, names)
        stored_names = set(names)
        outcomes = self.subset(index for index, name in enumerate(self.samples) if name in stored_names)
        groups = outcomes.groups.copy()
        for a, b in store.find_duplicates(include_near_duplicates=True):
            warn(f"{names[a]} and {names[b]} are one scan but for a few cells. They are held out together.")
            groups[groups == groups[b]] = groups[a]
        outcomes = replace(outcomes, groups=groups)
        outcomes.check_class_sizes()
        return outcomes.merge_replicate_groups(find_replicates(compute_feature_subsample(store, runner), runner=runner))

    def merge_replicate_groups(self, replicate_codes: IntArray) -> Outcomes:
        """Merge each set of replicates into one group, unless a class would have under `MIN_CLASS_SIZE` groups."""
        groups, warnings = self.groups, []
        merged_sets: list[str] = []
        unmerged_sets: list[str] = []
        for code in np.flatnonzero(np.bincount(replicate_codes) > 1):
            members = np.flatnonzero(replicate_codes == code)
            merged = np.where(np.isin(groups, groups[members]), groups[members].min(), groups)
            if (merged == groups).all():
                continue
            can_merge = count_groups_per_class(self.classes, merged).min() >= MIN_CLASS_SIZE
            (merged_sets if can_merge else unmerged_sets).append(" + ".join(self.samples[index] for index in members))
            groups = merged if can_merge else groups
        if merged_sets:
            names = format_list(merged_sets)
            warn(f"These samples look like repeats of one patient, and are held out together: {names}.")
        if unmerged_sets:
            names = format_list(unmerged_sets)
            warn(f"These samples look like repeats of one patient, but too few others are left: {names}.")
            warnings.append(
                "Some of the study's samples are as alike as repeats of one patient, and it is too small to hold "
                "those out together. If they are repeats, the held-out figures are too high."
            )
        return replace(self, groups=groups, warnings=tuple(dict.fromkeys([*self.warnings, *warnings])))

    @property
    def log_rank_scores(self) -> FloatArray | None:
        """For prognosis, each sample's observed minus expected event count."""
        if self.times is None or self.event_indicators is None:
            return None
        return compute_log_rank_scores(self.times, self.event_indicators)

    def check_class_sizes(self) -> None:
        sizes = count_groups_per_class(self.classes, self.groups)
        sizes = np.pad(sizes, (0, len(self.class_names) - len(sizes)))  # The last classes may have no samples.
        if sizes.min() < MIN_CLASS_SIZE:
            unit = "group" if len(set(self.groups.tolist())) < len(self.groups) else "sample"
            counts = [f"{name}: {format_count(size, unit)}" for name, size in zip(self.class_names, sizes, strict=True)]
            raise StudyError(
                f"Every class needs at least {MIN_CLASS_SIZE} {unit}s, but there are {format_list(counts)}.",
                t"Merge or drop the small ones with {Option('rename')}, or add samples.",
            )


def check_no_duplicates(store: SampleStore, names: Sequence[str]) -> None:
    """Reject copies of a sample: one would be in the training set while the other is held out."""
    if pairs := store.find_duplicates():
        duplicates = format_list(f"{names[a]} = {names[b]}" for a, b in pairs)
        raise StudyError(f"Some samples are copies (duplicates): {duplicates}. Remove one of each.")


def read_class_outcomes(
    sheet: SampleSheet, label_column: str, group_column: str | None, label_mapping: Mapping[str, str] | None
) -> Outcomes:
    """Return the labelled samples, sorted by name so that the result is independent of the file order."""
    sheet = sheet.subset(sorted(sheet.samples))
    labels = read_labels(sheet, label_column, label_mapping, min_class_size=MIN_CLASS_SIZE)
    if len(labels.classes) < 2:
        raise SheetError(
            f"{sheet.name}: the column {label_column} has only the class {format_list(labels.classes)}, and a "
            "signature needs at least two.",
            t"Choose another {Option('label')}.",
        )
    groups = read_groups(sheet, group_column, labels.samples) if group_column else np.arange(len(labels.samples))
    outcomes = Outcomes(labels.samples, labels.classes, labels.class_indices, groups)
    outcomes.check_class_sizes()
    return outcomes


def check_confounding(
    study: Study,
    store: SampleStore,
    outcomes: Outcomes,
    outcome_column: str,
    vouch: bool,
    strata: IntArray | None = None,
) -> Outcomes:
    """Add a warning if `outcome_column` is confounded with a batch. If it is wholly, raise an error unless `vouch`.

    `strata` are cohorts that will be centred, so only confounding within them is tested.
    """
    columns = study.require_sheet().subset(outcomes.samples).columns
    batches = find_batch_variables(columns, [record.scan_date for record in store.records])
    times, has_event = outcomes.times, outcomes.event_indicators
    if times is not None and has_event is not None:
        check = check_survival_confounding(outcome_column, times, has_event, batches, outcomes.groups, strata)
    else:
        labels = [outcomes.class_names[index] for index in outcomes.classes]
        check = check_class_confounding(outcome_column, labels, batches, outcomes.groups, strata)
    checks = []
    for confounding in check.confounded:
        if confounding.is_complete:
            finding = f"{confounding.format_message()}, so a rule cannot tell the classes from the batches."
            if not vouch:
                raise StudyError(
                    finding,
                    "Add samples, so that some batch holds two classes.",
                    t"If each class has several batches, hold them out whole with {Option('group')}.",
                    t"If you know that the batches do not differ, add {Option('vouch', True)}.",
                )
            checks.append(Check("batch", "overridden", confounding.p_value, finding))
    return replace(outcomes, warnings=(*outcomes.warnings, *check.warning_messages), checks=tuple(checks))


def check_label_leakage(store: SampleStore, sheet: SampleSheet, label_column: str) -> None:
    """Reject a label that is also a feature, as when a table with samples in rows is its own sheet."""
    features = store.design.features
    # Normalizing the concatenated ids is much faster than normalizing each, and usually rules out a match.
    if normalize_text(label_column) not in normalize_text("\n".join(features)):
        return
    if (row := find_column_index(label_column, features)) is None:
        return
    cells = sheet.subset(store.names).get_column(label_column)
    pairs = {(cell, record.read().values[row]) for cell, record in zip(cells, store.records, strict=True)}
    if len(pairs) == len(set(cells)):
        raise StudyError(
            f"The label {label_column} is also a feature of the input, so the classifier would just "
            "read it. Take that column out of the matrix, or name it `class`."
        )


def resolve_class_priors(priors: Priors, class_names: Sequence[str], classes: IntArray) -> FloatArray:
    """Normalize `priors`: "equal" (the default), "study" for the class proportions, or a weight for each class."""
    weights: list[float] = []
    if priors is None or isinstance(priors, str):
        presets = {"equal": [1.0] * len(class_names), "study": np.bincount(classes).astype(float).tolist()}
        weights = presets.get((priors or "equal").lower(), [])
    elif isinstance(priors, Mapping):
        weight_by_class = {format_cell_value(name): weight for name, weight in priors.items()}
        if set(weight_by_class) == set(map(format_cell_value, class_names)):
            weights = [weight_by_class[format_cell_value(name)] for name in class_names]
    else:
        weights = list(priors)
    if len(weights) != len(class_names) or not all(0 < weight < np.inf for weight in weights):
        raise StudyError(
            f"The priors {priors} cannot be used. Give `equal`, `study`, or a positive weight for each of the "
            f"classes {format_list(class_names)}."
        )
    return np.array(weights) / sum(weights)
