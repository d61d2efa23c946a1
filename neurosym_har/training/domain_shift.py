"""The shift in feature space from a model's training data (source) to a new person or room (target)."""

from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from neurosym_har.model.replay_buffer import ReplayBuffer
from neurosym_har.training.ridge import compute_class_means, solve_ridge

# Beside 1 for the noise of one clip: the prior variances of the shift that all activities share, of the part
# that similar activities share, and of the part that is particular to one.
SHARED_VARIANCE, SIMILAR_VARIANCE, INDIVIDUAL_VARIANCE = 2.0, 2.0, 2.0
MAX_REPEAT_COUNT = 8


def merge_domains(source: ReplayBuffer, target: ReplayBuffer) -> ReplayBuffer:
    """Build the training set for labelled `target` windows.

    It holds `source`, a copy of `source` that is shifted to the target, and `target`, which is oversampled.
    The copy gives every activity examples in the target domain, so that the domain predicts no activity.
    """
    merged = source
    if np.isin(target.labels, source.labels).any():
        shifts = estimate_class_shifts(source, target)[pd.factorize(source.labels)[0]]
        merged += replace(source, features=source.features + shifts)
        # Cross-validation must hold out a window together with its copy.
        merged = replace(merged, groups=np.tile(source.groups, 2))
    # An activity is repeated up to the mean size of one, and a new activity until it equals the others.
    class_count, is_new = len(set(source.labels)), ~np.isin(target.labels, source.labels)
    trained = _oversample_classes(target[~is_new], len(merged) / class_count)
    new = _oversample_classes(target[is_new], (len(merged) + len(trained)) / class_count)
    return merged + replace(trained + new, groups=np.append(trained.groups, new.groups))


def _oversample_classes(buffer: ReplayBuffer, window_count: float) -> ReplayBuffer:
    """Repeat each class's windows to about `window_count`, from 1 to `MAX_REPEAT_COUNT` times."""
    class_indices = pd.factorize(buffer.labels)[0]
    repeat_counts = np.rint(window_count / np.bincount(class_indices)).clip(1, MAX_REPEAT_COUNT).astype(int)
    return buffer[np.repeat(np.arange(len(buffer)), repeat_counts[class_indices])]


def estimate_class_shifts(source: ReplayBuffer, target: ReplayBuffer) -> Tensor:
    """Return the posterior mean of each class mean's shift, under a Gaussian process over activities.

    The shape is (activity, feature), with the activities of `source` in order of appearance. Windows of
    `target` with any other label are ignored.
    """
    class_indices, labels = pd.factorize(source.labels)
    means = compute_class_means(source.features, class_indices)
    directions = torch.nn.functional.normalize(means - means.mean(0))
    kernel = SHARED_VARIANCE + SIMILAR_VARIANCE * directions @ directions.T
    kernel += INDIVIDUAL_VARIANCE * torch.eye(len(means))
    clip_features, first_indices, _ = pool_clip_features(target)
    indicators = torch.from_numpy(target.labels[first_indices, None] == labels).float()
    residual_sums = indicators.T @ (clip_features - indicators @ means)
    return solve_ridge(kernel * indicators.sum(0), kernel @ residual_sums, 1.0)


def pool_clip_features(buffer: ReplayBuffer) -> tuple[Tensor, np.ndarray, np.ndarray]:
    """Return each clip's mean features, the index of its first window, and each window's clip index."""
    _, first_indices, clip_indices = np.unique(buffer.clips, return_index=True, return_inverse=True)
    return compute_class_means(buffer.features, clip_indices), first_indices, clip_indices
