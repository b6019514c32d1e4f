"""Arrays with a spatial artifact or saturation get no call, and others are unaffected."""

from pathlib import Path

import numpy as np
import pytest
from scipy.ndimage import uniform_filter
from studies import SIMULATOR, open_study_directory, write_array

import samescale as ss
from samescale.dataset.chip_detection import build_chip
from samescale.dataset.simulation import Simulator, serialize_cel
from samescale.runtime.io.cel import parse_cel
from samescale.runtime.samples.sample import Sample, encode_values
from samescale.runtime.scales.artifacts import detect_artifact

LARGE_SIMULATOR = Simulator(probeset_count=3000, probes_per_probeset=11, shape=(300, 230))
CHIP = build_chip(LARGE_SIMULATOR.layout, "Simulated", mismatches=False)
FROZEN_DIRECTORY = Path(__file__).parents[2] / "signature/frozen/1.0"


def make_region_mask(layout, shape, fraction):
    """Return a mask of the cells of a `shape` that covers `fraction` of the chip."""
    y, x = np.indices((layout.rows, layout.columns)).reshape(2, -1) / [[layout.rows], [layout.columns]]
    distance = {
        "bubble": np.hypot(x - 0.4, y - 0.6),
        "corner": np.hypot(x, y - 1),
        "scratch": np.abs(x - 0.7 * y - 0.1),
        "edge": y,
    }[shape]
    return distance <= np.quantile(distance, fraction)


def detect_in_intensities(intensities):
    return detect_artifact(CHIP, Sample("x", *encode_values(intensities.round()[CHIP.pm])))


DISTORTIONS = {
    "scaled down": (lambda values: values / 2.5, "dark"),
    "zeroed": (lambda values: 0 * values, "dark"),
    "scaled up": (lambda values: values * 2.5, "bright"),
    "offset": (lambda values: values + 400, "bright"),
    "blurred": (lambda values: uniform_filter(values.reshape(230, 300), 5).ravel(), "bright"),
    "unhybridised": (lambda values: np.random.default_rng(0).normal(np.quantile(values, 0.05), 8, len(values)), "flat"),
    "saturated": (lambda values: np.random.default_rng(0).uniform(64000, 65000, len(values)), "saturated"),
}


@pytest.mark.parametrize("distortion", DISTORTIONS)
@pytest.mark.parametrize("shape", ["bubble", "corner", "scratch", "edge"])
def test_artifact_detection_depends_on_area(shape, distortion):
    intensities, (distort, cause) = LARGE_SIMULATOR.simulate_intensities(1, gain=1), DISTORTIONS[distortion]
    for fraction in (0.1, 0.3):
        artifact = detect_in_intensities(
            np.where(make_region_mask(CHIP, shape, fraction), distort(intensities), intensities)
        )
        assert artifact.cause == cause
        # A patch on the region's boundary counts either entirely or not at all.
        assert 0.4 * fraction <= artifact.affected_fraction < 1.7 * fraction
    assert (
        detect_in_intensities(np.where(make_region_mask(CHIP, shape, 0.7), distort(intensities), intensities))
        is not None
    )
    assert (
        detect_in_intensities(np.where(make_region_mask(CHIP, shape, 0.01), distort(intensities), intensities)) is None
    )


def test_saturation_threshold():
    intensities = LARGE_SIMULATOR.simulate_intensities(1)
    tenth, hundredth = (
        np.minimum(intensities, np.quantile(intensities[CHIP.pm], quantile)) for quantile in (0.9, 0.99)
    )
    assert str(detect_in_intensities(tenth)).startswith("about 10% of its probes are saturated")
    assert detect_in_intensities(hundredth) is None


def test_no_artifact_for_any_tissue_gain_or_weak_gradient():
    gradient = np.linspace(0.7, 1.4, CHIP.rows * CHIP.columns)
    for seed, gain in enumerate([0.2, 0.5, 1, 2, 4]):
        intensities = LARGE_SIMULATOR.simulate_intensities(seed, tissue=seed, gain=gain)
        assert detect_in_intensities(intensities) is None and detect_in_intensities(intensities * gradient) is None


@pytest.mark.parametrize("method", ["rma", "vsn", "mas5"])
def test_diagnose_rejects_artifact(method, simulated, tmp_path):
    signature = ss.train(open_study_directory(simulated), "class", method=method, threshold=3)
    intensities = SIMULATOR.simulate_intensities(50, 1)
    write_array(
        tmp_path / "bubble.CEL",
        np.where(make_region_mask(SIMULATOR.layout, "bubble", 0.1), intensities / 5, intensities),
    )
    write_array(tmp_path / "clean.CEL", intensities)
    rejected, accepted = signature.diagnose(tmp_path)
    assert accepted.call == "tumour"
    assert (rejected.status, rejected.call) == ("incompatible", None)
    assert "is damaged" in rejected.note and "bubble" in rejected.note


@pytest.mark.parametrize("name", ["rma.signature", "vsn.signature", "mas5.signature"])
def test_format_1_signature_rejects_artifact(name, tmp_path):
    signature = ss.load_signature(FROZEN_DIRECTORY / name)
    header, intensities = parse_cel((FROZEN_DIRECTORY / "array.CEL.gz").read_bytes(), "array")
    clipped = np.minimum(intensities, np.quantile(intensities[signature.scale.design.pm], 0.9))
    (tmp_path / "clipped.CEL").write_bytes(serialize_cel(header, clipped, clipped))
    [diagnosis] = signature.diagnose(tmp_path / "clipped.CEL")
    assert diagnosis.call is None and "saturated" in diagnosis.note
