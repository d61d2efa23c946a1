"""Reads delimited text with any common delimiter, encoding and decimal mark, skipping titles and comments."""

from __future__ import annotations

import csv
import io
import math
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from neurosym_har.errors import InputError
from neurosym_har.readers.cells import (
    MIN_NUMERIC_COLUMN_COUNT,
    MISSING_VALUE_MARKERS,
    is_number,
    is_numbered_header,
    is_numeric_table_start,
    normalize_integer_text,
    parse_complex,
    parse_real,
)
from neurosym_har.readers.unreadable import UnreadableFileError
from neurosym_har.support.files import MEGABYTE, decode_text, read_text
from neurosym_har.support.names import normalize_name

if TYPE_CHECKING:
    import pandas as pd

HeaderPredicate = Callable[[list[str]], bool]

DELIMITERS = ",;\t|"
TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
MAX_TABLE_BYTES = 64 * MEGABYTE
MAX_NUMERIC_TABLE_BYTES = 256 * MEGABYTE
_MAX_LINE_COUNT = 3_000_000
_MAX_HEADER_LINE = 50
_HEAD_BYTES = MEGABYTE // 4
# NUL, zero-width space and BOM, from fixed-width exports, pasted web pages and concatenated files.
_INVISIBLE_PATTERN = re.compile("[\0\u200b\ufeff]")
# A number such as 1,000, whose mark can be a thousands separator or a decimal mark.
_AMBIGUOUS_NUMBER_PATTERN = re.compile(r"([+-]?[1-9]\d{0,2})([,.])(\d{3})")
# Numbers in brackets, as Python prints a list or an array.
_LIST_PATTERN = re.compile(r'"?[\[({]([-+\d.e\s,;]{30,})[\])}]"?')


@dataclass(frozen=True)
class Table:
    """Stripped text cells, with normalized column names and each row's line number in the file."""

    path: Path
    columns: list[str]
    rows: list[list[str]]
    line_numbers: list[int]
    delimiter: str

    @classmethod
    def from_dataframe(cls, dataframe: pd.DataFrame, path: Path) -> Table:
        """Convert the cells to text. The line numbers are the row positions, from 0."""

        def format_cell(value: object) -> str:
            return repr(float(value)).removesuffix(".0") if isinstance(value, float) else str(value).strip()

        columns = [normalize_name(str(name)) for name in dataframe.columns]
        rows = dataframe.astype(object).where(dataframe.notna(), "").to_numpy().tolist()
        return cls(path, columns, [[*map(format_cell, row)] for row in rows], [*range(len(rows))], ",")

    def iter_records(self) -> Iterator[tuple[str, dict[str, str]]]:
        """Yield each row's location for error messages, and its cells by column name."""
        for line_number, row in zip(self.line_numbers, self.rows, strict=True):
            cells = {name: cell for name, cell in zip(self.columns, row, strict=True) if name}
            yield f"{self.path}, line {line_number}", cells

    def get_column(self, column: int) -> list[str]:
        return [row[column] for row in self.rows]

    @cached_property
    def _has_decimal_commas(self) -> bool:
        """Whether a number has an unambiguous decimal comma. With semicolon delimiters, every comma is."""
        rows = (row for row in self.rows if "," in "".join(row))
        cells = (cell for row in rows for cell in row if re.fullmatch(r"-?\d+,\d+", cell))
        return any(self.delimiter == ";" or not _AMBIGUOUS_NUMBER_PATTERN.fullmatch(cell) for cell in cells)

    def parse_numeric_column(self, column: int) -> np.ndarray:
        """Parse a column of real or complex numbers, with NaN for missing values."""
        cells = self.get_column(column)
        if not self._has_decimal_commas:
            with suppress(ValueError):
                return np.array(cells, float)
        name = self.columns[column] or f"column {column + 1}"
        values: list[complex | None] = []
        for line_number, cell in zip(self.line_numbers, cells, strict=True):
            if cell.lower() in MISSING_VALUE_MARKERS:
                values.append(math.nan)
            elif (value := parse_complex(cell)) is not None:
                values.append(value)
            else:
                values.append(self.parse_number(cell, f"{self.path}, line {line_number}", name))
        return np.array(values)

    def parse_number(self, cell: str, location: str, column_name: str) -> float | None:
        """Parse a finite number with a decimal point or comma. An empty cell gives None."""
        if not cell:
            return None
        if match := _AMBIGUOUS_NUMBER_PATTERN.fullmatch(cell):
            leading, mark, trailing = match.groups()
            decimal_mark = "," if self._has_decimal_commas else "."
            if mark != decimal_mark:
                raise InputError(
                    f"{location}: {column_name} is {cell}, which can be {leading}{trailing} or "
                    f"{leading}{decimal_mark}{trailing}. Write it in one of these forms."
                )
        value = parse_real(cell)
        if not math.isfinite(value):
            raise InputError(f"{location}: {column_name} must be a plain number such as 2.5; got {cell!r}.")
        return value


class _SplitLine(NamedTuple):
    """A line, with its 0-based index in the file, split at one candidate delimiter."""

    line_index: int
    delimiter: str
    cells: list[str]

    @property
    def nonempty_count(self) -> int:
        return sum(map(bool, self.cells))


def has_header(path: Path, is_header: HeaderPredicate) -> bool:
    """Test whether a file is a table whose header satisfies `is_header`, reading only its start."""
    return _find_named_header(_read_head(path), is_header) is not None


def read_table(
    path: Path, is_header: HeaderPredicate, expected: str, max_bytes: int = MAX_TABLE_BYTES
) -> Table:
    """Read a table that has a header.

    Args:
        is_header: Distinguishes the header from title lines, given a line's normalized cells.
        expected: The required columns, for the error message if there is no header.
    """
    text = _read_table_text(path, max_bytes)
    if (header := _find_named_header(text, is_header)) is None:
        raise InputError(f"{path}: no header in the first {_MAX_HEADER_LINE} lines. It must name {expected}.")
    return _parse_table(path, text, header, is_headerless=False)


def is_numeric_table(path: Path) -> bool:
    """Test whether `read_numeric_table` applies to a file, reading only its start."""
    return _find_header(_expand_lists(_read_head(path)), is_numeric_table_start, DELIMITERS + " ") is not None


def read_numeric_table(path: Path) -> Table:
    """Read a wide numeric table, which may be space-delimited. Without a header, column names are empty."""
    text = _expand_lists(_read_table_text(path, MAX_NUMERIC_TABLE_BYTES))
    if (first_line := _find_header(text, is_numeric_table_start, DELIMITERS + " ")) is None:
        raise InputError(
            f"{path}: has no row of {MIN_NUMERIC_COLUMN_COUNT} numbers in its first {_MAX_HEADER_LINE} lines."
        )
    return _parse_table(path, text, first_line, is_headerless=not is_numbered_header(first_line.cells))


def _read_table_text(path: Path, max_bytes: int) -> str:
    text = _INVISIBLE_PATTERN.sub("", read_text(path, max_bytes))
    if text.count("\n") > _MAX_LINE_COUNT:
        raise InputError(f"{path}: is over the limit of {_MAX_LINE_COUNT:,} lines for a table. Split it.")
    return text


def _read_head(path: Path) -> str:
    if not path.is_file() or path.suffix.lower() not in TABLE_SUFFIXES:
        return ""
    with path.open("rb") as file:
        return _INVISIBLE_PATTERN.sub("", decode_text(file.read(_HEAD_BYTES), path))


def _expand_lists(text: str) -> str:
    """Expand bracketed lists to one column per element, and uncomment a `numpy.savetxt` header."""
    text = text.removeprefix("# ")
    if not (first_list := _LIST_PATTERN.search(text, 0, _HEAD_BYTES)):
        return text
    row_start = text.rfind("\n", 0, first_list.start()) + 1
    titles, _, header = text[:row_start].rstrip("\n").rpartition("\n")
    delimiter = max(DELIMITERS, key=text[len(titles) : first_list.start()].count)
    tokenize = re.compile(r"[^\s,;]+").findall
    # In the first row, replace each list by the marker `[LENGTH`, to find its column and width.
    row = _LIST_PATTERN.sub(lambda match: f"[{len(tokenize(match[1]))}", text[row_start:]).partition("\n")[0]
    names = []
    for name, cell in zip(_split_cells(header, delimiter), _split_cells(row, delimiter), strict=False):
        is_list = re.fullmatch(r"\[\d+", cell)
        names += [f"{name}_{index}" for index in range(int(cell[1:]))] if is_list else [name]
    rows = _LIST_PATTERN.sub(lambda match: delimiter.join(tokenize(match[1])), text[row_start:])
    return text[:row_start].replace(header, delimiter.join(names)) + rows


def _find_named_header(text: str, is_header: HeaderPredicate) -> _SplitLine | None:
    return _find_header(text, lambda cells: is_header([*map(normalize_name, cells)]), DELIMITERS)


def _find_header(text: str, is_header: HeaderPredicate, delimiters: str) -> _SplitLine | None:
    """Find the first line that satisfies `is_header`, split at the delimiter that gives the most cells."""
    single_cell_header, data_line_count = None, 0
    for index, line in enumerate(islice(io.StringIO(text), _MAX_HEADER_LINE)):
        splits = [_SplitLine(index, delimiter, _split_cells(line, delimiter)) for delimiter in delimiters]
        candidates = [split for split in splits if is_header(split.cells)]
        # Spaces often follow another delimiter, so they have the lowest precedence.
        candidates = [split for split in candidates if split.delimiter != " "] or candidates
        if widest := max(candidates, key=lambda split: split.nonempty_count, default=None):
            if widest.nonempty_count > 1:
                return widest
            # A one-word title can equal a column name, so a wider header further down takes precedence.
            single_cell_header = single_cell_header or widest
        data_line_count += any(is_numeric_table_start(split.cells) for split in splits)
        if data_line_count > 2:  # A header cannot follow the data.
            break
    return single_cell_header


def _split_cells(line: str, delimiter: str) -> list[str]:
    reader = csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True)
    return [cell.strip() for cell in next(reader, [])]


def _parse_table(path: Path, text: str, first_line: _SplitLine, is_headerless: bool) -> Table:
    width = len(first_line.cells)
    header = [""] * width if is_headerless else first_line.cells
    rows, line_numbers = [], []
    for line_number, row in islice(_iter_rows(path, text, first_line), 0 if is_headerless else 1, None):
        is_comment = row[0].startswith(("#", "```")) and (
            not any(row[1:]) or (is_headerless and not is_number(row[-1]))
        )
        if row != header and not is_comment:
            rows.append(row)
            line_numbers.append(line_number)
    if not rows:
        raise UnreadableFileError(f"{path}: has a header and no rows.")
    _check_row_widths(path, width, rows, line_numbers, first_line.delimiter)
    columns = [normalize_name(normalize_integer_text(name)) for name in header]
    if len(set(names := [name for name in columns if name])) < len(names):
        duplicate = next(name for name in names if names.count(name) > 1)
        location = f"{path}, line {first_line.line_index + 1}"
        raise InputError(f"{location}: the column {duplicate} appears twice. Remove one.")
    rows = [row if len(row) == width else (row + [""] * width)[:width] for row in rows]
    return Table(path, columns, rows, line_numbers, first_line.delimiter)


def _iter_rows(path: Path, text: str, first_line: _SplitLine) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and stripped cells of each non-empty row, starting at `first_line`."""
    offset, has_unmatched_quote = first_line.line_index, text.count('"') % 2
    lines = islice(io.StringIO(text), offset, None)
    reader = csv.reader(lines, delimiter=first_line.delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            line_number = offset + reader.line_num
            if has_unmatched_quote and (newline_count := "".join(cells).removesuffix("\n").count("\n")):
                raise InputError(f"{path}, line {line_number - newline_count}: opens a quote. Close it.")
            if any(row := [*map(str.strip, cells)]):
                yield line_number, row
    except csv.Error as error:
        location = f"{path}, line {offset + reader.line_num}"
        raise InputError(f"{location}: has an unterminated cell. Check the quotes.") from error


def _check_row_widths(
    path: Path, width: int, rows: list[list[str]], line_numbers: list[int], delimiter: str
) -> None:
    """Reject surplus cells, even empty ones if an unquoted decimal comma may have shifted the row."""
    has_uniform_width = len(set(map(len, rows))) == 1
    for line_number, row in zip(line_numbers, rows, strict=True):
        if len(row) <= width:
            continue
        text = delimiter.join(row)
        has_decimal_points = has_uniform_width and re.search(r"(^|,)-?\d+\.\d+,", text)
        may_be_shifted = delimiter == "," and re.search(r"(^|,)-?\d+,\d+,", text) and not has_decimal_points
        if any(row[width:]) or may_be_shifted:
            raise InputError(
                f"{path}, line {line_number}: has {len(row)} cells, but the first line has {width}. Use "
                f"decimal points, quote cells that contain {delimiter!r}, or remove the surplus cells."
            )
