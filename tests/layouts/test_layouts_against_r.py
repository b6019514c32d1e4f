"""R reads the same generated files with its own readers."""

import subprocess
from dataclasses import replace

import layout_writers as write
import numpy as np
import pandas as pd
import pytest
from layout_writers import get_probeset_cells, write_files

import samescale as ss
from samescale.dataset.simulation import Simulator, serialize_text_cdf
from samescale.layouts.formats import read_layout

MISSING_PACKAGE_EXIT_CODE = 77

OLIGO_SCRIPT = """
raw <- sapply(list.files(pattern = "CEL$"), function(f) affyio::read.celfile(f)$INTENSITY$MEAN)
rma <- function(rows, file) {
  rows <- rows[order(rows$name), ]
  values <- oligo::basicRMA(raw[rows$cell, ], as.character(rows$name), verbose = FALSE)
  write.csv(format(values, digits = 15), file, quote = FALSE)
}
db <- DBI::dbConnect(RSQLite::SQLite(), "pd.sqlite")
rma(DBI::dbGetQuery(db, "SELECT fid AS cell, meta_fsetid AS name
                         FROM pmfeature INNER JOIN core_mps USING (fsetid)"), "pd.csv")

pgf <- affxparser::readPgf("core/toy.pgf")
clf <- read.delim("core/toy.clf", comment.char = "#", header = FALSE, col.names = c("id", "x", "y"))
clf <- clf[match(pgf$probeId, clf$id), ]
first <- pgf$atomStartProbe[pgf$probesetStartAtom]
probes <- data.frame(name = pgf$probesetId[findInterval(seq_along(pgf$probeId), first)],
                     cell = clf$x + 110 * clf$y + 1)[startsWith(pgf$probeType, "pm"), ]
rma(probes, "probesets.csv")

mps <- read.delim("core/toy.core.mps", comment.char = "#", colClasses = "character")
lists <- strsplit(mps$probeset_list, " ")
groups <- data.frame(group = rep(mps$probeset_id, lengths(lists)), name = as.integer(unlist(lists)))
rma(with(merge(groups, probes), data.frame(name = group, cell)), "core.csv")
"""

MAKECDFENV_SCRIPT = """
toycdf <- makecdfenv::make.cdf.env("toy.cdf", verbose = FALSE)
toydim <- list2env(list(NROW = 20, NCOL = 20))
save(toycdf, toydim, file = "toycdf.rda", compress = "xz")
"""


def run_r(rscript, directory, packages, script):
    checks = [
        f'if (!nzchar(system.file(package = "{p}"))) quit(status = {MISSING_PACKAGE_EXIT_CODE})' for p in packages
    ]
    (directory / "script.R").write_text("\n".join([*checks, script]))
    process = subprocess.run([rscript, "script.R"], cwd=directory, capture_output=True, text=True)
    if process.returncode == MISSING_PACKAGE_EXIT_CODE:
        pytest.skip(f"needs the R packages {', '.join(packages)}")
    assert process.returncode == 0, process.stderr


@pytest.fixture(scope="module")
def study(tmp_path_factory, rscript):
    """A non-square chip whose clusters overlap and leave some probesets out, with oligo's results."""
    directory = tmp_path_factory.mktemp("oligo")
    simulator = Simulator("Toy-1", probeset_count=900, probes_per_probeset=4, shape=(110, 70), effect_size=0.5)
    chip = simulator.layout
    chip = replace(chip, probesets=tuple(name.removesuffix("_at") for name in chip.probesets))
    groups = {str(8000 + n): chip.probesets[2 * n : 2 * n + 1 + n % 3] for n in range(400)}
    ids = np.random.default_rng(0).permutation(110 * 70) + 1
    library = {"toy.pgf": write.build_pgf(chip, ids), "toy.clf": write.build_clf(chip, ids)}
    write_files(directory / "probesets", library)
    write_files(directory / "core", library | {"toy.core.mps": write.build_mps(groups)})
    write_files(
        directory, {"pd": write.build_pd_package(chip, groups), "pd.sqlite": write.build_pd_database(chip, groups)}
    )
    write_files(directory, simulator.build_study_files({"a": 3, "b": 2}))
    run_r(rscript, directory, ["oligo", "affxparser", "affyio", "RSQLite"], OLIGO_SCRIPT)
    return directory


@pytest.mark.parametrize("layout_name", ["probesets", "core", "pd"])
@pytest.mark.slow
def test_rma_matches_oligo(study, layout_name):
    expected = pd.read_csv(study / f"{layout_name}.csv", index_col=0)
    expected = expected.rename(index=str, columns=lambda name: name.removesuffix(".CEL"))
    actual = ss.preprocess(ss.open_study(study, chip=study / layout_name)).to_pandas()
    assert actual.shape == expected.shape == (900 if layout_name == "probesets" else 400, 5)
    assert np.abs(actual.loc[expected.index, expected.columns].to_numpy() - expected.to_numpy()).max() < 1e-6


@pytest.mark.parametrize("mismatches", [True, False])
def test_written_cdf_round_trips_through_makecdfenv(tmp_path, rscript, mismatches):
    # makecdfenv supports neither shared cells nor a non-square chip.
    layout = Simulator(probeset_count=12, probes_per_probeset=5, shape=(20, 20), has_mismatches=mismatches).layout
    write_files(tmp_path, {"toy.cdf": serialize_text_cdf(layout)})
    run_r(rscript, tmp_path, ["makecdfenv"], MAKECDFENV_SCRIPT)
    assert get_probeset_cells(read_layout(tmp_path / "toycdf.rda", (20, 20))) == get_probeset_cells(layout)
