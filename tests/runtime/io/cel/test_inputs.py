import gzip
import pickle
import shutil
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from layout_writers import build_tar, build_zip
from studies import SIMULATOR, open_study_directory, write_array, write_study

import samescale as ss
from samescale.errors import FormatError, LayoutError, StudyError
from samescale.runtime.io.archives import list_archive_members


def build_gzipped_tar(members):
    return gzip.compress(build_tar(members))


@pytest.fixture
def cel_contents(simulated):
    return {path.name: path.read_bytes() for path in sorted(simulated.glob("*.CEL"))[:4]}


@pytest.fixture
def study_directory(simulated, tmp_path):
    return shutil.copytree(simulated, tmp_path / "study")


@pytest.mark.parametrize(
    ("name", "build_archive"), [("GSE1_RAW.tar", build_tar), ("raw.ZIP", build_zip), ("raw.tar.gz", build_gzipped_tar)]
)
def test_archive_matches_extracted_files(name, build_archive, cel_contents, simulated, tmp_path, caplog):
    members = {f"../up/{key}.gz": gzip.compress(content) for key, content in cel_contents.items()}
    members |= {"a.CHP": b"x", "sheet.csv": b"a,b", "__MACOSX/._S001.CEL": b"\0\5\26\7"}
    (tmp_path / name).write_bytes(build_archive(members))
    chip = simulated / "Simulated.cdf"
    with caplog.at_level("INFO", "samescale"):
        actual = ss.preprocess(ss.open_study(tmp_path / name, chip=chip)).to_pandas()
    expected = ss.preprocess(ss.open_study([simulated / key for key in cel_contents], chip=chip)).to_pandas()
    assert actual.equals(expected)
    assert "Skipped 2 files" in caplog.text
    assert list(tmp_path.iterdir()) == [tmp_path / name] and not (tmp_path.parent / "up").exists()


def test_identical_member_is_deduplicated_and_name_conflict_raises(cel_contents, tmp_path):
    (tmp_path / "raw.tar").write_bytes(
        build_tar({f"{key}.gz": gzip.compress(data) for key, data in cel_contents.items()})
    )
    (tmp_path / "S001.CEL").write_bytes(cel_contents["S001.CEL"])
    assert ss.open_study([tmp_path, tmp_path / "S001.CEL"]).samples == ("S001", "S002", "S003", "S004")
    (tmp_path / "S001.CEL").write_bytes(cel_contents["S002.CEL"])
    with pytest.raises(StudyError, match="Two files give one sample name"):
        ss.open_study(tmp_path)


@pytest.mark.parametrize(
    ("name", "build_archive"), [("raw.tar", build_tar), ("raw.zip", build_zip), ("raw.tgz", build_gzipped_tar)]
)
def test_truncated_archive_is_rejected(name, build_archive, cel_contents, tmp_path):
    content = build_archive(cel_contents)
    for size in range(512, len(content.rstrip(b"\0")) - 1, 512 * 3):
        (tmp_path / name).write_bytes(content[:size])
        with pytest.raises(FormatError, match="truncated"):
            ss.open_study(tmp_path / name)


def test_member_count_limit(cel_contents, tmp_path, monkeypatch):
    monkeypatch.setattr("samescale.runtime.io.archives.MAX_ARCHIVE_MEMBERS", 3)
    (tmp_path / "raw.tar").write_bytes(build_tar(cel_contents))
    with pytest.raises(FormatError, match="more than 3 members"):
        ss.open_study(tmp_path / "raw.tar")


def test_samples_are_named_after_their_files_in_natural_order(cel_contents, tmp_path):
    for name in ("s10.cel.GZ", "s2.Cel", "a+b c.CEL", "no-extension"):
        (tmp_path / name).write_bytes(cel_contents["S001.CEL"])
    assert ss.open_study(tmp_path).samples == ("a+b c", "no-extension", "s2", "s10")


def test_subdirectories_are_read_recursively_without_symlink_loops(study_directory):
    expected_samples = ss.open_study(study_directory).samples
    (study_directory / "late/batch 2").mkdir(parents=True)
    (study_directory / "S002.CEL").rename(study_directory / "late/batch 2/S002.CEL")
    with suppress(OSError):  # Windows may not allow links.
        (study_directory / "late/back").symlink_to(study_directory)
    assert ss.open_study(study_directory.parent).samples == expected_samples


def test_sheet_and_system_files_are_not_samples(study_directory):
    (study_directory / "._S001.CEL").write_bytes(b"\0\5\26\7")
    (study_directory / "notes.csv").write_text("sample,class\nS001,a\n")
    study = ss.open_study([study_directory / name for name in ("._S001.CEL", "S001.CEL", "notes.csv")])
    assert study.samples == ("S001",)
    assert "notes.csv" in study.remarks[0]


def test_archive_members_can_be_pickled(cel_contents, tmp_path):
    for name, build_archive in (("raw.zip", build_zip), ("raw.tgz", build_gzipped_tar)):
        (tmp_path / name).write_bytes(build_archive(cel_contents))
        members = list_archive_members(tmp_path / name)
        assert [member.read(10**6) for member in pickle.loads(pickle.dumps(members))] == list(cel_contents.values())


def test_archive_modified_after_listing_raises(cel_contents, simulated, tmp_path):
    (tmp_path / "raw.tar").write_bytes(build_tar(cel_contents))
    study = ss.open_study(tmp_path / "raw.tar", chip=simulated / "Simulated.cdf")
    (tmp_path / "raw.tar").write_bytes(build_tar({"first": bytes(20_000), **cel_contents}))
    with pytest.raises(FormatError, match="changed while"):
        ss.preprocess(study)


def test_unreadable_files_are_listed_and_can_be_skipped(study_directory, caplog):
    (study_directory / "S002.CEL").write_bytes((study_directory / "S002.CEL").read_bytes()[:5000])
    (study_directory / "S009.CEL").write_bytes(b"")
    write_array(study_directory / "S004.CEL", np.full(57 * 57, 100.0))
    with pytest.raises(FormatError, match=r"(?s)S002.CEL is truncated.*S004.CEL is blank.*S009.CEL is empty"):
        ss.preprocess(study_directory)
    signature = ss.train(open_study_directory(study_directory, skip_unreadable=True), "class")
    assert signature.evidence.class_sizes == {"healthy": 6, "tumour": 5}
    assert all(name in caplog.text for name in ("S002", "S004", "S009"))


@pytest.mark.parametrize("name", ["A.CEL", "Z.CEL"])
def test_mixed_chip_types_are_counted_and_rejected(study_directory, name):
    other = replace(SIMULATOR, chip_type="Simulated_v2")
    write_array(study_directory / name, other.simulate_intensities(0), other)
    (study_directory / "truncated.CEL").write_bytes((study_directory / "S002.CEL").read_bytes()[:5000])
    with pytest.raises(StudyError, match="only_chip") as error:
        ss.preprocess(ss.open_study(study_directory, chip=study_directory / "Simulated.cdf"))
    for part in (
        "Simulated (57 x 57 cells): 15 arrays",
        f"Simulated_v2 (57 x 57 cells): 1 array ({name})",
        "truncated.CEL is",
    ):
        assert part in str(error.value)
    assert len(ss.preprocess(ss.open_study(study_directory, only_chip="Simulated", skip_unreadable=True)).samples) == 14


def test_missing_chip_type_requires_layout(tmp_path):
    study_directory = write_study(tmp_path, {"a": 3}, replace(SIMULATOR, chip_type=""))
    with pytest.raises(LayoutError, match="`chip`"):
        ss.preprocess(study_directory)
    assert ss.preprocess(ss.open_study(study_directory, chip=study_directory / ".cdf")).scale.design.chip_type is None


def test_genotyping_array_is_rejected(tmp_path):
    study_directory = write_study(tmp_path, {"a": 1}, replace(SIMULATOR, chip_type="GenomeWideSNP_6"))
    with pytest.raises(StudyError, match="genotyping"):
        ss.preprocess(study_directory)


def test_wrong_layout_of_same_shape_is_rejected(simulated, tmp_path):
    (tmp_path / "other.cdf").write_bytes(replace(SIMULATOR, seed=1).build_cdf())
    with pytest.raises(LayoutError, match=r"other\.cdf does not fit"):
        ss.preprocess(ss.open_study(simulated, chip=tmp_path / "other.cdf"))


def test_noise_array_is_reported_and_does_not_widen_limits(study_directory, signature, caplog):
    write_array(study_directory / "S003.CEL", np.random.default_rng(0).permutation(SIMULATOR.simulate_intensities(3)))
    assert ss.train(open_study_directory(study_directory), "class").limits.incompatible == signature.limits.incompatible
    assert "like noise: S003" in caplog.text


@pytest.mark.parametrize("method", ["rma", "mas5"])
def test_non_square_chip_gives_same_result_in_all_formats(method, tmp_path):
    simulator = replace(SIMULATOR, shape=(90, 40))
    first, *others = (
        ss.preprocess(write_study(tmp_path / format, {"a": 3}, simulator, format=format), method=method).to_pandas()
        for format in ("text", "XDA", "Command Console")
    )
    assert all(first.equals(other) for other in others)
