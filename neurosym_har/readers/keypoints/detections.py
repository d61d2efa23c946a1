"""Per-frame person detections, and tracking of one person across frames."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from neurosym_har.errors import InputError

MIN_CONFIDENCE = 0.2
MAX_FRAME_COUNT = 3_000_000
MAX_PERSON_COUNT = 100
# The frame index of a detection to discard.
DROPPED_FRAME_INDEX = -1
# A track ends after this many frames without a matching detection.
_TRACK_TIMEOUT_FRAMES = 30
# The largest mean joint displacement between matched detections, relative to the person's size.
_MAX_RELATIVE_DISPLACEMENT = 0.6
_NO_MATCH_COST = 2.0


@dataclass(frozen=True)
class Detections:
    """The intermediate representation that every keypoint format is read into.

    Attributes:
        points: Shape (detection, joint, 2), in the file's layout. Missing joints are NaN.
        frame_indices: Shape (detection,), from 0. A frame can have any number of detections.
        layout, rate_hz: None unless the file states them.
        has_named_axes: Whether the format identifies x and y by name. A plain array does not.
    """

    format: str
    points: np.ndarray
    frame_indices: np.ndarray
    frame_count: int
    layout: str | None = None
    rate_hz: float | None = None
    has_named_axes: bool = True

    @classmethod
    def from_frame_indices(
        cls, format: str, points: np.ndarray, indices: np.ndarray | None, frame_count: int = 0, **fields: Any
    ) -> Detections:
        """Discard detections at `DROPPED_FRAME_INDEX`. If `indices` is None, there is one per frame."""
        indices = np.arange(len(points)) if indices is None else indices
        is_valid = indices != DROPPED_FRAME_INDEX
        frame_count = max(frame_count, int(indices.max()) + 1)
        return cls(format, points[is_valid], indices[is_valid], frame_count, **fields)

    @property
    def max_person_count(self) -> int:
        return int(np.bincount(self.frame_indices).max(initial=0))


def mask_invalid_points(points: np.ndarray, confidence: np.ndarray | None = None) -> np.ndarray:
    """Copy (..., 2) as float32, with NaN for low confidence, infinity and sentinels (0, 0) and (-1, -1)."""
    with np.errstate(over="ignore", invalid="ignore"):
        points = np.array(points, dtype=np.float32)
    x, y = points[..., 0], points[..., 1]
    is_missing = ~(np.abs(x) < 1e9) | ~(np.abs(y) < 1e9) | ((x == y) & ((x == 0) | (x == -1)))
    points[is_missing if confidence is None else is_missing | (confidence < MIN_CONFIDENCE)] = np.nan
    return points


def track_primary_person(detections: Detections, joints: np.ndarray, path: Path) -> np.ndarray:
    """Reduce `joints` (detection, 17, 2) to (frame, 17, 2) by the track with the largest summed area."""
    person_count, frame_count = detections.max_person_count, detections.frame_count
    if person_count > MAX_PERSON_COUNT or frame_count > MAX_FRAME_COUNT:
        raise InputError(
            f"{path}: has {frame_count:,} frames and up to {person_count} people per frame; the limits are "
            f"{MAX_FRAME_COUNT:,} and {MAX_PERSON_COUNT}. Check the frame numbers, or split the file."
        )
    if frame_count == 1 and person_count > 1:
        raise InputError(
            f"{path}: has {person_count} people in a single frame. If these are frames of one person, "
            "number them in a field or column named frame."
        )
    values = np.full((frame_count, *joints.shape[1:]), np.nan, dtype=np.float32)
    frame_indices = detections.frame_indices
    if person_count == 1:
        values[frame_indices] = joints
        return values
    # The diagonal of each detection's bounding box.
    sizes = np.nan_to_num(np.hypot(*(np.fmax.reduce(joints, axis=1) - np.fmin.reduce(joints, axis=1)).T))
    tracks = _group_indices(_assign_track_ids(joints, frame_indices, sizes))
    # A track that barely overlaps the selected ones in time counts as the same person re-entering the view.
    is_filled = np.zeros(frame_count, dtype=bool)
    for track in sorted(tracks, key=lambda track: -np.square(sizes[track]).sum()):
        if (is_overlap := is_filled[frame_indices[track]]).mean() < 0.05:
            track = track[~is_overlap]
            values[frame_indices[track]], is_filled[frame_indices[track]] = joints[track], True
    return values


def _group_indices(keys: np.ndarray) -> list[np.ndarray]:
    """Return the indices of each distinct key, in ascending key order."""
    order = np.argsort(keys, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)


def _assign_track_ids(joints: np.ndarray, frame_indices: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Link detections across frames by linear assignment. A track's ID is its first detection's index."""
    from scipy.optimize import linear_sum_assignment

    track_ids = np.arange(len(frame_indices))
    tails = np.empty(0, dtype=int)  # The last detection of each active track.
    positions = joints[..., 0] + 1j * joints[..., 1]
    for current in _group_indices(frame_indices):
        frame_index = frame_indices[current[0]]
        tails = tails[frame_indices[tails] >= frame_index - _TRACK_TIMEOUT_FRAMES][-MAX_PERSON_COUNT:]
        distances = np.abs(positions[tails, None] - positions[current])
        joint_counts = np.isfinite(distances).sum(axis=2)
        displacements = np.nansum(distances, axis=2) / (joint_counts * sizes[tails, None] + 1e-9)
        # The age penalty favours recent tracks, so that a duplicate detection does not take over a track.
        ages = (frame_index - frame_indices[tails, None]) / _TRACK_TIMEOUT_FRAMES
        can_match = (joint_counts > 0) & (displacements < _MAX_RELATIVE_DISPLACEMENT)
        rows, columns = linear_sum_assignment(np.where(can_match, displacements + 0.3 * ages, _NO_MATCH_COST))
        is_match = can_match[rows, columns]
        track_ids[current[columns[is_match]]] = track_ids[tails[rows[is_match]]]
        tails = np.concatenate([np.delete(tails, rows[is_match]), current])
    return track_ids
