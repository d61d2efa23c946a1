"""Parser for serial logs and CSV files of ESP32-CSI-Tool and esp-csi."""

import codecs
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from neurosym_har.readers.cells import normalize_integer_text
from neurosym_har.readers.csi.labels import find_label_column
from neurosym_har.readers.csi.packets import (
    PacketBatch,
    PacketLayout,
    Parser,
    combine_complex_parts,
    make_full_layout,
    read_bytes_at,
)
from neurosym_har.readers.tables import DELIMITERS
from neurosym_har.support.names import normalize_name

MAX_LINE_LENGTH = 65536
LOG_MARKER = re.compile(r"csi_data(?!\W?\r?\n)|local.timestamp", re.IGNORECASE)
_QUOTED = re.compile(r'"([^"]*)"')
_NUMBERED_COLUMNS = re.compile(r'([,;\t|][" ]*[a-z_]+)\d"?(?:\1\d"?){7}', re.IGNORECASE)
_TO_SQUARE_BRACKETS = str.maketrans("(){}<>", "[][][]")
_DELIMITERS_TO_SPACES = str.maketrans(dict.fromkeys(",;|\"'[]()", " "))
_POINT_ZERO = re.compile(r"\.0*(?!\d)")
_ARRAY = re.compile(r"[-\d\s,;|]{100}")
# A cell that is itself a list of numbers: in quotes, or with spaces between them.
_LIST_CELL = re.compile(r'"([-\d\s,;|]{50,})"|(?<![-\d])((?:-?\d+ +){15,}-?\d+)')
_MAC = re.compile(r"(?:[0-9a-f]{2}:){5}[0-9a-f]{2}")


class _ColumnIndices(NamedTuple):
    """The cell index of each field in a row, counting the CSI array as one cell."""

    local_timestamp: int
    mac: int | None = None
    len: int | None = None
    first_word: int | None = None
    sig_mode: int | None = None
    label: int | None = None


# For rows without a header, by the number of fields before the array.
_COLUMNS_BY_FIELD_COUNT = {
    25: _ColumnIndices(18, 2, 24, sig_mode=5),  # ESP32-CSI-Tool
    24: _ColumnIndices(18, 2, 22, 23, sig_mode=5),  # esp-csi
    14: _ColumnIndices(9, 2, 12, 13),  # esp-csi on the C5 and C6
}
# Line number, array text, timestamp, sender, declared length (0 if absent), whether the first word is
# invalid, whether the chip reports two training fields, and the label.
_Row = tuple[int, str, int, str, int, bool, bool, str]
# The length of the ESP32-C5's legacy training field, the only one that may hold 12-bit values.
_PACKED_LENGTH = 106
_SCALED_BYTES_CAUSE = (
    "the firmware multiplied each byte of the 12-bit values by compensate_gain, which corrupts them. Turn "
    "off its gain compensation, or set lltf_bit_mode to 8 bits"
)


def detect_encoding(head: bytes) -> str:
    """Return UTF-16 if it has that BOM (PowerShell redirection), else UTF-8 (ASCII with line noise)."""
    return "utf-16" if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"


def is_log(head: str) -> bool:
    """Whether the text starts like an ESP32 log, as opposed to a table with one numbered column per value."""
    return bool(LOG_MARKER.search(head)) and not _NUMBERED_COLUMNS.search(head)


def has_label_column(path: Path) -> bool:
    """Whether a file is an ESP32 log whose header has a label column."""
    with path.open("rb") as file:
        head = file.read(MAX_LINE_LENGTH)
    text = head.decode(detect_encoding(head), "replace").replace("\r", "\n")
    header = re.search(r"(?im)^.*local.timestamp.*", text)
    return header is not None and find_label_column(_split_header(header[0])[1]) is not None


def _split_header(line: str) -> tuple[str, list[str]]:
    separator = max(DELIMITERS, key=line.count)
    cells = _split_cells(line, separator)
    return separator, [normalize_name(cell).removesuffix("_invalid") for cell in cells]


class Esp32Parser(Parser):
    def __init__(self, name: str, format: str) -> None:
        super().__init__(name, format)
        self._decoder: io.IncrementalNewlineDecoder | None = None
        self._pending, self._line_number, self._first_damaged_line = "", 0, 0
        self._header: list[str] = []
        self._header_columns, self._separator = _ColumnIndices(0), ","
        self._sender_cache = {"": ""}

    def feed(self, data: bytes, final: bool) -> PacketBatch:
        if self._decoder is None:
            text_decoder = codecs.getincrementaldecoder(detect_encoding(data))("replace")
            self._decoder = io.IncrementalNewlineDecoder(text_decoder, translate=True)
        lines = (self._pending + self._decoder.decode(data, final).lower()).split("\n")
        self._pending = "" if final else lines.pop()[-MAX_LINE_LENGTH:]
        rows = []
        for line_number, line in enumerate(lines, self._line_number + 1):
            line = line[-MAX_LINE_LENGTH:]
            if "timestamp" in line and self._read_header(line):
                continue
            if "csi_data" in line or _ARRAY.search(line):
                try:
                    rows.append(self._parse_row(line_number, line))
                except ValueError as error:
                    self._drop_line(line_number, str(error))
        self._line_number += len(lines)
        return PacketBatch.concatenate([PacketBatch.from_tuples([]), *self._parse_arrays(rows)])

    def decode(self, data: bytes, offsets: np.ndarray, layout: PacketLayout, stream_count: int) -> np.ndarray:
        pairs = read_bytes_at(data, offsets, 4 * layout.subcarrier_count).view(np.uint32)
        swapped = pairs << 16 | pairs >> 16  # The imaginary part comes first.
        return combine_complex_parts(swapped.view(np.int16))[..., None]

    def _read_header(self, line: str) -> bool:
        separator, names = _split_header(line)
        if "local_timestamp" not in names:
            return False
        self._header, self._separator = names, separator
        self._header_columns = _ColumnIndices._make(
            names.index(name) if name in names else None for name in _ColumnIndices._fields
        )._replace(label=find_label_column(names))
        return True

    def _parse_row(self, line_number: int, line: str) -> _Row:
        before, array, after = self._split_at_array(line)
        cells, columns = _split_cells(before + after, self._separator), self._header_columns
        if len(cells) != len(self._header):
            # A serial monitor may prepend text to the row, and a logging script may append columns.
            before = before[max(before.rfind("csi_data"), 0) :].removeprefix('csi_data"')
            cells = _split_cells(before, self._separator)
            if len(cells) == 1:
                cells = _split_cells(before, max(DELIMITERS, key=before.count))
            if len(cells) - 1 in _COLUMNS_BY_FIELD_COUNT:
                columns = _COLUMNS_BY_FIELD_COUNT[len(cells) - 1]
            elif len(cells) != len(self._header):
                raise ValueError(f"the {len(cells) - 1} fields fit neither a header nor a known firmware")
        clock, mac, length, first_word, sig_mode, label = columns
        return (
            line_number,
            array,
            _parse_integer(cells[clock], "local_timestamp") % 2**32,
            "" if mac is None else self._sender_cache.get(cells[mac]) or self._parse_sender(cells[mac]),
            0 if length is None else _parse_integer(cells[length], "len"),
            first_word is None or _parse_integer(cells[first_word], "first_word") != 0,
            sig_mode is not None,
            "" if label is None else normalize_integer_text(cells[label].strip(" \t\0")),
        )

    def _split_at_array(self, line: str) -> tuple[str, str, str]:
        """Split a line into (text before the CSI array, the array, text after it)."""
        body, _, after = (line if "]" in line else line.translate(_TO_SQUARE_BRACKETS)).rpartition("]")
        before, bracket, array = body.rpartition("[")
        if bracket and len(array) > len(after):  # Excludes a serial monitor's [12:00:01] prefix.
            return before, array, after
        line = line.replace("'", '"')
        row = line[max(line.find("csi_data"), 0) :]
        if "[" not in row.translate(_TO_SQUARE_BRACKETS) and line.count('"') % 2 == 0:
            if match := _LIST_CELL.search(line):
                return line[: match.start()], match[1] or match[2], line[match.end() :]
            # Each value is a separate cell, starting at the header's last column.
            if self._header[-1:] in (["data"], ["csi_data"]):
                *cells, array = line.split(self._separator, len(self._header) - 1)
                return self._separator.join([*cells, ""]), array, ""
            # Without a header, select the firmware whose `len` field equals the number of values.
            cells = row.rstrip(self._separator).split(self._separator)
            for field_count, columns in _COLUMNS_BY_FIELD_COUNT.items():
                if columns.len and cells[columns.len : columns.len + 1] == [str(len(cells) - field_count)]:
                    return self._separator.join([*cells[:field_count], ""]), " ".join(cells[field_count:]), ""
        raise ValueError("the CSI array is missing or incomplete")

    def _parse_sender(self, cell: str) -> str:
        sender = cell.strip()
        if sender and not _MAC.match(sender):
            raise ValueError(f"mac is {sender[:30]!r} and not a MAC address")
        if len(self._sender_cache) < 1000:
            self._sender_cache[cell] = sender
        return sender

    def _parse_arrays(self, rows: list[_Row]) -> Iterator[PacketBatch]:
        """Parse the arrays of all rows at once, recursing into smaller groups if their lengths differ."""
        arrays = [row[1] for row in rows]
        try:
            text = "\n".join(arrays).translate(_DELIMITERS_TO_SPACES)
            text = _POINT_ZERO.sub("", text) if "." in text else text
            values = np.loadtxt(text.split("\n"), np.int16, comments=None, ndmin=2) if text.strip() else None
        except ValueError:
            values = None
        if values is not None and len(values) == len(rows):
            yield self._build_packets(rows, values)
        elif len(rows) == 1:
            self._drop_line(rows[0][0], "the array is not a list of integers")
        else:
            group_size = -(-len(rows) // 16)
            for start in range(0, len(rows), group_size or 1):
                yield from self._parse_arrays(rows[start : start + group_size])

    def _build_packets(self, rows: list[_Row], values: np.ndarray) -> PacketBatch:
        line_numbers, _, timestamps_us, senders, lengths, is_first_word_invalid, has_two_fields, labels = zip(
            *rows, strict=True
        )
        value_count = values.shape[1]
        # ESP32-CSI-Tool declares the full length even if it prints only the first 128 values.
        is_complete = (np.isin(lengths, (0, value_count)) | (value_count == 128)) & (
            value_count % 2 == 0 and value_count >= 8
        )
        for index in np.flatnonzero(~is_complete):
            self._drop_line(
                line_numbers[index], f"the array has {value_count} values, which differs from the len field"
            )
        # A row printed with %u has its negative bytes from 128 to 255.
        is_unsigned = (values.min(axis=1) >= 0) & (values.max(axis=1) < 256)
        values[is_unsigned] = values[is_unsigned].astype(np.int8)
        values[np.array(is_first_word_invalid), :4] = 0  # The hardware overwrites the first word.
        if value_count in (256, 384):
            values[np.array(has_two_fields), 128:130] = 0  # Unused subcarrier of the second field.
        is_packed, is_scaled = _unpack_12_bit_rows(values)
        for index in np.flatnonzero(is_scaled & is_complete):
            self._drop_line(line_numbers[index], _SCALED_BYTES_CAUSE)
        is_complete &= ~is_scaled
        subcarrier_count = np.where(is_packed, value_count // 4, value_count // 2).tolist()
        links = list(zip(subcarrier_count, senders, strict=True))
        layout_by_link = {link: make_full_layout(link[0], range(1), 1, link[1]) for link in set(links)}
        layouts = [layout_by_link[link] for link in links]
        packets = PacketBatch(
            values.tobytes(), np.arange(len(rows)) * 2 * value_count, np.array(timestamps_us), layouts, labels
        )
        return packets if is_complete.all() else packets.take(np.flatnonzero(is_complete))

    def _drop_line(self, line_number: int, cause: str) -> None:
        self.dropped_counts["damaged or unfinished lines"] += 1
        if not 0 < self._first_damaged_line < line_number:
            self._first_damaged_line, self.first_error = line_number, f" In line {line_number}, {cause}."


def _unpack_12_bit_rows(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Unpack rows of 12-bit values in place, to the start of each row.

    The ESP32-C5 reports its legacy training field as a low and a high byte per part, plus two padding bytes.

    Returns:
        The mask of the 12-bit rows, and the mask of those whose bytes were multiplied by a gain.
    """
    if values.shape[1] != _PACKED_LENGTH:
        return np.zeros(len(values), bool), np.zeros(len(values), bool)
    low, high = values[:, :-2:2], values[:, 1:-2:2]
    is_in_range = ((high >= -8) & (high < 16)).all(axis=1)
    # Neighbouring low bytes are unrelated, whereas 8-bit parts change smoothly between subcarriers.
    is_irregular = np.abs(np.diff(low)).mean(axis=1) >= 16
    is_padded = ~values[:, -2:].any(axis=1) & (np.abs(low).max(axis=1) >= 32)
    has_few_levels = np.count_nonzero(np.diff(np.sort(high)), axis=1) < 8
    is_packed = (is_in_range & (is_irregular | is_padded)) | (is_irregular & has_few_levels)
    # A part that changes its sign passes the high byte 15, unless a gain has scaled that byte.
    parts = high.reshape(len(high), -1, 2)
    skips_zero = ((parts.min(axis=1) < 8) & (parts.max(axis=1) >= 8) & (parts.max(axis=1) != 15)).any(axis=1)
    is_scaled = is_packed & (~is_in_range | skips_zero | (low != low.astype(np.int8)).any(axis=1))
    values[is_packed, : low.shape[1]] = ((high << 8 | low & 0xFF) << 4 >> 4)[is_packed]
    return is_packed, is_scaled


def _parse_integer(cell: str, name: str) -> int:
    try:
        return int(cell)
    except ValueError:
        digits = cell.strip().removesuffix(".0").replace("false", "0").replace("true", "1")
        if not digits.removeprefix("-").isdecimal():
            raise ValueError(f"{name} is {cell.strip()[:30]!r} and not an integer") from None
        return int(digits)


def _split_cells(text: str, separator: str) -> list[str]:
    if '"' in text:
        text = _QUOTED.sub(lambda quoted: quoted[1].replace(separator, ""), text)
    return text.split(separator)
