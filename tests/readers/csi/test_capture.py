"""Format detection, error recovery and streaming in the capture reader."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from neurosym_har.errors import InputError, Notice
from neurosym_har.readers.csi import CaptureReader
from tests.readers import capture_files as files
from tests.readers.capture_files import (
    FORMATS,
    encode_esp32_packet,
    make_capture,
    make_random_csi,
    make_timestamps_us,
)
from tests.readers.csi.helpers import read_with_timestamps

pytestmark = pytest.mark.filterwarnings("error")


def stream_capture(data, size, **read_options):
    reader = CaptureReader(**read_options)
    blocks = [
        block for offset in range(0, len(data), size) for block in reader.feed(data[offset : offset + size])
    ]
    blocks += reader.feed(b"", final=True)
    return {
        block.start_row + index: row.tobytes() for block in blocks for index, row in enumerate(block.values)
    }


@pytest.mark.parametrize("format", FORMATS)
def test_valid_capture_is_detected_and_decoded_exactly(read_capture, format):
    header, records, values = make_capture(format, make_timestamps_us(20))
    signal = read_capture(header, *records)
    assert (signal.rate_hz, signal.gaps_s, signal.values.dtype) == (50, (), np.complex64)
    assert_array_equal(signal.values, values)


@pytest.mark.parametrize("format", FORMATS)
def test_truncated_capture_keeps_complete_packets_with_notice(read_capture, format):
    header, records, values = make_capture(format, make_timestamps_us(20))
    with pytest.warns(Notice, match="read 19 complete packets and dropped .* unfinished"):
        assert_array_equal(read_capture(header, *records[:-1], records[-1][:-40]).values, values[:-1])


@pytest.mark.parametrize("format", FORMATS)
def test_parser_resynchronizes_after_missing_bytes(read_capture, format):
    header, records, values = make_capture(format, make_timestamps_us(20))
    records[8] = records[8][:100] + records[8][110:]
    with pytest.warns(Notice, match="damaged"):
        actual = read_capture(header, *records).values
    assert_array_equal(actual[:8], values[:8])
    assert_array_equal(actual[8], values[7])
    assert_array_equal(actual[10:], values[10:])


@pytest.mark.parametrize(
    ("content", "read_options", "message"),
    [
        (b"", {}, "is empty"),
        (b"time,amplitude\n1,2\n" * 100_000, {}, "not in a known format"),
        (b"CSI_DATA,1,[1 2 3 4]", {}, "In line 1, the 2 fields fit neither"),
        (bytes(5000), {"format": "intel5300"}, "no complete intel5300 packet"),
        (b"x", {"format": "intel"}, "Did you mean intel5300"),
        (b"x", {"rate_hz": 0}, "above 0"),
        (b"\n\r\r\n" + bytes(99), {}, "editcap"),
        (files.encode_pcap_header(link=127) + bytes(99), {}, "Ethernet"),
        (
            files.encode_picoscenes_packet(make_random_csi(1, 56, 2)[0], 0, device=0x2100),
            {},
            "device 0x2100.*Export its CSI",
        ),
        (
            files.encode_picoscenes_packet(make_random_csi(1, 56, 2)[0], 0).replace(b"CSI\2", b"CSI\7"),
            {},
            "of version 7",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_capture_raises_input_error_with_cause(read_capture, content, read_options, message):
    with pytest.raises(InputError, match=message):
        read_capture(content, **read_options)


def test_packets_of_other_sender_are_ignored_with_notice(read_capture):
    header, records, values = make_capture("esp32", make_timestamps_us(20))
    foreign_packet = files.encode_esp32_packet(values[0], 1_010_000, sender="02:00:00:00:00:99")
    with pytest.warns(Notice, match="1 of .* from 02:00:00:00:00:99"):
        assert_array_equal(read_capture(header, records[0], foreign_packet, *records[1:]).values, values)


@pytest.mark.parametrize("shape", [0.4, 100], ids=["bursty", "steady"])
def test_stream_returns_file_rows_except_sparse_rows(read_capture, shape):
    steps_us = np.random.default_rng(0).gamma(shape, 33_333 / shape, 520) * np.repeat(
        [1, 6, 1], [240, 60, 220]
    )
    header, records, values = make_capture("esp32", steps_us.cumsum())
    records.insert(70, encode_esp32_packet(values[0], int(steps_us[:70].sum()), sender="02:00:00:00:00:99"))
    with pytest.warns(Notice) as notices:
        signal = read_capture(header, *records, rate_hz=30)
    assert "too few for 30 Hz" in str(notices[-1].message)
    spans = [
        range(round(start_s * 30), round(stop_s * 30)) for start_s, stop_s in signal.get_valid_intervals_s()
    ]
    valid_rows = {row: signal.values[row].tobytes() for span in spans for row in span}
    recovery_row = int(steps_us[1:300].sum() * 30e-6)
    assert not set(range(recovery_row - 75, recovery_row)) & set(valid_rows) and len(valid_rows) > 400
    assert stream_capture(b"".join([header, *records]), 1500, rate_hz=30) == valid_rows


def test_rate_is_reestimated_if_first_packets_are_unrepresentative(read_capture):
    with pytest.warns(Notice, match="too few"):
        signal, packets = read_with_timestamps(
            read_capture, np.r_[make_timestamps_us(70, 10), make_timestamps_us(1000, 100, start_us=8_000_000)]
        )
    assert (signal.rate_hz, len(set(packets))) == (100, 1070)
