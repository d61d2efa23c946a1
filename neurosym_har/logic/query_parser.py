"""Parsing of a query, and its validation against a program before any data is read."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

from problog.logic import And, Not, Or, Term, Var, is_list, term2list

from neurosym_har.errors import InputError, format_suggestion
from neurosym_har.logic.annotations import get_annotation_clauses
from neurosym_har.logic.event_counts import get_count_predicates
from neurosym_har.logic.program import Program
from neurosym_har.logic.sandbox import describe_unknown_predicate
from neurosym_har.logic.source import (
    RuleError,
    Statement,
    iter_calls,
    iter_subterms,
    load_time_library,
    parse_statements,
)
from neurosym_har.logic.states import NON_ACTIVITY_STATES, get_state_predicates

MAX_GOAL_CHARACTERS = 10_000
WINDOW_NAME_PATTERN = re.compile(r"w\d+")
# Group 1 matches the keyword `given` outside quotes.
_GIVEN_PATTERN = re.compile(r"'[^']*'|(?<=[\s)])(given)(?=[\s\\(]\s*\S)")

# A predicate's signature and the index of one of its arguments, such as ("activity/2", 0).
ArgumentPosition = tuple[str, int]


@dataclass(frozen=True)
class ParsedQuery:
    """A validated query, `goal` or `goal given condition`.

    Attributes:
        program: The queried program, including the time library if the query needs it.
        goal: The term whose probability is computed.
        condition: The term after `given`, or None.
        variables: The variables that each answer binds.
        window_variables: Those of `variables` that range over all windows.
        window_names: The windows that the query names, such as `w12`.
        rule_window_names: The windows that the rules name.
    """

    program: Program
    goal: Term
    condition: Term | None
    variables: list[Var]
    window_variables: list[Var]
    window_names: set[str]
    rule_window_names: set[str]


def parse_query(program: Program, text: str) -> ParsedQuery:
    """Parse `Goal` or `Goal given Condition`, and validate its predicates and arguments."""
    goal, condition = parse_goal(text)
    conjunction = And(goal, condition) if condition else goal
    if not all(map(program.defines, iter_calls(conjunction))):
        program = add_time_library(program)
    statements, positions = program.source.statements, find_window_positions(program)
    for call in iter_calls(conjunction):
        _check_call(program, call, positions)
    # The output of next_window/2 is determined by its input, so it does not range over the windows.
    successors = set(_iter_arguments(conjunction, _propagate_positions([("next_window/2", 1)], statements)))
    windows = [
        arg for arg in _iter_arguments(conjunction, positions) if arg.is_var() and arg not in successors
    ]
    if any(str(variable) == "_" for variable in windows):
        raise InputError("In the goal: a window argument is _. Name it X, to get an answer for each window.")
    windows = list(dict.fromkeys(windows))
    bindable = {*windows, *_find_bindable_variables(goal)}
    outputs = [variable for variable in goal.variables() if variable in bindable and str(variable)[0] != "_"]
    variables = list(dict.fromkeys(outputs + windows))
    rule_windows = _find_window_names(term for s in statements for term in (*s.heads, s.body))
    goal_windows = _find_window_names([conjunction])
    return ParsedQuery(program, goal, condition, variables, windows, goal_windows, rule_windows)


def parse_goal(text: str) -> tuple[Term, Term | None]:
    """Parse query text into the goal and the condition after `given`, if any."""
    if not isinstance(text, str):
        raise InputError(f"goal must be a string such as 'activity(X, run)'; got {type(text).__name__}.")
    if len(text) > MAX_GOAL_CHARACTERS:
        raise InputError(f"The goal is over the limit of {MAX_GOAL_CHARACTERS} characters. Make it a rule.")
    text = text.strip().removeprefix("?-").removesuffix(".")
    if keyword := next((match for match in _GIVEN_PATTERN.finditer(text) if match[1]), None):
        return _parse_body(text[: keyword.start()]), _parse_body(text[keyword.end() :])
    return _parse_body(text), None


def find_window_positions(program: Program) -> set[ArgumentPosition]:
    """Return the predicate arguments that denote a window."""
    positions = [
        (head.signature, i)
        for head in (concept.statement.heads[0] for concept in program.concepts)
        for i, argument in enumerate(head.args)
        if argument.is_var() and argument in head.probability.args[1].variables()
    ]
    positions += [(f"{name}/1", 0) for name in get_state_predicates(program.source)]
    positions += [(signature, 0) for signature in get_annotation_clauses(program.source)]
    positions += [("times/3", 2)] if "times/3" in get_count_predicates(program.source) else []
    positions += [("activity/2", 0), ("next_window/2", 0), ("next_window/2", 1)]
    return _propagate_positions(positions, program.source.statements)


def find_argument_values(program: Program, position: ArgumentPosition) -> list[str]:
    """Return the possible values of an argument as written in the rules; empty if not statically known."""
    if _is_label_position(program, position):
        labels = [head.args[1] for head, _ in program.source.find_heads("activity/2")]
        names = map(str, labels) if all(label.is_ground() for label in labels) else program.activities
        return [*dict.fromkeys([*names, *NON_ACTIVITY_STATES])]
    values, (signature, index) = [], position
    for head, _ in program.source.find_heads(signature):
        argument, weight = head.args[index], head.probability
        if weight is not None and weight.signature == "nn/4" and argument == weight.args[2]:
            values += term2list(weight.args[3], deep=False)
        elif argument.is_ground() and not argument.arity and not argument.is_constant():
            values.append(argument)
        else:
            return []
    return [*dict.fromkeys(map(str, values))]


@lru_cache(maxsize=4)
def add_time_library(program: Program) -> Program:
    """Return a copy of `program` with the time library's predicates that it does not define itself."""
    source, library, signatures = program.source, load_time_library(), program.source.signatures
    additions = [s for s in library.statements if s.heads and s.heads[0].signature not in signatures]
    includes = library.includes | source.includes
    source = replace(source, statements=source.statements + additions, includes=includes)
    return Program(source, program.states).with_parameters(program.parameters)


def _parse_body(text: str) -> Term:
    fix = "Write one like activity(X, run), or activity(w0, A) given \\+ activity(w0, sit)."
    try:
        statements = parse_statements(f":- {' '.join(text.splitlines())}\n.", "the goal")
    except RuleError as error:
        cause = error.reason.partition(". ")[0] if "full stop" not in error.reason else "it is incomplete"
        raise InputError(f"In the goal: {cause}. {fix}") from None
    body = statements[0].body if len(statements) == 1 else None
    if body is None or body.is_var() or any(term.probability is not None for term in iter_subterms(body)):
        raise InputError(f"In the goal: {text.strip() or 'an empty string'} is not one goal. {fix}")
    return body


def _propagate_positions(seeds: list[ArgumentPosition], rules: list[Statement]) -> set[ArgumentPosition]:
    """Return `seeds` and, transitively, each head argument whose variable is passed to one of them."""
    callers = defaultdict[ArgumentPosition, list[ArgumentPosition]](list)
    for statement in rules:
        head_positions = defaultdict(list)
        for head in statement.heads:
            for i, argument in enumerate(head.args):
                if argument.is_var() and argument.name != "_":
                    head_positions[argument.name].append((head.signature, i))
        for call in iter_calls(statement.body):
            for i, argument in enumerate(call.args):
                callers[call.signature, i] += head_positions[argument.name] if argument.is_var() else []
    positions, stack = set(), list(seeds)
    while stack:
        if (position := stack.pop()) not in positions:
            positions.add(position)
            stack += callers[position]
    return positions


def _iter_arguments(goal: Term, positions: set[ArgumentPosition]) -> Iterator[Term]:
    for call in iter_calls(goal):
        yield from (argument for i, argument in enumerate(call.args) if (call.signature, i) in positions)


def _find_bindable_variables(goal: Term) -> list[Var]:
    """Return the variables that `goal` can bind, which excludes those local to a negation or a findall."""
    if isinstance(goal, And | Or):
        return _find_bindable_variables(goal.op1) + _find_bindable_variables(goal.op2)
    if isinstance(goal, Not) or goal.signature in ("not/1", "forall/2"):
        return []
    return list((goal.args[2] if goal.signature in ("findall/3", "all/3") else goal).variables())


def _find_window_names(terms: Iterable[Term | None]) -> set[str]:
    names = (str(subterm.functor) for term in terms for subterm in iter_subterms(term) if not subterm.arity)
    return set(filter(WINDOW_NAME_PATTERN.fullmatch, names))


def _check_call(program: Program, call: Term, window_positions: set[ArgumentPosition]) -> None:
    """Reject an unknown predicate, window or value, which would otherwise silently have probability 0."""
    if not program.defines(call):
        raise InputError(f"In the goal: {describe_unknown_predicate(call.signature, program.source)}")
    for i, argument in enumerate(call.args):
        if (call.signature, i) in window_positions:
            if not argument.is_var() and not WINDOW_NAME_PATTERN.fullmatch(str(argument)):
                raise InputError(f"In the goal: {argument} is not a window. Write X, or a name such as w0.")
        elif values := find_argument_values(program, (call.signature, i)):
            for term in iter_subterms(argument) if is_list(argument) else [argument]:
                if term.is_ground() and not is_list(term) and str(term) not in [*values, "[]"]:
                    suggestion = format_suggestion(str(term), values)
                    raise InputError(f"In the goal: {call.functor} has no value {term}. {suggestion}")


def _is_label_position(program: Program, position: ArgumentPosition) -> bool:
    seeds = [("activity/2", 1), *((signature, 1) for signature in get_count_predicates(program.source))]
    return position == ("in_order/3", 0) or position in _propagate_positions(seeds, program.source.statements)
