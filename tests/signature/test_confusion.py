from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import confusion_matrix

from samescale.runtime.estimates import estimate_held_out_mean_proportion, estimate_held_out_proportion
from samescale.runtime.signature.confusion import HeldOutConfusionMatrix, count_confusion_matrix

CLASSES = "a", "b", "c"
MATRIX = HeldOutConfusionMatrix(CLASSES, ((18, 0, 1, 1), (0, 0, 0, 0), (2, 1, 7, 0)), (15, 0, 10))


@pytest.mark.parametrize("no_call_index", [-1, 3])
def test_counts_match_sklearn(no_call_index):
    rng = np.random.default_rng(0)
    true_indices, called_indices = rng.integers(3, size=100), rng.integers(4, size=100)
    actual = count_confusion_matrix(true_indices, np.where(called_indices == 3, no_call_index, called_indices), 3)
    np.testing.assert_array_equal(actual, confusion_matrix(true_indices, called_indices)[:3])


def test_statistics_skip_absent_class_and_count_no_call_as_error():
    assert MATRIX.sensitivity == {"a": 0.9, "c": 0.7}
    assert MATRIX.sensitivity["a"].interval == estimate_held_out_proportion(18, 20, 15).interval
    assert MATRIX.balanced_accuracy.interval == estimate_held_out_mean_proportion([18, 7], [20, 10], [15, 10]).interval
    assert (MATRIX.samples, MATRIX.majority_baseline, MATRIX.chance_accuracy) == (30, 20 / 30, 0.5)


def test_chance_comparison_uses_lower_bound():
    assert MATRIX.is_better_than_chance
    assert not replace(MATRIX, class_patients=(3, 0, 3)).is_better_than_chance


@pytest.mark.parametrize(
    "changes",
    [
        {"classes": ("a", "c", "b")},
        {"confusion": MATRIX.confusion[:2]},
        {"confusion": tuple(row[:3] for row in MATRIX.confusion)},
        {"confusion": ((0,) * 4,) * 3},
        {"class_patients": (21, 0, 10)},
        {"class_patients": (0, 0, 10)},
    ],
)
def test_invalid_shape_or_counts_are_inconsistent(changes):
    assert MATRIX.is_consistent(CLASSES)
    assert not replace(MATRIX, **changes).is_consistent(CLASSES)
