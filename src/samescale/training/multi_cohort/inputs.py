"""Opening the inputs of `train` as one study or as several, and checking that several can be pooled."""

from collections.abc import Sequence
from typing import Any

from samescale.errors import SeveralTablesError, StudyError
from samescale.messages import format_count
from samescale.runtime.inputs.study import Inputs, Study, open_study
from samescale.runtime.metadata.follow_up import TimeColumns, check_cohort_follow_up


def open_cohorts(inputs: Inputs, sheets: Sequence[Any] = (), **options: Any) -> list[Study]:
    """Return one study per input if each is a study or a matrix, or has its own sheet. Otherwise return one study.

    `options` are those of `open_study`.
    """
    if isinstance(inputs, Study):
        return [inputs]
    items = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
    if not items:
        raise StudyError("The list of studies is empty. Give at least one.")
    if len(sheets) > 1 and len(sheets) != len(items):
        raise StudyError(
            f"There are {len(sheets)} sample sheets for {format_count(len(items), 'input')}. Give one sheet for each "
            "input, in the same order, or one for all."
        )
    if len(sheets) > 1:
        return [open_study(item, sheet, **options) for item, sheet in zip(items, sheets, strict=True)]
    if any(isinstance(item, Study) for item in items):
        return [item if isinstance(item, Study) else open_study(item, **options) for item in items]
    try:
        return [open_study(inputs, *sheets, **options)]
    except SeveralTablesError:
        return [open_study(item, *sheets, **options) for item in items]


def check_pooled_follow_up(
    studies: Sequence[Study],
    batch: str | None,
    time: TimeColumns,
    event: str,
    event_value: str | None,
    time_unit: str | None,
) -> bool:
    """Check the follow-up of the cohorts, which are `studies` or the values of the column `batch`.

    Return whether their times can be compared: they have a stated unit, or are one column of one sheet.
    """
    sheets = {f"cohort {number}": study.require_sheet() for number, study in enumerate(studies, 1)}
    sheets = sheets["cohort 1"].split_by_column(batch) if batch else sheets
    return check_cohort_follow_up(sheets, time, event, event_value, time_unit) or len(studies) == 1
