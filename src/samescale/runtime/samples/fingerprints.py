"""One-way hashes that identify a sample when it occurs again."""

import hashlib
from collections.abc import Iterator, Mapping

import numpy as np
from msgspec import Struct

from samescale.runtime.arrays import FloatArray, IntArray
from samescale.runtime.samples.design import Chip, Design
from samescale.runtime.samples.sample import Sample


class FingerprintParameters(Struct, frozen=True):
    """The statistical constants of fingerprints."""

    partial_hash_count: int = 4
    probes_per_partial_hash: int = 32
    min_unique_for_value_hash: int = 16  # A brute-force search could invert the hash of fewer unique values.
    min_unique_for_rank_hash: int = 200  # With this many unique values, no two samples have the same ranks by chance.


PARAMETERS = FingerprintParameters()


class Fingerprints(Struct, frozen=True):
    """One-way hashes of a sample's raw values."""

    full_hashes: tuple[str, ...] = ()  # A renamed or re-encoded copy shares one of these.
    partial_hashes: tuple[str, ...] = ()  # A regridded scan, in which a few cells differ, shares one of these.

    def __iter__(self) -> Iterator[str]:
        return iter(self.full_hashes + self.partial_hashes)


def compute_fingerprints(sample: Sample, design: Design) -> Fingerprints:
    return _compute_array_fingerprints(sample) if isinstance(design, Chip) else _compute_column_fingerprints(sample)


def find_copies(fingerprints: Mapping[str, Fingerprints]) -> dict[str, tuple[str, ...]]:
    """Map each sample that shares a hash with others to their sorted names."""
    samples_by_hash: dict[str, set[str]] = {}
    for sample, hashes in fingerprints.items():
        for digest in hashes:
            samples_by_hash.setdefault(digest, set()).add(sample)
    return {
        sample: tuple(sorted(others))
        for sample, hashes in fingerprints.items()
        if (others := set().union(*(samples_by_hash[digest] for digest in hashes)) - {sample})
    }


def compute_rounded_hashes(sample: Sample) -> list[str]:
    """Return the value hashes that a matrix column would have if rounded to 1 to 4 decimals, unless invertible."""
    roundings = (sample.unique_values.round(decimals) + 0.0 for decimals in range(1, 5))
    safe_roundings = (values for values in roundings if len(np.unique(values)) >= PARAMETERS.min_unique_for_value_hash)
    return [_hash_array(_to_float32_bits(values, sample)) for values in safe_roundings]


def _to_float32_bits(unique_values: FloatArray, sample: Sample) -> IntArray:
    with np.errstate(over="ignore"):
        return unique_values.astype("<f4").take(sample.inverse_indices).view("<u4")


def _compute_column_fingerprints(sample: Sample) -> Fingerprints:
    encodings = [_to_float32_bits(sample.unique_values, sample)]
    if sample.observed_unique_count >= PARAMETERS.min_unique_for_rank_hash:
        encodings.append(sample.inverse_indices.astype("<u4"))  # Ranks are invariant to logarithms and changes of unit.
    return Fingerprints(tuple(map(_hash_array, encodings)))


def _compute_array_fingerprints(sample: Sample) -> Fingerprints:
    # Round up from .95, so that neither float32 nor a text CEL's single decimal changes the integer.
    values = np.floor(sample.unique_values + 0.05).astype("<u4").take(sample.inverse_indices)
    probe_count = PARAMETERS.partial_hash_count * PARAMETERS.probes_per_partial_hash
    parts = values[np.arange(probe_count) * len(values) // probe_count].reshape(-1, PARAMETERS.partial_hash_count).T
    partial_hashes = tuple(_hash_array(part) for part in parts if 2 * len(set(part.tolist())) >= len(part))
    return Fingerprints((_hash_array(values),), partial_hashes)


def _hash_array(values: IntArray) -> str:
    return hashlib.sha256(np.ascontiguousarray(values).data).hexdigest()[:32]
