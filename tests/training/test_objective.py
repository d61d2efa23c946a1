import pytest
import torch

import neurosym_har as nh
from neurosym_har.logic import parse_program
from neurosym_har.model.heads import Heads
from neurosym_har.training.objective import (
    COVERED_INDEX,
    UNCOVERED_INDEX,
    ConceptLoss,
    OpenSetLoss,
    RuleLoss,
    build_concept_targets,
)

PROGRAM = parse_program("""
    nn(legs_net, [X], V, [no, yes]) :: legs(X, V).
    nn(arms_net, [X], V, [no, yes]) :: arms(X, V).
    activity(X, walk) :- legs(X, yes).
    activity(X, wave) :- legs(X, no), arms(X, yes).
""")
LABELS = ["walk", "wave"]
UNCOVERED_TARGETS = torch.tensor([[UNCOVERED_INDEX, 1.0, 0, 1, 0]])


def make_log_probs(legs_probability, arms_probability):
    """Return the networks' output for one window, given the probabilities of `yes`."""
    probabilities = torch.tensor([legs_probability, arms_probability])
    return torch.stack([1 - probabilities, probabilities], 1).reshape(1, 4).log()


def make_open_set_loss():
    return OpenSetLoss(RuleLoss(PROGRAM, LABELS), PROGRAM, LABELS, rejection_rate=0.1)


def test_saturated_networks_give_finite_losses_and_gradients():
    program, heads = nh.load_program("presence"), Heads(4, [2] * 4)
    loss = RuleLoss(program, list(program.activities))(heads(1e6 * torch.randn(10, 4)), torch.arange(10) % 5)
    assert 1e3 < loss < torch.inf
    assert all(gradient.isfinite().all() for gradient in torch.autograd.grad(loss, list(heads.parameters())))


@pytest.mark.parametrize(("observed", "expected_optimum"), [([0, 0, 0, 0], 0.5), ([0, 0, 0, 1], 0.9)])
def test_open_concept_has_a_uniform_target_unless_it_is_observed(observed, expected_optimum):
    loss = ConceptLoss(RuleLoss(PROGRAM, LABELS))
    targets = build_concept_targets(PROGRAM, LABELS, torch.tensor([0]), torch.tensor([observed]).float())
    losses = {arms: loss(make_log_probs(0.9, arms), targets) for arms in (0.1, 0.5, 0.9)}
    assert min(losses, key=losses.get) == expected_optimum


def test_generated_targets_say_whether_a_trained_activity_covers_the_combination():
    targets = make_open_set_loss().build_generated_targets(torch.tensor([[1.0, 0, 1, 0], [0, 1, 1, 0]]))
    assert targets.tolist() == [[UNCOVERED_INDEX, 1, 0, 1, 0], [COVERED_INDEX, 0, 1, 1, 0]]


def test_uncovered_input_adds_a_term_against_the_trained_activities():
    log_probs = make_log_probs(0.6, 0.6)
    covered_loss, uncovered_loss = (
        make_open_set_loss()(log_probs, torch.tensor([[index, 1.0, 0, 1, 0]]))
        for index in (COVERED_INDEX, UNCOVERED_INDEX)
    )
    assert covered_loss == pytest.approx(-log_probs[0, ::2].sum())
    assert uncovered_loss > 1.1 * covered_loss


@pytest.mark.parametrize(("legs_probability", "is_increase"), [(0.9, True), (0.1, False)])
def test_multiplier_rises_only_while_few_real_inputs_are_unknown(legs_probability, is_increase):
    loss, generated = make_open_set_loss(), (make_log_probs(0.6, 0.6), UNCOVERED_TARGETS)
    initial_loss = loss(*generated)
    loss(make_log_probs(legs_probability, 0.1), torch.zeros(1, 5))
    assert (loss(*generated) - initial_loss).sign() == (1 if is_increase else -1)


def test_multiplier_is_bounded():
    loss, generated = make_open_set_loss(), (make_log_probs(0.6, 0.6), UNCOVERED_TARGETS)
    initial_loss = loss(*generated)
    for _ in range(30):
        loss(make_log_probs(0.1, 0.1), torch.zeros(1, 5))
    assert loss(*generated) > 1e-3 * initial_loss
