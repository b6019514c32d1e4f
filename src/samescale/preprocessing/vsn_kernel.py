"""The sums of VSN's likelihood over a block of a study, compiled. `vsn_likelihood` defines the terms."""

import math

import numpy as np

from samescale.preprocessing.jit import compile_fastmath_kernel, compile_kernel
from samescale.runtime.arrays import BoolArray, FloatArray
from samescale.runtime.scales import vsn_likelihood

_compute_product_terms = compile_kernel(vsn_likelihood.compute_product_terms)


def compute_block_sums(a: FloatArray, b: FloatArray, values: FloatArray, probe_mask: BoolArray) -> FloatArray:
    """Return the `LikelihoodSums` over `probe_mask` of raw `values` (arrays, probes), in which NaN is missing.

    Each sum is a row, so that the results for several blocks add up.
    """
    s, t = np.empty((2, *values.shape))
    log_terms = np.empty((2, *values.shape))
    _compute_transform_terms(a, np.exp(b), values, probe_mask, s, t, log_terms[0], log_terms[1])
    np.log(log_terms, out=log_terms)  # NumPy's logarithm is vectorised, and Numba's is not.
    return _sum_terms(s, t, log_terms[0], log_terms[1])


@compile_kernel
def _compute_transform_terms(
    a: FloatArray,
    scale_factors: FloatArray,
    values: FloatArray,
    probe_mask: BoolArray,
    s: FloatArray,
    t: FloatArray,
    exp_abs_h: FloatArray,
    root: FloatArray,
) -> None:
    """Fill `s`, `t`, `exp_abs_h` and `root`, √(1 + z²). For a missing value the first two are 0, and the others 1."""
    for array in range(len(values)):
        offset, scale_factor = a[array], scale_factors[array]
        for probe in range(values.shape[1]):
            is_observed = probe_mask[probe] & (not math.isnan(values[array, probe]))
            z = offset + scale_factor * values[array, probe] if is_observed else 0.0
            root_value = math.sqrt(1 + z * z)
            inverse = 1 / root_value if is_observed else 0.0
            root[array, probe], exp_abs_h[array, probe] = root_value, abs(z) + root_value
            s[array, probe], t[array, probe] = inverse, z * inverse


@compile_fastmath_kernel
def _sum_terms(s: FloatArray, t: FloatArray, abs_h: FloatArray, log_root: FloatArray) -> FloatArray:
    array_count, probe_count = s.shape
    counts, mean_h = np.zeros(probe_count), np.zeros(probe_count)
    mean_s, mean_t = np.zeros(probe_count), np.zeros(probe_count)
    for array in range(array_count):
        for probe in range(probe_count):
            counts[probe] += s[array, probe] > 0
            mean_h[probe] += math.copysign(abs_h[array, probe], t[array, probe])
            mean_s[probe] += s[array, probe]
            mean_t[probe] += t[array, probe]
    for probe in range(probe_count):
        mean_h[probe] /= max(counts[probe], 1)
        mean_s[probe] /= max(counts[probe], 1)
        mean_t[probe] /= max(counts[probe], 1)

    sums = np.empty((15, array_count))
    for array in range(array_count):
        n = log_roots = r2 = rs = rt = s2 = st = rs3 = rs2t = s4 = s3t = 0.0
        s_mean_s = t_mean_s = s_mean_t = t_mean_t = 0.0
        for probe in range(probe_count):
            s_value, t_value = s[array, probe], t[array, probe]
            r = math.copysign(abs_h[array, probe], t_value) - mean_h[probe] if s_value > 0 else 0.0
            terms = _compute_product_terms(r, s_value, t_value)
            n += s_value > 0
            log_roots += log_root[array, probe]
            r2, rs, rt, s2, st = r2 + terms[0], rs + terms[1], rt + terms[2], s2 + terms[3], st + terms[4]
            rs3, rs2t, s4, s3t = rs3 + terms[5], rs2t + terms[6], s4 + terms[7], s3t + terms[8]
            s_mean_s += s_value * mean_s[probe]
            t_mean_s += t_value * mean_s[probe]
            s_mean_t += s_value * mean_t[probe]
            t_mean_t += t_value * mean_t[probe]
        totals = n, log_roots, r2, rs, rt, s2, st, rs3, rs2t, s4, s3t, s_mean_s, t_mean_s, s_mean_t, t_mean_t
        for index in range(len(totals)):
            sums[index, array] = totals[index]
    return sums
