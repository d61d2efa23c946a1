"""Any torch module as the backbone."""

import pytest
import torch
from torch import nn

import neurosym_har as nh
from tests.backbones.contract import assert_interfaces_agree, assert_unreadable_signals_are_unknown
from tests.backbones.custom_modules import ComplexEncoder, Encoder, LegacyEncoder, WideEncoder

pytestmark = pytest.mark.usefixtures("short_training")


@pytest.fixture(scope="module", params=[True, False], ids=["tuned", "frozen"])
def module(request):
    torch.manual_seed(0)
    return Encoder().requires_grad_(request.param)


@pytest.fixture(scope="module")
def model(module, simulated_manifests):
    return nh.train("deepprobhar", simulated_manifests[0], backbone=module, epochs=60)


@pytest.fixture
def path(model, tmp_path):
    model.save(tmp_path / "model.nhar")
    return tmp_path / "model.nhar"


def test_module_is_tuned_only_if_it_requires_gradients(module, model):
    is_tuned = module.filters.weight.requires_grad
    assert model.backbone.module.filters.weight.equal(module.filters.weight) != is_tuned
    assert model.backbone.uses_labels == is_tuned


def test_model_fits_its_training_data(model, simulated_manifests):
    assert nh.score(model, simulated_manifests[0]).accuracy > 0.8


def test_save_load_round_trip(model, path, simulated_manifests):
    assert_interfaces_agree(model, nh.load_model(path, backbone=Encoder()), simulated_manifests[1])


def test_unreadable_signals_are_unknown(path, simulated_manifests):
    assert_unreadable_signals_are_unknown(nh.load_model(path, backbone=Encoder()), simulated_manifests[1])


@pytest.mark.parametrize(
    ("backbone", "message"), [(None, r"backbone=Encoder\("), (Encoder(4), "same layers")]
)
def test_loading_with_a_missing_or_different_module_raises_input_error(path, backbone, message):
    with pytest.raises(nh.InputError, match=message):
        nh.load_model(path, backbone=backbone)


def test_wrong_output_shape_raises_input_error(simulated_clips):
    with pytest.raises(nh.InputError, match=r"must return \(batch, feature\)"):
        nh.train("deepprobhar", simulated_clips, backbone=nn.Identity())


def test_tuned_features_are_standardised_without_dropout(simulated_clips):
    torch.manual_seed(0)
    model = nh.train("deepprobhar", simulated_clips, nn.Sequential(Encoder(), nn.Dropout(0.5)), epochs=2)
    deviation, mean = torch.std_mean(model.state.replay_buffer.features, 0)
    assert mean.abs().max() < 0.01 and 0.8 < deviation.median() < 1.01


def test_complex_weights_are_tuned(simulated_clips):
    assert nh.train(None, simulated_clips, ComplexEncoder(), epochs=1).backbone.module.weight.imag.any()


@pytest.mark.parametrize(
    "make_module", [LegacyEncoder, lambda: Encoder().double()], ids=["legacy", "float64"]
)
def test_unusual_module_can_be_retrained_saved_and_loaded(simulated_clips, tmp_path, make_module):
    base_model = nh.train(None, simulated_clips, make_module(), epochs=1)
    model = nh.train(None, simulated_clips, start=base_model, epochs=1)
    model.save(tmp_path / "model.nhar")
    loaded_model = nh.load_model(tmp_path / "model.nhar", backbone=make_module())
    assert loaded_model.predict(simulated_clips).equals(model.predict(simulated_clips))


def test_wide_output_is_reduced_to_2048_informative_features(simulated_clips):
    torch.manual_seed(0)
    model = nh.train(None, simulated_clips, WideEncoder().requires_grad_(False), epochs=60)
    assert model.backbone.feature_count == 2048 and nh.score(model, simulated_clips).accuracy > 0.8
