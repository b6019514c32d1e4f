import hashlib
import io
import json
import re
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from studies import read_table
from tissues import BLOOD, COLON, simulate_lineages

import samescale as ss
from samescale.errors import FormatError
from samescale.runtime.scales.file import SCALE_TYPES
from samescale.runtime.signature.file import DECISION_RULE_TYPES, RULES

# Written by each format's first release, and never to be regenerated: every later one must read them alike.
FROZEN_DIRECTORY = Path(__file__).parent / "frozen"
VERSIONS = "1.0", "2.0", "3.0"
EXPECTED = {
    f"{version}/{name}": entry | {"input": f"{version}/{entry['input']}"}
    for version in VERSIONS
    for name, entry in json.loads((FROZEN_DIRECTORY / version / "expected.json").read_text()).items()
}
FILES = [*(name for name in EXPECTED if name < "3.0"), *(f"{version}/rma.scale" for version in VERSIONS)]
CURRENT_FILES = "batches.signature", "adapted.signature"
# What a file may lack: keys that were added later, or that only some signatures have.
OPTIONAL_KEY_PATTERN = (
    r"usual_gaps|reading|transcripts|dim_gaps|centred|rates|whole_share|total|limits/modules|study/features"
    r"|study/skewness|batches/features"
)


def read_members(name):
    """`name` is relative to FROZEN_DIRECTORY, or absolute."""
    with zipfile.ZipFile(FROZEN_DIRECTORY / name) as archive:
        members = {member: archive.read(member) for member in archive.namelist()}
    return json.loads(members.pop("manifest.json")), members


def write_container(path, manifest, members, update_member_checksums=False):
    """Write a file with a valid manifest checksum, as specified, so that loading reaches the later checks."""
    if update_member_checksums:
        manifest = manifest | {"members": {name: hashlib.sha256(data).hexdigest() for name, data in members.items()}}
    text = json.dumps(manifest | ({"checksum": "0" * 64} if "checksum" in manifest else {})).encode()
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("manifest.json", text.replace(b"0" * 64, hashlib.sha256(text).hexdigest().encode(), 1))
        for name, data in members.items():
            archive.writestr(name, data)
    return path


def iter_key_paths(value, path=()):
    for key, inner in value.items():
        yield (*path, key)
        if isinstance(inner, dict) and key not in (
            "symbols",
            "chosen_share",
            "curves",
            "mix",
            "calls_before",
            "calls_after",
        ):
            yield from iter_key_paths(inner, (*path, key))


def replace_key(manifest, path, *value):
    """Return a copy of `manifest` with the key at `path` set to `value`, or removed if there is no `value`."""
    copy = inner = json.loads(json.dumps(manifest))
    for key in path[:-1]:
        inner = inner[key]
    del inner[path[-1]]
    inner.update({path[-1]: value[0]} if value else {})
    return copy


def load_file(path):
    return ss.load_scale(path) if path.suffix == ".scale" else ss.load_signature(path)


@pytest.fixture(scope="module")
def current_directory(tmp_path_factory):
    """CURRENT_FILES, which have every section that the frozen formats lack, and a table for them."""
    directory, (table, sheet) = tmp_path_factory.mktemp("current"), simulate_lineages("array", COLON, (8, 8), 1)
    parent = ss.train(ss.open_study(table, sheet.assign(run=["a", "b"] * 8)), "class", batch="run", threshold=2)
    parent.save(directory / "batches.signature")
    ss.adapt(parent, simulate_lineages("array", BLOOD, (4, 4), 2)[0], vouch=True).save(directory / "adapted.signature")
    table.iloc[:, :1].to_csv(directory / "table.csv")
    return directory


@pytest.mark.parametrize(
    ("name", "transfer"),
    [*((name, False) for name in EXPECTED), *((name, True) for name in EXPECTED if "transfer" in EXPECTED[name])],
)
def test_frozen_signature_reproduces_diagnoses(name, transfer):
    entry, path = EXPECTED[name]["transfer"] if transfer else EXPECTED[name], FROZEN_DIRECTORY / name
    results = ss.load_signature(path).diagnose(path.with_name(Path(entry["input"]).name), transfer=transfer)
    for actual, expected in zip(results.rows(), entry["diagnoses"], strict=True):
        # Processors differ in a logarithm's last digit, and VSN iterates on that.
        for key, value in expected.items():
            assert actual[key] == (pytest.approx(value, rel=1e-7, abs=1e-7) if isinstance(value, float) else value)


@pytest.mark.parametrize("directory", [FROZEN_DIRECTORY / version for version in VERSIONS])
def test_frozen_scale_reproduces_values(directory):
    actual = ss.preprocess(directory / "array.CEL.gz", scale=directory / "rma.scale").to_pandas()
    np.testing.assert_allclose(actual, read_table(directory / "array.tsv"), rtol=0, atol=1e-12)


def test_frozen_files_cover_all_rules_scales_and_decision_rules():
    signatures = [ss.load_signature(FROZEN_DIRECTORY / name) for name in EXPECTED if name.startswith("3.0")]
    assert {signature.rule.name for signature in signatures} == set(RULES)
    assert {signature.method for signature in signatures} == set(SCALE_TYPES)
    assert {signature.decision_rule.name for signature in signatures} == set(DECISION_RULE_TYPES)
    for part in ("tissue_profile", "class_profiles", "batch_offsets", "platform_effects", "adaptation", "gene_ids"):
        assert any(getattr(signature, part) for signature in signatures), part


def test_specification_names_every_key_and_array():
    specification = next(Path(__file__).parents[2].glob("docs/**/file-format.md")).read_text("utf-8")
    documented_names = set(re.findall(r"[\w-]+", " ".join(re.findall("`([^`]+)`", specification))))
    for path in (FROZEN_DIRECTORY / "3.0").glob("*.s*"):
        manifest, members = read_members(path)
        names = {part for member in members for part in member.removesuffix(".npy").split("/")}
        names |= {keys[-1] for keys in iter_key_paths(manifest) if not {"members", "exclusions"} & set(keys[:-1])}
        names |= {manifest[key]["name"] for key in ("rule", "calling") if key in manifest}
        assert names <= documented_names, path.name


@pytest.mark.parametrize("name", CURRENT_FILES)
def test_signature_round_trip_is_byte_identical(name, current_directory):
    assert replace(ss.load_signature(current_directory / name)).to_bytes() == (current_directory / name).read_bytes()


@pytest.mark.parametrize("name", [name for name in EXPECTED if name.startswith("2.0")])
def test_format_2_signature_is_unchanged_by_serializing_in_current_format(name, tmp_path):
    signature, path = ss.load_signature(FROZEN_DIRECTORY / name), tmp_path / "x.signature"
    assert signature.to_bytes() == (FROZEN_DIRECTORY / name).read_bytes()
    replace(signature).save(path)  # The copy does not retain the file's bytes.
    assert read_members(path)[1] == read_members(name)[1]
    assert replace(ss.load_signature(path)).to_bytes() == path.read_bytes()
    table = FROZEN_DIRECTORY / EXPECTED[name]["input"]
    assert ss.load_signature(path).diagnose(table).rows() == signature.diagnose(table).rows()


@pytest.mark.parametrize("name", [*FILES, *CURRENT_FILES])
@pytest.mark.slow
def test_missing_member_or_key_raises_format_error(name, current_directory, tmp_path):
    manifest, members = read_members(current_directory / name if name in CURRENT_FILES else name)
    path = tmp_path / Path(name).name
    load_file(write_container(path, manifest, members))
    for member in members:
        remaining_members = {key: data for key, data in members.items() if key != member}
        for update_checksums in (False,) if re.match(OPTIONAL_KEY_PATTERN, member) else (False, True):
            with pytest.raises(FormatError, match=f"{path.name} is corrupt: it lacks {member}"):
                load_file(write_container(path, manifest, remaining_members, update_checksums))
    for keys in iter_key_paths(manifest):
        if "exclusions" in keys:
            continue
        if keys[0] == "provenance" and keys[-1] in (
            "event_value",
            "name",
            "time_unit",
            "positive",
            "gene_selection",
            "reference_genes",
        ):
            continue
        if not (re.match(OPTIONAL_KEY_PATTERN, keys[-1]) or (keys == ("limits",) and path.suffix == ".scale")):
            with pytest.raises(FormatError, match=f"{path.name} is corrupt: .*{keys[-1]}"):
                load_file(write_container(path, replace_key(manifest, keys), members))


@pytest.mark.parametrize(
    ("keys", "value"),
    [
        (("class_profiles", "classes"), ["c1", "c0"]),
        (("class_profiles", "classes"), ["c0", "c7"]),
        (("class_profiles", "classes"), ["c0"]),
        (("class_profiles", "sizes"), [8]),
        (("class_profiles", "sizes"), [8, 0]),
        (("class_profiles", "limit"), 0),
        (("class_profiles", "typical_deviation"), 0),
        (("tissue",), []),
        (("tissue",), [{"name": "hepatic", "markers": [], "low": 0, "high": 1}]),
        (("tissue",), [{"name": "hepatic", "markers": [-1], "low": 0, "high": 1}]),
        (("tissue",), [{"name": "hepatic", "markers": [10**6], "low": 0, "high": 1}]),
        (("tissue",), [{"name": "hepatic", "markers": [1], "low": 1, "high": 0}]),
        (("tissue",), [{"name": "hepatic", "markers": [1], "low": 1e300, "high": 1e300}]),
        (("checks",), [{"name": "tissue", "outcome": "unknown", "figure": None, "finding": ""}]),
        (("checks",), None),
        (("withholding_reason",), None),
    ],
)
def test_invalid_format_3_section_raises_format_error(keys, value, current_directory, tmp_path):
    manifest, members = read_members(current_directory / "batches.signature")
    with pytest.raises(FormatError, match="is corrupt"):
        load_file(write_container(tmp_path / "x", replace_key(manifest, keys, value), members))


@pytest.mark.parametrize(
    ("member", "transform"),
    [
        ("class_profiles/features", lambda values: values[::-1]),
        ("class_profiles/features", lambda values: values + 10**6),
        ("class_profiles/means", lambda values: values[:1]),
        ("class_profiles/means", lambda values: values * np.nan),
        ("class_profiles/spreads", lambda values: values * 0),
        ("tissue/features", lambda values: values[:0]),
        ("tissue/features", lambda values: values + 10**6),
        ("batches/features", lambda values: values - 1),
        ("batches/means", lambda values: values[1:]),
        ("batches/offsets", lambda values: values[:, 1:]),
        ("batches/offsets", lambda values: values + np.inf),
        ("study/features", lambda values: values[::-1]),
        ("study/skewness", lambda values: values[1:]),
    ],
)
def test_invalid_format_3_array_raises_format_error(member, transform, current_directory, tmp_path):
    (manifest, members), buffer = read_members(current_directory / "batches.signature"), io.BytesIO()
    np.save(buffer, transform(np.load(io.BytesIO(members[f"{member}.npy"]))))
    with pytest.raises(FormatError, match="is corrupt"):
        load_file(write_container(tmp_path / "x", manifest, members | {f"{member}.npy": buffer.getvalue()}, True))


def test_newer_major_version_is_rejected_and_newer_minor_version_loads(tmp_path):
    manifest, members = read_members("2.0/rma.signature")
    with pytest.raises(FormatError, match=r"newer samescale \(format 4.0.*Upgrade"):
        load_file(write_container(tmp_path / "x", {"format": "samescale", "version": {"major": 4, "minor": 0}}, {}))
    newer = replace_key(manifest, ("version", "minor"), 7) | {"novelty": 1}
    signature = load_file(write_container(tmp_path / "x", newer, members | {"novelty.npy": b""}, True))
    assert signature.checksum == hashlib.sha256((tmp_path / "x").read_bytes()).hexdigest()


def test_modified_manifest_or_array_fails_checksum(tmp_path):
    manifest, members = read_members("2.0/rma.signature")
    with pytest.raises(FormatError, match=r"center\.npy fails its checksum"):
        load_file(write_container(tmp_path / "x", manifest, members | {"rule/center.npy": members["rule/spread.npy"]}))
    with zipfile.ZipFile(tmp_path / "y", "w") as archive:
        archive.writestr("manifest.json", json.dumps(replace_key(manifest, ("calling", "temperature"), 9)))
    with pytest.raises(FormatError, match="manifest fails its checksum"):
        load_file(tmp_path / "y")


def test_pickled_array_is_rejected(tmp_path):
    manifest, members = read_members("2.0/rma.signature")
    pickled = io.BytesIO()
    np.save(pickled, np.array([{"a": 1}]), allow_pickle=True)
    with pytest.raises(FormatError, match=r"center\.npy"):
        load_file(write_container(tmp_path / "x", manifest, members | {"rule/center.npy": pickled.getvalue()}, True))


def test_decompressed_size_limit(tmp_path, monkeypatch):
    monkeypatch.setattr("samescale.runtime.io.container.MAX_SIGNATURE_BYTES", 10**6)
    manifest, members = read_members("2.0/rma.signature")
    with pytest.raises(FormatError, match="decompressed bytes"):
        load_file(write_container(tmp_path / "x", manifest, members | {"zeros": bytes(10**7)}))


def test_scale_file_is_rejected_as_signature_and_signature_loads_as_scale():
    with pytest.raises(FormatError, match="is a scale"):
        ss.load_signature(FROZEN_DIRECTORY / "2.0/rma.scale")
    assert ss.load_scale(FROZEN_DIRECTORY / "1.0/vsn.signature").method == "vsn"


@settings(max_examples=150)
@given(data=st.data())
def test_corrupt_file_raises_only_samescale_error(data, current_directory, tmp_path_factory):
    current_paths = [current_directory / name for name in CURRENT_FILES]
    name = data.draw(st.sampled_from(list(EXPECTED)) | st.sampled_from(current_paths))
    entry = EXPECTED.get(name, {"input": current_directory / "table.csv", "diagnoses": [None]})
    path, (manifest, members) = tmp_path_factory.getbasetemp() / "fuzzed", read_members(name)

    def corrupt_bytes(content):
        start = data.draw(st.one_of(st.integers(0, 140), st.integers(len(content) - 700, len(content))))
        return content[:start] + data.draw(st.binary(max_size=3)) + content[start + data.draw(st.integers(0, 3)) :]

    match data.draw(st.sampled_from(["bytes", "member", "key"])):
        case "bytes":
            path.write_bytes(corrupt_bytes((FROZEN_DIRECTORY / name).read_bytes()))
        case "member":
            member = data.draw(st.sampled_from(list(members)))
            write_container(path, manifest, members | {member: corrupt_bytes(members[member])}, True)
        case "key":
            value = data.draw(st.sampled_from([None, -1, 0, 2**70, 0.5, "", "rma", [], [[]], [1], {}, True]))
            write_container(
                path, replace_key(manifest, data.draw(st.sampled_from(list(iter_key_paths(manifest)))), value), members
            )
    try:
        signature = ss.load_signature(path)
        results = signature.diagnose(FROZEN_DIRECTORY / entry["input"])
    except ss.SamescaleError:
        return
    assert len(results) == len(entry["diagnoses"]) and ss.describe(signature)["kind"] == "signature"
