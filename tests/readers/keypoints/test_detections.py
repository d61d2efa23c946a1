"""Tests of joint masking and person tracking."""

import numpy as np
import pytest

from neurosym_har.errors import Notice
from neurosym_har.readers.keypoints import read_keypoints
from tests.readers.keypoints.keypoint_files import to_layout, to_wide_table, write_openpose


def test_low_confidence_and_sentinel_joints_are_nan(clip, tmp_path):
    table = to_wide_table(clip).assign(left_knee_score=[0.05] + [0.9] * 19)
    table.loc[1, ["nose_x", "nose_y"]] = 0
    table.loc[2, "right_hip_y"] = np.nan
    table.to_csv(tmp_path / "a.csv", index=False)
    missing = np.isnan(read_keypoints(tmp_path / "a.csv", 30).values).all(axis=2)
    assert np.argwhere(missing).tolist() == [[0, 13], [1, 0], [2, 12]]


def test_tracking_ignores_bystander(walking_keypoints, tmp_path):
    person = to_layout(walking_keypoints[:150], "coco18")
    person[:, 1] = person[:, 0]
    bystander = (person[0] - person[0].mean(axis=0)) * 0.6 + person[30].mean(axis=0)
    absent_frames = range(60, 100)
    frames = {n: ([] if n in absent_frames else [pose]) for n, pose in enumerate(person)}
    frames = {n: [*poses, bystander][:: 1 if n % 3 else -1] for n, poses in frames.items()}
    with pytest.warns(Notice) as notices:
        values = read_keypoints(write_openpose(tmp_path / "a", frames), 30).values
    assert "2 people" in str(notices[0].message)
    expected = walking_keypoints[:150].copy()
    expected[absent_frames] = np.nan
    np.testing.assert_allclose(values, expected, atol=1e-3)
