"""Loading one cohort of a comparison, and scoring it by signatures."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from samescale.errors import ChipMismatchError, FitError, StudyError
from samescale.evaluation.comparison_result import Scores
from samescale.evaluation.overlap import find_rank_matches, find_training_overlap
from samescale.evaluation.performance import compute_one_vs_rest_scores
from samescale.evaluation.validation import INCOMPATIBLE_WARNING_FRACTION
from samescale.messages import format_count
from samescale.runtime.adaptation.held_out import STUDY_MIX_WARNING, diagnose_with_adaptation
from samescale.runtime.annotation.annotation import Annotation
from samescale.runtime.block_matrix import BlockMatrix
from samescale.runtime.fitting.methods import ReferenceGenes, resolve_method
from samescale.runtime.inputs.loading import load_store
from samescale.runtime.inputs.sources.arrays import ArraySource
from samescale.runtime.inputs.sources.base import SampleReader
from samescale.runtime.inputs.study import Study
from samescale.runtime.rules.gene_set_scores import GeneSetMethod
from samescale.runtime.runner import Resources
from samescale.runtime.samples.design import Chip, Design
from samescale.runtime.samples.fingerprints import Fingerprints
from samescale.runtime.samples.store import SampleStore
from samescale.runtime.samples.workspace import Workspace
from samescale.runtime.signature.checks import format_check_warnings
from samescale.runtime.signature.predictor import Diagnosis
from samescale.runtime.signature.signature import Signature
from samescale.runtime.signature.study_diagnosis import diagnose_study
from samescale.runtime.warning_log import collect_warnings, warn

_MIN_PLATFORM_OVERLAP = 0.95  # Shared features, as a fraction of the features of either design.


@dataclass(frozen=True)
class ScoringOptions:
    rule_type: GeneSetMethod
    method: str | None
    reference_genes: ReferenceGenes
    positive: str | None
    group: str | None
    seed: int
    annotation: Annotation
    resources: Resources


@dataclass(frozen=True, eq=False, kw_only=True)
class _LoadedArraySource(ArraySource):
    """CEL files that are already in `store`, so that each signature does not read them again. Tables never are."""

    store: SampleStore

    def create_readers(self, samples: Sequence[str], design: Design) -> list[SampleReader]:
        chip, readers = self.store.design, {record.name: record.read for record in self.store.records}
        is_loaded = readers.keys() >= set(samples) and isinstance(design, Chip) and design.features == chip.features
        if is_loaded and all(np.array_equal(getattr(design, name), getattr(chip, name)) for name in ("pm", "mm")):
            return [readers[name] for name in samples]
        return super().create_readers(samples, design)


@dataclass(frozen=True, eq=False)
class CohortScorer:
    """A preprocessed cohort. Scores are in the order of `store.names`."""

    study: Study
    options: ScoringOptions
    workspace: Workspace
    store: SampleStore
    method_name: str
    expression: BlockMatrix
    load_warnings: Sequence[str]

    @classmethod
    def load(cls, study: Study, signatures: Iterable[Signature], options: ScoringOptions, workspace: Workspace) -> Self:
        study = study.with_annotation(options.annotation)
        method = resolve_method(options.method, study, options.reference_genes)
        chips = (item.scale.design for item in signatures if isinstance(item.scale.design, Chip))
        reusable = (chip for chip in chips if study.source.can_reuse_design(study.samples, chip))
        chip = None if method.needs_mismatches else next((replace(chip, mm=None) for chip in reusable), None)
        sorted_study = study.subset(sorted(study.samples))
        with collect_warnings() as warnings:
            store = load_store(sorted_study, workspace, chip, mismatches=method.needs_mismatches, fingerprints=True)
        if isinstance(source := study.source, ArraySource):
            arguments = {field.name: getattr(source, field.name) for field in fields(source)}
            study = replace(study, source=_LoadedArraySource(**arguments, store=store))
        method.check_study(store, workspace.runner)
        _, expression = method.fit(store, workspace, store.design.full_selection)
        return cls(study, options, workspace, store, method.name, expression, warnings)

    def score_signature(self, signature: Signature, patient_by_sample: Mapping[str, int]) -> Scores:
        """Score as `validate` does or, if the cohort is of another platform or scale, as it does with `adapt`."""
        options, gene_count = self.options, len(signature.genes)
        empty = Scores(np.full(len(self.store), np.nan), "", (gene_count, 0), gene_count)
        try:
            diagnosed, is_adapted, notes = self._diagnose_samples(signature)
        except (ChipMismatchError, FitError, StudyError) as error:
            warn(error.message)
            return replace(empty, notes=(error.message,))
        fingerprints = {result.sample: hashes for result, hashes in diagnosed}
        matches = find_rank_matches(
            signature, self.study, options.annotation if is_adapted else None, options.resources
        )
        try:
            training_samples = find_training_overlap(signature, matches, fingerprints, patient_by_sample)
        except StudyError:
            return replace(empty, training_samples=self.store.names, notes=("It was trained on this cohort.",))
        results = {result.sample: result for result, _ in diagnosed if result.sample not in training_samples}
        diagnoses = [results.get(name) or Diagnosis(name, "unreadable") for name in self.store.names]
        if options.positive in signature.classes:
            values = compute_one_vs_rest_scores(signature, diagnoses)[:, signature.classes.index(options.positive)]
        else:
            values = np.array([result.risk for result in diagnoses], float)
        if training_samples:
            notes.append(f"Left out {format_count(len(training_samples), 'training sample')}.")
        scoring = "adapted" if is_adapted else "stored scale"
        return replace(empty, values=values, scoring=scoring, training_samples=training_samples, notes=tuple(notes))

    def _diagnose_samples(self, signature: Signature) -> tuple[list[tuple[Diagnosis, Fingerprints]], bool, list[str]]:
        """Return the diagnoses, whether they are adapted, and the warnings of adapting."""
        options, features, cohort_features = self.options, signature.scale.design.features, self.store.design.features
        overlap = len(set(features).intersection(cohort_features)) / max(len(features), len(cohort_features))
        if signature.adaptation:  # It cannot be adapted again.
            return diagnose_study(signature, self.study, **options.resources), False, []
        if overlap >= _MIN_PLATFORM_OVERLAP and type(signature.scale.design) is type(self.store.design):
            diagnosed = diagnose_study(signature, self.study, **options.resources)
            incompatible_count = sum(result.status == "incompatible" for result, _ in diagnosed)
            if incompatible_count < INCOMPATIBLE_WARNING_FRACTION * len(diagnosed):
                return diagnosed, False, []
        with collect_warnings() as warnings:
            diagnosed, checks = diagnose_with_adaptation(
                signature,
                self.study,
                group_column=options.group,
                annotation=options.annotation,
                method=options.method,
                reference_genes=options.reference_genes,
                **options.resources,
            )
        unrelated = (*self.load_warnings, STUDY_MIX_WARNING)  # The mix shifts calls, and not the order of scores.
        notes = [*(warning for warning in warnings if warning not in unrelated), *format_check_warnings(checks)]
        return diagnosed, True, list(dict.fromkeys(notes))
