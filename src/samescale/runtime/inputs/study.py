"""A study: samples of one chip or one set of features, with their sample sheet."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from samescale.errors import ChipMismatchError, SheetError, StudyError
from samescale.messages import Command, Option, format_count, format_list
from samescale.runtime.inputs.sources.arrays import ArraySource
from samescale.runtime.inputs.sources.base import SampleReader, SampleSource, SourceRequest
from samescale.runtime.io.archives import StoredFile
from samescale.runtime.io.discovery import find_files
from samescale.runtime.io.tables.cells import is_instance_by_name
from samescale.runtime.runner import check_worker_count
from samescale.runtime.samples.design import UNITS, Design, MatrixDesign
from samescale.runtime.samples.sample import Sample
from samescale.runtime.settings import PathLike
from samescale.runtime.warning_log import collect_warnings

if TYPE_CHECKING:
    from samescale.runtime.annotation.annotation import Annotation
    from samescale.runtime.io.tables.cells import TextTable
    from samescale.runtime.metadata.sheet import SampleSheet

type Inputs = Any  # A path, several paths, a pandas DataFrame or an AnnData.

UNITS_HINT = (
    t"If higher values mean more expression, as on a log scale or for −ΔCt, use {Option('units', 'log')}. "
    t"If lower values do, use {Option('units', 'delta-ct')}."
)


def _iter_source_types(request: SourceRequest) -> Iterator[type[SampleSource]]:
    """Yield the source types in priority order. The imports are lazy, so that CEL input does not load the others."""
    yield ArraySource
    if len(request.files) > 1:
        from samescale.runtime.inputs.sources.plates import PlateSource

        yield PlateSource
    from samescale.runtime.inputs.sources.sample_files import SampleFileSource
    from samescale.runtime.inputs.sources.tables import TableSource

    yield from (TableSource,) if request.has_ct_units else (SampleFileSource, TableSource)


def open_source(request: SourceRequest) -> SampleSource:
    for source_type in _iter_source_types(request):
        if source := source_type.open(request):
            return source
    if not request.paths:
        raise StudyError("No input was given. Specify files, a directory or an archive.")
    labels = format_list((file.label for file in request.files), 5)
    hint = f"To use a matrix, make it the only input. The files are: {labels}." if labels else "Check the path."
    raise StudyError(f"{format_list(request.paths, 5)} contains no CEL files or single-sample tables.", hint)


@dataclass(frozen=True, eq=False, repr=False)
class Study:
    """Samples and their metadata. CEL files are read on demand."""

    samples: tuple[str, ...]  # The sample names.
    sheet: SampleSheet | None
    source: SampleSource
    skip_unreadable: bool = False
    files: tuple[Path, ...] = ()  # All given and discovered files, which no output may overwrite.
    remarks: tuple[str, ...] = ()  # The warnings from `open_study`.
    input_names: tuple[str, ...] = ()  # The base names of the input files and directories.
    units: str = ""  # One of `UNITS`, if the caller or the input declares it.
    exclusions: Mapping[str, int] = field(default_factory=dict)  # By the sheet and `where`; see `count_exclusions`.

    def create_readers(self, design: Design) -> list[SampleReader]:
        """Return a picklable function for each sample, which reads it in the probe order of `design`."""
        if self.units and design.units and self.units != design.units and "ct" in (self.units, design.units):
            raise ChipMismatchError(
                f'The values have the units "{self.units}", but this needs the units "{design.units}".',
                t"If they are in fact like the study's, use {Option('units', design.units)}.",
                t"Otherwise give values like the study's, or use {Command('adapt')} with samples like these.",
            )
        readers = self.source.create_readers(self.samples, design)
        if (self.units or design.units) == "delta-ct":
            readers = [partial(_read_negated, read) for read in readers]
        notes, reasons = self.source.notes, self.source.withholding_reasons
        readers = [
            partial(_read_annotated, read, notes.get(name, ""), reasons.get(name, ""))
            if name in notes or name in reasons
            else read
            for name, read in zip(self.samples, readers, strict=True)
        ]
        needs_lengths = isinstance(design, MatrixDesign) and design.gene_lengths
        return [partial(_read_with_length_note, read) for read in readers] if needs_lengths else readers

    def subset(self, samples: Iterable[str]) -> Study:
        """Return the study of `samples`, in that order."""
        names = tuple(samples)
        if unknown_names := set(names) - set(self.samples):
            raise StudyError(f"The study has no sample named {format_list(sorted(unknown_names))}. Check the names.")
        if not names or len(set(names)) < len(names):
            raise StudyError("A subset needs at least one sample, and each only once.")
        return replace(self, samples=names, sheet=self.sheet.subset(names) if self.sheet else None)

    def with_annotation(self, annotation: Annotation) -> Study:
        """Return a copy whose transcripts, if any, are summed to the genes of `annotation`."""
        return replace(self, source=self.source.with_annotation(annotation))

    def require_sheet(self) -> SampleSheet:
        if self.sheet is None:
            raise SheetError("This needs a sample sheet.", t"Pass one with {Option('samples')}.")
        return self.sheet

    def __len__(self) -> int:
        return len(self.samples)

    def __repr__(self) -> str:
        description = format_count(len(self), self.source.sample_noun)
        return f"<Study of {description}; sheet columns: {format_list(self.sheet.columns) if self.sheet else 'none'}>"


def _read_negated(read: SampleReader) -> Sample:
    return read().negate()


def _read_annotated(read: SampleReader, note: str, withholding_reason: str) -> Sample:
    return replace(read(), note=note, withholding_reason=withholding_reason)


def _read_with_length_note(read: SampleReader) -> Sample:
    """Nothing tells plain sums from tximport's corrected counts, so the sample states the assumption."""
    sample = read()
    note = (
        "Its file has no transcript lengths, so its counts are assumed to be corrected for length, as the study's "
        "were. Otherwise a change of isoform counts as one of expression: give the quantifier's own file."
    )
    return sample if sample.is_length_corrected else replace(sample, note=f"{sample.note} {note}".lstrip())


def parse_units(units: str | None) -> str:
    """Return `units` as one of `UNITS`, or "" for None."""
    if units is not None and str(units).lower() not in UNITS:
        raise StudyError(t"{Option('units')} must be one of {format_list(UNITS)}, but is {units!r}.")
    return (units or "").lower()


def open_study(
    inputs: Inputs,
    samples: Any = None,
    *,
    chip: PathLike | None = None,
    where: Mapping[str, str | Sequence[str]] | None = None,
    only_chip: str | None = None,
    skip_unreadable: bool = False,
    features: str | None = None,
    units: str | None = None,
    annotation: Any = None,
    scratch: PathLike | None = None,
    design: Design | None = None,
    workers: int | None = None,
) -> Study:
    """Find a study's samples and join them to their sheet.

    Args:
        inputs: files of one sample each (CEL, Salmon, HTSeq and others), with directories and archives of them
            in any mix; qPCR plates; or one expression matrix, as a file, a DataFrame or an AnnData.
        samples: the sample sheet, as a file or a DataFrame. A series matrix or an AnnData has its own.
        chip: the layout file. By default it is located on demand.
        where: keep the samples whose sheet column has this value, or one of these.
        only_chip: keep the arrays of this chip type.
        skip_unreadable: skip corrupt samples with a warning, instead of raising an error.
        features: the column of a matrix that holds the feature ids.
        units: "ct", "delta-ct" or "log", for a table whose column names do not say which it holds.
        annotation: a tx2gene table or GTF file, by which transcripts are summed to genes.
        scratch: the parent directory of a matrix's temporary files, which last as long as the study.
        design: the target design, `signature.scale.design`. Its features determine a matrix's orientation.
        workers: the number of threads that read tables. With 1, no thread is started.

    >>> study = open_study("salmon", "samples.csv", annotation="tx2gene.tsv")
    >>> study.samples[:2]
    ('P1', 'P2')
    """
    check_worker_count(workers)
    paths, units = _to_paths(inputs), parse_units(units)
    with collect_warnings() as remarks:
        table = None
        if samples is not None:
            from samescale.runtime.metadata.sheet import read_sheet

            table = read_sheet(samples)
        layout = None if chip is None else Path(chip)
        files, in_memory = _find_input_files(paths, samples, scratch), None if paths else inputs
        request = SourceRequest(
            paths, files, in_memory, table, layout, only_chip, features, scratch, design, workers, units
        )
        source = open_source(request)
        if units and isinstance(source, ArraySource):
            raise StudyError(t"{Option('units')} is for tables, and not for CEL files. Omit it.")
        if annotation is not None:
            from samescale.runtime.annotation.annotation import Annotation

            source = source.with_annotation(Annotation.open(annotation))
        sheet = _join_sheet(table, source, len(files)) if table or source.embedded_sheet else None
        option_paths = (Path(item) for item in (samples, chip) if isinstance(item, str | os.PathLike))
        all_paths = (*paths, *source.files, *option_paths)
        study = Study(sheet.samples if sheet else source.samples, sheet, source, skip_unreadable, all_paths)
        study = replace(study, units=units or source.units)
        exclusions = {"not listed in the sample sheet": len(source.samples) - len(study)}
        if where:
            selected = study.require_sheet().filter_rows(where)
            conditions = " and ".join(_describe_condition(selected, column) for column in where)
            exclusions[f"outside the selection {conditions}"] = len(study) - len(selected.samples)
            study = study.subset(selected.samples)
        study = replace(study, exclusions={reason: count for reason, count in exclusions.items() if count})
    return replace(study, remarks=tuple(remarks), input_names=tuple(path.absolute().name for path in paths))


def _describe_condition(selected: SampleSheet, column: str) -> str:
    """A signature stores this text, so it omits the values of a column of ids, and a long list, which may be ids."""
    from samescale.runtime.io.tables.cells import is_id_column_name

    values = sorted(set(selected.get_column(column)))
    if len(values) > 4 or is_id_column_name(column) or not set(values).isdisjoint(selected.samples):
        return f"by “{column}”"
    return f"“{column}” = {' or '.join(f'“{value}”' for value in values)}"


def to_study(
    inputs: Inputs, design: Design | None = None, scratch: PathLike | None = None, workers: int | None = None
) -> Study:
    return inputs if isinstance(inputs, Study) else open_study(inputs, design=design, scratch=scratch, workers=workers)


def _join_sheet(table: TextTable | None, source: SampleSource, file_count: int) -> SampleSheet | None:
    """Join `table` to the samples or, if it is None, the source's embedded sheet."""
    from samescale.runtime.metadata.join import join_embedded_sheet, join_sheet

    if table is None:
        return join_embedded_sheet(source.embedded_sheet, source.samples) if source.embedded_sheet else None
    if table.is_positional and file_count > 1:
        raise SheetError(f"{table.name} gives classes in the order of a matrix's columns, so it needs that matrix.")
    return join_sheet(table, source.samples)


def _find_input_files(paths: Sequence[Path], sheet: object, scratch: PathLike | None) -> tuple[StoredFile, ...]:
    """List the files in `paths`, except the sample sheet. An empty directory is an error."""
    files_by_path = find_files(paths, scratch)
    if empty := [path for path, files in zip(paths, files_by_path, strict=True) if not files and path.is_dir()]:
        raise StudyError(f"{format_list(empty)} contains no files. Check the path.")
    files = [file for files in files_by_path for file in files]
    if not isinstance(sheet, str | os.PathLike) or len(files) == 1:
        return tuple(files)
    return tuple(file for file in files if file.file_name != Path(sheet).name or not file.path.samefile(sheet))


def _to_paths(inputs: Inputs) -> tuple[Path, ...]:
    """Return the paths in `inputs`: none for a DataFrame or an AnnData."""
    if isinstance(inputs, str | os.PathLike):
        return (Path(inputs),)
    if is_instance_by_name(inputs, "pandas", "DataFrame") or is_instance_by_name(inputs, "anndata", "AnnData"):
        return ()
    items = list(inputs) if isinstance(inputs, Iterable) else [inputs]
    if not all(isinstance(item, str | os.PathLike) for item in items):
        raise StudyError(
            f"A {type(inputs).__name__} is not an input. Give paths, a DataFrame or an AnnData; "
            "one sample's Series becomes a DataFrame with .to_frame()."
        )
    return tuple(map(Path, items))
