"""Property-based tests of parsing truncated and corrupt captures."""

from contextlib import suppress
from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from neurosym_har.errors import InputError
from neurosym_har.readers.csi import CaptureReader
from tests.readers.capture_files import FORMATS, make_capture, make_timestamps_us

parametrize_formats = pytest.mark.parametrize("format", FORMATS)
fractions = st.floats(0, 1, exclude_max=True)


@cache
def make_clean_capture(format, count=12):
    header, records, values = make_capture(format, make_timestamps_us(count))
    return b"".join([header, *records]), values, len(header) + np.cumsum([len(record) for record in records])


def apply_edit(data, position, removed_count, added):
    offset = int(position * len(data))
    return data[:offset] + added + data[offset + removed_count :]


def get_distinct_packets(values):
    return {row.tobytes() for row in values}


# The relative position, the number of bytes removed, and the bytes inserted.
edits = st.tuples(fractions, st.integers(0, 300), st.binary(max_size=12))


def stream_chunks(chunks):
    """Return the bytes of each row by row index, or the error message."""
    reader, blocks = CaptureReader(rate_hz=50), []
    try:
        blocks += [block for chunk in chunks for block in reader.feed(chunk)] + reader.feed(b"", final=True)
    except InputError as error:
        return str(error)
    return {
        block.start_row + index: row.tobytes() for block in blocks for index, row in enumerate(block.values)
    }


SAMPLES = (
    *("intel5300/example.dat", "atheros/ath_csi_1.dat", "nexmon/example_4366c0.pcap"),
    *("picoscenes/rx_by_iwl5300.csi", "picoscenes/rx_by_qca9300.csi", "esp_csi/csi_data_with_head.csv"),
)


@parametrize_formats
@given(position=fractions)
def test_truncation_keeps_exactly_the_complete_packets(read_capture, format, position):
    data, values, ends = make_clean_capture(format)
    size = int(position * len(data))
    complete_count = np.count_nonzero(
        ends - 2 * (format == "esp32") <= size
    )  # An ESP32 row ends at its bracket.
    if complete_count:
        assert_array_equal(read_capture(data[:size], rate_hz=50).values, values[:complete_count])
    else:
        with pytest.raises(InputError):
            read_capture(data[:size], rate_hz=50)


@pytest.mark.parametrize("format", [format for format in FORMATS if format != "esp32"])
@given(position=st.floats(0.01, 0.9), removed_count=st.integers(1, 150))
def test_missing_bytes_never_produce_wrong_packet(read_capture, format, position, removed_count):
    data, values, _ = make_clean_capture(format)
    actual = get_distinct_packets(
        read_capture(apply_edit(data, position, removed_count, b""), rate_hz=50).values
    )
    assert actual <= get_distinct_packets(values)
    assert len(actual) >= len(values) - 3


@parametrize_formats
@given(edit=edits)
def test_edit_corrupts_only_affected_packets(read_capture, format, edit):
    data, values, _ = make_clean_capture(format)
    with suppress(InputError):
        actual = get_distinct_packets(read_capture(apply_edit(data, *edit), rate_hz=50).values)
        assert len(actual - get_distinct_packets(values)) <= 1  # No format has a checksum.
        assert len(actual) >= len(values) - 4


@parametrize_formats
@given(edit=edits, size=st.integers(20, 3000))
def test_rows_are_independent_of_chunk_size(format, edit, size):
    data = apply_edit(make_clean_capture(format, 40)[0], *edit)
    assert stream_chunks(
        data[offset : offset + size] for offset in range(0, len(data), size)
    ) == stream_chunks([data])


@pytest.mark.parametrize("name", SAMPLES)
@given(position=st.floats(0.1, 1), changes=st.lists(edits, max_size=4))
def test_edit_of_real_capture_corrupts_at_most_one_packet(
    shared_data, read_capture, monkeypatch, name, position, changes
):
    data = (shared_data / "formats" / name).read_bytes()[:30_000]
    rate_hz = 20_000 if "qca" in name or "ath" in name else 3000
    monkeypatch.setattr("neurosym_har.readers.csi.capture.is_bursty", lambda *_: False)  # No averaging.
    original = get_distinct_packets(read_capture(data, rate_hz=rate_hz).values)
    data = data[: int(position * len(data))]
    for change in changes:
        data = apply_edit(data, *change)
    with suppress(InputError):
        assert len(get_distinct_packets(read_capture(data, rate_hz=50).values) - original) <= len(changes)
