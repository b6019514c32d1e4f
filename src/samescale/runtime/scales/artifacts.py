"""Detecting saturation and spatial artifacts (bubbles, scratches, smears) on one array. See docs/methods/arrays.md.

Any small patch of a chip holds probes of both low and high intensity. Without an artifact, all patches therefore have
about the same low quantile and the same contrast (high minus low quantile), for any tissue. The test needs no reference
study, and also holds for layouts in which a probeset's probes are adjacent.
"""

import math
from functools import lru_cache

import numpy as np
from msgspec import Struct
from numpy.lib.stride_tricks import sliding_window_view

from samescale.runtime.arrays import FloatArray, IntArray
from samescale.runtime.samples.design import Chip, Design
from samescale.runtime.samples.sample import Sample

_DESCRIPTION_BY_CAUSE = {
    "saturated": "of its probes are saturated, at the top of the scanner's range",
    "dark": "of the chip is much darker than the rest, as under a bubble or a scratch",
    "bright": "of the chip is much brighter than the rest, as under a bubble, a scratch or a smear",
    "flat": "of the chip has lost the contrast between its probes, as under a bubble or a smear",
}


class ArtifactParameters(Struct, frozen=True):
    """Both limits reject an artifact that covers 10% of the chip. Patches on its boundary may not be detected."""

    max_saturated_fraction: float = 0.07
    max_anomalous_fraction: float = 0.04  # Of the patches.
    patch_count: int = 700  # For each patch size, evenly distributed over the chip.
    min_disjoint_patch_count: int = 20  # On a smaller chip, one anomalous patch would exceed the limit.
    patch_quantiles: tuple[float, ...] = 0.08, 0.5, 0.92


class _PatchSize(Struct, frozen=True):
    """Small patches detect narrow scratches. Large ones have less sampling variance, and detect weaker artifacts."""

    probe_count: int
    max_shift: float  # Of a patch's low quantile from the median over patches, in log2.
    min_contrast_ratio: float  # A patch's contrast divided by the reference contrast.


PARAMETERS = ArtifactParameters()
_PATCH_SIZES = _PatchSize(9, 2.2, 0.05), _PatchSize(20, 1.5, 0.2), _PatchSize(48, 1.1, 0.3), _PatchSize(144, 0.75, 0.4)


class ArrayArtifact(Struct, frozen=True):
    """A detected artifact. `str` gives a clause such as "about 12% of its probes are saturated"."""

    cause: str  # The one with the largest area: "saturated", "dark", "bright" or "flat".
    affected_fraction: float  # Of the chip, summed over all causes.

    def __str__(self) -> str:
        return f"about {self.affected_fraction:.0%} {_DESCRIPTION_BY_CAUSE[self.cause]}"


def detect_artifact(design: Design, sample: Sample) -> ArrayArtifact | None:
    """Return the array's artifact if it exceeds a limit. A matrix column has none."""
    if not isinstance(design, Chip):
        return None
    if (saturated_fraction := _compute_saturated_fraction(sample)) >= PARAMETERS.max_saturated_fraction:
        return ArrayArtifact("saturated", saturated_fraction)
    artifacts = (_measure_anomalous_patches(sample, size, patches) for size, patches in _build_patches(design))
    detected = (artifact for artifact in artifacts if artifact.affected_fraction >= PARAMETERS.max_anomalous_fraction)
    return max(detected, key=lambda artifact: artifact.affected_fraction, default=None)


def find_artifact_rejection_reason(design: Design, sample: Sample) -> str | None:
    """Return the result of `detect_artifact` as a clause that follows the sample's name."""
    artifact = detect_artifact(design, sample)
    return f"is damaged: {artifact}. Look at the scan's image, and scan or hybridise it again." if artifact else None


def _compute_saturated_fraction(sample: Sample) -> float:
    """Return the fraction of probes with at least 95% of the intensity at the 99.5th percentile."""
    probe_count = len(sample.inverse_indices)
    percentile = sample.unique_values[np.searchsorted(np.cumsum(sample.counts), 0.995 * probe_count)]
    return int(sample.counts[sample.unique_values >= 0.95 * percentile].sum()) / probe_count


def _measure_anomalous_patches(sample: Sample, size: _PatchSize, patches: IntArray) -> ArrayArtifact:
    low, median, high = _compute_patch_log_quantiles(sample, patches)
    shift, contrast = low - _compute_quantile(low, 0.5), high - low
    # A narrow scratch can lower the low quantile alone, and affects few of the patch's probes.
    is_dark = (shift < -size.max_shift) & (median - _compute_quantile(median, 0.5) < -size.max_shift / 2)
    is_bright = shift > size.max_shift
    # The second term applies when most of the chip, and so the median patch, has no contrast.
    reference_contrast = max(_compute_quantile(contrast, 0.5), _compute_quantile(contrast, 0.9) / 2)
    is_flat = (contrast < size.min_contrast_ratio * reference_contrast) & ~is_dark & ~is_bright
    fractions = {"dark": is_dark.mean(), "bright": is_bright.mean(), "flat": is_flat.mean()}
    return ArrayArtifact(max(fractions, key=fractions.__getitem__), float(sum(fractions.values())))


def _compute_patch_log_quantiles(sample: Sample, patches: IntArray) -> FloatArray:
    """Return the log2 intensities at `patch_quantiles`: (3, patches)."""
    is_probe = patches >= 0
    # Inverse indices sort as their intensities do. Cells without a probe sort last.
    indices = np.where(is_probe, sample.inverse_indices.take(patches), np.int32(len(sample.unique_values)))
    indices.sort()
    ranks = (np.array(PARAMETERS.patch_quantiles)[:, None] * is_probe.sum(1)).astype(np.intp)
    return np.log2(np.maximum(sample.unique_values[indices[np.arange(len(indices)), ranks]], 1))


def _compute_quantile(values: FloatArray, probability: float) -> float:
    return float(np.sort(values)[int(probability * len(values))])  # np.quantile's first call imports much of NumPy.


@lru_cache(maxsize=1)
def _build_patches(chip: Chip) -> list[tuple[_PatchSize, IntArray]]:
    """For each size that fits the chip, return the probe index, or -1, of square patches' cells: (patches, cells)."""
    probe_by_cell = np.full(chip.rows * chip.columns, -1, np.int32)
    probe_by_cell[chip.pm] = np.arange(chip.n_probes, dtype=np.int32)
    used_count = np.count_nonzero(probe_by_cell >= 0)
    # A golden-ratio lattice is uniform, and unlike a grid it cannot miss a set of parallel scratches.
    y = (np.arange(PARAMETERS.patch_count) + 0.5) / PARAMETERS.patch_count
    x = np.arange(PARAMETERS.patch_count) * (math.sqrt(5) - 1) / 2 % 1
    patches_by_size = []
    for size in _PATCH_SIZES:
        width = round(math.sqrt(size.probe_count * len(probe_by_cell) / used_count))
        if used_count < PARAMETERS.min_disjoint_patch_count * size.probe_count or width > min(chip.rows, chip.columns):
            continue
        windows = sliding_window_view(probe_by_cell.reshape(chip.rows, chip.columns), (width, width))
        # Patches are clipped to the chip, so that its edges are sampled as densely as its interior.
        rows = (y * chip.rows - width // 2).astype(int).clip(0, chip.rows - width)
        columns = (x * chip.columns - width // 2).astype(int).clip(0, chip.columns - width)
        patches = windows[rows, columns].reshape(PARAMETERS.patch_count, -1)
        has_enough_probes = np.count_nonzero(patches >= 0, axis=1) >= 0.6 * size.probe_count
        if has_enough_probes.any():
            patches_by_size.append((size, patches[has_enough_probes]))
    return patches_by_size
