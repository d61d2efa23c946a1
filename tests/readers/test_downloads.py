"""Tests of retries and resumption against an HTTP server on the loopback interface."""

import hashlib
import random
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from neurosym_har.errors import InputError
from neurosym_har.readers.downloads import download_files
from neurosym_har.support.files import MEGABYTE

CONTENT = random.Random(0).randbytes(3 * MEGABYTE)


class ScriptedHandler(BaseHTTPRequestHandler):
    """Serves CONTENT. Each request consumes one of the server's `faults`: a status code or "disconnect"."""

    def do_GET(self):
        self.server.request_headers.append(self.headers)
        fault = self.server.faults.pop(0) if self.server.faults else None
        if isinstance(fault, int):
            self.send_response(fault)
            self.send_header("Retry-After", "7")
            self.end_headers()
            return
        byte_range = self.headers["Range"] if self.server.supports_ranges else None
        offset = int(byte_range.removeprefix("bytes=").rstrip("-")) if byte_range else 0
        self.send_response(206 if byte_range else 200)
        if byte_range:
            self.send_header("Content-Range", f"bytes {offset}-{len(CONTENT) - 1}/{len(CONTENT)}")
        self.send_header("Content-Length", str(len(CONTENT) - offset))
        self.end_headers()
        self.wfile.write(CONTENT[offset : -1000 if fault else None])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), ScriptedHandler) as server:
        server.faults, server.request_headers, server.supports_ranges = [], [], True
        server.handle_error = lambda *_: None  # The client closes a response when it seeks.
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def download_content(server, directory, checksum=None):
    download_files(f"http://127.0.0.1:{server.server_port}", {"a.zip": checksum}, directory)
    return (directory / "a.zip").read_bytes()


def test_request_identifies_the_toolkit(server, tmp_path):
    download_content(server, tmp_path)
    assert server.request_headers[0]["User-Agent"].startswith("neurosym-har/")


def test_downloaded_file_has_default_permissions(server, tmp_path):
    download_content(server, tmp_path)
    (tmp_path / "reference").touch()
    assert (tmp_path / "a.zip").stat().st_mode == (tmp_path / "reference").stat().st_mode


def test_interrupted_transfer_resumes_with_range_request(server, tmp_path):
    server.faults = ["disconnect"]
    assert download_content(server, tmp_path, hashlib.sha256(CONTENT).hexdigest()) == CONTENT
    assert server.request_headers[-1]["Range"] == f"bytes={2 * MEGABYTE}-"


def test_second_call_resumes_failed_download(server, tmp_path):
    server.faults = ["disconnect", 403]
    with pytest.raises(InputError, match=r"status 403.*resume"):
        download_content(server, tmp_path)
    assert not (tmp_path / "a.zip").exists()
    assert download_content(server, tmp_path) == CONTENT
    assert server.request_headers[-1]["Range"] == f"bytes={2 * MEGABYTE}-"


@pytest.mark.parametrize(("supports_ranges", "partial_size"), [(False, MEGABYTE), (True, 4 * MEGABYTE)])
def test_download_restarts_if_it_cannot_resume(server, tmp_path, supports_ranges, partial_size):
    server.supports_ranges = supports_ranges
    (tmp_path / "a.zip.part").write_bytes(bytes(partial_size))
    assert download_content(server, tmp_path) == CONTENT


@pytest.mark.parametrize("status_code", [429, 503])
def test_throttled_request_is_retried_after_the_stated_delay(server, tmp_path, monkeypatch, status_code):
    delays_s, server.faults = [], [status_code]
    monkeypatch.setattr("time.sleep", delays_s.append)
    assert download_content(server, tmp_path) == CONTENT
    assert delays_s == [7]
