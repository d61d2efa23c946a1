"""Simulated recordings of paired CSI and keypoints, for the demo, examples and tests."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import product, starmap
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.interpolate import CubicSpline
from scipy.ndimage import gaussian_filter1d

from neurosym_har.errors import InputError, format_suggestion
from neurosym_har.recordings import Recording, Signal, Source, Stream
from neurosym_har.simulation.body import ACTIVITIES, MOVEMENTS, lift_to_3d, project_to_camera, simulate_joints
from neurosym_har.simulation.channel import Radio
from neurosym_har.support.files import StrPath
from neurosym_har.support.outputs import check_output, write_csv, write_output

__all__ = ["ACTIVITIES", "Radio", "simulate", "simulate_from_keypoints", "write_recordings"]

_CAMERA_RATE_HZ = 30.0
_DEFAULT_RADIO = Radio()
_RATE_COLUMNS: dict[Stream, str] = {"csi": "rate_hz", "keypoints": "fps"}


def simulate(
    people: int = 3,
    duration_s: float = 20.0,
    activities: Sequence[str] = ACTIVITIES,
    repetitions: int = 1,
    radio: Radio = _DEFAULT_RADIO,
    seed: int = 0,
) -> list[Recording]:
    """Simulate a recording for each person, repetition and activity, independently of the other recordings.

    Args:
        people: The number of people.
        duration_s: The length of each recording in seconds.
        activities: By default, the paper's seven. `stand` and `jumping_jack` are also available.
        repetitions: The number of recordings per person and activity.
        radio: The receiver's packet rate, CSI shape and noise level.
        seed: The random seed. Another seed gives other people in the same room.

    Returns:
        Recordings with the streams `csi` (time, subcarrier, antenna) and `keypoints` (time, 17, 2) in pixels
        at 30 fps, each computed on first use. The columns are `subject` (`p1`, `p2`, ...), `repetition` and
        `simulated`.

    Raises:
        InputError: An activity is unknown, or `duration_s` is not positive and finite.
    """
    for activity in activities:
        if activity not in MOVEMENTS:
            suggestion = format_suggestion(activity, MOVEMENTS)
            raise InputError(f"The simulator has no activity {activity}. {suggestion}")
    if not 0 < duration_s < math.inf:
        raise InputError(f"duration_s must be a finite number above 0, not {duration_s}.")

    def make_recording(person: int, repetition: int, activity: str) -> Recording:
        entropy = (seed, person, repetition, list(MOVEMENTS).index(activity))
        get_trajectory = partial(simulate_joints, activity, duration_s, (seed, person), (*entropy, 1))

        def compute_csi() -> Signal:
            rng = np.random.default_rng([*entropy, 2])
            return Signal(radio.simulate_csi(get_trajectory(), duration_s, rng), radio.rate_hz)

        def compute_keypoints() -> Signal:
            times_s = np.arange(max(1, round(duration_s * _CAMERA_RATE_HZ))) / _CAMERA_RATE_HZ
            rng = np.random.default_rng([*entropy, 3])
            return Signal(project_to_camera(get_trajectory()(times_s), rng), _CAMERA_RATE_HZ)

        name = f"p{person}_{activity}_{repetition}"
        sources: dict[Stream, Source] = {
            "csi": Source(Path(name), compute_csi, in_memory=True),
            "keypoints": Source(Path(name), compute_keypoints, in_memory=True),
        }
        columns = {"subject": f"p{person}", "repetition": str(repetition), "simulated": "yes"}
        return Recording(sources, activity, columns=columns, location=name)

    return list(starmap(make_recording, product(range(1, people + 1), range(1, repetitions + 1), activities)))


def simulate_from_keypoints(
    recordings: Sequence[Recording], radio: Radio = _DEFAULT_RADIO, seed: int = 0
) -> list[Recording]:
    """Simulate the CSI of a body that follows recorded keypoints.

    Args:
        recordings: Recordings with the stream `keypoints`.
        radio: The receiver's packet rate, CSI shape and noise level.
        seed: The seed of the receiver's noise.

    Returns:
        Copies with the column `simulated`, the original `keypoints`, and `csi` on the camera's clock. The CSI
        is computed on first use.

    Raises:
        InputError: A recording has no keypoints or, on first use of its CSI, a limb is never detected.
    """

    def compute_csi(source: Source, source_index: int) -> Signal:
        signal = source.signal
        frames = pd.DataFrame(np.reshape(signal.values, (-1, 17 * 2))).interpolate(limit_direction="both")
        keypoints = frames.to_numpy().reshape(-1, 17, 2)
        if len(keypoints) < 2 or np.isnan(keypoints[:, 5:]).any():
            raise InputError(f"{source.path}: some limb is never seen. The simulator needs a whole body.")
        # A pose estimator's jitter is a large fraction of a wavelength, and would appear as fast motion.
        smoothed = gaussian_filter1d(keypoints, 0.05 * signal.rate_hz, axis=0)
        joints_m = lift_to_3d(np.where(np.isnan(smoothed), smoothed[:, 5:7].mean(1, keepdims=True), smoothed))
        trajectory = CubicSpline(np.arange(len(joints_m)) / signal.rate_hz, joints_m)
        csi = radio.simulate_csi(trajectory, signal.duration_s, np.random.default_rng([seed, source_index]))
        return Signal(csi, radio.rate_hz, signal.gaps_s)

    keypoint_sources = [recording.get_source("keypoints") for recording in recordings]
    csi_sources = {
        source: Source(source.path, partial(compute_csi, source, index), in_memory=True)
        for index, source in enumerate(dict.fromkeys(keypoint_sources))
    }
    return [
        replace(
            recording,
            sources={"csi": csi_sources[source], "keypoints": source},
            start_s=max(recording.start_s + recording.offset_s, 0.0),
            end_s=recording.end_s and recording.end_s + recording.offset_s,
            offset_s=0.0,
            columns={**recording.columns, "simulated": "yes"},
        )
        for recording, source in zip(recordings, keypoint_sources, strict=True)
    ]


def write_recordings(recordings: Sequence[Recording], manifest: StrPath) -> Path:
    """Write simulated recordings as a manifest and `.npy` files.

    Args:
        recordings: Recordings with the streams `csi` and `keypoints`.
        manifest: The CSV file to write. The arrays go into a directory beside it, named after its stem.

    Returns:
        The path of the manifest.

    Raises:
        InputError: A stream is missing, or an output file cannot be written or would overwrite user data.
    """
    manifest = check_output(manifest, "manifest of a simulation")
    file_names: dict[Source, str] = {}
    rows: list[dict[str, object]] = []
    for recording in recordings:
        row: dict[str, object] = {"activity": recording.activity, **recording.columns}
        for stream, rate_column in _RATE_COLUMNS.items():
            source = recording.get_source(stream)
            if source not in file_names:
                file_names[source] = f"{manifest.stem}/{len(rows) + 1:02}_{source.path.stem}_{stream}.npy"
                with write_output(manifest.parent / file_names[source], "simulated recording") as temp_path:
                    np.save(temp_path, source.signal.values)
            row |= {stream: file_names[source], rate_column: source.signal.rate_hz}
        if recording.start_s or recording.end_s:
            row |= {"start_s": recording.start_s, "end_s": recording.end_s}
        rows.append(row)
    write_csv(pd.DataFrame(rows), manifest, "manifest of a simulation")
    return manifest
