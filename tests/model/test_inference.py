"""The answers for movements with training examples, with only a rule, and with neither."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch

import neurosym_har as nh
from neurosym_har.logic import parse_program
from tests.training.synthetic_clips import (
    MOVEMENTS,
    STILL,
    TRAINED_MOVEMENTS,
    UNTRAINED_MOVEMENT,
    make_clip,
    make_clips,
    make_program,
)


@pytest.fixture(scope="module")
def edited_model(synthetic_model):
    """`synthetic_model` with a rule for the untrained activity `m101`."""
    return synthetic_model.with_rules(make_program(MOVEMENTS))


@pytest.fixture(scope="module")
def untrained_clips():
    return make_clips([UNTRAINED_MOVEMENT], 5, 100)


@pytest.fixture(scope="module")
def trained_clips():
    return make_clips(TRAINED_MOVEMENTS, 1, 200)


def test_movement_without_a_rule_is_unknown(synthetic_model, untrained_clips):
    assert set(synthetic_model.predict_clips(untrained_clips).activity) == {"unknown"}


def test_added_rule_finds_its_activity(edited_model, untrained_clips):
    assert set(edited_model.predict_clips(untrained_clips).activity) == {"m101"}


def test_added_rule_keeps_the_trained_activities(edited_model, trained_clips):
    assert nh.score(edited_model, trained_clips).per_clip == (1, 1, 1)


def test_two_rule_only_activities_are_told_apart():
    untrained = [MOVEMENTS[2], UNTRAINED_MOVEMENT]
    trained = [movement for movement in MOVEMENTS if movement not in untrained]
    model = nh.train(make_program(MOVEMENTS), make_clips(trained, 5))
    predictions = model.predict_clips(make_clips(untrained, 3, 100))
    assert predictions.activity.tolist() == predictions.label.tolist()


def test_zeroed_networks_find_no_rule_only_activity(edited_model, untrained_clips, trained_clips):
    heads = copy.deepcopy(edited_model.heads)
    torch.nn.utils.vector_to_parameters(torch.zeros(10**5), heads.parameters())
    model = nh.Model(replace(edited_model.state, heads=heads), edited_model.program)
    probabilities = model.predict_clips(untrained_clips + trained_clips)["p(m101)"]
    assert probabilities.max() < 0.25 and np.ptp(probabilities) < 1e-4


def test_rule_only_activity_is_as_probable_as_its_rule_body(edited_model, untrained_clips, trained_clips):
    inference = edited_model.infer(untrained_clips + trained_clips)
    body = edited_model.query("slow(X, yes), middle(X, no), fast(X, yes)", inference).set_index("X")
    expected = inference.table()["p(m101)"]
    np.testing.assert_allclose(body.probability[inference.windows.names], expected, atol=1e-5)


@pytest.mark.parametrize("goal", ["activity(X, m100)", "activity(X, m101)", "unknown(X)"])
def test_engines_agree_under_a_rule_prior(synthetic_model, goal):
    # Without a rule for m011, that movement is unknown.
    model = synthetic_model.with_rules(make_program([each for each in MOVEMENTS if each != (0, 1, 1)]))
    inference = model.infer(make_clips([UNTRAINED_MOVEMENT, (0, 1, 1), (1, 0, 0)], 1, 100))[::2]
    circuit, stock = (
        model.query(goal, inference, engine).sort_values("X").probability
        for engine in ("circuit", "deepproblog")
    )
    assert inference.program.states.priors and circuit.max() - circuit.min() > 0.3
    np.testing.assert_allclose(circuit, stock, atol=1e-6)


def test_why_shows_the_outputs_of_the_networks(edited_model, untrained_clips):
    inference = edited_model.infer(untrained_clips)
    index = inference.table()["p(m101)"].argmax()
    goal = f"activity({inference.windows.names[index]}, m101)"
    explanation = nh.Workbench(edited_model, untrained_clips).why(goal)
    outputs = edited_model.heads(inference.features[index][None])[0].exp().tolist()
    outputs_by_column = dict(zip(edited_model.program.columns, outputs, strict=True))
    expected = {key: outputs_by_column[key] for key in [("slow", "yes"), ("middle", "no"), ("fast", "yes")]}
    steps = {(step.concept, step.value): step.probability for step in explanation.proof}
    assert steps == pytest.approx(expected, abs=1e-4)


def test_category_has_a_probability_but_is_never_the_answer(latent_model, latent_split):
    text = latent_model.program.text.partition("activity(X, empty)")[0]
    text += "activity(X, moving) :- someone_is_present(X, yes), body_moves(X, yes).\n"
    predictions = latent_model.with_rules(parse_program(text)).predict_clips(latent_split[1])
    assert predictions.activity.tolist() == ["walk", "run", "jump", "sit", "unknown"]
    assert (predictions["p(moving)"] > 0.5).tolist() == [True, True, True, False, False]
    assert predictions.best.tolist()[:4] == ["walk", "run", "jump", "sit"]


def test_weighted_category_does_not_change_an_event_count(synthetic_model):
    rule = "0.7::activity(X, emergency) :- activity(X, m100)."
    model = synthetic_model.with_rules(make_program(TRAINED_MOVEMENTS, rule))
    inference = synthetic_model.infer(make_clips([(1, 0, 0), (0, 1, 0)], 3, 300))
    expected, actual = (each.query("times(K, m100)", inference) for each in (synthetic_model, model))
    assert expected.K[0] == actual.K[0] == "3"
    np.testing.assert_allclose(actual.probability, expected.probability, atol=1e-6)


@pytest.mark.parametrize("window_indices", [[30, 90, 150, 210], [120, 121, 122, 123]])
def test_doubtful_windows_in_five_idle_minutes_are_no_confident_clip_or_event(
    synthetic_model, window_indices
):
    inference = synthetic_model.infer([make_clip(STILL, 99, duration_s=300)], encode_idle=False, stride_s=1)
    states = inference.states.copy()
    states[window_indices] = 0.55, 0.45, 0
    logits = torch.tensor([0.0, 9, 9, 0, 9, 0]).reshape(3, 2)  # The networks are certain of m100.
    log_probs = logits.log_softmax(1).flatten().expand(len(states), -1)
    inference = replace(inference, states=states, novelty=np.zeros(len(states))).with_concepts(log_probs)
    assert inference.table()["p(m100)"].max() == pytest.approx(0.55, abs=0.01)
    assert inference.clips()["p(m100)"].item() < 0.56
    assert (inference.segments().query("activity == 'm100'").probability < 0.56).all()
