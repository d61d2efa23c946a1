import numpy as np
import pytest
import torch

from neurosym_har.backbones.motion.curves import (
    compute_motion_curves,
    extract_dynamic_component,
    has_stable_phase,
)

RATE_HZ, PACKET_COUNT, BANDS_HZ = 50.0, 150, (1.0, 3.5, 11.0)


def make_csi(shift_hz, seed=0):
    """Return CSI (1, antenna, subcarrier, packet) with a static path and a weaker Doppler-shifted path."""
    rng = np.random.default_rng(seed)
    static, path = np.exp(2j * np.pi * rng.random((2, 1, 3, 1, 1)) + 0.05j * np.arange(12)[:, None])
    rotation = np.exp(2j * np.pi * shift_hz * np.arange(PACKET_COUNT) / RATE_HZ)
    return torch.from_numpy(static + 0.1 * path * rotation).cfloat()


def compute_curves(csi):
    return compute_motion_curves(extract_dynamic_component(csi), RATE_HZ, BANDS_HZ)


@pytest.mark.parametrize("has_phase", [True, False])
def test_dynamic_component_is_invariant_to_gain_and_phase_offset(has_phase):
    rng = np.random.default_rng(1)
    gain = np.where(np.arange(PACKET_COUNT) < 70, 1, 2.5) * np.exp(2j * np.pi * rng.random(PACKET_COUNT))
    clean, distorted = make_csi(3.5), make_csi(3.5) * torch.from_numpy(gain).cfloat()
    if not has_phase:
        clean, distorted = clean.abs(), distorted.abs()
    assert extract_dynamic_component(clean).abs().mean() > 0.02
    torch.testing.assert_close(
        extract_dynamic_component(distorted), extract_dynamic_component(clean), atol=2e-3, rtol=0
    )


def test_static_channel_has_zero_dynamic_component():
    assert extract_dynamic_component(make_csi(0) * torch.linspace(1, 2, PACKET_COUNT)).abs().max() < 1e-5


@pytest.mark.parametrize("band", range(len(BANDS_HZ)))
@pytest.mark.parametrize("sign", [1, -1])
def test_doppler_shift_peaks_in_matching_signed_band(band, sign):
    curves = compute_curves(make_csi(sign * BANDS_HZ[band]))
    assert curves["doppler"][0].mean(1).argmax() == band + len(BANDS_HZ) * (sign < 0)
    assert sign * curves["direction"][0, band].mean() > 0.5


def test_constant_pilot_subcarrier_is_ignored():
    null_pilot, large_pilot = make_csi(3.5).abs(), make_csi(3.5).abs()
    null_pilot[:, :, 4], large_pilot[:, :, 4] = 0, 1e4
    torch.testing.assert_close(extract_dynamic_component(large_pilot), extract_dynamic_component(null_pilot))


def test_inter_antenna_phase_jumps_are_detected():
    stable, jumping = make_csi(3.5), make_csi(3.5)
    jumping[:, 1] *= torch.from_numpy(1j ** np.random.default_rng(0).integers(4, size=PACKET_COUNT)).cfloat()
    assert has_stable_phase(stable) and not has_stable_phase(jumping)


def test_displacement_separates_one_way_from_returning_movement():
    ramp = np.linspace(0, 1, PACKET_COUNT)
    for path, is_displaced in (ramp, True), (np.sin(np.pi * ramp), False):
        csi = (
            make_csi(0)
            + 0.1 * torch.from_numpy(np.exp(2j * path)).cfloat() * torch.tensor([1, -1, 0])[:, None, None]
        )
        from_start = compute_curves(csi)["displacement"][0, 3]
        assert (from_start[-1] > 0.8) == is_displaced and (from_start[-1] < 0.3) != is_displaced
