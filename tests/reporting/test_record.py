"""The audit trail of a diagnosis: inputs, signature, date, and the identification of training samples and copies."""

import hashlib
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from pages import render_report_text
from studies import make_matrix, run_cli

import samescale as ss
from samescale.runtime.signature.study_diagnosis import record_input_files
from samescale.version import VERSION


def compute_checksum(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def test_json_and_report_have_the_record(signatures, tmp_path):
    signature_path, table = tmp_path / "a.signature", tmp_path / "patient.tsv.gz"
    signatures["classes"][0].save(signature_path)
    make_matrix((1, 0), 120, first=50)[0].to_csv(table, sep="\t")
    outputs = "-o", tmp_path / "calls.json", "--report", tmp_path / "calls.html"
    run_cli("diagnose", signature_path, table, "--patient", " Ada  Müller", *outputs)
    record = {
        "sample": "Ada Müller",
        "date": "2023-11-14",
        "signature_name": "class",
        "signature_sha256": compute_checksum(signature_path),
        "input_name": "patient.tsv.gz",
        "input_sha256": compute_checksum(table),
        "samescale_version": VERSION,
    }
    [row], report = json.loads((tmp_path / "calls.json").read_bytes()), (tmp_path / "calls.html").read_text("utf-8")
    assert row.items() >= (record | {"call": "c0", "in_training": False, "copy_of": None}).items()
    assert all(value in report for value in record.values()) and tmp_path.name not in report
    assert "sha256" not in run_cli("diagnose", signature_path, table).stdout


def test_patient_name_is_rejected_for_several_samples(signatures):
    signature, study = signatures["classes"]
    with pytest.raises(ss.SamescaleError, match="one sample, but the input has 16"):
        signature.diagnose(study, patient="Ada")


@pytest.mark.parametrize("archive_format", [None, "zip", "gztar"])
def test_each_array_has_its_own_checksum_and_identity(vsn_signature, arrays, archive_format, tmp_path):
    directory = tmp_path / "batch"
    directory.mkdir()
    training, new = (next(arrays({"A": 1}, first).files[0].glob("*.CEL")) for first in (1, 70))
    for name, source in {"Adams": training, "Baker": new, "Clark": new}.items():
        shutil.copy(source, directory / f"{name}.CEL")
    (directory / "Davis.CEL").write_bytes(b"no array")
    diagnoses = vsn_signature.diagnose(
        shutil.make_archive(directory, archive_format, directory) if archive_format else directory
    )
    identities = [(True, ()), (False, ("Clark",)), (False, ("Baker",)), (False, ())]
    assert [(item.in_training, item.copies) for item in diagnoses] == identities
    _, summary, *pages = render_report_text(diagnoses).split("Diagnosis report")
    assert "not independent: Adams." in summary and "Baker = Clark" in summary
    for diagnosis, page in zip(diagnoses, pages, strict=True):
        [(name, checksum)] = diagnosis.inputs
        assert name.startswith(f"{diagnosis.sample}.CEL") and (" in batch." in name) == bool(archive_format)
        assert checksum == compute_checksum(directory / f"{diagnosis.sample}.CEL") and checksum in page
        assert [item.sample for item in diagnoses if item.sample in page] == [diagnosis.sample]
        assert ("training data" in page, "is a copy" in page) == (diagnosis.in_training, bool(diagnosis.copies))
    assert diagnoses[1] == vsn_signature.diagnose(directory / "Baker.CEL")[0]


def test_file_with_a_fixed_name_is_recorded_with_its_directory(signatures, tmp_path):
    for name, counts in make_matrix((1, 1), 120, first=50)[0].items():
        (tmp_path / name).mkdir()
        columns = {"Length": 1000, "EffectiveLength": 800, "TPM": counts, "NumReads": counts}
        pd.DataFrame(columns).to_csv(tmp_path / name / "quant.sf", sep="\t", index_label="Name")
    inputs = [diagnosis.inputs for diagnosis in signatures["classes"][0].diagnose(tmp_path)]
    assert inputs == [((name, compute_checksum(tmp_path / name)),) for name in ("m050/quant.sf", "m051/quant.sf")]


def test_sample_on_several_plates_records_each(tmp_path):
    for name, gene in (("a.csv", "GAPDH"), ("b.csv", "GBP5")):
        (tmp_path / name).write_text(f"Sample,Target,Ct\nP1,{gene},20.5\nP2,{gene},22.5\n")
    files = ss.open_study(tmp_path).source.get_sample_files("P1")
    assert record_input_files("P1", files) == tuple(
        (name, compute_checksum(tmp_path / name)) for name in ("a.csv", "b.csv")
    )


def test_values_are_hashed_if_in_memory_or_if_the_file_changed(signatures, tmp_path):
    signature, values = signatures["classes"][0], make_matrix((1, 0), 120, first=50)[0].round()
    values.to_csv(tmp_path / "a.csv")
    study = ss.open_study(tmp_path / "a.csv")
    (tmp_path / "a.csv").write_text("another table")
    expected = (("values in memory", hashlib.sha256(values.to_numpy("<f8").tobytes()).hexdigest()),)
    assert signature.diagnose(values)[0].inputs == signature.diagnose(study)[0].inputs == expected


@pytest.mark.parametrize("transfer", [False, True])
def test_rounded_and_filtered_training_columns_are_recognised(transfer):
    values, sheet = make_matrix((8, 8), 1500)
    signature = ss.train(ss.open_study(values, sheet), "class", threshold=2)
    batch = pd.concat([values.iloc[:, :2], make_matrix((3, 3), 1500, first=50)[0]], axis=1)
    diagnoses = signature.diagnose(np.round(batch.iloc[:-20]).add_prefix("new_"), transfer=transfer)
    assert [diagnosis.in_training for diagnosis in diagnoses] == [True] * 2 + [False] * 6
    assert ["training data" in row["note"] for row in diagnoses.rows()] == [True] * 2 + [False] * 6
