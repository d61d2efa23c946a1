"""Keypoint tables: wide (a column per coordinate, such as `left_knee_x`) or long (a row per joint)."""

import re
from collections import defaultdict
from collections.abc import Collection
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from neurosym_har.errors import InputError, format_short_list
from neurosym_har.readers.cells import find_numbered_series, is_number
from neurosym_har.readers.column_roles import find_time_column, infer_column_names, parse_time_column
from neurosym_har.readers.keypoints import arrays, timing
from neurosym_har.readers.keypoints.detections import Detections, mask_invalid_points
from neurosym_har.readers.keypoints.skeletons import (
    JOINT_COUNTS,
    JOINTS,
    MEDIAPIPE_JOINT_COUNT,
    resolve_joint_name,
    resolve_layout_name,
)
from neurosym_har.readers.tables import (
    MAX_NUMERIC_TABLE_BYTES,
    Table,
    has_header,
    is_numeric_table,
    read_numeric_table,
    read_table,
)

# The column index of each channel: x, y, z, visibility or confidence.
ChannelColumns = dict[str, int]
# A wide table's columns, by name prefix and then by joint.
WideColumns = dict[str, dict[str, ChannelColumns]]
# Names of landmarks other than the body's image coordinates.
NON_BODY_PATTERN = re.compile("world|hand|face|3d|box")

_VISIBILITY = "visibility|visible|vis|v"
_CHANNEL_NAME = f"(?P<channel>x|y|z|{_VISIBILITY}|confidence|conf|c|score|s|likelihood|prob|p)"
_CHANNEL = f"(?:pos_|position_|pixel_)?{_CHANNEL_NAME}(?:_?(?:coord|coordinate|pos|position))?"
_SIDE, _BODY_PART = "(?:left|right|l|r)", "(?:eye|ear|shoulder|elbow|wrist|hip|knee|ankle)"
_JOINT = rf"(?P<joint>{_SIDE}_?{_BODY_PART}|{_BODY_PART}_?{_SIDE}|nose|\d+)"
_POINT = "(?:pose_?)?(?:kpt?|key_?point|joint|landmark|lm|point|body_?part|node|marker)"
_UNIT = "(?:_(?:px|pixels?|norm|normali[sz]ed))?"
_JOINT_FIRST_PATTERN = re.compile(f"(?P<prefix>.*?)_?{_JOINT}_?{_CHANNEL}{_UNIT}")
_CHANNEL_FIRST_PATTERN = re.compile(f"(?:(?P<prefix>.*?)_)?{_CHANNEL}_?(?:{_POINT}_?)?{_JOINT}")
_CHANNEL_ONLY_PATTERN = re.compile(f"(?:{_POINT}_)?{_CHANNEL}{_UNIT}")
# Names of a long table's joint column, in order of precedence.
_JOINT_COLUMN_PATTERNS = (
    f"{_POINT}_?(name|type)",
    f"{_POINT}(_?(id|idx|index|no|num|number))?",
    "name|part",
    "id|idx|index",
    "label",
)
_PERSON_COLUMN_PATTERN = re.compile("(person|track|instance|pose)(_?(id|idx|index))?")
_VIDEO_COLUMN_PATTERN = re.compile("(video|clip|file)(_?(id|name))?")
_NORMALIZED_VALUE_PATTERN = re.compile(r"-?([0-2]\.\d+(e\+0+)?|\d\.\d+e[-_]\d+)")
_MEDIAPIPE_ONLY_JOINT_PATTERN = re.compile("eye.?inner|pinky|foot.?index", re.IGNORECASE)
_EXPECTED_COLUMNS = "coordinates such as left_knee_x and left_knee_y, or the columns frame, joint, x and y"


def is_keypoint_table(path: Path) -> bool:
    """Detect a header that names joints, or rows whose width only a skeleton has."""

    def is_keypoint_line(cells: list[str]) -> bool:
        # A timestamp plus 64 subcarriers can have such a width, so only normalized coordinates count.
        normalized_cells = [*filter(_NORMALIZED_VALUE_PATTERN.fullmatch, cells)]
        width = len(_find_numbered_columns(cells) or normalized_cells)
        return width in arrays.POSE_ONLY_WIDTHS or is_keypoint_header(cells)

    return has_header(path, is_keypoint_line)


def is_keypoint_header(columns: list[str]) -> bool:
    return bool(_find_wide_columns(columns) or _find_long_columns(columns))


def read_keypoint_table(path: Path, skeleton: str | None) -> Detections:
    """Read one video's table, which can have several people if it has a frame or time column."""
    if not has_header(path, is_keypoint_header) and is_numeric_table(path):
        return _parse_unnamed_table(read_numeric_table(path), skeleton)
    table = read_table(path, is_keypoint_header, _EXPECTED_COLUMNS, MAX_NUMERIC_TABLE_BYTES)
    return parse_named_table(table, skeleton)


def parse_named_table(table: Table, skeleton: str | None) -> Detections:
    """Parse a table whose columns satisfy `is_keypoint_header`."""
    frame_indices, rate_hz = _parse_timing(table)
    _check_single_video(table, frame_indices)
    if wide_columns := _find_wide_columns(table.columns):
        names = table.columns
        joints, channels, points = _parse_wide_table(table, wide_columns)
    else:
        joint_column, channels = _find_long_columns(table.columns) or (0, {})
        names = table.get_column(joint_column)[:MEDIAPIPE_JOINT_COUNT]
        joints, frame_indices, points = _parse_long_table(table, joint_column, channels, frame_indices)
    # MediaPipe's z is a depth beside normalized image coordinates, so its x and y are still usable.
    is_mediapipe = (
        len(joints) == MEDIAPIPE_JOINT_COUNT
        or any(map(_MEDIAPIPE_ONLY_JOINT_PATTERN.search, names))
        or "visibility" in channels
        or resolve_layout_name(skeleton, table.path) == "mediapipe"
    )
    if "z" in channels and not is_mediapipe:
        raise InputError(f"{arrays.make_3d_error(table.path)} For MediaPipe, pass --skeleton mediapipe.")
    layout = "coco17" if joints == JOINTS else None
    return Detections.from_frame_indices("table", points, frame_indices, layout=layout, rate_hz=rate_hz)


def _parse_unnamed_table(table: Table, skeleton: str | None) -> Detections:
    """Parse a table with numbered columns or without a header."""

    def is_header(names: list[str]) -> bool:
        return len(names) == len(table.columns) and sum(name[:1].isalpha() for name in names) > len(names) / 2

    if not skeleton and not any(table.columns) and has_header(table.path, is_header):
        raise InputError(
            f"{table.path}: the header must name {_EXPECTED_COLUMNS}. Rename the columns, or pass --skeleton "
            "if they are in the order of a known skeleton."
        )
    table = infer_column_names(table, arrays.JOINT_COUNT_BY_WIDTH)
    frame_indices, rate_hz = _parse_timing(table)
    series = max(find_numbered_series(table.columns).values(), key=len, default={})
    columns = _find_numbered_columns(table.columns) or list(series.values())
    rows = np.array([table.parse_numeric_column(column).real for column in columns]).T
    points = arrays.unflatten_joints(rows.reshape(len(table.rows), -1), table.path)
    points = arrays.extract_positions(points, skeleton, table.path)
    return Detections.from_frame_indices(
        "table", points, frame_indices, rate_hz=rate_hz, has_named_axes=False
    )


def _parse_wide_table(
    table: Table, columns: WideColumns
) -> tuple[tuple[str, ...], ChannelColumns, np.ndarray]:
    """Return the joint order, the channels that occur, and the points of shape (row, joint, 2)."""
    if len(columns) > 1:
        raise InputError(
            f"{table.path}: has several sets of joints, with the prefixes "
            f"{format_short_list(map(repr, columns))}. Keep the columns of one set."
        )
    (joint_columns,) = columns.values()
    joints = _order_joints(joint_columns, table.path)
    points = np.full((len(table.rows), len(joints), 2), np.nan, dtype=np.float32)
    for index, joint in enumerate(joints):
        if channels := joint_columns.get(joint):
            if not _has_xy(channels):
                raise InputError(f"{table.path}: joint {joint} needs both an x and a y column. Add them.")
            points[:, index] = _parse_points(table, channels)
    return joints, dict(item for channels in joint_columns.values() for item in channels.items()), points


def _parse_long_table(
    table: Table, joint_column: int, channels: ChannelColumns, frame_indices: np.ndarray | None
) -> tuple[tuple[str, ...], np.ndarray | None, np.ndarray]:
    """Return the joint order, each detection's frame index, and the points of shape (detection, joint, 2)."""
    cells = pd.Series(table.get_column(joint_column))
    # A spreadsheet can save the joint number 3 as 3.0.
    names = cells.map(cache(lambda cell: resolve_joint_name(cell) or re.sub(r"[.,]0+$", "", cell)))
    joints = _order_joints(set(names), table.path)
    rows = pd.DataFrame({"joint": names}).assign(frame=0 if frame_indices is None else frame_indices)
    person_column = _find_column(table, _PERSON_COLUMN_PATTERN)
    rows["person"] = "" if person_column is None else table.get_column(person_column)
    # A repeated joint starts the next person, or the next frame if there is no frame or time column.
    rows["repeat"] = rows.groupby(["frame", "person", "joint"]).cumcount()
    if frame_indices is None:
        if (counts := names.value_counts()).nunique() > 1:
            raise InputError(
                f"{table.path}: the joint {counts.idxmin()!r} is in fewer frames than others. Correct its "
                "name, or add frame numbers."
            )
        rows["frame"] = rows["repeat"]
    detection_indices = rows.groupby(["frame", "person", "repeat"]).ngroup().to_numpy()
    joint_indices = pd.Index(joints).get_indexer(pd.Index(names))
    is_known = joint_indices >= 0
    points = np.full((detection_indices.max() + 1, len(joints), 2), np.nan, dtype=np.float32)
    points[detection_indices[is_known], joint_indices[is_known]] = _parse_points(table, channels)[is_known]
    return joints, rows["frame"].groupby(detection_indices).first().to_numpy(), points


def _order_joints(joints: Collection[str], path: Path) -> tuple[str, ...]:
    """Return the COCO joints if any is named, and otherwise the joint numbers, which must be consecutive."""
    if any(joint in JOINTS for joint in joints):
        return JOINTS
    if unknown := sorted(joint for joint in joints if not joint.isdecimal()):
        raise InputError(f"{path}: unknown joint {unknown[0]!r}. Use numbers, or names such as left_knee.")
    ordered = tuple(sorted(joints, key=int))
    minimum, maximum = int(ordered[0]), int(ordered[-1])
    if minimum > 1 or maximum - minimum >= len(ordered):
        raise InputError(
            f"{path}: joint numbers must be consecutive from 0 or 1; got {len(ordered)} from {minimum} to "
            f"{maximum}. Name the joints, as in left_knee."
        )
    return ordered


def _parse_points(table: Table, channels: ChannelColumns) -> np.ndarray:
    xy = np.column_stack([table.parse_numeric_column(channels[name]) for name in ("x", "y")])
    score_column = channels.get("visibility", channels.get("confidence"))
    return mask_invalid_points(xy, None if score_column is None else table.parse_numeric_column(score_column))


def _parse_timing(table: Table) -> tuple[np.ndarray | None, float | None]:
    """Return each row's frame index and the frame rate, or None for whichever the table does not give."""
    frame_numbers = _parse_frame_numbers(table)
    if (column := find_time_column(table)) is not None:
        times, unit_s = parse_time_column(table, column)
        is_whole_seconds = unit_s == 1 and (times == times.round()).all()
        if not is_whole_seconds and not np.isnan(times).all():
            _check_finite(table, column, times)
            return timing.quantize_timestamps(frame_numbers, times, unit_s, table.path)
    return None if frame_numbers is None else timing.to_frame_indices(frame_numbers, table.path), None


def _parse_frame_numbers(table: Table) -> np.ndarray | None:
    if (column := _find_column(table, timing.FRAME_COLUMN_PATTERN)) is None:
        return None
    if not any(map(is_number, table.get_column(column))):
        return timing.parse_frame_indices(table.get_column(column), table.path)
    return _check_finite(table, column, table.parse_numeric_column(column).real)


def _check_finite(table: Table, column: int, values: np.ndarray) -> np.ndarray:
    if not np.isfinite(values).all():
        location = f"{table.path}, line {table.line_numbers[np.argmin(np.isfinite(values))]}"
        raise InputError(f"{location}: {table.columns[column]} is missing. Fill it in, or remove the row.")
    return values


def _check_single_video(table: Table, frame_indices: np.ndarray | None) -> None:
    """Reject several videos with overlapping frame numbers, which would be read as several people."""
    column = _find_column(table, _VIDEO_COLUMN_PATTERN)
    if column is not None and frame_indices is not None:
        videos = pd.Series(table.get_column(column))
        if videos.groupby(frame_indices).nunique().max() > 1:
            names = format_short_list(videos.unique())
            raise InputError(f"{table.path}: contains several videos ({names}). Save one table per video.")


def _find_column(table: Table, pattern: re.Pattern[str]) -> int | None:
    return next((index for index, name in enumerate(table.columns) if pattern.fullmatch(name)), None)


def _find_wide_columns(columns: list[str]) -> WideColumns:
    """Group the coordinate columns, preferring named joints, then complete numbered skeletons."""
    named: WideColumns = defaultdict(lambda: defaultdict(dict))
    numbered: WideColumns = defaultdict(lambda: defaultdict(dict))
    for index, column in enumerate(map(_normalize_column_name, columns)):
        match = _JOINT_FIRST_PATTERN.fullmatch(column) or _CHANNEL_FIRST_PATTERN.fullmatch(column)
        if match and not NON_BODY_PATTERN.search(prefix := match["prefix"] or ""):
            joint = resolve_joint_name(match["joint"])
            (named if joint else numbered)[prefix][joint or match["joint"]][_get_channel(match)] = index
    complete = {prefix: joints for prefix, joints in numbered.items() if len(joints) in JOINT_COUNTS}
    return _select_with_xy(named) or _select_with_xy(complete) or _select_with_xy(numbered)


def _find_long_columns(columns: list[str]) -> tuple[int, ChannelColumns] | None:
    """Return a long table's joint column and channel columns, or None for any other table."""
    names = [_normalize_column_name(column) for column in columns]
    matches = enumerate(map(_CHANNEL_ONLY_PATTERN.fullmatch, names))
    channels = {_get_channel(match): index for index, match in matches if match}
    for pattern in _JOINT_COLUMN_PATTERNS if _has_xy(channels) else ():
        for index, name in enumerate(names):
            if re.fullmatch(pattern, name):
                return index, channels
    return None


def _find_numbered_columns(columns: list[str]) -> list[int]:
    """Find columns such as `0`, `1`, ... or `f1`, `f2`, ... whose count is the width of a skeleton."""
    for series in find_numbered_series(columns).values():
        if len(series) in arrays.JOINT_COUNT_BY_WIDTH and all(len(key) == 1 for key in series):
            return [series[key] for key in sorted(series)]
    return []


def _normalize_column_name(column: str) -> str:
    return re.sub(r"[\W_]+", "_", column[:80]).strip("_")


def _get_channel(match: re.Match[str]) -> str:
    if match["channel"] in ("x", "y", "z"):
        return match["channel"]
    return "visibility" if re.fullmatch(_VISIBILITY, match["channel"]) else "confidence"


def _has_xy(channels: ChannelColumns) -> bool:
    return "x" in channels and "y" in channels


def _select_with_xy(columns: WideColumns) -> WideColumns:
    """Keep the prefixes in which at least two joints have both coordinates."""
    return {prefix: joints for prefix, joints in columns.items() if sum(map(_has_xy, joints.values())) >= 2}
