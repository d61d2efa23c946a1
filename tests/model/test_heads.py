import pytest
import torch
from torch import nn

import neurosym_har as nh
from neurosym_har.model.heads import Heads


def test_default_networks_have_the_papers_parameter_counts():
    assert Heads(4, [2] * 6).parameter_counts() == [130] * 6
    assert sum(parameter.numel() for parameter in Heads(16, [2] * 6).parameters()) == 6 * 226


def test_batched_networks_equal_separate_networks():
    heads, features = Heads(5, [2, 4, 3]), torch.randn(7, 5)
    for index, log_probs in enumerate(heads(features).split(heads.output_sizes, dim=1)):
        activations = features
        for layer_index, (weight, bias) in enumerate(heads.get_layers()):
            inputs = activations.relu() if layer_index else activations
            activations = inputs @ weight[index].T + bias[index, :, 0]
        torch.testing.assert_close(log_probs, activations[:, : heads.output_sizes[index]].log_softmax(1))


def test_features_are_clamped_to_the_training_range(latent_model):
    maximum = latent_model.state.replay_buffer.features.amax(0)[None]
    torch.testing.assert_close(latent_model.heads(maximum + 100), latent_model.heads(maximum))


@pytest.fixture(scope="module", params=[nn.Identity(), nn.Softmax(1)], ids=["logits", "probabilities"])
def custom_network_model(request, latents, tmp_path_factory):
    """A model with a custom concept network, its file, and an untrained network of the same kind."""
    trained, untrained = ({"travels_fast": nn.Sequential(nn.LazyLinear(2), request.param)} for _ in range(2))
    model = nh.train("presence", latents, networks=trained, epochs=120)
    model.save(path := tmp_path_factory.mktemp("custom_network") / "model.nhar")
    return model, path, untrained


def test_custom_network_is_trained(custom_network_model, latents):
    model, _, _ = custom_network_model
    assert model.heads.parameter_counts()[3] == 18
    assert model.predict_clips(latents).probability.min() > 0.9


def test_custom_network_save_load_round_trip(custom_network_model, latents):
    model, path, networks = custom_network_model
    assert nh.load_model(path, networks=networks).predict(latents).equals(model.predict(latents))


def test_loading_without_the_custom_network_names_it(custom_network_model):
    with pytest.raises(nh.InputError, match='"speed_net": Sequential'):
        nh.load_model(custom_network_model[1])
