"""Files of each released format version, made from simulated data. They must never be rewritten."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import neurosym_har as nh
from neurosym_har.backbones.storage import load_backbone
from neurosym_har.extraction import camera_view, read_thresholds

DIRECTORY = Path(__file__).parent
CAPTURE = DIRECTORY / "v1" / "capture.csv"
# By version and backbone, the features and probabilities that the release gave for the first window.
EXPECTED = {
    version: json.loads((DIRECTORY / version / "answers.json").read_text()) for version in ("v1", "v2", "v3")
}
MODELS = [(version, backbone) for version in EXPECTED for backbone in EXPECTED[version]]


@cache
def load_stored_model(version, backbone):
    return nh.load_model(DIRECTORY / version / f"{backbone}.nhar")


def get_manifest(backbone):
    return CAPTURE.with_name("latents.csv") if backbone == "latents" else CAPTURE


@pytest.mark.parametrize(("version", "backbone"), MODELS)
def test_stored_model_keeps_its_features_and_best_activity(version, backbone):
    model, expected = load_stored_model(version, backbone), EXPECTED[version][backbone]
    inference = model.infer(get_manifest(backbone))
    assert model.backbone.name == backbone
    np.testing.assert_allclose(inference.features[0], expected["features"], atol=2e-3)
    assert inference.predicted[0] == inference.activities[np.argmax(expected["probabilities"])]


@pytest.mark.parametrize(("version", "backbone"), MODELS)
def test_migrated_model_save_load_round_trip(version, backbone, tmp_path):
    model, manifest = load_stored_model(version, backbone), get_manifest(backbone)
    model.save(tmp_path / "model.nhar")
    assert nh.load_model(tmp_path / "model.nhar").predict(manifest).equals(model.predict(manifest))


@pytest.mark.parametrize("backbone", EXPECTED["v3"])
def test_v3_model_keeps_its_probabilities(backbone):
    probabilities = load_stored_model("v3", backbone).infer(CAPTURE).probabilities[0]
    np.testing.assert_allclose(probabilities, EXPECTED["v3"][backbone]["probabilities"], atol=2e-3)


@pytest.mark.parametrize("backbone", EXPECTED["v1"])
def test_v1_model_keeps_its_provenance(backbone):
    model = load_stored_model("v1", backbone)
    assert model.simulated and model.seen.spans_s
    assert model.labels == ("run", "squat", "wave") == tuple(sorted(set(model.state.replay_buffer.labels)))


@pytest.mark.parametrize("backbone", EXPECTED["v2"])
def test_v2_model_keeps_its_provenance(backbone):
    model = load_stored_model("v2", backbone)
    assert len(model.seen.hashes)
    assert bool(model.state.adapted.spans_s) == (backbone == "vae")


@pytest.mark.parametrize("backbone", ["motion", "vae", "maskfi"])
def test_v1_model_answers_unknown_for_zeros(backbone):
    zeros = np.zeros((1, 100, 8, 2), np.complex64)
    assert set(load_stored_model("v1", backbone).predict(zeros, rate_hz=25).activity) == {"unknown"}


@pytest.mark.parametrize(
    ("version", "name", "length_s"), [("v1", "vae", None), ("v2", "motion", 3.0), ("v3", "motion", 3.0)]
)
def test_stored_backbone_keeps_its_latents(version, name, length_s):
    backbone = load_backbone(DIRECTORY / version / f"{name}.backbone")
    latents = backbone.encode(backbone.make_windows(nh.read_recordings(CAPTURE), length_s))
    np.testing.assert_allclose(latents[0], EXPECTED[version][name]["features"], atol=2e-3)


def test_v1_thresholds_keep_their_values_and_predictions():
    thresholds = read_thresholds(DIRECTORY / "v1" / "thresholds.csv")
    values = [threshold.value for threshold in thresholds.concepts.values()]
    assert values == [7.66, 37, 65.4, 22.5, 41.2, 40.5]
    windows = nh.make_windows(nh.read_recordings(CAPTURE), streams=["keypoints"])
    assert set(camera_view(nh.load_program("deepprobhar"), windows, thresholds).predicted) == {"squat"}
