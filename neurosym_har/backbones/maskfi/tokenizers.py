"""Tokenizers, which map each patch of a frame to a discrete token."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from neurosym_har.backbones.maskfi.presets import Preset

_USAGE_LOSS_WEIGHT, _BIAS_UPDATE_RATE = 0.05, 3.0
_LLOYD_ITERATION_COUNT = 8


class KMeans(nn.Module):
    """Vector quantisation of motion patches. Each patch is another curve group, with a separate codebook.

    With a few thousand frames, its tokens are more informative about the movement than a discrete VAE's.
    """

    def __init__(self, patch_count: int, response_count: int, codebook_size: int) -> None:
        super().__init__()
        self.centroids = nn.Buffer(torch.zeros(patch_count, codebook_size, response_count))

    def tokenize(self, patches: Tensor) -> Tensor:
        """Return the nearest centroids (frame, patch), offset so that each patch has distinct tokens."""
        patch_count, codebook_size, _ = self.centroids.shape
        offsets = codebook_size * torch.arange(patch_count, device=patches.device)
        return self._find_nearest_centroids(patches).T + offsets

    def fit(self, patches: Tensor) -> None:
        """Run Lloyd's algorithm on shuffled (frame, patch, response), starting from the first frames."""
        codebook_size, points = self.centroids.shape[1], patches.transpose(0, 1)
        self.centroids.copy_(points[:, torch.arange(codebook_size) % len(patches)])
        for _ in range(_LLOYD_ITERATION_COUNT):
            assignments = functional.one_hot(self._find_nearest_centroids(patches), codebook_size).float().mT
            sizes = assignments.sum(2, keepdim=True)
            self.centroids.copy_(torch.where(sizes > 0, assignments @ points / sizes, self.centroids))

    def _find_nearest_centroids(self, patches: Tensor) -> Tensor:
        return torch.cdist(patches.transpose(0, 1), self.centroids).argmin(2)


class DiscreteVae(nn.Module):
    """The paper's image tokenizer, with two convolutions each in the encoder and the decoder."""

    def __init__(self, channel_count: int, patch_shape: tuple[int, int], preset: Preset) -> None:
        super().__init__()
        width = preset.tokenizer_width
        self.encoder = nn.Sequential(
            nn.Conv2d(channel_count, width, patch_shape, patch_shape),
            nn.GELU(),
            nn.Conv2d(width, preset.codebook, 1),
        )
        self.decoder = nn.Sequential(
            nn.Conv2d(preset.codebook, width, 1),
            nn.GELU(),
            nn.ConvTranspose2d(width, channel_count, patch_shape, patch_shape),
        )
        # Nearly identical initial code vectors would give the encoder no gradient to separate the tokens.
        nn.init.normal_(self.decoder.get_parameter("0.weight"), std=0.3)

    def tokenize(self, images: Tensor) -> Tensor:
        """Return the most probable tokens (frame, patch), with the patches in row-major order."""
        # In the channels-last format, the logits of a patch are contiguous in memory.
        hidden = self.encoder[:-1](images).contiguous(memory_format=torch.channels_last)
        return self.encoder[-1](hidden).permute(0, 2, 3, 1).argmax(3).flatten(1)

    def forward(self, images: Tensor, temperature: float, generator: torch.Generator) -> Tensor:
        """Return the normalised reconstruction error of a Gumbel-softmax sample, plus a usage loss."""
        logits = self.encoder(images).float()
        self._balance_biases(logits.argmax(1).flatten())
        uniform = torch.rand(logits.shape, generator=generator, device=logits.device).clamp_(min=1e-20)
        sample = ((logits - (-uniform.log()).log()) / temperature).softmax(1)
        error = functional.mse_loss(self.decoder(sample).float(), images) / (images.var() + 1e-6)
        # The KL divergence from the uniform prior is that of the mean posterior. A divergence per patch
        # would push every posterior towards uniform, and make its argmax uninformative.
        usage = logits.softmax(1).mean((0, 2, 3))
        return error + _USAGE_LOSS_WEIGHT * (usage * (usage * len(usage) + 1e-9).log()).sum()

    @torch.no_grad()
    def _balance_biases(self, tokens: Tensor) -> None:
        """Lower each token's bias by its excess frequency. Otherwise a few tokens get all the gradient."""
        bias = self.encoder.get_parameter("2.bias")
        bias.sub_(_BIAS_UPDATE_RATE * (tokens.bincount(minlength=len(bias)) / len(tokens) - 1 / len(bias)))
