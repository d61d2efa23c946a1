"""Ridge regression from many features to a few class scores, with cross-validated outputs."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from neurosym_har.model.replay_buffer import ReplayBuffer

# The ridge penalties, as fractions of the features' total variance. Each gives its own scores: a weak penalty
# keeps the fine differences between activities, and a strong one the broad differences that generalise.
PENALTY_FRACTIONS = (2e-4, 5e-3)
# A label applies to its clip, and a window often lacks the discriminative movement. So the regression
# fits each clip's mean, and the variation within a clip has only this weight.
WITHIN_CLIP_WEIGHT = 0.3


class ClassScores(NamedTuple):
    """A projection (feature, score), and each training window's scores (window, score) when held out.

    Attributes:
        by_fold: From a regression without the window's fold.
        by_group: From a regression without the window's person, session or room; else as `by_fold`.
    """

    projection: Tensor
    by_fold: Tensor
    by_group: Tensor


def solve_ridge(gram: Tensor, targets: Tensor, penalty: Tensor | float) -> Tensor:
    """Solve (gram + penalty I) x = targets in double precision."""
    regularised = gram.double() + (penalty + 1e-12) * torch.eye(len(gram), dtype=torch.float64)
    return torch.linalg.solve(regularised, targets.double()).float()


def compute_class_means(values: Tensor, class_indices: Tensor | np.ndarray) -> Tensor:
    """Average the rows of each class: (row, value) to (class, value)."""
    indices = torch.as_tensor(class_indices)
    counts = torch.bincount(indices)
    return values.new_zeros(len(counts), values.shape[1]).index_add_(0, indices, values) / counts[:, None]


def average_within_clips(values: Tensor, buffer: ReplayBuffer) -> Tensor:
    """Replace each row of `values` (window, value) by the mean of its clip."""
    clips = np.unique(buffer.clips, return_inverse=True)[1]
    return compute_class_means(values, clips)[clips]


def fit_class_scores(standardised: Tensor, targets: Tensor, buffer: ReplayBuffer) -> ClassScores:
    """Regress `targets` (window, score) on the centred features (window, feature) of `buffer`."""
    inputs = average_within_clips(standardised, buffer).lerp(standardised, WITHIN_CLIP_WEIGHT**0.5)
    targets = targets - targets.mean(0)
    gram, cross = inputs.T @ inputs, inputs.T @ targets
    total_variance = standardised.square().sum() / len(standardised)

    def fit_without(is_excluded: np.ndarray) -> Tensor:
        excluded = inputs[is_excluded]
        fold_gram, fold_cross = gram - excluded.T @ excluded, cross - excluded.T @ targets[is_excluded]
        scatter = total_variance * (len(inputs) - len(excluded))
        return torch.cat([solve_ridge(fold_gram, fold_cross, f * scatter) for f in PENALTY_FRACTIONS], 1)

    def cross_validate(parts: np.ndarray, default_scores: Tensor) -> Tensor:
        scores = default_scores.clone()
        for part in np.unique(parts):
            # An activity that no other part has cannot be held out.
            is_held_out = (parts == part) & np.isin(buffer.labels, np.unique(buffer.labels[parts != part]))
            if is_held_out.any():
                scores[is_held_out] = standardised[is_held_out] @ fit_without(is_held_out)
        return scores

    projection = fit_without(np.zeros(len(inputs), bool))
    by_fold = cross_validate(buffer.folds, standardised @ projection)
    return ClassScores(projection, by_fold, cross_validate(buffer.groups, by_fold))
