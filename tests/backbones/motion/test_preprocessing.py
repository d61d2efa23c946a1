import numpy as np
import pytest
import torch

import neurosym_har as nh
from neurosym_har.backbones.motion.preprocessing import configure_preprocessing, read_curves
from neurosym_har.recordings import Recording, Signal, Source
from neurosym_har.support.settings import Settings

RATE_HZ, BODY_HZ = 50, 3.5


def make_amplitude(row_count=300, subcarrier_count=12):
    """Return (time, subcarrier, 1) amplitude with a `BODY_HZ` oscillation and noise."""
    times_s, subcarriers = np.arange(row_count)[:, None, None] / RATE_HZ, np.arange(subcarrier_count)[:, None]
    noise = np.random.default_rng(0).normal(0, 0.05, (row_count, subcarrier_count, 1))
    return (10 + np.sin(2 * np.pi * BODY_HZ * times_s + subcarriers / 2) + noise).astype(np.float32)


def make_windows(*clips):
    return nh.make_windows([Recording({"csi": Source.of(Signal(clip, RATE_HZ))}) for clip in clips], 2.0, 0.4)


def compute_curves(windows, config):
    return torch.cat(list(read_curves(windows, config)))


def standardise(amplitude):
    return (amplitude - amplitude.mean(0)) / amplitude.std(0)


@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1), [0, 0, 1, 9, 3, 11, 12]])
def test_curves_of_overlapping_windows_equal_those_of_single_windows(order, monkeypatch):
    monkeypatch.setattr("neurosym_har.backbones.motion.preprocessing._MAX_BLOCK_ROWS", 128)
    padded_clip = make_amplitude(70)
    windows = make_windows(make_amplitude(), padded_clip, 1e20 * make_amplitude(140))[order]
    config = configure_preprocessing(windows, Settings())
    expected = torch.cat([compute_curves(windows[index], config) for index in range(len(windows))])
    torch.testing.assert_close(compute_curves(windows, config), expected, atol=1e-3, rtol=0)


def test_overlapping_windows_share_one_read(monkeypatch):
    windows, view, calls = make_windows(make_amplitude()), nh.Windows.view, []
    config = configure_preprocessing(windows, Settings())
    monkeypatch.setattr(nh.Windows, "view", lambda *arguments: calls.append(1) or view(*arguments))
    assert len(compute_curves(windows, config)) == 11 and len(calls) == 1


def test_z_scored_amplitude_keeps_its_doppler_band():
    windows = make_windows(standardise(make_amplitude()))
    config = configure_preprocessing(windows, Settings()) | {"curves": ["doppler"]}
    assert config["bands_hz"][compute_curves(windows, config).mean((0, 2)).argmax()] == BODY_HZ


@pytest.mark.parametrize("is_training_centred", [True, False])
def test_centring_that_differs_from_training_raises_input_error(is_training_centred):
    clips = [make_amplitude(), standardise(make_amplitude())]
    config = configure_preprocessing(make_windows(clips[is_training_centred]), Settings())
    with pytest.raises(nh.InputError, match="centred amplitude"):
        compute_curves(make_windows(clips[not is_training_centred]), config)


def test_few_negative_values_are_not_centred_amplitude():
    amplitude = make_amplitude()
    amplitude[::20] = -0.1
    assert configure_preprocessing(make_windows(amplitude), Settings())["offset"] == 0


@pytest.mark.parametrize("has_phase", [True, False])
def test_compact_config_has_waveform_curves_only_with_phase(has_phase):
    csi = make_amplitude().repeat(2, axis=2).astype(np.complex64 if has_phase else np.float32)
    config = configure_preprocessing(make_windows(csi), Settings(), is_compact=True)
    assert config["phase"] == has_phase == ("shape" in config["curves"])
    assert compute_curves(make_windows(csi), config).shape[1] == sum(config["curve_counts"])
