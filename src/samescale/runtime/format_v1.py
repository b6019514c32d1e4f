"""File format 1.0: its compatibility check, and the migration of its other sections. Scores remain bit-identical."""

from collections.abc import Sequence
from typing import Annotated, Self

import msgspec
import numpy as np
from msgspec import Meta, Struct

from samescale.runtime.arrays import BoolArray, FloatArray
from samescale.runtime.compatibility.check import GENERAL_CAUSE, Compatibility, Limits
from samescale.runtime.io.container import Container, SerializedParts
from samescale.runtime.rules.centroids import compute_z_score_bounds

_CONFOUNDING_WARNING = (
    "The study's classes are confounded with scan date, so the signature may have learned the day of "
    "the scan, and its accuracy may be too high. Validate it on another cohort."
)


class MedianCompatibility(Compatibility):
    """A check without reference ranges: `means` are medians, `half_widths` are infinite and the distance is 1 − r."""

    distance_definition = "A sample's distance is one minus its correlation with the study's median profile."
    privacy_notice = " Its profile holds, for each feature, the mean of just two samples' values."
    low_correlation_cause = GENERAL_CAUSE

    @classmethod
    def read(cls, file: Container, informative: BoolArray) -> Self:
        limits, feature_count = file.read_section("limits", Limits), int(informative.sum())
        medians = file.read_array("limits/median_profile", "<f8", feature_count)
        return cls(informative, medians, np.full(feature_count, np.inf), None, 1, 1, False, limits, outlier_count=0)

    def serialize(self) -> SerializedParts:
        """Return nothing, so that a .scale file omits the medians, which are single samples' values."""
        return {}, {}

    def synthesize_expression(self) -> FloatArray:
        expression = np.full(len(self.informative), np.nan)
        expression[self.informative] = self.means
        return expression

    def holds_personal_values(self, sample_count: int, method: str) -> bool:
        """The median of an odd number of values is one of them. That of counts is half of one if the other is zero."""
        return sample_count % 2 == 1 or method == "counts"


class _Classifier(Struct):
    classes: tuple[str, ...]
    priors: list[float]
    threshold: Annotated[float, Meta(ge=0, le=1e100)]
    temperature: float
    held_out: int
    min_probability: float
    symbols: dict[str, str]


class _Grid(Struct):
    thresholds: list[float]
    genes: list[int]
    errors: list[int]
    class_error: list[float]
    training_error: list[float]


class _Evidence(Struct):
    classes: tuple[str, ...]
    confusion: list[list[Annotated[int, Meta(ge=0, le=2**31)]]]
    folds: int
    patients: int
    class_patients: list[int]
    grid: _Grid
    confounded: bool


class _Provenance(Struct):
    version: str
    label: str
    group: str | None
    seed: int
    threshold_was_given: bool


def migrate_v1_signature(file: Container, features: Sequence[str]) -> Container:
    classifier, evidence = file.read_section("classifier", _Classifier), file.read_section("evidence", _Evidence)
    class_sizes = np.array([sum(row) for row in evidence.confusion])
    is_consistent = (
        len(class_sizes) == len(classifier.classes) > 1
        and class_sizes.min() > 0
        and class_sizes.sum() == classifier.held_out
    )
    file.require(bool(is_consistent), "its evidence does not fit its classifier")
    offsets = file.read_array("classifier/offsets", "<f8", None, len(class_sizes))
    # An upper bound on the shrinkage of each class mean, in units of `spread`.
    shrinkage = classifier.threshold * np.sqrt(1 / class_sizes - 1 / class_sizes.sum())
    sections = {
        "rule": {"name": "centroids", "classes": classifier.classes, "parameters": {"threshold": classifier.threshold}},
        "calling": {
            "name": "calibration",
            "temperature": classifier.temperature,
            "held_out": classifier.held_out,
            "min_probability": classifier.min_probability,
        },
        "evidence": {
            "name": "classes",
            **msgspec.structs.asdict(evidence),
            "cohorts": 1,
            "uncalled": None,
            "chosen_share": {},
            "cautions": [_CONFOUNDING_WARNING] if evidence.confounded else [],
            "search": None,
        },
        "provenance": {
            **msgspec.structs.asdict(file.read_section("provenance", _Provenance)),
            "time": None,
            "cautions": [],
        },
        "adaptation": None,
        "fingerprints": [{"role": "training", "hashes": file.read_section("fingerprints", list[str])}],
        "symbols": [classifier.symbols.get(feature, "") for feature in features] if classifier.symbols else [],
    }
    arrays = {
        "rule/genes": file.read_array("classifier/genes", "<i4", None),
        "rule/center": file.read_array("classifier/center", "<f8", None),
        "rule/spread": file.read_array("classifier/spread", "<f8", None),
        "rule/coefficients": offsets,
        "rule/plausible": compute_z_score_bounds(np.hstack([offsets - shrinkage, offsets + shrinkage])),
        "rule/priors": np.array(classifier.priors, float),
    }
    return file.with_parts(sections, arrays)
