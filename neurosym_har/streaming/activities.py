"""Early detection of the start and the end of each activity, from the event decoder's running posterior."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from neurosym_har.logic.events.decoding import EventDecoder
from neurosym_har.model.inference import Inference
from neurosym_har.streaming.messages import Message
from neurosym_har.windows.cutting import TOLERANCE_S

DEFAULT_ACTIVITY_THRESHOLD = 0.5
# A time step counts only once this fraction of a window of later signal has confirmed it.
CONFIRMATION_WINDOWS = 1 / 6


@dataclass
class _Occurrence:
    """An activity in progress. `last_step_s` is the window start of the latest step in which it held."""

    start_s: float
    last_step_s: float
    probability: float


class ActivityDetector:
    """Reports each occurrence of an activity once, as soon as its event probability reaches a threshold.

    An activity holds at a time step if it is part of the most probable outcome there. It starts again only
    in a window that shares no data with the last window of its previous occurrence.

    Args:
        lag_s: For how many seconds later windows can still revise a time step.
        thresholds: The minimum probability by activity. Others have `DEFAULT_ACTIVITY_THRESHOLD`.
    """

    def __init__(self, lag_s: float, thresholds: Mapping[str, float]) -> None:
        self._lag_s, self._thresholds = lag_s, thresholds
        self._decoder: EventDecoder | None = None
        self._activities: tuple[str, ...] = ()
        self._occurrences: dict[str, _Occurrence] = {}
        # By activity: the end of the last window of its previous occurrence, and that occurrence's `stop_s`.
        self._previous_ends_s: dict[str, tuple[float, float]] = {}
        self._latest_start_s = self._run_start_s = self._stream_s = 0.0

    def process_windows(self, inference: Inference) -> Iterator[Message]:
        """Consume the next windows one at a time, so that the result is independent of their batching."""
        timeline, grid = inference.timeline, inference.timeline.grid
        for index, start_s in enumerate(timeline.start_s.tolist()):
            if self._decoder and grid.is_gap(np.float64(start_s - self._latest_start_s)):
                yield from self.end_run()
            if self._decoder is None:
                self._decoder, self._run_start_s = EventDecoder(timeline.chain, self._lag_s), start_s
                self._activities = inference.program.activities
            self._decoder.push(timeline.start_s[[index]], timeline.probabilities[[index]])
            self._latest_start_s, self._stream_s = start_s, start_s + grid.window_s
            yield from self._detect_changes(self._decoder, CONFIRMATION_WINDOWS * grid.window_s)

    def end_run(self) -> Iterator[Message]:
        """Decide the unconfirmed time steps from the signal so far, and end every activity in progress."""
        if decoder := self._decoder:
            yield from self._detect_changes(decoder, 0.0)
            for activity in list(self._occurrences):
                yield self._end_occurrence(activity, decoder, self._stream_s)
        self._decoder = None

    def replace_rules(self, history: Inference) -> Iterator[Message]:
        """Decode the latest windows again under new rules. An activity that still holds stays in progress."""
        if self._decoder is None:
            return
        timeline = history.timeline
        for activity in [name for name in self._occurrences if name not in history.program.activities]:
            yield self._end_occurrence(activity, self._decoder, self._stream_s)
        self._decoder, self._activities = (
            EventDecoder(timeline.chain, self._lag_s),
            history.program.activities,
        )
        for index in np.flatnonzero(timeline.start_s >= self._run_start_s):
            self._decoder.push(timeline.start_s[[index]], timeline.probabilities[[index]])

    def _detect_changes(self, decoder: EventDecoder, confirmation_s: float) -> list[Message]:
        steps_s, posterior, outcome_probabilities = decoder.get_latest_steps()
        grid, outcomes = decoder.chain.grid, decoder.chain.outcomes
        confirmed_count = len(steps_s) - min(int(grid.count_steps(confirmation_s)), len(steps_s))
        membership = np.array([[name in outcome for name in self._activities] for outcome in outcomes])
        holds = membership[posterior.argmax(axis=1)]
        probabilities = np.where(holds, (outcome_probabilities @ membership).round(6).clip(max=1), -math.inf)
        ends, starts = list[Message](), list[Message]()
        for activity, column in zip(self._activities, probabilities.T, strict=True):
            was_in_progress = activity in self._occurrences
            if not was_in_progress:
                starts += self._detect_start(activity, decoder, steps_s[:confirmed_count], column)
            if activity in self._occurrences:
                end = self._detect_end(activity, decoder, steps_s, column, confirmed_count)
                (ends if was_in_progress else starts).extend(end)
        return ends + starts

    def _detect_start(
        self, activity: str, decoder: EventDecoder, steps_s: np.ndarray, probabilities: np.ndarray
    ) -> Iterator[Message]:
        """`probabilities` is -inf where the activity does not hold; `steps_s` has the confirmed steps."""
        grid, threshold = decoder.chain.grid, self._thresholds.get(activity, DEFAULT_ACTIVITY_THRESHOLD)
        earliest_s, previous_stop_s = self._previous_ends_s.get(activity, (-math.inf, -math.inf))
        is_candidate = (probabilities[: len(steps_s)] >= threshold) & (steps_s >= earliest_s - TOLERANCE_S)
        if not is_candidate.any():
            return
        step = first_step = int(is_candidate.argmax())
        while first_step and probabilities[first_step - 1] >= 0:
            first_step -= 1
        start_s = float(steps_s[first_step])
        if start_s > self._run_start_s + TOLERANCE_S:
            start_s += grid.get_boundary_s(0)
        start_s, probability = (
            max(start_s, previous_stop_s),
            float(probabilities[: len(steps_s)][is_candidate].max()),
        )
        self._occurrences[activity] = _Occurrence(start_s, float(steps_s[step]), probability)
        yield Message("start", self._stream_s, activity, probability=probability, start_s=start_s)

    def _detect_end(
        self,
        activity: str,
        decoder: EventDecoder,
        steps_s: np.ndarray,
        probabilities: np.ndarray,
        confirmed_count: int,
    ) -> Iterator[Message]:
        """End the occurrence if the activity holds neither in the last confirmed step nor in a later one."""
        occurrence, holds = self._occurrences[activity], probabilities >= 0
        is_part = holds & (steps_s >= occurrence.start_s - decoder.chain.grid.window_s / 2)
        if is_part.any():
            occurrence.probability = max(occurrence.probability, float(probabilities[is_part].max()))
            occurrence.last_step_s = float(steps_s[is_part][-1])
        if not holds[max(confirmed_count - 1, 0) :].any():
            stop_s = occurrence.last_step_s + decoder.chain.grid.get_boundary_s(1)
            yield self._end_occurrence(activity, decoder, stop_s)

    def _end_occurrence(self, activity: str, decoder: EventDecoder, stop_s: float) -> Message:
        occurrence = self._occurrences.pop(activity)
        self._previous_ends_s[activity] = occurrence.last_step_s + decoder.chain.grid.window_s, stop_s
        return Message(
            "end", self._stream_s, activity, None, occurrence.probability, occurrence.start_s, stop_s
        )
