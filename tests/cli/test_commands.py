import shutil

import numpy as np
import pytest

FAST_TRAINING_OPTIONS = ["--rules", "presence", "--epochs", 1]


@pytest.fixture
def data_directory(latents, tmp_path):
    return shutil.copytree(latents.parent, tmp_path / "data")


@pytest.fixture(scope="module")
def model_path(cli, latents, tmp_path_factory):
    cli("train", latents, *FAST_TRAINING_OPTIONS, "-o", path := tmp_path_factory.mktemp("model") / "m.nhar")
    return path


def test_output_never_overwrites_data_or_models(cli, data_directory, model_path):
    shutil.copy(model_path, data_directory / "other.nhar")
    original_contents = {file: file.read_bytes() for file in data_directory.iterdir()}
    for command in (
        ["train", data_directory, *FAST_TRAINING_OPTIONS, "-o", data_directory / "walk.npy"],
        ["pretrain", data_directory, "-o", data_directory / "walk.npy"],
        ["predict", model_path, data_directory, "-o", data_directory / "manifest.csv"],
    ):
        assert "would be lost" in cli(*command, status=2).stderr
    assert (
        "End its name in .csv"
        in cli("predict", model_path, data_directory, "-o", data_directory / "new.nhar", status=2).stderr
    )
    assert {file: file.read_bytes() for file in data_directory.iterdir()} == original_contents


def test_train_reads_latents_from_activity_directories(cli, data_directory, latents, tmp_path):
    (data_directory / "manifest.csv").unlink()
    for file in list(data_directory.iterdir()):
        (data_directory / file.stem).mkdir()
        file.rename(data_directory / file.stem / "1.npy")
    options = [*FAST_TRAINING_OPTIONS, "-o", tmp_path / "m.nhar", "--json"]
    record = cli(
        "train", data_directory, "--backbone", "latents", "--rate-hz", 10, "--window", 1, *options
    ).json
    assert record["train_windows"] == cli("train", latents, *options).json["train_windows"]


def test_invalid_training_options_exit_with_status_2(cli, latents, model_path, tmp_path):
    train_command = ["train", latents, *FAST_TRAINING_OPTIONS, "-o", tmp_path / "m.nhar"]
    assert "seed must be" in cli(*train_command, "--split", "random", "--seed", -1, status=2).stderr
    assert "above 0" in cli(*train_command, "--start", model_path, "--stride", 0, status=2).stderr


def test_extract_rejects_test_combined_with_split(cli, latents):
    test_and_split = ["--test", latents, "--split", "time"]
    assert "Omit --split" in cli("extract", latents, *test_and_split, status=2).stderr


def test_fps_option_makes_inspect_read_an_array_as_keypoints(cli, tmp_path):
    np.save(tmp_path / "crowd.npy", np.ones((5, 101, 17, 2)))
    assert cli("inspect", tmp_path / "crowd.npy", "--fps", 30, "--json").json["people"] == 101
    (tmp_path / "data" / "walk").mkdir(parents=True)
    np.save(tmp_path / "data" / "walk" / "1.npy", np.random.default_rng(0).uniform(1, 99, (5, 33, 2)))
    assert cli("inspect", tmp_path / "data", "--fps", 30, "--json").json["keypoints"]["rows"] == 5
