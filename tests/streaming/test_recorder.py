"""Prompted recording, from the order of the takes to a monitor that runs the trained model."""

from contextlib import contextmanager

import pandas as pd
import pytest

import neurosym_har as nh
from neurosym_har.errors import InputError
from neurosym_har.readers.csi import CaptureReader
from neurosym_har.streaming.recorder import Recorder
from neurosym_har.streaming.takes import TakeManifest, plan_takes
from tests.streaming.scenes import encode_scene

TAKES = plan_takes(["walk", "fall"], 1, 2, 0, seed=0)


@contextmanager
def open_recorder(directory, prompts):
    """The first take is from 6 to 8 s, and the second from 9 to 11 s."""
    with Recorder(CaptureReader(), TakeManifest(directory), TAKES, "p1", 1, prompts.append) as recorder:
        yield recorder


def list_spans(directory):
    return [(span.activity, span.start_s, span.end_s) for span in nh.read_recordings(directory)]


def test_each_round_has_every_activity_in_its_own_order():
    takes = plan_takes(["Sit Down", "walk", "fall"], 8, 10, 30, seed=0)
    labels = [take.activity for take in takes if take.activity]
    rounds = [tuple(labels[start : start + 3]) for start in range(0, 24, 3)]
    assert all(sorted(order) == ["fall", "sit_down", "walk"] for order in rounds) and len(set(rounds)) > 2
    assert sorted(take.kind for take in takes if not take.activity) == ["background", "stillness"]
    with pytest.raises(InputError, match="distinct"):
        plan_takes(["walk", "Walk"], 1, 10, 30, seed=0)


def test_rate_and_loss_are_shown_before_the_first_take(tmp_path):
    lines = encode_scene(("idle", 6)).splitlines(keepends=True)
    del lines[4::10]
    with open_recorder(tmp_path, prompts := []) as recorder:
        recorder.feed(b"".join(lines))
    assert prompts[1].endswith("50 packets per second, 10% lost.")
    assert prompts[2].startswith("Take 1 of 2")


def test_interruption_keeps_the_raw_capture_and_the_finished_takes(tmp_path):
    data = encode_scene(("idle", 10))
    with pytest.raises(KeyboardInterrupt), open_recorder(tmp_path, []) as recorder:
        recorder.feed(data)
        assert recorder.capture_path.read_bytes() == data
        raise KeyboardInterrupt
    assert list_spans(tmp_path) == [(TAKES[0].activity, 6, 8)]


@pytest.mark.parametrize(("redo_s", "expected_start_s"), [(7, 8), (8.5, 9.5)], ids=["running", "previous"])
def test_redo_replaces_a_take(tmp_path, redo_s, expected_start_s):
    with open_recorder(tmp_path, []) as recorder:
        recorder.feed(encode_scene(("idle", redo_s)))
        recorder.redo_take()
        recorder.feed(encode_scene(("idle", 8), start_s=redo_s))
    assert [span[:2] for span in list_spans(tmp_path)] == [
        (TAKES[0].activity, expected_start_s),
        (TAKES[1].activity, expected_start_s + 3),
    ]


def test_take_with_a_gap_is_repeated(tmp_path):
    with open_recorder(tmp_path, []) as recorder:
        recorder.feed(encode_scene(("idle", 7)) + encode_scene(("idle", 8), start_s=20))
    assert recorder.is_complete and all(start_s > 21 for _, start_s, _ in list_spans(tmp_path))


def test_no_take_begins_in_the_backlog_of_a_file(tmp_path):
    with open_recorder(tmp_path, []) as recorder:
        recorder.feed(encode_scene(("idle", 12)), is_backlog=True)
        recorder.feed(encode_scene(("idle", 8), start_s=12))
    assert recorder.is_complete and list_spans(tmp_path)[0][1] > 13


def test_second_run_adds_to_an_edited_manifest(tmp_path):
    for _ in range(2):
        with open_recorder(tmp_path, []) as recorder:
            recorder.feed(encode_scene(("idle", 12)))
        table = pd.read_csv(tmp_path / "manifest.csv")
        table.assign(room="hall").to_csv(tmp_path / "manifest.csv", sep=";", index=False)
    assert (table.csi.nunique(), table.repetition.tolist()) == (2, [1, 1, 2, 2])
    assert table.room.fillna("").tolist() == ["hall", "hall", "", ""]


def test_input_that_ends_before_a_take_is_an_error(cli, tmp_path):
    options = "-o", tmp_path, "--activities", "walk", "--subject", "p1"
    assert "before a take" in cli("record", "-", *options, stdin=b"", status=2).stderr
    assert not list(tmp_path.iterdir())


def test_recorded_replay_trains_a_model_that_the_monitor_runs(cli, tmp_path):
    takes = plan_takes(["walk", "fall"], 4, 3, 3, seed=1)
    scene = [part for take in takes for part in [("idle", 1), (take.activity or "idle", take.duration_s)]]
    options = "--repetitions=4", "--duration=3", "--countdown=1", "--background=3", "--seed=1", "--json"
    capture = encode_scene(("idle", 5), *scene, ("idle", 1))
    record = cli(
        "record",
        "-",
        "-o",
        tmp_path / "data",
        "--activities=walk,fall",
        "--subject=p1",
        *options,
        stdin=capture,
    )
    assert len(record.json["takes"]) == record.json["planned_takes"] == 10
    cli("draft", tmp_path / "data", "-o", tmp_path / "rules.pl")
    cli("train", tmp_path / "data", "--rules", tmp_path / "rules.pl", "-o", tmp_path / "model.nhar")
    replay = encode_scene(("idle", 6), ("walk", 4), ("idle", 6), ("fall", 4), ("idle", 6))
    # Windows that contain only the edge of the fall resemble walking, with a probability below 0.9.
    lines = cli(
        "monitor", tmp_path / "model.nhar", "-", "--threshold=walk=0.9", stdin=replay
    ).stdout.splitlines()
    assert [line.split()[4] for line in lines if " start " in line] == ["walk", "fall"]
