"""A site's samples, read once, and adapting a signature on any subset of them."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, Self

import numpy as np

from samescale.errors import StudyError
from samescale.messages import Option, format_count, format_list
from samescale.runtime.adaptation.class_members import select_class_members
from samescale.runtime.adaptation.gene_matching import FeaturePairs, MatchedSiteGenes, match_site_genes
from samescale.runtime.adaptation.parameters import PARAMETERS
from samescale.runtime.adaptation.parent_summary import get_parent_summary
from samescale.runtime.adaptation.rank_rules import match_ranked_genes, move_cut_offs
from samescale.runtime.adaptation.similarity import check_similarity, find_sign_withholding_reason
from samescale.runtime.adaptation.site_limits import (
    compute_class_deviation,
    compute_range_padding,
    fit_site_profiles,
    has_distinct_classes,
)
from samescale.runtime.adaptation.transfer import TransferResult, transfer_rule
from samescale.runtime.annotation.annotation import Annotation, AnnotationInputs
from samescale.runtime.arrays import BoolArray, FloatArray, IntArray
from samescale.runtime.block_matrix import BlockMatrix
from samescale.runtime.compatibility.check import Compatibility
from samescale.runtime.compatibility.score_groups import group_by_scores
from samescale.runtime.fitting.base import (
    ScaleMethod,
    add_likelihood_limit,
    compute_sample_scores,
    fit_compatibility_limits,
)
from samescale.runtime.fitting.direction import check_direction_is_known
from samescale.runtime.fitting.methods import ReferenceGenes, resolve_method
from samescale.runtime.inputs.loading import load_store
from samescale.runtime.inputs.study import Study
from samescale.runtime.inputs.units import check_same_direction, is_reversed
from samescale.runtime.rules.decision_rules import Calibration, DecisionRule
from samescale.runtime.samples.design import FEATURE_COUNT_THRESHOLDS, Chip, Design, MatrixDesign
from samescale.runtime.samples.store import SampleStore
from samescale.runtime.samples.workspace import Workspace, apply_to_record
from samescale.runtime.scales.artifacts import find_artifact_rejection_reason
from samescale.runtime.scales.base import Scale
from samescale.runtime.scales.reference import ReferenceScale
from samescale.runtime.signature.checks import Check
from samescale.runtime.signature.predictor import Diagnosis, Predictor, align_symbols_to_features
from samescale.runtime.signature.signature import Signature
from samescale.runtime.signature.summary import StudySummary
from samescale.runtime.warning_log import suppress_warnings, warn

type CheckMode = Literal["skip", "enforce", "override"]


@dataclass(frozen=True, eq=False)
class AdaptationResult:
    """A predictor on the scale of a subset of a site's samples."""

    predictor: Predictor
    transfer: TransferResult
    kept_indices: IntArray  # Among the parent's genes.
    checks: tuple[Check, ...]  # Empty if they were skipped.


@dataclass(frozen=True, eq=False)
class _ScaledSamples:
    scale: Scale
    store: SampleStore
    expression: BlockMatrix
    labels: IntArray | None

    def subset(self, indices: IntArray) -> _ScaledSamples:
        labels = None if self.labels is None else self.labels[indices]
        return _ScaledSamples(self.scale, self.store.subset(indices), self.expression.select_columns(indices), labels)


@dataclass(frozen=True, eq=False)
class _SiteFit:
    """The parent's rule, transferred on `samples`, and their scores."""

    samples: _ScaledSamples
    genes: MatchedSiteGenes
    transfer: TransferResult
    scores: FloatArray

    @property
    def classes(self) -> IntArray:
        return self.scores.argmax(1) if self.samples.labels is None else self.samples.labels


@dataclass(frozen=True, eq=False)
class Site:
    parent: Signature
    summary: StudySummary
    method: ScaleMethod
    store: SampleStore  # Sorted by sample name, so that the order of the files changes no sum.
    passed_qc: BoolArray  # The samples that may be adapted on.
    feature_pairs: FeaturePairs
    symbols: dict[str, str]  # Of the site's features.
    gene_ids: bytes  # Of the site's genes.
    workspace: Workspace
    value_type: str  # As the site's format declares it, or "".

    @classmethod
    def load(
        cls,
        parent: Signature,
        study: Study,
        workspace: Workspace,
        annotation_inputs: AnnotationInputs,
        method_name: str | None,
        reference_genes: ReferenceGenes,
    ) -> Self:
        annotation = Annotation.open(annotation_inputs, search_paths=study.files)
        summary = get_parent_summary(parent)
        _check_sample_count(len(study))
        may_be_panel = study.source.design_type is MatrixDesign and (method_name or "reference").lower() == "reference"
        if may_be_panel and isinstance(parent.scale, ReferenceScale):
            reference_genes = reference_genes or parent.scale.reference_genes
        method = resolve_method(method_name, study, reference_genes)
        study = study.with_annotation(annotation).subset(sorted(study.samples))
        chip = _find_reusable_chip(parent, study, method)
        store = load_store(study, workspace, chip, mismatches=method.needs_mismatches, fingerprints=True)
        if method_name is None:
            _check_not_panel(method, store.design, parent.scale.design)
        check_same_direction(is_reversed(parent.method, parent.scale.design), is_reversed(method.name, store.design))
        method.check_study(store, workspace.runner)
        with suppress_warnings():  # Only unmatched genes of the rule matter, and the callers report those.
            symbols = annotation.get_symbols(store.design.features, parent.gene_ids)
            source_indices = np.union1d(summary.features, parent.rule.input_features)
            pairs = FeaturePairs.match_features(parent, source_indices, store.design.features, annotation)
        annotation.check_all_tables_used()
        gene_ids = annotation.collect_gene_ids([store.design.features], parent.gene_ids)
        passed_qc, value_type = _run_sample_qc(store, workspace), study.source.value_type
        return cls(parent, summary, method, store, passed_qc, pairs, symbols, gene_ids, workspace, value_type)

    def adapt_to_samples(
        self,
        sample_mask: BoolArray,
        labels: IntArray | None = None,
        class_proportions: FloatArray | None = None,
        check: CheckMode = "skip",
    ) -> AdaptationResult:
        """Adapt on the samples in `sample_mask` that passed QC. `labels` are for all of the site's samples.

        `check` selects the similarity check, which changes no score.
        """
        [indices] = np.nonzero(sample_mask & self.passed_qc)
        _check_sample_count(len(indices))
        parent, store, runner = self.parent, self.store.subset(indices), self.workspace.runner
        labels = None if labels is None else labels[indices]
        with self.workspace.open_temporary() as temporary:
            scale, expression = self.method.fit(store, temporary, store.design.full_selection)
            fit = self._transfer(_ScaledSamples(scale, store, expression, labels), class_proportions)
            checks, sign_reason = self._check_similarity(fit, check)
            limits, is_outlier = self._fit_limits(fit)
            # One failed sample would shift every gene's mean, and inflate its variance.
            if is_outlier.any() and (~is_outlier).sum() >= PARAMETERS.min_sample_count - 1:
                fit = self._transfer(fit.samples.subset(np.flatnonzero(~is_outlier)), class_proportions)
            symbols, inliers = self._build_feature_symbols(fit.genes), (fit.samples.store, fit.samples.expression)
            classes = self._assign_profile_classes(fit)
            profiles, tissue = fit_site_profiles(parent, fit.transfer.rule, *inliers, classes, symbols, runner)
        predictor = Predictor(
            scale,
            add_likelihood_limit(limits, is_outlier, scale, store, runner),
            fit.transfer.rule,
            _limit_sharpening(fit.transfer.decision_rule, parent),
            symbols,
            gene_ids=self.gene_ids,
            class_profiles=profiles,
            tissue_profile=tissue,
            withholding_reason=sign_reason,
        )
        return AdaptationResult(predictor, fit.transfer, fit.genes.kept_indices, checks)

    def diagnose_samples(self, predictor: Predictor, sample_mask: BoolArray) -> list[Diagnosis]:
        records = self.store.subset(np.flatnonzero(sample_mask)).records
        diagnose_record = partial(apply_to_record, predictor.diagnose_sample)
        return list(self.workspace.runner.map(diagnose_record, records, "Diagnosing", 16))

    def _transfer(self, samples: _ScaledSamples, class_proportions: FloatArray | None) -> _SiteFit:
        parent, pairs, runner = self.parent, self.feature_pairs, self.workspace.runner
        genes = match_site_genes(parent, pairs, samples.expression, self.store.design.informative, runner)
        site_data = genes.kept_indices, genes.feature_indices, genes.values, samples.labels
        transfer = transfer_rule(parent.rule, parent.decision_rule, self.summary, *site_data, class_proportions)
        if not parent.rule.is_platform_independent:
            return _SiteFit(samples, genes, transfer, genes.compute_scores(transfer.rule))
        rule = match_ranked_genes(transfer.rule, pairs, samples.expression, len(samples.store), runner)
        scores = compute_sample_scores(rule, samples.scale, samples.store, runner)
        return _SiteFit(samples, genes, move_cut_offs(replace(transfer, rule=rule), scores), scores)

    def _check_similarity(self, fit: _SiteFit, mode: CheckMode) -> tuple[tuple[Check, ...], str]:
        """Return the checks, and the reason to withhold calls if the sign of the values is unconfirmed."""
        if mode == "skip":
            return (), ""
        samples, symbols = fit.samples, align_symbols_to_features(self.symbols, self.store.design.features)
        site_data = samples.scale, symbols, self.feature_pairs, fit.genes, samples.expression, self.workspace.runner
        checks = check_similarity(self.parent, self.summary, *site_data, override=mode == "override")
        if mode == "override":
            return checks, ""
        is_sign_confirmed = any(item.name == "sign" and item.outcome == "passed" for item in checks)
        sign_reason = find_sign_withholding_reason(checks)
        if samples.labels is None and not (is_sign_confirmed or sign_reason):
            check_direction_is_known(samples.store, self.method.name, self.value_type)
        return checks, sign_reason

    def _fit_limits(self, fit: _SiteFit) -> tuple[Compatibility, BoolArray]:
        """Also return a mask of the outliers."""
        parent, samples, feature_count = self.parent, fit.samples, len(self.store.design.features)
        return fit_compatibility_limits(
            samples.scale,
            samples.expression,
            samples.store,
            self.workspace.runner,
            classes=group_by_scores(fit.scores) if samples.labels is None else samples.labels,
            range_padding=compute_range_padding(parent.rule, self.summary, fit.genes, fit.transfer.rule, feature_count),
            class_deviation=fit.transfer.std_ratio * compute_class_deviation(parent.class_profiles, fit.classes),
        )

    def _assign_profile_classes(self, fit: _SiteFit) -> IntArray:
        """Return the class to whose profile each sample contributes, or -1."""
        classes, profiles = fit.classes, self.parent.class_profiles
        if fit.samples.labels is not None:
            return classes
        if not has_distinct_classes(fit.transfer.decision_rule, fit.scores):
            return np.zeros_like(classes)
        if not profiles:
            return classes
        pairs = self.feature_pairs.subset(self.store.design.informative[self.feature_pairs.target_indices])
        is_member = select_class_members(profiles, pairs, fit.samples.expression, classes, self.workspace.runner)
        return np.where(is_member, classes, -1)

    def _build_feature_symbols(self, genes: MatchedSiteGenes) -> tuple[str, ...]:
        """Return the annotation's symbols, or else the parent's for the rule's genes."""
        features, parent = self.store.design.features, self.parent
        pairs = zip(genes.kept_indices.tolist(), genes.feature_indices.tolist(), strict=True)
        symbols = {features[index]: parent.symbols.get(parent.genes[gene], "") for gene, index in pairs} | self.symbols
        return tuple(symbols.get(feature, "") for feature in features) if any(symbols.values()) else ()


def _check_sample_count(sample_count: int) -> None:
    if sample_count < PARAMETERS.min_sample_count:
        raise StudyError(
            f"Adapting needs at least {PARAMETERS.min_sample_count} usable samples from the site, but has "
            f"{sample_count}. They may all be of one class, and need no labels."
        )


def _find_reusable_chip(parent: Signature, study: Study, method: ScaleMethod) -> Chip | None:
    """Arrays of the parent's chip need no layout file, unless `method` needs mismatch probes that the parent lacks."""
    chip = parent.scale.design
    if not (isinstance(chip, Chip) and study.source.can_reuse_design(study.samples, chip)):
        return None
    if not method.needs_mismatches:
        return replace(chip, mm=None)
    return None if chip.mm is None else chip


def _limit_sharpening(decision_rule: DecisionRule, parent: Signature) -> DecisionRule:
    """A parent that was no better than chance keeps at least its own temperature."""
    is_unproven = parent.evidence is not None and not parent.evidence.is_better_than_chance
    if is_unproven and isinstance(decision_rule, Calibration) and isinstance(parent.decision_rule, Calibration):
        return replace(decision_rule, temperature=max(decision_rule.temperature, parent.decision_rule.temperature))
    return decision_rule


def _check_not_panel(method: ScaleMethod, site: Design, study: Design) -> None:
    if method.is_global and len(site.features) < min(FEATURE_COUNT_THRESHOLDS.panel, len(study.features) / 2):
        raise StudyError(
            f"The table has only {format_count(len(site.features), 'feature')}, so it is a panel, on which the method "
            f"{method.name} would remove the markers' own changes.",
            t"Name its housekeeping genes with {Option('reference_genes', ['A', 'B', 'C'])}.",
            t"If the values are normalised and log-transformed already, and higher ones mean more expression, use "
            t"{Option('method', 'none')}.",
        )


def _run_sample_qc(store: SampleStore, workspace: Workspace) -> BoolArray:
    """Return a mask without arrays that have artifacts, and without the second of each pair of duplicates."""
    names, passed_qc = store.names, np.ones(len(store), bool)
    if isinstance(store.design, Chip):
        find_reason = partial(apply_to_record, partial(find_artifact_rejection_reason, store.design))
        for index, reason in enumerate(workspace.runner.map(find_reason, store.records, chunk_size=8)):
            if reason:
                warn(t"Not adapted on: {names[index]} {reason}")
                passed_qc[index] = False
    if duplicates := store.find_duplicates():
        pair_names = format_list(f"{names[first]} = {names[second]}" for first, second in duplicates)
        warn(f"Adapted on one of each pair of duplicates: {pair_names}.")
        passed_qc[[second for _, second in duplicates]] = False
    return passed_qc
