"""Joint layouts of pose estimators, and their conversion to COCO-17."""

import re
import tomllib
from pathlib import Path

import numpy as np

from neurosym_har.errors import InputError, format_suggestion
from neurosym_har.readers.keypoints.detections import Detections, mask_invalid_points
from neurosym_har.support.files import KNOWLEDGE_DIRECTORY
from neurosym_har.support.names import normalize_name

_SKELETONS = tomllib.loads((KNOWLEDGE_DIRECTORY / "skeletons.toml").read_text("utf-8"))
JOINTS: tuple[str, ...] = tuple(_SKELETONS["joints"])
LAYOUTS = _SKELETONS["layouts"]
JOINT_COUNTS = sorted({layout["count"] for layout in LAYOUTS.values()})
MEDIAPIPE_JOINT_COUNT = LAYOUTS["mediapipe"]["count"]
# Rows of (joint, joint, typical distance in trunk lengths) in COCO order, for the left and the right side.
_BONES = np.array(
    [
        *[(0, 1, 0.08), (1, 3, 0.15), (0, 5, 0.5), (5, 7, 0.55), (7, 9, 0.5)],
        *[(0, 2, 0.08), (2, 4, 0.15), (0, 6, 0.5), (6, 8, 0.55), (8, 10, 0.5)],
        *[(5, 11, 1.0), (11, 13, 0.8), (13, 15, 0.8), (6, 12, 1.0), (12, 14, 0.8), (14, 16, 0.8)],
    ]
)
_MIN_BONE_COUNT = 8
# For left_knee: leftknee, lknee, kneeleft and kneel.
_ALIASES = {joint.replace("_", ""): joint for joint in JOINTS}
_ALIASES |= {re.sub("eft_|ight_", "", joint): joint for joint in JOINTS}
_ALIASES |= {re.sub("^(left|right|l|r)(.*)", r"\2\1", alias): joint for alias, joint in _ALIASES.items()}


def resolve_layout_name(name: str | None, path: Path) -> str | None:
    """Return the key in `LAYOUTS` for a name such as `BODY_25`."""
    if not name:
        return None
    for key, layout in LAYOUTS.items():
        if re.sub(r"[\W_]", "", name.casefold()) in (key, *layout["aliases"]):
            return key
    raise InputError(f"{path}: unknown skeleton {name}. {format_suggestion(name, LAYOUTS)}")


def resolve_joint_name(name: str) -> str | None:
    """Return the COCO joint for a name such as `LKnee` or `PoseLandmark.LEFT_KNEE`."""
    return _ALIASES.get(re.sub(r"[\W_]", "", normalize_name(name).rstrip(".").rpartition(".")[2]))


def find_candidate_layouts(detections: Detections, skeleton: str | None, path: Path) -> list[str]:
    """Return the layouts, at least one, that match the joint count and the body proportions."""
    joint_count = detections.points.shape[1]
    if name := resolve_layout_name(detections.layout or skeleton, path):
        if LAYOUTS[name]["count"] != joint_count:
            raise InputError(
                f"{path}: has {joint_count} joints, but the skeleton {name} has {LAYOUTS[name]['count']}. "
                "Check the skeleton."
            )
        return [name]
    layouts = [name for name, layout in LAYOUTS.items() if layout["count"] == joint_count]
    if not layouts:
        raise InputError(
            f"{path}: has {joint_count} joints, but the known skeletons have "
            f"{', '.join(map(str, JOINT_COUNTS))}. Save the joints as a table with columns like left_knee_x."
        )
    if joint_count != len(JOINTS):
        return layouts
    sample = detections.points[:: len(detections.points) // 1000 + 1]
    is_plausible = {
        "h36m": _has_h36m_proportions(sample),
        "movenet": not detections.has_named_axes and _is_upright_in_yx_order(sample),
    }
    return [name for name in layouts if is_plausible.get(name, True)]


def convert_to_coco(detections: Detections, skeleton: str | None, path: Path) -> np.ndarray:
    """Reorder the joints to COCO-17, shape (detection, 17, 2)."""
    layouts = find_candidate_layouts(detections, skeleton, path)
    if len(layouts) > 1:
        raise InputError(
            f"{path}: the order of the {detections.points.shape[1]} joints is ambiguous: "
            f"{' or '.join(layouts)}. Specify it with --skeleton, or in a manifest column skeleton."
        )
    layout = LAYOUTS[layouts[0]]
    order = np.array(layout["coco"])
    joints = np.where(order[:, None] >= 0, detections.points[:, order], np.nan)
    return joints[..., ::-1] if layout.get("y_first") and not detections.has_named_axes else joints


def measure_skeleton_cost(points: np.ndarray, max_deviation: float = np.inf) -> float:
    """Measure how implausible (frame, joint, channel) `points` are as a body, in the best layout.

    It is the mean bone length times the standard deviation over the bones of log(length / typical length),
    or infinity if too few bones are visible or that deviation exceeds `max_deviation`.
    """
    positions, costs = mask_invalid_points(points[..., :2]), [np.inf]
    for name, layout in LAYOUTS.items():
        # The bones of h36m are of similar lengths, so they alone do not distinguish a body from noise.
        if layout["count"] == points.shape[1] and (name != "h36m" or _has_h36m_proportions(positions)):
            starts, ends = np.array(layout["coco"])[_BONES[:, :2].astype(int)].T
            lengths = np.linalg.norm(positions[:, starts] - positions[:, ends], axis=-1)
            is_used = (starts >= 0) & (ends >= 0) & (lengths > 0).any(axis=0)
            if is_used.sum() >= _MIN_BONE_COUNT:
                mean_lengths = np.nanmean(lengths[:, is_used], axis=0)
                deviation = np.log(mean_lengths / _BONES[is_used, 2]).std()
                costs.append(mean_lengths.mean() * deviation if deviation <= max_deviation else np.inf)
    return float(min(costs))


def _is_upright_in_yx_order(points: np.ndarray) -> bool:
    """Test whether most shoulder-to-hip vectors point along the first coordinate."""
    torso_y, torso_x = (points[:, 11:13] - points[:, 5:7]).reshape(-1, 2).T
    return bool((torso_y > np.abs(torso_x)).sum() > 0.5 * np.isfinite(torso_y).sum())


def _has_h36m_proportions(points: np.ndarray) -> bool:
    """Test whether joints 0 to 6 form a pelvis and two legs. In COCO they are the face and shoulders."""

    def compute_distance(parent: int, child: int) -> np.ndarray:
        return np.hypot(*(points[:, parent] - points[:, child]).T)

    leg_length = np.minimum(compute_distance(1, 3), compute_distance(4, 6))
    lower_bounds = [2 * compute_distance(1, 4), 0.8 * compute_distance(0, 8), compute_distance(11, 12)]
    return bool((leg_length > np.max(lower_bounds, axis=0)).sum() > 0.5 * np.isfinite(leg_length).sum())
