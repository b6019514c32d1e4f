"""Fitting RMA: background correction, quantile normalisation and median polish, as affy does them."""

import math
from functools import partial

import numpy as np

from samescale.errors import FitError
from samescale.preprocessing.median_polish import fit_median_polish
from samescale.runtime.arrays import FloatArray, IntArray
from samescale.runtime.fitting.base import ScaleMethod, map_samples
from samescale.runtime.fitting.quantile import compute_mean_quantiles
from samescale.runtime.runner import Runner
from samescale.runtime.samples.design import ProbeSelection
from samescale.runtime.samples.sample import Sample
from samescale.runtime.samples.store import SampleStore
from samescale.runtime.samples.workspace import Workspace
from samescale.runtime.scales.rma import RmaScale, normalize_unique_values
from samescale.storage.disk_matrix import DiskMatrix

_GRID_SIZE = 16384
_GRID_INDICES = np.arange(_GRID_SIZE, dtype=float)


def correct_rma_background(sample: Sample) -> FloatArray:
    """Return the expected signal for each of `sample.unique_values`, under normal noise plus an exponential signal."""
    values, counts = sample.unique_values, sample.counts

    def select_range(start: int | np.intp, stop: int | np.intp) -> tuple[FloatArray, IntArray]:
        if counts[start:stop].sum() < 2:
            advice = "Check that it is a real scan, or exclude it."
            raise FitError(f"{sample.name} has too few distinct intensities to estimate its background. {advice}")
        return values[start:stop], counts[start:stop]

    overall_mode = estimate_density_mode(values, counts)
    mean = estimate_density_mode(*select_range(0, np.searchsorted(values, overall_mode)))
    low, low_counts = select_range(0, np.searchsorted(values, mean))
    high, high_counts = select_range(np.searchsorted(values, mean, "right"), len(values))
    variance = 2 * (low_counts * (low - mean) ** 2).sum() / (low_counts.sum() - 1)
    rate = 1 / estimate_density_mode(high - mean, high_counts)
    sigma = math.sqrt(variance)
    return sigma * _compute_truncated_normal_mean((values - mean - rate * variance) / sigma)


def estimate_density_mode(unique_values: FloatArray, counts: IntArray) -> float:
    """Return the mode of a binned Epanechnikov density. The result depends on the grids, so they equal affy's."""
    bandwidth = _compute_bandwidth(unique_values, counts)
    low, high = unique_values[0] - 7 * bandwidth, unique_values[-1] + 7 * bandwidth
    spacing = (high - low) / (_GRID_SIZE - 1)
    position = (unique_values - low) / spacing
    node = position.astype(np.intp)
    upper = counts * (position - node)
    mass = np.bincount(node, counts - upper, _GRID_SIZE) + np.bincount(node + 1, upper, _GRID_SIZE)

    step = 2 * (high - low) / (2 * _GRID_SIZE - 1) / (math.sqrt(5) * bandwidth)  # It differs slightly from `spacing`.
    kernel = 1 - (np.arange(-int(1 / step), int(1 / step) + 1) * step) ** 2
    # No mass lies within the kernel's support of either end, so the FFT needs no padding.
    density = np.fft.irfft(np.fft.rfft(mass) * np.fft.rfft(kernel, _GRID_SIZE))
    density = np.roll(density, -(len(kernel) // 2))

    points = np.linspace(unique_values[0] - 3 * bandwidth, unique_values[-1] + 3 * bandwidth, _GRID_SIZE)
    return float(points[np.argmax(np.interp((points - low) / spacing, _GRID_INDICES, density))])


def _compute_bandwidth(values: FloatArray, counts: IntArray) -> float:
    """Return Silverman's rule-of-thumb bandwidth."""
    cumulative_counts = np.cumsum(counts)
    size = int(cumulative_counts[-1])
    std = math.sqrt((counts * (values - (counts * values).sum() / size) ** 2).sum() / (size - 1))
    positions = (size - 1) * np.array([0.25, 0.75])
    below, above = values[np.searchsorted(cumulative_counts, [np.floor(positions), np.ceil(positions)], "right")]
    lower_quartile, upper_quartile = below + positions % 1 * (above - below)
    if len(values) == 1:
        std = 0.0  # Rounding error in the mean can make it positive.
    robust_std = min(std, (upper_quartile - lower_quartile) / 1.34)
    return 0.9 * (robust_std or std or abs(values[0]) or 1) * size**-0.2


def _compute_truncated_normal_mean(z: FloatArray) -> FloatArray:
    """Return z + φ(z)/Φ(z), for ascending z. Importing SciPy would take longer than this computation."""
    tail_stop, central_stop = np.searchsorted(z, [-8, 9])  # Above 9 the ratio is below the rounding error.
    central = z[tail_stop:central_stop]
    erfc_values = np.fromiter(map(math.erfc, (central / -math.sqrt(2)).tolist()), float, len(central))
    fraction = np.zeros(tail_stop)
    for depth in range(20, 0, -1):  # Laplace's continued fraction, where the sum would cancel and Φ underflow.
        fraction = depth / (fraction - z[:tail_stop])
    central_means = central + math.sqrt(2 / math.pi) * np.exp(central**2 / -2) / erfc_values
    return np.concatenate([fraction, central_means, z[central_stop:]])


class RmaMethod(ScaleMethod):
    scale_type = RmaScale

    def check_study(self, store: SampleStore, runner: Runner) -> None:
        if messages := list(filter(None, map_samples(_check_background, store, runner, 4, "Correcting background"))):
            raise FitError("\n".join(messages))

    def fit(self, store: SampleStore, workspace: Workspace, selection: ProbeSelection) -> tuple[RmaScale, DiskMatrix]:
        quantiles = compute_corrected_quantiles(store, workspace.runner)
        lookup_tables = [partial(normalize_unique_values, quantiles)] * len(store)
        effects, expression = fit_median_polish(store, lookup_tables, workspace, selection)
        return RmaScale(store.design, len(store), quantiles, effects), expression


def compute_corrected_quantiles(store: SampleStore, runner: Runner) -> FloatArray:
    """Return the mean of the sorted background-corrected arrays, on the linear scale."""
    return compute_mean_quantiles(store, _get_corrected_values, runner)


def _get_corrected_values(sample: Sample) -> FloatArray:
    return sample.get_or_compute("corrected", lambda: correct_rma_background(sample))


def _check_background(sample: Sample) -> str | None:
    try:
        _get_corrected_values(sample)
    except FitError as error:
        return str(error)
    return None
