import subprocess
import sys

import layout_writers as write
import pytest
from layout_writers import get_probeset_cells, make_layout, write_files

from samescale.dataset.simulation import serialize_text_cdf
from samescale.errors import FormatError, LayoutError
from samescale.layouts.lookup import load_layout

TOY = make_layout()
SHAPE = (23, 17)


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("SAMESCALE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.mark.parametrize("layout", [TOY, make_layout(mm=False)])
def test_cached_layout_is_equal_and_imports_no_parser(tmp_path, layout):
    path = write_files(tmp_path, {"toy.cdf": serialize_text_cdf(layout)})
    first, second = (load_layout(path, SHAPE) for _ in range(2))
    assert get_probeset_cells(first) == get_probeset_cells(second) == get_probeset_cells(layout)
    assert (second.name, second.columns, second.rows) == ("toy.cdf", *SHAPE)
    assert (second.mm is None) == (layout.mm is None)
    script = (
        "import sys, pathlib; from samescale.layouts.lookup import load_layout;"
        "load_layout(pathlib.Path(sys.argv[1]), (23, 17));"
        "print(*{'polars', 'rdata', 'pandas', 'isal', 'requests'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, path], text=True).strip() == ""


def test_corrupt_entry_is_replaced(tmp_path, cache_directory):
    path = write_files(tmp_path, {"toy.cdf": write.build_binary_cdf(TOY)})
    load_layout(path, SHAPE)
    [entry] = cache_directory.rglob("*.npz")
    valid_content = entry.read_bytes()
    pm_offset = valid_content.index(TOY.pm.tobytes())
    for content in (
        b"",
        valid_content[:3],
        valid_content[:-4],
        valid_content[:pm_offset] + b"\x07\x07" + valid_content[pm_offset + 2 :],
    ):
        entry.write_bytes(content)
        assert get_probeset_cells(load_layout(path, SHAPE)) == get_probeset_cells(TOY)
        assert entry.read_bytes() == valid_content


def test_entry_is_invalidated_with_its_source(tmp_path):
    path = write_files(tmp_path, {"toy.cdf": write.build_binary_cdf(TOY)})
    load_layout(path, SHAPE)
    with pytest.raises(LayoutError):
        load_layout(path, (17, 23))
    path.write_bytes(write.build_binary_cdf(TOY).replace(b"70011", b"70099"))
    assert load_layout(path, SHAPE).probesets[-1] == "70099"
    path.unlink()
    with pytest.raises(FormatError, match="cannot be read"):
        load_layout(path, SHAPE)


def test_library_file_changes_invalidate_entry(tmp_path):
    path = write_files(tmp_path, {"toy.pgf": write.build_pgf(TOY), "toy.clf": write.build_clf(TOY)})
    assert load_layout(path, SHAPE).probesets == TOY.probesets
    for name in ("1", "22"):
        write_files(tmp_path, {"toy.mps": write.build_mps({name: ["70000"]})})
        assert load_layout(path, SHAPE).probesets == (name,)
    (tmp_path / "toy.mps").unlink()
    assert load_layout(path, SHAPE).probesets == TOY.probesets


def test_warnings_are_repeated_from_cache(tmp_path, caplog):
    caplog.set_level("DEBUG", "samescale")
    path = write_files(tmp_path, {"toy.cdf": write.build_binary_cdf(TOY, unit_types=[2] + [1] * 11)})
    load_layout(path, SHAPE)
    load_layout(path, SHAPE)
    assert caplog.messages == ["toy.cdf: excluded 1 unit not for expression."] * 2


def test_load_works_with_unwritable_cache(tmp_path, cache_directory):
    cache_directory.write_text("a file where the directory should be")
    assert get_probeset_cells(
        load_layout(write_files(tmp_path, {"toy.cdf": write.build_binary_cdf(TOY)}), SHAPE)
    ) == get_probeset_cells(TOY)
