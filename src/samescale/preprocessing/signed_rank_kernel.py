"""The compiled loop of MAS5's detection test. `detection.compute_detection_p_values` prepares its arguments."""

import math

import numpy as np

from samescale.preprocessing.jit import compile_kernel
from samescale.runtime.arrays import FloatArray


@compile_kernel
def compute_signed_rank_p_values(scores: FloatArray) -> FloatArray:
    """Return Wilcoxon's one-sided p-value for each column of `scores` (pairs, probesets). NaN is ignored.

    The statistic, the sum of the positive scores' ranks by magnitude, equals the number of pairs i <= j whose
    sum is positive, with a half for each sum of zero. That needs no sorting.
    """
    pair_count, probeset_count = scores.shape
    count, statistic, tie_term = np.zeros(probeset_count), np.zeros(probeset_count), np.zeros(probeset_count)
    tie_counts = np.zeros(probeset_count)  # Of the earlier scores that equal the current one.
    for i in range(pair_count):
        for j in range(i):
            for probeset in range(probeset_count):
                total = scores[i, probeset] + scores[j, probeset]
                statistic[probeset] += (total > 0) + (total == 0) / 2
                tie_counts[probeset] += scores[i, probeset] == scores[j, probeset]
        for probeset in range(probeset_count):
            count[probeset] += not math.isnan(scores[i, probeset])
            statistic[probeset] += scores[i, probeset] > 0
            # For a group of equal scores affy takes t³ - t with t its size minus 1. These increments sum to that.
            tie_term[probeset] += 3 * tie_counts[probeset] * (tie_counts[probeset] - 1)
            tie_counts[probeset] = 0

    p_values = np.full(probeset_count, 0.5)
    for probeset in range(probeset_count):
        n = count[probeset]
        if n > 0:
            variance = n * (n + 1) * (2 * n + 1) / 24 - tie_term[probeset] / 48
            z = (statistic[probeset] - n * (n + 1) / 4) / math.sqrt(variance)
            p_values[probeset] = math.erfc(z / math.sqrt(2)) / 2
    return p_values
