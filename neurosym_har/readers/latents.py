"""Precomputed latent features: `.npy` files and the DeepProbHAR authors' pickles."""

from pathlib import Path

import numpy as np

from neurosym_har.errors import InputError
from neurosym_har.readers.arrays import read_npy, read_pickle
from neurosym_har.recordings import Signal

PICKLE_SUFFIXES = (".pkl", ".pickle")
PAPER_RATE_HZ, PAPER_WINDOW_S = 150.0, 3.0
PAPER_ACTIVITIES = (
    *("walk", "run", "jump", "sit", "empty", "stand"),
    *("wave", "clap", "lie", "wipe", "squat", "stretch"),
)


def read_latents(path: Path, rate_hz: float | None, window_s: float | None) -> Signal:
    """Read a `.npy` file of shape (window, feature) or (window, antenna, feature), in time order."""
    values = read_npy(path)
    if rate_hz is None or window_s is None:
        raise InputError(
            f"{path}: latents need rate_hz (rows per second) and window_s (seconds per row) to identify "
            f"overlapping rows; got rate_hz={rate_hz} and window_s={window_s}. Set both in a manifest, or "
            "pass --rate-hz and, for training, --window."
        )
    return Signal(_validate_latents(values, path), rate_hz, row_s=window_s)


def read_labelled_latents(
    path: Path, rate_hz: float | None, window_s: float | None
) -> tuple[Signal, list[tuple[str, float, float]]]:
    """Read a pickle of [features, labels] as a signal and each run's (activity, start_s, end_s).

    Each run of equal labels is a separate recording, so one window of zero padding separates the runs.
    """
    rate_hz, window_s = rate_hz or PAPER_RATE_HZ, window_s or PAPER_WINDOW_S
    content = read_pickle(path)
    if not (isinstance(content, list) and [type(item) for item in content] == [np.ndarray] * 2):
        from neurosym_har.readers.keypoints.arrays import reject_mmaction_annotations

        reject_mmaction_annotations(content, path)
        raise InputError(f"{path}: expected a list of two arrays, the features and their labels.")
    values, labels = _validate_latents(content[0], path), content[1].ravel()
    if len(labels) != len(values) or not np.isin(labels, range(len(PAPER_ACTIVITIES))).all():
        raise InputError(f"{path}: expected a label from 0 to 11 for each of the {len(values)} rows.")
    run_starts = np.flatnonzero(np.diff(labels, prepend=-1))
    if len(run_starts) > 10 * len(PAPER_ACTIVITIES):
        raise InputError(f"{path}: the label changes {len(run_starts)} times. Sort the rows by time.")
    padding = np.zeros((int(np.ceil(window_s * rate_hz)), *values.shape[1:]), values.dtype)
    blocks: list[np.ndarray] = []
    spans = []
    for label, run in zip(labels[run_starts], np.split(values, run_starts[1:]), strict=True):
        start_s = sum(map(len, blocks)) / rate_hz
        spans.append((PAPER_ACTIVITIES[int(label)], start_s, start_s + (len(run) - 1) / rate_hz + window_s))
        blocks += [run, padding]
    return Signal(np.concatenate(blocks[:-1]), rate_hz, row_s=window_s), spans


def _validate_latents(values: np.ndarray, path: Path) -> np.ndarray:
    """Return finite float32 features of shape (window, antenna, feature)."""
    if values.ndim not in (2, 3) or not values.size or values.dtype.kind not in "iuf":
        raise InputError(
            f"{path}: latents must be real numbers of shape (window, feature) or (window, antenna, feature); "
            f"got {values.dtype} of shape {values.shape}."
        )
    with np.errstate(over="ignore"):
        values = np.asarray(values, dtype=np.float32).reshape(len(values), -1, values.shape[-1])
    if len(invalid_rows := np.flatnonzero(~np.isfinite(values).all(axis=(1, 2)))):
        raise InputError(
            f"{path}: NaN or infinite features in {len(invalid_rows)} rows, first in row {invalid_rows[0]} "
            "(from 0). Encode the recording again, or remove those rows."
        )
    return values
