import numpy as np
import torch
from torch.nn.functional import one_hot

from neurosym_har.model.replay_buffer import ReplayBuffer
from neurosym_har.training.ridge import fit_class_scores, solve_ridge

INDICES = np.arange(120)
LABELS = INDICES % 2
SIGNS = torch.tensor(2.0 * LABELS - 1).float()[:, None]


def make_noise(feature_count, row_count=120):
    return torch.randn(row_count, feature_count, generator=torch.Generator().manual_seed(0))


def fit_scores(features, labels=LABELS, clips=INDICES, groups=0 * INDICES):
    """Fit to `features` (120, feature), with five folds of consecutive windows."""
    buffer = ReplayBuffer(features, labels, clips, INDICES // 24, groups)
    return fit_class_scores(features, one_hot(torch.from_numpy(labels)).float(), buffer)


def compute_accuracy(scores):
    return (scores[:, :2].argmax(1).numpy() == LABELS).mean()


def test_solve_ridge_adds_the_penalty_to_the_diagonal():
    solution = solve_ridge(torch.diag(torch.tensor([1.0, 3.0])), torch.ones(2, 1), 1.0)
    torch.testing.assert_close(solution, torch.tensor([[0.5], [0.25]]))


def test_out_of_fold_scores_do_not_memorise_noise():
    scores = fit_scores(features := make_noise(200))
    assert compute_accuracy(features @ scores.projection) == 1
    assert compute_accuracy(scores.by_fold) < 0.65


def test_group_scores_hold_out_the_whole_group():
    groups = INDICES // 2 % 3
    scores = fit_scores(SIGNS * one_hot(torch.from_numpy(groups)), groups=groups)
    assert compute_accuracy(scores.by_fold) == 1
    assert scores.by_group.abs().max() < 1e-3


def test_activity_of_a_single_fold_is_not_held_out():
    labels = np.where(INDICES < 10, 2, LABELS)
    features = one_hot(torch.from_numpy(labels)).float()
    assert (fit_scores(features - features.mean(0), labels).by_fold[:10, :3].argmax(1) == 2).all()


def test_stronger_penalty_ignores_a_low_variance_feature():
    features = torch.cat([0.03 * SIGNS, make_noise(1)], 1)
    weak_weight, strong_weight = fit_scores(features).projection[0, [1, 3]]
    assert weak_weight > 3 * strong_weight > 0


def test_variation_within_a_clip_counts_less_than_variation_between_clips():
    clips = INDICES // 4 * 2 + LABELS
    within_noise, between_noise = (
        torch.tensor(1.0 - 2 * (INDICES // n % 2))[:, None].float() for n in (2, 4)
    )
    features = SIGNS + torch.cat([within_noise, between_noise], 1)
    within_weight, between_weight = fit_scores(features, clips=clips).projection[:, 1]
    assert within_weight > 1.5 * between_weight > 0
