"""Times samescale as whole processes, and prints the Markdown tables of docs/reference/benchmarks.md.

python benchmarks/run.py --real DIRECTORY    the speed targets, each beside its peer
python benchmarks/run.py features         adapting, freezing, pooled and survival training, at two sizes
python benchmarks/run.py large            time and memory at 1,000 arrays
"""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import inputs
from timing import Timing, print_row, time_alternately, time_command

BENCHMARK_DIRECTORY = Path(__file__).resolve().parent
SAMESCALE_COMMAND = sys.executable, "-m", "samescale"
READ_TABLE_SCRIPT = "import polars, sys; polars.read_csv(sys.argv[1], separator='\\t')"
MIN_ROUND_COUNT, MAX_ROUND_COUNT = 10, 90


@dataclass(frozen=True)
class Target:
    """`target_ratio` is the minimum speedup over the peer or, if `is_upper_bound`, the maximum slowdown."""

    job: str
    measure_job: Callable[[], Timing]
    peer_name: str
    measure_peer: Callable[[], Timing]
    target_ratio: float
    is_upper_bound: bool = False

    def measure_row(self):
        timing, peer_timing = time_repeatedly(self.measure_job, self.measure_peer)
        if self.is_upper_bound:
            ratio = timing.seconds / peer_timing.seconds
            result, target_text = f"{ratio:.2f}x as long", f"at most {self.target_ratio}x"
            is_met = ratio <= self.target_ratio
        else:
            ratio = peer_timing.seconds / timing.seconds
            result, target_text = f"{ratio:.1f}x faster", f"{self.target_ratio}x faster"
            is_met = ratio >= self.target_ratio
        shortfall = ", not shown" if peer_timing.timed_out else ", **missed**"
        result = "over " * peer_timing.timed_out + result
        return self.job, timing, self.peer_name, peer_timing, result, target_text + ("" if is_met else shortfall)


def time_samescale(*arguments):
    return time_command(*SAMESCALE_COMMAND, *arguments)


def time_numpy_import():
    return time_command(sys.executable, "-c", "import numpy")


def get_released_environment():
    """Return the prefix that makes a command import the last release."""
    return "env", f"PYTHONPATH={options.released}"


def time_preprocess(study, *extra_arguments):
    return time_samescale("preprocess", *study.arguments, *extra_arguments, "-o", output_directory / "x.tsv")


def time_train(study, *extra_arguments):
    return time_samescale(
        "train", *study.arguments, "--label", study.label, *extra_arguments, "-o", output_directory / "x.signature"
    )


@cache
def train_signature(study, environment=()):
    path = output_directory / f"{study.data.name}{'-released' if environment else ''}.signature"
    time_command(*environment, *SAMESCALE_COMMAND, "train", *study.arguments, "--label", study.label, "-o", path)
    return path


def time_evaluation_round(study, method, environment=()):
    """Time one round as the difference between a long and a short evaluation, which excludes reading the study."""
    arguments = *study.arguments, "--label", study.label, "--method", method, "--rounds"
    command = *environment, *SAMESCALE_COMMAND, "evaluate", *arguments
    time_command(*command, 1)  # It compiles the kernels.
    short_run, long_run = (time_command(*command, rounds) for rounds in (MIN_ROUND_COUNT, MAX_ROUND_COUNT))
    return Timing((long_run.seconds - short_run.seconds) / (MAX_ROUND_COUNT - MIN_ROUND_COUNT), long_run.megabytes)


def time_diagnose_call(study, environment=()):
    """Time `Signature.diagnose` of one sample in a running process."""
    path, files = (
        output_directory / "seconds.txt",
        (train_signature(study, environment), data.create_single_sample(study)),
    )
    timing = time_command(*environment, sys.executable, BENCHMARK_DIRECTORY / "calls.py", "diagnose", path, *files)
    return replace(timing, seconds=float(path.read_text()))


def time_just_rma(study):
    layout = data.root / f"{study.layout.name}.rds"
    if not layout.exists():
        time_command(options.rscript, BENCHMARK_DIRECTORY / "peer.R", "layout", study.layout, study.data, layout)
    return time_command(options.rscript, BENCHMARK_DIRECTORY / "peer.R", "rma", layout, study.data)


def time_pamr(study):
    matrix_path = study.data.with_suffix(".f64")
    if not matrix_path.exists():
        time_command(*SAMESCALE_COMMAND, "preprocess", *study.arguments, "-o", output_directory / "rma.tsv")
        inputs.write_float64_matrix(output_directory / "rma.tsv", matrix_path)
    return time_command(options.pamr_rscript, BENCHMARK_DIRECTORY / "peer.R", "pamr", matrix_path, study.sheet)


def time_ridge(study):
    matrix_path = inputs.write_float64_matrix(study.data, study.data.with_suffix(".f64"))
    return time_command(
        options.rscript, BENCHMARK_DIRECTORY / "peer.R", "ridge", matrix_path, study.sheet, timeout=options.timeout
    )


def time_gsva(study, gene_sets):
    matrix_path = inputs.write_float64_matrix(study.data, study.data.with_suffix(".f64"))
    return time_command(options.rscript, BENCHMARK_DIRECTORY / "peer.R", "ssgsea", matrix_path, study.sheet, gene_sets)


def build_single_sample_targets():
    counts = partial(data.create_counts, 60_000, 500)

    def time_diagnose(study, *extra_arguments):
        return time_samescale("diagnose", train_signature(study), data.create_single_sample(counts()), *extra_arguments)

    def build_target(job, measure, target_ratio):
        return Target(job, measure, "`import numpy`", time_numpy_import, target_ratio, True)

    targets = {
        "sample": build_target("`diagnose`, one sample of 60,000 counts", lambda: time_diagnose(counts()), 3),
        "sample-report": build_target(
            "the same with `--report`", lambda: time_diagnose(counts(), "--report", output_directory / "x.html"), 3.5
        ),
        "sample-transfer": build_target(
            "the same with `--transfer`", lambda: time_diagnose(data.create_matrix(20_000, 100), "--transfer"), 3.5
        ),
        "show": build_target("`show`", lambda: time_samescale("show", train_signature(counts())), 2),
    }
    if options.released:
        targets["sample-call"] = Target(
            "`Signature.diagnose` of that sample, in a running process",
            lambda: time_diagnose_call(counts()),
            "the last release",
            lambda: time_diagnose_call(counts(), get_released_environment()),
            5,
        )
    return targets


def build_matrix_targets():
    counts, cohort = partial(data.create_counts, 60_000, 500), partial(data.create_matrix, 20_000, 500)
    gene_sets = partial(data.create_gene_sets, 80, 20_000)

    def time_polars_read():
        return time_command(sys.executable, "-c", READ_TABLE_SCRIPT, counts().data)

    def time_counts_training(program=None):
        return time_train(data.create_count_files(program, 60_000, 500) if program else counts(), "--method", "counts")

    def time_diagnose(training_study, study):
        return time_samescale("diagnose", train_signature(training_study), study.data, "-o", output_directory / "x.tsv")

    def time_validate():
        return time_samescale(
            "validate", train_signature(cohort()), *cohort(1).arguments, "--label", "class", "--adapt"
        )

    def time_survival_training():
        follow_up = "--time", "months", "--event", "died"
        return time_samescale("train", *cohort().arguments, *follow_up, "-o", output_directory / "x.signature")

    def time_compare():
        outcome = "--label", "class", "--positive", "B"
        scoring = "--gene-sets", gene_sets(), "--rule-type", "ssgsea"
        return time_samescale("compare", *cohort().arguments, *outcome, *scoring, "-o", output_directory / "x.tsv")

    polars, table = ("reading it with polars", time_polars_read), ("the table", time_counts_training)
    return {
        "counts-train": Target("`train`, 60,000 x 500 counts", time_counts_training, *polars, 6, True),
        "counts-diagnose": Target("`diagnose` of those", lambda: time_diagnose(counts(), counts()), *polars, 3, True),
        "counts-preprocess": Target("`preprocess` to TSV", lambda: time_preprocess(counts()), *polars, 4, True),
        "salmon": Target(
            "`train`, the same as 500 Salmon files", lambda: time_counts_training("salmon"), *table, 2, True
        ),
        "htseq": Target("`train`, the same as 500 HTSeq files", lambda: time_counts_training("htseq"), *table, 2, True),
        "validate-adapt": Target(
            "`validate --adapt`, 20,000 x 500",
            time_validate,
            "`diagnose`",
            lambda: time_diagnose(cohort(), cohort(1)),
            3,
            True,
        ),
        "compare": Target(
            "`compare`, 80 gene sets by ssGSEA, 20,000 x 500",
            time_compare,
            "GSVA and pROC",
            lambda: time_gsva(cohort(), gene_sets()),
            15,
        ),
        "survival": Target(
            "survival `train`, 20,000 x 500",
            time_survival_training,
            "`cv.glmnet`'s ridge",
            lambda: time_ridge(cohort()),
            10,
        ),
    }


def build_array_targets():
    binary, text = partial(data.create_arrays, "XDA", 100), partial(data.create_arrays, "text", 50)
    real = options.real and inputs.get_covid_study(options.real)

    def time_round(*arguments):
        return time_evaluation_round(real or data.create_arrays("XDA", 40), *arguments)

    def build_rma_target(job, measure, study, target_ratio):
        return Target(job, lambda: measure(study()), "`just.rma`", lambda: time_just_rma(study()), target_ratio)

    def time_diagnose():
        return time_samescale("diagnose", train_signature(binary()), max(binary().data.iterdir()))

    def time_r_training():
        return time_just_rma(binary()) + time_pamr(binary())

    targets = {
        "qc": build_rma_target(
            "`qc`, 100 binary arrays", lambda study: time_samescale("qc", *study.arguments), binary, 9
        ),
        "rma": build_rma_target("RMA of those, to TSV", time_preprocess, binary, 20),
        "train": Target("`train` on those", lambda: time_train(binary()), "`just.rma` and pamr", time_r_training, 10),
        "rma-text": build_rma_target("RMA, 50 text arrays", time_preprocess, text, 10),
    }
    if real:
        targets["rma-real"] = build_rma_target("RMA, 47 real arrays", time_preprocess, lambda: real, 14)
        subset = partial(data.link_first_arrays, real, 35)
        targets["rma-real-35"] = build_rma_target("RMA, 35 of those", time_preprocess, subset, 14)
    vsn, rma = partial(time_round, "vsn"), partial(time_round, "rma")
    targets["evaluate-vsn"] = Target("a round of `evaluate`, VSN", vsn, "one with RMA", rma, 3, True)
    if options.released:
        released = partial(rma, get_released_environment())
        targets["evaluate-rma"] = Target("a round of `evaluate`, RMA", rma, "the last release", released, 1, True)
    targets["diagnose"] = Target("`diagnose`, one array", time_diagnose, "`import numpy`", time_numpy_import, 3, True)
    return targets


def print_target_table():
    rows = select_rows(build_single_sample_targets() | build_matrix_targets() | build_array_targets())
    print_row("job", "samescale", "peer", "its time", "ratio", "target", is_header=True)
    for target in rows.values():
        print_row(*target.measure_row())


def build_feature_calls(sample_count):
    """Return, for each feature, the command's arguments, and the files that calls.py takes."""
    study, site, third = (data.create_matrix(20_000, sample_count, number) for number in range(3))
    parent, rule = train_signature(data.create_matrix(20_000, 100)), data.create_weights()
    output_option = "-o", output_directory / "x.signature"
    cohorts = study, site, third
    return {
        "adapt": (("adapt", parent, site.data, *output_option), (parent, site.data)),
        "validate": (
            ("validate", parent, *site.arguments, "--label", "class", "--adapt"),
            (parent, site.data, site.sheet),
        ),
        "freeze": (("freeze", rule, study.data, *output_option), (rule, study.data)),
        "pooled": (
            (
                "train",
                *(argument for cohort in cohorts for argument in cohort.arguments),
                "--label",
                "class",
                *output_option,
            ),
            tuple(path for cohort in cohorts for path in (cohort.data, cohort.sheet)),
        ),
        "survival": (
            ("train", *study.arguments, "--time", "months", "--event", "died", *output_option),
            (study.data, study.sheet),
        ),
    }


def print_feature_table():
    titles = {
        "adapt": "`adapt`",
        "validate": "`validate --adapt`",
        "freeze": "`freeze`",
        "pooled": "`train`, three cohorts",
        "survival": "`train`, survival",
    }
    titles = select_rows(titles)
    print_row("job", "samples a cohort", "command", "API", "command on Dask", is_header=True)
    with run_local_cluster() as address:
        for name, title in titles.items():
            for sample_count in (100, 1000):
                command, files = build_feature_calls(sample_count)[name]
                call = BENCHMARK_DIRECTORY / "calls.py", name, output_directory / "x.signature", *files
                measures = [partial(time_samescale, *command), partial(time_command, sys.executable, *call)]
                if name in ("adapt", "pooled"):
                    measures.append(partial(time_samescale, *command, "--cluster", address))
                print_row(title, sample_count, *[*time_repeatedly(*measures), ""][:3])


@contextmanager
def run_local_cluster():
    from distributed import LocalCluster

    workers = {"n_workers": os.cpu_count(), "threads_per_worker": 1, "local_directory": str(output_directory)}
    original_environment = dict(os.environ)
    with LocalCluster(host="127.0.0.1", dashboard_address="127.0.0.1:0", **workers) as cluster:
        # Dask sets MALLOC_TRIM_THRESHOLD_ and more here for its workers. The timed commands must not inherit those.
        os.environ.clear()
        os.environ.update(original_environment)
        yield cluster.scheduler_address


def print_large_study_table():
    jobs = {
        "rma": ("RMA to TSV", time_preprocess),
        "vsn": ("VSN to TSV", lambda study: time_preprocess(study, "--method", "vsn")),
        "qc": ("`qc`", lambda study: time_samescale("qc", *study.arguments)),
        "train": ("`train`", time_train),
    }
    jobs = select_rows(jobs)
    print_row("job", "100 arrays", "1,000 arrays", is_header=True)
    for title, job in jobs.values():
        print_row(title, *time_repeatedly(*(partial(job, data.create_arrays("XDA", count)) for count in (100, 1000))))


def select_rows(rows):
    """Return the rows of --only in its order, or else all."""
    if unknown := set(options.only) - set(rows):
        sys.exit(f"--only has unknown rows: {', '.join(sorted(unknown))}. Choose among {', '.join(rows)}.")
    return {name: rows[name] for name in options.only or rows}


if __name__ == "__main__":
    tables = {"targets": print_target_table, "features": print_feature_table, "large": print_large_study_table}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table", nargs="?", default="targets", choices=tables)
    parser.add_argument(
        "--only", nargs="+", default=[], metavar="ROW", help="only these rows; an unknown name lists them"
    )
    parser.add_argument(
        "--data", type=Path, default=BENCHMARK_DIRECTORY / "data", help="where simulated inputs are kept"
    )
    parser.add_argument("--real", type=Path, help="a directory with the real study covid/")
    parser.add_argument("--released", type=Path, help="the src directory of the last release, as a peer")
    parser.add_argument("--repeats", type=int, default=15, help="the maximum runs of a job, of which the median counts")
    parser.add_argument("--budget", type=float, default=15, help="seconds after which a job is not repeated")
    parser.add_argument("--timeout", type=float, default=120, help="seconds after which cv.glmnet is stopped")
    parser.add_argument("--rscript", default="Rscript", help="an R with affy, makecdfenv, glmnet, GSVA and pROC")
    parser.add_argument("--pamr-rscript", default="Rscript", help="an R with pamr")
    parser.add_argument("--tiny", action="store_true", help="smoke test on tiny inputs; the timings are not meaningful")
    options = parser.parse_args()

    data = inputs.Inputs(options.data.resolve() / ("tiny" if options.tiny else ""), options.tiny)
    data.root.mkdir(parents=True, exist_ok=True)
    time_repeatedly = partial(time_alternately, max_run_count=options.repeats, budget_seconds=options.budget)
    start_time = time.monotonic()
    os.environ["SAMESCALE_CACHE"] = str(data.root / "cache")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
    with tempfile.TemporaryDirectory(dir=data.root) as temporary_directory:
        output_directory = Path(temporary_directory)
        tables[options.table]()
    print(f"\n({(time.monotonic() - start_time) / 60:.0f} minutes)")
