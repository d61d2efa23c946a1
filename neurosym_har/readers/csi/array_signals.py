"""Conversion of CSI from an array file or table to a uniformly sampled signal."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from neurosym_har.errors import InputError, emit_notice
from neurosym_har.readers.arrays import ArrayVariable
from neurosym_har.readers.csi.array_files import CsiArray
from neurosym_har.readers.csi.axes import check_interleaved_antennas, is_possibly_transposed, to_time_first
from neurosym_har.readers.csi.encodings import get_decoder, infer_encoding
from neurosym_har.readers.csi.resampling import PacketResampler, is_bursty, join_row_blocks
from neurosym_har.readers.csi.timing import UnknownRateError, estimate_nominal_rate_hz, validate_rate
from neurosym_har.readers.unreadable import UnreadableFileError
from neurosym_har.recordings import Signal
from neurosym_har.support.cache import hash_source_code, load_or_compute_array, make_cache_key
from neurosym_har.support.files import MEGABYTE, hash_content
from neurosym_har.support.lazy import LazyArray

MAX_IN_MEMORY_BYTES = 32 * MEGABYTE
CHUNK_BYTES = 32 * MEGABYTE
# Timestamps without a unit get the one of s, ms, µs and ns that gives the rate nearest to this.
_TYPICAL_RATE_HZ = 60.0
_MIN_CHECKED_PACKETS, _MAX_CHECKED_PACKETS = 32, 1024


def read_csi_array(csi_array: CsiArray, rate_hz: float | None) -> Signal:
    """Read a single recording, resampled to `rate_hz` or by default to the file's rate."""
    path = csi_array.path
    if csi_array.clip_count:
        raise InputError(
            f"{path}: holds {csi_array.clip_count:,} clips, not one recording. Pass it as DATA, or to "
            "read_recordings, which returns one recording per clip."
        )
    times_s, rate_hz = compute_packet_times_s(csi_array, rate_hz)
    packets = _load_packets(csi_array)
    if decode := get_decoder(_validate_packets(csi_array, packets[:_MAX_CHECKED_PACKETS])):
        stored = packets
        is_loaded = isinstance(stored, np.ndarray)
        packets = (
            decode(stored[:])
            if is_loaded
            else LazyArray(stored.shape, stored.dtype, lambda rows: decode(stored[rows]))
        )
    chunk_length = max(1, CHUNK_BYTES // (8 * math.prod(packets.shape[1:])))
    chunks = (packets[start : start + chunk_length] for start in range(0, len(packets), chunk_length))
    missing_counts = np.concatenate([*map(_count_missing_values, chunks)])
    if missing_counts.min() == math.prod(packets.shape[1:]):
        raise UnreadableFileError(f"{path}: holds only NaN or infinite values. Export the CSI again.")
    # A value missing from every packet is an unused subcarrier. A packet with more missing values is lost.
    valid_indices = np.flatnonzero(missing_counts == missing_counts.min())
    if lost_count := len(packets) - len(valid_indices):
        emit_notice(f"{path}: dropped {lost_count:,} of {len(packets):,} packets with missing values.")

    def read_packets(packet_indices: np.ndarray) -> np.ndarray:
        values = packets[packet_indices]
        return np.nan_to_num(values, posinf=0, neginf=0) if missing_counts.min() else values

    nominal_hz = rate_hz if csi_array.clock.times is None else estimate_nominal_rate_hz(times_s) or rate_hz
    is_in_memory = isinstance(packets, np.ndarray)
    resampler = PacketResampler(rate_hz, nominal_hz, bursty=is_in_memory and is_bursty(times_s, nominal_hz))
    # For a disk-backed array, resample the packet indices instead of the values.
    values = read_packets(valid_indices) if is_in_memory else valid_indices
    signal = join_row_blocks(path, resampler.feed(times_s[valid_indices], values, final=True), rate_hz)
    resampler.report_sparse_rows(path)
    if is_in_memory:
        return signal
    packet_indices, shape = signal.values, (len(signal.values), *packets.shape[1:])
    lazy_values = LazyArray(shape, packets.dtype, lambda rows: read_packets(packet_indices[rows]))
    return replace(signal, values=lazy_values)


def describe_csi_array(csi_array: CsiArray, rate_hz: float | None) -> dict[str, Any]:
    """Implement `describe_csi` for an array file or table."""
    recording = split_into_clips(csi_array)[0] if csi_array.clip_count else csi_array
    packets = _convert_packets(recording, recording.variable.load(), slice(_MAX_CHECKED_PACKETS))
    encoding = _validate_packets(recording, packets[:_MAX_CHECKED_PACKETS])
    try:
        times_s, rate_hz = compute_packet_times_s(recording, rate_hz)
        rate_hz = round((len(times_s) - 1) / times_s[-1], 6) if times_s[-1] else rate_hz
    except UnknownRateError:
        rate_hz = None
    shape = list(recording.recording_shape)
    description: dict[str, Any] = {"format": csi_array.file_type, "shape": shape, "rate_hz": rate_hz}
    if csi_array.clip_count:
        description["clips"] = csi_array.clip_count
    if csi_array.labels is not None:
        names, counts = np.unique(csi_array.labels, return_counts=True)
        description["labels"] = dict(zip(names.tolist(), counts.tolist(), strict=True))
    description["variable"] = csi_array.name or None
    return {**description, "axes_in_file": list(csi_array.axes), "values_in_file": encoding}


def split_into_clips(csi_array: CsiArray) -> list[CsiArray]:
    """Split an array along its clip axis. Each clip has its label, and the file is loaded only once."""
    axis, load = csi_array.axes.index("clip"), cache(csi_array.variable.load)
    shape = csi_array.variable.shape[:axis] + csi_array.variable.shape[axis + 1 :]
    axes = csi_array.axes[:axis] + csi_array.axes[axis + 1 :]
    if csi_array.labels is not None and len(csi_array.labels) not in (1, csi_array.clip_count):
        raise InputError(
            f"{csi_array.path}: has {csi_array.clip_count:,} clips and {len(csi_array.labels):,} labels. "
            "Check that they belong together."
        )

    def select_clip(index: int) -> CsiArray:
        variable = ArrayVariable(shape, lambda: [np.moveaxis(part, axis, 0)[index] for part in load()])
        labels = None if csi_array.labels is None else csi_array.labels[[index % len(csi_array.labels)]]
        path = csi_array.path.with_name(f"{csi_array.path.name}[{index}]")
        return replace(csi_array, path=path, file_type="clip", variable=variable, axes=axes, labels=labels)

    return [select_clip(index) for index in range(csi_array.clip_count)]


def compute_packet_times_s(csi_array: CsiArray, rate_hz: float | None) -> tuple[np.ndarray, float]:
    """Return each packet's time in seconds since the first packet, and the output rate in Hz."""
    path, packet_count = csi_array.path, csi_array.recording_shape[0]
    rate_hz = validate_rate(path, rate_hz)
    if csi_array.clock.times is not None:
        times = csi_array.clock.times.astype(float)
        if len(times) != packet_count or not np.isfinite(times).all() or (np.diff(times) < 0).any():
            raise InputError(f"{path}: time_s must be {packet_count:,} increasing times, one per packet.")
        times = _interpolate_coarse_times(times - times[0])
        # Unitless timestamps with a constant step of 1 are row indices.
        if times[-1] and (csi_array.clock.unit_s or (np.diff(times) != 1).any()):
            times_s = times * (csi_array.clock.unit_s or _infer_time_unit_s(times, rate_hz))
            rate_hz = rate_hz or estimate_nominal_rate_hz(times_s) or 1.0
            if times_s[-1] * rate_hz > 100 * packet_count + 1e6:
                raise InputError(f"{path}: its timestamps are over 99% gaps. Split the file at the gaps.")
            return times_s, rate_hz
    rate_hz = rate_hz or validate_rate(path, csi_array.clock.rate_hz)
    if rate_hz is None:
        raise UnknownRateError(path)
    return np.arange(packet_count) / rate_hz, rate_hz


def _interpolate_coarse_times(times: np.ndarray) -> np.ndarray:
    """Distribute packets that share a timestamp of a coarse clock evenly up to the next tick."""
    ticks, first_indices, counts = np.unique(times, return_index=True, return_counts=True)
    if np.median(counts) < 2:
        return times
    if len(ticks) < 3:  # No complete tick was observed, so the rate is unknown.
        return np.zeros_like(times)
    tick, median_count = np.diff(ticks).min(), np.median(counts[1:-1])
    rank = np.arange(len(times)) - np.repeat(first_indices, counts)
    # The first and last ticks are only partly covered by the recording.
    rank[: counts[0]] += int(max(median_count - counts[0], 0))
    packets_per_tick = counts.astype(float)
    packets_per_tick[[0, -1]] = np.maximum(packets_per_tick[[0, -1]], median_count)
    interpolated = times + tick * rank / np.repeat(packets_per_tick, counts)
    return interpolated - interpolated[0]


def _infer_time_unit_s(times: np.ndarray, rate_hz: float | None) -> float:
    nominal_hz = estimate_nominal_rate_hz(times) or 1.0
    return 1000.0 ** min(round(math.log(nominal_hz / (rate_hz or _TYPICAL_RATE_HZ), 1000)), 0)


def _validate_packets(csi_array: CsiArray, packets: np.ndarray) -> str:
    """Check the first packets for signs of a misread layout, and return their encoding."""
    path, format = csi_array.path, csi_array.format
    _reject_time_column(csi_array, packets)
    encoding = infer_encoding(path, packets, format.value_encoding, csi_array.expected_encoding)
    if not format.interleave_count and csi_array.file_type != "clip":
        check_interleaved_antennas(path, packets)
    # A table's rows are packets by default, whereas an array's axes are inferred or asked for.
    is_assumed_order = csi_array.file_type == "table" and not format.axes and csi_array.clock.times is None
    if is_assumed_order and csi_array.labels is None and is_possibly_transposed(packets):
        raise InputError(
            f"{path}: its rows may be subcarriers instead of packets. Set the manifest column format, or "
            "--format, to time,subcarrier or subcarrier,time."
        )
    return encoding


def _reject_time_column(csi_array: CsiArray, packets: np.ndarray) -> None:
    """Raise if a column is strictly increasing, which indicates a time or index column, not a subcarrier."""
    if len(csi_array.axes) != 2 or len(packets) < _MIN_CHECKED_PACKETS:
        return
    is_increasing = (packets[1:, :, 0].real > packets[:-1, :, 0].real).all(axis=0)
    if 0 < is_increasing.mean() < 0.5:
        raise InputError(
            f"{csi_array.path}: column {is_increasing.argmax() + 1} increases with every packet, like a time "
            "or an index. Remove it, or save an .npz with the times as time_s."
        )


def _count_missing_values(values: np.ndarray) -> np.ndarray:
    finite = np.isfinite(values)
    return np.zeros(len(values), int) if finite.all() else (~finite).sum(axis=(1, 2))


def _load_packets(csi_array: CsiArray) -> np.ndarray | LazyArray:
    """Return all packets with shape (packet, subcarrier, antenna), backed by disk if the array is large."""
    shape, size_bytes = csi_array.recording_shape, 8 * math.prod(csi_array.variable.shape)
    load = csi_array.variable.load
    if size_bytes <= MAX_IN_MEMORY_BYTES or csi_array.file_type in ("table", "clip"):
        return _convert_packets(csi_array, load(), slice(None))
    dtype = np.complex64 if csi_array.variable.is_complex else np.float32
    is_time_major = csi_array.axes[0] == "time" and "frame" not in csi_array.axes
    if csi_array.file_type == "npy" and is_time_major and np.argmax(load()[0].strides) == 0:
        return LazyArray(shape, dtype, lambda rows: _convert_packets(csi_array, load(), rows))
    outer_length = csi_array.variable.shape[_get_outer_axis(csi_array)]
    chunk_length = max(1, CHUNK_BYTES * outer_length // size_bytes)

    def iter_chunks() -> Iterator[np.ndarray]:
        parts = load()
        return (
            _convert_packets(csi_array, parts, slice(start, start + chunk_length))
            for start in range(0, outer_length, chunk_length)
        )

    conversion_options = csi_array.name, csi_array.variable.shape, csi_array.axes, csi_array.format.text
    key = make_cache_key(hash_source_code("readers"), hash_content(csi_array.path), *conversion_options)
    return load_or_compute_array("array", key, shape, dtype, iter_chunks)


def _get_outer_axis(csi_array: CsiArray) -> int:
    return csi_array.axes.index("frame" if "frame" in csi_array.axes else "time")


def _convert_packets(csi_array: CsiArray, parts: list[np.ndarray], selection: Any) -> np.ndarray:
    """Convert the selected packets or frames to complex64, or to float32."""
    index = (slice(None),) * _get_outer_axis(csi_array) + (selection,)
    real, *imaginary = (to_time_first(part[index], csi_array.axes) for part in parts)
    if real.dtype.kind not in "iufc":
        raise InputError(f"{csi_array.path}: has dtype {real.dtype}; a numeric dtype is required.")
    with np.errstate(over="ignore", invalid="ignore"):
        dtype = np.complex64 if imaginary or real.dtype.kind == "c" else np.float32
        values = real.astype(dtype, order="C", subok=False, copy=not real.flags.writeable)
        if imaginary:
            values.imag = imaginary[0]
        return values
