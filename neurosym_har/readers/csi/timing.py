"""Conversion of device timestamps to elapsed time, with one packet of lookahead, and rate estimation."""

import math
from collections import Counter
from dataclasses import replace

import numpy as np

from neurosym_har.errors import InputError
from neurosym_har.readers.csi.packets import PacketBatch

MIN_GAP_S, _MIN_GAP_ROWS = 0.5, 10
_MAX_PAUSE_S = 3600
CLOCK_RESET_GAP_S = 5
_MAX_REGULAR_STEP_US, _MAX_FINAL_STEP_US = 100_000, 60_000_000
_OUTLIER_REASON = "packets with an outlier timestamp"


class UnknownRateError(InputError):
    """The data has no usable timestamps and `rate_hz` was not given."""

    def __init__(self, name: object) -> None:
        super().__init__(
            f"{name}: has no usable timestamps, so its rate is unknown. Set the packets per second in the "
            "manifest column rate_hz, or with --rate-hz."
        )


def validate_rate(name: object, rate_hz: float | None) -> float | None:
    if rate_hz is not None and not 0 < rate_hz < 1e6:
        raise InputError(f"{name}: rate_hz must be above 0 and below a million, not {rate_hz:g}.")
    return rate_hz


def get_gap_threshold_rows(rate_hz: float) -> float:
    """Return the packet interval, in rows, above which the interval is a gap."""
    return max(MIN_GAP_S * rate_hz, _MIN_GAP_ROWS)


def estimate_nominal_rate_hz(times_s: np.ndarray) -> float | None:
    """Estimate the sender's rounded packet rate. Return None if the timestamps are constant.

    For a periodic sender this is its configured rate regardless of packet loss, and otherwise the mean rate
    outside gaps.
    """
    steps_s = np.sort(times_s[1:] - times_s[:-1])
    zero_step_count = steps_s.searchsorted(0, "right")
    if zero_step_count == len(steps_s):
        return None
    median_step_s = float(steps_s[(zero_step_count + len(steps_s)) // 2])
    low, high, end = steps_s.searchsorted(
        np.array([0.75, 1.25, get_gap_threshold_rows(1 / median_step_s)]) * median_step_s, "right"
    )
    steps_s, periodic_steps_s = steps_s[:end], steps_s[low:high]
    if periodic_steps_s.sum() >= 0.5 * steps_s.sum() and len(periodic_steps_s) >= 0.6 * len(steps_s):
        steps_s = periodic_steps_s
    rate_hz = len(steps_s) / float(steps_s.sum())
    # Round a noisier estimate more coarsely, so that captures from one setup get the same rate.
    relative_errors = steps_s * rate_hz - 1
    tolerance = min(max(math.sqrt(relative_errors @ relative_errors / len(relative_errors)) / 3, 0.005), 0.1)
    rounded = (float(f"{rate_hz:.{digits}g}") for digits in (1, 2, 3))
    return next(rate for rate in rounded if abs(rate / rate_hz - 1) <= tolerance)


class ClockUnwrapper:
    """Converts timestamps to microseconds since the first packet, handling wraparound, resets and outliers.

    Attributes:
        elapsed_us: The time of the latest packet.
        reset_count: The number of jumps backward, or forward by over an hour. Each becomes a gap.
    """

    def __init__(self, clock_bits: int, dropped_counts: Counter[str]) -> None:
        self._unused_bits, self._dropped_counts = 64 - clock_bits, dropped_counts
        self._last_raw_us = self._last_valid_us = np.empty(0, np.int64)
        self._deferred: list[PacketBatch] = []
        self.elapsed_us = self.reset_count = 0

    def unwrap(self, packets: PacketBatch, final: bool) -> PacketBatch:
        """Return the packets with `timestamps_us` replaced by the elapsed time."""
        packets, self._deferred = PacketBatch.concatenate([*self._deferred, packets]), []
        if not packets:
            return packets
        if not len(self._last_raw_us):
            self._last_raw_us = self._last_valid_us = packets.timestamps_us[:1]
        steps_us = self._compute_steps_us(self._last_raw_us, packets.timestamps_us)
        is_regular = 0 <= steps_us.min() <= steps_us.max() <= _MAX_REGULAR_STEP_US
        if is_regular and self._last_raw_us[0] == self._last_valid_us[0]:
            self._last_raw_us = self._last_valid_us = packets.timestamps_us[-1:]
        else:
            packets = self._drop_outliers(packets, steps_us, final)
            if not packets:
                return packets
            steps_us = self._compute_steps_us(self._last_valid_us, packets.timestamps_us)
            is_reset = (steps_us <= -MIN_GAP_S * 1e6) | (steps_us >= _MAX_PAUSE_S * 1e6)
            steps_us = np.where(is_reset, CLOCK_RESET_GAP_S * 10**6, steps_us.clip(0))
            self.reset_count += int(is_reset.sum())
            self._last_valid_us = packets.timestamps_us[-1:]
        elapsed_us = self.elapsed_us + steps_us.cumsum()
        self.elapsed_us = int(elapsed_us[-1])
        return replace(packets, timestamps_us=elapsed_us)

    def _compute_steps_us(self, previous_us: np.ndarray, timestamps_us: np.ndarray) -> np.ndarray:
        steps_us = timestamps_us - np.concatenate([previous_us, timestamps_us[:-1]])
        return steps_us << self._unused_bits >> self._unused_bits

    def _drop_outliers(self, packets: PacketBatch, steps_us: np.ndarray, final: bool) -> PacketBatch:
        """Drop the packets whose neighbours' timestamps are closer to each other than to the packet's."""
        is_irregular = (steps_us < 0) | (steps_us > _MAX_REGULAR_STEP_US)
        two_step_us = steps_us[:-1] + steps_us[1:] << self._unused_bits >> self._unused_bits
        min_step_us = np.minimum(abs(steps_us[:-1]), abs(steps_us[1:]))
        is_outlier = is_irregular[:-1] & (abs(two_step_us) < min_step_us)
        valid_indices, last_index = np.flatnonzero(~is_outlier), len(packets) - 1
        self._dropped_counts[_OUTLIER_REASON] += int(is_outlier.sum())
        if is_irregular[-1] and not final:  # Classifying the last packet requires the next timestamp.
            self._deferred = [packets.take(np.array([last_index]))]
            self._last_raw_us = packets.timestamps_us[-2:-1] if last_index else self._last_raw_us
            return packets.take(valid_indices)
        self._last_raw_us = packets.timestamps_us[-1:]
        previous_us = packets.timestamps_us[valid_indices[-1:]] if len(valid_indices) else self._last_valid_us
        if (
            not is_irregular[-1]
            or 0 <= self._compute_steps_us(previous_us, self._last_raw_us)[0] <= _MAX_FINAL_STEP_US
        ):
            valid_indices = np.append(valid_indices, last_index)
        else:
            self._dropped_counts[_OUTLIER_REASON] += 1
        return packets if len(valid_indices) == len(packets) else packets.take(valid_indices)
