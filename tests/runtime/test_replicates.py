import numpy as np
import pandas as pd
import pytest
from studies import make_matrix

import samescale as ss
from samescale.runtime.samples.replicates import find_replicates


def simulate_patients(count, features=600):
    """Simulate three homogeneous classes: within-class distances are a third of between-class distances."""
    rng = np.random.default_rng(0)
    return rng.normal(size=(3, features))[np.arange(count) % 3] + rng.normal(0, 0.35, (count, features))


def add_replicates(values, replicate_count, noise):
    rng = np.random.default_rng(1)
    return np.vstack([values + rng.normal(size=values.shape) * values.std(0) * noise for _ in range(replicate_count)])


@pytest.mark.parametrize("replicate_count", [2, 3, 4])
@pytest.mark.parametrize("noise", [0.1, 0.5])
def test_find_replicates_in_fully_replicated_study(replicate_count, noise):
    group_indices = find_replicates(
        add_replicates(np.random.default_rng(0).normal(size=(20, 600)), replicate_count, noise)
    )
    assert group_indices.tolist() == list(range(20)) * replicate_count


def test_find_single_replicate_in_homogeneous_class():
    values = simulate_patients(36)
    assert find_replicates(values).max() == 35
    values[35] = add_replicates(values, 1, 0.1)[4]
    values[np.random.default_rng(0).random(values.shape) < 0.1] = np.nan
    assert find_replicates(values).tolist() == [*range(35), 4]


@pytest.mark.parametrize("features", [5, 25, 60])
def test_no_false_positives_with_few_features(features):
    assert find_replicates(np.random.default_rng(0).normal(size=(300, features))).max() == 299


def open_replicated_study(count):
    frame = np.log2(make_matrix((count,), 600)[0])
    frame = pd.DataFrame(add_replicates(frame.T.to_numpy(), 3, 0.2).T, frame.index).add_prefix("s")
    return ss.open_study(frame, pd.DataFrame({"sample": frame.columns, "class": ["a", "b"] * (3 * count // 2)}))


def test_replicates_do_not_inflate_accuracy_of_random_labels():
    signature = ss.train(open_replicated_study(16), "class")
    assert signature.evidence.patients == 16 and not signature.evidence.is_better_than_chance
    assert any("s0 + s16 + s32" in remark for remark in signature.remarks)


def test_too_few_patients_warning_omits_sample_names():
    [warning] = [
        text for text in ss.train(open_replicated_study(4), "class", method="none").warnings if "repeats" in text
    ]
    assert "s0" not in warning


def test_batch_confounding_adds_signature_warning():
    frame, sheet = make_matrix((20, 20))
    sheet = sheet.assign(Centre=["north"] * 18 + ["south"] * 22, plate=[1, 2] * 20, months=range(1, 41), died=1)
    study = ss.open_study(frame, sheet)
    for signature in (ss.train(study, "class"), ss.train(study, time="months", event="died")):
        [warning] = [text for text in signature.warnings if "confounded" in text]
        assert '"Centre"' in warning
