"""How well a table of concept values explains the activities' mean features, under a Gaussian process."""

from collections.abc import Sequence

import numpy as np

# Beside 1 for the part of an activity's mean that its concepts explain, the variance of the rest.
INDIVIDUAL_VARIANCE = 0.6
# Under the prior, a rule is a copy of another in which each concept is redrawn with this probability.
REDRAW_PROBABILITY = 0.3
SIMULATION_COUNT = 1000


class RuleLikelihood:
    """Scores edits of `rules` against `gram`, from `compute_activity_gram`.

    Each direction of the feature space is one draw of a Gaussian process over the activities, whose kernel is
    the squared share of concept values that two rules have in common. Its scale is fitted.

    Args:
        rules: (activity, column), the uniform distribution over each concept's allowed values.
        value_counts: The number of columns of each concept.
        gram: (activity, activity).
    """

    def __init__(self, rules: np.ndarray, value_counts: Sequence[int], gram: np.ndarray) -> None:
        self._value_counts = np.array(value_counts)
        self._offsets = np.cumsum(value_counts) - self._value_counts
        # The features are centred, so only contrasts between activities are modelled.
        self._rank = len(rules) - 1
        self._contrasts = np.linalg.svd(np.eye(len(rules)) - 1 / len(rules))[0][:, : self._rank]
        self._gram = self._contrasts.T @ gram @ self._contrasts
        self._kernel, self._log_prior = self._compute_kernel(rules), self._compute_log_prior(rules)
        self._dimension = self._estimate_dimension()

    def compute_log_likelihood_ratio(self, edited_rules: np.ndarray) -> float:
        """Return the log-likelihood of the features under `edited_rules`, minus that under `rules`."""
        before, after = (
            self._rank * np.log(_compute_quadratic_form(kernel, self._gram)) + np.linalg.slogdet(kernel)[1]
            for kernel in (self._kernel, self._compute_kernel(edited_rules))
        )
        return float(self._dimension * (before - after) / 2)

    def compute_log_prior_ratio(self, edited_rules: np.ndarray) -> float:
        """Return how much more the `edited_rules` resemble each other than the `rules` do, in nats."""
        return self._compute_log_prior(edited_rules) - self._log_prior

    def compute_p_value(self, edited_rules: np.ndarray, seed: int) -> float:
        """Test the likelihood ratio against features simulated under `rules` (a parametric bootstrap)."""
        kernel, rng = self._compute_kernel(edited_rules), np.random.default_rng(seed)
        # In the basis that whitens one kernel and diagonalises the other, both quadratic forms are weighted
        # sums of the same chi-squared variables.
        eigenvalues = np.linalg.eigvals(np.linalg.solve(kernel, self._kernel)).real
        draws = rng.chisquare(self._dimension, (SIMULATION_COUNT, self._rank))
        observed = _compute_quadratic_form(kernel, self._gram)
        observed /= _compute_quadratic_form(self._kernel, self._gram)
        return (1 + np.count_nonzero(draws @ eigenvalues / draws.sum(1) <= observed)) / (1 + SIMULATION_COUNT)

    def _compute_kernel(self, rules: np.ndarray) -> np.ndarray:
        """Weight each concept by its degrees of freedom, since sharing one of many values says more."""
        degrees = self._value_counts - 1
        shares = (rules * np.repeat(degrees / degrees.sum(), self._value_counts)) @ rules.T
        return self._contrasts.T @ shares**2 @ self._contrasts + INDIVIDUAL_VARIANCE * np.eye(self._rank)

    def _compute_log_prior(self, rules: np.ndarray) -> float:
        """Sum the leave-one-out kernel density estimates of the rules."""
        density = 1 - np.eye(len(rules))
        for part in np.split(rules, self._offsets[1:], axis=1):
            density *= (1 - REDRAW_PROBABILITY) * part @ part.T + REDRAW_PROBABILITY / part.shape[1]
        return float(np.log(density.sum(1)).sum())

    def _estimate_dimension(self) -> float:
        """Estimate the number of independent feature directions from John's sphericity statistic."""
        whitened = np.linalg.solve(self._kernel, self._gram)
        sphericity = self._rank * np.trace(whitened @ whitened) / np.trace(whitened) ** 2 - 1
        return (self._rank + 1) / max(sphericity, 0.1)


def _compute_quadratic_form(kernel: np.ndarray, gram: np.ndarray) -> float:
    return float(np.trace(np.linalg.solve(kernel, gram)))
