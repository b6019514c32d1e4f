"""Each feature's moments within and across classes, from one pass over the expression."""

from functools import partial

import numpy as np
from msgspec import Struct

from samescale.runtime.arrays import FloatArray, IntArray, subsample_evenly
from samescale.runtime.block_matrix import RowBlockMatrix
from samescale.runtime.compatibility.parameters import PARAMETERS
from samescale.runtime.compatibility.ranges import FeatureMoments
from samescale.runtime.runner import Runner


class ExpressionMoments(Struct, frozen=True, eq=False):
    """The moments of the non-missing values. A class without a value has the overall mean."""

    features: IntArray  # Ascending.
    classes: IntArray  # (samples,)
    counts: FloatArray  # (classes, features)
    class_means: FloatArray  # (classes, features)
    within_squares: FloatArray  # The sum of squared deviations from the class means.
    skewness: FloatArray  # Over all classes.
    subsample_indices: IntArray  # A bounded, stratified subset of the samples.
    subsample_values: FloatArray  # (subsample, features)

    @property
    def residual_df(self) -> FloatArray:
        return np.maximum(self.counts - 1, 0).sum(0)

    @property
    def within_stds(self) -> FloatArray:
        return np.sqrt(self.within_squares / np.maximum(self.residual_df, 1))


def compute_expression_moments(
    expression: RowBlockMatrix, features: IntArray, classes: IntArray, runner: Runner
) -> ExpressionMoments:
    """`classes` has an index from 0 for each column of `expression`, and every class has a sample."""
    subsample = subsample_evenly(np.argsort(classes, kind="stable"), PARAMETERS.max_calibration_sample_count)
    blocks = runner.map(partial(_compute_block, expression, classes, subsample), expression.split_by_block(features))
    counts, means, squares, skewness, values = (np.concatenate(parts, -1) for parts in zip(*blocks, strict=True))
    return ExpressionMoments(features, classes, counts, means, squares, skewness, subsample, values)


def _compute_block(
    expression: RowBlockMatrix, classes: IntArray, subsample: IntArray, features: IntArray
) -> tuple[FloatArray, ...]:
    values = np.ascontiguousarray(expression.take_rows(features).T)
    by_class = [FeatureMoments.from_values(values[classes == index]) for index in range(classes.max() + 1)]
    counts, means = np.array([item.counts for item in by_class]), np.array([item.means for item in by_class])
    total_counts, subsample_values = np.maximum(counts.sum(0), 1), values[subsample].astype(np.float32)
    overall_means = (counts * means).sum(0) / total_counts
    values -= overall_means
    values[np.isnan(values)] = 0
    squares = values * values
    variances = squares.sum(0) / total_counts
    skewness = np.einsum("sg,sg->g", squares, values) / total_counts / np.maximum(variances * np.sqrt(variances), 1e-99)
    within_squares = np.sum([item.sums_of_squares for item in by_class], 0)
    return counts, np.where(counts > 0, means, overall_means), within_squares, skewness, subsample_values
