"""Errors, corrections, suggestions and retraining, in the workbench and in a terminal."""

import os
import shutil
import sys
from functools import partial

import numpy as np
import pandas as pd
import pexpect
import pytest

import neurosym_har as nh
from neurosym_har.errors import InputError, Notice
from neurosym_har.shell import Retraining, Workbench
from neurosym_har.shell.commands import Shell
from neurosym_har.support.progress import report_progress
from neurosym_har.training import concept_networks
from tests.shell.presence_data import RULES, SWAPPED_RULES

# `run` requires a wrong value, so no rule covers the windows that run.
WRONG_RULES = RULES.replace(
    "body_travels(X, yes),\n    travels_fast(X, yes)", "body_travels(X, no),\n    travels_fast(X, yes)"
)
NEW_CONCEPT_RULES = RULES.replace("body_moves(X, no).", "body_moves(X, no), room(X, hall).") + (
    "nn(room_net, [X], Y, [lab_a, hall]) :: room(X, Y).\nintended(gaps).\n"
)


@pytest.fixture(autouse=True)
def short_training(monkeypatch):
    monkeypatch.setattr(concept_networks, "DEFAULT_STEP_COUNT", 120)


def get_probability(workbench, goal):
    """Return the probability under the networks alone, without corrections."""
    return workbench.model.query(goal, workbench.inference.windows).probability[0]


def test_errors_name_held_out_windows_and_faulty_concept(workbench):
    assert workbench.errors().empty
    workbench.edit_rules(SWAPPED_RULES)
    errors = workbench.errors()
    assert errors.groupby(["label", "answer", "concepts"]).size().to_dict() == {
        ("run", "walk", "travels_fast"): 19,
        ("walk", "run", "travels_fast"): 19,
    }
    assert workbench.list_windows("walk", "run") == [f"w{index}" for index in range(41, 60)]
    assert workbench.confusion().loc["walk"].to_dict() == {
        "run": 19,
        "walk": 0,
        "jump": 0,
        "sit": 0,
        "empty": 0,
    }


def test_why_names_the_corrections_that_make_the_answer(workbench):
    explanation = workbench.why("activity(w200, jump)")
    assert "body_moves" in [step.concept for step in explanation.causes]
    assert "Ruled out by body_moves = yes" in explanation._repr_html_()
    for step in explanation.causes:
        assert workbench.inference.verdicts[200] != "jump"
        workbench.correct("w200", step.concept, step.value)
    assert workbench.inference.verdicts[200] == "jump"


def test_correction_applies_at_once_and_leaves_the_test_set(workbench, data_directory):
    correction = workbench.correct("w50", "Travels Fast", "yes")
    assert (correction.before, correction.after) == ("walk", "run")
    assert workbench.query("travels_fast(w50, yes)").probability[0] == pytest.approx(1)
    assert (workbench.accuracy().value, workbench.accuracy().window_count) == (1, 92)
    with pytest.warns(Notice, match="corrects 1 window"):
        reopened = Workbench(
            workbench.model, data_directory / "data.csv", corrections=workbench.corrections_path
        )
    assert reopened.inference.verdicts[50] == "run"
    assert workbench.correct("w50", "travels_fast", None).after == "walk"
    assert workbench.accuracy().window_count == 95


def test_correction_keeps_edits_of_the_table(workbench):
    workbench.correct("w50", "travels_fast", "yes")
    table = pd.read_csv(workbench.corrections_path).assign(note="checked")
    table.to_csv(workbench.corrections_path, index=False, sep=";", decimal=",", encoding="utf-8-sig")
    workbench.correct("w55", "travels_fast", "yes")
    workbench.correct("w55", "travels_fast", "no")
    table = pd.read_csv(workbench.corrections_path).fillna("")
    assert table[["window", "value", "note"]].values.tolist() == [
        ["w50", "yes", "checked"],
        ["w55", "no", ""],
    ]


@pytest.mark.parametrize(
    "arguments, message",
    [
        (("w999", "travels_fast", "yes"), "no window w999"),
        (("w0", "travel_fast", "yes"), "Did you mean travels_fast"),
        (("w0", "travels_fast", "maybe"), "Choose from: yes, no"),
    ],
)
def test_invalid_correction_writes_nothing(workbench, arguments, message):
    with pytest.raises(InputError, match=message):
        workbench.correct(*arguments)
    assert not workbench.corrections_path.exists()


def test_correction_never_replaces_another_table(workbench, data_directory):
    with pytest.raises(InputError, match="must name file, start_s"):
        Workbench(workbench.model, workbench.inference.windows, corrections=data_directory / "data.csv")


def test_train_teaches_a_value_that_the_label_leaves_open(workbench):
    for window in "w165", "w170":
        workbench.correct(window, "travels_fast", "yes")
    before = get_probability(workbench, "travels_fast(w175, yes)")
    result = workbench.train()
    assert get_probability(workbench, "travels_fast(w175, yes)") > before + 0.1
    assert result.before.window_count == result.after.window_count == 89
    assert workbench.is_seen[[165, 170, 175]].tolist() == [True, True, False]


def test_train_measures_an_edit_and_writes_only_on_request(workbench, data_directory, tmp_path):
    stored = (data_directory / "model").read_bytes()
    workbench.edit_rules(SWAPPED_RULES)
    result = workbench.train()
    assert (result.before.value, result.after.value, result.is_significant) == (0.6, 1, True)
    assert 0 < result.interval[0] < result.difference < result.interval[1]
    assert "within noise" in str(workbench.train())
    assert (data_directory / "model").read_bytes() == stored
    assert workbench.has_unsaved_model
    saved = Workbench(workbench.save_model(tmp_path / "new.nhar"), data_directory / "data.csv")
    assert (saved.rules_text, saved.accuracy()) == (SWAPPED_RULES, workbench.accuracy())


def test_train_learns_a_new_concept_from_its_manifest_column(workbench, rules, monkeypatch):
    monkeypatch.setattr(workbench.model.backbone, "encode", None)
    monkeypatch.setattr(concept_networks, "DEFAULT_STEP_COUNT", 600)
    rules.write_text(NEW_CONCEPT_RULES)
    with pytest.raises(InputError, match="untrained for room"):
        workbench.refresh()
    assert workbench.train().after.value == 1
    assert not workbench.is_broken
    assert not workbench.has_unsaved_rules
    assert workbench.query("room(w50, R)").R[0] == "lab_a"
    assert workbench.query("room(w170, R)").R[0] == "hall"


def test_train_refuses_a_broken_rule_file(workbench, rules):
    rules.write_text("a :-")
    for message in "the rules have errors", "has errors":
        with pytest.raises(InputError, match=message):
            workbench.train()


def test_progress_callback_can_cancel_training(workbench):
    def cancel(description, done_count, total):
        if done_count == 3:
            raise TimeoutError(description)

    model, _ = workbench.model, workbench.edit_rules(NEW_CONCEPT_RULES)
    with report_progress(cancel), pytest.raises(TimeoutError, match="Training"):
        workbench.train()
    assert workbench.model is model
    assert not workbench.has_unsaved_model


def test_interval_needs_several_independent_windows(workbench):
    few = workbench.inference[45:48]
    result = Retraining.from_inferences(workbench.model, few, few, np.zeros(3, bool), 0)
    assert (result.interval, result.is_significant) == (None, False)


def test_ranked_corrections_are_unseen_uncorrected_and_diverse(workbench):
    table = workbench.rank_corrections(5)
    rows = [workbench.get_row(window) for window in table.window]
    assert not workbench.is_seen[rows].any()
    assert table.answer.nunique() >= 3
    workbench.correct(table.window[0], table.concept[0], table.value[0])
    assert table.window[0] not in set(workbench.rank_corrections(200).window)


def test_view_plots_the_window_with_margins(workbench):
    assert workbench.view("w50").axes[0].get_xlim() == (49, 53)


def test_audit_scores_concepts_against_corrections(workbench):
    workbench.correct("w50", "travels_fast", "yes")
    audit = workbench.audit()
    assert audit.test_windows == 92
    assert audit.concepts.loc["travels_fast", ["stated_windows", "stated_accuracy"]].tolist() == [1, 0]


def test_commands_read_the_table_of_corrections(cli, workbench, data_directory, tmp_path):
    workbench.correct("w55", "travels_fast", "no")
    data, option = data_directory / "data.csv", ("--corrections", workbench.corrections_path)
    assert (
        cli("audit", data_directory / "model", data, "--no-baselines", *option, "--json").json["test_windows"]
        == 92
    )
    train = partial(
        cli, "train", data, "--rules", "presence", "--split", "time", "-o", tmp_path / "m.nhar", "--json"
    )
    record = train("--epochs", 1, *option).json
    assert (record["held_out"]["corrected_windows"], record["leaking"]) == (3, False)
    assert record["test_windows"] == 57
    assert nh.load_model(tmp_path / "m.nhar").seen.overlaps(workbench.inference.windows[55])
    workbench.corrections_path.write_text("file,start_s,stop_s,concept,value\nother.npy,0,2,body_moves,no")
    assert "no window of the data matches" in train(*option, status=2).json["error"]


def test_much_unknown_data_recommends_adapt(cli, workbench, data_directory, rules):
    command = "predict", data_directory / "model", data_directory / "data.csv", "--rules", rules, "--json"
    assert not any("adapt" in note for note in cli(*command).json["notes"])
    rules.write_text(RULES[: RULES.index("activity(X, walk)")] + RULES[RULES.index("activity(X, jump)") :])
    assert sum("adapt" in note for note in cli(*command).json["notes"]) == 1
    with pytest.warns(Notice) as notices:
        Workbench(workbench.model, workbench.inference.windows, rules)
    assert sum("adapt" in str(notice.message) for notice in notices) == 1


@pytest.mark.parametrize(
    "line",
    [
        "errors a b c",
        "errors wlak",
        "view",
        "view w0 x.exe",
        "audit legs",
        "correct w0",
        "correct 'w0",
        "apply 1",
        "train now",
    ],
)
def test_invalid_loop_command_prints_error(workbench, capsys, line):
    Shell(workbench).run(line)
    output = capsys.readouterr().out
    assert output.startswith("error: ")
    assert "unexpectedly" not in output


@pytest.mark.end_to_end
def test_whole_loop_in_a_terminal(data_directory, rules, tmp_path):
    model_path = shutil.copy(data_directory / "model", tmp_path / "lab.nhar")
    rules.write_text(WRONG_RULES)
    arguments = ["-m", "neurosym_har", "query", model_path, data_directory / "data.csv", "--rules", rules]
    environment = os.environ | {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
    dialogue = {
        "activity(X, unknown), label(X, run), \\+ seen(X).": r"19 windows at 0.5 or more",
        "errors": r"run +unknown +19 .* w101",
        "view w101": r"labelled run[\s\S]*█",
        "why w101 run": r"Ruled out by body_travels",
        "suggest": r"1\. run: body_travels no -> yes[\s\S]*\+    body_travels\(X, yes\)",
        "apply 1": r"unknown -> run[\s\S]*Wrote",
        "correct": r"most worth correcting",
        "correct w170 travels_fast yes": r"Wrote 1 correction",
        "audit travels_fast": r"travels_fast[\s\S]*share",
        "train": r"1 corrected window[\s\S]*on 92 unseen windows[\s\S]*95% interval",
        f"save {tmp_path / 'new.nhar'}": r"Wrote",
    }
    with pexpect.spawn(
        sys.executable,
        [*map(str, arguments)],
        env=environment,
        encoding="utf-8",
        timeout=60,
        dimensions=(50, 160),
    ) as shell:
        shell.expect_exact("?-")
        for line, reply in dialogue.items():
            shell.send(f"{line}\r")
            shell.expect(reply)
            shell.expect_exact("?-")
        shell.sendeof()
        shell.expect(pexpect.EOF)
    assert rules.read_text() == RULES
    assert model_path.read_bytes() == (data_directory / "model").read_bytes()
    assert pd.read_csv(tmp_path / "lab.corrections.csv").window.tolist() == ["w170"]
    assert "yes" in nh.load_model(tmp_path / "new.nhar").state.replay_buffer.observed["travels_fast"]
