"""Builders of keypoint recordings and windows."""

from dataclasses import replace

import numpy as np

from neurosym_har.recordings import Recording, Signal, Source
from neurosym_har.windows.cutting import make_windows


def make_array_windows(keypoints, fps=30, **options):
    return make_windows([Recording({"keypoints": Source.of(Signal(keypoints, fps))})], **options)


def make_keypoint_windows(recordings):
    return make_windows(recordings, streams=["keypoints"])


def animate_forearm(keypoints, angles_deg):
    """Repeat the first frame, with the left forearm at each of these angles."""
    frames = np.repeat(keypoints[:1], len(angles_deg), axis=0).astype(float)
    angles = np.radians(angles_deg)
    frames[:, 9] = frames[:, 7] + 50 * np.stack([np.cos(angles), np.sin(angles)], 1)
    return frames


def mirror_keypoints(keypoints):
    return keypoints[:, [0, *(np.arange(16) ^ 1) + 1]] * [-1, 1]


def remove_legs(keypoints):
    keypoints[:, 13:] = np.nan
    return keypoints


def transform_keypoints(recording, transform, fps=30):
    keypoints = transform(np.array(recording.signal("keypoints").values))
    return replace(recording, sources={"keypoints": Source.of(Signal(keypoints, fps))})


def write_manifest(recordings, directory):
    rows = ["keypoints,activity,subject,fps"]
    for index, recording in enumerate(recordings):
        np.save(directory / f"{index}.npy", recording.signal("keypoints").values)
        rows.append(f"{index}.npy,{recording.activity},{recording.columns['subject']},30")
    (directory / "manifest.csv").write_text("\n".join(rows))
    return directory / "manifest.csv"
