import numpy as np
import pytest

import neurosym_har as nh


def test_train_and_pretrain_accept_a_directory_with_its_format(tmp_path):
    for activity in "walk", "run":
        (tmp_path / activity).mkdir()
        np.save(tmp_path / activity / "1.npy", np.random.default_rng(len(activity)).uniform(1, 2, (8, 120)))
    arguments = {"data": tmp_path, "rate_hz": 30, "format": "subcarrier,time", "window_s": np.int64(2)}
    assert nh.train(None, epochs=1, **arguments).backbone.config["subcarrier_counts"] == [8]
    assert nh.pretrain(**arguments).config["subcarrier_counts"] == [8]


def test_pretrain_epochs_change_the_features(simulated_clips):
    default, pretrained = (nh.train(None, simulated_clips, epochs=1, pretrain_epochs=n) for n in (None, 1))
    assert not pretrained.state.replay_buffer.features.equal(default.state.replay_buffer.features)


def test_unknown_preset_raises_input_error(simulated_clips):
    with pytest.raises(nh.InputError, match="no preset paper"):
        nh.train(None, simulated_clips, preset="paper")


@pytest.mark.parametrize(
    ("options", "message"),
    [({"learning_rate": 0.1}, "has no effect"), ({"epochs": 1, "pretrain_epochs": 2}, "either epochs or")],
)
def test_ineffective_option_raises_input_error(simulated_clips, options, message):
    with pytest.raises(nh.InputError, match=message):
        nh.pretrain(simulated_clips, "motion", **options)
