"""The verdict on each concept, with its explanation and advice on what to record."""

from typing import Any

import numpy as np
import pandas as pd

from neurosym_har.audit.concept_transfer import ConceptTransfer
from neurosym_har.audit.context import AuditContext, encode_labels
from neurosym_har.audit.mantel import STRICT_ALPHA
from neurosym_har.errors import format_short_list

VERDICT_SUMMARIES = {
    "senses": "senses what its name says",
    "separates": "only tells the trained activities apart",
    "weak": "does not work on these recordings",
    "untestable": "was not tested on new activities",
}
# The accuracy differences that trigger a warning and a note.
WARNING_MARGIN, NOTE_MARGIN = 0.15, 0.05
# The accepted false discovery rate among the "senses" verdicts.
MAX_FALSE_DISCOVERY_RATE = 0.1
# The minimum accuracy of a valid concept against the camera or the manifest.
MIN_AGREEMENT = 0.7
# The minimum sample size for estimating the recall of one concept value.
MIN_WINDOWS_PER_VALUE = 4


def assign_verdicts(
    context: AuditContext, transfer: ConceptTransfer, scores: pd.DataFrame, shuffle_outcome: str
) -> pd.DataFrame:
    """Build the columns `verdict`, a key of `VERDICT_SUMMARIES`, and `explanation` of `Audit.concepts`."""
    is_arbitrary = shuffle_outcome == "arbitrary"
    rows = [
        _assign_verdict(context, transfer, index, row, is_arbitrary)
        for index, row in enumerate(scores.itertuples())
    ]
    return pd.DataFrame(rows, index=scores.index, columns=["verdict", "explanation"])


def _assign_verdict(
    context: AuditContext, transfer: ConceptTransfer, concept_index: int, scores: Any, is_arbitrary: bool
) -> tuple[str, str]:
    if weakness := _describe_weakness(context, concept_index, scores):
        return "weak", (
            f"Its accuracy is {scores.accuracy:.2f}, {weakness}. If it were perfect, the model's "
            f"accuracy would go from {context.is_correct.mean():.2f} to {scores.accuracy_if_perfect:.2f}."
        )
    truth_verdict, truth_explanation = _assess_ground_truth(context, scores)
    if truth_verdict:
        return truth_verdict, truth_explanation
    verdict, explanation = _assess_transfer(transfer, concept_index, scores, is_arbitrary)
    known_scores = _describe_known_scores(scores) if verdict == "untestable" else ""
    return verdict, " ".join(filter(None, [explanation, known_scores, truth_explanation]))


def _describe_known_scores(scores: Any) -> str:
    """State what was measured on the trained activities: for new people if possible, else on the test set."""
    if not np.isnan(scores.new_people_accuracy):
        subject, accuracy, error = (
            "for new people",
            scores.new_people_accuracy,
            scores.new_people_calibration_error,
        )
    elif not np.isnan(scores.accuracy):
        subject, accuracy, error = "in the test set", scores.accuracy, scores.calibration_error
    else:
        return ""
    return (
        f"On the recorded activities, its accuracy {subject} is {accuracy:.2f}, with a calibration error of "
        f"{error:.2f}."
    )


def _describe_weakness(context: AuditContext, concept_index: int, scores: Any) -> str | None:
    """Describe how a concept is inaccurate on the training activities; None if it is not."""
    values = context.program.concepts[concept_index].values
    train_activities = encode_labels(context.program, np.array(context.model.labels))
    is_trained = np.isin(encode_labels(context.program, context.labels), train_activities)
    targets = np.where(is_trained, context.target_values[:, concept_index], -1)
    is_correct = context.predicted_values[:, concept_index] == targets
    windows = pd.DataFrame({"is_correct": is_correct, "weight": context.bootstrap.effective_weights})
    by_value = windows[targets >= 0].groupby(targets[targets >= 0])
    recalls = by_value.is_correct.mean()[by_value.weight.sum() >= MIN_WINDOWS_PER_VALUE]
    if scores.direct_accuracy - scores.accuracy > WARNING_MARGIN:
        return f"while the same network trained directly reaches {scores.direct_accuracy:.2f}"
    if recalls.min() < min(0.5, 1 / len(values) + NOTE_MARGIN):
        worst_value = values[recalls.index[int(recalls.argmin())]]
        return f"but its recall of the value {worst_value} is only {recalls.min():.2f}"
    if len(recalls) > 1 and recalls.mean() < 1 / len(recalls) + NOTE_MARGIN:
        return "which is near chance"
    return None


def _assess_ground_truth(context: AuditContext, scores: Any) -> tuple[str | None, str]:
    """Derive a verdict, or None, from the manifest or the camera on the unconstrained windows."""
    reference = "the stated values" if scores.stated_windows else "the camera"
    if np.isnan(scores.truth_accuracy):
        accuracy = scores.stated_accuracy if scores.stated_windows else scores.camera_accuracy
        return None, "" if np.isnan(accuracy) else f"Its accuracy against {reference} is {accuracy:.2f}."
    explanation = (
        f"Where the rules do not constrain it, its balanced accuracy against {reference} is "
        f"{scores.truth_accuracy:.2f}."
    )
    if scores.truth_accuracy < MIN_AGREEMENT:
        return "separates", f"{explanation} Do not use it in a new rule before you train it on such values."
    # A network that was supervised with these values may have memorised them per activity.
    settings = context.model.history.settings
    if scores.Index in settings.get("stated", ()) or settings.get("camera"):
        return None, f"{explanation} However, it was trained on such values for these activities."
    return "senses", explanation


def _assess_transfer(
    transfer: ConceptTransfer, concept_index: int, scores: Any, is_arbitrary: bool
) -> tuple[str, str]:
    """Derive a verdict from the held-out activities."""
    if transfer.obstacle:
        return "untestable", f"No activity was held out, because {transfer.obstacle}."
    if np.isnan(scores.transfer_accuracy):
        return "untestable", _suggest_recordings(transfer, concept_index, scores)
    summary = (
        f"Its balanced accuracy on held-out activities is {scores.transfer_accuracy:.2f}, and chance is "
        f"{scores.transfer_chance:.2f}"
    )
    margin = scores.transfer_accuracy - scores.transfer_chance
    # Under arbitrary rules a significant concept is much more likely to be a false positive.
    alpha = STRICT_ALPHA if is_arbitrary else MAX_FALSE_DISCOVERY_RATE
    is_underpowered = margin > 2 * WARNING_MARGIN and scores.transfer_p_value > alpha and not is_arbitrary
    if is_underpowered or np.isnan(scores.transfer_p_value):
        advice = _suggest_recordings(transfer, concept_index, scores)
        return "untestable", f"{summary}, but there are too few activities to show significance. {advice}"
    if margin > NOTE_MARGIN and scores.transfer_p_value <= alpha:
        return "senses", f"{summary}."
    qualifier = "; the difference is not significant" if margin > NOTE_MARGIN else ""
    return "separates", (
        f"{summary}{qualifier}. Do not use it in a new rule. Check its values in the rules, or record "
        "activities that differ only in this concept."
    )


def _suggest_recordings(transfer: ConceptTransfer, concept_index: int, scores: Any) -> str:
    """Name the recordings or manifest values that would make a concept testable."""
    concept, values = transfer.program.concepts[concept_index], transfer.required_values[:, concept_index]
    names = np.array(transfer.program.activities)
    is_recorded = np.isin(np.arange(len(names)), transfer.recorded_activities)
    counts = [np.count_nonzero(is_recorded & (values == value)) for value in range(len(concept.values))]
    # The test needs two values, so the second most frequent one is the limiting one.
    value_index = int(np.argsort(counts, kind="stable")[-min(2, len(counts))])
    value, has_value = concept.values[value_index], values == value_index
    recorded, unrecorded = names[is_recorded & has_value], names[~is_recorded & has_value]
    untested = names[np.setdiff1d(transfer.recorded_activities, transfer.test_activities)]
    if len(recorded) > 1 and len(untested) and np.isnan(scores.transfer_accuracy):
        return f"The test recordings cover too few of its values. Also audit {format_short_list(untested)}."
    if len(recorded):
        cause = f"Its value {value} is required only by {format_short_list(recorded, 4)}."
    else:
        cause = f"No recorded activity requires its value {value}."
    missing = format_short_list(unrecorded) if len(unrecorded) else f"another activity in which it is {value}"
    advice = f"{cause} Record {missing}"
    unconstrained = names[is_recorded & (values < 0)]
    if len(unconstrained) and not scores.stated_windows and not scores.camera_windows:
        listing = format_short_list(unconstrained)
        advice += f", or give its value for {listing} in a manifest column named {concept.name}"
    return f"{advice}."
