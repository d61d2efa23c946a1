"""Failover between senders, in files and in streams."""

import numpy as np
import pytest

from neurosym_har.errors import Notice
from neurosym_har.readers.csi import CaptureReader
from tests.readers.capture_files import encode_esp32_packet


def encode_senders(*schedule):
    """Encode (sender number, start_s, stop_s, rate_hz) entries. Every CSI value is the sender's number."""
    packets = sorted(
        (round(time_s * 1e6), number)
        for number, start_s, stop_s, rate_hz in schedule
        for time_s in np.arange(start_s * rate_hz, stop_s * rate_hz) / rate_hz
    )
    return b"".join(
        encode_esp32_packet(np.full((8, 1), number, complex), time_us, f"02:00:00:00:00:0{number}")
        for time_us, number in packets
    )


def list_intervals(signal):
    """Return (sender number, start_s, stop_s) of each gap-free interval, which must have one sender."""
    return [
        (
            np.unique(signal.values[round(start_s * 50) : round(stop_s * 50)]).item().real,
            round(start_s),
            round(stop_s),
        )
        for start_s, stop_s in signal.get_valid_intervals_s()
    ]


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ([(1, 0, 5, 50), (2, 5, 20, 50)], [(1, 0, 5), (2, 6, 20)]),
        ([(1, 0, 8, 50), (2, 4, 12, 50)], [(1, 0, 8), (2, 9, 12)]),
        ([(1, 0, 5, 50), (2, 5, 16, 50), (1, 10, 16, 50)], [(1, 0, 5), (2, 6, 11), (1, 12, 16)]),
        ([(1, 0, 5, 50), (2, 0, 15, 10), (1, 10, 15, 50)], [(1, 0, 5), (1, 10, 15)]),
    ],
    ids=["replaced", "overlapping", "initial sender returns", "slow neighbour"],
)
@pytest.mark.parametrize("chunk_size", [1009, 10**6])
def test_sender_is_replaced_only_by_one_of_similar_rate(read_capture, schedule, expected, chunk_size):
    data = encode_senders(*schedule)
    with pytest.warns(Notice, match="sender"):
        signal = read_capture(data)
    assert list_intervals(signal) == expected
    reader = CaptureReader()
    blocks = [
        block for i in range(0, len(data), chunk_size) for block in reader.feed(data[i : i + chunk_size])
    ]
    blocks += reader.feed(b"", final=True)
    assert sum(len(block.values) for block in blocks) == round(
        sum(stop_s - start_s for start_s, stop_s in signal.get_valid_intervals_s()) * 50
    )
    for start_row, values in blocks:
        np.testing.assert_array_equal(values, signal.values[start_row : start_row + len(values)])
