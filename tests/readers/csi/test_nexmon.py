"""The Nexmon parser."""

import csiread
import numpy as np
import pytest
import scipy.io
from numpy.testing import assert_array_equal

from neurosym_har.errors import InputError, Notice
from neurosym_har.readers.csi.nexmon import UNUSED_SUBCARRIERS
from tests.readers import capture_files as files
from tests.readers.capture_files import make_capture, make_random_csi, make_timestamps_us
from tests.readers.csi.helpers import decode_all_packets


@pytest.mark.filterwarnings("error")
def test_cores_are_assembled_and_incomplete_packet_is_dropped(read_capture):
    values = make_random_csi(30, 128, 4)
    cores = [[0, 1, 3] if index == 5 else None for index in range(30)]
    records = [
        files.encode_nexmon_packet(
            packet, int(timestamps_us), endian=">", ticks_per_us=1000, cores=packet_cores
        )
        for packet, timestamps_us, packet_cores in zip(values, make_timestamps_us(30), cores, strict=True)
    ]
    with pytest.warns(Notice, match="1 of 128 subcarriers x 3 rx"):
        signal = read_capture(files.encode_pcap_header(0xA1B23C4D, ">"), *records)
    values[5] = values[4]
    values[:, [0, 1, 2, *range(59, 70), 127]] = 0
    assert signal.rate_hz == 50
    assert_array_equal(signal.values, values)


@pytest.mark.filterwarnings("error")
def test_unknown_chip_requires_explicit_format(read_capture):
    header, records, values = make_capture("nexmon", make_timestamps_us(10), version=0x1234)
    with pytest.raises(InputError, match=r"0x1234.*nexmon-43455c0"):
        read_capture(header, *records)
    with pytest.raises(InputError, match="Did you mean nexmon-43455c0"):
        read_capture(header, *records, format="nexmon-43455")
    assert_array_equal(read_capture(header, *records, format="nexmon-43455c0").values, values)


@pytest.mark.filterwarnings("error")
def test_status_words_are_zeroed(read_capture):
    values = make_random_csi(10, 64, 1)
    actual = read_capture(
        files.encode_pcap_header(),
        *map(files.encode_nexmon_packet, values, make_timestamps_us(10).tolist(), strict=True),
    ).values
    assert not actual[:, 28:31].any() and actual[:, 27].all()


@pytest.mark.parametrize(("chip", "skipped_by_matlab"), [("43455c0", 18), ("4358", 0), ("4366c0", 0)])
def test_used_subcarriers_equal_matlab_parser(shared_data, chip, skipped_by_matlab):
    directory = shared_data / "formats/nexmon"
    expected = scipy.io.loadmat(directory / f"matlab_reference/example_{chip}.mat")["csi_buff"]
    expected[:, UNUSED_SUBCARRIERS[256]] = 0
    actual = np.concatenate(
        [packet.T for packet in decode_all_packets(directory / f"example_{chip}.pcap", "nexmon")]
    )
    records = csiread.Nexmon(str(directory / f"example_{chip}.pcap"), chip, 80, if_report=False)
    records.read()
    actual = actual[[0, 2, 1, 3]] if chip == "4358" else actual[records.caplen == 1084]
    assert_array_equal(actual, expected[: len(expected) - skipped_by_matlab])
