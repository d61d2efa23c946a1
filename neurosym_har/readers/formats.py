"""Parsing of the `format` option, which specifies what cannot be detected from a file."""

import re
from dataclasses import dataclass
from functools import lru_cache

from neurosym_har.errors import InputError

NEXMON_CHIPS = ("4339", "43455c0", "4358", "4366c0")
CAPTURE_FORMATS = (
    *("intel5300", "atheros", "nexmon", "picoscenes", "feitcsi", "esp32"),
    *(f"nexmon-{chip}" for chip in NEXMON_CHIPS),
)
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp")
JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
MMFI_FRAME_SHAPE = (3, 114, 10)  # Antenna, subcarrier, packet.
_AXIS_ALIASES = {
    **{name: name for name in ("clip", "frame", "time", "subcarrier", "antenna", "tx")},
    "packet": "time",
    "rx": "antenna",
    "stream": "tx",
}
_VALUE_ENCODINGS: dict[tuple[str, ...], str] = {
    ("amplitude",): "amplitude",
    ("decibel",): "decibels",
    ("real", "imaginary"): "real,imaginary",
    ("imaginary", "real"): "imaginary,real",
}
_FILE_TYPES = ("npy", "npz", "mat", "csv")


@dataclass(frozen=True)
class FormatSpec:
    """The colon-separated parts of a `format` string. A part that is not given is empty or 0.

    Attributes:
        text: The original string, for error messages.
        parser: One of `CAPTURE_FORMATS`.
        antenna_count: The number of a capture's antennas to keep.
        variable: The variable name in a `.mat` or `.npz` file, or the stem of a table's column names.
        axes: The names of an array's axes, in file order.
        value_encoding: `amplitude`, `decibels`, `real,imaginary` or `imaginary,real`.
        interleave_count: The number of antennas through which an array's consecutive rows cycle.
        column_range: The first and last column of a table's values, counted from 1.
        protocol: The MM-Fi protocol that selects the actions.
    """

    text: str = ""
    parser: str = ""
    antenna_count: int = 0
    variable: str = ""
    axes: tuple[str, ...] = ()
    value_encoding: str = ""
    interleave_count: int = 0
    column_range: tuple[int, int] | None = None
    protocol: str = ""


@lru_cache(maxsize=256)
def parse_format(format: str | FormatSpec | None) -> FormatSpec:
    """Parse a format string such as `intel5300:3`, `H:subcarrier,time` or `imaginary,real`."""
    if isinstance(format, FormatSpec):
        return format
    fields: dict = {}
    for part in filter(None, map(str.strip, (format or "").split(":"))):
        field, value = _parse_format_part(part, format)
        if field in fields:
            raise InputError(f"format={format!r} specifies the {field} twice. Remove {part}.")
        if field:
            fields[field] = value
    return FormatSpec(format or "", **fields)


def _parse_format_part(part: str, format: object) -> tuple[str, object]:
    normalized = part.lower().replace(" ", "").replace("_", "-")
    words = tuple(word.removesuffix("s") for word in re.split(r"[\s,;]+", part.lower()))
    if normalized in CAPTURE_FORMATS:
        return "parser", normalized
    if normalized.lstrip(".") in _FILE_TYPES:
        return "", None
    if normalized.startswith("protocol"):
        return "protocol", part.lower()
    if normalized.isdecimal() and int(normalized):
        return "antenna_count", int(normalized)
    if match := re.fullmatch(r"interleave=([1-9]\d*)", normalized):
        return "interleave_count", int(match[1])
    if match := re.fullmatch(r"columns=([1-9]\d*)-(\d+)", normalized):
        return "column_range", (int(match[1]), int(match[2]))
    if words in _VALUE_ENCODINGS:
        return "value_encoding", _VALUE_ENCODINGS[words]
    if len(words) > 1 and all(word in _AXIS_ALIASES for word in words):
        return "axes", tuple(_AXIS_ALIASES[word] for word in words)
    if "," in part:
        raise InputError(
            f"format={format!r} has an unknown axis name. List the axes in file order, as in "
            "time,subcarrier,antenna. The accepted names are clip, frame, time, subcarrier, antenna and tx."
        )
    return "variable", part
