"""Retraining of the concept networks from cached features, under edited rules and with corrections."""

from dataclasses import replace

import numpy as np
import pandas as pd
from torch import Tensor

from neurosym_har.errors import InputError, format_short_list
from neurosym_har.logic import Program
from neurosym_har.model.binding import find_trained_concept
from neurosym_har.model.inference import Inference
from neurosym_har.model.replay_buffer import ReplayBuffer
from neurosym_har.model.state import ModelState
from neurosym_har.training.buffers import build_replay_buffer
from neurosym_har.training.concept_networks import refit_state
from neurosym_har.training.domain_shift import merge_domains
from neurosym_har.windows.coverage import Coverage
from neurosym_har.windows.labels import match_labels_to_rules, read_concept_columns

# Two encodings of one window differ by rounding, which is below this fraction of the features' spread.
_MATCH_TOLERANCE = 1e-3
_MATCH_DIMENSION_COUNT = 8


def retrain_state(state: ModelState, program: Program) -> ModelState:
    """Train the networks under `program` on the replay buffer of `state`, with the seed of its training."""
    labels = sorted(set(state.replay_buffer.labels))
    if len(set(labels) & set(program.activities)) < 2:
        label_list = format_short_list(labels, 8)
        raise InputError(f"{program.name}: training needs rules for at least two of {label_list}.")
    seed = state.history.settings.get("seed", 0)
    return refit_state(state, program, state.replay_buffer, seed)


def add_manifest_concepts(state: ModelState, program: Program, inference: Inference) -> ModelState:
    """Copy the manifest columns of concepts that `state` lacks to its stored windows among `inference`."""
    stated_values, buffer = read_concept_columns(program, inference.windows), state.replay_buffer
    observed = dict(buffer.observed)
    for concept, value_indices in zip(program.concepts, stated_values.T, strict=True):
        if value_indices.max() >= 0 and not find_trained_concept(concept, state.program):
            rows = _match_features(buffer.features, inference.features)
            window_value_indices = np.append(value_indices, -1)[rows]
            observed[concept.name] = np.array([*concept.values, ""], object)[window_value_indices]
    return replace(state, replay_buffer=replace(buffer, observed=observed))


def add_corrections(
    state: ModelState, program: Program, inference: Inference, values: np.ndarray
) -> ModelState:
    """Add corrected windows to the replay buffer, as labelled examples of their person and room.

    Args:
        inference: The model's answers, under any rules.
        values: (window, concept of `program`), the corrected value indices, or -1.
    """
    is_corrected = (values >= 0).any(axis=1)
    if not is_corrected.any():
        return state
    inference, values = inference[is_corrected], values[is_corrected]
    windows, source = inference.windows, state.replay_buffer
    labels, observed = _derive_targets(program, source, inference, values)
    target = build_replay_buffer(windows, inference.features, labels, observed)
    # A window that the buffer holds already is replaced, so that it has only the corrected targets.
    source = source[_match_features(source.features, target.features) < 0]
    buffer = merge_domains(source, target)
    history = replace(state.history, simulated=state.history.simulated or windows.simulated)
    seen = state.seen | Coverage.from_windows(windows)
    return replace(state, replay_buffer=buffer, history=history, seen=seen)


def _derive_targets(
    program: Program, source: ReplayBuffer, inference: Inference, values: np.ndarray
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return each corrected window's activity, and the corrected values that this activity does not imply.

    The activity is the one whose rule contradicts the fewest corrections. Among those it is the window's
    label, or else the most probable trained activity.
    """
    activities, allowed_values = np.array(program.activities, object), program.find_allowed_values()
    is_label = match_labels_to_rules(program, inference.windows)[:, None] == activities
    probabilities = pd.DataFrame(inference.probabilities, columns=pd.Index(inference.activities))
    scores = probabilities.reindex(columns=activities, fill_value=0).to_numpy() + 2 * is_label
    scores[~is_label & ~np.isin(activities, list(set(source.labels)))] = -np.inf
    names = {
        concept.name: np.array([*concept.values, ""], object)[value_indices]
        for concept, value_indices in zip(program.concepts, values.T, strict=True)
    }
    for name, texts in names.items():
        scores -= 4 * np.array(
            [[text not in ("", *allowed_values[a][name]) for a in activities] for text in texts]
        )
    labels = activities[scores.argmax(axis=1)]
    for name, texts in names.items():
        texts[[allowed_values[label][name] == (text,) for label, text in zip(labels, texts, strict=True)]] = (
            ""
        )
    return labels, {name: texts for name, texts in names.items() if any(texts)}


def _match_features(queries: Tensor, references: Tensor) -> np.ndarray:
    """Return for each row of `queries` the index of the row of `references` that equals it, or -1."""
    from scipy.spatial import KDTree

    projection = np.random.default_rng(0).normal(size=(queries.shape[1], _MATCH_DIMENSION_COUNT))
    points, reference_points = queries.numpy() @ projection, references.numpy() @ projection
    distances, indices = KDTree(reference_points).query(points)
    return np.where(distances <= _MATCH_TOLERANCE * points.std(axis=0).mean(), indices, -1)
