"""The DeepProbHAR paper's backbone: variational auto-encoders (VAEs) of CSI amplitude."""

import math
from collections.abc import Iterator
from itertools import compress
from statistics import median_low
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from neurosym_har.backbones.base import BACKBONE_OPTIONS, Backbone, select_antennas
from neurosym_har.backbones.vae.amplitude import AmplitudeLoader
from neurosym_har.backbones.vae.network import LATENT_COUNT, ConvolutionalVae
from neurosym_har.errors import InputError, emit_notice
from neurosym_har.optimisation import minimise_loss, select_device
from neurosym_har.support.settings import Settings
from neurosym_har.windows.cutting import DEFAULT_LENGTH_S, Windows, duration_to_rows

DEFAULT_EPOCH_COUNT, DEFAULT_BATCH_SIZE, DEFAULT_LEARNING_RATE = 20, 25, 1e-3
# A latent has collapsed if the ratio of its mean's variance to its posterior variance is at most this.
_COLLAPSE_VARIANCE_RATIO = 0.01
_INITIALISATION_WINDOW_COUNT, _COLLAPSE_CHECK_WINDOW_COUNT = 16, 200


class PaperVae(Backbone):
    """One VAE for one antenna (single fusion), for all (early), or per antenna (delayed, the default).

    The features are each VAE's two posterior means followed by its two log-variances.
    """

    name = "vae"
    options = BACKBONE_OPTIONS
    presets = ("paper",)
    is_default = False
    is_cached = True

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config)
        window_shape = config["rows"], config["shape"][0]
        networks = [ConvolutionalVae(*window_shape, len(group)) for group in config["groups"]]
        self.networks = cast(list[ConvolutionalVae], nn.ModuleList(networks))
        self.collapsed = nn.Buffer(torch.zeros(len(networks), dtype=torch.bool))
        self.feature_count = 2 * LATENT_COUNT * len(networks)

    @classmethod
    def get_default_window_s(cls, preset: str | None) -> tuple[float | None, float | None]:
        return DEFAULT_LENGTH_S, None

    @classmethod
    def configure(cls, windows: Windows, settings: Settings) -> dict[str, Any]:
        signals = [recording.signal("csi") for recording, _ in windows.group_by_recording()]
        rate_hz = median_low(signal.rate_hz for signal in signals)
        config: dict[str, Any] = {
            **select_antennas(settings, signals[0].values.shape[2], "delayed"),
            "preset": "paper",
            "shape": list(signals[0].values.shape[1:]),
            "rate_hz": rate_hz,
            "length_s": windows.length_s,
            "rows": duration_to_rows(windows.length_s, rate_hz),
            "peak": 1.0,
        }
        # The paper divides by the maximum of all its data. Using only training windows avoids that leak.
        loader = AmplitudeLoader(windows, config)
        if not (peak := max(float(loader.load_batch(block)[0].max()) for block in loader.iterate_blocks())):
            location = windows.recordings[windows.recording_indices[0]].location
            raise InputError(f"{location}: the CSI is all zeros. Check the file.")
        return config | {"peak": peak}

    def fit(self, windows: Windows, settings: Settings) -> None:
        if settings.pretrain_epochs == 0:
            return
        loader, device = AmplitudeLoader(windows, self.config), select_device(settings)
        self.to(device)
        rng = np.random.default_rng(settings.seed)
        sample, _ = loader.load_batch(rng.permutation(len(windows))[:_INITIALISATION_WINDOW_COUNT], device)
        for network, amplitude in zip(self.networks, sample, strict=True):
            network.initialise_weights(amplitude)
        del sample, amplitude
        batch_size = settings.batch_size or DEFAULT_BATCH_SIZE
        epoch_count = settings.epochs or DEFAULT_EPOCH_COUNT
        orders = (loader.shuffle_windows(self.networks[0].patch_shape[0], rng) for _ in range(epoch_count))
        batches = (order[i : i + batch_size] for order in orders for i in range(0, len(order), batch_size))

        def compute_losses(_: int) -> Iterator[Tensor]:
            amplitudes, start_rows = loader.load_batch(next(batches), device)
            for network, amplitude in zip(self.networks, amplitudes, strict=True):
                yield network.compute_loss(amplitude, start_rows)

        step_count = epoch_count * math.ceil(len(windows) / batch_size)
        learning_rate = settings.learning_rate or DEFAULT_LEARNING_RATE
        minimise_loss(self, compute_losses, step_count, lambda _: learning_rate, "Pretraining the VAE")
        check_windows = windows[rng.permutation(len(windows))[:_COLLAPSE_CHECK_WINDOW_COUNT]]
        latents = self._encode_without_notice(check_windows)
        mean, log_variance = latents.unflatten(1, (-1, 2, LATENT_COUNT)).unbind(2)
        min_variance = _COLLAPSE_VARIANCE_RATIO * log_variance.exp().mean(dim=0)
        self.collapsed.copy_((mean.var(dim=0, correction=0) <= min_variance).all(dim=1))
        self._warn_if_collapsed()

    def encode(self, windows: Windows) -> Tensor:
        self._warn_if_collapsed()
        return self._encode_without_notice(windows)

    @torch.no_grad()
    def _encode_without_notice(self, windows: Windows) -> Tensor:
        loader = AmplitudeLoader(windows, self.config)
        latents = torch.empty(len(windows), self.feature_count)
        for block in loader.iterate_blocks():
            amplitudes, start_rows = loader.load_batch(block, self.collapsed.device)
            pairs = zip(self.networks, amplitudes, strict=True)
            outputs = [network.encode(amplitude, start_rows) for network, amplitude in pairs]
            latents[block] = torch.cat(outputs, dim=1).cpu()
        return latents

    def _warn_if_collapsed(self) -> None:
        collapsed_groups = compress(self.config["groups"], self.collapsed.tolist())
        if antennas := [str(antenna + 1) for group in collapsed_groups for antenna in group]:
            emit_notice(
                f"The VAE collapsed on antenna {', '.join(antennas)}: its latents are nearly the same for "
                "every window. Pretrain for more epochs or with another seed, or omit --preset paper."
            )
