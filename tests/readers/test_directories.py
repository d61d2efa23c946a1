"""Tests of directories and path patterns as DATA."""

import numpy as np
import pandas as pd
import pytest
import scipy.io

import neurosym_har as nh
from neurosym_har.errors import Notice

CLASS_IDS, CLASS_NAMES = np.arange(6) % 2, np.array(["walk", "sit"] * 3, object)


@pytest.fixture
def write_csi_files(tmp_path, monkeypatch):
    """A function that writes CSI files of 10 s at 10 Hz into the working directory."""
    monkeypatch.chdir(tmp_path)

    def write_files(*names):
        for name in names:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            np.save(tmp_path / name, np.ones((100, 8)))

    return write_files


def list_labels(data):
    return [
        (recording.activity, dict(recording.columns)) for recording in nh.read_recordings(data, rate_hz=10)
    ]


def test_activity_directories_are_read_in_natural_order(tmp_path):
    for name in "Sit Down/10.npy", "Sit Down/9.npy", "walk/1.npy", "walk/.DS_Store":
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    rows = [
        (recording.activity, recording.get_source("csi").path.name)
        for recording in nh.read_recordings(tmp_path)
    ]
    assert rows == [("sit_down", "9.npy"), ("sit_down", "10.npy"), ("walk", "1.npy")]


def test_train_and_test_directories_set_split_column(write_csi_files):
    write_csi_files("d/TRAINING/walk/1.npy", "d/val/walk/2.npy", "d/test_amp/sit/3.npy")
    assert sorted(list_labels("d"), key=str) == [
        ("sit", {"split": "test"}),
        *[("walk", {"split": "train"})] * 2,
    ]


def test_deeply_nested_directory_error_suggests_a_manifest(tmp_path):
    (tmp_path / "p1" / "walk").mkdir(parents=True)
    with pytest.raises(nh.InputError, match=r"walk: is a directory.* list them in a manifest"):
        nh.read_recordings(tmp_path)


def test_clip_arrays_get_labels_and_split_from_file_names(tmp_path):
    for split, count in ("train", 20), ("test", 5):
        for directory, name, array in (
            ("data", "X", np.ones((count, 50, 90))),
            ("label", "y", np.arange(count)),
        ):
            (tmp_path / directory).mkdir(exist_ok=True)
            with (tmp_path / directory / f"{name}_{split}.csv").open("wb") as file:
                np.save(file, array)
    rows = list_labels(tmp_path)
    assert len(rows) == 25 and rows[4] == ("4", {"split": "test", "clip_index": "4"})


@pytest.mark.parametrize(
    ("array", "name", "labels"),
    [
        ("trainX.npy", "trainY.npy", CLASS_IDS),
        ("csi.npy", "labels.npy", CLASS_NAMES),
        ("Xtest.npy", "ytest.csv", pd.Series(CLASS_IDS).to_csv(index=False)),
        ("features.npy", "labels.csv", pd.DataFrame({"label": CLASS_IDS, "subject": 7}).to_csv(index=False)),
        ("X.npy", "y.txt", "\n".join(f"{class_id:.18e}" for class_id in CLASS_IDS)),
        ("X.npy", "y.csv", "1,0\n0,1\n" * 3),
    ],
)
def test_label_file_is_found_for_common_names_and_formats(tmp_path, array, name, labels):
    np.save(tmp_path / array, np.ones((6, 50, 30)))
    if isinstance(labels, str):
        (tmp_path / name).write_text(labels)
    else:
        np.save(tmp_path / name, labels)
    expected = CLASS_NAMES if labels is CLASS_NAMES else CLASS_IDS.astype(str)
    assert [activity for activity, _ in list_labels(tmp_path)] == list(expected)


@pytest.mark.parametrize("labels", [CLASS_NAMES, CLASS_NAMES.astype(str)])
def test_string_labels_in_array_file_are_read(tmp_path, labels):
    variables = {"classes": np.array(["sit", "walk"]), "csi": np.ones((6, 50, 30)), "labels": labels}
    np.savez(tmp_path / "train.npz", **variables)
    scipy.io.savemat(tmp_path / "test.mat", variables)
    rows = [(activity, columns["split"]) for activity, columns in list_labels(tmp_path)]
    assert rows == [(name, split) for split in ("test", "train") for name in CLASS_NAMES]


def test_clip_axis_can_be_last(tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"csid_lab": np.ones((50, 30, 3, 6)), "label_lab": CLASS_IDS})
    recordings = nh.read_recordings(tmp_path, rate_hz=10)
    assert [recording.signal("csi").values.shape for recording in recordings] == [(50, 30, 3)] * 6


def test_non_data_files_are_ignored(write_csi_files, tmp_path):
    write_csi_files("d/walk/1.npy", "d/sit/1.npy")
    (tmp_path / "d/code").mkdir()
    for name in "code/load.py", "walk/plot.png", "sit/LICENSE":
        (tmp_path / "d" / name).write_text("other")
    assert list_labels("d") == [("sit", {}), ("walk", {})]


def test_pattern_sets_split_and_separates_adjacent_fields_at_digits(write_csi_files):
    write_csi_files("d/train/walk12.npy", "d/test/sit3.npy")
    expected = [("sit", {"take": "3", "split": "test"}), ("walk", {"take": "12", "split": "train"})]
    assert list_labels("d/{activity}{take}.npy") == expected


def test_double_star_pattern_matches_at_every_depth(write_csi_files):
    write_csi_files("d/train/walk12.npy", "d/test/sit3.npy", "d/run1.npy")
    assert [activity for activity, _ in list_labels("d/**/{activity}{take}.npy")] == ["run", "sit", "walk"]


def test_pattern_field_named_after_a_stream_raises_input_error(tmp_path):
    with pytest.raises(nh.InputError, match="Rename that field"):
        list_labels(tmp_path / "{csi}.npy")


def test_pattern_fields_become_filterable_columns(write_csi_files):
    write_csi_files("d/room_a/p1_pick_up_3.npy", "d/room_b/p2_sitting_1.npy", "d/room_b/noise.npy")
    with pytest.warns(Notice, match="ignores 1 non-matching file: .*noise"):
        rows = list_labels("d/{room}/{subject}_{activity}_{repetition}.npy")
    assert rows[0] == ("pick_up", {"room": "room_a", "subject": "p1", "repetition": "3"})
    assert list_labels("d/{subject}_{activity!=sitting}_*.npy") == [("pick_up", {"subject": "p1"})]
    assert list_labels("d/room_{room=b,c}/{subject}_sitting_*") == [(None, {"room": "b", "subject": "p2"})]
    with pytest.raises(nh.InputError, match=r"no file matches .* path is d.room_a.p1_pick_up_3"):
        list_labels("d/{activity}.dat")


def test_pattern_reproduces_rooms_manifest(shared_data):
    def collect_rows(data):
        return {
            (recording.get_source("csi").path, recording.activity, *sorted(recording.columns.items()))
            for recording in nh.read_recordings(data)
        }

    pattern = "rooms/room_{room}/{subject}_{activity!=sitting}_{repetition}.dat"
    assert collect_rows(shared_data / pattern) == collect_rows(shared_data / "rooms")


def test_inspect_writes_manifest_without_overwriting_edits(cli, write_csi_files, tmp_path):
    write_csi_files("d/p1_-1.npy", "d/p2_1.npy")
    command = "inspect", "d/{subject}_{activity}.npy", "--rate-hz", 10, "-o", "out/m.csv"
    cli(*command)
    recordings = nh.read_recordings("out/m.csv")
    assert [(recording.activity, recording.signal("csi").rate_hz) for recording in recordings] == [
        ("-1", 10),
        ("1", 10),
    ]
    (tmp_path / "out/m.csv").write_text("csi,activity\n../d/p2_1.npy,walk\n")
    assert "would be lost" in cli(*command, status=2).output


@pytest.mark.parametrize(
    ("data", "read_names", "ignored_names"),
    [
        ("d", ["1.npy", "2.npy", "3.npy"], ["old/x.npy"]),
        ("d", ["1.npy"], ["old/x.npy", "old/y.npy"]),
        ("d", ["1.npy", "2.npy", "3.npy"], ["backup/y.npy", "old/x.npy"]),
        ("d", ["1.npy", "2.npy"], ["old/may/x.npy"]),
        ("d", ["sit/1.npy", "walk/2.npy"], ["calibration.npy"]),
        ("d", ["test/sit/1.npy", "train/sit/2.npy"], ["3.npy", "extra/sit/4.npy"]),
        ("d/{activity}/*.npy", ["sit/1.npy", "walk/2.npy"], ["3.npy", "walk/old/4.npy"]),
    ],
)
def test_notice_names_every_unread_file(write_csi_files, data, read_names, ignored_names):
    write_csi_files(*(f"d/{name}" for name in read_names + ignored_names))
    with pytest.warns(Notice) as notices:
        recordings = nh.read_recordings(data, rate_hz=10)
    paths = [recording.get_source("csi").path.relative_to("d").as_posix() for recording in recordings]
    assert paths == read_names
    assert all(name in str(notices[0].message) for name in ignored_names)


@pytest.mark.parametrize("data", ["d", "d/{activity}/*.npy", "d/{activity}/{repetition}.npy"])
@pytest.mark.parametrize(
    "activities", [["chair_test", "gait_training"], ["balance_test", "balance_training", "walk"]]
)
def test_activity_names_with_split_words_are_not_splits(write_csi_files, data, activities):
    write_csi_files(*(f"d/{activity}/1.npy" for activity in activities))
    rows = [(activity, columns.get("split")) for activity, columns in list_labels(data)]
    assert rows == [(activity, None) for activity in activities]


@pytest.mark.parametrize(
    ("names", "expected_splits"),
    [
        (["chair_test.npy", "gait_training.npy"], [None, None]),
        (["lab_test.npy", "lab_train.npy"], ["test", "train"]),
        (["test_set/1.npy", "train_data/1.npy"], ["test", "train"]),
        (["test_hall/walk/1.npy", "train_lab/walk/1.npy"], ["test", "train"]),
    ],
)
def test_split_names_must_correspond_unless_they_contain_activities(write_csi_files, names, expected_splits):
    write_csi_files(*(f"d/{name}" for name in names))
    assert [columns.get("split") for _, columns in list_labels("d")] == expected_splits
