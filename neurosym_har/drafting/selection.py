"""Feature selection over the concepts of a draft."""

from collections import Counter
from collections.abc import Sequence
from itertools import combinations

from neurosym_har.drafting.concept_table import RuleSpec


def select_varying_concepts(concepts: Sequence[str], specs: Sequence[RuleSpec]) -> list[str]:
    """Return the concepts with more than one value; a constant concept has no training signal."""
    return [concept for concept in concepts if len(_count_values(concept, specs)) > 1]


def eliminate_redundant_concepts(concepts: Sequence[str], specs: Sequence[RuleSpec]) -> list[str]:
    """Return the concepts that remain after backward elimination.

    A concept is kept if at least two of its values are shared by several activities and no earlier concept
    separates the same pairs, because only shared values generalise to a new activity. Any other concept is
    kept only if its removal would make a pair of activities indistinguishable.
    """
    selected, separated_pair_count = list(concepts), _count_separated_pairs(concepts, specs)
    separations = [_compute_pair_separation(concept, specs) for concept in concepts]
    candidates = [
        concept
        for index, concept in enumerate(concepts)
        if _count_shared_values(concept, specs) < 2 or separations[index] in separations[:index]
    ]
    candidates.reverse()
    for concept in sorted(candidates, key=lambda concept: _count_shared_values(concept, specs)):
        remaining = [other for other in selected if other != concept]
        if _count_separated_pairs(remaining, specs) == separated_pair_count:
            selected = remaining
    return selected


def group_indistinguishable(concepts: Sequence[str], specs: Sequence[RuleSpec]) -> list[list[str]]:
    """Return the connected components of the activities whose rules are not mutually exclusive."""
    group_by_activity = {spec.activity: {spec.activity} for spec in specs}
    for first, second in combinations(specs, 2):
        if not first.differs_from(second, concepts):
            group = group_by_activity[first.activity] | group_by_activity[second.activity]
            group_by_activity |= dict.fromkeys(group, group)
    groups = {
        tuple(name for name in group_by_activity if name in group): None
        for group in group_by_activity.values()
    }
    return [list(group) for group in groups if len(group) > 1]


def _count_values(concept: str, specs: Sequence[RuleSpec]) -> Counter[tuple[str, ...]]:
    return Counter(spec.values[concept] for spec in specs if concept in spec.values)


def _count_shared_values(concept: str, specs: Sequence[RuleSpec]) -> int:
    return sum(count > 1 for count in _count_values(concept, specs).values())


def _compute_pair_separation(concept: str, specs: Sequence[RuleSpec]) -> list[bool]:
    """Return, for each pair of specs, whether `concept` makes them mutually exclusive."""
    return [first.differs_from(second, [concept]) for first, second in combinations(specs, 2)]


def _count_separated_pairs(concepts: Sequence[str], specs: Sequence[RuleSpec]) -> int:
    return sum(first.differs_from(second, concepts) for first, second in combinations(specs, 2))
