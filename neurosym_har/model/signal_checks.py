"""The checks that give each window's state: moving, idle or unreadable. They never choose an activity."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from neurosym_har.recordings import Stream
from neurosym_har.windows.cutting import Windows, duration_to_rows, group_indices_by_key
from neurosym_har.windows.movement import compute_envelope

# From this factor below a threshold to this factor above it, a probability rises from 0 to 1.
TRANSITION_RATIO = 1.25
# The movement level is about 1 noise level for pure noise, about 2 in a still room, 3 to 20 in activities.
MIN_SIGNAL_TO_NOISE = 1.6
# Activities can be ranked even in a window that is certainly idle or unreadable.
MIN_MOVING_PROBABILITY = 1e-6
_MAX_BLOCK_VALUES = 2**20


@dataclass(frozen=True)
class SignalThresholds:
    """Thresholds on the result of `measure_signal`. The defaults hold for any radio.

    Attributes:
        idle_below: A lower movement level is stillness.
        frozen_below: A lower movement level is less than the noise of a working radio.
        noisy_above: More noise leaves no channel to read. Pure noise has about 0.5.
        static_above: The same, for a window whose noise accounts for all of its movement level.
        white_below: A lower ratio of the movement level to that of the noise alone is stillness too.
    """

    idle_below: float = 0.0
    frozen_below: float = 1e-5
    noisy_above: float = 0.3
    static_above: float = 0.3
    white_below: float = 0.0

    def __or__(self, other: SignalThresholds) -> SignalThresholds:
        """Return the thresholds under which a window moves if it does under either operand."""
        return SignalThresholds(
            min(self.idle_below, other.idle_below),
            min(self.frozen_below, other.frozen_below),
            max(self.noisy_above, other.noisy_above),
            max(self.static_above, other.static_above),
            min(self.white_below, other.white_below),
        )

    def compute_states(self, measures: np.ndarray, novelty: np.ndarray | float = 0.0) -> np.ndarray:
        """Return P(moving, idle, unreadable), shape (window, 3). A novelty above 1 is unreadable."""
        level, noise, noise_level = measures.T
        level = np.maximum(level, 1e-30)
        frozen, noisy = _smooth_step(self.frozen_below / level), _smooth_step(noise / self.noisy_above)
        low_snr = _smooth_step(MIN_SIGNAL_TO_NOISE * noise_level / level)
        static = _smooth_step(noise / self.static_above) * low_snr
        readable = 1 - np.max([frozen, noisy, static], axis=0)
        white_noise = _smooth_step((self.white_below * noise_level / level) ** 2)
        idle = readable * np.maximum(_smooth_step(self.idle_below / level), white_noise)
        moving = (readable - idle) * (1 - _smooth_step(np.nan_to_num(novelty)))
        unreadable = (1 - moving - idle).clip(min=0)
        states = np.column_stack([moving.clip(min=MIN_MOVING_PROBABILITY), idle, unreadable])
        return states / states.sum(axis=1, keepdims=True)


@dataclass(frozen=True, eq=False)
class FeatureRange:
    """The region of standardised features in which the concept networks were trained.

    Attributes:
        centroids: (activity, feature), the mean of each trained activity.
        radius: A scalar, the distance from the nearest centroid at which novelty is 1.
    """

    centroids: Tensor
    radius: Tensor

    def compute_novelty(self, standardised: Tensor) -> np.ndarray:
        """Return each window's distance from the nearest centroid, in units of `radius`."""
        centroids = self.centroids.to(standardised)
        distances = torch.cdist(standardised, centroids, compute_mode="donot_use_mm_for_euclid_dist")
        return (distances.amin(1).cpu() / self.radius).double().numpy()


def measure_signal(windows: Windows, streams: Sequence[Stream]) -> np.ndarray:
    """Return (window, 3): the movement level, the noise, and the level that this noise alone would cause.

    All are root mean squares of relative amplitude, from the window's own packets. Without CSI among
    `streams` they are NaN, but 0 for frozen latents.
    """
    measures = np.full((len(windows), 3), np.nan)
    for recording, indices in windows.group_by_recording():
        if "latents" in streams:
            is_frozen = _is_repeated(
                recording.signal("latents").values, windows.get_start_rows("latents", indices)
            )
            measures[indices[is_frozen]] = 0
        if "csi" not in streams or "csi" not in recording.sources:
            continue
        signal = recording.signal("csi")
        row_count = signal.values.shape[0]
        window_rows = min(duration_to_rows(windows.length_s, signal.rate_hz), row_count)
        start_rows = windows.get_start_rows("csi", indices).clip(0, row_count - window_rows)
        block_rows = max(window_rows, _MAX_BLOCK_VALUES // int(np.prod(signal.values.shape[1:])))
        for block in group_indices_by_key(start_rows // block_rows) if window_rows > 1 else ():
            start, stop = start_rows[block].min(), start_rows[block].max() + window_rows
            envelope = compute_envelope(signal.values[start:stop], signal.rate_hz, window_rows)
            offsets = start_rows[block] - start
            level = _compute_rms(np.square(envelope.level), offsets, window_rows - envelope.support_rows + 1)
            noise = _compute_rms(envelope.noise_power, offsets, window_rows - 1)
            measures[indices[block]] = np.stack([level, noise, noise * envelope.noise_gain], axis=1)
    return measures


def _smooth_step(ratio: np.ndarray) -> np.ndarray:
    """Map a measure's ratio to its threshold to the probability that it exceeds it; 0 for NaN."""
    with np.errstate(divide="ignore"):
        position = np.nan_to_num(np.log(ratio) / np.log(TRANSITION_RATIO) / 2 + 0.5).clip(0, 1)
    return position**2 * (3 - 2 * position)


def _is_repeated(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Whether each of `rows` equals the two rows before it and the two after it."""
    last_row = len(values) - 1
    is_equal = [values[(rows + offset).clip(0, last_row)] == values[rows] for offset in (-2, -1, 1, 2)]
    return np.all(is_equal, axis=(0, 2, 3)) & (last_row > 1)


def _compute_rms(power: np.ndarray, starts: np.ndarray, length: int) -> np.ndarray:
    sums = np.append(0, np.cumsum(power, dtype=float))
    return np.sqrt((sums[starts + length] - sums[starts]).clip(min=0) / length)
