"""Timestamp unwrapping and rate estimation."""

import numpy as np
import pytest

from neurosym_har.errors import InputError, Notice
from neurosym_har.readers.csi.timing import estimate_nominal_rate_hz
from tests.readers.capture_files import make_timestamps_us
from tests.readers.csi.helpers import read_with_timestamps

pytestmark = pytest.mark.filterwarnings("error")


def test_timestamp_wraparound_is_unwrapped(read_capture):
    signal, packets = read_with_timestamps(read_capture, make_timestamps_us(20, start_us=2**32 - 200_000))
    assert (signal.rate_hz, signal.gaps_s, packets) == (50, (), list(range(20)))


def test_clock_reset_becomes_gap(read_capture):
    with pytest.warns(Notice, match="reset 1 time"):
        signal, packets = read_with_timestamps(
            read_capture, np.r_[make_timestamps_us(20, start_us=10**8), make_timestamps_us(20)]
        )
    assert (len(signal.gaps_s), sorted(set(packets))) == (1, list(range(40)))


@pytest.mark.parametrize(("position", "error_us"), [(7, 2**30), (7, -500_000), (19, 2**30)])
def test_timestamp_outlier_drops_one_packet(read_capture, position, error_us):
    clocks_us = make_timestamps_us(20)
    clocks_us[position] += error_us
    with pytest.warns(Notice, match="1 packets with an outlier"):
        signal, packets = read_with_timestamps(read_capture, clocks_us)
    assert signal.gaps_s == ()
    assert set(packets) == set(range(20)) - {position}


def test_capture_without_timestamps_requires_rate_hz(read_capture):
    with pytest.raises(InputError, match="rate_hz"):
        read_with_timestamps(read_capture, np.zeros(100, int))
    signal, packets = read_with_timestamps(read_capture, np.zeros(100, int), rate_hz=7)
    assert (signal.rate_hz, packets) == (7, list(range(100)))


@pytest.mark.parametrize("rate_hz", [9.8, 30, 100, 125, 150, 1000])
def test_nominal_rate_is_robust_to_jitter_and_loss(rate_hz):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        times_s = (np.arange(400) + rng.normal(0, 0.005, 400))[rng.random(400) > 0.1] / rate_hz
        assert estimate_nominal_rate_hz(times_s) == rate_hz
