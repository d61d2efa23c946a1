"""Filtered joint trajectories, and sliding-window statistics computed in time linear in the clip length."""

import tomllib
from functools import cached_property

import numpy as np
import scipy  # Submodules load on first use, so training without keypoints does not import them.

from neurosym_har.readers.keypoints import JOINTS, MAX_INTERPOLATION_GAP_S
from neurosym_har.recordings import Signal
from neurosym_har.support.files import KNOWLEDGE_DIRECTORY

LIMBS: dict[str, list[str]] = tomllib.loads((KNOWLEDGE_DIRECTORY / "limbs.toml").read_text("utf-8"))
SIDES = ("left", "right")
# The median filter that removes the pose estimator's outliers: 5 frames at 30 fps.
MEDIAN_FILTER_S = 0.17
# Gaussian smoothing before differentiation makes speeds and accelerations insensitive to the frame rate.
DERIVATIVE_SIGMA_S = 0.06


class Body:
    """The keypoints of one clip, with windows that begin at `start_frames` and span `frame_count` frames.

    A track is an array with one value per frame along its last axis, NaN where the value is missing.
    A position track is complex: x + iy, with y upwards. The `compute_window_*` methods reduce a track to one
    value per window, which is NaN if any frame of the window is missing.
    """

    def __init__(self, signal: Signal, start_frames: np.ndarray, frame_count: int) -> None:
        self.signal, self.rate_hz = signal, signal.rate_hz
        self.start_frames, self.frame_count = start_frames, frame_count
        self._positions: dict[str, np.ndarray] = {}
        self._angles: dict[str, np.ndarray] = {}

    def get_position(self, joint: str) -> np.ndarray:
        """Return a joint's filtered position track, in the unit of the keypoint file."""
        if joint not in self._positions:
            x, y = np.asarray(self.signal.values[:, JOINTS.index(joint)], dtype=float).T
            self._positions[joint] = self._remove_outliers(x) - 1j * self._remove_outliers(y)
        return self._positions[joint]

    def get_pair(self, joint: str) -> np.ndarray:
        """Return the (2, frame) left and right positions of a joint such as `wrist`."""
        return np.stack([self.get_position(f"{side}_{joint}") for side in SIDES])

    def get_midpoint(self, joint: str) -> np.ndarray:
        """Return the midpoint of the left and right positions of a joint."""
        return self.get_pair(joint).mean(axis=0)

    @cached_property
    def torso_length(self) -> np.ndarray:
        """The hip-to-shoulder length: the unit that normalises for body size and distance to the camera."""
        length = self._smooth_track(np.abs(self.get_midpoint("shoulder") - self.get_midpoint("hip")), 0.25)
        return np.where(length > 0, length, np.nan)

    def get_angle(self, limb: str) -> np.ndarray:
        """Return a limb's unwrapped angle in degrees, which unlike the paper's arctangent is continuous."""
        if limb not in self._angles:
            parent, child = map(self.get_position, LIMBS[limb])
            angle = np.where(child == parent, np.nan, np.angle(child - parent))
            is_valid = np.isfinite(angle)
            angle[is_valid] = np.unwrap(angle[is_valid])
            self._angles[limb] = np.degrees(self._interpolate_short_gaps(angle))
        return self._angles[limb]

    def compute_derivative(self, track: np.ndarray, order: int = 1) -> np.ndarray:
        """Return the magnitude of the speed (order 1) or acceleration (2), in torso lengths and seconds."""
        if track.shape[-1] <= order:
            return np.full(track.shape, np.nan)
        smoothed = self._smooth_track(track, DERIVATIVE_SIGMA_S)
        magnitude = np.abs(np.diff(smoothed, order)) * self.rate_hz**order
        return np.concatenate([magnitude[..., :1]] * order + [magnitude], axis=-1) / self.torso_length

    def compute_window_range(self, track: np.ndarray) -> np.ndarray:
        """Return the maximum minus the minimum in each window."""
        values, centres = np.nan_to_num(track), self.start_frames + self.frame_count // 2
        maxima = scipy.ndimage.maximum_filter1d(values, self.frame_count)
        minima = scipy.ndimage.minimum_filter1d(values, self.frame_count)
        return np.where(self._sum_windows(np.isnan(track)), np.nan, (maxima - minima)[..., centres])

    def compute_window_mean(self, track: np.ndarray) -> np.ndarray:
        means = self._sum_windows(np.nan_to_num(track)) / self.frame_count
        return np.where(self._sum_windows(np.isnan(track)), np.nan, means)

    def compute_window_power_mean(self, track: np.ndarray) -> np.ndarray:
        """Return the power mean with exponent 1/2 in each window, which is robust to outliers."""
        return self.compute_window_mean(np.sqrt(track)) ** 2

    def _sum_windows(self, track: np.ndarray) -> np.ndarray:
        sums = np.insert(np.cumsum(track, axis=-1), 0, 0, axis=-1)
        return sums[..., self.start_frames + self.frame_count] - sums[..., self.start_frames]

    def _smooth_track(self, track: np.ndarray, sigma_s: float) -> np.ndarray:
        """Apply a Gaussian filter normalised over the valid frames. Missing frames remain NaN."""
        is_valid, sigma = np.isfinite(track), min(sigma_s * self.rate_hz, 100)
        sums = scipy.ndimage.gaussian_filter1d(np.where(is_valid, track, 0), sigma, mode="nearest")
        if is_valid.all():
            return sums
        weights = scipy.ndimage.gaussian_filter1d(is_valid.astype(float), sigma, mode="nearest")
        return np.where(is_valid, sums / np.maximum(weights, 1e-9), np.nan)

    def _remove_outliers(self, track: np.ndarray) -> np.ndarray:
        track = self._interpolate_short_gaps(track)
        size = 2 * int(min(MEDIAN_FILTER_S * self.rate_hz, 200) / 2) + 1
        # The median filter does not support NaN, so long gaps are interpolated for it and then masked again.
        filtered = scipy.ndimage.median_filter(_interpolate_gaps(track), size, mode="nearest")
        return np.where(np.isnan(track), np.nan, filtered)

    def _interpolate_short_gaps(self, track: np.ndarray) -> np.ndarray:
        is_missing = ~np.isfinite(track)
        if not is_missing.any():
            return track
        gap_ids, _ = scipy.ndimage.label(is_missing)
        is_long = np.bincount(gap_ids)[gap_ids] > MAX_INTERPOLATION_GAP_S * self.rate_hz
        return np.where(is_missing & (is_long | is_missing.all()), np.nan, _interpolate_gaps(track))


def _interpolate_gaps(track: np.ndarray) -> np.ndarray:
    frames = np.flatnonzero(np.isfinite(track))
    return np.interp(np.arange(len(track)), frames, track[frames]) if 0 < len(frames) < len(track) else track
