"""Detection of seams: rows at which the whole channel jumps because two recordings were concatenated.

A seam is an ideal step in the gain-normalised amplitude of every antenna. Movement changes the channel
gradually, a gain step does not change it at all after normalisation, and an outlier does not persist.
"""

from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from neurosym_har.recordings import Recording, Signal, Source
from neurosym_har.windows.movement import compute_moving_mean, normalise_gain

# The mean channels over this duration before and after a row are compared.
_SIDE_S, _MIN_SIDE_ROWS = 1.0, 10
# The minimum change in the shape of every antenna's channel, which is about a relative change in amplitude.
_MIN_JUMP = 0.02
# Limits on the deviation from an ideal step, as fractions of the jump: for each row within `_NEAR_S` of the
# seam, and for the root mean square over both sides.
_NEAR_S, _MAX_NEAR_DEVIATION, _MAX_RMS_DEVIATION = 0.25, 0.2, 0.12
# With fewer subcarriers, a channel's shape is indistinguishable from its gain.
_MIN_SUBCARRIERS = 8
_MAX_ANTENNAS, _MAX_VALUES_PER_ROW = 3, 48
_VALUES_PER_BLOCK = 2**22

_seam_cache: WeakKeyDictionary[Source, list[int]] = WeakKeyDictionary()


def add_seam_gaps(recording: Recording, source: Source) -> Signal:
    """Return the signal of `source`. The recording's CSI gets an empty gap at each seam."""
    signal = source.signal
    if source is not recording.sources.get("csi"):
        return signal
    if source not in _seam_cache:
        _seam_cache[source] = find_seam_rows(signal)
    seams_s = [(row / signal.rate_hz, row / signal.rate_hz) for row in _seam_cache[source]]
    return replace(signal, gaps_s=tuple(sorted([*signal.gaps_s, *seams_s]))) if seams_s else signal


def find_seam_rows(signal: Signal) -> list[int]:
    """Return the first row after each seam of a CSI signal, ascending."""
    _, subcarrier_count, antenna_count = signal.values.shape
    if subcarrier_count < _MIN_SUBCARRIERS:
        return []
    side_rows = max(round(_SIDE_S * signal.rate_hz), _MIN_SIDE_ROWS)
    block_rows = max(_VALUES_PER_BLOCK // (subcarrier_count * antenna_count), 4 * side_rows)
    seam_rows = set()
    for interval_s in signal.get_valid_intervals_s():
        start_row, stop_row = (round(time_s * signal.rate_hz) for time_s in interval_s)
        for start in range(start_row, stop_row - 2 * side_rows + 1, block_rows):
            csi = signal.values[start : min(start + block_rows + 2 * side_rows, stop_row)]
            seam_rows.update((start + _find_steps(csi, side_rows)).tolist())
    return sorted(seam_rows)


def _find_steps(csi: np.ndarray, side_rows: int) -> np.ndarray:
    """Return the rows of (time, subcarrier, antenna) `csi` at which the channel has a step."""
    antenna_count = min(csi.shape[2], _MAX_ANTENNAS)
    stride = -(-csi.shape[1] * antenna_count // _MAX_VALUES_PER_ROW)
    # Each antenna is normalised as a packet of its own, because it has its own gain.
    packets = csi[:, ::stride, :antenna_count].transpose(0, 2, 1).reshape(len(csi) * antenna_count, -1, 1)
    amplitude = normalise_gain(packets).reshape(len(csi), -1)
    rows = _find_candidate_rows(amplitude, side_rows)
    if not len(rows):
        return rows
    return rows[_is_step(amplitude[rows[:, None] + np.arange(-side_rows, side_rows)], antenna_count)]


def _find_candidate_rows(amplitude: np.ndarray, side_rows: int) -> np.ndarray:
    """Return the rows at which the distance between the means of the two sides has a sharp peak."""
    means = compute_moving_mean(amplitude, side_rows)
    jumps = means[side_rows:] - means[:-side_rows]
    distance = np.sqrt(np.vecdot(jumps, jumps))
    # At an ideal step, the distance rises and then falls by 1 / side_rows of its peak in each row.
    slopes = np.diff(distance, prepend=0, append=0) * side_rows
    peaks = np.flatnonzero((slopes[:-1] > distance / 2) & (slopes[1:] < -distance / 2))
    neighbours = distance.take(peaks[:, None] + np.arange(-side_rows // 2, side_rows // 2), mode="clip")
    return side_rows + peaks[distance[peaks] >= neighbours.max(axis=1)]


def _is_step(blocks: np.ndarray, antenna_count: int) -> np.ndarray:
    """Return which of the (candidate, time, antenna * subcarrier) `blocks` have a step at their centre."""
    side_rows = blocks.shape[1] // 2
    before = blocks[:, :side_rows].mean(axis=1, keepdims=True)
    jump = blocks[:, side_rows:].mean(axis=1) - before[:, 0]
    # The projection onto the jump averages out the noise. It is 0 before an ideal step and 1 after it.
    projection = np.matvec(blocks - before, jump) / (np.vecdot(jump, jump)[:, None] + 1e-12)
    deviation = np.abs(projection - np.repeat([0, 1], side_rows))
    near_rows = round(side_rows * _NEAR_S / _SIDE_S)
    # A repeated row replaces a lost packet, during which a movement may have advanced.
    is_repeated = (np.diff(blocks[:, side_rows - 3 : side_rows + 3], axis=1) == 0).all(axis=2)
    is_step = (
        (deviation[:, side_rows - near_rows : side_rows + near_rows].max(axis=1) <= _MAX_NEAR_DEVIATION)
        & (np.square(deviation).mean(axis=1) <= _MAX_RMS_DEVIATION**2)
        & ~is_repeated.any(axis=1)
    )
    shape_change = _measure_shape_change(jump.reshape(len(jump), antenna_count, -1))
    return is_step & (shape_change.min(axis=1) >= _MIN_JUMP)


def _measure_shape_change(jump: np.ndarray) -> np.ndarray:
    """Return the median absolute deviation over the last axis, which ignores gain and a few subcarriers."""
    return np.median(np.abs(jump - np.median(jump, axis=-1, keepdims=True)), axis=-1)
