"""Path validation, text decoding, content hashes and atomic writes."""

import hashlib
import os
import re
import signal
import sys
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from neurosym_har.errors import InputError

if sys.platform != "win32":
    import fcntl

StrPath = str | os.PathLike[str]
MEGABYTE = 2**20

# A wheel has programs/ and knowledge/ inside the package, and a checkout has them beside it.
_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_DATA_ROOT = _PACKAGE_DIRECTORY if (_PACKAGE_DIRECTORY / "programs").is_dir() else _PACKAGE_DIRECTORY.parent
PROGRAMS_DIRECTORY, KNOWLEDGE_DIRECTORY = _DATA_ROOT / "programs", _DATA_ROOT / "knowledge"

_TEMPORARY_PREFIX = ".neurosym-har-draft-"
_LOCK_GRACE_PERIOD_S = 60
_ARCHIVE_HEADER = re.compile(rb'\{"__metadata__":\{"neurosym_har".*?\\"kind\\": \\"(?P<kind>[^\\]*)')


def check_input_file(path: StrPath, limit_bytes: int | None = None) -> Path:
    """Return `path` if it is a regular file of at most `limit_bytes`."""
    path = Path(path)
    if not path.is_file():
        raise InputError(f"{path}: {'not a file' if path.exists() else 'no such file'}. Check the path.")
    if limit_bytes is not None and path.stat().st_size > limit_bytes:
        raise InputError(
            f"{path}: {path.stat().st_size / MEGABYTE:.1f} MB is over the limit of "
            f"{limit_bytes / MEGABYTE:g} MB for this file type. Split it, or check the path."
        )
    return path


def read_text(path: StrPath, limit_bytes: int) -> str:
    """Read a file of at most `limit_bytes`, and decode it with `decode_text`."""
    return decode_text(check_input_file(path, limit_bytes).read_bytes(), path)


def decode_text(data: bytes, location: object = "text") -> str:
    """Decode UTF-8, UTF-16 or Windows-1252, and convert line endings to `\\n`."""
    from ftfy import guess_bytes

    try:
        text = guess_bytes(data)[0].removeprefix("\ufeff")
    except UnicodeDecodeError:
        raise InputError(f"{location}: is truncated or damaged UTF-16 text. Save it again.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


@contextmanager
def write_atomically(path: StrPath) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which replaces `path` only if the block succeeds.

    Use it directly for internal files only. Paths chosen by the user go through `outputs.write_output`.
    """
    path = check_writable(path)
    temporary_path = path.with_name(f"{_TEMPORARY_PREFIX}{uuid.uuid4().hex}{path.suffix}")
    with _raise_exit_on_sigterm():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            _remove_stale_temporary_files(path.parent)
            with _lock_file(temporary_path):
                yield temporary_path
                with temporary_path.open("rb+") as file:
                    os.fsync(file.fileno())
                temporary_path.replace(path)
        except OSError as error:
            cause = error.strerror or error
            raise InputError(f"{path}: cannot be written ({cause}). It is unchanged.") from error
        finally:
            with suppress(OSError):
                temporary_path.unlink()


def check_writable(path: StrPath) -> Path:
    """Return `path` if it is a regular file or absent, and its nearest existing ancestor is writable."""
    path = Path(path)
    if path.exists() and not path.is_file():
        raise InputError(f"{path}: exists and is not a regular file. Name a file to write.")
    directory = next(parent for parent in path.absolute().parents if parent.exists())
    if not directory.is_dir() or not os.access(directory, os.W_OK):
        raise InputError(f"{path}: {directory} is not a writable directory. Choose another path.")
    return path


def read_archive_kind(path: Path) -> str | None:
    """Return an archive's kind, such as "model", or None for any other file, without importing torch."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        match = _ARCHIVE_HEADER.match(file.read(256), pos=8)
    return match["kind"].decode() if match else None


def hash_content(path: Path) -> str:
    """Hash the bytes of a file, or of all files below a directory in path order. Names are not hashed."""
    digest = hashlib.sha256()
    for file_path in sorted(path.rglob("*")) if path.is_dir() else [path]:
        if file_path.is_file():
            with file_path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:32]


def read_file_stamp(path: Path) -> tuple[int, ...] | None:
    """Return (mtime_ns, ctime_ns, size, inode), which changes with every save, or None for a missing file."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino


def get_cache_directory() -> Path:
    """Return `NEUROSYM_HAR_CACHE` if it is set, or else the platform's user cache directory."""
    from platformdirs import user_cache_dir

    return Path(os.environ.get("NEUROSYM_HAR_CACHE") or user_cache_dir("neurosym_har"))


@contextmanager
def _raise_exit_on_sigterm() -> Iterator[None]:
    """Turn SIGTERM into `SystemExit`, so that `finally` blocks run, unless a handler is already installed."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, lambda signal_number, _: sys.exit(128 + signal_number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


@contextmanager
def _lock_file(path: Path) -> Iterator[None]:
    """Hold an advisory lock that marks a temporary file as in use. It is released if the process dies."""
    if sys.platform == "win32":
        yield
        return
    with path.open("wb") as file:
        with suppress(OSError):  # Some network file systems do not support locks.
            fcntl.flock(file, fcntl.LOCK_EX)
        yield


def _remove_stale_temporary_files(directory: Path) -> None:
    """Delete the temporary files of killed processes. On Windows, deleting an open file fails by itself."""
    for path in directory.glob(f"{_TEMPORARY_PREFIX}*"):
        with suppress(OSError):
            # A process creates the file, then locks it, then writes. A new empty file may not be locked yet.
            status = path.stat()
            if not status.st_size and time.time() - status.st_mtime < _LOCK_GRACE_PERIOD_S:
                continue
            if sys.platform != "win32":
                with path.open("rb+") as file:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            path.unlink()
