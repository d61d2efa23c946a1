"""Readers for Wi-Fi channel state information (CSI) in capture files, array files and tables."""

import os
from collections import Counter
from pathlib import Path
from typing import Any

from neurosym_har.readers.csi.array_files import detect_array_format, open_csi_array
from neurosym_har.readers.csi.array_signals import describe_csi_array, read_csi_array
from neurosym_har.readers.csi.capture import CaptureReader
from neurosym_har.readers.csi.resampling import RowBlock, join_row_blocks
from neurosym_har.readers.csi.timing import UnknownRateError
from neurosym_har.readers.formats import FormatSpec, parse_format
from neurosym_har.readers.unreadable import check_file_signature
from neurosym_har.recordings import Signal
from neurosym_har.support.files import MEGABYTE, StrPath, check_input_file

__all__ = ["CaptureReader", "RowBlock", "describe_csi", "detect_array_format", "read_csi"]

_CHUNK_BYTES = MEGABYTE


def read_csi(path: StrPath, rate_hz: float | None = None, format: str | FormatSpec | None = None) -> Signal:
    """Read a capture, array file or table and resample it to a uniform rate.

    Args:
        path: The file. Its format is detected from its content.
        rate_hz: The packet rate of a file without timestamps. A file with timestamps is resampled to this
            rate, by default to its nominal rate.
        format: Required only if the file is ambiguous: a capture format such as `nexmon-4366c0`, or an
            array's variable name and axes, such as `csi:antenna,subcarrier,time`.

    Returns:
        A signal with values of shape (time, subcarrier, antenna): complex64, or float32 if the file holds
            amplitudes. The antenna axis lists the receive antennas of the first spatial stream, then those of
            the second, and so on. Unused subcarriers are 0.

    Raises:
        InputError: If the file is missing, unreadable or ambiguous, or has no timestamps and `rate_hz` is
            None.
    """
    check_file_signature(path := check_input_file(path))
    if file_type := detect_array_format(path):
        return read_csi_array(open_csi_array(path, file_type, parse_format(format)), rate_hz)
    return read_capture(path, rate_hz, format)[0]


def describe_csi(
    path: StrPath, rate_hz: float | None = None, format: str | FormatSpec | None = None
) -> dict[str, Any]:
    """Describe a CSI file, even if its rate is unknown.

    Args:
        path: The file.
        rate_hz: As in `read_csi`.
        format: As in `read_csi`.

    Returns:
        A dict with `format`, `shape` (packet, subcarrier, antenna) and `rate_hz`, which is the mean rate by
        the file's timestamps, or else the argument. A capture also has `packet_layouts`, the packet count of
        each layout, and `resampled`, which describes the result of `read_csi`.

    Raises:
        InputError: If the file is missing, unreadable or ambiguous.
    """
    check_file_signature(path := check_input_file(path))
    if file_type := detect_array_format(path):
        return describe_csi_array(open_csi_array(path, file_type, parse_format(format)), rate_hz)
    try:
        signal, reader = read_capture(path, rate_hz, format)
    except UnknownRateError:
        return {**describe_csi(path, 1.0, format), "rate_hz": None, "resampled": None}
    span_counts = Counter(label for _, label in reader.label_runs if label)
    return {
        "format": reader.format,
        "shape": [reader.packet_count, *signal.values.shape[1:]],
        "rate_hz": reader.mean_rate_hz or rate_hz,
        "packet_layouts": {str(layout): count for layout, count in reader.layout_counts.most_common(10)},
        "resampled": {
            "shape": list(signal.values.shape),
            "rate_hz": signal.rate_hz,
            "duration_s": signal.duration_s,
            "packets_used": reader.resampler.used_packet_count,
            "gaps_s": signal.gaps_s,
        },
    } | ({"labelled_spans": dict(span_counts)} if span_counts else {})


def read_capture(
    path: Path, rate_hz: float | None, format: str | FormatSpec | None
) -> tuple[Signal, CaptureReader]:
    """Read a whole capture file. The reader has its statistics and labels."""
    reader, blocks = CaptureReader(path, rate_hz, format, defer_until_final=True), []
    with path.open("rb", buffering=0) as file:
        chunk_count = -(-os.fstat(file.fileno()).st_size // _CHUNK_BYTES)
        for _ in range(chunk_count - 1):
            blocks += reader.feed_including_sparse(file.read(_CHUNK_BYTES))
        blocks += reader.feed_including_sparse(file.read(), final=True)
    reader.report_dropped_data()
    return join_row_blocks(path, blocks, reader.resampler.rate_hz), reader
