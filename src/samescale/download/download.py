"""HTTP downloads with retries, resumption and verification. Each ends with the complete file or with an error."""

import logging
import re
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import requests
import urllib3

from samescale.errors import DownloadError, FormatError, OutputError
from samescale.runtime.io import magic
from samescale.runtime.io.atomic import replace_atomically, translate_write_errors
from samescale.runtime.io.compression import open_decompressed, translate_read_errors
from samescale.runtime.io.limits import check_limit
from samescale.runtime.io.scratch import ScratchDirectory
from samescale.runtime.runner import track_progress
from samescale.runtime.settings import is_offline
from samescale.runtime.warning_log import NOTICE
from samescale.version import VERSION

logger = logging.getLogger("samescale")

TIMEOUTS = (15, 60)  # The connect and read timeouts, in seconds.
RETRY_DELAYS = (0.5, 1.5, 4.0)  # Seconds before each retry.
MAX_FILE_BYTES = 2**40
MAX_PAGE_BYTES = 2**26
_MAX_RETRY_AFTER_SECONDS = 60
_RETRYABLE_STATUSES = (403, 408, 425, 429, 500, 502, 503, 504)  # GEO answers 403 for valid URLs when it is busy.
_CHUNK_BYTES = 2**16
_HTML_PATTERN = re.compile(rb"(?i)(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?<(!doctype html|html|head|body|script|!--)")
PROXY_ADVICE = "Try again later, and check that no proxy or login page intercepts the request."
_UNEXPECTED_HTML_REASON = "the server sent a web page, such as a captcha or a login, instead of the file"


class NotFoundError(DownloadError):
    """The server answered that it has no such file."""


class _RetryableError(Exception):
    """A transient failure. `retry_after` is the delay in seconds that the server requested."""

    def __init__(self, reason: str, retry_after: float = 0) -> None:
        super().__init__(reason)
        self.retry_after = retry_after


def download_file(url: str, temporary_path: Path, verify: Callable[[Path], object]) -> None:
    """Download `url` to `temporary_path`, such as one from `replace_atomically`.

    A server need not declare the length, so `verify` must raise a `FormatError` if the file is incomplete.
    """

    def verify_file(is_length_known: bool) -> None:
        with temporary_path.open("rb") as file:
            if _HTML_PATTERN.match(file.read(1000)):
                raise _RetryableError(_UNEXPECTED_HTML_REASON)
        verify(temporary_path)

    _Transfer(url, temporary_path, MAX_FILE_BYTES).run(verify_file)


def download_page(url: str) -> str:
    """Return the text at `url`, such as a directory listing, up to `MAX_PAGE_BYTES`."""

    def verify(is_length_known: bool) -> None:
        content = page_path.read_bytes()
        if _HTML_PATTERN.match(content) and b"captcha" in content.lower():
            raise _RetryableError(_UNEXPECTED_HTML_REASON)
        if not is_length_known and not content.endswith((b"\n", b"</html>")):
            raise FormatError(f"{url} is truncated within a line.")

    with ScratchDirectory() as scratch:
        page_path = scratch.path / "page"
        _Transfer(url, page_path, MAX_PAGE_BYTES).run(verify)
        return page_path.read_text("latin-1")


def check_download_space(name: str, directory: Path, size: int) -> None:
    """Raise an `OutputError` unless `size` bytes fit in `directory`, which need not exist yet."""
    with translate_write_errors(directory):
        existing_directory = next(path for path in (directory, *directory.absolute().parents) if path.exists())
        free_bytes = shutil.disk_usage(existing_directory).free
    if size > free_bytes:
        raise OutputError(
            f"{name} takes {size / 1e6:,.0f} MB, but {directory} has only {free_bytes / 1e6:,.0f} MB free. "
            "Free some space or choose another directory."
        )


def verify_gzip(path: Path) -> None:
    """Raise a `FormatError` unless `path` is a complete gzip file."""
    with translate_read_errors(str(path)), path.open("rb") as file:
        content = open_decompressed(file)
        if content is file:
            raise FormatError(f"{path} is not gzipped. Download it again.")
        while content.read(2**20):
            pass


@dataclass
class _Transfer:
    """The download of one file, over one or more requests."""

    url: str
    path: Path
    max_bytes: int
    _resume_offset: int = 0  # The first byte that the next attempt requests.
    _validator: str = ""  # The ETag or Last-Modified value, for If-Range.

    def run(self, verify: Callable[[bool], object]) -> None:
        if is_offline():
            raise DownloadError(f"{self.url} is needed, but SAMESCALE_OFFLINE forbids downloads. Unset it.")
        failure_count = 0
        while True:
            previous_offset = self._resume_offset
            try:
                return self._attempt_download(verify)
            except _RetryableError as error:
                # Progress resets the count, so that a long download can finish.
                if self._resume_offset > previous_offset + 2**24:
                    failure_count = 0
                if failure_count == len(RETRY_DELAYS):
                    raise DownloadError(
                        f"{self.url} could not be downloaded in {failure_count + 1} attempts: {error}. "
                        "Check the connection, or try again later."
                    ) from error
                logger.log(NOTICE, "%s: %s. Trying again.", self.url, error)
                time.sleep(max(RETRY_DELAYS[failure_count], error.retry_after))
                failure_count += 1

    def _attempt_download(self, verify: Callable[[bool], object]) -> None:
        headers = {"User-Agent": f"samescale/{VERSION}", "Accept-Encoding": "identity"}
        if self._resume_offset:
            headers |= {"Range": f"bytes={self._resume_offset}-", "If-Range": self._validator}
        try:
            with requests.get(self.url, headers=headers, stream=True, timeout=TIMEOUTS) as response:
                self._check_status(response)
                is_length_known = self._receive_body(response)
        except requests.exceptions.SSLError as error:
            raise DownloadError(
                f"No secure connection could be made to {self.url}. Behind a proxy with a certificate of "
                "its own, set REQUESTS_CA_BUNDLE to that certificate."
            ) from error
        except (requests.Timeout, urllib3.exceptions.TimeoutError) as error:
            raise _RetryableError("the request timed out") from error
        except requests.ConnectionError as error:
            raise _RetryableError("there is no connection to the server") from error
        except (requests.RequestException, ValueError) as error:
            raise DownloadError(f"{self.url} cannot be downloaded: {error}. Check the URL.") from error
        except urllib3.exceptions.HTTPError as error:
            raise _RetryableError("the connection was interrupted") from error

        self._resume_offset = 0
        try:
            if response.headers.get("Content-Encoding", "").lower() in ("gzip", "x-gzip"):
                self._decode_content()
            verify(is_length_known)
        except FormatError as error:
            if not is_length_known:
                raise _RetryableError("the file arrived incomplete") from error
            problem = f"What the server sent for {self.url} is corrupt, or has an unexpected format."
            raise DownloadError(f"{problem} {PROXY_ADVICE}") from error

    def _check_status(self, response: requests.Response) -> None:
        status = response.status_code
        reason = f"the server answered {status}"
        if status in _RETRYABLE_STATUSES:
            retry_after = response.headers.get("Retry-After", "")
            delay = min(float(retry_after), _MAX_RETRY_AFTER_SECONDS) if retry_after.isdecimal() else 0
            raise _RetryableError(reason, delay)
        if self._resume_offset and status in (206, 416):
            if not response.headers.get("Content-Range", "").startswith(f"bytes {self._resume_offset}-"):
                self._resume_offset = 0
                raise _RetryableError("the server could not resume")
        elif status == 200:
            self._resume_offset = 0
        else:
            error_type = NotFoundError if status in (404, 410) else DownloadError
            raise error_type(f"{self.url} cannot be downloaded: {reason}. Check the URL.")

    def _receive_body(self, response: requests.Response) -> bool:
        """Write the body without decoding it. Return whether the protocol marked its end."""
        size = self._resume_offset
        remaining_bytes = response.raw.length_remaining
        total_bytes = None if remaining_bytes is None else size + remaining_bytes
        name = re.split("[/=]", self.url)[-1] if self.url.endswith(".gz") else self.url.rpartition("/")[2]
        check_download_space(name, self.path.parent, remaining_bytes or 0)
        validator = response.headers.get("ETag") or response.headers.get("Last-Modified", "")
        self._validator = "" if "Content-Encoding" in response.headers else validator
        with self.path.open("ab" if size else "wb") as file, track_progress(name, total_bytes) as advance:
            advance(size)
            # urllib3's decoder would accept a truncated gzip stream.
            for chunk in response.raw.stream(_CHUNK_BYTES, decode_content=False):
                size += len(chunk)
                check_limit(self.url, size, self.max_bytes, "bytes")
                file.write(chunk)
                self._resume_offset = size if self._validator else 0
                advance(len(chunk))
        if total_bytes is not None and size != total_bytes:
            raise _RetryableError("the connection was interrupted")
        return total_bytes is not None or response.raw.chunked

    def _decode_content(self) -> None:
        """Remove the gzip content encoding, unless the header only describes a file that is itself a .gz."""
        with translate_read_errors(self.url), self.path.open("rb") as file:
            if self.url.endswith(".gz") and open_decompressed(file).read(2) != magic.GZIP:
                return
        verify_gzip(self.path)
        with replace_atomically(self.path) as decoded, self.path.open("rb") as file, decoded.open("wb") as target:
            shutil.copyfileobj(open_decompressed(file), target)
