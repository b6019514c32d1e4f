import gzip
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import samescale as ss
from samescale.errors import FormatError, SamescaleError
from samescale.runtime.inputs.matrices.reader import open_matrix
from samescale.runtime.io.tables import delimited, table
from samescale.runtime.io.tables.cells import TextTable
from samescale.runtime.io.tables.numbers import NumberParser
from samescale.runtime.metadata.join import join_sheet
from samescale.runtime.metadata.sheet import read_sheet

GENES, SAMPLES = ("g1", "g2", "g3"), ("a", "b")
VALUES = np.array([[1.5, -2], [1234.25, np.nan], [0, 6e-3]])
CLEAN = "gene\ta\tb\ng1\t1.5\t-2\ng2\t1234.25\tNA\ng3\t0\t6e-3\n"
FRAME = pd.DataFrame(VALUES, index=GENES, columns=SAMPLES)
SHEET = TextTable("s.csv", ("id", "class"), (("b", "x"), ("a", "y")))
FILE_VARIANTS = {
    "clean": CLEAN,
    "gzip": gzip.compress(CLEAN.encode()),
    "utf-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "R": CLEAN.removeprefix("gene\t"),
    "R with spaces": CLEAN.removeprefix("gene\t").replace("\t", " "),
    "quoted ids": '"","a","b"\n"g1",1.5,-2\n"g2",1234.25,NaN\n"g3",0,0.006',
    "decimal commas": CLEAN.replace("\t", ";").replace(".", ","),
    "quoted decimal commas": 'gene,a,b\ng1,"1,5",-2\ng2,"1.234,25",#N/A\ng3,0,"0,006"\n',
    "thousands": CLEAN.replace("1234", "1,234").replace("-2", "−2"),
    "title and empty rows": "Our values\n\n" + CLEAN.replace("\n", "\t\n\t\t\n\n"),
    "padded": CLEAN.replace("\t", " , ").replace("NA", ""),
    "infinity": CLEAN.replace("NA", "-Inf"),
    "samples in rows": "sample,g1,g2,g3,class\na,1.5,1234.25,0,1\nb,-2,null,6e-3,0\n",
    "ids last": "a,b,gene\n1.5,-2,g1\n1234.25,,g2\n0,6e-3,g3\n",
    "row numbers": ",gene,a,b\n0,g1,1.5,-2\n4,g2,1234.25,\n9,g3,0,6e-3\n",
    "calls": 'about,id,a,call,b,call\n"x, y",g1,1.5,P,-2,A\n"two\nlines",g2,1234.25,A,,A\n"x, y",g3,0,M,6e-3,P\n',
    "featureCounts": "# Program:featureCounts\nGeneid\tChr\tStart\tEnd\tStrand\tLength\ta\tb\n"
    "g1\t1\t5\t9\t+\t4\t1.5\t-2\ng2\t1;1\t6;8\t7;9\t-;-\t2\t1234.25\tNA\ng3\tX\t1\t8\t+\t7\t0\t6e-3\n",
    "GCT 1.2": "#1.2\n3\t2\nName\tDescription\ta\tb\ng1\t1\t1.5\t-2\ng2\t2\t1234.25\t\ng3\tna\t0\t6e-3\n",
    "GCT 1.3": "#1.3\n3\t2\t0\t1\nid\ta\tb\nclass\tx\ty\n" + CLEAN.partition("\n")[2],
}


@pytest.fixture(params=[32, 2**20])
def _any_block_size(request, monkeypatch):
    monkeypatch.setattr(table, "MAX_BLOCK_CELLS", request.param)
    monkeypatch.setattr(delimited, "_FIRST_CHUNK_CHARACTERS", request.param)
    monkeypatch.setattr(delimited, "CHUNK_CHARACTERS", 20 * request.param)
    monkeypatch.setattr(delimited, "PREVIEW_ROW_COUNT", 8)


def read_all_values(matrix):
    return np.column_stack([matrix.values.read(sample_index) for sample_index in range(len(matrix.samples))])


def assert_expected_matrix(matrix):
    assert (matrix.get_feature_ids(), matrix.samples) == (GENES, SAMPLES)
    np.testing.assert_array_equal(read_all_values(matrix), VALUES)


@pytest.mark.parametrize("variant", FILE_VARIANTS)
@pytest.mark.usefixtures("_any_block_size")
def test_file_variants_give_equal_matrix(save, variant):
    path = save(FILE_VARIANTS[variant])
    assert_expected_matrix(open_matrix(path))
    assert_expected_matrix(open_matrix(path, sheet=SHEET))
    assert_expected_matrix(open_matrix(path, features=["g3", "g9"]))


@pytest.mark.parametrize("separator", ["\t", ","])
@pytest.mark.parametrize("samples_are_rows", [False, True])
@pytest.mark.usefixtures("_any_block_size")
def test_floats_round_trip_exactly(save, separator, samples_are_rows):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(300, 20)) * 10.0 ** rng.integers(-300, 300, (300, 20))
    ids = [f'g,"{i}"' if i % 7 == 0 else f"g,{i}" if i % 2 else f"g{i}" for i in range(300)]
    frame = pd.DataFrame(values, index=ids, columns=[f"s{i}" for i in range(20)])
    matrix = open_matrix(save((frame.T if samples_are_rows else frame).to_csv(sep=separator)), features=ids)
    assert matrix.get_feature_ids() == tuple(ids)
    np.testing.assert_array_equal(read_all_values(matrix), values)


@given(st.floats(allow_nan=False, allow_infinity=False), st.sampled_from(".,"))
def test_parse_cells_rounds_correctly(value, mark):
    text = f"{value:.22e}"
    [parsed_value], [is_invalid] = NumberParser("t").parse_cells([text.replace(".", mark)])
    assert (parsed_value, is_invalid) == (float(text), False)


@pytest.mark.usefixtures("_any_block_size")
def test_data_frame_workbook_json_and_parquet(tmp_path):
    assert_expected_matrix(open_matrix(FRAME))
    assert_expected_matrix(open_matrix(FRAME.T.assign(kind=["x", "y"]), sheet=SHEET))
    assert_expected_matrix(open_matrix(FRAME.astype({"a": object, "b": "Float64"})))
    named = FRAME.rename_axis("gene").reset_index()
    assert_expected_matrix(open_matrix(named))
    named.to_excel(tmp_path / "a.xlsx", index=False)
    named.to_json(tmp_path / "a.json", orient="records")
    # As pandas writes it: the index last, and named in the metadata.
    pl.DataFrame({"a": VALUES[:, 0], "b": VALUES[:, 1], "__index_level_0__": GENES}).write_parquet(
        tmp_path / "a[1].parquet", metadata={"pandas": '{"index_columns": ["__index_level_0__"]}'}
    )
    for name in ("a.xlsx", "a.json", "a[1].parquet"):
        assert_expected_matrix(open_matrix(tmp_path / name))


@pytest.mark.parametrize("array_type", [np.array, scipy.sparse.csr_matrix, scipy.sparse.csc_matrix])
@pytest.mark.usefixtures("_any_block_size")
def test_anndata_in_memory_and_on_disk(tmp_path, array_type):
    anndata = pytest.importorskip("anndata")
    obs = pd.DataFrame({"class": ["x", "y"]}, index=SAMPLES)
    data = anndata.AnnData(array_type(VALUES.T), obs, pd.DataFrame({"symbol": ["A", "B", "B"]}, index=GENES))
    type(data)(obs=data.obs, var=data.var, layers={"counts": data.X, "tpm": data.X}).write_h5ad(tmp_path / "b.h5ad")
    with pytest.raises(FormatError, match='layers "counts", "tpm"'):
        ss.open_study(tmp_path / "b.h5ad")
    data.write_h5ad(tmp_path / "a.h5ad")
    for source in (data, tmp_path / "a.h5ad"):
        matrix = open_matrix(source)
        assert_expected_matrix(matrix)
        assert matrix.get_feature_ids({"B"}) == ("A", "B", "B")
        assert join_sheet(matrix.annotations, matrix.samples).get_column("class") == ("x", "y")


@pytest.mark.parametrize("name", ["HiSeqV2", "values.CEL", "values.xls", "values.json", "values.parquet"])
def test_format_detection_ignores_file_name(save, name):
    assert ss.open_study(save(CLEAN, name)).samples == SAMPLES


def test_series_matrix_annotations(save, series):
    matrix = open_matrix(save(series))
    assert matrix.get_feature_ids() == ("7001", "b_at")
    assert matrix.samples == matrix.annotations.get_column(0)
    np.testing.assert_array_equal(read_all_values(matrix), [[1.5, 2, np.nan], [4, 5.25, np.nan]])
    with pytest.raises(FormatError, match="table_end"):
        open_matrix(save(series.removesuffix("!series_matrix_table_end\n")))
    with pytest.raises(FormatError, match="holds no values"):
        open_matrix(save(series[: series.index("7001")] + "!series_matrix_table_end\n"))


def test_id_column_selection(save, caplog):
    caplog.set_level("DEBUG", "samescale")
    path = save("symbol,probe,entrez,a\nA,p1,007,1\nA,p2,8,2\n,p3,9,3\n")
    matrix = open_matrix(path)
    assert (matrix.samples, matrix.get_feature_ids()) == (("a",), ("p1", "p2", "p3"))
    assert '"symbol", "entrez"' in caplog.text
    assert matrix.get_feature_ids({"A"}) == ("A", "A", "")
    assert open_matrix(path, id_column="Entrez").get_feature_ids({"A"}) == ("007", "8", "9")


@pytest.mark.parametrize("id_column_name", ["", "LocusLink"])
def test_numeric_ids_are_not_a_sample(save, id_column_name):
    matrix = open_matrix(save(f"{id_column_name},1,2,3\n07,5,6,7\n2,7,8,9\n30,1,1,1\n"))
    assert (matrix.get_feature_ids(), matrix.samples) == (("07", "2", "30"), ("1", "2", "3"))


@pytest.mark.parametrize("header", ["gene\tsample", "sample"])
def test_one_column(save, header):
    matrix = open_matrix(save(header + "\ng1\t1.5\ng2\t2.5\n"), features=["g2"])
    assert (matrix.samples, read_all_values(matrix).tolist()) == (("sample",), [[1.5], [2.5]])


def test_text_columns_become_annotations(save):
    matrix = open_matrix(save(",g1,g2,kind\n1,1.5,2,x\n2,3,4,x\n"), features=["g1"])
    assert join_sheet(matrix.annotations, matrix.samples).columns == {"sample": ("1", "2"), "kind": ("x", "x")}


@pytest.mark.parametrize("row", ["__no_feature", "_empty", "not_aligned", "N_unmapped", "Total", "class"])
@pytest.mark.usefixtures("_any_block_size")
def test_non_feature_rows_are_skipped(save, row, caplog):
    caplog.set_level("DEBUG", "samescale")
    assert_expected_matrix(open_matrix(save(CLEAN.replace("g2", f"{row}\t0\t1\ng2"))))
    assert row in caplog.text


THIRTY_ROW_TABLE = "gene,a,b\n" + "".join(f"g{i},{i}.5,2\n" for i in range(30))


@pytest.mark.parametrize(
    ("content", "options", "expected_message"),
    [
        (THIRTY_ROW_TABLE + "h,oops,oops\n", {}, '"oops" in column "a".*"h"'),
        (THIRTY_ROW_TABLE + "h,1", {}, "truncated"),
        (THIRTY_ROW_TABLE + "h,1,5,2\n", {}, "decimal commas"),
        ("gene\ta\ng1\t1,234\ng2\t12\n", {}, "1,234, where the mark"),
        ("gene;a;b;c;d\ng1;1.234;5;7;9\ng2;12;2.000;11.500;3\n", {}, "1.234, where the mark"),
        ("gene,a,a\ng1,1,2\n", {}, "several samples named a"),
        ("gene,a,\ng1,1,2\n", {}, "has no name"),
        ("##, Gene, a, b\n1, g1, 8.3, 8.4, , g1\n2, g2, 9.1, 9.2, , g2\n", {}, "6 cells, but the header has 4"),
        ("ID,logFC,AveExpr,t,P.Value,adj.P.Val,B\ng1,1,8,2,0.1,0.2,-5\n", {}, "table of test results"),
        ("ID,adj.P.Val,P.Value,t,B,logFC,Gene.ID\n1_at,0.2,0.1,2,-5,1,7157\n", {}, "table of test results"),
        (",baseMean,log2FoldChange,lfcSE,stat,pvalue,padj\ng1,1,8,2,3,0.2,0.5\n", {}, "table of test results"),
        ("x,y,z\ng1,a,1\ng2,a,2\ng1,b,3\ng2,b,4\n", {}, "long table"),
        ("g1\t5\t1\ng2\t6\t2\ng3\t0\t3\n", {}, "no header"),
        ("a,b\n1.5,2\n2.5,3\n", {}, "no column of ids"),
        ("x,p,q,r\nu,1,2,3\n", {}, "`samples`"),
        (CLEAN, {"features": ["TP53"]}, "TP53.*a, b.*g1, g2"),
        ("gene,p,q\ng1,1,2\n", {"sheet": SHEET}, "b, x.*p, q.*g1"),
        (CLEAN, {"id_column": "probe"}, 'no single column "probe"'),
        (FILE_VARIANTS["GCT 1.2"].replace("3\t2\n", "4\t2\n"), {}, "3 rows, but its second line says 4"),
        (FILE_VARIANTS["GCT 1.2"].replace("3\t2\n", "3\t3\n"), {}, "2 samples, but its second line says 3"),
    ],
)
@pytest.mark.usefixtures("_any_block_size")
def test_invalid_matrix_raises_and_removes_scratch_files(save, tmp_path, content, options, expected_message):
    with pytest.raises(SamescaleError, match=expected_message):
        open_matrix(save(content), scratch=tmp_path / "scratch", **options)
    assert not list((tmp_path / "scratch").iterdir())


@pytest.mark.parametrize(
    ("content", "sheet", "expected_message"),
    [
        (THIRTY_ROW_TABLE + "h,1,oops\n", None, '"oops" in column "b".*"h"'),
        (THIRTY_ROW_TABLE + 'h,1,"2,5"\n', None, '"2,5" in column "b"'),
        (THIRTY_ROW_TABLE + 'h,1,"2,500"\n', None, '"2,500" in column "b"'),
        ("gene,a,b\ng1,1,failed\ng2,1,failed\n", None, '"failed" in column "b"'),
        ("gene,a,b\ng1,1,2 mg\n", SHEET, '"2 mg" in column "b"'),
        ("sample,g1,g2\na,1,2\nb,3,oops\n", SHEET, '"oops" in column "g2".*"b"'),
    ],
)
@pytest.mark.usefixtures("_any_block_size")
def test_invalid_cell_affects_only_its_sample(save, content, sheet, expected_message):
    matrix = open_matrix(save(content), sheet=sheet)
    assert (matrix.samples, list(matrix.parse_errors)) == (SAMPLES, ["b"])
    assert re.search(expected_message, matrix.parse_errors["b"])


def test_row_limit(save, monkeypatch):
    monkeypatch.setattr(table, "MAX_ROWS", 10)
    with pytest.raises(FormatError, match="more than 10 rows"):
        open_matrix(save(THIRTY_ROW_TABLE))


@pytest.mark.parametrize(
    ("name", "sheet", "shape"),
    [
        ("golub_train.csv.gz", "golub_samples.csv", (7129, 38)),
        ("golub_test.csv.gz", "golub_samples.csv", (7129, 34)),
        ("khan_train.tsv.gz", "khan_samples.tsv", (2308, 63)),
        ("beer.tsv.gz", "beer_samples.tsv", (7129, 86)),
        ("GSE55235_series_matrix.txt.gz", "GSE55235_series_matrix.txt.gz", (22283, 30)),
    ],
)
def test_real_matrices(shared, name, sheet, shape):
    table = read_sheet(shared / "data/matrices" / sheet)
    matrix = open_matrix(shared / "data/matrices" / name, sheet=table)
    assert matrix.values.shape == shape[::-1]
    assert len(set(matrix.get_feature_ids())) == shape[0]
    assert join_sheet(table, matrix.samples).samples == matrix.samples


def test_headerless_counts_use_file_name(tmp_path):
    (tmp_path / "P7.txt").write_text("g1\t5\ng2\t6\ng3\t0\n__no_feature\t9\n")
    matrix = open_matrix(tmp_path / "P7.txt")
    assert (matrix.samples, matrix.get_feature_ids()) == (("P7",), GENES)
    assert read_all_values(matrix).ravel().tolist() == [5, 6, 0]


@pytest.mark.parametrize("late_cell", ["NA", "0.5", "-7", "1e3", str(2**24 + 1), str(2**31), str(2**32 + 5)])
@pytest.mark.usefixtures("_any_block_size")
def test_integer_parsing_falls_back_to_floats(save, late_cell):
    cells = ["3"] * 150 + [late_cell] + ["4"] * 150
    path = save("gene\ta\tb\n" + "".join(f"g{row}\t{row}\t{cell}\n" for row, cell in enumerate(cells)))
    expected = [[row, float(cell.replace("NA", "nan"))] for row, cell in enumerate(cells)]
    np.testing.assert_array_equal(read_all_values(open_matrix(path)), expected)
