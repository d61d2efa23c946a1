"""Tests of keypoints in JSON."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from neurosym_har.errors import InputError
from neurosym_har.readers.keypoints import JOINTS, read_keypoints
from tests.readers.keypoints.keypoint_files import write_keypoint_file

JSON_STRATEGY = st.recursive(
    st.none() | st.floats() | st.integers() | st.text(max_size=2),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(
                [
                    "people",
                    "pose_keypoints_2d",
                    "instances",
                    "keypoints",
                    "image_id",
                    "frame_id",
                    "x",
                    "y",
                    "1",
                ]
            ),
            inner,
        )
    ),
    max_leaves=15,
)


@given(content=JSON_STRATEGY)
def test_arbitrary_json_raises_input_error(content, tmp_path):
    (tmp_path / "a.json").write_text(json.dumps(content))
    with pytest.raises(InputError, match=r"a\.json"):
        read_keypoints(tmp_path / "a.json", 30)


@pytest.mark.parametrize("format_position", [lambda x, y: {"x": x, "y": y}, lambda x, y: [x, y]])
@pytest.mark.parametrize(
    "format_frame",
    [
        lambda joints: {"score": 0.9, "keypoints": joints},
        lambda joints: [{"score": 0.9, "keypoints": joints}],
        lambda joints: [{"pose": {"keypoints": joints}, "skeleton": [joints[5:7], joints[11:13]]}],
    ],
    ids=["single pose", "multiple poses", "ml5"],
)
def test_posenet_joints_with_nested_positions_are_read(clip, format_frame, format_position, tmp_path):
    def format_joint(name, xy):
        part = name.title().replace("_", "")
        return {"part": part, "score": 0.1 if name == "left_ear" else 0.9, "position": format_position(*xy)}

    frames = [format_frame([*map(format_joint, JOINTS, pose, strict=True)][::-1]) for pose in clip.tolist()]
    (tmp_path / "poses.json").write_text(json.dumps(frames))
    clip[:, JOINTS.index("left_ear")] = np.nan
    np.testing.assert_allclose(read_keypoints(tmp_path / "poses.json", 30).values, clip)


def test_directory_of_whole_videos_is_not_read_as_one_video(clip, tmp_path):
    write_keypoint_file("alphapose.json", clip, tmp_path).copy(tmp_path / "other.json")
    with pytest.raises(InputError, match="contains a whole video"):
        read_keypoints(tmp_path, 30)
