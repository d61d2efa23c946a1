"""Run time of the audit and its report, on the real latents and on ten times as many windows."""

import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

import neurosym_har as nh
from benchmarks.harness import SHARED_DATA, measure_throughput, print_throughput
from neurosym_har.recordings import Source
from neurosym_har.windows.cutting import Windows

TARGET_DURATION_S = 15


def main() -> None:
    manifest = SHARED_DATA / "latents" / "manifest.csv"
    if not manifest.is_file():
        print(f"\nThe audit's benchmark needs {manifest}.")
        return
    recordings = nh.read_recordings(manifest)
    training, test = nh.split_windows(nh.make_windows(recordings))
    model = nh.train("presence", training, antenna=1)
    rng = np.random.default_rng(0)
    jittered = [
        replace(recording, sources={"latents": Source.of(replace(signal, values=values), f"copy{index}")})
        for index, recording in enumerate(2 * recordings)
        for signal in [recording.signal("latents")]
        for values in [signal.values + rng.normal(0, 0.01, signal.values.shape).astype(np.float32)]
    ]
    large_windows = nh.make_windows(jittered)
    with tempfile.TemporaryDirectory() as directory:
        model_path, report_path = Path(directory, "model"), Path(directory, "audit.html")

        def run_audit(windows: Windows, baselines: bool) -> int:
            result = nh.evaluate(model, windows, baselines=baselines)
            result.to_html(report_path)
            return result.test_windows

        workloads = {
            f"{len(windows):,} windows, {'with' if baselines else 'no'} baselines": partial(
                run_audit, windows, baselines
            )
            for windows in (test, large_windows)
            for baselines in (True, False)
        }
        print_throughput("Audit and report", measure_throughput(workloads, rounds=2))
        model.save(model_path)
        start_s = time.perf_counter()
        command = [sys.executable, "-m", "neurosym_har", "audit", model_path, manifest, "-o", report_path]
        subprocess.run(command, check=True, capture_output=True)
        duration_s = time.perf_counter() - start_s
        print(f"  the audit command, start to finish: {duration_s:.1f} s (goal: {TARGET_DURATION_S} s)")


if __name__ == "__main__":
    main()
