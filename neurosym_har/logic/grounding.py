"""Grounding of goals by ProbLog into a propositional formula over independent categorical choices."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from problog.logic import And, Clause, Or, Term, Var, is_ground, term2list

from neurosym_har.logic.annotations import ANNOTATION_FUNCTOR, AnnotationKey, AnnotationLookup
from neurosym_har.logic.clauses import EXISTS_FUNCTOR, ClauseStore, NodeKey, SuccessorLookup, create_engine
from neurosym_har.logic.declarations import (
    DECLARATION_FUNCTOR,
    Concept,
    LearnableChoice,
    compute_remainder,
    evaluate_probability,
)
from neurosym_har.logic.event_counts import COUNT_FUNCTOR, CountRangeLookup, EventCount
from neurosym_har.logic.sandbox import BoundedFormula, translate_problog_errors
from neurosym_har.logic.source import RuleError, RuleFile, Statement, iter_subterms
from neurosym_har.logic.states import INTERNAL_CONCEPT_NAMES, make_rules_apply_goal

EVIDENCE_SIGNATURES = ("evidence/1", "evidence/2")


@dataclass(frozen=True, eq=False)
class Choice:
    """An independent categorical random variable, of one of five kinds.

    - `concept` is set: that concept applied to `inputs`.
    - `probabilities` is set: the heads of a probabilistic statement, trainable if `learnable` is set.
    - `event_count` is set: that count, whose outcomes are `count_values`.
    - `annotation` is set: whether the window `inputs[0]` has that (key, value index).
    - None of them is set: whether the window `inputs[0]` exists.
    """

    name: str
    outcomes: tuple[str, ...]
    inputs: tuple[Term, ...] = ()
    concept: Concept | None = None
    probabilities: tuple[float, ...] | None = None
    learnable: LearnableChoice | None = None
    event_count: EventCount | None = None
    count_values: range = range(0)
    annotation: tuple[AnnotationKey, int] | None = None


class Grounding:
    """A ground program that each grounded goal extends. It is unusable after an error."""

    def __init__(
        self,
        store: ClauseStore,
        get_successor: SuccessorLookup | None = None,
        get_count_range: CountRangeLookup | None = None,
        get_annotations: AnnotationLookup | None = None,
    ) -> None:
        self.store, self.source = store, store.source
        self.formula, self.database = BoundedFormula(), store.database.extend()
        self._engine = create_engine(self.source, get_successor, get_count_range, get_annotations)
        self._goal_count = 0

    def ground_goal(self, goal: Term) -> dict[Term, NodeKey]:
        """Map each answer to `goal`, which may be compound, to its node in `formula`."""
        variables = [variable for variable in dict.fromkeys(goal.variables()) if str(variable) != "_"]
        return {
            goal.apply_term(dict(zip(variables, values, strict=True))): key
            for values, key in self.ground_bindings(goal, variables).items()
        }

    def ground_bindings(self, goal: Term, variables: list[Var]) -> dict[tuple[Term, ...], NodeKey]:
        """Map each binding of `variables` that satisfies `goal` to its node. An unbound value is `_`."""
        head = Term(f"_goal_{self._goal_count + 1}", *variables)
        with translate_problog_errors(self.source):
            self.database += Clause(head, goal)
        return {
            tuple(value if isinstance(value, Term) else Var("_") for value in answer.args): key
            for answer, key in self._ground_atom(head)
            if key is not None
        }

    def ground_instances(self, goal: Term) -> dict[Term, NodeKey]:
        """Ground an argument of `query/1`. As in ProbLog, a goal without answers maps to None."""
        return dict(self._ground_atom(goal))

    def ground_condition(self, goal: Term) -> NodeKey:
        """Return the node that is true if `goal` has any answer."""
        return self.ground_bindings(goal, []).get(())

    def find_solutions(self, predicate: str, arity: int) -> list[tuple[Term, ...]]:
        """Return the arguments of every solution of a predicate, such as `query/1` or `evidence/2`."""
        with translate_problog_errors(self.source):
            return [*map(tuple, self._engine.query(self.database, Term(predicate, *[None] * arity)))]

    @cached_property
    def evidence(self) -> NodeKey:
        """The conjunction of the program's `evidence` statements. Read it only after grounding all goals.

        Evidence with a variable is a constraint on concepts, and applies to every window in the formula.
        """
        keys: list[NodeKey] = [self.formula.TRUE]
        for atom, *value in self.find_solutions("evidence", 2) + self.find_solutions("evidence", 1):
            truth_value = str(value[0]) if value else "true"
            atom = atom if isinstance(atom, Term) else Var("_")
            statement = _find_evidence_statement(atom, self.source)
            is_constraint = len(atom.variables()) == 1 and atom.arity and self.store.concepts
            if not (is_ground(atom) or is_constraint) or truth_value not in ("true", "false", "none"):
                fix = "Its value must be true or false, and its only variable the window."
                raise statement.make_error(f"this evidence cannot be applied. {fix}")
            if truth_value == "none":
                continue
            goal = atom if truth_value == "true" else -atom
            try:
                keys += map(self.ground_condition, self._expand_constraint(goal) if is_constraint else [goal])
            except RuleError as error:
                cause = error.reason.partition(". ")[0].rstrip(".")
                raise statement.make_error(
                    f"this evidence cannot be applied: {cause}. For a per-window constraint, pass the window "
                    "to every goal: bad(X) :- arm(X, yes), leg(X, yes). evidence(bad(X), false)."
                ) from None
        return self.formula.add_and(keys)

    def decompose_node(self, key: int) -> tuple[bool, list[NodeKey]]:
        """Return (is_conjunction, children) of a non-atomic node, applying De Morgan's laws if `key` < 0."""
        node = self.formula.get_node(abs(key))
        children = [child if key > 0 else self.formula.negate(child) for child in node.children]
        return (type(node).__name__ == "conj") == (key > 0), children

    def get_satisfying_outcomes(self, key: int) -> tuple[Choice, frozenset[int]]:
        """Return the choice of an atom or negated atom, and the outcome indices that make it true."""
        choice, outcome = self.literals[abs(key)]
        return choice, frozenset(i for i in range(len(choice.outcomes)) if (i == outcome) == (key > 0))

    @cached_property
    def literals(self) -> dict[int, tuple[Choice, int]]:
        """Each atom's (choice, outcome index), in SDD variable order. Read it after grounding all goals."""
        groups = defaultdict[object, dict[int, Any]](dict)
        for key in _order_atoms(self.formula, self.evidence):
            if not (atom := self.formula.get_node(key)).is_extra:
                groups[key if atom.group is None else atom.group][key] = atom
        literals: dict[int, tuple[Choice, int]] = {}
        with translate_problog_errors(self.source):
            for atoms in groups.values():
                choice, outcomes = self._make_choice([*atoms.values()])
                literals |= {key: (choice, outcome) for key, outcome in zip(atoms, outcomes, strict=True)}
        return literals

    def _ground_atom(self, atom: Term) -> list[tuple[Term, NodeKey]]:
        self._goal_count += 1
        with translate_problog_errors(self.source):
            self._engine.ground(self.database, atom, self.formula, label=f"_goal_{self._goal_count}")
        return self.formula.get_names(f"_goal_{self._goal_count}")

    def _expand_constraint(self, constraint: Term) -> list[Term]:
        """Instantiate a constraint for each window that is the input of a concept in the formula."""
        weights = [node.probability for _, node, kind in self.formula if kind == "atom" and not node.is_extra]
        inputs = (term2list(w.args[2], deep=False) for w in weights if w.functor == DECLARATION_FUNCTOR)
        goals = []
        for window in dict.fromkeys(terms[0] for terms in inputs if len(terms) == 1):
            goal = constraint.apply(dict.fromkeys(constraint.variables(), window))
            # In an idle or unknown window concepts have no values, so the constraint does not apply.
            goals.append(Or(-make_rules_apply_goal(window), goal) if self.store.states else goal)
        return goals

    def _make_choice(self, atoms: list[Any]) -> tuple[Choice, list[int]]:
        """Return the choice among mutually exclusive atoms, and the outcome index of each atom."""
        weight, names = atoms[0].probability, [_get_head_name(atom) for atom in atoms]
        if weight.functor == EXISTS_FUNCTOR:
            return Choice(f"{weight.args[0]} exists", ("true", "false"), weight.args), [0]
        if weight.functor == ANNOTATION_FUNCTOR:
            window, predicate, column, index = weight.args
            annotation = (str(predicate), str(column.functor)), int(index)
            return Choice(str(weight), ("true", "false"), (window,), annotation=annotation), [0]
        if weight.functor == COUNT_FUNCTOR:
            count, values = EventCount.from_term(weight), range(*map(int, weight.args[-2:]))
            outcomes = tuple(f"{n} or more" if n == count.max_count else str(n) for n in values)
            indices = [values.index(int(atom.probability.args[-3])) for atom in atoms]
            return Choice(str(count), outcomes, event_count=count, count_values=values), indices
        name, inputs = "; ".join(names), tuple(atoms[0].group[1]) if isinstance(atoms[0].group, tuple) else ()
        if weight.functor != DECLARATION_FUNCTOR:
            probabilities = [evaluate_probability(atom.probability) for atom in atoms]
            probabilities.append(compute_remainder(probabilities))
            outcomes = (*names, "none") if len(names) > 1 else ("true", "false")
            return Choice(name, outcomes, inputs, None, tuple(probabilities)), list(range(len(atoms)))
        declaration = self.store.declarations[int(weight.args[0])]
        indices = [int(atom.probability.args[1]) for atom in atoms]
        if isinstance(declaration, Concept):
            inputs = tuple(term2list(weight.args[2], deep=False))
            name = f"{declaration.name}({', '.join(map(str, inputs))})"
            return Choice(name, declaration.values, inputs, declaration), indices
        head_names = dict(zip(indices, names, strict=True))
        outcomes = tuple(head_names.get(i, default or "none") for i, default in enumerate(declaration.names))
        return Choice(name, outcomes, inputs, None, declaration.probabilities, declaration), indices


def _find_evidence_statement(atom: Term, source: RuleFile) -> Statement:
    """Return the evidence statement for the predicate of `atom`, or else the first evidence statement."""
    heads = source.find_heads(*EVIDENCE_SIGNATURES)
    return next((pair for pair in heads if pair[0].args[0].signature == atom.signature), heads[0])[1]


def _order_atoms(formula: BoundedFormula, evidence: NodeKey) -> Iterator[int]:
    """Yield the atoms in depth-first order from the evidence, then from each goal.

    A new atom is inserted directly after the last atom visited, even if an earlier goal introduced that
    one. Related atoms are then adjacent in the variable order, which keeps the SDDs small.
    """
    goals = [key for _, key, label in formula.get_names_with_label() if label.startswith("_goal_")]
    # `next_atom` is a circular linked list whose sentinel is 0.
    next_atom, last_atom_by_node, last_atom = {0: 0}, dict[int, int](), 0
    for root in evidence, *goals, *range(1, len(formula) + 1):
        stack, visited = [(abs(root or 0), False)], {0}
        while stack:
            key, is_expanded = stack.pop()
            if is_expanded:
                last_atom_by_node[key] = last_atom
            elif key not in visited:
                visited.add(key)
                if key in last_atom_by_node:
                    last_atom = last_atom_by_node[key]
                elif children := getattr(formula.get_node(key), "children", None):
                    stack += [(key, True), *((abs(child or 0), False) for child in reversed(children))]
                else:
                    next_atom[key], next_atom[last_atom] = next_atom[last_atom], key
                    last_atom = last_atom_by_node[key] = key
    key = 0
    while key := next_atom[key]:
        yield key


def _get_head_name(atom: Any) -> str:
    """Return the head that an atom makes true. ProbLog names a rule's atom choice(rule, index, head)."""
    is_choice = isinstance(atom.name, Term) and atom.name.functor == "choice" and atom.name.arity > 2
    return str(atom.name.args[2] if is_choice else atom.name)


# The window of the activity circuits. It is a constant that prints like the variable X in the rules.
SYMBOLIC_WINDOW = Term("X")


def ground_activities(store: ClauseStore) -> tuple[Grounding, dict[Term, NodeKey]]:
    """Ground `activity/2` for `SYMBOLIC_WINDOW`, and return the grounding and the node of each label."""
    keys: dict[Term, NodeKey] = {}
    for head, statement in store.source.find_heads("activity/2"):
        label, scopes = head.args[1], (statement.body, head.probability)
        if label.is_ground():
            keys[label] = None
        elif label.is_var() and not any(label in iter_subterms(scope) for scope in scopes):
            raise statement.make_error(f"the label {label} is a variable. Start it with a lowercase letter.")
    grounding, goal = _create_window_grounding(store), Term("activity", SYMBOLIC_WINDOW, Var("Label"))
    if store.is_defined(goal):
        try:
            keys |= {label: key for (label,), key in grounding.ground_bindings(goal, [Var("Label")]).items()}
        except RuleError as error:
            raise error if error.line else _locate_error(store, error) from None
    for concept in store.concepts:  # The diagram must also contain concepts that no activity uses.
        head = concept.statement.heads[0]
        if concept.statement.body is None and concept.window_variable:
            concept_goal = head.with_probability().apply_term({concept.window_variable: SYMBOLIC_WINDOW})
            if len(concept_goal.variables()) == (head.probability.arity == 4):
                grounding.ground_condition(concept_goal)
    for choice, _ in grounding.literals.values():
        if choice.concept and choice.inputs != (SYMBOLIC_WINDOW,):
            reason = f"activity(X, ...) depends on {choice.name}. Pass only the window X to the network."
            raise choice.concept.statement.make_error(reason)
    return grounding, keys


def ground_concepts(store: ClauseStore) -> tuple[Grounding, list[NodeKey]]:
    """Ground the concepts for `SYMBOLIC_WINDOW`, and return the grounding and the node of each value."""
    grounding = _create_window_grounding(store)
    rules_apply = make_rules_apply_goal(SYMBOLIC_WINDOW) if store.states else Term("true")
    keys: list[NodeKey] = []
    for concept in (concept for concept in store.concepts if concept.name not in INTERNAL_CONCEPT_NAMES):
        window = concept.window_variable
        for goal in concept.get_value_goals().values():
            body = And(rules_apply, goal.apply_term({window: SYMBOLIC_WINDOW})) if window else None
            keys.append(grounding.ground_condition(body) if body else None)
    return grounding, keys


def _locate_error(store: ClauseStore, error: RuleError) -> RuleError:
    """Attach to an error without a line number the first activity rule that reproduces it in isolation."""
    if "limit" in error.reason:  # Each attempt could run until the limit again.
        return error
    for statement in dict.fromkeys(statement for _, statement in store.source.find_heads("activity/2")):
        if statement.body:
            body = And(Term("=", statement.heads[0].args[0], SYMBOLIC_WINDOW), statement.body)
            try:
                _create_window_grounding(store).ground_condition(body)
            except RuleError as rule_error:
                if rule_error.reason == error.reason:
                    return statement.make_error(error.reason)
    return error


def _create_window_grounding(store: ClauseStore) -> Grounding:
    def reject_next_window(_: Term) -> None:
        reason = "activity/2 and evidence must describe one window. Use next_window in other rules."
        raise RuleError(store.source.name, None, reason)

    return Grounding(store, reject_next_window)
