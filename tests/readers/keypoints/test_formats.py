"""Tests that apply across keypoint formats."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from neurosym_har.errors import InputError
from neurosym_har.readers.keypoints import JOINTS, describe_keypoints, is_keypoints, read_keypoints
from tests.readers.keypoints.keypoint_files import (
    JOINT_ORDERS,
    to_flat_table,
    to_landmarks,
    to_layout,
    to_long_table,
    to_mediapipe,
    to_wide_table,
    to_yolo_json,
    write_keypoint_file,
)

FUZZED_FORMATS = ["plain.npy", "scored.npy", "videopose3d.npz", "named.csv", "numbered.csv", "excel.csv"]
FUZZED_FORMATS += ["alphapose.json", "mmpose.json", "tasks.json"]
OTHER_FORMATS = ["flat.npy", "counted.txt", "prefixed.csv", "long_named.csv", "long.csv"]
OTHER_FORMATS += ["mediapipe.json", "by_name.json", "ultralytics.json"]
OTHER_FORMATS += ["ultralytics.directory", "labels.directory", "openpose.directory"]
MEDIAPIPE_NAMES = [
    name if name != "-" else f"pinky{n}" for n, name in enumerate(JOINT_ORDERS["mediapipe"].split())
]
SERIALIZERS = {
    "side last.csv": lambda clip: (
        to_wide_table(clip)
        .rename(columns=lambda name: re.sub("(left|right)_(.*)_", r"\2_\1_", name))
        .iloc[:, ::-1]
        .to_csv()
    ),
    "frames by name.csv": lambda clip: (
        to_wide_table(clip).assign(frame=[f"{n}.jpg" for n in range(20)])[::-1].to_csv()
    ),
    "long with depth.csv": lambda clip: (
        to_long_table(to_layout(clip, "mediapipe"), MEDIAPIPE_NAMES).assign(z=0.1).to_csv()
    ),
    "bare with a code.csv": lambda clip: to_flat_table(clip).assign(code=1).to_csv(header=False, index=False),
    "holistic.csv": lambda clip: pd.DataFrame(
        np.pad(to_mediapipe(clip).reshape(20, -1), [(0, 0), (0, 126)])
    ).to_csv(),
    "long records.json": lambda clip: to_long_table(clip, JOINTS).to_json(orient="records"),
    "wide records.json": lambda clip: to_wide_table(clip).to_json(orient="records"),
    "flat rows.json": lambda clip: to_flat_table(clip).to_json(orient="values"),
    "by image.json": lambda clip: json.dumps(
        {f"img{n}.jpg": to_landmarks(pose) for n, pose in enumerate(clip)}
    ),
    "pairs by name.json": lambda clip: json.dumps(
        [dict(zip(JOINTS, pose, strict=True)) for pose in clip.tolist()]
    ),
    "nested.json": lambda clip: json.dumps(
        {"names": MEDIAPIPE_NAMES, "data": {"frames": [*map(to_landmarks, clip)]}}
    ),
    "capitals.json": lambda clip: json.dumps([to_landmarks(pose) for pose in clip]).upper(),
    "texts.json": lambda clip: json.dumps([json.dumps(to_yolo_json(pose)) for pose in clip]),
}


@pytest.mark.parametrize("file_format", FUZZED_FORMATS + OTHER_FORMATS)
def test_all_formats_yield_identical_joints(file_format, clip, tmp_path):
    path = write_keypoint_file(file_format, clip, tmp_path)
    signal = read_keypoints(path, fps=25)
    np.testing.assert_allclose(signal.values, clip, atol=1e-3)
    assert (signal.rate_hz, signal.values.dtype) == (25, np.float32)
    assert is_keypoints(path)
    assert describe_keypoints(path)["shape"][0] == 20
    with pytest.raises(InputError, match=r"clip\..*no frame rate"):
        read_keypoints(path)


@pytest.mark.parametrize("name", SERIALIZERS)
def test_free_form_tables_and_json_yield_identical_joints(name, clip, tmp_path):
    (tmp_path / name).write_text(SERIALIZERS[name](clip))
    np.testing.assert_allclose(read_keypoints(tmp_path / name, 25).values, clip, atol=1e-3)


def test_frames_are_not_misread_as_people(clip, tmp_path):
    np.save(tmp_path / "a.npy", clip[None])
    np.testing.assert_allclose(read_keypoints(tmp_path / "a.npy", 25).values, clip, atol=1e-3)
    np.save(tmp_path / "a.npy", np.stack([clip, clip + 100] * 15))
    (tmp_path / "a.json").write_text(json.dumps([to_yolo_json(pose)[0] for pose in clip]))
    for name, cause in ("a.npy", "several clips"), ("a.json", "20 people in a single frame"):
        with pytest.raises(InputError, match=cause):
            read_keypoints(tmp_path / name, 25)


def test_csi_files_are_not_detected_as_keypoints(tmp_path):
    np.save(tmp_path / "csi.npy", np.ones((50, 30, 3)))
    np.save(tmp_path / "esp32.npy", np.full((50, 52), 25.0))
    np.savetxt(tmp_path / "atheros.txt", np.full((50, 56), 25), fmt="%d")
    (tmp_path / "log.csv").write_text("type,mac,rssi,data\nCSI_DATA,aa,-40,[1 2]\n")
    assert not any(map(is_keypoints, [*tmp_path.iterdir(), tmp_path]))
    (tmp_path / "notes.json").write_text("{}")
    assert not is_keypoints(tmp_path)


@pytest.mark.parametrize("file_format", FUZZED_FORMATS)
@given(position=st.floats(0, 1), noise=st.none() | st.binary(min_size=1, max_size=3))
def test_corrupt_file_is_read_or_raises_input_error(file_format, position, noise, clip, tmp_path):
    path = write_keypoint_file(file_format, clip[:6], tmp_path)
    data = path.read_bytes()
    offset = int(position * len(data))
    path.write_bytes(data[:offset] if noise is None else data[:offset] + noise + data[offset + len(noise) :])
    try:
        values = read_keypoints(path, 30).values
    except InputError as error:
        assert path.name in str(error)
    else:
        if noise is None:  # Truncation within the last row is undetectable, so skip that row.
            np.testing.assert_allclose(values[:-1], clip[: len(values) - 1], atol=1e-3)
        assert values.shape[1:] == (17, 2)


@pytest.mark.parametrize(
    ("name", "skeleton", "frame_count"),
    [
        ("alphapose/alphapose-results.json", None, 809),
        ("mmpose/inferencer_wholebody.json", None, 41),
        ("mediapipe/squat_named_columns.csv", None, 200),
        ("openpose_body25", "body25", 9),
        ("openpose_body25b", "body25b", 30),
        ("../keypoints/data_2d_custom_S1_H.npz", None, 2398),
    ],
)
def test_real_estimator_output_has_upright_pose(name, skeleton, frame_count, shared_data):
    values = read_keypoints(shared_data / "formats" / name, 30, skeleton).values
    assert abs(len(values) - frame_count) <= (10 if name.endswith("npz") else 0)
    assert np.nanmedian(values[:, 5:7, 1].mean(axis=1) - values[:, 0, 1]) > 0
