"""Times a published HTML file in headless browsers. Usage: python benchmarks/html_file.py FILE.html SAMPLE

It needs the tests' browsers and drivers. Each figure is the median of several loads, measured inside the page.
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from browsers import BROWSER_NAMES, open_browser

# Resolves to the page's clock once the element has the text. Polling would take the processor from the worker.
WAIT_SCRIPT = """
const [selector, text] = arguments;
return new Promise((resolve) => {
  const check = () => document.querySelector(selector)?.textContent.includes(text) && resolve(performance.now());
  new MutationObserver(check).observe(document, { childList: true, subtree: true });
  check();
});
"""
CLICK_SCRIPT = "document.querySelector('#submit-button').click(); return performance.now()"
PAINT_SCRIPT = "return performance.getEntriesByName('first-contentful-paint')[0].startTime"


def time_load(browser, html_path, sample_path):
    """Return the milliseconds of each step."""
    run_script = browser.driver.execute_script
    browser.driver.get("about:blank")
    browser.driver.get(html_path.as_uri())
    timings = {"ready": run_script(WAIT_SCRIPT, "#self-test", "passed"), "card": run_script(PAINT_SCRIPT)}
    for name in ("first diagnosis", "second diagnosis"):
        browser.select_files(sample_path)
        start = run_script(CLICK_SCRIPT)
        timings[name] = run_script(WAIT_SCRIPT, ".patient", "") - start
        browser.follow_link("Next patient")
    return timings


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("html", type=Path)
    parser.add_argument("sample", type=Path)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--browser", choices=BROWSER_NAMES, action="append")
    arguments = parser.parse_args()
    print(f"size: {arguments.html.stat().st_size / 1e6:.1f} MB")
    for name in arguments.browser or BROWSER_NAMES:
        with tempfile.TemporaryDirectory() as directory, open_browser(name, Path(directory)) as browser:
            paths = arguments.html.resolve(), arguments.sample.resolve()
            loads = [time_load(browser, *paths) for _ in range(arguments.repeats)]
        medians = (f"{key} {statistics.median(load[key] for load in loads) / 1000:.2f} s" for key in loads[0])
        print(f"{name}: {', '.join(medians)}")


if __name__ == "__main__":
    main()
