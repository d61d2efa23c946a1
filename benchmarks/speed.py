"""Single-thread CPU time and peak memory of commands, against MiniRocket and another checkout.

MINIROCKET_PYTHON names a Python that has aeon, csiread and pandas, and EARLIER_RELEASE another checkout.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import SHARED_DATA
from neurosym_har.support.files import PROGRAMS_DIRECTORY

ROOMS, ROUND_COUNT = SHARED_DATA / "rooms", 3


def measure_process(*command, **environment):
    """Run a command, and return its CPU seconds and peak resident megabytes."""
    environment = {
        **os.environ,
        "OMP_NUM_THREADS": "1",
        **{name: str(value) for name, value in environment.items()},
    }
    process = subprocess.Popen(
        command,
        env=environment,
        cwd=tempfile.gettempdir(),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def measure_command(*arguments, **environment):
    return measure_process(sys.executable, "-m", "neurosym_har", *arguments, **environment)


def measure_rooms_commands(directory):
    train = ["train", ROOMS, "--split", "repetition=10,11,12", "--rules"]
    (edited_rules := directory / "edited.pl").write_text(
        (PROGRAMS_DIRECTORY / "rooms.pl").read_text().replace("quick", "fast")
    )
    baseline_checkout, minirocket, measurements = (
        os.environ.get("EARLIER_RELEASE"),
        os.environ.get("MINIROCKET_PYTHON"),
        [],
    )
    if baseline_checkout:
        measurements.append(
            (
                "train, earlier release",
                *measure_command(
                    *train, edited_rules, "-o", directory / "old.nhar", PYTHONPATH=baseline_checkout
                ),
            )
        )
    for round_index in range(ROUND_COUNT):
        cache, model = {"NEUROSYM_HAR_CACHE": directory / f"cache{round_index}"}, directory / "new.nhar"
        measurements.append(("train", *measure_command(*train, "rooms", "-o", model, **cache)))
        measurements.append(
            ("train after editing a rule", *measure_command(*train, edited_rules, "-o", model, **cache))
        )
        measurements.append(
            ("predict idle.csv", *measure_command("predict", model, ROOMS / "idle.csv", **cache))
        )
        if baseline_checkout:
            baseline_measurement = measure_command(
                "predict", directory / "old.nhar", ROOMS / "idle.csv", PYTHONPATH=baseline_checkout
            )
            measurements.append(("predict idle.csv, earlier release", *baseline_measurement))
        if minirocket:
            script = SHARED_DATA.parent / "baselines" / "minirocket.py"
            measurements.append(
                ("MiniRocket script", *measure_process(minirocket, script, ROOMS / "manifest.csv"))
            )
    return measurements


def measure_long_recordings(directory, name_suffix="", **environment):
    """Time `predict` on one tiled `chairs` file, with noise so that no two windows are identical."""
    model, environment = directory / "chairs.nhar", {"NEUROSYM_HAR_CACHE": directory / "cache", **environment}
    measure_command("train", SHARED_DATA / "chairs", "--rules", "chairs", "-o", model, **environment)
    clip_values, measurements = np.load(SHARED_DATA / "chairs" / "D2" / "e01_rx_tx.npy"), []
    for minutes in 10, 180:
        values = np.resize(clip_values.astype(np.float32), (minutes * 6000, clip_values.shape[1]))
        gains = np.random.default_rng(0).normal(1, 1e-3, (len(values), 1)).astype("f4")
        np.save(directory / "long.npy", values * gains)
        command = "predict", model, directory / "long.npy", "--rate-hz", "100"
        name = f"predict {minutes} minutes of chairs{name_suffix}"
        measurements.append((name, *measure_command(*command, **environment)))
    return measurements


def main():
    if not SHARED_DATA.is_dir():
        print("This needs the real recordings in ../shared/data.")
        return
    with tempfile.TemporaryDirectory() as directory:
        measurements = measure_rooms_commands(Path(directory)) + measure_long_recordings(Path(directory))
    if baseline_checkout := os.environ.get("EARLIER_RELEASE"):
        with tempfile.TemporaryDirectory() as directory:
            suffix = ", earlier release"
            measurements += measure_long_recordings(Path(directory), suffix, PYTHONPATH=baseline_checkout)
    table = pd.DataFrame(measurements, columns=["command", "seconds", "megabytes"])
    print(table.groupby("command", sort=False).min().round(1))
