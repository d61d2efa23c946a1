"""Training of the concept networks under the rules, on real and generated inputs."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from neurosym_har.backbones import Backbone, Tunable
from neurosym_har.backbones.base import Batch
from neurosym_har.logic import Program
from neurosym_har.model.binding import find_trained_concept, get_output_sizes, index_by_network
from neurosym_har.model.heads import PAPER_HIDDEN_SIZES, Heads
from neurosym_har.model.replay_buffer import ReplayBuffer
from neurosym_har.model.state import ModelState
from neurosym_har.optimisation import use_torch_seed
from neurosym_har.support.settings import Settings
from neurosym_har.training.calibration import calibrate_temperature, fit_feature_range
from neurosym_har.training.fitting import (
    DEFAULT_STEP_COUNT,
    ReplayLoss,
    fit_heads,
    fit_scaling,
    tune_backbone,
)
from neurosym_har.training.generation import InputModel
from neurosym_har.training.objective import (
    ConceptLoss,
    OpenSetLoss,
    RuleLoss,
    build_concept_targets,
    encode_observed_values,
    has_gaps,
)
from neurosym_har.training.ridge import PENALTY_FRACTIONS, average_within_clips, fit_class_scores
from neurosym_har.windows.cutting import Windows

# Networks need few steps after tuning, or on class scores, which are nearly linear in concepts.
SHORT_STEP_COUNT, CLASS_SCORE_EXAMPLE_COUNT = 400, 16_384
# The number of generated inputs per real one.
GENERATED_RATIO = 2 / 3
# The range of a random factor on class scores. Scores are smaller for an unseen person than out of fold,
# and larger for a person in the training data.
SCORE_SCALE_RANGE = (0.7, 1.15)
# The fraction of the real inputs that may be `unknown`: of augmented held-out scores, and of plain features.
HELD_OUT_REJECTION_RATE, IN_SAMPLE_REJECTION_RATE = 0.13, 0.01
# The rate of held-out scores after adaptation, which must accept the new person's weaker scores.
ADAPTED_REJECTION_RATE = 0.01
# Adaptation fine-tunes the networks on class scores, since a new initialisation alone changes the accuracy.
FINE_TUNING_LEARNING_RATE, FINE_TUNING_EPOCH_COUNT = 0.002, 1


class TrainedNetworks(NamedTuple):
    """The concept networks, and the rules with their learned `t(p)`; after tuning, also its last batches."""

    program: Program
    heads: Heads
    epoch_count: int
    last_batches: Sequence[Batch] = ()


@dataclass(frozen=True, eq=False)
class ConceptTrainer:
    """Trains the concept networks of `program` over `backbone`. It uses torch's global random state.

    Attributes:
        labels: The activities that have training examples, in the order of the rules.
        custom_networks: The user's modules, by the name of a concept or of its network.
        base: The state of a model whose networks are the starting point.
        is_adaptation: Whether `base` is being adapted to a new person or room.
    """

    program: Program
    labels: list[str]
    backbone: Backbone
    settings: Settings
    custom_networks: Mapping[str, nn.Module] = field(default_factory=dict)
    base: ModelState | None = None
    is_adaptation: bool = False

    def fit(self, buffer: ReplayBuffer, tuned: TrainedNetworks | None = None) -> TrainedNetworks:
        """Train on fixed features, after `tune` if the backbone is tunable."""
        if self.backbone.has_principal_features and self.settings.scale:
            return self._fit_on_class_scores(buffer)
        heads = tuned.heads if tuned else self._create_heads()
        # Augmented features, such as those of a window without its camera, must not become `unknown`.
        for batch in tuned.last_batches if tuned else ():
            buffer += replace(buffer[batch.window_indices.numpy()], features=batch.features)
        if self.base:
            standardised = torch.cat([heads.bounds, heads.standardise_features(buffer.features)])
            heads.bounds.copy_(torch.stack(standardised.aminmax(dim=0)))
        elif self.settings.scale and not tuned:
            fit_scaling(heads, buffer.features)
        standardised = heads.standardise_features(buffer.features)
        inputs = heads.join_inputs(heads.project_features(standardised), standardised)
        targets, input_model = self._build_targets(buffer), self._fit_input_model(inputs, buffer)
        generated = input_model.sample_untrained(round(GENERATED_RATIO * max(len(inputs), 1024)))
        if tuned and not len(generated[0]):
            return tuned
        return self._fit_inputs(
            heads, (inputs, targets), generated, SHORT_STEP_COUNT if tuned else DEFAULT_STEP_COUNT
        )

    def tune(
        self, windows: Windows, labels: np.ndarray, observed: Mapping[str, np.ndarray]
    ) -> TrainedNetworks:
        """Train the backbone and the networks end to end."""
        assert isinstance(self.backbone, Tunable)
        heads, loss = self._create_heads(), ConceptLoss(self._rule_loss)
        observed_values = encode_observed_values(self.program, observed, len(labels))
        label_indices = self._index_labels(labels)
        targets = build_concept_targets(self.program, self.labels, label_indices, observed_values)
        replay_loss = self._build_replay_loss(labels)
        result = tune_backbone(self.backbone, heads, windows, targets, loss, self.settings, replay_loss)
        return TrainedNetworks(self._get_trained_program(), heads, *result)

    def _fit_on_class_scores(self, buffer: ReplayBuffer) -> TrainedNetworks:
        """Train on out-of-fold ridge scores, so that the networks see the errors of new data (stacking)."""
        label_indices = self._index_labels(buffer.labels)
        observed = encode_observed_values(self.program, buffer.observed, len(buffer))
        indicators = nn.functional.one_hot(label_indices, len(self.labels)) * len(self.labels) ** 0.5
        ridge_targets = torch.cat([indicators, observed[:, observed.any(0)]], 1)
        heads = self._create_heads(projection_size=ridge_targets.shape[1] * len(PENALTY_FRACTIONS))
        trainer = self._prepare_fine_tuning(heads) if self.is_adaptation else self
        fit_scaling(heads, buffer.features)
        standardised = heads.standardise_features(buffer.features)
        scores = fit_class_scores(standardised, ridge_targets, buffer)
        heads.projection.copy_(scores.projection)
        # The networks classify single windows and whole clips, so they train on both.
        inputs = heads.join_inputs(scores.by_fold, standardised)
        inputs = torch.where(torch.rand(len(inputs), 1) < 0.5, inputs, average_within_clips(inputs, buffer))
        input_model = self._fit_input_model(inputs, buffer)
        real_inputs, indices = augment_class_scores(input_model)
        real = real_inputs, self._build_targets(buffer)[indices]
        generated = input_model.sample_untrained(round(GENERATED_RATIO * len(indices)))
        trained = trainer._fit_inputs(heads, real, generated, SHORT_STEP_COUNT)
        held_out_inputs = heads.join_inputs(scores.by_group, standardised)
        calibrate_temperature(heads, trained.program, self.labels, held_out_inputs, buffer)
        return trained

    def _prepare_fine_tuning(self, heads: Heads) -> ConceptTrainer:
        """Copy the weights of `base` if it reads the same class scores, and return the trainer to use."""
        assert self.base
        if (self.labels, heads.projection_size) != (
            list(self.base.history.labels),
            self.base.heads.projection_size,
        ):
            return self
        _copy_weights(heads, self.program, self.base)
        settings = replace(
            self.settings, learning_rate=FINE_TUNING_LEARNING_RATE, epochs=FINE_TUNING_EPOCH_COUNT
        )
        return replace(self, settings=settings)

    def _fit_inputs(
        self, heads: Heads, real: tuple[Tensor, Tensor], generated: tuple[Tensor, Tensor], step_count: int
    ) -> TrainedNetworks:
        """Train on real (inputs, targets) and on generated (inputs, one-hot combinations)."""
        (inputs, targets), (generated_inputs, combinations) = real, generated
        loss: nn.Module = ConceptLoss(self._rule_loss)
        if len(combinations):
            held_out_rate = ADAPTED_REJECTION_RATE if self.is_adaptation else HELD_OUT_REJECTION_RATE
            rejection_rate = held_out_rate if heads.projection_size else IN_SAMPLE_REJECTION_RATE
            # Without gaps, a rejected input would be an untrained activity and not `unknown`.
            loss = OpenSetLoss(
                self._rule_loss, self.program, self.labels, rejection_rate * has_gaps(self.program)
            )
            inputs = torch.cat([inputs, generated_inputs])
            targets = torch.cat([targets, loss.build_generated_targets(combinations)])
        elif not targets[:, 1:].any():
            loss, targets = self._rule_loss, targets[:, 0].long()
        epoch_count = fit_heads(heads, inputs, targets, loss, self.settings, step_count)
        return TrainedNetworks(self._get_trained_program(), heads, epoch_count)

    def _fit_input_model(self, inputs: Tensor, buffer: ReplayBuffer) -> InputModel:
        """Describe each window by the values that its label allows, or by those that were observed."""
        allowed_values, columns = self.program.find_allowed_values(), self.program.columns
        is_allowed = [
            [value in allowed_values[label][name] for name, value in columns] for label in self.labels
        ]
        allowed = torch.tensor(is_allowed).float()[self._index_labels(buffer.labels)]
        observed = encode_observed_values(self.program, buffer.observed, len(buffer))
        value_counts = [len(concept.values) for concept in self.program.concepts]
        pairs = zip(allowed.split(value_counts, 1), observed.split(value_counts, 1), strict=True)
        parts = [
            torch.where(observed_part.any(1, keepdim=True), observed_part, part / part.sum(1, keepdim=True))
            for part, observed_part in pairs
        ]
        return InputModel(inputs, torch.cat(parts, 1), value_counts)

    @cached_property
    def _rule_loss(self) -> RuleLoss:
        return RuleLoss(self.program, self.labels, self.settings.engine)

    def _get_trained_program(self) -> Program:
        return self.program.with_parameters(self._rule_loss.circuit.get_learned_parameters())

    def _index_labels(self, labels: np.ndarray) -> Tensor:
        return torch.from_numpy(pd.Index(self.labels).get_indexer(pd.Index(labels)))

    def _build_targets(self, buffer: ReplayBuffer) -> Tensor:
        observed = encode_observed_values(self.program, buffer.observed, len(buffer))
        return build_concept_targets(self.program, self.labels, self._index_labels(buffer.labels), observed)

    def _build_replay_loss(self, labels: np.ndarray) -> ReplayLoss | None:
        """Build the loss on the base model's windows of the activities that `labels` lacks."""
        absent_labels = sorted(set(self.labels) - set(labels))
        if self.base is None or not absent_labels:
            return None
        buffer = self.base.replay_buffer[np.isin(self.base.replay_buffer.labels, absent_labels)]
        loss = RuleLoss(self.program, self.labels, self.settings.engine)
        weight = len(absent_labels) / (len(self.labels) - len(absent_labels))
        return ReplayLoss(buffer.features, self._index_labels(buffer.labels), loss, weight)

    def _create_heads(self, projection_size: int = 0) -> Heads:
        base, output_sizes = self.base, get_output_sizes(self.program)
        hidden_sizes = base.heads.hidden_sizes if base else self.backbone.hidden_sizes or PAPER_HIDDEN_SIZES
        inherited = {}
        if base:
            names, modules = list(get_output_sizes(base.program)), base.heads.get_custom_networks()
            inherited = {names[i]: module for i, module in modules.items() if names[i] in output_sizes}
        heads = Heads(
            self.backbone.feature_count,
            list(output_sizes.values()),
            hidden_sizes if self.settings.hidden is None else self.settings.hidden,
            self.settings.seed,
            projection_size,
            index_by_network(self.program, copy.deepcopy(inherited))
            | index_by_network(self.program, copy.deepcopy(self.custom_networks)),
        )
        # A projection is solved anew, so the weights that read the old one would be no better a start.
        if base and not projection_size and not base.heads.projection_size:
            _copy_weights(heads, self.program, base)
        return heads


def augment_class_scores(input_model: InputModel) -> tuple[Tensor, Tensor]:
    """Draw noisy, randomly scaled copies of the examples. Return them and their example indices."""
    example_count = len(input_model.residuals)
    indices = torch.randperm(max(example_count, CLASS_SCORE_EXAMPLE_COUNT)) % example_count
    scales = torch.empty(len(indices), 1).uniform_(*SCORE_SCALE_RANGE)
    return scales * input_model.sample_trained(indices), indices


def refit_state(
    state: ModelState, program: Program, buffer: ReplayBuffer, seed: int = 0, is_adaptation: bool = False
) -> ModelState:
    """Train the networks of a model again under `program` on `buffer`. The backbone stays as it is."""
    buffer = buffer[np.isin(buffer.labels, program.activities)]
    labels = [activity for activity in program.activities if activity in set(buffer.labels)]
    settings = Settings(seed=seed, scale=state.history.settings.get("scale", True))
    trainer = ConceptTrainer(
        program, labels, state.backbone, settings, base=state, is_adaptation=is_adaptation
    )
    with use_torch_seed(seed):
        program, heads, *_ = trainer.fit(buffer)
    return replace(
        state,
        program=program,
        heads=heads,
        feature_range=fit_feature_range(heads, buffer),
        history=replace(state.history, labels=labels),
        replay_buffer=buffer.subsample(),
    )


@torch.no_grad()
def _copy_weights(heads: Heads, program: Program, base: ModelState) -> None:
    """Copy the scaling of `base`, and the MLP of each concept that it shares with `program`."""
    for name in "mean", "scale", "bounds":
        heads.get_buffer(name).copy_(base.heads.get_buffer(name))
    networks, base_networks = list(get_output_sizes(program)), list(get_output_sizes(base.program))
    *hidden_layers, output_layer = zip(heads.get_layers(), base.heads.get_layers(), strict=True)
    for concept in program.concepts:
        if trained := find_trained_concept(concept, base.program):
            index, base_index = networks.index(concept.network), base_networks.index(trained.network)
            for layers in hidden_layers:
                for target, source in zip(*layers, strict=True):
                    target[index] = source[base_index]
            output_order = [trained.values.index(value) for value in concept.values]
            for target, source in zip(*output_layer, strict=True):
                target[index, : len(output_order)] = source[base_index, output_order]
