"""Unreadable and outlier files, alone and among others."""

import gzip

import numpy as np
import pytest

from neurosym_har.errors import InputError, Notice
from neurosym_har.readers import read_recordings
from neurosym_har.readers.inspection import describe_data
from neurosym_har.windows.cutting import make_windows
from tests.readers.capture_files import make_capture, make_random_csi, make_timestamps_us

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"


@pytest.mark.parametrize("name", ["a.csv", "a.dat", "a.mat", "a.npy", "a.json", "a.mp4"])
@pytest.mark.parametrize(
    ("content", "message"),
    [(LFS_POINTER, "git lfs pull"), (b"<!DOCTYPE html>", "HTML page"), (gzip.compress(b"1"), "Extract it")],
)
def test_placeholder_or_archive_is_named_with_its_conversion(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    for read in describe_data, read_recordings:
        with pytest.raises(InputError, match=message):
            read(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "content"),
    [("0.dat", b""), ("0.dat", b"\0\1" * 9), ("0.npy", b"\x93NUMPY"), ("0.mat", LFS_POINTER)],
)
def test_one_unreadable_file_is_named_and_left_out(tmp_path, name, content):
    (directory := tmp_path / "walk").mkdir()
    (directory / name).write_bytes(content)
    for index in 1, 2, 3:
        records = make_capture("intel5300", make_timestamps_us(12))[1]
        (directory / f"{index}.dat").write_bytes(b"".join(records))
    with pytest.warns(Notice, match=f"{name}: .* skipped"):
        assert describe_data(tmp_path)["recordings"] == 3
    with pytest.warns(Notice, match=f"{name}: .* skipped"):
        assert len(make_windows(read_recordings(tmp_path), 0.2).recordings) == 3


def test_mostly_unreadable_files_raise_input_error(tmp_path):
    np.save(tmp_path / "0.npy", make_random_csi(50, 30, 1))
    for index in 1, 2:
        (tmp_path / f"{index}.npy").write_bytes(LFS_POINTER)
    with pytest.raises(InputError, match=r"1\.npy: is a Git LFS pointer"):
        read_recordings(tmp_path, rate_hz=20)


@pytest.mark.parametrize("odd_index", [0, 3])
@pytest.mark.parametrize("odd_shape", [(30, 6), (30, 3), (56, 9)])
def test_one_file_of_another_shape_is_named_and_left_out(tmp_path, odd_index, odd_shape):
    for index in range(6):
        np.save(
            tmp_path / f"{index}.npy", make_random_csi(70, *(odd_shape if index == odd_index else (30, 9)))
        )
    with pytest.warns(Notice, match=rf"{odd_index}\.npy: has .* 5 other files have 30 and 9"):
        windows = make_windows(read_recordings(tmp_path, rate_hz=20), 1)
    assert {source.signal.values.shape[1:] for source in windows.sources} == {(30, 9)}
    assert len(windows.recordings) == 5


def test_table_that_lists_files_gets_the_steps_to_a_manifest(tmp_path):
    (tmp_path / "wifi/amp").mkdir(parents=True)
    np.save(tmp_path / "wifi/amp/act_1.npy", make_random_csi(70, 30, 1))
    (tmp_path / "annotation.csv").write_text("#,label,user_1_activity\n1,act_1,walk\n")
    for path in tmp_path, tmp_path / "annotation.csv":
        with pytest.raises(InputError, match=r"column label.*wifi/amp/act_1\.npy.*manifest\.csv"):
            describe_data(path, rate_hz=20)
