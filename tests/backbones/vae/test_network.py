import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from neurosym_har.backbones.vae.network import ConvolutionalVae, select_kernel_sizes


def make_network_and_inputs(row_count, subcarrier_count, antenna_count, start_rows):
    """Return a network with non-zero biases, amplitude, start rows, and those windows as images."""
    torch.manual_seed(0)
    network = ConvolutionalVae(row_count, subcarrier_count, antenna_count).double()
    amplitude = torch.rand(max(start_rows) + row_count, subcarrier_count, antenna_count, dtype=torch.float64)
    network.initialise_weights(amplitude)
    for parameter in network.parameters():
        parameter.data += 0.02 * torch.randn_like(parameter)
    images = torch.stack([amplitude[start : start + row_count] for start in start_rows]).permute(0, 3, 1, 2)
    return network, amplitude, torch.tensor(start_rows), images


def compute_flat_gradient(value, module):
    return torch.cat([part.flatten() for part in torch.autograd.grad(value, list(module.parameters()))])


def test_paper_input_size_gives_published_layer_shapes():
    network = ConvolutionalVae(450, 2048, 4)
    weights = [tuple(value.shape) for name, value in network.named_parameters() if name.endswith("weight")]
    assert weights == [
        *[(32, 4, 5, 8), (32, 32, 5, 8), (32, 32, 2, 4), (16, 9 * 8 * 32), (4, 16)],
        *[(9 * 8 * 32, 2), (32, 32, 2, 4), (32, 32, 5, 8), (32, 32, 5, 8), (32, 4, 1, 1)],
    ]


@given(st.integers(1, 10_000))
def test_kernel_sizes_give_small_grid_and_remainder(size):
    patch_count, remainder = divmod(size, math.prod(select_kernel_sizes(size, 8)))
    assert min(size, 4) <= patch_count <= 24
    assert remainder <= 0.06 * size


@given(
    st.integers(1, 470),
    st.integers(1, 70),
    st.integers(1, 3),
    st.lists(st.integers(0, 200), min_size=1, max_size=4),
)
def test_shared_convolutions_match_reference_outputs_and_gradients(
    row_count, subcarrier_count, antenna_count, start_rows
):
    network, amplitude, start_rows, images = make_network_and_inputs(
        row_count, subcarrier_count, antenna_count, start_rows
    )
    latents, expected = network.encode(amplitude, start_rows), network.encoder(images)
    torch.testing.assert_close(latents, expected)
    logits = network.decoder(expected[:, :2])
    covered = images[:, :, : logits.shape[2], : logits.shape[3]]
    expected_loss = functional.binary_cross_entropy_with_logits(logits, covered, reduction="sum")
    loss = network.compute_reconstruction_loss(latents[:, :2], amplitude, start_rows, pixel_count=None).sum()
    torch.testing.assert_close(loss, expected_loss)
    torch.testing.assert_close(
        compute_flat_gradient(loss, network), compute_flat_gradient(expected_loss, network)
    )


def test_latents_match_reference_at_paper_input_size():
    network, amplitude, start_rows, images = make_network_and_inputs(450, 2048, 1, [0, 1, 57])
    with torch.no_grad():
        latents = network.float().encode(amplitude.float(), start_rows)
        torch.testing.assert_close(latents, network.encoder(images.float()), atol=1e-5, rtol=0)
    assert latents.std(dim=0).min() > 1e-3


def test_sampled_reconstruction_loss_is_unbiased():
    network, amplitude, start_rows, _ = make_network_and_inputs(180, 64, 1, [0])
    # With a gradient in amplitude, the estimate depends on the sampled patches.
    amplitude *= torch.linspace(0, 1, 180)[:, None, None] * torch.linspace(0, 1, 64)[:, None]
    network.decoder[-1].bias.data += 3
    latents = torch.ones(1, 2, dtype=torch.float64)
    exact = network.compute_reconstruction_loss(latents, amplitude, start_rows, pixel_count=None)[0]
    estimates = network.compute_reconstruction_loss(
        latents.repeat(1000, 1), amplitude, start_rows.repeat(1000), pixel_count=100
    )
    assert estimates.std() > 0.005 * exact
    assert estimates.mean().item() == pytest.approx(exact.item(), abs=4 * estimates.std().item() / 1000**0.5)
    expected_gradient = compute_flat_gradient(exact, network.decoder)
    assert (
        compute_flat_gradient(estimates.mean(), network.decoder) - expected_gradient
    ).norm() < 0.02 * expected_gradient.norm()
