"""The rewriting that adapts a rule file to real recordings. Its result is plain DeepProbLog.

Each window gets a *state*, which comes from checks on the signal:

    moving       the concepts have values, and the rules apply
    idle         nothing moves, so no concept has a value and no activity holds
    unreadable   the signal shows no usable channel; likewise

`unknown(X)` holds if the window is unreadable, or if it moves and no rule derives an activity.

If an activity has a rule but no training examples, each window also gets a *rule prior* variable. It selects
one such rule, or none. The selection applies only where the networks' values match no trained activity, so it
never changes the probability of a trained activity. docs/answers.md has the equations.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from problog.logic import And, AnnotatedDisjunction, Clause, Constant, Not, Or, Term, Var, list2term

from neurosym_har.logic.declarations import Concept
from neurosym_har.logic.source import RuleFile, Statement

MOVING, IDLE, UNREADABLE, UNKNOWN, NO_PRIOR = "moving", "idle", "unreadable", "unknown", "none"
WINDOW_STATES = (MOVING, IDLE, UNREADABLE)
# The answers of a window in which no activity holds.
NON_ACTIVITY_STATES = (IDLE, UNKNOWN)
# These names contain a space, so a rule file cannot refer to them or redefine them.
STATE_CONCEPT_NAME, PRIOR_CONCEPT_NAME = INTERNAL_CONCEPT_NAMES = ("window state", "rule prior")

_X, _LABEL = Var("X"), Var("Label")
_MATCHES_TRAINED, _USES_PRIOR = Term("_matches_trained"), Term("_uses_prior")
_IS_COVERED, _IS_UNKNOWN = Term("_is_covered"), Term("_is_unknown")


@dataclass(frozen=True)
class RulePrior:
    """A combination of concept values that satisfies one clause of an activity without training examples.

    Attributes:
        values: The value of each concept that the clause depends on.
        uniform_probability: The probability of the whole clause if every concept is uniformly distributed.
    """

    activity: str
    values: Mapping[str, str]
    uniform_probability: float


@dataclass(frozen=True)
class States:
    """What the rewriting needs to know about a program and its training labels.

    Attributes:
        labels: The term that denotes each activity.
        trained_values: For each trained activity, the allowed values of the concepts that it restricts.
        priors: The outcomes of the rule prior variable, after `NO_PRIOR`.
        categories: The activities that only describe other activities, such as `moving` beside `walk`. They
            have probabilities, but are never a window's answer and do not make it less `unknown`.
        has_unknown_cycle: Whether an activity that is no category depends on `unknown`. Then `unknown` cannot
            depend on that activity, and means only that the window is unreadable.
    """

    labels: Mapping[str, Term]
    trained_values: Mapping[str, Mapping[str, Sequence[str]]]
    priors: Sequence[RulePrior] = ()
    categories: frozenset[str] = frozenset()
    has_unknown_cycle: bool = False

    def make_declarations(self, file: str) -> list[Statement]:
        """Declare the state, and the rule prior if there is one, as neural annotated disjunctions."""
        domains: dict[str, list[Term]] = {STATE_CONCEPT_NAME: [*map(Term, WINDOW_STATES)]}
        if self.priors:
            domains[PRIOR_CONCEPT_NAME] = [Term(NO_PRIOR), *map(Constant, range(len(self.priors)))]
        statements = []
        for name, values in domains.items():
            network = Term("_" + name.replace(" ", "_"))
            annotation = Term("nn", network, list2term([_X]), Var("S"), list2term(values))
            head = Term(name, _X, Var("S"), p=annotation)
            statements.append(Statement(head, (head,), None, file, 0))
        return statements

    def rewrite_clauses(
        self, clauses: Mapping[Statement, Term], concepts: Sequence[Concept]
    ) -> Iterator[Term]:
        """Make the activities and concepts in `clauses` conditional on each window's state."""
        concepts = [c for c in concepts if c.window_variable and c.name not in INTERNAL_CONCEPT_NAMES]
        concept_by_statement = {concept.statement: concept for concept in concepts}
        for statement, clause in clauses.items():
            if concept := concept_by_statement.get(statement):
                yield _hide_heads(clause, statement.heads[0].signature)
                yield from self._make_concept_clauses(concept)
            else:
                yield _hide_heads(clause, "activity/2")
        yield from self._make_activity_clauses()
        if self.priors:
            yield from self._make_prior_clauses({concept.name: concept for concept in concepts})

    def _make_concept_clauses(self, concept: Concept) -> Iterator[Term]:
        head, window = concept.statement.heads[0].with_probability(), concept.window_variable
        conditions = [make_rules_apply_goal(window)]
        overrides = []
        for index, prior in enumerate(self.priors):
            if concept.name in prior.values:
                overrides.append(uses_prior := _USES_PRIOR(window, Constant(index)))
                goal = concept.get_value_goals()[prior.values[concept.name]]
                if not isinstance(goal, Not):  # A false atom needs no clause.
                    body = concept.statement.body or Term("true")
                    yield Clause(goal, And.from_list([*conditions, uses_prior, body]))
        yield Clause(head, And.from_list([*conditions, _hide(head), *(Not("\\+", o) for o in overrides)]))

    def _make_activity_clauses(self) -> Iterator[Term]:
        activity, is_moving = Term("activity", _X, _LABEL), make_rules_apply_goal(_X)
        yield Clause(activity, And(is_moving, _hide(activity)))
        yield Clause(_IS_UNKNOWN(_X), _make_state_goal(_X, UNREADABLE))
        if not self.has_unknown_cycle:
            yield Clause(_IS_UNKNOWN(_X), And(is_moving, Not("\\+", _IS_COVERED(_X))))
            yield Clause(_IS_COVERED(_X), Term("fail"))
            for name, label in self.labels.items():
                if name not in self.categories:
                    yield Clause(_IS_COVERED(_X), _hide(activity(_X, label)))
        for name in NON_ACTIVITY_STATES:
            goal = _make_answer_goal(name)
            if name in self.labels:  # The rules have an activity of this name.
                yield Clause(activity(_X, self.labels[name]), goal)
            else:  # It must be asked for by name, so that activity(X, _) means that something happens.
                yield Clause(activity, And(Term("==", _LABEL, Term(name)), goal))

    def _make_prior_clauses(self, concepts: Mapping[str, Concept]) -> Iterator[Term]:
        index = Var("Index")
        is_selected = Term(PRIOR_CONCEPT_NAME, _X, index)
        yield Clause(_USES_PRIOR(_X, index), And(is_selected, Not("\\+", _MATCHES_TRAINED(_X))))
        yield Clause(_MATCHES_TRAINED(_X), Term("fail"))
        for allowed_values in self.trained_values.values():
            conditions = [
                Or.from_list([_make_network_goal(concepts[name], value) for value in values])
                for name, values in allowed_values.items()
                if name in concepts
            ]
            yield Clause(_MATCHES_TRAINED(_X), And.from_list([Term("true"), *conditions]))


def get_state_predicates(source: RuleFile) -> list[str]:
    """Return those of `idle/1` and `unknown/1` that `source` does not define itself."""
    return [name for name in NON_ACTIVITY_STATES if f"{name}/1" not in source.signatures]


def make_state_clauses(source: RuleFile, states: States | None) -> Iterator[Term]:
    """Define the predicates of `get_state_predicates`. Without states, as in training, they fail."""
    for name in get_state_predicates(source):
        yield Clause(Term(name, _X), _make_answer_goal(name) if states else Term("fail"))


def make_rules_apply_goal(window: Term | None) -> Term:
    """Make the goal that `window` moves, for a program with states."""
    return _make_state_goal(window, MOVING)


def _make_state_goal(window: Term | None, state: str) -> Term:
    return Term(STATE_CONCEPT_NAME, window, Term(state))


def _make_answer_goal(name: str) -> Term:
    return _make_state_goal(_X, IDLE) if name == IDLE else _IS_UNKNOWN(_X)


def _make_network_goal(concept: Concept, value: str) -> Term:
    """Make the goal that the network itself gives `value` in the window X."""
    goal = concept.get_value_goals()[value].apply_term({concept.window_variable: _X})
    return Not("\\+", _hide(goal.args[0])) if isinstance(goal, Not) else _hide(goal)


def _hide(head: Term) -> Term:
    """Rename `head` to a predicate that only the rewritten clauses call."""
    return Term(f"_own {head.functor}", *head.args, p=head.probability, location=head.location)


def _hide_heads(clause: Term, signature: str) -> Term:
    def hide_if_matching(head: Term) -> Term:
        return _hide(head) if head.signature == signature else head

    if isinstance(clause, AnnotatedDisjunction):
        heads = [*map(hide_if_matching, clause.heads)]
        return AnnotatedDisjunction(heads, clause.body, location=clause.location)
    if isinstance(clause, Clause):
        return Clause(hide_if_matching(clause.head), clause.body, location=clause.location)
    if isinstance(clause, Or):
        return Or.from_list([*map(hide_if_matching, clause.to_list())])
    return hide_if_matching(clause)
