"""The concept networks: one small MLP per concept, evaluated as a batch."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from neurosym_har.errors import InputError

PAPER_HIDDEN_SIZES = (8, 8)
# Low enough for a probability of 0, and finite so that no gradient is NaN.
_PADDING_LOGIT = -1e30


class Heads(nn.Module):
    """One ReLU MLP with a softmax for each entry of `output_sizes`, all on the same standardised features.

    Each layer of all the networks is one batched product. The batch is the last axis, so that the softmax
    over two or three values vectorises.

    Args:
        feature_count: The number of features per window.
        output_sizes: The number of values of each network.
        hidden_sizes: The widths of the hidden layers. Without any, the networks are linear.
        seed: The seed of the initial weights.
        projection_size: If positive, the MLPs read this many linear projections of the features.
        custom_networks: The user's modules, by network index, in place of those MLPs. They read the
            standardised features, and return logits or probabilities.

    Attributes:
        mean, scale: (feature,), the standardisation.
        bounds: (2, feature), the range to which standardised features are clamped if there is no projection.
            Outside its training range, an MLP's output depends mostly on its seed.
        projection: (feature, projection_size).
    """

    padding: Tensor
    output_indices: Tensor

    def __init__(
        self,
        feature_count: int,
        output_sizes: Sequence[int],
        hidden_sizes: Sequence[int] = PAPER_HIDDEN_SIZES,
        seed: int = 0,
        projection_size: int = 0,
        custom_networks: Mapping[int, nn.Module] | None = None,
    ) -> None:
        super().__init__()
        self.feature_count, self.output_sizes = feature_count, tuple(output_sizes)
        self.hidden_sizes, self.projection_size = tuple(hidden_sizes), projection_size
        self.input_size = projection_size or feature_count
        network_count, max_size = len(output_sizes), max(output_sizes)
        generator = torch.Generator().manual_seed(seed)
        # Names, because iterating over a ParameterList at every training step is slow.
        self._layer_names = [(f"weight{i}", f"bias{i}") for i in range(len(hidden_sizes) + 1)]
        shapes = pairwise([self.input_size, *hidden_sizes, max_size])
        for (weight_name, bias_name), (fan_in, fan_out) in zip(self._layer_names, shapes, strict=True):
            weight = torch.randn(network_count, fan_out, fan_in, generator=generator) * (2 / fan_in) ** 0.5
            # Outputs start nearly uniform, so that every rule passes gradient to every network.
            weight *= 0.1 if weight_name == self._layer_names[-1][0] else 1.0
            self.register_parameter(weight_name, nn.Parameter(weight))
            self.register_parameter(bias_name, nn.Parameter(torch.zeros(network_count, fan_out, 1)))
        self.mean, self.scale = nn.Buffer(torch.zeros(feature_count)), nn.Buffer(torch.ones(feature_count))
        self.bounds = nn.Buffer(torch.tensor([[-torch.inf], [torch.inf]]).repeat(1, feature_count))
        self.projection = nn.Buffer(torch.zeros(feature_count, projection_size))
        is_used = torch.arange(max_size) < torch.tensor(output_sizes)[:, None]
        self.register_buffer("padding", torch.where(is_used, 0, _PADDING_LOGIT)[..., None], persistent=False)
        self.register_buffer("output_indices", is_used.flatten().nonzero()[:, 0], persistent=False)
        self._has_padding = min(output_sizes) < max_size
        self._custom = [_CustomNetwork(module, i, self) for i, module in (custom_networks or {}).items()]
        self.custom = nn.ModuleList(self._custom)

    def forward(self, features: Tensor) -> Tensor:
        """Map features (batch, feature) to log-probabilities (batch, sum of output sizes)."""
        standardised = self.standardise_features(features)
        return self.apply_networks(self.join_inputs(self.project_features(standardised), standardised))

    def standardise_features(self, features: Tensor) -> Tensor:
        return (features - self.mean) / self.scale

    def project_features(self, standardised: Tensor) -> Tensor:
        """Map standardised features to the input of the MLPs, (batch, input_size)."""
        return standardised @ self.projection if self.projection_size else standardised.clamp(*self.bounds)

    def join_inputs(self, projected: Tensor, standardised: Tensor) -> Tensor:
        """Concatenate the input of the MLPs and, if there are custom networks, theirs."""
        return torch.cat([projected, standardised], 1) if self._custom else projected

    def apply_networks(self, inputs: Tensor) -> Tensor:
        """Run `forward` from the result of `join_inputs`, which training computes only once."""
        projected = inputs[:, : self.input_size] if self._custom else inputs
        logits = projected.T.expand(len(self.output_sizes), -1, -1)
        for index, (weight, bias) in enumerate(self.get_layers()):
            logits = torch.baddbmm(bias, weight, logits.relu_() if index else logits)
        for network in self._custom:
            output_size = self.output_sizes[network.index]
            logits[network.index, :output_size] = network(inputs[:, self.input_size :]).T
        if self._has_padding:
            return (logits + self.padding).log_softmax(1).flatten(0, 1).index_select(0, self.output_indices).T
        return logits.log_softmax(1).flatten(0, 1).T

    def get_layers(self) -> list[tuple[Tensor, Tensor]]:
        """Return each layer's weights (network, out, in) and biases (network, out, 1)."""
        return [(getattr(self, weight), getattr(self, bias)) for weight, bias in self._layer_names]

    def get_custom_networks(self) -> dict[int, nn.Module]:
        return {network.index: network.module for network in self._custom}

    def parameter_counts(self) -> list[int]:
        """Count the parameters of each network.

        Returns:
            One count per network, without the padding to the largest output size.
        """
        widths = [[self.input_size, *self.hidden_sizes, size] for size in self.output_sizes]
        counts = [sum((fan_in + 1) * fan_out for fan_in, fan_out in pairwise(row)) for row in widths]
        for network in self._custom:
            counts[network.index] = sum(parameter.numel() for parameter in network.parameters())
        return counts


class _CustomNetwork(nn.Module):
    """Adapts a user's module, which replaces the MLP at `index`, to return logits."""

    def __init__(self, module: nn.Module, index: int, heads: Heads) -> None:
        super().__init__()
        self.module, self.index = module.eval(), index
        probe = torch.randn(8, heads.feature_count, generator=torch.Generator().manual_seed(0))
        shapes = f"(batch, {heads.feature_count}) to (batch, {heads.output_sizes[index]})"
        try:
            with torch.no_grad():
                output = module(probe)
        except (RuntimeError, ValueError, IndexError, TypeError) as error:
            raise InputError(f"{type(module).__name__} must map {shapes}, and fails: {error}") from error
        if not torch.is_tensor(output) or output.shape != (len(probe), heads.output_sizes[index]):
            raise InputError(f"{type(module).__name__} must map {shapes}, one output for each value.")
        self.returns_probabilities = bool((output >= 0).all() and (output.sum(1) - 1).abs().max() < 1e-4)

    def forward(self, standardised: Tensor) -> Tensor:
        output = self.module(standardised)
        return output.clamp(min=1e-30).log() if self.returns_probabilities else output


class ConceptNetwork(nn.Module):
    """A view of some outputs of `heads` as one network from features to probabilities. It shares weights."""

    def __init__(self, heads: Heads, output_indices: Sequence[int]) -> None:
        super().__init__()
        self.heads, self.output_indices = heads, list(output_indices)

    def forward(self, features: Tensor) -> Tensor:
        log_probs = self.heads(features.to(self.heads.mean).reshape(-1, features.shape[-1]))
        return log_probs[:, self.output_indices].exp().reshape(*features.shape[:-1], -1)
