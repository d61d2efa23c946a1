"""The losses of the concept networks."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from pysdd.sdd import SddNode
from torch import Tensor, nn
from torch.nn.functional import nll_loss

from neurosym_har.logic import Program
from neurosym_har.logic.circuit import Circuit
from neurosym_har.logic.diagram import find_relevant_concepts, project_onto_concepts
from neurosym_har.model.binding import bind_outputs
from neurosym_har.model.compiled_rules import normalise_concepts
from neurosym_har.support.settings import Engine

# The weight of a uniform target for a concept that is irrelevant to the label. An observed value has 1.
FREE_CONCEPT_WEIGHT = 0.25
# The weight of "no trained activity holds" for a generated input. Each of its concept values has 1.
UNCOVERED_WEIGHT = 8.0
# Temperature scaling multiplies the logits by at most this.
MAX_LOGIT_SCALE = 6.0
# The label indices of generated inputs whose combination a trained activity covers, and of the others.
COVERED_INDEX, UNCOVERED_INDEX = -1, -2
# The step size and the range of the logarithm of the Lagrange multiplier.
_MULTIPLIER_STEP, _MAX_LOG_MULTIPLIER = 0.6, 3.5


class RuleLoss(nn.Module):
    """The mean negative log-probability that the rules give to each window's label.

    Args:
        labels: The activities that occur as labels. The targets are indices into them.
    """

    circuit: Any
    output_indices: Tensor | None

    def __init__(self, program: Program, labels: list[str], engine: Engine = "circuit") -> None:
        super().__init__()
        self._uses_deepproblog = engine == "deepproblog"
        if self._uses_deepproblog:
            from neurosym_har.logic.deepproblog_engine import DeepProbLogCircuit

            self.circuit = DeepProbLogCircuit(program, labels)
        else:
            self.circuit = program.compile_label_circuit(labels)
        indices = bind_outputs(program, program)
        has_shared_networks = indices != list(range(len(indices)))
        self.register_buffer("output_indices", torch.tensor(indices) if has_shared_networks else None)

    def select_columns(self, log_probs: Tensor) -> Tensor:
        """Map the networks' outputs to the program's columns, which differ if concepts share a network."""
        return log_probs if self.output_indices is None else log_probs[:, self.output_indices]

    def forward(self, log_probs: Tensor, targets: Tensor) -> Tensor:
        if self._uses_deepproblog:  # It evaluates only the target, since each label costs it a query.
            return -self.circuit(self.select_columns(log_probs), targets).mean()
        return nll_loss(self.circuit(self.select_columns(log_probs)), targets)


class ConceptLoss(nn.Module):
    """`RuleLoss` plus a cross-entropy on single concepts.

    A row of the targets is a label index, and then the weight of each column in the cross-entropy.
    """

    def __init__(self, rule_loss: RuleLoss) -> None:
        super().__init__()
        self.rule_loss = rule_loss

    def forward(self, log_probs: Tensor, targets: Tensor) -> Tensor:
        log_likelihood = (self.rule_loss.select_columns(log_probs) * targets[:, 1:]).sum()
        return self.rule_loss(log_probs, targets[:, 0].long()) - log_likelihood / len(targets)


class OpenSetLoss(nn.Module):
    """`ConceptLoss` for batches that include generated inputs, whose label index is negative.

    Uncovered inputs are pushed away from all trained activities. Their weight is a Lagrange multiplier, which
    each call adjusts so that `rejection_rate` of the real inputs are `unknown` (a Neyman-Pearson constraint).
    """

    def __init__(
        self, rule_loss: RuleLoss, program: Program, labels: Sequence[str], rejection_rate: float
    ) -> None:
        super().__init__()
        self.rejection_rate = rejection_rate
        self.rule_loss, self.uncovered_circuit = rule_loss, compile_uncovered_circuit(program, labels)
        self._value_counts = [len(concept.values) for concept in program.concepts]
        self._log_multiplier = 0.0

    def build_generated_targets(self, combinations: Tensor) -> Tensor:
        """Convert one-hot combinations (input, column) to targets."""
        is_uncovered = self.uncovered_circuit((combinations + 1e-9).log()).exp() > 0.5
        return torch.cat([torch.where(is_uncovered, UNCOVERED_INDEX, COVERED_INDEX), combinations], 1)

    def forward(self, log_probs: Tensor, targets: Tensor) -> Tensor:
        columns, label_indices = self.rule_loss.select_columns(log_probs), targets[:, 0].long()
        losses = -(columns * targets[:, 1:]).sum(1)
        uncovered_losses = losses - UNCOVERED_WEIGHT * self.uncovered_circuit(columns)[:, 0]
        multiplier = math.exp(self._log_multiplier)
        total = torch.where(label_indices == UNCOVERED_INDEX, multiplier * uncovered_losses, losses).sum()
        if (is_real := label_indices >= 0).any():
            total += self.rule_loss(log_probs[is_real], label_indices[is_real]) * is_real.sum()
            self._update_multiplier(columns.detach()[is_real])
        return total / len(targets)

    def _update_multiplier(self, real_columns: Tensor) -> None:
        sharpened = normalise_concepts(MAX_LOGIT_SCALE * real_columns, self._value_counts)
        actual_rate = float((self.uncovered_circuit(sharpened).exp() > 0.5).float().mean())
        log_multiplier = self._log_multiplier + _MULTIPLIER_STEP * (self.rejection_rate - actual_rate)
        self._log_multiplier = min(max(log_multiplier, -_MAX_LOG_MULTIPLIER), _MAX_LOG_MULTIPLIER)


def compile_uncovered_circuit(program: Program, labels: Sequence[str]) -> Circuit:
    """Compile the probability (batch, 1) that the concepts' values satisfy the rule of none of `labels`."""
    return program.compile_circuit([~_build_covered_node(program, labels)]).requires_grad_(False)


def has_gaps(program: Program) -> bool:
    """Whether some combination of concept values satisfies no rule."""
    return not _build_covered_node(program, program.activities).is_true()


def _build_covered_node(program: Program, labels: Sequence[str]) -> SddNode:
    diagram = program.diagram
    return diagram.disjoin(
        *(project_onto_concepts(diagram, program.activity_nodes[label]) for label in labels)
    )


def encode_observed_values(program: Program, observed: Mapping[str, np.ndarray], window_count: int) -> Tensor:
    """Return (window, column): 1 for each value that a camera or the manifest gives."""
    zeros = np.zeros(window_count)
    columns = [observed[name] == value if name in observed else zeros for name, value in program.columns]
    return torch.from_numpy(np.stack(columns, axis=1)).float()


def build_concept_targets(
    program: Program, labels: list[str], label_indices: Tensor, observed: Tensor
) -> Tensor:
    """Build the targets of `ConceptLoss` from `encode_observed_values`.

    An observed value has the weight 1. A concept that is neither observed nor relevant to the label has a
    small weight on all of its values, so that its network stays uncertain there (outlier exposure).
    """
    is_free = []
    for node in program.build_label_nodes(labels):
        relevant_names = find_relevant_concepts(program.diagram, node)
        relevant_networks = {
            concept.network for concept in program.concepts if concept.name in relevant_names
        }
        is_free.append([concept.network not in relevant_networks for concept in program.concepts])
    weights = observed.clone()
    parts = weights.split([len(concept.values) for concept in program.concepts], 1)
    for part, is_concept_free in zip(parts, torch.tensor(is_free)[label_indices].T, strict=True):
        part[is_concept_free & ~part.any(1)] = FREE_CONCEPT_WEIGHT / part.shape[1]
    return torch.cat([label_indices[:, None], weights], 1)
