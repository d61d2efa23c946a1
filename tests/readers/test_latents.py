"""Tests of latents in NumPy files and pickles."""

import os
import pickle
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import neurosym_har as nh
from neurosym_har.readers.arrays import read_npy, read_npz, read_pickle


def test_nan_latents_error_names_the_row(tmp_path):
    np.save(tmp_path / "é.npy", np.where(np.arange(50)[:, None] == 7, np.nan, np.ones((50, 4))))
    with pytest.raises(nh.InputError, match=r"é.npy: NaN .* row 7"):
        nh.make_windows(nh.read_recordings(tmp_path / "é.npy", "latents", rate_hz=12.5, window_s=2))


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_labelled_pickle_assigns_each_row_its_label(tmp_path, protocol):
    features = np.asfortranarray(np.arange(120.0).reshape(30, 4))
    (tmp_path / "s1a.pkl").write_bytes(pickle.dumps([features, np.repeat([0.0, 6, 11], 10)], protocol))
    windows = nh.make_windows(nh.read_recordings(tmp_path / "s1a.pkl"))
    assert list(windows.labels) == ["walk"] * 10 + ["wave"] * 10 + ["stretch"] * 10
    np.testing.assert_array_equal([windows.view(index, "latents")[0, 0] for index in range(30)], features)


def test_pickle_payload_is_not_executed(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "a.pkl").write_bytes(pickle.dumps([Payload(), np.zeros(1)]))
    np.savez(tmp_path / "a.npz", payload=np.array([Payload()]))
    for reader, name in (read_pickle, "a.pkl"), (read_npz, "a.npz"):
        with pytest.raises(nh.InputError, match="could run code"):
            reader(tmp_path / name)
    assert not (tmp_path / "ran").exists()


@given(length_fraction=st.floats(0, 1), position=st.floats(0, 1, exclude_max=True), byte=st.integers(0, 255))
def test_corrupt_file_is_read_or_raises_input_error(
    tmp_path_factory, latents, length_fraction, position, byte
):
    directory = shutil.copytree(latents.parent, tmp_path_factory.mktemp("damaged") / "data")
    array = np.arange(12.0).reshape(3, 4)
    np.save(directory / "a.npy", array)
    np.savez(directory / "a.npz", nested={"a": [array]})
    (directory / "a.pkl").write_bytes(pickle.dumps([array, np.zeros(3)]))
    readers = {"a.npy": read_npy, "a.npz": read_npz, "a.pkl": nh.read_recordings}
    readers["manifest.csv"] = lambda path: nh.make_windows(nh.read_recordings(path, "latents"))
    for name, reader in readers.items():
        content = (directory / name).read_bytes()
        offset = int(position * len(content))
        for damaged in (
            content[: int(length_fraction * len(content))],
            content[:offset] + bytes([byte]) + content[offset + 1 :],
        ):
            (directory / name).write_bytes(damaged)
            try:
                assert len(reader(directory / name))
            except nh.InputError as error:
                assert str(directory) in str(error)
