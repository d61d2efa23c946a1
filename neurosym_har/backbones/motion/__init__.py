"""The default backbone for raw CSI: an unsupervised linear VAE on motion features.

window -> motion curves -> random filter bank -> nuisance whitening -> linear VAE -> latents
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from neurosym_har.backbones.base import BACKBONE_OPTIONS, Backbone
from neurosym_har.backbones.motion.augmentation import NuisanceWhitening
from neurosym_har.backbones.motion.autoencoder import LinearVae
from neurosym_har.backbones.motion.filters import DENSE_SCALES, FilterBank, select_scales
from neurosym_har.backbones.motion.preprocessing import configure_preprocessing, read_curves
from neurosym_har.optimisation import (
    make_learning_rate_schedule,
    minimise_loss,
    select_device,
    use_torch_seed,
)
from neurosym_har.support.settings import Settings
from neurosym_har.windows.cutting import Windows, select_evenly_spaced

MAX_LATENT_COUNT = 512
# The budget bounds filters x windows. More filters help most with few windows, where they also cost least.
MIN_FILTER_COUNT, MAX_FILTER_COUNT, FILTER_BUDGET = 32, 64, 100_000
# These limits make the time and memory of fitting independent of the size of the data.
MAX_SCALING_WINDOW_COUNT, MAX_PCA_WINDOW_COUNT, MAX_FIT_WINDOW_COUNT = 256, 1024, 4096
# A large training set contains enough natural variation, so augmented copies only fill up to the target.
COPIES_PER_WINDOW, AUGMENTATION_TARGET_COUNT = 4, 1024
DEFAULT_BATCH_SIZE, DEFAULT_LEARNING_RATE = 256, 1e-5


class MotionBackbone(Backbone):
    """One VAE for one antenna (single fusion), for all (early, the default), or per antenna (delayed)."""

    name = "motion"
    options = BACKBONE_OPTIONS
    presets = ("motion",)
    hidden_sizes = (32,)
    is_cached = True

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config)
        self.feature_count = config["latents"]
        self.has_principal_features = config["principal"]
        scales = config.get("scales", DENSE_SCALES)
        # The filters are the same for every seed, so they add no variance to results.
        with use_torch_seed(0):
            self.filters = FilterBank(config["curve_counts"], config["filters"], config["with_mean"], scales)
        self.vae = LinearVae(self.filters.response_count, self.feature_count).requires_grad_(False)

    @classmethod
    def is_seed_dependent(cls, settings: Settings) -> bool:
        return bool(settings.epochs)

    @classmethod
    def configure(cls, windows: Windows, settings: Settings) -> dict[str, Any]:
        config = configure_preprocessing(windows, settings, is_compact=True)
        encoder_count = len(config["groups"])
        filter_count = np.clip(FILTER_BUDGET // len(windows) // 16 * 16, MIN_FILTER_COUNT, MAX_FILTER_COUNT)
        return config | {
            "preset": cls.presets[0],
            "length_s": windows.length_s,
            "filters": int(filter_count) // min(encoder_count, 2),
            "with_mean": True,
            "scales": select_scales(windows.length_s),
            "latents": encoder_count * min(max(1, MAX_LATENT_COUNT // encoder_count), len(windows)),
            "principal": True,
        }

    def fit(self, windows: Windows, settings: Settings) -> Tensor | None:
        """Fit the VAE in closed form on evenly spaced windows, then run any `settings.epochs` of AdamW."""
        self.to(select_device(settings))
        sample = windows[select_evenly_spaced(len(windows), MAX_FIT_WINDOW_COUNT)]
        scaling_indices = select_evenly_spaced(len(sample), MAX_SCALING_WINDOW_COUNT)
        other_indices = np.setdiff1d(np.arange(len(sample)), scaling_indices)
        curves = torch.cat(list(read_curves(sample[scaling_indices], self.config))).to(self.vae.weight.device)
        responses = curves.new_empty(len(sample), self.filters.response_count)
        responses[scaling_indices] = self.filters.fit_scaling(curves)
        for rows, batch in self._iterate_responses(sample[other_indices]):
            responses[other_indices[rows]] = batch
        mean = responses.mean(0)
        responses -= mean
        self.filters.shift_mean(mean)
        whitenings = self._fit_whitenings(sample)
        self._apply_whitenings(responses, whitenings)
        self._fit_closed_form(responses[select_evenly_spaced(len(sample), MAX_PCA_WINDOW_COUNT)])
        if settings.epochs:
            self._run_gradient_descent(responses, settings.epochs, settings)
        latents = self.vae(responses).cpu()
        # Whitening and encoder are linear, so they are fused into one matrix for unwhitened responses.
        self._apply_whitenings(self.vae.weight.T, whitenings)
        return latents if len(sample) == len(windows) else None

    @torch.no_grad()
    def encode(self, windows: Windows) -> Tensor:
        features = torch.empty(len(windows), self.feature_count)  # A list of batches would fragment the heap.
        for rows, responses in self._iterate_responses(windows):
            features[rows] = self.vae(responses)
        return features

    def _iterate_responses(self, windows: Windows, augment: bool = False) -> Iterator[tuple[slice, Tensor]]:
        """Yield the window slice and the filter responses (window, response) of each batch."""
        start = 0
        for curves in read_curves(windows, self.config, augment):
            yield slice(start, start + len(curves)), self.filters(self.filters.standardise_curves(curves))
            start += len(curves)

    def _get_encoder_columns(self) -> Tensor:
        """Return each encoder's response indices (encoder, column). Dilation is the outermost axis."""
        columns = torch.arange(self.filters.response_count)
        shape = len(self.filters.scales), len(self.config["groups"]), -1
        return columns.view(shape).transpose(0, 1).flatten(1)

    def _fit_whitenings(self, windows: Windows) -> list[NuisanceWhitening]:
        """Fit one whitening per encoder on augmented copies, or none if the training set is large."""
        source_count = min(len(windows), (AUGMENTATION_TARGET_COUNT - len(windows)) // COPIES_PER_WINDOW)
        if source_count <= 0:
            return []
        copies = windows[select_evenly_spaced(len(windows), source_count).repeat(COPIES_PER_WINDOW)]
        with use_torch_seed(0):
            responses = torch.cat([batch for _, batch in self._iterate_responses(copies, augment=True)])
        # Deviations are from the copies' mean. Deviations from the original window would shrink the
        # training windows more than unseen ones.
        responses = responses.unflatten(0, (-1, COPIES_PER_WINDOW))
        deviations = (responses - responses.mean(1, keepdim=True)).flatten(0, 1)
        return [NuisanceWhitening(deviations[:, columns]) for columns in self._get_encoder_columns()]

    def _apply_whitenings(self, responses: Tensor, whitenings: list[NuisanceWhitening]) -> None:
        for columns, whitening in zip(self._get_encoder_columns(), whitenings, strict=False):
            responses[:, columns] = whitening(responses[:, columns])

    def _fit_closed_form(self, responses: Tensor) -> None:
        scale_count, encoder_count = len(self.filters.scales), len(self.config["groups"])
        # With one encoder this is a view, which saves a copy of the responses.
        by_encoder = responses.unflatten(1, (scale_count, encoder_count, -1)).transpose(1, 2).flatten(1)
        self.vae.fit(by_encoder, encoder_count)
        self.vae.weight[self._get_encoder_columns().flatten()] = self.vae.weight.clone()

    def _run_gradient_descent(self, responses: Tensor, epoch_count: int, settings: Settings) -> None:
        batch_size = settings.batch_size or DEFAULT_BATCH_SIZE
        step_count = epoch_count * math.ceil(len(responses) / batch_size)

        def compute_loss(_: int) -> Tensor:
            return self.vae.compute_loss(responses[torch.randint(len(responses), (batch_size,))])

        schedule = make_learning_rate_schedule(settings, DEFAULT_LEARNING_RATE, step_count)
        self.vae.requires_grad_(True)
        minimise_loss(self.vae, compute_loss, step_count, schedule, "Pretraining the VAE")
        self.vae.requires_grad_(False)


class MotionVae(MotionBackbone):
    """Registers the motion backbone as the default preset of `--backbone vae`."""

    name = "vae"
