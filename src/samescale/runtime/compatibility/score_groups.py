"""Grouping unlabelled samples by a rule's scores, so that the compatibility limits admit a rare class.

Without groups, its members would be the study's outliers, and every later patient of that class would be refused.
"""

import numpy as np

from samescale.runtime.arrays import FloatArray, IntArray
from samescale.runtime.samples.informative_features import MIN_SAMPLE_COUNT


def group_by_scores(scores: FloatArray) -> IntArray:
    """Return each sample's best class, or for a single score its cluster. `scores` is (samples, scores).

    >>> group_by_scores(np.array([[0, 9, 1, 8, 2, 0, 1, 7.0]]).T).tolist()
    [0, 1, 0, 1, 0, 0, 0, 1]
    """
    classes = scores.argmax(1) if scores.shape[1] > 1 else split_into_two_clusters(scores[:, 0], MIN_SAMPLE_COUNT)
    # An outlier that is alone in its class would be that class's center.
    sizes = np.bincount(classes)
    return np.where(sizes[classes] < MIN_SAMPLE_COUNT, sizes.argmax(), classes)


def split_into_two_clusters(values: FloatArray, min_size: int) -> IntArray:
    """Exact 2-means: the threshold maximizes the variance between clusters of at least `min_size` values."""
    sorted_values, sizes = np.sort(values), np.arange(min_size, len(values) - min_size + 1)
    if not len(sizes):
        return np.zeros(len(values), np.intp)
    between_squares = np.cumsum(sorted_values - values.mean())[sizes - 1] ** 2 / (sizes * (len(values) - sizes))
    return (values >= sorted_values[sizes[between_squares.argmax()]]).astype(np.intp)
