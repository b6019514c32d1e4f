"""Preprocessing a study: fitting a new scale, or adding its samples on to a stored one."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Protocol, Unpack, runtime_checkable

import numpy as np

from samescale.dataset.disk_workspace import split_sample_batches
from samescale.errors import ChipMismatchError, FitError, LayoutError, StudyError
from samescale.messages import Message, Option, format_count, format_list, join_messages
from samescale.preprocessing.detection import compute_detection_p_values, to_detection_calls
from samescale.preprocessing.expression import Expression, FeatureTable
from samescale.runtime.arrays import FloatArray
from samescale.runtime.block_matrix import BlockMatrix
from samescale.runtime.fitting.base import MAX_LISTED_SAMPLE_COUNT, fit_scale
from samescale.runtime.fitting.methods import ReferenceGenes, resolve_method
from samescale.runtime.inputs.loading import load_store
from samescale.runtime.inputs.study import Inputs, to_study
from samescale.runtime.io.scratch import ScratchDirectory
from samescale.runtime.runner import Resources
from samescale.runtime.samples.store import SampleRecord, SampleStore
from samescale.runtime.samples.workspace import EXPRESSION_PROGRESS_LABEL, Workspace, open_workspace
from samescale.runtime.scales.base import Scale
from samescale.runtime.scales.file import load_scale
from samescale.runtime.scales.mas5 import require_mismatch_probes
from samescale.runtime.settings import PathLike
from samescale.runtime.warning_log import collect_warnings, warn
from samescale.storage.disk_matrix import DiskMatrix, Tile, write_tile


class AllSamplesRejectedError(ChipMismatchError):
    """The scale rejects every sample."""


def preprocess_add_on(scale: Scale, store: SampleStore, workspace: Workspace) -> tuple[BlockMatrix, dict[str, str]]:
    """Return the expression of the accepted samples, and each other sample's rejection message, by name."""
    batches = split_sample_batches(store, len(scale.design.features))
    transform_batch = partial(_apply_to_batch, scale, workspace.directory)
    results = list(workspace.runner.map(transform_batch, batches, EXPRESSION_PROGRESS_LABEL))
    messages = [message for _, batch_messages in results for message in batch_messages]
    rejections = {name: message for name, message in zip(store.names, messages, strict=True) if message}
    lines = list(rejections.values())[:MAX_LISTED_SAMPLE_COUNT]
    if other_names := list(rejections)[MAX_LISTED_SAMPLE_COUNT:]:
        lines.append(f"And {format_list(other_names, len(other_names))}.")
    if len(rejections) == len(store):
        raise AllSamplesRejectedError(join_messages("\n  ", ["No sample is compatible with the scale:", *lines]))
    if rejections:
        header = f"Excluded {format_count(len(rejections), 'sample')} as incompatible with the scale:"
        warn(join_messages("\n  ", [header, *lines]))
    accepted_indices = [index for index, message in enumerate(messages) if not message]
    return DiskMatrix.from_tiles([tile for tile, _ in results]).select_columns(accepted_indices), rejections


def _apply_to_batch(scale: Scale, directory: Path, batch: tuple[int, Sequence[SampleRecord]]) -> tuple[Tile, list[str]]:
    first_column, records = batch
    columns, messages = zip(*(_apply_to_record(scale, record) for record in records), strict=True)
    return write_tile(directory, np.array(columns).T, 0, first_column), list(messages)


def _apply_to_record(scale: Scale, record: SampleRecord) -> tuple[FloatArray, str]:
    """Return the sample's expression, and its rejection message or ""."""
    try:
        values = scale.apply(sample := record.read()).values
    except (ChipMismatchError, FitError) as error:
        return np.zeros(len(scale.design.features)), error.message
    result = scale.compatibility and scale.compatibility.check_sample(values, cause=scale.find_deviation_cause(sample))
    return values, Message(t"{record.name}: {result.note}") if result and result.status == "incompatible" else ""


@runtime_checkable
class HasScale(Protocol):
    """A `Signature` or an `Expression`."""

    @property
    def scale(self) -> Scale: ...


def preprocess(
    study: Inputs,
    *,
    method: str | None = None,
    reference_genes: ReferenceGenes = None,
    scale: Scale | HasScale | PathLike | None = None,
    detection: bool = False,
    **resources: Unpack[Resources],
) -> Expression:
    """Compute expression values for a `Study`, or for anything that `open_study` takes.

    Args:
        method: rma (the default), vsn or mas5 for CEL files; quantile (the default), vsn, counts,
            reference or none for a matrix.
        reference_genes: the ids of a panel's housekeeping genes, for the method reference.
        scale: a `Scale`, a `Signature`, or the file of either. Each sample is then added on to it alone.
            One that a diagnosis would reject is excluded, and named in the result's `refused`.
        detection: also compute MAS5's detection p-values and calls.

    Example:
        study = samescale.preprocess("cels/")
        later = samescale.preprocess("later.CEL", scale=study.scale).to_pandas()
    """
    stored_scale = None if scale is None else _resolve_scale(scale)
    if stored_scale:
        _check_add_on_options(stored_scale, method, reference_genes, detection)
    design = stored_scale.design if stored_scale else None
    study = to_study(study, design, resources.get("scratch"), resources.get("workers"))
    scale_source = stored_scale or resolve_method(method, study, reference_genes)

    scratch = ScratchDirectory(resources.get("scratch"))  # Unlike the workspace's directory, the result keeps it.
    rejections: dict[str, str] = {}
    with collect_warnings(study.remarks) as remarks, scratch.close_on_error(), open_workspace(**resources) as workspace:
        mismatches = detection or scale_source.needs_mismatches
        store = load_store(study, workspace, design, mismatches=mismatches, keep_withheld=True)
        output_workspace = replace(workspace, directory=scratch.path)
        detect = partial(compute_detection_p_values, require_mismatch_probes(store.design)) if detection else None
        if isinstance(scale_source, Scale):
            scale = scale_source
            values, rejections = preprocess_add_on(scale, store, output_workspace)
            store = store.subset(index for index, name in enumerate(store.names) if name not in rejections)
        else:
            scale, values = fit_scale(scale_source, store, output_workspace)
        feature_count = len(store.design.features)
        p_values = output_workspace.build_sample_matrix(detect, store, feature_count, "Detecting") if detect else None

    study = study.subset(store.names)
    p_value_table = FeatureTable(scale, study, p_values, np.asarray, scratch) if p_values else None
    calls = FeatureTable(scale, study, p_values, to_detection_calls, scratch) if p_values else None
    convert, is_added_on = scale.to_output_units, stored_scale is not None
    return Expression(
        scale, study, values, convert, scratch, p_value_table, calls, rejections, tuple(remarks), is_added_on
    )


def _resolve_scale(scale: Scale | HasScale | PathLike) -> Scale:
    if isinstance(scale, HasScale):
        return scale.scale
    return scale if isinstance(scale, Scale) else load_scale(scale)


def _check_add_on_options(scale: Scale, method: str | None, reference_genes: ReferenceGenes, detection: bool) -> None:
    if method and method.lower() != scale.method:
        option = Option("method", method)
        raise StudyError(t"The scale is {scale.method}, which conflicts with {option}. Give only one.")
    if reference_genes is not None:
        raise StudyError(t"A stored scale has its own reference genes, if any. Omit {Option('reference_genes')}.")
    if detection and not scale.needs_mismatches:
        raise LayoutError(f"Detection calls need a MAS5 scale, but this one is {scale.method}. Omit them.")
