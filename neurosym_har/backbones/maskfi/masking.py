"""The self-supervised part of MaskFi: its tokenizers and transformer, pretrained by masked prediction."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from neurosym_har.backbones.base import Tunable
from neurosym_har.backbones.cache import compute_content_key
from neurosym_har.backbones.maskfi.frames import Frames, split_into_batches
from neurosym_har.backbones.maskfi.images import ImageFrontEnd
from neurosym_har.backbones.maskfi.motion import MotionFrontEnd
from neurosym_har.backbones.maskfi.presets import Preset
from neurosym_har.backbones.maskfi.tokenizers import DiscreteVae, KMeans
from neurosym_har.backbones.maskfi.transformer import Encoder
from neurosym_har.errors import emit_notice
from neurosym_har.optimisation import ProcessGroup, make_learning_rate_schedule, minimise_loss, select_device
from neurosym_har.support.cache import load_or_compute_array, make_cache_key
from neurosym_har.support.files import get_cache_directory
from neurosym_har.support.lazy import LazyArray
from neurosym_har.support.progress import track_progress
from neurosym_har.support.settings import Settings
from neurosym_har.windows.cutting import Windows

_MAX_SCALING_FRAME_COUNT = 256
# A codebook counts as collapsed if the perplexity of its token frequencies is lower.
_MIN_PERPLEXITY = 8
_TOKENIZER_BATCH_SIZE = 32
_FINAL_GUMBEL_TEMPERATURE = 0.25
_MAX_KMEANS_FRAME_COUNT = 2048
# More epochs would overfit a small data set.
_MAX_EPOCH_COUNT = 40


class MaskedModel(Tunable):
    """A front end that computes each stream's inputs, one tokenizer per stream, and a shared transformer."""

    streams = ("csi", "video", "keypoints")

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config)
        self.preset = preset = Preset(**config["sizes"])
        self.front_end = MotionFrontEnd(config, preset) if preset.filters else ImageFrontEnd(config, preset)
        self.tokenizer: dict[str, KMeans | DiscreteVae] = {
            stream: KMeans(shape[0], shape[1], preset.get_codebook_size(stream))
            if preset.filters
            else DiscreteVae(shape[0], preset.get_patch_shape(stream), preset)
            for stream, shape in self.front_end.shapes.items()
        }
        self.tokenizers = nn.ModuleDict(self.tokenizer)
        self.encoder = Encoder(self.front_end.shapes, preset)
        self.set_frozen()

    @property
    def device(self) -> torch.device:
        return self.encoder.norm.weight.device

    def set_frozen(self, is_frozen: bool = True) -> None:
        """Freeze the tokenizers and the transformer for fine-tuning, or unfreeze them for pretraining."""
        self.tokenizers.requires_grad_(not is_frozen)
        self.encoder.requires_grad_(not is_frozen)

    def prepare_training_frames(self, windows: Windows) -> Frames:
        """Return the frames of training windows, and fit the filter scaling of streams that have none yet."""
        frames = Frames(windows, self.config, self.config["streams"])
        if isinstance(self.front_end, MotionFrontEnd):
            for stream, is_scaled in zip(self.config["streams"], self.front_end.is_scaled, strict=True):
                if not is_scaled and stream in frames.present_streams:
                    curves = frames.read_sample(self.front_end, stream, _MAX_SCALING_FRAME_COUNT)
                    self.front_end.fit_scaling(stream, curves)
        return frames

    def convert_records(self, records: np.ndarray, streams: Sequence[str]) -> dict[str, Tensor]:
        """Convert the `streams` fields of frame records to float tensors of about unit scale."""
        inputs = {stream: torch.from_numpy(records[stream].copy()).to(self.device) for stream in streams}
        return {name: data if data.is_floating_point() else data / 64 - 1 for name, data in inputs.items()}


@dataclass(frozen=True)
class TokenScores:
    """The masked-token accuracy and the codebook usage of one stream.

    Attributes:
        accuracy: The fraction of masked tokens that are predicted correctly.
        commonest: The baseline accuracy of always predicting the most frequent of these tokens.
        tokens_used: The number of distinct tokens among the masked ones.
        perplexity: The exponential of the entropy of the token frequencies.
    """

    accuracy: float
    commonest: float
    tokens_used: int
    perplexity: float


def pretrain_masked_model(model: MaskedModel, windows: Windows, settings: Settings) -> None:
    """Train the tokenizers and then the transformer. Repeating an interrupted call resumes it."""
    preset, frames, seed = model.preset, model.prepare_training_frames(windows), settings.seed
    sampler = _BatchSampler(frames, settings.batch_size or preset.pretrain_batch, seed)
    min_epochs = min(math.ceil((preset.pretrain_steps or 0) / len(sampler)), _MAX_EPOCH_COUNT)
    step_count = (settings.epochs or max(preset.pretrain_epochs, min_epochs)) * len(sampler)
    weights = [tensor.cpu().numpy() for tensor in model.state_dict().values()]
    data_key = compute_content_key(windows, model.streams, model.config, *weights)
    run_key = make_cache_key(data_key, step_count, sampler.batch_size, settings.learning_rate, seed)
    # In this directory, cache pruning also removes abandoned checkpoints.
    directory, stages = get_cache_directory() / "computed", [*model.tokenizer, "encoder"]
    checkpoints = {stage: directory / f"{run_key}.{stage}.checkpoint" for stage in stages}
    processes = ProcessGroup.from_environment(select_device(settings))
    train = partial(minimise_loss, mixed_precision=True, processes=processes)

    def train_stage(
        stage: str, module: nn.Module, loss: Callable[[int], Tensor], steps: int, title: str
    ) -> None:
        schedule = make_learning_rate_schedule(settings, preset.pretrain_rate, steps)
        train(module, loss, steps, schedule, title, checkpoint=checkpoints[stage])

    def read_records() -> Iterator[np.ndarray]:
        return (block for _, block in track_progress(frames.read_blocks(model.front_end), "Preparing frames"))

    model.to(processes.device).set_frozen(False)
    records = load_or_compute_array("frames", data_key, (frames.count,), model.front_end.dtype, read_records)
    tokens: dict[str, Tensor] = {}
    for stream, is_present in frames.presence.items():
        tokenizer, frame_indices = model.tokenizer[stream], np.flatnonzero(is_present)
        # A tokenizer's loss is not a sum over frames, so every process computes it on the whole batch.
        if isinstance(tokenizer, KMeans):
            sample = np.random.default_rng(seed).permutation(frame_indices)[:_MAX_KMEANS_FRAME_COUNT]
            tokenizer.fit(model.convert_records(records[sample], [stream])[stream])
            processes.broadcast_weights(tokenizer)
        else:
            steps = min(preset.tokenizer_steps, step_count)
            loss = partial(_compute_tokenizer_loss, model, records, stream, frame_indices, steps, seed)
            train_stage(stream, tokenizer, loss, steps, f"Training the {stream} tokenizer")
        tokens[stream] = _tokenize_frames(model, records, stream, frame_indices)
        _warn_if_collapsed(stream, tokens[stream][frame_indices], preset.get_codebook_size(stream))
    loss = partial(_compute_masked_loss, model, records, tokens, sampler, processes)
    train_stage("encoder", model.encoder, loss, step_count, "Pretraining")
    if processes.rank == 0:
        for path in checkpoints.values():
            path.unlink(missing_ok=True)
    model.cpu().set_frozen()


@torch.no_grad()
def score_tokens(model: MaskedModel, windows: Windows, seed: int = 0) -> dict[str, TokenScores]:
    """Evaluate masked-token prediction, with 40% of each stream's patches masked as in pretraining.

    Args:
        model: A pretrained `MaskFi` backbone.
        windows: The evaluation windows.
        seed: The seed of the random masks.

    Returns:
        The scores of each of the model's streams that the windows have.

    Raises:
        InputError: A window has none of the model's streams, or its CSI does not match the model.
    """
    frames, generator = Frames(windows, model.config, model.config["streams"]), _make_generator(seed)
    targets: dict[str, list[Tensor]] = defaultdict(list)
    correct_counts: Counter[str] = Counter()
    for _, records, streams in frames.read_batches(model.front_end):
        inputs = model.convert_records(records, streams)
        mask_indices = model.encoder.sample_mask_indices(streams, len(records), generator)
        for stream, output in model.encoder.encode(inputs, mask_indices).items():
            tokens = model.tokenizer[stream].tokenize(inputs[stream]).gather(1, mask_indices[stream])
            predictions = model.encoder.patches[stream].logits(output).argmax(2)
            correct_counts[stream] += int((predictions == tokens).sum())
            targets[stream].append(tokens.flatten())
    scores = {}
    for stream, batches in targets.items():
        counts = torch.cat(batches).bincount().cpu().numpy()
        total, used_count = int(counts.sum()), int((counts > 0).sum())
        scores[stream] = TokenScores(
            correct_counts[stream] / total, int(counts.max()) / total, used_count, _compute_perplexity(counts)
        )
    return scores


class _BatchSampler:
    """A deterministic map from step index to batch. The frames of a batch have the same streams."""

    def __init__(self, frames: Frames, batch_size: int, seed: int) -> None:
        self.groups = list(frames.group_by_streams(np.arange(frames.count)))
        self.batch_size, self.seed, self.preset = batch_size, seed, frames.preset
        self._get_batches = lru_cache(1)(self._shuffle_batches)

    def __len__(self) -> int:
        """Return the number of steps per epoch."""
        return sum(math.ceil(len(frame_indices) / self.batch_size) for frame_indices, _ in self.groups)

    def __getitem__(self, step: int) -> tuple[np.ndarray, list[str], list[str]]:
        """Return the frame indices, the visible streams and the target streams of a step."""
        frame_indices, streams = self._get_batches(step // len(self))[step % len(self)]
        rng = np.random.default_rng([self.seed, 1, step])
        visible = [streams[rng.integers(len(streams))]] if rng.random() < self.preset.alone_share else streams
        return frame_indices, visible, streams if self.preset.cross_modal else visible

    def _shuffle_batches(self, epoch: int) -> list[tuple[np.ndarray, list[str]]]:
        rng = np.random.default_rng([self.seed, 2, epoch])
        batches = [
            (batch, streams)
            for frame_indices, streams in self.groups
            for batch in split_into_batches(rng.permutation(frame_indices), self.batch_size)
        ]
        return [batches[index] for index in rng.permutation(len(batches))]


def _make_generator(*entropy: int, device: torch.device | None = None) -> torch.Generator:
    return torch.Generator(device or "cpu").manual_seed(int(np.random.default_rng(entropy).integers(2**32)))


def _compute_tokenizer_loss(
    model: MaskedModel,
    records: LazyArray,
    stream: str,
    frame_indices: np.ndarray,
    step_count: int,
    seed: int,
    step: int,
) -> Tensor:
    batch_indices = np.random.default_rng([seed, 3, step]).choice(frame_indices, _TOKENIZER_BATCH_SIZE)
    temperature = _FINAL_GUMBEL_TEMPERATURE ** (step / step_count)
    batch = model.convert_records(records[batch_indices], [stream])[stream]
    return model.tokenizer[stream](batch, temperature, _make_generator(seed, 4, step, device=model.device))


@torch.no_grad()
def _tokenize_frames(
    model: MaskedModel, records: LazyArray, stream: str, frame_indices: np.ndarray
) -> Tensor:
    """Precompute the tokens (frame, patch), so that training steps need not run the tokenizer."""
    batches = [
        model.tokenizer[stream]
        .tokenize(model.convert_records(records[batch], [stream])[stream])
        .short()
        .cpu()
        for batch in split_into_batches(frame_indices, _TOKENIZER_BATCH_SIZE)
    ]
    tokens = torch.zeros(records.shape[0], batches[0].shape[1], dtype=torch.int16)
    tokens[frame_indices] = torch.cat(batches)
    return tokens


def _compute_masked_loss(
    model: MaskedModel,
    records: LazyArray,
    tokens: Mapping[str, Tensor],
    sampler: _BatchSampler,
    processes: ProcessGroup,
    step: int,
) -> Tensor:
    frame_indices, visible_streams, streams = sampler[step]
    hidden_streams = [stream for stream in streams if stream not in visible_streams]
    # Masks are sampled for the whole batch, so that they do not depend on the number of processes.
    generator = _make_generator(sampler.seed, 5, step)
    mask_indices = model.encoder.sample_mask_indices(streams, len(frame_indices), generator, hidden_streams)
    shard = np.arange(processes.rank, len(frame_indices), processes.world_size)
    weight = len(shard) * processes.world_size / len(frame_indices)
    # A process with an empty shard must still take part in the all-reduce. Its weight is 0.
    shard = shard if len(shard) else np.zeros(1, dtype=np.int64)
    return weight * model.encoder(
        model.convert_records(records[frame_indices[shard]], visible_streams),
        {stream: mask_indices[stream][shard] for stream in streams},
        {
            stream: tokens[stream][frame_indices[shard]].to(processes.device, torch.int64)
            for stream in streams
        },
    )


def _compute_perplexity(counts: np.ndarray) -> float:
    frequencies = counts[counts > 0] / counts.sum()
    return float(np.exp(-frequencies @ np.log(frequencies)))


def _warn_if_collapsed(stream: str, tokens: Tensor, codebook_size: int) -> None:
    counts = (tokens.flatten() % codebook_size).bincount().numpy()
    if (perplexity := _compute_perplexity(counts)) < _MIN_PERPLEXITY:
        emit_notice(
            f"The {stream} codebook has collapsed: {(counts > 0).sum()} of {codebook_size} tokens are used, "
            f"with a perplexity of {perplexity:.1f}, so masked prediction is ineffective. Check that the "
            f"{stream} data is not blank or constant, or pretrain for more epochs."
        )
