"""The result of fetching a GEO series, and its summary."""

import os
import re
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from samescale.messages import Hint, Message, Option, format_count, format_list, join_messages
from samescale.runtime.io.archives import replace_unprintable
from samescale.runtime.io.tables.cells import TextTable

type ValueCounts = tuple[tuple[str, int], ...]  # Values with their counts, in descending order of count.

_MAX_CLASSES = 20
_MAX_VALUE_LENGTH = 70


@dataclass(frozen=True, repr=False)
class FetchedSeries:
    """The files of one series, and the columns of its sample sheet that could serve as labels."""

    accession: str
    folder: Path
    raw: Path | None  # The archive of raw files, if it was downloaded.
    matrices: tuple[Path, ...]  # One for each platform.
    samples: Path | None  # The sample sheet, which is made from the matrices.
    chips: ValueCounts  # Of the CEL files in `raw`.
    platforms: ValueCounts  # Of the samples in the sheet.
    labels: tuple[tuple[str, ValueCounts], ...]
    tables: tuple[Path, ...]  # NCBI's counts or the submitter's tables, where the matrices have no values.
    annotation: tuple[Path, ...]  # Tables of gene symbols.
    values: Path | None  # The input to train on: the directory if it has CEL files, or else a matrix or a table.
    has_matching_sample_names: bool  # Whether `values` uses sample names that are in the sheet.
    skipped_file_types: ValueCounts  # The file types in a raw archive that was not downloaded.
    remarks: tuple[str, ...]

    @property
    def files(self) -> tuple[Path, ...]:
        return tuple(path for path in (self.raw, *self.matrices, *self.tables, *self.annotation, self.samples) if path)

    def __repr__(self) -> str:
        sample_count, cel_count = (sum(count for _, count in counts) for counts in (self.platforms, self.chips))
        return (
            f"<FetchedSeries {self.accession} in {self.folder}: {format_count(sample_count, 'sample')}, "
            f"{format_count(cel_count, 'CEL file')}, label columns {[column for column, _ in self.labels]}>"
        )

    def summary(self) -> str:
        """Describe the files, the chips and platforms, the likely label columns, and the next step."""
        lines = [f"{self.accession} in {self.folder}", f"  Files: {format_list(p.name for p in self.files)}"]
        named_counts = {"Chips": self.chips, "Platforms": self.platforms}
        lines += [f"  {title}: {_format_counts(counts)}" for title, counts in named_counts.items() if counts]
        if self.labels:
            lines += ["  Possible labels:", *(f"    {name}: {_format_counts(counts)}" for name, counts in self.labels)]
        elif self.samples:
            lines.append(f"  No column sorts the samples into classes: add one to {self.samples.name}.")
        else:
            lines.append("  No series matrix was found, so there is no sample sheet: write one.")
        lines = [replace_unprintable(line) for line in lines]
        if self.skipped_file_types:
            file_types = replace_unprintable(_format_counts(self.skipped_file_types))
            hint = Hint(t"{Option('raw', True)} downloads it.")
            lines.append(Message(f"  Its raw archive holds no CEL files, but {file_types}.", hint))
        elif not self.chips:
            reason = "Its raw archive holds no CEL files" if self.raw else "GEO has no raw files for this series"
            lines.append(f"  {reason}.")
        lines += [f"  {replace_unprintable(sentence)}" for sentence in self._describe_next_step()]
        return join_messages("\n", lines)

    def _describe_next_step(self) -> Iterator[str]:
        source = self.values or self.raw
        if not source:
            yield "No table of values was found. The series' page at GEO may name other files, or subseries."
        elif not self.values:
            yield f"No table of values was found. If {source.name} has one table for each sample, it can be the input."
        elif self.samples and self.has_matching_sample_names:
            yield f"Next: {self._build_train_command()}"
        elif self.samples:
            yield f"{source.name} has its own names for the samples. Add them to {self.samples.name} as a column."
            yield f"Then: {self._build_train_command()}"

    def _build_train_command(self) -> str:
        source, sheet = (str(path).replace(os.sep, "/") for path in (self.values, self.samples))
        arguments = ["samescale", "train", source, "--samples", sheet, "--label", "COLUMN"]
        if len(self.chips) > 1:
            arguments += ["--only-chip", self.chips[0][0]]
        return " ".join(map(quote_shell_argument, [*arguments, "-o", f"{self.accession}.signature"]))


def quote_shell_argument(argument: str) -> str:
    """Quote `argument` if necessary, preferring double quotes, which POSIX shells, cmd.exe and PowerShell accept."""
    if re.fullmatch(r"[\w./:+-]+", argument):
        return argument
    is_active_in_quotes = os.name != "nt" and re.search(r'[$`"\\!]', argument)
    return shlex.quote(argument) if is_active_in_quotes else f'"{argument}"'


def count_values(values: Iterable[str]) -> ValueCounts:
    return tuple(Counter(value for value in values if value).most_common())


def find_label_columns(sheet: TextTable) -> tuple[tuple[str, ValueCounts], ...]:
    """Return the columns that have 2 to `_MAX_CLASSES` distinct values, of which at least one repeats."""
    named_counts = ((name, count_values(sheet.get_column(index))) for index, name in enumerate(sheet.header))
    candidates = ((name, counts) for name, counts in named_counts if 2 <= len(counts) <= _MAX_CLASSES)
    return tuple((name, counts) for name, counts in candidates if name != "platform" and counts[0][1] > 1)


def _format_counts(counts: ValueCounts) -> str:
    return format_list(f"{_abbreviate_value(value)} ({count:,})" for value, count in counts)


def _abbreviate_value(value: str) -> str:
    half = _MAX_VALUE_LENGTH // 2
    return value if len(value) <= _MAX_VALUE_LENGTH else f"{value[:half]}...{value[-half:]}"
