"""Generated network inputs for the combinations of concept values that training data lacks.

A Gaussian process predicts the mean input of any combination from the means of the trained ones. The rules
for untrained activities are not used, so adding or removing one does not change the networks.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from neurosym_har.training.ridge import compute_class_means, solve_ridge

# The variances of the kernel's constant term and of its white-noise term. The concept term has variance 1.
SHARED_VARIANCE, INDIVIDUAL_VARIANCE = 3.0, 0.6
# The fraction of the process's predictive variance that generated means have.
VARIANCE_FRACTION = 0.25
# A generated combination is a trained one in which each concept is redrawn with this probability.
MUTATION_PROBABILITY = 0.6
# Residuals from few clips have sampling error, so Gaussian noise replaces this fraction of their variance.
NOISE_FRACTION = 0.5
# The minimum standard deviation of that noise, relative to the spread of the class means.
MIN_RELATIVE_NOISE = 0.15
_MAX_CLASS_COUNT = 256


class InputModel:
    """The distribution of network inputs given concept values. It uses torch's global random state.

    Args:
        inputs: (example, input).
        concept_values: (example, column), the distribution of each concept that the example's label or a
            camera implies. The examples that share a row form a class.
        value_counts: The number of columns of each concept.
    """

    def __init__(self, inputs: Tensor, concept_values: Tensor, value_counts: Sequence[int]) -> None:
        self.value_counts = list(value_counts)
        class_values, self.class_indices, counts = concept_values.unique(
            sorted=False, return_inverse=True, return_counts=True, dim=0
        )
        self.means = compute_class_means(inputs, self.class_indices)
        self.residuals = inputs - self.means[self.class_indices]
        largest_classes = counts.argsort(descending=True, stable=True)[:_MAX_CLASS_COUNT]
        self._class_values, self._class_means = class_values[largest_classes], self.means[largest_classes]

    def sample_trained(self, example_indices: Tensor) -> Tensor:
        """Draw an input near each of these examples, (example, input)."""
        return self.means[self.class_indices[example_indices]] + self._sample_residuals(example_indices)

    def sample_untrained(self, count: int) -> tuple[Tensor, Tensor]:
        """Draw inputs (count, input) and their one-hot combinations (count, column) that match no class.

        Both are empty if the classes cover every combination.
        """
        combinations = self._sample_combinations(count)
        count, class_count = len(combinations), len(self._class_values)
        cross_kernel = self._compute_kernel(combinations)
        kernel = self._compute_kernel(self._class_values)
        weights = solve_ridge(kernel, cross_kernel.T, INDIVIDUAL_VARIANCE).T
        variance = 1 + SHARED_VARIANCE + INDIVIDUAL_VARIANCE - (weights * cross_kernel).sum(1, keepdim=True)
        weight_std = (VARIANCE_FRACTION * variance.clamp(min=0) / class_count).sqrt()
        weights += weight_std * torch.randn_like(weights)
        centre = self._class_means.mean(0)
        residuals = self._sample_residuals(torch.randint(len(self.residuals), (count,)))
        return centre + weights @ (self._class_means - centre) + residuals, combinations

    def _sample_combinations(self, count: int) -> Tensor:
        parents = self._class_values[torch.randint(len(self._class_values), (2 * count,))]
        one_hots = []
        for parent_values in parents.split(self.value_counts, 1):
            value_count = parent_values.shape[1]
            probabilities = (1 - MUTATION_PROBABILITY) * parent_values + MUTATION_PROBABILITY / value_count
            one_hots.append(one_hot(torch.multinomial(probabilities, 1)[:, 0], parent_values.shape[1]))
        candidates = torch.cat(one_hots, 1).float()
        match_counts = candidates @ (self._class_values > 0).float().T
        untrained = candidates[match_counts.amax(1) < len(self.value_counts)]
        return untrained[torch.arange(count) % len(untrained)] if len(untrained) else untrained

    def _compute_kernel(self, concept_values: Tensor) -> Tensor:
        """Return the squared fraction of concepts that each row shares with each class, plus a constant."""
        return (concept_values @ self._class_values.T / len(self.value_counts)).square() + SHARED_VARIANCE

    def _sample_residuals(self, example_indices: Tensor) -> Tensor:
        """Mix these examples' residuals with noise of the residuals' covariance, and with a noise floor."""
        count, mixed_count = len(example_indices), 4
        samples = self.residuals[torch.randint(len(self.residuals), (mixed_count, count))]
        noise = (samples * torch.randn(mixed_count, count, 1)).sum(0) / mixed_count**0.5
        noise_floor = MIN_RELATIVE_NOISE * self._class_means.std(0, correction=0) * torch.randn_like(noise)
        residuals = self.residuals[example_indices]
        return (1 - NOISE_FRACTION) ** 0.5 * residuals + NOISE_FRACTION**0.5 * noise + noise_floor
