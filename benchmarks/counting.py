"""Throughput of a deep circuit (the jump count in 60 windows), against KLay on ProbLog's SDDs."""

import time
from collections.abc import Callable
from functools import partial

import torch
from problog.formula import LogicDAG, LogicFormula
from problog.program import PrologString
from problog.sdd_formula import SDD
from torch import Tensor, nn

from benchmarks.harness import measure_throughput, print_throughput
from neurosym_har.logic import load_program, parse_program
from neurosym_har.logic.neural_query import NeuralQuery

WINDOW_COUNT = 60
SUCCESSOR_FACTS = " ".join(f"next_window(x{i}, x{i + 1})." for i in range(WINDOW_COUNT - 1))
# Plain facts give ProbLog one SDD variable for each binary concept, which is its best encoding.
CONCEPT_FACTS = " ".join(f"0.5::legs(x{i}). 0.5::arms(x{i})." for i in range(WINDOW_COUNT))
RULES = f"activity(X, jump) :- legs(X), arms(X).\n{load_program('time').text}"

CountFunction = Callable[[Tensor], Tensor]


def build_toolkit_counter() -> CountFunction:
    """Return a map from log-probabilities (batch, window, concept, value) to those of 0 to 60 jumps."""
    program = parse_program(f"nn(legs, [X]) :: legs(X). nn(arms, [X]) :: arms(X). {SUCCESSOR_FACTS} {RULES}")
    networks = {"legs": nn.Identity(), "arms": nn.Identity()}
    circuit, choices = NeuralQuery(program, f"count(K, jump, x0, {WINDOW_COUNT})", [], networks).get_circuit()
    order = torch.tensor([_get_concept_index(choice.name) for choice in choices])
    return lambda log_probs: circuit(log_probs.flatten(1, 2)[:, order].flatten(1))


def build_klay_counter() -> CountFunction:
    import klay

    program = PrologString(
        f"{CONCEPT_FACTS} {SUCCESSOR_FACTS} {RULES}\nquery(count(_, jump, x0, {WINDOW_COUNT}))."
    )
    sdd = SDD.create_from(LogicDAG.create_from(LogicFormula.create_from(program)))
    circuit = klay.Circuit()
    for _, key in sorted(sdd.queries(), key=lambda query: int(query[0].args[0])):
        circuit.add_sdd(sdd.get_inode(key))
    circuit.remove_unused_nodes()
    module = circuit.to_torch_module(compile=False)
    order = torch.tensor(
        [_get_concept_index(str(sdd.get_node(key).name)) for _, key in sorted(sdd.var2atom.items())]
    )
    return lambda log_probs: module(*log_probs.flatten(1, 2)[:, order].unbind(2))


def _get_concept_index(atom: str) -> int:
    """Return the flat (window, concept) index of an atom such as `arms(x7)`."""
    return 2 * int(atom[6:-1]) + atom.startswith("arms")


def _run_counter(counter: CountFunction, log_probs: Tensor, with_gradients: bool) -> int:
    with torch.set_grad_enabled(with_gradients):
        for _ in range(3):
            counts = counter(log_probs)
            if with_gradients:
                torch.autograd.grad(counts[:, 15].sum(), log_probs)
    return 3 * len(log_probs)


def main() -> None:
    counters = {}
    for name, build in {
        "neurosym_har": build_toolkit_counter,
        "KLay on ProbLog's SDDs": build_klay_counter,
    }.items():
        start_s = time.process_time()
        counters[name] = build()
        print(f"{name}: compiled in {time.process_time() - start_s:.2f} s")
    for batch_size in 1, 20, 256:
        log_probs = torch.randn(batch_size, WINDOW_COUNT, 2, 2).log_softmax(-1).requires_grad_()
        torch.testing.assert_close(
            *(counter(log_probs) for counter in counters.values()), rtol=1e-4, atol=1e-4
        )
        for with_gradients in False, True:
            workloads = {
                name: partial(_run_counter, counter, log_probs, with_gradients)
                for name, counter in counters.items()
            }
            mode = "with gradients" if with_gradients else "values"
            title = f"Counting over {WINDOW_COUNT} windows, batch {batch_size}, {mode}"
            print_throughput(title, measure_throughput(workloads), "sequences")


if __name__ == "__main__":
    main()
