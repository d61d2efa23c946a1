"""The workbench and the shell built on it, which share one trained model."""

import os
import sys
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pexpect
import pytest
from prompt_toolkit.completion import CompleteEvent
from prompt_toolkit.document import Document

import neurosym_har as nh
from neurosym_har.errors import InputError, Notice
from neurosym_har.evaluation.event_scores import score_events
from neurosym_har.logic.query_parser import parse_goal
from neurosym_har.shell import Workbench
from neurosym_har.shell.commands import Shell
from neurosym_har.shell.prompt import GoalCompleter
from neurosym_har.training.calibration import fit_durations
from tests.shell.presence_data import ACTIVITIES, RULES, RUNNING_SECONDS, SWAPPED_RULES


def test_query_ranks_every_window(workbench):
    table = workbench.query("activity(X, run).")
    assert list(table) == ["X", "probability", "file", "start_s", "stop_s", "label", "seen"]
    assert table.probability.is_monotonic_decreasing
    assert set(table.X[:75]) == {
        f"w{n}" for n in [*range(60, 120), *(300 + second for second in RUNNING_SECONDS)]
    }
    rows = [int(name[1:]) for name in table.X]
    np.testing.assert_allclose(table.probability, workbench.inference.probabilities[rows, 1], atol=1e-6)


def test_spans_merge_probable_windows_within_each_file(workbench):
    spans = workbench.spans("activity(X, run)")
    actual = [(Path(row.file).name, row.start_s, row.stop_s, row.windows) for row in spans.itertuples()]
    assert actual == [("run.npy", 0, 61, 60), ("mixed.npy", 10, 21, 10), ("mixed.npy", 40, 46, 5)]
    assert spans.best[0] == workbench.query("activity(X, run)").query("label == 'run'").X.iloc[0]
    assert list(workbench.spans("activity(X, A)").A) == [*ACTIVITIES, "walk", "run", "walk", "run", "walk"]
    assert workbench.spans("activity(X, run), activity(X, sit)").empty
    with pytest.raises(InputError, match="any window"):
        workbench.spans("activity(w0, A)")


def test_why_explains_the_most_probable_answer(workbench):
    assert (
        workbench.why("activity(X, run)").goal == f"activity({workbench.query('activity(X, run)').X[0]},run)"
    )
    assert (
        workbench.why("activity(w0, A) given body_moves(w0, no), someone_is_present(w0, yes)").activity
        == "sit"
    )
    table = workbench.compare("w0").set_index("activity")
    assert (table.index[0], table.ruled_out_by["walk"]) == ("walk", "")
    assert table.ruled_out_by["run"].startswith("travels_fast = yes (0.0")
    steps = workbench.why("at_least(2, run, w306, 4)").proof
    assert {step.window for step in steps} == {"w310", "w312"}
    assert workbench.draw("activity(w0, walk)").roots[0].probability == pytest.approx(
        table.probability["walk"]
    )


def test_refresh_applies_edit_without_reencoding(workbench, rules, monkeypatch):
    monkeypatch.setattr(workbench.model.backbone, "encode", None)
    assert workbench.refresh() is None
    rules.write_text(SWAPPED_RULES)
    change = workbench.refresh()
    assert change.moves.values.tolist() == [["walk", "run", 105], ["run", "walk", 75]]
    assert "Accuracy 1.000 -> 0.600 on 95 unseen windows." in str(change)
    rules.write_text(RULES + "activity(X, moving) :- body_moves(X, yes).\nintended(overlaps).")
    with pytest.warns(Notice) as notes:
        assert len(workbench.query("activity(X, moving)")) == 360
    assert "moving relies on body_moves during empty" in str(notes[0].message)
    assert "New: moving" in str(notes[1].message)


def test_follows_edit_changes_timeline_and_event_scores(workbench, rules, data_directory):
    assert workbench.query("times(K, run, w300)").K[0] == "2"
    rules.write_text(RULES + "follows(A, B) :- A-B \\= walk-run.")
    assert "Events in the timeline: 10 -> 10" in str(workbench.refresh())
    assert workbench.timeline().breaks.tolist()[5:] == ["", "follows", "", "follows", ""]
    mixed = nh.read_recordings(data_directory / "data.csv")[-1]
    spans = [replace(mixed, activity="run", start_s=start_s, end_s=start_s + 10.0) for start_s in (10, 25)]
    scores = score_events(workbench.model, spans)
    assert (scores.precision, scores.recall, scores.leaking) == (1 / 5, 1 / 2, False)
    assert fit_durations(workbench.model.windows(spans)) == {"run": [10, 0]}
    assert workbench.model.history.durations == {}
    assert score_events(workbench.model, nh.read_recordings(data_directory / "data.csv")) is None


def test_overlapping_rule_lowers_answered_fraction(workbench, rules):
    rules.write_text(RULES + "activity(X, jump) :- body_moves(X, yes), someone_is_present(X, yes).")
    with pytest.warns(Notice):
        change = workbench.refresh()
    assert "Answered 100.0% -> 60.0%, and of those right 1.000 -> 1.000." in str(change)
    assert "60.0% answered" in str(workbench.accuracy())


def test_shell_reports_unknown_windows(cli, data_directory, tmp_path):
    np.save(tmp_path / "odd.npy", np.random.default_rng(0).normal(0, 30, (9, 5)))
    lines = "activity(X, walk)\nactivity(w0, A)\nwhy activity(w0, A)\nconcepts w0"
    output = cli("query", data_directory / "model", tmp_path / "odd.npy", "--rate-hz", 1, stdin=lines).output
    expected = "9 windows as unknown", "1 window as unknown", "Ruled out by window state", "Unknown: 1.000"
    for reply, phrase in zip(output.split("?- ")[1:], expected, strict=True):
        assert phrase in reply


def test_evidence_applies_to_training_prediction_and_queries(data_directory, rules):
    rules.write_text(
        RULES + "bad(X) :- someone_is_present(X, no), body_moves(X, yes).\nevidence(bad(X), false)."
    )
    model = nh.train(rules, data_directory / "data.csv", epochs=1)
    table = model.predict(data_directory / "data.csv").set_index("window")
    assert model.query("bad(X)", data_directory / "data.csv").probability.max() == 0
    answers = model.query(
        "someone_is_present(X, no), body_moves(X, no)", data_directory / "data.csv"
    ).set_index("X")
    np.testing.assert_allclose(answers.probability[table.index], table["p(empty)"], atol=1e-6)


def test_edit_before_construction_is_detected(workbench, rules):
    rules.write_text(SWAPPED_RULES)
    assert "105  walk -> run" in str(Workbench(workbench.model, workbench.inference.windows).refresh())


def test_accuracy_on_training_windows_is_marked_leaking(workbench):
    windows = workbench.inference.windows
    assert "leaking" in str(Workbench(workbench.model, windows[:10]).accuracy())
    assert Workbench(workbench.model, windows[300:]).accuracy() is None


@pytest.mark.parametrize("broken", [RULES.replace("fast(X, no)", "fast(X, nope)"), "", "a :-", None])
def test_invalid_file_keeps_last_valid_rules(workbench, rules, broken):
    before = workbench.query("activity(w0, A)")
    rules.unlink() if broken is None else rules.write_text(broken)
    with pytest.raises(InputError, match=r"rules\.pl"):
        workbench.refresh()
    with warnings.catch_warnings(record=True, action="default") as notes:  # Python's default filter.
        # pandas resets the warning registry, so compare outside this block.
        stale = [workbench.query("activity(w0, A)") for _ in range(2)]
    pd.testing.assert_frame_equal(pd.concat(stale), pd.concat([before] * 2))
    assert ["last valid rules" in str(note.message) for note in notes] == [True, True]
    rules.write_text(SWAPPED_RULES)
    assert workbench.refresh().moves.windows.sum() == 180
    with warnings.catch_warnings(action="error"):
        assert workbench.query("activity(w0, A)").A[0] == "run"


def test_consulted_files_are_tracked_and_saved(workbench, rules, tmp_path):
    (tmp_path / "more.pl").write_text(RULES + "oops :-")
    rules.write_text(":- consult(more).")
    with pytest.raises(InputError, match=r"more\.pl"):
        workbench.refresh()
    for text, changed in (RULES, 0), (SWAPPED_RULES, 180):
        (tmp_path / "more.pl").write_text(text)
        assert workbench.refresh().moves.windows.sum() == changed
    workbench.save_rules(tmp_path / "copy" / "saved.pl")
    assert (tmp_path / "copy" / "more.pl").read_text() == SWAPPED_RULES
    with pytest.raises(InputError, match="exists already"):
        workbench.save_rules(rules)


@pytest.mark.parametrize(
    "prefix, expected",
    [
        ("body_", ["body_moves(", "body_travels("]),
        ("activity(X, r", ["run"]),
        ("activity(X, run), body_moves(X, ", ["yes", "no"]),
        ("why w3 s", ["sit"]),
        ("at_", ["at_least("]),
        ("thres", ["threshold"]),
        ("activity(X, run), see", ["seen("]),
        ("column(X, ", ["room", "take"]),
        ("column(X, room, ", ["lab_a", "hall"]),
        ("correct w3 tr", ["travels_fast"]),
        ("correct w3 travels_fast ", ["yes", "no"]),
    ],
)
def test_completer_offers_names_for_context(workbench, prefix, expected):
    assert [
        completion.text
        for completion in GoalCompleter(Shell(workbench)).get_completions(Document(prefix), CompleteEvent())
    ] == expected


def test_query_command_prints_json(cli, data_directory, rules):
    rules.write_text(SWAPPED_RULES)
    command = ["query", data_directory / "model", data_directory / "data.csv"]
    answers = cli(*command, "activity(w0, A)", "--rules", rules, "--json").json["answers"]
    assert answers[0] == {"bindings": {"A": "run"}, "probability": pytest.approx(1, abs=0.05)}
    deepproblog_result = cli(
        *command, "activity(w0, A)", "--rules", rules, "--engine", "deepproblog", "--json"
    ).json
    assert [x["probability"] for x in deepproblog_result["answers"]] == pytest.approx(
        [x["probability"] for x in answers], abs=1e-5
    )
    assert len(cli(*command, "activity(X, run)", "--json").json["answers"]) == 360
    assert "Did you mean run?" in cli(*command, "activity(X, rnu)", status=2).output
    piped = cli(*command, "--json", stdin="activity(w0, walk).\nnonsense(1).\nactivity(w1, walk).").json
    assert (len(piped["answers"]), len(piped["errors"])) == (2, 1)


def test_shell_reports_memory_error(workbench, monkeypatch, capsys):
    monkeypatch.setattr(workbench, "rank", lambda _: np.empty(2**60, np.uint8))
    Shell(workbench).run("activity(X, run)")
    assert "out of memory" in capsys.readouterr().out


def test_only_quit_ends_piped_shell(cli, data_directory, tmp_path):
    invalid_lines = [
        "why",
        "foo(.",
        "nonsense(X).",
        "hlep",
        "X",
        "why w999",
        "why activity(w999, A)",
        "top 0",
        "threshold x",
    ]
    invalid_lines += [
        "load nowhere.pl",
        "save",
        "draw activity(w0, run) x.exe",
        "concepts 5",
        "f().",
        "consult('a.py').",
    ]
    expected_replies = {
        "help": "given",
        "activity(X, run).  % a comment": "75 windows at 0.5 or more, in 3 spans",
        "top 1": "the 1 largest",
        "why": "most probable proof (presence.pl, line 14)",
        f"export {tmp_path / 'all.csv'}": "Wrote 360 answers",
        f'draw "{tmp_path / "my circuit.svg"}"': "Wrote",
        "?- activity(X, run),\n  \\+ travels_fast(X, yes).": "No window reaches 0.5",
        "why activity(w0, run).": "Ruled out by travels_fast",
        "why(activity(w0, sit)).": "Ruled out by body_moves",
        "why episodes(1, walk, w0, 3)": "most probable proof:",
        "A = run, activity(X, A)": "75 windows",
        "w0": "labelled walk): walk",
        "concepts": "speed_net",
        "timeline": "walk",
        "activities": "accuracy 1.000 on 95 unseen windows",
        f"save {tmp_path / 'saved.pl'}": "Edit it",
        "check": "No findings",
        "rules": "9  activity(X, walk)",
    }
    stdin = "\n".join([*invalid_lines, "", *expected_replies, "quit.", "help"])
    output = cli("query", data_directory / "model", data_directory / "data.csv", stdin=stdin).output
    replies = f"\n\n{output}".split("\n\n?- ")[1:]
    assert len(replies) == len(invalid_lines) + len(expected_replies) + 1
    assert all(
        "error: " in reply and "unexpectedly" not in reply for reply in replies[: len(invalid_lines)]
    ), output
    for reply, expected in zip(replies[len(invalid_lines) :], expected_replies.values(), strict=False):
        assert expected in reply


@pytest.mark.end_to_end
def test_terminal_shell_completes_recalls_and_reloads(data_directory, rules):
    arguments = [
        "-m",
        "neurosym_har",
        "query",
        str(data_directory / "model"),
        str(data_directory / "data.csv"),
        "--rules",
        str(rules),
    ]
    environment = {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
    shell = pexpect.spawn(
        sys.executable, arguments, env=os.environ | environment, encoding="utf-8", timeout=60
    )

    def expect_reply(text):
        shell.expect(text)
        shell.expect_exact("?-")

    with shell:
        expect_reply("accuracy 1.000 on 95 unseen windows")
        shell.send("activity(w0, wlak).\r")
        expect_reply("Did you mean walk")
        shell.send("half a line\x03")
        expect_reply("\n")
        shell.send("someone_\t")
        shell.expect("is_present")
        shell.send("w0, no).\r")
        expect_reply(r"probability[\s\S]*0\.0")
        shell.send("activity(X, run).\r")
        expect_reply("75 windows at 0.5 or more")
        rules.write_text(SWAPPED_RULES)  # The file watcher reloads without a key press.
        shell.expect("Accuracy 1.000 -> 0.600")
        expect_reply("105 windows at 0.5 or more")
        rules.write_text(RULES.replace("yes).", "yes)", 1))
        expect_reply("a full stop is missing")
        shell.send("\x1b[A\r")
        shell.expect("last valid rules")
        expect_reply("105 windows at 0.5 or more")
        shell.sendeof()
        shell.expect(pexpect.EOF)
    assert shell.exitstatus == 0


def test_wrong_argument_type_raises_input_error():
    for call, cause in [
        (lambda: nh.load_program(nh.draft(["walk", "wave"])), "type Draft"),
        (lambda: nh.load_program(nh.load_program("presence").text), "parse_program"),
        (lambda: parse_goal(3), "got int"),
        (lambda: nh.Live("model.nhar"), "load_model"),
        (lambda: nh.Workbench(nh.RuleClassifier(), []), "got RuleClassifier"),
    ]:
        with pytest.raises(nh.InputError, match=cause):
            call()
