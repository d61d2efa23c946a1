"""The HSMM over events, expanded to a hidden Markov model whose states are (phase, age) pairs.

A phase is an outcome plus the history that `follows` needs. Every pass is exact and linear in time.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from neurosym_har.logic.events.constraints import TemporalConstraints
from neurosym_har.logic.events.durations import compute_hazards
from neurosym_har.logic.events.grid import TimeGrid
from neurosym_har.logic.events.outcomes import Outcome
from neurosym_har.logic.states import IDLE
from neurosym_har.support.names import normalize_name

# The weight of a transition that violates `follows`, relative to an allowed one. A lower value forces
# recordings to fit the constraints; a higher one flags ambiguous windows as violations.
ORDER_VIOLATION_WEIGHT = 0.03

# Maps a normalised activity name to its (median_s, log standard deviation).
DurationParameters = Mapping[str, Sequence[float]]


class Phase(NamedTuple):
    """An outcome and its `history`: its own constrained activities, or those from before a pause."""

    outcome: Outcome
    history: frozenset[str]


class EventChain:
    """The prior over timelines. In a state vector, the ages of each phase are contiguous.

    Attributes:
        transition: (phase, phase), the probability of the next phase given that an event ends.
        is_violation: (phase, phase), whether the transition violates `follows`.
        state_phase, state_outcome: (state,), each state's index into `phases` and into `outcomes`.
        first_state, last_state: (phase,), the states of each phase's lowest and highest age.
        hazard: (state,), the probability that the event ends in that state.
        initial: (state,), the distribution at the start of a recording, which may be inside an event.
    """

    def __init__(
        self,
        outcomes: Sequence[Outcome],
        constraints: TemporalConstraints,
        durations: DurationParameters,
        grid: TimeGrid,
    ) -> None:
        self.outcomes, self.constraints, self.grid = list(outcomes), constraints, grid
        initial_phases = [self._get_next_phase(frozenset(), outcome) for outcome in outcomes]
        successor_phases = [self._get_next_phase(p.history, o) for p in initial_phases for o in outcomes]
        self.phases = list(dict.fromkeys(initial_phases + successor_phases))
        self._build_transitions()

        hazards = [
            compute_hazards(
                grid, _get_duration(outcome, durations), constraints.get_duration_limits_s(outcome)
            )
            for outcome, _ in self.phases
        ]
        age_counts = np.array([len(hazard) for hazard in hazards])
        self.hazard = np.concatenate(hazards)
        self.state_phase = np.repeat(np.arange(len(age_counts)), age_counts)
        self.state_outcome = np.repeat([self.outcomes.index(p.outcome) for p in self.phases], age_counts)
        self.first_state, self.last_state = age_counts.cumsum() - age_counts, age_counts.cumsum() - 1
        self.initial = np.concatenate([*map(_compute_age_distribution, hazards)])
        self.initial *= self.state_phase < len(initial_phases)
        self.initial /= self.initial.sum()
        self._survival = 1 - self.hazard

    def compute_transition_flow(self, mass: np.ndarray, combine: np.ufunc = np.add) -> np.ndarray:
        """Map `mass` (..., state) to the one-step flow between phases, (..., phase, phase)."""
        return combine.reduceat(mass * self.hazard, self.first_state, axis=-1)[..., None] * self.transition

    def apply_flow(self, mass: np.ndarray, flow: np.ndarray, combine: np.ufunc = np.add) -> np.ndarray:
        """Return the next mass (..., state): surviving events age, and `flow` enters at the lowest age."""
        surviving = mass * self._survival
        next_mass = np.empty_like(surviving)
        next_mass[..., 1:] = surviving[..., :-1]
        last = self.last_state
        next_mass[..., last] = combine(next_mass[..., last], surviving[..., last])
        next_mass[..., self.first_state] = combine.reduce(flow, axis=-2)
        return next_mass

    def advance_step(self, mass: np.ndarray, combine: np.ufunc = np.add) -> np.ndarray:
        """Apply one transition: sum-product by default, max-product with `combine=np.maximum`."""
        return self.apply_flow(mass, self.compute_transition_flow(mass, combine), combine)

    def forward(
        self,
        likelihoods: np.ndarray,
        prior: np.ndarray,
        combine: np.ufunc = np.add,
        out: np.ndarray | None = None,
    ) -> np.ndarray:
        """Compute the filtered distribution (step, state) from `likelihoods` (step, outcome)."""
        filtered = np.empty((len(likelihoods), len(prior)), np.float32) if out is None else out
        for step, likelihood in enumerate(likelihoods):
            mass = prior * likelihood[self.state_outcome]
            mass /= mass.sum()
            filtered[step] = mass
            prior = self.advance_step(mass, combine)
        return filtered

    def backward(self, likelihoods: np.ndarray, out: np.ndarray) -> np.ndarray:
        """Multiply `out` (step, state) in place by the unnormalised backward messages."""
        next_age_state = np.minimum(np.arange(len(self.state_phase)) + 1, self.last_state[self.state_phase])
        message = np.ones(len(self.state_phase))
        for step in range(len(likelihoods) - 1, 0, -1):
            next_message = message * likelihoods[step][self.state_outcome]
            on_transition = (self.transition @ next_message[self.first_state])[self.state_phase]
            message = self._survival * next_message[next_age_state] + self.hazard * on_transition
            message /= message.max()
            out[step - 1] *= message
        return out

    def decode_viterbi(self, likelihoods: np.ndarray, prior: np.ndarray) -> np.ndarray:
        """Return the most probable state sequence, (step,)."""
        scores = self.forward(likelihoods, prior, np.maximum)
        path = [int(scores[-1].argmax())]
        for previous_scores in scores[-2::-1]:
            state = path[-1]
            phase = self.state_phase[state]
            if state == self.first_state[phase]:
                entry_scores = previous_scores * self.hazard * self.transition[self.state_phase, phase]
                path.append(int(entry_scores.argmax()))
            elif state == self.last_state[phase]:
                ages = slice(state - 1, state + 1)
                path.append(state - 1 + int((previous_scores[ages] * self._survival[ages]).argmax()))
            else:
                path.append(state - 1)
        return np.array(path[::-1])

    def _get_next_phase(self, history: frozenset[str], outcome: Outcome) -> Phase:
        """Keep the history across a pause, and clear it after any other unconstrained outcome."""
        constrained = self.constraints.constrained_activities.intersection(outcome)
        return Phase(outcome, constrained or (history if outcome == (IDLE,) else frozenset()))

    def _build_transitions(self) -> None:
        phase_indices = {phase: index for index, phase in enumerate(self.phases)}
        weights = np.zeros((len(phase_indices), len(phase_indices)))
        for phase, index in phase_indices.items():
            for outcome in self.outcomes:
                if outcome != phase.outcome:
                    started = {*outcome} - {*phase.outcome}
                    is_allowed = self.constraints.allows_transition(phase.history, started)
                    next_index = phase_indices[self._get_next_phase(phase.history, outcome)]
                    weights[index, next_index] = 1 if is_allowed else ORDER_VIOLATION_WEIGHT
        self.is_violation = weights == ORDER_VIOLATION_WEIGHT
        self.transition = weights / weights.sum(axis=1, keepdims=True)


def _get_duration(outcome: Outcome, durations: DurationParameters) -> Sequence[float] | None:
    return next((durations[name] for name in map(normalize_name, outcome) if name in durations), None)


def _compute_age_distribution(hazard: np.ndarray) -> np.ndarray:
    """Return the distribution of an event's age at a uniformly random time within the event."""
    survival = np.cumprod([1, *(1 - hazard[:-1])])
    survival[-1] /= hazard[-1]
    return survival / survival.sum()
