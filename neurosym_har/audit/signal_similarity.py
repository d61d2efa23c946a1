"""The similarity of activities in the backbone's features, which does not depend on the rules."""

import numpy as np
import torch
from torch import Tensor

from neurosym_har.training.ridge import compute_class_means, solve_ridge

# The shrinkage of the within-activity covariance, as a multiple of its mean variance.
COVARIANCE_SHRINKAGE = 2.0


def compute_activity_gram(standardised: Tensor, activities: np.ndarray, clips: np.ndarray) -> np.ndarray:
    """Compute the inner products of the activities' centred mean features, in the Mahalanobis metric.

    The metric is that of the variation between the clips of one activity, so that the directions in which
    people and repetitions differ count less.

    Args:
        standardised: (window, feature).
        activities: (window,), an activity index.
        clips: (window,), an index that the windows of one clip share.

    Returns:
        (activity, activity), for the sorted distinct values of `activities`.
    """
    _, first_indices, clips = np.unique(clips, return_index=True, return_inverse=True)
    classes = np.unique(activities[first_indices], return_inverse=True)[1]
    clip_means = compute_class_means(standardised, clips)
    means = compute_class_means(clip_means, classes)
    residuals, means = clip_means - means[classes], means - means.mean(0)
    covariance = residuals.T @ residuals / len(residuals)
    # With one clip per activity the covariance is zero, and the second term makes the metric Euclidean.
    penalty = COVARIANCE_SHRINKAGE * covariance.diagonal().mean() + 1e-4 * means.square().mean()
    return (means @ solve_ridge(covariance, means.T, penalty)).to(torch.float64).numpy()
