"""Plot data on the time axis of one file: the signal, labels, events and concept probabilities."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from neurosym_har.evaluation.event_scores import EventScores
from neurosym_har.logic import Program
from neurosym_har.model.inference import Inference
from neurosym_har.recordings import Recording, Stream

# The maximum number of time steps in a heatmap, for any duration.
MAX_COLUMN_COUNT = 1200


@dataclass(frozen=True, eq=False)
class Heatmap:
    """A quantity sampled at uniform time steps.

    Attributes:
        values: (row, time).
        title: The label of the y axis.
        quantity: The label of the colour bar.
        limits: The range of the y axis, or of the colour scale if the rows have `names`.
        names: The row labels of a categorical y axis.
    """

    values: np.ndarray
    title: str
    quantity: str
    limits: tuple[float, float] = (0, 1)
    names: Sequence[str] = ()


@dataclass(frozen=True, eq=False)
class Tracks:
    """The panels for the interval from `start_s` to `stop_s` of one file, from top to bottom.

    Attributes:
        spans: Tables of `start_s`, `stop_s` and `activity` by track name, such as "labels" and "events".
    """

    file: str
    start_s: float
    stop_s: float
    signals: Sequence[Heatmap]
    spans: dict[str, pd.DataFrame]
    concepts: Heatmap | None = None


def compute_column_times_s(start_s: float, stop_s: float, count: int = MAX_COLUMN_COUNT) -> np.ndarray:
    """Return the centres of `count` equal time steps."""
    return start_s + (np.arange(count) + 0.5) * (stop_s - start_s) / count


def collect_labelled_spans(recordings: Sequence[Recording], stream: Stream) -> pd.DataFrame:
    """Tabulate the labelled recordings of one file in the format of `Tracks.spans`."""
    duration_s = recordings[0].signal(stream).duration_s
    rows = [(span.start_s, span.end_s or duration_s, span.activity) for span in recordings if span.activity]
    return pd.DataFrame(rows, columns=["start_s", "stop_s", "activity"])


def build_concept_heatmap(program: Program, inference: Inference, start_s: float, stop_s: float) -> Heatmap:
    """Sample one file's concept probabilities at each time step, from the window with the nearest centre."""
    windows, times_s = inference.windows, compute_column_times_s(start_s, stop_s)
    order = np.argsort(windows.start_s)
    centres_s = windows.start_s[order] + windows.length_s / 2
    nearest = np.searchsorted((centres_s[1:] + centres_s[:-1]) / 2, times_s)
    probabilities = np.exp(inference.concepts.numpy()[order[nearest]]).T
    probabilities[:, np.abs(centres_s[nearest] - times_s) > windows.length_s / 2] = np.nan
    # A binary concept's second value has the complementary probability.
    redundant = {
        (concept.name, concept.values[1]) for concept in program.concepts if len(concept.values) == 2
    }
    indices = [index for index, column in enumerate(program.columns) if column not in redundant]
    names = [" = ".join(program.columns[index]) for index in indices]
    return Heatmap(probabilities[indices], "concept", "probability", names=names)


def build_worst_recording_tracks(program: Program, scores: EventScores) -> Tracks:
    """Build the tracks of the file with the most missed events and false alarms."""
    assert scores.inference is not None
    reference = scores.reference_events
    miss_counts, false_alarm_counts = (
        (~events.is_matched).groupby(events.file).sum() for events in (reference, scores.predicted_events)
    )
    file = str(miss_counts.add(false_alarm_counts, fill_value=0).idxmax())
    inference = scores.inference[(scores.inference.windows.to_frame().file == file).to_numpy(copy=True)]
    start_s, stop_s = inference.windows.start_s.min(), inference.windows.stop_s.max()
    spans = {"labels": reference[reference.file == file], "events": inference.segments()}
    heatmap = build_concept_heatmap(program, inference, start_s, stop_s)
    return Tracks(Path(file).name, start_s, stop_s, [], spans, heatmap)
