import numpy as np
import pytest

import neurosym_har as nh
from neurosym_har.errors import Notice
from neurosym_har.recordings import Recording
from tests.training.synthetic_clips import MOVEMENTS, make_clips
from tests.windows.sources import make_source


def test_windows_are_views_within_gap_free_intervals():
    csi = make_source(100, gaps_s=((3.0, 5.5),))
    windows = nh.make_windows([Recording({"csi": csi})], length_s=2, stride_s=1)
    assert windows.start_s.tolist() == [0, 1, 5.5, 6.5, 7.5]
    assert np.shares_memory(windows.view(2, "csi"), csi.signal.values)
    assert windows[2:].names.tolist() == ["w2", "w3", "w4"]
    assert windows.successor_indices.tolist() == [-1, -1, 4, -1, -1]


def test_short_span_gets_one_centred_window():
    csi = make_source(100)
    spans = [Recording({"csi": csi}, "a", start_s, end_s) for start_s, end_s in [(0, 0.5), (4, 5), (5, 8)]]
    assert nh.make_windows(spans, length_s=2, stride_s=1).start_s.tolist() == [0, 3.5, 5, 6]


def test_recording_shorter_than_window_is_reported():
    short, long = Recording({"csi": make_source(5)}), Recording({"csi": make_source(50)})
    with pytest.warns(Notice, match="Skipping 1 of 2"):
        nh.make_windows([short, long], length_s=2)
    with pytest.raises(nh.InputError, match=r"array \(0.5 s\): no unbroken stretch"):
        nh.make_windows([short], length_s=2)


@pytest.mark.parametrize(
    ("duration_s", "moving_s", "repetition_count", "min_length_s", "max_length_s"),
    [
        (1, (0, 1), 4, 0.8, 0.8),
        (30, (14, 16), 4, 3, 6),
        (15, (5, 10), 4, 8, 10),
        (60, (0, 60), 4, 10, 10),
        (24, (0, 24), 1, 3, 3),
    ],
)
def test_default_length_follows_the_movement(
    duration_s, moving_s, repetition_count, min_length_s, max_length_s
):
    clips = make_clips(MOVEMENTS[:2], repetition_count, duration_s=duration_s, moving_s=moving_s)
    assert min_length_s <= nh.make_windows(clips).length_s <= max_length_s


@pytest.mark.parametrize(
    ("function", "argument"),
    [(nh.make_windows, "lab/manifest.csv"), (nh.split_windows, [Recording({"csi": make_source(10)})])],
)
def test_wrong_argument_type_names_the_preceding_step(function, argument):
    with pytest.raises(nh.InputError, match="Get those from"):
        function(argument)
