"""Agreement between the compiled circuits and stock DeepProbLog."""

import pytest
import torch
from problog.logic import Term
from torch import nn

from neurosym_har.errors import InputError
from neurosym_har.logic import load_program, parse_program
from neurosym_har.logic.deepproblog_engine import (
    DeepProbLogCircuit,
    ExactEngine,
    Model,
    Network,
    Query,
    to_deepproblog,
)
from neurosym_har.logic.neural_query import NeuralQuery
from neurosym_har.logic.source import list_bundled_programs
from tests.logic.digit_programs import DIGITS, SimilarityNetwork, make_classifier
from tests.logic.query_helpers import run_query
from tests.logic.random_programs import (
    BINARY_CONCEPTS,
    RandomProgram,
    assert_same_values_and_gradients,
    evaluate_activities,
    sample_logits,
    to_log_probs,
)

pytestmark = pytest.mark.filterwarnings("ignore:Converting a tensor with requires_grad")


def solve_atom(model, text):
    (probability,) = model.solve([Query(Term.from_string(text))])[0].result.values()
    return probability


def load_deepproblog_model(path, program, inputs):
    """DeepProbLog as its manual has it, with nothing of actual but the file, and what its networks say."""
    modules = {concept.network: make_classifier(len(concept.values)) for concept in program.concepts}
    networks = [Network(module, name) for name, module in modules.items()]
    model = Model(path, networks)
    model.set_engine(ExactEngine(model))
    model.add_tensor_source("window", type("Rows", (), {"__getitem__": lambda _, i: inputs[int(i[0])]})())
    return model, torch.cat([modules[concept.network](inputs) for concept in program.concepts], 1).log()


@pytest.mark.parametrize("seed", range(100, 124))
def test_random_programs_match_stock_deepproblog(seed):
    reference = RandomProgram(seed)
    logits = sample_logits(reference.sizes, seed)
    actual = parse_program(reference.text).activity_circuit()(to_log_probs(logits)).exp()
    assert_same_values_and_gradients(
        actual, reference.solve_with_deepproblog([x.softmax(0) for x in logits]), logits
    )


@pytest.mark.parametrize("seed", range(200, 204))
def test_deepproblog_circuit_matches_compiled_circuits(seed):
    reference = RandomProgram(seed)
    program, logits = parse_program(reference.text), sample_logits(reference.sizes, seed)
    labels = [label for label, node in program.activity_nodes.items() if not node.is_false()][::-1]
    log_probs = to_log_probs(logits)[None]
    for circuit, deepproblog_circuit in [
        (program.activity_circuit(), DeepProbLogCircuit(program)),
        (program.compile_label_circuit(labels), DeepProbLogCircuit(program, labels)),
    ]:
        deepproblog_circuit.probabilities = circuit.double().probabilities
        inputs = [*logits, *circuit.parameters()]
        assert_same_values_and_gradients(
            circuit(log_probs)[0].exp(), deepproblog_circuit(log_probs)[0].exp(), inputs
        )
    assert deepproblog_circuit(log_probs, torch.tensor([1])).item() == pytest.approx(
        circuit(log_probs)[0, 1].item()
    )


DEEPPROBLOG_DEFECTS = {
    "ignores evidence": (
        BINARY_CONCEPTS + "0.5::a. 0.5::b. e :- a; b. evidence(e, true). activity(X, go) :- a, c(X, yes).",
        [0.9 * 2 / 3],
    ),
    "first output": (
        "0.5::on. nn(n, [X], Y, [yes, no]) :: c(X, Y) :- on. nn(m, [X]) :: d(X).\n"
        "activity(X, go) :- c(X, yes). activity(X, stay) :- c(X, no).",
        [0.45, 0.05],
    ),
    "wrong parameter": (
        BINARY_CONCEPTS + "t(0.1)::z. t(0.7)::activity(X, a); t(0.3)::activity(X, b) :- c(X, yes).",
        [0.63, 0.27],
    ),
}


@pytest.mark.parametrize("defect", DEEPPROBLOG_DEFECTS)
def test_known_defect_is_exact_in_circuit_and_rejected_by_deepproblog_engine(defect):
    text, expected = DEEPPROBLOG_DEFECTS[defect]
    assert evaluate_activities(text, 0.9, 0.1, 0.2, 0.8) == pytest.approx(expected, abs=1e-12)
    with pytest.raises(InputError, match=rf"line \d: stock DeepProbLog .*{defect}"):
        DeepProbLogCircuit(parse_program(text))


def test_network_in_consulted_file_keeps_all_outputs():
    program = parse_program(
        ":- consult(nets). activity(X, a) :- c(X, no).", includes={"nets.pl": BINARY_CONCEPTS}
    )
    log_probs = torch.tensor([[0.9, 0.1, 0.2, 0.8]], dtype=torch.float64).log()
    for circuit in program.activity_circuit(), DeepProbLogCircuit(program):
        assert circuit(log_probs).exp().item() == pytest.approx(0.1, abs=1e-12)


@pytest.mark.parametrize("name", [name for name in list_bundled_programs() if name != "time"])
def test_bundled_programs_run_unchanged_in_stock_deepproblog(name):
    program = load_program(name)
    model, log_probs = load_deepproblog_model(program.path, program, torch.randn(1, 4).double())
    expected = [
        solve_atom(model, f"activity(tensor(window(0)), {label})").item() for label in program.activities
    ]
    assert program.activity_circuit()(log_probs[0]).exp().tolist() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("goal", ["at_least(2, turn, {}, 3)", "in_order([walking, sitting_down], {}, 3)"])
def test_temporal_rules_run_unchanged_in_stock_deepproblog(goal, tmp_path):
    path = tmp_path / "rules.pl"
    path.write_text(load_program("chairs").text + load_program("time").text)
    program = load_program(path)
    model, log_probs = load_deepproblog_model(path, program, torch.randn(3, 4).double())
    actual = run_query(program, goal.format("w0"), log_probs, successor=[1, 2, -1])
    assert actual.probabilities == pytest.approx(
        [solve_atom(model, goal.format("tensor(window(0))")).item()], abs=1e-9
    )


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ("1-0.1::sure. goal(X) :- sure, side(X, left).", 0.18),
        ("max(right, 1). goal(X) :- side(X, Side), max(Side, 1).", 0.8),
    ],
)
def test_engine_accepts_arithmetic_weights_and_reserved_names(rules, expected):
    program = parse_program(f"nn(net, [X], Y, [left, right]) :: side(X, Y). {rules}")
    answers = run_query(program, "goal(X)", torch.tensor([[0.2, 0.8]]).log(), engine="deepproblog")
    assert answers.probabilities == pytest.approx([expected])


@pytest.mark.parametrize("extra_argument", ["", ", X"])
def test_learnable_heads_with_shared_body_are_rejected(extra_argument):
    program = parse_program(
        f"nn(net, [X]) :: on(X). t(0.2{extra_argument})::a(X); t(0.3{extra_argument})::b(X) :- on(X)."
    )
    with pytest.raises(InputError, match="wrong parameter"):
        to_deepproblog(program, {"net": nn.Identity()})


def test_neural_query_matches_deepproblog_values_and_gradients():
    networks = {"net": make_classifier(3), "similarity_net": SimilarityNetwork(4, 4, 1).double()}
    first, second = torch.randn(2, 1, 4).double()
    addition = NeuralQuery(DIGITS, "addition(A, B, Sum)", ["A", "B"], networks)
    agree = NeuralQuery(DIGITS, "agree(A, B)", ["A", "B"], networks)
    assert addition.answers == [("0",), ("1",), ("2",), ("3",), ("4",)]
    actual = torch.cat([addition(first, second)[0], agree(first, second)[0]])

    model = to_deepproblog(DIGITS, networks)
    model.add_tensor_source("image", {(Term("a"),): first[0], (Term("b"),): second[0]})
    images = "tensor(image(a)), tensor(image(b))"
    goals = [*(f"addition({images}, {total})" for total in range(5)), f"agree({images})"]
    expected = torch.stack([solve_atom(model, goal) for goal in goals]).log()
    weights = list(addition.networks.parameters())
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-9)
    gradients = [torch.autograd.grad(values.sum(), weights) for values in (actual, expected)]
    torch.testing.assert_close(*gradients, rtol=0, atol=1e-9)
