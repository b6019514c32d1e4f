"""The compiled loop of the probe-level model. `probe_model.fit_probesets` owns its arguments."""

import numpy as np

from samescale.preprocessing.jit import compile_fastmath_kernel, compile_kernel
from samescale.preprocessing.median_polish_kernel import select_rank
from samescale.runtime.arrays import FloatArray

_HUBER_K = 1.345
_NORMAL_MAD = 0.6745  # The median absolute deviation of a standard normal distribution.
_MAX_ITERATIONS = 20
_TOLERANCE = 1e-4
_MIN_RESIDUAL_SCALE = 1e-10  # A residual scale under this is a perfect fit.


@compile_fastmath_kernel
def fit_two_way_tables(
    values: FloatArray, row_effects: FloatArray, column_effects: FloatArray, weights: FloatArray, matrices: FloatArray
) -> None:
    """Fit value = row effect + column effect to each of several tables, by Huber's reweighted least squares.

    `values` (tables, rows, columns) become the residuals, and the effects start as zeros. Row effects sum
    to zero. `weights` and the normal `matrices` (tables, rows, rows) retain the values of the last iteration.
    """
    table_count, row_count, column_count = values.shape
    abs_residuals, normalized_weights = np.empty(row_count * column_count), np.empty((row_count, column_count))
    row_change, column_change = np.empty(row_count), np.empty(column_count)
    median = 1.0
    for table in range(table_count):
        residuals, weight = values[table], weights[table]
        flat_residuals, flat_weight = residuals.reshape(-1), weight.reshape(-1)
        for cell in range(len(abs_residuals)):
            flat_weight[cell] = 1.0
        for iteration in range(_MAX_ITERATIONS + 1):  # The first is ordinary least squares.
            _fit_least_squares(residuals, weight, matrices[table], normalized_weights, row_change, column_change)
            residual_sum_squares = change_sum_squares = 0.0
            for row in range(row_count):
                row_effects[table, row] += row_change[row]
                for column in range(column_count):
                    change = row_change[row] + column_change[column]
                    residual_sum_squares += residuals[row, column] ** 2
                    change_sum_squares += change**2
                    residuals[row, column] -= change
            for column in range(column_count):
                column_effects[table, column] += column_change[column]
            has_converged = iteration > 0 and change_sum_squares < _TOLERANCE**2 * residual_sum_squares
            if iteration == _MAX_ITERATIONS or has_converged:
                break

            median = _select_median_magnitude(flat_residuals, max(median, _MIN_RESIDUAL_SCALE), abs_residuals)
            scale = median / _NORMAL_MAD
            if scale < _MIN_RESIDUAL_SCALE:
                break
            for cell in range(len(abs_residuals)):
                flat_weight[cell] = _HUBER_K * scale / max(abs(flat_residuals[cell]), _HUBER_K * scale)


@compile_kernel
def _select_median_magnitude(values: FloatArray, estimate: float, buffer: FloatArray) -> float:
    """Return the exact median of |values|. Counting is vectorised, so only the values near `estimate` are selected."""
    size, low, high, step = len(values), estimate, estimate, 1.02
    low_count = high_count = _count_smaller_magnitudes(values, estimate)
    while low_count > (size - 1) // 2:
        low /= step
        low_count, step = _count_smaller_magnitudes(values, low), step * step
    while high_count <= size // 2 and high < np.inf:
        high *= step
        high_count, step = _count_smaller_magnitudes(values, high), step * step
    count = np.uint64(0)
    for index in range(size):
        buffer[count] = magnitude = abs(values[index])
        count += np.uint64((magnitude >= low) & (magnitude < high))
    return select_rank(buffer, int(np.int64(count)), size // 2 - low_count, size % 2 == 0)


@compile_kernel
def _count_smaller_magnitudes(values: FloatArray, bound: float) -> int:
    count = 0
    for index in range(len(values)):
        count += abs(values[index]) < bound
    return count


@compile_fastmath_kernel
def _fit_least_squares(
    values: FloatArray,
    weights: FloatArray,
    normal_matrix: FloatArray,
    normalized_weights: FloatArray,
    row_effects: FloatArray,
    column_effects: FloatArray,
) -> None:
    """One weighted fit. A column's effect is its weighted mean minus that of the row effects, which leaves
    equations in the row effects alone. Adding 1 to each entry of their matrix makes them sum to zero.
    """
    row_count, column_count = values.shape
    for column in range(column_count):
        column_effects[column] = normalized_weights[-1, column] = 0.0
    for row in range(row_count):
        for column in range(column_count):
            normalized_weights[-1, column] += weights[row, column]
    for column in range(column_count):
        normalized_weights[-1, column] = 1 / normalized_weights[-1, column]
    for row in range(row_count):
        for column in range(column_count):
            normalized_weights[row, column] = weights[row, column] * normalized_weights[-1, column]
            column_effects[column] += normalized_weights[row, column] * values[row, column]

    for row in range(row_count):
        right_hand_side = weight_total = 0.0
        for column in range(column_count):
            right_hand_side += weights[row, column] * (values[row, column] - column_effects[column])
            weight_total += weights[row, column]
        for other_row in range(row + 1):
            cross_product = 0.0
            for column in range(column_count):
                cross_product += normalized_weights[row, column] * weights[other_row, column]
            normal_matrix[row, other_row] = normal_matrix[other_row, row] = 1 - cross_product
        normal_matrix[row, row] += weight_total
        row_effects[row] = right_hand_side
    _solve_in_place(normal_matrix, row_effects)
    for row in range(row_count):
        for column in range(column_count):
            column_effects[column] -= normalized_weights[row, column] * row_effects[row]


@compile_kernel
def _solve_in_place(matrix: FloatArray, vector: FloatArray) -> None:
    """Replace `vector` by the solution, for a positive definite matrix, by Gaussian elimination."""
    size, upper = len(vector), matrix.copy()
    for pivot in range(size):
        for row in range(pivot + 1, size):
            factor = upper[pivot, row] / upper[pivot, pivot]
            vector[row] -= factor * vector[pivot]
            for column in range(row, size):
                upper[row, column] -= factor * upper[pivot, column]
    for row in range(size - 1, -1, -1):
        for column in range(row + 1, size):
            vector[row] -= upper[row, column] * vector[column]
        vector[row] /= upper[row, row]
