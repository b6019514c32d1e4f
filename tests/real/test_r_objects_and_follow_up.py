"""Public Bioconductor objects equal what R reads, and public survival cohorts can be pooled."""

import io
import subprocess

import numpy as np
import pandas as pd
import pytest

import samescale as ss
from samescale.runtime.metadata.follow_up import check_cohort_follow_up
from samescale.runtime.metadata.join import join_sheet
from samescale.runtime.metadata.sheet import read_sheet


@pytest.mark.parametrize(
    ("name", "expression"),
    [
        ("delivered/dds.rds", "readRDS(path)"),
        ("delivered/TB_indian.rda", "get(load(path))"),
        ("failing/deseq-dataset-rds/dds.rds", "readRDS(path)"),
    ],
)
def test_summarized_experiment_matches_r(shared, rscript, name, expression):
    path = shared / "data" / name
    script = f"path <- commandArgs(TRUE); x <- {expression}; write.csv(SummarizedExperiment::assay(x))"
    result = subprocess.run([rscript, "-e", script, path], capture_output=True, text=True)
    if "there is no package" in result.stderr or "unable to find required package" in result.stderr:
        pytest.skip("R lacks the object's package")
    expected, study = pd.read_csv(io.StringIO(result.stdout), index_col=0), ss.open_study(path)
    design = study.source.find_design(study.samples, None, mismatches=False)
    assert (design.features, study.sheet.samples) == (tuple(expected.index), tuple(expected.columns))
    np.testing.assert_array_equal([read().values for read in study.create_readers(design)], expected.T)


def test_integer_row_names_match_r(shared, rscript):
    path = shared / "data/failing/r-integer-row-names/counts.rds"
    text = subprocess.check_output([rscript, "-e", "write.csv(readRDS(commandArgs(TRUE)))", path], text=True)
    actual, expected = ss.preprocess(path, method="none").to_pandas(), pd.read_csv(io.StringIO(text), index_col=0)
    assert (actual.shape, list(actual.index)) == ((2000, 8), list(expected.index.astype(str)))
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("task", ["breast_os_survival", "glioma_survival", "lung_survival"])
def test_survival_cohorts_are_pooled_with_or_without_time_unit(shared, task):
    tables = {path.name: read_sheet(path) for path in (shared / "data/cohorts" / task).glob("*.samples.tsv")}
    sheets = {name: join_sheet(table, table.get_column(0)) for name, table in tables.items()}
    assert check_cohort_follow_up(sheets, "time", "event", None, "months")
    assert not check_cohort_follow_up(sheets, "time", "event", None, None)
