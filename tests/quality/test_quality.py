import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA
from studies import (
    R_RESULTS_DIRECTORY,
    SIMULATOR,
    make_matrix,
    open_study_directory,
    read_table,
    write_array,
    write_study,
)

import samescale as ss
from samescale.dataset.chip_detection import build_chip
from samescale.quality.flags import find_control_probesets
from samescale.quality.study_structure import compute_principal_components


def test_clean_study_has_no_findings_for_any_block_size(tmp_path, request):
    study = open_study_directory(write_study(tmp_path, {"a": 6, "b": 6}, gain=1))
    result = ss.qc(study)
    assert result.findings == ()
    table = result.to_pandas()
    assert list(table)[:5] == ["sample", "nuse_median", "nuse_iqr", "rle_median", "rle_iqr"]
    assert table["scan_date"][0] == "2020-01-07 09:00:00" and table["percent_present"].between(50, 100).all()
    request.getfixturevalue("tiny_blocks")
    pd.testing.assert_frame_equal(ss.qc(study, workers=2).to_pandas(), table)


def test_nuse_and_rle_match_preprocesscore():
    expected = read_table(R_RESULTS_DIRECTORY / "qc.tsv")  # Stored to 11 digits.
    actual = ss.qc(R_RESULTS_DIRECTORY).to_pandas().set_index("sample").loc[expected.index, expected.columns]
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-9)


def test_outliers_and_duplicates_are_flagged(simulated, tmp_path):
    directory, rng = shutil.copytree(simulated, tmp_path / "study"), np.random.default_rng(0)
    write_array(directory / "S002.CEL", SIMULATOR.simulate_intensities(2) * rng.lognormal(0, 0.5, 57 * 57))
    write_array(directory / "again.CEL", SIMULATOR.simulate_intensities(3), format="text")
    write_array(directory / "rescan.CEL", SIMULATOR.simulate_intensities(4) * 1.1 * rng.lognormal(0, 0.02, 57 * 57))
    result = ss.qc(directory)
    flags = result.to_pandas().set_index("sample")["flags"]
    assert "NUSE median" in flags["S002"] and "duplicate of S003" in flags["again"]
    assert [(d.first, d.second, d.identical) for d in result.duplicates] == [
        ("S003", "again", True),
        ("S004", "rescan", False),
    ]


def test_scan_date_confounding_is_reported(simulated, tmp_path):
    sheet = pd.read_csv(simulated / "samples.csv")
    sheet["batch"] = ["early" if number % 3 == 0 else "late" for number in range(1, 15)]
    result = ss.qc(ss.open_study(simulated, sheet))
    assert [confounding.column for confounding in result.confounded] == ["batch"]
    assert '"batch" is confounded with scan date' in result.findings[-1]
    assert 'No confounding with scan date was found for "class".' in result.confounding_scope


def test_spatial_artifact_ranks_first_and_unreadable_file_adds_warning(simulated, tmp_path):
    directory, rng = shutil.copytree(simulated, tmp_path / "study"), np.random.default_rng(0)
    write_array(directory / "S002.CEL", SIMULATOR.simulate_intensities(2, gain=1) * rng.lognormal(0, 0.3, 57 * 57))
    write_array(directory / "S007.CEL", SIMULATOR.simulate_intensities(7, gain=1) * rng.lognormal(0, 0.6, 57 * 57))
    write_array(directory / "S013.CEL", SIMULATOR.simulate_intensities(13) * np.where(np.arange(57 * 57) < 400, 0.2, 1))
    (directory / "S005.CEL").write_bytes((directory / "S005.CEL").read_bytes()[:5000])
    result = ss.qc(open_study_directory(directory, skip_unreadable=True))
    assert [sample.sample for sample in result.flagged][:3] == ["S013", "S007", "S002"]
    assert result.findings[0].startswith("S013: damaged: about")
    assert any("S005.CEL is truncated" in warning for warning in result.remarks)


def test_confounding_scope_lists_tested_and_skipped_columns():
    frame, sheet = make_matrix((21, 21))
    assert ss.qc(frame).confounding_scope == (
        "Confounding was not tested, since there is no sample sheet with classes.",
    )
    [sentence] = ss.qc(ss.open_study(frame, sheet)).confounding_scope
    assert "not tested" in sentence and "no column of batches" in sentence

    number = np.arange(42)
    sheet = sheet.assign(
        plate=[f"p{n // 6}" for n in number],
        subtype=[f"t{n // 3}" for n in number],  # Fourteen classes, each on one plate.
        sex=["fm"[n % 2] for n in number],
        age=30 + number % 20,
        species="human",
        rare=["", "a"] * 2 + [""] * 2 + ["b", "a", "b"] + [""] * 33,
    )
    result = ss.qc(ss.open_study(frame, sheet))
    assert [(confounding.column, confounding.batch) for confounding in result.confounded] == [
        ("class", "plate"),
        ("subtype", "plate"),
    ]
    assert result.confounding_scope == (
        'No confounding with the column "plate" was found for "sex".',
        'Not tested against the column "plate": "rare", since there are too few samples to tell.',
        'Not tested: "age", since the values are numbers, too many to be taken for classes.',
        'Not tested: "species", since there are not two different values.',
    )


def test_missing_values_are_ignored_in_rle_and_duplicate_search():
    frame = make_matrix()[0]
    frame = frame.mask(np.random.default_rng(0).random(frame.shape) < 0.1)
    frame.iloc[20:, :2] = np.nan
    frame["repeat"] = frame["m009"].mask(np.arange(300) % 10 == 0) * 1.01
    result = ss.qc(frame)
    rows, log_values = result.to_pandas().set_index("sample"), ss.preprocess(frame).to_pandas()
    np.testing.assert_allclose(
        rows["rle_median"], log_values.sub(log_values.median(axis=1), axis=0).median(), atol=1e-12
    )
    np.testing.assert_allclose(rows["percent_missing"], 100 * frame.isna().mean())
    assert "of its values are missing" in rows["flags"]["m000"] and np.isfinite(rows[["pc1", "pc2"]]).all(axis=None)
    assert [(pair.first, pair.second) for pair in result.duplicates] == [("m009", "repeat")]


def test_matrix_qc_reports_rle_and_duplicates():
    frame = make_matrix()[0]
    frame["repeat"] = frame["m003"]
    frame["m005"] *= np.random.default_rng(5).lognormal(0, 0.8, 300)
    rows = ss.qc(frame).to_pandas().set_index("sample")
    log_values = ss.preprocess(frame).to_pandas()
    np.testing.assert_allclose(
        rows["rle_median"], log_values.sub(log_values.median(axis=1), axis=0).median(), atol=1e-12
    )
    assert rows["nuse_median"].isna().all() and "RLE IQR" in rows["flags"]["m005"]
    assert rows["flags"]["repeat"] == "duplicate of m003"


@pytest.mark.parametrize("shape", [(8, 30), (30, 8)])
def test_principal_components_match_scikit_learn(shape):
    values = np.random.default_rng(0).normal(size=shape)
    scores, variance_fractions = compute_principal_components(values)
    model = PCA(2).fit(values)
    np.testing.assert_allclose(np.abs(scores), np.abs(model.transform(values)), atol=1e-6)
    np.testing.assert_allclose(variance_fractions, model.explained_variance_ratio_, atol=1e-6)


def test_find_control_probesets_on_human_and_mouse_chips():
    names = ["AFFX-GapdhMur/M32599_3_at", "AFFX-GapdhMur/M32599_5_at", "AFFX-BioB-3_at", "AFFX-BioB-5_at"]
    names += [f"AFFX-HSAC07/X00351_{end}_at" for end in "35M"]
    chip = replace(build_chip(SIMULATOR.layout, "x", mismatches=True), features=tuple(names))
    assert find_control_probesets(chip) == {"actin_3_5": (4, 5), "actin_3_m": (4, 6), "gapdh_3_5": (0, 1)}
