import gzip
import random

import pytest

from samescale.download.download import NotFoundError, download_file, download_page, verify_gzip
from samescale.errors import DownloadError
from samescale.runtime.io.atomic import replace_atomically

pytestmark = pytest.mark.usefixtures("site")

CONTENT = gzip.compress(random.Random(0).randbytes(400_000))


@pytest.fixture
def download_with_failures(site, tmp_path):
    def download_with_failures(*failures):
        site.files.setdefault("/file.gz", CONTENT)
        site.injected_failures["/file.gz"] = list(failures)
        with replace_atomically(tmp_path / "file.gz") as temporary_path:
            download_file(f"{site.url}/file.gz", temporary_path, verify_gzip)
        return (tmp_path / "file.gz").read_bytes()

    return download_with_failures


RETRYABLE_FAILURES = [
    503,
    429,
    403,
    "captcha",
    "truncated",
    "truncated unsized",
    "truncated encoded",
    "truncated unsized encoded",
    "truncated unsized mislabelled",
]


@pytest.mark.parametrize("transfer_mode", ["", "unsized", "encoded", "unsized encoded", "mislabelled"])
def test_download_matches_served_file(download_with_failures, site, transfer_mode):
    assert download_with_failures(transfer_mode) == CONTENT
    assert len(site.requests) == 1


@pytest.mark.parametrize("failure", RETRYABLE_FAILURES)
def test_transient_failure_is_retried(download_with_failures, site, failure):
    assert download_with_failures(failure, failure) == CONTENT
    assert len(site.requests) == 3


@pytest.mark.parametrize("failure", RETRYABLE_FAILURES)
def test_persistent_failure_leaves_no_file(download_with_failures, tmp_path, failure):
    with pytest.raises(DownloadError, match=r"file\.gz could not be downloaded in 4 attempts"):
        download_with_failures(*[failure] * 4)
    assert list(tmp_path.iterdir()) == []


def test_not_found_is_not_retried(download_with_failures, site):
    with pytest.raises(NotFoundError, match="404"):
        download_with_failures(404)
    assert len(site.requests) == 1


def test_interrupted_download_resumes_with_range_request(download_with_failures, site):
    site.supports_ranges = True
    assert download_with_failures("truncated", 503, "truncated") == CONTENT
    assert site.bytes_sent < 1.4 * len(CONTENT)  # Restarting would take twice the size.


def test_unresponsive_server_times_out(download_with_failures, monkeypatch):
    monkeypatch.setattr("samescale.download.download.TIMEOUTS", (5, 0.05))
    with pytest.raises(DownloadError, match="timed out"):
        download_with_failures(*["timeout"] * 4)


def test_login_page_is_rejected(download_with_failures, site):
    site.files["/file.gz"] = b"<html>Please log in</html>"
    with pytest.raises(DownloadError, match="instead of the file"):
        download_with_failures()


def test_offline_makes_no_request(download_with_failures, site, monkeypatch):
    monkeypatch.setenv("SAMESCALE_OFFLINE", "1")
    with pytest.raises(DownloadError, match="SAMESCALE_OFFLINE"):
        download_with_failures()
    assert site.requests == []


def test_page_is_decoded_and_retried_if_truncated(site):
    site.files["/page"] = b"one line\nand another one\n"
    site.injected_failures["/page"] = ["truncated unsized", "encoded"]
    assert download_page(f"{site.url}/page") == "one line\nand another one\n"
