"""Explanations of goals by their most probable proof."""

from __future__ import annotations

import html
import math
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from problog.logic import And, Term, Var

from neurosym_har.errors import InputError, format_suggestion
from neurosym_har.logic.clauses import NodeKey
from neurosym_har.logic.grounding import Choice
from neurosym_har.logic.program import Program
from neurosym_har.logic.query_parser import ParsedQuery
from neurosym_har.logic.query_solver import GroundedQuery
from neurosym_har.logic.source import Statement, format_unquoted
from neurosym_har.logic.states import (
    IDLE,
    INTERNAL_CONCEPT_NAMES,
    NO_PRIOR,
    NON_ACTIVITY_STATES,
    PRIOR_CONCEPT_NAME,
    STATE_CONCEPT_NAME,
    UNKNOWN,
    UNREADABLE,
)
from neurosym_har.logic.window_data import WindowData

if TYPE_CHECKING:
    import pandas as pd

MAX_SEARCH_STEPS = 100_000
# Maps each choice in a proof to the outcome indices that satisfy the proof.
Requirements = dict[Choice, frozenset[int]]
# The nodes that remain to be proved, each with its ancestors.
_Agenda = tuple[tuple[NodeKey, frozenset[NodeKey]], ...]


@dataclass(frozen=True)
class ProofStep:
    """One literal of a proof.

    Attributes:
        concept: The name of the concept or probabilistic fact.
        value: The required value; alternatives are joined by "or".
        probability: The probability of that value.
        window: The window's name, such as `w12`; empty for a probabilistic fact.
    """

    concept: str
    value: str
    probability: float
    window: str = ""

    def __str__(self) -> str:
        return f"{self.concept} = {self.value} ({self.probability:.3f})"


@dataclass(frozen=True, repr=False)
class Explanation:
    """A goal's exact probability and its most probable proof.

    Attributes:
        goal: The ground goal as text.
        activity: The label if the goal is `activity/2`, else None.
        probability: The goal's probability over all its proofs.
        proof: The literals of the proof; empty if the goal is unprovable or needs no literal.
        rule: The top-level rule of the proof; None if the goal has no rule.
        is_optimal: False if the search reached `MAX_SEARCH_STEPS`, so that a better proof may exist.
        is_ruled_out: Whether `probability` is below 0.5 and, for an activity, another is more probable.
        notes: Other factors in the result, such as an unknown or idle window.
        corrections: For an activity that is ruled out, the smallest set of concept values that would make it
            the printed answer. `Workbench.why` sets it.
    """

    goal: str
    activity: str | None
    probability: float
    proof: tuple[ProofStep, ...]
    rule: Statement | None = None
    is_optimal: bool = True
    is_ruled_out: bool = False
    notes: tuple[str, ...] = ()
    corrections: tuple[ProofStep, ...] = ()

    @property
    def line(self) -> int | None:
        return self.rule.line if self.rule else None

    @property
    def weakest_step(self) -> ProofStep | None:
        """The least probable of `corrections`, or without those, of the proof's steps."""
        return min(self.corrections or self.proof, key=lambda step: step.probability, default=None)

    @property
    def causes(self) -> tuple[ProofStep, ...]:
        """What rules the goal out: `corrections`, or else `weakest_step`. Empty if it is not ruled out."""
        if not self.is_ruled_out or self.weakest_step is None:
            return ()
        return self.corrections or (self.weakest_step,)

    def to_frame(self) -> pd.DataFrame:
        """Convert the proof to a table.

        Returns:
            One row per step, with the columns `window`, `concept`, `value` and `probability`.
        """
        import pandas as pd

        rows = [(step.window, step.concept, step.value, step.probability) for step in self.proof]
        return pd.DataFrame(rows, columns=["window", "concept", "value", "probability"])

    def __repr__(self) -> str:
        summary = f"{self.activity or self.goal} has probability {self.probability:.3f}"
        if self.weakest_step is None:
            sentences = [f"{summary}: it {'needs no concept' if self.probability else 'has no proof'}."]
        else:
            sentences = [f"{summary}: it needs {', '.join(map(str, self.proof))}."]
            sentences += [f"{step.concept} rules it out." for step in self.causes]
        return " ".join([*sentences, *self.notes])

    def _repr_html_(self) -> str:
        """Render the proof for a notebook, with all text escaped."""
        title = f"<p><b>{html.escape(self.goal)}</b> has probability {self.probability:.3f}.</p>"
        table = self.to_frame().to_html(index=False, float_format="{:.3f}".format) if self.proof else ""
        sentences = [f"Rule: {self.rule.file}, line {self.line}."] if self.rule else []
        sentences += [f"Ruled out by {', '.join(map(str, self.causes))}."] if self.causes else []
        return title + table + "".join(f"<p>{html.escape(text)}</p>" for text in (*sentences, *self.notes))


def explain_activity(program: Program, log_probs: ArrayLike, activity: str) -> Explanation:
    """Explain `activity` in one window, given its `log_probs` of shape (`program.columns`,)."""
    labels = {name: [Term(name)] for name in NON_ACTIVITY_STATES} | program.label_terms
    if activity not in labels:
        hint = format_suggestion(activity, program.activities)
        raise InputError(f"There is no activity {activity}. {hint}")
    goal = Term("activity", Term("w0"), labels[activity][-1])
    log_probs = np.asarray(log_probs, float).reshape(1, len(program.columns))
    data = WindowData(log_probs, np.zeros(1, int), np.full(1, -1))
    return explain_query(GroundedQuery(ParsedQuery(program, goal, None, [], [], {"w0"}, set()), data))


def explain_query(query: GroundedQuery) -> Explanation:
    """Explain the most probable answer of `query`."""
    candidates_by_answer = {answer: _ground_rule_bodies(query, answer) for answer in query.answer_keys}
    is_activity = query.goal.signature == "activity/2"
    competitor_keys: dict[Term, NodeKey] = {}
    for label in (Var("A"), *map(Term, NON_ACTIVITY_STATES)) if is_activity else ():
        competitor_keys |= query.grounding.ground_goal(query.goal.with_args(query.goal.args[0], label))
    diagram = query.diagram
    outcomes = [(choice, i) for choice in diagram.choices for i in range(len(choice.outcomes))]
    nodes = [diagram.get_outcome_node(*outcome) for outcome in outcomes]
    marginals = query.compute_probabilities(nodes) if outcomes else []
    # A proof consists of the networks' own outputs, so the search assumes that no rule prior is selected.
    marginals = [
        float(choice.outcomes[i] == NO_PRIOR) if _get_choice_name(choice) == PRIOR_CONCEPT_NAME else marginal
        for (choice, i), marginal in zip(outcomes, marginals, strict=True)
    ]
    search = _ProofSearch(query, dict(zip(outcomes, marginals, strict=True)))
    keys = competitor_keys | query.answer_keys
    nodes = [*map(diagram.compile_node, keys.values())]
    probabilities = dict(zip(keys, query.compute_probabilities(nodes), strict=True))
    goal = max(query.answer_keys, key=probabilities.__getitem__)
    probability = probabilities[goal]
    try:
        proof_probability, requirements = search.find_best_proof(query.answer_keys[goal])
        candidates = candidates_by_answer[goal]
        if len(candidates) > 1:
            candidates = [max(candidates, key=lambda candidate: search.find_best_proof(candidate[1])[0])]
    except RecursionError:
        raise InputError("The proof exceeds the recursion limit. Use fewer windows in the goal.") from None
    steps = [
        ProofStep(
            _get_choice_name(choice),
            " or ".join(choice.outcomes[index] for index in sorted(outcome_indices)),
            search.sum_probabilities(choice, outcome_indices),
            str(choice.inputs[0]) if choice.concept else "",
        )
        for choice, outcome_indices in requirements.items()
    ]
    windows = {step.window for step in steps}
    notes = [
        _describe_state(choice, [search.marginals[choice, i] for i in range(len(choice.outcomes))])
        for choice in diagram.choices
        if _get_choice_name(choice) == STATE_CONCEPT_NAME and str(choice.inputs[0]) in windows
    ]
    if is_activity:
        notes.append("" if any(notes) else _describe_answer(query, goal, probabilities, proof_probability))
        notes.append(_describe_timeline_override(query, goal.args[0]))
    steps = [s for s in steps if s.concept not in INTERNAL_CONCEPT_NAMES or round(s.probability, 3) < 1]
    return Explanation(
        str(goal),
        format_unquoted(goal.args[1]) if is_activity else None,
        probability,
        tuple(steps),
        candidates[0][0] if candidates else None,
        is_optimal=search.step_count <= MAX_SEARCH_STEPS,
        is_ruled_out=probability < 0.5 and (not is_activity or probability < max(probabilities.values())),
        notes=tuple(filter(None, notes)),
    )


def _get_choice_name(choice: Choice) -> str:
    return choice.concept.name if choice.concept else choice.name


def _describe_timeline_override(query: GroundedQuery, window: Term) -> str:
    """Describe how the timeline overrides the prediction of `window`; empty if it does not."""
    rows = query.window_rows
    if not rows or not rows.data.timeline or window not in rows.named_rows:
        return ""
    override = rows.data.timeline.describe_override(rows.named_rows[window])
    return f"{window} {override}." if override else ""


def _describe_state(state: Choice, probabilities: list[float]) -> str:
    """Describe a window's most probable state; empty if that state is `moving`."""
    index = int(np.argmax(probabilities))
    window, probability = state.inputs[0], f"{probabilities[index]:.3f}"
    return {
        IDLE: f"{window} is idle ({probability}): nothing moves.",
        UNREADABLE: f"{window} is unknown ({probability}): its signal is unreadable or out of range.",
    }.get(state.outcomes[index], "")


def _describe_answer(
    query: GroundedQuery, goal: Term, probabilities: dict[Term, float], proof_probability: float
) -> str:
    """Say if a rule prior decides the activity in `goal`, or if no rule covers the window's movement."""
    window, label, states = goal.args[0], format_unquoted(goal.args[1]), query.program.states
    has_prior = states and label in {prior.activity for prior in states.priors}
    if has_prior and probabilities[goal] >= max(0.5, proof_probability + 1e-3):
        return (
            f"Training had no example of {label}. These values have probability {proof_probability:.3f} "
            "together; the rest comes from the rule's prior, because no trained activity fits."
        )
    unknown_probability = probabilities.get(goal.with_args(window, Term(UNKNOWN)), 0.0)
    if unknown_probability > 0.5:
        return f"{window} is unknown ({unknown_probability:.3f}): no rule covers its concepts' values."
    return ""


def _ground_rule_bodies(query: GroundedQuery, goal: Term) -> list[tuple[Statement, NodeKey]]:
    """Return each rule that can prove `goal`, with the ground node of its body."""
    if goal.signature in query.program.clause_store.event_signatures:
        return []
    candidates = [
        (rule, query.grounding.ground_condition(And(Term("=", head.with_probability(), goal), rule.body)))
        for rule in query.program.source.statements
        for head in rule.heads
        if rule.body is not None and head.signature == goal.signature and _may_match(head, goal)
    ]
    return [(rule, key) for rule, key in candidates if key is not None]


def _may_match(head: Term, goal: Term) -> bool:
    return all(a == b for a, b in zip(head.args, goal.args, strict=True) if a.is_ground() and b.is_ground())


class _ProofSearch:
    """Branch and bound over the ground proofs. A choice that a proof uses twice is counted once."""

    def __init__(self, query: GroundedQuery, marginals: dict[tuple[Choice, int], float]) -> None:
        self.grounding, self.marginals, self.step_count = query.grounding, marginals, 0
        self._estimates: dict[int, float] = {}
        self._decompose_node = cache(query.grounding.decompose_node)

    def sum_probabilities(self, choice: Choice, outcome_indices: frozenset[int]) -> float:
        return min(sum(self.marginals[choice, index] for index in outcome_indices), 1.0)

    def find_best_proof(self, root: NodeKey) -> tuple[float, Requirements]:
        """Return the probability and requirements of the best proof of `root`, or (-1, {}) if none exists."""
        best_proof: tuple[float, Requirements] = (-1.0, {})
        # Entries are (probability, requirements, expanded nodes, agenda).
        stack: list[tuple[float, Requirements, frozenset[NodeKey], _Agenda]]
        stack = [(1.0, {}, frozenset(), ((root, frozenset()),))]
        while stack and (self.step_count <= MAX_SEARCH_STEPS or best_proof[0] < 0):
            self.step_count += 1
            if self.step_count > 2 * MAX_SEARCH_STEPS:
                raise InputError(f"No proof found in {2 * MAX_SEARCH_STEPS:,} steps. Explain a subgoal.")
            probability, requirements, expanded, agenda = stack.pop()
            if probability <= best_proof[0]:
                continue
            if not agenda:
                best_proof = probability, requirements
                continue
            key, ancestors = agenda[0]
            agenda = agenda[1:]
            # A cycle fails under least-fixed-point semantics, so a negated cycle succeeds.
            if key is None or (key in ancestors and key > 0):
                continue
            if key == 0 or key in expanded:
                stack.append((probability, requirements, expanded, agenda))
            elif abs(key) in self.grounding.literals:
                choice, outcome_indices = self.grounding.get_satisfying_outcomes(key)
                if outcome_indices := outcome_indices & requirements.get(choice, outcome_indices):
                    requirements = requirements | {choice: outcome_indices}
                    stack.append(
                        (
                            math.prod(
                                map(self.sum_probabilities, requirements, requirements.values(), strict=True)
                            ),
                            requirements,
                            expanded,
                            agenda,
                        )
                    )
            else:
                is_conjunction, keys = self._decompose_node(key)
                expanded, ancestors = expanded | {key}, ancestors | {key}
                branches = (
                    [keys]
                    if is_conjunction
                    else [[k] for k in sorted(keys, key=self._estimate_probability, reverse=True)]
                )
                stack += [
                    (probability, requirements, expanded, (*((part, ancestors) for part in branch), *agenda))
                    for branch in branches[::-1]
                ]
        return best_proof

    def _estimate_probability(self, key: NodeKey) -> float:
        """Estimate the best proof's probability by assuming independence, to order the branches."""
        if not key:
            return float(key == 0)
        if abs(key) in self.grounding.literals:
            return self.sum_probabilities(*self.grounding.get_satisfying_outcomes(key))
        if key not in self._estimates:
            self._estimates[key] = 0.0
            is_conjunction, keys = self._decompose_node(key)
            estimates = [self._estimate_probability(part) for part in keys]
            self._estimates[key] = math.prod(estimates) if is_conjunction else max(estimates, default=0.0)
        return self._estimates[key]
