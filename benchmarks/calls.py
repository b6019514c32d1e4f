"""The jobs of run.py that call samescale from Python. Usage: python calls.py JOB OUTPUT FILE..."""

import statistics
import sys
import timeit
from pathlib import Path

import samescale as ss


def run_adapt(output_path, signature, table):
    ss.adapt(ss.load_signature(signature), table).save(output_path)


def run_validate(output_path, signature, table, sheet):
    ss.validate(signature, ss.open_study(table, sheet), "class", adapt=True)


def run_freeze(output_path, rule, table):
    ss.freeze(rule, table).save(output_path)


def run_pooled(output_path, *files):
    ss.train([ss.open_study(*pair) for pair in zip(files[::2], files[1::2], strict=True)], "class").save(output_path)


def run_survival(output_path, table, sheet):
    ss.train(ss.open_study(table, sheet), time="months", event="died").save(output_path)


def run_diagnose(output_path, signature_path, table):
    """Write the median duration of a call, in seconds, to `output_path`."""
    signature = ss.load_signature(signature_path)
    durations = timeit.repeat(lambda: signature.diagnose(table), "gc.enable()", number=1, repeat=15)
    Path(output_path).write_text(str(statistics.median(durations)))


if __name__ == "__main__":
    jobs = run_adapt, run_validate, run_freeze, run_pooled, run_survival, run_diagnose
    {job.__name__: job for job in jobs}[f"run_{sys.argv[1]}"](*sys.argv[2:])
