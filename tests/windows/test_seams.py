from dataclasses import replace

import numpy as np
import pytest

import neurosym_har as nh
from neurosym_har.windows import seams
from neurosym_har.windows.labels import add_boundary_windows
from neurosym_har.windows.seams import find_seam_rows

RATE_HZ, ROWS = 50.0, np.arange(400)[:, None, None]
FIRST, SECOND = 30 + 10 * np.sin(np.arange(120).reshape(2, 30, 2) / 7)


def make_signal(channel, gaps_s=()):
    noise = np.random.default_rng(0).normal(0, 0.5, (400, 30, 2))
    return nh.Signal((channel + noise).astype(np.float32), RATE_HZ, gaps_s)


def make_joined_recording():
    return nh.Recording({"csi": nh.Source.of(make_signal(np.where(ROWS < 203, FIRST, SECOND)))}, "a")


def test_no_window_spans_a_seam():
    windows = nh.make_windows([make_joined_recording()], 1, 0.1)
    is_before = windows.start_s < 4.06 - 1e-6
    assert 3.96 < windows.stop_s[is_before].max() <= 4.06
    assert windows.start_s[~is_before].min() == pytest.approx(4.06)


def test_no_boundary_window_spans_a_seam():
    recording = make_joined_recording()
    windows = nh.make_windows([replace(recording, end_s=4.06), replace(recording, start_s=4.06)], 1, 0.1)
    assert len(add_boundary_windows(windows)) == len(windows)


@pytest.mark.parametrize("row", [50, 199, 200, 201, 350])
def test_seam_is_found_at_any_offset_from_a_block_boundary(monkeypatch, row):
    monkeypatch.setattr(seams, "_VALUES_PER_BLOCK", 1)
    assert find_seam_rows(make_signal(np.where(row > ROWS, FIRST, SECOND))) == [row]


@pytest.mark.parametrize(
    "channel",
    [
        np.where(ROWS < 200, FIRST, 2 * FIRST),
        np.where(ROWS < 200, FIRST, FIRST * [1, 2]),
        FIRST + (SECOND - FIRST) * np.clip((ROWS - 200) / 4, 0, 1),
        np.where((ROWS >= 200) & (ROWS < 210), SECOND, FIRST),
        np.where((ROWS >= 200) & (np.arange(30)[:, None] < 4), 2 * FIRST, FIRST),
    ],
    ids=["gain step", "gain step of one antenna", "movement of 80 ms", "outliers", "few subcarriers"],
)
def test_other_changes_are_not_seams(channel):
    assert find_seam_rows(make_signal(channel)) == []


def test_jump_across_lost_packets_is_not_a_seam():
    assert find_seam_rows(make_signal(np.where(ROWS < 200, FIRST, SECOND), ((3.9, 4.1),))) == []
    signal = make_signal(np.where(ROWS < 200, FIRST, SECOND))
    signal.values[197:200] = signal.values[196]
    assert find_seam_rows(signal) == []


def test_real_recordings_have_a_seam_only_where_they_are_joined(shared_data):
    spans = nh.read_recordings(shared_data / "chairs" / "manifest.csv")
    signals = list(dict.fromkeys(span.signal("csi") for span in spans))
    assert not any(map(find_seam_rows, signals))
    joined = nh.Signal(np.concatenate([signals[0].values, signals[20].values]), 100.0)
    assert find_seam_rows(joined) == [len(signals[0].values)]
