"""Values, gradients and numerical precision of compiled circuits."""

import copy
import math
import pickle

import pytest
import torch

from neurosym_har.errors import InputError
from neurosym_har.logic import circuit as circuit_module
from neurosym_har.logic import load_program, parse_program
from tests.logic.query_helpers import run_query
from tests.logic.random_programs import (
    BINARY_CONCEPTS,
    LABELS,
    RandomProgram,
    assert_same_values_and_gradients,
    evaluate_activities,
    sample_logits,
    to_log_probs,
)


@pytest.fixture(params=["matrix", "layers"])
def circuit_form(request, monkeypatch):
    """Run a test with the matrix form and with the layered form of a circuit."""
    if request.param == "layers":
        monkeypatch.setattr(circuit_module, "_expand_polynomials", lambda *_: None)
    else:
        monkeypatch.setattr(circuit_module, "MAX_PRODUCT_COUNT", 10**6)


@pytest.mark.parametrize("seed", range(24))
def test_random_programs_match_enumeration(seed, circuit_form):
    reference = RandomProgram(seed, evidence=seed % 3 == 0)
    program, logits = parse_program(reference.text), sample_logits(reference.sizes, seed)
    log_probs = to_log_probs(logits)
    actual = torch.cat(
        [program.activity_circuit()(log_probs), program.compile_outcome_circuit()(log_probs)]
    ).exp()
    assert_same_values_and_gradients(actual, reference.enumerate([x.softmax(0) for x in logits]), logits)
    for label, expected in zip(LABELS, actual.tolist(), strict=False):
        (probability,) = run_query(program, f"activity(X, {label})", log_probs[None]).probabilities
        assert probability == pytest.approx(expected, abs=1e-9)


def test_negation_of_nearly_certain_atom_is_exact_in_float32(circuit_form):
    text = "nn(n, [X], Y, [a, b, c]) :: c(X, Y). p(X) :- c(X, a); c(X, b). activity(X, go) :- \\+ p(X)."
    assert evaluate_activities(text, 0.5, 0.5, 1e-9, dtype=torch.float32) == pytest.approx([1e-9], rel=1e-5)
    text = BINARY_CONCEPTS + "p(X) :- c(X, yes), d(X, yes). activity(X, go) :- \\+ p(X)."
    assert evaluate_activities(text, 1, 1e-9, 1, 1e-9, dtype=torch.float32) == pytest.approx([2e-9], rel=1e-5)


@pytest.mark.parametrize("precision", [torch.bfloat16, torch.float16])
def test_autocast_does_not_reduce_circuit_precision(circuit_form, precision):
    circuit = parse_program(BINARY_CONCEPTS + "activity(X, go) :- c(X, yes), d(X, yes).").activity_circuit()
    with torch.autocast("cpu", precision):
        log_probs = circuit(torch.tensor([[1, 0, 0.3, 0.7]]).log())
    assert log_probs.exp().item() == pytest.approx(0.3)


def test_underivable_label_raises_input_error():
    program = parse_program(
        BINARY_CONCEPTS + "activity(X, walk) :- c(X, yes). activity(X, run) :- c(X, noo)."
    )
    with pytest.raises(InputError, match=r"label wlak\. Did you mean walk"):
        program.compile_label_circuit(["wlak"])
    with pytest.raises(InputError, match="run can never hold"):
        program.compile_label_circuit(["walk", "run"])


def test_saturated_logits_give_unclamped_losses_and_finite_gradients(circuit_form):
    logits = torch.tensor([[500.0, -500]] * 6, requires_grad=True)
    log_activities = load_program("deepprobhar").activity_circuit()(logits.log_softmax(1).flatten())
    assert log_activities.tolist() == [-1000, 0, -1000, -2000, -1000, -2000, -3000]
    (-log_activities[6]).backward()
    assert logits.grad[:, 0].tolist() == [1, 0, 0, 0, 1, 1]


@pytest.mark.parametrize("seed", range(6))
def test_one_hot_inputs_give_exact_zeros_and_finite_gradients(seed, circuit_form):
    reference = RandomProgram(seed, evidence=seed % 2)
    one_hot = [torch.eye(size, dtype=torch.float64)[seed % size] for size in reference.sizes]
    log_probs = torch.cat(one_hot).log().float().requires_grad_()
    circuit = parse_program(reference.text).compile_outcome_circuit()
    actual, expected = circuit(log_probs), reference.enumerate(one_hot)[3:]
    assert actual.isneginf().tolist() == (expected == 0).tolist()
    assert actual.exp().tolist() == pytest.approx(expected.tolist(), abs=1e-6)
    gradients = torch.autograd.grad(actual.sum(), [log_probs, *circuit.parameters()], materialize_grads=True)
    assert all(gradient.isfinite().all() for gradient in gradients)


def test_output_has_input_dtype_and_batch_shape(circuit_form):
    circuit = load_program("chairs").compile_outcome_circuit()
    log_probs = to_log_probs([torch.randn(2, 3, size) for size in (2, 3, 2)])
    with torch.inference_mode():
        expected = circuit(log_probs)
    assert expected.shape == (2, 3, 7)
    for dtype in torch.float64, torch.float32, torch.bfloat16:
        result = copy.deepcopy(circuit)(log_probs.to(dtype).requires_grad_())
        assert result.dtype == dtype
        torch.testing.assert_close(result.float(), expected, rtol=0.03, atol=0.03)
    assert circuit(torch.empty(0, 7)).shape == (0, 7)
    with pytest.raises(InputError, match=r"Expected 7 columns .* got \(4, 6\)"):
        circuit(torch.zeros(4, 6))


def test_label_circuit_negates_overlapping_labels():
    program = parse_program(
        BINARY_CONCEPTS + "activity(X, a) :- c(X, yes). activity(X, b) :- d(X, yes).\n"
        "activity(X, both) :- c(X, yes), d(X, yes). activity(X, any) :- c(X, yes); d(X, yes)."
    )
    log_probs = torch.tensor([0.9, 0.1, 0.3, 0.7], dtype=torch.float64).log()
    assert program.activity_circuit()(log_probs).exp().tolist() == pytest.approx([0.9, 0.3, 0.27, 0.93])
    assert program.compile_label_circuit(["a", "b"])(log_probs).exp().tolist() == pytest.approx([0.63, 0.03])
    # `both` entails the others, and the other labels cover `any` completely.
    label_probabilities = program.compile_label_circuit(["a", "b", "both", "any"])(log_probs).exp()
    assert label_probabilities.tolist() == pytest.approx([0.63, 0.03, 0.27, 0.93])


def test_learned_probabilities_converge_and_survive_rule_edits(circuit_form):
    text = BINARY_CONCEPTS + "t(_)::activity(X, a); t(_)::activity(X, b); 0.2::activity(X, c) :- c(X, yes).\n"
    text += "t(0.9)::activity(X, d) :- c(X, no)."
    program = parse_program(text)
    assert list(program.parameters.values()) == pytest.approx([0.4, 0.4, 0.9])
    circuit = program.compile_outcome_circuit()
    log_probs, counts = torch.tensor([0.5] * 4).log(), torch.tensor([3.0, 1, 1, 1, 3])
    optimiser = torch.optim.SGD(circuit.parameters(), lr=0.4)
    for _ in range(60):
        optimiser.zero_grad()
        (-circuit(log_probs)[:5] @ counts).backward()
        optimiser.step()
    learned_values = circuit.get_learned_parameters()
    assert list(learned_values.values()) == pytest.approx([0.6, 0.2, 0.25], abs=1e-4)
    edited_program = parse_program("t(0.5)::new.\n" + text).with_parameters(learned_values)
    edited_program = pickle.loads(pickle.dumps(edited_program))
    assert edited_program.parameters == pytest.approx({"new": 0.5} | learned_values)
    assert edited_program.activity_circuit()(log_probs).exp().tolist() == pytest.approx(
        [0.3, 0.1, 0.1, 0.125], 1e-3
    )
    assert program.parameters != learned_values
    with pytest.raises(InputError, match="from 0 to 1"):
        program.with_parameters(dict.fromkeys(learned_values, math.nan))
