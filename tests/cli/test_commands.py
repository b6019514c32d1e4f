import errno
import io
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from studies import SIMULATOR, make_matrix, read_table, run_cli, write_array

import samescale as ss
from samescale.cli import main
from samescale.runtime.scales.file import SCALE_TYPES


@pytest.fixture(autouse=True)
def working_directory(simulated, later, signature_file, tmp_path, monkeypatch):
    shutil.copytree(simulated, tmp_path / "study")
    shutil.copytree(later, tmp_path / "later")
    shutil.copy(signature_file, tmp_path / "x.signature")
    monkeypatch.chdir(tmp_path)


def read_all_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


TRAIN_ARGUMENTS = "train", "study", "--samples", "study/samples.csv", "--label", "class"


def test_train_matches_api_and_show_describes_signature(signature):
    result = run_cli(*TRAIN_ARGUMENTS, "--threshold", 3, "-o", "y.signature", "--report", "y.html")
    assert Path("y.signature").read_bytes() == signature.to_bytes()
    assert "Held-out accuracy" in result.stdout and "<svg" in Path("y.html").read_text("utf-8")
    output = run_cli("show", "y.signature").stdout
    assert all(text in output for text in ("healthy (8), tumour (6)", "rma", signature.checksum, *signature.genes))
    document = json.loads(run_cli("show", "y.signature", "--json").stdout)
    assert document["accuracy"] == signature.evidence.accuracy and len(document["genes"]) == len(signature.genes)


def test_train_passes_options_to_signature():
    options = "--priors", "ill=1,healthy=3", "--rename", "tumour=ill", "--min-probability", 0.6, "--seed", 5
    run_cli(*TRAIN_ARGUMENTS, *options, "--method", "MAS5", "--workers", 1, "-o", "y.signature")
    document = ss.describe("y.signature")
    assert (document["priors"], document["min_probability"]) == ({"healthy": 0.75, "ill": 0.25}, 0.6)
    assert (document["method"], document["provenance"]["seed"]) == ("mas5", 5)


@pytest.mark.parametrize("arguments", [(*TRAIN_ARGUMENTS, "-o", "y.signature"), ("diagnose", "x.signature", "later")])
def test_workers_option_is_passed_to_open_study(arguments, monkeypatch):
    worker_counts = []

    def record_workers(*inputs, **options):
        worker_counts.append(options["workers"])
        raise ss.SamescaleError("Stopped by the test.")

    monkeypatch.setattr(ss, "open_study", record_workers)
    monkeypatch.setattr("samescale.training.multi_cohort.inputs.open_study", record_workers)
    run_cli(*arguments, "--workers", 3, expected_exit_code=1)
    assert worker_counts == [3]


def test_diagnose_prints_table_and_exits_3_without_call():
    table = pd.read_csv(io.StringIO(run_cli("diagnose", "x.signature", "later/S110.CEL").stdout), sep="\t")
    columns = "sample call status p_healthy p_tumour score_healthy score_tumour distance note signature_warning"
    assert " ".join(table) == columns
    assert table["call"][0] == "tumour"
    Path("later/S101.CEL").write_bytes(b"nothing")
    result = run_cli(
        "diagnose", "x.signature", "later", "-o", "calls.json", "--report", "calls.html", expected_exit_code=3
    )
    rows = json.loads(Path("calls.json").read_text())
    assert (rows[0]["status"], rows[0]["call"], rows[1]["call"]) == ("unreadable", None, "healthy")
    assert result.stdout == "" and "No call for S101" in result.stderr
    assert "S101" not in run_cli("diagnose", "x.signature", "later", "--skip-unreadable").stdout


def test_diagnose_escapes_formula_in_sample_name():
    Path("later/S101.CEL").rename("=1+1.CEL")
    run_cli("diagnose", "x.signature", "=1+1.CEL", "-o", "calls.csv")
    assert Path("calls.csv").read_text().splitlines()[1].startswith("'=1+1,")


def test_preprocess_saves_and_applies_scale():
    run_cli(
        "preprocess", "study", "-o", "all.tsv", "--save-scale", "x.scale", "--detection", "p.csv", "--calls", "c.tsv"
    )
    assert set(read_table("c.tsv").to_numpy().ravel()) <= set("PMA") and Path("p.csv").exists()
    for scale in ("x.scale", "x.signature"):
        run_cli("preprocess", "study/S002.CEL", "-o", "one.tsv", "--scale", scale)
        assert (read_table("one.tsv")["S002"] - read_table("all.tsv")["S002"]).abs().max() < 1e-9
    run_cli("preprocess", "study", "--samples", "study/samples.csv", "--where", "class=tumour", "-o", "some.tsv")
    assert read_table("some.tsv").shape == (200, 6)
    for name, kind in (("x.scale", "scale"), ("study/S001.CEL", "cel"), ("study/Simulated.cdf", "layout")):
        assert (
            json.loads(run_cli("show", name, "--json").stdout)["kind"] == kind and kind in run_cli("show", name).stdout
        )


def test_qc_validate_and_evaluate_write_tables_and_reports():
    run_cli("qc", "study", "--samples", "study/samples.csv", "-o", "qc.tsv", "--report", "qc.html")
    assert len(read_table("qc.tsv")["nuse_median"].dropna()) == 14
    sheet = pd.read_csv("later/samples.csv").assign(months=range(20, 10, -1), died=1, site=list("ab") * 5)
    sheet.to_csv("later/samples.csv", index=False)
    columns = "--label", "class", "--time", "months", "--event", "died", "--cohort", "site"
    result = run_cli(
        "validate",
        "x.signature",
        "later",
        "--samples",
        "later/samples.csv",
        *columns,
        "-o",
        "v.json",
        "--report",
        "v.html",
    )
    document = json.loads(Path("v.json").read_text())
    assert (
        document["performance"]["auc"] == 1
        and document["survival"]["p_value"] < 0.01
        and list(document["cohorts"]) == ["a", "b"]
    )
    assert "Positive class" in result.stdout and "Log-rank" in result.stdout
    result = run_cli(
        "evaluate",
        *TRAIN_ARGUMENTS[1:],
        "--method",
        "rma",
        "--method",
        "vsn",
        "--rounds",
        5,
        "-o",
        "e.json",
        "--report",
        "e.html",
    )
    assert json.loads(Path("e.json").read_text())["methods"]["vsn"]["by_reference"] is None
    assert "by reference" in result.stdout and all(Path(f"{name}.html").exists() for name in ("qc", "v", "e"))


def test_commands_accept_matrix():
    frame, sheet = make_matrix()
    frame.rename_axis("id").reset_index().assign(symbol=frame.index + "x").to_csv("m.csv", index=False)
    sheet.to_excel("m.xlsx", index=False)
    run_cli("train", "m.csv", "--samples", "m.xlsx", "--label", "class", "--features", "symbol", "-o", "m.signature")
    assert ss.load_signature("m.signature").genes[0].endswith("x")
    assert run_cli("diagnose", "m.signature", "m.csv").stdout.count("\tc1\t") == 10
    assert len(run_cli("qc", "m.csv").stdout.splitlines()) == 21


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((*TRAIN_ARGUMENTS, "-o", "study/samples.csv"), "one of the inputs"),
        ((*TRAIN_ARGUMENTS, "-o", "study/../study/S001.CEL"), "one of the inputs"),
        ((*TRAIN_ARGUMENTS, "-o", "y", "--report", "y"), "two outputs"),
        ((*TRAIN_ARGUMENTS, "-o", "nowhere/y"), "directory does not exist"),
        ((*TRAIN_ARGUMENTS, "-o", "study"), "is a directory"),
        ((*TRAIN_ARGUMENTS[:-1], "kind", "-o", "y"), 'no column "kind"'),
        ((*TRAIN_ARGUMENTS, "-o", "y", "--chip", "study/S001.CEL"), "CEL"),
        ((*TRAIN_ARGUMENTS, "-o", "y", "--threshold", "nan"), "threshold"),
        (("train", "study", "--label", "class", "-o", "y"), "--samples"),
        (("diagnose", "x.signature", "later", "--report", "x.signature"), "one of the inputs"),
        (("diagnose", "x.signature", "later", "-o", "calls.xyz"), ".tsv"),
        (("diagnose", "x.signature", "missing.CEL"), "does not exist"),
        (("diagnose", "later/S101.CEL", "x.signature"), "not a signature"),
        (("diagnose", "missing.signature", "later"), "cannot be read"),
        (("preprocess", "study/S001.CEL", "-o", "y.tsv", "--save-scale", "y.scale"), "at least 3"),
        (("preprocess", "study/samples.csv", "study/samples.csv", "-o", "y.tsv"), "--samples"),
        (("preprocess", "study", "-o", "y.tsv", "--scale", "x.signature", "--method", "vsn"), "scale is rma"),
        (("preprocess", "study", "-o", "y.tsv", "--scratch", "x.signature"), "cannot be written"),
        (("validate", "x.signature", "later", "--samples", "later/samples.csv"), "--label"),
        (("show", "study/samples.csv"), "samples.csv"),
        (("show", "missing"), "missing"),
        (("publish", "x.signature", "-o", "x.signature"), "cannot be written"),
    ],
)
def test_invalid_input_exits_1_and_modifies_no_file(arguments, message):
    original_files = read_all_files()
    assert message in run_cli(*arguments, expected_exit_code=1).stderr
    assert read_all_files() == original_files


@pytest.mark.parametrize(
    "arguments",
    [
        ("train", "study"),
        (*TRAIN_ARGUMENTS, "-o", "y", "--rename", "a"),
        (*TRAIN_ARGUMENTS, "-o", "y", "--priors", "x"),
    ],
)
def test_usage_error_exits_2(arguments):
    assert "Usage" in run_cli(*arguments, expected_exit_code=2).stderr


def test_insufficient_scratch_space_is_detected_early(monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: shutil._ntuple_diskusage(1, 1, 1000))
    assert (
        "scratch space"
        in run_cli("preprocess", "study", "-o", "y.tsv", "--scratch", "work", expected_exit_code=1).stderr
    )
    assert not any(Path("work").iterdir())


def test_full_disk_error_preserves_existing_output(monkeypatch):
    def raise_disk_full(frame, file, **options):
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    Path("y.tsv").write_text("old")
    original_files = read_all_files()
    monkeypatch.setattr("polars.DataFrame.write_csv", raise_disk_full)
    assert "disk is full" in run_cli("preprocess", "study", "-o", "y.tsv", expected_exit_code=1).stderr
    assert read_all_files() == original_files


def test_scratch_is_removed_after_success_and_error():
    run_cli(*TRAIN_ARGUMENTS, "-o", "y.signature", "--scratch", "work")
    run_cli("preprocess", "study", "-o", "y.tsv", "--scratch", "work")
    write_array(Path("study/S001.CEL"), SIMULATOR.simulate_intensities(2))
    run_cli(*TRAIN_ARGUMENTS, "-o", "y.signature", "--scratch", "work", expected_exit_code=1)
    assert not any(Path("work").iterdir())


def test_demo_shows_scale_effect_and_preserves_edited_file():
    output = run_cli("demo", "-o", "demo").stdout
    result = ss.demo("demo")
    truth = list(result.truth.values())
    assert "simulated" in output and output.rstrip().endswith("report.html")
    assert [diagnosis.best_class for diagnosis in result.diagnoses] == truth != list(result.calls_alone)
    assert sum(not diagnosis.call for diagnosis in result.diagnoses) <= 1  # The class distance withholds about 5%.
    assert {patient.sample: patient.call for patient in result.site_diagnoses} == result.site_truth
    Path("demo/report.html").write_text("mine")
    assert "report.html" in run_cli("demo", "-o", "demo", expected_exit_code=1).stderr
    assert Path("demo/report.html").read_text() == "mine"


def test_method_choices_and_public_names_are_complete():
    [option] = [option for option in main.commands["train"].params if option.name == "method"]
    assert set(option.type.choices) == set(SCALE_TYPES)
    assert all(getattr(ss, name) for name in ss.__all__)


@pytest.mark.parametrize(
    "arguments",
    [
        (*TRAIN_ARGUMENTS, "-o", "later/samples.csv"),
        (*TRAIN_ARGUMENTS, "-o", "later/S101.CEL"),
        (*TRAIN_ARGUMENTS, "-o", "y.signature", "--report", "x.signature"),
        ("preprocess", "study", "-o", "y.tsv", "--save-scale", "x.signature"),
    ],
)
def test_output_never_overwrites_other_file_type(arguments):
    original_files = read_all_files()
    assert "would be replaced" in run_cli(*arguments, expected_exit_code=1).stderr
    assert read_all_files() == original_files


def test_preprocess_single_array_suggests_scale_option():
    assert "--scale" in run_cli("preprocess", "study/S001.CEL", "-o", "y.tsv").stderr
    assert "--scale" not in run_cli("preprocess", "study/S001.CEL", "-o", "y.tsv", "--scale", "x.signature").stderr


def test_diagnose_prints_signature_warnings():
    frame, sheet = make_matrix((3, 3))
    frame.to_csv("few.csv")
    ss.train(ss.open_study(frame, sheet), "class").save("weak.signature")
    assert (
        "the signature: The evidence is weak" in run_cli("diagnose", "weak.signature", "few.csv", "-o", "y.csv").stderr
    )
    assert pd.read_csv("y.csv").signature_warning.str.contains("The evidence is weak").all()


def test_routine_remarks_are_printed_only_with_verbose(tmp_path):
    frame, sheet = make_matrix()
    frame.loc["constant"] = 5
    frame.to_csv(tmp_path / "values.csv")
    sheet[1:].to_csv(tmp_path / "sheet.csv", index=False)
    arguments = "preprocess", tmp_path / "values.csv", "--samples", tmp_path / "sheet.csv", "-o", tmp_path / "out.csv"
    verbose, quiet = (run_cli(*arguments, *options).stderr for options in (["--verbose"], []))
    assert [line.split()[0] for line in quiet.splitlines()] == ["Warning:", "Wrote"]
    assert "samples are named in column" in verbose and "\nOf 301 features, 1 are excluded" in verbose
    assert any("1 are excluded" in remark for remark in ss.preprocess(frame).remarks)
