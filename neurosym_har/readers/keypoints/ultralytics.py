"""The `save_txt` output of Ultralytics YOLO: one file per frame and one line per person."""

from pathlib import Path

import numpy as np

from neurosym_har.errors import InputError
from neurosym_har.readers.keypoints.detections import MAX_PERSON_COUNT, Detections, mask_invalid_points
from neurosym_har.readers.keypoints.skeletons import JOINTS
from neurosym_har.readers.keypoints.timing import parse_frame_indices
from neurosym_har.support.files import MEGABYTE, read_text

# The class and the bounding box precede the joints. The box's confidence and a track ID can follow them.
_PREFIX_LENGTH, _MAX_SUFFIX_LENGTH = 5, 2


def list_yolo_files(directory: Path) -> list[Path]:
    """List the text files, or none unless the first non-empty file is in this format."""
    files = sorted(file for file in directory.glob("[!.]*.[tT][xX][tT]") if file.name != "classes.txt")
    first_file = next((file for file in files if file.stat().st_size), None)
    if first_file is None or first_file.stat().st_size > MEGABYTE:
        return []
    poses = list(_read_poses(first_file).values())
    return files if 0 < len(poses) <= MAX_PERSON_COUNT and poses[0] is not None else []


def read_yolo_files(files: list[Path], directory: Path) -> Detections:
    """Read the detections, whose coordinates are normalized by the image's width and height."""
    file_frames = parse_frame_indices([file.stem for file in files], directory, origin=1)
    poses, frame_indices = [], []
    for file, frame_index in zip(files, file_frames, strict=True):
        for line_number, pose in _read_poses(file).items():
            if pose is None:
                raise InputError(
                    f"{file}, line {line_number}: expected a class, a bounding box and {len(JOINTS)} joints "
                    "in YOLO's format. Export the video again."
                )
            poses.append(pose)
            frame_indices.append(frame_index)
    frame_count = int(file_frames.max()) + 1
    return Detections("ultralytics", np.stack(poses), np.array(frame_indices), frame_count, "coco17")


def _read_poses(file: Path) -> dict[int, np.ndarray | None]:
    """Parse the non-empty lines, keyed by line number."""
    lines = read_text(file, MEGABYTE).splitlines()
    return {number: _parse_pose(line.split()) for number, line in enumerate(lines, 1) if line.strip()}


def _parse_pose(tokens: list[str]) -> np.ndarray | None:
    """Parse one line as (17, 2), or return None if it is not in this format."""
    try:
        values = np.array(tokens, dtype=float)
    except ValueError:
        return None
    channel_count, suffix_length = divmod(len(values) - _PREFIX_LENGTH, len(JOINTS))
    box = values[1:_PREFIX_LENGTH]
    has_prefix = tokens[0].isdigit() and ((box >= 0) & (box <= 1)).all()
    if not has_prefix or channel_count not in (2, 3) or suffix_length > _MAX_SUFFIX_LENGTH:
        return None
    joints = values[_PREFIX_LENGTH : len(values) - suffix_length].reshape(len(JOINTS), channel_count)
    return mask_invalid_points(joints[:, :2], joints[:, 2] if channel_count == 3 else None)
