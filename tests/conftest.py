import json
import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from typer.testing import CliRunner

import neurosym_har as nh

# Tests run in parallel processes, so limit each to one thread to avoid oversubscribing the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark the tests that run the manual or drive the browser workbench as end-to-end."""
    for item in items:
        if item.path.parent.name in ("manual", "web"):
            item.add_marker(pytest.mark.end_to_end)


@pytest.fixture(scope="session")
def shared_data():
    """The directory of real recordings next to the checkout."""
    directory = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("needs the real recordings in ../shared/data")
    return directory


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NEUROSYM_HAR_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session")
def cli():
    """Run a command in-process and assert its exit status. With `--json`, `.json` is the parsed output."""
    from neurosym_har.cli import app

    def run_command(*arguments, status=0, stdin=None):
        result = CliRunner().invoke(
            app, [str(argument) for argument in arguments], input=stdin, catch_exceptions=False
        )
        assert result.exit_code == status, result.output
        if "--json" in arguments:
            result.json = json.loads(result.stdout)
        return result

    return run_command


@pytest.fixture(scope="session")
def latents(tmp_path_factory):
    """A manifest of synthetic latents for `presence`: 5 Gaussian clusters, 2 antennas, 10 rows/s."""
    directory, rng = tmp_path_factory.mktemp("latents"), np.random.default_rng(0)
    lines = ["latents,activity,subject,rate_hz,window_s"]
    for activity in "walk", "run", "jump", "sit", "empty":
        np.save(directory / f"{activity}.npy", rng.normal(2 * rng.normal(size=(2, 4)), 0.3, (200, 2, 4)))
        lines.append(f"{activity}.npy,{activity},p1,10,1")
    (directory / "manifest.csv").write_text("\n".join(lines) + "\n")
    return directory / "manifest.csv"


@pytest.fixture(scope="module")
def short_training():
    """Train concept networks on plain features for a tenth of the default number of steps."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("neurosym_har.training.concept_networks.DEFAULT_STEP_COUNT", 150)
        yield


@pytest.fixture(scope="session")
def latent_split(latents):
    """The training and test windows of `latents`."""
    return nh.split_windows(nh.make_windows(nh.read_recordings(latents)))


@pytest.fixture(scope="session")
def latent_model(latent_split):
    """A model of the rules `presence`, trained on `latent_split`."""
    return nh.train("presence", latent_split[0], epochs=60)


@pytest.fixture(scope="session")
def synthetic_model():
    """A model of the default backbone, trained on five synthetic clips of each of `TRAINED_MOVEMENTS`."""
    from tests.training.synthetic_clips import TRAINED_MOVEMENTS, make_clips, make_program

    return nh.train(make_program(TRAINED_MOVEMENTS), make_clips(TRAINED_MOVEMENTS, 5))


@pytest.fixture(scope="session")
def simulated_clips():
    """18 clips of 4 s at 30 packets/s, 8 subcarriers and 2 antennas: 3 people, 3 activities, twice each."""
    from neurosym_har.simulation import Radio, simulate

    radio = Radio(rate_hz=30, subcarriers=8, antennas=2)
    return simulate(3, 4, ["run", "squat", "wipe"], repetitions=2, radio=radio)


@pytest.fixture(scope="session")
def simulated_manifests(simulated_clips, tmp_path_factory):
    """`simulated_clips` as a training manifest of two people and a test manifest of the third."""
    from neurosym_har.simulation import write_recordings

    directory = tmp_path_factory.mktemp("simulated")
    return (
        write_recordings(simulated_clips[:12], directory / "train.csv"),
        write_recordings(simulated_clips[12:], directory / "test.csv"),
    )


@pytest.fixture(scope="session")
def simulated_arrays(simulated_clips):
    """The amplitudes (clip, time, subcarrier, antenna), labels and subjects of `simulated_clips`."""
    amplitudes = np.stack([np.abs(clip.signal("csi").values) for clip in simulated_clips])
    labels = np.array([clip.activity for clip in simulated_clips])
    return amplitudes, labels, [clip.columns["subject"] for clip in simulated_clips]
