"""R writes each object, from one matrix and one sheet."""

import gzip
import subprocess

import numpy as np
import pytest

import samescale as ss
from samescale.errors import FormatError, SamescaleError

SETUP = """
m <- matrix(c(10L, 20L, 30L, 40L, NA, 60L), 3, dimnames = list(c("7157", "60", "2597"), c("a", "b")))
sheet <- data.frame(class = factor(c("y", "x")), age = c(61L, NA), row.names = c("a", "b"))
frame <- data.frame(m, row.names = as.integer(rownames(m)))
unnamed <- `rownames<-`(m, NULL)
"""


@pytest.fixture
def save_objects(rscript, tmp_path):
    def save(*expressions, package="base"):
        script = f'if (!suppressMessages(require("{package}"))) quit(status = 9)\n{SETUP}'
        script += "".join(f'saveRDS({expression}, "{i}.rds")\n' for i, expression in enumerate(expressions))
        result = subprocess.run([rscript, "-"], input=script, text=True, cwd=tmp_path, capture_output=True)
        if result.returncode == 9:
            pytest.skip(f"R lacks {package}")
        assert not result.returncode, result.stderr
        return [tmp_path / f"{i}.rds" for i in range(len(expressions))]

    return save


def assert_expected_study(path, *, has_sheet=True):
    study = ss.open_study(path)
    design = study.source.find_design(study.samples, None, mismatches=False)
    assert (design.features, study.samples) == (("7157", "60", "2597"), ("a", "b")), path
    values = [read().values for read in study.create_readers(design)]
    np.testing.assert_array_equal(values, [[10, 20, 30], [40, np.nan, 60]])
    if has_sheet:
        assert (study.sheet.get_column("class"), study.sheet.get_column("age")) == (("y", "x"), ("61", ""))
    return study


def test_only_row_numbers_are_dropped_from_data_frames(save_objects):
    for path in save_objects(
        "frame",
        "data.frame(gene = c('1', rownames(m)), rbind(0L, unnamed))[-1, ]",
        "data.frame(entrez_id = as.integer(c(1, rownames(m))), rbind(0L, unnamed))[-1, ]",
    ):
        assert_expected_study(path, has_sheet=False)


def test_closures_and_raw_vectors_beside_table_are_ignored(save_objects):
    closure = "compiler::cmpfun((function(unused) function(x) x + unused)(stop()))"
    environments = ".BaseNamespaceEnv, as.environment('package:stats')"
    nested_bytecode = "compiler::cmpfun(as.function(list(call('c', list(compiler::compile(quote(1 + x)))))))"
    [path] = save_objects(f"list({closure}, {nested_bytecode}, {environments}, c(k = as.raw(1)), m, sheet)")
    assert_expected_study(path)


@pytest.mark.slow
def test_summarized_experiment(save_objects):
    ranges = "setNames(GRanges('1', IRanges(1:3, width = 1)), rownames(m))"
    *paths, without_counts, without_ids = save_objects(
        "SummarizedExperiment(list(tpm = m / 7, raw_counts = m), colData = DataFrame(sheet, x = I(list(1:2, 3))))",
        f"SummarizedExperiment(unname(m), rowRanges = {ranges}, colData = sheet)",
        f"SummarizedExperiment(unname(m), rowRanges = as({ranges}, 'GRangesList'), colData = sheet)",
        "SummarizedExperiment(unnamed, rowData = DataFrame(length = 3:1, gene_id = rownames(m)), colData = sheet)",
        "SummarizedExperiment(list(Matrix::Matrix(m, sparse = TRUE)), colData = sheet)",
        "SummarizedExperiment(list(frame), colData = sheet)",
        "SummarizedExperiment(list(vst = m, tpm = m / 7), colData = sheet)",
        "SummarizedExperiment(unnamed)",
        package="SummarizedExperiment",
    )
    assert not any(assert_expected_study(path).remarks for path in paths)
    assert 'reading "vst", and not "tpm"' in assert_expected_study(without_counts).remarks[0]
    with pytest.raises(FormatError, match="no feature ids"):
        ss.open_study(without_ids)


def test_dge_list(save_objects):
    build = (
        "{{x <- DGEList(replace({0}, 5, 0L), samples = sheet, {1}); x$counts[5] <- NA; x$offset <- m / 2; x}}".format
    )
    expressions = (
        build("m", "genes = data.frame(Length = 1:3)"),
        build("unnamed", "genes = data.frame(GeneID = rownames(m))"),
    )
    for path in save_objects(
        *expressions, "new('EList', list(E = m, weights = m / 2, targets = sheet))", package="edgeR"
    ):
        assert_expected_study(path)


def test_corrupt_r_data_raises_own_errors(save_objects):
    [path] = save_objects("list(m, sheet)")
    data, rng, error_count = gzip.decompress(path.read_bytes()), np.random.default_rng(0), 0
    for index in rng.integers(0, len(data), 150):
        path.write_bytes(data[:index] + rng.bytes(1) + data[index + 1 :] * int(rng.integers(2)))
        try:
            ss.open_study(path)
        except SamescaleError:
            error_count += 1
    assert error_count > 50
