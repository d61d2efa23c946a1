from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

import neurosym_har as nh
from neurosym_har.backbones import cache
from neurosym_har.backbones.vae import PaperVae, amplitude
from neurosym_har.errors import InputError, Notice
from neurosym_har.recordings import Recording, Signal, Source
from neurosym_har.simulation import Radio, simulate

pretrain_paper_vae = partial(nh.pretrain, backbone="vae", preset="paper")


def cut_windows(values, rate_hz=30.0, length_s=3.0, stride_s=None):
    return nh.make_windows([Recording({"csi": Source.of(Signal(values, rate_hz))})], length_s, stride_s)


@pytest.fixture(scope="module")
def windows():
    return nh.make_windows(simulate(1, 6, radio=Radio(30, 16, 4)), 3.0)


@pytest.fixture(scope="module")
def vae(windows):
    return pretrain_paper_vae(windows, epochs=1)


@pytest.fixture(scope="module")
def csi(windows):
    return windows.recordings[0].signal("csi").values


@pytest.mark.parametrize(
    ("options", "expected_antennas", "feature_count"),
    [
        *(({"antenna": antenna + 1}, [antenna], 4) for antenna in range(4)),
        ({"fusion": "early"}, [0, 1, 2, 3], 4),
        ({"fusion": "delayed"}, [0, 1, 2, 3], 16),
    ],
)
def test_latents_depend_only_on_selected_antennas(windows, csi, options, expected_antennas, feature_count):
    backbone = nh.train(
        "deepprobhar", windows, "vae", preset="paper", pretrain_epochs=1, epochs=1, **options
    ).backbone
    latents = backbone.encode(cut_windows(csi))
    assert latents.shape == (7, feature_count)
    ablated_latents = [backbone.encode(cut_windows(csi * (np.arange(4) != antenna))) for antenna in range(4)]
    assert [
        antenna for antenna in range(4) if not torch.allclose(ablated_latents[antenna], latents, atol=1e-5)
    ] == expected_antennas


@pytest.mark.parametrize("stride_s", [1 / 30, 0.5, 3.0])
def test_blockwise_encoding_matches_reference_encoder(windows, vae, stride_s, monkeypatch):
    monkeypatch.setattr(amplitude, "_MAX_BLOCK_ELEMENTS", 4000)
    monkeypatch.setattr(amplitude, "_MAX_READ_ELEMENTS", 1000)
    all_windows = nh.make_windows(windows.recordings, 3.0, stride_s)
    sample = all_windows[np.random.default_rng(0).integers(len(all_windows), size=30)]
    views = np.abs([sample.view(index, "csi") for index in range(len(sample))])
    images = torch.from_numpy(views / vae.config["peak"]).permute(0, 3, 1, 2)
    expected = [network.encoder(images[:, [antenna]]) for antenna, network in enumerate(vae.networks)]
    torch.testing.assert_close(vae.encode(sample), torch.cat(expected, dim=1), atol=1e-5, rtol=0)


def test_shuffle_is_permutation_of_windows(windows, vae):
    order = amplitude.AmplitudeLoader(windows, vae.config).shuffle_windows(10, np.random.default_rng(0))
    assert sorted(order) == list(range(len(windows))) != list(order)


def test_pretraining_ignores_packets_outside_training_windows(csi):
    changed = np.concatenate([csi[:120], 100 * csi[120:]])
    original, modified = (pretrain_paper_vae(cut_windows(values)[:3], epochs=1) for values in (csi, changed))
    assert original.config == modified.config
    torch.testing.assert_close(original.state_dict(), modified.state_dict(), atol=0, rtol=0)


def test_higher_rate_capture_is_subsampled(vae, csi):
    fast = cut_windows(np.repeat(csi, 4, axis=0), rate_hz=120.0)
    torch.testing.assert_close(vae.encode(fast), vae.encode(cut_windows(csi)))


def test_incompatible_windows_raise_input_error(vae, csi):
    for invalid_windows, message in [
        (cut_windows(csi[:, :8]), "has 8 subcarriers and 4 antennas"),
        (cut_windows(csi[:, :, :3]), "has 16 subcarriers and 3 antennas"),
        (cut_windows(csi, rate_hz=15.0), "has 15 packets per second"),
        (cut_windows(csi, length_s=2.0), "takes windows of 3 s"),
        (cut_windows(csi * np.nan), "not finite"),
        (replace(cut_windows(csi), start_s=np.arange(7.0)), "outside"),
    ]:
        with pytest.raises(InputError, match=message):
            vae.encode(invalid_windows)


def test_all_zero_csi_raises_input_error(csi):
    with pytest.raises(InputError, match="all zeros"):
        pretrain_paper_vae(cut_windows(0 * csi))


def test_only_uninformative_antenna_collapses():
    rng = np.random.default_rng(0)
    values = rng.uniform(0.45, 0.55, (1800, 8, 2)).astype(np.float32)
    values[900:, :4, 0] *= 0.2
    windows = cut_windows(values, stride_s=1.0)
    with pytest.warns(Notice, match="collapsed on antenna 2:"):
        vae = pretrain_paper_vae(windows, epochs=25)
    with pytest.warns(Notice, match="collapsed on antenna 2:"):
        means = vae.encode(windows)[:, :2]
    early, late = means[:25], means[-25:]
    assert ((early.mean(0) - late.mean(0)).abs() / (early.std(0) + late.std(0))).max() > 5


def test_latents_are_cached_by_content_and_weights(windows, vae, csi, monkeypatch, tmp_path):
    def save_and_cut(name, values):
        np.save(tmp_path / name, values)
        return nh.make_windows(
            nh.read_recordings(tmp_path / name, rate_hz=30, format="time,subcarrier,antenna"), 3.0
        )

    monkeypatch.setattr(cache, "_CACHED_WINDOW_COUNTS", range(100))
    latents = cache.encode_with_cache(vae, save_and_cut("a.npy", csi))
    assert not torch.equal(
        cache.encode_with_cache(pretrain_paper_vae(windows, epochs=1, seed=1), save_and_cut("a.npy", csi)),
        latents,
    )
    assert not torch.equal(cache.encode_with_cache(vae, save_and_cut("a.npy", csi[::-1])), latents)
    monkeypatch.delattr(PaperVae, "_encode_without_notice")
    assert torch.equal(cache.encode_with_cache(vae, save_and_cut("moved.npy", csi)), latents)
