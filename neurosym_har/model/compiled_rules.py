"""The path from the concept networks' outputs to the probabilities of activities."""

from collections.abc import Collection
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from neurosym_har.logic import Program

# The prior odds that a movement which matches no trained activity is a given rule-only activity, and not
# unknown. They are below 1, so under networks that are no better than chance `unknown` keeps more.
RULE_ONLY_ODDS = 0.9
# The networks are calibrated on trained activities, and are overconfident for others.
RULE_ONLY_TEMPERATURE = 6.0
MIN_LOG_PROBABILITY = -60.0


class RuleOutputs(NamedTuple):
    """The fields of `Inference` that the circuits compute."""

    log_probs: Tensor
    concepts: Tensor
    probabilities: np.ndarray
    outcomes: np.ndarray


class CompiledRules:
    """The circuits of a program, for a model that was trained on `trained_labels`.

    Attributes:
        program: The rules with each window's state and the rule priors.
        is_candidate: (activity,), false for a category, which is never a window's answer.
        value_counts: The number of values of each concept.
    """

    def __init__(self, program: Program, trained_labels: Collection[str]) -> None:
        self.program = program.with_states(trained_labels)
        assert self.program.states
        priors, categories = self.program.states.priors, self.program.states.categories
        self.is_candidate = np.array([activity not in categories for activity in program.activities])
        self.value_counts = [len(concept.values) for concept in program.concepts]
        is_required = [
            [prior.values.get(name) == value for name, value in program.columns] for prior in priors
        ]
        self._prior_columns = torch.tensor(is_required).reshape(len(priors), len(program.columns)).T
        chances = torch.tensor([prior.uniform_probability for prior in priors])
        # A broad clause is probable by chance alone, so its odds are lower.
        self._prior_log_odds = (RULE_ONLY_ODDS * (1 - chances) ** 3 / chances).log()

    @cached_property
    def activity_circuit(self) -> nn.Module:
        return self.program.activity_circuit().requires_grad_(False)

    @cached_property
    def _outcome_circuit(self) -> nn.Module:
        return self.program.compile_outcome_circuit().requires_grad_(False)

    @cached_property
    def _concept_circuit(self) -> nn.Module:
        return self.program.compile_concept_circuit().requires_grad_(False)

    def evaluate_circuits(self, concept_log_probs: Tensor, states: np.ndarray) -> RuleOutputs:
        """Evaluate the rules on the arguments of `build_inputs`."""
        log_probs = self.build_inputs(concept_log_probs.cpu(), states)
        # Double precision keeps the order of activities that are all very improbable.
        probabilities = self.activity_circuit(log_probs).double().exp().numpy()
        outcomes = self._outcome_circuit(log_probs).double().exp().numpy()
        return RuleOutputs(log_probs, self._concept_circuit(log_probs), probabilities, outcomes)

    def build_inputs(self, concept_log_probs: Tensor, states: np.ndarray) -> Tensor:
        """Build the circuits' input from the networks' output (window, column) and `states` (window, 3)."""
        columns = [concept_log_probs, torch.from_numpy(states).log().to(concept_log_probs)]
        if len(self._prior_log_odds):
            softened = normalise_concepts(concept_log_probs / RULE_ONLY_TEMPERATURE, self.value_counts)
            log_odds = softened @ self._prior_columns.to(softened) + self._prior_log_odds.to(softened)
            columns.append(nn.functional.pad(log_odds, (1, 0)).log_softmax(1))
        return torch.cat(columns, 1)


def normalise_concepts(logits: Tensor, value_counts: list[int]) -> Tensor:
    """Apply a log-softmax to each concept's columns of `logits` (window, column)."""
    parts = logits.clamp(min=MIN_LOG_PROBABILITY).split(value_counts, 1)
    return torch.cat([part.log_softmax(1) for part in parts], 1)
