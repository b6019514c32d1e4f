"""The polars backend, the NumPy backend and the cell-by-cell parser agree bit for bit."""

import csv
import io
import random
import struct

import numpy as np
import pytest

from samescale.runtime.io.tables import block_parser
from samescale.runtime.io.tables.block_parser import BlockSchema, parse_plain_block
from samescale.runtime.io.tables.cells import TextColumn
from samescale.runtime.io.tables.numbers import NumberParser

IDS = ["g1", "NA", "", "nan", "007", "1.5", "a.b", "a,b", "a b", "#x", "é基", "x-0", "a;b"]
# Signed zeros, halfway cases, subnormals, overflow and missing values.
EDGE_CELLS = [
    *("-0", "-0.0", "+5", "007", ".5", "5.", "1E5", "1e+5", "9007199254740993", "16777217", "2147483648"),
    *("4.9e-324", "2.4703282292062328e-324", "2.2250738585072011e-308", "1e999", "1e-999", "0." + "3" * 60),
    *("inf", "-Inf", "Infinity", "nan", "NaN", "NA", ""),
]
IRREGULAR_CELLS = [
    *("1_000", "0x10", "1d5", "1e", "e5", ".", "-", "+", "--1", "+-1", "1.2.3", "1 2", "١٢", "１２", "1²", "1f"),
    *(" 1", "1 ", " ", "\xa01", "NA ", "null", "-nan", "nan(1)", "infinit", "true", "1\0", 'a"b', "1\n2"),
]


def generate_number(rng, is_integer):
    if is_integer:
        return str(rng.randint(-5, 10 ** rng.randint(1, 9)))
    value = rng.choice([rng.gauss(8, 2), *struct.unpack("d", rng.randbytes(8))])
    return format(value, rng.choice(["", ".3f", ".17g", ".25e"]))


def generate_block(rng, special_cells):
    """Return the text of a block and its schema."""
    separator, is_integer = rng.choice("\t,;| "), rng.random() < 0.3
    has_decimal_comma = not is_integer and rng.random() < 0.3
    column_count = rng.randint(2, 7)
    text_index, *numeric_indices = rng.sample(range(column_count), rng.randint(2, column_count))
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator="\n", quoting=rng.choice([0, 0, csv.QUOTE_ALL]))
    for _ in range(rng.randint(1, 6)):
        row = rng.choices(IDS, k=column_count)
        for index in numeric_indices:
            cell = rng.choice(special_cells) if rng.random() < 0.1 else generate_number(rng, is_integer)
            row[index] = cell.replace(".", ",") if has_decimal_comma else cell
        writer.writerow(row)
    schema = BlockSchema(separator, column_count, [text_index], numeric_indices, "NA", has_decimal_comma, is_integer)
    return text.getvalue(), schema


def get_bits(values):
    return np.where(np.isnan(values), np.nan, values).astype(np.float64).tobytes()


@pytest.fixture(params=["numpy", "polars", "polars_wide"])
def _backend(request, monkeypatch):
    assert block_parser.load_polars_if_large(block_parser.MIN_POLARS_IMPORT_SIZE)
    monkeypatch.setattr(block_parser, "MIN_POLARS_BLOCK_SIZE", 2**60 if request.param == "numpy" else 0)
    monkeypatch.setattr(block_parser, "MAX_POLARS_COLUMN_COUNT", 0 if request.param == "polars_wide" else 100)


@pytest.mark.parametrize(("special_cells", "min_accepted_count"), [(EDGE_CELLS, 700), (IRREGULAR_CELLS, 300)])
@pytest.mark.usefixtures("_backend")
def test_backend_matches_cell_parser(special_cells, min_accepted_count):
    """A backend may reject a block. Otherwise it equals the reference, and therefore the other backends."""
    rng, accepted_count = random.Random(0), 0
    for _ in range(1000):
        text, schema = generate_block(rng, special_cells)
        if (block := parse_plain_block(text, schema)) is None:
            continue
        accepted_count += 1
        rows = list(csv.reader(io.StringIO(text), delimiter=schema.separator))
        parser = NumberParser("block")
        parser.decimal_mark = "," if schema.has_decimal_comma else "."
        expected, is_invalid = parser.parse_cells([row[index] for row in rows for index in schema.numeric_indices])
        assert not is_invalid.any(), text
        assert get_bits(block[1]) == get_bits(expected), text
        assert block[0][0].to_list() == [row[schema.text_indices[0]] for row in rows], text
    assert accepted_count >= min_accepted_count


@pytest.mark.parametrize(
    "text", ["a,1\nb,2,x,y\n", "a,1,x\n\nb,2,x\n", "a,1,x\n# note\n", '"a,1",2\n', '"a\nb",1,x\n', '"a""b",1,x\n']
)
@pytest.mark.usefixtures("_backend")
def test_irregular_rows_are_rejected(text):
    assert parse_plain_block(text, BlockSchema(",", 3, [0], [1])) is None


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,5", "1.234,5", "2.000", "n.a.", "Undet."], [1.5, 1234.5, 2000, np.nan, 40]),
        (["1.5", "1,234.5", "2,000", "1 000", "−３"], [1.5, 1234.5, 2000, 1000, -3]),
        (["１，５", "7"], [1.5, 7]),
    ],
)
def test_parse_cells_detects_decimal_mark(cells, expected):
    values, is_invalid = NumberParser("table").parse_cells(cells)
    np.testing.assert_array_equal(values, expected)
    assert not is_invalid.any()


def test_text_column_operations():
    cells = ["", "é基", "a\nb", "g1", ""]
    column = TextColumn.from_cells(["", "é\0基", *cells[2:]])
    assert column.to_list() == [column[index] for index in range(5)] == cells
    assert column.get_last_bytes().tolist() == [0, "基".encode()[-1], ord("b"), ord("1"), 0]
    assert column.filter_rows(np.array([True, False, True, False, False])).to_list() == ["", "a\nb"]
    assert TextColumn.concatenate([column, column]) == TextColumn.from_cells(cells * 2)
