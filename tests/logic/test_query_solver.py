"""Queries over many windows, compared with closed-form probabilities."""

import itertools

import numpy as np
import pytest
import torch

from neurosym_har.errors import InputError
from neurosym_har.logic import load_program, parse_program
from tests.logic.query_helpers import index_by_bindings, run_query

IDS, SUCCESSOR = np.arange(10, 17), np.array([2, 3, 4, 5, 6, -1, -1])
YES_PROBS = np.random.default_rng(0).uniform(0.1, 0.9, (7, 2))
LOG_PROBS = np.log(np.stack([YES_PROBS, 1 - YES_PROBS], -1).reshape(7, 4))
RULES = """nn(n, [X], Y, [yes, no]) :: legs(X, Y). nn(m, [X], Y, [yes, no]) :: arms(X, Y).
activity(X, jump) :- legs(X, yes), arms(X, yes). activity(X, walk) :- legs(X, yes), arms(X, no).
activity(X, sit) :- legs(X, no). lands(X, Y) :- activity(X, jump), next_window(X, Y), legs(Y, no).
"""
PROGRAM = parse_program(RULES)
LEGS, ARMS = YES_PROBS.T
ACTIVITY_PROBS = {"jump": LEGS * ARMS, "walk": LEGS * (1 - ARMS), "sit": 1 - LEGS}


def query_probabilities(goal, program=PROGRAM, engine="circuit"):
    answers = run_query(program, goal, LOG_PROBS, IDS, SUCCESSOR, engine)
    return index_by_bindings(answers, IDS)


def index_by_window(probabilities, *values):
    return {(f"w{name}", *values): p for name, p in zip(IDS, probabilities, strict=True)}


def make_row_mask(row):
    return np.arange(7) == row


EXPECTED_ANSWERS = {
    "activity(X, jump).": index_by_window(ACTIVITY_PROBS["jump"]),
    "?- activity(w12, A)": {(label,): p[2] for label, p in ACTIVITY_PROBS.items()},
    "activity(X, A)": index_by_window(ACTIVITY_PROBS["jump"], "jump")
    | index_by_window(ACTIVITY_PROBS["walk"], "walk")
    | index_by_window(ACTIVITY_PROBS["sit"], "sit"),
    "\\+ activity(X, jump), arms(X, yes)": index_by_window((1 - LEGS) * ARMS),
    "\\+ (legs(X, yes); arms(X, Any))": index_by_window(0 * LEGS),
    "activity(X, jump); arms(X, no)": index_by_window(ACTIVITY_PROBS["jump"] + 1 - ARMS),
    "arms(X, V)": index_by_window(ARMS, "yes") | index_by_window(1 - ARMS, "no"),
    "activity(X, _)": index_by_window(np.ones(7)),
    "activity(X, walk) given \\+ activity(X, jump)": index_by_window(
        ACTIVITY_PROBS["walk"] / (1 - ACTIVITY_PROBS["jump"])
    ),
    "activity(w10, sit), activity(w10, walk)": {(): 0},
    "activity(X, jump), legs(w11, yes)": index_by_window(
        ACTIVITY_PROBS["jump"] * np.where(make_row_mask(1), 1, LEGS[1])
    ),
    "activity(X, jump) given legs(w11, no)": index_by_window(ACTIVITY_PROBS["jump"] * ~make_row_mask(1)),
    "legs(X, no) given X \\= w10": {
        key: p for key, p in index_by_window(1 - LEGS).items() if key != ("w10",)
    },
    "legs(X, yes), legs(Y, yes)": {
        (f"w1{i}", f"w1{j}"): LEGS[i] * (1 if i == j else LEGS[j]) for i in range(7) for j in range(7)
    },
    "lands(X, Y)": {
        (f"w1{i}", f"w1{i + 2}"): ACTIVITY_PROBS["jump"][i] * ACTIVITY_PROBS["sit"][i + 2] for i in range(5)
    },
    "lands(X, _), legs(w14, no)": index_by_window(
        [
            ACTIVITY_PROBS["jump"][i]
            * ACTIVITY_PROBS["sit"][i + 2]
            * {2: 1, 4: 0}.get(i, ACTIVITY_PROBS["sit"][4])
            for i in range(5)
        ]
        + [0, 0]
    ),
}


@pytest.mark.parametrize("engine", ["circuit", "deepproblog"])
@pytest.mark.parametrize("goal", EXPECTED_ANSWERS)
def test_goal_matches_closed_form(goal, engine):
    assert query_probabilities(goal, engine=engine) == pytest.approx(EXPECTED_ANSWERS[goal], abs=1e-12)


def test_answers_are_ordered_by_value_then_row():
    answers = run_query(PROGRAM, "activity(X, A), legs(w3, _)", torch.tensor(LOG_PROBS, requires_grad=True))
    assert answers.rows["X"].tolist() == list(range(7)) * 3
    assert answers.terms["A"].tolist() == ["jump"] * 7 + ["walk"] * 7 + ["sit"] * 7


def test_rules_and_evidence_can_name_windows():
    program = parse_program(
        RULES + "night(w12). night(w99). sleeps(X) :- night(X), legs(X, no). evidence(legs(w13, yes))."
    )
    assert query_probabilities("sleeps(X)", program) == pytest.approx(
        index_by_window(make_row_mask(2) * ACTIVITY_PROBS["sit"])
    )
    assert query_probabilities("activity(X, sit)", program) == pytest.approx(
        index_by_window(~make_row_mask(3) * ACTIVITY_PROBS["sit"])
    )


def test_only_zero_probability_conditions_drop_answers():
    log_probs = [[-2000, 0, np.log(0.25), np.log(0.75)], [-np.inf, 0, 0, -np.inf]]
    answers = run_query(PROGRAM, "activity(X, jump) given legs(X, yes)", log_probs)
    assert answers.rows["X"].tolist() == [0]
    assert answers.probabilities == pytest.approx([0.25])


def test_empty_data_gives_no_answers():
    assert len(run_query(PROGRAM, "activity(X, A)", np.empty((0, 4)))) == 0


@pytest.mark.parametrize(
    ("goal", "message"),
    [
        ("activty(X, jump)", "Did you mean activity/2"),
        ("activity(X)", "Did you mean activity/2"),
        ("activity(X, jupm)", "Did you mean jump"),
        ("activity(X, A) given legs(X, noo)", "Did you mean no"),
        ("in_order([sit, wlak], X, 3)", "Did you mean walk"),
        ("activity(w3, A)", "no window w3 in the data. The nearest is w10"),
        ("activity(x, jump)", "x is not a window"),
        ("activity(_, jump)", "Name it X"),
        ("activity(X, jump", "syntax error"),
        ("activity(X, jump). legs(X, no)", "not one goal"),
        ("", "not one goal"),
        ("activity(X, A) given legs(X, yes), legs(X, no)", "condition after `given` has probability 0"),
        ("at_least(2, jump, X, N)", "an unbound variable.*number of windows"),
        ("times(K)", "Did you mean times/"),
        ("call(use_module, 'os.py')", "may not load"),
    ],
)
def test_invalid_goal_raises_without_affecting_later_queries(goal, message):
    with pytest.raises(InputError, match=message):
        query_probabilities(goal)
    assert query_probabilities("activity(X, sit)") == pytest.approx(index_by_window(ACTIVITY_PROBS["sit"]))


def is_subsequence(steps, labels):
    remaining = iter(labels)
    return all(step in remaining for step in steps)


TEMPORAL_GOALS = {
    "at_least(2, jump, X, 4)": lambda labels: labels.count("jump") >= 2,
    "count(1, jump, X, 4)": lambda labels: len(labels) == 4 and labels.count("jump") == 1,
    "throughout(sit, X, 3)": lambda labels: labels[:3] == ("sit",) * 3,
    "in_order([sit, jump, sit], X, 4)": lambda labels: is_subsequence(["sit", "jump", "sit"], labels),
    "episodes(2, jump, X, 4)": lambda labels: [k for k, _ in itertools.groupby(labels)].count("jump") >= 2,
}


@pytest.mark.parametrize("goal", TEMPORAL_GOALS)
def test_time_library_skips_overlapping_windows(goal):
    expected = []
    for start_row in range(7):
        rows = range(start_row, 7, 2)
        label_sequences = filter(TEMPORAL_GOALS[goal], itertools.product(ACTIVITY_PROBS, repeat=len(rows)))
        expected.append(
            sum(
                np.prod([ACTIVITY_PROBS[a][row] for a, row in zip(s, rows, strict=True)])
                for s in label_sequences
            )
        )
    assert query_probabilities(goal) == pytest.approx(index_by_window(expected), abs=1e-12)
    consulting_program = parse_program(f":- consult(time).\n{RULES} happens(X) :- {goal}.")
    assert query_probabilities("happens(X)", consulting_program) == pytest.approx(
        index_by_window(expected), abs=1e-12
    )
    assert "time.pl" in consulting_program.includes


def test_at_least_with_unbound_count_enumerates_counts():
    expected = {(str(k),): query_probabilities(f"at_least({k}, jump, w10, 3)")[()] for k in range(4)}
    assert query_probabilities("at_least(K, jump, w10, 3)") == pytest.approx(expected, abs=1e-12)


def test_count_over_sixty_windows_matches_convolution():
    yes = np.random.default_rng(1).uniform(size=(60, 2))
    expected = np.ones(1)
    for p in yes.prod(1):
        expected = np.convolve(expected, [1 - p, p])
    log_probs = np.log(np.stack([yes, 1 - yes], -1).reshape(60, 4))
    answers = run_query(PROGRAM, "count(K, jump, w0, 60)", log_probs, successor=[*range(1, 60), -1])
    assert answers.probabilities == pytest.approx(expected[answers.terms["K"].astype(int)], rel=1e-9)
    assert len(answers) == 61


def test_unbounded_recursion_stops_at_end_of_recording():
    program = parse_program(RULES + "ever(X) :- activity(X, jump). ever(X) :- next_window(X, Y), ever(Y).")
    assert query_probabilities("ever(X)", program) == pytest.approx(
        index_by_window([1 - (1 - ACTIVITY_PROBS["jump"][i::2]).prod() for i in range(7)])
    )


def test_chairs_program_detects_round_trip():
    values = {"seated": [0, 3, 6], "up": [0, 2, 6], "walk": [1, 3, 6], "down": [0, 4, 6]}
    sequence = ["seated", "up", "walk", "walk", "down", "up", "down"]
    log_probs = np.full((7, 7), -np.inf)
    np.put_along_axis(log_probs, np.array([values[step] for step in sequence]), 0, axis=1)
    answers = run_query(load_program("chairs"), "round_trip(X)", log_probs, successor=[*range(1, 7), -1])
    assert answers.probabilities.tolist() == [0, 1, 0, 0, 0, 0, 0]
