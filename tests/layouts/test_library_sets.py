"""PGF + CLF + MPS, and pd packages that group probesets in the same way."""

import layout_writers as write
import numpy as np
import pytest
from layout_writers import get_probeset_cells, make_layout, write_files

from samescale.errors import FormatError, LayoutError
from samescale.layouts.formats import read_layout

TOY = make_layout()
GROUPS = {"900": ["70000", "70001", "70011"], "901": ["70001", "70005"]}
GROUPED = {
    name: [pair for probeset in ids for pair in get_probeset_cells(TOY)[probeset]] for name, ids in GROUPS.items()
}
LIBRARY_FILES = {"toy.r1.pgf": write.build_pgf(TOY), "toy.r1.clf": write.build_clf(TOY)}


def test_probeset_level_without_mps(tmp_path, caplog):
    caplog.set_level("INFO", "samescale")
    layout = read_layout(write_files(tmp_path, LIBRARY_FILES), (23, 17))
    assert get_probeset_cells(layout) == get_probeset_cells(TOY)
    assert "probeset level" in caplog.text


@pytest.mark.parametrize("input_name", ["", "toy.r1.pgf", "toy.r1.clf", "other.hg18.core.MPS.gz"])
def test_any_library_file_finds_set_and_prefers_core_level(tmp_path, caplog, input_name):
    caplog.set_level("INFO", "samescale")
    levels = {
        "other.hg18.core.MPS.gz": write.compress_gzip(write.build_mps(GROUPS)),
        "toy.r1.full.mps": write.build_mps({"5": ["70002"]}),
        "toy.r2.core.mps": write.build_mps({"6": ["70002"]}, "r2"),
    }
    write_files(tmp_path, LIBRARY_FILES | levels)
    assert get_probeset_cells(read_layout(tmp_path / input_name)) == GROUPED
    assert "other.hg18.core.MPS.gz" in caplog.text
    assert read_layout(tmp_path / "toy.r1.full.mps").probesets == ("5",)


def test_probe_ids_map_to_listed_cells(tmp_path):
    ids = np.random.default_rng(1).permutation(23 * 17) + 1
    files = {"a.pgf": write.build_pgf(TOY, ids), "a.clf": b"#%sequential=1\n" + write.build_clf(TOY, ids)}
    assert get_probeset_cells(read_layout(write_files(tmp_path, files))) == get_probeset_cells(TOY)

    files["a.clf"] = b"".join(files["a.clf"].splitlines(keepends=True)[:40])
    with pytest.raises(LayoutError, match="gives no cell"):
        read_layout(write_files(tmp_path, files))


def test_sequential_clf_need_not_list_cells(tmp_path):
    clf_header = write.build_clf(TOY).partition(b"\n1\t0\t0")[0]
    assert get_probeset_cells(
        read_layout(write_files(tmp_path, LIBRARY_FILES | {"toy.r1.clf": clf_header}))
    ) == get_probeset_cells(TOY)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"toy.pgf": write.build_pgf(TOY)}, "no CLF file"),
        ({"toy.clf": write.build_clf(TOY)}, "no PGF file"),
        (
            {"toy.pgf": write.build_pgf(TOY), "a.clf": write.build_clf(TOY), "b.clf": write.build_clf(TOY)},
            "a.clf, b.clf",
        ),
        (LIBRARY_FILES | {"a.mps": write.build_mps(GROUPS), "b.mps": write.build_mps(GROUPS)}, "a.mps, b.mps"),
        (LIBRARY_FILES | {"toy.r1.mps": write.build_mps(GROUPS, "r2")}, "Toy r1, but .* Toy r2"),
        (LIBRARY_FILES | {"toy.r1.mps": write.build_mps({"1": ["70000", "8"]})}, r"1 probeset that .* lacks \(8\)"),
        (
            LIBRARY_FILES | {"toy.r1.clf": write.build_clf(make_layout(17, 23))},
            "17 x 23 cells, but the arrays have 23 x 17",
        ),
    ],
)
def test_incomplete_or_ambiguous_set_is_rejected(tmp_path, files, message):
    with pytest.raises(LayoutError, match=message):
        read_layout(write_files(tmp_path, files), (23, 17))


@pytest.mark.parametrize("content", [b"", write.build_mps(GROUPS)[:100]], ids=["empty", "truncated"])
def test_corrupt_mps_is_rejected(tmp_path, content):
    with pytest.raises(FormatError, match=r"toy\.r1\.mps"):
        read_layout(write_files(tmp_path, LIBRARY_FILES | {"toy.r1.mps": content}))


@pytest.mark.parametrize(("name", "removed_count"), [("toy.r1.pgf", 9), ("toy.r1.mps", 5)])
def test_truncated_last_record_is_rejected(tmp_path, name, removed_count):
    files = LIBRARY_FILES | {"toy.r1.mps": write.build_mps(GROUPS)}
    with pytest.raises(FormatError, match="is truncated"):
        read_layout(write_files(tmp_path, files | {name: files[name][:-removed_count]}))


def test_pd_package_is_read_at_core_level(tmp_path):
    layout = read_layout(write_files(tmp_path, {"pd": write.build_pd_package(TOY, GROUPS)}), (23, 17))
    assert get_probeset_cells(layout) == GROUPED
    assert "core" in layout.summarization_level


def test_named_clusters_use_their_names(tmp_path):
    layout = read_layout(
        write_files(tmp_path, {"pd": write.build_pd_package(TOY, GROUPS, "TC{}.hg.1".format)}), (23, 17)
    )
    assert get_probeset_cells(layout) == {f"TC{name}.hg.1": pairs for name, pairs in GROUPED.items()}
