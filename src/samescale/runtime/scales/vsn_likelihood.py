"""VSN's likelihood and its minimum, by damped Newton steps. docs/methods/arrays.md has the model.

A value x becomes z = a + exp(b) x and h = asinh z. With r = h minus its probe's mean, and v the variance
of r, the value adds r²/2v + J to the negative log-likelihood, where J = ½ ln(1 + z²) − b.

A step moves an array's z to exp(β) z + α. Whatever the units of x, the derivatives are then products of
s = 1/√(1 + z²) and t = z s, for which s² + t² = 1:

         ∂/∂α    ∂/∂β    ∂²/∂α²      ∂²/∂α∂β      ∂²/∂β²
    h    s       t       −s²t        s³ − s       s²t
    J    st      −s²     2s⁴ − s²    2s³t − st    2(s² − s⁴)
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from samescale.errors import FitError
from samescale.messages import Option
from samescale.runtime.arrays import FloatArray

MAX_NEWTON_ITERATIONS = 300
_STEP_TOLERANCE = 1e-8
_ROUNDING_ERROR = 1e-13  # Of the negative log-likelihood, per value.


@dataclass(frozen=True, eq=False)
class VsnFit:
    a: FloatArray  # (arrays,)
    b: FloatArray  # (arrays,)
    variance: float
    neg_log_likelihood: float
    last_step_size: float  # The largest absolute change of any a or b.


class LikelihoodSums(NamedTuple):
    """Sums over each array's values, (arrays,). A name lists the factors: `rs2t` is Σ r s² t."""

    n: FloatArray  # The number of values.
    log_root: FloatArray  # Σ ½ ln(1 + z²)
    r2: FloatArray
    rs: FloatArray
    rt: FloatArray
    s2: FloatArray
    st: FloatArray
    rs3: FloatArray
    rs2t: FloatArray
    s4: FloatArray
    s3t: FloatArray
    # With the probe's mean s or t over the arrays. They are 0 where the probes' means are fixed.
    s_mean_s: FloatArray
    t_mean_s: FloatArray
    s_mean_t: FloatArray
    t_mean_t: FloatArray


def apply_arcsinh_transform(values: FloatArray, a: FloatArray, b: FloatArray) -> FloatArray:
    """Return h for raw values (arrays, probes)."""
    return np.arcsinh(a[:, None] + np.exp(b)[:, None] * values)


def compute_product_terms[ScalarOrArray: (float, FloatArray)](
    r: ScalarOrArray, s: ScalarOrArray, t: ScalarOrArray
) -> tuple[ScalarOrArray, ...]:
    """Return the summands of the `LikelihoodSums` from `r2` to `s3t`."""
    s2, st = s * s, s * t
    rs = r * s
    return r * r, rs, r * t, s2, st, rs * s2, rs * st, s2 * s2, s2 * st


def compute_sample_sums(a: FloatArray, b: FloatArray, values: FloatArray, means: FloatArray) -> FloatArray:
    """Return the `LikelihoodSums` (15, 1) of one sample's raw values (probes,) with fixed `means`, without Numba."""
    z = a + np.exp(b) * values
    root = np.sqrt(1 + z * z)
    h = np.copysign(np.log(np.abs(z) + root), z)  # asinh z, reusing `root`
    terms = np.log(root), *compute_product_terms(h - means, 1 / root, z / root)
    return np.array([len(z), *(term.sum() for term in terms), 0, 0, 0, 0])[:, None]


def minimize_neg_log_likelihood(
    compute_sums: Callable[[FloatArray, FloatArray], FloatArray],
    a: FloatArray,
    b: FloatArray,
    input_description: str,
    variance: float | None = None,
    *,
    early_stop_tolerance: float = 0,
) -> VsnFit:
    """Fit a and b, from these initial values. If `variance` is None, it and the means are fitted too.

    A step under `early_stop_tolerance` ends the fit, with the variance and likelihood from before that step.
    """
    current = _build_quadratic_model(LikelihoodSums(*compute_sums(a, b)), b, variance)
    damping = 0.0
    for _ in range(MAX_NEWTON_ITERATIONS):
        if current is None:
            break
        step = current.compute_newton_step(damping)
        if step is None or np.abs(step[:, 1]).max() > 2:
            damping = max(4 * damping, 1e-6)
            continue
        next_a, next_b = np.exp(step[:, 1]) * a + step[:, 0], b + step[:, 1]
        step_size = max(np.abs(next_a - a).max(), np.abs(next_b - b).max())
        if step_size < early_stop_tolerance and not damping:
            return VsnFit(next_a, next_b, current.variance, current.neg_log_likelihood, step_size)
        candidate = _build_quadratic_model(LikelihoodSums(*compute_sums(next_a, next_b)), next_b, variance)
        rounding_error = _ROUNDING_ERROR * current.value_count
        if candidate is None or candidate.neg_log_likelihood > current.neg_log_likelihood + 100 * rounding_error:
            damping = max(8 * damping, 1e-4)
            continue
        # Data without additive noise has its optimum at b = ∞, a plain logarithm. There the likelihood converges
        # while b still increases, and the output no longer depends on b.
        is_stationary = -(current.gradient * step).sum() < rounding_error
        if (step_size < _STEP_TOLERANCE and not damping) or (is_stationary and damping <= 1e-6):
            return VsnFit(next_a, next_b, candidate.variance, candidate.neg_log_likelihood, step_size)
        a, b, current, damping = next_a, next_b, candidate, damping / 8 if damping > 1e-6 else 0.0
    raise FitError(
        f"VSN did not converge on {input_description}. It needs raw, unlogged intensities, of which most are similar "
        "between samples. Check the input.",
        t"Or choose another {Option('method')}.",
    )


@dataclass(frozen=True, eq=False)
class _QuadraticModel:
    """The negative log-likelihood at one point, with its first and second derivatives in every array's (α, β).

    If the means and the variance are fixed, the arrays do not interact, and the Hessian is a 2 x 2 block for
    each. If they are estimated, profiling them out subtracts a low-rank term:

        Hessian = blocks − coupling · inverse(core) · couplingᵀ

    The coupling has three columns: the means' response to a common change of all α, and of all β, and the variance.
    The means' response to other directions is negligible. So the cost of a step is linear in the number of arrays.
    """

    value_count: float
    variance: float
    neg_log_likelihood: float
    gradient: FloatArray  # (arrays, 2)
    blocks: FloatArray  # (arrays, 2, 2)
    gauss_newton_diagonal: FloatArray  # (arrays, 2): Σ s²/v and Σ t²/v, which scale the damping
    coupling: FloatArray  # (arrays, 2, 3 or 0)
    core: FloatArray  # (3, 3) or (0, 0)

    def compute_newton_step(self, damping: float) -> FloatArray | None:
        """Return each array's (α, β), by Woodbury's identity; None if the damped Hessian is not positive definite."""
        blocks = self.blocks + damping * self.gauss_newton_diagonal[:, :, None] * np.eye(2)
        try:
            np.linalg.cholesky(blocks)
            solved = np.linalg.solve(blocks, np.dstack([self.gradient, self.coupling]))
            products = np.einsum("ipc,ipd->cd", self.coupling, solved)
            core = self.core - products[:, 1:]
            np.linalg.cholesky(core)
            weights = np.linalg.solve(core, products[:, 0])
        except np.linalg.LinAlgError:
            return None
        uncoupled, responses = solved[:, :, 0], solved[:, :, 1:]
        step = -(uncoupled + (responses * weights).sum(2))
        return step if np.isfinite(step).all() else None


def _build_quadratic_model(sums: LikelihoodSums, b: FloatArray, fixed_variance: float | None) -> _QuadraticModel | None:
    """Return None if the likelihood is undefined, as for identical arrays. The module's docstring lists the terms."""
    value_count = float(sums.n.sum())
    v = float(sums.r2.sum()) / value_count if fixed_variance is None else fixed_variance
    if not v > 0:
        return None
    gaussian_term = value_count / 2 * np.log(2 * np.pi * v) + sums.r2.sum() / (2 * v)
    neg_log_likelihood = float(gaussian_term + sums.log_root.sum() - (sums.n * b).sum())
    if not np.isfinite(neg_log_likelihood):
        return None

    # Each derivative is that of r²/2v, and then that of J.
    t2 = sums.n - sums.s2
    d_alpha = sums.rs / v + sums.st
    d_beta = sums.rt / v - sums.s2
    alpha_alpha = (sums.s2 - sums.rs2t) / v + 2 * sums.s4 - sums.s2
    alpha_beta = (sums.st - sums.rs + sums.rs3) / v + 2 * sums.s3t - sums.st
    beta_beta = (t2 + sums.rs2t) / v + 2 * (sums.s2 - sums.s4)
    blocks = np.array([[alpha_alpha, alpha_beta], [alpha_beta, beta_beta]]).transpose(2, 0, 1)

    coupling, core = np.empty((len(b), 2, 0)), np.empty((0, 0))
    if fixed_variance is None:
        columns = [sums.s_mean_s, sums.t_mean_s], [sums.s_mean_t, sums.t_mean_t], [sums.rs, sums.rt]
        coupling = np.array(columns).transpose(2, 1, 0)
        core = np.diag([0, 0, value_count * v * v / 2])
        core[:2, :2] = v * coupling[:, :, :2].sum(0)
    gradient, gauss_newton_diagonal = np.stack([d_alpha, d_beta], 1), np.stack([sums.s2, t2], 1) / v
    return _QuadraticModel(value_count, v, neg_log_likelihood, gradient, blocks, gauss_newton_diagonal, coupling, core)
