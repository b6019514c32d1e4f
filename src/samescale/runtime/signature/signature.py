"""The Signature: a scale, compatibility limits, a rule, evidence and provenance."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
from numpy.typing import NDArray

from samescale.errors import ChipMismatchError, FormatError, SamescaleError, StudyError
from samescale.messages import Command, Hint, Message, Option, format_count, format_list
from samescale.runtime import extensions
from samescale.runtime.compatibility.check import Limits
from samescale.runtime.compatibility.tissue import is_centred
from samescale.runtime.inputs.study import Inputs, Study, to_study
from samescale.runtime.io.atomic import check_output_type, write_file_atomically
from samescale.runtime.io.container import pack_container
from samescale.runtime.io.tables.writer import Row, Tabular
from samescale.runtime.rules.decision_rules import list_cut_off_warnings
from samescale.runtime.runner import Resources
from samescale.runtime.samples.design import FEATURE_COUNT_THRESHOLDS, Design, MatrixDesign
from samescale.runtime.samples.fingerprints import compute_fingerprints, find_copies
from samescale.runtime.samples.rank_hashes import KnownSamples
from samescale.runtime.samples.sample import Sample
from samescale.runtime.settings import PathLike
from samescale.runtime.signature.adaptation import Adaptation
from samescale.runtime.signature.checks import Check, format_check_warnings
from samescale.runtime.signature.diagnoses import Diagnoses
from samescale.runtime.signature.evidence import ClassEvidence, RiskEvidence
from samescale.runtime.signature.platforms import PlatformEffects
from samescale.runtime.signature.predictor import Diagnosis, Predictor
from samescale.runtime.signature.study_diagnosis import diagnose_study
from samescale.runtime.signature.summary import StudySummary
from samescale.runtime.warning_log import collect_warnings, warn

if TYPE_CHECKING:
    from samescale.runtime.annotation.annotation import AnnotationInputs

TRANSFER_HINT = Hint(
    t"For a provisional call from a single sample of another platform, add {Option('transfer', True)}."
)
_PARENT_HINT = Hint("This signature is adapted already, so adapting needs the one that it was made from.")


@dataclass(frozen=True)
class Provenance:
    """The parameters of training. No field identifies a sample, path, host or date."""

    version: str  # Of samescale.
    label: str  # The sheet's column of classes or of events; for a frozen rule, its name.
    time: str | None  # The column of follow-up times, for a prognostic signature.
    group: str | None
    seed: int
    threshold_was_given: bool
    cautions: tuple[str, ...]  # Warnings about a frozen rule, such as unmatched genes.
    name: str | None = None  # The title that the user gave.
    time_unit: str | None = None  # Of follow-up times, such as "months".
    positive: str | None = None  # The class that sensitivity refers to.
    gene_selection: str = ""  # Sentences on any limit to the candidate genes.
    reference_genes: tuple[str, ...] = ()  # Suggested for a panel of a short rule's genes.
    event_value: str | None = None  # The value of the column `label` that marks an event, if it is not 1.
    exclusions: dict[str, int] = field(default_factory=dict)  # The count of unused samples, by reason.


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Signature(Predictor, Tabular):
    """Everything needed to diagnose one new sample. Its table form lists the genes.

    Example:
        [result] = samescale.load_signature("subtype.signature").diagnose("patient.CEL.gz")
    """

    evidence: ClassEvidence | RiskEvidence | None  # None for a frozen rule. An adapted signature has its parent's.
    summary: StudySummary | None  # None if it is adapted, or was written in format 1.0.
    provenance: Provenance
    fingerprints: tuple[KnownSamples, ...]  # Of the samples used in training or adaptation.
    adaptation: Adaptation | None = None  # None unless it was adapted.
    platform_effects: PlatformEffects | None = None  # If it was trained on several studies, and is not adapted.
    checks: tuple[Check, ...] = ()  # Those of training, then those of adapting.
    remarks: tuple[str, ...] = ()  # Warnings from fitting. They may name samples, so they are not serialized.
    _content: bytes | None = field(default=None, init=False)  # The bytes of the source file, if loaded.

    @property
    def method(self) -> str:
        """The name of the preprocessing method."""
        return self.scale.method

    @property
    def name(self) -> str | None:
        """The title of its reports, if one was given."""
        return self.provenance.name

    @property
    def title(self) -> str:
        """The `name` or else, for a trained signature, the outcome column, and for a frozen one, the rule's file."""
        return self.name or self.provenance.label

    @property
    def time_unit(self) -> str | None:
        """The unit of follow-up times, such as "months"."""
        return self.provenance.time_unit

    @property
    def positive(self) -> str | None:
        """The class that sensitivity refers to."""
        return self.provenance.positive

    @property
    def limits(self) -> Limits:
        """The distances above which a sample is `unusual` and `incompatible`."""
        return self.compatibility.limits

    @property
    def holds_personal_values(self) -> bool:
        """Whether the file discloses individual samples' values, as one of format 1.0 can."""
        return self.compatibility.holds_personal_values(self.scale.n_samples, self.scale.method)

    @property
    def threshold(self) -> float | None:
        """The shrinkage threshold of a centroid rule; None for other rules."""
        return getattr(self.rule, "threshold", None)

    @property
    def warnings(self) -> tuple[str, ...]:
        """The warnings that accompany every diagnosis."""
        site_checks = [check for check in self.checks if self.adaptation and check.name != "batch"]
        study_warnings = [
            *format_check_warnings([check for check in self.checks if check not in site_checks]),
            *self.provenance.cautions,
            *(self.evidence.warnings if self.evidence else ()),
        ]
        if self.adaptation:
            parent_warnings = (f"About the parent signature, before adapting: {text}" for text in study_warnings)
            site_warnings = *format_check_warnings(site_checks), *list_cut_off_warnings(self.decision_rule)
            study_warnings = [*self.adaptation.warnings, *site_warnings, *parent_warnings]
        return (*filter(None, [self.withholding_reason]), *study_warnings)

    @cached_property
    def checksum(self) -> str:
        """The SHA-256 digest of `to_bytes()`."""
        return hashlib.sha256(self.to_bytes()).hexdigest()

    def diagnose(
        self,
        inputs: Inputs,
        *,
        transfer: bool = False,
        annotation: AnnotationInputs = None,
        patient: str | None = None,
        **resources: Unpack[Resources],
    ) -> Diagnoses:
        """A diagnosis for each sample of a `Study`, or of anything that `open_study` takes.

        A corrupt or incompatible sample gets the corresponding `status`, and raises no error.

        Args:
            transfer: take samples of any platform, each on its own. Their calls are `provisional`.
            annotation: with `transfer`, tables of gene symbols, if the signature does not know the samples' ids.
            patient: the name for a single sample, in place of the one that its file or column gives.
        """
        opener = partial(to_study, inputs, scratch=resources.get("scratch"), workers=resources.get("workers"))
        study = self.open_inputs(opener, is_foreign=transfer)
        if (patient := " ".join(str(patient or "").split())) and len(study) > 1:
            hint = t"Give one sample, or omit {Option('patient')}."
            raise StudyError(f"A patient's name applies to one sample, but the input has {len(study):,}.", hint)
        with collect_warnings(study.remarks) as warnings:
            if transfer:
                diagnosed = extensions.diagnose_transferred(self, study, annotation, **resources)
            else:
                if annotation is not None:
                    warn(t"Without {Option('transfer', True)}, {Option('annotation')} is ignored.")
                with self._extend_adapt_hint():
                    diagnosed = diagnose_study(self, study, **resources)
                diagnosed = [(self._add_alternative_hint(item), hashes) for item, hashes in diagnosed]
        is_batch = len(study.source.samples) > 1
        copies = find_copies({item.sample: hashes for item, hashes in diagnosed})
        results = (
            replace(item, sample=patient or item.sample, copies=copies.get(item.sample, ())) for item, _ in diagnosed
        )
        return Diagnoses(tuple(results), self, tuple(warnings), study.input_names, transfer, is_batch=is_batch)

    def diagnose_sample(self, sample: Sample) -> Diagnosis:
        """A pilot study without evidence still calls its own samples, whose classes are known: it can be tried out."""
        if self.withholding_reason and self.evidence and self.evidence.is_pilot_study and not self.adaptation:
            hashes = set(compute_fingerprints(sample, self.scale.design))
            if any(hashes.intersection(known.hashes) for known in self.fingerprints):
                return replace(self, withholding_reason="").diagnose_sample(sample)
        return super().diagnose_sample(sample)

    def open_inputs(self, open_with_design: Callable[[Design | None], Study], *, is_foreign: bool = False) -> Study:
        """Open samples of this platform or, if `is_foreign`, of any. Its ids then only resolve an ambiguous layout."""
        design = self.scale.design
        if isinstance(design, MatrixDesign) and self.needs_declared_units:  # A table must not inherit the study's.
            design = replace(design, read_options={**design.read_options, "units": ""})
        if not is_foreign:
            with self._extend_adapt_hint():
                return open_with_design(design)
        try:
            return open_with_design(None)
        except FormatError as first_error:
            try:
                return open_with_design(design)
            except SamescaleError:
                raise first_error from None

    def find_transfer_obstacle(self) -> str:
        """Return why `diagnose` cannot transfer samples to this signature, or "" if it can."""
        if self.adaptation:
            return "it is adapted to a site. Use the signature that it was made from."
        if not (self.summary and (self.evidence or self.rule.is_platform_independent)):
            return "a frozen rule of weights or centred centroids, or a file of format 1.0, stores no class moments."
        if isinstance(self.evidence, ClassEvidence) and not self.class_profiles:
            return "a file of a format before 3.0 stores no class moments. Train it again."
        if len(self.summary.features) < FEATURE_COUNT_THRESHOLDS.panel:
            return "its study has too few genes."
        if is_centred(self.summary.means, self.summary.deviations):
            return "its study has ratios or centred values, which do not show which genes are abundant."
        return ""

    @contextmanager
    def _extend_adapt_hint(self) -> Iterator[None]:
        try:
            yield
        except ChipMismatchError as error:
            if self.adaptation and _suggests_adapting(error.message):
                raise ChipMismatchError(error.message, _PARENT_HINT) from None
            if self.find_transfer_obstacle():
                raise
            raise ChipMismatchError(error.message, TRANSFER_HINT) from None

    def _add_alternative_hint(self, result: Diagnosis) -> Diagnosis:
        """The refusals that adapting would resolve are those of another platform."""
        if not _suggests_adapting(result.note):
            return result
        if self.adaptation:
            return replace(result, note=Message(result.note, _PARENT_HINT))
        if result.status == "incompatible" and not self.find_transfer_obstacle():
            return replace(result, note=Message(result.note, TRANSFER_HINT))
        return result

    def to_bytes(self) -> bytes:
        """Serialize to the format that docs/reference/file-format.md specifies."""
        if self._content:
            return self._content
        sections: dict[str, object] = {"class_profiles": None, "tissue": None}
        arrays: dict[str, NDArray[Any]] = {}
        optional_parts = (
            self.summary,
            self.class_profiles,
            self.tissue_profile,
            self.batch_offsets,
            self.platform_effects,
        )
        for part in (self.scale, self.compatibility, self.rule, *optional_parts):
            if part:
                part_sections, part_arrays = part.serialize()
                sections |= part_sections
                arrays |= part_arrays
        if self.gene_ids:
            arrays["gene_ids"] = np.frombuffer(self.gene_ids, np.uint8)
        sections |= {
            "calling": {"name": self.decision_rule.name, **asdict(self.decision_rule)},
            "evidence": self.evidence and {"name": self.evidence.name, **asdict(self.evidence)},
            "provenance": self.provenance,
            "adaptation": self.adaptation,
            "checks": self.checks,
            "withholding_reason": self.withholding_reason,
            "fingerprints": self.fingerprints,
            "symbols": self.feature_symbols,
        }
        sections["features"] = sections.pop("features")  # The long lists go last, for readability.
        return pack_container("signature", sections, arrays)

    def save(self, path: PathLike) -> None:
        """Write a .signature file atomically."""
        check_output_type(Path(path), "a signature")
        write_file_atomically(Path(path), self.to_bytes())

    def rows(self) -> list[Row]:
        """Return one row per gene, by descending weight."""
        rule = self.rule
        columns = {
            "center": rule.center,
            "spread": rule.spread,
            **rule.build_gene_columns(),
            "weight_share": rule.weight_fractions,
        }
        selection_fractions = self.evidence.chosen_share if self.evidence and not self.adaptation else {}
        return [
            {
                "feature": self.genes[gene],
                "symbol": self.symbols.get(self.genes[gene]),
                **{column_name: float(values[gene]) for column_name, values in columns.items()},
                **({"chosen_in_folds": selection_fractions.get(self.genes[gene])} if selection_fractions else {}),
            }
            for gene in np.argsort(-rule.weight_fractions, kind="stable").tolist()
        ]

    def __repr__(self) -> str:
        return (
            f"<{'Adapted signature' if self.adaptation else 'Signature'} for {format_list(self.classes)}: "
            f"{format_count(len(self.genes), 'gene')}, {self.rule.title}, method {self.method}>"
        )


def _suggests_adapting(message: str) -> bool:
    return isinstance(message, Message) and any(Command("adapt") in hint.references for hint in message.hints)
