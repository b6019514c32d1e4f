import gzip
import io
import struct
import tracemalloc
from datetime import datetime

import numpy as np
import pytest
from cel_writers import encode_cel
from hypothesis import given, settings
from hypothesis import strategies as st

from samescale.errors import FormatError
from samescale.runtime.io.cel import CelHeader, parse_cel, read_cel_header
from samescale.runtime.io.compression import decompress_bytes

FORMATS = ["text", "XDA", "Command Console"]
VALUES = np.arange(35) * 10.5 + 20


def build_cel(format, chip="Oblong", values=VALUES):
    header = CelHeader(format, chip, 7, 5, datetime(2004, 2, 29, 13, 5, 9))
    return header, encode_cel(header, values, np.ones(35))


@pytest.mark.parametrize("compress", [bytes, gzip.compress, lambda b: gzip.compress(b[:90]) + gzip.compress(b[90:])])
@pytest.mark.parametrize("chip", ["Oblong", None])
@pytest.mark.parametrize("format", FORMATS)
def test_non_square_array_round_trips(format, chip, compress):
    header, content = build_cel(format, chip)
    actual_header, values = parse_cel(compress(content), "x")
    assert actual_header == header == read_cel_header(io.BytesIO(compress(content)), "x")
    np.testing.assert_array_equal(values, VALUES)


def test_xda_accepts_either_dimension_order():
    header, content = build_cel("XDA")
    swapped = content[:8] + content[12:16] + content[8:12] + content[16:]
    assert swapped != content
    assert parse_cel(swapped, "x")[0] == header
    np.testing.assert_array_equal(parse_cel(swapped, "x")[1], VALUES)


@pytest.mark.parametrize(
    "transform",
    [
        lambda body: body.replace(b"\r\n", b"\n"),
        lambda body: body.replace(b"\t", b"   "),
        lambda body: b"\r\n".join(reversed(body.strip().split(b"\r\n"))) + b"\r\n",
        lambda body: body.replace(b"\r\n", b"\r\n\r\n", 3),
    ],
)
def test_text_cells_are_indexed_by_coordinates_with_any_whitespace(transform, monkeypatch):
    monkeypatch.setattr("samescale.runtime.io.cel.text._CHUNK_BYTES", 200)
    head, marker, rest = build_cel("text")[1].partition(b"NPIXELS\r\n")
    body, masks, tail = rest.partition(b"[MASKS]")
    np.testing.assert_array_equal(parse_cel(head + marker + transform(body) + masks + tail, "x")[1], VALUES)


def test_text_is_parsed_to_float64():
    assert parse_cel(build_cel("text", values=np.full(35, 11263.3))[1], "x")[1][0] == 11263.3


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("is_gzipped", [False, True])
def test_truncated_file_never_gives_wrong_values(format, is_gzipped):
    content = gzip.compress(build_cel(format)[1]) if is_gzipped else build_cel(format)[1]
    rejected_count = 0
    for size in range(0, len(content), 7):
        try:
            np.testing.assert_array_equal(parse_cel(content[:size], "truncated.CEL")[1], VALUES)
        except FormatError as error:
            assert "truncated.CEL" in str(error)
            rejected_count += 1
    assert rejected_count > 0.8 * len(content) / 7


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("invalid_value", [np.nan, -1, np.inf])
def test_out_of_range_intensity_is_rejected(format, invalid_value):
    with pytest.raises(FormatError, match="corrupt"):
        parse_cel(build_cel(format, values=np.append(VALUES[1:], invalid_value))[1], "x")


def test_gzip_checksum_error_is_detected():
    content = bytearray(gzip.compress(build_cel("XDA")[1], 0))
    content[-30] ^= 1
    with pytest.raises(FormatError, match="corrupt"):
        parse_cel(bytes(content), "x")


def test_oversized_header_is_rejected_before_allocation():
    content = build_cel("XDA")[1].replace(b"Cols=7\nRows=5\nTotalX=7", b"Cols=40000\nRows=40000\n")
    with pytest.raises(FormatError, match="16,000,000 cells"):
        parse_cel(content, "x")
    with pytest.raises(FormatError, match="bytes of header"):
        parse_cel(content[:20] + struct.pack("<i", 2**31 - 1), "x")


def test_decompression_stops_at_limit():
    bomb = gzip.compress(bytes(2**26))
    tracemalloc.start()
    with pytest.raises(FormatError, match="decompressed bytes"):
        decompress_bytes(bomb, "x", 2**20)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**24


@settings(max_examples=400)
@given(
    st.sampled_from(FORMATS),
    st.lists(st.tuples(st.floats(0, 1), st.integers(0, 4), st.binary(max_size=4)), min_size=1, max_size=4),
)
def test_corruption_raises_only_format_error(format, edits):
    content = bytearray(build_cel(format)[1])
    for relative_offset, removed_count, inserted in edits:
        start = int(relative_offset * len(content))
        content[start : start + removed_count] = inserted
    try:
        header, values = parse_cel(bytes(content), "x")
    except FormatError:
        return
    assert len(values) == header.cell_count and np.isfinite(values).all()
