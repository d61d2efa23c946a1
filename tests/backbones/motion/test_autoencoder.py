import copy

import pytest
import torch

from neurosym_har.backbones.motion.autoencoder import LinearVae


def test_closed_form_fit_maximises_elbo():
    torch.manual_seed(0)
    inputs = torch.randn(400, 3) @ torch.randn(3, 12) + 0.3 * torch.randn(400, 12)
    inputs -= inputs.mean(0)
    vae = LinearVae(12, 3)
    vae.fit(inputs)

    def compute_loss(vae):
        torch.manual_seed(1)
        return vae.compute_loss(inputs.repeat(50, 1))

    # At its optimum the bound is tight: it is the likelihood under probabilistic PCA.
    axes = vae.decode(torch.eye(3))
    covariance = axes.T * vae.log_prior.exp() @ axes + vae.log_noise.exp() * torch.eye(12)
    likelihood = torch.distributions.MultivariateNormal(torch.zeros(12), covariance).log_prob(inputs).mean()
    assert compute_loss(vae).item() == pytest.approx(-likelihood.item(), abs=0.05)
    for name, _ in vae.named_parameters():
        perturbed = copy.deepcopy(vae)
        perturbed.get_parameter(name).data += 0.3
        assert compute_loss(perturbed) > compute_loss(vae), name
