"""Data augmentation, and a whitening transform that suppresses the variation that it introduces."""

import torch
from torch import Tensor

# The variation between repetitions of a movement. The shift is a fraction of the window.
_MAX_LOG_TEMPO, _MAX_LOG_GAIN, _MAX_SHIFT_FRACTION = 0.3, 0.7, 0.2
# The change in each antenna's reflection when the person stands one step to the side.
_MAX_LOG_ANTENNA_GAIN, _MAX_ANTENNA_PHASE_RAD = 0.5, 1.0
# The weight of the augmented copies' scatter matrix, relative to the identity matrix.
SCATTER_WEIGHT = 0.25


def augment_dynamic_component(dynamic: Tensor) -> Tensor:
    """Randomise the tempo, gain, time shift and antenna responses of each window, with reflection padding."""
    tempo, gain, shift = torch.rand(3, len(dynamic), 1, 1, 1) * 2 - 1
    last_index = dynamic.shape[-1] - 1
    offsets = (torch.arange(last_index + 1) - last_index / 2) * (_MAX_LOG_TEMPO * tempo).exp()
    times = offsets + last_index * (0.5 + _MAX_SHIFT_FRACTION * shift)
    reflected_times = last_index - (last_index - times.abs()).abs()
    # Nearest-neighbour sampling, since interpolation would attenuate the noise in the highest bands.
    warped = dynamic.gather(3, reflected_times.round().long().expand_as(dynamic))
    antenna_gain, antenna_phase = torch.rand(2, *dynamic.shape[:2], 1, 1) * 2 - 1
    log_gain = _MAX_LOG_GAIN * gain + _MAX_LOG_ANTENNA_GAIN * antenna_gain
    if dynamic.is_complex():
        log_gain = torch.complex(log_gain, _MAX_ANTENNA_PHASE_RAD * antenna_phase)
    return (warped - warped.mean(-1, keepdim=True)) * log_gain.exp()


class NuisanceWhitening:
    """Within-class covariance normalisation, where the augmented copies of a window form one class.

    It is the symmetric matrix (I + SCATTER_WEIGHT * scatter) ** -1/2, stored as I minus a low-rank term.

    Args:
        deviations: (example, input), each augmented copy minus the mean of its window's copies.
    """

    def __init__(self, deviations: Tensor) -> None:
        eigenvalues, eigenvectors = torch.linalg.eigh(deviations @ deviations.T)
        eigenvalues = eigenvalues.clamp(min=1e-4)
        shrinkage = 1 - (1 + SCATTER_WEIGHT * eigenvalues).rsqrt()
        self._factor = deviations.T @ (eigenvectors * (shrinkage / eigenvalues).sqrt())

    def __call__(self, inputs: Tensor) -> Tensor:
        return torch.addmm(inputs, inputs @ self._factor, self._factor.T, alpha=-1)
