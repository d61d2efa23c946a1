"""A kinematic skeleton for the paper's activities, and a pinhole camera model.

Positions are in metres from the centre of the floor: x towards the camera, y to its right, z up.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline


class Angle(NamedTuple):
    """A sinusoidal joint angle: `mean_deg + amplitude_deg * sin(phase - 2π * lag_cycles)`."""

    mean_deg: float = 0.0
    amplitude_deg: float = 0.0
    lag_cycles: float = 0.0


class Limb(NamedTuple):
    """A limb's angles from the downward vertical: forwards (flexion) and to its side (abduction)."""

    forward: Angle = Angle()
    outward: Angle = Angle(4)


class Movement(NamedTuple):
    """The kinematics of one activity. The left side mirrors the right, half a cycle later in locomotion."""

    tempo_hz: float
    upper_arm: Limb = Limb(outward=Angle(10))
    forearm: Limb = Limb(Angle(10))
    upper_leg: Limb = Limb()
    lower_leg: Limb = Limb()
    lean: Angle = Angle()
    jump_height_m: float = 0.0
    speed_m_s: float = 0.0
    is_left_arm_static: bool = False


# Tempos and amplitudes are chosen so that the projected motion of each limb resembles that in the
# keypoints of "Exposing the CSI" (Cominelli, Gringoli and Restuccia, PerCom 2023).
MOVEMENTS = {
    "walk": Movement(
        0.85,
        upper_arm=Limb(Angle(0, 17, 0.5), Angle(10)),
        forearm=Limb(Angle(20, 26, 0.5)),
        upper_leg=Limb(Angle(8, 19)),
        lower_leg=Limb(Angle(-14, 31, 0.13)),
        speed_m_s=0.85,
    ),
    "run": Movement(
        1.35,
        upper_arm=Limb(Angle(-12, 45, 0.5), Angle(15)),
        forearm=Limb(Angle(85, 45, 0.5), Angle(-12)),
        upper_leg=Limb(Angle(14, 18)),
        lower_leg=Limb(Angle(-22, 38, 0.18)),
        lean=Angle(10),
        jump_height_m=0.04,
        speed_m_s=1.7,
    ),
    "squat": Movement(
        0.45,
        upper_arm=Limb(Angle(40, 35), Angle(10)),
        forearm=Limb(Angle(55, 42)),
        upper_leg=Limb(Angle(30, 28), Angle(7, 3)),
        lower_leg=Limb(Angle(-16, 15)),
        lean=Angle(16, 15),
    ),
    "jump": Movement(
        0.9,
        upper_arm=Limb(Angle(-5, 25, 0.5), Angle(12)),
        forearm=Limb(Angle(75, 35, 0.5), Angle(-10)),
        upper_leg=Limb(Angle(12, 11)),
        lower_leg=Limb(Angle(-15, 14)),
        lean=Angle(7, 6),
        jump_height_m=0.22,
    ),
    "wave": Movement(
        0.6, upper_arm=Limb(Angle(10), Angle(60, 36)), forearm=Limb(Angle(10), Angle(90, 65, 0.04))
    ),
    "clap": Movement(1.35, upper_arm=Limb(Angle(15), Angle(14, 4)), forearm=Limb(Angle(115), Angle(-8, 24))),
    "wipe": Movement(
        1.55,
        upper_arm=Limb(Angle(50, 8, 0.25), Angle(10, 15)),
        forearm=Limb(Angle(135, 8, 0.25), Angle(0, 20)),
        is_left_arm_static=True,
    ),
    "stand": Movement(0.25),
    "jumping_jack": Movement(
        1.0,
        upper_arm=Limb(Angle(5), Angle(75, 65)),
        forearm=Limb(Angle(5), Angle(85, 75)),
        upper_leg=Limb(outward=Angle(11, 9)),
        lower_leg=Limb(outward=Angle(11, 9)),
        jump_height_m=0.08,
    ),
}
ACTIVITIES = tuple(name for name in MOVEMENTS if name not in ("stand", "jumping_jack"))

_TORSO_LENGTH_M = 0.52
# Each limb's length in metres and its left parent and child COCO-17 joints. Right joints are one higher.
_LIMBS = {
    "upper_arm": (0.31, 5, 7),
    "forearm": (0.27, 7, 9),
    "upper_leg": (0.43, 11, 13),
    "lower_leg": (0.43, 13, 15),
}
# The nose, eyes and ears relative to the midpoint of the shoulders, as (forward, left, up).
_FACE_OFFSETS_M = np.array([[10, 0, 19], [8, 3, 23], [8, -3, 23], [0, 8, 21], [0, -8, 21]]) / 100
_ANKLE_HEIGHT_M = 0.08
_CAMERA_POSITION_M = np.array([4.5, 0.0, 1.3])
_FOCAL_LENGTH_PX = 950.0
_PRINCIPAL_POINT_PX = np.array([640.0, 360.0])
_JITTER_STD_PX = 0.4


# The cache lets the CSI and the keypoints of one recording share the result.
@lru_cache(maxsize=2)
def simulate_joints(
    activity: str, duration_s: float, person_seed: tuple[int, ...], recording_seed: tuple[int, ...]
) -> CubicSpline:
    """Return a function from times in seconds to COCO-17 joint positions (time, 17, 3) in metres.

    Args:
        activity: A key of `MOVEMENTS`.
        duration_s: The time range to cover.
        person_seed: The seed of the person's body size, tempo and movement amplitude.
        recording_seed: The seed of the variation between and within recordings.
    """
    movement, rng = MOVEMENTS[activity], np.random.default_rng(recording_seed)
    person_rng = np.random.default_rng(person_seed)
    body_scale, tempo_scale, amplitude_scale = person_rng.uniform([0.9, 0.88, 0.88], [1.1, 1.12, 1.12])
    step_s = 1 / 60
    times_s = np.arange(0, duration_s + 2 * step_s, step_s)

    def sample_drift(std: float) -> np.ndarray:
        return sample_smooth_noise(times_s, std, 2.0, rng)

    warped_times_s = np.cumsum(tempo_scale * rng.uniform(0.94, 1.06) + sample_drift(0.05)) * step_s
    phase = 2 * np.pi * (movement.tempo_hz * warped_times_s + rng.random())

    def sample_radians(angle: Angle, lag_cycles: float = 0.0) -> np.ndarray:
        amplitude_deg = angle.amplitude_deg * (amplitude_scale + sample_drift(0.06))
        oscillation_deg = amplitude_deg * np.sin(phase - 2 * np.pi * (angle.lag_cycles + lag_cycles))
        return np.radians(angle.mean_deg + oscillation_deg + sample_drift(0.4))

    joints = np.zeros((len(times_s), 17, 3))
    neck = -_TORSO_LENGTH_M * _compute_direction(-sample_radians(movement.lean), sample_radians(Angle()))
    joints[:, :5] = neck[:, None] + _FACE_OFFSETS_M
    for is_right, sign in enumerate((1, -1)):
        joints[:, 5 + is_right] = neck + np.array([0, sign * 0.18, 0])
        joints[:, 11 + is_right, 1] = sign * 0.11
        for name, (length_m, parent, child) in _LIMBS.items():
            is_static = movement.is_left_arm_static and not is_right and "arm" in name
            limb = getattr(MOVEMENTS["stand"] if is_static else movement, name)
            lag = 0.5 if movement.speed_m_s and not is_right else 0.0
            forward, outward = sample_radians(limb.forward, lag), sample_radians(limb.outward, lag)
            direction = _compute_direction(forward, sign * outward)
            joints[:, child + is_right] = joints[:, parent + is_right] + length_m * direction

    # The lower foot is on the floor, except in the flight phase as the knees extend: one per step in a run.
    flight = np.maximum(-np.sin(phase * (2 if movement.speed_m_s else 1)), 0) ** 2
    height_m = movement.jump_height_m * amplitude_scale * flight
    joints[..., 2] += (_ANKLE_HEIGHT_M + height_m - joints[:, 15:, 2].min(axis=1))[:, None]
    # Horizontal positions are complex numbers, so that a rotation is a product.
    xy = body_scale * (joints[..., 0] + 1j * joints[..., 1])
    if movement.speed_m_s:
        radius_m = rng.uniform(0.8, 1.1)
        bearing = rng.choice([-1, 1]) * (movement.speed_m_s * warped_times_s / radius_m + rng.uniform(1, 8))
        xy = (1j * np.sign(bearing)[:, None] * xy + radius_m) * np.exp(1j * bearing)[:, None]
    else:
        xy = (xy - xy[:, 15:].mean(axis=1, keepdims=True)) * np.exp(1j * np.radians(rng.uniform(20, 30)))
    xy += complex(*rng.uniform(-0.25, 0.25, 2))
    return CubicSpline(times_s, np.stack([xy.real, xy.imag, body_scale * joints[..., 2]], axis=-1))


def project_to_camera(joints_m: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Project joints to keypoints (time, 17, 2) in pixels, y downwards, with a pose estimator's jitter."""
    relative_m = joints_m - _CAMERA_POSITION_M
    pixels = _PRINCIPAL_POINT_PX + _FOCAL_LENGTH_PX * relative_m[..., 1:] * [1, -1] / -relative_m[..., :1]
    return (pixels + rng.normal(0, _JITTER_STD_PX, pixels.shape)).astype(np.float32)


def lift_to_3d(keypoints: np.ndarray) -> np.ndarray:
    """Scale keypoints without NaN to joints (time, 17, 3) in metres, at x = 0 since depth is unknown."""
    torso_lengths = np.linalg.norm(keypoints[:, 5:7].mean(axis=1) - keypoints[:, 11:13].mean(axis=1), axis=1)
    origin = np.median(keypoints[:, 15:].reshape(-1, 2), axis=0)
    right_m, down_m = np.moveaxis((keypoints - origin) * _TORSO_LENGTH_M / np.median(torso_lengths), -1, 0)
    return np.stack([np.zeros_like(down_m), right_m, _ANKLE_HEIGHT_M - down_m], axis=-1)


def sample_smooth_noise(
    times_s: np.ndarray, std: float, correlation_time_s: float, rng: np.random.Generator
) -> np.ndarray:
    """Sample a cubic spline through independent Gaussian values that are `correlation_time_s` apart."""
    knots_s = np.arange(-1, times_s[-1] / correlation_time_s + 2) * correlation_time_s
    return CubicSpline(knots_s, rng.normal(0, std, len(knots_s)))(times_s)


def _compute_direction(forward: np.ndarray, left: np.ndarray) -> np.ndarray:
    """Return unit vectors (time, 3) from angles to the downward vertical, in radians."""
    return np.stack([np.sin(forward) * np.cos(left), np.sin(left), -np.cos(forward) * np.cos(left)], axis=-1)
