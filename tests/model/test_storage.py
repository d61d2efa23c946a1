import errno
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest

import neurosym_har as nh


@pytest.fixture(scope="module")
def model(latents):
    return nh.train("presence", nh.make_windows(nh.read_recordings(latents))[::50], epochs=3)


@pytest.fixture
def path(model, tmp_path):
    model.save(tmp_path / "model.nhar")
    return tmp_path / "model.nhar"


def test_loaded_model_gives_the_same_predictions(model, path, latents):
    pd.testing.assert_frame_equal(nh.load_model(path).predict(latents), model.predict(latents))


def test_loaded_model_saves_the_same_bytes(path, tmp_path):
    nh.load_model(path).save(tmp_path / "copy.nhar")
    assert (tmp_path / "copy.nhar").read_bytes() == path.read_bytes()


def test_loaded_model_recognises_moved_training_data(path, latents, tmp_path):
    loaded, moved_directory = nh.load_model(path), shutil.copytree(latents.parent, tmp_path / "moved")
    is_seen = loaded.seen.overlaps(loaded.windows(moved_directory))
    assert is_seen[:10].all() and not is_seen[10:41].any() and is_seen[41:60].all()


def test_file_contains_no_data_path(path, latents):
    assert latents.parent.name.encode() not in path.read_bytes()


@pytest.mark.parametrize(
    ("error", "expected_type"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "No space left"), nh.InputError)],
)
def test_interrupted_write_leaves_only_the_old_file(model, path, monkeypatch, error, expected_type):
    def write_half(path, data):
        with path.open("wb") as file:
            file.write(data[: len(data) // 2])
        raise error

    original_bytes = path.read_bytes()
    monkeypatch.setattr(Path, "write_bytes", write_half)
    with pytest.raises(expected_type):
        model.save(path)
    assert list(path.parent.iterdir()) == [path] and path.read_bytes() == original_bytes


def test_concurrent_writes_leave_a_complete_file(model, path, tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(model.save, [tmp_path / "shared.nhar"] * 12))
    assert (tmp_path / "shared.nhar").read_bytes() == path.read_bytes()


def test_unlocked_temporary_file_is_deleted_only_when_stale(model, path, tmp_path):
    temporary_path = tmp_path / ".neurosym-har-draft-0.nhar"
    temporary_path.touch()
    model.save(path)
    assert temporary_path.exists()
    os.utime(temporary_path, (0, 0))
    model.save(path)
    assert not temporary_path.exists()
