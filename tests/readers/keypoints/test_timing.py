"""Tests of frame numbers and timestamps."""

import json

import numpy as np
import pandas as pd
import pytest

from neurosym_har.errors import InputError, Notice
from neurosym_har.readers.keypoints import read_keypoints
from tests.readers.keypoints.keypoint_files import (
    to_triples,
    to_wide_table,
)


@pytest.mark.parametrize("name", ["Time [s]", "elapsed_ms", "timestamp"])
def test_timestamp_jump_is_a_gap_for_any_time_column(name, walking_keypoints, tmp_path):
    times = pd.to_timedelta(np.r_[0:60, 120:180] / 30, "s")
    columns_by_name = {"Time [s]": times.total_seconds(), "elapsed_ms": times.total_seconds() * 1000}
    column = columns_by_name.get(name, pd.Timestamp("2024-01-01") + times)
    to_wide_table(walking_keypoints[:120]).assign(frame=range(120), **{name: column}).to_csv(
        tmp_path / "a.csv"
    )
    signal = read_keypoints(tmp_path / "a.csv")
    assert (signal.rate_hz, signal.gaps_s) == (30, ((2, 4),))


def test_timestamps_take_precedence_over_frame_numbers(walking_keypoints, tmp_path):
    frame_indices = np.r_[0:60, 120:180]
    table = to_wide_table(walking_keypoints[frame_indices]).assign(
        frame=range(120), time_ms=np.rint(frame_indices * 1000 / 30)
    )
    table.to_csv(tmp_path / "a.csv", index=False)
    signal = read_keypoints(tmp_path / "a.csv")
    assert (signal.rate_hz, signal.gaps_s) == (30, ((2, 4),))
    np.testing.assert_allclose(signal.values[frame_indices], walking_keypoints[frame_indices], atol=1e-3)
    with pytest.raises(InputError, match="frame rate is 30"):
        read_keypoints(tmp_path / "a.csv", 60)


def test_variable_frame_rate_preserves_timestamps(walking_keypoints, tmp_path):
    times_s = np.r_[np.arange(90) / 30, 3 + np.arange(66) / 22]
    to_wide_table(walking_keypoints[:156]).assign(nose_x=100 + times_s, time_s=times_s).to_csv(
        tmp_path / "a.csv"
    )
    signal = read_keypoints(tmp_path / "a.csv")
    error_s = signal.values[:, 0, 0] - 100 - np.arange(len(signal.values)) / signal.rate_hz
    assert np.nanmax(np.abs(error_s)) < 0.025


@pytest.mark.parametrize("column", ["frame", "time_ms"])
def test_dropped_frames_preserve_timing(column, walking_keypoints, tmp_path):
    frames = np.r_[0:100, 101:200, 230:360]
    timestamps = frames if column == "frame" else np.rint(frames * 1000 / 30)
    to_wide_table(walking_keypoints[frames]).assign(**{column: timestamps}).to_csv(
        tmp_path / "a.csv", index=False
    )
    with pytest.warns(Notice, match="no person is detected for 1.0 s"):
        signal = read_keypoints(tmp_path / "a.csv", 30 if column == "frame" else None)
    assert signal.rate_hz == 30
    np.testing.assert_allclose(signal.values[frames], walking_keypoints[frames], atol=1e-3)
    np.testing.assert_allclose(signal.gaps_s, [(200 / 30, 230 / 30)])


@pytest.mark.parametrize(
    ("names", "cause"), [(["a_1", "b_1"], "not numbered"), (["1", "99999999999"], "frame numbers")]
)
def test_frame_names_from_several_videos_raise_input_error(names, cause, clip, tmp_path):
    entries = [{"image_id": name, "keypoints": to_triples(clip[0])} for name in names]
    (tmp_path / "a.json").write_text(json.dumps(entries))
    with pytest.raises(InputError, match=cause):
        read_keypoints(tmp_path / "a.json", 30)
