"""The diagnoses of a study, and their table and record."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, overload

from samescale.messages import format_count, format_list
from samescale.runtime.io.tables.writer import Row, Tabular, get_output_format, write_table
from samescale.runtime.rules.decision_rules import list_cut_off_warnings
from samescale.runtime.settings import PathLike, get_current_date
from samescale.runtime.signature.checks import Check, format_check_warnings
from samescale.runtime.signature.predictor import Diagnosis
from samescale.version import VERSION

if TYPE_CHECKING:
    from samescale.runtime.signature.signature import Signature

TRAINING_SAMPLE_NOTE = "It matches a sample of the signature's training data, so this result is not independent."


@dataclass(frozen=True, repr=False)
class Diagnoses(Sequence[Diagnosis], Tabular):
    """A sequence of diagnoses, in the order of the input."""

    results: tuple[Diagnosis, ...]
    signature: Signature = field(compare=False)
    remarks: tuple[str, ...] = field(default=(), compare=False)  # Warnings, such as excluded samples.
    input_names: tuple[str, ...] = field(default=(), compare=False)  # The base names of the inputs.
    transferred: bool = False  # Whether each sample was transferred on its own from another platform.
    site_checks: tuple[Check, ...] = field(default=(), compare=False)  # If the signature was adapted to these samples.
    date: str = field(default_factory=get_current_date, compare=False)  # Of the diagnosis.
    is_batch: bool = field(default=False, compare=False)  # The input has several samples, which `remarks` may name.

    @property
    def warnings(self) -> tuple[str, ...]:
        """The warnings that accompany every one of these diagnoses."""
        cut_off_warnings = list_cut_off_warnings(self.signature.decision_rule) if self.transferred else []
        return (*format_check_warnings(self.site_checks), *cut_off_warnings, *self.signature.warnings)

    def rows(self) -> list[Row]:
        warning = " ".join(self.warnings)  # Repeated in every row, since rows are shared individually.
        return [
            self._build_row(result) | ({"signature_warning": warning} if warning else {}) for result in self.results
        ]

    def to_records(self) -> list[Row]:
        """Return `rows` with the audit trail: the date, the signature, the input and samescale's version."""
        signature = self.signature
        return [
            {
                **row,
                "in_training": result.in_training,
                "copy_of": "; ".join(result.copies) or None,
                "date": self.date,
                "signature_name": signature.title,
                "signature_sha256": signature.checksum,
                "input_name": "; ".join(item.name for item in result.inputs) or None,
                "input_sha256": "; ".join(item.sha256 for item in result.inputs) or None,
                "samescale_version": VERSION,
            }
            for result, row in zip(self.results, self.rows(), strict=True)
        ]

    def save_table(self, path: PathLike) -> None:
        """Write `to_records` as .json, or `rows` in another format."""
        rows = self.to_records() if get_output_format(Path(path)) == "json" else self.rows()
        write_table(Path(path), list(rows[0]), [list(row.values()) for row in rows])

    def _build_row(self, result: Diagnosis) -> Row:
        numeric_cells: Row = {"risk": result.risk, "percentile": result.percentile}
        numeric_cells |= {f"p_{name}": value for name, value in result.probabilities.items()}
        numeric_cells |= {f"score_{name}": value for name, value in result.scores.items()}
        row: Row = {"sample": result.sample, "call": result.call, "status": result.status}
        row |= {
            column_name: numeric_cells.get(column_name)
            for column_name in self.signature.decision_rule.get_column_names(self.signature.classes)
        }
        if self.transferred and "risk" in row:
            for name, interval in (("risk", result.risk_interval), ("percentile", result.percentile_interval)):
                row[f"{name}_low"], row[f"{name}_high"] = interval or (None, None)
        row["distance"] = result.distance
        if self.signature.limits.neg_log_likelihood is not None:
            row |= {"neg_log_likelihood": result.neg_log_likelihood, "likelihood_ok": result.likelihood_ok}
        copy_note = f"It is a copy of {format_list(result.copies, 5)}." if result.copies else ""
        row["note"] = " ".join(filter(None, [str(result.note), TRAINING_SAMPLE_NOTE * result.in_training, copy_note]))
        return row

    @overload
    def __getitem__(self, index: int) -> Diagnosis: ...

    @overload
    def __getitem__(self, index: slice) -> Diagnoses: ...

    def __getitem__(self, index: int | slice) -> Diagnosis | Diagnoses:
        return replace(self, results=self.results[index]) if isinstance(index, slice) else self.results[index]

    def __iter__(self) -> Iterator[Diagnosis]:
        return iter(self.results)

    def __len__(self) -> int:
        return len(self.results)

    def __repr__(self) -> str:
        call_counts = Counter(result.call or result.status for result in self.results)
        summary = ", ".join(f"{call}: {count}" for call, count in sorted(call_counts.items()))
        return f"<Diagnoses of {format_count(len(self), 'sample')}; {summary}>"
