"""Self-training: pseudo-labels for the unlabelled clips of a new person or room, in any proportions."""

from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from neurosym_har.model.replay_buffer import ReplayBuffer
from neurosym_har.training.domain_shift import estimate_class_shifts, pool_clip_features
from neurosym_har.training.ridge import PENALTY_FRACTIONS, compute_class_means, solve_ridge

ITERATION_COUNT = 10
# The softmax temperature relative to the scores' standard deviation, and the exponent of the class prior.
TEMPERATURE, PRIOR_EXPONENT = 0.3, 0.25
# The ridge penalty of the regression among the target clips, as a fraction of the features' total variance.
TARGET_PENALTY_FRACTION = 0.1
# An activity has half of the full weight in its domain's offset when it has this many clips.
HALF_WEIGHT_CLIP_COUNT = 6
# The ranges of coverage and of spread over which the identifiability rises from 0 to 1.
COVERAGE_RANGE, SPREAD_RANGE = (0.4, 0.8), (0.1, 0.3)


def assign_pseudo_labels(source: ReplayBuffer, target: ReplayBuffer, domains: np.ndarray) -> ReplayBuffer:
    """Return the unlabelled windows of `target` with pseudo-labels, less the ambiguous part of their shift.

    Clips of few activities cannot tell a shifted activity from a different one. So each pseudo-labelled class
    keeps only a fraction of its shift, the identifiability. At 0, the result is empty.

    Args:
        source: The model's training windows.
        target: The new windows. Each label is "" or an activity of `source`.
        domains: (window,), an index that the windows of one person in one room share.
    """
    class_indices, labels = pd.factorize(source.labels)
    means = compute_class_means(source.features, class_indices)
    clip_features, first_indices, clip_indices = pool_clip_features(target)
    known = torch.from_numpy(target.labels[first_indices, None] == labels).float()
    scale = source.features.var(0).sum().sqrt()
    posteriors, identifiability = _estimate_posteriors(
        source.features / scale, class_indices, clip_features / scale, known, domains[first_indices]
    )
    labelled, is_unlabelled = target[target.labels != ""], target.labels == ""
    if not identifiability:
        return target[:0]
    unlabelled, predicted = target[is_unlabelled], posteriors.argmax(1).numpy()[clip_indices[is_unlabelled]]
    expected_means = means + estimate_class_shifts(source, labelled) if len(labelled) else means
    shifts = compute_class_means(unlabelled.features - expected_means[predicted], predicted)[predicted]
    features = unlabelled.features - (1 - identifiability) * shifts
    return replace(unlabelled, features=features, labels=labels[predicted])


def _estimate_posteriors(
    source_features: Tensor, class_indices: np.ndarray, clips: Tensor, known: Tensor, domains: np.ndarray
) -> tuple[Tensor, float]:
    """Return P(activity) for each row of `clips`, (clip, activity), and the identifiability.

    Each iteration re-estimates the class proportions and each domain's offset, as in EM. A clip's score is
    the sum of the source classifier's, less the offset, and of a leave-one-out regression on the other clips.

    Args:
        known: (clip, activity), one-hot for a labelled clip and 0 for the others.
    """
    means = compute_class_means(source_features, class_indices)
    residuals, centred_means = source_features - means[class_indices], means - means.mean(0)
    covariance = residuals.T @ residuals / len(residuals) + centred_means.T @ centred_means / len(means)
    weights = solve_ridge(covariance, centred_means.T / len(means), PENALTY_FRACTIONS[0])
    scores, class_scores = (clips - means.mean(0)) @ weights, centred_means @ weights
    domains = np.unique(domains, return_inverse=True)[1]
    domain_masks = torch.eye(domains.max() + 1)[domains].T[..., None]
    centred_clips = clips - compute_class_means(clips, domains)[domains]
    smoother = _build_leave_one_out_smoother(centred_clips)

    def compute_posteriors(scores: Tensor, log_prior: Tensor | float) -> Tensor:
        deviation = (scores - scores.mean(1, keepdim=True)).std().clamp(min=1e-9)
        posteriors = (scores / (TEMPERATURE * deviation) + PRIOR_EXPONENT * log_prior).softmax(1)
        return torch.where(known.any(1, keepdim=True), known, posteriors)

    posteriors = compute_posteriors(scores, 0.0)
    for _ in range(ITERATION_COUNT):
        offsets = torch.stack([_estimate_offset(scores, class_scores, posteriors * m) for m in domain_masks])
        counts = posteriors.sum(0) + 1
        # The regression's output grows with the size of a class, so it is divided by that.
        target_scores = smoother @ (posteriors - posteriors.mean(0)) * len(clips) / len(means) / counts
        posteriors = compute_posteriors(scores - offsets[domains] + target_scores, counts.log())
    variance = (centred_clips @ weights).square().sum() / max(len(clips) - len(domain_masks), 1)
    spread = variance / class_scores.square().sum(1).mean().clamp(min=1e-9)
    return posteriors, _compute_identifiability(posteriors.mean(0), float(spread))


def _build_leave_one_out_smoother(centred_clips: Tensor) -> Tensor:
    """Build the matrix (clip, clip) that predicts each clip's value from the others' by ridge regression."""
    gram = centred_clips @ centred_clips.T
    hat = solve_ridge(gram, gram, TARGET_PENALTY_FRACTION)
    return (hat / (1 - hat.diagonal()[:, None])).fill_diagonal_(0)


def _estimate_offset(scores: Tensor, class_scores: Tensor, posteriors: Tensor) -> Tensor:
    """Average the classes' mean residuals, with weights that saturate so that no frequent class dominates."""
    counts = posteriors.sum(0)
    weights = 1 / (counts + HALF_WEIGHT_CLIP_COUNT)
    return weights @ (posteriors.T @ scores - counts[:, None] * class_scores) / (weights @ counts)


def _compute_identifiability(proportions: Tensor, spread: float) -> float:
    """Rate from 0 to 1 how far the clips separate the domain's shift from their activities.

    Args:
        proportions: (activity,). Their perplexity gives the coverage: 0 for one activity, 1 for all equally.
        spread: The variance of the clips' class scores, relative to that of the source's class means.
    """
    coverage = (float(torch.special.entr(proportions).sum().exp()) - 1) / max(len(proportions) - 1, 1)
    return float(np.interp(coverage, COVERAGE_RANGE, (0, 1)) * np.interp(spread, SPREAD_RANGE, (0, 1)))
