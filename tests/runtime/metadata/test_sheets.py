import gzip
import subprocess
import sys

import numpy as np
import openpyxl
import pandas as pd
import pytest
import xlwt

from samescale.errors import FormatError, SamescaleError, SheetError
from samescale.runtime.io.tables.series_matrix import read_series_samples
from samescale.runtime.metadata.sheet import SampleSheet, read_sheet

HEADER = ("sample", "class", "note")
ROWS = (("001", "T", "naïve"), ("002", "F", "5 µg"), ("010", "NA", ""))
CSV_TEXT = "sample,class,note\n001,T,naïve\n002,F,5 µg\n010,NA,\n"
SHEET_VARIANTS = {
    "clean": CSV_TEXT,
    "tabs": CSV_TEXT.replace(",", "\t"),
    "semicolons": "sep=;\n" + CSV_TEXT.replace(",", ";"),
    "gzip": gzip.compress(CSV_TEXT.encode()),
    "bom": CSV_TEXT.encode("utf-8-sig"),
    "utf-16": CSV_TEXT.replace("\n", "\r\n").encode("utf-16"),
    "windows": CSV_TEXT.encode("cp1252"),
    "old mac lines": CSV_TEXT.replace("\n", "\r"),
    "title": "Our study, second batch\n\n" + CSV_TEXT,
    "notes": "Made by,someone,today\n,,\n" + CSV_TEXT,
    "comment": "# one, two, three\n" + CSV_TEXT,
    "cBioPortal": "#Id,Class,Note\n#STRING,STRING,STRING\n#1,1,1\n" + CSV_TEXT,
    "empty rows": CSV_TEXT.replace("\n", "\n,,\n\n"),
    "trailing separators": CSV_TEXT.replace("\n", ",,\n"),
    "padded": CSV_TEXT.replace(",", " , "),
    "offset": "".join("," + line for line in CSV_TEXT.splitlines(keepends=True)),
}


@pytest.mark.parametrize("variant", SHEET_VARIANTS)
def test_read_sheet_encodings_and_dialects(save, variant):
    table = read_sheet(save(SHEET_VARIANTS[variant]))
    assert (table.header, table.rows) == (HEADER, ROWS)


@pytest.mark.parametrize("separator", ["\t", " "])
def test_r_row_names_have_no_column_name(save, separator):
    table = read_sheet(save('"class"\n"a"|"x y"\n"b"|"z"\n'.replace("|", separator)))
    assert (table.header, table.rows) == (("", "class"), (("a", "x y"), ("b", "z")))


def test_title_line_is_not_header(save):
    assert read_sheet(save("Samples\nfile,class\na,x\nb,y\n")).header == ("file", "class")


def test_workbook_cells_are_read_as_strings(tmp_path):
    cells = [["A title"], [], ["sample", "class", "age"], ["001", "T", 7], [2, "F", 7.5]]
    xlsx_book, xls_book = openpyxl.Workbook(), xlwt.Workbook()
    xlsx_book.active.append(["Read me first"])
    xlsx_sheet, xls_sheet = xlsx_book.create_sheet("data"), xls_book.add_sheet("data")
    for i, row in enumerate(cells):
        xlsx_sheet.append(row)
        for j, cell in enumerate(row):
            xls_sheet.write(i, j, cell)
    xlsx_book.save(tmp_path / "a.xlsx")
    xls_book.save(str(tmp_path / "a.xls"))
    for name in ("a.xlsx", "a.xls"):
        assert read_sheet(tmp_path / name).rows == (("001", "T", "7"), ("2", "F", "7.5"))


def test_merged_cell_fills_each_row(tmp_path):
    book = openpyxl.Workbook()
    for row in ([], [None, "sample", "class"], [None, "a", "x"], [None, "b"], [None, "c", "y"]):
        book.active.append(row)
    book.active.merge_cells("C3:C4")
    book.save(tmp_path / "a.xlsx")
    assert read_sheet(tmp_path / "a.xlsx").get_column(1) == ("x", "x", "y")


def test_oversized_workbook_range_is_rejected_before_allocation(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1048576"] = "sample", "x"
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(FormatError, match="limit"):
        read_sheet(tmp_path / "a.xlsx")


def test_data_frame_index_is_read_as_column():
    frame = pd.DataFrame({"class": [1.0, np.nan], "site": pd.Categorical(["x", None])}, index=["a", "b"])
    assert read_sheet(frame).rows == (("a", "1", "x"), ("b", "", ""))
    assert read_sheet(frame.reset_index(drop=True)).header == ("class", "site")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("sample,class\n", "no rows"),
        ('sample,class\na,"x\nb,y\n', "never closed"),
        ("sample,class\na,x\nb,y,z\nc,x\nd,x\n", "3 cells, but the header has 2"),
        (bytes(range(8)) * 50, "not a text table"),
        (gzip.compress(CSV_TEXT.encode())[:-12], "truncated"),
    ],
)
def test_invalid_sheet_error_messages(save, content, message):
    with pytest.raises(SamescaleError, match=message):
        read_sheet(save(content))


def test_series_characteristics_are_read_cell_by_cell(save, series):
    path = save(series, "any name")
    table = read_series_samples(path)
    assert table == read_sheet(path)
    assert {column_name: table.get_column(i) for i, column_name in enumerate(table.header)} == {
        "sample": ("GSM1", "GSM2", "GSM3"),
        "title": ("first", 'a 5" biopsy', "third"),
        "source_name": ("liver", "liver", "lung"),
        "description": ("one; more", "two", ""),
        "platform": ("GPL1",) * 3,
        "state": ("ill", "well", "well"),
        "age": ("", "40", ""),
        "drug": ("x", "", ""),
        "characteristics": ("", "", "smoker"),
        "drug (2)": ("y: 2 mg", "", ""),
        "title (2)": ("", "", "none"),
    }


def test_series_with_carriage_return_and_multiple_pairs_per_cell(save, series):
    table = read_sheet(save(series.replace('"first"', '"fir\rst"').replace("drug: x", "drug: x; sex: F;")))
    assert {"title": "fir st", "drug": "x", "sex": "F"}.items() <= dict(
        zip(table.header, table.rows[0], strict=True)
    ).items()


@pytest.mark.parametrize("limit", ["MAX_SHEET_BYTES", "MAX_IN_MEMORY_CELLS"])
def test_oversized_sheet_is_rejected_before_parsing(save, monkeypatch, limit):
    monkeypatch.setattr(f"samescale.runtime.io.tables.text_body.{limit}", 5000)
    with pytest.raises(FormatError, match="limit"):
        read_sheet(save("sample,class\n" + "a,x\n" * 300 + "a,row,too,long\n" + "a,x\n" * 3000))


def test_real_series_matrices(shared):
    table = read_sheet(shared / "data/matrices/GSE55457_series_matrix.txt.gz")
    assert len(set(table.get_column(table.header.index("clinical status")))) == 3
    assert len(read_sheet(shared / "data/hela/GSE1417_series_matrix.txt.gz").rows) == 7


SHEET = SampleSheet(
    "s.csv", ("a", "b", "c"), {"Disease State": ("x", "y", "z"), "site": ("1", "1", "2"), "t": ("1,5", "NA", "20")}
)


def test_get_column_ignores_case_and_spacing():
    assert SHEET.get_column("disease_state") == ("x", "y", "z")
    with pytest.raises(SheetError, match='"Disease State", "site"'):
        SHEET.get_column("disease")


def test_parse_numeric_column_accepts_decimal_commas():
    np.testing.assert_array_equal(SHEET.parse_numeric_column("t"), [1.5, np.nan, 20])
    with pytest.raises(SheetError, match=r'"x" .* for a'):
        SHEET.parse_numeric_column("Disease State")


def test_filter_rows_requires_one_value_per_column():
    selected = SHEET.filter_rows({"Disease State": ["y", "z"], "site": "1"})
    assert (selected.samples, selected.get_column("t")) == (("b",), ("NA",))
    with pytest.raises(SheetError, match=r'"3".*"1", "2"'):
        SHEET.filter_rows({"site": ["1", "3"]})
    with pytest.raises(SheetError, match="together"):
        SHEET.filter_rows({"Disease State": "x", "site": "2"})


def test_subset_preserves_requested_order():
    assert SHEET.subset(["c", "a"]).get_column("site") == ("2", "1")


def test_importing_and_writing_text_load_no_table_library(tmp_path):
    script = """
import sys, pathlib
import samescale.runtime.annotation.annotation
import samescale.runtime.inputs.matrices.reader
import samescale.runtime.metadata.labels
from samescale.runtime.io.tables.writer import write_table
write_table(pathlib.Path(sys.argv[1]), ["a"], [[1.5]])
heavy = ("polars", "pandas", "anndata", "python_calamine", "chardet")
print([module for module in heavy if module in sys.modules])
"""
    result = subprocess.run([sys.executable, "-c", script, tmp_path / "a.csv"], capture_output=True, check=True)
    assert result.stdout.strip() == b"[]"
