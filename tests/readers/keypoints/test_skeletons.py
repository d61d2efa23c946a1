"""Tests of joint layouts."""

import json

import numpy as np
import pytest

from neurosym_har.errors import InputError
from neurosym_har.readers.keypoints import JOINTS, describe_keypoints, read_keypoints
from neurosym_har.readers.keypoints.skeletons import resolve_joint_name
from tests.readers.keypoints.keypoint_files import (
    JOINT_ORDERS,
    to_layout,
)


@pytest.mark.parametrize("layout", JOINT_ORDERS)
def test_layout_is_converted_to_coco(layout, clip, tmp_path):
    np.save(tmp_path / "a.npy", to_layout(clip, layout))
    expected = np.where(np.isin(JOINTS, JOINT_ORDERS[layout].split())[:, None], clip, np.nan)
    np.testing.assert_array_equal(read_keypoints(tmp_path / "a.npy", 30, layout).values, expected)


@pytest.mark.parametrize(
    ("layout", "candidates"), [("BODY_25", "body25 or body25b"), ("h36m", "coco17 or h36m")]
)
def test_ambiguous_layout_raises_input_error(layout, candidates, clip, tmp_path):
    joints = to_layout(clip, layout)
    joints[:, 0], joints[:, 8] = clip[:, 11:13].mean(axis=1), clip[:, 5:7].mean(axis=1)
    np.save(tmp_path / "a.npy", joints)
    with pytest.raises(InputError, match=f"{candidates}.*skeleton"):
        read_keypoints(tmp_path / "a.npy", 30)
    assert describe_keypoints(tmp_path / "a.npy")["skeleton"] is None


@pytest.mark.parametrize("scored", [False, True])
def test_yx_coordinate_order_requires_movenet_skeleton(scored, clip, tmp_path):
    raw = np.dstack([clip[..., ::-1] / 1000, np.full(clip.shape[:2], 0.8)])[:, None, None]
    np.save(tmp_path / "a.npy", raw if scored else raw[:, 0, 0, :, :2])
    with pytest.raises(InputError, match=r"coco17.*movenet"):
        read_keypoints(tmp_path / "a.npy", 30)
    (tmp_path / "a.json").write_text(json.dumps(np.load(tmp_path / "a.npy").tolist()))
    for path in tmp_path.iterdir():
        np.testing.assert_allclose(read_keypoints(path, 30, "MoveNet").values, clip / 1000, 1e-6)


@pytest.mark.parametrize("name", ["leftKnee", "PoseLandmark.LEFT_KNEE", "Left knee.", "ＬＫｎｅｅ"])
def test_joint_name_spellings_are_resolved(name):
    assert resolve_joint_name(name) == "left_knee"
