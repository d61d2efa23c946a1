"""Conversion of overlapping windows to emission likelihoods at evenly spaced time steps."""

import math
from dataclasses import dataclass

import numpy as np

# Finer steps cost time and add no resolution, since neighbouring windows share most of their signal.
STEPS_PER_WINDOW = 8
# The effective number of independent observations per window length.
OBSERVATIONS_PER_WINDOW = 2.5
# The floor on an outcome's probability in one window.
MIN_PROBABILITY = 1e-3
_TOLERANCE = 1e-6


@dataclass(frozen=True)
class TimeGrid:
    """The time steps for windows of length `window_s` that start every `stride_s` seconds."""

    window_s: float
    stride_s: float

    @property
    def step_s(self) -> float:
        """The step length, a whole multiple of `stride_s`."""
        stride_count = math.floor(self.window_s / STEPS_PER_WINDOW / self.stride_s + _TOLERANCE)
        return self.stride_s * max(stride_count, 1)

    @property
    def hop_s(self) -> float:
        """The time from a window's start to the start of the next non-overlapping window."""
        return max(self.window_s, self.stride_s)

    def count_steps(self, elapsed_s: np.ndarray | float) -> np.ndarray:
        """Round `elapsed_s` to the nearest number of steps."""
        return np.floor(np.divide(elapsed_s, self.step_s) + 0.5 + _TOLERANCE).astype(np.int64)

    def get_boundary_s(self, step: int) -> float:
        """Return the time between `step - 1` and `step`, relative to the start of step 0's window."""
        return (step - 0.5) * self.step_s + self.window_s / 2

    def is_gap(self, start_interval_s: np.ndarray) -> np.ndarray:
        """Return whether at least `hop_s` lies uncovered between two windows, which restarts the HSMM."""
        return start_interval_s - self.window_s >= self.hop_s - _TOLERANCE

    def compute_likelihoods(self, steps: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        """Map `probabilities` (window, outcome) at ascending `steps` to likelihoods (step, outcome).

        Overlapping windows are correlated, so each step is tempered by the number of observed steps within
        half a window. A step without a window has likelihood 1.
        """
        observed_steps, first_rows, window_counts = np.unique(steps, return_index=True, return_counts=True)
        log_probs = np.log(np.maximum(probabilities, MIN_PROBABILITY))
        mean_log_probs = np.add.reduceat(log_probs, first_rows) / window_counts[:, None]
        radius = self.window_s / 2 / self.step_s
        starts, stops = np.searchsorted(observed_steps, [observed_steps - radius, observed_steps + radius])
        exponents = np.minimum(OBSERVATIONS_PER_WINDOW / (stops - starts), 1)
        likelihoods = np.ones((observed_steps[-1] + 1, probabilities.shape[1]))
        likelihoods[observed_steps] = np.exp(mean_log_probs * exponents[:, None])
        return likelihoods
