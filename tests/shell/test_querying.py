"""Goals over labels, columns and training data, and impossible evidence."""

import numpy as np
import pandas as pd
import pytest

from neurosym_har.errors import InputError, Notice
from neurosym_har.shell import Workbench
from neurosym_har.shell.commands import Shell
from tests.shell.presence_data import RULES


def get_ids(table, column="X"):
    return sorted(int(name[1:]) for name in table[column])


def test_label_and_seen_select_windows_and_keep_probabilities(workbench):
    table = workbench.query("activity(X, walk), label(X, run), \\+ seen(X)")
    assert get_ids(table) == list(range(101, 120))
    expected = workbench.query("activity(X, walk)").set_index("X").probability[table.X]
    np.testing.assert_allclose(table.probability, expected, rtol=1e-5)


def test_answers_mark_training_windows(workbench, capsys):
    table = workbench.query("label(X, walk)")
    assert get_ids(table[table.seen]) == list(range(41))
    assert get_ids(table[~table.seen]) == list(range(41, 60))
    pd.testing.assert_frame_equal(workbench.model.query("label(X, walk)", workbench.inference), table)
    assert workbench.rank("label(X, walk)").to_records()[0]["seen"] is True
    Shell(workbench, 1).run("label(X, walk)")
    assert "walk    yes" in capsys.readouterr().out


@pytest.mark.parametrize(
    "goal, expected_ids",
    [
        ("column(X, room, lab_a)", range(120)),
        ("column(X, 'Room', 'Lab A')", range(120)),
        ("column(X, take, N), N > 4", range(300, 360)),
        ("column(X, take, 1)", range(60, 120)),
        ("\\+ label(X, _)", range(300, 360)),
        ("label(X, walk), seen(X), next_window(X, Y), \\+ seen(Y)", [39, 40]),
        ("label(w0, L), label(X, L)", range(60)),
    ],
)
def test_data_predicates_hold_for_expected_windows(workbench, goal, expected_ids):
    table = workbench.query(goal)
    assert get_ids(table) == list(expected_ids)
    assert (table.probability == 1).all()


def test_engines_agree_on_data_predicates(workbench):
    windows, goal = (
        workbench.inference.windows[[0, 59, 60, 119, 300]],
        "label(X, L), activity(X, L), \\+ seen(X)",
    )
    circuit, stock = (
        Workbench(workbench.model, windows, engine=e).query(goal) for e in ("circuit", "deepproblog")
    )
    assert get_ids(circuit) == [59, 119]
    pd.testing.assert_frame_equal(circuit, stock, atol=1e-5)


@pytest.mark.parametrize(
    "goal, message",
    [
        ("label(X, wlak)", "Did you mean walk"),
        ("column(X, rooom, V)", "Did you mean room"),
        ("column(X, room, hal)", "Did you mean hall"),
        ("seen(3)", "not a window"),
    ],
)
def test_misspelt_annotation_raises(workbench, goal, message):
    with pytest.raises(InputError, match=message):
        workbench.query(goal)


def test_own_predicate_overrides_data_predicate(workbench):
    workbench.edit_rules(
        RULES + "seen(X) :- someone_is_present(X, yes).\nmissed(X) :- label(X, A), \\+ activity(X, A)."
    )
    actual, expected = (workbench.query(goal) for goal in ("seen(X)", "someone_is_present(X, yes)"))
    pd.testing.assert_frame_equal(actual, expected)
    assert workbench.query("missed(X)").probability.max() < 0.5


def test_activity_cannot_read_labels(workbench):
    edit = workbench.edit_rules(RULES + "activity(X, walk) :- label(X, walk).")
    assert edit.change is None
    assert "No activity" in str(edit.findings[0])


def test_why_explains_goal_with_label(workbench):
    explanation = workbench.why("activity(X, walk), label(X, run)")
    assert "travels_fast" in [step.concept for step in explanation.proof]


def test_evidence_that_leaves_no_activity_is_reported(workbench, capsys):
    workbench.edit_rules(
        RULES.replace("someone_is_present(X, no).", "someone_is_present(X, no), body_moves(X, no).")
    )
    goal = "activity(w0, A) given someone_is_present(w0, no), body_moves(w0, yes)"
    with pytest.warns(Notice, match="leaves no activity"):
        workbench.query(goal)
    Shell(workbench).run(goal)
    output = capsys.readouterr().out
    assert "leaves no activity" in output
    assert "0.000" not in output
