"""The MaskFi backbone and its fine-tuning: a GRU over the frame features of the frozen transformer."""

import math
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from functools import cache, partial
from itertools import compress, count
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d, mse_loss, pad

from neurosym_har.backbones.base import (
    BACKBONE_OPTIONS,
    Batch,
    Schedule,
    check_single_encoder,
    select_antennas,
)
from neurosym_har.backbones.maskfi.frames import Frames
from neurosym_har.backbones.maskfi.masking import MaskedModel, pretrain_masked_model
from neurosym_har.backbones.maskfi.presets import PRESETS
from neurosym_har.backbones.maskfi.window_encoder import WindowEncoder
from neurosym_har.backbones.motion import MotionBackbone
from neurosym_har.errors import emit_notice
from neurosym_har.recordings import Source, Stream
from neurosym_har.support.names import normalize_name
from neurosym_har.support.settings import Settings
from neurosym_har.windows.cutting import Windows

_ENCODING_BATCH_SIZE = 2048
_DROPOUT_RATE = 0.2
_MIN_CODEBOOK_SIZE, _MIN_FRAMES_PER_TOKEN = 16, 12
_GRU_INPUT_DIVISOR = 6.0
_CENTRE_COORDINATE = 0.5
_FEATURE_NOISE_STD, _MAX_FEATURE_SHRINKAGE = 0.5, 0.7
# The CNN's weight in the mean of its features and the GRU's.
_CNN_WEIGHT = 0.8


class _Inputs(NamedTuple):
    """The outputs of the frozen layers for some windows.

    Attributes:
        frame_features: (frame, feature), standardised.
        frame_indices: (window, step), the frames of each window.
        window_batches: The result of `WindowEncoder.read_batches`, if the backbone has that encoder.
    """

    frame_features: Tensor
    frame_indices: Tensor
    window_batches: Iterable[tuple[Tensor, Tensor]]


class MaskFi(MaskedModel):
    """A backbone for Wi-Fi, a camera (video or keypoints), or both. `Backbone` documents its methods.

    Args:
        config: The result of `configure`.

    Attributes:
        tuned_on: (stream,), whether the GRU was fine-tuned on each of `config["streams"]`. The other streams
            are ignored, so that camera data cannot disturb a model that was fine-tuned on Wi-Fi alone.
        dimmest: The mean grey level (0 to 255) below which a video frame is considered unreliable: half the
            5th percentile of the last fine-tuning data.
        mean, scale: (feature,), the standardisation of the GRU's inputs.
        window_encoder: The CNN and the default backbone, if the preset has them and Wi-Fi is the only stream.
            The features are then the weighted mean of the GRU's and the CNN's, followed by the latents.
    """

    name = "maskfi"
    options = BACKBONE_OPTIONS
    presets = tuple(PRESETS)
    is_cached = True
    hidden_sizes = (32,)

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config)
        preset, shapes = self.preset, self.front_end.shapes
        # An image's features are the mean output in each cell (an antenna or an image region), and the
        # standard deviation over all patches.
        csi_grid, camera_grid = (len(config["antennas"]), 1), (preset.image_pool, preset.image_pool)
        self._pooling_grids = {stream: csi_grid if stream == "csi" else camera_grid for stream in shapes}
        cell_counts = [1 if preset.filters else math.prod(grid) + 1 for grid in self._pooling_grids.values()]
        self._stream_widths = [preset.width * cell_count for cell_count in cell_counts]
        self.tuned_on = nn.Buffer(torch.zeros(len(shapes), dtype=torch.bool))
        self.dimmest = nn.Buffer(torch.zeros(()))
        self.mean = nn.Buffer(torch.zeros(sum(self._stream_widths)))
        self.scale = nn.Buffer(torch.ones(sum(self._stream_widths)))
        self.gru = nn.GRU(sum(self._stream_widths), preset.gru_width, batch_first=True)
        self.output = nn.Linear(preset.gru_width, preset.gru_width)
        self.feature_count = preset.gru_width
        self.window_encoder = None
        # A transformer that a camera has supervised is more accurate without these.
        if preset.cnn_width and config["streams"] == ["csi"]:
            self.window_encoder = WindowEncoder(config["reading"], preset.cnn_width, preset.gru_width)
            self.feature_count += self.window_encoder.motion.feature_count
            self.has_principal_features = True
        # The call of `encode` that follows fine-tuning reuses its inputs, which take a third of its time.
        self._tuning_inputs: tuple[Windows, _Inputs] | None = None

    @classmethod
    def get_default_window_s(cls, preset: str | None) -> tuple[float | None, float | None]:
        # A frame of 0.4 s has a whole number of rows at the common rates of cameras and radios.
        return (3.2, 0.4) if preset == "paper" else (None, None)

    @classmethod
    def configure(cls, windows: Windows, settings: Settings) -> dict[str, Any]:
        preset_name = settings.preset or cls.presets[0]
        preset = PRESETS[preset_name]
        check_single_encoder(settings, "MaskFi")
        recordings = [recording for recording, _ in windows.group_by_recording()]
        sources: dict[Stream, list[Source]] = {
            stream: [recording.sources[stream] for recording in recordings if stream in recording.sources]
            for stream in cls.streams
        }
        camera: Stream = "keypoints" if len(sources["keypoints"]) > len(sources["video"]) else "video"
        csi_shape = list(sources["csi"][0].signal.values.shape[1:]) if sources["csi"] else None
        selection = select_antennas(settings, csi_shape[1] if csi_shape else 0)
        config = {
            "preset": preset_name,
            "sizes": asdict(preset),
            "length_s": windows.length_s,
            "csi_shape": csi_shape,
            "antennas": selection["groups"][0],
            "antenna": selection["antenna"],
            "fusion": selection["fusion"],
        }
        frames = Frames(windows, config, ["csi", camera])
        if preset.filters:
            # With few frames per token, the transformer would memorise frames instead of predicting tokens.
            max_size = max(_MIN_CODEBOOK_SIZE, int(frames.presence["csi"].sum()) // _MIN_FRAMES_PER_TOKEN)
            config["sizes"] = asdict(preset) | {"codebook": min(preset.codebook, max_size)}
            has_csi = np.array(["csi" in recording.sources for recording in windows.recordings])
            csi_windows = windows[has_csi[windows.recording_indices]]
            config["reading"] = MotionBackbone.configure(csi_windows, settings) if len(csi_windows) else None
        if sources[camera] and camera not in frames.present_streams:
            emit_notice(f"The {camera} covers none of the windows, so only Wi-Fi is used. Check offset_s.")
        return config | {"streams": frames.present_streams}

    def fit(self, windows: Windows, settings: Settings) -> None:
        if settings.pretrain_epochs == 0:
            self.prepare_training_frames(windows)
        else:
            pretrain_masked_model(self, windows, settings)
        if self.window_encoder:
            self.window_encoder.fit(windows, settings)

    def schedule(self, windows: Windows) -> Schedule:
        preset = self.preset
        min_epochs = math.ceil((preset.tune_steps or 0) / math.ceil(len(windows) / preset.tune_batch))
        return Schedule(max(preset.tune_epochs, min_epochs), preset.tune_batch, preset.tune_rate)

    def epochs(
        self, windows: Windows, batch_size: int, generator: torch.Generator
    ) -> Iterator[Iterator[Batch]]:
        # Modality dropout: a window is given with both streams or with one, so either may be absent later.
        frames = self.prepare_training_frames(windows)
        streams = frames.present_streams
        stream_subsets = [streams, *([stream] for stream in streams if len(streams) > 1)]
        frame_features = self._compute_frame_features(frames, stream_subsets)
        self._fit_scaling(frame_features[0], streams)
        if "video" in streams:
            self.dimmest.fill_(float(np.nanpercentile(frames.brightness, 5)) / 2)
        self._standardise_features(frame_features)
        frame_indices = torch.from_numpy(frames.indices_by_window)
        # (window, subset): a subset is sampled only for windows that have one of its streams.
        is_available = torch.stack([subset.any(1)[frame_indices].any(1) for subset in frame_features], 1)
        centres = _sample_class_centres(windows.labels, self.preset.gru_width)
        if self.window_encoder:
            window_batches = list(self.window_encoder.read_batches(windows))
            curves = [window_curves for batch, _ in window_batches for window_curves in batch]
            self._tuning_inputs = windows, _Inputs(frame_features[0], frame_indices, window_batches)

        def iterate_batches() -> Iterator[Batch]:
            subset_indices = is_available.float().multinomial(1, generator=generator)
            for indices in torch.randperm(len(windows), generator=generator).split(batch_size):
                sequences = frame_features[subset_indices[indices], frame_indices[indices]]
                mask = torch.rand(len(indices), 1, sequences.shape[2], generator=generator) >= _DROPOUT_RATE
                features = self._encode_sequences(sequences * mask / (1 - _DROPOUT_RATE))
                if not self.preset.centre_weight:
                    yield Batch(features, indices)
                    continue
                # With few examples, least squares on fixed class centres generalises much better than the
                # rules' loss alone.
                targets = centres[indices].to(self.device)
                centre_loss = mse_loss(features, targets)
                if self.window_encoder:
                    batch = torch.stack([curves[index] for index in indices.tolist()])
                    cnn_features = self.window_encoder(self.window_encoder.augment_curves(batch, generator))
                    centre_loss = centre_loss + mse_loss(cnn_features, targets)
                # The latents are left at 0, since they alone could minimise the rules' loss.
                latent_count = self.feature_count - self.preset.gru_width
                features = pad(_augment_features(features, generator), (0, latent_count))
                yield Batch(features, indices, self.preset.centre_weight * centre_loss)

        return (iterate_batches() for _ in count())

    @torch.no_grad()
    def encode(self, windows: Windows) -> Tensor:
        cached, self._tuning_inputs = self._tuning_inputs, None
        inputs = cached[1] if cached and cached[0] is windows else self._read_inputs(windows)
        batches = inputs.frame_indices.split(_ENCODING_BATCH_SIZE)
        features = torch.cat(
            [self._encode_sequences(inputs.frame_features[batch]).cpu() for batch in batches]
        )
        if not self.window_encoder:
            return features
        outputs = [(self.window_encoder(curves).cpu(), latents) for curves, latents in inputs.window_batches]
        cnn_features, latents = map(torch.cat, zip(*outputs, strict=True))
        return torch.cat([features.lerp(cnn_features, _CNN_WEIGHT), latents], 1)

    def _read_inputs(self, windows: Windows) -> _Inputs:
        streams = list(compress(self.config["streams"], self.tuned_on)) or self.config["streams"]
        frames = Frames(windows, self.config, streams)
        (features,) = self._compute_frame_features(frames, [streams], float(self.dimmest))
        self._standardise_features(features)
        if (frames.brightness < float(self.dimmest)).any():
            emit_notice(
                "Some video is much darker than the training data. Only Wi-Fi is used for those frames, and "
                "without Wi-Fi the predictions are unreliable. To use such video, include some in training."
            )
        window_batches = self.window_encoder.read_batches(windows) if self.window_encoder else ()
        return _Inputs(features, torch.from_numpy(frames.indices_by_window), window_batches)

    @torch.no_grad()
    def _compute_frame_features(
        self, frames: Frames, stream_subsets: Sequence[Sequence[str]], min_brightness: float = 0.0
    ) -> Tensor:
        """Return pooled transformer outputs (subset, frame, feature), with NaN for absent streams."""
        features = torch.full((len(stream_subsets), frames.count, sum(self._stream_widths)), math.nan)
        stream_views = dict(zip(self._pooling_grids, features.split(self._stream_widths, 2), strict=True))
        for frame_indices, records, present_streams in frames.read_batches(self.front_end, min_brightness):
            pool_outputs = cache(partial(self._pool_outputs, records))
            for subset_index, subset in enumerate(stream_subsets):
                visible = tuple(stream for stream in subset if stream in present_streams)
                for stream in visible:
                    outputs = pool_outputs(visible if self.preset.joint else (stream,))
                    stream_views[stream][subset_index, frame_indices] = outputs[stream]
        return features

    def _pool_outputs(self, records: np.ndarray, streams: Sequence[str]) -> dict[str, Tensor]:
        """Run the transformer once on `streams`, and return each stream's pooled (frame, feature)."""
        outputs = self.encoder.encode(self.convert_records(records, streams))
        if self.preset.filters:
            return {stream: outputs[stream].mean(1).cpu() for stream in streams}
        features = {}
        for stream, output in outputs.items():
            grid = output.transpose(1, 2).unflatten(2, self.encoder.patches[stream].grid)
            means = adaptive_avg_pool2d(grid, self._pooling_grids[stream]).flatten(1)
            features[stream] = torch.cat([means, output.std(1)], 1).cpu()
        return features

    def _fit_scaling(self, features: Tensor, streams: Sequence[Stream]) -> None:
        """Fit `mean` and `scale` for new streams. Streams that the GRU was tuned on keep theirs."""
        is_new = torch.tensor([stream in streams for stream in self.config["streams"]]) & ~self.tuned_on.cpu()
        columns = is_new.repeat_interleave(torch.tensor(self._stream_widths))
        mean = features[:, columns].nanmean(0)
        self.mean[columns] = mean.to(self.device)
        self.scale[columns] = (features[:, columns] - mean).square().nanmean(0).sqrt().to(self.device) + 1e-3
        if self.preset.centre_weight:
            # Small inputs start the GRU in its nearly linear range, which reduces the need for labels.
            self.scale[columns] *= _GRU_INPUT_DIVISOR
        self.tuned_on.logical_or_(is_new.to(self.device))

    def _standardise_features(self, features: Tensor) -> None:
        """Standardise in place, and impute absent streams with the mean."""
        features.sub_(self.mean.cpu()).div_(self.scale.cpu()).nan_to_num_(0)

    def _encode_sequences(self, sequences: Tensor) -> Tensor:
        """Map (window, frame, feature) to (window, feature) by the paper's GRU and sigmoid layer."""
        _, final_state = self.gru(sequences.to(self.device))
        # The initialisation of the following layers assumes a mean of 0 and a scale of about 1.
        return 4 * self.output(final_state[0]).sigmoid() - 2


def _sample_class_centres(labels: np.ndarray, feature_count: int) -> Tensor:
    """Return a random hypercube vertex per label, seeded by its name so that later fine-tuning reuses it."""
    names, class_indices = np.unique(labels, return_inverse=True)
    rngs = (np.random.default_rng(zlib.crc32(normalize_name(name).encode())) for name in names)
    centres = np.stack([rng.choice([-_CENTRE_COORDINATE, _CENTRE_COORDINATE], feature_count) for rng in rngs])
    return torch.from_numpy(centres).float()[class_indices]


def _augment_features(features: Tensor, generator: torch.Generator) -> Tensor:
    """Apply random shrinkage and Gaussian noise, which imitate the features of unseen recordings."""
    noise = _FEATURE_NOISE_STD * torch.randn(features.shape, generator=generator)
    scale = 1 - _MAX_FEATURE_SHRINKAGE * torch.rand(len(features), 1, generator=generator)
    return features * scale.to(features.device) + noise.to(features.device)
