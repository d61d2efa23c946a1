"""Training and prediction throughput, against stock DeepProbLog, KLay and a hand-written formula.

All run the paper's program with six 16-8-8-2 networks, Adam and the same batch size, from the same
initial weights. The features are random, since speed does not depend on them.
"""

import itertools
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import klay
import torch
from deepproblog.engines import ExactEngine
from deepproblog.model import Model as StockModel
from deepproblog.network import Network as StockNetwork
from deepproblog.query import Query
from problog.logic import Constant, Term
from pysdd.sdd import SddManager
from torch import Tensor, nn
from torch.nn.functional import nll_loss

import neurosym_har as nh
from benchmarks.harness import SHARED_DATA, measure_throughput, print_throughput
from neurosym_har.model.heads import Heads
from neurosym_har.support.settings import Settings
from neurosym_har.training.fitting import fit_heads
from neurosym_har.training.objective import RuleLoss

FEATURE_COUNT, WINDOW_COUNT = 16, 51_200
PROGRAM = nh.load_program("deepprobhar")
# For each activity, {concept index: whether its rule requires `yes`} for the concepts in its rule.
RULE_CONDITIONS = [
    {
        index: fixed[concept.name] == "yes"
        for index, concept in enumerate(PROGRAM.concepts)
        if concept.name in fixed
    }
    for fixed in PROGRAM.fixed_values().values()
]
Forward = Callable[[Tensor], Tensor]


def create_heads() -> Heads:
    return Heads(FEATURE_COUNT, [2] * len(PROGRAM.concepts))


def create_separate_networks() -> nn.ModuleList:
    networks = nn.ModuleList()
    for index in range(len(PROGRAM.concepts)):
        layers: list[nn.Module] = []
        for weight, bias in create_heads().get_layers():
            linear = nn.Linear(weight.shape[2], weight.shape[1])
            linear.load_state_dict({"weight": weight[index], "bias": bias[index, :, 0]})
            layers += [linear, nn.ReLU()]
        networks.append(nn.Sequential(*layers[:-1]))
    return networks


def build_klay_model(stacked: bool = False) -> tuple[Forward, list[Tensor]]:
    """Build a KLay circuit over six separate networks (its usual form), or over the stacked `Heads`."""
    manager, circuit = SddManager(len(PROGRAM.concepts)), klay.Circuit()
    networks = create_heads() if stacked else create_separate_networks()
    for conditions in RULE_CONDITIONS:
        node = manager.true()
        for index, is_yes in conditions.items():
            node &= manager.literal(index + 1 if is_yes else -index - 1)
        circuit.add_sdd(node)
    circuit.remove_unused_nodes()
    evaluate = circuit.to_torch_module(semiring="log")

    def forward(features: Tensor) -> Tensor:
        if stacked:
            log_probs = networks(features).unflatten(1, (-1, 2))
        else:
            log_probs = torch.stack([network(features) for network in networks], dim=1).log_softmax(2)
        return evaluate(log_probs[..., 0], log_probs[..., 1])

    return forward, list(networks.parameters())


def build_formula_model() -> tuple[Forward, list[Tensor]]:
    """Evaluate stacked networks with the batch axis last (the faster layout), then one matrix product."""
    parameters = list(create_heads().parameters())
    w1, b1, w2, b2, w3, b3 = parameters
    rules = torch.zeros(2 * len(PROGRAM.concepts), len(RULE_CONDITIONS))
    for activity, conditions in enumerate(RULE_CONDITIONS):
        for index, is_yes in conditions.items():
            rules[2 * index + (not is_yes), activity] = 1

    def forward(features: Tensor) -> Tensor:
        activations = torch.baddbmm(b1, w1, features.T.expand(len(w1), -1, -1)).relu_()
        activations = torch.baddbmm(b3, w3, torch.baddbmm(b2, w2, activations).relu_())
        return activations.log_softmax(1).flatten(0, 1).T @ rules

    return forward, parameters


def make_torch_workload(
    forward: Forward, parameters: list[Tensor], x: Tensor, y: Tensor, batch_size: int
) -> Callable[[], int]:
    optimiser = torch.optim.Adam(parameters, 1e-3, fused=True)

    def run_epoch() -> int:
        order = torch.randperm(len(x))
        for features, labels in zip(x[order].split(batch_size), y[order].split(batch_size), strict=True):
            optimiser.zero_grad()
            nll_loss(forward(features), labels).backward()
            optimiser.step()
        return len(x)

    return run_epoch


def make_deepproblog_workload(x: Tensor, y: Tensor, batch_size: int) -> Callable[[], int]:
    """The steps of `deepproblog.train`, with its compilation cache and batched networks."""
    networks = []
    for concept, module in zip(PROGRAM.concepts, create_separate_networks(), strict=True):
        networks.append(StockNetwork(nn.Sequential(module, nn.Softmax(-1)), concept.network, batching=True))
        networks[-1].optimizer = torch.optim.Adam(module.parameters(), 1e-3)
    model = StockModel(PROGRAM.text, networks, load=False)
    model.set_engine(ExactEngine(model), cache=True)
    model.add_tensor_source("window", {(index,): row for index, row in enumerate(x)})
    queries = [
        Query(
            Term("activity", Term("a"), Term(PROGRAM.activities[label])),
            {Term("a"): Term("tensor", Term("window", Constant(index)))},
        )
        for index, label in enumerate(y.tolist())
    ]

    def run_epoch() -> int:
        for start in range(0, len(queries), batch_size):
            batch = queries[start : start + batch_size]
            model.optimizer.zero_grad()
            for result, query in zip(model.solve(batch), batch, strict=True):
                model.solver.semiring.cross_entropy(result, 1.0, 1 / len(batch), query.substitute().query)
            model.optimizer.step()
        return len(queries)

    model.train()
    return run_epoch


def make_toolkit_workload(x: Tensor, y: Tensor, batch_size: int) -> Callable[[], int]:
    heads, loss = create_heads(), RuleLoss(PROGRAM, list(PROGRAM.activities))
    settings = Settings(epochs=1, batch_size=batch_size, learning_rate=1e-3)
    return lambda: len(x) * fit_heads(heads, x, y, loss, settings)


def make_prediction_workload(forward: Forward, x: Tensor) -> Callable[[], int]:
    return torch.no_grad()(
        lambda: sum(len(forward(batch)) for batch in itertools.chain(*[x.split(4096)] * 5))
    )


def time_train_command() -> None:
    """Compare the wall time of `train` on the real latents with that of importing torch."""
    with tempfile.TemporaryDirectory() as directory:
        train = [
            "train",
            SHARED_DATA / "latents",
            "--rules",
            "presence",
            "-o",
            Path(directory) / "model.nhar",
        ]
        commands = {"import torch": ["-c", "import torch"], "train": ["-m", "neurosym_har", *train]}
        best_s = dict.fromkeys(commands, float("inf"))
        for name in list(commands) * 5:
            start_s = time.perf_counter()
            subprocess.run([sys.executable, *commands[name]], check=True, capture_output=True)
            best_s[name] = min(best_s[name], time.perf_counter() - start_s)
    print(
        f"\ntrain on the real latents: {best_s['train']:.2f} s, which is "
        f"{best_s['train'] / best_s['import torch']:.2f} times import torch ({best_s['import torch']:.2f} s)"
    )


def main() -> None:
    torch.manual_seed(0)
    x, y = torch.randn(WINDOW_COUNT, FEATURE_COUNT), torch.randint(len(RULE_CONDITIONS), (WINDOW_COUNT,))
    heads, circuit = create_heads(), PROGRAM.activity_circuit()
    forwards = {
        "neurosym_har": lambda batch: circuit(heads(batch)),
        "KLay": build_klay_model()[0],
        "KLay on our stacked networks": build_klay_model(stacked=True)[0],
        "by hand": build_formula_model()[0],
    }
    for forward in forwards.values():
        torch.testing.assert_close(forward(x[:99]), forwards["by hand"](x[:99]), atol=1e-4, rtol=0)
    for batch_size in 20, 256:
        window_count = 200 * batch_size
        workloads = {
            "neurosym_har": make_toolkit_workload(x[:window_count], y[:window_count], batch_size),
            "stock DeepProbLog": make_deepproblog_workload(
                x[: max(batch_size, 200)], y[: max(batch_size, 200)], batch_size
            ),
            "KLay": make_torch_workload(*build_klay_model(), x[:window_count], y[:window_count], batch_size),
            "KLay on our stacked networks": make_torch_workload(
                *build_klay_model(True), x[:window_count], y[:window_count], batch_size
            ),
            "by hand": make_torch_workload(
                *build_formula_model(), x[:window_count], y[:window_count], batch_size
            ),
        }
        print_throughput(f"Training, batch {batch_size}", measure_throughput(workloads))
    print_throughput(
        "Prediction, batch 4096",
        measure_throughput(
            {name: make_prediction_workload(forward, x) for name, forward in forwards.items()}
        ),
    )
    if SHARED_DATA.is_dir():
        time_train_command()
