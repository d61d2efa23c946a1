"""Evaluation of programs by stock DeepProbLog, as an alternative to the compiled circuits."""

import io
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import redirect_stdout
from typing import Any

import numpy as np
import torch
from problog.logic import And, Clause, Not, Or, Term, Var
from problog.program import SimpleProgram
from torch import Tensor, nn

from neurosym_har.errors import InputError
from neurosym_har.logic.annotations import get_annotation_clauses
from neurosym_har.logic.circuit import LearnableModule, LearnableProbabilities
from neurosym_har.logic.clauses import create_engine
from neurosym_har.logic.declarations import evaluate_probability
from neurosym_har.logic.event_counts import COUNT_FUNCTOR, EventCount, get_count_predicates
from neurosym_har.logic.grounding import EVIDENCE_SIGNATURES, SYMBOLIC_WINDOW
from neurosym_har.logic.program import Program
from neurosym_har.logic.query_parser import ParsedQuery
from neurosym_har.logic.sandbox import translate_problog_errors
from neurosym_har.logic.source import iter_calls
from neurosym_har.logic.window_data import Solution, Solver, WindowData, WindowRows

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "ApproximateEngine")
    from deepproblog.engines import ExactEngine
    from deepproblog.model import Model
    from deepproblog.network import Network
    from deepproblog.query import Query
    from deepproblog.semiring.graph_semiring import GraphSemiring
    from deepproblog.solver import Solver as DeepProbLogSolver

_ENGINE_FIX = "Use the default engine, which is exact here."


def to_deepproblog(program: Program, networks: Mapping[str, nn.Module], cache: bool = False) -> Model:
    """Convert a program, with its learned probabilities, to a DeepProbLog model.

    Args:
        program: The program to convert.
        networks: A module for each declared network name, which maps a batch of inputs to probabilities of
            shape (batch, values), or (batch, 1) for `nn/2`.
        cache: Whether DeepProbLog caches its circuits. That is much faster, but it then treats two
            placeholders for one tensor as independent.

    Returns:
        A `deepproblog.Model` that is ready to solve queries.

    Raises:
        RuleError: If a network is missing, or DeepProbLog would evaluate a statement incorrectly.
    """
    program.check_networks(networks)
    store = program.clause_store
    wrappers = [Network(module, name, batching=True) for name, module in networks.items()]
    clauses = store.add_generated_clauses([statement.term for statement in store.statements])
    return _build_model(program, clauses, wrappers, cache=cache)


class DeepProbLogCircuit(LearnableModule):
    """A drop-in replacement for `program.activity_circuit()` that runs one DeepProbLog query per output.

    With `labels`, it replaces `program.compile_label_circuit(labels)`.
    """

    def __init__(self, program: Program, labels: Sequence[str] | None = None) -> None:
        super().__init__()
        self.probabilities = LearnableProbabilities(program.learnable_choices)
        goals = {
            label: Or.from_list([*(Term("activity", Var("X"), term) for term in terms), Term("fail")])
            for label, terms in program.label_terms.items()
        }
        competitors = {} if labels is None else program.find_competing_labels(labels)
        bodies = [
            And.from_list([goals[label], *(Not("\\+", goals[other]) for other in competitors.get(label, ()))])
            for label in (goals if labels is None else labels)
        ]
        clauses = [Clause(Term(f"_output_{i}", Var("X")), body) for i, body in enumerate(bodies)]
        self._goals = [clause.head(SYMBOLIC_WINDOW) for clause in clauses]
        self._lookup = _LookupModel(program, clauses, cache=True)

    def forward(self, log_probs: Tensor, targets: Tensor | None = None) -> Tensor:
        """Map (batch, columns) to (batch, outputs); with output indices `targets`, to (batch,)."""
        # DeepProbLog negates by subtracting from 1, which in float32 rounds 1e-9 to 0.
        probabilities = log_probs.cpu().double().exp()
        self._lookup.rows = {Term(f"w{row}"): values for row, values in enumerate(probabilities)}
        self._lookup.model.parameters = [p for _, p in self.probabilities.compute_named_values(probabilities)]
        row_goals = [self._goals] * len(log_probs) if targets is None else [[self._goals[i]] for i in targets]
        results = [
            sum(self._lookup.solve(goal, {SYMBOLIC_WINDOW: window}).values())
            for window, goals in zip(self._lookup.rows, row_goals, strict=True)
            for goal in goals
        ]
        tensors = [torch.as_tensor(result, dtype=torch.float64) for result in results]
        values = torch.stack(tensors) if tensors else probabilities.new_empty(0)
        log_values = values.clamp(min=1e-300).log().masked_fill(values <= 0, -math.inf).to(log_probs)
        return log_values.view(len(log_probs), len(self._goals)) if targets is None else log_values


def make_deepproblog_solver(query: ParsedQuery, data: WindowData) -> Solver:
    """Make a solver that answers `query` through DeepProbLog, for one window combination per call."""
    program, variables, condition = query.program, query.variables, query.condition or Term("true")
    bodies = {"_goal": query.goal, "_joint": And(query.goal, condition), "_condition": condition}
    clauses = [Clause(Term(name, *variables), body) for name, body in bodies.items()]
    all_bodies = [*bodies.values(), *(statement.body for statement in program.source.statements)]
    # One cached circuit is valid for every window only if the query reads only that window's networks.
    is_cacheable = len(query.window_variables) == 1 and not query.window_names and not query.rule_window_names
    source = program.source
    data_readers = {"next_window/2", *get_count_predicates(source), *get_annotation_clauses(source)}
    is_cacheable &= all(
        call.signature not in data_readers for body in all_bodies for call in iter_calls(body)
    )
    lookup = _LookupModel(program, clauses, cache=is_cacheable)
    probabilities = torch.from_numpy(np.exp(data.log_probs, dtype=np.float64))
    lookup.rows = {Term(f"w{name}"): row for name, row in zip(data.ids, probabilities, strict=True)}

    def solve_for_windows(windows: list[Term], window_rows: WindowRows) -> list[Solution]:
        lookup.model.solver.engine.window_rows = window_rows
        substitution = {SYMBOLIC_WINDOW: windows[0]} if is_cacheable else {}
        placeholders = {window: placeholder for placeholder, window in substitution.items()}

        def solve_atom(name: str, args: Sequence[Term]) -> dict[Term, Any]:
            return lookup.solve(Term(name, *args).apply_term(placeholders), substitution)

        binding, solutions = dict(zip(query.window_variables, windows, strict=True)), []
        for atom, probability in solve_atom("_goal", [binding.get(v, v) for v in variables]).items():
            if atom.is_ground():
                if query.condition:  # DeepProbLog ignores evidence, so divide the results of two queries.
                    joint = float(sum(solve_atom("_joint", atom.args).values()))
                    marginal = float(sum(solve_atom("_condition", atom.args).values()))
                    probability = joint / marginal if marginal > 0 else math.nan
                solutions.append((atom.args, np.array([float(probability)])))
        return solutions

    return solve_for_windows


class _SandboxedExactEngine(ExactEngine):
    """DeepProbLog's exact engine with a new sandbox per query, so that an error affects no later query."""

    def __init__(self, model: Model, program: Program) -> None:
        super().__init__(model)
        self.source, self.engine = program.source, create_engine(program.source)
        self.window_rows: WindowRows | None = None

    def ground(self, query: Query, **options: Any) -> Any:
        rows = self.window_rows
        self.engine = create_engine(self.source, *rows.lookups if rows else ())
        formula = super().ground(query, **options)
        weights = [weight for weight in formula.get_weights().values() if isinstance(weight, Term)]
        if len({EventCount.from_term(weight) for weight in weights if weight.functor == COUNT_FUNCTOR}) > 1:
            reason = "The goal has several counts of events, which stock DeepProbLog treats as independent."
            raise InputError(f"{reason} {_ENGINE_FIX}")
        return formula


class _ExtendedSemiring(GraphSemiring):
    """DeepProbLog's semiring, extended to arithmetic weights, event counts and differentiable `t(p)`."""

    def value(self, weight: Any, key: Any = None) -> Any:
        if not isinstance(weight, Term) or weight.functor == "nn":
            return super().value(weight, key)
        if weight.functor == COUNT_FUNCTOR:
            counts = self.model.solver.engine.window_rows.get_count_distribution(EventCount.from_term(weight))
            return float(counts.get((int(weight.args[-3]),), [0])[0])
        if weight.functor == "t":
            return self.model.parameters[int(weight.args[0])]
        return evaluate_probability(weight)


class _LookupModel:
    """A DeepProbLog model whose networks return precomputed probabilities from `rows[window]`."""

    def __init__(self, program: Program, query_clauses: list[Clause], cache: bool) -> None:
        self.source, self.rows, store = program.source, dict[Term, Tensor](), program.clause_store
        networks, terms = [], {statement: statement.term for statement in store.statements}
        for i, concept in enumerate(store.concepts):
            offset, statement = program.column_offsets[concept.name], concept.statement
            # Each concept gets its own network, because two concepts that share one have separate columns.
            networks.append(Network(self._make_column_reader(offset, len(concept.values)), f"concept{i}"))
            weight = statement.heads[0].probability
            head = statement.heads[0].with_probability(weight(Term(f"concept{i}"), *weight.args[1:]))
            terms[statement] = Clause(head, statement.body) if statement.body else head
        clauses = [*store.add_generated_clauses([*terms.values()]), *query_clauses]
        self.model = _build_model(program, clauses, networks, cache=cache, semiring=_ExtendedSemiring)

    def solve(self, goal: Term, substitution: dict[Term, Term]) -> dict[Term, Any]:
        with translate_problog_errors(self.source), warnings.catch_warnings():
            # DeepProbLog converts tensors to floats only for comparisons, so no gradient is lost.
            warnings.filterwarnings("ignore", "Converting a tensor with requires_grad")
            return self.model.solve([Query(goal, substitution)])[0].result

    def _make_column_reader(self, offset: int, column_count: int) -> Callable[[Term], Tensor]:
        return lambda window: self.rows[window][offset : offset + column_count]


def _build_model(program: Program, clauses: list[Term], networks: list[Network], **options: Any) -> Model:
    _check_deepproblog_support(program)
    model = Model("", networks, load=False)
    # `clauses` includes the consulted files: DeepProbLog misreads a network that a consulted file declares.
    model.program = SimpleProgram()
    model.program.add_clause(clauses)
    model._extract_parameters()
    model.parameters = list(program.parameters.values())
    with translate_problog_errors(program.source), redirect_stdout(io.StringIO()):  # It prints a notice.
        # `set_engine` would replace the program's own `add/3` or `max/2` by DeepProbLog's tensor predicates.
        model.solver = DeepProbLogSolver(model, _SandboxedExactEngine(model, program), **options)
    return model


def _check_deepproblog_support(program: Program) -> None:
    """Reject the statements that stock DeepProbLog evaluates incorrectly."""
    for statement in program.source.statements:
        weights = {head.probability.signature for head in statement.heads if head.probability is not None}
        if any(head.signature in EVIDENCE_SIGNATURES for head in statement.heads):
            defect = "ignores evidence"
        elif statement.body and "nn/4" in weights:
            defect = "gives every value the network's first output when nn/4 has a body"
        elif statement.body and len(statement.heads) > 1 and any(w.startswith("t/") for w in weights):
            defect = "reads the wrong parameter when several heads with t(p) share a body"
        else:
            continue
        raise statement.make_error(f"stock DeepProbLog {defect}. {_ENGINE_FIX}")
