"""Motion curves: hand-designed time series, such as Doppler band power, computed from a CSI window.

Nothing here is trained, and the curves of a window depend only on its packets.
"""

import math
from collections.abc import Sequence
from functools import cache, lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

# The number of time steps of every curve.
CURVE_LENGTH = 96
_CHANGE_LAG_FRACTIONS = (1 / 224, 1 / 112, 1 / 56, 1 / 28, 1 / 14, 1 / 7)
_RECURRENCE_LAG_STEPS = (2, 4, 6, 8, 12, 16, 22, 30, 40, 56)
_SUBCARRIER_POOL_SIZE = 3
_SUBBAND_COUNT = 5
# Below these fractions of the channel's power, the direction and the log power of a band are noise.
_DIRECTION_POWER_FLOOR, _LOG_POWER_FLOOR = 3e-4, 3e-5
_DISTANCE_FLOOR = 1e-3
_EPSILON = 1e-8


def extract_dynamic_component(csi: Tensor) -> Tensor:
    """Remove gain, phase offset and the static channel from CSI (window, antenna, subcarrier, packet).

    Complex CSI needs at least two antennas and stays complex; amplitude stays real. Groups of three adjacent
    subcarriers are averaged to reduce noise.
    """
    pooled_count = math.ceil(csi.shape[2] / _SUBCARRIER_POOL_SIZE)
    if csi.is_complex():
        # Arithmetic on separate real and imaginary parts is several times faster than on complex tensors.
        parts = torch.view_as_real(csi).permute(0, 2, 4, 1, 3).contiguous()
        power = torch.addcmul(parts[:, :, 0].square(), parts[:, :, 1], parts[:, :, 1]).transpose(1, 2)
        parts *= _compute_inverse_gain(power).transpose(1, 2)[:, :, None]
        pooling = _build_resampling_matrix(csi.shape[2], pooled_count).T
        shape = len(csi), pooled_count, csi.shape[1], -1
        real, imaginary = ((pooling @ part.flatten(2)).view(shape) for part in _cancel_phase_offset(parts))
        csi = torch.complex(real, imaginary).transpose(1, 2).contiguous()
    else:
        csi = _pool_subcarriers(csi * _compute_inverse_gain(csi.square()), pooled_count)
    return csi - csi.mean(-1, keepdim=True)


def compute_motion_curves(dynamic: Tensor, rate_hz: float, bands_hz: Sequence[float]) -> dict[str, Tensor]:
    """Compute named curve groups (window, curve, CURVE_LENGTH) from the dynamic component of CSI."""
    rows = _stack_real_imaginary(dynamic).flatten(1, 2)
    change = _compute_lagged_change(rows)
    signs = (1, -1) if dynamic.is_complex() else (1,)
    doppler = _compute_band_power(dynamic, [sign * hz / rate_hz for sign in signs for hz in bands_hz])
    doppler = doppler.unflatten(2, (len(signs), -1))
    unsigned_power, signed_power = doppler.mean((1, 2)), doppler.mean(1).flatten(1, 2)
    subbands = _stack_real_imaginary(_pool_subcarriers(dynamic, _SUBBAND_COUNT)).flatten(1, 2)
    subbands = subbands * (subbands.square().mean((1, 2), keepdim=True) + _EPSILON).rsqrt()
    log_doppler = (signed_power + _LOG_POWER_FLOOR).log()
    displacement, recurrence = _compute_self_distances(rows)
    curves = {
        "change": change.sqrt(),
        "relative_change": _normalise_by_peak(change).sqrt(),
        "doppler": signed_power.sqrt(),
        "log_doppler": log_doppler,
        "relative_speed": _normalise_by_peak(unsigned_power).sqrt(),
        "shape": resample_last_axis(subbands, CURVE_LENGTH),
    }
    if dynamic.is_complex():
        # The sign of the Doppler shift distinguishes a shortening path from a lengthening one.
        asymmetry = doppler[:, :, 0] - doppler[:, :, 1]
        normaliser = unsigned_power + unsigned_power.mean(-1, keepdim=True) + _EPSILON
        curves["direction"] = asymmetry.mean(1) / normaliser
        curves["antenna_direction"] = (asymmetry / (doppler.sum(2) + _DIRECTION_POWER_FLOOR)).flatten(1, 2)
    # These are invariant to the reflection's strength or the movement's path, so they transfer across rooms.
    relative_displacement = displacement / (displacement.amax((1, 2), keepdim=True) + _EPSILON)
    return curves | {
        "spectral_shape": log_doppler - log_doppler.mean(1, keepdim=True),
        "relative_doppler": ((log_doppler - log_doppler.amax((1, 2), keepdim=True)).exp() + 0.003).log(),
        "displacement": torch.cat([(displacement + _DISTANCE_FLOOR).log(), relative_displacement.sqrt()], 1),
        "recurrence": (recurrence + _DISTANCE_FLOOR).log(),
    }


def has_stable_phase(csi: Tensor) -> bool:
    """Test whether inter-antenna phase differences are stable in CSI (window, antenna, subcarrier, packet).

    Between separate radios, and on some cards, they jump on all subcarriers at once.
    """
    products = csi[:, 1:] * csi[:, :-1].conj()
    steps = products[..., 1:] * products[..., :-1].conj()
    mean_step = steps.sum(2) / (steps.abs().sum(2) + _EPSILON)
    return bool(((mean_step.abs() > 0.9) & (mean_step.angle().abs() > math.pi / 3)).float().mean() < 0.05)


def resample_last_axis(values: Tensor, length: int) -> Tensor:
    """Resample to `length` values, by area averaging to shorten and linear interpolation to lengthen."""
    if values.shape[-1] == length:
        return values
    if values.is_complex():
        return torch.complex(resample_last_axis(values.real, length), resample_last_axis(values.imag, length))
    return values @ _build_resampling_matrix(values.shape[-1], length)


@cache
def build_pooling_matrix(length: int, kernel_size: int, stride: int, padding: int = 0) -> Tensor:
    """Return average pooling as a matrix (length, pooled length), whose product is several times faster."""
    return functional.avg_pool1d(torch.eye(length), kernel_size, stride, padding, count_include_pad=False)


@lru_cache(maxsize=256)
def _build_resampling_matrix(input_length: int, output_length: int) -> Tensor:
    mode = "area" if input_length > output_length else "linear"
    return functional.interpolate(torch.eye(input_length)[None], output_length, mode=mode)[0]


def _compute_inverse_gain(power: Tensor) -> Tensor:
    """Return the factors that normalise the CSI whose power is (window, antenna, subcarrier, packet)."""
    # Null and pilot subcarriers contain zeros, weak noise or large constants, which must not set the gain.
    is_varying = power.amax(-1, keepdim=True) > power.amin(-1, keepdim=True)
    mean_power = (power.mean(-1, keepdim=True) * is_varying).mean(1, keepdim=True)
    median_power = mean_power.where(mean_power > 0, torch.nan).nanmedian(2, keepdim=True).values
    weight = is_varying / mean_power.maximum(10 * median_power.nan_to_num(1.0))
    # With one value per packet, gain is indistinguishable from motion.
    if power.shape[1] * power.shape[2] == 1:
        return weight.sqrt()
    return weight.sqrt() * ((power * weight).mean((1, 2), keepdim=True) + _EPSILON).rsqrt()


def _cancel_phase_offset(parts: Tensor) -> tuple[Tensor, Tensor]:
    """Rotate CSI (window, subcarrier, real or imaginary, antenna, packet) so the static channel is real.

    The antennas of one radio have the same phase offset, so the static channel is a phase reference. It is
    estimated as the principal eigenvector of each subcarrier's antenna covariance matrix.

    Returns:
        The real and the imaginary part, each (window, subcarrier, antenna, packet).
    """
    count, stacked = parts.shape[3], parts.flatten(2, 3)
    upper, lower = (stacked @ stacked.mT).split(count, 2)
    covariance = torch.complex(
        upper[..., :count] + lower[..., count:], lower[..., :count] - upper[..., count:]
    )
    static = torch.linalg.eigh(covariance).eigenvectors[..., -1].conj()
    # The first rows remove each antenna's static phase. The last row projects onto the static channel.
    matrix = torch.cat([torch.diag_embed(static.sgn()), static[:, :, None]], 2)
    blocks = torch.cat([matrix.real, -matrix.imag], 3), torch.cat([matrix.imag, matrix.real], 3)
    real, cosine, imaginary, sine = (torch.cat(blocks, 2) @ stacked).split([count, 1, count, 1], 2)
    scale = torch.addcmul(cosine.square(), sine, sine).add_(1e-30).rsqrt_()
    cosine, sine = cosine * scale, sine * scale
    return (real * cosine).addcmul_(imaginary, sine), (imaginary * cosine).addcmul_(real, sine, value=-1)


def _compute_lagged_change(rows: Tensor) -> Tensor:
    """Return the squared distance between packets at each lag, minus its lower quartile (the noise floor)."""
    lags = [max(1, round(fraction * rows.shape[-1])) for fraction in _CHANGE_LAG_FRACTIONS]
    curves = {}
    for lag in set(lags):
        distance = (rows[..., lag:] - rows[..., :-lag]).square_().mean(1, keepdim=True)
        curves[lag] = functional.pad(distance, (lag // 2, lag - lag // 2), mode="replicate")
    length = 2 * CURVE_LENGTH
    change = resample_last_axis(torch.cat([curves[lag] for lag in lags], 1), length)
    change = change @ build_pooling_matrix(length, 3, 1, 1)
    # NumPy's vectorised sort is several times faster than `torch.kthvalue`.
    change = (change - torch.from_numpy(np.sort(change.numpy())[..., length // 4 - 1, None])).relu_()
    return (change[..., ::2] + change[..., 1::2]) / 2


def _compute_self_distances(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Return two groups of mean squared distances (window, curve, time) between the channel's states.

    Displacement is the distance from the first states, the last states and all states, which separates
    sitting down from a squat. Recurrence is the distance at each lag, which has a minimum at the period of a
    repetitive movement.
    """
    rows = resample_last_axis(rows, CURVE_LENGTH) / math.sqrt(rows.shape[1])
    powers, edge = rows.square().sum(1), CURVE_LENGTH // 16
    spans = slice(edge), slice(-edge, None), slice(None)
    centres = torch.stack([rows[..., span].mean(-1) for span in spans], 1)
    mean_powers = torch.stack([powers[:, span].mean(-1, keepdim=True) for span in spans], 1)
    displacement = torch.baddbmm(powers[:, None] + mean_powers, centres, rows, alpha=-2)
    max_half_lag = max(_RECURRENCE_LAG_STEPS) // 2
    shifts = functional.pad(rows, (max_half_lag, max_half_lag), mode="replicate").unfold(2, CURVE_LENGTH, 1)
    recurrence = [
        (shifts[:, :, max_half_lag + lag // 2] - shifts[:, :, max_half_lag - lag // 2]).square_().sum(1)
        for lag in _RECURRENCE_LAG_STEPS
    ]
    return displacement.relu_(), torch.stack(recurrence, 1)


def _compute_band_power(dynamic: Tensor, frequencies: list[float]) -> Tensor:
    """Return the power (window, antenna, band, time) around signed frequencies in cycles per packet."""
    packet_count = dynamic.shape[-1]
    # The even extension is periodic without a discontinuity.
    extended = torch.cat([dynamic, dynamic.flip(-1)], -1)
    spectrum = torch.fft.fft(extended, norm="forward").roll(packet_count, -1)
    powers = []
    for frequency in frequencies:
        bins, gains, fft_size = _design_band_filter(frequency * 2 * packet_count, packet_count)
        band = torch.fft.ifft(spectrum[..., bins] * gains, fft_size, norm="forward")
        squares = torch.view_as_real(band[..., : fft_size // 2]).square_().sum(2).flatten(-2)
        powers.append(squares @ _build_power_matrix(fft_size // 2))
    return torch.stack(powers, 2) / dynamic.shape[2]


@cache
def _build_power_matrix(length: int) -> Tensor:
    """Return the matrix that adds `length` pairs of real and imaginary squares, and resamples the sums."""
    return _build_resampling_matrix(length, CURVE_LENGTH).repeat_interleave(2, 0)


@lru_cache(maxsize=256)
def _design_band_filter(centre_bin: float, packet_count: int) -> tuple[slice, Tensor, int]:
    """Return a Gaussian band-pass filter's bins in the centred spectrum, its gains and the FFT size.

    The inverse FFT covers only these bins, which is much faster for narrow low-frequency bands.
    """
    width = 0.35 * abs(centre_bin) + 1.25
    fft_size = 2 ** math.ceil(math.log2(max(5 * width, 32)))
    start = max(round(centre_bin) - fft_size // 2, 1 - packet_count)
    stop = min(round(centre_bin) + fft_size // 2, packet_count)
    gains = torch.exp(-0.5 * ((torch.arange(start, stop) - centre_bin) / width) ** 2)
    return slice(packet_count + start, packet_count + stop), gains.to(torch.complex64), fft_size


def _pool_subcarriers(csi: Tensor, output_count: int) -> Tensor:
    weights = _build_resampling_matrix(csi.shape[2], output_count).T
    if csi.is_complex():
        pairs = weights @ torch.view_as_real(csi.contiguous()).flatten(-2)
        return torch.view_as_complex(pairs.unflatten(-1, (-1, 2)))
    return weights @ csi


def _normalise_by_peak(power: Tensor) -> Tensor:
    """Divide each curve by its maximum, for invariance to body size and distance from the antennas."""
    return power / (power.amax(-1, keepdim=True) + _EPSILON)


def _stack_real_imaginary(values: Tensor) -> Tensor:
    return torch.cat([values.real, values.imag], 1) if values.is_complex() else values
