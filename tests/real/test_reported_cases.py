"""The command in each README of `cases/` and `failing/` gives its expected result."""

import io
import shlex
import shutil

import numpy as np
import pandas as pd
import pytest
from studies import run_cli

import samescale as ss


def read_tsv(path, **options):
    return pd.read_csv(path, **{"sep": "\t", "index_col": 0, **options})


def average_wells(wells, sample="Sample Name", target="Target Name", value="CT"):
    wells = wells[(wells.get("Task", "UNKNOWN") == "UNKNOWN") & ~wells.get("Omit", pd.Series(False, wells.index))]
    values = pd.to_numeric(wells[value], errors="coerce").replace(999, 40)
    return (
        values.groupby([wells[target], wells[sample]]).agg(lambda replicates: replicates.mean(skipna=False)).unstack()
    )


def read_csv_wells():
    return average_wells(pd.read_csv("results.csv"))


def read_nanostring_table(index_column):
    table = pd.read_csv("raw.csv", skiprows=4, index_col=index_column)
    return table[table["Code Class"].isin(["Endogenous", "Housekeeping"])].iloc[:, 2:]


EXPECTED_TABLES = {
    "cases/expression-console": lambda: read_tsv("ec.txt").filter(like="Signal"),
    "cases/firehose-two-headers": lambda: read_tsv("rsem.txt", skiprows=[1]),
    "cases/gct-size-lines-absent": lambda: read_tsv("study.gct").iloc[:, 1:],
    "cases/gsm-table-end": lambda: read_tsv("GSM1.txt", skiprows=5)[["VALUE"]][:-1],
    "cases/htseq-double-warning": lambda: read_tsv("P1.tsv").filter(regex="^[^_]", axis=0),
    "cases/nanostring-collector": lambda: read_nanostring_table("Name"),
    "cases/pcl": lambda: read_tsv("m.txt").iloc[1:, 2:],
    "failing/cufflinks-tracking": lambda: read_tsv("genes.fpkm_tracking")[["FPKM"]],
    "failing/diann-run-paths": lambda: read_tsv("report.pg_matrix.tsv").iloc[:, 1:],
    "failing/featurecounts-exon-rows": lambda: read_tsv("counts.txt", skiprows=1).iloc[:, 5:].groupby("Geneid").sum(),
    "failing/fluidigm-table": lambda: average_wells(pd.read_csv("chip.csv", skiprows=5), "Name", "Name.1", "Value"),
    "failing/fragpipe-combined-protein": lambda: read_tsv("combined_protein.tsv").filter(like="Intensity"),
    "failing/nanostring-reordered-columns": lambda: read_nanostring_table("Name"),
    "failing/olink-long": lambda: pd.read_csv("npx.csv", sep=";").pivot(index="OlinkID", columns="SampleID")["NPX"],
    "failing/olink-wide": lambda: read_tsv("npx.csv", sep=";", skiprows=5).iloc[1:7, :-1].T,
    "failing/qpcr-control-wells": read_csv_wells,
    "failing/qpcr-failed-replicate": read_csv_wells,
    "failing/qpcr-omitted-wells": read_csv_wells,
    "failing/quantstudio-sections": lambda: average_wells(read_tsv("run.txt", skiprows=394)),
    "failing/quantstudio-workbook": lambda: average_wells(read_results_worksheet("run.xlsx")),
    "failing/stringtie-abundance": lambda: read_tsv("P1.gene_abund.tab")[["TPM"]],
    "failing/tmt-integrator-abundance": lambda: read_tsv("abundance_gene_MD.tsv").iloc[:, 4:],
}
EXPECTED_SHAPES = {
    "cases/cel-tar-gz": (30, 6),
    "cases/gds-soft": (40, 6),
    "cases/illumina-beadstudio": (40, 6),
    "cases/nanostring-rcc": (8, 1),
    "cases/nested-cel-partial": (30, 6),
    "cases/r-data-file": (10, 6),
    "cases/xena-sample-heading": (40, 6),
}
EXPECTED_ERRORS = {
    "cases/all-zero-matrix": "Every value is 0",
    "cases/first-row-taken-as-header": "has 8 cells, but the header has 5",
    "cases/limma-table": "table of test results",
    "cases/vsn-zeros-for-missing": "Such zeros mean missing",
    "failing/survival-two-time-columns": "days_to_last_follow_up",
}
# The counts of samples and of features of the signature that is trained.
EXPECTED_STUDY_SIZES = {
    "cases/cbioportal-header": (6, 40),
    "cases/class-row-in-matrix": (6, 36),
    "cases/class-row-under-header": (6, 40),
    "cases/gct-cls": (6, 40),
    "cases/htseq-old-summary-rows": (6, 40),
    "cases/illumina-beadstudio-sheet": (6, 40),
    "cases/maxquant-protein-groups": (6, 40),
    "cases/per-sample-count-files": (6, 40),
    "cases/tcga-patient-barcodes": (6, 40),
    "cases/xena-no-extension": (6, 40),
    "cases/gaps-drop-features": (12, 60),
    "failing/sheet-row-per-treatment": (40, 30),
}
CASES_CALLED_B = (
    "ensembl-versions",
    "gdc-star-counts",
    "htseq-extra-attribute",
    "kallisto-abundance",
    "salmon-quant-sf",
    "star-reads-per-gene",
)


def read_results_worksheet(path):
    cells = pd.read_excel(path, sheet_name="Results", header=None, engine="calamine")
    header_index = cells.index[cells[0] == "Well"][0]
    wells = cells[header_index + 1 :].set_axis(cells.iloc[header_index], axis=1)
    return wells.assign(Omit=wells["Omit"].astype(str).str.lower() == "true")


@pytest.fixture
def run_case(shared, tmp_path, monkeypatch):
    def run_commands(name, expected_exit_code=0):
        shutil.copytree(shared / "data" / name, tmp_path / "case", copy_function=shutil.copyfile).chmod(0o755)
        monkeypatch.chdir(tmp_path / "case")
        commands = (tmp_path / "case/README").read_text().splitlines()[0].removeprefix("Command:").split("&&")
        return [run_cli(*shlex.split(line)[1:], expected_exit_code=expected_exit_code) for line in commands][-1]

    return run_commands


@pytest.mark.parametrize("name", EXPECTED_TABLES)
def test_values_match_pandas(run_case, name):
    run_case(name)
    actual, expected = read_tsv("out.tsv"), EXPECTED_TABLES[name]()
    assert sorted(actual.index) == sorted(expected.index)
    np.testing.assert_allclose(actual, expected.loc[actual.index].astype(float), rtol=1e-12)


@pytest.mark.parametrize("name", EXPECTED_SHAPES)
def test_table_has_expected_shape(run_case, name):
    run_case(name)
    assert read_tsv("out.tsv").shape == EXPECTED_SHAPES[name]


@pytest.mark.parametrize("name", EXPECTED_ERRORS)
def test_error_names_cause(run_case, name):
    assert EXPECTED_ERRORS[name] in run_case(name, 1).stderr


@pytest.mark.parametrize("name", EXPECTED_STUDY_SIZES)
def test_study_has_expected_size(run_case, name):
    run_case(name)
    scale = ss.load_scale("out.signature")
    assert (scale.n_samples, len(scale.design.features)) == EXPECTED_STUDY_SIZES[name]


@pytest.mark.parametrize("name", CASES_CALLED_B)
def test_single_sample_is_called(run_case, name):
    assert read_tsv(io.StringIO(run_case(f"cases/{name}").stdout))["call"].tolist() == ["b"]


def test_failed_replicate_is_named(run_case):
    assert "(not detected)" in run_case("failing/qpcr-failed-replicate").stderr


def test_nan_means_not_detected(run_case):
    run_case("failing/qpcr-nan-not-detected")
    assert ss.load_signature("out.signature").evidence.balanced_accuracy == 1


def test_dates_match_their_genes(run_case):
    run_case("failing/excel-date-genes")
    assert {"SEPT9", "MARCH5"} <= set(ss.load_signature("out.signature").genes)


@pytest.mark.parametrize(
    "name", ["appbio_quantstudio_example04.txt", "appbio_quantstudio_example10.xlsx", "CFX_sample.txt"]
)
def test_delivered_plate_matches_pandas(shared, name):
    """The values are the means of concordant replicates, and the result names the wells of any other."""
    path = shared / "data/delivered/qpcr" / name
    if name.endswith(".xlsx"):
        wells = read_results_worksheet(path)
    elif name.startswith("CFX"):
        wells = pd.read_csv(path).rename(columns={"Sample": "Sample Name", "Target": "Target Name", "Cq": "CT"})
        wells = wells[~wells["Content"].str.match("Std|NTC")]
        wells = wells[wells["CT"].notna() | wells.groupby(["Sample Name", "Target Name"])["CT"].transform("max").isna()]
        wells = wells.fillna({"CT": 40})
    else:
        wells = pd.read_csv(io.StringIO(path.read_text().partition("[Results]")[2]), sep="\t")
    study = ss.open_study(path)
    actual, expected = (
        ss.preprocess(study, method="none").to_pandas(),
        average_wells(wells.assign(Task=wells.get("Task", "UNKNOWN"))),
    )
    assert sorted(actual.columns) == sorted(expected.columns)
    is_equal = np.isclose(actual, expected.loc[actual.index, actual.columns], rtol=1e-12, equal_nan=True).all(0)
    assert set(actual.columns[~is_equal]) <= set(study.source.notes)


def test_fluidigm_differs_from_pandas_only_by_discordant_chambers(shared):
    path = shared / "data/delivered/qpcr/BioMark_sample.csv"
    actual, equal_count = ss.preprocess(path, method="none").to_pandas(), 0
    for (name, dilution, target), chambers in pd.read_csv(path, skiprows=11).groupby(["Name", "rConc", "Name.1"]):
        value = actual.loc[target, name if name in actual else f"{name} ({dilution:g})"]
        passed = chambers.Value[chambers.Call == "Pass"]
        if np.isclose(value, passed.mean(), rtol=1e-12):
            equal_count += 1
        elif value < 40:
            assert (passed - value).abs().max() > 1 and abs(value - passed.median()) < 0.6
        else:  # 40 or NaN: the sample is so dilute that many chambers hold no template.
            assert (chambers.Value == 999).mean() > 0.3
    assert equal_count == 22 and actual.isna().sum(axis=None) == 1
