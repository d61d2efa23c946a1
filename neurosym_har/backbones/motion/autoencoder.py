"""A linear variational auto-encoder (VAE) with a closed-form optimum."""

import math

import torch
from torch import Tensor, nn


class LinearVae(nn.Module):
    """A VAE with a Gaussian encoder, decoder and prior, for centred inputs.

    The evidence lower bound (ELBO) is maximal at probabilistic PCA (Tipping and Bishop 1999; Lucas et al.
    2019). Encoder and decoder weights are tied, and the prior's variances are learned, so that each latent
    keeps the scale of its principal component.
    """

    def __init__(self, input_count: int, latent_count: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(input_count, latent_count))
        self.bias = nn.Parameter(torch.zeros(latent_count))
        self.log_variance = nn.Parameter(torch.zeros(latent_count))
        self.log_gain = nn.Parameter(torch.zeros(latent_count))
        self.log_prior = nn.Parameter(torch.zeros(latent_count))
        self.log_noise = nn.Parameter(torch.zeros(()))

    def forward(self, inputs: Tensor) -> Tensor:
        """Map inputs (example, input) to posterior means (example, latent)."""
        return torch.addmm(self.bias, inputs, self.weight)

    def decode(self, latents: Tensor) -> Tensor:
        return (latents * self.log_gain.exp()) @ self.weight.T

    def compute_loss(self, inputs: Tensor) -> Tensor:
        """Estimate the mean negative ELBO with one latent sample per example."""
        mean = self(inputs)
        latents = mean + (self.log_variance / 2).exp() * torch.randn_like(mean)
        squared_error = (self.decode(latents) - inputs).square() / self.log_noise.exp()
        reconstruction_loss = (squared_error + self.log_noise + math.log(2 * math.pi)).sum(1) / 2
        moment_ratio = (mean.square() + self.log_variance.exp()) / self.log_prior.exp()
        kl_divergence = (moment_ratio + self.log_prior - self.log_variance - 1).sum(1) / 2
        return (reconstruction_loss + kl_divergence).mean()

    @torch.no_grad()
    def fit(self, inputs: Tensor, block_count: int = 1) -> None:
        """Set the weights to probabilistic PCA, with separate axes for `block_count` equal column blocks."""
        component_count = len(self.bias) // block_count
        blocks = [_compute_pca(block, component_count) for block in inputs.chunk(block_count, 1)]
        variances = torch.cat([variances for variances, _ in blocks])
        # `residual`, `noise` and `prior` are variances.
        residual = inputs.norm(dim=1).square().mean() - variances.sum()
        noise = (residual / max(1, inputs.shape[1] - len(variances))).clamp(min=1e-4 / inputs.shape[1])
        prior = (variances - noise).clamp(min=1e-3 * noise)
        shrinkage = prior / (prior + noise)
        self.weight.copy_(torch.block_diag(*(axes for _, axes in blocks)) * shrinkage)
        self.log_gain.copy_(-shrinkage.log())
        self.log_variance.copy_((shrinkage * noise).log())
        self.log_prior.copy_(prior.log())
        self.log_noise.copy_(noise.log())


def _compute_pca(inputs: Tensor, component_count: int) -> tuple[Tensor, Tensor]:
    """Return the largest variances and their axes (input, component), from the Gram matrix of `inputs`."""
    eigenvalues, eigenvectors = torch.linalg.eigh(inputs @ inputs.T)
    eigenvalues, eigenvectors = eigenvalues.flip(0)[:component_count], eigenvectors.flip(1)
    is_nonzero = eigenvalues > 1e-5 * eigenvalues[0].clamp(min=1e-6)
    axes = inputs.T @ (eigenvectors[:, :component_count] * torch.where(is_nonzero, eigenvalues.rsqrt(), 0))
    return eigenvalues * is_nonzero / len(inputs), axes
