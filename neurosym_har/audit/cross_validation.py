"""Retraining of the concept networks on a part of the stored training windows."""

import copy
import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from neurosym_har.audit.context import AuditContext, encode_labels
from neurosym_har.model.binding import bind_outputs, get_output_sizes
from neurosym_har.optimisation import use_torch_seed
from neurosym_har.support.settings import Settings
from neurosym_har.training.concept_networks import (
    CLASS_SCORE_EXAMPLE_COUNT,
    SHORT_STEP_COUNT,
    ConceptTrainer,
)
from neurosym_har.training.fitting import DEFAULT_BATCH_SIZE, DEFAULT_STEP_COUNT

# Each fold trains for this fraction of the default number of steps, so that all together take seconds.
SCHEDULE_FRACTION = 0.15


def predict_after_retraining(
    context: AuditContext, is_training: np.ndarray, features: Tensor
) -> Tensor | None:
    """Train new concept networks as `train` does, from random weights, and apply them to `features`.

    Args:
        context: The audit's state.
        is_training: (stored window,), the windows of the model's replay buffer to train on.
        features: (window, feature).

    Returns:
        The log-probabilities (window, column), or None if the windows have fewer than two activities.
    """
    model, program = context.model, context.program
    activities = encode_labels(program, model.state.replay_buffer.labels)
    is_satisfiable = [all(values.values()) for values in program.find_allowed_values().values()]
    is_training = is_training & np.append(is_satisfiable, False)[activities]
    names = np.array(program.activities, dtype=object)
    labels = names[np.unique(activities[is_training])].tolist()
    if len(labels) < 2:
        return None
    buffer = replace(model.state.replay_buffer, labels=names[activities])[is_training]
    step_count, input_count = DEFAULT_STEP_COUNT, max(len(buffer), 4 * DEFAULT_BATCH_SIZE)
    if model.heads.projection_size:
        step_count, input_count = SHORT_STEP_COUNT, CLASS_SCORE_EXAMPLE_COUNT
    settings = Settings(
        epochs=math.ceil(SCHEDULE_FRACTION * step_count / math.ceil(input_count / DEFAULT_BATCH_SIZE)),
        hidden=model.heads.hidden_sizes,
        scale=model.history.settings.get("scale", True),
        seed=context.seed,
    )
    with use_torch_seed(context.seed), torch.enable_grad():
        trainer = ConceptTrainer(program, labels, model.backbone, settings, _reset_custom_networks(context))
        heads = trainer.fit(buffer).heads
    return heads.requires_grad_(False)(features)[:, bind_outputs(program, program)]


def _reset_custom_networks(context: AuditContext) -> dict[str, nn.Module]:
    """Copy the user's own networks with new initial weights, since the trained ones saw every fold."""
    names, networks = list(get_output_sizes(context.model.state.program)), {}
    for index, module in copy.deepcopy(context.model.heads.get_custom_networks()).items():
        for layer in module.modules():
            getattr(layer, "reset_parameters", lambda: None)()
        networks[names[index]] = module
    return {name: module for name, module in networks.items() if name in get_output_sizes(context.program)}
