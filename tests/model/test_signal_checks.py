import numpy as np
import pytest

import neurosym_har as nh
from tests.training.synthetic_clips import MOVEMENTS, STILL, make_clip, make_clips, make_program


@pytest.fixture(scope="module")
def still_clips():
    return [make_clip(STILL, 99, duration_s=60, is_labelled=False)]


def test_still_recording_is_idle_in_every_table(synthetic_model, still_clips):
    predictions = synthetic_model.predict(still_clips)
    assert set(predictions.activity) == set(synthetic_model.segments(still_clips).activity) == {"idle"}
    assert predictions.probability.min() > 0.999
    assert synthetic_model.infer(still_clips).table().activity.equals(predictions.activity)


def test_still_recording_is_idle_in_goals(synthetic_model, still_clips):
    assert synthetic_model.query("activity(X, A)", still_clips).probability.max() < 1e-3
    assert synthetic_model.query("idle(X)", still_clips).probability.min() > 0.999


def test_idle_windows_of_a_clip_are_neither_trained_on_nor_pooled():
    timing = {"duration_s": 40, "moving_s": (20, 22)}
    model = nh.train(make_program(MOVEMENTS[:3]), make_clips(MOVEMENTS[:3], 5, **timing))
    assert len(model.state.replay_buffer) < model.history.window_count / 3
    assert nh.score(model, make_clips(MOVEMENTS[:3], 1, 50, **timing)).per_clip == (1, 1, 1)


def test_trained_still_activity_takes_precedence_over_idle(still_clips):
    model = nh.train(None, make_clips([STILL, (1, 0, 0)], 3, moving_s=(0, 12)))
    assert set(model.predict(still_clips).activity) == {"rest"}


def test_movement_outside_the_feature_range_is_unknown(synthetic_model):
    clips = [make_clip((1, 0, 0), 7, moving_s=(0, 12), amplitude=6)]
    assert set(synthetic_model.predict(clips).activity) == {"unknown"}
    assert synthetic_model.query("activity(X, A)", clips).probability.max() < 0.01


@pytest.mark.parametrize("options", [{}, {"pretrain_epochs": 1}], ids=["closed form", "gradient descent"])
def test_noise_zeros_and_frozen_signals_are_unknown_in_every_goal(options, shared_data):
    recordings = nh.read_recordings(shared_data / "chairs" / "manifest.csv")[:48]
    model = nh.train("chairs", recordings, **options)
    csi, rng = np.asarray(recordings[0].signal("csi").values[:]), np.random.default_rng(0)
    matched_noise = rng.normal(csi.mean(axis=0), csi.std(axis=0), csi.shape)
    for values in matched_noise, rng.random(csi.shape), 0 * csi, 0 * csi + csi[0]:
        inference = model.infer(values[None].astype(np.float32))
        assert set(inference.verdicts) == set(inference.segments().activity) == {"unknown"}
        for goal in "activity(X, A)", "at_least(1, A, X, 6)", "in_order([A], X, 6)":
            assert model.query(goal, inference).probability.max() < 0.05


def test_flat_channel_with_weak_noise_is_no_still_activity(shared_data):
    model = nh.train("chairs", nh.read_recordings(shared_data / "chairs" / "manifest.csv")[:48])
    for noise in 0.02, 0.03, 0.05:
        values = np.random.default_rng(0).normal(20, 20 * noise, (1, 1000, 56)).astype(np.float32)
        assert set(model.predict(values).activity) <= {"idle", "unknown"}
