"""Keypoints in JSON: the OpenPose, AlphaPose (COCO results) and MMPose formats, and free-form landmarks.

MediaPipe and Ultralytics return objects and leave serialization to the user's script, so free-form landmarks
are searched for at any nesting depth.
"""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from neurosym_har.errors import InputError, format_short_list
from neurosym_har.readers.column_roles import is_time_column_name, parse_time_unit_s
from neurosym_har.readers.keypoints import arrays, skeletons, timing
from neurosym_har.readers.keypoints.detections import Detections, mask_invalid_points
from neurosym_har.readers.keypoints.tables import NON_BODY_PATTERN, is_keypoint_header, parse_named_table
from neurosym_har.readers.tables import Table
from neurosym_har.support.files import MEGABYTE, read_text
from neurosym_har.support.names import normalize_name

_MAX_JSON_BYTES = 1024 * MEGABYTE
_SCORE_KEYS = ("visibility", "visible", "score", "confidence")
_POSITION_KEYS = ("position", "pos", "point", "location", "coordinate", "coordinates")
_JOINT_ID_KEYS = ("name", "landmark", "part", "id", "index", "landmark_id")
_SINGLE_VIDEO_ADVICE = "Pass the output of one pose estimator for one video."

# A joint's name or number, and its JSON object.
_Landmark = tuple[str, dict[str, Any]]


class _Pose(NamedTuple):
    """One person's points, as (joint, 2) or as a flat row, and whether the file names x and y."""

    points: np.ndarray
    has_named_axes: bool = True


class _Frame(NamedTuple):
    name: str
    poses: list[_Pose]
    format: str = "landmarks"


def list_json_files(directory: Path) -> list[Path]:
    return sorted(file for file in directory.glob("[!.]*") if file.suffix.lower() == ".json")


def read_json_keypoints(path: Path, skeleton: str | None) -> Detections:
    """Read one JSON file for a clip, or a directory with one file per frame."""
    frames: list[_Frame] = []
    files = list_json_files(path) if path.is_dir() else [path]
    for file in files:
        with _open_json(file) as content:
            if estimator_frames := _parse_estimator_frames(content, file):
                if len(files) > 1 and len({frame.name for frame in estimator_frames}) > 1:
                    raise InputError(
                        f"{file}: contains a whole video, but {path} is read as one file per frame. Pass the "
                        f"pattern '{path}/*.json', or arrange the files as activity/file."
                    )
                frames += estimator_frames
            elif path.is_dir():
                frames.append(_Frame(file.stem, list(_find_poses(content, skeleton, file))))
            elif _is_record_list(content):
                return parse_named_table(Table.from_dataframe(pd.DataFrame(content), file), skeleton)
            else:
                nodes, frame_indices, rate_hz = _split_into_frames(content, skeleton, file)
                frames = [_Frame("", list(_find_poses(node, skeleton, file))) for node in nodes]
                return _build_detections(frames, frame_indices, rate_hz, skeleton, path)
    if not frames:
        raise InputError(f"{path}: contains no keypoints. {_SINGLE_VIDEO_ADVICE}")
    # AlphaPose omits frames without a person, so a clip can start before its first entry.
    origin = 0 if frames[0].format == "alphapose" else None
    frame_indices = timing.parse_frame_indices([frame.name for frame in frames], path, origin)
    return _build_detections(frames, frame_indices, None, skeleton, path)


def _parse_json(text: str) -> Any:
    return json.loads(text, object_hook=_normalize_object)


def _normalize_object(node: dict[str, Any]) -> dict[str, Any]:
    """Case-fold the keys, and move a joint's nested position, as PoseNet writes it, into the joint."""
    node = {key.casefold(): value for key, value in node.items()}
    if node.keys().isdisjoint(_POSITION_KEYS):
        return node
    match [value for value in node.values() if isinstance(value, dict | list)]:
        case [dict({"x": _, "y": _}) as position]:
            return node | position
        case [[float() | int(), _] | [float() | int(), _, _] as position]:
            return node | dict(zip("xyz", position, strict=False))
    return node


@contextmanager
def _open_json(file: Path) -> Iterator[Any]:
    """Yield the parsed file, and translate errors caused by an unexpected structure to `InputError`."""
    text = read_text(file, _MAX_JSON_BYTES)
    try:
        yield _parse_json(text)
    except InputError:
        raise
    except json.JSONDecodeError as error:
        raise InputError(f"{file}, line {error.lineno}: is not valid JSON. Export it again.") from error
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError) as error:
        raise InputError(
            f"{file}: is not in the keypoint format of OpenPose, AlphaPose, MMPose, Ultralytics or "
            "MediaPipe. Save the keypoints as a table with the columns frame, joint, x and y."
        ) from error


def _is_record_list(content: Any) -> bool:
    """Detect a keypoint table serialized as one object per row."""
    record = content[0] if isinstance(content, list) and content else None
    return isinstance(record, dict) and is_keypoint_header([*map(normalize_name, record)])


def _build_detections(
    frames: list[_Frame], indices: np.ndarray, rate_hz: float | None, skeleton: str | None, path: Path
) -> Detections:
    poses = [pose for frame in frames for pose in frame.poses]
    joint_counts = sorted({len(pose.points) for pose in poses})
    if len(joint_counts) != 1 or not joint_counts[0]:
        actual = f"people with {format_short_list(joint_counts)} joints" if joint_counts else "no person"
        raise InputError(f"{path}: contains {actual}. {_SINGLE_VIDEO_ADVICE}")
    points = np.stack([pose.points for pose in poses])
    if points.ndim == 2:  # Flat rows are decoded together, since one frame may not determine their order.
        points = arrays.extract_positions(arrays.unflatten_joints(points, path), skeleton, path)
    return Detections.from_frame_indices(
        " and ".join(sorted({frame.format for frame in frames if frame.poses})),
        points,
        np.repeat(indices, [len(frame.poses) for frame in frames]),
        frame_count=int(indices.max()) + 1,
        rate_hz=rate_hz,
        has_named_axes=poses[0].has_named_axes,
    )


def _parse_estimator_frames(content: Any, file: Path) -> list[_Frame]:
    """Parse the OpenPose, MMPose and AlphaPose formats. Other content has no frames."""
    match content:
        case {"people": people}:
            poses = [person.get("pose_keypoints_2d") or person.get("pose_keypoints") for person in people]
            if not all(poses) and any(person.get("pose_keypoints_3d") for person in people):
                raise arrays.make_3d_error(file)
            return [_Frame(file.stem, [_parse_triples(pose) for pose in poses if pose], "openpose")]
        case {"instance_info": entries} | ([{"instances": _}, *_] as entries):
            return [_parse_mmpose(str(entry["frame_id"]), entry["instances"], file) for entry in entries]
        case [{"keypoints": _, "keypoint_scores": _}, *_]:
            return [_parse_mmpose(file.stem, content, file)]
        case {"annotations": entries} | ([{"image_id": _}, *_] as entries):
            return [_parse_alphapose_entry(entry) for entry in entries]
    return []


def _parse_alphapose_entry(entry: dict[str, Any]) -> _Frame:
    name = re.sub(r"\.[a-zA-Z]\w*$", "", str(entry["image_id"]))
    return _Frame(name, [_parse_triples(entry["keypoints"])], "alphapose")


def _parse_mmpose(name: str, instances: list[dict[str, Any]], file: Path) -> _Frame:
    poses = []
    for instance in instances:
        points = np.array(instance["keypoints"], dtype=float)
        if points.shape[1] == 3:
            raise arrays.make_3d_error(file)
        scores = np.array(instance.get("keypoint_scores"), dtype=float)
        poses.append(_Pose(mask_invalid_points(points.reshape(len(points), 2), scores)))
    return _Frame(name, poses, "mmpose")


def _parse_triples(values: list[float]) -> _Pose:
    """Parse a flat list of (x, y, confidence) triples."""
    triples = np.array(values, dtype=float).reshape(-1, 3)
    return _Pose(mask_invalid_points(triples[:, :2], triples[:, 2]))


def _find_poses(node: Any, skeleton: str | None, path: Path) -> Iterator[_Pose]:
    """Search one frame's JSON recursively for free-form landmarks."""
    match node:
        case {"x": [*_], "y": [*_]}:
            yield _Pose(_parse_points(node))
        case [{"x": float() | int()}, {"x": _}]:
            pass  # The two ends of a limb, which ml5.js lists beside the pose.
        case [{"x": _, "y": _}, *_] if not isinstance(node[0]["x"], list):
            yield _Pose(_stack_landmarks([(_get_joint_id(joint), joint) for joint in node], path))
        case [[float() | int(), *_], *_] if len(node) in skeletons.JOINT_COUNTS:
            points = arrays.extract_positions(np.array([node], dtype=float), skeleton, path)
            yield _Pose(points[0], has_named_axes=False)
        case [float() | int(), *_] if len(node) in arrays.JOINT_COUNT_BY_WIDTH:
            yield _Pose(np.array(node, dtype=float), has_named_axes=False)
        case str() if node.startswith("[") and '"keypoints"' in node:
            # Ultralytics' `to_json` returns a string, which is then serialized a second time.
            yield from _find_poses(_parse_json(node), skeleton, path)
        case list():
            for child in node:
                yield from _find_poses(child, skeleton, path)
        case dict() if len(landmarks := _find_keyed_landmarks(node)) > 1:
            yield _Pose(_stack_landmarks(landmarks, path))
        case dict():
            for key, child in node.items():
                if not NON_BODY_PATTERN.search(key):
                    yield from _find_poses(child, skeleton, path)


def _split_into_frames(
    clip: Any, skeleton: str | None, path: Path
) -> tuple[list[Any], np.ndarray, float | None]:
    """Return each frame's JSON, the frame indices, and the frame rate if the file gives one."""
    match clip:
        case [{"keypoints": {"x": _}, "box": _}, *_] | [{"x": _}, *_] if not _find_frame_key(clip):
            return [clip], np.zeros(1, dtype=int), None
        case list():
            return clip, *_parse_timing(clip, path)
    if all(re.search(r"\d", key) for key in clip) and len(clip) > 1:
        return list(clip.values()), timing.parse_frame_indices(list(clip), path), None
    body_keys = [key for key in clip if not NON_BODY_PATTERN.search(key)]
    pose_keys = [key for key in body_keys if next(_find_poses(clip[key], skeleton, path), None)]
    if len(pose_keys) != 1:
        actual = f"people under the keys {format_short_list(pose_keys)}" if pose_keys else "no person"
        raise InputError(f"{path}: contains {actual}. {_SINGLE_VIDEO_ADVICE}")
    frames, frame_indices, rate_hz = _split_into_frames(clip[pose_keys[0]], skeleton, path)
    return frames, frame_indices, rate_hz or (float(clip["fps"]) if clip.get("fps") else None)


def _parse_timing(frames: list[Any], path: Path) -> tuple[np.ndarray, float | None]:
    def collect_values(key: str) -> np.ndarray:
        return np.array([float(frame[key]) for frame in frames])

    frame_key, time_key = _find_frame_key(frames), _find_numeric_key(frames, is_time_column_name)
    frame_numbers = collect_values(frame_key) if frame_key else np.arange(len(frames))
    if time_key:
        times, unit_s = collect_values(time_key), parse_time_unit_s(time_key)
        return timing.quantize_timestamps(frame_numbers, times, unit_s, path)
    return timing.to_frame_indices(frame_numbers, path), None


def _find_frame_key(frames: list[Any]) -> str | None:
    return _find_numeric_key(frames, timing.FRAME_COLUMN_PATTERN.fullmatch)


def _find_numeric_key(frames: list[Any], predicate: Callable[[str], object]) -> str | None:
    """Find a key that satisfies `predicate` and has a numeric value in the first frame."""
    fields = frames[0] if isinstance(frames[0], dict) else {}
    return next((key for key in fields if isinstance(fields[key], int | float) and predicate(key)), None)


def _get_joint_id(joint: dict[str, Any]) -> str:
    return next((str(joint[key]) for key in _JOINT_ID_KEYS if key in joint), "")


def _find_keyed_landmarks(node: dict[str, Any]) -> list[_Landmark]:
    """Collect values that are objects with x and y, or coordinate lists under a joint's name."""
    landmarks = []
    for key, value in node.items():
        if isinstance(value, list) and skeletons.resolve_joint_name(key):
            landmarks.append((key, dict(zip(("x", "y", "z", "visibility"), value, strict=False))))
        elif isinstance(value, dict) and {"x", "y"} <= set(value):
            landmarks.append((key, value))
    return landmarks


def _stack_landmarks(landmarks: list[_Landmark], path: Path) -> np.ndarray:
    """Stack one person's landmarks as (joint, 2): in COCO order if any is named, otherwise by number."""
    fields = landmarks[0][1]
    if "z" in fields and "visibility" not in fields and len(landmarks) != skeletons.MEDIAPIPE_JOINT_COUNT:
        raise arrays.make_3d_error(path)
    joints_by_name = {skeletons.resolve_joint_name(key): joint for key, joint in landmarks}
    if any(joints_by_name):
        missing = {"x": None, "y": None}
        return np.stack([_parse_points(joints_by_name.get(name, missing)) for name in skeletons.JOINTS])
    if all(key.isdecimal() for key, _ in landmarks):
        landmarks = sorted(landmarks, key=lambda landmark: int(landmark[0]))
    return np.stack([_parse_points(joint) for _, joint in landmarks])


def _parse_points(fields: dict[str, Any]) -> np.ndarray:
    """Parse one joint as (2,), or all joints as (joint, 2) if `x` and `y` are lists."""
    xy = np.array([fields["x"], fields["y"]], dtype=float).T
    score = next((fields[key] for key in _SCORE_KEYS if key in fields), None)
    return mask_invalid_points(xy, np.array(score, dtype=float))
