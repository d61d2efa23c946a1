from dataclasses import replace

import pytest
import torch

import neurosym_har as nh
from neurosym_har.backbones.maskfi import MaskFi
from neurosym_har.backbones.maskfi.window_encoder import WindowEncoder
from neurosym_har.backbones.motion.curves import CURVE_LENGTH
from tests.backbones.maskfi.helpers import make_untrained_backbone, select_stream


@pytest.fixture(scope="module")
def windows(paired_windows):
    return select_stream("csi", paired_windows)


@pytest.fixture(scope="module")
def pretrained(windows):
    return nh.pretrain(windows, "maskfi", epochs=1)


@pytest.fixture(scope="module")
def model(windows, pretrained):
    return nh.train(None, windows, pretrained, epochs=40)


def test_features_end_with_scaled_latents_of_default_backbone(windows, model):
    expected = nh.pretrain(windows, "motion").encode(windows)
    latents = model.backbone.encode(windows)[:, model.backbone.preset.gru_width :]
    torch.testing.assert_close(latents / latents.norm(), expected / expected.norm(), atol=1e-4, rtol=0)


def test_tuned_cnn_separates_activities(windows, model):
    encoder = model.backbone.window_encoder
    features = torch.cat([encoder(curves) for curves, _ in encoder.read_batches(windows)])
    distances = torch.cdist(features, features)
    is_same_activity = torch.from_numpy(windows.labels[:, None] == windows.labels)
    assert distances[~is_same_activity].mean() > 3 * distances[is_same_activity].mean()


def test_encode_after_tuning_reuses_inputs_without_changing_features(windows, pretrained, monkeypatch):
    backbone = MaskFi(pretrained.config).eval()
    backbone.load_state_dict(pretrained.state_dict())
    backbone.epochs(windows, 8, torch.Generator())
    with monkeypatch.context() as patch:
        patch.delattr(WindowEncoder, "read_batches")
        reused = backbone.encode(windows)
    assert torch.equal(reused, backbone.encode(replace(windows)))


def test_features_survive_save_and_load(windows, model, tmp_path):
    model.save(tmp_path / "model")
    loaded = nh.load_model(tmp_path / "model")
    assert torch.equal(loaded.backbone.encode(windows), model.backbone.encode(windows))


def test_augmentation_drops_whole_curve_groups(pretrained):
    encoder = pretrained.window_encoder
    curve_counts = encoder.motion.config["curve_counts"]
    curves = torch.ones(200, sum(curve_counts), CURVE_LENGTH)
    groups = encoder.augment_curves(curves, torch.Generator().manual_seed(0)).split(curve_counts, 1)
    zero_fractions = torch.stack([(group == 0).float().mean((1, 2)) for group in groups])
    assert zero_fractions.unique().tolist() == [0, 1]
    assert zero_fractions.mean() == pytest.approx(0.2, abs=0.04)


def test_backbone_with_camera_has_no_window_encoder(paired_windows):
    backbone = make_untrained_backbone(paired_windows)
    assert backbone.window_encoder is None
    assert backbone.feature_count == backbone.preset.gru_width
