"""Single-sample files as a source: Salmon, kallisto, RSEM, STAR, HTSeq, NanoString and others."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import filterfalse, islice
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from samescale.errors import ChipMismatchError, FormatError, StudyError
from samescale.messages import Command, Option, format_count, format_list, join_messages
from samescale.runtime.annotation.ids import normalize_feature_id
from samescale.runtime.arrays import FloatArray
from samescale.runtime.inputs.matrices.alignment import (
    Alignment,
    IdColumn,
    align_rows,
    check_quantity,
    normalize_transcript_id,
)
from samescale.runtime.inputs.matrices.columns import get_quantity
from samescale.runtime.inputs.matrices.matrix import infer_default_method
from samescale.runtime.inputs.matrices.sample_file import (
    SampleFile,
    SampleFileResult,
    is_single_sample_file,
    read_sample_files,
)
from samescale.runtime.inputs.sources.base import SampleReader, SampleSource, SourceRequest, raise_error_copy
from samescale.runtime.inputs.sources.tables import TableSource
from samescale.runtime.io.archives import StoredFile
from samescale.runtime.io.compression import COMPRESSION_SUFFIX
from samescale.runtime.io.discovery import (
    derive_sample_names,
    index_files_by_name,
    split_file_suffix,
    warn_about_skipped_files,
)
from samescale.runtime.io.scratch import ScratchDirectory
from samescale.runtime.io.tables.known_formats import STRANDS, TABLE_FORMATS
from samescale.runtime.runner import Runner
from samescale.runtime.samples.design import Chip, Design, MatrixDesign, build_cel_required_error
from samescale.runtime.samples.sample import Sample
from samescale.runtime.warning_log import log, warn

if TYPE_CHECKING:
    from samescale.runtime.annotation.annotation import Annotation

# Programs that write genes and transcripts in one format. A directory with both is read from the genes.
_TRANSCRIPT_SUFFIX_BY_GENE_SUFFIX = {"quant.genes.sf": "quant.sf", "genes.fpkm_tracking": "isoforms.fpkm_tracking"}


@dataclass(frozen=True, eq=False)
class SampleFileSource(SampleSource):
    """The files are read by `open`, and joined by feature id."""

    design_type = MatrixDesign
    title = "files of one sample each"
    sample_noun = "sample"
    samples_per_task = 16

    results_by_sample: Mapping[str, SampleFile | FormatError]
    file_by_sample: Mapping[str, StoredFile]
    scratch: ScratchDirectory
    files: tuple[Path, ...] = ()
    annotations: tuple[Annotation, ...] = ()  # The first that lists the transcripts is used.

    @classmethod
    def open(cls, request: SourceRequest) -> SampleSource | None:
        if not request.files or (len(request.files) == 1 and not is_single_sample_file(request.files[0])):
            return None
        scratch = ScratchDirectory(request.scratch)
        with scratch.close_on_error():
            quantity = get_quantity(request.design.read_options) if isinstance(request.design, MatrixDesign) else ""
            results = read_sample_files(
                request.files, request.id_column, quantity, scratch.path, workers=request.workers
            )
            if not (files := _select_sample_files(results)):
                scratch.close()
                return None
            if len(files) == 1 and not is_single_sample_file(files[0]):  # Alone, it is a matrix, named by its column.
                scratch.close()
                return TableSource.open(replace(request, files=tuple(files)))
            request.check_table_allowed(files[0].label)
            first = next(result for file in files if isinstance(result := results[file], SampleFile))
            log.info('%s (%s): reading "%s".', format_count(len(files), "file"), first.format.name, first.column_name)
            first.parse_log.emit_warnings(first.label if len(files) == 1 else "each file")
            named_results = [
                (sample_name, file, sample_result)
                for name, file in zip(derive_sample_names([file.path_parts for file in files]), files, strict=True)
                if (result := results[file])
                for sample_name, sample_result in _demultiplex(name, result)
            ]
            names, sample_files, sample_results = zip(*named_results, strict=True)
            file_by_sample = index_files_by_name(names, sample_files)
        results_by_sample = dict(zip(names, sample_results, strict=True))
        return cls(results_by_sample, file_by_sample, scratch, tuple(dict.fromkeys(file.path for file in files)))

    @property
    def samples(self) -> tuple[str, ...]:
        return tuple(self.results_by_sample)

    @property
    def default_method(self) -> str:
        if not (files := self._get_readable_files(self.samples)[:10]):
            return "counts"
        columns = (file.read_values() for file in files)
        return infer_default_method(files[0].value_type, files[0].id_columns[0].ids, columns)

    @property
    def value_type(self) -> str:
        return next((file.value_type for file in self._get_readable_files(self.samples)), "")

    def with_annotation(self, annotation: Annotation) -> Self:
        return replace(self, annotations=(annotation, *self.annotations))

    def find_design(self, samples: Sequence[str], runner: Runner, *, mismatches: bool) -> MatrixDesign:
        """Build the design from the union of the files' ids, or from their genes, and select STAR's strand."""
        if not (files := self._get_readable_files(samples)):
            raise _build_unreadable_files_error(self.results_by_sample[name] for name in samples)
        if len(label_by_format := {file.format.name: file.label for file in files}) > 1:
            examples = format_list(f"{label} is {name}" for name, label in label_by_format.items())
            message = f"The files are of several programs, whose values cannot be mixed: {examples}."
            raise StudyError(message, "Use the files of one program.")
        ids = _merge_ids([file.id_columns[0] for file in files])
        transcripts = self._map_transcripts_to_genes(files[0], ids)
        features = tuple(dict.fromkeys(transcripts.values())) or ids
        if transcripts:
            gene_count = format_count(len(features), "gene")
            log.info("Summed %s to %s.", format_count(len(transcripts), "transcript"), gene_count)
        elif files[0].format.has_transcripts and re.match("ENS[A-Z]*T[0-9]|[NX][MR]_", ids[0]):
            hint = t"To sum them to genes, pass a tx2gene table with {Option('annotation')}."
            warn("The features are transcripts.", hint)
        read_options = {"strand": _select_strand(files)} if files[0].strand else {}
        read_options |= next(({"quantity": file.quantity} for file in files if file.quantity), {})
        design = MatrixDesign(
            features, np.zeros(len(features), bool), read_options=read_options, transcripts=transcripts
        )
        if not (transcripts and all(file.has_lengths for file in files)):
            return design
        from samescale.runtime.inputs.sources.gene_lengths import compute_mean_lengths

        alignments = self._align_files(files, design)
        aligned_files = [(file, a) for file in files if isinstance(a := alignments[file.id_columns[0]], Alignment)]
        return replace(design, gene_lengths=compute_mean_lengths(aligned_files, features))

    def create_readers(self, samples: Sequence[str], design: Design) -> list[SampleReader]:
        files = self._get_readable_files(samples)
        if isinstance(design, Chip):
            raise build_cel_required_error(files[0].label if files else samples[0], design)
        alignments = self._align_files(files, design)
        mismatches = [error for error in alignments.values() if isinstance(error, ChipMismatchError)]
        if mismatches and len(mismatches) == len(alignments):
            raise mismatches[0]
        if not design.read_options.get("strand"):
            for strand, count in Counter(file.strand for file in files if file.strand).items():
                sample_count = format_count(count, "sample")
                warn(f"Using the {strand} counts of {sample_count}, inferred from the reads per strand.")
        gene_lengths = np.array([design.gene_lengths.get(name, 0) for name in design.features if design.gene_lengths])
        readers: list[SampleReader] = []
        quantity = self.infer_quantity(design)
        for name in samples:
            result = self.results_by_sample[name]
            if isinstance(result, FormatError):
                readers.append(partial(raise_error_copy, result))
            elif isinstance(alignment := alignments[result.id_columns[0]], ChipMismatchError):
                readers.append(partial(raise_error_copy, alignment))
            else:
                # The task needs only the alignment, and not the ids.
                file = replace(result, id_columns=(), quantity=result.quantity or quantity)
                readers.append(partial(_read_sample, name, file, design.read_options, alignment, gene_lengths))
        return readers

    def get_sample_files(self, sample: str) -> tuple[StoredFile, ...]:
        return (self.file_by_sample[sample],)

    def get_platform_key(self, sample: str) -> Hashable:
        file = self.results_by_sample[sample]
        return (file.format.name, file.strand, file.id_columns[0]) if isinstance(file, SampleFile) else None

    def _get_readable_files(self, samples: Sequence[str]) -> list[SampleFile]:
        """Return the readable files sorted by sample name, so that the input order has no effect."""
        return [file for name in sorted(samples) if isinstance(file := self.results_by_sample[name], SampleFile)]

    def _map_transcripts_to_genes(self, file: SampleFile, ids: Sequence[str]) -> dict[str, str]:
        """Map normalized transcript ids to genes. The result is empty without an annotation, or for gene ids."""
        are_transcripts = file.format.has_transcripts and not re.match("ENS[A-Z]*G[0-9]", ids[0])
        mappings = (annotation.map_transcripts_to_genes(ids) for annotation in self.annotations if are_transcripts)
        genes: dict[str, str] = next(filter(None, mappings), {})
        return {normalize_transcript_id(transcript): genes[transcript] for transcript in ids if transcript in genes}

    def _align_files(
        self, files: Sequence[SampleFile], design: MatrixDesign
    ) -> dict[IdColumn, Alignment | ChipMismatchError]:
        """Files with equal ids share one IdColumn, and so one alignment."""
        first_files = {file.id_columns[0]: file for file in reversed(files)}
        return {column: self._align_file(file, design) for column, file in reversed(first_files.items())}

    def _align_file(self, file: SampleFile, design: MatrixDesign) -> Alignment | ChipMismatchError:
        try:
            genes = None if design.transcripts else self._map_transcripts_to_genes(file, file.id_columns[0].ids)
            alignment = align_rows(file.label, file.id_columns, design, genes)
        except ChipMismatchError as error:
            return error
        if alignment.warning:
            warn(t"{file.label} {alignment.warning}")
        return alignment


def _demultiplex(name: str, result: SampleFile | FormatError) -> list[tuple[str, SampleFile | FormatError]]:
    """Return the samples of the file `name`, each with its own name."""
    if isinstance(result, FormatError) or not result.multiplexed_samples:
        return [(name, result)]
    return [
        (f"{name}_{sample}", replace(result, sample_index=i)) for i, sample in enumerate(result.multiplexed_samples)
    ]


def _select_sample_files(results: Mapping[StoredFile, SampleFileResult]) -> list[StoredFile]:
    """Select the sample files. Quantifiers write other files to the same directories, including tables."""
    samples = {file: result for file, result in results.items() if isinstance(result, SampleFile)}
    explicit_files = [file for file in results if file.is_explicit]
    if len(results) > 1 and all(isinstance(result, FormatError) for result in results.values()):
        raise _build_unreadable_files_error(results.values())
    if not samples or any(results[file] is False for file in explicit_files):
        return []
    # In a directory with a matrix, one table with a single numeric column is not a sample.
    is_lone_table = len(samples) == 1 and not explicit_files and False in results.values()
    if is_lone_table and not next(iter(samples.values())).format.value_type:
        return []
    raw_suffixes = {file: split_file_suffix(file.file_name)[1] for file in results}
    suffixes = {
        file: re.sub(COMPRESSION_SUFFIX, "", suffix.lower()).lstrip("._-") for file, suffix in raw_suffixes.items()
    }
    discovered_files = [file for file in samples if not file.is_explicit]
    preferred_format = min((samples[file].format for file in discovered_files), key=TABLE_FORMATS.index, default=None)
    preferred_files = {file for file in discovered_files if samples[file].format is preferred_format}
    sample_suffixes = {suffixes[file] for file in preferred_files}
    for gene_suffix, transcript_suffix in _TRANSCRIPT_SUFFIX_BY_GENE_SUFFIX.items():
        if gene_suffix in sample_suffixes:
            preferred_files = {file for file in preferred_files if suffixes[file] != transcript_suffix}
            sample_suffixes.discard(transcript_suffix)
    sample_suffixes.discard("")

    def is_sample(file: StoredFile) -> bool:
        if isinstance(results[file], FormatError):  # Keep it if it has the samples' suffix, to report the error.
            return file.is_explicit or suffixes[file] in sample_suffixes
        has_suffix = suffixes[file] in sample_suffixes or not sample_suffixes
        return file in samples and (file.is_explicit or (file in preferred_files and has_suffix))

    selected_files, others = list(filter(is_sample, results)), list(filterfalse(is_sample, results))
    sample_directories = {file.path_parts[:-1] for file in selected_files}

    def may_be_sample(file: StoredFile) -> bool:
        if file.is_explicit or file in preferred_files or suffixes[file] in sample_suffixes:
            return True
        is_quantifier_output = file in samples and bool(samples[file].format.value_type)
        return is_quantifier_output and file.path_parts[:-1] not in sample_directories

    if labels := [file.label for file in others if may_be_sample(file)]:
        file_count = format_count(len(labels), "file")
        warn(f"Skipped {file_count} of another format or suffix than the samples: {format_list(labels, 10)}.")
    warn_about_skipped_files([file for file in others if not may_be_sample(file)])
    return selected_files


def _build_unreadable_files_error(results: Iterable[SampleFileResult]) -> FormatError:
    messages = (result.message for result in results if isinstance(result, FormatError))
    return FormatError(join_messages("\n  ", ["No file could be read:", *islice(messages, 20)]))


def _merge_ids(columns: Sequence[IdColumn]) -> tuple[str, ...]:
    """Return each id once, in its first spelling. Files may differ in letter case and Ensembl versions."""
    first, *others = dict.fromkeys(columns)
    ids = dict.fromkeys(filter(None, first.ids))
    keys = set(map(normalize_feature_id, ids)) if others else set()
    for column in others:
        new_ids = [cell for cell in column.ids if cell and cell not in ids and normalize_feature_id(cell) not in keys]
        ids |= dict.fromkeys(new_ids)
        keys.update(map(normalize_feature_id, new_ids))
    if incomplete_count := sum(len(column.ids) < 0.99 * len(ids) for column in columns if others):
        message = f"{format_count(incomplete_count, 'file')} lack some of the study's {format_count(len(ids), 'id')}."
        warn(f"{message} They may be truncated, or quantified with another annotation.")
    return tuple(ids)


def _select_strand(files: Sequence[SampleFile]) -> str:
    strands = Counter(file.strand for file in files)
    if len(strands) > 1:
        strand_summary = format_list(f"{count} {strand}" for strand, count in sorted(strands.items()))
        warn(f"The libraries differ in their strand ({strand_summary}), so the unstranded counts are used for all.")
        return STRANDS[0]
    [strand] = strands
    warn(f"Using the {strand} counts, inferred from the reads per strand. New samples use the same strand.")
    return strand


def _read_sample(
    name: str, file: SampleFile, read_options: Mapping[str, str], alignment: Alignment, gene_lengths: FloatArray
) -> Sample:
    check_quantity(file.label, file.quantity, get_quantity(read_options))
    strand = read_options.get("strand")
    if {strand, file.strand} == {"forward", "reverse"}:
        raise ChipMismatchError(
            f"{file.label} is of a {file.strand}-stranded library, but the study's were {strand}-stranded.",
            t"To transfer the signature to this protocol, use {Command('adapt')}.",
        )
    if file.has_lengths and len(gene_lengths):
        from samescale.runtime.inputs.sources.gene_lengths import correct_counts

        sample = alignment.build_sample(name, correct_counts(file, alignment, gene_lengths))
        return replace(sample, is_length_corrected=True)
    return alignment.build_sample(name, file.read_values(strand))
