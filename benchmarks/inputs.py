"""The benchmarks' inputs. They are simulated once and cached on disk."""

import gzip
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from samescale.dataset.simulation import Simulator
from samescale.runtime.io.atomic import write_file_atomically

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from cel_writers import convert_cel

_MARKER_COUNT = 200


@dataclass(frozen=True)
class Study:
    data: Path  # A table, or a directory with one file per sample.
    sheet: Path
    layout: Path | None = None
    label: str = "class"

    @property
    def arguments(self):
        return self.data, "--samples", self.sheet, *(("--chip", self.layout) if self.layout else ())


@dataclass(frozen=True)
class Inputs:
    root: Path
    is_tiny: bool = False  # A hundredth of the features and a fifth of the samples, for a smoke test.

    def create_arrays(self, cel_format, count):
        """Create CEL files of U133 Plus 2 size, gzipped at the default level, as GEO's files are."""
        probeset_count, side_length, count = (546, 116, max(count // 5, 10)) if self.is_tiny else (54_675, 1164, count)
        simulator = Simulator(
            "HG-Simulated",
            probeset_count=probeset_count,
            probes_per_probeset=11,
            shape=(side_length, side_length),
            marker_count=100,
            effect_size=0.4,
        )
        pool_directory, directory = (self.root / f"{cel_format.lower()}-{part}" for part in ("arrays", count))
        study = Study(directory, directory.with_suffix(".csv"), self.root / "HG-Simulated.cdf")
        if study.sheet.exists():
            return study
        pool_directory.mkdir(exist_ok=True)
        directory.mkdir(exist_ok=True)
        if not study.layout.exists():
            write_file_atomically(study.layout, simulator.build_cdf())
        for number in range(count):
            source, link = pool_directory / f"S{number:05}.CEL.gz", directory / f"S{number:05}.CEL.gz"
            if not source.exists():
                content = simulator.build_cel(simulator.simulate_intensities(number, number % 2), day=number % 5)
                write_file_atomically(source, gzip.compress(convert_cel(content, cel_format), 6, mtime=0))
            if not link.exists():
                link.hardlink_to(source)
        study.sheet.write_text("sample,class\n" + "".join(f"S{n:05},{'AB'[n % 2]}\n" for n in range(count)))
        return study

    def create_matrix(self, feature_count, sample_count, site=0):
        """Create log2 values with two classes and survival. Each `site` has its own patients and per-gene offsets."""
        feature_count, sample_count = self._get_shape(feature_count, sample_count)
        study = self._get_table_study(f"matrix-{feature_count}-{sample_count}-{site}")
        if not study.sheet.exists():
            log_values, sheet = _simulate_expression(feature_count, sample_count, site)
            _write_study(study, log_values.round(4), sheet)
        return study

    def create_counts(self, feature_count, sample_count):
        """Create overdispersed read counts, of which about a third are zero."""
        feature_count, sample_count = self._get_shape(feature_count, sample_count)
        study = self._get_table_study(f"counts-{feature_count}-{sample_count}")
        if not study.sheet.exists():
            log_values, sheet = _simulate_expression(feature_count, sample_count, 0)
            rng = np.random.default_rng(0)
            log_values += 1.2 * (log_values.mean(1, keepdims=True) - 7) - 4 + rng.normal(0, 0.4, sample_count)
            _write_study(study, rng.poisson(np.exp2(log_values)), sheet)
        return study

    def create_count_files(self, program, feature_count, sample_count):
        """Create the study of `create_counts` in the output format of `program`: salmon or htseq."""
        table = self.create_counts(feature_count, sample_count)
        directory = table.data.with_suffix(f".{program}")
        if not directory.exists():
            frame, temporary_directory = pl.read_csv(table.data, separator="\t"), directory.with_suffix(".part")
            for sample in frame.columns[1:]:
                path, content = (_format_salmon_file if program == "salmon" else _format_htseq_file)(frame, sample)
                (temporary_directory / path).parent.mkdir(parents=True, exist_ok=True)
                (temporary_directory / path).write_text(content)
            temporary_directory.rename(directory)
        return Study(directory, table.sheet)

    def create_single_sample(self, study):
        """Create a table of one new sample: the first of the counts `study`, with fresh Poisson noise."""
        path = study.data.with_suffix(".sample.tsv")
        if not path.exists():
            frame = pl.read_csv(study.data, separator="\t", columns=[0, 1])
            counts = np.random.default_rng(0).poisson(frame[:, 1].to_numpy())
            write_file_atomically(path, frame.select("gene", patient=counts).write_csv(separator="\t").encode())
        return path

    def create_gene_sets(self, set_count, feature_count):
        """Create a GMT file. Its sets have 2 to 700 genes and a median of 14, like published tuberculosis lists."""
        path, rng = self.root / f"gene-sets-{set_count}.gmt", np.random.default_rng(0)
        genes = _make_gene_ids(self._get_shape(feature_count, 0)[0])
        sizes = 2 * min(350, len(genes) // 8) ** np.linspace(0, 1, set_count) ** 1.6
        sizes = rng.permutation(sizes.round().astype(int))
        rows = ([f"set{number}", "simulated", *rng.choice(genes, size, False)] for number, size in enumerate(sizes))
        path.write_text("".join("\t".join(row) + "\n" for row in rows))
        return path

    def link_first_arrays(self, study, count):
        """Return a study of the first `count` arrays of `study`."""
        directory = self.root / f"{study.sheet.parent.name}-{count}"
        directory.mkdir(exist_ok=True)
        for path in sorted(study.data.iterdir())[:count]:
            (directory / path.name).unlink(missing_ok=True)
            (directory / path.name).symlink_to(path.resolve())
        return replace(study, data=directory)

    def create_weights(self):
        """Create a table of weights for `freeze`."""
        path, genes = self.root / "weights.csv", _make_gene_ids(50)
        pl.DataFrame({"gene": genes, "weight": np.linspace(-1, 1, len(genes))}).write_csv(path)
        return path

    def _get_shape(self, feature_count, sample_count):
        return (
            (max(feature_count // 100, 600), max(sample_count // 5, 40))
            if self.is_tiny
            else (feature_count, sample_count)
        )

    def _get_table_study(self, name):
        return Study(self.root / f"{name}.tsv", self.root / f"{name}.csv")


def get_covid_study(root):
    """Return the blood study GSE177477: 47 Clariom S arrays."""
    directory = root / "covid"
    return Study(directory / "cel", directory / "samples.csv", directory / "Clariom_S_Human.probe_tab.gz", "Group")


def write_float64_matrix(table, path):
    """Write the values of `table` as row-major float64, which R reads without parsing."""
    if not path.exists():
        write_file_atomically(path, pl.read_csv(table, separator="\t")[:, 1:].to_numpy(order="c").tobytes())
    return path


def _make_gene_ids(count):
    return [f"ENSG{number:011}" for number in range(count)]


def _simulate_expression(feature_count, sample_count, site):
    """Return log2 expression (features, samples) with five latent factors, and the sample sheet."""
    gene_rng, rng = np.random.default_rng(0), np.random.default_rng([1, site])
    classes, factors = np.arange(sample_count) % 2, rng.normal(0, 1, (5, sample_count))
    log_values = gene_rng.normal(7, 2, (feature_count, 1)) + gene_rng.normal(0, 0.15, (feature_count, 5)) @ factors
    log_values += rng.normal(0, 0.4, log_values.shape) + rng.normal(0, 0.5 if site else 0, (feature_count, 1))
    log_values[:_MARKER_COUNT] += gene_rng.normal(0, 0.3, (_MARKER_COUNT, 1)) * classes
    event_times, censoring_times = rng.exponential(60 * np.exp(-0.7 * factors[0])), rng.uniform(12, 120, sample_count)
    sheet = {
        "sample": [f"S{site}-{number:05}" for number in range(sample_count)],
        "class": ["AB"[number] for number in classes],
        "months": np.minimum(event_times, censoring_times).round(1) + 0.1,
        "died": (event_times < censoring_times).astype(int),
    }
    return log_values, pl.DataFrame(sheet)


def _write_study(study, values, sheet):
    frame = pl.DataFrame({"gene": _make_gene_ids(len(values))}).hstack(pl.DataFrame(values, sheet["sample"].to_list()))
    frame.write_csv(study.data, separator="\t")
    sheet.write_csv(study.sheet)


def _format_salmon_file(frame, sample):
    reads, length = pl.col(sample).cast(pl.Float64), 500 + pl.int_range(pl.len()) * 37 % 4000
    rate = reads / (length - 180)
    columns = {"Length": length, "EffectiveLength": length - 180.0, "TPM": 1e6 * rate / rate.sum(), "NumReads": reads}
    return f"{sample}/quant.sf", frame.select(Name="gene", **columns).write_csv(separator="\t", float_precision=3)


def _format_htseq_file(frame, sample):
    counts = frame.select("gene", sample).write_csv(separator="\t", include_header=False)
    return f"{sample}.txt", counts + "__no_feature\t912345\n__ambiguous\t81234\n__alignment_not_unique\t734512\n"
