"""The exact joint distribution of event counts, by a forward pass over the HSMM times the counters."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from neurosym_har.errors import InputError
from neurosym_har.logic.events.chain import EventChain

# Counts below this probability in every query are pruned, which bounds the state space of long counts.
MIN_COUNT_PROBABILITY = 1e-12
MAX_COUNT_COMBINATIONS = 5_000
QUERY_BATCH_SIZE = 64

# Maps a tuple of counts to its probability in each query, (query,).
CountDistribution = dict[tuple[int, ...], np.ndarray]


@dataclass(frozen=True)
class ForwardBackward:
    """The forward-backward messages of concatenated runs of windows.

    Attributes:
        likelihoods: (step, outcome).
        is_run_start: (step,), where the HSMM restarts from its initial distribution.
        is_file_start: (step,), the run starts at which an incomplete sequence of events is discarded.
        filtered, backward: (step, state), the forward and the backward messages.
    """

    likelihoods: np.ndarray
    is_run_start: np.ndarray
    is_file_start: np.ndarray
    filtered: np.ndarray
    backward: np.ndarray


@dataclass(frozen=True)
class CountSpec:
    """A count of the occurrences of `sequence` as a subsequence of the events, saturating at `max_count`.

    `first_step` and `last_step` are (query,) inclusive bounds. An event in progress at `first_step` counts.
    Each occurrence lies within one file.
    """

    sequence: tuple[str, ...]
    max_count: int | None
    first_step: np.ndarray
    last_step: np.ndarray


def count_events(
    chain: EventChain, messages: ForwardBackward, specs: Sequence[CountSpec]
) -> CountDistribution:
    """Compute the joint posterior of the counts in `specs` for each query."""
    ranges = np.array([(spec.first_step, spec.last_step) for spec in specs])
    ranges, query_indices = np.unique(ranges, axis=2, return_inverse=True)
    query_count = ranges.shape[2]
    distribution: CountDistribution = defaultdict(lambda: np.zeros(query_count))
    for start in range(0, query_count, QUERY_BATCH_SIZE):
        batch = slice(start, start + QUERY_BATCH_SIZE)
        counters = [
            _Counter(
                chain, CountSpec(spec.sequence, spec.max_count, *ranges[axis, :, batch]), axis + 1, len(specs)
            )
            for axis, spec in enumerate(specs)
        ]
        joint = _compute_joint_posterior(chain, messages, counters)
        for index in np.argwhere(joint.max(axis=0) > MIN_COUNT_PROBABILITY):
            counts = tuple(counter.get_count(int(i)) for counter, i in zip(counters, index, strict=True))
            distribution[counts][batch] += joint[:, *index]
    return {counts: distribution[counts][query_indices.ravel()] for counts in sorted(distribution)}


def _compute_joint_posterior(
    chain: EventChain, messages: ForwardBackward, counters: list[_Counter]
) -> np.ndarray:
    """Return the posterior (query, progress of each counter), marginalised over the HSMM state."""
    first_step = np.min([counter.spec.first_step for counter in counters], axis=0)
    length = int((np.max([counter.spec.last_step for counter in counters], axis=0) - first_step).max())
    # All queries run for the same number of steps; a counter is inactive outside its range.
    first_step = np.minimum(first_step, len(messages.is_run_start) - 1 - length)
    shape = (len(first_step), *[1] * len(counters), -1)
    mass = messages.filtered[first_step].astype(float).reshape(shape)
    for offset in range(length + 1):
        step = first_step + offset
        is_run_start = messages.is_run_start[step]
        for counter in counters:
            mass = counter.resize_axis(mass)
            mass = counter.discard_partial_matches(mass, messages.is_file_start[step])
        if offset:
            flow = chain.compute_transition_flow(mass)
            for counter in counters:
                flow = counter.count_transitions(flow, step)
            next_mass = chain.apply_flow(mass, flow)
            next_mass[is_run_start] = mass[is_run_start].sum(axis=-1, keepdims=True) * chain.initial
            mass = next_mass * messages.likelihoods[step][:, chain.state_outcome].reshape(shape)
            mass /= mass.sum(axis=tuple(range(1, mass.ndim)), keepdims=True)
        for counter in counters:
            mass = counter.count_ongoing_events(mass, step, is_run_start)
        if mass[0, ..., 0].size > MAX_COUNT_COMBINATIONS:
            raise InputError(
                f"The goal's event counts have more than {MAX_COUNT_COMBINATIONS:,} joint values. "
                "Use fewer counts in one goal."
            )
    joint = (mass * messages.backward[first_step + length].reshape(shape)).sum(axis=-1)
    return joint / joint.sum(axis=tuple(range(1, joint.ndim)), keepdims=True)


class _Counter:
    """One counter's axis of the mass. Its progress is the number of sequence elements matched so far."""

    def __init__(self, chain: EventChain, spec: CountSpec, axis: int, axis_count: int) -> None:
        self.spec, self._axis, self._axis_count = spec, axis, axis_count
        self._min_progress = 0
        self._max_progress = np.inf if spec.max_count is None else spec.max_count * len(spec.sequence)
        is_active = np.array([[name in phase.outcome for phase in chain.phases] for name in spec.sequence])
        self._is_active = is_active[:, chain.state_phase]
        self._is_onset = is_active[:, None, :] & ~is_active[:, :, None]

    def get_count(self, index: int) -> int:
        return (self._min_progress + index) // len(self.spec.sequence)

    def count_transitions(self, flow: np.ndarray, step: np.ndarray) -> np.ndarray:
        """Count the events that start at `step`."""
        is_in_range = (self.spec.first_step < step) & (step <= self.spec.last_step)
        return self._increment_matches(flow, self._is_onset, is_in_range)

    def count_ongoing_events(
        self, mass: np.ndarray, step: np.ndarray, is_run_start: np.ndarray
    ) -> np.ndarray:
        """Count the events in progress at the start of the range or of a run."""
        is_in_range = (self.spec.first_step <= step) & (step <= self.spec.last_step)
        is_start = is_run_start | (step == self.spec.first_step)
        return self._increment_matches(mass, self._is_active, is_in_range & is_start)

    def discard_partial_matches(self, mass: np.ndarray, is_file_start: np.ndarray) -> np.ndarray:
        """Round the progress down to a whole number of sequences, in the queries that enter a file."""
        if is_file_start.any():
            view, length = np.moveaxis(mass, self._axis, 0), len(self.spec.sequence)
            totals = np.add.reduceat(view[:, is_file_start], np.arange(0, len(view), length))
            view[:, is_file_start] = 0
            view[::length, is_file_start] = totals
        return mass

    def resize_axis(self, mass: np.ndarray) -> np.ndarray:
        """Drop the lowest count if its mass is negligible, and append a higher progress value if needed."""
        view, length = np.moveaxis(mass, self._axis, 0), len(self.spec.sequence)
        if len(view) > length + 1 and view[:length].max() < MIN_COUNT_PROBABILITY**2:
            view, self._min_progress = view[length:], self._min_progress + length
        if self._min_progress + len(view) <= self._max_progress and view[-1].max() > MIN_COUNT_PROBABILITY**2:
            view = np.concatenate([view, np.zeros_like(view[:1])])
        return np.moveaxis(view, 0, self._axis)

    def _increment_matches(
        self, array: np.ndarray, matches: np.ndarray, is_counted: np.ndarray
    ) -> np.ndarray:
        """Increment the progress where the next sequence element matches; `matches` has a row for each."""
        if not is_counted.any():
            return array
        view = np.moveaxis(array, self._axis, 0)
        expected = matches[(self._min_progress + np.arange(len(view) - 1)) % len(matches)]
        moving = view[:-1] * expected.reshape(len(expected), *[1] * self._axis_count, *matches.shape[1:])
        moving[:, ~is_counted] = 0
        view[:-1] -= moving
        view[1:] += moving
        return array
