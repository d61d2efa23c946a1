"""Resumable HTTP downloads with retries and checksum verification."""

import hashlib
import io
from collections.abc import Mapping
from functools import partial
from importlib.metadata import version
from pathlib import Path

import requests
import smart_open.http
import tenacity
import urllib3
from filelock import FileLock

from neurosym_har.errors import InputError
from neurosym_har.support.files import MEGABYTE
from neurosym_har.support.progress import track_progress

_TIMEOUT_S = 60
_MAX_TRANSFER_ATTEMPTS = 10
# Retries of a request that fails before its body starts. They honour the Retry-After header.
_REQUEST_RETRY = urllib3.Retry(
    total=5,
    connect=2,
    backoff_factor=1,
    status_forcelist=(429, 500, 502, 503, 504),
    raise_on_status=False,
    retry_after_max=300,
)


def download_files(base_url: str, checksums: Mapping[str, str | None], directory: Path) -> None:
    """Download the files that are missing or corrupt, resuming each from its `.part` file.

    Args:
        base_url: The HTTP or HTTPS URL to which the file names are relative.
        checksums: The SHA-256 checksum of each file name, or None to skip its verification.
        directory: The destination.

    Raises:
        InputError: If a download fails after its retries, or a file has the wrong checksum.
    """
    has_one_file = len(checksums) == 1
    # The lock keeps two processes from appending to the same partial file.
    with FileLock(directory / ".download.lock"), _create_session() as session:
        for name in checksums if has_one_file else track_progress(checksums, "Downloading"):
            if not _is_intact(directory / name, checksums[name]):
                url = f"{base_url.rstrip('/')}/{name}"
                _download_file(session, url, directory / name, checksums[name], show_progress=has_one_file)


def _create_session() -> requests.Session:
    session = requests.Session()
    # Zenodo throttles or rejects the default user agent of requests.
    session.headers["User-Agent"] = f"neurosym-har/{version('neurosym-har')}"
    for scheme in "http://", "https://":
        session.mount(scheme, requests.adapters.HTTPAdapter(max_retries=_REQUEST_RETRY))
    return session


def _is_intact(path: Path, checksum: str | None) -> bool:
    if not path.is_file() or checksum is None:
        return path.is_file()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == checksum


def _download_file(
    session: requests.Session, url: str, path: Path, checksum: str | None, show_progress: bool
) -> None:
    partial_path = path.with_name(f"{path.name}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        _append_remaining_bytes(session, url, partial_path, show_progress)
    except (OSError, urllib3.exceptions.HTTPError) as error:
        raise InputError(
            f"{url}: download failed ({_describe_failure(error)}). Run the command again to resume, or save "
            f"the file as {path} manually."
        ) from error
    if not _is_intact(partial_path, checksum):
        partial_path.unlink()
        raise InputError(
            f"{url}: does not match the pinned checksum and was discarded. Run the command again, "
            "or check the mirror."
        )
    partial_path.replace(path)


@tenacity.retry(
    retry=tenacity.retry_if_exception_type((urllib3.exceptions.HTTPError, io.UnsupportedOperation)),
    stop=tenacity.stop_after_attempt(_MAX_TRANSFER_ATTEMPTS),
    reraise=True,
)
def _append_remaining_bytes(session: requests.Session, url: str, path: Path, show_progress: bool) -> None:
    """Append to `path` the bytes of `url` that it lacks. An interrupted transfer is retried."""
    with (
        smart_open.http.open(url, "rb", session=session, timeout=_TIMEOUT_S) as source,
        path.open("ab") as output,
    ):
        try:
            if (offset := output.tell()) and source.seek(offset) != offset:
                raise io.UnsupportedOperation("the partial file is longer than the remote file")
        except io.UnsupportedOperation:  # The transfer cannot be resumed, so the next attempt starts at 0.
            output.truncate(0)
            raise
        chunks = iter(partial(source.read, MEGABYTE), b"")
        chunk_count = max(source.content_length - offset, 0) // MEGABYTE + 1  # type: ignore[attr-defined]
        output.writelines(track_progress(chunks, "Downloading", chunk_count) if show_progress else chunks)


def _describe_failure(error: Exception) -> str:
    match error:
        case requests.RequestException(response=requests.Response(status_code=status_code)):
            return f"status {status_code}"
        case requests.ConnectionError() | requests.Timeout():
            return "no response"
        case urllib3.exceptions.HTTPError():
            return "the connection was interrupted"
    return str(error)
