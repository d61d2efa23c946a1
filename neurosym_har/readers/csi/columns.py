"""Extraction of subcarrier values, timestamps and labels from CSI tables with one row per packet."""

import re
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from neurosym_har.errors import InputError, emit_notice, format_short_list
from neurosym_har.readers.cells import (
    MIN_NUMERIC_COLUMN_COUNT,
    find_numbered_columns,
    find_numbered_series,
    parse_real,
)
from neurosym_har.readers.column_roles import find_time_column, infer_column_names, parse_time_column
from neurosym_har.readers.csi.axes import SUBCARRIER_COUNTS
from neurosym_har.readers.csi.clocks import Clock, compute_time_steps, is_clock, report_unused_clocks
from neurosym_har.readers.csi.json_lines import read_json_lines
from neurosym_har.readers.csi.labels import read_label_column
from neurosym_har.readers.formats import JSON_LINES_SUFFIXES, FormatSpec
from neurosym_har.readers.tables import Table, read_numeric_table

_TYPICAL_WIDTHS = SUBCARRIER_COUNTS | {2 * count for count in SUBCARRIER_COUNTS}
_MAX_METADATA_COUNT, _PROBE_ROW_COUNT = 32, 64
# For each word that marks real-part columns, the words that mark the matching imaginary parts.
_IMAGINARY_WORDS_BY_REAL_WORD = {
    "real": ("imag", "imaginary", "img"),
    "re": ("im",),
    "r": ("i",),
    "i": ("q",),
}
_PHASE_WORDS = {"phase", "phases", "pha", "ph", "angle"}
_WORDS_BY_ENCODING = {
    "decibels": {"db", "dbm"},
    "amplitude": {"amplitude", "amplitudes", "amp", "ampl", "magnitude", "mag", "abs"},
}


class CsiTable(NamedTuple):
    """The contents of a CSI table.

    Attributes:
        values: Shape (packet, subcarrier, antenna), or (row, column) if the header does not name the axes.
        expected_encoding: The encoding that the header or the layout suggests, as in `infer_encoding`.
        clock: The timestamps.
        labels: Each packet's label.
    """

    values: np.ndarray
    expected_encoding: str
    clock: Clock
    labels: np.ndarray | None


def read_csi_table(path: Path, format: FormatSpec) -> CsiTable:
    is_json = path.suffix.lower() in JSON_LINES_SUFFIXES
    table = read_json_lines(path) if is_json else read_numeric_table(path)
    index_columns = range(0)
    if format.column_range:
        table = _select_value_columns(table, *format.column_range)
    elif all(name.isdecimal() or not name for name in table.columns):
        table, index_columns = _name_unnamed_columns(table)
    else:
        table = infer_column_names(table, _TYPICAL_WIDTHS)
    values, expected_encoding = _read_values(table, format)
    if index_columns and values.ndim == 2 and values.shape[1] % len(index_columns) == 0:
        values = values.reshape(len(values), -1, len(index_columns)).transpose(0, 2, 1)
    return CsiTable(values, expected_encoding, _read_clock(table), read_label_column(table))


def _name_unnamed_columns(table: Table) -> tuple[Table, range]:
    """Name the columns of a table without a header. Also return the columns that list subcarrier indices."""
    probe = np.array([[*map(parse_real, row)] for row in table.rows[:_PROBE_ROW_COUNT]])
    constants = np.where((probe == probe[0]).all(axis=0) & (probe[0] % 1 == 0), probe[0], np.nan)
    width = max((column + 1 for column in np.flatnonzero(np.isfinite(probe).any(axis=0))), default=0)
    # Firmware prints its metadata, then the number of values or subcarriers, then the values.
    for column, constant in enumerate(constants[:_MAX_METADATA_COUNT]):
        value_count = width - column - 1
        if value_count in _TYPICAL_WIDTHS and value_count in (constant, 2 * constant) and len(probe) > 1:
            return _select_value_columns(table, column + 2, width), range(0)
    is_index_step = "".join("1" if 1 <= step <= 3 else "0" for step in np.diff(constants))
    run = re.search(f"1{{{2 * MIN_NUMERIC_COLUMN_COUNT},}}", is_index_step) if len(probe) > 1 else None
    index_columns = range(run.start(), run.end() + 1) if run and 2 * len(run[0]) < width else range(0)
    if index_columns:
        names = ["" if column in index_columns else str(column) for column in range(width)]
        table = replace(table, columns=names + [""] * (len(constants) - width))
    table = infer_column_names(table, _TYPICAL_WIDTHS)
    value_count = sum(map(str.isdecimal, table.columns))
    if 0 < value_count % 64 <= 6 and 64 < value_count < 400 and not index_columns:
        emit_notice(
            f"{table.path}: reads {value_count} unnamed columns as CSI, {value_count % 64} more than is "
            "usual. If some hold metadata, select the CSI with a format such as columns=5-132."
        )
    return table, index_columns


def _select_value_columns(table: Table, first: int, last: int) -> Table:
    """Number the columns `first` to `last`, counted from 1. Of unnamed others, only the clock gets a name."""
    if not first + MIN_NUMERIC_COLUMN_COUNT - 1 <= last <= len(table.columns):
        raise InputError(
            f"{table.path}: columns={first}-{last} must select at least {MIN_NUMERIC_COLUMN_COUNT} of its "
            f"{len(table.columns)} columns."
        )
    numbered = find_numbered_columns(table.columns)
    names = ["" if column in numbered else name for column, name in enumerate(table.columns)]
    names[first - 1 : last] = map(str, range(last - first + 1))
    table = replace(table, columns=names)
    if find_time_column(table) is None:
        for column in [column for column in _list_possible_clocks(table) if not names[column]][:1]:
            names[column] = "time"
    return table


def _list_possible_clocks(table: Table) -> list[int]:
    numbered = find_numbered_columns(table.columns)
    series = {
        column: np.array([*map(parse_real, table.get_column(column))])
        for column in range(len(table.columns))
        if column not in numbered
    }
    return [column for column, values in series.items() if is_clock(values[np.isfinite(values)])]


def _read_values(table: Table, format: FormatSpec) -> tuple[np.ndarray, str]:
    series = find_numbered_series(table.columns)
    pairs = [(stem, other) for stem in series for other in _list_imaginary_stems(stem) if other in series]
    if len(pairs) == 1 and not format.variable:
        real, imaginary = (_stack_series(table, series[stem]) for stem in pairs[0])
        if real.shape != imaginary.shape:
            raise InputError(f"{table.path}: has unequal numbers of real and imaginary columns. Check them.")
        return real + 1j * imaginary, ""
    stems = [stem for stem in series if not _split_words(stem) & _PHASE_WORDS]
    if format.variable:
        stems = [stem for stem in series if _format_stem(stem) == format.variable.lower()]
    if len(stems) != 1:
        raise InputError(
            f"{table.path}: needs one series of numbered columns for the subcarriers' amplitudes, and has "
            f"{format_short_list(map(_format_stem, series), 8)}. Set format to the series to read."
        )
    values = _stack_series(table, series[stems[0]])
    stem_words = _split_words(stems[0])
    value_encoding = next((name for name, words in _WORDS_BY_ENCODING.items() if words & stem_words), "")
    if values.shape[2] > 1:
        return values, value_encoding
    amplitudes = _drop_phase_columns(values[..., 0])
    # UT-HAR's raw tables have 90 amplitudes in decibels, followed by 90 phases.
    is_published = (values.shape[1], amplitudes.shape[1]) == (180, 90) and not value_encoding
    return amplitudes, "published decibels" if is_published else value_encoding


def _list_imaginary_stems(stem: str) -> set[str]:
    """Return the possible stems of the imaginary parts, assuming that `stem` names the real parts."""
    stems = {
        re.sub(rf"(?:(?<![a-z])|(?=real)){real}(?![a-z])", imaginary, stem)
        for real, words in _IMAGINARY_WORDS_BY_REAL_WORD.items()
        for imaginary in words
    }
    return stems - {stem}


def _drop_phase_columns(rows: np.ndarray) -> np.ndarray:
    """Drop the second half of the columns if it holds phases, as in UT-HAR's headerless raw tables."""
    if rows.shape[1] % 2 or rows.dtype.kind == "c":
        return rows
    amplitudes, phases = np.split(rows, 2, axis=1)
    are_phases = (phases < 0).mean() > 0.25 and not (np.abs(phases) > np.pi + 0.01).any()
    return amplitudes if are_phases and (amplitudes < 0).mean() < 0.25 else rows


def _split_words(stem: str) -> set[str]:
    return set(re.findall("[a-z]+", stem))


def _format_stem(stem: str) -> str:
    return re.sub("[#_]+", "_", stem).strip("_") or "numbers"


def _stack_series(table: Table, columns: dict[tuple[int, ...], int]) -> np.ndarray:
    """Stack a series as (packet, subcarrier, antenna). The index with most values is the subcarrier."""
    counts = [len(set(indices)) for indices in zip(*columns, strict=True)]
    subcarrier_position = counts.index(max(counts))
    if np.prod(counts) != len(columns):
        raise InputError(
            f"{table.path}: its antennas do not all have the same subcarriers. Check the header."
        )
    order = sorted(columns, key=lambda indices: (indices[subcarrier_position], indices))
    values = np.stack([table.parse_numeric_column(columns[indices]) for indices in order], axis=1)
    return values.reshape(len(values), counts[subcarrier_position], -1)


def _read_clock(table: Table) -> Clock:
    if (column := find_time_column(table)) is None:
        names = [table.columns[column] or f"column {column + 1}" for column in _list_possible_clocks(table)]
        report_unused_clocks(table.path, names)
        return Clock()
    times, unit_s = parse_time_column(table, column)
    if np.isnan(times).all():
        report_unused_clocks(table.path, [table.columns[column]] if any(table.get_column(column)) else [])
        return Clock()
    steps = compute_time_steps(times)
    if len(invalid_rows := np.flatnonzero(~(steps >= 0))):
        line, cell = table.line_numbers[invalid_rows[0]], table.rows[invalid_rows[0]][column]
        raise InputError(
            f"{table.path}, line {line}: {cell!r} is not a time or is earlier than the previous row's. "
            "Every row needs a time, in increasing order."
        )
    return Clock(steps.cumsum(), unit_s)
