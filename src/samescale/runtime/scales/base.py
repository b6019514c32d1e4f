"""The interface of a scale: immutable after its fit, and the only way in which a new sample is preprocessed."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from msgspec import UNSET, Meta, Struct, UnsetType
from numpy.typing import NDArray

from samescale.errors import ChipMismatchError, StudyError
from samescale.messages import Command, Hint, Message, format_count
from samescale.runtime.arrays import FloatArray
from samescale.runtime.compatibility.check import Compatibility
from samescale.runtime.io.atomic import check_output_type, write_file_atomically
from samescale.runtime.io.container import Container, SerializedParts, pack_container
from samescale.runtime.samples.design import Chip, Design, ProbeSelection
from samescale.runtime.samples.privacy import DuplicateSamplesError
from samescale.runtime.samples.sample import Sample
from samescale.runtime.scales.artifacts import find_artifact_rejection_reason
from samescale.runtime.settings import PathLike
from samescale.version import VERSION

MIN_SCALE_FILE_SAMPLE_COUNT = 3
PositiveInt = Annotated[int, Meta(ge=1, le=2**31)]


class ChipEntry(Struct):
    chip_type: str | None
    layout: str
    columns: PositiveInt
    rows: PositiveInt


class MatrixEntry(Struct):
    duplicates: Literal["max", "sum"]  # How the rows of a repeated id are aggregated.
    usual_gaps: Annotated[float, Meta(ge=0, le=1)] = 0.0  # The mean fraction of missing values.
    reading: dict[str, str] = {}  # The options with which the study's table was read.
    transcripts: dict[str, list[str]] = {}  # For each feature that is a sum, the ids of its transcripts.
    lengths: dict[str, Annotated[float, Meta(gt=0, lt=1e12)]] | UnsetType = UNSET  # Their mean effective lengths.


class ScaleEntry(Struct):
    method: str
    samples: PositiveInt
    parameters: dict[str, float]
    chip: ChipEntry | None
    matrix: MatrixEntry | None


def check_scale_file_sample_count(sample_count: int) -> None:
    if sample_count < MIN_SCALE_FILE_SAMPLE_COUNT:
        raise StudyError(
            f"A scale file needs at least {MIN_SCALE_FILE_SAMPLE_COUNT} samples, since one made from {sample_count} "
            "would disclose their values. Add samples, or do not save the scale."
        )


def serialize_scale(
    method: str, design: Design, sample_count: int, fitted_fields: Mapping[str, Any], *, include_mismatches: bool
) -> SerializedParts:
    """Return sections and arrays. `fitted_fields` holds the method's own scalars and arrays, by file key."""
    parameters = {key: value for key, value in fitted_fields.items() if not isinstance(value, np.ndarray)}
    entry = ScaleEntry(method, sample_count, parameters, None, None)
    arrays: dict[str, NDArray[Any]]
    if isinstance(design, Chip):
        entry.chip = ChipEntry(design.chip_type, design.layout, design.columns, design.rows)
        arrays = {"chip/starts": design.starts, "chip/pm": design.pm}
        if include_mismatches and design.mm is not None:
            arrays["chip/mm"] = design.mm
    else:
        read_options = dict(sorted(design.read_options.items()))
        entry.matrix = MatrixEntry(
            "sum" if design.sums_duplicates else "max", design.mean_missing_fraction, read_options
        )
        for transcript, feature in sorted(design.transcripts.items()):
            entry.matrix.transcripts.setdefault(feature, []).append(transcript)
        entry.matrix.lengths = dict(design.gene_lengths) or UNSET
        arrays = {"matrix/informative": design.informative}
    arrays |= {f"scale/{key}": value for key, value in fitted_fields.items() if key not in parameters}
    return {"written_by": f"samescale {VERSION}", "scale": entry, "features": design.features}, arrays


MAX_MISSING_FEATURE_FRACTION = 0.25  # Of the informative features, in addition to the study's mean missing fraction.
_ADAPT_TO_UNITS_HINT = Hint(t"Or use {Command('adapt')} with samples like this one.")


@dataclass(frozen=True, eq=False)
class Profile:
    """One sample on a scale."""

    values: FloatArray  # (features,), on the classifier's log2 scale; NaN where missing
    neg_log_likelihood: float | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Scale(ABC):
    """The parameters that a method fitted to a study. The names of a subclass's own fields are keys of its file."""

    method: ClassVar[str]  # The name of the preprocessing method, such as "rma".
    title: ClassVar[str]
    design_types: ClassVar[tuple[type, ...]]
    needs_mismatches: ClassVar[bool] = False
    preserves_sample_moments: ClassVar[bool] = False  # Whether a sample keeps its own mean and standard deviation.
    has_likelihood: ClassVar[bool] = False

    design: Design  # The chip or the features that a sample must have.
    n_samples: int  # The number of samples that it was fitted to.
    # These two are computed after the fit, from the study's expression.
    compatibility: Compatibility | None = field(default=None, kw_only=True)
    is_fitted_to_duplicates: bool = field(default=False, kw_only=True)

    @classmethod
    @abstractmethod
    def read(cls, file: Container, design: Design, sample_count: int, parameters: dict[str, float]) -> Self:
        """Read and validate the subclass's fields."""

    def apply(self, sample: Sample, selection: ProbeSelection | None = None, *, skip_checks: bool = False) -> Profile:
        """Transform one sample. Unless `skip_checks`, a rejection reason raises `ChipMismatchError`."""
        if not skip_checks and (reason := self.find_rejection_reason(sample, _ADAPT_TO_UNITS_HINT)):
            raise ChipMismatchError(t"{sample.name} {reason}")
        return self._transform(sample, selection or self.design.full_selection)

    def find_rejection_reason(self, sample: Sample, units_hint: str = "") -> str | None:
        """Return why the scale cannot be applied to `sample`, as a clause that follows the sample's name.

        `units_hint` is appended if the reason is that the sample has other units than the study.
        """
        return (
            find_artifact_rejection_reason(self.design, sample)
            or self._find_missingness_rejection_reason(sample)
            or ((reason := self._find_units_rejection_reason(sample)) and Message(reason, units_hint))
        )

    def find_deviation_cause(self, sample: Sample) -> str:
        """Return a sentence on a property of `sample` that would explain a large distance from the study, or ""."""
        return ""

    def find_discordant_references(self, expression: FloatArray) -> dict[str, float]:
        """Return, for each reference gene that disagrees with the others, the shift of `expression` without it."""
        return {}

    def count_missing_features(self, sample: Sample) -> int:
        """Return the number of informative features without a value. It is 0 for an array."""
        if sample.observed_unique_count == len(sample.unique_values):
            return 0
        return int(np.count_nonzero(sample.inverse_indices[self.design.informative] == sample.observed_unique_count))

    def synthesize_raw_values(self, expression: FloatArray) -> FloatArray:
        """Return raw values (probes,) that the scale transforms to approximately `expression`."""
        return np.exp2(expression).repeat(np.diff(self.design.starts))

    def to_output_units(self, values: FloatArray) -> FloatArray:
        """Convert a profile's values to the units of expression tables."""
        return values

    def serialize(self) -> SerializedParts:
        """Return the scale's sections and arrays, without those of `compatibility`."""
        own_fields = fields(self)[len(fields(Scale)) :]
        fitted_fields = {own_field.name: getattr(self, own_field.name) for own_field in own_fields}
        return serialize_scale(
            self.method, self.design, self.n_samples, fitted_fields, include_mismatches=self.needs_mismatches
        )

    def save(self, path: PathLike) -> None:
        """Write a .scale file, with which `preprocess` puts later samples on this scale."""
        check_scale_file_sample_count(self.n_samples)
        if self.is_fitted_to_duplicates:
            raise DuplicateSamplesError
        check_output_type(Path(path), "a scale")
        sections, arrays = self.serialize()
        if self.compatibility:
            limit_sections, limit_arrays = self.compatibility.serialize()
            sections, arrays = limit_sections | sections, arrays | limit_arrays
        write_file_atomically(Path(path), pack_container("scale", sections, arrays))

    @abstractmethod
    def _transform(self, sample: Sample, selection: ProbeSelection) -> Profile: ...

    def _find_units_rejection_reason(self, sample: Sample) -> str | None:
        return None

    def _find_missingness_rejection_reason(self, sample: Sample) -> str | None:
        if not (missing_count := self.count_missing_features(sample)):
            return None
        informative_count = self.design.informative.sum()
        max_fraction = min(0.9, MAX_MISSING_FEATURE_FRACTION + self.design.mean_missing_fraction)
        if missing_count <= max(max_fraction * informative_count, 2):
            return None
        return Message(
            f"lacks {missing_count:,} of the scale's {informative_count:,} features, and at most {max_fraction:.0%} "
            "may be missing. Give the unfiltered matrix.",
            Hint(t"If it is from another platform, use {Command('adapt')}."),
        )

    def __repr__(self) -> str:
        return f"<{self.title} scale from {format_count(self.n_samples, 'sample')} on {self.design!r}>"


class LookupTableScale(Scale):
    """A scale on which, within one sample, a feature's expression is a function of its raw value alone."""

    @abstractmethod
    def build_lookup_table(self, sample: Sample) -> FloatArray:
        """Return the expression for each of `sample.unique_values`."""

    def _transform(self, sample: Sample, selection: ProbeSelection) -> Profile:
        return Profile(self.build_lookup_table(sample).take(selection.take_probes(sample.inverse_indices)))


LOG_TRANSFORMED_MESSAGE = "seems to hold logged values (small, and without a long upper tail)"
_MAX_LOG_VALUE = 64  # No measurement reaches 2**64.
_MIN_LINEAR_TAIL_RATIO = 10  # The 99.9th percentile divided by the upper quartile.


def is_log_transformed(sample: Sample) -> bool:
    """Return False if the values are large or, in any unit, strongly right-skewed."""
    unique_values = sample.unique_values[: sample.observed_unique_count]
    is_positive = unique_values > 0
    if not is_positive.any():
        return True
    cumulative_counts = np.cumsum(sample.counts[: sample.observed_unique_count][is_positive])
    indices = np.searchsorted(cumulative_counts, cumulative_counts[-1] * np.array([0.75, 0.999]))
    upper_quartile, upper_tail = unique_values[is_positive][indices]
    # Log ratios and z-scores can have a long upper tail too, but then also have a long negative one.
    is_right_skewed = upper_tail > _MIN_LINEAR_TAIL_RATIO * upper_quartile and upper_tail > -4 * unique_values[0]
    return bool(upper_tail < _MAX_LOG_VALUE and not is_right_skewed)


def find_zeros_rejection_reason(sample: Sample) -> str | None:
    """Detect zeros that encode missing values: they lie far below the smallest positive values."""
    values = sample.unique_values[: sample.observed_unique_count]
    if values[0] != 0 or len(values) < 12 or values[1] <= min(50, values[11] - values[1]):
        return None
    return (
        f"has {format_count(int(sample.counts[0]), 'zero')}, although its other values begin at {values[1]:,.10g}. "
        "Such zeros mean missing, as MaxQuant writes it. Replace them with NA or with empty cells."
    )
