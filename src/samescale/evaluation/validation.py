"""Validating a signature on another cohort: its classes, its survival, or only its compatibility."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence, Sized
from dataclasses import dataclass
from functools import partial
from typing import Any, Unpack

from samescale.errors import SheetError, StudyError
from samescale.evaluation.adaptation_hints import (
    ADAPT_OPTION,
    ADAPT_OPTION_HINT,
    replace_adapt_hints,
    suggest_adapt_option,
)
from samescale.evaluation.adjustment import (
    REMOVE_COVARIATE_HINT,
    AdjustedLogisticModel,
    fit_adjusted_logistic_model,
    read_covariate,
)
from samescale.evaluation.overlap import find_duplicate_samples, find_rank_matches, find_training_overlap
from samescale.evaluation.performance import (
    CohortCompatibility,
    Performance,
    compare_cohorts,
    compute_one_vs_rest_scores,
    measure_performance,
)
from samescale.evaluation.prognosis import Prognosis, SurvivalCohort
from samescale.evaluation.result import SerializableResult
from samescale.messages import Message, Option, format_count, format_list, join_messages
from samescale.runtime.adaptation.held_out import diagnose_with_adaptation
from samescale.runtime.annotation.annotation import Annotation, AnnotationInputs
from samescale.runtime.estimates import to_json_value
from samescale.runtime.fitting.methods import ReferenceGenes
from samescale.runtime.inputs.exclusions import count_exclusions
from samescale.runtime.inputs.study import Inputs, Study, to_study
from samescale.runtime.io.tables.cells import normalize_text
from samescale.runtime.io.tables.writer import Row
from samescale.runtime.metadata.follow_up import (
    TimeColumns,
    check_cohort_follow_up,
    format_time_columns,
    list_time_columns,
    read_follow_up,
)
from samescale.runtime.metadata.labels import read_groups, read_labels
from samescale.runtime.metadata.sheet import SampleSheet
from samescale.runtime.runner import Resources
from samescale.runtime.samples.design import Design
from samescale.runtime.settings import PathLike
from samescale.runtime.signature.checks import Check
from samescale.runtime.signature.diagnoses import Diagnoses
from samescale.runtime.signature.file import load_signature
from samescale.runtime.signature.predictor import Diagnosis
from samescale.runtime.signature.signature import TRANSFER_HINT, Signature
from samescale.runtime.signature.study_diagnosis import diagnose_study
from samescale.runtime.transfer.predictor import diagnose_transferred
from samescale.runtime.warning_log import collect_warnings, warn
from samescale.stats.survival import SurvivalComparison, compare_survival

INCOMPATIBLE_WARNING_FRACTION = 0.2


@dataclass(frozen=True, repr=False, kw_only=True)
class Validation(SerializableResult):
    """Its table form is the diagnoses, with each sample's label."""

    diagnoses: Diagnoses  # Without the excluded samples.
    adapted: bool  # Each sample was diagnosed by the signature as adapted, without labels, on the cohort's others.
    transferred: bool  # Each sample was transferred on its own.
    training_samples: tuple[str, ...]  # Excluded: they or their patients were used to fit the signature.
    copies: tuple[str, ...]  # Excluded: duplicates of an earlier sample.
    label: str | None  # The sheet's columns.
    group: str | None
    labels: dict[str, str]
    without_label: tuple[str, ...]  # Diagnosed, but not in `performance`.
    without_follow_up: tuple[str, ...]  # Diagnosed, but not in `survival` or `prognosis`.
    exclusions: dict[str, int]  # The count of all of those samples and of the unselected ones, by reason.
    assessable: bool  # False if most samples were refused, so that the metrics do not describe the signature.
    performance: Performance | None  # The metrics for classes, if there is a label.
    logistic: AdjustedLogisticModel | None  # With a label and known markers.
    survival: SurvivalComparison | None  # Survival by call, if there is follow-up.
    prognosis: Prognosis | None  # The concordance and the Cox models, if there is follow-up.
    cohorts: dict[str, CohortCompatibility]  # By value of the `cohort` column.
    remarks: tuple[str, ...]  # Warnings, such as excluded samples.

    def rows(self) -> list[Row]:
        return self._add_labels(self.diagnoses.rows())

    def _add_labels(self, rows: list[Row]) -> list[Row]:
        return [{"sample": None, "label": self.labels.get(str(row["sample"]))} | row for row in rows]

    def to_dict(self) -> dict[str, Any]:
        signature = self.diagnoses.signature
        summary = {
            "signature": signature.checksum,
            "classes": signature.classes,
            "samples": len(self.diagnoses),
            "calls": sum(bool(result.call) for result in self.diagnoses),
            "statuses": dict(Counter(result.status for result in self.diagnoses)),
            "signature_warnings": self.diagnoses.warnings,
        }
        details = {key: value for key, value in vars(self).items() if key not in ("diagnoses", "labels")}
        return to_json_value({**summary, **details, "diagnoses": self._add_labels(self.diagnoses.to_records())})

    def __repr__(self) -> str:
        parts = [f"{sum(bool(result.call) for result in self.diagnoses)} with a call"]
        if not self.assessable:
            parts.append("not assessable")
        elif self.performance:
            parts.append(f"{self.performance.metric_name} {self.performance.balanced_accuracy.format_with_interval()}")
        if self.assessable and self.prognosis and self.prognosis.concordance is not None:
            parts.append(f"concordance {self.prognosis.concordance:.2f}")
        if self.assessable and self.survival and self.survival.p_value is not None:
            parts.append(f"log-rank p = {self.survival.p_value:.2g}")
        suffix = ", adapted without labels" if self.adapted else ", transferred" if self.transferred else ""
        return f"<Validation on {format_count(len(self.diagnoses), 'sample')}{suffix}: {', '.join(parts)}>"


def validate(
    signature: Signature | PathLike,
    study: Inputs,
    label: str | None = None,
    *,
    positive: str | None = None,
    rename: Mapping[str, str] | None = None,
    group: str | None = None,
    time: TimeColumns | None = None,
    event: str | None = None,
    event_value: str | None = None,
    time_unit: str | None = None,
    adjust: str | Sequence[str] | None = None,
    cohort: str | None = None,
    adapt: bool = False,
    transfer: bool = False,
    annotation: AnnotationInputs = None,
    method: str | None = None,
    reference_genes: ReferenceGenes = None,
    vouch: bool = False,
    **resources: Unpack[Resources],
) -> Validation:
    """Diagnose a `Study` with a sample sheet, and compare with what the sheet knows.

    Args:
        label: the column of true classes. `rename` maps them to the signature's.
        positive: the positive class for sensitivity and specificity; by default the signature's.
        group: a column of patients, whom the intervals then count.
        time, event: the columns of follow-up. An event is 1, or else `event_value`. Of several `time` columns, each
            sample takes the first that is filled.
        time_unit: with `cohort`, the unit of all cohorts' times, unless the column's name states it.
        adjust: columns of known markers, numbers or categories, to which the signature should add in a logistic
            model of the positive class, or in a Cox model.
        cohort: a column by which to compare compatibility.
        adapt: diagnose each sample by the signature as adapted, without labels, on the cohort's other samples.
        transfer: instead, diagnose each sample on its own, as `Signature.diagnose` does with this option.
        annotation: for either of these, tables of gene symbols.
        method, reference_genes, vouch: for adapting, as for `adapt`.

    Example:
        cohort = samescale.open_study("cohort.tsv", "cohort.csv")
        samescale.validate("subtype.signature", cohort, "subtype", adapt=True).performance.balanced_accuracy
    """
    if not isinstance(signature, Signature):
        signature = load_signature(signature)
    adjust = list(dict.fromkeys([adjust] if isinstance(adjust, str) else adjust or ()))
    _check_outcome_options(label, time, event, adjust, cohort)
    if adapt and transfer:
        raise StudyError(t"Give either {ADAPT_OPTION} or {Option('transfer', True)}.")
    if positive is not None and positive not in signature.classes:
        hint = t"Set {Option('positive')} to one of: {format_list(signature.classes)}."
        raise StudyError(f"The signature has no class {positive}.", hint)
    study_opener = partial(to_study, study, scratch=resources.get("scratch"), workers=resources.get("workers"))
    study = open_validation_cohort(study_opener, signature, adapt or transfer)
    sheet, classes = study.require_sheet(), signature.classes

    with collect_warnings(study.remarks) as warnings:
        labels = _read_true_classes(classes, sheet, label, rename) if label else {}
        if not label and (positive or rename):
            warn(t"Without {Option('label')}, {Option('positive')} and {Option('rename')} are ignored.")
        follow_up = read_follow_up(sheet, time, event, event_value) if time and event else {}
        if time and event and cohort:
            check_cohort_follow_up(sheet.split_by_column(cohort), time, event, event_value, time_unit)
        covariates = [read_covariate(sheet, column) for column in adjust]
        cohort_by_sample = dict(zip(sheet.samples, sheet.get_column(cohort), strict=True)) if cohort else {}
        patient_codes = read_groups(sheet, group, sheet.samples).tolist() if group else []
        patient_by_sample = dict(zip(sheet.samples, patient_codes, strict=False))

        annotation_tables = None
        checks: tuple[Check, ...] = ()
        if adapt or transfer:
            annotation_tables = Annotation.open(annotation, search_paths=study.files)
            study = study.with_annotation(annotation_tables)
        if adapt:
            diagnosed, checks = diagnose_with_adaptation(
                signature,
                study,
                group_column=group,
                annotation=annotation_tables,
                method=method,
                reference_genes=reference_genes,
                override_similarity_check=vouch,
                **resources,
            )
        else:
            has_annotation = len(annotation) if isinstance(annotation, Sized) else annotation  # bool(DataFrame) raises.
            given = {
                "annotation": has_annotation and not transfer,
                "method": method,
                "reference_genes": reference_genes,
                "vouch": vouch,
            }
            if ignored := [Message(Option(name)) for name, value in given.items() if value]:
                warn(t"Without {ADAPT_OPTION}, these options are ignored: {join_messages(', ', ignored)}.")
            if transfer:
                diagnosed = diagnose_transferred(signature, study, annotation_tables, **resources)
            else:
                with suggest_adapt_option():
                    diagnosed = diagnose_study(signature, study, **resources)
        fingerprints = {result.sample: hashes for result, hashes in diagnosed}
        rank_matches = find_rank_matches(signature, study, annotation_tables, resources)
        training_samples = find_training_overlap(signature, rank_matches, fingerprints, patient_by_sample)
        duplicates = find_duplicate_samples(fingerprints, training_samples)
        excluded = {*training_samples, *duplicates}
        results = [replace_adapt_hints(item, is_adapted=adapt) for item, _ in diagnosed if item.sample not in excluded]
        incompatible_count = sum(result.status == "incompatible" for result in results)
        if not adapt and incompatible_count >= INCOMPATIBLE_WARNING_FRACTION * len(results):
            counts = f"{incompatible_count} of {format_count(len(results), 'sample')}"
            transfer_hints = [] if transfer or signature.find_transfer_obstacle() else [TRANSFER_HINT]
            warn(f"{counts} are incompatible with the signature.", ADAPT_OPTION_HINT, *transfer_hints)

        performance = logistic = survival = prognosis = None
        if label:
            if not (labelled := [result for result in results if result.sample in labels]):
                raise StudyError(f"No sample with a {label} is left to validate on.", "Give another cohort.")
            performance = measure_performance(signature, labelled, labels, patient_by_sample, positive)
            # With follow-up, the label itself may be a marker in the Cox model.
            if covariates and normalize_text(label) not in map(normalize_text, adjust):
                if positive := performance.positive:
                    scores = compute_one_vs_rest_scores(signature, labelled)[:, classes.index(positive)]
                    by_sample = dict(zip((result.sample for result in labelled), scores.tolist(), strict=True))
                    logistic = fit_adjusted_logistic_model(by_sample, labels, positive, covariates, patient_by_sample)
                elif not time:
                    raise StudyError(t"With more than two classes, {Option('adjust')} requires {Option('positive')}.")
        if time and event:
            followed = _select_survival_diagnoses(results, follow_up, patient_by_sample)
            arms = {name: [follow_up[item.sample] for item in followed if item.call == name] for name in classes}
            survival = compare_survival(format_time_columns(time), event, arms)
            prognosis = SurvivalCohort(classes, followed, follow_up).measure_prognosis(covariates)
    limits = None if adapt or transfer else signature.limits
    without_label = tuple(result.sample for result in results if label and result.sample not in labels)
    without_follow_up = tuple(result.sample for result in results if time and result.sample not in follow_up)
    exclusions = count_exclusions(
        study, {item.sample for item, _ in diagnosed}.difference(without_label), label, rename
    )
    exclusions["without follow-up"] = len(without_follow_up)
    exclusions["used to fit the signature, or of a patient who was"] = len(training_samples)
    exclusions["copying another sample"] = len(duplicates)
    assessed = [item for item in results if not (label or time) or item.sample in labels or item.sample in follow_up]
    return Validation(
        diagnoses=Diagnoses(tuple(results), signature, tuple(warnings), study.input_names, transfer, checks),
        adapted=adapt,
        transferred=transfer,
        training_samples=training_samples,
        copies=duplicates,
        label=label,
        group=group,
        labels=labels,
        without_label=without_label,
        without_follow_up=without_follow_up,
        exclusions=dict(+exclusions),
        assessable=2 * sum(item.status in ("incompatible", "unreadable") for item in assessed) <= len(assessed),
        performance=performance,
        logistic=logistic,
        survival=survival,
        prognosis=prognosis,
        cohorts=compare_cohorts(limits, results, cohort_by_sample, patient_by_sample) if cohort else {},
        remarks=tuple(warnings),
    )


def open_validation_cohort(
    study_opener: Callable[[Design | None], Study], signature: Signature, is_foreign: bool
) -> Study:
    """Open the cohort with `study_opener`, which takes the expected design, or None for any."""
    with suggest_adapt_option():
        return signature.open_inputs(study_opener, is_foreign=is_foreign)


def _check_outcome_options(
    label: str | None, time: TimeColumns | None, event: str | None, adjust: Sequence[str], cohort: str | None
) -> None:
    if bool(time) != bool(event):
        raise StudyError(t"Survival analysis requires both {Option('time')} and {Option('event')}.")
    if not (label or time or cohort):
        hint = t"Give {Option('label')}, {Option('time')} and {Option('event')}, or {Option('cohort')}."
        raise StudyError("There is nothing to validate against.", hint)
    if adjust and not (label or time):
        raise StudyError(t"{Option('adjust')} requires {Option('time')} and {Option('event')}, or {Option('label')}.")
    outcome_names = [normalize_text(column) for column in (*list_time_columns(time), event or label or "")]
    if outcome_columns := [column for column in adjust if normalize_text(column) in outcome_names]:
        raise StudyError(f"The column {outcome_columns[0]} is the outcome, not a covariate.", REMOVE_COVARIATE_HINT)


def _read_true_classes(
    classes: Sequence[str], sheet: SampleSheet, label: str, rename: Mapping[str, str] | None
) -> dict[str, str]:
    labels = read_labels(sheet, label, rename)
    if unknown_classes := [name for name in labels.classes if name not in classes]:
        raise SheetError(
            f"{sheet.name}: the column {label} has the classes {format_list(labels.classes)}, but the signature "
            f"has {format_list(classes)}.",
            t"Map each with {Option('rename', {unknown_classes[0]: 'NEW'})}, "
            t"or drop it with {Option('rename', {unknown_classes[0]: ''})}.",
        )
    return {sample: labels.classes[code] for sample, code in zip(labels.samples, labels.class_indices, strict=True)}


def _select_survival_diagnoses(
    results: Sequence[Diagnosis], follow_up: Mapping[str, tuple[float, bool]], patient_by_sample: Mapping[str, int]
) -> list[Diagnosis]:
    """Return one diagnosis per patient, with follow-up and a call or a risk, so that an event counts once."""
    results = sorted((result for result in results if result.sample in follow_up), key=lambda result: result.sample)
    called = [result for result in results if result.call or result.risk is not None]
    if abstained_samples := [result.sample for result in results if not result.call and result.risk is None]:
        warn(f"Left out of the survival analysis, for lack of a call: {format_list(abstained_samples)}.")
    first_by_patient: dict[int | str, Diagnosis] = {}
    for result in called:
        first_by_patient.setdefault(patient_by_sample.get(result.sample, result.sample), result)
    if len(first_by_patient) < len(called):
        sizes = f"{len(first_by_patient)} of {format_count(len(called), 'sample')}"
        warn(f"The survival analysis uses each patient's first sample by name: {sizes}.")
    return list(first_by_patient.values())
