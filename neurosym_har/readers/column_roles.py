"""Detection of a table's time, frame index and label columns, and parsing of its timestamps."""

import re
from collections.abc import Container
from dataclasses import replace

import numpy as np

from neurosym_har.errors import InputError
from neurosym_har.readers.cells import MIN_NUMERIC_COLUMN_COUNT, find_numbered_series, is_number
from neurosym_har.readers.tables import Table

# With any other prefix, as in `inference_time`, the column is a duration.
_CLOCK_PREFIXES = (
    "local|real|elapsed|date|unix|epoch|rel|relative|recv|rx|packet|pc|host|system|video|capture"
    "|device|wifi|esp|sensor|arrival"
)
_UNITS = "(?:m|milli|u|μ|micro|n|nano)?(?:s|secs?|seconds)"
_TIME_COLUMN_NAME = re.compile(
    rf"(?:(?:{_CLOCK_PREFIXES})_?){{0,2}}(?:time_?stamps?|times?|ticks|ts|t|elapsed|epoch)"
    rf"(?:_low|_in)?_?(?P<unit>{_UNITS})?"
    "|(?P<bare_unit>secs?|seconds|ms|millis|milliseconds|micros)"
)
_SECONDS_BY_PREFIX = {"micro": 1e-6, "u": 1e-6, "μ": 1e-6, "m": 1e-3, "n": 1e-9, "s": 1.0}
TIME_OF_DAY = re.compile(r"(?<![\w:])(?:\d\dT)?(?:(\d+):)?(\d+):(\d\d(?:[.,]\d+)?)(?![\w:]*:)")
_DATE_OR_TIME = re.compile(r"\d:\d\d|\d[-/_]\d|\d\.\d+\.\d{4}")
_HOUR_S = 3600
# The default column names of pandas, R, MATLAB and spreadsheets.
_GENERIC_STEM = re.compile(r"(unnamed|col|column|field|v|var|f|feature)?[\W_]*#")
# A date, a MAC address, or the tag with which firmware starts each line.
_METADATA_CELL = re.compile(r"(?i)\d+[-/.]\d+[-/.]\d+|(\w\w:){5}\w\w|csi(_?data)?")
# Up to three leading and two trailing columns are tested.
_EDGE_POSITIONS = (0, 0, 0, -1, -1)
_IGNORED_COLUMN = "passed_over"


def is_time_column_name(name: str) -> bool:
    return _match_time_column_name(name) is not None


def parse_time_unit_s(name: str) -> float | None:
    """Return the unit of a column name such as `time_ms` in seconds, or None if it has no unit."""
    name_match = _match_time_column_name(name)
    unit = name_match and (name_match["unit"] or name_match["bare_unit"])
    if not unit:
        return None
    return next(seconds for prefix, seconds in _SECONDS_BY_PREFIX.items() if unit.startswith(prefix))


def find_time_column(table: Table) -> int | None:
    """Find the time column, preferring the ESP32 clock, then an explicit unit, then fine resolution."""

    def rank_column(column: int) -> tuple[bool, bool, int]:
        name = table.columns[column]
        distinct_count = len(set(table.get_column(column)))
        return name == "local_timestamp", parse_time_unit_s(name) is not None, distinct_count

    time_columns = (column for column, name in enumerate(table.columns) if is_time_column_name(name))
    return max(time_columns, key=rank_column, default=None)


def parse_time_column(table: Table, column: int) -> tuple[np.ndarray, float | None]:
    """Return each row's time (NaN if invalid) and the time unit in seconds (None if unknown)."""
    cells = table.get_column(column)
    if not any(map(_DATE_OR_TIME.search, cells)):
        return table.parse_numeric_column(column).real, parse_time_unit_s(table.columns[column])
    # Only time differences are used, so the date, whose day and month order is ambiguous, is ignored.
    time_fields = [
        match.groups("0") if (match := TIME_OF_DAY.search(cell)) else ["nan"] * 3 for cell in cells
    ]
    hours, minutes, seconds = np.char.replace(time_fields, ",", ".").astype(float).T
    has_hours = any(re.search(r":\d\d:", cell) for cell in cells)
    if not has_hours and not (seconds % 1).any():  # 12:30 may be hours and minutes, which is too coarse.
        return np.full(len(cells), np.nan), None
    # A time of day wraps after 12 or 24 hours; a spreadsheet's mm:ss.0 format wraps after one hour.
    period_s = 12 * _HOUR_S if has_hours else _HOUR_S
    times = hours * _HOUR_S + minutes * 60 + seconds
    times[np.isfinite(times)] = np.unwrap(times[np.isfinite(times)], period=period_s)
    return times, 1.0


def _match_time_column_name(name: str) -> re.Match[str] | None:
    return _TIME_COLUMN_NAME.fullmatch(re.sub(r"[\W_]+", "_", name.casefold()).strip("_"))


def infer_column_names(table: Table, typical_widths: Container[int]) -> Table:
    """Rename the edge columns of a table without meaningful names to `frame`, `time` or `label`.

    If the table has no header, the remaining columns are numbered.

    Args:
        typical_widths: The typical numbers of measurement columns.
    """
    names = list(table.columns)
    if not any(names):
        nonempty_columns = [column for column in range(len(names)) if any(table.get_column(column))]
        # An empty inner column is an unused subcarrier.
        for column in range(nonempty_columns[0], nonempty_columns[-1] + 1):
            names[column] = str(column)
    series = [
        columns for stem, columns in find_numbered_series(names).items() if _GENERIC_STEM.fullmatch(stem)
    ]
    data_columns = sorted(series[0].values()) if len(series) == 1 else []
    roles = {}
    for edge in _EDGE_POSITIONS:
        if len(data_columns) > MIN_NUMERIC_COLUMN_COUNT and (
            role := _infer_edge_role(table, data_columns, edge, typical_widths)
        ):
            roles[data_columns.pop(edge)] = role
    if len(label_columns := [str(column + 1) for column in sorted(roles) if roles[column] == "label"]) > 1:
        raise InputError(
            f"{table.path}: its columns {' and '.join(label_columns)} could each be the label. "
            "Add a header that names one of them label."
        )
    for column, role in roles.items():
        names[column] = _IGNORED_COLUMN if role in table.columns else role
    return replace(table, columns=names)


def _infer_edge_role(
    table: Table, data_columns: list[int], edge: int, typical_widths: Container[int]
) -> str | None:
    """Return the role of the column `data_columns[edge]`, or None if it holds measurements."""
    cells = [cell for cell in table.get_column(data_columns[edge]) if cell]
    if cells and not any(map(is_number, cells)):
        if _METADATA_CELL.fullmatch(cells[0]):
            return _IGNORED_COLUMN
        return "time" if TIME_OF_DAY.search(cells[0]) else "label"
    values = table.parse_numeric_column(data_columns[edge])
    steps = np.diff(values[np.isfinite(values)].real)
    if len(steps) < MIN_NUMERIC_COLUMN_COUNT:
        return None
    width = len(data_columns)
    interior_columns = data_columns[max(width // 5, 3) : -2][:6]
    interior_values = [table.parse_numeric_column(column) for column in interior_columns]
    is_extra_column = width - 1 in typical_widths
    if _is_increasing(values):
        # A moving joint's coordinate also increases, but not as the only column or with constant steps.
        is_clock = not any(map(_is_increasing, interior_values)) or (
            is_extra_column and np.ptp(steps) < 0.1 * steps.min()
        )
        return None if not is_clock else "frame" if (steps == 1).all() else "time"
    if not _is_integer_valued(values):
        return None
    # An unused subcarrier or a joint's confidence can also be integer-valued.
    is_duplicate = any(
        table.get_column(data_columns[edge]) == table.get_column(column) for column in data_columns[-5:-1]
    )
    if width in typical_widths and (is_duplicate if edge else not (is_extra_column and values.any())):
        return None
    is_piecewise_constant = np.count_nonzero(steps) <= len(steps) // 20
    is_only_integer_column = values.any() and not all(map(_is_integer_valued, interior_values))
    if is_piecewise_constant and (is_extra_column or is_only_integer_column):
        return "label" if values.real.min() >= -1 else _IGNORED_COLUMN
    return _IGNORED_COLUMN if is_only_integer_column else None


def _is_increasing(values: np.ndarray) -> bool:
    steps = np.diff(values[np.isfinite(values)].real)
    return bool((steps >= 0).all() and (steps > 0).sum() > len(steps) / 2)


def _is_integer_valued(values: np.ndarray) -> bool:
    return bool((values == values.round()).all())
