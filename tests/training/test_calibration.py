import math

import numpy as np
import pytest
import torch

import neurosym_har as nh
from neurosym_har.logic.events.durations import fit_duration
from neurosym_har.model.heads import Heads
from neurosym_har.model.replay_buffer import ReplayBuffer
from neurosym_har.training.calibration import (
    calibrate_temperature,
    fit_durations,
    fit_feature_range,
    fit_signal_thresholds,
)
from neurosym_har.windows.labels import build_classifier_program
from tests.windows.sources import make_source

NOISE = 0.01


def make_buffer(features, labels):
    indices = np.arange(len(labels))
    return ReplayBuffer(features, np.array(labels, object), indices, 0 * indices, 0 * indices)


@pytest.mark.parametrize("accuracy", [0.75, 0.85])
def test_temperature_scaling_matches_confidence_to_accuracy(accuracy):
    heads, inputs = Heads(1, [2], hidden_sizes=()), torch.zeros(100, 1)
    heads.bias0.data[0, 0] = math.log(0.65 / 0.35)
    correct_count = round(100 * accuracy)
    buffer = make_buffer(inputs, ["a"] * correct_count + ["b"] * (100 - correct_count))
    calibrate_temperature(heads, build_classifier_program(["a", "b"]), ["a", "b"], inputs, buffer)
    assert heads(inputs)[0, 0].exp().item() == pytest.approx(accuracy, abs=0.03)


@pytest.mark.parametrize(
    ("centroid_distance", "inside", "outside"), [(20.0, [10.0, 30.0], [45.0]), (0.2, [1.7], [3.0])]
)
def test_feature_range_includes_the_gap_between_activities_and_a_margin(centroid_distance, inside, outside):
    features = torch.tensor([-1, 1, centroid_distance - 1, centroid_distance + 1])[:, None]
    feature_range = fit_feature_range(Heads(1, [2]), make_buffer(features, list("aabb")))
    assert (feature_range.compute_novelty(torch.tensor(inside)[:, None]) < 1).all()
    assert (feature_range.compute_novelty(torch.tensor(outside)[:, None]) > 1).all()


def make_measures(signal_to_noise, noise=NOISE):
    """Return the result of `measure_signal` for these ratios of the movement level to the noise's level."""
    return noise * np.column_stack(np.broadcast_arrays(np.ravel(signal_to_noise), 1, 1))


def fit_thresholds(clip_levels, labels):
    """Fit to clips with the signal-to-noise ratios `clip_levels` (clip, window)."""
    row_count = 10 * np.shape(clip_levels)[1]
    windows = nh.make_windows(
        [nh.Recording({"csi": make_source(row_count)}, label) for label in labels], 1, 1
    )
    return fit_signal_thresholds(windows, make_measures(clip_levels))


def predict_states(thresholds, signal_to_noise, noise=NOISE):
    indices = thresholds.compute_states(make_measures(signal_to_noise, noise)).argmax(axis=1)
    return [("moving", "idle", "unreadable")[index] for index in indices]


def test_idle_lies_below_the_weakest_clip():
    thresholds = fit_thresholds([[10] * 5, [20] * 5], "ab")
    assert predict_states(thresholds, [5, 10]) == ["idle", "moving"]


def test_idle_covers_the_stillness_within_clips():
    thresholds = fit_thresholds([[1.25, 1.25, 2.2, 1.25, 1.25]] * 2, "ab")
    assert predict_states(thresholds, [1.4, 2.2]) == ["idle", "moving"]


def test_one_weak_clip_does_not_make_a_still_room_move():
    thresholds = fit_thresholds([[1.5] * 5] * 2 + [[10] * 5] * 5, "aaaaabb")
    assert predict_states(thresholds, [2]) == ["idle"]


def test_still_activity_is_not_idle():
    thresholds = fit_thresholds([[1.5] * 5, [10] * 5], "ab")
    assert predict_states(thresholds, [1.5, 2]) == ["moving", "moving"]


def test_movement_at_the_edges_of_a_still_clip_is_ignored():
    thresholds = fit_thresholds([[10, *[1.5] * 8, 10], [10] * 10], "ab")
    assert predict_states(thresholds, [1.5]) == ["moving"]


@pytest.mark.parametrize(
    ("signal_to_noise", "noise", "expected"),
    [(1, NOISE / 100, "unreadable"), (1, 10 * NOISE, "unreadable"), (5, 10 * NOISE, "moving")],
    ids=["frozen", "noise alone", "noisy movement"],
)
def test_readable_range_follows_the_training_noise(signal_to_noise, noise, expected):
    thresholds = fit_thresholds([[10] * 5, [20] * 5], "ab")
    assert predict_states(thresholds, [signal_to_noise], noise) == [expected]


def test_durations_come_only_from_spans_inside_their_file():
    sources = {"csi": make_source(300)}
    spans = [("a", 0, 5), ("b", 5, 8), ("b", 10, 14), ("c", 20, 30)]
    windows = nh.make_windows([nh.Recording(sources, *span) for span in spans], 1, 1)
    assert fit_durations(windows) == {"b": fit_duration([3, 4])}
