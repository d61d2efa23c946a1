"""The temporal constraints of a rule file: `follows/2`, `min_duration/2` and `max_duration/2`."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from problog.logic import And, Or, Term, Var

from neurosym_har.logic.declarations import evaluate_number
from neurosym_har.logic.program import Program
from neurosym_har.logic.query_parser import find_window_positions
from neurosym_har.logic.source import Statement, format_unquoted, iter_calls, iter_subterms
from neurosym_har.logic.states import NON_ACTIVITY_STATES

FOLLOWS, MIN_DURATION, MAX_DURATION = "follows", "min_duration", "max_duration"


@dataclass(frozen=True)
class TemporalConstraints:
    """The allowed transitions (A, B), and the duration limits of each activity in seconds."""

    follows: frozenset[tuple[str, str]] = frozenset()
    min_duration_s: Mapping[str, float] = field(default_factory=dict)
    max_duration_s: Mapping[str, float] = field(default_factory=dict)

    @cached_property
    def constrained_activities(self) -> frozenset[str]:
        """The activities that occur in `follows`. All others are allowed at any time."""
        return frozenset(activity for pair in self.follows for activity in pair)

    def allows_transition(self, previous: Collection[str], starting: Collection[str]) -> bool:
        """Return whether `starting` may follow `previous`, which is empty if the history is unknown."""
        starting = self.constrained_activities.intersection(starting)
        return not (previous and starting) or any((a, b) in self.follows for a in previous for b in starting)

    def get_duration_limits_s(self, activities: Collection[str]) -> tuple[float, float]:
        """Return the strictest (minimum, maximum) duration among simultaneous `activities`."""
        minimum_s = max((self.min_duration_s.get(name, 0.0) for name in activities), default=0.0)
        maximum_s = min((self.max_duration_s.get(name, math.inf) for name in activities), default=math.inf)
        return minimum_s, maximum_s


def find_definitions(program: Program, signature: str) -> list[Statement]:
    """Return the statements with a head of `signature`, such as `follows/2`."""
    return [rule for rule in program.source.statements if any(h.signature == signature for h in rule.heads)]


def find_constraint_statements(program: Program, predicate: str) -> list[Statement]:
    """Return the statements that define `predicate`; none if the rules use the name for another purpose."""
    signature = f"{predicate}/2"
    statements = find_definitions(program, signature)
    if not statements or {(signature, 0), (signature, 1)} & find_window_positions(program):
        return []
    calls = (goal for statement in program.source.statements for goal in iter_calls(statement.body))
    is_called = any(goal.signature == signature for goal in calls)
    names = (format_unquoted(term) for statement in statements for term in statement.heads[0].args)
    return [] if is_called and program.label_terms.keys().isdisjoint(names) else statements


def read_constraints(program: Program) -> TemporalConstraints:
    """Derive the constraints from facts and rules. Raises `RuleError` if one is probabilistic or invalid."""
    follows = ((format_unquoted(a), format_unquoted(b)) for a, b in _solve_constraint(program, FOLLOWS))
    return TemporalConstraints(
        frozenset(follows), _read_limits_s(program, MIN_DURATION), _read_limits_s(program, MAX_DURATION)
    )


def _read_limits_s(program: Program, predicate: str) -> dict[str, float]:
    limits_s: dict[str, float] = {}
    select_stricter = max if predicate == MIN_DURATION else min
    for activity, duration in _solve_constraint(program, predicate):
        seconds = evaluate_number(duration)
        if not 0 < seconds < math.inf:
            reason = f"{duration} is not a duration. Use seconds above 0, as in {predicate}({activity}, 2.5)."
            raise _find_origin(find_constraint_statements(program, predicate), duration).make_error(reason)
        name = format_unquoted(activity)
        limits_s[name] = select_stricter(seconds, limits_s.get(name, seconds))
    return limits_s


def _solve_constraint(program: Program, predicate: str) -> list[tuple[Term, ...]]:
    """Return the argument tuples for which `predicate` holds. A variable ranges over all activities."""
    if not (statements := find_constraint_statements(program, predicate)):
        return []
    head_arguments = {term for statement in statements for head in statement.heads for term in head.args}
    labels = [term for terms in program.label_terms.values() for term in terms]
    labels += [term for term in map(Term, NON_ACTIVITY_STATES) if term in head_arguments]
    variables = [Var("A"), Var("B")]
    choices = [Or.from_list([Term("=", variable, label) for label in labels]) for variable in variables]
    goal = And.from_list([*choices[: 2 if predicate == FOLLOWS else 1], Term(predicate, *variables)])
    solutions = program.without_states.create_grounding().ground_bindings(goal, variables)
    for arguments, key in solutions.items():
        if key != 0:
            reason = f"{predicate} must be deterministic. Remove the probability; constraints are soft."
            probabilistic = [rule for rule in statements if rule.heads[0].probability is not None]
            raise _find_origin(probabilistic or statements, *arguments).make_error(reason)
    return list(solutions)


def _find_origin(statements: list[Statement], *terms: Term) -> Statement:
    """Return the first statement whose head contains all `terms`, or else the first statement."""
    matches = (rule for rule in statements if set(terms) <= set(iter_subterms(rule.heads[0])))
    return next(matches, statements[0])
