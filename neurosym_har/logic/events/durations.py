"""Log-normal event durations and their discrete hazard function."""

import math
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from neurosym_har.logic.events.grid import TimeGrid

# The weight of a duration outside its limits, relative to one within them.
LIMIT_VIOLATION_WEIGHT = 1e-2
# The default duration distribution, for activities without labelled intervals.
DEFAULT_MEDIAN_WINDOWS, DEFAULT_LOG_STD = 2.0, 1.0
# Scripted recordings of a few people underestimate the variance, so floor it and mix in the default.
MIN_LOG_STD, DEFAULT_MIXTURE_WEIGHT = 0.3, 0.05
# The number of age states is capped: for the duration distribution, and for an explicit limit.
MAX_AGE_STEPS, MAX_LIMIT_STEPS = 32, 400


def fit_duration(durations_s: Sequence[float]) -> list[float]:
    """Fit a log-normal distribution: [median in seconds, standard deviation of the logarithm]."""
    log_durations = np.log(durations_s)
    return [round(float(np.exp(np.median(log_durations))), 4), round(float(log_durations.std()), 4)]


def compute_hazards(
    grid: TimeGrid, fitted: Sequence[float] | None, limits_s: tuple[float, float]
) -> np.ndarray:
    """Return the probability that an event ends at each age in steps, given that it has reached that age.

    The last entry applies to all higher ages, which gives a geometric tail.
    """
    default = NormalDist(math.log(DEFAULT_MEDIAN_WINDOWS * grid.hop_s), DEFAULT_LOG_STD)
    log_normal = NormalDist(math.log(fitted[0]), max(fitted[1], MIN_LOG_STD)) if fitted else default
    median_s = math.exp(log_normal.mean)
    # Events under half a window are unobservable; do not let decoding insert them to satisfy `follows`.
    min_steps = min(int(grid.count_steps(limits_s[0] or min(grid.window_s, median_s) / 2)), MAX_LIMIT_STEPS)
    has_max_duration = limits_s[1] < MAX_LIMIT_STEPS * grid.step_s
    max_steps = max(int(grid.count_steps(limits_s[1])), 1) if has_max_duration else 0
    age_count = max(min(int(grid.count_steps(1.5 * median_s)), MAX_AGE_STEPS), min_steps, max_steps + 1, 2)

    ages = np.arange(1, age_count + 1)
    edges = np.log((ages[:-1] + 0.5) * grid.step_s)
    cdf = [
        (1 - DEFAULT_MIXTURE_WEIGHT) * log_normal.cdf(edge) + DEFAULT_MIXTURE_WEIGHT * default.cdf(edge)
        for edge in edges
    ]
    weights = np.maximum(np.diff([0, *cdf, 1]), 1e-12)
    weights[(ages < min_steps) | (has_max_duration & (ages > max_steps))] *= LIMIT_VIOLATION_WEIGHT
    hazard = weights / weights[::-1].cumsum()[::-1]
    hazard[-1] = min(grid.step_s / median_s, 0.5)
    return hazard
