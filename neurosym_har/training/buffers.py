"""Construction of a replay buffer from windows: clips, folds, groups and the still channel."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from neurosym_har.model.replay_buffer import ReplayBuffer
from neurosym_har.support.names import normalize_name
from neurosym_har.windows.coverage import find_duplicate_groups
from neurosym_har.windows.cutting import Windows, duration_to_rows, group_indices_by_key

FOLD_COUNT, MAX_GROUP_COUNT = 5, 10
MAX_STILL_SUBCARRIERS = 64
# The manifest columns that name what a model should generalise across, in order of preference.
GROUP_COLUMNS = ("subject", "person", "participant", "user", "group", "session", "room", "environment")
_BLOCK_ROWS = 1024


def build_replay_buffer(
    windows: Windows, features: Tensor, labels: np.ndarray, observed: Mapping[str, np.ndarray]
) -> ReplayBuffer:
    """Combine `windows` with their features, their labels as the rules spell them, and observed concepts."""
    groups = _index_groups(windows)
    folds = _assign_folds(windows, pd.factorize(labels)[0] * (groups.max() + 1) + groups)
    clips, still_channel = windows.get_clip_indices(), compute_still_channel(windows)
    return ReplayBuffer(features, labels, clips, folds, groups % MAX_GROUP_COUNT, observed, still_channel)


def compute_still_channel(windows: Windows) -> Tensor | None:
    """Compute the log of each window's time-averaged amplitude, with the packets' gain as a last value.

    It depends on the room and the time of recording, and not on movement. The shape is (window, up to 64
    subcarriers x antennas + 1). The result is None unless all the recordings have CSI of one shape.
    """
    groups = list(windows.group_by_recording())
    if not all("csi" in recording.sources for recording, _ in groups):
        return None
    if len({recording.signal("csi").values.shape[1:] for recording, _ in groups}) != 1:
        return None
    means = []
    for recording, indices in groups:
        signal = recording.signal("csi")
        row_count, subcarrier_count = signal.values.shape[:2]
        starts = windows.get_start_rows("csi", indices).clip(0, row_count - 1)
        stops = np.minimum(starts + duration_to_rows(windows.length_s, signal.rate_hz), row_count)
        step, start, stop = -(-subcarrier_count // MAX_STILL_SUBCARRIERS), starts.min(), stops.max()
        block_starts = range(start, stop, _BLOCK_ROWS)
        blocks = (signal.values[row : min(row + _BLOCK_ROWS, stop)] for row in block_starts)
        amplitude = np.concatenate([np.abs(block[:, ::step]).reshape(len(block), -1) for block in blocks])
        gain = np.maximum(amplitude.mean(axis=1, keepdims=True), 1e-12)
        amplitude = np.hstack([amplitude / gain + 1e-3, gain])
        sums = np.cumsum(np.pad(amplitude, ((1, 0), (0, 0))), axis=0, dtype=np.float64)
        means.append((sums[stops - start] - sums[starts - start]) / (stops - starts)[:, None])
    order = np.argsort(np.concatenate([indices for _, indices in groups]))
    return torch.from_numpy(np.log(np.concatenate(means)[order].clip(min=1e-12))).float()


def _index_groups(windows: Windows) -> np.ndarray:
    """Index the values of the first of `GROUP_COLUMNS` that has several."""
    for name in GROUP_COLUMNS:
        if name in windows.column_names:
            codes, values = pd.factorize(windows.column(name))
            groups = np.unique([normalize_name(value) for value in values], return_inverse=True)[1][codes]
            if groups.any():
                return groups
    return np.zeros(len(windows), int)


def _assign_folds(windows: Windows, strata: np.ndarray) -> np.ndarray:
    """Split each stratum into runs of successive recordings, so that the folds differ in time.

    Copies of a recording share a fold. A stratum's only recording is split in time if it is long enough.
    """
    folds, duplicate_groups = np.empty(len(windows), int), find_duplicate_groups(windows)
    for stratum, indices in enumerate(group_indices_by_key(strata)):
        ranks = pd.factorize(duplicate_groups[indices])[0]
        if not ranks.any() and np.ptp(windows.start_s[indices]) >= (FOLD_COUNT - 1) * windows.length_s:
            ranks = np.unique(windows.start_s[indices], return_inverse=True)[1]
        folds[indices] = ranks * FOLD_COUNT // (ranks.max() + 1) if ranks.any() else stratum % FOLD_COUNT
    return folds
