"""Detection of edited rules that depend on concept outputs that training left unconstrained."""

from collections.abc import Collection, Sequence
from functools import cache
from itertools import combinations

from pysdd.sdd import SddNode

from neurosym_har.errors import format_short_list
from neurosym_har.logic.diagram import find_relevant_concepts, project_onto_concepts
from neurosym_har.logic.program import Program

MAX_MESSAGE_COUNT = 10


def describe_untrained_uses(
    trained: Program, labels: Sequence[str], edited: Program, observed: Collection[str] = ()
) -> list[str]:
    """Describe each new or changed activity of `edited` that depends on an unconstrained concept.

    A concept network gets a gradient only where its output affects the label. If the rules test the arms
    only when the legs are still, the arm networks' outputs are arbitrary during running.

    Args:
        trained: The program under which the networks were trained.
        labels: The activities of `trained` that occur in the training data.
        edited: The program that replaces `trained`.
        observed: The concepts that were supervised directly, for every label.
    """
    diagram = edited.diagram
    labels = [label for label in labels if label in trained.activities]
    label_regions = {
        label: project_onto_concepts(trained.diagram, node, diagram)
        for label, node in zip(labels, trained.build_label_nodes(labels), strict=True)
    }

    def restrict_node(node: SddNode, concept: str, value: str) -> SddNode:
        return project_onto_concepts(diagram, node, assumed_values={concept: value})

    @cache
    def find_free_region(label: str, concept: str, values: tuple[str, ...]) -> SddNode:
        """Return the region where `label` holds for both `values`, in which `concept` is a free variable."""
        return diagram.conjoin(*(restrict_node(label_regions[label], concept, value) for value in values))

    def find_free_labels(node: SddNode, concept: str, values: tuple[str, ...]) -> list[str]:
        """Return the labels that leave `concept` free in a region where `node` depends on it."""
        cofactors = {value: restrict_node(node, concept, value) for value in values}
        differences = {
            (a, b): diagram.disjoin(cofactors[a] & ~cofactors[b], cofactors[b] & ~cofactors[a])
            for a, b in combinations(values, 2)
        }
        return [
            label
            for label in labels
            if any(
                not diagram.conjoin(difference, find_free_region(label, concept, pair)).is_false()
                for pair, difference in differences.items()
            )
        ]

    messages: list[str] = []
    for activity, node in edited.activity_nodes.items():
        if len(messages) >= MAX_MESSAGE_COUNT:
            return [*messages[:MAX_MESSAGE_COUNT], "More rules may rely on unconstrained concepts."]
        node, old_node = project_onto_concepts(diagram, node), trained.activity_nodes.get(activity)
        if node.is_false():
            continue
        if old_node is not None and project_onto_concepts(trained.diagram, old_node, diagram) == node:
            continue
        if all(diagram.conjoin(node, region).is_false() for region in label_regions.values()):
            messages.append(
                f"{activity} is a combination of concepts that no training label had, so training never "
                "constrained the networks there. Test it on labelled data before you rely on it."
            )
        relevant_concepts = find_relevant_concepts(diagram, node) - set(observed)
        for concept in (concept for concept in edited.concepts if concept.name in relevant_concepts):
            if free_labels := find_free_labels(node, concept.name, concept.values):
                messages.append(
                    f"{activity} relies on {concept.name} during {format_short_list(free_labels, 6)}, "
                    "where training never constrained it: the trained rules accept either value there. "
                    f"Train with examples of {activity} before you rely on it."
                )
    return messages
