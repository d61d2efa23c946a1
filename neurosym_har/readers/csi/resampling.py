"""Resampling of irregularly timed packets to rows at a uniform rate, identical for files and streams."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from neurosym_har.errors import InputError, emit_notice
from neurosym_har.readers.csi.timing import get_gap_threshold_rows
from neurosym_har.recordings import Signal
from neurosym_har.support.files import MEGABYTE
from neurosym_har.support.lazy import LazyArray

# Below this packet density, fast movements alias to slow ones.
_MIN_PACKETS_PER_ROW = 0.4
# The duration over which the density is measured. Bursty traffic needs longer to average out.
_PERIODIC_DENSITY_WINDOW_S, _BURSTY_DENSITY_WINDOW_S = 1.0, 2.0
# Traffic is bursty if this fraction of its packet intervals is below a quarter of the mean interval.
_MIN_BURST_FRACTION = 0.1
_MAX_PACKETS_PER_ROW = 1000
_MAX_EAGER_PADDING_BYTES, _MAX_PADDING_BYTES = 16 * MEGABYTE, 1024 * MEGABYTE


class RowBlock(NamedTuple):
    """Consecutive resampled rows.

    Attributes:
        start_row: The index of the first row. Rows between the previous block and this one are a gap.
        values: Shape (time, subcarrier, antenna).
    """

    start_row: int
    values: np.ndarray


class SparseRowBlock(RowBlock):
    """Rows computed from too few packets to resolve movement, which are treated as a gap."""


def is_bursty(times_s: np.ndarray, nominal_hz: float) -> bool:
    """Whether packets arrive in bursts or at random, as in ordinary traffic, instead of periodically."""
    steps_s = times_s[1:] - times_s[:-1]
    return int(np.count_nonzero(steps_s < 0.25 / nominal_hz)) > max(_MIN_BURST_FRACTION * len(steps_s), 8)


class PacketResampler:
    """Incrementally resamples packets to a uniform rate.

    Periodic traffic uses nearest-neighbour resampling: a packet is assigned to the nearest row, or to the
    next if that is occupied, and an empty row repeats the nearest packet. For bursty traffic, a row has the
    mean amplitude of its packets and empty rows are interpolated linearly. Gain and phase vary per packet, so
    amplitudes are averaged after gain normalization, and a row keeps the gain and phases of one packet.

    Args:
        rate_hz: The output rate.
        nominal_hz: The rate of the first packets.
        bursty: Whether to use the method for bursty traffic.

    Attributes:
        used_packet_count: The number of packets that contributed to the output.
        sparse_row_count: The number of rows returned in a `SparseRowBlock`.
    """

    def __init__(self, rate_hz: float, nominal_hz: float, bursty: bool = False) -> None:
        self.rate_hz, self.bursty = rate_hz, bursty
        self.used_packet_count = self.sparse_row_count = 0
        density_window_s = _BURSTY_DENSITY_WINDOW_S if bursty else _PERIODIC_DENSITY_WINDOW_S
        history_length = min(max(round(_MIN_PACKETS_PER_ROW * rate_hz * density_window_s), 8), 10_000)
        self._recent_steps = np.full(history_length, max(int(rate_hz / nominal_hz), 1))
        self._last_nearest_row = self._last_row = -1
        self._last_values: np.ndarray | None = None
        self._pending: tuple[np.ndarray, ...] = ()

    @property
    def row_count(self) -> int:
        """The number of rows produced so far, including gaps."""
        return self._last_row + 1

    def feed(self, times_s: np.ndarray, values: np.ndarray, final: bool = False) -> list[RowBlock]:
        """Consume packets with shape (packet, ...) and return the rows that they complete."""
        nearest_rows = np.rint(times_s * self.rate_hz).astype(np.int64)
        steps = nearest_rows - np.concatenate([[self._last_nearest_row], nearest_rows])[:-1]
        is_sparse = self._detect_sparse(steps)
        if self.bursty:
            rows, values, is_sparse = self._average_bursts(nearest_rows, values, is_sparse, final)
        else:
            rows, values, is_sparse = self._assign_rows(nearest_rows, steps, values, is_sparse)
        if len(nearest_rows):
            self._last_nearest_row = int(nearest_rows[-1])
        return self._fill_empty_rows(rows, values, is_sparse) if len(rows) else []

    def report_sparse_rows(self, name: object) -> None:
        if self.sparse_row_count:
            emit_notice(
                f"{name}: for {self.sparse_row_count / self.rate_hz:.1f} s there are fewer than "
                f"{_MIN_PACKETS_PER_ROW * self.rate_hz:g} packets per second, too few for "
                f"{self.rate_hz:g} Hz. No window covers that time. Check the sender and rate_hz."
            )

    def _detect_sparse(self, steps: np.ndarray) -> np.ndarray:
        """Return, for each packet, whether the recent packet density is below `_MIN_PACKETS_PER_ROW`."""
        history_length = len(self._recent_steps)
        # A pause is already a gap, so it must not mark the packets after it as sparse.
        is_gap = steps > get_gap_threshold_rows(self.rate_hz)
        recent_steps = np.concatenate([self._recent_steps, np.where(is_gap, 3, steps)])
        self._recent_steps, cumulative_rows = recent_steps[-history_length:], recent_steps.cumsum()
        spanned_rows = cumulative_rows[history_length:] - cumulative_rows[:-history_length]
        return spanned_rows > history_length / _MIN_PACKETS_PER_ROW

    def _assign_rows(
        self, nearest_rows: np.ndarray, steps: np.ndarray, values: np.ndarray, is_sparse: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        is_late = self._last_row > self._last_nearest_row
        rows = nearest_rows
        if is_late or not steps.all():
            # A step of 0 rows delays packets by one row, until a step of several rows absorbs the delay.
            latest_change = np.maximum.accumulate(np.where(steps != 1, np.arange(len(steps)), -1))
            rows = nearest_rows + np.append(steps == 0, is_late)[latest_change]
            has_row = rows > np.concatenate([[self._last_row], rows])[:-1]
            if not has_row.all():
                rows, values, is_sparse = rows[has_row], values[has_row], is_sparse[has_row]
        self.used_packet_count += len(rows)
        return rows, values, is_sparse

    def _average_bursts(
        self, nearest_rows: np.ndarray, values: np.ndarray, is_sparse: np.ndarray, final: bool
    ) -> tuple[np.ndarray, ...]:
        arrays: tuple[np.ndarray, ...] = nearest_rows, values, is_sparse
        if self._pending:
            arrays = tuple(map(np.concatenate, zip(self._pending, arrays, strict=True)))
        is_within_limit = np.arange(len(arrays[0])) - arrays[0].searchsorted(arrays[0]) < _MAX_PACKETS_PER_ROW
        if not is_within_limit.all():  # Bounds memory use if the device clock stops.
            arrays = tuple(array[is_within_limit] for array in arrays)
        # The last row is incomplete until a packet of a later row arrives.
        complete_count = (
            len(arrays[0]) if final or not len(arrays[0]) else arrays[0].searchsorted(arrays[0][-1])
        )
        self._pending = tuple(array[complete_count:].copy() for array in arrays)
        nearest_rows, values, is_sparse = (array[:complete_count] for array in arrays)
        self.used_packet_count += len(nearest_rows)
        rows, first_indices, counts = np.unique(nearest_rows, return_index=True, return_counts=True)
        multi_packet_rows = np.flatnonzero(counts > 1)
        profiles = _normalize_amplitudes(values[first_indices[multi_packet_rows]])
        profile_sums = profiles.copy()
        for rank in range(1, counts.max(initial=0)):
            remaining = np.flatnonzero(counts[multi_packet_rows] > rank)
            packet_indices = first_indices[multi_packet_rows[remaining]] + rank
            profile_sums[remaining] += _normalize_amplitudes(values[packet_indices])
        mean_profiles = profile_sums / counts[multi_packet_rows, None, None].astype(np.float32)
        values = values[first_indices]
        values[multi_packet_rows] = _apply_profiles(values[multi_packet_rows], profiles, mean_profiles)
        return rows, values, is_sparse[first_indices]

    def _fill_empty_rows(self, rows: np.ndarray, values: np.ndarray, is_sparse: np.ndarray) -> list[RowBlock]:
        """Fill the rows without packets, and split the result into blocks at gaps and changes of sparsity."""
        previous_values = values[:1] if self._last_values is None else self._last_values
        start_row = self._last_row + 1
        self._last_row, self._last_values = int(rows[-1]), values[-1:].copy()
        if self._last_row - start_row + 1 == len(rows) and not is_sparse.any():
            return [RowBlock(start_row, values)]
        steps = np.diff(rows, prepend=start_row - 1)
        is_gap = steps > get_gap_threshold_rows(self.rate_hz)
        counts = np.where(is_gap, 1, steps)
        ends = counts.cumsum()
        next_packet = np.repeat(np.arange(len(rows)), counts)
        distance = ends[next_packet] - np.arange(1, ends[-1] + 1)
        previous_weight = distance / steps[next_packet]
        nearest_packet = next_packet - (previous_weight >= 0.5)
        filled = values[nearest_packet]
        filled[nearest_packet < 0] = previous_values
        if self.bursty:
            empty_rows = np.flatnonzero(distance)
            is_previous_nearer = previous_weight[empty_rows] >= 0.5
            farther_packet = next_packet[empty_rows] - 1 + is_previous_nearer
            farther_values = values[farther_packet]
            farther_values[farther_packet < 0] = previous_values
            weight = np.minimum(previous_weight, 1 - previous_weight)[empty_rows, None, None].astype(
                np.float32
            )
            profiles = _normalize_amplitudes(filled[empty_rows])
            interpolated = profiles + weight * (_normalize_amplitudes(farther_values) - profiles)
            filled[empty_rows] = _apply_profiles(filled[empty_rows], profiles, interpolated)
        self.sparse_row_count += int(counts[is_sparse].sum())
        block_starts = np.flatnonzero(is_gap[1:] | (is_sparse[1:] != is_sparse[:-1])) + 1
        blocks = []
        for begin, end in pairwise([0, *block_starts.tolist(), len(rows)]):
            block_type = SparseRowBlock if is_sparse[begin] else RowBlock
            block_values = filled[ends[begin] - counts[begin] : ends[end - 1]]
            blocks.append(block_type(int(rows[begin] - counts[begin]) + 1, block_values))
        return blocks


def _normalize_amplitudes(values: np.ndarray) -> np.ndarray:
    """Divide each packet's amplitudes by their mean (the gain), giving its amplitude profile."""
    amplitude = np.abs(values)
    gain = amplitude.mean(axis=(1, 2), keepdims=True)
    amplitude /= np.where(gain > 0, gain, 1)
    return amplitude


def _apply_profiles(packets: np.ndarray, profiles: np.ndarray, target_profiles: np.ndarray) -> np.ndarray:
    """Rescale `packets` in place from `profiles` to `target_profiles`. Zeros have no phase and stay 0."""
    packets *= target_profiles / np.maximum(profiles, 1e-12)
    return packets


def join_row_blocks(name: object, blocks: list[RowBlock], rate_hz: float) -> Signal:
    """Concatenate row blocks into one signal, padding each gap with the preceding row."""
    gaps: list[list[int]] = []
    row_count = 0
    for block in blocks:
        stop = block.start_row + len(block.values)
        valid_start = stop if isinstance(block, SparseRowBlock) else block.start_row
        if gaps and gaps[-1][1] == row_count:
            gaps[-1][1] = valid_start
        elif valid_start > row_count:
            gaps.append([row_count, valid_start])
        row_count = stop
    gaps_s = tuple((start / rate_hz, stop / rate_hz) for start, stop in gaps)
    measured = blocks[0].values if len(blocks) == 1 else np.concatenate([block.values for block in blocks])
    if len(measured) == row_count:
        return Signal(measured, rate_hz, gaps_s)
    padding_bytes = (row_count - len(measured)) * measured[:1].nbytes
    if padding_bytes > _MAX_PADDING_BYTES:
        raise InputError(
            f"{name}: has {(row_count - len(measured)) / rate_hz:,.0f} s of gaps, and padding them would "
            "exceed the limit of 1 GB. Split the capture at its pauses."
        )
    rows = np.concatenate(
        [np.arange(block.start_row, block.start_row + len(block.values)) for block in blocks]
    )

    def read_rows(row_indices: np.ndarray) -> np.ndarray:
        return measured[(rows.searchsorted(row_indices, "right") - 1).clip(0)]

    values = LazyArray((row_count, *measured.shape[1:]), measured.dtype, read_rows)
    return Signal(values if padding_bytes > _MAX_EAGER_PADDING_BYTES else values[:], rate_hz, gaps_s)
