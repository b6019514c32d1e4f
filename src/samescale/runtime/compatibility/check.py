"""The fitted compatibility check: a sample's distance from the study, and two limits on it."""

from dataclasses import asdict, dataclass
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from msgspec import Meta, Struct
from numpy.typing import NDArray

from samescale.messages import Command, Hint, Message
from samescale.runtime.arrays import BoolArray, FloatArray, IntArray
from samescale.runtime.io.container import Container, SerializedParts

_MAX_DEVIATION = 2  # In units of `overall_std`, so that one erroneous value cannot make a sample incompatible.
_MAX_MODULE_LABEL = 100
GENERAL_CAUSE = "It may be another tissue, a failed measurement, or have a batch effect."
ADAPT_HINT = Hint(t"If it comes from another laboratory or platform, use {Command('adapt')} with samples from there.")


def compute_out_of_range_rms(
    values: FloatArray, means: FloatArray, half_widths: FloatArray, overall_std: float
) -> FloatArray:
    """Return the RMS deviation outside the reference ranges, `means` ± `half_widths`, in units of `overall_std`."""
    deviations = np.abs(values - means)
    deviations -= half_widths
    deviations.clip(0, _MAX_DEVIATION * overall_std, out=deviations)
    observed_count = values.shape[-1]
    if (is_missing := np.isnan(deviations)).any():
        deviations[is_missing], observed_count = 0, (~np.isnan(values)).sum(-1)
    return np.sqrt(_sum_products(deviations, deviations) / np.maximum(observed_count, 1)) / overall_std


def match_study_moments(values: FloatArray, means: FloatArray, overall_std: float) -> FloatArray:
    """Rescale `values` to the study's overall mean and standard deviation."""
    is_observed = ~np.isnan(values)
    observed_count = np.maximum(is_observed.sum(-1, keepdims=True), 1)
    centred = _subtract_mean(values, is_observed)
    std = np.sqrt((centred * centred).sum(-1, keepdims=True) / observed_count)
    overall_mean = np.where(is_observed, means, 0).sum(-1, keepdims=True) / observed_count
    return np.where(is_observed, overall_mean + centred * overall_std / np.where(std > 0, std, 1), np.nan)


def compute_reference_correlation(
    values: FloatArray, means: FloatArray, half_widths: FloatArray, modules: IntArray | None
) -> FloatArray:
    """Return the correlation with `means` or, given `modules`, that of features' deviations with their module means.

    `modules` holds each feature's 1-based label, negated if it is anticorrelated with its module, and 0 for none.
    """
    if modules is None:
        return compute_correlation(values, means)
    indices = np.flatnonzero(modules)
    labels, signs = np.abs(modules[indices]), np.sign(modules[indices])
    deviations = ((values - means) / half_widths).take(indices, -1)
    is_observed = ~np.isnan(deviations)
    signed = signs * _subtract_mean(deviations, is_observed)
    explained_squares = sum(
        signed[..., labels == label].sum(-1) ** 2 / np.maximum(is_observed[..., labels == label].sum(-1), 1)
        for label in np.unique(labels)
    )
    total_squares = (signed * signed).sum(-1)
    return np.sqrt(explained_squares / np.where(total_squares > 0, total_squares, np.inf))


def compute_correlation(first: FloatArray, second: FloatArray) -> FloatArray:
    """Return Pearson's r, or 0 where either argument is constant."""
    is_observed = ~(np.isnan(first) | np.isnan(second))
    first, second = _subtract_mean(first, is_observed), _subtract_mean(second, is_observed)
    norm = np.sqrt(_sum_products(first, first) * _sum_products(second, second))
    return _sum_products(first, second) / np.where(norm > 0, norm, np.inf)


def _sum_products(first: FloatArray, second: FloatArray) -> FloatArray:
    return np.einsum("...i,...i", first, second)  # Not BLAS, whose summation order depends on the CPU.


def _subtract_mean(values: FloatArray, is_observed: BoolArray) -> FloatArray:
    """Centre the observed values, and set the others to 0."""
    if is_observed.all():
        return values - values.mean(-1, keepdims=True)
    mean = np.where(is_observed, values, 0).sum(-1, keepdims=True) / np.maximum(is_observed.sum(-1, keepdims=True), 1)
    return np.where(is_observed, values - mean, 0)


type CompatibilityStatus = Literal["ok", "unusual", "incompatible"]


@dataclass(frozen=True)
class Limits:
    """The distances above which a sample is unusual or incompatible, and VSN's limit on the likelihood."""

    unusual: float
    incompatible: float
    neg_log_likelihood: float | None


class CompatibilityResult(Struct, frozen=True):
    status: CompatibilityStatus
    note: str
    distance: float
    likelihood_ok: bool | None


class _CompatibilityEntry(Struct):
    """The keys of the manifest's "limits" section besides those of `Limits`."""

    unit: Annotated[float, Meta(ge=1e-100)]  # `overall_std`
    pattern_weight: Annotated[float, Meta(ge=0, le=1e100)]  # `correlation_weight`
    levelled: bool  # `match_moments`
    outliers: Annotated[int, Meta(ge=0)]  # `outlier_count`


@dataclass(frozen=True, eq=False)
class Compatibility:
    """A sample's distance is the larger of its out-of-range RMS and `correlation_weight` × (1 − r)."""

    # Templates for reports and the model card. `reference` is "study's" or "site's".
    distance_definition: ClassVar = (
        "A sample's distance measures how far its values lie outside the {reference} reference ranges."
    )
    privacy_notice: ClassVar = ""
    low_correlation_cause: ClassVar = (
        "Its values correlate poorly with the study's: they may be misaligned with their ids, or noise."
    )

    informative: BoolArray  # A mask over the scale's features. The arrays below cover only those that it selects.
    means: FloatArray
    half_widths: FloatArray  # A feature's reference range is its mean ± its half-width.
    modules: IntArray | None  # For a study without a mean profile: see `compute_reference_correlation`.
    overall_std: float  # The standard deviation of all of the study's values.
    correlation_weight: float
    match_moments: bool  # Whether a sample is first rescaled to the study's mean and standard deviation.
    limits: Limits
    outlier_count: int  # The number of the study's samples that were excluded from the fit.
    group_means: FloatArray | None = None  # (groups, features), for a small panel whose groups share no mean profile.

    @classmethod
    def read(cls, file: Container, informative: BoolArray) -> Self:
        limits, feature_count = file.read_section("limits", Limits), int(informative.sum())
        entry = file.read_section("limits", _CompatibilityEntry)
        means = file.read_array("limits/means", "<f8", feature_count)
        half_widths = file.read_array("limits/reach", "<f8", feature_count)
        file.require(bool(half_widths.min() > 1e-100), "its reference ranges are not valid")
        modules = None
        if "limits/modules.npy" in file.members:
            valid_labels = range(-_MAX_MODULE_LABEL, _MAX_MODULE_LABEL + 1)
            modules = file.read_indices("limits/modules", feature_count, valid_labels)
            file.require(bool(modules.any()), "its modules are empty")
        group_means = None
        if "limits/group_means.npy" in file.members:
            group_means = file.read_array("limits/group_means", "<f8", None, feature_count)
            file.require(len(group_means) > 1, "it has the means of fewer than two groups")
        return cls(
            informative,
            means,
            half_widths,
            modules,
            overall_std=entry.unit,
            correlation_weight=entry.pattern_weight,
            match_moments=entry.levelled,
            limits=limits,
            outlier_count=entry.outliers,
            group_means=group_means,
        )

    def serialize(self) -> SerializedParts:
        entry = {
            "unit": self.overall_std,
            "pattern_weight": self.correlation_weight,
            "levelled": self.match_moments,
            "outliers": self.outlier_count,
        }
        array_by_key: dict[str, NDArray[Any] | None] = {
            "limits/means": self.means,
            "limits/reach": self.half_widths,
            "limits/modules": self.modules,
            "limits/group_means": self.group_means,
        }
        arrays = {key: array for key, array in array_by_key.items() if array is not None}
        return {"limits": asdict(self.limits) | entry}, arrays

    def check_sample(
        self, expression: FloatArray, neg_log_likelihood: float | None = None, cause: str = ""
    ) -> CompatibilityResult:
        """Check one sample's `expression` (features,), on the scale. `cause` explains a large distance, if known."""
        values = expression[self.informative]
        if self.match_moments:
            values = match_study_moments(values, self.means, self.overall_std)
        range_distance = float(compute_out_of_range_rms(values, self.means, self.half_widths, self.overall_std))
        correlation = max(
            float(compute_reference_correlation(values, means, self.half_widths, self.modules))
            for means in self._mean_profiles
        )
        correlation_distance = self.correlation_weight * (1 - correlation)
        distance = max(range_distance, correlation_distance)
        status, note = self._classify_distance(distance, correlation_distance, cause)
        limit = self.limits.neg_log_likelihood
        likelihood_ok = None if neg_log_likelihood is None or limit is None else neg_log_likelihood <= limit
        return CompatibilityResult(status, note, distance, likelihood_ok)

    def synthesize_expression(self) -> FloatArray:
        """Return compatible expression that is no real sample's, with NaN for the features that are not informative."""
        expression = np.full(len(self.informative), np.nan)
        noise = np.sin(np.arange(len(self.means)) ** 2.0)  # Pseudorandom, and independent of NumPy's generators.
        if self.modules is not None:
            noise = (noise + 2 * np.sign(self.modules) * (-1) ** np.abs(self.modules)) / 1.5
        noise *= np.minimum(self.half_widths, 2 * self.overall_std) / 3
        expression[self.informative] = self._mean_profiles[0] + noise
        return expression

    @property
    def _mean_profiles(self) -> FloatArray:
        return self.means[None] if self.group_means is None else self.group_means

    def holds_personal_values(self, sample_count: int, method: str) -> bool:
        """Whether `means` discloses individuals' values, for a scale that `method` fitted to `sample_count` samples."""
        return False

    def _classify_distance(
        self, distance: float, correlation_distance: float, cause: str
    ) -> tuple[CompatibilityStatus, str]:
        limits, prefix = self.limits, f"Its distance from the study, {distance:.3f}, exceeds"
        if limits.unusual >= limits.incompatible:
            return "incompatible", (
                "This signature's limit for unusual samples is not below its limit for incompatible ones, so it "
                "cannot distinguish a sample from noise. It must be trained again."
            )
        if distance > limits.incompatible:
            default_cause = self.low_correlation_cause if correlation_distance > limits.incompatible else GENERAL_CAUSE
            finding = f"{prefix} the limit of {limits.incompatible:.3f}. "
            return "incompatible", Message(finding, cause or default_cause, ADAPT_HINT)
        if distance > limits.unusual:
            return "unusual", Message(
                f"{prefix} {limits.unusual:.3f}, the limit for about 95% of the study's own samples, so its call is "
                "less reliable than theirs.",
                f" {cause}" if cause else ADAPT_HINT,
            )
        return "ok", ""
