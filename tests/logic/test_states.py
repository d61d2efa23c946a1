"""Window states and constraints on concepts, against enumeration."""

import pickle

import numpy as np
import pytest
import torch

from neurosym_har.errors import InputError
from neurosym_har.logic import parse_program
from neurosym_har.logic.checks import check_rules
from neurosym_har.logic.circuit_drawing import CircuitDrawing
from neurosym_har.logic.deepproblog_engine import DeepProbLogCircuit
from neurosym_har.logic.explanations import explain_activity
from neurosym_har.logic.query_parser import parse_query
from neurosym_har.logic.query_solver import GroundedQuery
from neurosym_har.logic.window_data import WindowData
from tests.logic.query_helpers import run_query
from tests.logic.random_programs import LABELS, RandomProgram, sample_logits, to_log_probs

CONCEPTS = "nn(n, [X], Y, [yes, no]) :: legs(X, Y).\nnn(m, [X]) :: arms(X).\n"
RULES = CONCEPTS + (
    "activity(X, walk) :- legs(X, yes), \\+ arms(X).\nactivity(X, jump) :- legs(X, yes), arms(X).\n"
    "activity(X, sit) :- \\+ legs(X, yes), \\+ arms(X).\nintended(gaps).\n"
)
LEGS, ARMS = 0.8, 0.3
MOVING, IDLE, UNREADABLE, PRIOR = 0.7, 0.1, 0.2, 0.4
ROW = np.log([LEGS, 1 - LEGS, ARMS, 1 - ARMS, MOVING, IDLE, UNREADABLE, 1 - PRIOR, PRIOR])
# No rule covers moving arms with still legs. The prior gives a part of that to jump, which has no examples.
GAP = (1 - LEGS) * ARMS
JUMP, UNKNOWN = MOVING * (LEGS * ARMS + PRIOR * GAP), UNREADABLE + MOVING * (1 - PRIOR) * GAP
WALK, SIT = MOVING * LEGS * (1 - ARMS), MOVING * (1 - LEGS) * (1 - ARMS)


def with_states(text, trained_labels=("walk", "sit", "idle")):
    return parse_program(text).with_states(trained_labels)


def ask(program, goal, engine="circuit"):
    """The probability of each answer, in a recording of three windows that are all `ROW`."""
    rows = np.tile(ROW[: len(program.columns)], (3, 1))
    return run_query(program, goal, rows, successor=[1, 2, -1], engine=engine).probabilities.tolist()


@pytest.mark.parametrize("seed", range(8))
def test_random_programs_with_states_equal_the_enumerated_mixture(seed):
    reference = RandomProgram(seed, evidence=seed % 4 == 0)
    logits = sample_logits([*reference.sizes, 3], seed)
    *networks, (moving, idle, unreadable) = (part.softmax(0).detach() for part in logits)
    *activities, uncovered, several = moving * reference.enumerate(networks)
    expected = torch.stack([*activities, 0 * idle, several, idle, unreadable + uncovered])

    program, log_probs = with_states(reference.text, LABELS), to_log_probs(logits)[None].detach()
    stock_circuits = [DeepProbLogCircuit(program)] if seed in (1, 2) else []
    for circuit in program.activity_circuit(), *stock_circuits:
        actual = torch.cat([circuit(log_probs)[0], program.compile_outcome_circuit()(log_probs)[0]]).exp()
        torch.testing.assert_close(actual, expected, rtol=0, atol=1e-9)
    marginals = program.compile_concept_circuit()(log_probs)[0].exp()
    torch.testing.assert_close(marginals, moving * torch.cat(networks), rtol=0, atol=1e-9)
    for label, probability in [
        *zip(LABELS, expected.tolist(), strict=False),
        ("unknown", float(expected[-1])),
    ]:
        explanation = explain_activity(program, log_probs[0], label)
        assert explanation.probability == pytest.approx(probability, abs=1e-9)


GOALS = {
    "activity(w0, A)": [WALK, JUMP, SIT],
    "legs(w0, yes), arms(w0)": [JUMP],
    "idle(X)": [IDLE] * 3,
    "unknown(w1)": [UNKNOWN],
    "activity(w0, idle); activity(w0, unknown)": [IDLE + UNKNOWN],
    "activity(w0, _)": [1 - IDLE - UNKNOWN],
    "activity(w0, jump) given \\+ unknown(w0)": [JUMP / (1 - UNKNOWN)],
    "at_least(2, jump, w0, 3)": [3 * JUMP**2 * (1 - JUMP) + JUMP**3],
    "throughout(idle, X, 2)": [IDLE**2, IDLE**2, 0],
}


@pytest.mark.parametrize("engine", ["circuit", "deepproblog"])
@pytest.mark.parametrize("goal", GOALS)
def test_goals_see_the_states(goal, engine):
    assert ask(with_states(RULES), goal, engine) == pytest.approx(GOALS[goal])


def test_rules_may_ask_about_states_and_train_without_them():
    text = RULES + "wakes(X) :- idle(X), next_window(X, Y), \\+ activity(Y, idle), \\+ unknown(Y)."
    assert check_rules(with_states(text)) == []
    assert ask(with_states(text), "wakes(w0)") == pytest.approx([IDLE * (1 - IDLE - UNKNOWN)])
    assert ask(parse_program(text), "wakes(w0)") == [0]


def test_the_rules_own_idle_unknown_and_state_keep_working():
    text = RULES.replace("sit", "idle").replace("legs", "state") + "unknown(X) :- arms(X)."
    program = pickle.loads(pickle.dumps(with_states(text)))
    assert program.activities == ("walk", "jump", "idle")
    assert ask(program, "unknown(w0)") == pytest.approx([MOVING * ARMS])
    assert ask(program, "activity(w0, unknown)") == pytest.approx([UNKNOWN])
    assert ask(program, "activity(w0, idle)") == pytest.approx([SIT + IDLE])
    outcomes = program.compile_outcome_circuit()(torch.tensor(ROW)).exp().tolist()
    assert outcomes[2:] == pytest.approx([SIT + IDLE, 0, 0, 0, UNKNOWN])


def test_learned_probabilities_and_fixed_values_carry_over():
    base = parse_program(RULES.replace("activity(X, jump)", "t(0.5)::activity(X, jump)"))
    program = base.with_parameters(dict.fromkeys(base.parameters, 0.9)).with_states(["walk", "sit"])
    assert ask(program, "at_least(1, jump, w0, 1)") == pytest.approx([0.9 * JUMP])
    assert program.fixed_values() == base.fixed_values()


def test_activity_that_depends_on_unknown_sees_only_unreadable_windows():
    program = with_states(RULES.replace("walk) :- ", "walk) :- \\+ unknown(X), "))
    assert ask(program, "activity(w0, walk)") + ask(program, "unknown(w0)") == pytest.approx(
        [WALK, UNREADABLE]
    )


@pytest.mark.parametrize(
    ("states", "prior", "activity", "note"),
    [
        ([0.01, 0.98, 0.01], 0.5, "walk", "w0 is idle"),
        ([0.01, 0.01, 0.98], 0.5, "unknown", "unreadable"),
        ([0.98, 0.01, 0.01], 0.01, "walk", "no rule covers"),
        ([0.98, 0.01, 0.01], 0.99, "jump", "Training had no example of jump"),
    ],
)
def test_explanation_names_what_decided_the_answer(states, prior, activity, note):
    row = np.log([0.1, 0.9, 0.9, 0.1, *states, 1 - prior, prior])
    assert note in repr(explain_activity(with_states(RULES), row, activity))


def test_proof_of_rule_only_activity_shows_network_outputs():
    row = np.log([0.1, 0.9, 0.9, 0.1, 1, 1e-9, 1e-9, 0.01, 0.99])
    proof = explain_activity(with_states(RULES), row, "jump").proof
    assert {step.concept: step.probability for step in proof} == pytest.approx({"legs": 0.1, "arms": 0.9})


def test_a_drawing_has_the_state_and_the_probability():
    data = WindowData(ROW[None], np.array([0]), np.array([-1]))
    drawing = CircuitDrawing(GroundedQuery(parse_query(with_states(RULES), "activity(w0, jump)"), data))
    assert drawing.roots[0].probability == pytest.approx(JUMP)
    assert "window state(w0, moving)" in repr(drawing)


CONSTRAINED = CONCEPTS + (
    "activity(X, jump) :- arms(X).\nactivity(X, walk) :- legs(X, yes).\n"
    "activity(X, sit) :- legs(X, no), \\+ arms(X).\nbad(X) :- arms(X), legs(X, yes).\n"
)


@pytest.mark.parametrize(
    "evidence",
    [
        "evidence(bad(X), false).",
        "ok(X) :- \\+ bad(X), activity(X, _). evidence(ok(_)).",
    ],
)
def test_a_constraint_on_concepts_holds_in_each_window(evidence):
    program, allowed = parse_program(CONSTRAINED + evidence), 1 - LEGS * ARMS
    walk = LEGS * (1 - ARMS) / allowed
    assert check_rules(program) == []
    for circuit in program.activity_circuit(), program.compile_label_circuit(["jump", "walk"]):
        assert circuit(torch.tensor(ROW[:4])).exp()[1].item() == pytest.approx(walk)
    assert ask(program, "legs(X, yes)") == pytest.approx([walk] * 3)
    assert ask(program, "throughout(walk, X, 2)") == pytest.approx([walk**2, walk**2, 0])
    assert ask(program, "bad(w0); bad(w2)") == [0]
    total = MOVING * allowed + IDLE + UNREADABLE
    assert ask(with_states(CONSTRAINED + evidence, program.activities), "idle(w0)") == pytest.approx(
        [IDLE / total]
    )


@pytest.mark.parametrize(
    "evidence", ["evidence(any_bad, false). any_bad :- bad(X), arms(X).", "evidence(legs(X, Y), true)."]
)
def test_evidence_that_names_no_single_window_is_blamed_on_its_own_line(evidence):
    (finding,) = check_rules(parse_program(CONSTRAINED + evidence))
    assert (finding.severity, finding.line) == ("error", 7)
    with pytest.raises(InputError, match="line 7: this evidence cannot be applied"):
        parse_program(CONSTRAINED + evidence).activity_circuit()
