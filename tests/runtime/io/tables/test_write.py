import json

import numpy as np
import pytest

from samescale.errors import OutputError
from samescale.runtime.io.tables.cells import escape_formula
from samescale.runtime.io.tables.writer import format_delimited, get_output_format, write_table
from samescale.runtime.metadata.sheet import read_sheet


@pytest.mark.parametrize("name", ["a.tsv", "a.TXT", "a.csv", "a.csv.gz", "a.parquet", "a.json"])
def test_write_table_round_trip(tmp_path, name):
    rows = [["=1+1", 0.1 + 0.2, None], ['a,"b"\tc\nd', np.float64("nan"), np.int64(3)], ["é", 1e-300, 4]]
    write_table(tmp_path / name, ["sample", "@p", "n"], iter(rows))
    table = read_sheet(tmp_path / name)
    assert table.header == ("sample", "@p", "n")
    assert table.rows == (("=1+1", "0.30000000000000004", ""), ('a,"b"\tc\nd', "", "3"), ("é", "1e-300", "4"))


def test_escape_formula_is_idempotent():
    assert [escape_formula(escape_formula(cell)) for cell in ("=1+1", "@x", "+cmd", "-1+A1")] == [
        "'=1+1",
        "'@x",
        "'+cmd",
        "'-1+A1",
    ]
    non_formulas = ["-", "+", "-1", "+/-", "-1.5e-3", "ER+", ""]
    assert list(map(escape_formula, non_formulas)) == non_formulas
    assert format_delimited(["a", "b", "c"], [["=x", -1.5, True]], "\t") == "a\tb\tc\n'=x\t-1.5\tTRUE\n"


def test_json_is_strict(tmp_path):
    write_table(tmp_path / "a.json", ["a", "b"], [[float("inf"), float("nan")]])
    assert json.loads((tmp_path / "a.json").read_text()) == [{"a": None, "b": None}]


@pytest.mark.parametrize("name", ["a", "a.xlsx", "a.gz", "a.parquet.gz"])
def test_unknown_extension_raises(tmp_path, name):
    with pytest.raises(OutputError, match=r"\.tsv, \.csv"):
        get_output_format(tmp_path / name)
