"""Reading a .signature file (docs/reference/file-format.md). `Signature.to_bytes` writes it."""

import os
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from msgspec import Meta, Struct

from samescale.errors import FormatError
from samescale.messages import Command, Option
from samescale.runtime.compatibility.novelty import ClassProfiles
from samescale.runtime.compatibility.tissue import TissueProfile
from samescale.runtime.io.container import Container, read_container
from samescale.runtime.rules.base import Rule
from samescale.runtime.rules.decision_rules import (
    BestScore,
    Calibration,
    CutOffs,
    DecisionRule,
    LogisticCutOff,
    OperatingPoint,
    Softmax,
)
from samescale.runtime.samples.rank_hashes import KnownSamples
from samescale.runtime.scales.file import read_scale
from samescale.runtime.settings import PathLike
from samescale.runtime.signature.adaptation import Adaptation
from samescale.runtime.signature.batches import BatchOffsets
from samescale.runtime.signature.checks import Check
from samescale.runtime.signature.evidence import ClassEvidence, RiskEvidence
from samescale.runtime.signature.platforms import PlatformEffects
from samescale.runtime.signature.signature import Provenance, Signature
from samescale.runtime.signature.summary import StudySummary

RULES = {  # The module and class of each rule. A diagnosis imports only its own.
    "centroids": ("centroids", "CentroidRule"),
    "weights": ("weights", "WeightedSumRule"),
    "correlation": ("correlation", "CorrelationRule"),
    "uncentred_correlation": ("correlation", "UncentredCorrelationRule"),
    "pairs": ("pairs", "PairRule"),
    "singscore": ("gene_sets", "SingscoreRule"),
    "ssgsea": ("gene_sets", "SsgseaRule"),
}


class _RuleEntry(Struct):
    name: str
    classes: Annotated[tuple[str, ...], Meta(min_length=2)]
    parameters: dict[str, float]


def read_rule(file: Container, feature_count: int) -> Rule:
    entry = file.read_section("rule", _RuleEntry)
    if entry.name not in RULES:
        raise FormatError(
            f"{file.name} uses the rule {entry.name!r}, which this samescale lacks.", "Upgrade samescale."
        )
    file.require(len(set(entry.classes)) == len(entry.classes), "it names a class twice")
    genes = file.read_indices("rule/genes", None, range(feature_count))
    base_fields: dict[str, Any] = {
        "classes": entry.classes,
        "genes": genes,
        "center": file.read_array("rule/center", "<f8", len(genes)),
        "spread": file.read_array("rule/spread", "<f8", len(genes)),
        "coefficients": file.read_array("rule/coefficients", "<f8", len(genes), None),
        "plausible": file.read_array("rule/plausible", "<f8", len(genes), 2),
    }
    file.require(bool(base_fields["spread"].min() > 1e-100), "its rule has a spread that is not positive")
    module_name, class_name = RULES[entry.name]
    rule_class: type[Rule] = getattr(import_module(f"samescale.runtime.rules.{module_name}"), class_name)
    try:
        return rule_class.read(file, base_fields, entry.parameters)
    except KeyError as error:
        raise file.build_corruption_error(f"its rule lacks the parameter {error}") from error


DECISION_RULE_TYPES: dict[str, type[DecisionRule]] = {
    decision_rule.name: decision_rule
    for decision_rule in (BestScore, Calibration, OperatingPoint, CutOffs, Softmax, LogisticCutOff)
}
_EVIDENCE_TYPES: dict[str, type[ClassEvidence | RiskEvidence]] = {
    ClassEvidence.name: ClassEvidence,
    RiskEvidence.name: RiskEvidence,
}


class _TaggedSection(Struct):
    name: str


def load_signature(path: PathLike) -> Signature:
    """Read and check a .signature file. It contains only data, so an untrusted file cannot execute code.

    Example:
        signature = samescale.load_signature("subtype.signature")
    """
    if not isinstance(path, str | os.PathLike):
        raise FormatError(f"A {type(path).__name__} is no signature.", "Give the signature, or its file's path, first.")
    return read_signature(read_container(Path(path)))


def read_signature(file: Container) -> Signature:
    scale = read_scale(file)
    if file.read_section("kind", str) != "signature":
        raise FormatError(
            f"{file.name} is a scale, which has no classifier.",
            "Give a signature.",
            t"To apply a scale, use {Command('preprocess')} with {Option('scale')}.",
        )
    if file.major_version == 1:
        from samescale.runtime.format_v1 import migrate_v1_signature

        file = migrate_v1_signature(file, scale.design.features)
    if file.major_version <= 2:
        from samescale.runtime.format_v2 import migrate_v2_signature

        file = migrate_v2_signature(file)
    if scale.compatibility is None:
        raise file.build_corruption_error("its manifest lacks `limits`")
    feature_count = len(scale.design.features)
    rule = read_rule(file, feature_count)
    decision_rule = _read_tagged_section(file, "calling", DECISION_RULE_TYPES)
    file.require(
        decision_rule.supports_shape(rule.coefficients.shape[1], len(rule.classes)), "its calls do not fit its rule"
    )
    evidence = None if file.is_null("evidence") else _read_tagged_section(file, "evidence", _EVIDENCE_TYPES)
    file.require(not evidence or evidence.is_consistent(rule.classes), "its evidence does not fit its rule")
    provenance = file.read_section("provenance", Provenance)
    file.require(provenance.positive in (None, *rule.classes), "its positive class is not among its classes")
    symbols = file.read_section("symbols", tuple[str, ...])
    file.require(len(symbols) in (0, feature_count), "its symbols do not fit its features")
    adaptation = None if file.is_null("adaptation") else file.read_section("adaptation", Adaptation)
    file.require(not adaptation or adaptation.is_consistent(rule.classes), "its adaptation does not fit its rule")
    profiles = (
        None if file.is_null("class_profiles") else ClassProfiles.read(file, feature_count, rule.classes, rule.genes)
    )
    summary = StudySummary.read(file, feature_count, rule)
    if profiles and summary:
        file.require(np.array_equal(profiles.features, summary.features), "its class profiles do not fit its study")
    signature = Signature(
        scale,
        scale.compatibility,
        rule,
        decision_rule,
        symbols,
        gene_ids=file.read_array("gene_ids", "|u1", None).tobytes() if "gene_ids.npy" in file.members else b"",
        class_profiles=profiles,
        tissue_profile=None if file.is_null("tissue") else TissueProfile.read(file, feature_count),
        batch_offsets=BatchOffsets.read(file, feature_count),
        withholding_reason=file.read_section("withholding_reason", str),
        platform_effects=PlatformEffects.read(file, len(summary.features)) if summary else None,
        checks=file.read_section("checks", tuple[Check, ...]),
        evidence=evidence,
        summary=summary,
        provenance=provenance,
        fingerprints=file.read_section("fingerprints", tuple[KnownSamples, ...]),
        adaptation=adaptation,
    )
    object.__setattr__(signature, "_content", file.content)  # Preserves the checksum of the file.
    return signature


def _read_tagged_section[SectionType](file: Container, key: str, types: Mapping[str, type[SectionType]]) -> SectionType:
    name = file.read_section(key, _TaggedSection).name
    file.require(name in types, f"its `{key}` is of an unknown kind")
    return file.read_section(key, types[name])
