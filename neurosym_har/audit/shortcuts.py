"""Reasoning shortcuts: permutations of concepts and values that leave every label's probability unchanged.

Training on labels alone cannot distinguish such a permutation from the intended concepts. The search uses
polynomial identity testing: label probabilities are polynomials in the concept probabilities, and two
polynomials that agree at a random point are almost surely equal. It backtracks over columns, which are
(concept, value) pairs, and maps a column only to one where a random weight has the same effect on the labels.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from neurosym_har.errors import emit_notice
from neurosym_har.logic import Program
from neurosym_har.logic.diagram import find_relevant_concepts

MAX_TRIAL_COUNT = 5_000


@dataclass(frozen=True)
class Shortcut:
    """The concepts that one permutation changes, and its description."""

    concepts: tuple[str, ...]
    description: str


def find_shortcuts(program: Program, labels: Sequence[str]) -> tuple[list[str], list[Shortcut]]:
    """Return the concepts on which no label depends, and label-preserving permutations of the others.

    Any value that can map to another does so under a composition of the returned permutations.
    """
    search = _SymmetrySearch(program, labels)
    relevant = find_relevant_concepts(program.diagram, *program.build_label_nodes(labels))
    # Concepts that share a network cannot be permuted independently.
    network_counts = Counter(concept.network for concept in program.concepts)
    permutable = {c.name for c in program.concepts if network_counts[c.network] == 1 and c.name in relevant}
    names = [name for name, _ in program.columns]
    # Interleaving the concepts prunes a wrong choice early if only a combination of concepts excludes it.
    order = np.argsort(search.value_indices, kind="stable")
    columns = np.array([column for column in order if names[column] in permutable], dtype=int)
    effects = search.evaluate_labels(1 + np.eye(len(names)))
    candidates = {c: columns[_is_close(effects[columns], effects[c])].tolist() for c in columns.tolist()}
    search.candidates = {column: targets for column, targets in candidates.items() if len(targets) > 1}
    fixed_points = {column: column for column in range(len(names)) if column not in search.candidates}
    orbits, shortcuts = np.arange(len(names)), []
    for column, targets in search.candidates.items():
        for target in targets:
            if orbits[column] == orbits[target]:
                continue
            if mapping := search.complete_mapping(fixed_points, column, [target]):
                shortcuts.append(_describe_mapping(program, mapping))
                for source, image in mapping.items():
                    orbits[orbits == orbits[image]] = orbits[source]
    if search.trial_count > MAX_TRIAL_COUNT:
        emit_notice(
            f"{program.name}: the search for reasoning shortcuts stopped at its limit of {MAX_TRIAL_COUNT:,} "
            "trials. There may be more shortcuts."
        )
    return [concept.name for concept in program.concepts if concept.name not in relevant], shortcuts


class _SymmetrySearch:
    """A backtracking search for label-preserving column permutations.

    Attributes:
        concept_indices, value_indices: (column,), each column's concept, and its value within that concept.
        candidates: The possible images of each column that has more than one.
    """

    def __init__(self, program: Program, labels: Sequence[str]) -> None:
        self.circuit = program.compile_label_circuit(labels).requires_grad_(False)
        self.value_counts = np.array([len(concept.values) for concept in program.concepts])
        self.concept_indices = np.repeat(np.arange(len(self.value_counts)), self.value_counts)
        self.value_indices = np.concatenate([np.arange(count) for count in self.value_counts])
        # Each concept is skewed to its first value, since uniform inputs cancel in a long XOR chain.
        skew = np.where(self.value_indices, 1, 20)
        self.weights = np.random.default_rng(0).uniform(2, 9, len(skew)) * skew
        self.candidates: dict[int, list[int]] = {}
        self.trial_count = 0

    def evaluate_labels(self, weights: np.ndarray) -> np.ndarray:
        """Map unnormalised weights (batch, column) to log-probabilities (batch, label)."""
        totals = np.add.reduceat(weights, np.cumsum(self.value_counts) - self.value_counts, axis=1)
        return self.circuit(torch.from_numpy(np.log(weights / totals[:, self.concept_indices]))).numpy()

    def complete_mapping(
        self, mapping: dict[int, int], column: int, targets: list[int]
    ) -> dict[int, int] | None:
        """Extend `mapping` to a permutation that maps `column` to one of `targets`; None if none exists."""
        concepts, used_columns = self.concept_indices, set(mapping.values())
        concept_mapping = {concepts[source]: concepts[target] for source, target in mapping.items()}
        if concepts[column] in concept_mapping:
            target_concepts = {concept_mapping[concepts[column]]}
        else:
            is_same_size = self.value_counts == self.value_counts[concepts[column]]
            target_concepts = set(np.flatnonzero(is_same_size)) - set(concept_mapping.values())
        targets = [c for c in targets if c not in used_columns and concepts[c] in target_concepts]
        self.trial_count += 1
        if not targets or self.trial_count > MAX_TRIAL_COUNT:
            return None
        weights = np.ones((1 + len(targets), len(concepts)))
        weights[0, [*mapping, column]] = self.weights[[*mapping, column]]
        weights[1:, list(mapping.values())] = self.weights[list(mapping)]
        weights[np.arange(1, len(weights)), targets] = self.weights[column]
        log_probs = self.evaluate_labels(weights)
        for target in np.array(targets)[_is_close(log_probs[1:], log_probs[0])].tolist():
            extended = mapping | {column: target}
            next_column = next((other for other in self.candidates if other not in extended), None)
            if next_column is None:
                return extended
            # Trying the identity first and a transposition second gives the smallest permutation.
            order = sorted(
                self.candidates[next_column], key=lambda c: (c != next_column, extended.get(c) != next_column)
            )
            if permutation := self.complete_mapping(extended, next_column, order):
                return permutation
        return None


def _is_close(log_probs: np.ndarray, reference: np.ndarray) -> np.ndarray:
    return np.isclose(log_probs, reference, rtol=0, atol=1e-11).all(axis=-1)


def _describe_mapping(program: Program, mapping: dict[int, int]) -> Shortcut:
    moves = {program.columns[a]: program.columns[b] for a, b in sorted(mapping.items()) if a != b}
    concept_mapping = {name: target[0] for (name, _), target in moves.items()}
    clauses = []
    for name, target_name in concept_mapping.items():
        values = [value for concept, value in moves if concept == name]
        if target_name == name:
            clauses.append(f"{name} exchanges {(' and ' if len(values) == 2 else ', ').join(values)}")
        elif concept_mapping[target_name] != name:
            clauses.append(f"{name} replaces {target_name}")
        elif name < target_name:
            is_flipped = any(moves[name, value][1] != value for value in values)
            clauses.append(
                f"{name} and {target_name} are swapped{' with their values permuted' * is_flipped}"
            )
    return Shortcut(tuple(concept_mapping), " while ".join(clauses))
