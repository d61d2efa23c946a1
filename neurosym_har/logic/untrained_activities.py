"""Classification of the activities that have no training examples: rule-only activities and categories."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import product
from typing import TYPE_CHECKING

from problog.logic import And, Term
from pysdd.sdd import SddNode

from neurosym_har.logic.declarations import Concept
from neurosym_har.logic.diagram import Diagram, find_relevant_concepts, project_onto_concepts
from neurosym_har.logic.grounding import SYMBOLIC_WINDOW, ground_activities
from neurosym_har.logic.source import RuleFile, Statement, iter_calls
from neurosym_har.logic.states import UNKNOWN, RulePrior, States, get_state_predicates

if TYPE_CHECKING:
    from neurosym_har.logic.program import Program

# A clause that allows more combinations of the concepts that it depends on gets no prior.
MAX_COMBINATIONS_PER_CLAUSE = 32


def build_states(program: Program, trained_labels: Collection[str]) -> States:
    """Analyse a program without states for a model that was trained on `trained_labels`."""
    sizes = {concept.name: len(concept.values) for concept in program.concepts}
    trained_values = {
        label: {name: values for name, values in allowed_values.items() if len(values) < sizes[name]}
        for label, allowed_values in program.find_allowed_values().items()
        if label in trained_labels and all(allowed_values.values())
    }
    untrained_labels = [label for label in program.activities if label not in trained_labels]
    priors = _find_rule_priors(program, untrained_labels) if untrained_labels else []
    base_labels = {*trained_values, *(prior.activity for prior in priors)}
    categories = frozenset(label for label in untrained_labels if _is_category(program, label, base_labels))
    labels = {name: terms[0] for name, terms in program.label_terms.items()}
    return States(labels, trained_values, priors, categories, _has_unknown_cycle(program, categories))


def _find_rule_priors(program: Program, untrained_labels: Sequence[str]) -> list[RulePrior]:
    """List the combinations of each clause that describes a movement which no trained activity covers.

    Two restrictions keep rule edits monotone. A clause that reads `activity/2` has no prior, so that it
    changes nothing that it reads. A weighted clause has one only if it is its activity's first clause, since
    it would otherwise take probability from more certain clauses.
    """
    grounding, label_keys = ground_activities(program.clause_store)
    derived_statements = _find_dependent_statements(
        program.source, lambda call: call.signature == "activity/2"
    )
    clause_keys = []
    for label in untrained_labels:
        goal, is_first = Term("activity", SYMBOLIC_WINDOW, program.label_terms[label][0]), True
        for head, statement in program.source.find_heads("activity/2"):
            is_other_label = head.args[1].is_ground() and head.args[1] != goal.args[1]
            if is_other_label or statement.body is None or statement in derived_statements:
                continue
            key = grounding.ground_condition(And(Term("=", head.with_probability(), goal), statement.body))
            if key is not None:
                clause_keys.append((label, key, head.probability is not None, is_first))
                is_first = False
    diagram = Diagram(grounding)
    untrained_terms = {term for label in untrained_labels for term in program.label_terms[label]}
    trained_nodes = [
        diagram.compile_node(key) for term, key in label_keys.items() if term not in untrained_terms
    ]
    priors: dict[frozenset, RulePrior] = {}
    for label, key, has_weight, is_first in clause_keys:
        body = diagram.compile_node(key)
        region = project_onto_concepts(diagram, body)
        is_exclusive = all(diagram.conjoin(region, node).is_false() for node in trained_nodes)
        if is_exclusive and (is_first or (not has_weight and region == body)):
            for prior in _iter_priors(label, diagram, region, program.concepts):
                combination = frozenset(prior.values.items())
                if (
                    combination not in priors
                    or prior.uniform_probability < priors[combination].uniform_probability
                ):
                    priors[combination] = prior
    return list(priors.values())


def _iter_priors(
    label: str, diagram: Diagram, region: SddNode, concepts: Sequence[Concept]
) -> Iterator[RulePrior]:
    """Yield a prior for each combination of the relevant concepts that lies in `region`."""
    relevant_names = find_relevant_concepts(diagram, region)
    concepts = [concept for concept in concepts if concept.name in relevant_names]
    choices = [
        [(c.name, v) for v in c.values if not (region & diagram.get_value_node(c.name, v)).is_false()]
        for c in concepts
    ]
    if region.is_false() or math.prod(map(len, choices)) > MAX_COMBINATIONS_PER_CLAUSE:
        return
    combinations = [
        dict(pairs)
        for pairs in product(*choices)
        if not diagram.conjoin(region, *(diagram.get_value_node(*pair) for pair in pairs)).is_false()
    ]
    uniform_probability = len(combinations) / math.prod(len(concept.values) for concept in concepts)
    yield from (RulePrior(label, values, uniform_probability) for values in combinations)


def _is_category(program: Program, label: str, base_labels: Collection[str]) -> bool:
    """Whether `label` is unsatisfiable or, ignoring rule weights, holds wherever a base activity does."""
    diagram, nodes = program.diagram, program.activity_nodes
    if label in base_labels:
        return False
    region = project_onto_concepts(diagram, nodes[label])
    return region.is_false() or any((nodes[other] & ~region).is_false() for other in base_labels)


def _has_unknown_cycle(program: Program, categories: Collection[str]) -> bool:
    def is_unknown_call(call: Term) -> bool:
        if call.signature == "activity/2":
            return str(call.args[1]) == UNKNOWN
        return call.signature == f"{UNKNOWN}/1" and UNKNOWN in get_state_predicates(program.source)

    statements = _find_dependent_statements(program.source, is_unknown_call)
    category_terms = {term for label in categories for term in program.label_terms[label]}
    heads = program.source.find_heads("activity/2")
    return any(statement in statements and head.args[1] not in category_terms for head, statement in heads)


def _find_dependent_statements(source: RuleFile, is_target: Callable[[Term], bool]) -> set[Statement]:
    """Return the statements that call a target, directly or through predicates other than `activity/2`."""
    calls = {statement: list(iter_calls(statement.body)) for statement in source.statements}
    statements: set[Statement] = set()
    while True:
        signatures = {head.signature for statement in statements for head in statement.heads} - {"activity/2"}
        callers = {s for s in calls if any(is_target(c) or c.signature in signatures for c in calls[s])}
        if callers == statements:
            return statements
        statements = callers
