"""Cross-laboratory accuracy: train on one cohort, and diagnose another laboratory's with default options.

    python benchmarks/accuracy.py DIRECTORY [MODE]... [--task NAME]... [--cache DIR] [--table FILE.tsv]

pairs       `validate(adapt=True)` on each row of DIRECTORY/pairs.tsv, beside R
multiclass  the same for multiclass_pairs.tsv, with both cohorts cut to the classes that they share
transfer    `validate(transfer=True)` on the pairs of both tables in which neither cohort has ratios
pooled      the same for each cohort of a task, with a signature of all its other cohorts; and with each of those alone.
            Choose with --task one whose cohorts each have three samples of every class
risk        whether the intervals of transferred risks hold the risks after adapting, on the pairs of `survival`
six         `adapt` on six samples of one class, without and with their labels, and `diagnose` of the others
survival    the concordance of `validate(adapt=True)` on each ordered pair of cohorts of a task named "…survival"

DIRECTORY holds cohorts.tsv (task, cohort, annotation), the tables of pairs (task, study, cohort and the peers' figures)
and, for each cohort, TASK/COHORT.tsv.gz and TASK/COHORT.samples.tsv (sample, label; for survival, time and event).

Three figures are averaged within classes, then pairs, then tasks. `accuracy` is that of the most probable class: a
rejected pair, or a sample without probabilities, counts as wrong. `called` is the fraction that got a call, and
`call_accuracy` the accuracy among calls. `confident` and `confident_accuracy` are the same for calls with p >= 0.9.
"""

import argparse
import itertools
import logging
import sys
import tempfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import samescale as ss

MIN_CONFIDENT_PROBABILITY = 0.9
ADAPTATION_SAMPLE_COUNT = 6
MIN_TEST_SAMPLE_COUNT = 2  # A class is sampled only if this many of its samples remain.

FRACTION_COLUMNS = "accuracy", "called", "called_correct", "confident", "confident_correct"
PEER_COLUMNS = "pamr", "pamr_combat", "multiclasspairs_ktsp"

Row = dict[str, Any]


class Cohorts:
    """The cohorts in `directory`, and a signature for each, cached in `cache_directory`."""

    def __init__(self, directory: Path, cache_directory: Path, tasks: list[str] | None) -> None:
        self.directory, self.cache_directory = directory, cache_directory
        self.index = pd.read_csv(directory / "cohorts.tsv", sep="\t", dtype=str, index_col=["task", "cohort"])
        self.tasks = tasks or list(self.index.index.unique("task"))
        self.open_study = lru_cache(8)(self._open_study)

    def iter_pairs(self, file_name: str = "pairs.tsv") -> Iterable[Any]:
        pairs = pd.read_csv(self.directory / file_name, sep="\t", dtype={"study": str, "cohort": str})
        return pairs[pairs.task.isin(self.tasks)].itertuples()

    def iter_survival_pairs(self) -> Iterator[tuple[str, str, str]]:
        for task in self.tasks:
            names = self.index.loc[task].index if task.endswith("survival") else []
            yield from ((task, *pair) for pair in itertools.permutations(names, 2))

    def read_sheet(self, task: str, name: str) -> pd.DataFrame:
        return pd.read_csv(self.directory / task / f"{name}.samples.tsv", sep="\t", dtype=str, index_col="sample")

    def get_annotation_path(self, task: str, name: str) -> Path | None:
        table = self.index.annotation[task, name]
        return None if pd.isna(table) else self.directory / task / table

    def get_signature(self, task: str, name: str, classes: Sequence[str] = (), **outcome: Any) -> ss.Signature:
        """Train on the samples of `classes`, or on all."""
        path = self.cache_directory / f"{task}.{name}.{zlib.crc32(' '.join(classes).encode())}.signature"
        if not path.exists():
            study = self.open_classes(task, name, classes)
            ss.train(study, annotation=self.get_annotation_path(task, name), **outcome).save(path)
        return ss.load_signature(path)

    def _open_study(self, task: str, name: str) -> ss.Study:
        return ss.open_study(self.directory / task / f"{name}.tsv.gz", self.directory / task / f"{name}.samples.tsv")

    def open_classes(self, task: str, name: str, classes: Sequence[str]) -> ss.Study:
        study, sheet = self.open_study(task, name), self.read_sheet(task, name)
        return study.subset(sheet.index[sheet.label.isin(classes)].tolist()) if classes else study

    def list_shared_classes(self, pair: Any) -> list[str]:
        """Return the classes to which a multiclass pair is cut, or none for another pair."""
        labels = (set(self.read_sheet(pair.task, name).label) for name in (pair.study, pair.cohort))
        return sorted(set.intersection(*labels)) if hasattr(pair, "class_count") else []


def create_parser(description: str | None) -> argparse.ArgumentParser:
    """Return a parser with the arguments that `open_cohorts` reads."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--task", action="append", help="Only this task. Repeatable.")
    parser.add_argument("--cache", type=Path, help="Keep the trained signatures here. Empty it when training changes.")
    return parser


@contextmanager
def open_cohorts(options: argparse.Namespace) -> Iterator[Cohorts]:
    logging.getLogger("samescale").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as scratch:
        (cache_directory := options.cache or Path(scratch)).mkdir(exist_ok=True)
        yield Cohorts(options.directory, cache_directory, options.task)


def score_diagnoses(diagnoses: Iterable[ss.Diagnosis], labels: pd.Series) -> Row:
    """Return fractions of each class's samples, averaged over the classes."""
    rows = []
    for result in diagnoses:
        is_correct, is_called = result.best_class == labels[result.sample], result.call is not None
        is_confident = is_called and result.probabilities[result.call] >= MIN_CONFIDENT_PROBABILITY
        values = is_correct, is_called, is_called and is_correct, is_confident, is_confident and is_correct
        rows.append({"label": labels[result.sample], **dict(zip(FRACTION_COLUMNS, values, strict=True))})
    return pd.DataFrame(rows).groupby("label").mean().mean().to_dict()


def report_rejection(names: Row, error: ss.SamescaleError) -> Row:
    print("Rejected", *names.values(), f"- {error}", file=sys.stderr)
    return names | dict.fromkeys(FRACTION_COLUMNS, 0.0) | {"concordance": 0.5, "rejected": 1}


def benchmark_whole_cohorts(cohorts: Cohorts, file_name: str = "pairs.tsv", option: str = "adapt") -> Iterator[Row]:
    for pair in cohorts.iter_pairs(file_name):
        if option == "transfer" and getattr(pair, "kind", "") == "ratio":
            continue
        names = {"task": pair.task, "study": pair.study, "cohort": pair.cohort}
        peers = {name: getattr(pair, name) for name in PEER_COLUMNS if hasattr(pair, name)}
        labels, classes = cohorts.read_sheet(pair.task, pair.cohort).label, cohorts.list_shared_classes(pair)
        site = cohorts.open_classes(pair.task, pair.cohort, classes)
        try:
            signature = cohorts.get_signature(pair.task, pair.study, classes, label="label")
            annotation = cohorts.get_annotation_path(pair.task, pair.cohort)
            validation = ss.validate(signature, site, "label", annotation=annotation, **{option: True})
        except ss.SamescaleError as error:
            yield report_rejection(names, error) | peers
        else:
            yield names | score_diagnoses(validation.diagnoses, labels) | peers


def benchmark_transfer(cohorts: Cohorts) -> Iterator[Row]:
    for file_name in ("pairs.tsv", "multiclass_pairs.tsv"):
        yield from benchmark_whole_cohorts(cohorts, file_name, "transfer")


def benchmark_pooled_transfer(cohorts: Cohorts) -> Iterator[Row]:
    for task, name in cohorts.index.loc[cohorts.tasks].index:
        others = cohorts.index.loc[task].index.drop(name)
        annotations = list({cohorts.get_annotation_path(task, cohort) for cohort in (name, *others)})
        pooled = ss.train([cohorts.open_study(task, other) for other in others], "label", annotation=annotations)
        signatures = {"pooled": pooled} | {other: cohorts.get_signature(task, other, label="label") for other in others}
        for study, signature in signatures.items():
            results = signature.diagnose(cohorts.open_study(task, name), transfer=True, annotation=annotations)
            names = {
                "task": task,
                "study": study,
                "cohort": name,
                "mode": "pooled" if signature is pooled else "single",
            }
            yield names | score_diagnoses(results, cohorts.read_sheet(task, name).label)


def benchmark_risk_transfer(cohorts: Cohorts) -> Iterator[Row]:
    for task, study, cohort in cohorts.iter_survival_pairs():
        site, annotation = cohorts.open_study(task, cohort), cohorts.get_annotation_path(task, cohort)
        signature = cohorts.get_signature(task, study, time="time", event="event")
        if signature.find_transfer_obstacle() or "ratio" in cohorts.index.units[task, cohort]:
            continue
        adapted = ss.adapt(signature, site, mix="study", annotation=annotation).diagnose(site)
        pairs = zip(signature.diagnose(site, transfer=True, annotation=annotation), adapted, strict=True)
        rows = [
            (result.risk_interval[0] <= expected.risk <= result.risk_interval[1], result.call is not None)
            for result, expected in pairs
            if result.risk_interval and expected.risk is not None
        ]
        if rows:  # A centred cohort has none.
            coverage, called = np.mean(rows, 0)
            yield {"task": task, "study": study, "cohort": cohort, "coverage": coverage, "called": called}


def benchmark_single_class(cohorts: Cohorts) -> Iterator[Row]:
    for pair in cohorts.iter_pairs():
        site, annotation = (
            cohorts.open_study(pair.task, pair.cohort),
            cohorts.get_annotation_path(pair.task, pair.cohort),
        )
        labels, rng = cohorts.read_sheet(pair.task, pair.cohort).label, np.random.default_rng(pair.Index)
        for name, members in labels.groupby(labels):
            if len(members) < ADAPTATION_SAMPLE_COUNT + MIN_TEST_SAMPLE_COUNT:
                continue
            adaptation_samples = rng.choice(members.index, ADAPTATION_SAMPLE_COUNT, replace=False).tolist()
            for labelling, label in (("without_labels", None), ("with_labels", "label")):
                names = {
                    "task": pair.task,
                    "study": pair.study,
                    "cohort": pair.cohort,
                    "class": name,
                    "labelling": labelling,
                }
                try:
                    signature = cohorts.get_signature(pair.task, pair.study, label="label")
                    adapted = ss.adapt(signature, site.subset(adaptation_samples), label, annotation=annotation)
                except ss.SamescaleError as error:
                    yield report_rejection(names, error)
                else:
                    yield names | score_diagnoses(
                        adapted.diagnose(site.subset(labels.index.drop(adaptation_samples))), labels
                    )


def benchmark_survival(cohorts: Cohorts) -> Iterator[Row]:
    for task, study, cohort in cohorts.iter_survival_pairs():
        names = {"task": task, "study": study, "cohort": cohort}
        site, annotation = cohorts.open_study(task, cohort), cohorts.get_annotation_path(task, cohort)
        try:
            signature = cohorts.get_signature(task, study, time="time", event="event")
            validation = ss.validate(signature, site, time="time", event="event", adapt=True, annotation=annotation)
        except ss.SamescaleError as error:
            yield report_rejection(names, error)
        else:
            assert validation.prognosis and validation.prognosis.concordance is not None
            yield names | {"concordance": float(validation.prognosis.concordance)}


def main() -> None:
    modes = {
        "pairs": benchmark_whole_cohorts,
        "multiclass": partial(benchmark_whole_cohorts, file_name="multiclass_pairs.tsv"),
        "transfer": benchmark_transfer,
        "pooled": benchmark_pooled_transfer,
        "risk": benchmark_risk_transfer,
        "six": benchmark_single_class,
        "survival": benchmark_survival,
    }
    parser = create_parser(__doc__)
    parser.add_argument("modes", nargs="*", choices=list(modes), default="pairs")
    parser.add_argument("--table", type=Path, help="Also write a row for each pair.")
    options = parser.parse_args()

    tables = []
    with open_cohorts(options) as cohorts:
        for mode in np.atleast_1d(options.modes):
            results = pd.DataFrame({"mode": mode, "rejected": 0} | row for row in modes[mode](cohorts))
            tables.append(results)
            for title, group in results.groupby("labelling" if mode == "six" else "mode") if len(results) else ():
                pair_count = group.groupby(["task", "study", "cohort"]).ngroups
                print(f"\n{title}: {pair_count} pairs, {group.rejected.sum()} rejections")
                print(summarize(group).round(3).to_string(), flush=True)
    if options.table:
        pd.concat(tables).to_csv(options.table, sep="\t", index=False)


def summarize(results: pd.DataFrame) -> pd.DataFrame:
    """Return the figures of each task, and their means."""
    columns = results.columns.intersection([*FRACTION_COLUMNS, *PEER_COLUMNS, "concordance", "coverage"])
    tasks = results.groupby(["task", "study", "cohort"])[columns].mean().groupby("task").mean()
    tasks.loc["mean of the tasks"] = tasks.mean()
    if "survival" in results.task.iloc[0]:
        return tasks[["coverage", "called"] if "coverage" in tasks else ["concordance"]]
    tasks["call_accuracy"] = tasks.called_correct / tasks.called
    tasks["confident_accuracy"] = tasks.confident_correct / tasks.confident
    figures = ["accuracy", "called", "call_accuracy", "confident", "confident_accuracy"]
    return tasks[[*figures, *tasks.columns.intersection(PEER_COLUMNS)]]


if __name__ == "__main__":
    main()
