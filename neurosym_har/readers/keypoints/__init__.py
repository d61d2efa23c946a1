"""Reads 2D pose estimates as one person's COCO-17 joints at a constant frame rate."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from neurosym_har.errors import InputError, emit_notice
from neurosym_har.readers.arrays import read_pickle
from neurosym_har.readers.keypoints.arrays import (
    is_keypoint_array,
    read_keypoint_array,
    reject_mmaction_annotations,
)
from neurosym_har.readers.keypoints.detections import Detections, track_primary_person
from neurosym_har.readers.keypoints.json_files import list_json_files, read_json_keypoints
from neurosym_har.readers.keypoints.skeletons import JOINTS, convert_to_coco, find_candidate_layouts
from neurosym_har.readers.keypoints.tables import is_keypoint_table, read_keypoint_table
from neurosym_har.readers.keypoints.ultralytics import list_yolo_files, read_yolo_files
from neurosym_har.readers.tables import TABLE_SUFFIXES
from neurosym_har.recordings import Signal
from neurosym_har.support.files import StrPath

__all__ = ["JOINTS", "MAX_INTERPOLATION_GAP_S", "describe_keypoints", "is_keypoints", "read_keypoints"]

# Extraction interpolates a joint that is missing for at most this long. A longer interval without a
# detected person is a gap in the signal, which no window overlaps.
MAX_INTERPOLATION_GAP_S = 0.25


def read_keypoints(path: StrPath, fps: float | None = None, skeleton: str | None = None) -> Signal:
    """Read the joints of the most prominent person in a keypoint file.

    Args:
        path: A NumPy file, a table, a pose estimator's JSON, or a directory with one file per frame.
        fps: Frames per second. Required unless the file has timestamps or states its frame rate.
        skeleton: The joint layout, if the file is ambiguous. See `knowledge/skeletons.toml`.

    Returns:
        A signal of shape (frame, 17, 2), float32, in the file's units with y pointing down. Missing and
        low-confidence joints are NaN.

    Raises:
        InputError: If the file is malformed or has no confident joint, its layout is ambiguous, or the
            frame rate is unknown or contradicts the file's timestamps.
    """
    path = Path(path)
    detections = _read_detections(path, skeleton)
    joints = convert_to_coco(detections, skeleton, path)
    rate_hz = fps or detections.rate_hz
    if rate_hz is None or not 0 < rate_hz < np.inf:
        raise InputError(
            f"{path}: has no frame rate (fps={fps}). Pass a value above 0 as --fps, "
            "or in a manifest column fps."
        )
    if detections.rate_hz and not math.isclose(rate_hz, detections.rate_hz, rel_tol=0.1):
        raise InputError(
            f"{path}: the file's frame rate is {detections.rate_hz:g}, but fps={rate_hz:g}. Omit fps, "
            "or correct the file."
        )
    values = track_primary_person(detections, joints, path)
    if np.isnan(values).all():
        raise InputError(f"{path}: no frame has a confidently detected joint. Check the pose estimate.")
    if (person_count := detections.max_person_count) > 1:
        emit_notice(f"{path}: has up to {person_count} people per frame. The most prominent is tracked.")
    is_empty = np.isnan(values[..., 0]).all(axis=1)
    empty_s = np.flatnonzero(np.diff(is_empty, prepend=False, append=False)).reshape(-1, 2) / rate_hz
    gaps_s = empty_s[empty_s[:, 1] - empty_s[:, 0] > MAX_INTERPOLATION_GAP_S]
    if len(gaps_s):
        total_s = np.diff(gaps_s).sum()
        emit_notice(f"{path}: no person is detected for {total_s:.1f} s in total. Windows skip these gaps.")
    return Signal(values, rate_hz, tuple(map(tuple, gaps_s.tolist())))


def describe_keypoints(
    path: StrPath, fps: float | None = None, skeleton: str | None = None
) -> dict[str, Any]:
    """Summarize a keypoint file, even if its frame rate is unknown or its layout is ambiguous.

    Args:
        path, fps, skeleton: As for `read_keypoints`.

    Returns:
        A dictionary with `format`; `shape`, as (frame count, joint count in the file, 2); `rate_hz` or None;
        `skeleton`, or None if there are several `possible_skeletons`; `people`, the maximum per frame; and
        `missing_share`, the fraction of joints that are missing.

    Raises:
        InputError: If the file is malformed, or no known layout matches it.
    """
    detections = _read_detections(Path(path), skeleton)
    layouts = find_candidate_layouts(detections, skeleton, Path(path))
    return {
        "format": detections.format,
        "shape": [detections.frame_count, detections.points.shape[1], 2],
        "rate_hz": fps or detections.rate_hz,
        "skeleton": layouts[0] if len(layouts) == 1 else None,
        "possible_skeletons": layouts,
        "people": detections.max_person_count,
        "missing_share": float(np.isnan(detections.points[..., 0]).mean()),
    }


def is_keypoints(path: StrPath) -> bool:
    """Distinguish keypoints from CSI by the suffix, header or shape, without reading the whole file.

    Args:
        path: A file, or a directory with one file per frame.

    Returns:
        Whether `path` appears to contain keypoints.
    """
    path = Path(path)
    if path.is_dir():
        # Frame files must be the majority, so that one JSON file beside other data does not count.
        frame_files = list_json_files(path) or list_yolo_files(path)
        return 2 * len(frame_files) > len(list(path.glob("[!.]*")))
    if path.suffix.lower() in TABLE_SUFFIXES:
        return is_keypoint_table(path)
    return path.suffix.lower() == ".json" or is_keypoint_array(path)


def _read_detections(path: Path, skeleton: str | None) -> Detections:
    suffix = path.suffix.lower()
    if path.is_dir() and (files := list_yolo_files(path)):
        return read_yolo_files(files, path)
    if path.is_dir() or suffix == ".json":
        return read_json_keypoints(path, skeleton)
    if suffix in (".npy", ".npz"):
        return read_keypoint_array(path, skeleton)
    if suffix in TABLE_SUFFIXES:
        return read_keypoint_table(path, skeleton)
    if suffix in (".pkl", ".pickle"):
        reject_mmaction_annotations(read_pickle(path), path)
    raise InputError(
        f"{path}: keypoints must be .npz, .npy, .csv, .json, or a directory with one file per frame; got "
        f"the suffix {suffix!r}. `neurosym-har pose VIDEOS -o DIR` estimates keypoints from videos."
    )
