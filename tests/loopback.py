"""A loopback HTTP server with the paths of GEO and Bioconductor, and failure injection."""

import gzip
import hashlib
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PACKAGES_PATH = "/packages/release/data/annotation/src/contrib"
FAILURE_KEYWORDS = {"truncated", "unsized", "encoded", "mislabelled", "captcha", "timeout"}


class LoopbackServer(ThreadingHTTPServer):
    """Serves `files`. `injected_failures[path]` lists the failures of the next requests for `path`.

    A failure is an HTTP status, or a string of keywords: "truncated" (half of the body), "unsized" (no Content-Length),
    "encoded" (gzip content encoding), "mislabelled" (that header on an unencoded body), "captcha" (an HTML page with
    status 200) or "timeout" (no response).
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {}
        self.injected_failures = {}
        self.requests = []
        self.bytes_sent = 0
        self.serves_listings = True
        self.supports_ranges = False
        self.shutdown_event = threading.Event()

    def add_package(self, name, etag, content):
        record = f"Package: {name}\nVersion: {etag}\nDepends: R,\n        utils\n"
        record += f"MD5sum: {hashlib.md5(content).hexdigest()}\n\n"
        self.files[f"{PACKAGES_PATH}/PACKAGES"] = self.files.get(f"{PACKAGES_PATH}/PACKAGES", b"") + record.encode()
        path = f"{PACKAGES_PATH}/{name}_{etag}.tar.gz"
        self.files[path] = content
        return path

    def add_series_file(self, stub, accession, name, content):
        path = f"/geo/series/{stub}/{accession}/{'matrix' if 'series_matrix' in name else 'suppl'}/{name}"
        self.files[path] = content
        return path

    def get_content(self, path):
        names = [name.removeprefix(path) for name in self.files if name.startswith(path)]
        if path.endswith("/") and self.serves_listings and names:
            return "".join(f'<a href="{name}">{name}</a>\n' for name in names).encode()
        return self.files.get(path)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests.append(self.path)
        failure = server.injected_failures[self.path].pop(0) if server.injected_failures.get(self.path) else ""
        assert isinstance(failure, int) or set(failure.split()) <= FAILURE_KEYWORDS, failure
        body = server.get_content(self.path)
        if failure == "captcha":
            body = b"<!DOCTYPE html>\n<html><title>Checking your browser - reCAPTCHA</title></html>"
        if isinstance(failure, int) or body is None:
            return self.send_error(failure or 404)
        if failure == "timeout":
            return server.shutdown_event.wait()
        etag = f'"{hashlib.md5(body).hexdigest()}"'
        if server.supports_ranges and self.headers["If-Range"] == etag:
            start = int(self.headers["Range"].removeprefix("bytes=").rstrip("-"))
            self.send_response(206)
            self.send_header("Content-Range", f"bytes {start}-{len(body) - 1}/{len(body)}")
            body = body[start:]
        else:
            self.send_response(200)
        self.send_header("ETag", etag)
        if "encoded" in failure:
            body = gzip.compress(body)
        if "encoded" in failure or "mislabelled" in failure:
            self.send_header("Content-Encoding", "gzip")
        if "unsized" not in failure:
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        body = body[: len(body) // 2] if "truncated" in failure else body
        server.bytes_sent += len(body)
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def run_loopback_server(monkeypatch, cache_directory):
    """Start a server, point the GEO and Bioconductor URLs at it, and set the retry delays to zero."""
    with LoopbackServer() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("SAMESCALE_BIOC_URL", server.url)
        monkeypatch.setenv("SAMESCALE_GEO_URL", server.url)
        monkeypatch.setenv("SAMESCALE_CACHE", str(cache_directory))
        monkeypatch.setenv("SAMESCALE_OFFLINE", "0")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr("samescale.download.download.RETRY_DELAYS", (0, 0, 0))
        try:
            yield server
        finally:
            server.shutdown_event.set()
            server.shutdown()
