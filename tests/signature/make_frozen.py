"""Writes the frozen files of the current format: `python tests/signature/make_frozen.py`.

It replaces the directory of the version that the code writes, so it must not be run after that version's release.
"""

import gzip
import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

sys.path.insert(0, str(Path(__file__).parents[1]))

from studies import make_matrix, open_study_directory, write_study
from tissues import BLOOD, COLON, simulate_lineages

import samescale as ss
from samescale.dataset.simulation import Simulator
from samescale.runtime.io.container import MAJOR_VERSION, MINOR_VERSION

SIMULATOR = Simulator(probeset_count=60, probes_per_probeset=6, marker_count=8, effect_size=1.5)
WEIGHTS = {"g0": 1, "g1": 0.5, "g10": -1, "g11": -0.5}


def make_counts(sizes, first=0):
    frame, sheet = make_matrix(sizes, features=120, first=first)
    return frame.round(), sheet


def center_log_values(frame):
    return np.log2(frame).sub(np.log2(make_counts((10, 10))[0]).mean(axis=1), axis=0)


def make_log_ratios(frame):
    """Log ratios, in which genes move together in two modules."""
    module_effects = np.random.default_rng(len(frame.columns)).normal(size=(2, len(frame.columns))).repeat(60, 0)
    return center_log_values(frame) + module_effects


def make_marker_panel(frame):
    """Log ratios of only the markers, so that the classes have no profile in common."""
    return center_log_values(frame).iloc[:20]


def make_tissue(platform, sizes, seed, lineages=COLON):
    """A table with lineage markers, and with about the fewest genes that a transfer takes."""
    table, sheet = simulate_lineages(platform, lineages, sizes, seed)
    return table.drop(table.index[180:600]), sheet


def generate_panel_signatures():
    """Yield each signature's name, the signature, and the name of its input."""
    frame, sheet = make_counts((10, 10))
    study, logs = ss.open_study(frame, sheet), ss.open_study(np.log2(frame), sheet, units="log")
    symbols = pd.DataFrame({"id": frame.index, "symbol": frame.index.str.replace("g", "ABC")})
    symbols["Entrez Gene ID"] = np.arange(len(frame)) * 7 + 1001
    for name, options in {
        "quantile": {"method": "quantile", "annotation": symbols},
        "vsn-matrix": {"method": "vsn"},
        "counts": {"method": "counts", "priors": {"c0": 3, "c1": 1}, "min_probability": 0.6},
        "log-cpm": {"method": "log-cpm"},
        "reference": {"reference_genes": "g100,g101,g102"},
        "operating-point": {"sensitivity": 0.8, "positive": "c1"},
    }.items():
        yield name, ss.train(study, "class", **options), "counts"
    yield "centred", ss.train(ss.open_study(make_log_ratios(frame), sheet), "class", method="none"), "centred"
    ct_study = ss.open_study(38 - np.log2(frame), sheet, units="ct")
    yield "ct", ss.train(ct_study, "class", reference_genes="g100,g101,g102"), "ct"
    yield "delta-ct", ss.train(ss.open_study(38 - np.log2(frame), sheet, units="delta-ct"), "class"), "ct"
    site_frame, site_sheet = make_counts((6, 6), 300)
    site = ss.open_study(np.log2(site_frame), site_sheet, units="log")
    yield "adapted", ss.adapt(ss.train(study, "class"), site, "class", method="none"), "logs"

    weights = ss.freeze(WEIGHTS, logs, method="none", cut_offs=(-3, 1))
    yield "weights", weights, "logs"
    yield "marker-panel", ss.freeze(WEIGHTS, make_marker_panel(frame), method="none"), "markers"
    yield "withheld", ss.adapt(weights, site, method="none"), "logs"
    centroids = pd.DataFrame({"c0": np.repeat([1, -1], 10), "c1": np.repeat([-1, 1], 10)}, frame.index[:20])
    yield "correlation", ss.freeze(centroids * np.linspace(1, 2, 20)[:, None], study, mix="study"), "counts"
    yield "logistic", ss.freeze(WEIGHTS | {"(Intercept)": 1}, logs, rule_type="logistic", method="none"), "logs"
    yield "zscore", ss.freeze(WEIGHTS, study, rule_type="zscore"), "counts"
    three_class_frame, labels = make_counts((7, 7, 7))
    model = LogisticRegression(max_iter=1000).fit(np.log2(three_class_frame).T, labels["class"])
    yield "softmax", ss.freeze(model, np.log2(three_class_frame), method="none"), "logs"


def generate_transferable_signatures():
    """Yield each name and signature. All diagnose "tissue", and transfer "other-platform"."""
    table, sheet = make_tissue("array", (12, 12), 1)
    study = ss.open_study(table, sheet)
    yield "none", ss.train(study, "class", method="none")
    yield "pooled", ss.train([study, ss.open_study(*make_tissue("logs", (8, 8), 2))], "class")
    is_second_batch = np.arange(len(sheet)) % 2
    batch_effects = np.outer(np.random.default_rng(0).normal(0, 0.5, len(table)), is_second_batch)
    batches = ss.open_study(table + batch_effects, sheet.assign(run=is_second_batch))
    yield "batches", ss.train(batches, "class", batch="run")
    survival_table, survival_sheet = make_tissue("array", (30, 30), 3)
    months = np.random.default_rng(0).exponential(np.repeat([60, 10], 30))
    follow_up = survival_sheet.assign(months=months.clip(max=80), died=(months < 80).astype(int))
    yield "risk", ss.train(ss.open_study(survival_table, follow_up), time="months", event="died")

    up_genes, down_genes = table.index[0:12:2], table.index[1:12:2]
    gene_set = pd.DataFrame({"up": up_genes, "down": down_genes})
    centroids = table.iloc[:60].T.groupby(sheet["class"].to_numpy()).mean().T
    for rule_type, rule in {
        "singscore": gene_set,
        "ssgsea": gene_set,
        "pairs": pd.DataFrame({"gene 1": table.index[0:40:2], "gene 2": table.index[1:40:2]}),
        "uncentred-centroids": centroids,
    }.items():
        yield rule_type, ss.freeze(rule, study, rule_type=rule_type, method="none")


def write_inputs(output_directory):
    (output_directory / "array.CEL.gz").write_bytes(
        gzip.compress(SIMULATOR.build_cel(SIMULATOR.simulate_intensities(99, 1)), mtime=0)
    )
    counts = make_counts((3, 2), 50)[0]
    counts.iloc[3, 1] = np.nan  # A missing value, an out-of-range value and a row offset.
    counts.iloc[0, 2] *= 400
    counts.iloc[:, 3] = np.roll(counts.iloc[:, 3], 1)
    tables = {"counts": counts, "logs": np.log2(counts), "ct": 38 - np.log2(counts), "centred": make_log_ratios(counts)}
    tables["markers"] = make_marker_panel(counts)
    for name, platform in (("tissue", "array"), ("other-platform", "counts")):
        tables[name] = make_tissue(platform, (2, 2), 50)[0].join(make_tissue(platform, (1,), 51, BLOOD)[0])
    for name, table in tables.items():
        table.round(4).to_csv(output_directory / f"{name}.tsv", sep="\t", lineterminator="\n")


def main():
    output_directory = Path(__file__).parent / "frozen" / f"{MAJOR_VERSION}.{MINOR_VERSION}"
    shutil.rmtree(output_directory, ignore_errors=True)
    output_directory.mkdir()
    write_inputs(output_directory)
    expected = {}

    def diagnose_file(signature, file_name, transfer=False):
        rows = signature.diagnose(output_directory / file_name, transfer=transfer).rows()
        text_keys = "note", "signature_warning"  # Their wording may change.
        return {
            "input": file_name,
            "diagnoses": [{key: row[key] for key in row if key not in text_keys} for row in rows],
        }

    def save_signature(name, signature, file_name):
        signature.save(output_directory / f"{name}.signature")
        return expected.setdefault(f"{name}.signature", diagnose_file(signature, file_name))

    with tempfile.TemporaryDirectory() as scratch_directory:
        arrays = open_study_directory(write_study(Path(scratch_directory), {"healthy": 6, "tumour": 6}, SIMULATOR))
        for method in ("rma", "vsn", "mas5"):
            save_signature(method, ss.train(arrays, "class", method=method), "array.CEL.gz")
        ss.preprocess(arrays).scale.save(output_directory / "rma.scale")
    ss.preprocess(output_directory / "array.CEL.gz", scale=output_directory / "rma.scale").save(
        output_directory / "array.tsv"
    )
    for name, signature, input_name in generate_panel_signatures():
        save_signature(name, signature, f"{input_name}.tsv")
    for name, signature in generate_transferable_signatures():
        save_signature(name, signature, "tissue.tsv")["transfer"] = diagnose_file(signature, "other-platform.tsv", True)
    (output_directory / "expected.json").write_text(json.dumps(expected, indent=1) + "\n", newline="\n")


if __name__ == "__main__":
    main()
