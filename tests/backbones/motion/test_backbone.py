from dataclasses import replace

import numpy as np
import pytest
import torch

import neurosym_har as nh
from neurosym_har.backbones.motion import MotionBackbone
from neurosym_har.evaluation.scores import score
from neurosym_har.logic.checks import check_rules
from neurosym_har.recordings import Recording, Signal, Source
from neurosym_har.simulation import Radio, simulate
from neurosym_har.support.settings import Settings

RADIO = Radio(rate_hz=50, subcarriers=12, antennas=2)
TRAINED_ACTIVITIES = ["squat", "wave", "clap"]


def simulate_people(person_count, activities=TRAINED_ACTIVITIES, seed=0, radio=RADIO):
    return simulate(person_count, 5, activities, repetitions=2, radio=radio, seed=seed)


def make_recording(values, rate_hz=RADIO.rate_hz, activity="wave"):
    return Recording({"csi": Source.of(Signal(values, rate_hz))}, activity)


def transform_csi(recordings, transform):
    return [
        make_recording(transform(clip.signal("csi").values), activity=clip.activity) for clip in recordings
    ]


@pytest.fixture(scope="module")
def model():
    return nh.train("deepprobhar", nh.make_windows(simulate_people(3), 3.0, 1.0))


@pytest.fixture(scope="module")
def unseen_person():
    return simulate_people(1, seed=1)


def test_default_backbone_generalises_to_unseen_person(model, unseen_person):
    assert model.backbone.name == "motion" and model.backbone.config["phase"]
    assert score(model, unseen_person).accuracy > 0.9


def test_save_load_round_trip_preserves_predictions(model, unseen_person, tmp_path):
    model.save(tmp_path / "model.nhar")
    assert nh.load_model(tmp_path / "model.nhar").predict(unseen_person).equals(model.predict(unseen_person))


def test_features_are_independent_of_batch_and_csi_scale(model, unseen_person):
    windows = model.windows(unseen_person)
    features = model.backbone.encode(windows)
    torch.testing.assert_close(model.backbone.encode(windows[4]), features[4:5], atol=1e-3, rtol=0)
    for unit in 1e-20, 1e20:
        scaled = model.infer(transform_csi(unseen_person, lambda csi, unit=unit: csi * unit))
        torch.testing.assert_close(scaled.features, features, atol=1e-2, rtol=0)


def test_warm_start_adds_activity_without_forgetting(model, unseen_person):
    before = model.predict(unseen_person)
    extended_model = nh.train(model.program, simulate_people(1, ["run"], seed=2), start=model)
    assert set(extended_model.predict_clips(simulate_people(1, ["run"], seed=1)).best) == {"run"}
    assert score(extended_model, unseen_person).accuracy > 0.8
    assert model.predict(unseen_person).equals(before)


def test_pretraining_is_independent_of_labels(unseen_person):
    windows = nh.make_windows(simulate_people(2), 3.0, 1.0)
    unlabelled = replace(
        windows, recordings=tuple(replace(clip, activity=None) for clip in windows.recordings)
    )
    backbone = nh.pretrain(unlabelled, "motion")
    assert torch.equal(backbone.vae.weight, nh.pretrain(windows, "motion").vae.weight)
    assert score(nh.train("deepprobhar", windows, backbone, epochs=1), unseen_person).accuracy > 0.8


@pytest.mark.parametrize(
    ("shape", "rate_hz", "is_complex", "options"),
    [
        ((40, 1, 1), 10, False, {}),
        ((400, 56, 1), 100, True, {}),
        ((4000, 5, 2), 1000, True, {}),
        ((120, 300, 3), 30, True, {"fusion": "delayed"}),
        ((120, 30, 3), 30, False, {"antenna": 3}),
    ],
)
def test_encode_supports_any_shape_and_rate(shape, rate_hz, is_complex, options):
    real, imaginary = np.random.default_rng(0).normal(1, 0.1, (2, *shape))
    windows = nh.make_windows([make_recording(real + 1j * imaginary if is_complex else real, rate_hz)], 3.0)
    backbone = MotionBackbone(MotionBackbone.configure(windows, Settings(**options)))
    torch.nn.init.normal_(backbone.vae.weight)
    features = backbone.encode(windows)
    assert features.isfinite().all() and features.std(0).min() > 0
    assert backbone.config["phase"] == (is_complex and shape[2] > 1 and not options)


def test_higher_rate_capture_is_resampled(model):
    assert score(model, simulate_people(1, seed=1, radio=replace(RADIO, rate_hz=200))).accuracy > 0.8


@pytest.mark.parametrize(
    ("transform", "rate_hz", "message"),
    [
        (lambda csi: csi[:, :6], 50, "has 6 subcarriers"),
        (lambda csi: csi[:, :, :1], 50, "1 antennas"),
        (np.abs, 50, "amplitude alone"),
        (lambda csi: csi[::5], 10, "too few"),
        (lambda csi: csi * np.nan, 50, "NaN"),
    ],
)
def test_incompatible_capture_raises_input_error(model, unseen_person, transform, rate_hz, message):
    with pytest.raises(nh.InputError, match=message):
        model.predict([make_recording(transform(unseen_person[0].signal("csi").values), rate_hz)])


@pytest.mark.parametrize("options", [{"fusion": "delayed"}, {"antenna": 2}, {"pretrain_epochs": 2}])
def test_vae_name_trains_motion_backbone_with_each_option(options, unseen_person):
    model = nh.train("deepprobhar", simulate_people(3), "vae", window_s=3.0, stride_s=1.0, **options)
    assert model.backbone.name == "vae" and not model.backbone.uses_labels
    assert score(model, unseen_person).clip_accuracy > 0.8


def test_delayed_fusion_encodes_antennas_independently(unseen_person):
    backbone = nh.pretrain(simulate_people(1), "vae", fusion="delayed", window_s=3.0)
    swapped = transform_csi(unseen_person[:1], lambda csi: np.dstack([csi[..., 0], csi[::-1, :, 1]]))
    before, after = (
        backbone.encode(nh.make_windows(clips, 3.0)).chunk(2, 1) for clips in (unseen_person[:1], swapped)
    )
    torch.testing.assert_close(before[0], after[0])
    assert (before[1] - after[1]).abs().max() > 0.01


@pytest.mark.parametrize("fusion", ["early", "delayed"])
def test_whitening_is_fused_into_encoder_weights(fusion, monkeypatch):
    windows, settings = nh.make_windows(simulate_people(1), 3.0, 1.0), Settings(fusion=fusion)
    backbone = MotionBackbone(MotionBackbone.configure(windows, settings))
    whitened = backbone.fit(windows, settings)
    torch.testing.assert_close(backbone.encode(windows), whitened, atol=1e-4, rtol=0)
    monkeypatch.setattr("neurosym_har.backbones.motion.AUGMENTATION_TARGET_COUNT", 0)
    assert whitened.norm() < 0.95 * backbone.fit(windows, settings).norm()


def test_option_takes_effect_or_raises_input_error(model, unseen_person):
    windows = nh.make_windows(simulate_people(1), 3.0, 1.0)
    assert not nh.train("deepprobhar", windows, scale=False, epochs=1).heads.mean.any()
    refined_backbone = nh.train("deepprobhar", windows, pretrain_epochs=1, epochs=1).backbone
    assert not refined_backbone.vae.weight.equal(nh.pretrain(windows, "motion").vae.weight)
    for call, message in [
        (lambda: nh.train("deepprobhar", windows, preset="paper"), "no preset paper"),
        (lambda: nh.train("deepprobhar", windows, refined_backbone, pretrain_epochs=1), "built already"),
        (lambda: nh.train("deepprobhar", windows, epoch=1), "Did you mean epochs"),
        (lambda: model.windows(windows, stride_s=0.25), "cut already"),
        (lambda: model.windows(unseen_person, rate_hz=10), "rate_hz cannot apply"),
    ]:
        with pytest.raises(nh.InputError, match=message):
            call()


def test_short_clip_prediction_is_independent_of_label(model, unseen_person):
    short_csi = unseen_person[1].signal("csi").values[:100]
    answers = [model.predict_clips([make_recording(short_csi, activity=label)]) for label in ("wave", None)]
    assert answers[0].drop(columns="label").equals(answers[1].drop(columns="label"))


def test_changing_rules_or_seed_reuses_cached_features(monkeypatch):
    windows = nh.make_windows(simulate_people(1, seed=5), 3.0, 1.0)
    first_model = nh.train("deepprobhar", windows, epochs=1)
    monkeypatch.setattr("neurosym_har.backbones.motion.read_curves", None)
    assert nh.train(None, windows, epochs=1, seed=3).state.replay_buffer.features.equal(
        first_model.state.replay_buffer.features
    )


def test_wiar_rules_use_each_concept_value_at_least_twice():
    program = nh.load_program("wiar")
    assert len(program.activities) == 16 and len(program.concepts) <= 10 and not check_rules("wiar")
    assignments = [pair for values in program.fixed_values().values() for pair in values.items()]
    assert all(assignments.count(column) >= 2 for column in program.columns)


@pytest.mark.parametrize("repetitions", [1, 2, 3])
def test_few_shot_wiar_model_rarely_predicts_unknown(shared_data, repetitions):
    clips = [
        clip
        for clip in nh.read_recordings(shared_data / "wiar")
        if clip.columns["subject"] == "v7" and clip.activity in ("clap", "squat", "side_kick")
    ]
    windows = nh.make_windows(clips)
    repetition = windows.column("repetition").astype(int)
    model = nh.train("wiar", windows[repetition <= repetitions])
    predictions = model.predict_clips(windows[(repetition > 3) & (repetition < 8)])
    assert (predictions.activity == "unknown").mean() < 0.25


def test_two_wiar_repetitions_generalise_to_held_out_repetitions(shared_data):
    clips = nh.read_recordings(shared_data / "wiar")
    windows = nh.make_windows([clip for clip in clips if int(clip.columns["repetition"]) <= 4])
    training, test = nh.split_windows(windows, "repetition=3,4")
    assert score(nh.train("wiar", training), test).clip_accuracy > 0.8
