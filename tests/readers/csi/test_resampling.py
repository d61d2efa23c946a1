"""Resampling of packets to a uniform rate."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from neurosym_har.errors import InputError, Notice
from neurosym_har.readers.csi.resampling import PacketResampler
from neurosym_har.recordings import Recording, Source
from neurosym_har.windows.cutting import make_windows
from tests.readers.capture_files import make_timestamps_us
from tests.readers.csi.helpers import read_with_timestamps


def test_every_packet_of_bursty_log_is_used(cli, shared_data):
    actual = cli("inspect", shared_data / "limbs/left_leg_1.csv", "--json").json
    assert actual["resampled"]["packets_used"] == actual["shape"][0] == 3999


@pytest.mark.filterwarnings("error")
def test_jitter_drops_no_packet(read_capture):
    clocks_us = make_timestamps_us(200) + np.random.default_rng(0).integers(-4000, 4000, 200)
    signal, packets = read_with_timestamps(read_capture, clocks_us)
    assert (signal.rate_hz, packets) == (50, list(range(200)))


@pytest.mark.filterwarnings("error")
def test_lost_packet_is_replaced_by_nearest_packet(read_capture):
    signal, packets = read_with_timestamps(read_capture, np.delete(make_timestamps_us(12), [4, 5]))
    assert (signal.rate_hz, signal.gaps_s) == (50, ())
    assert packets == [0, 1, 2, 3, 3, 4, 4, 5, 6, 7, 8, 9]


@pytest.mark.filterwarnings("error")
def test_no_window_crosses_a_gap(read_capture):
    signal, _ = read_with_timestamps(
        read_capture, np.r_[make_timestamps_us(100), make_timestamps_us(100, start_us=5_000_000)]
    )
    assert (signal.gaps_s, signal.duration_s) == (((2.0, 4.0),), 6.0)
    windows = make_windows([Recording({"csi": Source.of(signal)})], 1.0, 0.5)
    assert_array_equal(windows.start_s, [0, 0.5, 1, 4, 4.5, 5])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("rate_hz", [20, 120])
def test_explicit_rate_resamples_timestamped_capture(read_capture, rate_hz):
    signal, packets = read_with_timestamps(read_capture, make_timestamps_us(100), rate_hz=rate_hz)
    assert abs(signal.duration_s - 2) <= 2 / rate_hz
    assert np.abs(np.array(packets) / 50 - np.arange(len(packets)) / rate_hz).max() <= 1.5 / min(rate_hz, 50)


@pytest.mark.filterwarnings("error")
def test_burst_average_is_invariant_to_packet_gain_and_phase():
    rng = np.random.default_rng(0)
    times_s = np.repeat(np.arange(0, 40, 2) / 10, 16) + np.tile(np.arange(16), 20) * 1e-4
    amplitude = np.linspace(1, 2, 30)[:, None]
    packets = amplitude + rng.normal(0, 0.1, (320, 30, 1))
    packets = packets * rng.uniform(1, 50, (320, 1, 1)) * np.exp(2j * np.pi * rng.random((320, 1, 1)))
    ((_, rows),) = PacketResampler(10, 80, bursty=True).feed(
        times_s, packets.astype(np.complex64), final=True
    )
    profiles = np.abs(rows) / np.abs(rows).mean(axis=1, keepdims=True)
    assert len(rows) == 39 and (1.5 * profiles - amplitude).std() < 0.03  # One packet has 0.1.
    assert_allclose(np.angle(rows[::2]), np.angle(packets[::16]), atol=1e-5)


@pytest.mark.filterwarnings("error")
def test_capture_far_below_rate_hz_has_no_window(read_capture):
    with pytest.warns(Notice, match="fewer than 12 packets per second"):
        signal, _ = read_with_timestamps(read_capture, make_timestamps_us(100, 5), rate_hz=30)
    with pytest.raises(InputError, match=r"no unbroken stretch"):
        make_windows([Recording({"csi": Source.of(signal)})], 1.0, 0.5)


@pytest.mark.filterwarnings("error")
def test_gap_padding_above_limit_raises_input_error(read_capture):
    with pytest.raises(InputError, match="Split the capture"):
        read_with_timestamps(
            read_capture,
            np.r_[make_timestamps_us(70, 5000), make_timestamps_us(70, 5000, start_us=2_000_000_000)],
        )


@pytest.mark.filterwarnings("error")
def test_random_arrivals_keep_most_packets_near_their_timestamps():
    times_s = np.random.default_rng(0).gamma(4, 0.0025, 2000).cumsum()
    ((_, packets),) = PacketResampler(100, 100).feed(times_s, np.arange(2000))
    used_packets, rows = np.unique(packets, return_index=True)
    assert len(used_packets) > 0.9 * len(times_s)
    assert np.abs(times_s[used_packets] * 100 - rows).max() <= 2.5
