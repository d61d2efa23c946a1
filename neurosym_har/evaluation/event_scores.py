"""Event-level scores: the events detected in continuous recordings, matched to labelled spans."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from neurosym_har.logic.events.outcomes import SEVERAL
from neurosym_har.logic.states import NON_ACTIVITY_STATES
from neurosym_har.recordings import Recording
from neurosym_har.support.names import normalize_name

if TYPE_CHECKING:
    from neurosym_har.model.inference import Inference
    from neurosym_har.model.model import Model

MIN_IOU = 0.25
_MAX_MERGE_GAP_S = 0.05
_EVENT_COLUMNS = ["file", "start_s", "stop_s", "activity"]


@dataclass(frozen=True, eq=False)
class EventScores:
    """Scores of a one-to-one matching of predicted and reference events.

    Two events can match if they have the same activity and an intersection over union of at least `MIN_IOU`.

    Attributes:
        f1: The harmonic mean of `precision` and `recall`.
        precision: The fraction of predicted events that are matched.
        recall: The fraction of reference events that are matched.
        boundary_error_s: The mean absolute error of matched start and stop times; None without matches.
        false_alarms_per_hour: The rate of unmatched predicted events, except idle, unknown and no activity.
        hours: The duration of the scored timeline.
        predicted_events: A table of `file`, `start_s`, `stop_s`, `activity`, `probability` and `is_matched`.
        reference_events: The labelled spans, with the same columns.
        inference: The inference over the continuous recordings, if a model predicted the events.
        leaking: Whether those recordings overlap the model's training data.
    """

    f1: float
    precision: float
    recall: float
    boundary_error_s: float | None
    false_alarms_per_hour: float
    hours: float
    predicted_events: pd.DataFrame = field(repr=False)
    reference_events: pd.DataFrame = field(repr=False)
    inference: Inference | None = field(default=None, repr=False)
    leaking: bool = False

    def to_dict(self) -> dict[str, Any]:
        """Return the scalars, and the counts of reference (`labelled`) and predicted (`found`) events."""
        names = "f1", "precision", "recall", "boundary_error_s", "false_alarms_per_hour", "hours", "leaking"
        event_counts = {"labelled": len(self.reference_events), "found": len(self.predicted_events)}
        return {name: getattr(self, name) for name in names} | event_counts


def score_events(model: Model, recordings: Iterable[Recording]) -> EventScores | None:
    """Score event detection in the files that contain labelled spans; None if every file is one clip.

    The model runs over each whole file without labels, and time outside the spans counts as no activity.
    If a file overlaps the training data, only the interval from its first span to its last is scored.
    """
    stream, spans_by_source = model.backbone.streams[0], defaultdict(list)
    for span in recordings:
        if span.activity:
            spans_by_source[span.get_source(stream)].append(span)
    continuous_recordings, reference_rows = [], []
    for source, spans in spans_by_source.items():
        duration_s = source.signal.duration_s
        bounds_s = np.array([(span.start_s, min(span.end_s or duration_s, duration_s)) for span in spans])
        if np.diff(bounds_s).max() > duration_s - model.stride_s:
            continue
        recording = replace(spans[0], activity=None, start_s=0.0, end_s=None)
        if model.seen.overlaps(model.windows([recording])).any():
            if np.ptp(bounds_s) < model.length_s + model.stride_s:
                continue
            recording = replace(recording, start_s=bounds_s.min(), end_s=bounds_s.max())
        continuous_recordings.append(recording)
        reference_rows += [
            (str(source.path), *bounds, span.activity) for span, bounds in zip(spans, bounds_s, strict=True)
        ]
    if not continuous_recordings:
        return None
    inference = model.infer(continuous_recordings, encode_idle=False)
    scores = match_events(inference.segments(), pd.DataFrame(reference_rows, columns=_EVENT_COLUMNS))
    return replace(scores, inference=inference, leaking=bool(model.seen.overlaps(inference.windows).any()))


def match_events(timeline: pd.DataFrame, spans: pd.DataFrame) -> EventScores:
    """Match a timeline to labelled spans. Both have columns `file`, `start_s`, `stop_s` and `activity`."""
    from scipy.optimize import linear_sum_assignment

    reference = _merge_adjacent_events(spans.assign(activity=spans.activity.map(normalize_name)))
    predicted = split_timeline(timeline, set(reference.activity))
    errors_s = []
    for (file, activity), targets in reference.groupby(["file", "activity"]):
        candidates = predicted[(predicted.file == file) & (predicted.activity == activity)]
        target_s, candidate_s = (
            table[["start_s", "stop_s"]].to_numpy(float) for table in (targets, candidates)
        )
        min_s, max_s = np.minimum(target_s[:, None], candidate_s), np.maximum(target_s[:, None], candidate_s)
        iou = (min_s[..., 1] - max_s[..., 0]) / (max_s[..., 1] - min_s[..., 0])
        # The offset maximises the number of matches first, and their total IoU second.
        weights = np.where(iou >= MIN_IOU, len(targets) + iou, 0)
        for row, column in zip(*linear_sum_assignment(weights, maximize=True), strict=True):
            if weights[row, column]:
                reference.loc[targets.index[row], "is_matched"] = True
                predicted.loc[candidates.index[column], "is_matched"] = True
                errors_s.append(np.abs(target_s[row] - candidate_s[column]).mean())
    match_count, hours = len(errors_s), float((timeline.stop_s - timeline.start_s).sum()) / 3600
    return EventScores(
        f1=2 * match_count / (len(predicted) + len(reference)),
        precision=match_count / max(len(predicted), 1),
        recall=match_count / len(reference),
        boundary_error_s=float(np.mean(errors_s)) if match_count else None,
        false_alarms_per_hour=(len(predicted) - match_count) / hours,
        hours=hours,
        predicted_events=predicted,
        reference_events=reference,
    )


def split_timeline(timeline: pd.DataFrame, labels: set[str]) -> pd.DataFrame:
    """List the events of each activity by its normalised name, without idle, unknown and no activity."""
    activities = timeline.activity.map(lambda answer: _parse_activities(answer, labels))
    events = timeline.assign(activity=activities).explode("activity").dropna(subset="activity")
    return _merge_adjacent_events(events)


def _parse_activities(answer: str, labels: set[str]) -> list[str]:
    """List the activities in `answer`. Of "several: a, b", drop categories, which are not in `labels`."""
    if answer.startswith(f"{SEVERAL}: "):
        names = [*map(normalize_name, answer.partition(": ")[2].split(", "))]
        return [name for name in names if name in labels] or names[:1]
    name = normalize_name(answer)
    return [name] if answer not in NON_ACTIVITY_STATES or name in labels else []


def _merge_adjacent_events(events: pd.DataFrame) -> pd.DataFrame:
    """Merge events of one file and activity that overlap or are at most `_MAX_MERGE_GAP_S` apart."""
    events = events.reindex(columns=[*_EVENT_COLUMNS, "probability"])
    events = events.sort_values(["file", "activity", "start_s"], ignore_index=True)
    stops_s = events.groupby(["file", "activity"]).stop_s
    previous_stop_s = stops_s.transform(lambda stop_s: stop_s.cummax().shift())
    is_first = ~(events.start_s <= previous_stop_s + _MAX_MERGE_GAP_S)
    merged = events.groupby(is_first.cumsum()).agg(
        {"file": "first", "start_s": "min", "stop_s": "max", "activity": "first", "probability": "max"}
    )
    return merged.sort_values(["file", "start_s"], ignore_index=True).assign(is_matched=False)
