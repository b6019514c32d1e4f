"""Whether an outcome is confounded with a batch: the scan day, or a sheet's column of sites, plates or dates."""

import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

import numpy as np

from samescale.runtime.arrays import BoolArray, FloatArray, IntArray
from samescale.stats.survival import compute_log_rank_scores

SCAN_DATE_BATCH_NAME = "scan date"

_SIGNIFICANCE_LEVEL = 0.05
_MAX_PERMUTATION_COUNT = 2000

# A column name indicates a batch variable if it matches one of these, and does not match _CLINICAL_WORDS.
_BATCH_WORDS = re.compile(
    r"batch|flow ?cell|sentrix|\b(site|cent(er|re)|plate|lab|laboratory|hospital|clinic|institut(e|ion)|cohort|run"
    r"|lane|slide|lot|kit|operator|technician|scanner|instrument|sequencer|platform)s?(id|no)?\b"
)
_DATE_WORDS = re.compile(r"\b(scan|run|hyb|seq)?date\b|\b(scan|hybridi[sz]ation|processing|extraction) day\b")
_CLINICAL_WORDS = re.compile(
    r"\b(birth|death|follow|followup|contact|relapse|recurrence|progression|event|germinal)\b"
    r"|\b(primary|tumou?r|anatomic|anatomical|body|disease|metastatic|metastasis) site\b"
)


@dataclass(frozen=True)
class BatchVariable:
    """Each sample's batch, or "" where it is not known."""

    name: str
    values: tuple[str, ...]
    is_date: bool = False  # Written as 2024-12-31, so that they sort by time.


@dataclass(frozen=True)
class Confounding:
    """A column of the sheet whose classes, or whose survival, differ between batches."""

    column: str
    batch: str  # The sheet's column of batches, or "scan date".
    p_value: float
    is_complete: bool  # No batch holds two classes.
    counts: dict[str, dict[str, int]]  # Class -> batch -> samples

    def format_message(self) -> str:
        batch = self.batch if self.batch == SCAN_DATE_BATCH_NAME else f'the column "{self.batch}"'
        evidence = "no batch holds two classes" if self.is_complete else f"p = {self.p_value:.2g}"
        return f'The column "{self.column}" is confounded with {batch} ({evidence})'


@dataclass(frozen=True)
class SkippedConfoundingTest:
    column: str
    batch: str
    reason: str  # A clause, to follow "since".


@dataclass(frozen=True)
class ConfoundingCheck:
    """The tests of one outcome against every batch variable. `untested` variables may still be confounded."""

    column: str
    confounded: tuple[Confounding, ...]
    tested: tuple[str, ...]  # Including the confounded ones.
    untested: tuple[SkippedConfoundingTest, ...]

    @property
    def warning_messages(self) -> list[str]:
        """The warnings for a signature that was trained on this outcome."""
        return [
            f"{confounding.format_message()}, so the signature may have learned the batch and not the patient, and its "
            "held-out figures may be too high. Validate it on another cohort."
            for confounding in self.confounded
        ]


def find_batch_variables(
    columns: Mapping[str, Sequence[str]], scan_dates: Sequence[datetime | None] = ()
) -> list[BatchVariable]:
    """Return the scan dates, if any are known, and the columns whose names indicate a batch, site, plate or date.

    >>> columns = {"age": ["61"], "SeqBatch": ["b1"], "date_of_birth": ["1960"]}
    >>> [variable.name for variable in find_batch_variables(columns)]
    ['SeqBatch']
    """
    batch_variables = []
    if any(scan_dates):
        scan_days = tuple(day.date().isoformat() if day else "" for day in scan_dates)
        batch_variables.append(BatchVariable(SCAN_DATE_BATCH_NAME, scan_days, is_date=True))
    for column_name, cells in columns.items():
        words = re.sub(r"[\W\d_]+|(?<=[a-z])(?=[A-Z])", " ", column_name).lower()
        if _CLINICAL_WORDS.search(words):
            continue
        if _DATE_WORDS.search(words):
            days = _parse_dates(cells)
            batch_variables.append(BatchVariable(column_name, days or tuple(cells), days is not None))
        elif _BATCH_WORDS.search(words):
            batch_variables.append(BatchVariable(column_name, tuple(cells)))
    return batch_variables


def check_class_confounding(
    column: str,
    labels: Sequence[str],
    batch_variables: Sequence[BatchVariable],
    patient_codes: IntArray | None = None,
    strata: IntArray | None = None,
) -> ConfoundingCheck:
    """Test whether `labels` ("" for missing) are associated with each batch variable, or have a trend over dates.

    A patient's samples of one class and batch count once. Differences between `strata` do not count.
    """
    return _check_confounding(column, np.array(labels), None, batch_variables, patient_codes, strata)


def check_survival_confounding(
    column: str,
    times: FloatArray,
    events: BoolArray,
    batch_variables: Sequence[BatchVariable],
    patient_codes: IntArray | None = None,
    strata: IntArray | None = None,
) -> ConfoundingCheck:
    """Like `check_class_confounding`, on log-rank scores, so that longer follow-up alone is not reported."""
    labels, scores = np.where(events, "event", "censored"), compute_log_rank_scores(times, events)
    return _check_confounding(column, labels, scores, batch_variables, patient_codes, strata)


def _check_confounding(
    column: str,
    labels: np.ndarray,
    scores: FloatArray | None,
    batch_variables: Sequence[BatchVariable],
    patient_codes: IntArray | None,
    strata: IntArray | None,
) -> ConfoundingCheck:
    patient_codes = np.arange(len(labels)) if patient_codes is None else patient_codes
    strata = np.zeros(len(labels), int) if strata is None else strata
    results: list[Confounding] = []
    skipped_tests = []
    for variable in batch_variables:
        if variable.name.casefold() == column.casefold():
            continue
        batch_values = np.array(variable.values)
        known_indices = np.flatnonzero((labels != "") & (batch_values != ""))
        # One sample for each patient, class and batch, in an order that the order of the files does not change.
        units = {(labels[index], batch_values[index], patient_codes[index]): index for index in known_indices}
        unit_indices = np.array([units[unit] for unit in sorted(units)], int)
        class_names, class_indices = np.unique(labels[unit_indices], return_inverse=True)
        batch_names, batch_indices = np.unique(batch_values[unit_indices], return_inverse=True)
        table = np.zeros((len(class_names), len(batch_names)), int)
        np.add.at(table, (class_indices, batch_indices), 1)
        if reason := _find_skip_reason(table, variable.is_date, has_classes=scores is None):
            skipped_tests.append(SkippedConfoundingTest(column, variable.name, reason))
            continue
        # Log-rank scores are tested as a single class, and classes with scores of 1.
        unit_classes = class_indices if scores is None else np.zeros_like(class_indices)
        unit_scores = np.ones(len(unit_indices)) if scores is None else scores[unit_indices]
        p_value = _compute_p_value(unit_classes, unit_scores, batch_indices, strata[unit_indices], variable.is_date)
        # If the batch determines the class, that is confounding even in a study too small for significance. It is
        # uninformative if most batches are singletons, as with the surgery dates of a thousand patients.
        sizes = table.sum(0)
        has_single_class_batches = scores is None and np.count_nonzero(table) == len(sizes)
        is_complete = bool(has_single_class_batches and 2 * sizes[sizes > 1].sum() >= sizes.sum())
        if has_single_class_batches and not is_complete and p_value >= _SIGNIFICANCE_LEVEL:
            skipped_tests.append(SkippedConfoundingTest(column, variable.name, "most samples are alone in their batch"))
            continue
        counts = {
            name: {batch: count for batch, count in zip(batch_names.tolist(), row, strict=True) if count}
            for name, row in zip(class_names.tolist(), table.tolist(), strict=True)
        }
        results.append(Confounding(column, variable.name, p_value, is_complete, counts))
    threshold = _SIGNIFICANCE_LEVEL / max(len(results), 1)  # Bonferroni correction for the number of batch variables.
    confounded = tuple(result for result in results if result.is_complete or result.p_value < threshold)
    return ConfoundingCheck(column, confounded, tuple(result.batch for result in results), tuple(skipped_tests))


def _find_skip_reason(table: IntArray, is_date: bool, *, has_classes: bool) -> str | None:
    """`table` counts the samples of each class (rows) in each batch."""
    if not table.size:
        return "no sample has both"
    if table.shape[1] < 2:
        return "all samples are of one batch"
    if has_classes and len(table) < 2:
        return "the batch is known for one class only"
    if table.sum(0).max() == 1 and not is_date:
        return "every sample is a batch of its own"
    return None


def _compute_p_value(
    class_indices: IntArray, scores: FloatArray, batch_indices: IntArray, strata: IntArray, is_date: bool
) -> float:
    """The permutation p-value of differences between batches and, for days, of a trend in time.

    With scores of 1 these are the chi-square and Kruskal-Wallis tests, and with one class an analysis of variance and a
    correlation of the scores. Constants are left out, since they are the same in every permutation.
    """
    class_sizes, batch_sizes = np.bincount(class_indices), np.bincount(batch_indices)
    ranks = np.cumsum(batch_sizes) - batch_sizes / 2 - len(class_indices) / 2

    def compute_statistics(batch_indices: IntArray) -> FloatArray:
        cells = class_indices * len(batch_sizes) + batch_indices
        sums = np.bincount(cells, scores, len(class_sizes) * len(batch_sizes)).reshape(len(class_sizes), -1)
        between = (sums**2 / batch_sizes / class_sizes[:, None]).sum()
        trend = ((sums * ranks).sum(1) ** 2 / class_sizes).sum()
        return np.array([between, trend] if is_date else [between])

    def shuffle_within_strata() -> IntArray:
        order = rng.permutation(len(strata))
        shuffled = np.empty_like(batch_indices)
        shuffled[np.argsort(strata, kind="stable")] = batch_indices[order[np.argsort(strata[order], kind="stable")]]
        return shuffled

    rng = np.random.default_rng(0)
    observed = compute_statistics(batch_indices) * (1 - 1e-12)
    exceedance_counts, permutation_count = np.zeros(len(observed)), 0
    max_exceedance_count = _SIGNIFICANCE_LEVEL * _MAX_PERMUTATION_COUNT  # Beyond it, no p-value is significant.
    while permutation_count < _MAX_PERMUTATION_COUNT and exceedance_counts.min() <= max_exceedance_count:
        exceedance_counts += compute_statistics(shuffle_within_strata()) >= observed
        permutation_count += 1
    return min(1.0, len(observed) * float(exceedance_counts.min() + 1) / (permutation_count + 1))


def _parse_dates(cells: Sequence[str]) -> tuple[str, ...] | None:
    """Return ISO dates, or None unless all non-empty `cells` are dates in one format."""
    import pandas as pd

    for day_first in (False, True):
        with warnings.catch_warnings(action="ignore"):
            dates = pd.to_datetime(pd.Series(cells), errors="coerce", dayfirst=day_first, utc=True)
        if dates.notna().sum() == sum(map(bool, cells)):
            return tuple(dates.dt.strftime("%Y-%m-%d").fillna(""))
    return None
