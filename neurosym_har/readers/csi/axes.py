"""Identification of the time, subcarrier and antenna axes of a CSI array."""

import math
from pathlib import Path

import numpy as np

from neurosym_har.errors import InputError, emit_notice
from neurosym_har.readers.formats import MMFI_FRAME_SHAPE, FormatSpec

_MAX_ANTENNA_COUNT = 16
# Subcarrier counts of CSI tools: FFT sizes, occupied subcarriers, and several antennas concatenated.
SUBCARRIER_COUNTS = frozenset(
    {64, 128, 192, 256, 512, 1024, 2048, 4096}
    | {30, 52, 53, 56, 57, 108, 114, 117, 234, 242, 245, 484, 996, 1001, 1992, 2025}
    | {90, 270, 342}
)
_TYPICAL_ANTENNA_COUNTS = (1, 2, 3, 4, 6, 9)
_OUTPUT_AXIS_ORDER = ("frame", "time", "subcarrier", "tx", "antenna")
Axes = tuple[str, ...]


def resolve_axes(path: Path, shape: tuple[int, ...], format: FormatSpec, label_count: int = 0) -> Axes:
    """Return each axis's name, from `format` or else from an unambiguous shape.

    Args:
        label_count: The number of labels that accompany the array, which helps to identify a clip axis.
    """
    if not 2 <= len(shape) <= 5 or not math.prod(shape):
        raise InputError(f"{path}: CSI must be a non-empty array with 2 to 5 axes; got shape {shape}.")
    if not format.axes:
        return _infer_axes(path, shape, label_count)
    names = set(format.axes)
    if len(names) != len(shape) or len(format.axes) != len(shape) or not {"time", "subcarrier"} <= names:
        raise InputError(
            f"{path}: format={format.text!r} does not name the axes of shape {shape}. Name each axis "
            f"once, in file order, such as {_format_axis_orders(shape)}."
        )
    return format.axes


def to_time_first(array: np.ndarray, axes: Axes) -> np.ndarray:
    """Reshape one recording to (time, subcarrier, antenna), with the antennas grouped by transmit stream."""
    ordered = array.transpose([axes.index(name) for name in _OUTPUT_AXIS_ORDER if name in axes])
    subcarrier_axis = 1 + ("frame" in axes)
    sizes, next_axis = ordered.shape, subcarrier_axis + 1
    size_groups = sizes[:subcarrier_axis], sizes[subcarrier_axis:next_axis], sizes[next_axis:]
    return ordered.reshape([math.prod(group) for group in size_groups])


def check_interleaved_antennas(path: Path, packets: np.ndarray) -> None:
    """Raise if the amplitudes of single-antenna `packets` repeat every 2 to 4 rows."""
    if packets.shape[2] > 1 or len(packets) < 32:
        return
    amplitude = np.abs(np.nan_to_num(packets[:256], posinf=0, neginf=0))
    changes = [np.median(np.abs(amplitude[lag:] - amplitude[:-lag]).mean(axis=1)) for lag in range(1, 5)]
    for period in range(2, 5):
        if min(changes[: period - 1]) > max(3 * changes[period - 1], 0.1 * amplitude.mean()):
            raise InputError(
                f"{path}: its amplitudes repeat every {period} rows, as if the rows cycle through {period} "
                f"antennas. Set the manifest column format, or --format, to interleave={period}, or to "
                "interleave=1 if each row is a packet."
            )


def check_time_first(name: str, clip: np.ndarray) -> None:
    """Reject an in-memory clip whose shape contradicts the order (time, subcarrier, antenna).

    If only its values do, emit a notice.
    """
    packet_count, subcarrier_count, antenna_count = clip.shape
    problem = (
        f"is read as {packet_count} packets x {subcarrier_count} subcarriers x {antenna_count} antennas, "
        "but its axes seem to be in another order. Transpose the clips to (clip, time, subcarrier[, antenna])"
        ", as X.transpose(0, 2, 1) does for the order (clip, channel, time) of aeon, sktime and PyTorch."
    )
    is_typical = [size in SUBCARRIER_COUNTS for size in (packet_count, subcarrier_count)]
    if antenna_count > max(_MAX_ANTENNA_COUNT, min(packet_count, subcarrier_count)) or (
        is_typical == [True, False] and subcarrier_count > 2 * packet_count
    ):
        raise InputError(f"{name}: {problem}")
    if is_possibly_transposed(clip):
        emit_notice(f"{name}: {problem}")


def is_possibly_transposed(packets: np.ndarray) -> bool:
    """Whether the shape allows time on axis 1, and the mean amplitude varies far less along that axis."""
    packet_count, subcarrier_count, _ = packets.shape
    if subcarrier_count <= packet_count or (
        subcarrier_count in SUBCARRIER_COUNTS and packet_count not in SUBCARRIER_COUNTS
    ):
        return False
    amplitude = np.abs(np.nan_to_num(packets[..., 0], posinf=0, neginf=0))
    return bool(amplitude.mean(axis=1).std() > 2 * amplitude.mean(axis=0).std())


def _infer_axes(path: Path, shape: tuple[int, ...], label_count: int) -> Axes:
    if shape[-3:] == MMFI_FRAME_SHAPE:
        return ("clip", "frame", "antenna", "subcarrier", "time")[-len(shape) :]
    recording_axes, clip_axes = _infer_recording_axes(shape), _infer_recording_axes(shape[1:])
    # MATLAB users stack clips on the last axis.
    if (
        not recording_axes
        and len(shape) > 3
        and label_count == shape[-1] != shape[0]
        and _infer_recording_axes(shape[:-1])
    ):
        return (*_infer_recording_axes(shape[:-1]), "clip")
    has_clips = clip_axes and (
        label_count == shape[0] or shape[1 + clip_axes.index("subcarrier")] in SUBCARRIER_COUNTS
    )
    # If the label count matches the first axis, that is the clip axis, unless it is time.
    if recording_axes and not (has_clips and label_count == shape[0] and recording_axes[0] != "time"):
        if not has_clips or recording_axes[0] == "time" or shape[0] in _TYPICAL_ANTENNA_COUNTS:
            return recording_axes
    elif has_clips:
        return ("clip", *clip_axes)
    raise InputError(
        f"{path}: the order of the axes in the shape {shape} is ambiguous. Set it in the manifest column "
        f"format, or with --format, such as {_format_axis_orders(shape)}."
    )


def _infer_recording_axes(shape: tuple[int, ...]) -> Axes:
    """Return the axes of `shape` as a single recording, or () if that is impossible or ambiguous."""
    if not 2 <= len(shape) <= 4:
        return ()
    time_first, time_last = _list_candidate_axes(shape)
    first_size, second_size = shape[time_first.index("time")], shape[time_last.index("time")]
    antenna_count = math.prod(shape) // (first_size * second_size)
    is_standard_order = time_first[:2] == ("time", "subcarrier")
    if antenna_count > _MAX_ANTENNA_COUNT or (
        antenna_count >= min(first_size, second_size) and not is_standard_order
    ):
        return ()
    is_subcarrier_count = [size in SUBCARRIER_COUNTS for size in (first_size, second_size)]
    if is_subcarrier_count == [True, False] and (second_size >= 100 or not is_standard_order):
        return time_last if second_size > 4 * first_size else ()
    return time_first if first_size > second_size or is_subcarrier_count == [False, True] else ()


def _list_candidate_axes(shape: tuple[int, ...]) -> tuple[Axes, Axes]:
    """Return both assignments of time and subcarrier to the two longest axes. Other axes are antennas."""
    by_size = sorted(range(len(shape)), key=lambda axis: (shape[axis], -axis))
    ranked = sorted(by_size[-2:]) + sorted(by_size[:-2])
    time_first, time_last = (
        tuple((*longest, "antenna", "tx")[ranked.index(axis)] for axis in range(len(shape)))
        for longest in (("time", "subcarrier"), ("subcarrier", "time"))
    )
    return time_first, time_last


def _format_axis_orders(shape: tuple[int, ...]) -> str:
    """List the possible axis orders of `shape` for an error message."""
    orders = [("clip", *axes) for axes in _list_candidate_axes(shape[1:])] if len(shape) > 2 else []
    if len(shape) < 5 and math.prod(sorted(shape)[:-2]) <= _MAX_ANTENNA_COUNT:
        orders = [*_list_candidate_axes(shape), *orders[:1]]
    if len(shape) == 4:
        orders.append(("frame", "antenna", "subcarrier", "time"))
    return " or ".join(",".join(axes) for axes in orders)
