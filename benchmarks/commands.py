"""Wall time and peak memory of each command, on simulated data sets of 28 and 280 clips."""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

# Each subject performs seven activities for 6 s, at 150 Hz with 32 subcarriers and 4 antennas.
SUBJECT_COUNTS = 4, 40
TRAIN = "train data.csv --rules deepprobhar --split subject --window 3"
COMMANDS = {
    "--help": "--help",
    "check": "check deepprobhar",
    "inspect": "inspect data.csv",
    "extract": "extract data.csv -o tree",
    "extract --learn-tree": "extract data.csv -o learned --learn-tree",
    "train, motion": f"{TRAIN} -o motion.nhar",
    "train, vae, 5 epochs": f"{TRAIN} -o vae.nhar --backbone vae --pretrain-epochs 5",
    "train, vae from the cache": f"{TRAIN} -o vae.nhar --backbone vae --pretrain-epochs 5",
    "train, maskfi, 5 epochs": f"{TRAIN} -o maskfi.nhar --backbone maskfi --pretrain-epochs 5",
    "predict, motion": "predict motion.nhar data.csv -o answers.csv",
    "predict, vae": "predict vae.nhar data.csv -o answers.csv",
    "predict, maskfi": "predict maskfi.nhar data.csv -o answers.csv",
    "query": "query motion.nhar data.csv activity(X,wave)",
    "audit": "audit motion.nhar data.csv -o audit.html",
}


def measure_command(command, directory):
    """Return the formatted wall time and peak resident memory."""
    start_s = time.perf_counter()
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            [sys.executable, "-m", "neurosym_har", *command.split()],
            cwd=directory,
            env=os.environ | {"NEUROSYM_HAR_CACHE": str(directory / "cache")},
            stdout=log,
            stderr=log,
        )
        _, process.returncode, usage = os.wait4(process.pid, 0)
        log.seek(0)
        assert process.returncode == 0, log.read().decode()
    peak_mb = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return f"{time.perf_counter() - start_s:7.1f} s {peak_mb:6.0f} MB"


def write_data(subject_count, directory):
    from neurosym_har.simulation import simulate, write_recordings

    write_recordings(simulate(subject_count, 6, seed=3), directory / "data.csv")


def main():
    # A child process inherits its parent's peak memory, so each task runs in a new worker.
    with tempfile.TemporaryDirectory() as root, ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        directories = [Path(root, str(subject_count)) for subject_count in SUBJECT_COUNTS]
        list(pool.map(write_data, SUBJECT_COUNTS, directories))
        print(
            f"  {'':28}" + "".join(f"{f'{7 * subject_count} clips':>19}" for subject_count in SUBJECT_COUNTS)
        )
        for title, command in COMMANDS.items():
            print(
                f"  {title:28}" + "".join(pool.map(measure_command, [command] * 2, directories)), flush=True
            )
