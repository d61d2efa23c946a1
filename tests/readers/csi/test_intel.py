"""The Intel 5300 parser."""

import struct

import csiread
import numpy as np
import pytest
import scipy.io
from numpy.testing import assert_allclose, assert_array_equal

from neurosym_har.readers import read_recordings
from neurosym_har.readers.csi import read_csi
from tests.readers import capture_files as files
from tests.readers.capture_files import make_random_csi, make_timestamps_us
from tests.readers.csi.helpers import decode_all_packets


@pytest.mark.filterwarnings("error")
def test_antenna_permutation_is_undone(read_capture):
    values, orders = make_random_csi(12, 30, 6), [(0, 1, 2), (2, 0, 1), (1, 2, 0)] * 4
    records = list(
        map(files.encode_intel_packet, values, make_timestamps_us(12).tolist(), orders, strict=True)
    )
    payload = struct.pack(">HB", 1501, 0xC1) + bytes(1500)  # Longer than csiread's buffer.
    assert_array_equal(read_capture(payload.join(records)).values, values)


@pytest.mark.parametrize(("sent_count", "selected_count"), [(6, 3), (9, 6)])
def test_antenna_count_in_format_selects_streams_without_mixing(read_capture, sent_count, selected_count):
    values = make_random_csi(12, 30, sent_count)
    records = map(files.encode_intel_packet, values, make_timestamps_us(12).tolist(), strict=True)
    actual = read_capture(*records, format=f"Intel5300:{selected_count}").values
    assert_array_equal(actual, values[..., :selected_count])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "has_two_streams", [np.arange(120) % 2, np.arange(120) < 80], ids=["mixed", "at_first"]
)
def test_two_stream_packets_are_remapped_to_one_stream(read_capture, has_two_streams):
    first, second = (
        np.round(make_random_csi(120, 30, 3) / 2),
        np.round(make_random_csi(120, 30, 3, seed=1) / 2),
    )
    two_streams = np.concatenate([first + second, first - second], axis=2)
    packets = [
        double if is_two_stream else single
        for single, double, is_two_stream in zip(first, two_streams, has_two_streams, strict=True)
    ]
    actual = read_capture(
        *map(files.encode_intel_packet, packets, make_timestamps_us(120, 20).tolist(), strict=True)
    ).values
    assert_allclose(actual, first * np.where(has_two_streams, np.sqrt(2), 1)[:, None, None], atol=1e-4)


@pytest.mark.parametrize("name", ["example", "log.all_csi.6.7.6"])
def test_values_equal_matlab_parser(shared_data, name):
    directory = shared_data / "formats/intel5300"
    reference = scipy.io.loadmat(directory / f"matlab_reference/{name}.mat", simplify_cells=True)["csi"]
    for actual, expected in zip(
        decode_all_packets(directory / f"{name}.dat", "intel5300"), reference, strict=True
    ):
        assert_array_equal(actual, expected["csi"].reshape(-1, 30).T)


def test_stream_count_change_causes_no_amplitude_step(shared_data):
    amplitude = np.abs(read_csi(shared_data / "formats/intel5300/log.all_csi.6.7.6.dat", 10).values)
    profiles = amplitude / np.linalg.norm(amplitude, axis=(1, 2), keepdims=True)
    # The tenth packet is the last of one stream.
    assert np.linalg.norm(np.diff(profiles[:18], axis=0), axis=(1, 2)).max() < 0.06


@pytest.mark.filterwarnings("error")
def test_wiar_clips_have_one_rate_and_keep_all_packets(shared_data):
    for recording in read_recordings(shared_data / "wiar")[::7]:
        path = recording.get_source("csi").path
        (reader := csiread.Intel(str(path), 3, 1, if_report=False)).read()
        signal = read_csi(path)
        is_new = np.append(True, np.diff(signal.values, axis=0).any(axis=(1, 2)))
        assert (signal.rate_hz, signal.gaps_s) == (30, ())
        assert_array_equal(signal.values[is_new], reader.csi[..., 0])
