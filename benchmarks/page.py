"""Times the jobs of the page in a headless browser, on `serve` and in the HTML file, beside the command.

Usage: python benchmarks/page.py FILE.signature TABLE... Each table has six or more samples of the same platform.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

import samescale as ss

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from browsers import BROWSER_NAMES, open_browser

COMMAND = sys.executable, "-m", "samescale"
JOBS = {"diagnose": ["diagnose"], "transfer": ["diagnose", "--transfer"], "adapt": ["adapt"]}


def get_processor_seconds():
    """Return the processor time of all child processes, running or ended."""
    running = sum(sum(child.cpu_times()[:4]) for child in psutil.Process().children(recursive=True))
    return running + os.times().children_user + os.times().children_system


def format_duration(function, *arguments, **options):
    start, processor_start = time.perf_counter(), get_processor_seconds()
    function(*arguments, **options)
    return f"{time.perf_counter() - start:.1f} s ({get_processor_seconds() - processor_start:.1f} s of processor time)"


def time_page(browser, job, table_path):
    browser.follow_link("Adapt to this site" if job == "adapt" else "Diagnose")
    browser.select_files(table_path)
    if job == "transfer":
        browser.find_element("[name=transfer]").click()
    duration = format_duration(browser.submit_form)
    browser.click_and_wait(browser.find_element(".actions .main"))
    if job == "adapt":
        browser.follow_link("Return to it")
    return duration


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("signature", type=Path)
    parser.add_argument("tables", type=Path, nargs="+")
    parser.add_argument("--browser", choices=BROWSER_NAMES, default=BROWSER_NAMES[0])
    arguments = parser.parse_args()
    cases = [(job, path.resolve()) for path in arguments.tables for job in JOBS]
    with tempfile.TemporaryDirectory() as name, open_browser(arguments.browser, directory := Path(name)) as browser:
        browser.driver.set_script_timeout(600)
        for job, path in cases:
            outputs = "-o", directory / ("a.signature" if job == "adapt" else "a.csv"), "--report", directory / "a.html"
            command = *COMMAND, *JOBS[job], arguments.signature, path, *outputs
            print("command", job, path.name, format_duration(subprocess.run, command, capture_output=True))
        command = *COMMAND, "serve", arguments.signature, "--port", "0"
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                browser.driver.get(re.search(r"http://[\d.:]+/", server.stdout.readline())[0])
                for job, path in cases:
                    print("serve", job, path.name, time_page(browser, job, path))
            finally:
                server.terminate()
        browser.open_file(ss.publish(arguments.signature, directory / "page.html").as_uri())
        for job, path in cases:
            print("HTML file", job, path.name, time_page(browser, job, path))


if __name__ == "__main__":
    main()
