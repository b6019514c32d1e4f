"""The consistency, accuracy and stability of one method's diagnoses over the resampling rounds."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from samescale.dataset.disk_workspace import DiskWorkspace
from samescale.evaluation.core_sampling import draw_core
from samescale.evaluation.inclusion import InclusionEffect, compute_joint_expression, measure_inclusion_effect
from samescale.runtime.arrays import BoolArray, FloatArray, IntArray
from samescale.runtime.estimates import Estimate, Interval, estimate_proportion
from samescale.runtime.fitting.base import ScaleMethod
from samescale.runtime.runner import Runner
from samescale.runtime.samples.store import SampleStore
from samescale.runtime.samples.workspace import Workspace
from samescale.stats import agreement
from samescale.stats.agreement import add_cluster_bootstrap_interval
from samescale.training.folds import create_rng
from samescale.training.outcomes import Outcomes
from samescale.training.trainer import Trainer, fit_model

TEST_SAMPLE_STREAM, _ROUND_STREAM, _NULL_STABILITY_STREAM, _INCLUSION_STREAM = range(4)  # Streams of random numbers.


@dataclass(frozen=True, eq=False)
class RoundResult:
    """Samples are indices into the study, and calls are indices into the rule's classes."""

    test_index: int
    call_by_value: int  # Its call on the core's stored scale.
    call_by_reference: int | None  # Preprocessed alone, if the method can do that.
    joint_call: int  # Preprocessed together with the core.
    held_out_indices: IntArray  # The samples of all patients who are not in the core.
    held_out_calls: IntArray  # By value.


@dataclass(frozen=True, eq=False)
class ResamplingExperiment:
    method: ScaleMethod
    trainer: Trainer
    store: SampleStore
    outcomes: Outcomes
    class_names: tuple[str, ...]  # The possible calls.
    core_size: int
    scratch_directory: Path

    def run_round(self, round_input: tuple[int, np.random.Generator]) -> RoundResult:
        test_index, rng = round_input
        workspace, store = DiskWorkspace(Runner(), self.scratch_directory), self.store
        core_indices, held_out_indices = draw_core(self.outcomes, self.core_size, test_index, rng)
        core_outcomes = self.outcomes.subset(core_indices)
        model = fit_model(self.method, self.trainer, store.subset(core_indices), core_outcomes, rng, workspace)
        rule = model.fit_result.rule
        selection = store.design.select(rule.genes)

        def predict_class(expression: FloatArray) -> int:
            """Return the argmax, without abstention. A risk is high if it exceeds 0, the mean of the core."""
            scores = rule.compute_scores(expression)
            return int(scores.argmax() if len(scores) > 1 else scores[0] > 0)

        def predict_jointly(other_indices: IntArray) -> int:
            joint_store = store.subset([*other_indices, test_index])
            return predict_class(compute_joint_expression(self.method, joint_store, selection, workspace)[:, -1])

        records = store.subset(held_out_indices).records
        held_out_calls = np.array([predict_class(model.add_on(record, selection).values) for record in records])
        call_by_value = int(held_out_calls[np.searchsorted(held_out_indices, test_index)])
        call_by_reference = predict_jointly(core_indices[:0]) if self.method.min_samples == 1 else None
        joint_call = predict_jointly(core_indices)
        return RoundResult(test_index, call_by_value, call_by_reference, joint_call, held_out_indices, held_out_calls)

    def run(self, test_indices: IntArray, seed: int, workspace: Workspace) -> MethodEvaluation:
        """Run one round for each of `test_indices`, and then measure the inclusion effect."""
        inputs = [(index, create_rng(seed, _ROUND_STREAM, step)) for step, index in enumerate(test_indices.tolist())]
        rounds = list(workspace.runner.map(self.run_round, inputs, f"{self.method.title} rounds"))
        repeat_count, rng = min(10, max(3, len(rounds) // 100)), create_rng(seed, _INCLUSION_STREAM)
        inclusion = measure_inclusion_effect(self.method, self.store, self.core_size, repeat_count, rng, workspace)

        call_counts = np.zeros((len(self.outcomes.samples), len(self.class_names)), np.int64)
        for result in rounds:
            call_counts[result.held_out_indices, result.held_out_calls] += 1
        totals, rng = call_counts.sum(1), create_rng(seed, _NULL_STABILITY_STREAM)
        null_curve = agreement.simulate_null_stability_curve(totals[totals > 0], len(self.class_names), rng)

        reference = _ReferenceCalls(
            joint_calls=np.array([result.joint_call for result in rounds]),
            true_classes=self.outcomes.classes[test_indices] if self.outcomes.times is None else None,
            patient_codes=np.unique(self.outcomes.groups[test_indices], return_inverse=True)[1],
            class_count=len(self.class_names),
        )
        by_value = np.array([result.call_by_value for result in rounds])
        by_reference = np.array([result.call_by_reference for result in rounds])
        has_reference = rounds[0].call_by_reference is not None
        return MethodEvaluation(
            by_value=reference.estimate_agreement(by_value),
            by_reference=reference.estimate_agreement(by_reference) if has_reference else None,
            gain=reference.estimate_consistency_gain(by_value, by_reference) if has_reference else None,
            reference_accuracy=reference.estimate_accuracy(reference.joint_calls),
            stability=tuple(sorted(self._iter_stabilities(call_counts), key=lambda sample: sample.stability)),
            guessing=tuple(null_curve.tolist()),
            inclusion=inclusion,
        )

    def _iter_stabilities(self, call_counts: IntArray) -> Iterator[SampleStability]:
        for sample, class_index, counts in zip(self.outcomes.samples, self.outcomes.classes, call_counts, strict=True):
            if counts.any():
                calls = dict(zip(self.class_names, counts.tolist(), strict=True))
                stability, interval = agreement.compute_stability(counts), agreement.compute_stability_interval(counts)
                yield SampleStability(sample, self.outcomes.class_names[class_index], calls, float(stability), interval)


@dataclass(frozen=True)
class Agreement:
    """One way of diagnosing, against the joint diagnosis (consistency, kappa) and the labels (accuracy)."""

    consistency: Estimate
    kappa: Estimate | None  # None if every diagnosis was of one class.
    accuracy: Estimate | None  # None for risk groups, which have no true label.
    changed: int  # The rounds in which it differed from the joint diagnosis.


@dataclass(frozen=True)
class SampleStability:
    sample: str
    label: str
    calls: dict[str, int]  # How often it got each call, by value.
    stability: float
    interval: Interval  # 75%


@dataclass(frozen=True)
class MethodEvaluation:
    by_value: Agreement
    by_reference: Agreement | None  # None for VSN, which cannot preprocess a sample alone.
    gain: Estimate | None  # Consistency by value minus consistency by reference.
    reference_accuracy: Estimate | None  # Of the joint diagnosis.
    stability: tuple[SampleStability, ...]  # Ascending; of the samples that were held out at least once.
    guessing: tuple[float, ...]  # The same curve for random calls.
    inclusion: InclusionEffect

    @property
    def unstable(self) -> tuple[SampleStability, ...]:
        """The samples whose call depended on the core, the least stable first."""
        return tuple(sample for sample in self.stability if sample.stability < 1)


@dataclass(frozen=True, eq=False)
class _ReferenceCalls:
    """The reference values and the patient for each round's test sample."""

    joint_calls: IntArray
    true_classes: IntArray | None
    patient_codes: IntArray
    class_count: int

    def estimate_agreement(self, calls: IntArray) -> Agreement:
        agrees = calls == self.joint_calls
        consistency, kappa = self._estimate_proportion(agrees), self._estimate_kappa(calls)
        return Agreement(consistency, kappa, self.estimate_accuracy(calls), int((~agrees).sum()))

    def estimate_accuracy(self, calls: IntArray) -> Estimate | None:
        return None if self.true_classes is None else self._estimate_proportion(calls == self.true_classes)

    def estimate_consistency_gain(self, calls: IntArray, baseline_calls: IntArray) -> Estimate:
        agrees, baseline_agrees = calls == self.joint_calls, baseline_calls == self.joint_calls
        gain = agreement.estimate_proportion_difference(int(agrees.sum()), int(baseline_agrees.sum()), len(calls))
        return self._add_bootstrap_interval(gain, agrees.astype(float) - baseline_agrees)

    def _estimate_proportion(self, successes: BoolArray) -> Estimate:
        proportion = estimate_proportion(int(successes.sum()), len(successes))
        return self._add_bootstrap_interval(proportion, successes.astype(float))

    def _add_bootstrap_interval(self, mean: Estimate, values: FloatArray) -> Estimate:
        return add_cluster_bootstrap_interval(
            mean, lambda weights: float(np.average(values, weights=weights)), self.patient_codes
        )

    def _estimate_kappa(self, calls: IntArray) -> Estimate | None:
        def build_table(weights: FloatArray) -> FloatArray:
            cells = np.bincount(calls * self.class_count + self.joint_calls, weights, self.class_count**2)
            return cells.reshape(self.class_count, self.class_count).astype(float)

        if (kappa := agreement.estimate_kappa(build_table(np.ones(len(calls))))) is None:
            return None
        return add_cluster_bootstrap_interval(
            kappa, lambda weights: agreement.compute_kappa(build_table(weights)), self.patient_codes
        )
