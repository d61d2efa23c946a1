"""The posterior over the events of a set of recordings, shared by decoding and event queries."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

import numpy as np

from neurosym_har.logic.event_counts import FILE_EXTENT, EventCount
from neurosym_har.logic.events.chain import DurationParameters, EventChain
from neurosym_har.logic.events.constraints import TemporalConstraints, read_constraints
from neurosym_har.logic.events.counting import CountDistribution, CountSpec, ForwardBackward, count_events
from neurosym_har.logic.events.decoding import Event, EventDecoder
from neurosym_har.logic.events.grid import TimeGrid
from neurosym_har.logic.events.outcomes import Outcome, build_outcome_table, format_outcome
from neurosym_har.logic.program import Program

if TYPE_CHECKING:
    from neurosym_har.logic.circuit import Circuit


class Timeline:
    """Lazily computed event inference over the windows of one or more recordings.

    Args:
        program: A program with window states.
        log_probs: (window, `program.columns`), the concept log-probabilities.
        file_indices: (window,), the index of each window's recording.
        start_s: (window,), each window's start time within its recording.
        grid: The window length and stride.
        durations: The fitted duration distribution of each activity.
        included_categories: The categories that have events, besides those in temporal constraints.
    """

    def __init__(
        self,
        program: Program,
        log_probs: np.ndarray,
        file_indices: np.ndarray,
        start_s: np.ndarray,
        grid: TimeGrid,
        durations: DurationParameters,
        included_categories: frozenset[str] = frozenset(),
    ) -> None:
        self.program, self.log_probs = program, log_probs
        self.file_indices, self.start_s = file_indices, start_s
        self.grid, self.durations, self.included_categories = grid, durations, included_categories
        self._events_by_run: dict[int, list[Event]] = {}

    @cached_property
    def chain(self) -> EventChain:
        outcomes, _, constraints = _compile_outcomes(self.program, self.included_categories)
        return EventChain(outcomes, constraints, self.durations, self.grid)

    @cached_property
    def probabilities(self) -> np.ndarray:
        """(window, `chain.outcomes`), the outcome probabilities without temporal smoothing."""
        import torch

        circuit = _compile_outcomes(self.program, self.included_categories)[1]
        batches = torch.from_numpy(self.log_probs).split(4096)
        return np.concatenate([circuit(batch).exp() for batch in batches])

    @cached_property
    def runs(self) -> list[np.ndarray]:
        """The window rows of each gap-free run, sorted by file and then by time."""
        rows = np.lexsort((self.start_s, self.file_indices))
        is_boundary = (np.diff(self.file_indices[rows]) != 0) | self.grid.is_gap(np.diff(self.start_s[rows]))
        return np.split(rows, np.flatnonzero(is_boundary) + 1)

    @cached_property
    def events(self) -> list[tuple[int, Event]]:
        """The Viterbi events, each paired with the first window row of its run."""
        return [(int(rows[0]), event) for rows in self.runs for event in self._get_run_events(rows)]

    def describe_override(self, row: int) -> str:
        """Explain why the timeline differs from the prediction of window `row`; empty if they agree."""
        window_outcome = format_outcome(self.chain.outcomes[self.probabilities[row].argmax()])
        rows = next(rows for rows in self.runs if row in rows)
        centre_s = self.start_s[row] + self.grid.window_s / 2

        def decode_event(constraints: TemporalConstraints) -> Event:
            if constraints is self.chain.constraints:
                events = self._get_run_events(rows)
            else:
                chain = EventChain(self.chain.outcomes, constraints, self.durations, self.grid)
                events = self._decode_run(chain, rows)
            return next(event for event in events if event.stop_s > centre_s)

        constraints = self.chain.constraints
        event = decode_event(constraints)
        if event.activity == window_outcome:
            return ""
        without_follows = replace(constraints, follows=frozenset())
        without_limits = TemporalConstraints(constraints.follows)
        if constraints.follows and decode_event(without_follows).activity == window_outcome:
            cause = f"follows does not allow {window_outcome} there"
        elif constraints != without_limits and decode_event(without_limits).activity == window_outcome:
            cause = "a duration limit overrides it"
        else:
            cause = "the neighbouring windows outweigh it"
        decoded = f"{event.activity} in the timeline ({event.probability:.3f})"
        return f"is {window_outcome} without temporal smoothing, but {decoded}: {cause}"

    def compute_count_distribution(
        self, counts: Sequence[EventCount], rows: Sequence[np.ndarray]
    ) -> CountDistribution:
        """Compute the joint distribution of `counts`; `rows[i]` has count i's window row in each query."""
        categories = self.program.states.categories if self.program.states else frozenset()
        counted_categories = categories.intersection(name for count in counts for name in count.sequence)
        # A category is included only in the counts that name it, so it cannot change any other count.
        if not counted_categories <= self.included_categories:
            windows = self.log_probs, self.file_indices, self.start_s
            timeline = Timeline(self.program, *windows, self.grid, self.durations, counted_categories)
            return timeline.compute_count_distribution(counts, rows)
        specs = [
            CountSpec(count.sequence, count.max_count, *self._get_step_range(count, count_rows))
            for count, count_rows in zip(counts, rows, strict=True)
        ]
        return count_events(self.chain, self._messages, specs)

    def _get_run_events(self, rows: np.ndarray) -> list[Event]:
        if rows[0] not in self._events_by_run:
            self._events_by_run[rows[0]] = self._decode_run(self.chain, rows)
        return self._events_by_run[rows[0]]

    def _decode_run(self, chain: EventChain, rows: np.ndarray) -> list[Event]:
        decoder = EventDecoder(chain)
        return decoder.push(self.start_s[rows], self.probabilities[rows]) + decoder.close()

    def _get_step_range(self, count: EventCount, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the first and the last step of `count` for each of `rows`."""
        step, run_last_step = self._step_indices
        if count.window is None:
            return np.zeros(len(rows), int), np.full(len(rows), run_last_step.max())
        if count.extent == FILE_EXTENT:
            first_step, last_step = np.full((2, self.file_indices.max() + 1), [[run_last_step.max()], [0]])
            np.minimum.at(first_step, self.file_indices, step)
            np.maximum.at(last_step, self.file_indices, step)
            return first_step[self.file_indices[rows]], last_step[self.file_indices[rows]]
        span_steps = self.grid.count_steps((int(count.extent) - 1) * self.grid.hop_s)
        return step[rows], np.minimum(step[rows] + span_steps, run_last_step[rows])

    @cached_property
    def _step_indices(self) -> tuple[np.ndarray, np.ndarray]:
        """Each window's step index in `_messages`, and the last step index of its run."""
        step, run_last_step = np.empty((2, len(self.file_indices)), int)
        step_offset = 0
        for rows in self.runs:
            step[rows] = step_offset + self.grid.count_steps(self.start_s[rows] - self.start_s[rows[0]])
            run_last_step[rows] = step[rows[-1]]
            step_offset = step[rows[-1]] + 1
        return step, run_last_step

    @cached_property
    def _messages(self) -> ForwardBackward:
        chain, (step, run_last_step) = self.chain, self._step_indices
        step_count = run_last_step.max() + 1
        # Filled in place, because these two arrays dominate the memory use of a long recording.
        filtered, backward = np.ones((2, step_count, len(chain.state_phase)), np.float32)
        likelihoods, is_run_start = np.empty((step_count, len(chain.outcomes))), np.zeros(step_count, bool)
        for rows in self.runs:
            run_steps = slice(step[rows[0]], step[rows[-1]] + 1)
            is_run_start[run_steps.start] = True
            offsets = step[rows] - run_steps.start
            likelihoods[run_steps] = self.grid.compute_likelihoods(offsets, self.probabilities[rows])
            chain.forward(likelihoods[run_steps], chain.initial, out=filtered[run_steps])
            chain.backward(likelihoods[run_steps], out=backward[run_steps])
        first_rows = np.array([rows[0] for rows in self.runs])
        is_file_start = np.zeros(step_count, bool)
        is_file_start[step[first_rows]] = np.diff(self.file_indices[first_rows], prepend=-1) != 0
        return ForwardBackward(likelihoods, is_run_start, is_file_start, filtered, backward)


@lru_cache(maxsize=4)
def _compile_outcomes(
    program: Program, included_categories: frozenset[str]
) -> tuple[list[Outcome], Circuit, TemporalConstraints]:
    constraints = read_constraints(program)
    duration_limited = {*constraints.min_duration_s, *constraints.max_duration_s}
    constrained = duration_limited.union(constraints.constrained_activities)
    nodes = build_outcome_table(program, included_categories | constrained)
    return list(nodes), program.compile_circuit(list(nodes.values())).requires_grad_(False), constraints
