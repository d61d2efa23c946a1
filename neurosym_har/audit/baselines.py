"""Baseline classifiers, trained only on the training windows that the model stores."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import nll_loss

from neurosym_har.audit.context import AuditContext
from neurosym_har.model.compiled_rules import CompiledRules
from neurosym_har.model.heads import PAPER_HIDDEN_SIZES, Heads
from neurosym_har.model.inference import Inference
from neurosym_har.optimisation import use_torch_seed
from neurosym_har.support.names import normalize_name
from neurosym_har.support.settings import Settings
from neurosym_har.training.buffers import compute_still_channel
from neurosym_har.training.concept_networks import augment_class_scores
from neurosym_har.training.fitting import DEFAULT_BATCH_SIZE, Loss, fit_heads, fit_scaling
from neurosym_har.training.generation import InputModel
from neurosym_har.training.ridge import average_within_clips, fit_class_scores
from neurosym_har.windows.labels import build_classifier_program

PAPER_LARGE_MLP_WIDTH = 22
STILL_CHANNEL_HIDDEN_SIZES = (64,)
TRAINING_STEP_COUNT, MAX_EPOCH_COUNT = 600, 200


class Baseline(NamedTuple):
    """A classifier's inference over the test windows, and its size."""

    inference: Inference
    parameter_count: int


class BaselineInputs(NamedTuple):
    """Training and test inputs (example, feature). `buffer_indices` maps `train` to the stored windows."""

    train: Tensor
    buffer_indices: np.ndarray
    test: Tensor


def prepare_baseline_inputs(context: AuditContext) -> BaselineInputs:
    """Preprocess the features as for the concept networks, so that a baseline differs only in the rules."""
    heads, buffer = context.model.heads, context.model.state.replay_buffer
    train, test = map(heads.standardise_features, (buffer.features, context.inference.features))
    if not heads.projection_size:
        return BaselineInputs(
            heads.project_features(train), np.arange(len(buffer)), heads.project_features(test)
        )
    indicators = torch.nn.functional.one_hot(torch.from_numpy(pd.factorize(buffer.labels)[0])).float()
    scores = fit_class_scores(train, indicators, buffer)
    with use_torch_seed(context.seed):
        is_window = torch.rand(len(train), 1) < 0.5
        examples = torch.where(is_window, scores.by_fold, average_within_clips(scores.by_fold, buffer))
        input_model = InputModel(examples, indicators, [indicators.shape[1]])
        augmented_scores, buffer_indices = augment_class_scores(input_model)
    return BaselineInputs(augmented_scores, buffer_indices.numpy(), test @ scores.projection)


def train_mlp_baselines(context: AuditContext, inputs: BaselineInputs) -> dict[str, Baseline]:
    """Train the paper's small and large MLP.

    The large MLP is widened until it has three quarters of the concept networks' total parameter count.
    """
    width = PAPER_LARGE_MLP_WIDTH
    input_output_size = inputs.train.shape[1] + len(set(context.model.state.replay_buffer.labels))
    while width * (width + input_output_size + 2) < 0.75 * sum(context.model.heads.parameter_counts()):
        width += 1
    return {
        "small MLP": _train_classifier(context, inputs, PAPER_HIDDEN_SIZES, context.inference),
        "large MLP": _train_classifier(context, inputs, (width, width), context.inference),
    }


def train_still_channel_baseline(context: AuditContext) -> Baseline | None:
    """Train an MLP on the time-averaged amplitude. None unless training and test CSI have the same shape."""
    train = context.model.state.replay_buffer.still_channel
    test = None if train is None else compute_still_channel(context.windows)
    if train is None or test is None or train.shape[1:] != test.shape[1:]:
        return None
    # The model's states and pooling weights depend on motion, so this baseline takes every window to move.
    moving = replace(
        context.inference, states=np.tile([1.0, 0, 0], (len(test), 1)), novelty=np.zeros(len(test))
    )
    inputs = BaselineInputs(train, np.arange(len(train)), test)
    return _train_classifier(context, inputs, STILL_CHANNEL_HIDDEN_SIZES, moving)


def train_direct_concepts(
    context: AuditContext, inputs: BaselineInputs
) -> tuple[Baseline, np.ndarray] | None:
    """Train the concept networks with direct supervision on the values that the labels require.

    Returns:
        The baseline and its value indices (window, concept), with -1 for a concept that no training label
        constrains. None if that is so for every concept.
    """
    value_counts = [len(concept.values) for concept in context.program.concepts]
    required_values = context.get_required_values(context.model.state.replay_buffer.labels)
    is_supervised = required_values.max(axis=0) >= 0
    if not is_supervised.any():
        return None
    one_hot = np.hstack([required_values[:, [i]] == np.arange(count) for i, count in enumerate(value_counts)])
    heads = Heads(inputs.train.shape[1], value_counts, context.model.heads.hidden_sizes, context.seed)

    def compute_cross_entropy(log_probs: Tensor, targets: Tensor) -> Tensor:
        return -(log_probs * targets).sum() / len(targets)

    targets = torch.from_numpy(one_hot[inputs.buffer_indices]).float()
    _fit_baseline(heads, inputs.train, targets, compute_cross_entropy, context.seed)
    log_probs = heads(inputs.test)
    baseline = Baseline(context.inference.with_concepts(log_probs), sum(heads.parameter_counts()))
    return baseline, np.where(is_supervised, context.decode_values(log_probs), -1)


def _train_classifier(
    context: AuditContext, inputs: BaselineInputs, hidden_sizes: tuple[int, ...], inference: Inference
) -> Baseline:
    """Train an MLP on the labels. Its clips are pooled like the model's, with the states of `inference`."""
    targets, classes = pd.factorize(context.model.state.replay_buffer.labels)
    heads = Heads(inputs.train.shape[1], [len(classes)], hidden_sizes, context.seed)
    _fit_baseline(
        heads, inputs.train, torch.from_numpy(targets[inputs.buffer_indices]), nll_loss, context.seed
    )
    # Edited rules may spell a training label differently, or omit it.
    spellings = {normalize_name(label): label for label in pd.unique(context.labels)}
    labels = [spellings.get(normalize_name(name), name) for name in classes]
    program = build_classifier_program(labels)
    columns = [
        [normalize_name(label) for label in labels].index(normalize_name(v)) for _, v in program.columns
    ]
    inference = inference.with_concepts(
        heads(inputs.test)[:, columns], CompiledRules(program, program.activities)
    )
    return Baseline(inference, sum(heads.parameter_counts()))


def _fit_baseline(heads: Heads, features: Tensor, targets: Tensor, loss: Loss, seed: int) -> None:
    fit_scaling(heads, features)
    # On a small sample, TRAINING_STEP_COUNT steps would be many hundreds of epochs.
    epochs = (
        MAX_EPOCH_COUNT
        if len(features) * MAX_EPOCH_COUNT < TRAINING_STEP_COUNT * DEFAULT_BATCH_SIZE
        else None
    )
    settings = Settings(seed=seed, epochs=epochs)
    with torch.enable_grad():
        fit_heads(heads, heads.standardise_features(features), targets, loss, settings, TRAINING_STEP_COUNT)
    heads.requires_grad_(False)
