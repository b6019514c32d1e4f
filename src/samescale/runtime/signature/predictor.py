"""The prediction pipeline: sample, scale, compatibility check, rule."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from samescale.errors import ChipMismatchError, FitError
from samescale.messages import Hint, Message, format_count, format_list, join_messages
from samescale.runtime.arrays import FloatArray, compute_median
from samescale.runtime.compatibility.check import ADAPT_HINT, Compatibility
from samescale.runtime.compatibility.novelty import ClassProfiles
from samescale.runtime.compatibility.tissue import TissueProfile
from samescale.runtime.estimates import Interval
from samescale.runtime.rules.base import Rule
from samescale.runtime.rules.decision_rules import MAX_MISSING_WEIGHT_FRACTION, DecisionRule, classify_expression
from samescale.runtime.samples.design import FEATURE_COUNT_THRESHOLDS
from samescale.runtime.samples.sample import Sample
from samescale.runtime.scales.base import Profile, Scale
from samescale.runtime.signature.batches import BatchOffsets

Status = Literal["ok", "unusual", "provisional", "indeterminate", "incompatible", "unreadable"]


@dataclass(frozen=True)
class Driver:
    """A gene's contribution to a diagnosis."""

    feature: str
    value: float  # The sample's expression, on the classifier's scale.
    weight: float  # Its signed contribution to the risk, or to the margin between the two largest scores.


class InputRecord(NamedTuple):
    """A file that a sample was read from or, if there is none, the sample's values."""

    name: str
    sha256: str


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """The result for one sample. Only `ok`, `unusual` and `provisional` have a call; else `note` gives the reason.

    An incompatible or unreadable sample has no probabilities or scores, because they would be invalid.
    """

    sample: str
    status: Status
    call: str | None = None  # The class or risk group; None if the call was withheld.
    probabilities: dict[str, float] = field(default_factory=dict)  # By class.
    scores: dict[str, float] = field(default_factory=dict)  # By class; the highest is the best.
    distance: float | None = None  # From the study; compare with `Signature.limits`.
    note: str = ""  # May be a `Message`, which each interface formats in its own wording.
    neg_log_likelihood: float | None = None  # VSN only; lower is more similar to the study.
    likelihood_ok: bool | None = None  # Whether `neg_log_likelihood` is within its limit.
    drivers: tuple[Driver, ...] = ()  # By descending absolute weight.
    risk: float | None = None  # For a rule with a single score. The call is then its group.
    percentile: float | None = None  # Of that risk in the signature's study, from 0 to 100.
    risk_interval: Interval | None = None  # At 95%, for a transferred sample.
    percentile_interval: Interval | None = None
    gene_count: int | None = field(default=None, compare=False)  # The rule's genes with a value; None if transferred.
    inputs: tuple[InputRecord, ...] = field(default=(), compare=False)
    in_training: bool = field(default=False, compare=False)  # Its outcome was used to train or adapt the signature.
    copies: tuple[str, ...] = field(default=(), compare=False)  # The other samples of the batch with the same values.

    @property
    def best_class(self) -> str | None:
        """The class with the highest score, or a risk's group. It measures a rule, whatever was called or withheld."""
        return max(self.scores, key=self.scores.__getitem__, default=self.call)

    def __repr__(self) -> str:
        summary = self.call or "no call"
        if self.call in self.probabilities:
            summary += f" (p = {self.probabilities[summary]:.3f})"
        if self.risk is not None:
            summary += f" (risk {self.risk:.3g})"
        return f"<Diagnosis of {self.sample}: {summary}, {self.status}{'. ' if self.note else ''}{self.note}>"


MAX_DRIVER_COUNT = 10


@dataclass(frozen=True, eq=False, repr=False)
class Predictor:
    """The components of a signature that prediction requires."""

    scale: Scale
    compatibility: Compatibility
    rule: Rule
    decision_rule: DecisionRule
    feature_symbols: tuple[str, ...]  # For each of the scale's features, "" for none; or empty if none is known.
    _: KW_ONLY
    gene_ids: bytes = b""  # The genes' other ids. `annotation.gene_ids` parses them, only to match another platform.
    class_profiles: ClassProfiles | None = None  # For a trained classifier, from format 3.0.
    tissue_profile: TissueProfile | None = None  # None without symbols of lineage markers.
    batch_offsets: BatchOffsets | None = None
    withholding_reason: str = ""  # If not empty, why the signature gives scores but no calls.

    def __post_init__(self) -> None:
        if self.scale.compatibility is not self.compatibility:  # `scale` on its own must reject the same samples.
            object.__setattr__(self, "scale", replace(self.scale, compatibility=self.compatibility))

    @property
    def classes(self) -> tuple[str, ...]:
        """The possible calls: classes, or risk groups from low to high."""
        return self.rule.classes

    @cached_property
    def genes(self) -> tuple[str, ...]:
        """The probesets or features that the rule uses."""
        return tuple(self.scale.design.features[gene] for gene in self.rule.genes.tolist())

    @cached_property
    def symbols(self) -> dict[str, str]:
        """The gene symbols of those of `genes` that have one."""
        symbols = [self.feature_symbols[gene] for gene in self.rule.genes.tolist() if self.feature_symbols]
        return {gene: symbol for gene, symbol in zip(self.genes, symbols, strict=False) if symbol}

    @property
    def needs_declared_units(self) -> bool:
        """Whether a panel lacks the common profile of gene means by which reversed values are detected."""
        design, ranges = self.scale.design, self.compatibility
        is_panel = design.units in ("log", "delta-ct") and len(design.features) <= FEATURE_COUNT_THRESHOLDS.qpcr
        return is_panel and (
            ranges.group_means is not None or bool(ranges.means.std() < compute_median(ranges.half_widths) / 2)
        )

    def diagnose_sample(self, sample: Sample) -> Diagnosis:
        try:
            profile = self.scale.apply(sample)
        except (ChipMismatchError, FitError) as error:
            result = Diagnosis(sample.name, "incompatible", note=error.message)
        else:
            missing_count, cause = self.scale.count_missing_features(sample), self.scale.find_deviation_cause(sample)
            result = self.diagnose_profile(sample.name, profile, missing_count, cause)
        return add_sample_notes(result, sample)

    def diagnose_profile(self, name: str, profile: Profile, missing_count: int = 0, cause: str = "") -> Diagnosis:
        """Diagnose a sample that is already on the scale, and has `missing_count` missing informative features.

        `cause` explains a large distance from the study, if the sample's raw values give an explanation.
        """
        compatibility_result = self.compatibility.check_sample(profile.values, profile.neg_log_likelihood, cause)
        values = self.batch_offsets.subtract_nearest(profile.values) if self.batch_offsets else profile.values
        expression = values[self.rule.genes]
        missing_weight = self.rule.compute_missing_weight(expression)
        missing_note = self._format_missing_note(expression, missing_weight, missing_count)
        result = Diagnosis(
            name,
            compatibility_result.status,
            distance=compatibility_result.distance,
            note=join_messages(" ", [compatibility_result.note, missing_note]),
            neg_log_likelihood=profile.neg_log_likelihood,
            likelihood_ok=compatibility_result.likelihood_ok,
        )
        if compatibility_result.status == "incompatible":
            return result
        if missing_weight > MAX_MISSING_WEIGHT_FRACTION:
            note = Message(
                f"{missing_note} At most {MAX_MISSING_WEIGHT_FRACTION:.0%} of the weight may be missing.",
                Hint("Give the unfiltered values."),
                ADAPT_HINT,
            )
            return replace(result, status="incompatible", note=note)
        tissue = self.tissue_profile and self.tissue_profile.compute_distance(values)
        if tissue and tissue.is_other_tissue:
            return replace(result, status="incompatible", note=cause or tissue.format_finding("It seems to be"))
        rule = self.rule.with_sample(values)
        decision = classify_expression(rule, self.decision_rule, expression, self._gene_names)
        tissue_reason = tissue and tissue.withholding_reason and (cause or tissue.withholding_reason)
        if reason := self.withholding_reason or tissue_reason:  # A percentile would imply a group.
            decision = replace(decision, call=None, percentile=None, warning=reason)
        elif decision.call and (
            reason := self._find_reference_reason(profile.values, values, decision.call)
            or self._find_novelty_reason(values, decision.nearest_class, cause)
        ):
            decision, result = replace(decision, call=None, warning=reason), replace(result, note=missing_note)
        return replace(
            result,
            status=result.status if decision.call else "indeterminate",
            call=decision.call,
            note=join_messages(" ", [decision.warning, result.note]),
            scores=decision.scores,
            probabilities=decision.probabilities,
            risk=decision.risk,
            percentile=decision.percentile,
            drivers=self._compute_drivers(rule, expression),
            gene_count=int(np.count_nonzero(~np.isnan(expression))),
        )

    @cached_property
    def _gene_names(self) -> list[str]:
        """Display names for notes, such as "ESR1/205225_at"."""
        return [gene if self.symbols.get(gene, gene) == gene else f"{self.symbols[gene]}/{gene}" for gene in self.genes]

    def _format_missing_note(self, expression: FloatArray, missing_weight: float, missing_count: int) -> str:
        genes = sorted(np.flatnonzero(np.isnan(expression)), key=lambda gene: -self.rule.weight_fractions[gene])
        feature_count = np.count_nonzero(self.scale.design.informative)
        summary = f"It lacks {missing_count:,} of the signature's {feature_count:,} features"
        if not genes:
            return f"{summary}, which moves its distance and scores." if missing_count else ""
        weight_percent = f"{missing_weight:.1%}" if missing_weight >= 0.001 else "under 0.1%"
        names = format_list((self._gene_names[gene] for gene in genes), 10)
        return (
            f"{summary}, among them {format_count(len(genes), 'gene')} of the rule "
            f"with {weight_percent} of its weight: {names}."
        )

    def _compute_drivers(self, rule: Rule, expression: FloatArray) -> tuple[Driver, ...]:
        contributions = rule.compute_contributions(expression)
        best_index, *other_indices = np.argsort(-rule.compute_scores(expression), kind="stable")
        weights = (
            contributions[:, best_index] - contributions[:, other_indices[0]]
            if other_indices
            else contributions[:, best_index]
        )
        top_indices = np.argsort(-np.abs(weights), kind="stable")[:MAX_DRIVER_COUNT]
        return tuple(
            Driver(self.genes[index], float(expression[index]), float(weights[index]))
            for index in top_indices
            if weights[index]
        )

    def _find_reference_reason(self, scaled_values: FloatArray, values: FloatArray, call: str) -> str:
        """Return why `call` is withheld, if normalising without a discordant reference gene gives another."""
        shifts = self.scale.find_discordant_references(scaled_values)
        for shifted in (values + shift for shift in shifts.values()):
            scores = self.rule.with_sample(shifted).compute_scores(shifted[self.rule.genes])
            if self.decision_rule.make_decision(self.rule.classes, scores).call != call:
                return Message(
                    f"The call depends on a reference gene that disagrees with the others: {' or '.join(shifts)}.",
                    Hint("Check the measurement."),
                )
        return ""

    def _find_novelty_reason(self, values: FloatArray, call: str | None, cause: str) -> str:
        """Return why the sample is not of the class `call`, if it is too far from that class."""
        profiles = self.class_profiles
        if not profiles or not (distance := profiles.find_excess_distance(values, call)):
            return ""
        return Message(
            f"It resembles none of the classes: its distance from the nearest, {call}, is {distance:.2f}, and the "
            f"limit is {profiles.limit:.2f}. ",
            cause or "It may have a condition that the signature was not trained on, or a batch effect.",
            ADAPT_HINT,
        )


def add_sample_notes(result: Diagnosis, sample: Sample) -> Diagnosis:
    """Add the findings of the sample's reader, which may withhold the call."""
    if sample.withholding_reason and result.call:
        result = replace(result, status="indeterminate", call=None)
    return replace(result, note=join_messages(" ", [sample.withholding_reason, sample.note, result.note]))


def align_symbols_to_features(symbols: Mapping[str, str], features: Sequence[str]) -> tuple[str, ...]:
    """Return `Predictor.feature_symbols` from a mapping of feature ids to symbols."""
    return tuple(symbols.get(feature, "") for feature in features) if symbols else ()
