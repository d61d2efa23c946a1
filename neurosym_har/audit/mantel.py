"""The shuffled-rules control: a Mantel test of rule similarity against signal similarity.

If the concepts are valid, activities with similar rules have similar signals. Permuting the labels over the
rules preserves the rules' structure and removes only that association.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from neurosym_har.audit.context import AuditContext, encode_labels
from neurosym_har.audit.signal_similarity import compute_activity_gram

PERMUTATION_COUNT = 2000
# With fewer activities, the test too often fails to reject the null hypothesis for valid rules.
MIN_ACTIVITY_COUNT = 8
# Rules are arbitrary if p > STRICT_ALPHA and their correlation with the signal is below MIN_CORRELATION.
ALPHA, STRICT_ALPHA, MIN_CORRELATION = 0.05, 0.01, 0.25


@dataclass(frozen=True)
class MantelResult:
    """The result of a Mantel test. The scalars are NaN if either similarity is constant.

    Attributes:
        correlation: The Pearson correlation of the two similarities over pairs of activities.
        null_correlations: (permutation,), the correlation under each permutation.
        p_value: The fraction of permutations whose correlation is at least `correlation`.
        min_p_value: The lower bound of `p_value`: the fraction that leave the rule similarity unchanged.
    """

    correlation: float
    null_correlations: np.ndarray
    p_value: float
    min_p_value: float


def compare_with_shuffled_rules(context: AuditContext) -> tuple[dict[str, Any], np.ndarray]:
    """Build `Audit.shuffled_rules` and `Audit.shuffled_correlations`.

    The test concerns the rules and not one test set, so it uses the stored training windows too.
    """
    model, buffer, is_active = context.model, context.model.state.replay_buffer, context.is_active
    features = torch.cat([buffer.features, context.inference.features[is_active]])
    activities = encode_labels(context.program, np.append(buffer.labels, context.labels[is_active]))
    clips = np.append(buffer.clips, -1 - context.windows.recording_indices[is_active])
    has_rule, recorded = activities >= 0, np.setdiff1d(activities, -1)
    result = MantelResult(np.nan, np.empty(0), np.nan, np.nan)
    if len(recorded) and not model.backbone.uses_labels:
        standardised = model.heads.standardise_features(features[has_rule])
        gram = compute_activity_gram(standardised, activities[has_rule], clips[has_rule])
        norms = np.sqrt(gram.diagonal().clip(min=1e-30))
        values = context.get_required_values(np.array(context.program.activities)[recorded])
        result = run_mantel_test(gram / np.outer(norms, norms), compute_rule_similarity(values), context.seed)
    has_power = len(recorded) >= MIN_ACTIVITY_COUNT and result.min_p_value <= STRICT_ALPHA
    if has_power and result.p_value > STRICT_ALPHA and result.correlation < MIN_CORRELATION:
        outcome = "arbitrary"
    elif result.p_value <= ALPHA:
        outcome = "better"
    else:
        outcome = "unclear" if has_power else "untestable"
    summary = {"outcome": outcome, "correlation": result.correlation, "p_value": result.p_value}
    return summary | {"activities": len(recorded), "shuffles": PERMUTATION_COUNT}, result.null_correlations


def compute_rule_similarity(required_values: np.ndarray) -> np.ndarray:
    """Map value indices (activity, concept), with -1 for unconstrained, to a similarity (activity, activity).

    Concepts have equal weight, and a shared rare value contributes more than a shared common one.
    """
    similarity = np.zeros((len(required_values), len(required_values)))
    for values in required_values.T:
        is_constrained = values >= 0
        one_hot = values[:, None] == np.unique(values[is_constrained])
        if one_hot.shape[1] > 1:
            contrasts = (one_hot - one_hot[is_constrained].mean(axis=0)) / np.sqrt(one_hot.sum(axis=0))
            contrasts[~is_constrained] = 0
            gram = contrasts @ contrasts.T
            similarity += gram / np.linalg.norm(gram)
    return similarity


def run_mantel_test(signal_similarity: np.ndarray, rule_similarity: np.ndarray, seed: int) -> MantelResult:
    """Run a one-sided Mantel test on two matrices (activity, activity), symmetrising the first."""
    activity_count = len(rule_similarity)
    rows, columns = np.triu_indices(activity_count, 1)
    signal_pairs = (signal_similarity + signal_similarity.T)[rows, columns]
    rule_pairs = rule_similarity[rows, columns]
    if activity_count < 3 or not (signal_pairs.std() > 1e-9 and rule_pairs.std() > 1e-9):
        return MantelResult(np.nan, np.empty(0), np.nan, np.nan)
    signal_pairs = (signal_pairs - signal_pairs.mean()) / signal_pairs.std()
    z_scores = (rule_similarity - rule_pairs.mean()) / rule_pairs.std()
    identities = np.tile(np.arange(activity_count), (PERMUTATION_COUNT, 1))
    permutations = np.random.default_rng(seed).permuted(identities, axis=1)
    observed, permuted = z_scores[rows, columns], z_scores[permutations[:, rows], permutations[:, columns]]
    correlation = float(observed @ signal_pairs) / len(rows)
    null_correlations = permuted @ signal_pairs / len(rows)
    p_value = (1 + np.count_nonzero(null_correlations >= correlation - 1e-9)) / (1 + PERMUTATION_COUNT)
    min_p_value = (1 + np.count_nonzero(permuted @ observed / len(rows) > 1 - 1e-9)) / (1 + PERMUTATION_COUNT)
    return MantelResult(correlation, null_correlations, p_value, min_p_value)
