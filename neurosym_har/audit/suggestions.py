"""Edits of single concept values in the rules that the training data supports."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from neurosym_har.audit.context import encode_labels, find_allowed_columns, get_concept_slices
from neurosym_har.audit.rule_likelihood import RuleLikelihood
from neurosym_har.audit.signal_similarity import compute_activity_gram
from neurosym_har.model.inference import Inference
from neurosym_har.model.model import Model
from neurosym_har.support.progress import track_progress
from neurosym_har.training.ridge import compute_class_means

# Fewer activities leave no degrees of freedom for the test, and more would take minutes.
MIN_ACTIVITY_COUNT, MAX_ACTIVITY_COUNT = 4, 100
# An edit needs this significance, and this many nats both of log-likelihood ratio and of gain.
ALPHA, MIN_GAIN = 0.1, 1.0
_COLUMNS = ["activity", "concept", "old_value", "new_value", "gain", "p_value", "held_out_gain"]


class _Edit(NamedTuple):
    """A row of the table of rules, two of its columns, and the table after the change between them."""

    row: int
    old_column: int
    new_column: int
    rules: np.ndarray


def find_suggestions(model: Model, inference: Inference, seed: int = 0) -> pd.DataFrame:
    """Find the changes of one value in one activity's rule that fit the signal significantly better.

    Only the training windows that the model stores select and rank them. A change that makes two activities
    overlap is never suggested.

    Args:
        model: A trained model, under the rules to improve.
        inference: Its inference over any windows. The labelled ones that training did not see give
            `held_out_gain`, and nothing else.
        seed: The seed of the significance test.

    Returns:
        A row per edit, by descending `gain`, with `activity`, `concept`, `old_value`, `new_value` and
        `p_value`. `gain` is the log posterior odds of the edited against the present rules, in nats.
        `held_out_gain` is the same on the held-out windows, or NaN unless they have every trained activity.
    """
    table = pd.DataFrame(_iter_suggestions(model, inference, seed), columns=_COLUMNS)
    table = table.astype(dict.fromkeys(_COLUMNS[4:], float))
    return table.sort_values("gain", ascending=False, ignore_index=True)


def find_comparable_activities(model: Model) -> np.ndarray:
    """Return the indices of the trained activities, or none if their count is outside the test's limits."""
    indices = np.unique(encode_labels(model.program, model.state.replay_buffer.labels))
    indices = indices[indices >= 0]
    return indices if MIN_ACTIVITY_COUNT <= len(indices) <= MAX_ACTIVITY_COUNT else indices[:0]


def _iter_suggestions(model: Model, inference: Inference, seed: int) -> Iterator[tuple]:
    """Yield a row of `_COLUMNS` for each significant edit."""
    program, buffer, windows = model.program, model.state.replay_buffer, inference.windows
    activities, slices = find_comparable_activities(model), get_concept_slices(program)
    is_allowed, buffer_activities = (
        find_allowed_columns(program)[activities],
        encode_labels(program, buffer.labels),
    )
    rules = np.hstack([is_allowed[:, s] / is_allowed[:, s].sum(1, keepdims=True) for s in slices])
    training = _fit_likelihood(model, rules, activities, buffer.features, buffer_activities, buffer.clips)
    if training is None:
        return
    test_activities = np.where(model.seen.overlaps(windows), -1, encode_labels(program, windows.labels))
    held_out = _fit_likelihood(
        model, rules, activities, inference.features, test_activities, windows.recording_indices
    )
    trained_values = model.state.program.fixed_values()
    for edit in track_progress(list(_iter_edits(rules, slices)), "Testing edits"):
        activity = program.activities[activities[edit.row]]
        (concept, old_value), (_, new_value) = (
            program.columns[edit.old_column],
            program.columns[edit.new_column],
        )
        ratio = training.compute_log_likelihood_ratio(edit.rules)
        prior_ratio = training.compute_log_prior_ratio(edit.rules)
        gain = ratio + prior_ratio
        p_value = training.compute_p_value(edit.rules, seed) if min(ratio, gain) >= MIN_GAIN else 1.0
        if gain > 0 and trained_values.get(activity, {}).get(concept) == new_value:
            p_value = min(p_value, _test_reversal(model, buffer_activities == activities[edit.row], edit))
        if p_value > ALPHA:
            continue
        held_out_ratio = held_out.compute_log_likelihood_ratio(edit.rules) if held_out else np.nan
        yield activity, concept, old_value, new_value, gain, p_value, held_out_ratio + prior_ratio


def _fit_likelihood(
    model: Model,
    rules: np.ndarray,
    activities: np.ndarray,
    features: torch.Tensor,
    window_activities: np.ndarray,
    clips: np.ndarray,
) -> RuleLikelihood | None:
    """Fit to the windows of `activities`. None if one has no window, or if their features do not differ."""
    if not len(activities) or not np.isin(activities, window_activities).all():
        return None
    is_used = np.isin(window_activities, activities)
    standardised = model.heads.standardise_features(features[is_used])
    gram = compute_activity_gram(standardised, window_activities[is_used], clips[is_used])
    value_counts = [len(concept.values) for concept in model.program.concepts]
    return RuleLikelihood(rules, value_counts, gram) if gram.any() else None


def _iter_edits(rules: np.ndarray, concept_slices: list[slice]) -> Iterator[_Edit]:
    """Yield each change of a required value after which the activity overlaps no further one."""

    def count_overlaps(table: np.ndarray, row: int) -> int:
        return np.all([table[:, s] @ table[row, s] > 0 for s in concept_slices], axis=0).sum()

    for row, old_column in np.argwhere(rules == 1):
        columns = next(s for s in concept_slices if old_column < s.stop)
        for new_column in range(columns.start, columns.stop):
            edited = rules.copy()
            edited[row, old_column], edited[row, new_column] = 0, 1
            if new_column != old_column and count_overlaps(edited, row) == 1:
                yield _Edit(row, old_column, new_column, edited)


@torch.no_grad()
def _test_reversal(model: Model, is_activity: np.ndarray, edit: _Edit) -> float:
    """Test that the networks prefer the value that they were trained with, by a sign test over the clips.

    A value that was changed after training costs accuracy at once, so any gain justifies its reversal.
    """
    buffer, networks = model.state.replay_buffer[is_activity], model.networks()
    outputs = torch.cat([networks[concept.network](buffer.features) for concept in model.program.concepts], 1)
    means = compute_class_means(outputs, np.unique(buffer.clips, return_inverse=True)[1])
    clip_count, win_count = len(means), int((means[:, edit.new_column] > means[:, edit.old_column]).sum())
    return sum(math.comb(clip_count, count) for count in range(win_count, clip_count + 1)) / 2**clip_count
