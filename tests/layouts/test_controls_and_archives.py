import sqlite3
from contextlib import closing
from pathlib import PureWindowsPath

import layout_writers as write
import pytest
from layout_writers import get_probeset_cells, make_layout, write_files

from samescale.dataset.chip_detection import build_chip
from samescale.errors import FormatError, LayoutError
from samescale.layouts.formats import read_layout
from samescale.layouts.formats.packages.platform_design import build_read_only_uri
from samescale.layouts.lookup import find_layout, load_layout

TOY = make_layout(mm=False)
SHAPE = (23, 17)
GROUPS = {"1": ["70000", "70001"], "2": ["70001", "70002"], "3": ["70003"]}
PGF_WITH_CONTROLS = (
    write.build_pgf(TOY)
    .replace(b"70000\tmain", b"70000\tcontrol->affx")
    .replace(b"70001\tmain", b"70001\tnormgene->exon")
)


def test_pgf_controls_at_both_levels_and_from_cache(tmp_path):
    path = write_files(tmp_path, {"toy.pgf": PGF_WITH_CONTROLS, "toy.clf": write.build_clf(TOY)})
    assert read_layout(path).controls == ("70000", "70001")
    write_files(tmp_path, {"toy.mps": write.build_mps(GROUPS)})
    for _ in range(2):
        chip = build_chip(load_layout(path, SHAPE), "Toy", mismatches=False)
        assert chip.controls.tolist() == [True, False, False]


def test_pd_package_controls(tmp_path):
    path = write_files(tmp_path / "a #1 5%", {"toy.sqlite": write.build_pd_database(TOY, GROUPS)})
    with closing(sqlite3.connect(path)) as database:
        database.executescript(
            "CREATE TABLE type_dict (type INTEGER, type_id TEXT);"
            "INSERT INTO type_dict VALUES (1, 'main'), (2, 'control->bgp->antigenomic');"
            "ALTER TABLE featureSet ADD type INTEGER;"
            "UPDATE featureSet SET type = 1 + (fsetid != 70002) WHERE fsetid < 70003;"
        )
    assert read_layout(path).controls == ("1",)


def test_windows_share_uri_has_no_host():
    assert (
        build_read_only_uri(PureWindowsPath(r"\\server\share\a b.sqlite"))
        == "file:////server/share/a%20b.sqlite?immutable=1"
    )
    assert build_read_only_uri(PureWindowsPath(r"C:\pd.sqlite")) == "file:///C:/pd.sqlite?immutable=1"


@pytest.mark.parametrize(
    ("name", "files"),
    [
        (
            "toy-1_libraryfile.zip",
            {"CD/Full/Toy-1.CDF": write.build_binary_cdf(TOY), "CD/Lite/Toy-1.CDF": write.build_binary_cdf(TOY)},
        ),
        (
            "Toy-1.r4.analysis-lib-files.zip",
            {"lib/toy.pgf": PGF_WITH_CONTROLS, "lib/toy.clf": write.build_clf(TOY), "__MACOSX/._toy.pgf": b""},
        ),
        ("Toy-1.probe_tab.zip", {"../Toy-1.probe_tab": write.build_probe_table(TOY), "README": b"Read me."}),
    ],
)
def test_vendor_zip_is_found_and_read(tmp_path, name, files):
    write_files(tmp_path, {name: write.build_zip(files)})
    assert get_probeset_cells(find_layout("Toy-1", SHAPE, [tmp_path])) == get_probeset_cells(TOY)


@pytest.mark.parametrize(
    ("files", "error", "message"),
    [
        (
            {"A.cdf": write.build_binary_cdf(TOY), "B.cdf": write.build_binary_cdf(TOY)},
            FormatError,
            "several layouts: A.cdf, B.cdf",
        ),
        ({"a/A.cdf": write.build_binary_cdf(TOY), "b/A.cdf": b"other"}, FormatError, "several layouts"),
        ({"toy.pgf": PGF_WITH_CONTROLS}, LayoutError, r"toy\.zip.toy\.pgf is one of a set"),
    ],
)
def test_ambiguous_or_incomplete_zip_error_names_archive(tmp_path, files, error, message):
    with pytest.raises(error, match=message):
        read_layout(write_files(tmp_path, {"toy.zip": write.build_zip(files)}))


@pytest.mark.parametrize(
    ("limit_name", "limit", "unit"),
    [
        ("layouts.formats.packages.package._MAX_TAR_BYTES", 2**19, "decompressed bytes"),
        ("layouts.formats.packages.package.MAX_LAYOUT_BYTES", 100, "decompressed bytes"),
        ("layouts.formats.packages.package._MAX_LAYOUT_FILES", 0, "layout files"),
        ("runtime.io.archives.MAX_ARCHIVE_MEMBERS", 1, "members"),
    ],
)
def test_archive_limits(tmp_path, monkeypatch, limit_name, limit, unit):
    content = write.compress_gzip(write.build_tar({"skipped": bytes(2**20), "A.cdf": write.build_binary_cdf(TOY)}))
    path = write_files(tmp_path, {"toy.tar.gz": content})
    assert read_layout(path).probesets == TOY.probesets
    monkeypatch.setattr(f"samescale.{limit_name}", limit)
    with pytest.raises(FormatError, match=f"more than .* {unit}"):
        read_layout(path)


def test_tar_truncated_before_its_mps_is_rejected(tmp_path):
    files = {"toy.pgf": write.build_pgf(TOY), "toy.clf": write.build_clf(TOY), "toy.mps": write.build_mps(GROUPS)}
    content = write.build_tar(files).partition(b"toy.mps")[0]
    with pytest.raises(FormatError, match="truncated"):
        read_layout(write_files(tmp_path, {"toy.tar": content}))
