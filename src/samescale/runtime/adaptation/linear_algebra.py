"""Linear algebra for small symmetric matrices, without BLAS or LAPACK, whose last digits depend on the processor."""

import math
from itertools import combinations

import numpy as np

from samescale.runtime.arrays import FloatArray

_MAX_SWEEPS = 50  # Convergence is quadratic, and takes under ten.


def multiply_matrices(first: FloatArray, *others: FloatArray) -> FloatArray:
    for other in others:
        first = np.einsum("ij,jk->ik", first, other)
    return first


def compute_covariance(values: FloatArray) -> FloatArray:
    """Return the sample covariance of the columns of `values`."""
    centered = values - values.mean(0)
    return multiply_matrices(centered.T, centered) / (len(values) - 1)


def invert_positive_definite(matrix: FloatArray) -> FloatArray:
    """Gauss-Jordan elimination, which needs no pivoting for a positive definite matrix."""
    augmented = np.hstack([matrix, np.eye(len(matrix))])
    for index in range(len(matrix)):
        pivot_row = augmented[index] / augmented[index, index]
        augmented -= augmented[:, index, None] * pivot_row
        augmented[index] = pivot_row
    return augmented[:, len(matrix) :]


def decompose_symmetric(matrix: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the ascending eigenvalues, and the eigenvectors as columns, by the cyclic Jacobi method."""
    matrix, vectors = (matrix + matrix.T) / 2, np.eye(len(matrix))
    tolerance = 1e-18 * np.abs(matrix).max()
    for _ in range(_MAX_SWEEPS):
        if np.abs(np.triu(matrix, 1)).max() <= tolerance:
            break
        for i, j in combinations(range(len(matrix)), 2):
            if abs(matrix[i, j]) > tolerance:
                theta = (matrix[j, j] - matrix[i, i]) / (2 * matrix[i, j])
                tangent = math.copysign(1, theta) / (abs(theta) + math.sqrt(1 + theta * theta))
                cosine = 1 / math.sqrt(1 + tangent * tangent)
                for rows in (matrix, matrix.T, vectors.T):
                    rows[i], rows[j] = cosine * (rows[i] - tangent * rows[j]), cosine * (tangent * rows[i] + rows[j])
                matrix[i, j] = matrix[j, i] = 0
    order = np.argsort(matrix.diagonal(), kind="stable")
    return matrix.diagonal()[order], vectors[:, order]


def compute_pseudoinverse(matrix: FloatArray, relative_tolerance: float) -> FloatArray:
    """Return the Moore-Penrose inverse of a positive semidefinite matrix."""
    eigenvalues, vectors = decompose_symmetric(matrix)
    is_nonzero = eigenvalues > relative_tolerance * eigenvalues.max()
    return multiply_matrices(vectors[:, is_nonzero] / eigenvalues[is_nonzero], vectors[:, is_nonzero].T)
