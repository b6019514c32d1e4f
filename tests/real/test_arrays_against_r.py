"""Public arrays against R's results, which are stored to ten significant digits."""

import numpy as np
import pandas as pd
import pytest
from layout_writers import build_cdf_package, build_tar
from loopback import run_loopback_server
from studies import assert_grid_matches_pamr, assert_scores_match_pamr, compute_absolute_errors, read_table, run_cli

import samescale as ss
from samescale.errors import FormatError, LayoutError
from samescale.layouts.lookup import load_layout
from samescale.runtime.inputs.loading import load_store
from samescale.runtime.samples.workspace import open_workspace
from samescale.runtime.scales.artifacts import detect_artifact

STUDIES = {
    "test3": ("test3/xda", "test3/xda/Test3.CDF"),
    "hu6800": ("hu6800", "hu6800/Hu6800.CDF.gz"),
    "hela": ("hela/cel", "hela/hgu133ahsentrezgcdf_18.0.0.tar.gz"),
}


def open_public_study(shared, name):
    directory, chip = STUDIES[name]
    return ss.open_study(shared / "data" / directory, chip=shared / "data" / chip)


def assert_vsn_matches_r(result, path):
    """R's optimiser stops slightly before convergence, and median polish's stopping rule can magnify that."""
    actual = compute_absolute_errors(result, path)
    assert actual.max() < 5e-3 and np.sqrt((actual**2).mean()) < 5e-4


@pytest.fixture(scope="module")
def covid(shared):
    """The 32 training arrays, the other 15, and pamr's folds."""
    data = shared / "data/covid"
    study = ss.open_study(data / "cel", data / "samples.csv", chip=data / "Clariom_S_Human.probe_tab.gz")
    folds = read_table(shared / "reference/covid/training.tsv")["fold"]
    return study.subset(folds.index), study.subset(name for name in study.samples if name not in folds.index), folds


@pytest.mark.parametrize("name", STUDIES)
def test_rma_and_mas5(shared, name):
    study, reference = open_public_study(shared, name), shared / "reference" / name
    assert compute_absolute_errors(ss.preprocess(study), reference / "rma.tsv.gz").max() < 1e-6
    mas5 = ss.preprocess(study, method="mas5", detection=True)
    assert compute_absolute_errors(mas5, reference / "mas5_signal.tsv.gz", relative=True).max() < 1e-6
    assert compute_absolute_errors(mas5.detection, reference / "mas5_detection_p.tsv.gz").max() < 1e-6


@pytest.mark.parametrize("name", ["test3", "hela"])
def test_vsn_and_quality(shared, name):
    study, reference = open_public_study(shared, name), shared / "reference" / name
    assert_vsn_matches_r(ss.preprocess(study, method="vsn"), reference / "vsn.tsv.gz")
    expected = read_table(reference / "qc.tsv")
    actual = ss.qc(study).to_pandas().set_index("sample").loc[expected.index, expected.columns]
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize(("method", "add_on_tolerance"), [("rma", 1e-9), ("vsn", 1e-5)])
def test_covid_training_and_add_on(shared, covid, method, add_on_tolerance):
    training = ss.preprocess(covid[0], method=method)
    for result, part in ((training, "training"), (ss.preprocess(covid[1], scale=training.scale), "add_on")):
        path = shared / f"reference/covid/{method}_{part}.tsv.gz"
        assert_vsn_matches_r(result, path)
        assert method == "vsn" or compute_absolute_errors(result, path).max() < 1e-6
    added_on = ss.preprocess(covid[0], scale=training.scale)
    np.testing.assert_allclose(added_on.to_numpy(), training.to_numpy(), rtol=0, atol=add_on_tolerance)


def test_covid_classifier(shared, covid):
    # R's results are for all probesets. Under other names the controls are not recognised, and stay in.
    training = ss.preprocess(covid[0])
    training_frame, test_frame = (
        part.to_pandas().add_prefix("p_", axis=0) for part in (training, ss.preprocess(covid[1], scale=training))
    )
    study = ss.open_study(
        training_frame, pd.DataFrame({"sample": covid[0].samples, "Group": covid[0].sheet.get_column("Group")})
    )
    signature = ss.train(study, "Group", method="none", threshold=8, priors="study", folds=covid[2])
    assert len(signature.genes) == 28
    assert_grid_matches_pamr(signature, shared / "reference/covid/pam_grid.tsv")
    results = signature.diagnose(test_frame)
    assert_scores_match_pamr(results, shared / "reference/covid/pam_posterior_at_8.tsv")
    assert {result.sample: result.status for result in results}["GSM5374850_S12"] == "indeterminate"


@pytest.mark.parametrize("method", ["rma", "vsn"])
def test_blood_is_compatible_and_other_tissues_and_chips_are_not(shared, covid, method):
    signature = ss.train(covid[0], "Group", method=method)
    assert not any(result.status == "incompatible" for result in signature.diagnose(covid[1]))
    assert [result.status for result in signature.diagnose(shared / "data/foreign")] == ["incompatible"] * 4


@pytest.mark.parametrize(
    ("arrays", "layout"),
    [
        *STUDIES.values(),
        ("covid/cel", "covid/Clariom_S_Human.probe_tab.gz"),
        ("cell_lines", "covid/Clariom_S_Human.probe_tab.gz"),
        ("test3/text", "test3/text/Test3.CDF"),
        ("odd/CL2001032020AA.cel", "layouts/HG-U95Av2_probe_tab.gz"),
    ],
)
def test_public_arrays_have_no_artifact(shared, arrays, layout):
    with open_workspace() as workspace:
        store = load_store(ss.open_study(shared / "data" / arrays, chip=shared / "data" / layout), workspace)
        assert [record.name for record in store.records if detect_artifact(store.design, record.read())] == []


def test_layout_of_same_size_chip_is_rejected(shared, covid):
    with pytest.raises(LayoutError, match="does not fit"):
        ss.preprocess(
            ss.open_study(shared / "data/foreign/GSM3557819_A3849_01.CEL.gz", chip=covid[0].source.layout_path)
        )


def test_covid_is_confounded_with_scan_date(covid):
    assert [confounder.column for confounder in ss.qc(covid[0]).confounded] == ["Group"]


def test_one_scan_in_two_formats_is_duplicate(shared, tmp_path):
    for format_name in ("text", "calvin"):
        (tmp_path / f"{format_name}.CEL").write_bytes(
            (shared / f"data/test3/{format_name}/Test3-1-121502.CEL").read_bytes()
        )
    [pair] = ss.qc(ss.open_study(tmp_path, chip=shared / "data/test3/text/Test3.CDF")).duplicates
    assert pair.identical


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("CL2001032020AA.cel", ("HG_U95Av2", 640, "2001-03-20")),
        ("GSM929282_++_PBS_8.CEL.gz", ("Mouse430A_2", 732, "2011-04-21")),
        ("affy_v3_example.CEL", ("Tgondii_SNP1", 5, "2007-08-23")),
        ("small_cel_file_full_datheader", ("Hg-small", 5, "2005-05-19")),
        ("small_cel_file_partial_datheader", ("Hg-small", 5, "2005-05-19")),
        ("test.v3.CEL", ("Test3", 126, "")),
        ("test.v4.CEL", ("Test3", 126, "")),
        ("Test3-1-121502.CHP", "is a CHP"),
        ("Test3-1-121502.EXP", "is an EXP"),
        ("multi-data.cel", "multi-channel"),
        ("test.bcel.CEL", "BCEL"),
        ("test.ccel.CEL", "CCEL"),
    ],
)
def test_atypical_files_are_read_or_rejected_by_format(shared, name, expected):
    if isinstance(expected, str):
        with pytest.raises(FormatError, match=expected):
            ss.describe(shared / "data/odd" / name)
    else:
        actual = ss.describe(shared / "data/odd" / name)
        assert (actual["chip"], actual["columns"], (actual["scan_date"] or "")[:10]) == expected


def test_fetch_and_train_despite_503_and_truncated_download(shared, tmp_path, monkeypatch):
    hela = shared / "data/hela"
    package = build_cdf_package(load_layout(hela / "hgu133ahsentrezgcdf_18.0.0.tar.gz", None))
    monkeypatch.chdir(tmp_path)
    with run_loopback_server(monkeypatch, tmp_path / "cache") as site:
        raw = build_tar({path.name: path.read_bytes() for path in (hela / "cel").iterdir()})
        matrix = "GSE1417_series_matrix.txt.gz"
        site.injected_failures[site.add_series_file("GSE1nnn", "GSE1417", "GSE1417_RAW.tar", raw)] = [503, "truncated"]
        site.add_series_file("GSE1nnn", "GSE1417", matrix, (hela / matrix).read_bytes())
        site.injected_failures[site.add_package("hgu133acdf", "2.18.0", package)] = ["truncated"]
        assert "GSE1418" in run_cli("fetch", "GSE1418", "-o", "study", expected_exit_code=1).stderr
        assert "source_name" in run_cli("fetch", "GSE1417", "-o", "study").stdout
        result = run_cli(
            "train", "study", "--samples", "study/samples.csv", "--label", "source_name", "-o", "my.signature"
        )
    assert sorted(ss.load_signature("my.signature").evidence.class_sizes.values()) == [3, 4]
    assert "evidence is weak" in result.stdout
