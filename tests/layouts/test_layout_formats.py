import bz2
import lzma
import struct
from dataclasses import replace

import layout_writers as write
import pytest
from layout_writers import LAYOUT_WRITERS, get_probeset_cells, make_layout, write_files

from samescale.dataset.simulation import serialize_text_cdf
from samescale.errors import FormatError, LayoutError
from samescale.layouts.formats import read_layout

TOY = make_layout()
PM_ONLY = make_layout(mm=False)
SHAPE = (TOY.columns, TOY.rows)


@pytest.fixture
def read_content(tmp_path):
    return lambda content, shape=SHAPE: read_layout(write_files(tmp_path, {"layout": content}), shape)


@pytest.mark.parametrize("layout", [TOY, PM_ONLY], ids=["pairs", "PM only"])
@pytest.mark.parametrize("format_name", LAYOUT_WRITERS)
def test_all_formats_round_trip_non_square_chip_with_shared_cells(read_content, format_name, layout):
    actual = read_content(LAYOUT_WRITERS[format_name](layout))
    assert list(get_probeset_cells(actual).items()) == list(get_probeset_cells(layout).items())
    assert (actual.name, actual.columns, actual.rows) == ("layout", 23, 17)
    assert (actual.mm is None) == (layout.mm is None)
    assert (actual.starts.dtype, actual.pm.dtype) == ("int64", "int32")


@pytest.mark.parametrize(
    "writer", [serialize_text_cdf, write.build_binary_cdf, write.build_cdf_package, write.build_pd_package]
)
def test_transposed_shape_is_rejected(read_content, writer):
    with pytest.raises(LayoutError, match=r"23 x 17.*17 x 23"):
        read_content(writer(TOY), (17, 23))


@pytest.mark.parametrize("writer", [write.build_probe_table, LAYOUT_WRITERS["rda without a size"]])
def test_layout_without_shape_must_fit_chip(read_content, writer):
    with pytest.raises(LayoutError, match=r"at least.*10 x 10"):
        read_content(writer(TOY), (10, 10))
    layout = read_content(writer(TOY), None)
    assert layout.pm.max() < layout.columns * layout.rows <= 20 * 20


@pytest.mark.parametrize("compress", [bz2.compress, lzma.compress])
def test_r_data_compression_formats(read_content, compress):
    package = write.build_tar({"toy1cdf/data/toy1cdf.rda": compress(write.build_rda(TOY))})
    assert get_probeset_cells(read_content(package)) == get_probeset_cells(TOY)


def test_text_cdf_fields_are_read_by_column_name(read_content):
    text = serialize_text_cdf(TOY).decode()
    block_bounds = text.index("CellHeader"), text.index("\r\n\r\n[Unit2]")
    header, *cells = text[slice(*block_bounds)].split("\r\n")
    block = [header.replace("=X\tY\t", "=Y\tX\tPLEN\t")]
    for number, cell in enumerate(reversed(cells), 1):
        x, y, rest = cell.partition("=")[2].split("\t", 2)
        block.append(f"Cell{number}={y}\t{x}\t\t{rest.lower()}")
    qc = "[QC1]\r\nType=1\r\nNumberCells=1\r\nCellHeader=X\tY\tPROBE\r\nCell1=1\t1\tN\r\n\r\n[Unit1]"
    changed = (text[: block_bounds[0]] + "\r\n".join(block) + text[block_bounds[1] :]).replace("[Unit1]", qc)
    assert get_probeset_cells(read_content(changed.encode())) == get_probeset_cells(TOY)


@pytest.mark.parametrize(
    "writer", [serialize_text_cdf, write.build_binary_cdf, write.build_cdf_package, write.build_rda]
)
def test_truncated_layout_is_rejected(read_content, writer):
    content = writer(TOY)
    optional_byte_count = len(f"{TOY.mm[-1]}\t-1\t-1\t99\t\r\n") if writer is serialize_text_cdf else 0
    end = len(content) - optional_byte_count
    for size in [*range(0, end, end // 25), *range(end - 8, end)]:
        with pytest.raises(FormatError):
            read_content(content[:size])


def test_non_expression_units_are_excluded_and_counted(read_content, caplog):
    caplog.set_level("DEBUG", "samescale")
    for content in (
        write.build_binary_cdf(TOY, unit_types=[2] + [1] * 11),
        serialize_text_cdf(TOY).replace(b"UnitType=3", b"UnitType=2", 1),
    ):
        caplog.clear()
        assert read_content(content).probesets == TOY.probesets[1:]
        assert "excluded 1 unit not for expression" in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (write.build_binary_cdf(TOY, 4), "binary CDF of version 4"),
        (write.build_binary_cdf(TOY, unit_types=[2] * 12), "genotyping"),
        (serialize_text_cdf(TOY).replace(b"UnitType=3", b"UnitType=2"), "genotyping"),
        (serialize_text_cdf(TOY).replace(b"Cols=23", b"Cols=2000000000"), "limit"),
        (serialize_text_cdf(TOY).replace(b"Cell1=", b"Cell1=9", 1).replace(b"Cell1=9", b"Cell1=99", 1), "outside"),
        (write.build_binary_cdf(TOY)[:12] + struct.pack("<i", 2**31 - 1) + write.build_binary_cdf(TOY)[16:], "corrupt"),
        (write.build_probe_table(TOY) + b"a\t99999999\t99999999\n", "limit"),
        (write.build_probe_table(TOY) + b"a\t1.5\t2\n", f"Probe X on line {len(TOY.pm) + 2}: it reads '1.5'"),
        (write.build_probe_table(TOY) + b"\t1\t2\n", "no valid probeset"),
        (write.build_probe_table(TOY).splitlines()[0], "no expression probesets"),
        (write.build_tar({"GSM1.CEL": b"[CEL]"}), "holds no Bioconductor cdf or pd package"),
        (b"[CEL]\nVersion=3\n", "text CEL file"),
        (write.compress_gzip(struct.pack("<4i", 64, 4, 1, 1)), "binary CEL file"),
        (b"sample,class\na,b\n", "sample sheet"),
        (b"<!DOCTYPE html>", "web page"),
        (b"", "empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_error_names_file_and_cause(read_content, content, message):
    with pytest.raises(FormatError, match=f"layout .*{message}"):
        read_content(content, None)


def test_member_name_is_never_used_as_path(tmp_path, monkeypatch):
    (tmp_path / "a/b").mkdir(parents=True)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "a/b"))
    package = write.build_tar({"../../stray": b"x", "../extdata/pd.sqlite": write.build_pd_database(TOY)})
    assert get_probeset_cells(read_layout(write_files(tmp_path, {"package": package}))) == get_probeset_cells(TOY)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["a", "b", "package"]


@pytest.mark.parametrize(
    "encode",
    [
        str.encode,
        lambda text: text.replace("\t", ",").replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\t", ";").replace("\n", "\r").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("Probe Set Name\tProbe X", "PROBE SET ID\tprobe x").encode(),
        lambda text: f"My probes\n\n{text}\t\t\t\n\n".encode(),
        lambda text: "".join('"' + '","'.join(r.split("\t")) + '"\n' for r in text.splitlines()).encode(),
    ],
    ids=["plain", "Excel CSV", "semicolons", "UTF-16", "other column names", "title and blanks", "quoted"],
)
def test_probe_table_export_variants(read_content, encode):
    layout = replace(PM_ONLY, probesets=("001", "01", "1", "1e3", "NA", *"abcdefg"))
    assert get_probeset_cells(read_content(encode(write.build_probe_table(layout).decode()))) == get_probeset_cells(
        layout
    )


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: text.encode("utf-8"),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("latin-1"),
        lambda text: text.replace("\r\n", "\r").encode(),
    ],
    ids=["UTF-8", "UTF-8 with BOM", "Latin-1", "carriage returns"],
)
def test_text_cdf_encodings(read_content, encode):
    layout = replace(TOY, probesets=(*TOY.probesets[:-1], "protéine"))
    text = serialize_text_cdf(layout).decode("latin-1")
    assert get_probeset_cells(read_content(encode(text))) == get_probeset_cells(layout)


def test_line_numbers_continue_across_chunks(read_content):
    content = write.compress_gzip(
        b"[CDF]\n" + b"\n" * 2**23 + serialize_text_cdf(TOY)[7:].replace(b"Cell1=", b"Cell1=x")
    )
    line_number = 2**23 + serialize_text_cdf(TOY).partition(b"Cell1=")[0].count(b"\n") + 1
    with pytest.raises(FormatError, match=f"line {line_number:,} has no valid X"):
        read_content(content)
