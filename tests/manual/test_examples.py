"""Runs each example script, and checks its variables and output."""

import re
import runpy
import tempfile

import numpy as np
import pytest

from tests.manual.documented_output import ROOT, assert_output_matches, parse_numbers

EXAMPLES = ROOT / "examples"


@pytest.fixture
def example(request, capsys, monkeypatch, tmp_path):
    """The globals of `examples/NAME.py` for `test_NAME`, with its standard output under `printed`."""
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    script = EXAMPLES / f"{request.node.name.removeprefix('test_')}.py"
    namespace = runpy.run_path(str(script), run_name="__main__")
    return namespace | {"printed": capsys.readouterr().out}


def parse_number_after(example, caption):
    return parse_numbers(example["printed"].split(caption)[1])[0]


def test_every_example_has_a_test():
    assert all(f"test_{script.stem}" in globals() for script in EXAMPLES.glob("*.py"))


def test_adapt(example):
    before, after = (example[name].predict_clips(example["test_windows"]) for name in ("model", "adapted"))
    assert after.activity[after.label == "walk"].tolist() == ["walk"]
    assert (after.best == after.label).mean() >= max(6 / 7, (before.best == before.label).mean())


def test_audit_concepts(example):
    audit = example["audit"]
    assert audit.accuracy >= 0.9 and not audit.leaking
    assert audit.concepts.camera_accuracy.min() >= 0.8
    assert "left_forearm_moves" in example["report_path"].read_text(encoding="utf-8")


def test_cross_validate(example):
    assert len(example["scores"]) == 4
    assert (
        min(parse_number_after(example, "The paper's rules:"), parse_number_after(example, "No rules:"))
        >= 0.9
    )


def test_digit_addition(example):
    assert example["accuracy"] >= 0.9


def test_edit_rules(example):
    assert parse_number_after(example, "accuracy") >= 0.9
    assert "left_upper_arm_moves rules it out" in example["printed"]
    assert "fix: Write no." in example["printed"]
    spans = example["workbench"].spans("activity(X, gesture)")
    assert sorted(spans.file) == ["p1_clap_1", "p1_wave_1", "p1_wipe_1"]


def test_live(example):
    events = example["live"].inference.segments()
    events = events[events.stop_s - events.start_s > 2]
    assert events.activity.tolist() == ["walk", "squat", "wave"]
    np.testing.assert_allclose(events.stop_s, [6, 12, 18], atol=1.6)
    assert_output_matches("5.0 s walk 1.00\n11.0 s squat 1.00", example["printed"])


def test_maskfi(example):
    for stream in "csi:", "keypoints:":
        token_accuracy, majority_accuracy = parse_numbers(example["printed"].split(stream)[1])[:2]
        assert token_accuracy > 2 * majority_accuracy
    assert (
        min(parse_number_after(example, "Wi-Fi and camera:"), parse_number_after(example, "Wi-Fi alone:"))
        >= 0.9
    )


def test_own_backbone(example):
    assert len((EXAMPLES / "own_backbone.py").read_text().splitlines()) <= 30
    test_clips = example["recordings"][-7:]
    assert example["loaded"].predict(test_clips).equals(example["model"].predict(test_clips))
    assert parse_number_after(example, "On a new person:") >= 0.5  # Chance is 1/7.


def test_paper_pipeline(example):
    assert "Latents: (273, 16)" in example["printed"]
    assert example["model"].heads.parameter_counts() == [226] * 6
    # Two latents of raw amplitude carry little information; chance is 1/7.
    assert parse_number_after(example, "The end of each recording:") >= 0.35


def test_rules_from_video(example):
    assert min(example["paper_tree"].accuracy, example["learned_tree"].accuracy) >= 0.95
    assert example["edited_tree"].accuracy < example["paper_tree"].accuracy - 0.1
    assert example["view"].predicted[0] == example["held_out"].labels[0]


def test_train_and_query(example):
    assert parse_number_after(example, "On a new person:") >= 0.7
    answers = re.findall(r"^\d +w\d+ .*", example["printed"], re.MULTILINE)
    assert [line.split()[-2:] for line in answers] == [["wave", "False"]] * 5
