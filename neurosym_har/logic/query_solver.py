"""Query solving: a goal is grounded once for a symbolic window, then evaluated on all windows as a batch."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from problog.logic import Term
from pysdd.sdd import SddNode

from neurosym_har.errors import InputError, format_suggestion
from neurosym_har.logic.annotations import get_annotation_clauses
from neurosym_har.logic.diagram import Diagram
from neurosym_har.logic.grounding import Grounding
from neurosym_har.logic.program import Program
from neurosym_har.logic.query_parser import ParsedQuery, parse_query
from neurosym_har.logic.source import format_unquoted, iter_calls
from neurosym_har.logic.window_data import (
    IMPOSSIBLE_CONDITION_MESSAGE,
    Solution,
    Solver,
    WindowData,
    WindowRows,
)

ENGINES = ("circuit", "deepproblog")
MAX_WINDOW_COMBINATIONS = 1_000_000


@dataclass(frozen=True)
class Answers:
    """The answers to a query. Every array has one element per answer.

    Attributes:
        variables: The names of the bound variables, in query order.
        rows: For each variable that is bound to windows, their rows in the data.
        terms: For each other variable, its values as text.
        probabilities: The probability of each answer.
    """

    variables: tuple[str, ...]
    rows: dict[str, np.ndarray]
    terms: dict[str, np.ndarray]
    probabilities: np.ndarray

    def __len__(self) -> int:
        return len(self.probabilities)


class _AnswerBatch(NamedTuple):
    """One binding of the variables, with its probability per batch element; NaN marks no answer."""

    window_rows: WindowRows
    values: tuple[Term, ...]
    probabilities: np.ndarray


def solve_query(program: Program, goal_text: str, data: WindowData, engine: str = "circuit") -> Answers:
    """Answer `Goal` or `Goal given Condition`, with each window variable ranging over all windows.

    A binding whose condition has probability 0 has no answer. Nor has a window of probability 0 in a goal
    that reads annotations, since those select windows. The engine `deepproblog` gives the same answers, one
    window at a time.
    """
    if engine not in ENGINES:
        raise InputError(f"There is no engine {engine}. {format_suggestion(engine, ENGINES)}")
    query = parse_query(program, goal_text)
    _check_annotation_calls(query, data)
    batches = list(_iter_answer_batches(query, data, engine))
    if batches and all(np.isnan(batch.probabilities).all() for batch in batches):
        raise InputError(IMPOSSIBLE_CONDITION_MESSAGE)
    if query.window_variables and any(batch.window_rows.uses_annotations for batch in batches):
        for batch in batches:
            batch.probabilities[batch.probabilities == 0] = np.nan
    return _merge_batches(query, batches)


def _check_annotation_calls(query: ParsedQuery, data: WindowData) -> None:
    signatures = get_annotation_clauses(query.program.source)
    for call in *iter_calls(query.goal), *iter_calls(query.condition):
        if call.signature in signatures:
            data.annotations.check_call(call)


def _iter_answer_batches(query: ParsedQuery, data: WindowData, engine: str) -> Iterator[_AnswerBatch]:
    """Solve all window combinations as one batch, then individually those in which two windows coincide."""
    named_rows = data.get_named_rows(query.window_names, query.rule_window_names)
    variables = query.window_variables
    batch_size = len(data.ids) ** len(variables)
    if len(variables) > 1 and batch_size > MAX_WINDOW_COMBINATIONS:
        raise InputError(
            f"In the goal: {' and '.join(map(str, variables))} make {batch_size} combinations of windows, "
            f"over the limit of {MAX_WINDOW_COMBINATIONS}. Name one, as in w0, or link them with next_window."
        )
    combinations = np.indices([len(data.ids)] * len(variables)).reshape(len(variables), batch_size)
    is_unbatched = np.ones(batch_size, bool)
    solve: Solver = partial(_solve_with_circuit, query)
    if engine == "deepproblog":
        from neurosym_har.logic.deepproblog_engine import make_deepproblog_solver

        solve = make_deepproblog_solver(query, data)
    elif variables and batch_size:
        windows = [Term(str(variable)) for variable in variables]
        window_rows = WindowRows(data, named_rows, dict(zip(windows, combinations, strict=True)))
        solutions = solve(windows, window_rows)
        is_unbatched = window_rows.find_aliased_elements()
        for values, probabilities in solutions:
            probabilities[is_unbatched] = np.nan
            yield _AnswerBatch(window_rows, values, probabilities)
    for rows in combinations.T[is_unbatched]:
        windows = [Term(f"w{data.ids[row]}") for row in rows]
        window_rows = WindowRows(data, named_rows | dict(zip(windows, rows, strict=True)), {})
        yield from (_AnswerBatch(window_rows, *solution) for solution in solve(windows, window_rows))


def _solve_with_circuit(query: ParsedQuery, windows: list[Term], window_rows: WindowRows) -> list[Solution]:
    """Solve `query` with its window variables bound to `windows`."""
    window_binding = dict(zip(query.window_variables, windows, strict=True))
    free_variables = [variable for variable in query.variables if variable not in window_binding]
    grounding = Grounding(query.program.clause_store, *window_rows.lookups)
    keys = grounding.ground_bindings(query.goal.apply_term(window_binding), free_variables)
    if not keys and not free_variables:
        keys = {(): None}
    bindings = [window_binding | dict(zip(free_variables, values, strict=True)) for values in keys]
    condition = query.condition or Term("true")
    condition_keys = [grounding.ground_condition(condition.apply_term(binding)) for binding in bindings]
    diagram = Diagram(grounding)
    nodes = [diagram.compile_node(key) for key in keys.values()]
    indices = [i for i, node in enumerate(nodes) if not (free_variables and node.is_false())]
    conditions = [diagram.compile_node(condition_keys[i]) for i in indices]
    nodes = [nodes[i] for i in indices]
    probabilities = window_rows.compute_probabilities(query.program, diagram, nodes, conditions)
    values = [tuple(bindings[i][variable] for variable in query.variables) for i in indices]
    return list(zip(values, probabilities, strict=True))


def _merge_batches(query: ParsedQuery, batches: list[_AnswerBatch]) -> Answers:
    """Concatenate the batches, ordered by first occurrence of the non-window values and then by row."""
    names, window_indices = {}, []
    for i, variable in enumerate(query.variables):
        if not batches or any(not batch.values[i].is_var() for batch in batches):
            names[i] = str(variable)
            is_window = batches and all(batch.values[i] in batch.window_rows for batch in batches)
            if is_window or variable in query.window_variables:
                window_indices.append(i)
    term_indices = [i for i in names if i not in window_indices]
    groups = defaultdict(list)
    for window_rows, values, probabilities in batches:
        rows = np.array([window_rows.get_rows(values[i]) for i in window_indices], int)
        rows = rows.reshape(len(window_indices), len(probabilities))
        if not (is_valid := ~np.isnan(probabilities) & (rows >= 0).all(axis=0)).all():
            rows, probabilities = rows[:, is_valid], probabilities[is_valid]
        groups[tuple(format_unquoted(values[i]) for i in term_indices)].append((rows, probabilities))
    all_rows, all_probabilities = [np.empty((len(window_indices), 0), int)], [np.empty(0)]
    for group in groups.values():
        rows, probabilities = (np.concatenate(arrays, axis=-1) for arrays in zip(*group, strict=True))
        order = np.lexsort(rows[::-1]) if len(group) > 1 and window_indices else slice(None)
        all_rows.append(rows[:, order])
        all_probabilities.append(probabilities[order])
    sizes = [len(probabilities) for probabilities in all_probabilities[1:]]
    keys = np.array([*groups], object).reshape(len(groups), len(term_indices))
    terms = {names[i]: column.repeat(sizes) for i, column in zip(term_indices, keys.T, strict=True)}
    windows = dict(zip((names[i] for i in window_indices), np.concatenate(all_rows, axis=1), strict=True))
    return Answers(tuple(names.values()), windows, terms, np.concatenate(all_probabilities))


class GroundedQuery:
    """The answers to a query as nodes of one grounding.

    Args:
        query: The query to ground.
        data: The data of the named windows. Without it, windows are symbolic and have no probabilities.
        windows: The name of the window in `data` to bind each window variable to.
    """

    def __init__(
        self, query: ParsedQuery, data: WindowData | None = None, windows: Mapping[str, str] | None = None
    ) -> None:
        self.program, self.data, windows = query.program, data, windows or {}
        binding = {v: Term(windows.get(str(v), str(v))) for v in query.window_variables}
        if data:
            _check_annotation_calls(query, data)
        names = {*query.window_names, *windows.values()}
        rows = WindowRows(data, data.get_named_rows(names, query.rule_window_names), {}) if data else None
        lookups = rows.lookups if rows else (_get_symbolic_successor, None, None)
        self.window_rows, self.grounding = rows, Grounding(self.program.clause_store, *lookups)
        self.goal = query.goal.apply_term(binding)
        condition = query.condition and query.condition.apply_term(binding)
        self.answer_keys = self.grounding.ground_goal(self.goal) or {self.goal: None}
        self._condition_key = self.grounding.ground_condition(condition) if condition else 0

    @cached_property
    def diagram(self) -> Diagram:
        """The SDDs of the grounding. Read it only after grounding all goals."""
        return Diagram(self.grounding)

    def compute_probabilities(self, nodes: Sequence[SddNode]) -> list[float]:
        """Return the probability of each node, given the query's condition and the program's evidence."""
        assert self.window_rows is not None
        conditions = [self.diagram.compile_node(self._condition_key)] * len(nodes)
        probabilities = self.window_rows.compute_probabilities(self.program, self.diagram, nodes, conditions)
        if np.isnan(probabilities).any():
            raise InputError(IMPOSSIBLE_CONDITION_MESSAGE)
        return probabilities[:, 0].tolist()


def _get_symbolic_successor(window: Term) -> tuple[Term, bool]:
    origin, _, offset = str(window).partition("+")
    return Term(f"{origin}+{int(offset or 0) + 1}"), True
