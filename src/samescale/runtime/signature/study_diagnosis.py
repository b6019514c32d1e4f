"""Reading and diagnosing each sample of a study, and recording its files and whether it was used in training."""

import hashlib
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Unpack

import numpy as np

from samescale.errors import ChipMismatchError, FormatError, StudyError
from samescale.messages import format_count, join_messages
from samescale.runtime.arrays import IntArray
from samescale.runtime.inputs.sources.base import SampleReader
from samescale.runtime.inputs.study import UNITS_HINT, Study
from samescale.runtime.io.archives import StoredFile, replace_unprintable
from samescale.runtime.runner import Resources, Runner, open_runner
from samescale.runtime.samples.design import Design, MatrixDesign
from samescale.runtime.samples.fingerprints import Fingerprints, compute_fingerprints
from samescale.runtime.samples.rank_hashes import KnownSamples, compute_sample_rank_signs
from samescale.runtime.samples.sample import Sample
from samescale.runtime.signature.predictor import Diagnosis, InputRecord, Status
from samescale.runtime.warning_log import warn

if TYPE_CHECKING:
    from samescale.runtime.signature.signature import Signature


def diagnose_study(
    signature: Signature, study: Study, **resources: Unpack[Resources]
) -> list[tuple[Diagnosis, Fingerprints]]:
    """Return each sample's diagnosis and fingerprints."""
    if signature.needs_declared_units and not study.units:
        raise StudyError(
            "The signature's panel has centred values, such as ΔΔCt, or only markers, so no sample can confirm its "
            "direction. The table does not say what its values are, and the wrong choice would reverse the calls.",
            UNITS_HINT,
        )
    with open_runner(**resources, is_single_task=len(study) <= study.source.samples_per_task) as runner:
        return diagnose_samples(
            signature.diagnose_sample, signature.scale.design, study, runner, signature.fingerprints
        )


def diagnose_samples(
    diagnose: Callable[[Sample], Diagnosis],
    design: Design,
    study: Study,
    runner: Runner,
    known_samples: Sequence[KnownSamples],
) -> list[tuple[Diagnosis, Fingerprints]]:
    """Read each sample in the order of `design`, apply `diagnose`, and set `Diagnosis.inputs` and `in_training`."""
    labelled = [known for known in known_samples if known.role != "site"]
    rank_hashes = [known.orders for known in labelled if known.orders and isinstance(design, MatrixDesign)]
    pair_indices = [hashes.find_pair_indices(design) for hashes in rank_hashes]
    files = [study.source.get_sample_files(name) for name in study.samples]
    for file, sample_count in Counter(file for sample_files in files for file in sample_files).items():
        if sample_count > 1:
            _ = file.checksum  # Cache it, or each worker would compute it.
    task = partial(_read_and_diagnose, diagnose, design, pair_indices)
    items = list(zip(study.samples, study.create_readers(design), files, strict=True))
    outputs = runner.map(task, items, "Diagnosing", study.source.samples_per_task)
    diagnoses, fingerprints, signs = zip(*outputs, strict=True)

    training_hashes = {digest for known in labelled for digest in known.hashes}
    is_training = np.array([not training_hashes.isdisjoint(hashes) for hashes in fingerprints])
    if read_indices := [index for index, sample_signs in enumerate(signs) if sample_signs]:
        for study_index, hashes in enumerate(rank_hashes):
            rank_signs = np.array([signs[index][study_index] for index in read_indices])
            is_training[read_indices] |= hashes.match_samples(rank_signs)
    results = [
        (replace(diagnosis, in_training=in_training), hashes)
        for diagnosis, hashes, in_training in zip(diagnoses, fingerprints, is_training.tolist(), strict=True)
    ]
    readable_results = [pair for pair in results if pair[0].status != "unreadable"]
    if not study.skip_unreadable or len(readable_results) in (0, len(results)):
        return results
    notes = [diagnosis.note for diagnosis in diagnoses if diagnosis.status == "unreadable"]
    warn(join_messages("\n  ", [f"Left out {format_count(len(notes), 'unreadable sample')}:", *notes]))
    return readable_results


def _read_and_diagnose(
    diagnose: Callable[[Sample], Diagnosis],
    design: Design,
    pair_indices: Sequence[IntArray],
    item: tuple[str, SampleReader, Sequence[StoredFile]],
) -> tuple[Diagnosis, Fingerprints, list[IntArray]]:
    """Also return the fingerprints, and the rank signs of each of `pair_indices`."""
    name, read_sample, files = item
    try:
        sample = read_sample()
    except (FormatError, ChipMismatchError) as error:
        status: Status = "unreadable" if isinstance(error, FormatError) else "incompatible"
        return Diagnosis(name, status, note=error.message, inputs=record_input_files(name, files)), Fingerprints(), []
    inputs = record_input_files(name, files) or (
        InputRecord("values in memory", hashlib.sha256(sample.values.astype("<f8").data).hexdigest()),
    )
    rank_signs = [compute_sample_rank_signs(sample, indices) for indices in pair_indices]
    return replace(diagnose(sample), inputs=inputs), compute_fingerprints(sample, design), rank_signs


def record_input_files(sample: str, files: Sequence[StoredFile]) -> tuple[InputRecord, ...]:
    """Name each file without its directories, except from the one that `sample` is named after: P1/quant.sf."""
    records = []
    for file in files:
        parts = file.path_parts
        name = "/".join(parts[parts.index(sample) :]) if sample in parts else file.file_name
        archive_clause = f" in {replace_unprintable(file.path.name)}" if file.member else ""
        records.append(InputRecord(name + archive_clause, file.checksum))
    return tuple(record for record in records if record.sha256)
