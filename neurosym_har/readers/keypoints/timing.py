"""Converts frame numbers, timestamps and numbered file names to frame indices at a constant rate."""

import re
from pathlib import Path

import numpy as np

from neurosym_har.errors import InputError, format_short_list
from neurosym_har.readers.keypoints.detections import DROPPED_FRAME_INDEX, MAX_FRAME_COUNT

FRAME_COLUMN_PATTERN = re.compile(
    r"frame_?(id|no\.?|nr\.?|#|num|number|index|idx|count)?|(image|img)_?(id|index)"
)


def quantize_timestamps(
    frame_numbers: np.ndarray | None, times: np.ndarray, unit_s: float | None, path: Path
) -> tuple[np.ndarray, float | None]:
    """Return each row's frame index on a uniform time grid, and the frame rate if `unit_s` is known.

    Timestamps take precedence over frame numbers, since a webcam numbers its frames consecutively across a
    stall. If two frames round to one index, the rows of the later one get `DROPPED_FRAME_INDEX`.
    """
    frame_keys = times if frame_numbers is None else frame_numbers
    unique_keys, start_rows, key_indices = np.unique(frame_keys, return_index=True, return_inverse=True)
    times = times[start_rows] - times.min()
    steps = np.diff(times)
    if not len(steps) or (steps <= 0).any():
        # Timestamps that do not strictly increase cannot determine the frame indices.
        indices = to_frame_indices(np.arange(len(frame_keys)) if frame_numbers is None else frame_keys, path)
        has_rate = unit_s and (steps >= 0).all() and np.count_nonzero(steps) > 10
        return indices, _compute_rate_hz(times[-1] / indices.max(), unit_s) if has_rate else None
    if frame_numbers is not None and unit_s is None:
        # The user must then pass fps, which refers to the frame numbers.
        steps = steps / np.diff(unique_keys)
    median_step = np.quantile(steps, 0.5, method="lower")
    period = steps[np.abs(steps - median_step) < median_step / 2].mean()
    indices = to_frame_indices(np.rint(times / period), path)
    rate_hz = _compute_rate_hz(times[-1] / indices[-1], unit_s)
    indices[np.diff(indices, prepend=-1) == 0] = DROPPED_FRAME_INDEX
    return indices[key_indices], rate_hz


def to_frame_indices(frame_numbers: np.ndarray, path: Path, origin: float | None = None) -> np.ndarray:
    """Subtract `origin` (by default the minimum), and reject fractional or implausibly sparse numbers."""
    origin = frame_numbers.min() if origin is None else origin
    indices = np.asarray(frame_numbers, dtype=float) - origin
    if not indices.max() < min(MAX_FRAME_COUNT, 10_000 + 100 * len(indices)) or (indices % 1).any():
        raise InputError(
            f"{path}: frame numbers must count the frames of one video, at most {MAX_FRAME_COUNT:,}; got "
            f"{len(indices):,} numbers from {origin:g} to {indices.max() + origin:g}."
        )
    return indices.astype(np.int64)


def parse_frame_indices(names: list[str], path: Path, origin: int | None = None) -> np.ndarray:
    """Parse frame indices from the last number in names such as `clip_12`.

    Args:
        origin: The number of a video's first frame, for estimators that skip frames without a person.
    """
    if len(set(names)) == 1:
        return np.zeros(len(names), dtype=np.int64)
    matches = [match for name in names if (match := re.fullmatch(r"(.*\D)?(\d{1,18})(\D*)", name[-200:]))]
    if len(matches) < len(names) or len({(match[1], match[3]) for match in matches}) > 1:
        raise InputError(
            f"{path}: the frames ({format_short_list(dict.fromkeys([min(names), max(names)]))}) are not "
            "numbered as one video. Put each video's frames in a separate directory or file."
        )
    frame_numbers = np.array([float(match[2]) for match in matches])
    return to_frame_indices(frame_numbers, path, origin if 1 < frame_numbers.min() < 10_000 else None)


def _compute_rate_hz(period: float, unit_s: float | None) -> float | None:
    return None if unit_s is None else round(float(1 / (period * unit_s)), 2) or None
