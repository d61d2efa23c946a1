"""A bank of random convolutional filters over motion curves, as in ROCKET."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from neurosym_har.backbones.motion.curves import CURVE_LENGTH, build_pooling_matrix

_KERNEL_SIZE = 9
# Time steps between filter taps. The receptive fields span from a tenth to three quarters of a window.
DILATIONS = (1, 2, 4, 6, 8)
# Pairs of a dilation and a stride, which is the number of time steps between two outputs of a filter.
DENSE_SCALES = tuple((dilation, min(dilation, 2)) for dilation in DILATIONS)
_SPARSE_SCALES = tuple(zip(DILATIONS, (2, 2, 4, 3, 4), strict=True))
# A body's speed is nearly constant within this time, so filters with closer taps respond only to noise.
_MIN_TAP_INTERVAL_S = 0.025
# This many windows amortise the overhead of a convolution and still fit in the CPU cache.
FILTER_BATCH_SIZE = 128


def select_scales(window_length_s: float) -> list[list[int]]:
    """Return the [dilation, stride] pairs that resolve body movement in windows of `window_length_s`."""
    min_dilation = min(_MIN_TAP_INTERVAL_S * CURVE_LENGTH / window_length_s, 4)
    return [[dilation, stride] for dilation, stride in _SPARSE_SCALES if dilation >= min_dilation]


class FilterBank(nn.Module):
    """Random filters with global max and min pooling, which makes the responses invariant to time shifts.

    The filters are not trained: many random filters are more accurate than fewer learned ones, especially
    with few labels. Each curve group has separate filters, so a room-specific group affects only a subset.

    Args:
        curve_counts: The number of curves in each group.
        filter_count: The number of filters per group and dilation.
        with_mean: Whether to also pool the mean magnitude, which separates repeated from single movements.
        scales: The dilation and the stride, in time steps, of each set of filters.
    """

    def __init__(
        self,
        curve_counts: Sequence[int],
        filter_count: int,
        with_mean: bool = False,
        scales: Sequence[Sequence[int]] = DENSE_SCALES,
    ) -> None:
        super().__init__()
        self.curve_counts = list(curve_counts)
        self.with_mean = with_mean
        self.scales = scales
        self.response_count = (2 + with_mean) * filter_count * len(scales) * len(curve_counts)
        filters = (_sample_filters(len(scales), filter_count, count) for count in curve_counts)
        self.weights = nn.ParameterList(filters)
        self.requires_grad_(False)
        self.curve_mean = nn.Buffer(torch.zeros(sum(curve_counts), 1))
        self.curve_scale = nn.Buffer(torch.ones(sum(curve_counts), 1))
        self.mean = nn.Buffer(torch.zeros(self.response_count))
        self.scale = nn.Buffer(torch.ones(self.response_count))

    def forward(self, curves: Tensor) -> Tensor:
        """Map standardised curves (window, curve, time) to responses (window, response) of norm about 1."""
        responses = torch.cat([self._convolve_and_pool(batch) for batch in curves.split(FILTER_BATCH_SIZE)])
        return responses.sub_(self.mean).div_(self.scale)

    def standardise_curves(self, curves: Tensor) -> Tensor:
        return (curves.to(self.mean.device) - self.curve_mean) / self.curve_scale

    def fit_scaling(self, curves: Tensor) -> Tensor:
        """Fit the standardisation of curves and responses on training curves, and return their responses."""
        self.curve_mean.copy_(curves.mean((0, 2))[:, None])
        self.curve_scale.copy_(curves.std((0, 2))[:, None] + 1e-6)
        batches = self.standardise_curves(curves).split(FILTER_BATCH_SIZE)
        responses = torch.cat([self._convolve_and_pool(batch) for batch in batches])
        self.mean.copy_(responses.mean(0))
        self.scale.copy_((responses.std(0, correction=0) + 1e-2) * self.response_count**0.5)
        return (responses - self.mean) / self.scale

    def shift_mean(self, offset: Tensor) -> None:
        """Subtract `offset` (response,) from all future outputs of `forward`."""
        self.mean.add_(offset * self.scale)

    def _convolve_and_pool(self, curves: Tensor) -> Tensor:
        responses = []
        # Convolutions of this size are fastest in the channels-last memory format.
        curves = curves.mT.contiguous()
        for index, (dilation, stride) in enumerate(self.scales):
            step = math.gcd(dilation, stride)
            strides, dilations = (1, stride // step), (1, dilation // step)
            padding, smoothed = (0, 2 * dilation // step), curves
            if dilation > 1:
                smoothed = build_pooling_matrix(CURVE_LENGTH, dilation, step).T.to(curves) @ curves
            for group, weights in zip(smoothed.split(self.curve_counts, 2), self.weights, strict=True):
                inputs = group.contiguous()[:, None].permute(0, 3, 1, 2)
                outputs = functional.conv2d(inputs, weights[index], None, strides, padding, dilations)
                responses += [outputs.amax(3), outputs.amin(3)]
                if self.with_mean:
                    responses.append(outputs.abs_().mean(3))
        return torch.cat(responses, 1).flatten(1)


def _sample_filters(scale_count: int, filter_count: int, curve_count: int) -> Tensor:
    """Sample unit-norm filters (dilation, filter, curve, 1, tap) on random curve subsets; 80% have mean 0."""
    shape = (scale_count, filter_count)
    subset_sizes = torch.randint(1, max(2, int(0.6 * curve_count)) + 1, (*shape, 1, 1))
    filters = torch.randn(*shape, curve_count, _KERNEL_SIZE)
    filters *= torch.rand(*shape, curve_count, 1).argsort(2) < subset_sizes
    filters -= filters.mean(3, keepdim=True) * (torch.rand(*shape, 1, 1) < 0.8)
    return (filters / filters.norm(dim=(2, 3), keepdim=True))[..., None, :]
