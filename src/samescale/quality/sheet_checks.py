"""Testing a sheet's columns for confounding with batches, and describing the tests that were skipped."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from samescale.messages import format_list
from samescale.stats.confounding import (
    SCAN_DATE_BATCH_NAME,
    BatchVariable,
    ConfoundingCheck,
    SkippedConfoundingTest,
    check_class_confounding,
)

_MAX_NUMERIC_CLASS_COUNT = 12  # A column with more unique numbers holds measurements, such as ages.
_MIN_PERMUTATION_COUNT = 80  # With fewer, a permutation test may be unable to reach p < 0.05.
_NUMBER_PATTERN = re.compile(r"[-+]?\d*[.,]?\d+")


def find_rejection_reason(cells: Sequence[str]) -> str | None:
    """Return why `cells` are not class labels, as a clause to follow "since", or None if they are."""
    values = [cell for cell in cells if cell]
    unique_values = set(values)
    if len(unique_values) < 2:
        return "there are not two different values"
    if 3 * len(unique_values) > 2 * len(values):
        return "most samples have a value of their own"
    if len(unique_values) > _MAX_NUMERIC_CLASS_COUNT and all(map(_NUMBER_PATTERN.fullmatch, unique_values)):
        return "the values are numbers, too many to be taken for classes"
    return None


def check_confounding(column: str, cells: Sequence[str], batches: Sequence[BatchVariable]) -> ConfoundingCheck:
    """Run `check_class_confounding`, and report a test with too few samples to be significant as skipped."""
    if any(batch.name == column for batch in batches):  # Batch columns may be nested, as plates in sites.
        batches = [batch for batch in batches if batch.name == SCAN_DATE_BATCH_NAME]
    check = check_class_confounding(column, cells, batches)
    unconfounded = set(check.tested) - {confounding.batch for confounding in check.confounded}
    underpowered = [batch.name for batch in batches if batch.name in unconfounded and _is_underpowered(cells, batch)]
    tested = tuple(name for name in check.tested if name not in underpowered)
    skipped = [SkippedConfoundingTest(column, name, "there are too few samples to tell") for name in underpowered]
    return replace(check, tested=tested, untested=(*check.untested, *skipped))


def describe_confounding_scope(
    checks: Sequence[ConfoundingCheck], skipped_columns: Mapping[str, str], *, has_batches: bool
) -> list[str]:
    """Return sentences on the tests that found no confounding, and on the skipped tests with their reasons."""
    if not checks and not skipped_columns:
        return ["Confounding was not tested, since there is no sample sheet with classes."]
    if not has_batches:
        reason = "the samples have no scan dates and the sheet has no column of batches, sites or dates"
        return [f"Confounding was not tested, since {reason}."]
    unconfounded: dict[str, list[str]] = {}
    untested: dict[tuple[str, str], list[str]] = {}
    for check in checks:
        confounded = {confounding.batch for confounding in check.confounded}
        for batch in check.tested:
            if batch not in confounded:
                unconfounded.setdefault(batch, []).append(check.column)
        for test in check.untested:
            untested.setdefault((f" against {_format_batch_name(test.batch)}", test.reason), []).append(check.column)
    for column, reason in skipped_columns.items():
        untested.setdefault(("", reason), []).append(column)
    sentences = []
    for batch, names in unconfounded.items():
        sentences.append(f"No confounding with {_format_batch_name(batch)} was found for {_format_columns(names)}.")
    for (against, reason), names in untested.items():
        sentences.append(f"Not tested{against}: {_format_columns(names)}, since {reason}.")
    return sentences


def _is_underpowered(classes: Sequence[str], batch: BatchVariable) -> bool:
    pairs = [pair for pair in zip(classes, batch.values, strict=True) if all(pair)]
    return any(_count_permutations(labels) < _MIN_PERMUTATION_COUNT for labels in zip(*pairs, strict=True))


def _count_permutations(labels: Sequence[str]) -> int:
    return math.factorial(len(labels)) // math.prod(map(math.factorial, Counter(labels).values()))


def _format_batch_name(batch: str) -> str:
    return batch if batch == SCAN_DATE_BATCH_NAME else f'the column "{batch}"'


def _format_columns(columns: Sequence[str]) -> str:
    return format_list((f'"{column}"' for column in columns), len(columns))
