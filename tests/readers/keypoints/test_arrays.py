"""Tests of keypoints in NumPy files."""

import json
import pickle
import zipfile

import numpy as np
import pytest

from neurosym_har.errors import InputError, Notice
from neurosym_har.readers import read_recordings
from neurosym_har.readers.keypoints import is_keypoints, read_keypoints
from tests.readers.keypoints.keypoint_files import (
    to_mediapipe,
)


@pytest.mark.parametrize(
    ("shape", "skeleton", "cause"),
    [
        ((9, 17, 3), None, "3D"),
        ((9, 14, 2), None, "has 14 joints"),
        ((9, 17, 2), "body25", "17 joints, but the skeleton body25 has 25"),
        ((9, 25, 2), "bodi25", "Did you mean body25"),
        ((9, 35), None, "shape"),
        ((0, 17, 2), None, "shape"),
    ],
)
def test_invalid_array_error_names_file_and_cause(shape, skeleton, cause, tmp_path):
    np.save(tmp_path / "bad.npy", np.random.default_rng(0).random(shape))
    with pytest.raises(InputError, match=f"bad.npy.*{cause}"):
        read_keypoints(tmp_path / "bad.npy", 30, skeleton)


def test_explicit_skeleton_makes_third_channel_a_confidence(clip, tmp_path):
    scores = np.where(np.arange(17) == 3, 0.05, 0.9) * np.ones((20, 1))
    np.save(tmp_path / "a.npy", np.dstack([clip / 1000, scores]))
    values = read_keypoints(tmp_path / "a.npy", 30, "coco17").values
    np.testing.assert_allclose(values, np.where(scores[..., None] > 0.5, clip / 1000, np.nan), 1e-6)


def test_inspect_detects_flattened_landmarks_as_keypoints(cli, clip, tmp_path):
    np.save(tmp_path / "a.npy", to_mediapipe(clip / 1000).reshape(20, 132))
    result = cli("inspect", tmp_path / "a.npy", "--json").json
    assert (result["kind"], result["shape"]) == ("keypoints", [20, 33, 2])


def test_npz_payload_is_not_executed(tmp_path):
    class Payload:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive, archive.open("positions_2d.npy", "w") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "|O", "fortran_order": False, "shape": ()})
        pickle.dump(Payload(), file)
    with pytest.raises(InputError, match="could run code"):
        read_keypoints(tmp_path / "a.npz", 30)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("suffix", [".npy", ".csv", ".json"])
@pytest.mark.parametrize("layout", ["coco17", "scored", "mediapipe"])
def test_planar_rows_give_the_same_joints_as_interleaved_rows(clip, layout, suffix, tmp_path):
    scored = np.dstack([clip, np.full(clip.shape[:2], 0.8)])
    points = {"coco17": clip, "scored": scored, "mediapipe": to_mediapipe(clip)}[layout]
    rows, path = points.swapaxes(1, 2).reshape(len(clip), -1), tmp_path / f"clip{suffix}"
    if suffix == ".npy":
        np.save(path, rows)
        assert is_keypoints(path)
    elif suffix == ".csv":
        np.savetxt(path, rows, delimiter=",")
    else:
        path.write_text(json.dumps(rows.tolist()))
    np.testing.assert_allclose(read_keypoints(path, 30).values, clip, atol=1e-3)


@pytest.mark.parametrize("wrap", [lambda a: a, lambda a: [a], lambda a: {"split": {}, "annotations": [a]}])
def test_mmaction_pickle_error_gives_a_working_conversion(clip, wrap, tmp_path):
    annotation = {"keypoint": clip[None], "keypoint_score": np.ones((1, *clip.shape[:2])), "label": 0}
    (path := tmp_path / "train.pkl").write_bytes(pickle.dumps(wrap(annotation)))
    for read in read_keypoints, read_recordings:
        with pytest.raises(InputError, match="MMAction2") as error:
            read(path)
    conversion = str(error.value).split("`")[3]
    np.save(tmp_path / "clip.npy", eval(conversion, {"numpy": np, "a": annotation}))
    np.testing.assert_allclose(read_keypoints(tmp_path / "clip.npy", 30).values, clip, atol=1e-3)


def test_rows_without_human_proportions_stay_interleaved_with_a_notice(tmp_path):
    points = np.random.default_rng(0).uniform(50, 500, (20, 17, 2))
    np.save(tmp_path / "clip.npy", points.reshape(20, -1))
    with pytest.warns(Notice, match="no human proportions"):
        np.testing.assert_allclose(read_keypoints(tmp_path / "clip.npy", 30, "coco17").values, points, 1e-6)
