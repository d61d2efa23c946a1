"""Conversion of JSON Lines, with one object per packet, to a table."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from neurosym_har.errors import emit_notice
from neurosym_har.readers.cells import find_numbered_series
from neurosym_har.readers.tables import MAX_NUMERIC_TABLE_BYTES, Table
from neurosym_har.readers.unreadable import UnreadableFileError
from neurosym_har.support.files import read_text
from neurosym_har.support.names import normalize_name


def read_json_lines(path: Path) -> Table:
    """Read the lines that have the most frequent list lengths. A list becomes a series of columns."""
    lines = read_text(path, MAX_NUMERIC_TABLE_BYTES).split("\n")
    records: dict[int, dict[str, str]] = {}
    for line_number, line in enumerate(lines, 1):
        with suppress(ValueError, RecursionError):
            records[line_number] = dict(_flatten_value("", json.loads(line)))
    widths = {number: sum(name[-1:].isdigit() for name in record) for number, record in records.items()}
    width_counts = Counter(filter(None, widths.values()))
    width = max(width_counts, key=width_counts.__getitem__, default=None)
    line_numbers = [number for number in records if widths[number] == width]
    names = list(dict.fromkeys(name for number in line_numbers for name in records[number]))
    if not find_numbered_series(names):
        raise UnreadableFileError(
            f"{path}: is JSON Lines without a list of numbers. Write each packet's CSI as a list."
        )
    if dropped_count := sum(bool(line.strip()) for line in lines) - len(line_numbers):
        emit_notice(f"{path}: dropped {dropped_count:,} lines that are not JSON with {width} list elements.")
    rows = [[records[number].get(name, "") for name in names] for number in line_numbers]
    return Table(path, [*map(normalize_name, names)], rows, line_numbers, ",")


def _flatten_value(name: str, value: object) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flatten_value(f"{name}_{key}".lstrip("_"), item)
    else:
        yield name, "" if value is None else str(value)
