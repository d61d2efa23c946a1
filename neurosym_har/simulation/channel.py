"""A multipath Wi-Fi channel model of a furnished room, with a body made of point scatterers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from neurosym_har.errors import InputError
from neurosym_har.simulation.body import sample_smooth_noise

_SPEED_OF_LIGHT_M_S = 299_792_458.0
_CARRIER_HZ = 5.25e9
_BANDWIDTH_HZ = 80e6
# Opposite corners of a room of 46 m², with the transmitter and the receiver on opposite sides.
_ROOM_CORNERS_M = np.array([[-3.3, -3.5, 0.0], [3.3, 3.5, 2.9]])
_TRANSMITTER_M = np.array([[-1.4, -3.0, 1.0]])
_RECEIVER_M = np.array([-0.9, 3.0, 1.2])
_ANTENNA_SPACING_M = 0.08
_WALL_REFLECTION_COEFFICIENT = -0.4
_FURNITURE_COUNT, _FURNITURE_CROSS_SECTION_M2 = 12, 1.0
# Each body part is a point scatterer: the joints whose mean is its position, and its radar cross-section.
_BODY_PARTS = [
    ((3, 4), 0.05),
    ((5, 6, 5, 6, 11, 12), 0.25),
    ((11, 12), 0.15),
    *(((5 + side, 7 + side), 0.04) for side in (0, 1)),
    *(((7 + side, 9 + side, 9 + side), 0.03) for side in (0, 1)),
    *(((11 + side, 13 + side), 0.09) for side in (0, 1)),
    *(((13 + side, 15 + side), 0.05) for side in (0, 1)),
]
_JOINT_WEIGHTS = np.array([np.bincount(joints, minlength=17) / len(joints) for joints, _ in _BODY_PARTS])
_BODY_CROSS_SECTIONS_M2 = np.array([area_m2 for _, area_m2 in _BODY_PARTS])
_GAIN_DRIFT_STD_DB = 0.5
_PACKETS_PER_CHUNK = 256


@dataclass(frozen=True)
class Radio:
    """The parameters of the simulated receiver.

    Attributes:
        rate_hz: Packets per second, from 1 to 10,000.
        subcarriers: The number of subcarriers, from 1 to 4096.
        antennas: The number of receive antennas, from 1 to 16.
        snr_db: The ratio of the static channel's mean power to the noise power, in decibels.

    Raises:
        InputError: A value is outside its range.
    """

    rate_hz: float = 150.0
    subcarriers: int = 32
    antennas: int = 4
    snr_db: float = 30.0

    def __post_init__(self) -> None:
        for name, maximum in ("rate_hz", 10_000), ("subcarriers", 4096), ("antennas", 16):
            if not 1 <= (value := getattr(self, name)) <= maximum:
                raise InputError(f"The simulator takes {name} from 1 to {maximum}, not {value}.")

    def simulate_csi(
        self, trajectory: Callable[[np.ndarray], np.ndarray], duration_s: float, rng: np.random.Generator
    ) -> np.ndarray:
        """Simulate a capture of a moving body.

        Args:
            trajectory: Maps times (time,) in seconds to COCO-17 joint positions (time, 17, 3) in metres.
            duration_s: The length of the capture in seconds.
            rng: The generator of noise, gain drift and phase offsets.

        Returns:
            CSI (time, subcarrier, antenna), complex64.
        """
        times_s = np.arange(max(1, round(duration_s * self.rate_hz))) / self.rate_hz
        static = _compute_static_channel(self)
        noise_std = np.sqrt(np.mean(np.abs(static) ** 2) / 2) * 10 ** (-self.snr_db / 20)
        sample_gain_db = partial(sample_smooth_noise, times_s, _GAIN_DRIFT_STD_DB, 10.0, rng)
        gain_db = np.stack([sample_gain_db() for _ in range(self.antennas)], -1)
        # The devices' clocks are not synchronised, so each packet has a random phase offset and delay.
        phase, slope = rng.uniform(-np.pi, np.pi, (2, len(times_s), 1, 1))
        frequencies = np.linspace(-0.5, 0.5, self.subcarriers)[:, None]
        csi = np.empty((len(times_s), *static.shape), dtype=np.complex64)
        for start in range(0, len(csi), _PACKETS_PER_CHUNK):
            chunk = slice(start, start + _PACKETS_PER_CHUNK)
            points_m = _JOINT_WEIGHTS @ trajectory(times_s[chunk])
            channel = static + self._compute_scattering(points_m, _BODY_CROSS_SECTIONS_M2)
            noise = rng.standard_normal((*channel.shape, 2), np.float32).view(np.complex64)[..., 0]
            channel += noise_std * noise
            rotation = _compute_phasors(phase[chunk] + slope[chunk] * frequencies)
            csi[chunk] = channel * 10 ** (gain_db[chunk, None] / 20) * rotation
        return csi

    @property
    def _antenna_positions_m(self) -> np.ndarray:
        return _RECEIVER_M + np.outer(np.arange(self.antennas), [_ANTENNA_SPACING_M, 0, 0])

    def _compute_scattering(self, points_m: np.ndarray, cross_sections_m2: np.ndarray) -> np.ndarray:
        """Sum the bistatic radar equation over points (time, point, 3) into (time, subcarrier, antenna)."""
        fields = self._compute_fields(np.concatenate([_TRANSMITTER_M, self._antenna_positions_m]), points_m)
        incident = fields[:, :1] * np.sqrt(cross_sections_m2 / (4 * np.pi)).astype(np.float32)
        return np.einsum("fatp,fatp->tfa", incident, fields[:, 1:])

    def _compute_fields(self, devices_m: np.ndarray, points_m: np.ndarray) -> np.ndarray:
        """Sum the direct path and six image-source reflections, giving (subcarrier, device, time, point)."""
        images_m = np.tile(devices_m, (7, 1, 1))
        for wall, (corner, axis) in enumerate(np.ndindex(2, 3), start=1):
            images_m[wall, :, axis] = 2 * _ROOM_CORNERS_M[corner, axis] - devices_m[:, axis]
        squares = ((images_m[..., axis, None, None] - points_m[..., axis]) ** 2 for axis in range(3))
        lengths_m = np.sqrt(sum(squares))
        radians_per_hz = -2 * np.pi * lengths_m / _SPEED_OF_LIGHT_M_S
        rays = _compute_phasors(radians_per_hz * (_CARRIER_HZ - _BANDWIDTH_HZ / 2))
        rays /= lengths_m.astype(np.float32)
        rays[1:] *= _WALL_REFLECTION_COEFFICIENT
        # Subcarriers are evenly spaced, so one complex product per subcarrier replaces a sine and a cosine.
        step = _compute_phasors(radians_per_hz * _BANDWIDTH_HZ / self.subcarriers)
        fields = np.empty((self.subcarriers, *rays.shape[1:]), dtype=np.complex64)
        for field in fields:
            rays.sum(axis=0, out=field)
            rays *= step
        return fields


@cache
def _compute_static_channel(radio: Radio) -> np.ndarray:
    """Return the channel (subcarrier, antenna) of the empty room, which is the same for every recording."""
    furniture_m = np.random.default_rng(0).uniform(*_ROOM_CORNERS_M, (1, _FURNITURE_COUNT, 3))
    cross_sections_m2 = np.full(_FURNITURE_COUNT, _FURNITURE_CROSS_SECTION_M2)
    unscattered = radio._compute_fields(_TRANSMITTER_M, radio._antenna_positions_m[None])[:, 0, 0]
    return unscattered + radio._compute_scattering(furniture_m, cross_sections_m2)[0]


def _compute_phasors(radians: np.ndarray) -> np.ndarray:
    """Return exp(i * radians) as complex64."""
    radians = radians.astype(np.float32)
    return np.stack([np.cos(radians), np.sin(radians)], axis=-1).view(np.complex64)[..., 0]
