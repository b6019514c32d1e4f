"""End-to-end tests of the served page. Each test runs in Chromium and in Firefox."""

import codecs
import shutil
import signal
import urllib.request
from urllib.parse import urlsplit

import pandas as pd
import pytest
from studies import SIMULATOR, make_matrix, run_cli, write_array

import samescale as ss

# Delays each diagnosis, so that the job is still running when the test sends its signal.
DELAY_SCRIPT = """
import time
from samescale.runtime.signature.predictor import Predictor
diagnose = Predictor.diagnose_sample
Predictor.diagnose_sample = lambda *arguments: time.sleep(0.3) or diagnose(*arguments)
"""


@pytest.fixture(scope="module", params=["chromium", pytest.param("firefox", marks=pytest.mark.slow)])
def browser(request, get_browser):
    return get_browser(request.param)


@pytest.fixture(scope="module")
def array_page_url(run_server, signature):
    with run_server(signature) as (_, url, _):
        yield url


@pytest.fixture
def arrays(tmp_path):
    """A directory with a tumour sample, and a healthy sample in a subdirectory."""
    (tmp_path / "ward/Tuesday").mkdir(parents=True)
    write_array(tmp_path / "ward/Müller 肺.CEL", SIMULATOR.simulate_intensities(50, 1))
    write_array(tmp_path / "ward/Tuesday/Smith.CEL", SIMULATOR.simulate_intensities(51, 0))
    return tmp_path / "ward"


def download_calls(browser):
    return pd.read_csv(browser.download_file("Save CSV"), index_col="sample")["call"].to_dict()


@pytest.mark.parametrize("container", ["zip", "directory"])
def test_archive_or_directory_upload_diagnoses_all_samples(container, browser, array_page_url, arrays):
    browser.driver.get(array_page_url)
    if container == "directory":
        browser.drop_directory(arrays)
    else:
        browser.select_files(shutil.make_archive(arrays, container, arrays))
    assert "2 of 2 samples got a call" in browser.submit_form()
    assert download_calls(browser) == {"Müller 肺": "tumour", "Smith": "healthy"}


def test_downloads_match_cli_output(browser, array_page_url, signature_file, arrays, tmp_path):
    browser.upload_files(array_page_url, arrays / "Müller 肺.CEL")
    run_cli(
        "diagnose", signature_file, arrays / "Müller 肺.CEL", "-o", tmp_path / "t.csv", "--report", tmp_path / "r.html"
    )
    report = browser.download_file("Save report")
    assert report.name == "diagnosis of Müller 肺.html" and report.read_bytes() == (tmp_path / "r.html").read_bytes()
    assert browser.download_file("Save CSV").read_bytes() == codecs.BOM_UTF8 + (tmp_path / "t.csv").read_bytes()
    # The browser's own "Save page, HTML only" requests the URL again.
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(browser.driver.current_url) as response:
        assert "Müller 肺" in response.read().decode()


def test_each_patient_prints_on_one_page(browser, array_page_url, arrays):
    browser.upload_files(array_page_url, arrays / "Müller 肺.CEL", arrays / "Tuesday/Smith.CEL")
    browser.driver.execute_script("window.print = () => { window.wasAskedToPrint = true }")  # Its dialog would block.
    browser.find_element("#print").click()
    assert browser.driver.execute_script("return window.wasAskedToPrint")
    overview, first, second = browser.print_pages()
    assert "Müller" in first and "Smith" in second and "Next patient" not in overview
    browser.find_element(".patient:last-of-type .alone").click()
    [page] = browser.print_pages()
    assert "Smith" in page and "Müller" not in page and "For research use only" in page


def test_next_patient_and_back_show_empty_form(browser, array_page_url, arrays):
    def is_empty_form():
        return browser.find_element("#submit-button").is_enabled() and not browser.find_element("#selection").text

    browser.upload_files(array_page_url, arrays / "Tuesday/Smith.CEL")
    browser.click_link("Next patient")
    browser.wait_until(is_empty_form)
    assert "No file was chosen" in browser.submit_form()
    browser.driver.back()
    assert browser.find_element("h1").text == "Smith"
    browser.driver.back()
    browser.wait_until(is_empty_form)
    assert "No file was chosen" in browser.submit_form()


@pytest.mark.skipif(not hasattr(signal, "SIGHUP"), reason="needs SIGHUP")
def test_progress_is_shown_and_sighup_removes_uploads(browser, run_server, signature, arrays):
    for number in range(60):
        shutil.copy(arrays / "Tuesday/Smith.CEL", arrays / f"{number}.CEL")
    archive = shutil.make_archive(arrays, "tar", arrays)
    with run_server(signature, DELAY_SCRIPT) as (process, url, temporary_directory):
        browser.driver.get(url)
        browser.select_files(archive)
        browser.find_element("#submit-button").click()
        browser.wait_until(lambda: browser.find_element("#step").text == "Diagnosing")
        assert list(temporary_directory.rglob("ward.tar"))
        process.send_signal(signal.SIGHUP)
        process.wait(120)
        assert list(temporary_directory.iterdir()) == []
    assert "samescale" in browser.wait_until(lambda: browser.find_element("#errors").text)


def test_upload_over_size_limit_shows_error(browser, array_page_url, tmp_path):
    with (tmp_path / "huge.zip").open("wb") as file:
        file.truncate(2**30 + 1)
    assert "the limit is 1 GiB" in browser.upload_files(array_page_url, tmp_path / "huge.zip")


def test_adapted_signature_is_used_and_survives_restart(browser, run_server, matrix_signature, tmp_path):
    frame, sheet = make_matrix((5, 5), first=700)
    frame.to_csv(tmp_path / "site.csv")
    sheet.to_csv(tmp_path / "sheet.csv", index=False)
    expected = ss.adapt(matrix_signature, ss.open_study(tmp_path / "site.csv", tmp_path / "sheet.csv"), "class")
    with run_server(matrix_signature) as (_, url, _):
        browser.driver.get(url)
        browser.click_link("Adapt to this site")
        browser.select_files(tmp_path / "site.csv")
        browser.select_files(tmp_path / "sheet.csv", field="[name=samples]")
        browser.find_element("[name=label]").send_keys("class")
        browser.submit_form()
        saved_path = shutil.copy(browser.download_file("Save signature"), tmp_path)
        assert ss.load_signature(saved_path).checksum == expected.checksum
        assert "An adapted signature is in use" in browser.follow_link("Diagnose with it")
        browser.select_files(tmp_path / "site.csv")
        assert expected.checksum in browser.submit_form()
    with run_server(matrix_signature, port=urlsplit(url).port):
        assert "That result has expired" in browser.follow_link("Save CSV")
        assert "was restarted" in browser.follow_link("Next patient")
        browser.select_files(saved_path, field="[name=signature]")
        assert "adapted to a site" in browser.submit_form().lower()
        browser.select_files(tmp_path / "site.csv")
        assert expected.checksum in browser.submit_form()
