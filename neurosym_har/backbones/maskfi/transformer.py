"""The transformer of MaskFi. Its inputs are (frame, patch, response) or (frame, channel, height, width)."""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate

import torch
from torch import Tensor, nn
from torch.nn import functional

from neurosym_har.backbones.maskfi.presets import Preset

Shape = tuple[int, ...]
_MASKED_FRACTION = 0.4


class PatchwiseLinear(nn.Module):
    """A linear layer on (frame, patch, feature) with separate weights for each patch."""

    def __init__(self, patch_count: int, input_count: int, output_count: int) -> None:
        super().__init__()
        weight = torch.randn(patch_count, input_count, output_count)
        self.weight = nn.Parameter(weight * 0.2 / input_count**0.5)
        self.bias = nn.Parameter(torch.zeros(patch_count, output_count))

    def forward(self, inputs: Tensor) -> Tensor:
        return (inputs.transpose(0, 1) @ self.weight).transpose(0, 1) + self.bias


class TransformerBlock(nn.Module):
    """A pre-norm transformer block that can restrict its queries to a subset of the patches."""

    def __init__(self, width: int, head_count: int) -> None:
        super().__init__()
        self.heads = head_count
        self.norm = nn.LayerNorm(width)
        self.query = nn.Linear(width, width)
        # A key bias has no effect on attention, and Adam would amplify the rounding errors in its gradient.
        self.key_value = nn.Linear(width, 2 * width, bias=False)
        self.mix = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, state: Tensor, query_indices: Tensor | None = None) -> Tensor:
        """Transform (frame, patch, width). With `query_indices` (frame, query), return only those patches."""
        normed = self.norm(state)
        key, value = self.key_value(normed).unflatten(2, (2 * self.heads, -1)).transpose(1, 2).chunk(2, 1)
        if query_indices is not None:
            index = query_indices[..., None].expand(-1, -1, state.shape[2])
            state, normed = state.gather(1, index), normed.gather(1, index)
        query = self.query(normed).unflatten(2, (self.heads, -1)).transpose(1, 2)
        attended = functional.scaled_dot_product_attention(query, key, value)
        state = state + self.mix(attended.transpose(1, 2).flatten(2))
        return state + self.mlp(state)


class PatchEmbedding(nn.Module):
    """One stream's patch, position and mask embeddings, and its token prediction layer `logits`."""

    def __init__(self, stream: str, shape: Shape, preset: Preset) -> None:
        super().__init__()
        self.embedding: nn.Module
        if preset.filters:
            self.patch_shape, self.grid = None, (shape[0], 1)
            self.embedding = PatchwiseLinear(shape[0], shape[1], preset.width)
            token_count = shape[0] * preset.get_codebook_size(stream)
        else:
            self.patch_shape = preset.get_patch_shape(stream)
            self.grid = shape[1] // self.patch_shape[0], shape[2] // self.patch_shape[1]
            self.embedding = nn.Linear(shape[0] * math.prod(self.patch_shape), preset.width)
            token_count = preset.codebook
        self.patch_count = math.prod(self.grid)
        self.position = nn.Parameter(torch.randn(self.patch_count, preset.width) * 0.2)
        self.mask = nn.Parameter(torch.zeros(preset.width))
        self.logits = nn.Linear(preset.width, token_count)

    def embed_fully_masked(self, frame_count: int) -> Tensor:
        return (self.mask + self.position).expand(frame_count, -1, -1)

    def forward(self, inputs: Tensor, mask_indices: Tensor | None) -> Tensor:
        if self.patch_shape:
            tiles = inputs.unflatten(3, (-1, self.patch_shape[1])).unflatten(2, (-1, self.patch_shape[0]))
            inputs = tiles.permute(0, 2, 4, 1, 3, 5).flatten(3).flatten(1, 2)
        state = self.embedding(inputs)
        if mask_indices is not None:
            is_masked = torch.zeros_like(state[..., 0], dtype=torch.bool).scatter_(1, mask_indices, True)
            state = torch.where(is_masked[..., None], self.mask, state)
        return state + self.position


class Encoder(nn.Module):
    """The transformer over the patches of one frame, for any subset of the streams."""

    def __init__(self, shapes: Mapping[str, Shape], preset: Preset) -> None:
        super().__init__()
        self.cross_modal = preset.cross_modal
        self.patches = {stream: PatchEmbedding(stream, shape, preset) for stream, shape in shapes.items()}
        self.streams = nn.ModuleDict(self.patches)
        self.blocks = nn.ModuleList(TransformerBlock(preset.width, preset.heads) for _ in range(preset.depth))
        self.norm = nn.LayerNorm(preset.width)

    def sample_mask_indices(
        self,
        streams: Sequence[str],
        frame_count: int,
        generator: torch.Generator,
        hidden_streams: Sequence[str] = (),
    ) -> dict[str, Tensor]:
        """Sample each stream's patch indices (frame, index): 40% per frame, or all for `hidden_streams`."""
        mask_indices = {}
        for stream in streams:
            order = torch.rand(frame_count, self.patches[stream].patch_count, generator=generator).argsort(1)
            fraction = 1 if stream in hidden_streams else _MASKED_FRACTION
            mask_indices[stream] = order[:, : round(fraction * order.shape[1])].to(self.norm.weight.device)
        return mask_indices

    def encode(
        self, inputs: Mapping[str, Tensor], mask_indices: Mapping[str, Tensor] | None = None
    ) -> dict[str, Tensor]:
        """Return each stream's outputs (frame, patch, width); with `mask_indices`, at those patches only."""
        embeddings = {
            stream: self.patches[stream](values, mask_indices and mask_indices[stream])
            for stream, values in inputs.items()
        }
        if self.cross_modal:
            frame_count = len(next(iter(inputs.values())))
            embeddings = {
                stream: embeddings.get(stream, layer.embed_fully_masked(frame_count))
                for stream, layer in self.patches.items()
            }
        sizes = {stream: embedding.shape[1] for stream, embedding in embeddings.items()}
        state, query_indices = torch.cat(list(embeddings.values()), 1), None
        if mask_indices:
            offsets = dict(zip(sizes, accumulate(sizes.values(), initial=0), strict=False))
            query_indices = torch.cat([mask_indices[stream] + offsets[stream] for stream in mask_indices], 1)
            sizes = {stream: indices.shape[1] for stream, indices in mask_indices.items()}
        *inner_blocks, last_block = self.blocks
        for block in inner_blocks:
            state = block(state)
        outputs = self.norm(last_block(state, query_indices))
        return dict(zip(sizes, outputs.split(list(sizes.values()), 1), strict=True))

    def forward(
        self, inputs: Mapping[str, Tensor], mask_indices: Mapping[str, Tensor], tokens: Mapping[str, Tensor]
    ) -> Tensor:
        """Return the mean cross-entropy at the masked patches, with the targets `tokens` (frame, patch)."""
        total_loss = self.norm.weight.new_zeros(())
        for stream, output in self.encode(inputs, mask_indices).items():
            logits = self.patches[stream].logits(output).flatten(0, 1)
            targets = tokens[stream].gather(1, mask_indices[stream]).flatten()
            total_loss = total_loss + functional.cross_entropy(logits, targets, reduction="sum")
        return total_loss / sum(indices.numel() for indices in mask_indices.values())
