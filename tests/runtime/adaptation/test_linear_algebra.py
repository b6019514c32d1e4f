"""The BLAS-free linear algebra agrees with LAPACK, and makes an adapted signature independent of the BLAS kernel."""

import os
import platform
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from platforms import simulate_measurements, train_array_signature

from samescale.runtime.adaptation import linear_algebra

SIZES, SEEDS = st.integers(1, 12), st.integers(0, 1000)


def build_gram_matrix(size, rank, seed):
    factors = np.random.default_rng(seed).normal(size=(rank, size))
    return factors.T @ factors


@given(SIZES, SIZES, SEEDS)
def test_eigendecomposition_matches_lapack(size, rank, seed):
    matrix = build_gram_matrix(size, rank, seed)
    eigenvalues, vectors = linear_algebra.decompose_symmetric(matrix)
    # The entries are under 100, so 1e-12 is a few dozen units in the last place.
    np.testing.assert_allclose(eigenvalues, np.linalg.eigvalsh(matrix), atol=1e-12)
    np.testing.assert_allclose(vectors * eigenvalues @ vectors.T, matrix, atol=1e-12)
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(size), atol=1e-13)


@given(SIZES, SEEDS)
def test_inverses_match_lapack(size, seed):
    regular, singular = build_gram_matrix(size, 3 * size, seed), build_gram_matrix(3 * size, size, seed)
    # Both are well conditioned on their range, as Wishart matrices with an aspect ratio of 3 are.
    np.testing.assert_allclose(linear_algebra.invert_positive_definite(regular), np.linalg.inv(regular), 1e-9, 1e-12)
    expected = np.linalg.pinv(singular, 1e-9, hermitian=True)
    np.testing.assert_allclose(linear_algebra.compute_pseudoinverse(singular, 1e-9), expected, 1e-9, 1e-12)


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="selects x86 kernels of OpenBLAS")
def test_adapted_checksum_is_independent_of_blas_kernel(tmp_path):
    train_array_signature((8,) * 5).save(tmp_path / "parent.signature")
    simulate_measurements("logs", (6,) * 5, 6)[0].to_csv(tmp_path / "site.csv")
    script = "import samescale as ss; print(ss.adapt('parent.signature', 'site.csv').checksum)"
    checksums = {
        subprocess.check_output(
            [sys.executable, "-c", script], cwd=tmp_path, env=os.environ | {"OPENBLAS_CORETYPE": kernel}
        )
        for kernel in ("Haswell", "Prescott")
    }
    assert len(checksums) == 1
