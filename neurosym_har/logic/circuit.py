"""Arithmetic circuits as batched, differentiable torch modules in log space."""

import math
from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from neurosym_har.errors import InputError
from neurosym_har.logic.declarations import LearnableChoice
from neurosym_har.logic.layers import FALSE_ROW, FIRST_LEAF_ROW, TRUE_ROW, Layers

# A finite substitute for log 0, so that no product or gradient is NaN. Sums of millions stay finite.
LOG_ZERO = -1e30
# A circuit that expands to at most this many products is evaluated as one matrix multiplication.
MAX_PRODUCT_COUNT = 512

# A sum of products; each product is a tuple of leaf rows.
_Polynomial = list[tuple[int, ...]]


class LearnableProbabilities(nn.Module):
    """The `t(p)` parameters of a program, as softmax logits so that any update leaves valid probabilities."""

    def __init__(self, choices: Sequence[LearnableChoice]) -> None:
        super().__init__()
        self.choices = list(choices)
        # Logit offsets from the initial values, which therefore stay exact when the dtype changes.
        self.steps = nn.ParameterList(torch.zeros(len(choice.free_indices)) for choice in choices)

    def forward(self, template: Tensor) -> list[Tensor]:
        """Return the log-probabilities of each choice's outcomes, with the device and dtype of `template`."""
        results = []
        for choice, offsets in zip(self.choices, self.steps, strict=True):
            initial_probs, free_indices = template.new_tensor(choice.probabilities), [*choice.free_indices]
            logits = initial_probs[free_indices].clamp(min=1e-12).log() + offsets.to(template)
            log_probs = initial_probs.log()
            log_probs[free_indices] = logits.log_softmax(0) + initial_probs[free_indices].sum().log()
            results.append(log_probs.clamp(min=LOG_ZERO))
        return results

    def compute_named_values(self, template: Tensor) -> list[tuple[str, Tensor]]:
        """Return (name, differentiable probability) of each `t(p)`, in declaration order."""
        names = [name for choice in self.choices for name in choice.names]
        values = [value for log_probs in self(template) for value in log_probs.exp()]
        return [(name, value) for name, value in zip(names, values, strict=True) if name]

    def get_values(self) -> dict[str, float]:
        """Return the value of each `t(p)` by name, as `Program.with_parameters` accepts them."""
        return {name: p.item() for name, p in self.compute_named_values(torch.empty(0, dtype=torch.float64))}


class LearnableModule(nn.Module):
    """A module whose submodule `probabilities` holds the `t(p)` parameters of a program."""

    probabilities: LearnableProbabilities

    def get_learned_parameters(self) -> dict[str, float]:
        """Read the learnable probabilities.

        Returns:
            The current value of each `t(p)` by name, as `Program.with_parameters` accepts them.
        """
        return self.probabilities.get_values()


class Circuit(LearnableModule):
    """An exact map from log-probabilities of concept values to log-probabilities of goals.

    Its only parameters are the program's `t(p)`.

    Attributes:
        column_count: The number of input columns.
        output_count: The number of goals.
        probabilities: The `t(p)` parameters.
    """

    def __init__(
        self, layers: Layers, columns: Sequence[int], column_count: int, choices: list[LearnableChoice]
    ) -> None:
        """`columns[i]` is the input column of `layers.inputs[i]`."""
        super().__init__()
        self.column_count, self.output_count = column_count, len(layers.roots)
        self.probabilities = LearnableProbabilities(choices)
        self._is_conditional = layers.conditions is not None
        self._has_false_output = bool((layers.roots == FALSE_ROW).any())
        outputs = np.concatenate([layers.roots, layers.conditions]) if self._is_conditional else layers.roots
        self._arrays: dict[str, Any] = {"constants": np.log(np.maximum(layers.constant_values, 1e-300))}
        self._tensors: dict[tuple[torch.device, torch.dtype], dict[str, Any]] = {}
        if choices:
            self._arrays["constant_indices"] = _index_constants(layers, choices)
        if polynomials := _expand_polynomials(layers, outputs):
            self._build_matrix_form(polynomials, columns, len(layers.constants))
        else:
            self._arrays |= {"columns": np.array(columns, int), "layers": layers.layers, "outputs": outputs}

    def forward(self, log_probs: Tensor) -> Tensor:
        """Evaluate the circuit on the device and in the dtype of its input.

        Args:
            log_probs: Shape (..., column_count). The probabilities of each concept's values must sum to 1.

        Returns:
            Log-probabilities of shape (..., output_count). In the input and the output, -inf is
            probability 0; gradients stay finite.

        Raises:
            InputError: If the last dimension is not `column_count`.
        """
        if (shape := tuple(log_probs.shape))[-1:] != (self.column_count,):
            raise InputError(f"Expected {self.column_count} columns in log_probs; got {shape}.")
        if log_probs.dim() != 2:
            flattened = log_probs.reshape(math.prod(shape[:-1]), self.column_count)
            return self.forward(flattened).reshape(*shape[:-1], self.output_count)
        if log_probs.element_size() < 4:
            return self.forward(log_probs.float()).to(log_probs.dtype)
        device_type = log_probs.device.type
        if torch.amp.is_autocast_available(device_type) and torch.is_autocast_enabled(device_type):
            with torch.autocast(device_type, enabled=False):  # LOG_ZERO overflows in half precision.
                return self.forward(log_probs)
        has_zero = log_probs.numel() > 0 and not log_probs.detach().min().item() > LOG_ZERO
        result = self._evaluate_rows(log_probs.clamp(min=LOG_ZERO) if has_zero else log_probs)
        if self._is_conditional:
            joint, condition = result.chunk(2, dim=1)
            return (joint - condition).masked_fill(joint < LOG_ZERO / 2, -math.inf)
        if has_zero or self._has_false_output:
            return result.masked_fill(result < LOG_ZERO / 2, -math.inf)
        return result

    def _evaluate_rows(self, log_probs: Tensor) -> Tensor:
        """Return the roots, followed by any conditions, for finite inputs of shape (batch, columns)."""
        tensors = self._tensors.get((log_probs.device, log_probs.dtype)) or self._cache_tensors(log_probs)
        constants = tensors["constants"]
        if "constant_indices" in tensors:
            constants = torch.cat([constants, *self.probabilities(log_probs)])[tensors["constant_indices"]]
        if "matrix" not in tensors:
            leaves = [log_probs.T[tensors["columns"]], constants[:, None].expand(-1, len(log_probs))]
            return _LayeredEvaluation.apply(torch.cat(leaves), tensors["layers"], tensors["outputs"]).T
        if "bias" not in tensors:
            return log_probs.mm(tensors["matrix"])
        bias = torch.addmv(tensors["bias"], tensors["constant_matrix"], constants)
        terms = torch.addmm(bias, log_probs, tensors["matrix"])
        return terms.unflatten(1, self._term_shape).logsumexp(1) if self._term_shape[0] > 1 else terms

    def _build_matrix_form(
        self, polynomials: list[_Polynomial], columns: Sequence[int], constant_count: int
    ) -> None:
        """Express each output as a logsumexp over columns of one matrix product, padded to equal length."""
        self._term_shape = (max(1, *map(len, polynomials)), len(polynomials))
        leaf_columns = [*columns, *range(self.column_count, self.column_count + constant_count)]
        matrix = np.zeros((self.column_count + constant_count, *self._term_shape))
        bias = np.full(self._term_shape, LOG_ZERO)
        for output, polynomial in enumerate(polynomials):
            for term, rows in enumerate(polynomial):
                bias[term, output] = 0
                np.add.at(matrix[:, term, output], [leaf_columns[row - FIRST_LEAF_ROW] for row in rows], 1)
        if self._term_shape[0] == 1:  # Without a logsumexp, -inf cannot produce NaN.
            bias[bias < 0], self._has_false_output = -math.inf, False
        matrices = np.split(matrix.reshape(len(matrix), bias.size), [self.column_count])
        self._arrays["matrix"] = matrices[0]
        if self._term_shape[0] > 1 or bias.any() or constant_count:
            self._arrays |= {"bias": bias.ravel(), "constant_matrix": matrices[1].T}

    def _cache_tensors(self, template: Tensor) -> dict[str, Any]:
        """Convert the arrays to the device and dtype of `template`, rounding from float64 only once."""

        def convert_array(array: Any) -> Any:
            if isinstance(array, list):
                return [*map(convert_array, array)]
            dtype = template.dtype if array.dtype.kind == "f" else None
            return torch.tensor(array, dtype=dtype, device=template.device)

        with torch.inference_mode(False):
            tensors = {name: convert_array(array) for name, array in self._arrays.items()}
        self._tensors[template.device, template.dtype] = tensors
        return tensors


def _index_constants(layers: Layers, choices: Sequence[LearnableChoice]) -> np.ndarray:
    """Return each constant's index in the concatenation of all constants and all learnable outcomes."""
    starts = np.cumsum([len(layers.constants), *(len(choice.names) for choice in choices)])
    offsets, leaves = dict(zip(choices, starts, strict=False)), enumerate(layers.constants)
    return np.array([offsets[c.learnable] + outcome if c.learnable else i for i, (c, outcome) in leaves], int)


def _expand_polynomials(layers: Layers, outputs: np.ndarray) -> list[_Polynomial] | None:
    """Expand each output into a sum of products of leaves; None if that exceeds `MAX_PRODUCT_COUNT`."""
    leaf_rows = range(FIRST_LEAF_ROW, FIRST_LEAF_ROW + len(layers.inputs) + len(layers.constants))
    sums: list[_Polynomial] = [[], [()]]
    sums += [[(row,)] for row in leaf_rows]
    max_term_count = max(MAX_PRODUCT_COUNT // max(len(outputs), 1), 1)
    for layer in layers.layers:
        for terms in layer.T.tolist():
            if sum(len(sums[left]) * len(sums[right]) for left, right in terms) > max_term_count:
                return None
            sums.append([a + b for left, right in terms for a, b in product(sums[left], sums[right])])
    return [sums[row] for row in outputs]


class _LayeredEvaluation(torch.autograd.Function):
    """Forward and backward passes that fill one table in place, which autograd would copy for each layer."""

    @staticmethod
    def forward(context: Any, leaves: Tensor, layers: list[Tensor], outputs: Tensor) -> Tensor:
        sizes = [1, 1, leaves.shape[0], *(layer.shape[2] for layer in layers)]
        table = leaves.new_empty(sum(sizes), leaves.shape[1])
        blocks = table.split_with_sizes(sizes)
        blocks[FALSE_ROW].fill_(LOG_ZERO)
        blocks[TRUE_ROW].zero_()
        blocks[FIRST_LEAF_ROW].copy_(leaves)
        for layer, sums in zip(layers, blocks[FIRST_LEAF_ROW + 1 :], strict=True):
            terms = _compute_log_products(table, layer)
            if terms.shape[0] == 2:
                torch.logaddexp(*terms.unbind(), out=sums)
            else:
                torch.logsumexp(terms, 0, out=sums)
        context.saved = table, sizes, layers, outputs
        return table.index_select(0, outputs)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, output_gradient: Tensor) -> tuple[Tensor, None, None]:
        table, sizes, layers, outputs = context.saved
        gradients = torch.zeros_like(table).index_add_(0, outputs, output_gradient)
        blocks, gradient_blocks = table.split_with_sizes(sizes), gradients.split_with_sizes(sizes)
        for layer, sums, upstream in zip(layers[::-1], blocks[::-1], gradient_blocks[::-1], strict=False):
            contributions = _compute_log_products(table, layer).sub_(sums).exp_().mul_(upstream).flatten(0, 1)
            for factor_rows in layer.flatten(1).unbind():
                gradients.index_add_(0, factor_rows, contributions)
        return gradient_blocks[FIRST_LEAF_ROW], None, None


def _compute_log_products(table: Tensor, layer: Tensor) -> Tensor:
    """Return the logarithms of a layer's products, of shape (terms, rows, batch)."""
    left, right = torch.embedding(table, layer).unbind()
    return left.add_(right)
