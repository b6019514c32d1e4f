"""Without polars and isal, a CEL file must give the same values or the same error."""

import gzip
from datetime import datetime
from unittest.mock import patch

import numpy as np
import pytest
from cel_writers import encode_cel
from hypothesis import given, settings
from hypothesis import strategies as st

from samescale.errors import FormatError
from samescale.runtime.io import compression
from samescale.runtime.io.cel import CelHeader, parse_cel, text

HEADER = CelHeader("text", "Oblong", 3, 2, datetime(2004, 2, 29))
CONTENT = encode_cel(HEADER, np.arange(6) * 10.5 + 20, np.ones(6))
BODY_START, BODY_END = CONTENT.index(b"NPIXELS\r\n") + 9, CONTENT.index(b"[MASKS]")
TOKENS = [bytes([byte]) for byte in b'\t\n\r \v\f\x1c\x85\xa0\xff\0+-._,eE019#"x'] + [b"nan", b"inf", b"\r\n", b""]


def parse_to_bytes_or_error(content):
    try:
        return parse_cel(content, "x")[1].tobytes()
    except FormatError as error:
        return str(error)


def parse_with_fallback(module, content):
    with patch.object(module, "import_optional", return_value=None):
        return parse_to_bytes_or_error(content)


@given(st.lists(st.decimals(0, 10**6, allow_nan=False, places=25), min_size=6, max_size=6), st.integers(0, 25))
def test_polars_and_numpy_round_like_float(values, digit_count):
    fields = [f"{value:.{digit_count}{'fe'[index % 2]}}" for index, value in enumerate(values)]
    body = "".join(f"{index % 3:3}\t{index // 3:3}\t{field}\t1.0\t 25\r\n" for index, field in enumerate(fields))
    expected = np.array([float(field) for field in fields]).tobytes()
    for parse in (text._parse_cells_with_polars, text._parse_cells_with_numpy):
        assert parse(body.encode())[2].tobytes() == expected


@settings(max_examples=300)
@given(
    st.lists(
        st.tuples(st.integers(BODY_START, BODY_END), st.integers(0, 2), st.sampled_from(TOKENS)), min_size=1, max_size=3
    )
)
def test_polars_and_numpy_agree_on_edited_text(edits):
    content = bytearray(CONTENT)
    for start, removed_count, inserted in edits:
        content[start : start + removed_count] = inserted
    assert parse_with_fallback(text, bytes(content)) == parse_to_bytes_or_error(bytes(content))


@pytest.mark.parametrize("field", [b"2\r0.0", b"20\xa0", b"\v20", b"2_0", b"0x14", b"20,0", b'"20"'])
def test_numpy_rejects_malformed_intensity(field):
    content = CONTENT.replace(b"\t20.0\t", b"\t" + field + b"\t")
    assert "is not X, Y and a number" in parse_with_fallback(text, content)


def test_polars_and_numpy_agree_on_real_array(shared):
    content = (shared / "data/hela/cel/GSM23372.CEL.gz").read_bytes()
    assert parse_with_fallback(text, content) == parse_cel(content, "x")[1].tobytes()


def test_isal_and_gzip_agree_on_valid_truncated_and_corrupt_streams():
    content = gzip.compress(CONTENT, mtime=0)
    # One difference remains: isal reports under 10 trailing bytes as truncation, and gzip as corruption.
    variants = [content, content + bytes(9), content + b"trailing bytes", content + gzip.compress(b"\r\n")]
    variants += [content[:size] for size in range(len(content))]
    variants += [content[:index] + bytes([~byte & 255]) + content[index + 1 :] for index, byte in enumerate(content)]
    for variant in variants:
        assert parse_with_fallback(compression, variant) == parse_to_bytes_or_error(variant)
