"""Fitting of the networks' temperature, the signal thresholds, the feature range and the durations."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from neurosym_har.logic import Program
from neurosym_har.logic.events.durations import fit_duration
from neurosym_har.model.binding import bind_outputs
from neurosym_har.model.compiled_rules import normalise_concepts
from neurosym_har.model.heads import Heads
from neurosym_har.model.replay_buffer import ReplayBuffer
from neurosym_har.model.signal_checks import TRANSITION_RATIO, FeatureRange, SignalThresholds
from neurosym_har.support.names import normalize_name
from neurosym_har.training.objective import MAX_LOGIT_SCALE, compile_uncovered_circuit
from neurosym_har.training.ridge import compute_class_means
from neurosym_har.windows.cutting import Windows
from neurosym_har.windows.movement import EDGE_FRACTION

# Breathing and the drift of a still room reach about this multiple of the noise's movement level.
STILL_SIGNAL_TO_NOISE = 2.6
# The feature range extends this many times as far from a centroid as 97% of the training windows.
RANGE_MARGIN = 2.0


@torch.no_grad()
def calibrate_temperature(
    heads: Heads, program: Program, labels: Sequence[str], held_out_inputs: Tensor, buffer: ReplayBuffer
) -> None:
    """Scale the MLPs' logits until the held-out clips that get an answer are as probable as they are right.

    The networks' errors are correlated, so the product of their outputs is underconfident.
    """
    _, first_indices, clips = np.unique(buffer.clips, return_index=True, return_inverse=True)
    columns = bind_outputs(program, program)
    logits = compute_class_means(heads.apply_networks(held_out_inputs), clips)[:, columns]
    value_counts = [len(concept.values) for concept in program.concepts]
    label_circuit = program.compile_label_circuit(labels)
    uncovered_circuit = compile_uncovered_circuit(program, labels)
    for scale in np.geomspace(1, MAX_LOGIT_SCALE, 13):
        log_probs = normalise_concepts(scale * logits, value_counts)
        confidence, best_indices = label_circuit(log_probs).exp().max(1)
        is_answered = (confidence > uncovered_circuit(log_probs).exp()[:, 0]).numpy()
        is_correct = np.array(labels)[best_indices] == buffer.labels[first_indices]
        if is_answered.any() and confidence[is_answered].mean() >= is_correct[is_answered].mean():
            break
    for tensor in heads.get_layers()[-1]:
        tensor *= scale


def fit_feature_range(heads: Heads, buffer: ReplayBuffer) -> FeatureRange:
    """Fit a range that includes whatever lies between the trained activities."""
    standardised = heads.standardise_features(buffer.features.to(heads.mean))
    centroids = compute_class_means(standardised, pd.factorize(buffer.labels)[0])
    spread = np.quantile(FeatureRange(centroids, torch.tensor(1.0)).compute_novelty(standardised), 0.97)
    diameter = torch.cdist(centroids, centroids).max()
    return FeatureRange(centroids, diameter.clamp(min=max(RANGE_MARGIN * spread, 1e-3)))


def fit_signal_thresholds(windows: Windows, measures: np.ndarray) -> SignalThresholds:
    """Fit the thresholds to labelled windows and their `measure_signal`.

    `idle` lies below the weakest clips. A trained activity that is itself still leaves no room for it.
    """
    level, noise, noise_level = measures.T
    clips = _compute_clip_levels(windows, level)
    weakest_level, typical_noise_level = clips.level.quantile(0.01), np.nanmedian(noise_level)
    idle_below = np.clip(weakest_level - typical_noise_level, 0, weakest_level / TRANSITION_RATIO)
    quietest_level = np.nanquantile(level, 0.02)
    if weakest_level > TRANSITION_RATIO**2 * quietest_level:  # The clips include idle windows.
        idle_below = max(idle_below, np.sqrt(weakest_level * quietest_level))
    # A few clips that are no stronger than a still room must not lower the idle threshold.
    still_level = STILL_SIGNAL_TO_NOISE * typical_noise_level
    if clips.groupby("label")["level"].median().min() > TRANSITION_RATIO**2 * still_level:
        idle_below = max(idle_below, still_level)
    max_noise, min_level = float(2 * np.nanquantile(noise, 0.99)), SignalThresholds.frozen_below
    return SignalThresholds(
        idle_below=float(idle_below),
        frozen_below=float(min(max(0.1 * typical_noise_level, min_level), weakest_level / 2)),
        noisy_above=max(max_noise, 0.2),
        static_above=max(max_noise, min_level),
        # Even a still person changes the channel more than white noise does, whose ratio is 1.
        white_below=float(
            min(np.nanquantile(level / noise_level.clip(min=1e-30), 0.01) / 1.1, TRANSITION_RATIO)
        ),
    )


def fit_durations(windows: Windows) -> dict[str, list[float]]:
    """Fit the duration distribution of each label, from the spans that start and end within their file.

    A span that reaches the edge of its file, as a clip does, gives only the length of the recording.
    """
    durations_s = defaultdict(list)
    for index in np.unique(windows.recording_indices):
        span = windows.recordings[index]
        if not span.activity or not span.start_s or span.end_s is None:
            continue
        if span.end_s < windows.sources[index].signal.duration_s - windows.stride_s:
            durations_s[normalize_name(span.activity)].append(span.end_s - span.start_s)
    return {label: fit_duration(values) for label, values in durations_s.items()}


def _compute_clip_levels(windows: Windows, level: np.ndarray) -> pd.DataFrame:
    """Return each clip's `label` and maximum `level`, without the windows at its edges if it has others."""
    columns = {"clip": windows.recording_indices, "label": windows.labels, "start_s": windows.start_s}
    frame = pd.DataFrame(columns | {"level": level})
    starts_s = frame.groupby("clip").start_s
    first_s, last_s = starts_s.transform("min"), starts_s.transform("max")
    edge_s = EDGE_FRACTION * (last_s - first_s + windows.length_s)
    is_inner = frame.start_s.between(first_s + edge_s, last_s - edge_s)
    is_counted = is_inner | ~is_inner.groupby(frame["clip"]).transform("any")
    return frame[is_counted].groupby("clip").agg({"label": "first", "level": "max"})
