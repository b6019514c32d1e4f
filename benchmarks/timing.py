"""Timing whole processes, and printing Markdown tables."""

import statistics
import subprocess
import sys
import time
from dataclasses import dataclass

# A child process inherits its parent's peak RSS, so a minimal launcher process starts and times each command.
_LAUNCHER = """import resource, subprocess, sys, time, threading
start = time.perf_counter()
process = subprocess.Popen(sys.argv[2:], stdout=subprocess.DEVNULL)
timer = threading.Timer(float(sys.argv[1]), process.kill)
timer.start()
status, seconds = process.wait(), time.perf_counter() - start
timer.cancel()
print(status, seconds, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""
_EXIT_CODE_NO_CALL = 3


@dataclass(frozen=True)
class Timing:
    seconds: float
    megabytes: float
    timed_out: bool = False

    def __add__(self, other):
        return Timing(self.seconds + other.seconds, max(self.megabytes, other.megabytes), other.timed_out)

    def __str__(self):
        return f"{'stopped at ' * self.timed_out}{self.seconds:.3g} s, {self.megabytes:.0f} MB"


def time_command(*command, timeout=3600):
    """Run `command` once, and kill it after `timeout` seconds. Exit if it fails."""
    arguments = [str(argument) for argument in command]
    process = subprocess.run(
        [sys.executable, "-c", _LAUNCHER, str(timeout), *arguments], capture_output=True, text=True
    )
    exit_code, seconds, peak_rss = map(float, process.stdout.split() or (1, 0, 0))
    if exit_code not in (0, _EXIT_CODE_NO_CALL) and seconds < timeout:
        sys.exit(f"{' '.join(arguments)} failed:\n{process.stderr}")
    return Timing(seconds, peak_rss / (2**20 if sys.platform == "darwin" else 2**10), seconds >= timeout)


def time_alternately(*measures, max_run_count, budget_seconds):
    """Call `measures` in turn, and return the median `Timing` of each, with its highest peak memory.

    Each is repeated until it has `max_run_count` runs or has used `budget_seconds`. An extra run of the first one
    fills the caches.
    """
    measures[0]()
    runs, used_seconds = [[] for _ in measures], [0.0] * len(measures)
    for _ in range(max_run_count):
        for index, measure in enumerate(measures):
            if not runs[index] or used_seconds[index] < budget_seconds:
                start_time = time.monotonic()
                runs[index].append(measure())
                used_seconds[index] += time.monotonic() - start_time
    return list(map(_summarize_runs, runs))


def _summarize_runs(runs):
    seconds, megabytes = statistics.median(run.seconds for run in runs), max(run.megabytes for run in runs)
    return Timing(seconds, megabytes, runs[0].timed_out)


def print_row(*cells, is_header=False):
    print(
        "| " + " | ".join(map(str, cells)) + " |" + ("\n" + "|---" * len(cells) + "|" if is_header else ""), flush=True
    )
