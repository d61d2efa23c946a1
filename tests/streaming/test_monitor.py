"""The monitor reports each activity and goal once, early, and with the probabilities of `query`."""

import json
from datetime import datetime

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import neurosym_har as nh
from neurosym_har.cli import app
from neurosym_har.errors import InputError
from neurosym_har.streaming import monitor as monitor_module
from neurosym_har.streaming.goals import GoalDetector
from tests.streaming.scenes import (
    RULES,
    SECOND_SENDER,
    encode_scene,
    read_until,
    simulate_scene,
    split_bytes,
    summarise_messages,
)

SCENE = ("idle", 4), ("walk", 3), ("idle", 3), ("fall", 2), ("idle", 4), ("fall", 2), ("idle", 3)
FALL_THEN_IDLE = ("idle", 4), ("fall", 2), ("idle", 3)


@pytest.fixture(scope="module")
def capture_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("monitor") / "capture.csv"
    path.write_bytes(encode_scene(*SCENE))
    return path


def run_monitor(model, chunks, goals=(), thresholds=None, **live_options):
    return list(nh.Monitor(nh.Live(model, **live_options), goals, thresholds).follow(chunks))


def select_falls(messages):
    return [message for message in messages if message.activity != "walk"]


def test_activity_starts_before_the_movement_ends_and_then_ends(fall_model, capture_path):
    messages = run_monitor(fall_model, [capture_path.read_bytes()])
    assert summarise_messages(messages) == ["start walk", "end walk", *["start fall", "end fall"] * 2]
    for start, end, (start_s, stop_s) in zip(
        messages[::2], messages[1::2], [(4, 7), (10, 12), (16, 18)], strict=True
    ):
        assert start_s < start.stream_s < stop_s
        assert (end.start_s, end.stop_s) == pytest.approx((start_s, stop_s), abs=0.6)
        assert (end.event_time - start.event_time).total_seconds() == pytest.approx(
            end.stop_s - end.start_s, abs=1e-3
        )


def test_messages_are_independent_of_chunk_boundaries(fall_model, capture_path):
    data = capture_path.read_bytes()
    whole, chunked = (
        run_monitor(fall_model, split_bytes(data, size), ["alarm(X)"]) for size in (10**7, 9973)
    )
    assert summarise_messages(chunked) == summarise_messages(whole)
    assert [message.stream_s for message in chunked] == [message.stream_s for message in whole]


@pytest.mark.parametrize(
    ("goal", "tolerance"),
    [
        ("alarm(X)", 1e-5),
        ("activity(X, A)", 1e-5),
        ("activity(X, fall), next_window(X, Y), idle(Y)", 1e-5),
        ("at_least(2, fall, X, 8)", 1e-5),
        ("\\+ throughout(idle, X, 3)", 1e-5),
        ("in_order([walk, fall], X, 7)", 0.01),
        ("episodes(K, fall, X, 7), K > 1", 0.01),
    ],
)
def test_goal_is_reported_once_per_span_with_the_probability_of_query(
    fall_model, capture_path, goal, tolerance
):
    messages = run_monitor(fall_model, split_bytes(capture_path.read_bytes(), 30_000), [goal])
    reports = [message for message in messages if message.type == "goal"]
    bench = nh.Workbench(fall_model, capture_path)
    answers = bench.query(goal)
    assert reports
    assert sorted(message.start_s for message in reports) == pytest.approx(sorted(bench.spans(goal).start_s))
    for message in reports:
        is_answer = (answers[list(message.bindings)].astype(str) == list(message.bindings.values())).all(
            axis=1
        )
        assert message.probability == pytest.approx(answers.probability[is_answer].item(), abs=tolerance)


@pytest.mark.parametrize(
    ("goal", "reason"),
    [
        ("times(K, fall)", "one window variable"),
        ("times(2, fall, X)", "unbounded"),
        ("times(K, fall, X)", "unbounded"),
        ("ever(X)", "unbounded"),
        ("activity(X, fall), idle(Y)", "one window variable"),
        ("activity(X, fall), idle(w3)", "name no window"),
        ("activity(X, fall), \\+ seen(X)", "a stream has no"),
        ("named(X)", "name a window"),
        ("at_least(3, fall, X, 2)", "never derive"),
    ],
)
def test_goal_without_a_bounded_answer_is_refused_at_the_start(fall_model, tmp_path, goal, reason):
    rules = "ever(X) :- idle(X). ever(X) :- next_window(X, Y), ever(Y). named(X) :- idle(X), idle(w0)."
    (tmp_path / "rules.pl").write_text(RULES + rules)
    with pytest.raises(InputError, match=reason):
        nh.Monitor(nh.Live(fall_model.with_rules(tmp_path / "rules.pl")), [goal])


def test_threshold_applies_on_the_scale_of_event_probabilities(fall_model, tmp_path):
    (tmp_path / "rules.pl").write_text(RULES.replace("activity(X, fall) :-", "0.8::activity(X, fall) :-"))
    (tmp_path / "capture.csv").write_bytes(data := encode_scene(("walk", 3), ("fall", 5), ("idle", 3)))
    model = fall_model.with_rules(tmp_path / "rules.pl")
    probability = model.segments(tmp_path / "capture.csv").query("activity == 'fall'").probability.item()
    for margin, count in (-0.02, 1), (0.02, 0):
        thresholds = {"Fall": probability + margin, "activity": 0.8 + margin}
        summary = summarise_messages(run_monitor(model, [data], ["activity(X, fall)"], thresholds))
        assert summary.count("start fall") == summary.count("goal activity(X, fall)") == count
        assert summary.count("start walk") == 1


@pytest.mark.parametrize(
    ("thresholds", "reason"), [({"fal": 0.5}, "Did you mean fall"), ({"fall": 90}, "0 to 1")]
)
def test_invalid_threshold_is_refused(fall_model, thresholds, reason):
    with pytest.raises(InputError, match=reason):
        nh.Monitor(nh.Live(fall_model), thresholds=thresholds)


def test_stall_within_a_fall_reports_it_once_and_keeps_the_pending_goal(fall_model):
    data = encode_scene(("idle", 4), ("fall", 1.5), ("idle", 4))
    offset = data.index(b",5400000,")
    monitor = nh.Monitor(nh.Live(fall_model, timeout_s=0.01), ["alarm(X)"])
    messages = read_until(monitor, iter([data[:offset], *[b""] * 10**5]), "signal_lost")
    assert summarise_messages(messages) == ["start fall", "end fall", "signal_lost"]
    assert summarise_messages(monitor.follow([data[offset:]])) == ["signal_restored", "goal alarm(X)"]


def test_stall_finalises_each_event_of_live_once(fall_model):
    data = encode_scene(("idle", 4), ("fall", 1.5), ("idle", 4))
    offset, live = data.index(b",5400000,"), nh.Live(fall_model, timeout_s=1e-6)
    before = [
        event.activity
        for chunk in (data[:offset], b"", b"")
        for _ in [live.feed(chunk)]
        for event in live.ended
    ]
    assert (before.count("fall"), before[-1]) == (1, "fall")
    after = [event.activity for event in live.events([data[offset:]])]
    assert "fall" not in after and after[-1] == "idle"


def test_gap_in_the_timestamps_is_a_signal_loss(fall_model):
    data = encode_scene(("idle", 4), ("fall", 2)) + encode_scene(*FALL_THEN_IDLE, start_s=20)
    messages = run_monitor(fall_model, [data])
    fall = ["start fall", "end fall"]
    assert summarise_messages(messages) == [*fall, "signal_lost", "signal_restored", *fall]
    assert [message.stream_s for message in messages[2:4]] == pytest.approx([6, 20])


def test_stream_restarts_its_windows_at_a_seam_as_the_file_does(fall_model):
    values = simulate_scene(("idle", 10))
    values[207:] *= np.linspace(0.5, 1.5, 64)[:, None]
    expected = fall_model.predict([nh.Recording({"csi": nh.Source.of(nh.Signal(values, 50))})]).start_s
    live = nh.Live(fall_model, rate_hz=50)
    tables = [*map(live.push, np.split(values, [100, 200, 280, 350])), live.close()]
    assert 4.14 in expected.tolist()
    assert pd.concat(tables).start_s.tolist() == expected.tolist()


def test_new_sender_is_followed_once_the_old_one_is_silent(fall_model):
    data = encode_scene(*FALL_THEN_IDLE) + encode_scene(*FALL_THEN_IDLE, start_s=9, sender=SECOND_SENDER)
    with pytest.warns(nh.Notice, match="sender changed"):
        messages = run_monitor(fall_model, split_bytes(data, 20_000), ["alarm(X)"])
    assert sorted(summarise_messages(messages)) == sorted(["start fall", "end fall", "goal alarm(X)"] * 2)


def test_saved_rules_are_reloaded_and_broken_rules_are_ignored(fall_model, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(monitor_module, "RELOAD_DELAY_S", 0)
    (rules_path := tmp_path / "rules.pl").write_text(RULES)
    monitor = nh.Monitor(nh.Live(fall_model.with_rules(rules_path)), ["alarm(X)"])

    def feed_after_saving(rules, *scene, start_s):
        rules_path.write_text(rules)
        messages = []
        for chunk in b"", b"", encode_scene(*scene, start_s=start_s):
            monitor.live.feed(chunk)
            messages += monitor.collect_messages()
        return sorted(summarise_messages(messages))

    assert feed_after_saving("alarm(X) :-", ("idle", 4), ("walk", 3), start_s=0) == ["start walk"]
    assert "not reloaded" in caplog.text
    edited_rules = RULES.replace("alarm(X) :- activity(X, fall)", "alarm(X) :- activity(X, walk)")
    assert feed_after_saving(edited_rules, ("walk", 2), ("idle", 3), start_s=7) == [
        "end walk",
        "goal alarm(X)",
    ]


def test_goal_history_is_bounded(fall_model, capture_path, monkeypatch):
    window_counts, detect_occurrences = [], GoalDetector.detect_occurrences

    def record_window_count(detector, history, **options):
        window_counts.append(len(history.windows))
        return detect_occurrences(detector, history, **options)

    monkeypatch.setattr(GoalDetector, "detect_occurrences", record_window_count)
    run_monitor(fall_model, split_bytes(capture_path.read_bytes(), 20_000), ["alarm(X)"])
    assert max(window_counts) < 25  # Of 101.


def test_command_prints_one_json_message_per_line(cli, fall_model_path):
    arguments = ["monitor", str(fall_model_path), "-", "--goal", "alarm(X)"]
    result = CliRunner().invoke(app, [*arguments, "--json"], input=encode_scene(*FALL_THEN_IDLE))
    records = {record["type"]: record for record in map(json.loads, result.stdout.splitlines())}
    assert (result.exit_code, sorted(records)) == (0, ["end", "goal", "start"])
    assert (records["start"]["activity"], records["goal"]["goal"]) == ("fall", "alarm(X)")
    assert all(datetime.fromisoformat(record["time"]).tzinfo for record in records.values())
    assert cli(*arguments, stdin=encode_scene(*FALL_THEN_IDLE)).stdout.count("fall") == 2
    assert "NAME=P" in cli(*arguments, "--threshold", "0.9", stdin=b"", status=2).stderr
