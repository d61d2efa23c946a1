"""Detection of floundering: a negation that is evaluated before its variable is bound."""

from collections.abc import Iterator

from problog.logic import And, Not, Or, Term

from neurosym_har.logic.checks.findings import RuleFinding, make_finding
from neurosym_har.logic.program import Program
from neurosym_har.logic.query_parser import ArgumentPosition
from neurosym_har.logic.source import Statement, iter_subterms

_NEGATION_SIGNATURES = ("not/1", "\\=/2", "\\==/2")
_META_PREDICATES = ("findall/3", "all/3", "forall/2")


def check_negations(program: Program) -> list[RuleFinding]:
    """Warn about each variable that occurs in a negation before the goal that binds it."""
    rules = [statement for statement in program.source.statements if statement.heads and statement.body]
    rules = [rule for rule in rules if not rule.is_from_time_library]
    # Fixed point of the positions that a caller leaves unbound. Inference leaves the label unbound.
    unbound_positions: set[ArgumentPosition] = {("activity/2", 1)}
    while True:
        analyses = [_BindingAnalysis(rule, unbound_positions) for rule in rules]
        new_positions = {position for analysis in analyses for position in analysis.unbound_positions}
        if new_positions <= unbound_positions:
            break
        unbound_positions |= new_positions
    return [
        make_finding(
            program.source,
            "warning",
            program.source.resolve_location(variable.location) or (analysis.rule.file, analysis.rule.line),
            f'{variable} is unbound in {negation}, so that means "for no {variable}" '
            f'and not "for some {variable}".',
            f"Put {binding_goal} before the negation.",
        )
        for analysis in analyses
        for variable, negation, binding_goal in analysis.late_bindings
    ]


class _BindingAnalysis:
    """A left-to-right analysis of variable bindings in one rule body, in ProbLog's evaluation order.

    Attributes:
        late_bindings: (variable, negation, binding goal) for each variable that is bound after a negation.
        unbound_positions: The argument positions to which the rule passes an unbound variable.
    """

    def __init__(self, rule: Statement, unbound_head_positions: set[ArgumentPosition]) -> None:
        self.rule = rule
        self.late_bindings: list[tuple[Term, Term, Term]] = []
        self.unbound_positions: set[ArgumentPosition] = set()
        bound = {
            variable
            for head in rule.heads
            for index, argument in enumerate(head.args)
            if (head.signature, index) not in unbound_head_positions
            for variable in _iter_variables(argument)
        }
        self._visit_goal(rule.body, bound, {})

    def _visit_goal(self, goal: Term, bound: set[Term], negated: dict[Term, tuple[Term, Term]]) -> None:
        if isinstance(goal, And):
            for part in goal.to_list():
                self._visit_goal(part, bound, negated)
        elif isinstance(goal, Or):
            branches = [(part, set(bound), dict(negated)) for part in goal.to_list()]
            for part, branch_bound, branch_negated in branches:
                self._visit_goal(part, branch_bound, branch_negated)
            for _, branch_bound, branch_negated in branches:
                bound |= branch_bound
                negated |= branch_negated
        elif isinstance(goal, Not) or goal.signature in _NEGATION_SIGNATURES:
            negated |= {
                variable: (variable, goal) for variable in _iter_variables(goal) if variable not in bound
            }
        elif not goal.is_var():
            for index, argument in enumerate(goal.args):
                if argument.is_var() and argument not in bound:
                    self.unbound_positions.add((goal.signature, index))
            bound_by_goal = _iter_variables(goal.args[-1] if goal.signature in _META_PREDICATES else goal)
            for variable in bound_by_goal:
                if variable in negated and variable not in bound:
                    self.late_bindings.append((*negated[variable], goal))
                bound.add(variable)


def _iter_variables(term: Term) -> Iterator[Term]:
    return (part for part in iter_subterms(term) if part.is_var() and str(part) != "_")
