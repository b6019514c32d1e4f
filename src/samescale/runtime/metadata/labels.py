"""Classes and patient groups, from the columns of a sheet."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from samescale.errors import SheetError
from samescale.messages import Option, format_count, format_list, format_quoted_list
from samescale.runtime.arrays import IntArray
from samescale.runtime.io.tables.cells import clean_cell, format_cell_value, is_missing, normalize_text
from samescale.runtime.metadata.sheet import SampleSheet
from samescale.runtime.warning_log import add_remark, warn

_MAX_PLAUSIBLE_CLASSES = 40


@dataclass(frozen=True, eq=False)
class Labels:
    """The samples that have a class. `class_indices` (samples,) indexes the sorted `classes`."""

    samples: tuple[str, ...]
    classes: tuple[str, ...]
    class_indices: IntArray


def read_labels(
    sheet: SampleSheet, column: str, rename: Mapping[str, str] | None = None, *, min_class_size: int = 1
) -> Labels:
    """Read the classes in `column`. Each must have at least `min_class_size` samples.

    `rename` maps old values to new ones simultaneously. Mapping a value to "" excludes its samples, and mapping it to
    itself confirms an ambiguous label.
    """
    cells = sheet.get_column(column)
    location = f'Column "{column}" of {sheet.name}'
    renamed = _clean_renaming(rename)
    if unknown := format_quoted_list(old for old in renamed if old not in cells):
        raise SheetError(f"{location} has no value {unknown} to rename. It has {_format_value_counts(cells)}.")
    labels = dict(zip(sheet.samples, rename_labels(cells, rename), strict=True))
    counts = Counter(label for label in labels.values() if label)
    if not counts:
        raise SheetError(f"{location} gives no sample a class. Choose another column.")
    _check_ambiguous_labels(location, counts, confirmed=set(renamed.values()))
    if min_class_size > 1 and len(counts) > max(_MAX_PLAUSIBLE_CLASSES, counts.total() / 2):
        raise SheetError(
            f"{location} has {len(counts):,} different values for {format_count(counts.total(), 'sample')}, such as "
            f"{format_quoted_list(sorted(counts)[:3])}, so it contains ids or measurements and not classes.",
            "Choose another column.",
        )
    if small_classes := sorted(label for label, count in counts.items() if count < min_class_size):
        drop_option = Option("rename", {small_classes[0]: ""})
        raise SheetError(
            f"{location} has too few samples of {format_quoted_list(small_classes)}: a class needs {min_class_size}. "
            f"It has {_format_value_counts(counts.elements())}.",
            t"Merge classes with {Option('rename', {'OLD': 'NEW'})}, or drop one with {drop_option}.",
            t"Select samples with {Option('where')}.",
            "Alternatively, use another column.",
        )
    for cell in dict.fromkeys(cell for cell, label in zip(cells, labels.values(), strict=True) if not label):
        names = [sample for sample, other_cell in zip(sheet.samples, cells, strict=True) if other_cell == cell]
        reason = f'of the dropped class "{cell}"' if cell else f'without a "{column}"'
        report = add_remark if cell else warn  # The user chose to drop a class.
        report(f"Left out {format_count(len(names), 'sample')} {reason}: {format_list(names)}.")
    samples = tuple(sample for sample, label in labels.items() if label)
    return Labels(samples, tuple(sorted(counts)), _encode_labels([labels[sample] for sample in samples]))


def rename_labels(cells: Iterable[str], rename: Mapping[str, str] | None) -> list[str]:
    renamed = _clean_renaming(rename)
    return [renamed.get(cell, cell) for cell in cells]


def _clean_renaming(rename: Mapping[str, str] | None) -> dict[str, str]:
    return {
        clean_cell(format_cell_value(old)): clean_cell(format_cell_value(new)) for old, new in (rename or {}).items()
    }


def read_groups(sheet: SampleSheet, column: str, samples: Sequence[str]) -> IntArray:
    """Return each sample's group index (samples,). Ids that differ only in case or spacing are one group."""
    cells = sheet.subset(samples).get_column(column)
    if unlabelled_samples := [sample for sample, cell in zip(samples, cells, strict=True) if is_missing(cell)]:
        raise SheetError(
            f'Column "{column}" of {sheet.name} gives no group for {format_list(unlabelled_samples)}. '
            "Fill it in; a sample that is related to no other needs a unique id."
        )
    canonical_ids: dict[str, str] = {}
    for spellings in _group_spelling_variants(cells):
        warn(f'Treating {format_quoted_list(spellings)} in column "{column}" as one group.')
        canonical_ids |= dict.fromkeys(spellings, spellings[0])
    return _encode_labels([canonical_ids.get(cell, cell) for cell in cells])


def _check_ambiguous_labels(location: str, counts: Counter[str], confirmed: Collection[str]) -> None:
    if placeholders := sorted(label for label in counts if is_missing(label) and label not in confirmed):
        raise SheetError(
            f"{location} has {format_quoted_list(placeholders)}, which may mean that the class is not known. It has "
            f"{_format_value_counts(counts.elements())}.",
            t"Exclude those samples with {Option('rename', dict.fromkeys(placeholders, ''))}, "
            t"or confirm the class with {Option('rename', {label: label for label in placeholders})}.",
        )
    for spellings in _group_spelling_variants(counts):
        if not all(spelling in confirmed for spelling in spellings):
            mode = max(spellings, key=counts.__getitem__)
            merge_option = Option("rename", {spelling: mode for spelling in spellings if spelling != mode})
            confirm_option = Option("rename", {spelling: spelling for spelling in spellings})
            raise SheetError(
                f"{location} has classes that differ only in case, spacing or a full stop: "
                f"{format_quoted_list(spellings)}. It has {_format_value_counts(counts.elements())}.",
                t"Merge them with {merge_option}, or keep them separate with {confirm_option}.",
            )


def _group_spelling_variants(values: Iterable[str]) -> list[list[str]]:
    """Return the groups of two or more values that are equal after `normalize_text`."""
    spellings = defaultdict(list)
    for value in sorted(set(values)):
        spellings[normalize_text(value)].append(value)
    return [variants for variants in spellings.values() if len(variants) > 1]


def _encode_labels(values: Sequence[str]) -> IntArray:
    """Return the index of each value among the sorted unique values."""
    index_by_value = {value: index for index, value in enumerate(sorted(set(values)))}
    return np.array([index_by_value[value] for value in values], np.intp)


def _format_value_counts(values: Iterable[str]) -> str:
    return format_list((f'"{value}" ({count})' for value, count in sorted(Counter(values).items())), 40)
