"""The disk cache for recomputable results. Processes may share it, and it may be deleted at any time.

An entry's key is a hash of all its inputs. An entry is written atomically, ends in a CRC-32 checksum, and is
read through an open file handle, which stays valid if the entry is deleted.
"""

import hashlib
import json
import os
import shutil
import tempfile
import time
import weakref
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import IO, Any

import numpy as np

from neurosym_har.errors import InputError, emit_notice
from neurosym_har.support.files import MEGABYTE, get_cache_directory, write_atomically
from neurosym_har.support.lazy import LazyArray

# Least recently used entries are evicted beyond this size, this fraction of the free disk space, or this age.
MAX_CACHE_BYTES, MAX_DISK_FRACTION, MAX_ENTRY_AGE_S = 16 * 1024 * MEGABYTE, 0.25, 30 * 24 * 3600
_CHECKSUM_BYTES = 4


def make_cache_key(*parts: Any) -> str:
    """Hash arrays and JSON-serialisable values."""
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            digest.update(f"{part.dtype.str}{part.shape}".encode() + part.tobytes())
        else:
            digest.update(f"{json.dumps(part)},".encode())
    return digest.hexdigest()[:32]


@cache
def hash_source_code(*packages: str) -> str:
    """Hash the source files of these subpackages, so that an upgrade or an edit invalidates cache keys."""
    root = Path(__file__).parents[1]
    paths = sorted(path for package in packages for path in (root / package).rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


def load_or_compute_bytes(kind: str, key: str, compute: Callable[[], bytes]) -> bytes:
    """Return the entry for `key`, calling `compute` and storing its result if it is missing or corrupt."""
    path = _get_entry_path(kind, key)
    if file := _open_verified_entry(path):
        with file:
            return file.read()[:-_CHECKSUM_BYTES]
    data = compute()
    try:
        _write_entry(path, [data])
    except InputError as error:
        _report_write_failure(error, kind)
    return data


def load_or_compute_array(
    kind: str, key: str, shape: tuple[int, ...], dtype: Any, compute: Callable[[], Iterable[np.ndarray]]
) -> LazyArray:
    """Return a disk-backed array. A file lock ensures that only one process computes it.

    Args:
        compute: Yields consecutive blocks of rows. It is called if the entry is missing or corrupt.
    """
    from filelock import FileLock

    def compute_chunks() -> Iterable[bytes]:
        return (np.asarray(block, dtype).tobytes() for block in compute())

    path, file = _get_entry_path(kind, key), None
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{path}.lock"):
            if (file := _open_verified_entry(path)) is None:
                _write_entry(path, compute_chunks())
                file = path.open("rb")
    except (InputError, OSError) as error:
        file = tempfile.TemporaryFile()  # noqa: SIM115 (it is closed with the array)
        file.writelines(compute_chunks())  # Raises again if the input data, not the cache, caused the error.
        file.flush()
        _report_write_failure(error, kind)
    # Each read maps the file again, because the pages of a persistent map would count as resident memory.
    array = LazyArray(shape, dtype, lambda rows: np.asarray(np.memmap(file, dtype, "r", shape=shape)[rows]))
    weakref.finalize(array, file.close)
    return array


def _get_entry_path(kind: str, key: str) -> Path:
    return get_cache_directory() / "computed" / f"{key}.{kind}"


def _open_verified_entry(path: Path) -> IO[bytes] | None:
    """Open an entry at offset 0 and mark it as used. Return None if it is missing or fails its checksum."""
    try:
        file = path.open("rb")
    except OSError:
        return None
    remaining_bytes, checksum = os.fstat(file.fileno()).st_size - _CHECKSUM_BYTES, 0
    while remaining_bytes > 0 and (chunk := file.read(min(remaining_bytes, MEGABYTE))):
        remaining_bytes, checksum = remaining_bytes - len(chunk), zlib.crc32(chunk, checksum)
    if file.read() != checksum.to_bytes(_CHECKSUM_BYTES):
        file.close()
        return None
    with suppress(OSError):
        os.utime(path)
    file.seek(0)
    return file


def _write_entry(path: Path, chunks: Iterable[bytes]) -> None:
    checksum = 0
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        for chunk in chunks:
            checksum = zlib.crc32(chunk, checksum)
            file.write(chunk)
        file.write(checksum.to_bytes(_CHECKSUM_BYTES))
    with suppress(OSError):  # Another process may be evicting entries concurrently.
        _evict_entries(path)


def _evict_entries(newest: Path) -> None:
    entries = {path: path.stat() for path in newest.parent.glob("[!.]*")}
    used_bytes = sum(status.st_size for status in entries.values())
    max_bytes = min(MAX_CACHE_BYTES, MAX_DISK_FRACTION * (shutil.disk_usage(newest.parent).free + used_bytes))
    for path in sorted(entries.keys() - {newest}, key=lambda path: entries[path].st_mtime):
        if used_bytes > max_bytes or time.time() - entries[path].st_mtime > MAX_ENTRY_AGE_S:
            with suppress(OSError):  # Windows cannot delete an open file.
                path.unlink()
                used_bytes -= entries[path].st_size


def _report_write_failure(error: Exception, kind: str) -> None:
    cause = getattr(error.__cause__ or error, "strerror", None) or "not a writable directory"
    emit_notice(
        f"{get_cache_directory()}: cannot cache the {kind} ({cause}), which will be computed again next "
        "time. Set NEUROSYM_HAR_CACHE to another directory."
    )
