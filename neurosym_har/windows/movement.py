"""The motion envelope of CSI amplitude, and the window length estimated from it. Nothing here is trained."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from neurosym_har.recordings import Recording, Signal

# About the time in which a limb moves one wavelength.
DIFFERENCE_LAG_S = 0.2
# About the duration of the fastest gesture.
SMOOTHING_S = 0.5
# This contains several repetitions of the slowest body movement, so a longer window only adds latency.
MAX_WINDOW_LENGTH_S = 10.0
# This fraction at each end of a clip may show the person walking to or from the start position.
EDGE_FRACTION = 0.1
_MAX_SUBCARRIERS, _MAX_ANTENNAS = 32, 3
_MAX_ANALYSED_SPANS, _MAX_ANALYSED_LENGTH_S = 128, 60.0


class Envelope(NamedTuple):
    """The motion envelope of gain-normalised CSI amplitude.

    Attributes:
        level: The root mean square change in amplitude over `DIFFERENCE_LAG_S`, shape (time,).
        support_rows: `level[i]` is computed from this many rows, starting at row `i`.
        noise_power: The variance of the part of the change from row `i` to row `i + 1` that differs between
            adjacent subcarriers.
        noise_gain: The `level` of white noise with unit standard deviation.
    """

    level: np.ndarray
    support_rows: int
    noise_power: np.ndarray
    noise_gain: float


def compute_envelope(csi: np.ndarray, rate_hz: float, window_rows: int) -> Envelope:
    """Compute the envelope of (time >= 2, subcarrier, antenna) CSI, smoothed over at most `window_rows`."""
    amplitude = normalise_gain(csi)
    lag_rows = int(np.clip(round(DIFFERENCE_LAG_S * rate_hz), 1, max(1, window_rows // 4)))
    smoothing_rows = int(np.clip(round(SMOOTHING_S * rate_hz), 1, window_rows - 2 * lag_rows + 1))
    rows, antenna_count = amplitude.reshape(len(amplitude), -1), amplitude.shape[2]
    change_power = _compute_mean_square(compute_moving_mean(rows[lag_rows:] - rows[:-lag_rows], lag_rows))
    # Body movement is correlated between adjacent subcarriers, whereas noise is not.
    differences = np.diff(rows, axis=0)
    if amplitude.shape[1] > 1:
        antenna_differences = differences[:, antenna_count:] - differences[:, :-antenna_count]
        noise_power = _compute_mean_square(antenna_differences) / 4
    else:
        noise_power = _compute_mean_square(differences) / 2
    return Envelope(
        level=np.sqrt(compute_moving_mean(change_power, smoothing_rows).clip(min=0)),
        support_rows=2 * lag_rows + smoothing_rows - 1,
        noise_power=noise_power,
        noise_gain=(2 / lag_rows) ** 0.5,
    )


def compute_moving_mean(values: np.ndarray, row_count: int) -> np.ndarray:
    """Return the mean of every `row_count` consecutive rows, without padding."""
    if row_count <= 4:  # Much faster than a cumulative sum along the first axis.
        shifted = [values[shift : len(values) - row_count + shift + 1] for shift in range(row_count)]
        return sum(shifted[1:], shifted[0] + 0.0) / row_count
    sums = np.zeros((len(values) + 1, *values.shape[1:]))
    np.cumsum(values, axis=0, out=sums[1:])
    return (sums[row_count:] - sums[:-row_count]) / row_count


def estimate_window_length_s(recordings: Sequence[Recording]) -> float:
    """Estimate a window length from the duration of the movement in CSI spans.

    A span's target length is twice the duration of its movement. For continuous movement it is an eighth of
    the activity's total duration, so that a single recording yields both training and test windows. The
    result is the upper quartile of the targets, limited to 80% of the median span length.
    """
    spans = [recording for recording in recordings if recording.activity] or list(recordings)
    lengths_s = pd.Series([_get_longest_interval_s(span) for span in spans])
    totals_s = lengths_s.groupby([span.activity or "" for span in spans]).transform("sum")
    targets_s = []
    for index in np.unique(np.linspace(0, len(spans) - 1, _MAX_ANALYSED_SPANS).astype(int)):
        length_s = min(lengths_s[index], _MAX_ANALYSED_LENGTH_S)
        movement_s = _estimate_movement_duration_s(spans[index].signal("csi"), spans[index].start_s, length_s)
        is_continuous = movement_s > 0.75 * length_s
        targets_s.append(max(totals_s[index] / 8, 3.0) if is_continuous else max(2 * movement_s, 1.0))
    length_s = min(np.quantile(targets_s, 0.75), 0.8 * lengths_s.median(), MAX_WINDOW_LENGTH_S)
    return max(round(float(length_s), 1), 0.1)


def _compute_mean_square(rows: np.ndarray) -> np.ndarray:
    return np.vecdot(rows, rows) / rows.shape[1]


def _get_longest_interval_s(span: Recording) -> float:
    """Return the duration of the span's longest gap-free interval."""
    intervals_s = span.signal("csi").get_valid_intervals_s()
    return max(
        min(span.end_s or np.inf, stop_s) - max(span.start_s, start_s) for start_s, stop_s in intervals_s
    )


def _estimate_movement_duration_s(signal: Signal, start_s: float, length_s: float) -> float:
    """Estimate the duration from the 5% and 95% points of the cumulative power above the noise floor."""
    start_row = round((start_s + EDGE_FRACTION * length_s) * signal.rate_hz)
    stop_row = round((start_s + (1 - EDGE_FRACTION) * length_s) * signal.rate_hz)
    if stop_row - start_row < max(2 * signal.rate_hz, 8):
        return length_s
    envelope = compute_envelope(signal.values[start_row:stop_row], signal.rate_hz, stop_row - start_row)
    power = np.square(envelope.level)
    noise_floor = np.quantile(power, 0.2)
    # Without a peak above the noise floor, the span has no onset or end of movement.
    if not power.max() > 4 * noise_floor:
        return length_s
    excess = (power - 2 * noise_floor).clip(min=0)
    onset_row, end_row = np.searchsorted(excess.cumsum(), excess.sum() * np.array([0.05, 0.95]))
    return float(end_row - onset_row) / 0.9 / signal.rate_hz


def normalise_gain(csi: np.ndarray) -> np.ndarray:
    """Return 4a / (a + gain), where gain is the upper quartile of each packet's amplitudes a.

    The function saturates, so a very large constant value remains constant when the gain varies.
    """
    step = -(-csi.shape[1] // _MAX_SUBCARRIERS)
    amplitude = np.abs(csi[:, ::step, :_MAX_ANTENNAS]).astype(np.float32, copy=False)
    ordered = np.sort(amplitude.reshape(len(amplitude), -1), axis=1)
    value_count = ordered.shape[1]
    # With one value per packet, gain is indistinguishable from movement, so it is assumed constant.
    gain = ordered[:, 3 * value_count // 4] if value_count > 1 else np.median(ordered, keepdims=True)
    return 4 * amplitude / (amplitude + gain.reshape(-1, 1, 1) + np.float32(1e-30))
