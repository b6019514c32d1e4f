"""Kostka and Spang's experiment: are diagnoses consistent and stable, with the stored scale and without?"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np

from samescale.errors import StudyError
from samescale.evaluation.consistency import TEST_SAMPLE_STREAM, MethodEvaluation, ResamplingExperiment
from samescale.evaluation.core_sampling import draw_test_indices, resolve_core_size
from samescale.evaluation.result import SerializableResult
from samescale.messages import Message, Option
from samescale.runtime.estimates import to_json_value
from samescale.runtime.fitting.methods import ReferenceGenes, resolve_methods
from samescale.runtime.fitting.panels import check_global_scale
from samescale.runtime.inputs.loading import load_store
from samescale.runtime.inputs.study import Inputs, to_study
from samescale.runtime.io.tables.writer import Row
from samescale.runtime.metadata.follow_up import TimeColumns, format_time_columns, list_time_columns
from samescale.runtime.runner import Resources
from samescale.runtime.samples.workspace import open_workspace
from samescale.runtime.warning_log import collect_warnings, warn
from samescale.training.centroid_trainer import CentroidTrainer
from samescale.training.folds import create_rng
from samescale.training.outcomes import (
    check_confounding,
    check_label_leakage,
    read_class_outcomes,
    resolve_class_priors,
)
from samescale.training.prognosis import PrognosisTask
from samescale.training.risk_trainer import RISK_GROUP_NAMES, RiskTrainer
from samescale.training.trainer import Trainer


@dataclass(frozen=True, repr=False, kw_only=True)
class Evaluation(SerializableResult):
    """Its table form has a row for each method and way of documenting it."""

    label: str | None  # The sheet's columns: this one, or the next two.
    time: str | None
    event: str | None
    calls: tuple[str, ...]  # The classes, or the risk groups.
    class_sizes: dict[str, int]  # For risk groups, the samples with and without the event.
    patients: int
    rounds: int
    core: int
    seed: int
    methods: dict[str, MethodEvaluation]  # By preprocessing method.
    remarks: tuple[str, ...]  # Warnings, such as excluded samples.

    def to_dict(self) -> dict[str, Any]:
        return to_json_value(self)

    def rows(self) -> list[Row]:
        rows = []
        for method, result in self.methods.items():
            for documentation, agreement in (("by value", result.by_value), ("by reference", result.by_reference)):
                if agreement:
                    row: Row = {"method": method, "documentation": documentation}
                    for key in ("consistency", "kappa", "accuracy"):
                        value = getattr(agreement, key)
                        numbers = (None,) * 3 if value is None else (float(value), *value.interval)
                        row.update(zip((key, f"{key}_low", f"{key}_high"), numbers, strict=True))
                    rows.append(row | {"changed": agreement.changed})
        return rows

    def __repr__(self) -> str:
        parts = (f"{row['method']} {row['documentation']} {row['consistency']:.1%}" for row in self.rows())
        return f"<Evaluation of {self.rounds} rounds, core {self.core}; consistency: {', '.join(parts)}>"


def evaluate(
    study: Inputs,
    label: str | None = None,
    *,
    time: TimeColumns | None = None,
    event: str | None = None,
    event_value: str | None = None,
    method: str | Sequence[str] | None = None,
    reference_genes: ReferenceGenes = None,
    rounds: int = 1000,
    core: int | None = None,
    group: str | None = None,
    rename: Mapping[str, str] | None = None,
    seed: int = 0,
    **resources: Unpack[Resources],
) -> Evaluation:
    """Train on many random cores of a study, and diagnose the samples outside them.

    Args:
        method: one or several, as for `preprocess`. All see the same cores.
        core: the samples in a core; by default 20, or enough for ten events, but fewer in a small study.
        label, time, event, event_value, reference_genes, group, rename, seed: as for `train`.

    Example:
        result = samescale.evaluate(samescale.open_study("cels", "samples.csv"), "subtype", rounds=200)
        result.methods["rma"].by_reference.changed
    """
    if rounds < 1:
        raise StudyError(t"{Option('rounds')} must be at least 1, but is {rounds}.")
    study = to_study(study, scratch=resources.get("scratch"), workers=resources.get("workers"))
    methods = resolve_methods(method, study, reference_genes)
    with collect_warnings(study.remarks) as warnings, open_workspace(**resources) as workspace:
        trainer: Trainer
        if label and not (time or event or event_value):
            outcomes = read_class_outcomes(study.require_sheet(), label, group, rename)
            trainer = CentroidTrainer(resolve_class_priors(None, outcomes.class_names, outcomes.classes))
        elif label or not (time and event):
            survival = Message(t"both {Option('time')} and {Option('event')}")
            raise StudyError(t"Give either {Option('label')}, for classes, or {survival}, for risk groups.")
        elif rename:
            raise StudyError("Risk groups have no classes to rename.", t"Omit {Option('rename')}.")
        else:
            outcomes = PrognosisTask(time, event, event_value, None).read_outcomes(study.require_sheet(), group)
            trainer = RiskTrainer()

        columns = [column for column in (label, event, *list_time_columns(time)) if column]
        mismatches = any(scale_method.needs_mismatches for scale_method in methods)
        store = load_store(study.subset(outcomes.samples), workspace, mismatches=mismatches, fingerprints=True)
        for scale_method in methods:
            scale_method.check_study(store, workspace.runner)
        store = workspace.cache_if_small(store)
        for column in columns:
            check_label_leakage(store, study.require_sheet(), column)
        outcomes = outcomes.align_with_store(store, workspace.runner)
        for scale_method in methods:
            check_global_scale(scale_method, store, outcomes.classes, workspace.runner, outcomes.log_rank_scores)
        for warning in check_confounding(study, store, outcomes, columns[0], vouch=True).warnings:
            warn(warning)

        calls = outcomes.class_names if label else RISK_GROUP_NAMES
        size = resolve_core_size(outcomes, core)
        test_indices = draw_test_indices(outcomes, size, rounds, create_rng(seed, TEST_SAMPLE_STREAM))
        results = {}
        for scale_method in methods:
            experiment = ResamplingExperiment(scale_method, trainer, store, outcomes, calls, size, workspace.directory)
            results[scale_method.name] = experiment.run(test_indices, seed, workspace)
    return Evaluation(
        label=label,
        time=format_time_columns(time) or None,
        event=event,
        calls=calls,
        class_sizes=dict(zip(outcomes.class_names, np.bincount(outcomes.classes).tolist(), strict=True)),
        patients=len(np.unique(outcomes.groups)),
        rounds=rounds,
        core=size,
        seed=seed,
        methods=results,
        remarks=tuple(warnings),
    )
