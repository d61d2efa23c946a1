"""Per-concept metrics against three references: the labels, the manifest's concept columns and the camera."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from neurosym_har.audit.context import AuditContext, encode_labels, find_active_windows
from neurosym_har.audit.verdicts import MIN_AGREEMENT, MIN_WINDOWS_PER_VALUE
from neurosym_har.evaluation.metrics import (
    compute_balanced_accuracy,
    compute_calibration_error,
    compute_mean,
    compute_reliability_bins,
)
from neurosym_har.windows.cutting import Windows
from neurosym_har.windows.labels import match_labels_to_rules, read_concept_columns


def score_against_labels(
    context: AuditContext, is_oracle_correct: np.ndarray, direct_values: np.ndarray
) -> pd.DataFrame:
    """Build the columns of `Audit.concepts` that compare each concept with the values that labels require.

    Args:
        context: The audit's state.
        is_oracle_correct: (window, concept), from `score_oracle_interventions`.
        direct_values: (window, concept), the value indices that directly trained networks predict, or -1.
    """
    rows, is_allowed = [], context.get_allowed_columns(pd.unique(context.labels))
    for index, columns in enumerate(context.concept_slices):
        predicted, targets = context.predicted_values[:, index], context.target_values[:, index]
        has_target, is_correct, direct = targets >= 0, predicted == targets, direct_values[:, index]
        oracle_accuracy = np.nan if is_allowed[:, columns].all() else is_oracle_correct[:, index].mean()
        rows.append(
            {
                **context.bootstrap.estimate_accuracy(is_correct, has_target),
                "windows": int(has_target.sum()),
                "balanced_accuracy": compute_balanced_accuracy(targets[has_target], predicted[has_target]),
                "direct_accuracy": compute_mean((direct == targets)[has_target & (direct >= 0)]),
                "accuracy_if_perfect": oracle_accuracy,
                "calibration_error": compute_calibration_error(*_get_confidence(context, index)),
            }
        )
    names = [concept.name for concept in context.program.concepts]
    return pd.DataFrame(rows, index=pd.Index(names, name="concept"))


def score_against_ground_truth(context: AuditContext, windows: Windows) -> pd.DataFrame:
    """Build the `camera_`, `stated_` and `truth_` columns of `Audit.concepts`.

    `windows` includes unlabelled windows, because a manifest row can state a concept without an activity.
    """
    manifest_values = _collect_manifest_values(context, windows)
    required_values = context.get_required_values(context.labels)
    camera_values = context.camera.values, context.predicted_values, required_values
    rows = []
    for index in range(len(context.program.concepts)):
        camera = _measure_agreement(*(values[:, index] for values in camera_values))
        manifest = _measure_agreement(*(values[:, index] for values in manifest_values))
        rows.append(
            {
                "camera_accuracy": camera.accuracy,
                "camera_accuracy_where_open": camera.unconstrained_accuracy,
                "camera_windows": camera.window_count,
                "stated_accuracy": manifest.accuracy,
                "stated_windows": manifest.window_count,
                "truth_accuracy": (manifest if manifest.window_count else camera).balanced_accuracy,
            }
        )
    return pd.DataFrame(rows, index=[concept.name for concept in context.program.concepts])


def compute_product_estimate(context: AuditContext, concept_accuracies: np.ndarray) -> float:
    """Return the expected accuracy if the concepts' errors were independent (the paper's section V)."""
    has_target = context.target_values[context.is_active] >= 0
    if not has_target.any(axis=1).all():
        return np.nan
    return compute_mean(np.where(has_target, concept_accuracies, 1).prod(axis=1))


def tabulate_values_by_activity(context: AuditContext) -> pd.DataFrame:
    """Build `Audit.meanings`: the allowed and the most often predicted values by activity and concept."""
    rows, class_indices = [], encode_labels(context.program, context.labels)
    for class_index, activity in enumerate(context.program.activities):
        window_indices = np.flatnonzero((class_indices == class_index) & context.is_active)
        for index, concept in enumerate(context.program.concepts):
            is_allowed = context.is_allowed[class_index, context.concept_slices[index]]
            predicted = context.predicted_values[window_indices, index]
            camera_values = context.camera.values[window_indices, index]
            mode = np.bincount(predicted, minlength=1).argmax()
            rows.append(
                {
                    "activity": activity,
                    "concept": concept.name,
                    "rules": None if is_allowed.all() else " or ".join(np.array(concept.values)[is_allowed]),
                    "says": concept.values[mode] if len(window_indices) else None,
                    "share": compute_mean(predicted == mode),
                    "accuracy": np.nan if is_allowed.all() else compute_mean(is_allowed[predicted]),
                    "camera_accuracy": compute_mean((predicted == camera_values)[camera_values >= 0]),
                }
            )
    return pd.DataFrame(rows)


def tabulate_reliability(context: AuditContext) -> pd.DataFrame:
    """Build `Audit.calibration`: reliability bins for the answered windows and for each concept."""
    tables = [compute_reliability_bins(*context.get_answer_confidence()).assign(concept=None)]
    for index, concept in enumerate(context.program.concepts):
        bins = compute_reliability_bins(*_get_confidence(context, index))
        tables.append(bins.assign(concept=concept.name))
    return pd.concat(tables, ignore_index=True)[["concept", "confidence", "accuracy", "windows"]]


def _get_confidence(context: AuditContext, index: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the confidence and correctness of concept `index` on the windows that have a target value."""
    targets = context.target_values[:, index]
    confidence = np.exp(context.concept_log_probs[:, context.concept_slices[index]].numpy().max(axis=1))
    return confidence[targets >= 0], (context.predicted_values[:, index] == targets)[targets >= 0]


def _collect_manifest_values(context: AuditContext, windows: Windows) -> tuple[np.ndarray, ...]:
    """Return the stated, predicted and required value indices (window, concept) where any value is stated."""
    stated_values = read_concept_columns(context.program, windows)
    is_stated = (stated_values >= 0).any(axis=1)
    stated_values, windows = stated_values[is_stated], windows[is_stated]
    if not len(windows):
        return stated_values, stated_values, stated_values
    inference = context.model.infer(windows)
    stated_values[~find_active_windows(inference)] = -1
    required_values = context.get_required_values(match_labels_to_rules(context.program, windows))
    return stated_values, context.decode_values(inference.log_probs), required_values


class _Agreement(NamedTuple):
    """One concept's agreement with ground truth. The last two fields cover only unconstrained windows."""

    window_count: int
    accuracy: float
    unconstrained_accuracy: float
    balanced_accuracy: float


def _measure_agreement(targets: np.ndarray, predicted: np.ndarray, required_values: np.ndarray) -> _Agreement:
    has_target, is_correct = targets >= 0, predicted == targets
    is_unconstrained = has_target & (required_values < 0)
    frequent_values = np.flatnonzero(np.bincount(targets[is_unconstrained]) >= MIN_WINDOWS_PER_VALUE)
    is_scored = is_unconstrained & np.isin(targets, frequent_values)
    balanced_accuracy = compute_balanced_accuracy(targets[is_scored], predicted[is_scored])
    # A constant prediction is accurate on a single value, so there only a low accuracy is informative.
    is_informative = len(frequent_values) > 1 or balanced_accuracy < MIN_AGREEMENT
    return _Agreement(
        int(has_target.sum()),
        compute_mean(is_correct[has_target]),
        compute_mean(is_correct[is_unconstrained]),
        balanced_accuracy if is_informative else np.nan,
    )
