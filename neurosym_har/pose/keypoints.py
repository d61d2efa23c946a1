"""Writes a keypoint table per video, and a manifest of them for `extract`."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from neurosym_har.errors import InputError, emit_notice, format_short_list
from neurosym_har.pose.estimator import find_python, start_mediapipe_worker
from neurosym_har.readers import read_recordings
from neurosym_har.readers.keypoints import JOINTS
from neurosym_har.readers.manifest import list_manifest_rows, write_manifest
from neurosym_har.recordings import Signal, Source
from neurosym_har.support.files import StrPath
from neurosym_har.support.outputs import check_output, write_csv
from neurosym_har.support.progress import track_progress

_TABLE_KIND, _MANIFEST_KIND = "table of keypoints", "manifest of keypoints"
_COLUMNS = [f"{joint}_{channel}" for joint in JOINTS for channel in ("x", "y", "visibility")]


@dataclass(frozen=True, eq=False)
class PoseResult:
    """The result of `estimate_poses`.

    Attributes:
        manifest: The path of the written manifest.
        videos: One row per video, with the columns `video` (its path), `frames` (the frame count) and
            `found` (the fraction of frames in which a person was detected).
    """

    manifest: Path
    videos: pd.DataFrame


def estimate_poses(
    data: StrPath,
    folder: StrPath,
    *,
    python: StrPath | None = None,
    install: bool = False,
    fps: float | None = None,
) -> PoseResult:
    """Estimate one person's COCO-17 joints, in pixels, in every video of `data`.

    Args:
        data: A video, a directory of videos, or a manifest with a `video` column.
        folder: The output directory, which receives one CSV file per video and `manifest.csv`.
        python: A Python interpreter, or the directory of an environment, that has MediaPipe.
        install: Whether to install MediaPipe into a separate environment if needed. Excludes `python`.
        fps: The frame rate of image directories, which have no timestamps.

    Returns:
        The manifest's path and each video's detection rate.

    Raises:
        InputError: If `data` has no video or a damaged one, an output would replace a user's file,
            MediaPipe cannot run, or no person is detected in any video.
    """
    sources = (recording.sources.get("video") for recording in read_recordings(data, "video", fps=fps))
    videos = list(dict.fromkeys(filter(None, sources)))
    if not videos:
        raise InputError(f"{data}: has no videos. Pass a directory, or a manifest with the column video.")
    manifest = check_output(Path(folder, "manifest.csv"), _MANIFEST_KIND, [data, Path(data, "manifest.csv")])
    table_paths = _make_table_paths(videos, Path(folder))
    for video in videos:
        check_output(table_paths[video.path], _TABLE_KIND)
        _ = video.signal  # Open every video first, so that a damaged one fails before the long estimation.
    summary, written_paths = [], {}
    with start_mediapipe_worker(find_python(python, install)) as estimate_joints:
        for video in track_progress(videos, "Estimating poses"):
            table = _make_table(estimate_joints(video.signal.values), video.signal)
            if detection_rate := np.isfinite(table[_COLUMNS[0]]).mean():
                written_paths[video.path] = table_paths[video.path]
                write_csv(table, table_paths[video.path], _TABLE_KIND)
            summary.append({"video": str(video.path), "frames": len(table), "found": detection_rate})
    if not written_paths:
        raise InputError(f"{data}: no person is detected in any video. The whole body should be in view.")
    if omitted := [video.path for video in videos if video.path not in written_paths]:
        emit_notice(f"{format_short_list(omitted)}: no person is detected, so the manifest omits this video.")
    rows = [row for row in list_manifest_rows(data, "video", fps=fps) if row.get("video") in written_paths]
    rows = [row | {"keypoints": written_paths[row["video"]]} for row in rows]
    write_manifest(rows, manifest, _MANIFEST_KIND)
    return PoseResult(manifest, pd.DataFrame(summary))


def _make_table_paths(videos: Sequence[Source], output_directory: Path) -> dict[Path, Path]:
    """Mirror the videos' directory tree, appending `.csv` to each full file name to avoid collisions."""
    # Unlike `Path.resolve`, `abspath` does not follow symbolic links.
    paths = {video.path: Path(os.path.abspath(video.path)) for video in videos}  # noqa: PTH100
    root = os.path.commonpath([path.parent for path in paths.values()])
    return {key: output_directory / f"{path.relative_to(root)}.csv" for key, path in paths.items()}


def _make_table(joints: np.ndarray, video: Signal) -> pd.DataFrame:
    times_s = np.arange(len(joints)) / video.rate_hz
    # The reader pads a gap with a repeated frame, whose pose is not a measurement.
    for start_s, stop_s in video.gaps_s:
        joints[(times_s >= start_s) & (times_s < stop_s)] = np.nan
    table = pd.DataFrame(joints.reshape(len(joints), -1).round(2), columns=_COLUMNS)
    table.insert(0, "time_s", times_s.round(5))
    return table
