"""Tests of keypoint tables."""

import numpy as np
import pytest

from neurosym_har.errors import InputError
from neurosym_har.readers.keypoints import JOINTS, is_keypoints, read_keypoints
from tests.readers.keypoints.keypoint_files import to_long_table, to_wide_table, write_keypoint_file


def test_headerless_tables_are_read(clip, tmp_path):
    np.testing.assert_allclose(
        read_keypoints(write_keypoint_file("bare.txt", clip, tmp_path), 25).values, clip, atol=1e-3
    )
    normalized_path = write_keypoint_file("bare.csv", clip, tmp_path)
    np.testing.assert_allclose(read_keypoints(normalized_path, 25).values, clip / 1000, atol=1e-6)
    assert is_keypoints(normalized_path)


@pytest.mark.parametrize(
    ("transform", "cause"),
    [
        (lambda t: t.assign(frame=[*range(10)] * 2, video=["a"] * 10 + ["b"] * 10), "several videos"),
        (lambda t: t.add_prefix("p1_").join(t.add_prefix("p2_")), "several sets of joints"),
        (
            lambda t: t.set_axis([f"{axis}{n}" for n in range(11, 28) for axis in "xy"], axis=1),
            "must be consecutive",
        ),
        (
            lambda t: t.set_axis([f"{c}{axis}" for c in "abcdefghijklmnopq" for axis in "xy"], axis=1),
            "header",
        ),
        (lambda t: to_long_table(t.to_numpy().reshape(-1, 17, 2), JOINTS).iloc[1:, 1:], "fewer frames"),
    ],
)
def test_table_without_exactly_one_skeleton_raises_input_error(transform, cause, clip, tmp_path):
    transform(to_wide_table(clip)).to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(InputError, match=cause):
        read_keypoints(tmp_path / "a.csv", 30)
