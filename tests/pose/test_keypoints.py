"""Tests of the `pose` command, with MediaPipe and with a stub that detects an image's bright pixel."""

import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from neurosym_har.pose.estimator import is_environment_installed
from neurosym_har.readers import read_recordings

MEDIAPIPE_STUB = """
from contextlib import nullcontext
from types import SimpleNamespace as Record
import numpy as np

def process(frame):
    if not frame.any():
        return Record(pose_landmarks=None)
    row, column = np.argwhere(frame[..., 0])[0] / frame.shape[:2]
    joints = [Record(x=column, y=row + joint / len(frame), visibility=0.9) for joint in range(33)]
    return Record(pose_landmarks=Record(landmark=joints))

def Pose(**_):
    return nullcontext(Record(process=process))
"""


@pytest.fixture
def python(tmp_path):
    """An interpreter that imports the MediaPipe stub."""
    module = tmp_path / "site" / "mediapipe" / "python" / "solutions" / "pose.py"
    module.parent.mkdir(parents=True)
    module.write_text(MEDIAPIPE_STUB)
    script = tmp_path / "python"
    script.write_text(f'#!/bin/sh\nPYTHONPATH="{tmp_path / "site"}" exec "{sys.executable}" -P "$2"\n')
    script.chmod(0o755)
    return script


@pytest.fixture
def videos(tmp_path):
    """Directories of 80 x 40 images with a bright pixel that moves right. `run/dark` is black."""
    for name, brightness in ("walk/a", 255), ("run/a", 255), ("run/dark", 0):
        (tmp_path / "videos" / name).mkdir(parents=True)
        for frame in range(4):
            image = np.zeros((40, 80, 3), np.uint8)
            image[5, 10 + frame] = brightness * (frame != 2)
            Image.fromarray(image).save(tmp_path / "videos" / name / f"{frame}.png")
    rows = [
        "video,activity,subject,fps,start_s",
        "walk/a,walk,p1,20,0.05",
        "run/a,run,p2,20,",
        "run/dark,run,p2,20,",
    ]
    (tmp_path / "videos" / "manifest.csv").write_text("\n".join(rows))
    return tmp_path / "videos"


def test_pose_writes_pixel_keypoints_and_keeps_manifest_columns(cli, videos, python, tmp_path):
    result = cli("pose", videos, "-o", tmp_path / "out", "--python", python, "--json").json
    assert [video["found"] for video in result["videos"]] == [0.75, 0.75, 0] and "dark" in result["notes"][0]
    recordings = read_recordings(result["manifest"])
    assert [
        (recording.activity, recording.columns["subject"], recording.start_s) for recording in recordings
    ] == [
        ("walk", "p1", 0.05),
        ("run", "p2", 0),
    ]
    signal = recordings[0].signal("keypoints")
    assert signal.rate_hz == 20
    # MediaPipe's landmark 25 is the left knee.
    np.testing.assert_array_equal(signal.values[:, 13], [[10, 30], [11, 30], [np.nan] * 2, [13, 30]])


def test_input_manifest_is_not_overwritten(cli, videos, python):
    assert "would be lost" in cli("pose", videos, "-o", videos, "--python", python, status=2).stderr
    assert "keypoints" not in pd.read_csv(videos / "manifest.csv")


def test_missing_prerequisite_errors_name_the_fix(cli, videos, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    assert f"neurosym-har pose {videos} -o" in cli("extract", videos, status=2).stderr
    assert "Add --install" in cli("pose", videos, "-o", tmp_path / "out", status=2).stderr
    error_text = cli("pose", videos, "-o", tmp_path / "out", "--python", sys.executable, status=2).stderr
    assert "Install mediapipe==0.10.21" in error_text and not (tmp_path / "out").exists()


@pytest.mark.skipif(not is_environment_installed(), reason="needs MediaPipe; run: make pose-environment")
def test_mediapipe_detects_upright_runner_in_real_video(cli, shared_data, tmp_path):
    result = cli("pose", shared_data / "videos" / "p1_run.mp4", "-o", tmp_path / "out", "--json").json
    assert result["found"] > 0.8
    keypoints = read_recordings(result["manifest"], "keypoints")[0].signal("keypoints").values
    nose_y, hip_y, ankle_y = np.nanmedian(keypoints[:, [0, 11, 15], 1], axis=0)
    assert nose_y < hip_y < ankle_y
    assert np.nanmax(keypoints[:, 11, 0]) - np.nanmin(keypoints[:, 11, 0]) > 60
