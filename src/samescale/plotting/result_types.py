"""The result types that have a report and figures, and the decisions about figures that need no Matplotlib."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from samescale.errors import OutputError, SamescaleError
from samescale.messages import format_list
from samescale.runtime.signature.diagnoses import Diagnoses
from samescale.runtime.signature.signature import Signature
from samescale.storage.output_directory import OutputDirectory

if TYPE_CHECKING:
    from samescale.evaluation.comparison_result import CohortResult, Comparison
    from samescale.evaluation.resampling import Evaluation
    from samescale.evaluation.validation import Validation
    from samescale.quality.qc import Quality

type ReportableResult = Diagnoses | Signature | Validation | Comparison | Evaluation | Quality

MAX_CONFIDENCE_BANDS = 3  # More bands would hide the survival curves.
_MAX_COLORS = 12
_MAX_ROC_CURVES = 4
FILE_FORMATS = "pdf", "png"
_NAMES_BY_TYPE = {"Diagnoses": "diagnosis"} | {
    name: name.lower() for name in ("Signature", "Validation", "Comparison", "Evaluation", "Quality")
}


def get_result_type_name(result: ReportableResult) -> str:
    """Return the name of the modules that build the view and figures of `result`. It also prefixes figure files."""
    for result_type in type(result).__mro__:  # By name, because the runtime's results must not import the others.
        if result_type.__module__.startswith("samescale.") and result_type.__name__ in _NAMES_BY_TYPE:
            return _NAMES_BY_TYPE[result_type.__name__]
    message = f"A value of type {type(result).__name__} has no report or figures."
    raise SamescaleError(message, f"Give one of: {format_list(_NAMES_BY_TYPE)}.")


def select_color_columns(quality: Quality) -> list[str]:
    """Return the sample sheet's columns that have few enough classes to distinguish by color."""
    return [column for column, cells in quality.classes.items() if len(set(cells) - {""}) <= _MAX_COLORS]


def select_leading_signatures(comparison: Comparison, max_count: int) -> list[str]:
    """Return the baseline and then the best others, of the signatures that have an estimate."""
    names = [item.signature for item in comparison.rank_signatures() if item.estimate is not None]
    return sorted(names, key=lambda name: name != comparison.baseline)[:max_count]


def list_roc_results(comparison: Comparison) -> dict[str, dict[int, CohortResult]]:
    """Return the results whose ROC curves are drawn, by cohort and by a series index that all cohorts share."""
    by_cohort: dict[str, dict[int, CohortResult]] = {cohort: {} for cohort in comparison.cohorts}
    for index, name in enumerate(select_leading_signatures(comparison, _MAX_ROC_CURVES)):
        for result in comparison.results:
            if result.signature == name and result.roc:
                by_cohort[result.cohort][index] = result
    return {cohort: results for cohort, results in by_cohort.items() if results}


def has_likelihoods(validation: Validation) -> bool:
    """Return whether VSN's likelihood limit applies. It does not to adapted or transferred samples."""
    return any(cohort.likely is not None for cohort in validation.cohorts.values())


def check_figures_directory(directory: Path) -> None:
    """Raise OutputError if `directory` is not writable, or has a file that `save_figures` must not overwrite."""
    ancestor = next(path for path in (directory, *directory.absolute().parents) if os.path.lexists(path))
    if not (ancestor.is_dir() and os.access(ancestor, os.W_OK)):
        raise OutputError(f"Figures cannot be written to {directory}: {ancestor} is not a writable directory.")
    output = OutputDirectory(directory)
    patterns = (f"{prefix}-*.{suffix}" for prefix in _NAMES_BY_TYPE.values() for suffix in FILE_FORMATS)
    names = (path.name for pattern in patterns for path in directory.glob(pattern))
    if conflicts := sorted(name for name in names if not output.has_recorded_checksum(name)):
        raise OutputError(
            f"{directory} contains {format_list(conflicts)}, which samescale did not write or which was edited "
            "afterwards. Saving figures could overwrite it. Move it, or choose another directory."
        )
