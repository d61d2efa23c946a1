"""Diagnosis of files that hold no readable data, and their exclusion from a larger data set."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path

from neurosym_har.errors import InputError, emit_notice

_HEAD_BYTES = 512
# The signatures of files that are mistaken for data, each with its description and conversion.
_MESSAGE_BY_SIGNATURE = {
    rb"\Z": "is empty. Record or copy it again.",
    rb"version https://git-lfs": "is a Git LFS pointer, not the data. Run git lfs pull in its repository.",
    rb"[./]*(git/)?annex/objects/": "is a git-annex pointer, not the data. Run git annex get on it.",
    rb"(?i)\s*<(!doctype html|html)": "is an HTML page, not the data. Download the raw file.",
    rb"\x1f\x8b\x08|BZh\d1AY|\xfd7zXZ|7z\xbc\xaf|Rar!\x1a": "is a compressed archive. Extract it.",
    rb"PAR1|ARROW1": "is a Parquet or Feather table. Convert it with pandas' DataFrame.to_csv.",
    rb"(?s)PK\x03\x04.{26}[^/]*/data\.pkl": "is a PyTorch file. Save each tensor with numpy.save.",
}


class UnreadableFileError(InputError):
    """A file is empty, truncated or in an unsupported format, so that no option makes it readable."""


def check_file_signature(path: Path) -> None:
    """Reject an empty file, a placeholder for the data, or a container that must be converted first.

    Args:
        path: Any path. Only a regular file is checked.

    Raises:
        UnreadableFileError: With the file's actual type and the conversion.
    """
    if not path.is_file():
        return
    with path.open("rb", buffering=0) as file:
        head = file.read(_HEAD_BYTES)
    for signature, message in _MESSAGE_BY_SIGNATURE.items():
        if re.match(signature, head):
            raise UnreadableFileError(f"{path}: {message}")


def map_readable[Key, Value](read: Callable[[Key], Value], files: Iterable[Key]) -> dict[Key, Value]:
    """Apply `read` to each distinct file, and omit a minority of unreadable files with a notice for each.

    Args:
        read: Reads one file.
        files: Hashable arguments of `read`.

    Returns:
        The result for each readable file, in order.

    Raises:
        UnreadableFileError: The first file's error, unless most files are readable.
    """
    results, errors = {}, []
    for file in dict.fromkeys(files):
        try:
            results[file] = read(file)
        except UnreadableFileError as error:
            errors.append(error)
    if errors and len(errors) >= len(results):
        raise errors[0]
    for message in map(str, errors):
        emit_notice(f"{message} This file is skipped.")
    return results
