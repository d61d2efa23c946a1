import numpy as np
import pandas as pd

from neurosym_har.evaluation.scores import summarise_accuracy


def test_only_single_activity_answers_count_as_answered():
    labels = np.array(["a", "a", "b", "b", "b"], object)
    predicted = np.array(["a", "a", "b", "a", "b"], object)
    answers = np.array(["a", "unknown", "several: a, b", "a", "idle"], object)
    assert summarise_accuracy(labels, predicted, answers) == (0.8, 0.4, 0.5)


def test_train_scores_match_predict_output(cli, latents, tmp_path):
    table = pd.read_csv(latents)
    table["latents"] = [str(latents.parent / name) for name in table.latents]
    for index, offset in enumerate([0.01, 0.01, 0.01, 50, -50]):
        np.save(tmp_path / f"{index}.npy", np.load(table.latents[index]) + offset)
    table.assign(latents=[f"{index}.npy" for index in range(5)]).to_csv(tmp_path / "far.csv", index=False)
    command = ["train", latents, "--test", tmp_path / "far.csv", "--rules", "presence", "--epochs", 20]
    scores = cli(*command, "-o", tmp_path / "m.nhar", "--json").json
    clips = pd.DataFrame(cli("predict", tmp_path / "m.nhar", tmp_path / "far.csv", "--json").json["clips"])
    assert clips.activity.tolist() == ["walk", "run", "jump", "unknown", "unknown"]
    assert (scores["clip_answered"], scores["clip_answered_accuracy"]) == (0.6, 1.0)
    assert scores["clip_accuracy"] == (clips.best == clips.label).mean()
    assert "60.0% answered, 1.000 of them right" in cli(*command, "-o", tmp_path / "m.nhar").stdout


def test_resaved_training_files_are_marked_leaking(cli, latents, tmp_path):
    table = pd.read_csv(latents)
    for name in table.latents:
        np.save(tmp_path / name, np.load(latents.parent / name)[7:])
    table.to_csv(tmp_path / "copies.csv", index=False)
    command = ["train", latents, "--test", tmp_path / "copies.csv", "--rules", "presence", "--epochs", 1]
    assert cli(*command, "-o", tmp_path / "m.nhar", "--json").json["leaking"]
