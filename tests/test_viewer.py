import numpy as np
import pytest

import neurosym_har as nh
from tests.audit.synthetic_data import CONCEPT_VALUES, make_latent_recordings, train_model


@pytest.fixture
def capture(tmp_path):
    """A manifest of 6 s of CSI with a 20 Hz amplitude modulation from 2 s to 4 s."""
    time_s = np.arange(600)[:, None, None] / 100
    modulation = np.sin(2 * np.pi * 20 * time_s + np.arange(8)[:, None]) * (abs(time_s - 3) < 1)
    np.save(tmp_path / "a.npy", 10 + modulation + np.random.default_rng(0).normal(0, 0.01, (600, 8, 2)))
    (tmp_path / "manifest.csv").write_text("csi,activity,rate_hz,start_s,end_s\na.npy,$5 or $6,100,2,4\n")
    return tmp_path / "manifest.csv"


def test_spectrogram_peak_has_the_frequency_and_time_of_the_motion(capture):
    _, doppler, labels = nh.view(capture).axes
    assert (doppler.get_ylabel(), labels.get_xlabel()) == ("Doppler shift (Hz)", "time (s)")
    power = doppler.images[0].get_array()
    row, column = np.unravel_index(power.argmax(), power.shape)
    assert 50 * row / (len(power) - 1) == pytest.approx(20, abs=1) and 2 < column / 100 < 4
    assert list(labels.collections[0].get_paths()[0].get_extents().intervalx) == [2, 4]


def test_model_adds_event_and_concept_panels():
    model = train_model("deepprobhar", CONCEPT_VALUES)
    figure = nh.view(make_latent_recordings(CONCEPT_VALUES, 1, rows=20), model, file="wave1.npy")
    _, spans, concepts = figure.axes
    assert [label.get_text() for label in spans.get_yticklabels()] == ["labels", "events"]
    assert [text.get_text() for text in figure.legends[0].texts] == ["wave"]
    names = [label.get_text() for label in concepts.get_yticklabels()]
    probabilities = dict(zip(names, concepts.images[0].get_array(), strict=True))
    assert probabilities["left_upper_arm_moves = yes"].min() > 0.9
    assert probabilities["right_lower_leg_moves = yes"].max() < 0.1


def test_view_command_writes_an_image(cli, capture):
    image_path = capture.with_name("a.svg")
    assert cli("view", capture, "-o", image_path, "--stop", 5, "--json").json["picture"] == str(image_path)
    assert "$5" in image_path.read_text()


def test_view_command_rejects_invalid_arguments(cli, capture):
    image_path = capture.with_name("a.svg")
    assert "Did you mean a.npy?" in cli("view", capture, "-o", image_path, "--file", "b.npy", status=2).stderr
    assert "lasts 6 s" in cli("view", capture, "-o", image_path, "--start", 7, status=2).stderr
    assert ".png" in cli("view", capture, "-o", capture, status=2).stderr
