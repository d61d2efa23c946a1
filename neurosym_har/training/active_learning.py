"""Selection of the windows whose correction would teach the networks most. It reads no label.

The least certain windows alone are outliers and near-duplicates. So the selection greedily maximises a
facility location objective: the sum over all windows of their uncertainty times their similarity to the
nearest selected one.
"""

import numpy as np
import torch

from neurosym_har.model.inference import Inference
from neurosym_har.windows.cutting import select_evenly_spaced

MAX_CANDIDATE_COUNT = 1024
# The least uncertainty of a window, so that a confident model still gets a diverse selection.
_MIN_UNCERTAINTY = 1e-3


def select_informative_windows(
    inference: Inference, is_candidate: np.ndarray, is_corrected: np.ndarray, count: int
) -> np.ndarray:
    """Return the rows of up to `count` moving windows, the most informative first and at most one per clip.

    Args:
        is_candidate: (window,), the windows to select from.
        is_corrected: (window,), those that count as selected already.
    """
    clips = inference.windows.get_clip_indices()
    rows = np.flatnonzero(
        is_candidate & (inference.states[:, 0] > 0.5) & ~np.isin(clips, clips[is_corrected])
    )
    rows = rows[select_evenly_spaced(len(rows), MAX_CANDIDATE_COUNT)]
    if not len(rows):
        return rows
    features = torch.cat([inference.features[rows], inference.features[is_corrected]])
    distances = torch.cdist(features, features[: len(rows)]).square()
    # A Gaussian kernel whose bandwidth follows the median heuristic.
    similarities = (-2 * distances / distances.median().clamp(min=1e-12)).exp().numpy()
    values = similarities * (1 - inference.confidence[rows] + _MIN_UNCERTAINTY).astype(np.float32)
    values, covered = values[: len(rows)], values[len(rows) :].max(axis=0, initial=0)
    selected: list[int] = []
    is_available = np.ones(len(rows), bool)
    while len(selected) < count and is_available.any():
        index = np.where(is_available, np.maximum(values, covered).sum(axis=1), -1).argmax()
        selected.append(rows[index])
        covered = np.maximum(covered, values[index])
        is_available &= clips[rows] != clips[rows[index]]
    return np.array(selected)
