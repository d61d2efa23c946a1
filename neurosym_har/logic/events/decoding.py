"""Viterbi decoding of one recording into events, offline or online with a fixed lag."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from neurosym_har.logic.events.chain import EventChain
from neurosym_har.logic.events.constraints import FOLLOWS, MAX_DURATION, MIN_DURATION
from neurosym_har.logic.events.outcomes import format_outcome


@dataclass(frozen=True)
class Event:
    """An interval with one outcome.

    Attributes:
        start_s, stop_s: The boundaries, in seconds from the start of the recording.
        activity: The outcome's name; see `format_outcome`.
        probability: The maximum over the interval of the outcome's smoothed posterior, capped by its
            probability in the window there: overlapping windows are no independent evidence.
        breaks: The violated constraints (`follows`, `min_duration`, `max_duration`), comma-separated.
    """

    start_s: float
    stop_s: float
    activity: str
    probability: float
    breaks: str = ""


class SmoothedSteps(NamedTuple):
    """Consecutive time steps, given all windows so far.

    Attributes:
        start_s: (step,), the start of each step's window.
        posterior: (step, outcome), the smoothed posterior.
        probabilities: (step, outcome), the posterior capped as for `Event.probability`.
    """

    start_s: np.ndarray
    posterior: np.ndarray
    probabilities: np.ndarray


class EventDecoder:
    """Consumes a recording's windows in time order and returns each event once it has ended.

    Args:
        chain: The HSMM prior.
        lag_s: A step is committed once a window that starts `lag_s` later has arrived, which bounds
            memory. By default steps are committed at a gap or at the end of the recording.
    """

    def __init__(self, chain: EventChain, lag_s: float = math.inf) -> None:
        self.chain, self.lag_s = chain, lag_s
        self._run: _RunDecoder | None = None

    def push(self, start_s: np.ndarray, probabilities: np.ndarray) -> list[Event]:
        """Add windows with `probabilities` (window, outcome), and return the events that have ended."""
        events = []
        previous_s = self._run.latest_s if self._run else -math.inf
        is_gap = self.chain.grid.is_gap(np.diff(start_s, prepend=previous_s))
        for rows in np.split(np.arange(len(start_s)), np.flatnonzero(is_gap)):
            if not len(rows):
                continue
            if self._run is None or is_gap[rows[0]]:
                events += self.close()
                self._run = _RunDecoder(self.chain, float(start_s[rows[0]]))
            self._run.add_windows(start_s[rows], probabilities[rows])
        if self._run and self.lag_s < math.inf:
            events += self._run.commit_steps(int(self.chain.grid.count_steps(self.lag_s)))
        return events

    def get_latest_steps(self) -> SmoothedSteps:
        """Return the steps that were uncommitted during the latest `push`. It requires a finite `lag_s`."""
        assert self._run is not None
        return self._run.latest_steps

    def close(self) -> list[Event]:
        """End the recording and return its remaining events."""
        run, self._run = self._run, None
        return run.finish_run() if run else []


class _RunDecoder:
    """The decoder state for one gap-free run: the uncommitted windows and the event in progress."""

    latest_steps: SmoothedSteps

    def __init__(self, chain: EventChain, origin_s: float) -> None:
        self.chain, self.origin_s, self.latest_s = chain, origin_s, origin_s
        self._steps, self._probabilities = np.empty(0, int), np.empty((0, len(chain.outcomes)))
        self._committed_count = 0
        # The prior of the first uncommitted step: over all paths, and given the committed path.
        self._prior = self._path_prior = chain.initial
        self._event = Event(origin_s, origin_s, "", 0.0)
        self._phase, self._first_step = -1, 0

    def add_windows(self, start_s: np.ndarray, probabilities: np.ndarray) -> None:
        self._steps = np.append(self._steps, self.chain.grid.count_steps(start_s - self.origin_s))
        self._probabilities = np.concatenate([self._probabilities, probabilities])
        self.latest_s = float(start_s[-1])

    def commit_steps(self, lag_steps: int) -> list[Event]:
        """Commit all but the last `lag_steps` steps, and return the events that have ended."""
        chain = self.chain
        commit_count = int(self._steps[-1]) + 1 - lag_steps - self._committed_count
        if commit_count + lag_steps <= 0:
            return []
        buffer_start = min(self._committed_count, self._steps[0])
        likelihoods = chain.grid.compute_likelihoods(self._steps - buffer_start, self._probabilities)
        likelihoods = likelihoods[self._committed_count - buffer_start :]
        filtered = chain.forward(likelihoods, self._prior)
        if commit_count > 0:
            self._prior = chain.advance_step(filtered[commit_count - 1])
        self.latest_steps = self._smooth_steps(likelihoods, filtered)
        if commit_count <= 0:
            return []
        path = chain.decode_viterbi(likelihoods, self._path_prior)[:commit_count]
        self._path_prior = chain.advance_step((np.arange(len(self._prior)) == path[-1]).astype(float))

        events = []
        segment_starts = np.flatnonzero(np.diff(chain.state_phase[path], prepend=-1))
        for start, stop in zip(segment_starts, [*segment_starts[1:], commit_count], strict=True):
            phase, outcome_index = chain.state_phase[path[start]], chain.state_outcome[path[start]]
            if phase != self._phase:
                events += self._start_event(phase, self._committed_count + int(start))
            peak = float(self.latest_steps.probabilities[start:stop, outcome_index].max())
            self._event = replace(self._event, probability=max(self._event.probability, peak))
        self._committed_count += commit_count
        # Tempering the first uncommitted step needs the preceding window length.
        is_needed = self._steps >= self._committed_count - chain.grid.count_steps(chain.grid.hop_s)
        self._steps, self._probabilities = self._steps[is_needed], self._probabilities[is_needed]
        return events

    def _smooth_steps(self, likelihoods: np.ndarray, filtered: np.ndarray) -> SmoothedSteps:
        """Run the backward pass over the uncommitted steps, overwriting `filtered`."""
        chain, steps = self.chain, self._committed_count + np.arange(len(likelihoods))
        mass = chain.backward(likelihoods, out=filtered)
        masks = chain.state_outcome == np.arange(len(chain.outcomes))[:, None]
        posterior = np.stack([mass.sum(axis=1, dtype=float, where=mask) for mask in masks], axis=1)
        posterior /= posterior.sum(axis=1, keepdims=True)
        capped = np.minimum(posterior, self._probabilities[np.searchsorted(self._steps, steps)])
        return SmoothedSteps(self.origin_s + steps * chain.grid.step_s, posterior, capped)

    def finish_run(self) -> list[Event]:
        events, stop_s = self.commit_steps(0), self.latest_s + self.chain.grid.window_s
        return [*events, self._end_event(self._committed_count, stop_s, is_truncated=True)]

    def _start_event(self, phase: int, step: int) -> list[Event]:
        """Start an event at `step`, and return the preceding event, if any."""
        name = format_outcome(self.chain.phases[phase].outcome)
        if self._phase < 0:
            ended, self._event = [], replace(self._event, activity=name)
        else:
            boundary_s = self.origin_s + self.chain.grid.get_boundary_s(step)
            ended = [self._end_event(step, boundary_s, is_truncated=self._first_step == 0)]
            breaks = FOLLOWS if self.chain.is_violation[self._phase, phase] else ""
            self._event = Event(boundary_s, boundary_s, name, 0.0, breaks)
        self._phase, self._first_step = phase, step
        return ended

    def _end_event(self, step: int, stop_s: float, is_truncated: bool) -> Event:
        """End the current event. One that is truncated by the run's edge cannot violate `min_duration`."""
        chain, event = self.chain, self._event
        minimum_s, maximum_s = chain.constraints.get_duration_limits_s(chain.phases[self._phase].outcome)
        duration_s, tolerance_s = (step - self._first_step) * chain.grid.step_s, chain.grid.step_s * 0.501
        violations = [event.breaks]
        violations += [MIN_DURATION] if duration_s < minimum_s - tolerance_s and not is_truncated else []
        violations += [MAX_DURATION] if duration_s > maximum_s + tolerance_s else []
        start_s, stop_s = round(float(event.start_s), 6), round(float(stop_s), 6)
        return replace(event, start_s=start_s, stop_s=stop_s, breaks=", ".join(filter(None, violations)))
