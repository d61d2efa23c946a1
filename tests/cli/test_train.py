import shutil

import numpy as np
import pytest


@pytest.fixture
def command(latents, tmp_path):
    return "train", latents, "--rules", "presence", "-o", tmp_path / "model.nhar", "--epochs", 2


def test_random_split_is_marked_as_leaking(cli, command):
    assert "leaking" in cli(*command, "--split", "random").stdout


def test_testing_on_the_training_data_is_marked_as_leaking(cli, command, latents):
    assert cli(*command, "--test", latents, "--json").json["leaking"]


def test_json_describes_the_model_and_the_split(cli, command):
    result = cli(*command, "--antenna", 2, "--json").json
    assert (result["leaking"], result["epochs"], result["parameters"]) == (False, 2, [130] * 4)
    assert (result["train_windows"], result["test_windows"]) == (5 * 151, 5 * 40)


@pytest.mark.parametrize(
    ("old_text", "new_text", "options", "message"),
    [
        (",run,", ",runn,", [], "derives the label runn. Did you mean run?"),
        ("", "", ["--antenna", 3], "no antenna 3"),
        ("", "", ["--fusion", "single"], "needs an antenna"),
        ("", "", ["--window", 2], "covers 1 s"),
        ("", "", ["--split", "subject"], "no training windows"),
        ("run.npy", "wide.npy", [], "has 2 antennas of 5 features"),
    ],
)
def test_invalid_input_is_reported_and_preserves_the_output_file(
    cli, latent_model, latents, tmp_path, old_text, new_text, options, message
):
    directory, path = shutil.copytree(latents.parent, tmp_path / "data"), tmp_path / "model.nhar"
    np.save(directory / "wide.npy", np.zeros((200, 2, 5)))
    (directory / "manifest.csv").write_text(latents.read_text().replace(old_text, new_text))
    latent_model.save(path)
    original_bytes = path.read_bytes()
    assert message in cli("train", directory, "--rules", "presence", "-o", path, *options, status=2).stderr
    assert path.read_bytes() == original_bytes


def test_real_latents_are_recognised_without_leakage(cli, shared_data, tmp_path):
    result = cli("train", shared_data / "latents", "--rules", "presence", "-o", tmp_path / "m", "--json").json
    assert result["accuracy"] >= 0.98 and not result["leaking"]
