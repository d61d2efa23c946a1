"""Keypoints in arrays without axis names: NumPy files, and the decoding that other formats share."""

import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from neurosym_har.errors import InputError, emit_notice, format_short_list
from neurosym_har.readers.arrays import read_npy, read_npz
from neurosym_har.readers.keypoints.detections import MAX_FRAME_COUNT, Detections, mask_invalid_points
from neurosym_har.readers.keypoints.skeletons import (
    JOINT_COUNTS,
    MEDIAPIPE_JOINT_COUNT,
    measure_skeleton_cost,
)

# The width is the number of values in a flattened frame. Only MediaPipe has over three values per joint.
JOINT_COUNT_BY_WIDTH = {count * channels: count for count in JOINT_COUNTS for channels in (2, 3)}
JOINT_COUNT_BY_WIDTH |= {MEDIAPIPE_JOINT_COUNT * channels: MEDIAPIPE_JOINT_COUNT for channels in (4, 5)}
# Widths that are no radio's subcarrier count. In contrast, 52 matches both Halpe-26 and an ESP32.
POSE_ONLY_WIDTHS = (34, 66, 75, 99, 132, 165)
# In MediaPipe Holistic, the hands and optionally the face follow the body's four values per joint.
_HOLISTIC_WIDTHS, _HOLISTIC_BODY_WIDTH = (258, 1662), 4 * MEDIAPIPE_JOINT_COUNT
# Larger coordinates are pixels: neither metres nor normalized to the image size.
_MAX_NON_PIXEL_COORDINATE = 20
_NPZ_KEYS = ("positions_2d", "keypoints", "positions_3d")
_MAX_CHANNEL_COUNT = 5
_MAX_TYPICAL_PERSON_COUNT = 10
_SAMPLE_FRAME_COUNT = 100
# Planar order requires human proportions, and a clearly lower cost than interleaved order.
_MAX_PLANAR_DEVIATION, _MAX_PLANAR_COST_RATIO = 0.6, 0.9
# Above this deviation from human proportions, the column order is reported as doubtful.
_MAX_BODY_DEVIATION = 0.75


def is_keypoint_array(path: Path) -> bool:
    """Detect keypoints by the shape of a `.npy` file or the keys of a `.npz` file."""
    with suppress(InputError, OSError, zipfile.BadZipFile):
        if path.suffix.lower() == ".npz":
            with zipfile.ZipFile(path) as archive:
                return any(f"{key}.npy" in archive.namelist() for key in _NPZ_KEYS)
        array = read_npy(path)
        if array.dtype.kind not in "iuf" or not array.size:
            return False
        if array.ndim == 2:
            return _is_flattened_pose(array[:_SAMPLE_FRAME_COUNT])
        # MoveNet has singleton axes between the frame axis and the joint axis.
        is_single_person = array.ndim > 2 and set(array.shape[1:-2]) <= {1}
        return is_single_person and array.shape[-2] in JOINT_COUNTS and _has_channel_axis(array)
    return False


def read_keypoint_array(path: Path, skeleton: str | None) -> Detections:
    """Read an array of shape (frame, [person,] joint, channel) or (frame, joint * channel)."""
    content = {"keypoints": read_npy(path)} if path.suffix.lower() == ".npy" else read_npz(path)
    if "positions_3d" in content and "positions_2d" not in content:
        raise make_3d_error(path)
    array = _unwrap_array(next((content[key] for key in _NPZ_KEYS if key in content), content), path)
    if not array.size or not array.ndim or len(array) > MAX_FRAME_COUNT:
        raise InputError(f"{path}: must have 1 to {MAX_FRAME_COUNT:,} frames; got shape {array.shape}.")
    if array.ndim > 3 and len(array) == 1:  # A batch of one clip.
        array = array[0]
    if array.ndim == 2 and array.dtype.kind in "iuf":
        array = unflatten_joints(array, path)
    if array.ndim < 3 or not _has_channel_axis(array) or array.dtype.kind not in "iuf":
        raise InputError(
            f"{path}: keypoints must be real numbers of shape (frames, joints, 2); got {array.dtype} of "
            f"shape {array.shape}. Reshape the array."
        )
    if _is_second_axis_time(array):
        raise InputError(
            f"{path}: shape {array.shape} appears to be several clips or people, with frames on the second "
            "axis. Save one clip per file, as (frames, joints, 2) or (frames, people, joints, 2)."
        )
    metadata = content.get("metadata")
    layout_name = metadata.get("layout_name") if isinstance(metadata, dict) else None
    layout = layout_name if isinstance(layout_name, str) and not skeleton else None
    points = array.reshape(-1, *array.shape[-2:])
    frame_indices = np.arange(len(points)) // (len(points) // len(array))
    format_name = "videopose3d" if "positions_2d" in content else "array"
    points = extract_positions(points, skeleton or layout, path)
    return Detections(format_name, points, frame_indices, len(array), layout, has_named_axes=False)


def unflatten_joints(rows: np.ndarray, path: Path) -> np.ndarray:
    """Reshape (row, joint * channel) to (row, joint, channel), inferring the joint count from the width."""
    if rows.shape[1] in _HOLISTIC_WIDTHS and _is_within(rows[:, 3:_HOLISTIC_BODY_WIDTH:4], 0, 1):
        rows = rows[:, :_HOLISTIC_BODY_WIDTH]
    if rows.shape[1] not in JOINT_COUNT_BY_WIDTH:
        raise InputError(
            f"{path}: a row must have 2 or 3 values per joint of a known skeleton "
            f"({', '.join(map(str, JOINT_COUNTS))} joints); got shape {rows.shape}. Remove the other "
            "columns, or name the columns, as in left_knee_x."
        )
    points = _reshape_rows(rows)
    sample = _sample_frames(points)
    if measure_skeleton_cost(sample) < measure_skeleton_cost(sample, _MAX_BODY_DEVIATION):
        emit_notice(
            f"{path}: the rows are read as x, y of each joint in turn, but that gives no human proportions. "
            "Check the column order, or name the columns, as in left_knee_x."
        )
    return points


def extract_positions(points: np.ndarray, skeleton: str | None, path: Path) -> np.ndarray:
    """Reduce channels (x, y[, confidence]) or MediaPipe's (x, y, z, visibility) to (detection, joint, 2)."""
    xy = points[..., :2]
    if points.shape[-1] == 2:
        return mask_invalid_points(xy)
    scores = points[..., 2 if points.shape[-1] == 3 else 3]
    is_in_pixels = _is_in_pixels(points)
    # The confidence scores of some estimators slightly exceed 1.
    is_confidence = _is_within(scores, 0, 2 if is_in_pixels else 1)
    if points.shape[1] == MEDIAPIPE_JOINT_COUNT:
        return mask_invalid_points(xy, scores if is_confidence else None)
    if not is_confidence:
        raise make_3d_error(path)
    if is_in_pixels or points.shape[-1] > 3 or skeleton:
        return mask_invalid_points(xy, scores)
    raise InputError(
        f"{path}: the three small values per joint are ambiguous: x, y and confidence (pass --skeleton, such "
        "as coco17 for YOLO), y, x and score (--skeleton movenet), or a 3D position, which is unsupported."
    )


def make_3d_error(path: Path) -> InputError:
    return InputError(f"{path}: contains 3D joints, but limb angles need 2D image coordinates. Export those.")


def reject_mmaction_annotations(content: Any, path: Path) -> None:
    """Raise an error with the conversion if unpickled `content` is a skeleton data set of MMAction2."""
    match content:
        case {"annotations": [{"keypoint": _}, *_]} | [{"keypoint": _}, *_] | {"keypoint": _}:
            raise InputError(
                f"{path}: contains MMAction2 (PYSKL) skeleton annotations, which are unsupported. Save each "
                "annotation `a` as ACTIVITY/CLIP.npy with numpy.save: `numpy.concatenate([a['keypoint'], "
                "a['keypoint_score'][..., None]], -1).swapaxes(0, 1)`. Then pass the directory with --fps."
            )


def _reshape_rows(rows: np.ndarray) -> np.ndarray:
    """Reshape interleaved (x, y, x, y, ...) or planar (every x, then every y) rows, whichever fits a body."""
    joint_count = JOINT_COUNT_BY_WIDTH[rows.shape[1]]
    interleaved = rows.reshape(len(rows), joint_count, -1)
    planar = rows.reshape(len(rows), -1, joint_count).swapaxes(1, 2)
    planar_cost = measure_skeleton_cost(_sample_frames(planar), _MAX_PLANAR_DEVIATION)
    interleaved_cost = measure_skeleton_cost(_sample_frames(interleaved))
    return planar if planar_cost < _MAX_PLANAR_COST_RATIO * interleaved_cost < np.inf else interleaved


def _sample_frames(points: np.ndarray) -> np.ndarray:
    return points[:: len(points) // _SAMPLE_FRAME_COUNT + 1]


def _is_flattened_pose(rows: np.ndarray) -> bool:
    """Detect flattened frames by a pose-only width, or as (x, y, confidence) triples in pixels."""
    width = rows.shape[1]
    if JOINT_COUNT_BY_WIDTH.get(width, 0) * 3 != width or width in POSE_ONLY_WIDTHS:
        return width in POSE_ONLY_WIDTHS
    points = _reshape_rows(rows)
    return _is_in_pixels(points) and _is_within(points[..., 2], 0, 1)


def _has_channel_axis(array: np.ndarray) -> bool:
    return 2 <= array.shape[-1] <= _MAX_CHANNEL_COUNT


def _is_in_pixels(points: np.ndarray) -> bool:
    return bool((np.abs(points[..., :2]) > _MAX_NON_PIXEL_COORDINATE).any())


def _is_within(values: np.ndarray, minimum: float, maximum: float) -> bool:
    return not ((values < minimum) | (values > maximum)).any()


def _is_second_axis_time(array: np.ndarray) -> bool:
    """Detect a long second axis along which the joints change less than along the first."""
    if array.ndim < 4 or array.shape[1] <= _MAX_TYPICAL_PERSON_COUNT:
        return False
    sample = mask_invalid_points(array[:_SAMPLE_FRAME_COUNT, :_SAMPLE_FRAME_COUNT, ..., :2])
    mean_steps = [np.ma.masked_invalid(np.abs(np.diff(sample, axis=axis))).mean() for axis in (0, 1)]
    return bool(mean_steps[1] < mean_steps[0])


def _unwrap_array(nested: Any, path: Path) -> np.ndarray:
    """Return the single array in VideoPose3D's {video: {action: [camera]}} nesting."""
    while isinstance(nested, dict | list) and len(nested) == 1:
        (nested,) = nested.values() if isinstance(nested, dict) else nested
    if not isinstance(nested, np.ndarray):
        has_keys = isinstance(nested, dict) and nested
        actual = f"several ({format_short_list(nested)})" if has_keys else "none or several"
        raise InputError(f"{path}: must contain one keypoint array; got {actual}. Save one per file.")
    return nested
