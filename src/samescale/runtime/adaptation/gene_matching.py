"""Selecting, for each gene of a rule, the feature of another platform that measures it."""

from collections.abc import Sequence
from itertools import chain
from typing import Self

import numpy as np
from msgspec import Struct

from samescale.errors import FitError
from samescale.messages import Hint, Option, format_count, format_list
from samescale.runtime.adaptation.parameters import PARAMETERS
from samescale.runtime.annotation.annotation import Annotation
from samescale.runtime.annotation.gene_ids import GeneIds
from samescale.runtime.annotation.gene_info import GENE_INFO_HINT
from samescale.runtime.arrays import BoolArray, FloatArray, IntArray
from samescale.runtime.block_matrix import RowBlockMatrix, read_feature_rows
from samescale.runtime.compatibility.class_moments import compute_expression_moments
from samescale.runtime.rules.base import Rule
from samescale.runtime.runner import Runner
from samescale.runtime.samples.informative_features import MIN_SAMPLE_COUNT
from samescale.runtime.signature.adaptation import MissingGene
from samescale.runtime.signature.predictor import Predictor
from samescale.runtime.warning_log import warn

_MAX_RARE_COUNT = MIN_SAMPLE_COUNT - 1  # A feature that no more samples express is not informative.


class FeaturePairs(Struct, frozen=True, eq=False):
    """Pairs of a source feature and a target feature that measure one gene. Either may be in several pairs."""

    source_indices: IntArray
    target_indices: IntArray

    @classmethod
    def from_matches(cls, source_indices: IntArray, matches: Sequence[Sequence[int]]) -> Self:
        """`matches` has the target indices of each of `source_indices`, as `Annotation.match` returns them."""
        match_counts = np.fromiter(map(len, matches), np.intp, len(matches))
        return cls(source_indices.repeat(match_counts), np.fromiter(chain.from_iterable(matches), np.intp))

    @classmethod
    def match_features(
        cls, signature: Predictor, source_indices: IntArray, target_features: Sequence[str], annotation: Annotation
    ) -> Self:
        """Pair the signature's features at `source_indices` with `target_features`, by id or else by gene."""
        features = signature.scale.design.features
        symbols = {name: symbol for name, symbol in zip(features, signature.feature_symbols, strict=False) if symbol}
        source_features = [features[index] for index in source_indices.tolist()]
        matches = annotation.match(source_features, symbols, target_features, signature.gene_ids, warn_unmatched=False)
        return cls.from_matches(source_indices, matches)

    def subset(self, mask: BoolArray | IntArray) -> Self:
        return type(self)(self.source_indices[mask], self.target_indices[mask])

    def find_best_pair_indices(self, pair_scores: FloatArray) -> IntArray:
        """For each source feature in ascending order, return its pair with the highest score; on a tie, the first."""
        if (np.diff(self.source_indices) > 0).all():  # Each has one pair.
            return np.arange(len(self.source_indices))
        order = np.lexsort((self.target_indices, -pair_scores, self.source_indices))
        return order[np.unique(self.source_indices[order], return_index=True)[1]]


class MatchedSiteGenes(Struct, frozen=True, eq=False):
    """The genes of a rule that a site measures."""

    kept_indices: IntArray  # Among the rule's genes.
    feature_indices: IntArray  # Among the site's features.
    values: FloatArray  # (kept genes, samples), NaN where missing

    def compute_scores(self, site_rule: Rule) -> FloatArray:
        """Return (samples, scores). The genes of a transferred rule are in the order of the site's features."""
        samples = self.values[np.argsort(self.feature_indices, kind="stable")].T
        return np.array(list(map(site_rule.compute_scores, samples)))


def match_site_genes(
    signature: Predictor, pairs: FeaturePairs, expression: RowBlockMatrix, informative_mask: BoolArray, runner: Runner
) -> MatchedSiteGenes:
    """Of several features for one gene, select the one with the highest mean: a low-intensity one is mostly noise."""
    rule = signature.rule
    pairs = pairs.subset(np.isin(pairs.source_indices, rule.genes))
    if not len(pairs.source_indices):
        raise _build_coverage_error(signature, np.empty(0, np.intp))
    unique_targets, rows = np.unique(pairs.target_indices, return_inverse=True)
    values = read_feature_rows(expression, unique_targets, runner)[rows]
    is_informative = informative_mask[pairs.target_indices]
    is_measured = np.isfinite(values).sum(1) >= MIN_SAMPLE_COUNT + np.where(is_informative, 0, _MAX_RARE_COUNT)
    pairs, values, is_informative = pairs.subset(is_measured), values[is_measured], is_informative[is_measured]
    for row in np.flatnonzero(~is_informative):
        # A marker may be unexpressed because the site lacks its class. It is kept, at its floor, since its mean
        # would disclose the value of the one or two samples that express it.
        values[row] = np.sort(values[row][np.isfinite(values[row])])[:-_MAX_RARE_COUNT].mean()
    best_pairs = pairs.find_best_pair_indices(np.where(is_informative, np.nanmean(values, 1), -np.inf))
    [kept_indices] = np.nonzero(np.isin(rule.genes, pairs.source_indices))
    selected_pairs = best_pairs[np.searchsorted(pairs.source_indices[best_pairs], rule.genes[kept_indices])]
    informative_genes = kept_indices[is_informative[selected_pairs]]
    is_small = len(informative_genes) < PARAMETERS.small_rule_gene_count
    min_weight = PARAMETERS.min_small_rule_weight_fraction if is_small else PARAMETERS.min_weight_fraction
    if rule.weight_fractions[informative_genes].sum() < min_weight:
        raise _build_coverage_error(signature, informative_genes)
    return MatchedSiteGenes(kept_indices, pairs.target_indices[selected_pairs], values[selected_pairs])


def select_highest_features(
    pairs: FeaturePairs, source_indices: IntArray, expression: RowBlockMatrix, sample_count: int, runner: Runner
) -> IntArray:
    """Return the site's feature with the highest mean for each paired one of `source_indices`, in ascending order."""
    pairs = pairs.subset(np.isin(pairs.source_indices, source_indices))
    features, indices = np.unique(pairs.target_indices, return_inverse=True)
    [means] = compute_expression_moments(expression, features, np.zeros(sample_count, np.intp), runner).class_means
    return pairs.target_indices[pairs.find_best_pair_indices(means[indices])]


def list_missing_genes(signature: Predictor, kept_indices: IntArray) -> tuple[MissingGene, ...]:
    """Return the rule's other genes, in descending order of weight."""
    weights, genes = signature.rule.weight_fractions.tolist(), signature.genes
    indices = sorted(set(range(len(genes))) - set(kept_indices.tolist()), key=lambda index: (-weights[index], index))
    return tuple(MissingGene(genes[i], signature.symbols.get(genes[i], ""), weights[i]) for i in indices)


def warn_missing_genes(signature: Predictor, kept_indices: IntArray) -> None:
    if missing_genes := list_missing_genes(signature, kept_indices):
        warn(
            f"The samples lack {len(missing_genes):,} of the rule's {format_count(len(signature.genes), 'gene')}, with "
            f"{sum(gene.weight_share for gene in missing_genes):.1%} of its weight: {_format_genes(missing_genes)}."
        )


def _format_genes(genes: Sequence[MissingGene]) -> str:
    return format_list((gene.symbol or gene.feature for gene in genes), 5)


def build_id_hints(signature: Predictor) -> tuple[Hint, ...]:
    """Return the hints for an error about too few matched genes: the signature's id types, and how to add others."""
    id_types = [f"its own ids ({format_list(signature.genes, 2)})"]
    id_types += ["gene symbols"] if signature.feature_symbols else []
    id_types += GeneIds(signature.gene_ids).list_id_types()
    caveat = " Numeric ids count as Entrez ids only if they overlap those more than by chance."
    unannotated_side = "them" if signature.feature_symbols or signature.gene_ids else "each side"
    return (
        Hint(f"The signature knows its genes by: {'; '.join(id_types)}.{caveat if 'Entrez ids' in id_types else ''}"),
        Hint(
            t"If the samples' ids are of another type, give a table of gene symbols for {unannotated_side} "
            t"with {Option('annotation')}."
        ),
        GENE_INFO_HINT,
    )


def _build_coverage_error(signature: Predictor, kept_indices: IntArray) -> FitError:
    return FitError(
        f"Too few of the rule's genes are measured: the samples have values that vary for {len(kept_indices):,} of its "
        f"{format_count(len(signature.genes), 'gene')}, with {signature.rule.weight_fractions[kept_indices].sum():.0%} "
        f"of its weight. They lack {_format_genes(list_missing_genes(signature, kept_indices))}.",
        "Give the unfiltered values.",
        *build_id_hints(signature),
    )
