"""Conversion of activity rules to an equivalent decision tree, where one exists."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import product

from problog.logic import Term, Var

from neurosym_har.logic.clauses import NodeKey
from neurosym_har.logic.grounding import SYMBOLIC_WINDOW, Grounding
from neurosym_har.logic.program import Program
from neurosym_har.logic.source import format_unquoted

MAX_PATH_COUNT = 512
# Maps each concept on a root-to-leaf path to its allowed values.
Conditions = dict[str, frozenset[str]]


@dataclass(frozen=True)
class DecisionNode:
    """A test of `concept` with one branch per group of values, or a leaf if `concept` is None.

    A leaf's `activity` is None where no rule applies.
    """

    concept: str | None = None
    branches: tuple[tuple[tuple[str, ...], DecisionNode], ...] = ()
    activity: str | None = None

    @property
    def depth(self) -> int:
        """The maximum number of tests on a path to a leaf."""
        return max((child.depth + 1 for _, child in self.branches), default=0)

    @property
    def leaves(self) -> list[str | None]:
        """The activity of each leaf, in branch order."""
        return [leaf for _, child in self.branches for leaf in child.leaves] or [self.activity]


class _NotATreeError(Exception):
    pass


def build_decision_tree(program: Program, activities: Collection[str] | None = None) -> DecisionNode | None:
    """Build the tree whose paths are the rules of `activities` (default: all); None if there is none."""
    grounding, label = program.create_grounding(), Var("Label")
    answers = grounding.ground_bindings(Term("activity", SYMBOLIC_WINDOW, label), [label])
    try:
        paths = [
            (format_unquoted(name), path)
            for (name,), key in answers.items()
            if activities is None or format_unquoted(name) in activities
            for path in _expand_to_dnf(grounding, key, 0)
        ]
        return _build_subtree(paths, {concept.name: concept.values for concept in program.concepts})
    except _NotATreeError:
        return None


def _expand_to_dnf(grounding: Grounding, key: NodeKey, depth: int) -> list[Conditions]:
    """Expand a ground node to disjunctive normal form. Probabilistic facts are treated as true."""
    if not key:
        return [] if key is None else [{}]
    if abs(key) in grounding.literals:
        choice, outcome_indices = grounding.get_satisfying_outcomes(key)
        values = frozenset(choice.outcomes[index] for index in outcome_indices)
        return [{choice.concept.name: values} if choice.concept else {}]
    if depth > 32:
        raise _NotATreeError
    is_conjunction, parts = grounding.decompose_node(key)
    disjuncts: list[Conditions] = [{}] if is_conjunction else []
    for part in parts:
        paths = _expand_to_dnf(grounding, part, depth + 1)
        if is_conjunction:
            conjunctions = (
                a | b | {name: a[name] & b[name] for name in a.keys() & b}
                for a, b in product(disjuncts, paths)
            )
            disjuncts = [path for path in conjunctions if all(path.values())]
        else:
            disjuncts += paths
        if len(disjuncts) > MAX_PATH_COUNT:
            raise _NotATreeError
    return disjuncts


def _build_subtree(
    paths: list[tuple[str, Conditions]], domains: Mapping[str, tuple[str, ...]]
) -> DecisionNode:
    activities = {name for name, _ in paths}
    if not paths or (len(activities) == 1 and not all(path for _, path in paths)):
        return DecisionNode(activity=next(iter(activities), None))
    # Split on a concept that every remaining path tests.
    concept = next((name for name in domains if all(name in path for _, path in paths)), None)
    if concept is None:
        raise _NotATreeError
    groups: dict[tuple[int, ...], list[str]] = {}
    for value in domains[concept]:
        path_indices = tuple(i for i, (_, path) in enumerate(paths) if value in path[concept])
        groups.setdefault(path_indices, []).append(value)
    branches: dict[DecisionNode, tuple[str, ...]] = {}
    for path_indices, group in groups.items():
        remaining_paths = [
            (paths[i][0], {name: values for name, values in paths[i][1].items() if name != concept})
            for i in path_indices
        ]
        child = _build_subtree(remaining_paths, domains)
        branches[child] = (*branches.get(child, ()), *group)
    return DecisionNode(concept, tuple((group, child) for child, group in branches.items()))
