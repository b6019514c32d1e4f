"""Checking a site's ids, sign and tissue against the study. Adapting would make any values resemble the study's."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from samescale.errors import FitError
from samescale.messages import Hint, Option, format_count
from samescale.runtime.adaptation.gene_matching import FeaturePairs, MatchedSiteGenes
from samescale.runtime.adaptation.id_check import check_ids
from samescale.runtime.adaptation.parameters import SIMILARITY_PARAMETERS as PARAMETERS
from samescale.runtime.adaptation.shared_genes import SharedGenes, compute_ranks
from samescale.runtime.arrays import FloatArray
from samescale.runtime.block_matrix import BlockMatrix, read_feature_rows
from samescale.runtime.compatibility.class_moments import compute_expression_moments
from samescale.runtime.compatibility.tissue import PROBE_ID, TissueProfile, compute_exceedance
from samescale.runtime.runner import Runner
from samescale.runtime.samples.design import FEATURE_COUNT_THRESHOLDS, Chip
from samescale.runtime.samples.sample import Sample, encode_values
from samescale.runtime.scales.base import Scale, is_log_transformed
from samescale.runtime.scales.identity import IdentityScale
from samescale.runtime.signature.checks import Check, CheckName
from samescale.runtime.signature.predictor import Predictor
from samescale.runtime.signature.summary import StudySummary

_PANEL_SIZE = FEATURE_COUNT_THRESHOLDS.panel
_TOO_FEW_GENES = "The site has too few genes or samples."
_NO_SKEWNESS = "The sign of ratios shows only in the genes' skewness, and the study's genes have none."
_WEAK_SKEWNESS = "The genes' skewness at the site is hardly related to the study's."
_HINTS: dict[CheckName, list[Hint]] = {
    "sign": [
        Hint("If lower values mean more expression, negate them, or give raw Ct values with their reference genes."),
        Hint(t"If higher values mean more, here and in the study, add {Option('vouch', True)}."),
    ],
    "tissue": [Hint(t"If you know that the tissue is the same, add {Option('vouch', True)}.")],
}


def check_similarity(
    parent: Predictor,
    summary: StudySummary,
    scale: Scale,
    site_symbols: Sequence[str],
    pairs: FeaturePairs,
    rule_genes: MatchedSiteGenes,
    expression: BlockMatrix,
    runner: Runner,
    *,
    override: bool,
) -> tuple[Check, ...]:
    """Raise FitError for wrong ids and noise; and for sign-inverted values and another tissue, unless `override`."""
    feature_count, sample_count = expression.shape
    moments = compute_expression_moments(expression, np.arange(feature_count), np.zeros(sample_count, int), runner)
    genes = SharedGenes.select(summary, pairs, moments, scale.design.informative)
    if isinstance(scale, IdentityScale) and _are_log_values(summary.means) and not _are_log_values(genes.site.means):
        raise FitError(
            "The values seem to be linear, but the rule works on logarithms, and the method none takes no logarithm.",
            t"Give their logarithms, or choose another {Option('method')}.",
        )
    ids = Check("ids", "impossible", None, _TOO_FEW_GENES)
    if len(genes) >= PARAMETERS.min_gene_count:
        coefficients = parent.rule.coefficients[rule_genes.kept_indices]
        read_rows = partial(read_feature_rows, expression, runner=runner)
        ids = check_ids(genes, scale.design, rule_genes.values, coefficients, read_rows)
    sign = _check_sign(genes, summary, scale, parent.scale.n_samples, sample_count)
    if sign.outcome == "overridden":
        tissue = Check("tissue", "impossible", None, "The direction of the values is in doubt.")
    else:
        tissue = _check_tissue(genes, parent, scale, site_symbols)
    for check in (sign, tissue):
        if check.outcome == "overridden" and not override:
            raise FitError(check.finding, *_HINTS[check.name])
    return ids, sign, tissue


def find_sign_withholding_reason(checks: Sequence[Check]) -> str:
    """Return the reason to withhold calls if the test of the sign was possible, but inconclusive."""
    if all(check.finding != _WEAK_SKEWNESS for check in checks):
        return ""
    return (
        "The signature gives scores but no calls: the site's samples do not confirm the sign of the ratios, and the "
        "opposite sign would reverse every call. Adapt it again with more samples or labels, or vouch for the sign."
    )


def _has_skewed_genes(skewness: FloatArray, n: int) -> bool:
    """Whether `skewness` varies more between genes than that of `n` normal values does."""
    return bool(skewness.var() > PARAMETERS.min_skewness_variance_ratio * 6 * (n - 2) / ((n + 1) * (n + 3)))


def _are_log_values(means: FloatArray) -> bool:
    return not len(means) or is_log_transformed(Sample("", *encode_values(means)))


def _check_sign(
    genes: SharedGenes, summary: StudySummary, scale: Scale, study_sample_count: int, site_sample_count: int
) -> Check:
    """The sign shows in the genes' means or, for ratios, in their skewness, which negating inverts too."""
    correlation, z_score = genes.mean_correlation, genes.skewness_z_score if len(genes) >= _PANEL_SIZE else None
    evidence = f"means of {format_count(len(genes), 'gene')} have a correlation of {correlation:.2f} with the study's"
    has_means = z_score is None or genes.study.has_profile or genes.site.has_profile
    has_means &= bool(summary.means.var() > (summary.deviations**2).mean())
    figure, verb = correlation, "seem to"
    if isinstance(scale, IdentityScale) and len(genes) < _PANEL_SIZE:  # Often ΔCt, so the sign needs confirmation.
        is_inverted = correlation < PARAMETERS.sign_correlation
        verb = verb if correlation < -PARAMETERS.sign_correlation else "may"
    elif has_means and abs(correlation) > PARAMETERS.sign_correlation:
        is_inverted = correlation < 0
    elif len(genes) >= _PANEL_SIZE and not (genes.study.is_centred or genes.site.is_centred):
        return Check("sign", "impossible", correlation, f"The {evidence}.")  # A floor would skew intensities.
    elif z_score is not None and _has_skewed_genes(genes.study.skewness, study_sample_count):
        lower_bound, upper_bound = PARAMETERS.inverted_sign_z_score, PARAMETERS.sign_z_score
        if site_sample_count < PARAMETERS.many_sample_count:
            lower_bound, upper_bound = -PARAMETERS.few_sample_sign_z_score, PARAMETERS.few_sample_sign_z_score
        if lower_bound < z_score < upper_bound:
            return Check("sign", "impossible", z_score, _WEAK_SKEWNESS)
        figure, is_inverted = z_score, z_score < 0
        verb = verb if z_score < -PARAMETERS.sign_z_score else "may"
        direction = "the opposite way to" if is_inverted else "the same way as"
        evidence = f"genes' distributions are skewed {direction} the study's (z = {z_score:.1f})"
    elif summary.skewness is None:
        reason = "The parent's file lacks the genes' skewness: its study is small, or its format is older than 3.0."
        return Check("sign", "impossible", correlation, reason)
    else:
        return Check("sign", "impossible", z_score, _TOO_FEW_GENES if z_score is None else _NO_SKEWNESS)
    if not is_inverted:
        return Check("sign", "passed", figure, f"The {evidence}.")
    finding = (
        f"The values {verb} be sign-inverted, as ΔCt values and dye-swapped ratios are, which would reverse every "
        f"call: the {evidence}."
    )
    return Check("sign", "overridden", figure, finding)


def _check_tissue(genes: SharedGenes, parent: Predictor, scale: Scale, site_symbols: Sequence[str]) -> Check:
    """Compare the lineage markers' ranks among the shared genes or, without symbols, the means of identical probes."""
    if len(genes) < _PANEL_SIZE:
        return Check("tissue", "impossible", None, _TOO_FEW_GENES)
    if not (genes.study.has_profile and genes.site.has_profile):
        return Check("tissue", "impossible", None, "Ratios and centred values do not show which genes are abundant.")
    study_symbols = parent.feature_symbols or (() if site_symbols else parent.scale.design.features)
    pairs = zip(genes.pairs.source_indices.tolist(), genes.pairs.target_indices.tolist(), strict=True)
    symbols = [study_symbols[source] if study_symbols else site_symbols[target] for source, target in pairs]
    if parent.class_profiles:  # The site may have only one of the classes.
        profile = TissueProfile.fit(
            np.arange(len(genes)), symbols, parent.class_profiles.means[:, genes.summary_indices]
        )
    else:
        profile = TissueProfile.fit(np.arange(len(genes)), symbols, genes.study.means[None], genes.study.stds)
    if profile:
        result = profile.compute_distance(genes.site.means)
        if result.is_other_tissue:
            return Check("tissue", "overridden", result.distance, result.format_finding("The samples seem to be"))
        finding = f"The markers of {len(profile.lineages)} lineages rank as in the study ({result.format_figure()})."
        return Check("tissue", "passed", result.distance, finding)

    if not _are_probes_comparable(genes, parent.scale, scale):
        return Check("tissue", "impossible", None, "Too few lineage markers are among the genes' symbols.")
    site_means = np.interp(compute_ranks(genes.site.means), np.arange(len(genes)), np.sort(genes.study.means))
    score, limit = compute_exceedance(site_means, genes.study.means, genes.study.stds), PARAMETERS.probe_tissue_limit
    figure = f"genes that are silent in the study (score {score:.1f}, limit {limit:.1f})."
    if score > limit:
        return Check("tissue", "overridden", score, f"The samples seem to be of another tissue: they express {figure}")
    return Check("tissue", "passed", score, f"The samples express no {figure}")


def _are_probes_comparable(genes: SharedGenes, study: Scale, site: Scale) -> bool:
    """Whether study and site have the same probes, with the same preprocessing."""
    study_ids = (study.design.features[index] for index in genes.pairs.source_indices)
    site_ids = (site.design.features[index] for index in genes.pairs.target_indices)
    shared_ids = [study_id for study_id, site_id in zip(study_ids, site_ids, strict=True) if study_id == site_id]
    if 2 * len(shared_ids) < len(genes):
        return False
    first, second = study.design, site.design
    if isinstance(first, Chip) and isinstance(second, Chip) and first.chip_type == second.chip_type:
        return study.needs_mismatches == site.needs_mismatches
    # A table does not state its preprocessing, but MAS5 and RMA, for one, disagree about which genes vary.
    return (
        genes.mean_correlation > PARAMETERS.comparable_mean_correlation
        and genes.std_correlation > PARAMETERS.comparable_std_correlation
        and any(map(PROBE_ID.fullmatch, shared_ids))
    )
