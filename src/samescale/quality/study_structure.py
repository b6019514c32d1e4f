"""Patterns across a study's samples: principal components and duplicates."""

from dataclasses import dataclass

import numpy as np

from samescale.runtime.arrays import FloatArray, split_range
from samescale.runtime.block_matrix import MAX_BLOCK_VALUES
from samescale.runtime.samples.store import SampleStore

_MIN_SHARED_FRACTION = 0.25  # Of the features. Two samples with fewer in common are not compared.


@dataclass(frozen=True)
class Duplicate:
    first: str
    second: str
    identical: bool  # The same raw values, and not merely very close ones.
    difference: float  # The root mean square, in log2.


def compute_principal_components(values: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the first two components (samples, 2) of `values` (samples, features), and their variance fractions.

    A missing value is imputed with its feature's mean.
    """
    centred = _centre_features(values)
    uses_gram_matrix = len(centred) <= centred.shape[1]
    variances, vectors = np.linalg.eigh(centred @ centred.T if uses_gram_matrix else centred.T @ centred)
    variances, vectors = np.maximum(variances[::-1], 0), vectors[:, :-3:-1]
    scores = np.zeros((len(values), 2))
    scores[:, : vectors.shape[1]] = vectors * np.sqrt(variances[:2]) if uses_gram_matrix else centred @ vectors
    scores *= np.sign(scores[np.abs(scores).argmax(0), [0, 1]])  # An eigenvector's sign is arbitrary.
    # Rounded, since the last digits depend on the linear algebra library's threads.
    return scores.round(6), (np.append(variances, 0)[:2] / (variances.sum() or 1)).round(6)


def find_duplicates(store: SampleStore, values: FloatArray) -> tuple[Duplicate, ...]:
    """Return the pairs with identical raw values, or nearly equal rows of `values` (samples, features)."""
    identical = set(store.find_duplicates())
    duplicate_indices = {second for _, second in identical}
    unique = [index for index in range(len(store)) if index not in duplicate_indices]
    pairs = {(unique[a], unique[b]) for a, b in find_near_duplicates(values[unique])}
    pairs.update(store.find_duplicates(include_near_duplicates=True))
    return tuple(
        Duplicate(store.names[a], store.names[b], (a, b) in identical, _compute_rms(values[a] - values[b]))
        for a, b in sorted(pairs)
    )


def find_near_duplicates(values: FloatArray) -> list[tuple[int, int]]:
    """Return the pairs of rows of `values` (samples, features) that are much closer than typical nearest neighbours.

    A pair's distance is the root mean square difference over the features that both have.
    """
    if len(values) < 3:
        return []
    centred, is_observed = _centre_features(values), (~np.isnan(values)).astype(float)
    squares = centred**2
    nearest, distances = np.empty(len(values), np.intp), np.empty(len(values))
    for row_range in split_range(len(values), MAX_BLOCK_VALUES // len(values)):
        rows = np.array(row_range)
        shared_counts = is_observed[rows] @ is_observed.T
        sums = squares[rows] @ is_observed.T + is_observed[rows] @ squares.T - 2 * centred[rows] @ centred.T
        has_overlap = shared_counts >= _MIN_SHARED_FRACTION * values.shape[1]
        mean_squares = np.where(has_overlap, sums / np.maximum(shared_counts, 1), np.inf)
        mean_squares[rows - row_range.start, rows] = np.inf
        nearest[rows], distances[rows] = mean_squares.argmin(1), np.sqrt(np.maximum(mean_squares.min(1), 0))
    if not (is_comparable := np.isfinite(distances)).any():
        return []
    # The second bound applies when most samples have a duplicate, so that the median nearest distance is near 0.
    unrelated_distance = np.sqrt(2 * np.median(squares.sum(1) / np.maximum(is_observed.sum(1), 1)))
    limit = max(np.quantile(distances[is_comparable], 0.5, method="higher") / 3, unrelated_distance / 20)
    close_rows = np.flatnonzero(distances < limit).tolist()
    return sorted({(min(row, int(nearest[row])), max(row, int(nearest[row]))) for row in close_rows})


def _centre_features(values: FloatArray) -> FloatArray:
    """Subtract each feature's mean, and set missing values to 0."""
    return np.nan_to_num(values - np.nansum(values, 0) / np.maximum((~np.isnan(values)).sum(0), 1))


def _compute_rms(differences: FloatArray) -> float:
    observed = differences[~np.isnan(differences)]
    return float(np.sqrt(np.mean(observed**2))) if len(observed) else 0.0
