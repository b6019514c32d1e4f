"""Class means and deviations of every gene, for a study and for its training sets, in one pass over the values."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from samescale.errors import FitError
from samescale.runtime.arrays import BoolArray, FloatArray, IntArray
from samescale.runtime.block_matrix import RowBlockMatrix
from samescale.runtime.runner import Runner

_ROUNDING_TOLERANCE = 1e-13  # A difference of sums of squares below this fraction of the total is rounding error.
_MIN_OBSERVED_PER_CLASS = 2


@dataclass(frozen=True, eq=False)
class ClassMoments:
    """Means and standard deviations of the non-missing values of a set of samples."""

    feature_indices: IntArray  # Ascending.
    counts: FloatArray  # (classes, genes), in the whole study
    means: FloatArray  # (classes, genes)
    center: FloatArray  # (genes,): the mean over all classes
    deviations: FloatArray  # (genes,): the pooled within-class standard deviation
    classes: IntArray  # Of all the study's samples.

    def select_features(self, feature_mask: BoolArray) -> ClassMoments:
        is_selected = feature_mask[self.feature_indices]
        arrays = self.feature_indices, self.counts, self.means, self.center, self.deviations
        genes, counts, means, center, deviations = (array.compress(is_selected, -1) for array in arrays)
        return ClassMoments(genes, counts, means, center, deviations, self.classes)


def compute_class_moments(
    expression: RowBlockMatrix, usable_mask: BoolArray, classes: IntArray, held_out_masks: BoolArray, runner: Runner
) -> list[ClassMoments]:
    """Return the moments of the whole study, then those without each row of `held_out_masks` (sets, samples).

    All of them omit the genes that are outside `usable_mask`, are constant, or have too few values in some class.
    """
    from scipy.sparse import csr_array

    in_class = classes == np.arange(classes.max() + 1)[:, None]
    set_masks = np.vstack([np.ones(len(classes), bool), held_out_masks])
    membership = set_masks[:, None] & in_class  # (sets, classes, samples)
    # A sparse product has a fixed summation order, unlike BLAS.
    summation_matrix = csr_array(membership.reshape(-1, len(classes)).astype(float))
    task = partial(_compute_block_moments, expression, summation_matrix, in_class.sum(1))
    # Each set has its own array, so that keeping one set's moments does not keep the others' memory.
    features, class_count, size = np.flatnonzero(usable_mask), len(in_class), 0
    genes, counts = np.empty_like(features), np.empty((class_count, len(features)))
    tables = [np.empty((class_count + 2, len(features))) for _ in set_masks]
    for block_genes, block_counts, block_tables in runner.map(task, expression.split_by_block(features)):
        span = slice(size, size := size + len(block_genes))
        genes[span], counts[:, span] = block_genes, block_counts
        for table, block_table in zip(tables, block_tables, strict=True):
            table[:, span] = block_table
    if not size:
        raise FitError("No feature varies between the samples and is observed in every class. Check the input.")
    genes, counts = genes[:size], counts[:, :size]
    trimmed_tables = (table[:, :size] for table in tables)
    return [ClassMoments(genes, counts, table[:-2], table[-2], table[-1], classes) for table in trimmed_tables]


def compute_overall_moments(
    expression: RowBlockMatrix, usable_mask: BoolArray, sample_count: int, runner: Runner
) -> ClassMoments:
    """Return the moments of a study without classes."""
    classes, held_out_masks = np.zeros(sample_count, int), np.empty((0, sample_count), bool)
    return compute_class_moments(expression, usable_mask, classes, held_out_masks, runner)[0]


def _compute_block_moments(
    expression: RowBlockMatrix, summation_matrix: Any, class_sizes: IntArray, genes: IntArray
) -> tuple[NDArray[Any], ...]:
    """Return the kept genes of one block, their counts, and for each set the rows of means, center and deviations.

    A training set's sums are the study's minus those of its held-out samples, which are few. `summation_matrix` has a
    row for each class of the study, and then for each class of each set of held-out samples.
    """

    def sum_by_set_and_class(terms: FloatArray) -> FloatArray:
        """From (samples, genes) to (sets, classes, genes)."""
        sums = (summation_matrix @ terms).reshape(-1, len(class_sizes), terms.shape[1])
        np.subtract(sums[0], sums[1:], out=sums[1:])
        return sums

    values = np.ascontiguousarray(expression.take_rows(genes).T)
    # Shifting each gene by one of its own values avoids cancellation in the sums of squares.
    origin = values.min(0)
    if np.isnan(origin).any():
        origin, is_missing = np.fmin.reduce(values), np.isnan(values)
        values = np.where(is_missing, 0, values - origin)
        counts = sum_by_set_and_class((~is_missing).astype(float))
    else:
        values -= origin
        counts = sum_by_set_and_class(np.ones((len(values), 1)))
    sums, squares = sum_by_set_and_class(values), sum_by_set_and_class(np.square(values, out=values)).sum(1)

    center = sums.sum(1) / np.maximum(counts.sum(1), 1)
    means = sums / np.maximum(counts, 1)
    within_squares = squares - (sums * means).sum(1)
    within_squares[within_squares < _ROUNDING_TOLERANCE * squares[0]] = 0
    degrees_of_freedom = np.maximum(counts - 1, 0).sum(1)
    deviations = np.sqrt(within_squares / np.maximum(degrees_of_freedom, 1))
    # A training set of a very small study may have one sample per class, or none. It then uses the whole study's
    # deviations, and the mean of an absent class is the center.
    if not (degrees_of_freedom.all() and counts.all()):
        deviations = np.where(degrees_of_freedom > 0, deviations, deviations[0])
        means = np.where(counts > 0, means, center[:, None])

    counts = np.broadcast_to(counts[0], means[0].shape)
    is_variable = sums[0].sum(0) > 0  # The origin is the gene's minimum.
    is_kept = is_variable & (counts >= np.minimum(_MIN_OBSERVED_PER_CLASS, class_sizes)[:, None]).all(0)
    moments = genes, counts, np.concatenate([means + origin, (center + origin)[:, None], deviations[:, None]], 1)
    return moments if is_kept.all() else tuple(part.compress(is_kept, -1) for part in moments)
