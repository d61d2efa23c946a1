"""Parsing and classification of table cells: real and complex numbers, and numbered column names."""

import re
from collections import defaultdict

import numpy as np

from neurosym_har.support.names import normalize_name

# The minimum number of numeric cells or numbered names in a line of a numeric table.
MIN_NUMERIC_COLUMN_COUNT = 8
MISSING_VALUE_MARKERS = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-", "inf", "-inf")
_REAL = r"(?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d+)?"
_NUMBER = re.compile(rf"[-+\N{{MINUS SIGN}}]?{_REAL}", re.IGNORECASE)
_COMPLEX = re.compile(rf"\(?(?:[-+]?{_REAL} ?(?:\+-|[-+]) ?|-)?{_REAL}[ij]\)?", re.IGNORECASE)
_TO_PYTHON_SYNTAX = str.maketrans(",i", ".j", " ")
# A number with both a thousands separator and a decimal separator is unambiguous.
_GROUPED_NUMBER = re.compile(r"[+-]?\d{1,3}([,.\s])\d{3}(?:\1\d{3})*(?!\1)[.,]\d+")
_COUNTER = re.compile(r"(?:(?<![^_\[(])-)?\d{1,4}")


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell) or _GROUPED_NUMBER.fullmatch(cell) or _COMPLEX.fullmatch(cell))


def normalize_integer_text(cell: str) -> str:
    """Normalize an integer written as 2.0 or 2.000e+00 to 2. Other text is returned unchanged."""
    is_integer = re.fullmatch(r"-?(\d+\.0+|\d(\.\d+)?[eE]\+0\d)", cell) and float(cell) % 1 == 0
    return str(int(float(cell))) if is_integer else cell


def find_numbered_series(names: list[str]) -> dict[str, dict[tuple[int, ...], int]]:
    """Group numbered columns such as `sc_0`, `sc_1` by their stem `sc_#`, omitting short series.

    Returns:
        For each stem, a mapping from the indices in a column's name to the column's index in the table.
    """
    series: dict[str, dict[tuple[int, ...], int]] = defaultdict(dict)
    for column, name in enumerate(names):
        if indices := tuple(map(int, _COUNTER.findall(name))):
            series[_COUNTER.sub("#", name)][indices] = column
    return {stem: columns for stem, columns in series.items() if len(columns) >= MIN_NUMERIC_COLUMN_COUNT}


def find_numbered_columns(names: list[str]) -> set[int]:
    """Return the indices of the columns that belong to any series of `find_numbered_series`."""
    return {column for series in find_numbered_series(names).values() for column in series.values()}


def is_numeric_table_start(cells: list[str]) -> bool:
    """Whether a line is a data row or the header of a numeric table."""
    present_cells = [cell for cell in cells if cell.lower() not in MISSING_VALUE_MARKERS]
    numeric_count = sum(map(is_number, present_cells))
    return numeric_count >= max(MIN_NUMERIC_COLUMN_COUNT, len(present_cells) - 3) or is_numbered_header(cells)


def is_numbered_header(cells: list[str]) -> bool:
    """Whether the cells are numbered names or a sequence of indices, which a data row never is."""
    numeric_cells = [cell for cell in cells if is_number(cell)]
    if len(numeric_cells) < MIN_NUMERIC_COLUMN_COUNT:
        stems = find_numbered_series([*map(normalize_name, cells)])
        return any(re.search(r"[^\W\d_]|^#$", stem) for stem in stems)
    if not all(re.fullmatch(r"-?\d{1,4}", normalize_integer_text(cell)) for cell in numeric_cells):
        return False
    counters = [float(cell) for cell in numeric_cells]
    steps = np.diff(sorted(counters))
    # The Intel 5300 reports every second subcarrier, from -28 to 28.
    is_symmetric = counters == sorted(counters) and counters[0] == -counters[-1]
    is_sequence = np.mean(steps == 1) > 0.85 or is_symmetric
    return bool(steps.min() >= 1 and steps.max() <= 12 and is_sequence)


def parse_complex(cell: str) -> complex | None:
    """Parse a complex number in Python, NumPy or MATLAB notation. Return None for any other cell."""
    if not _COMPLEX.fullmatch(cell):
        return None
    return complex(cell.lower().translate(_TO_PYTHON_SYNTAX).strip("()").replace("+-", "-"))


def parse_real(cell: str) -> float:
    """Parse a number with a decimal point or comma. Return NaN for any other cell."""
    if grouped := _GROUPED_NUMBER.fullmatch(cell):
        cell = cell.replace(grouped[1], "")
    try:
        return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return np.nan
