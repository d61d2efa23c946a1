"""Fitting the thresholds of existing rules with one decision stump per concept. The paper does it by hand."""

from dataclasses import replace

import numpy as np
import pandas as pd

from neurosym_har.errors import InputError, emit_notice, format_short_list, format_suggestion
from neurosym_har.extraction.measures import MEASURES, measure
from neurosym_har.extraction.reference import get_positive_index
from neurosym_har.extraction.thresholds import Threshold, Thresholds, find_thresholds
from neurosym_har.logic import Concept, Program
from neurosym_har.windows.coverage import Coverage
from neurosym_har.windows.cutting import Windows
from neurosym_har.windows.labels import match_labels_to_rules

# The first sentence of a learned tree's rule file, by which such a file is recognised.
LEARNED_TREE_MARKER = "A decision tree learned from video keypoints."


def make_initial_thresholds(program: Program, supplied: Thresholds | None, window_s: float) -> Thresholds:
    """Assign a measure to each concept. Only supplied threshold values are retained; the others are None."""
    table = (supplied or find_thresholds(program) or Thresholds({})).select_for_program(program)
    if missing := [concept.name for concept in program.concepts if concept.name not in table.concepts]:
        raise InputError(
            f"{table.path or program.name}: no measure is defined for {format_short_list(missing)}. Give "
            "each concept a row in a thresholds table, with the columns concept, measure and threshold."
        )
    if supplied and any(threshold.value is not None for threshold in table.concepts.values()):
        return table
    unfitted = {name: Threshold(threshold.measure) for name, threshold in table.concepts.items()}
    # A learned tree's structure depends on its training frames, so refitting does not remove that leakage.
    fitted_on = table.fitted_on if LEARNED_TREE_MARKER in program.text else None
    return Thresholds(unfitted, window_s, fitted_on=fitted_on)


def fit_thresholds(program: Program, initial: Thresholds, windows: Windows) -> tuple[Program, Thresholds]:
    """Fit each empty threshold on the windows of the activities whose rules determine its concept."""
    labels = match_labels_to_rules(program, windows)
    for recording, window_indices in windows.group_by_recording():
        if (label := labels[window_indices[0]]) not in program.activities:
            raise InputError(
                f"{recording.location}: no rule in {program.name} derives the label {label}. "
                f"{format_suggestion(label, program.activities)} For other activities, use --learn-tree."
            )
    unfitted = [concept for concept in program.concepts if initial.concepts[concept.name].value is None]
    if not unfitted:
        return program, initial
    check_multiple_activities(windows)
    features, concepts = measure(windows, initial.measures, initial.window_s), dict(initial.concepts)
    for concept in unfitted:
        name = concepts[concept.name].measure
        concepts[concept.name] = Threshold(name, _fit_concept(program, concept, features[name], labels))
    fitted_on = Coverage.from_windows(windows) | (initial.fitted_on or Coverage())
    fitted = Thresholds(concepts, initial.window_s, fitted_on=fitted_on)
    return program, _fill_from_stored_thresholds(program, fitted, windows, features)


def check_multiple_activities(windows: Windows) -> None:
    if len(set(windows.labels)) < 2:
        raise InputError(
            f"{windows.recordings[windows.recording_indices[0]].location}: the only activity to learn from "
            f"is {windows.labels[0]}. Fitting a threshold requires at least two."
        )


def fit_decision_stump(values: np.ndarray, is_positive: np.ndarray) -> float | None:
    """Return the threshold with the fewest errors and then the widest margin, or None if there is none."""
    if is_positive.all() or not is_positive.any() or not np.ptp(values):
        return None
    order = np.argsort(values)
    values = values[order]
    gaps = np.diff(values)
    # Raising the threshold past a positive example adds an error, and past a negative example removes one.
    errors = np.cumsum(np.where(is_positive[order], 1.0, -1.0))[:-1]
    errors[gaps == 0] = np.inf
    best = np.argmax(np.where(errors == errors.min(), gaps, 0))
    midpoint = values[best] + gaps[best] / 2
    # Round to the fewest significant digits that keep the threshold in the central half of the gap.
    candidates = (float(f"{midpoint:.{digits}g}") for digits in range(3, 18))
    return next(candidate for candidate in candidates if abs(candidate - midpoint) <= gaps[best] / 4)


def _fit_concept(program: Program, concept: Concept, values: pd.Series, labels: np.ndarray) -> float | None:
    """Return a concept's threshold, or None unless the labels imply both of its values."""
    target_by_label = {label: fixed.get(concept.name) for label, fixed in program.fixed_values().items()}
    targets = pd.Series(labels).map(target_by_label)
    is_usable = targets.notna() & np.isfinite(values)
    is_positive = targets == concept.values[get_positive_index(concept)]
    return fit_decision_stump(values[is_usable].to_numpy(), is_positive[is_usable].to_numpy())


def _fill_from_stored_thresholds(
    program: Program, fitted: Thresholds, windows: Windows, features: pd.DataFrame
) -> Thresholds:
    """Use stored thresholds for the concepts that the activities in the data do not determine."""
    unfitted = {name: threshold for name, threshold in fitted.concepts.items() if threshold.value is None}
    if not unfitted:
        return fitted
    stored = find_thresholds(program) or Thresholds({})
    for name, threshold in unfitted.items():
        if features[threshold.measure].isna().mean() > 0.5:
            raise InputError(
                f"{windows.sources[windows.recording_indices[0]].path}: {name} needs joints that are missing "
                f"in most windows, for {MEASURES[threshold.measure].description}. Use --learn-tree, which "
                "selects only measures of visible joints."
            )
        fallback = stored.concepts.get(name, threshold)
        if fallback.value is None or fallback.measure != threshold.measure:
            raise InputError(
                f"{program.name}: the labels imply at most one value of {name}, so its threshold cannot be "
                "fitted. Enter one in the thresholds table."
            )
    names = format_short_list(unfitted, 6)
    emit_notice(f"The labels do not determine {names}. Those thresholds come from {stored.path}.")
    concepts = {**fitted.concepts, **{name: stored.concepts[name] for name in unfitted}}
    fitted_on = (fitted.fitted_on or Coverage()) | (stored.fitted_on or Coverage())
    return replace(fitted, concepts=concepts, fitted_on=fitted_on)
