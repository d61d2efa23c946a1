"""The Atheros parser."""

import csiread
import pytest
from numpy.testing import assert_array_equal

from tests.readers.capture_files import make_capture, make_timestamps_us
from tests.readers.csi.helpers import decode_all_packets, to_stream_major


@pytest.mark.filterwarnings("error")
def test_big_endian_log_with_marker_and_long_payload_is_decoded(read_capture):
    _, records, values = make_capture("atheros", make_timestamps_us(10), endian=">", payload=bytes(5000))
    assert_array_equal(read_capture(b"\xff", *records).values, values)


def test_values_equal_csiread(shared_data):
    path = shared_data / "formats/atheros/ath_csi_1.dat"
    (reader := csiread.Atheros(str(path), 3, 2, if_report=False)).read()
    assert_array_equal(decode_all_packets(path, "atheros"), list(map(to_stream_major, reader.csi)))
