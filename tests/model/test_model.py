import numpy as np
import pytest

import neurosym_har as nh
from neurosym_har.logic import parse_program
from tests.training.synthetic_clips import MOVEMENTS, RATE_HZ, make_clips

PRESENCE = nh.load_program("presence").text


def test_exported_deepproblog_model_gives_the_same_probability(latent_model, latent_split):
    from deepproblog.query import Query
    from problog.logic import Constant, Term

    inference, exported = latent_model.infer(latent_split[1]), latent_model.to_deepproblog()
    exported.add_tensor_source("window", {(0,): inference.features[0]})
    window = Term("tensor", Term("window", Constant(0)))
    [result] = exported.solve([Query(Term("activity", window, Term("walk")))])
    assert [*map(float, result.result.values())] == pytest.approx([inference.probabilities[0, 0]])


def test_learnable_probability_is_a_parameter_that_is_saved(latent_model, latent_split, tmp_path):
    model = latent_model.with_rules(
        parse_program(PRESENCE.replace("activity(X, sit)", "t(0.5)::activity(X, sit)"))
    )
    windows = latent_split[1][latent_split[1].labels == "sit"]
    initial_probability = model.predict(windows)["p(sit)"].median()
    [logits] = (parameter for parameter in model.parameters() if parameter.shape == (2,))
    (-model(model.infer(windows).features)[:, 3].mean()).backward(inputs=[logits])
    logits.data -= 2 * logits.grad
    model.save(tmp_path / "model.nhar")
    probability = nh.load_model(tmp_path / "model.nhar").predict(windows)["p(sit)"].median()
    assert probability / initial_probability == pytest.approx(0.88 / 0.5, abs=0.01)


def test_adjacent_segments_meet_in_the_middle_of_their_overlap(latent_model, latents, tmp_path):
    parts = [np.load(latents.parent / f"{activity}.npy") for activity in ("sit", "run")]
    np.save(tmp_path / "joined.npy", np.concatenate(parts))
    segments = latent_model.segments(tmp_path / "joined.npy", rate_hz=10)
    expected = [[0, 20.45, "sit"], [20.45, 40.9, "run"]]
    assert segments[["start_s", "stop_s", "activity"]].values.tolist() == expected


def test_stride_overrides_the_training_stride(synthetic_model):
    clips = make_clips(MOVEMENTS[:1], 1)
    assert len(synthetic_model.windows(clips, stride_s=0.1)) > len(synthetic_model.windows(clips))


def test_stride_for_precut_windows_raises_input_error(latent_model, latent_split):
    with pytest.raises(nh.InputError, match="cut already"):
        latent_model.windows(latent_split[1], stride_s=0.5)


def test_rate_overrides_the_training_rate_for_arrays(synthetic_model):
    values = make_clips(MOVEMENTS[:1], 1)[0].signal("csi").values[None].repeat(2, axis=1)
    assert synthetic_model.predict_clips(values, rate_hz=2 * RATE_HZ).stop_s[0] <= 12


def test_misspelt_read_option_gets_a_suggestion(synthetic_model):
    with pytest.raises(nh.InputError, match="Did you mean rate_hz"):
        synthetic_model.predict(np.ones((1, 240, 16)), rate=60)
