"""The published HTML file, opened from disk. Starting it takes seconds, so the tests of a class share one start."""

import base64
import codecs
import json
import re

import pandas as pd
import pytest
from loopback import run_loopback_server
from platforms import simulate_measurements
from studies import open_study_directory, run_cli

import samescale as ss
from samescale.browser.archives import pack_archive, unpack_archive

# Each way in which a script could reach `url`, from the page and from a worker. It resolves once all have ended.
CONNECTION_SCRIPT = """
const url = arguments[0];
const waitForEnd = (target) => new Promise((resolve) => (target.onload = target.onerror = target.onmessage = resolve));
const appendElement = (name, attributes) =>
  document.body.appendChild(Object.assign(document.createElement(name), attributes));
const workerSource = `fetch("${url}").catch(() => import("${url}")).catch(() => {}).then(() => postMessage(0))`;
navigator.sendBeacon(url);
return Promise.allSettled([
  fetch(url),
  Promise.try(() => appendElement("form", { action: url }).submit()),
  ...["img", "script"].map((name) => waitForEnd(appendElement(name, { src: url }))),
  waitForEnd(new Worker(URL.createObjectURL(new Blob([workerSource], { type: "text/javascript" })))),
]).then(() => true);
"""


@pytest.fixture(scope="module")
def html_path(job_directory, later, runtime_archives):
    validation = ss.validate(ss.load_signature(job_directory / "rma.signature"), open_study_directory(later), "class")
    (job_directory / "Oslo.json").write_text(json.dumps(validation.to_dict()))
    path = job_directory / "rma.html"
    run_cli("publish", job_directory / "rma.signature", "-o", path, "--validation", job_directory / "Oslo.json")
    return path


@pytest.fixture
def server(monkeypatch, tmp_path):
    with monkeypatch.context() as context, run_loopback_server(context, tmp_path / "cache") as server:
        yield server


def assert_matches_command(browser, signature_path, input_path, *options):
    """Compare the table of the displayed result with that of `samescale diagnose`."""
    actual = pd.read_csv(browser.download_file("Save CSV"))
    expected_path = browser.download_directory / "expected.csv"
    run_cli("diagnose", signature_path, input_path, *options, "-o", expected_path)
    expected = pd.read_csv(expected_path)
    assert expected["call"].notna().any()
    frames = (frame.drop(columns="note") for frame in (actual, expected))  # Notes name controls in place of options.
    pd.testing.assert_frame_equal(*frames, rtol=0, atol=1e-9, obj=f"{signature_path.name} on {input_path.name}")


def test_file_has_card_policy_and_licences_before_its_archives(html_path, job_directory, tmp_path):
    front = html_path.read_text("utf-8").partition('<script type="application/gzip">')[0]
    assert ss.load_signature(job_directory / "rma.signature").checksum in front and "on Oslo" in front
    assert front.index("connect-src 'none'") < front.index("<script") and len(front) < 400_000
    assert all(text in front for text in ("Mozilla Public License", "PYTHON SOFTWARE FOUNDATION", "NumPy Developers"))
    assert html_path.stat().st_size < 18e6


class TestPublishedFile:
    @pytest.fixture(scope="class")
    @staticmethod
    def started_browser(browser, html_path):
        assert browser.open_file(html_path.as_uri()) == "passed"
        return browser

    @pytest.fixture
    def page(self, started_browser, job_directory):
        """The browser, on the empty diagnosis form of a dropped signature for tables."""
        started_browser.click_and_wait(started_browser.find_element(".actions .main, .tabs a"))
        started_browser.select_files(job_directory / "parent.signature")
        assert "Another signature is in use: Signature for “class”" in started_browser.submit_form()
        return started_browser

    def test_saves_signature(self, started_browser, job_directory):
        saved_path = started_browser.download_file("Save signature")
        assert saved_path.read_bytes() == (job_directory / "rma.signature").read_bytes()

    def test_each_input_and_rule_gives_scores_of_command(self, started_browser, job_directory):
        browser = started_browser
        for _, signature_name, input_name, mode in json.loads((job_directory / "cases.json").read_text()):
            if mode == "adapt":
                continue
            signature_path, input_path = job_directory / signature_name, job_directory / input_name
            if mode or input_path.is_dir():
                browser.select_files(signature_path)
                browser.submit_form()
                (browser.drop_directory if input_path.is_dir() else browser.select_files)(input_path)
            else:
                browser.select_files(signature_path, input_path)
            if mode:
                browser.find_element("[name=transfer]").click()
            assert "Save CSV" in browser.submit_form()
            assert_matches_command(browser, signature_path, input_path, *["--transfer"] * bool(mode))
            browser.follow_link("Next patient")

    def test_named_patient_is_saved_and_printed(self, page, tmp_path):
        simulate_measurements("array", (1, 0, 0), 9, 2.5)[0].to_csv(tmp_path / "größe 肺.csv")
        page.select_files(tmp_path / "größe 肺.csv")
        page.find_element("[name=patient]").send_keys("Müller")
        assert "größe 肺.csv" in page.submit_form()
        table = page.download_file("Save CSV").read_bytes()
        assert table.startswith(codecs.BOM_UTF8) and "\nMüller,c0," in table.decode()
        assert "Müller" in page.download_file("Save JSON").read_text("utf-8")
        report = page.download_file("Save report")
        assert report.name == "diagnosis of Müller.html" and "<script" not in report.read_text("utf-8")
        [printed_page] = page.print_pages()
        assert "Müller" in printed_page and "Next patient" not in printed_page
        page.driver.back()
        page.wait_until(lambda: page.find_element("#submit-button"))
        assert "No file was chosen" in page.submit_form()

    def test_refusal_has_buttons_to_adapt_and_transfer(self, page, job_directory):
        page.select_files(job_directory / "counts.tsv.gz")
        page.submit_form()
        assert page.find_element("#errors a[href^='/adapt']").text == "Adapt to this site"
        assert "provisional" in page.follow_link("Try again as another platform")
        assert_matches_command(page, job_directory / "parent.signature", job_directory / "counts.tsv.gz", "--transfer")

    def test_adapting_to_arrays_is_declined(self, page, simulated):
        page.follow_link("Adapt to this site")
        page.select_files(*simulated.glob("*.CEL"))
        assert "cannot adapt to CEL files" in page.submit_form()

    def test_no_request_leaves_page(self, started_browser, server):
        page = started_browser
        assert page.driver.execute_script("return performance.getEntriesByType('resource').length") == 0
        assert page.driver.execute_script(CONNECTION_SCRIPT, f"{server.url}/leak")
        assert page.driver.current_url.startswith("file:") and server.requests == []

    @pytest.mark.slow
    def test_adapted_signature_is_saved_as_new_file(self, page, job_directory, server, tmp_path):
        """The last test of the class, since it leaves the file. The new one is opened from a static host."""
        page.follow_link("Adapt to this site")
        page.select_files(job_directory / "logs.csv")
        page.submit_form()
        server.files["/site.html"] = page.download_file("Save as HTML file").read_bytes()
        run_cli("adapt", job_directory / "parent.signature", job_directory / "logs.csv", "-o", tmp_path / "a.signature")

        assert page.open_file(f"{server.url}/site.html") == "passed"
        page.select_files(job_directory / "logs.csv")
        page.submit_form()
        assert_matches_command(page, tmp_path / "a.signature", job_directory / "logs.csv")
        assert server.requests == ["/site.html"]


@pytest.mark.parametrize("browser", ["chromium"], indirect=True)
@pytest.mark.slow
def test_damaged_file_gives_no_diagnosis(browser, html_path, job_directory, tmp_path):
    content = html_path.read_bytes()
    (tmp_path / "truncated.html").write_bytes(content[:1_000_000])
    assert "This file is incomplete" in browser.open_file((tmp_path / "truncated.html").as_uri())

    encoded = re.findall(rb'<script type="application/gzip">([^<]*)', content)[-1]
    files = unpack_archive(base64.b64decode(encoded))
    manifest = json.loads(files["publication/manifest.json"])
    manifest["self_test"]["rule_scores"]["healthy"] += 0.01
    archive = pack_archive(files | {"publication/manifest.json": json.dumps(manifest).encode()})
    (tmp_path / "wrong.html").write_bytes(content.replace(encoded, base64.b64encode(archive)))
    assert "Self-test FAILED" in browser.open_file((tmp_path / "wrong.html").as_uri())
    browser.select_files(job_directory / "text.CEL")
    assert "Self-test FAILED" in browser.submit_form()
