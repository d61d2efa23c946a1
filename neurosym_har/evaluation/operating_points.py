"""Each activity's recall and false alarms per hour, by threshold on the probability of its events."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from neurosym_har.evaluation.event_scores import EventScores, split_timeline
from neurosym_har.support.names import normalize_name

if TYPE_CHECKING:
    from neurosym_har.model.inference import Inference

THRESHOLDS = (0.0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99)


def compute_operating_points(
    inference: Inference, activities: Sequence[str], event_scores: EventScores | None
) -> pd.DataFrame:
    """Score the events whose `probability` is at least each of `THRESHOLDS`.

    A clip is detected if it has an event of its label, and each of its other events is a false alarm.

    Args:
        inference: Labelled windows. Each file that `event_scores` does not cover counts as one clip.
        activities: The activities to score.
        event_scores: The matched events of the continuous recordings, if there are any.

    Returns:
        A row per `activity` and `threshold`, with `recall`, which is NaN for an activity without labels, and
        `false_alarms_per_hour` of all the scored time.
    """
    windows = inference.windows.to_frame()
    is_clip = ~windows.file.isin(event_scores.reference_events.file if event_scores else []).to_numpy()
    parts = [_match_clips(inference[is_clip])] if is_clip.any() else []
    if event_scores:
        parts.append((event_scores.predicted_events, event_scores.reference_events, event_scores.hours))
    events, references = (pd.concat([part[index] for part in parts]) for index in (0, 1))
    hours, rows = sum(part[2] for part in parts), []
    for activity in activities:
        selected = events[events.activity == normalize_name(activity)]
        reference_count = (references.activity == normalize_name(activity)).sum() or np.nan
        probabilities, is_matched = selected.probability.to_numpy(float), selected.is_matched.to_numpy(bool)
        for threshold in THRESHOLDS:
            matches = is_matched[probabilities >= threshold]
            rows.append((activity, threshold, matches.sum() / reference_count, (~matches).sum() / hours))
    return pd.DataFrame(rows, columns=["activity", "threshold", "recall", "false_alarms_per_hour"])


def _match_clips(inference: Inference) -> tuple[pd.DataFrame, pd.DataFrame, float]:
    """Return the events with `is_matched`, each file's labels, and the hours. A clip matches once."""
    windows, timeline = inference.windows.to_frame(), inference.segments()
    references = windows.assign(activity=windows.label.map(normalize_name))[["file", "activity"]]
    references = references.drop_duplicates()
    events = split_timeline(timeline, set(references.activity)).sort_values("probability", ascending=False)
    keys = pd.MultiIndex.from_frame(events[["file", "activity"]])
    is_matched = keys.isin(pd.MultiIndex.from_frame(references))
    events = events.assign(is_matched=is_matched)[~(is_matched & keys.duplicated())]
    return events, references, float((timeline.stop_s - timeline.start_s).sum()) / 3600
