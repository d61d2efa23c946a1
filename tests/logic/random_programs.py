"""Random programs with two reference implementations: enumeration and stock DeepProbLog."""

import itertools
import random
import warnings

import torch
from problog.logic import Term

from neurosym_har.logic import parse_program

LABELS = ["a0", "a1", "a2"]
BINARY_CONCEPTS = "nn(n, [X], Y, [yes, no]) :: c(X, Y).\nnn(m, [X], Y, [yes, no]) :: d(X, Y).\n"


class RandomProgram:
    """A seeded random program as text, and as data that `enumerate` evaluates over all possible worlds."""

    def __init__(self, seed, evidence=False):
        rng = random.Random(seed)
        self.sizes = [rng.choice([2, 2, 3, 5]), rng.choice([2, 3, 4]), 2]
        self.lines, self.choices, self.strata = [], [], []
        for i, size in enumerate(self.sizes[:2]):
            values = [f"v{j}" for j in range(size)]
            self.lines.append(f"nn(net{i}, [X], Y, [{', '.join(values)}]) :: c{i}(X, Y).")
            self.choices.append([f"c{i}(X, {value})" for value in values])
        self.lines += ["nn(net2, [X]) :: c2(X).", "0.3::f.", "0.25::g0; 0.5::g1.", "t(0.625)::h."]
        self.choices += [["c2(X)", None], ["f", None], ["g0", "g1", None], ["h", None], ["noise", None]]
        self.constants = [[0.3, 0.7], [0.25, 0.5, 0.25], [0.625, 0.375], [0.8, 0.2]]
        atoms = [atom for choice in self.choices[:-1] for atom in choice if atom]

        def sample_rule(head, *required):
            body = [(rng.random() < 0.7, atom) for atom in rng.sample(atoms, rng.randint(1, 3))]
            return head, [(True, atom) for atom in required] + body, not required and rng.random() < 0.3

        self.strata.append(
            [
                sample_rule("p(X)"),
                sample_rule("q(X)"),
                sample_rule("p(X)", "q(X)"),
                sample_rule("q(X)", "p(X)"),
            ]
        )
        atoms += ["p(X)", "q(X)"] * 2
        self.strata.append([sample_rule(f"activity(X, {label})") for label in LABELS * rng.randint(1, 2)])
        for head, body, is_disjunction in itertools.chain(*self.strata):
            goals = [atom if sign else f"\\+ {atom}" for sign, atom in body]
            self.lines.append(f"{head} :- {('; ' if is_disjunction else ', ').join(goals)}.")
        self.lines.append(f"0.8::activity(X, a0) :- {(cause := rng.choice(atoms))}.")
        self.strata[1].append(("activity(X, a0)", [(True, "noise"), (True, cause)], False))
        self.evidence = evidence
        self.text = "\n".join(
            self.lines + ["e :- f; g0.", "evidence(e, true).", "evidence(\\+ g1)."] * evidence
        )

    def enumerate(self, probabilities):
        """Return P(label) and P(label alone) for each label, then P(no label) and P(several labels)."""
        tables = [*probabilities, *(torch.tensor(c, dtype=torch.float64) for c in self.constants)]
        weights = torch.cartesian_prod(*tables).prod(1)
        rows, fits_evidence = [], []
        for world in map(set, itertools.product(*self.choices)):
            for rules in self.strata:
                for head, body, is_disjunction in rules * 3:
                    if (any if is_disjunction else all)((atom in world) == sign for sign, atom in body):
                        world.add(head)
            holds = [f"activity(X, {label})" in world for label in LABELS]
            rows.append([*holds, *(h and sum(holds) == 1 for h in holds), not any(holds), sum(holds) > 1])
            fits_evidence.append(not self.evidence or (bool({"f", "g0"} & world) and "g1" not in world))
        weights = weights * torch.tensor(fits_evidence)
        return weights @ torch.tensor(rows, dtype=torch.float64) / weights.sum()

    def solve_with_deepproblog(self, probabilities):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            from deepproblog.engines import ExactEngine
            from deepproblog.model import Model
            from deepproblog.network import Network
            from deepproblog.query import Query
        networks = [Network(lambda _, p=p: p, f"net{i}") for i, p in enumerate(probabilities)]
        model = Model(self.text.replace("t(0.625)", "0.625"), networks, load=False)
        model.set_engine(ExactEngine(model))
        results = model.solve([Query(Term("activity", Term("x"), Term(label))) for label in LABELS])
        return torch.stack(
            [torch.as_tensor(*result.result.values(), dtype=torch.float64) for result in results]
        )


def sample_logits(sizes, seed):
    generator = torch.Generator().manual_seed(seed)
    return [torch.randn(n, dtype=torch.float64, generator=generator).mul(2).requires_grad_() for n in sizes]


def to_log_probs(logits):
    return torch.cat([part.log_softmax(-1) for part in logits], -1)


def evaluate_activities(text, *probabilities, includes=None, dtype=torch.float64):
    circuit = parse_program(text, includes=includes).activity_circuit()
    return circuit(torch.tensor(probabilities, dtype=dtype).log()).exp().tolist()


def assert_same_values_and_gradients(actual, expected, inputs):
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-9)
    output_weights = torch.linspace(0.5, 2, len(actual), dtype=torch.float64)
    graph_link = 0 * sum(part.sum() for part in inputs)
    gradients = [
        torch.autograd.grad(v @ output_weights + graph_link, inputs, retain_graph=True)
        for v in (actual, expected)
    ]
    torch.testing.assert_close(*gradients, rtol=0, atol=1e-9)
