import shutil

import numpy as np
import pytest

from neurosym_har.logic import load_program
from neurosym_har.simulation import Radio, simulate, write_recordings
from tests.audit.synthetic_data import (
    CONCEPT_VALUES,
)


def write_latents(directory, centres, antenna_count, manifest="manifest.csv"):
    """Write a manifest of latents in which only the first antenna depends on the activity."""
    rng, lines = np.random.default_rng(antenna_count), ["latents,activity,rate_hz,window_s,room"]
    for index, (label, centre) in enumerate(centres.items()):
        values = rng.normal(0, 0.1, (100, antenna_count, 6))
        values[:, 0] += centre
        np.save(directory / f"{label}{antenna_count}.npy", values)
        lines.append(f"{label}{antenna_count}.npy,{label},5,1,r{index % 2}")
    (directory / manifest).write_text("\n".join(lines))
    return directory / manifest


@pytest.fixture(autouse=True)
def shorten_baseline_training(monkeypatch):
    monkeypatch.setattr("neurosym_har.audit.baselines.TRAINING_STEP_COUNT", 60)
    monkeypatch.setattr("neurosym_har.audit.cross_validation.SCHEDULE_FRACTION", 1e-3)
    monkeypatch.setattr("neurosym_har.audit.baselines.MAX_EPOCH_COUNT", 30)


@pytest.fixture(scope="module")
def trained_files(cli, tmp_path_factory):
    directory = tmp_path_factory.mktemp("audit")
    data = write_latents(directory, CONCEPT_VALUES, 1)
    result = cli("train", data, "--rules", "deepprobhar", "-o", directory / "model", "--epochs", 40, "--json")
    return directory / "model", data, result.json


def test_moved_files_reproduce_the_training_test_score(cli, trained_files, tmp_path):
    model, data, training = trained_files
    moved = shutil.copytree(data.parent, tmp_path / "moved") / data.name
    record = cli(
        "audit", model, moved, "-o", tmp_path / "a.html", "--csv", tmp_path / "tables", "--json"
    ).json
    for key in "accuracy", "clip_accuracy", "clip_answered", "answered_accuracy", "test_windows":
        assert record[key] == training[key]
    assert record["held_out"]["test_windows"] == training["test_windows"]
    assert list(record["concepts"]) == [concept.name for concept in load_program("deepprobhar").concepts]
    assert all(scores["accuracy"] > 0.95 for scores in record["concepts"].values())
    assert record["findings"][0]["kind"] == "left_out" and record["seen_windows"] == 560
    assert (tmp_path / "tables" / "concepts.csv").read_text().startswith("concept,accuracy,")
    assert "by the split auto with seed 0" in (tmp_path / "a.html").read_text()
    assert "moved" not in (tmp_path / "a.html").read_text()


def test_rules_option_audits_edited_rules(cli, trained_files, tmp_path):
    model, data, _ = trained_files
    swapped = load_program("deepprobhar").text.replace("X, clap", "X, T").replace("X, wipe", "X, clap")
    (tmp_path / "edited.pl").write_text(swapped.replace("X, T", "X, wipe"))
    text = cli("audit", model, data, "--rules", tmp_path / "edited.pl", "--by", "Room").stdout
    assert "Test accuracy 0.714" in text and "warning: left_forearm_moves is weak" in text and "r1" in text


def test_invalid_arguments_exit_with_status_2(cli, trained_files, tmp_path):
    model, data, _ = trained_files
    assert "would be lost" in cli("audit", model, data, "-o", model, status=2).stderr
    assert ".html" in cli("audit", model, data, "-o", data.with_name("new.npy"), status=2).stderr
    assert "Did you mean room?" in cli("audit", model, data, "--by", "rom", status=2).stderr
    assert "seed must be" in cli("audit", model, data, "--seed", -1, status=2).stderr
    colliding_manifest = shutil.copy(data, data.with_name("windows.csv"))
    assert "would be lost" in cli("audit", model, colliding_manifest, "--csv", data.parent, status=2).stderr
    assert "no labels" in cli("audit", model, write_latents(tmp_path, {"": 0}, 1), status=2).stderr


@pytest.mark.end_to_end
def test_reproduce_on_latents_scores_every_fusion_under_both_splits(cli, tmp_path):
    write_latents(tmp_path, CONCEPT_VALUES, 1, "early.csv")
    data = write_latents(tmp_path, CONCEPT_VALUES | {"stretch": 2}, 2)
    record = cli("reproduce", data, "--epochs", 30, "--json").json
    assert record["program"] == "deepprobhar.pl" and any("stretch" in note for note in record["notes"])
    assert [(tables["split"], tables["leaking"]) for tables in record["splits"]] == [
        ("random", True),
        ("auto", False),
    ]
    for tables in record["splits"]:
        is_accurate = {row["architecture"]: row["accuracy"] > 0.5 for row in tables["table_1"]}
        assert is_accurate == {
            "No-Fused-1": True,
            "No-Fused-2": False,
            "Early-Fusing": True,
            "Delayed-Fusing": True,
        }
        assert tables["table_2"][0]["large MLP"] > 0.9
        assert tables["table_3"][0]["overall"] == tables["table_1"][0]["accuracy"]
        assert tables["table_3_direct"][0]["left_forearm_moves"] > 0.9


@pytest.mark.end_to_end
def test_reproduce_on_raw_csi_marks_leaking_and_simulated_tables(cli, tmp_path):
    recordings = simulate(1, 8, ("walk", "wave", "clap"), radio=Radio(50, 16, 2))
    data = write_recordings(recordings, tmp_path / "manifest.csv")
    text = cli("reproduce", data, "--window", 1, "--epochs", 2, "--pretrain-epochs", 1).stdout
    assert (
        text.count("Video reference") == text.count("still channel") == 2 and text.count("Early-Fusing") == 8
    )
    titles = [line for line in text.splitlines() if line.startswith("Table I")]
    assert ["leaking" in line for line in titles] == [True] * 4 + [False] * 4
    assert all("simulated" in line for line in titles)
