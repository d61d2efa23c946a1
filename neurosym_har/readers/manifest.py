"""Resolves DATA to recordings: a manifest file or DataFrame, a directory, a path pattern, or one file."""

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from neurosym_har.errors import InputError, aggregate_notices, emit_notice, format_suggestion
from neurosym_har.readers import directories, mmfi
from neurosym_har.readers.cells import (
    MIN_NUMERIC_COLUMN_COUNT,
    find_numbered_series,
    is_number,
    is_numeric_table_start,
)
from neurosym_har.readers.directories import ManifestRow
from neurosym_har.readers.sources import RATE_COLUMNS, SPAN_COLUMNS, ReaderConfig, build_recordings
from neurosym_har.readers.tables import Table, has_header, read_table
from neurosym_har.recordings import STREAMS, FileOptions, Recording, Stream
from neurosym_har.support.files import StrPath
from neurosym_har.support.names import normalize_name
from neurosym_har.support.outputs import write_csv

if TYPE_CHECKING:
    import pandas as pd

_DirectoryIndexer = Callable[[Path], dict[str, list[Path]]]

_SPREADSHEET_SUFFIXES = (".xlsx", ".xls", ".ods", ".numbers")
_NUMERIC_COLUMNS = SPAN_COLUMNS + RATE_COLUMNS
_EXPECTED_COLUMNS = "a column of paths: csi, keypoints, video or latents"
_FILE_LIST_NAME = re.compile(r"(?i)(annotations?|labels?|meta_?(data)?|index)$")
_TIME_SUFFIX = r"(_?time)?(_in)?(_?(s|secs?|seconds|ms|min))?"
# Likely misnamings of reserved columns. As free-form columns, their values would be silently ignored.
_MISNAMED_COLUMN_PATTERNS = {
    "start_s": f"(start|begin|onset){_TIME_SUFFIX}",
    "end_s": f"(end|stop|finish){_TIME_SUFFIX}",
    "offset_s": f"offset{_TIME_SUFFIX}",
    "activity": "label|class|action|activities",
}


@aggregate_notices()
def read_recordings(
    data: StrPath | pd.DataFrame, stream: Stream = "csi", **read_options: Unpack[FileOptions]
) -> list[Recording]:
    """List the recordings in `data`. Their signals are read on first access.

    Args:
        data: A manifest file, a directory, a path pattern such as `{subject}_{activity}.dat`, one file, or
            a manifest as a DataFrame, whose paths are relative to the working directory.
        stream: The stream of files for which neither a manifest nor the suffix determines it: `csi`,
            `keypoints`, `video` or `latents`.
        **read_options: `rate_hz`, `fps`, `window_s`, `format` and `skeleton`, as described in `FileOptions`.
            A manifest column of the same name takes precedence.

    Returns:
        One recording per manifest row or file, or per clip or labelled span if a file contains several.

    Raises:
        InputError: If a file is missing, the manifest or an option is invalid, or two labels are ambiguous.
    """
    config = ReaderConfig().apply_overrides(read_options)
    return build_recordings(_list_rows(data, stream, config), config)


def list_manifest_rows(
    data: StrPath | pd.DataFrame, stream: Stream = "csi", **read_options: Unpack[FileOptions]
) -> list[dict[str, Any]]:
    """List `data` as manifest rows, with `read_options` as additional columns and files as `Path`s.

    A CSI file that labels its own packets gets a row per span.
    """
    defaults = {name: value for name, value in read_options.items() if value is not None}
    config = ReaderConfig().apply_overrides(read_options)
    rows = [cells for row in _list_rows(data, stream, config) for cells in _expand_spans(row, config)]
    return [cells | {name: cells.get(name) or value for name, value in defaults.items()} for cells in rows]


def _expand_spans(row: ManifestRow, config: ReaderConfig) -> list[dict[str, Any]]:
    """Return the cells of each span that the row's CSI file labels, or else the row's own cells."""
    cells = row[1]
    if cells.get("csi") and not cells.get("activity"):
        with suppress(InputError):  # The manifest may be written in order to add the missing option.
            spans = build_recordings([row], config)
            has_clips = any("clip_index" in span.columns for span in spans)
            if any(span.activity for span in spans) and not has_clips:
                return [
                    cells
                    | {"activity": span.activity or ""}
                    | ({} if span.end_s is None else {"start_s": span.start_s, "end_s": span.end_s})
                    for span in spans
                ]
    return [cells]


def write_manifest(
    rows: Iterable[Mapping[str, Any]], path: StrPath, kind: str = "manifest", overwrite: bool = False
) -> None:
    """Write rows like those of `list_manifest_rows`, with their paths relative to the new file."""
    import pandas as pd

    def format_cell(value: Any) -> Any:
        if not isinstance(value, Path):
            return value
        try:
            relative = Path(os.path.relpath(value.parent.resolve() / value.name, Path(path).resolve().parent))
        except ValueError:  # The file is on another drive.
            return value.resolve().as_posix()
        # The prefix prevents a spreadsheet from evaluating a name such as `=a.dat` as a formula.
        return relative.as_posix() if re.match(r"[\w.]", str(relative)) else f"./{relative.as_posix()}"

    table = pd.DataFrame([{name: format_cell(value) for name, value in row.items()} for row in rows])
    leading_columns = [name for name in STREAMS if name in table] + ["activity"]
    ordered_columns = [*dict.fromkeys([*leading_columns, *table.columns])]
    write_csv(table.reindex(columns=ordered_columns), path, kind, overwrite)


def find_manifest(directory: Path) -> Path | None:
    """Find a directory's `manifest.csv`, in any letter case."""
    file = _resolve_case_insensitively(directory, "manifest.csv", _index_directory)
    return file if file.is_file() else None


def is_manifest(path: Path) -> bool:
    is_spreadsheet = path.suffix.lower() in _SPREADSHEET_SUFFIXES
    return is_spreadsheet or has_header(path, _is_manifest_header) or bool(_describe_file_list(path))


def _describe_file_list(path: Path) -> str | None:
    """If a table such as annotation.csv names files below it, say how to convert it to a manifest."""
    if not _FILE_LIST_NAME.match(path.stem) or not has_header(path, _is_file_list_header):
        return None
    table = read_table(path, _is_file_list_header, _EXPECTED_COLUMNS)
    files = {name: file for file in path.parent.rglob("*.*") for name in (file.stem, file.name)}
    for name, cell in zip(table.columns, table.rows[0], strict=True):
        if cell in files and not cell.isdecimal():
            return (
                f"{path}: lists files in its column {name}, but is not a manifest. To make it one, rename "
                f"that column to csi, write its cells as paths such as "
                f"{files[cell].relative_to(path.parent).as_posix()}, add a column activity with one label "
                "per row, and save it as manifest.csv."
            )
    return None


def _is_file_list_header(names: list[str]) -> bool:
    return (
        len(names) > 1 and all(names[1:]) and not (_has_stream_column(names) or is_numeric_table_start(names))
    )


def _list_rows(data: Any, stream: Stream, config: ReaderConfig) -> list[ManifestRow]:
    if hasattr(data, "columns"):
        return list(_parse_rows(_convert_dataframe(data), Path(), "row"))
    if not isinstance(data, str | os.PathLike):
        raise InputError(f"data must be a path or a DataFrame; got a {type(data).__name__}.")
    path = Path(data)
    detector = partial(directories.detect_stream, default=stream, has_format=bool(config.format.text))
    if directories.is_pattern(path):
        return [_parse_pattern_row(*row) for row in directories.list_pattern_rows(path, detector)]
    if not path.exists():
        raise InputError(f"{path}: no such file or directory. Check the path.")
    if path.suffix.lower() in _SPREADSHEET_SUFFIXES:
        raise InputError(f"{path}: is a spreadsheet. Save it as CSV, and pass that file.")
    path = find_manifest(path) or path
    if message := _describe_file_list(path):
        raise InputError(message)
    if is_manifest(path):
        return list(_parse_rows(read_table(path, _has_stream_column, _EXPECTED_COLUMNS), path.parent, "line"))
    if action_directories := mmfi.find_action_directories(path):
        return mmfi.list_action_rows(action_directories, config.format)
    if splits := directories.find_split_directories(path):
        return [
            (location, {**cells, "split": split})
            for directory, split in splits.items()
            for location, cells in _list_rows(directory, stream, config)
        ]
    return _list_directory_rows(path, detector)


def _list_directory_rows(path: Path, detector: directories.StreamDetector) -> list[ManifestRow]:
    """List a directory. A table in it that lists its files is reported, and never read as a recording."""
    entries = directories.list_entries(path)
    messages = {file: message for file in entries if (message := _describe_file_list(file))}
    try:
        rows = directories.list_directory_rows(path, detector)
    except InputError as error:
        raise InputError(next(iter(messages.values()), str(error))) from None
    for file, message in messages.items():
        if any(file in cells.values() for _, cells in rows):
            raise InputError(message)
        emit_notice(message)
    return rows


def _has_stream_column(names: list[str]) -> bool:
    return any(stream in names for stream in STREAMS)


def _is_manifest_header(names: list[str]) -> bool:
    # A table with a label column and few others is a manifest, even if its path column is misnamed.
    has_paths = any(re.fullmatch("file|path|file_?(name|path)", name) for name in names)
    is_narrow = len(names) < 12 and not find_numbered_series(names)
    if sum(map(is_number, names)) >= MIN_NUMERIC_COLUMN_COUNT:  # A data row may start with the tag CSI.
        return False
    return _has_stream_column(names) or (is_narrow and ("activity" in names or has_paths))


def _normalize_columns(location: object, columns: Iterable[str]) -> list[str]:
    """Rename columns such as `Start (s)` to `start_s`, and reject misnamed reserved columns."""
    names = list(columns)
    normalized_names = [normalize_name(re.sub(r"[][()]", " ", name)) for name in names]
    for index, normalized in enumerate(normalized_names):
        if normalized in _NUMERIC_COLUMNS and normalized not in names:
            names[index] = normalized
    for name, normalized in zip(names, normalized_names, strict=True):
        for expected, pattern in _MISNAMED_COLUMN_PATTERNS.items():
            if expected not in names and re.fullmatch(pattern, normalized):
                unit = ", with its values in seconds" if expected in SPAN_COLUMNS else ""
                raise InputError(f"{location}: has {name} but no column {expected}. Rename it{unit}.")
    return names


def _convert_dataframe(dataframe: pd.DataFrame) -> Table:
    table = Table.from_dataframe(dataframe, Path("DataFrame"))
    has_duplicates = len(set(table.columns)) < len(table.columns)
    if not _has_stream_column(table.columns) or not table.rows or has_duplicates:
        raise InputError(
            f"A manifest DataFrame needs at least one row, unique column names and {_EXPECTED_COLUMNS}; got "
            f"{len(table.rows)} rows and the columns {table.columns}."
        )
    return table


def _parse_rows(table: Table, directory: Path, row_noun: str) -> Iterator[ManifestRow]:
    """Parse numeric cells, and resolve paths relative to `directory`."""
    table = replace(table, columns=_normalize_columns(table.path, table.columns))
    indexer = cache(_index_directory)
    for line_number, (_, cells) in zip(table.line_numbers, table.iter_records(), strict=True):
        location = f"{table.path}, {row_noun} {line_number}"
        row = _parse_numeric_cells(table, cells, location)
        for stream in filter(cells.get, STREAMS):
            row[stream] = _resolve_file(directory, cells[stream], location, indexer)
        yield location, row


def _parse_pattern_row(location: str, fields: dict[str, Any]) -> ManifestRow:
    cells = dict(zip(_normalize_columns(location, fields), fields.values(), strict=True))
    return location, _parse_numeric_cells(Table(Path(location), [], [], [], ","), cells, location)


def _parse_numeric_cells(table: Table, cells: dict[str, Any], location: str) -> dict[str, Any]:
    names = [name for name in _NUMERIC_COLUMNS if name in cells]
    return cells | {name: table.parse_number(cells[name], location, name) for name in names}


def _fold_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _index_directory(directory: Path) -> dict[str, list[Path]]:
    """Group a directory's entries by case-folded, NFC-normalized name."""
    entries: dict[str, list[Path]] = {}
    for entry in directory.iterdir() if directory.is_dir() else []:
        entries.setdefault(_fold_name(entry.name), []).append(entry)
    return entries


def _resolve_case_insensitively(path: Path, relative_path: str, indexer: _DirectoryIndexer) -> Path:
    """Join paths ignoring letter case and Unicode normalization, as Windows and macOS do, if unambiguous."""
    for part in Path(relative_path).parts:
        matches = [] if (path / part).exists() else indexer(path).get(_fold_name(part), [])
        path = matches[0] if len(matches) == 1 else path / part
    return path


def _resolve_file(directory: Path, cell: str, location: str, indexer: _DirectoryIndexer) -> Path:
    relative_path = cell.replace("\\", "/")
    file = directory / relative_path
    try:
        if file.exists() or (file := _resolve_case_insensitively(directory, relative_path, indexer)).exists():
            return file
        siblings = [entry.name for entry in directories.list_entries(file.parent)]
    except OSError:
        siblings = []
    advice = format_suggestion(file.name, siblings) if siblings else "Paths are relative to the manifest."
    raise InputError(f"{location}: there is no file {file}. {advice}")
