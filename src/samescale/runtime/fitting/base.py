"""The interface of a method that fits a scale, and the checks and compatibility limits of a fitted scale."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import ClassVar

import numpy as np

from samescale.errors import ChipMismatchError, StudyError
from samescale.messages import Message, Option, format_count, join_messages
from samescale.runtime.arrays import BoolArray, FloatArray, IntArray
from samescale.runtime.block_matrix import BlockMatrix
from samescale.runtime.compatibility.check import Compatibility
from samescale.runtime.compatibility.fitting import fit_compatibility, with_likelihood_limit
from samescale.runtime.rules.base import Rule
from samescale.runtime.runner import Runner
from samescale.runtime.samples.coherence import MIN_COHERENCE
from samescale.runtime.samples.design import ProbeSelection
from samescale.runtime.samples.sample import Sample
from samescale.runtime.samples.store import SampleStore
from samescale.runtime.samples.workspace import EXPRESSION_PROGRESS_LABEL, Workspace, apply_to_record
from samescale.runtime.scales.base import LookupTableScale, Scale
from samescale.runtime.warning_log import warn

MAX_LISTED_SAMPLE_COUNT = 20  # In one message.

type SampleCheck = Callable[[Sample], str | None]  # Returns the rejection reason, if any.


class ScaleMethod(ABC):
    """Fits a scale of `scale_type` to a study."""

    scale_type: ClassVar[type[Scale]]
    is_global: ClassVar[bool] = True  # Whether it assumes that most features do not change between samples.
    min_samples: ClassVar[int] = 1

    @property
    def name(self) -> str:
        return self.scale_type.method

    @property
    def title(self) -> str:
        return self.scale_type.title

    @property
    def needs_mismatches(self) -> bool:
        return self.scale_type.needs_mismatches

    def check_study(self, store: SampleStore, runner: Runner) -> None:
        """Reject a study that the method cannot fit. Its subsets can then be fitted unchecked."""
        if len(store) < self.min_samples:
            raise StudyError(
                f"{self.title} compares samples, and needs at least {self.min_samples}.",
                t"To preprocess one alone, add it on to a stored scale with {Option('scale')}.",
            )

    @abstractmethod
    def fit(self, store: SampleStore, workspace: Workspace, selection: ProbeSelection) -> tuple[Scale, BlockMatrix]:
        """Return the scale, and the expression of `selection` in the workspace: (features, samples).

        A scale that was fitted for a subset of the features is valid only for those.
        """


class PerSampleMethod(ScaleMethod):
    """A method whose study expression is its fitted scale, applied to each sample without its checks."""

    @abstractmethod
    def fit_parameters(self, store: SampleStore, runner: Runner) -> Scale: ...

    def fit(self, store: SampleStore, workspace: Workspace, selection: ProbeSelection) -> tuple[Scale, BlockMatrix]:
        scale = self.fit_parameters(store, workspace.runner)
        if isinstance(scale, LookupTableScale):
            return scale, workspace.build_lookup_matrix(scale.build_lookup_table, store, selection)
        transform, row_count = partial(_apply_unchecked, scale, selection), len(selection.features)
        return scale, workspace.build_sample_matrix(transform, store, row_count, EXPRESSION_PROGRESS_LABEL)


def fit_scale(method: ScaleMethod, store: SampleStore, workspace: Workspace) -> tuple[Scale, BlockMatrix]:
    """Fit in the order of the samples' names, so that no sum depends on the order of the files."""
    method.check_study(store, workspace.runner)
    order = sorted(range(len(store)), key=store.names.__getitem__)
    scale, expression = method.fit(store.subset(order), workspace, store.design.full_selection)
    return scale, expression.select_columns(np.argsort(order))


def map_samples[Result](
    function: Callable[[Sample], Result], store: SampleStore, runner: Runner, chunk_size: int = 1, description: str = ""
) -> list[Result]:
    return list(runner.map(partial(apply_to_record, function), store.records, description, chunk_size))


def compute_sample_scores(rule: Rule, scale: Scale, store: SampleStore, runner: Runner) -> FloatArray:
    """Return the (samples, scores) array, with one sample's features in memory at a time."""
    return np.array(map_samples(partial(_score_sample, rule, scale), store, runner, 8))


def _score_sample(rule: Rule, scale: Scale, sample: Sample) -> FloatArray:
    return rule.compute_sample_scores(scale.apply(sample, skip_checks=True).values)


def check_units(store: SampleStore, check: SampleCheck, runner: Runner) -> None:
    """Raise one error that lists the samples with a rejection reason."""
    if lines := list(_find_rejections(store, check, runner, chunk_size=32).values()):
        header = f"{format_count(len(lines), 'sample')} cannot be used:"
        footer = f"and {len(lines) - MAX_LISTED_SAMPLE_COUNT} more" if len(lines) > MAX_LISTED_SAMPLE_COUNT else ""
        raise ChipMismatchError(join_messages("\n  ", [header, *lines[:MAX_LISTED_SAMPLE_COUNT], footer]))


def _find_rejections(store: SampleStore, check: SampleCheck, runner: Runner, chunk_size: int) -> dict[int, Message]:
    """Return a message for each sample with a rejection reason, by its index in `store`."""
    reasons = map_samples(check, store, runner, chunk_size)
    return {index: Message(t"{store.records[index].name} {reason}") for index, reason in enumerate(reasons) if reason}


def _apply_unchecked(scale: Scale, selection: ProbeSelection, sample: Sample) -> FloatArray:
    return scale.apply(sample, selection, skip_checks=True).values


def fit_compatibility_limits(
    scale: Scale,
    expression: BlockMatrix,
    store: SampleStore,
    runner: Runner,
    *,
    classes: IntArray | None = None,
    range_padding: FloatArray | None = None,
    class_deviation: float = 0,
) -> tuple[Compatibility, BoolArray]:
    """Call `fit_compatibility`, with incoherent arrays and the samples that `scale` rejects as known outliers."""
    known_outliers = np.array([record.coherence < MIN_COHERENCE for record in store.records])
    for index, message in _find_rejections(store, scale.find_rejection_reason, runner, chunk_size=8).items():
        warn(message)
        known_outliers[index] = True
    return fit_compatibility(
        expression,
        scale.design.informative,
        store.names,
        classes=classes,
        range_padding=range_padding,
        class_deviation=class_deviation,
        known_outliers=known_outliers,
        match_moments=scale.preserves_sample_moments,
        runner=runner,
    )


def add_likelihood_limit(
    compatibility: Compatibility, outlier_mask: BoolArray, scale: Scale, store: SampleStore, runner: Runner
) -> Compatibility:
    """Add VSN's limit from in-sample likelihoods, for fits without held-out samples. Other scales have none."""
    if not scale.has_likelihood:
        return compatibility
    apply_scale = partial(scale.apply, selection=scale.design.select(np.arange(1)), skip_checks=True)
    profiles = map_samples(apply_scale, store, runner)
    return with_likelihood_limit(compatibility, [profile.neg_log_likelihood for profile in profiles], outlier_mask)
