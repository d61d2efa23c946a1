import pytest

import neurosym_har as nh
from tests.streaming.scenes import RATE_HZ, RULES, simulate_scene


@pytest.fixture(scope="session")
def fall_model_path(tmp_path_factory):
    """A model of the simulated scenes, with windows of 1 s every 0.2 s, and `rules.pl` beside it."""
    directory = tmp_path_factory.mktemp("fall_model")
    (directory / "rules.pl").write_text(RULES)
    recordings = [
        nh.Recording({"csi": nh.Source.of(nh.Signal(simulate_scene((name, 4), seed=seed), RATE_HZ))}, name)
        for seed, name in enumerate(["walk", "fall"] * 4)
    ]
    nh.train(directory / "rules.pl", nh.make_windows(recordings, 1.0, 0.2)).save(directory / "model.nhar")
    return directory / "model.nhar"


@pytest.fixture(scope="session")
def fall_model(fall_model_path):
    return nh.load_model(fall_model_path)
