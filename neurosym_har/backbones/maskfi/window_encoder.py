"""The encoder of whole Wi-Fi windows: a CNN that labels tune, beside the default backbone's latents."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from neurosym_har.backbones.motion import MAX_PCA_WINDOW_COUNT, MotionBackbone
from neurosym_har.backbones.motion.curves import CURVE_LENGTH
from neurosym_har.backbones.motion.preprocessing import read_curves
from neurosym_har.support.settings import Settings
from neurosym_har.windows.cutting import Windows, select_evenly_spaced

_KERNEL_SIZE, _STRIDES = 5, (2, 2, 2, 1)
_DROPOUT_RATE = 0.2
_MAX_CURVE_VALUE = 8.0
# At this scale, ridge regression gives the latents and the tuned features about the same weight.
_LATENT_SCALE = 50.0
# The variation between people. The shift is a fraction of the window, and the offset is in standard
# deviations of a curve.
_MAX_LOG_TEMPO, _MAX_SHIFT_FRACTION, _MAX_LOG_GAIN, _MAX_OFFSET = 0.3, 0.2, 0.3, 0.3
_GROUP_DROPOUT_RATE = 0.2


class WindowEncoder(nn.Module):
    """Two models of a window's motion curves, which make different errors on new people.

    Args:
        config: The result of `MotionBackbone.configure`.
        width: The number of channels of each convolution.
        output_count: The number of features that the CNN computes.

    Attributes:
        motion: The default backbone, which labels do not change.
    """

    def __init__(self, config: dict[str, Any], width: int, output_count: int) -> None:
        super().__init__()
        self.motion = MotionBackbone(config)
        self.convolutions = nn.Sequential()
        for index, stride in enumerate(_STRIDES):
            channel_count = width if index else sum(config["curve_counts"])
            convolution = nn.Conv1d(channel_count, width, _KERNEL_SIZE, stride, _KERNEL_SIZE // 2, bias=False)
            self.convolutions.extend([convolution, nn.BatchNorm1d(width), nn.GELU()])
        self.output = nn.Linear(2 * width, output_count)

    def fit(self, windows: Windows, settings: Settings) -> None:
        """Fit the default backbone in closed form, without labels."""
        sample = windows[select_evenly_spaced(len(windows), MAX_PCA_WINDOW_COUNT)]
        self.motion.fit(sample, Settings(device=settings.device))

    def read_batches(self, windows: Windows) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield the standardised curves (window, curve, time) and the latents of consecutive batches."""
        for batch in read_curves(windows, self.motion.config):
            curves = self.motion.filters.standardise_curves(batch)
            latents = _LATENT_SCALE * self.motion.vae(self.motion.filters(curves))
            # Fine-tuning keeps the curves of all windows in memory, so they have 16 bits.
            yield curves.clamp(-_MAX_CURVE_VALUE, _MAX_CURVE_VALUE).half().cpu(), latents.cpu()

    def forward(self, curves: Tensor) -> Tensor:
        """Map standardised curves (window, curve, time) to the CNN's features (window, feature)."""
        hidden = self.convolutions(curves.to(self.output.weight))
        pooled = torch.cat([hidden.mean(2), hidden.amax(2)], 1)
        return self.output(nn.functional.dropout(pooled, _DROPOUT_RATE, self.training))

    def augment_curves(self, curves: Tensor, generator: torch.Generator) -> Tensor:
        """Randomise each window's tempo and time shift, and each curve group's gain, offset and dropout."""
        curves, curve_counts = curves.to(self.output.weight), self.motion.config["curve_counts"]
        tempo, shift = torch.rand(2, len(curves), 1, 1, generator=generator) * 2 - 1
        last_index = CURVE_LENGTH - 1
        steps = (torch.arange(CURVE_LENGTH) - last_index / 2) * (_MAX_LOG_TEMPO * tempo).exp()
        times = steps + last_index * (0.5 + _MAX_SHIFT_FRACTION * shift)
        reflected_times = last_index - (last_index - times.abs()).abs()
        warped = curves.gather(2, reflected_times.round().long().to(curves.device).expand_as(curves))
        noise = torch.rand(3, len(curves), len(curve_counts), 1, generator=generator)
        gain, offset, dropout = noise.repeat_interleave(torch.tensor(curve_counts), 2).to(curves.device)
        mask = (dropout >= _GROUP_DROPOUT_RATE) / (1 - _GROUP_DROPOUT_RATE)
        return (warped * (_MAX_LOG_GAIN * (2 * gain - 1)).exp() + _MAX_OFFSET * (2 * offset - 1)) * mask
