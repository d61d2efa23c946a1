"""The paper's convolutional VAE, with the convolutions of overlapping windows computed once."""

import math
from itertools import combinations_with_replacement
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

_CHANNEL_COUNT, _DENSE_WIDTH, LATENT_COUNT = 32, 16, 2
# The convolutions reduce the paper's 450 x 2048 input to this grid, and other sizes to a similar grid.
_PAPER_GRID = (9, 8)
_DEFAULT_PIXEL_COUNT = 2560
_MAX_KERNEL_SIZE = 16
_CPU_CACHE_ELEMENTS = 2**19


def select_kernel_sizes(input_size: int, target_patch_count: int) -> tuple[int, ...]:
    """Select three kernel sizes that give about `target_patch_count` patches and a small remainder."""

    def compute_cost(sizes: tuple[int, ...]) -> tuple[float, int]:
        patch_count, remainder = divmod(input_size, math.prod(sizes))
        return abs(math.log(patch_count / target_patch_count)) + 20 * remainder / input_size, sum(sizes)

    candidates = combinations_with_replacement(range(_MAX_KERNEL_SIZE, 0, -1), 3)
    return min((sizes for sizes in candidates if math.prod(sizes) <= input_size), key=compute_cost)


class ConvolutionalVae(nn.Module):
    """One VAE for windows of `row_count` x `subcarrier_count` x `antenna_count`.

    `encoder` and `decoder` are the paper's layers on (window, antenna, time, subcarrier), without the final
    sigmoid. The methods compute the same results from `amplitude` (time, subcarrier, antenna), in which the
    windows begin at `start_rows` (window,).
    """

    def __init__(self, row_count: int, subcarrier_count: int, antenna_count: int) -> None:
        super().__init__()
        heights = select_kernel_sizes(row_count, _PAPER_GRID[0])
        widths = select_kernel_sizes(subcarrier_count, _PAPER_GRID[1])
        self.kernels = list(zip(heights, widths, strict=True))
        self.patch_shape = math.prod(heights), math.prod(widths)
        self.grid = row_count // self.patch_shape[0], subcarrier_count // self.patch_shape[1]
        channels, flat_size = _CHANNEL_COUNT, _CHANNEL_COUNT * math.prod(self.grid)
        self.encoder: Any = nn.Sequential()
        self.decoder: Any = nn.Sequential(
            nn.Linear(LATENT_COUNT, flat_size), nn.ReLU(), nn.Unflatten(1, (-1, *self.grid))
        )
        for input_channels, kernel in zip((antenna_count, channels, channels), self.kernels, strict=True):
            self.encoder.extend([nn.Conv2d(input_channels, channels, kernel, kernel), nn.ReLU()])
        self.encoder.extend([nn.Flatten(), nn.Linear(flat_size, _DENSE_WIDTH), nn.ReLU()])
        self.encoder.append(nn.Linear(_DENSE_WIDTH, 2 * LATENT_COUNT))
        for kernel in reversed(self.kernels):
            self.decoder.extend([nn.ConvTranspose2d(channels, channels, kernel, kernel), nn.ReLU()])
        self.decoder.append(nn.ConvTranspose2d(channels, antenna_count, 1))

    @torch.no_grad()
    def initialise_weights(self, amplitude: Tensor) -> None:
        """Apply a data-dependent initialisation that centres and scales the sample `amplitude`.

        The static channel is much larger than any motion, so with the default initialisation the posterior
        collapses on most small data sets.
        """
        for name, parameter in self.named_parameters():
            nn.init.zeros_(parameter) if name.endswith("bias") else nn.init.xavier_uniform_(parameter)
        for layer in self.decoder[3:9:2]:
            # Each output depends on one kernel tap, so the fan-in is the channel count.
            layer.weight.normal_(0, math.sqrt(2 / _CHANNEL_COUNT))
        input_layer, mean_amplitude = self.encoder[0], amplitude.mean(dim=(0, 1))
        input_layer.weight /= amplitude.std(correction=0).clamp(min=1e-4)
        input_layer.bias.copy_(-input_layer.weight.sum(dim=(2, 3)) @ mean_amplitude)
        self.decoder[-1].bias.copy_(mean_amplitude.logit(1e-4))

    def encode(self, amplitude: Tensor, start_rows: Tensor) -> Tensor:
        """Return each window's two posterior means and two log-variances, (window, 4)."""
        # From the last layer to the first, find the distinct rows that each needs. Most are shared.
        input_rows, step = [], self.patch_shape[0]
        for row_count in self.grid[0], *(height for height, _ in reversed(self.kernels[1:])):
            start_rows, inverse = _expand_ranges(start_rows, row_count, step).unique(return_inverse=True)
            input_rows.append(inverse)
            step //= self.kernels[-len(input_rows)][0]
        input_rows.append(_expand_ranges(start_rows, self.kernels[0][0], 1))
        values = amplitude[:, : self.patch_shape[1] * self.grid[1]]
        for layer in self.encoder[:6:2]:
            # Without gradients, chunks that fit in the CPU cache are faster.
            rows = input_rows.pop()
            chunk_size = max(1, _CPU_CACHE_ELEMENTS // (rows.shape[1] * values[0].numel()))
            chunks = rows.split(chunk_size) if values.is_cpu and not values.requires_grad else [rows]
            values = torch.cat([layer(_gather_rows(values, chunk)).relu_()[:, :, 0].mT for chunk in chunks])
        return self.encoder[6:](_gather_rows(values, input_rows.pop()))

    def compute_reconstruction_loss(
        self,
        latents: Tensor,
        amplitude: Tensor,
        start_rows: Tensor,
        pixel_count: int | None = _DEFAULT_PIXEL_COUNT,
    ) -> Tensor:
        """Return an unbiased estimate of each window's summed cross-entropy, given `latents` (window, 2).

        The patches of a layer are disjoint, so each layer decodes a random subset, which gives about
        `pixel_count` pixels. With None, all pixels are decoded and the sum is exact.
        """
        values = self.decoder[:3](latents).flatten(2).mT
        height, width, row_size = *self.patch_shape, amplitude.shape[1]
        offsets = _compute_cell_offsets(start_rows[:, None] * row_size, self.grid, height * row_size, width)
        window_indices = torch.arange(len(latents), device=latents.device)[:, None]
        for layer, kernel in zip(self.decoder[3:9:2], reversed(self.kernels), strict=True):
            area = math.prod(kernel)
            if pixel_count and (patch_count := math.ceil(pixel_count / area)) < offsets.shape[1]:
                priorities = torch.rand(offsets.shape, device=latents.device)
                subset = priorities.topk(patch_count, sorted=False).indices
                values, offsets = values[window_indices, subset], offsets[window_indices, subset]
            weight = layer.weight.permute(2, 3, 1, 0).reshape(-1, _CHANNEL_COUNT)
            values = functional.linear(values.flatten(0, 1), weight, layer.bias.repeat(area)).relu_()
            values = values.view(len(latents), -1, _CHANNEL_COUNT)
            height, width = height // kernel[0], width // kernel[1]
            offsets = _compute_cell_offsets(offsets, kernel, height * row_size, width)
        logits = functional.linear(values, self.decoder[-1].weight.flatten(1).T, self.decoder[-1].bias)
        targets = amplitude.flatten(0, 1)[offsets]
        losses = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
        return losses.sum(dim=2).mean(dim=1) * math.prod(self.grid) * math.prod(self.patch_shape)

    def compute_loss(self, amplitude: Tensor, start_rows: Tensor) -> Tensor:
        """Return the paper's objective, cross-entropy plus KL divergence, averaged over the windows."""
        mean, log_variance = self.encode(amplitude, start_rows).chunk(2, dim=1)
        latents = mean + (log_variance / 2).exp() * torch.randn_like(mean)
        kl_divergence = (mean**2 + log_variance.exp() - log_variance - 1).sum(dim=1) / 2
        return (self.compute_reconstruction_loss(latents, amplitude, start_rows) + kl_divergence).mean()


def _expand_ranges(starts: Tensor, count: int, step: int) -> Tensor:
    """Add a last axis with `count` values from each start, `step` apart."""
    return starts[..., None] + step * torch.arange(count, device=starts.device)


def _compute_cell_offsets(offsets: Tensor, grid: tuple[int, int], row_step: int, column_step: int) -> Tensor:
    """Subdivide patches into a grid, and return the offsets (window, patch * cell) in the flat amplitude."""
    return _expand_ranges(_expand_ranges(offsets, grid[0], row_step), grid[1], column_step).flatten(1)


def _gather_rows(values: Tensor, rows: Tensor) -> Tensor:
    """Gather `rows` (image, row) of `values` (row, column, channel) into channels-last images."""
    return values.index_select(0, rows.flatten()).unflatten(0, rows.shape).permute(0, 3, 1, 2)
