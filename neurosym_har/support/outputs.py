"""Writing output files with overwrite protection.

An output may replace only an unmodified output of the same `kind`, and never an input. A `kind` is a short
description, such as "model" or "audit report". An archive stores its kind. Tables and images cannot, so a
registry file records a hash of the kind and content of each. A modified file no longer matches its hash.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from neurosym_har.errors import InputError
from neurosym_har.support import files
from neurosym_har.support.files import StrPath

if TYPE_CHECKING:
    import pandas as pd

InputPaths = Iterable[StrPath | None]


def check_output(path: StrPath, kind: str, inputs: InputPaths = (), overwrite: bool = False) -> Path:
    """Return `path` if an output of `kind` may be written there. Call it before a long computation.

    Args:
        inputs: The paths that the run reads. None and nonexistent paths are ignored.
        overwrite: Allow replacing any existing file except one of `inputs`.
    """
    path = files.check_writable(path)
    if not path.exists():
        return path
    if any(input_path and Path(input_path).exists() and path.samefile(input_path) for input_path in inputs):
        raise InputError(f"{path}: is an input of this command and would be lost. Name another output.")
    if not overwrite and not is_replaceable(path, kind):
        raise InputError(
            f"{path}: exists and would be lost: it is not the {kind} that neurosym-har wrote, or was edited "
            "since. Name another output, or move this file away."
        )
    return path


def is_replaceable(path: Path, kind: str) -> bool:
    """Return whether `path` is absent, empty, or an unmodified output of `kind`."""
    if not path.exists() or not path.stat().st_size or files.read_archive_kind(path) == kind:
        return True
    registry_path = _get_registry_path()
    return registry_path.is_file() and _make_registry_entry(path, kind) in registry_path.read_bytes()


@contextmanager
def write_output(
    path: StrPath, kind: str, inputs: InputPaths = (), overwrite: bool = False
) -> Iterator[Path]:
    """Yield a temporary path, which is registered and renamed to `path` if the block succeeds."""
    with files.write_atomically(check_output(path, kind, inputs, overwrite)) as temporary_path:
        yield temporary_path
        if files.read_archive_kind(temporary_path) is None:
            # An unregistered output is merely protected from replacement, so a failure here is not fatal.
            with suppress(OSError):
                _get_registry_path().parent.mkdir(parents=True, exist_ok=True)
                with _get_registry_path().open("ab") as registry:
                    registry.write(_make_registry_entry(temporary_path, kind))


def write_text(text: str, path: StrPath, kind: str, overwrite: bool = False) -> None:
    """Write a UTF-8 output file."""
    with write_output(path, kind, overwrite=overwrite) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def write_csv(table: pd.DataFrame, path: StrPath, kind: str, overwrite: bool = False) -> None:
    """Write a table without its index, with spreadsheet formulas escaped."""
    with write_output(path, kind, overwrite=overwrite) as temporary_path:
        _escape_formulas(table).to_csv(temporary_path, index=False)


def append_csv(table: pd.DataFrame, path: StrPath) -> None:
    """Append rows to a CSV log, which must be new or have the same columns."""
    path, table = files.check_writable(path), _escape_formulas(table)
    header = table[:0].to_csv(index=False).encode()
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+b") as log:
        log.seek(0)
        first_line = log.readline()
        if not first_line:
            log.write(header)
        elif first_line.splitlines() != header.splitlines():
            raise InputError(
                f"{path}: exists and is not a log with this model's columns, so it is unchanged. "
                "Name another output."
            )
        else:
            log.seek(-1, os.SEEK_END)
            if log.read() != b"\n":  # An earlier process was killed while writing a row.
                log.write(os.linesep.encode())
        log.write(table.to_csv(index=False, header=False).encode())


def _escape_formulas(table: pd.DataFrame) -> pd.DataFrame:
    """Prefix `'` to each cell and header that a spreadsheet would evaluate as a formula (CSV injection)."""

    def escape_cell(cell: object) -> object:
        is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{cell}" if is_formula else cell

    escaped = table.apply(lambda column: column if column.dtype.kind in "biuf" else column.map(escape_cell))
    return escaped.rename(columns=escape_cell)


def _get_registry_path() -> Path:
    from platformdirs import user_state_path

    # The state directory, because the cache directory may be deleted at any time.
    return user_state_path("neurosym_har") / "outputs"


def _make_registry_entry(path: Path, kind: str) -> bytes:
    return hashlib.sha256(f"{kind} {files.hash_content(path)}".encode()).hexdigest()[:32].encode() + b"\n"
