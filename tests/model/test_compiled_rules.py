"""Rule edits behave as logic, whatever the networks output."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from neurosym_har.logic import parse_program
from neurosym_har.logic.events.grid import TimeGrid
from neurosym_har.logic.events.timeline import Timeline
from neurosym_har.model.compiled_rules import CompiledRules, normalise_concepts

CONCEPTS, VALUES, TRAINED = ("arms", "legs", "pace"), ("a", "b", "c"), ("walk", "fall", "wave")
RULES = "".join(f"nn({name}_net, [X], V, [a, b, c]) :: {name}(X, V).\n" for name in CONCEPTS) + (
    "activity(X, walk) :- arms(X, a), legs(X, a), pace(X, a).\n"
    "activity(X, fall) :- arms(X, b), legs(X, a).\n"
    "activity(X, wave) :- arms(X, c), legs(X, b), pace(X, b).\n"
    "activity(X, jump) :- arms(X, a), legs(X, b), pace(X, c).\n"
    "activity(X, kick) :- legs(X, c), pace(X, a).\n"
)
ACTIVITIES = (*TRAINED, "jump", "kick")
LOG_PROBS = normalise_concepts(
    3 * torch.randn(64, 9, generator=torch.Generator().manual_seed(0)).double(), [3] * 3
)
STATES = np.tile([0.9, 0.06, 0.04], (len(LOG_PROBS), 1))

weights = st.sampled_from(["", "0.05::", "0.7::", "0.76::"])
concept_goals = st.builds(
    "{}{}(X, {})".format,
    st.sampled_from(["", "", "\\+ "]),
    st.sampled_from(CONCEPTS),
    st.sampled_from(VALUES),
)
concept_bodies = st.lists(concept_goals, min_size=1, max_size=3).map(", ".join)
activity_goals = st.sampled_from(ACTIVITIES).map("activity(X, {})".format)
derived_bodies = st.one_of(
    st.lists(activity_goals, min_size=1, max_size=2).map("; ".join),
    st.builds("{}, {}".format, activity_goals, concept_bodies),
)


def evaluate_rules(added_rule="", log_probs=LOG_PROBS):
    return CompiledRules(parse_program(RULES + added_rule), TRAINED).evaluate_circuits(log_probs, STATES)


@pytest.fixture(scope="module")
def original():
    return evaluate_rules()


@given(weights, derived_bodies)
def test_rule_that_reads_activities_changes_no_activity_or_concept(original, weight, body):
    edited = evaluate_rules(f"{weight}activity(X, added) :- {body}.")
    np.testing.assert_allclose(edited.probabilities[:, :-1], original.probabilities, atol=1e-9)
    torch.testing.assert_close(edited.concepts, original.concepts)


@given(weights, concept_bodies)
def test_new_activity_changes_no_trained_activity(original, weight, body):
    edited = evaluate_rules(f"{weight}activity(X, added) :- {body}.")
    np.testing.assert_allclose(edited.probabilities[:, :3], original.probabilities[:, :3], atol=1e-9)


@given(weights, st.sampled_from(ACTIVITIES), st.one_of(concept_bodies, derived_bodies))
def test_added_clause_never_lowers_its_activity(original, weight, activity, body):
    edited, index = evaluate_rules(f"{weight}activity(X, {activity}) :- {body}."), ACTIVITIES.index(activity)
    assert (edited.probabilities[:, index] >= original.probabilities[:, index] - 1e-9).all()


@pytest.mark.parametrize("weight", ["", "0.7::", "0.76::"])
def test_category_changes_no_event(weight):
    is_fall = (torch.arange(len(LOG_PROBS)) % 8 < 3)[:, None]
    log_probs_with_falls = normalise_concepts(
        LOG_PROBS / 3 + 3 * is_fall * torch.tensor([0, 1, 0, 1, 0, 0, 0, 0, 0]), [3] * 3
    )

    def decode_events(added_rule):
        rules = CompiledRules(parse_program(RULES + added_rule), TRAINED)
        log_probs, start_s = (
            rules.build_inputs(log_probs_with_falls, STATES).numpy(),
            np.arange(len(LOG_PROBS), dtype=float),
        )
        return Timeline(
            rules.program, log_probs, np.zeros(len(start_s), int), start_s, TimeGrid(1, 1), {}
        ).events

    events = decode_events("")
    assert "fall" in {event.activity for _, event in events}
    assert decode_events(f"{weight}activity(X, emergency) :- activity(X, fall).") == events


def test_uninformative_networks_give_unknown_and_not_a_rule_only_activity():
    outputs = evaluate_rules(log_probs=normalise_concepts(0 * LOG_PROBS, [3] * 3))
    assert (outputs.outcomes.argmax(axis=1) == outputs.outcomes.shape[1] - 1).all()


def test_rule_only_activity_is_found_although_one_concept_is_wrong():
    logits = torch.tensor([9.0, 0, 0, 0, 9, 0, 0, 1, 0]).double().expand_as(LOG_PROBS)
    outputs = evaluate_rules(log_probs=normalise_concepts(logits, [3] * 3))
    assert (outputs.probabilities[:, ACTIVITIES.index("jump")] > 0.5).all()
