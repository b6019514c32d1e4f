"""The result of `compare`, and the scores that it is computed from."""

from dataclasses import dataclass
from typing import Any, Literal

from samescale.evaluation.result import SerializableResult
from samescale.messages import format_count
from samescale.runtime.arrays import FloatArray
from samescale.runtime.estimates import Estimate, to_json_value
from samescale.runtime.io.tables.writer import Row

TARGET_SENSITIVITY = 0.9

type SetSize = tuple[int, int]  # The numbers of up genes and of down genes.


@dataclass(frozen=True, eq=False)
class Scores:
    """One signature's scores in one cohort."""

    values: FloatArray  # (samples,), NaN for a sample that has no score or must be excluded.
    scoring: str  # "stored scale", "adapted", or a `GeneSetMethod`.
    size: SetSize  # Of the random sets that it is compared with.
    gene_count: int
    matched_gene_count: int | None = None  # Only for a gene set.
    training_samples: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class PairedTest:
    """A signature against the first, on the samples that both scored."""

    samples: int
    difference: Estimate  # Positive if it is better than the first.
    p_value: float
    adjusted_p_value: float = 1  # By Holm's method, over the signatures.


@dataclass(frozen=True, kw_only=True)
class CohortResult:
    """One signature in one cohort. Without an `estimate`, `note` gives the reason."""

    signature: str
    cohort: str
    scoring: str  # "stored scale", "adapted", "singscore", "ssgsea" or "zscore"
    genes: int
    matched_genes: int | None  # Only for a gene set.
    samples: int  # With a score and an outcome.
    cases: int  # Positive samples, or events.
    comparable_pairs: int
    training_samples: tuple[str, ...]  # Excluded: they or their patients were used to fit the signature.
    note: str
    scores: dict[str, float]  # By sample.
    estimate: Estimate | None = None  # The AUC or the concordance.
    specificity_at_90_sensitivity: float | None = None
    roc: tuple[tuple[float, float], ...] = ()  # (1 - specificity, sensitivity)
    test: PairedTest | None = None
    random_median: float | None = None  # Of random sets of its size, each taken in its better direction.
    random_p_value: float | None = None


@dataclass(frozen=True)
class PooledResult:
    """One signature over the cohorts in which it has an estimate."""

    signature: str
    cohorts: int
    estimate: Estimate | None
    heterogeneity: float | None  # I², from 0 to 1.
    test: PairedTest | None


@dataclass(frozen=True)
class CohortSummary:
    samples: int  # With an outcome, and without `copies`.
    cases: int
    method: str  # Its preprocessing, for gene sets and for adapting.
    ranked_genes: int
    copies: tuple[str, ...]  # Excluded: duplicates of another sample.


@dataclass(frozen=True, repr=False, kw_only=True)
class Comparison(SerializableResult):
    """Its table form has a row for each signature and cohort."""

    metric: Literal["auc", "concordance"]
    outcome: str  # The sheets' column of classes or of events.
    positive: str | None
    group: str | None
    rule_type: str
    random_sets: int  # For each signature and cohort.
    cohorts: dict[str, CohortSummary]
    pooled: dict[str, PooledResult]  # By signature, in the given order.
    results: tuple[CohortResult, ...]  # One for each signature and cohort.
    warnings: tuple[str, ...]  # Those that the signatures store.
    remarks: tuple[str, ...]

    @property
    def baseline(self) -> str:
        """The signature against which the others are tested."""
        return next(iter(self.pooled))

    def rank_signatures(self) -> list[PooledResult]:
        """Return `pooled` by descending estimate."""
        return sorted(self.pooled.values(), key=lambda item: 1 if item.estimate is None else -item.estimate)

    def rows(self) -> list[Row]:
        return list(map(self._build_row, self.results))

    def _build_row(self, result: CohortResult) -> Row:
        test, is_auc = result.test, self.metric == "auc"
        return {
            "signature": result.signature,
            "cohort": result.cohort,
            **_build_estimate_cells(self.metric, result.estimate),
            **({"specificity_at_90_sensitivity": result.specificity_at_90_sensitivity} if is_auc else {}),
            **_build_estimate_cells("difference", test.difference if test else None),
            "p_value": test.p_value if test else None,
            "adjusted_p_value": test.adjusted_p_value if test else None,
            "random_median": result.random_median,
            "random_p_value": result.random_p_value,
            **_build_estimate_cells(f"pooled_{self.metric}", self.pooled[result.signature].estimate),
            "samples": result.samples,
            "positives" if is_auc else "events": result.cases,
            "genes": result.genes,
            "matched_genes": result.matched_genes,
            "scoring": result.scoring,
            "note": result.note,
        }

    def to_dict(self) -> dict[str, Any]:
        return to_json_value(self)

    def __repr__(self) -> str:
        sizes = f"{format_count(len(self.pooled), 'signature')} on {format_count(len(self.cohorts), 'cohort')}"
        best = self.rank_signatures()[0]
        return f"<Comparison of {sizes}: highest {self.metric} {best.estimate:.2f}, for {best.signature}>"


def _build_estimate_cells(name: str, estimate: Estimate | None) -> Row:
    values = (None,) * 3 if estimate is None else (float(estimate), *estimate.interval)
    return dict(zip((name, f"{name}_low", f"{name}_high"), values, strict=True))
