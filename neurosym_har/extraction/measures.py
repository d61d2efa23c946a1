"""Per-window keypoint features: the paper's δ (the range of a limb's angle), and more for learned trees."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np
import pandas as pd

from neurosym_har.extraction.body import LIMBS, SIDES, Body
from neurosym_har.recordings import Source
from neurosym_har.windows.cutting import Windows, duration_to_rows


@dataclass(frozen=True)
class Measure:
    """A non-negative feature of a window of keypoints.

    Attributes:
        concept: The name that a learned tree gives the concept "this measure is high".
        description: A noun phrase for figures, tables and comments in rule files.
        unit: The unit of the values.
        noise: The typical value caused by pose estimation jitter alone. Smaller differences are unreliable.
        variability: The typical relative variation between people or cameras. Trees prefer a low value.
        compute: Returns the value for each window of a `Body`, shape (window,).
    """

    concept: str
    description: str
    unit: str
    noise: float
    variability: float
    compute: Callable[[Body], np.ndarray]


# An activity constrains the trunk and legs more than the arms, which vary between people. A single limb's
# angle also depends on handedness and on the viewing direction.
TRUNK_VARIABILITY, ARM_VARIABILITY, LIMB_PAIR_VARIABILITY, LIMB_VARIABILITY = 0.2, 0.45, 0.6, 0.8


def _compute_delta(limb: str, body: Body) -> np.ndarray:
    return body.compute_window_range(body.get_angle(limb))


def _reduce_pair_deltas(reduce: Callable[..., np.ndarray], limb: str, body: Body) -> np.ndarray:
    return reduce([_compute_delta(f"{side}_{limb}", body) for side in SIDES], axis=0)


def _average_derivative(body: Body, track: np.ndarray, order: int = 1) -> np.ndarray:
    return body.compute_window_power_mean(body.compute_derivative(track, order))


def _estimate_frequency(body: Body, track: np.ndarray) -> np.ndarray:
    """Estimate f from acceleration = 2πf · speed. The added 0.1 torsos/s biases mere jitter towards 0 Hz."""
    return _average_derivative(body, track, 2) / (_average_derivative(body, track) + 0.1) / (2 * np.pi)


def _get_trunk_centre(body: Body) -> np.ndarray:
    return (body.get_midpoint("hip") + body.get_midpoint("shoulder")) / 2


def _get_lean_angle(body: Body) -> np.ndarray:
    return np.abs(np.angle((body.get_midpoint("shoulder") - body.get_midpoint("hip")) / 1j, deg=True))


def _get_height_above(body: Body, track: np.ndarray, joint: str) -> np.ndarray:
    return (track - body.get_midpoint(joint)).imag / body.torso_length


def _get_wrist_heights(body: Body) -> np.ndarray:
    return _get_height_above(body, body.get_pair("wrist"), "hip")


def _get_wrist_offsets(body: Body) -> np.ndarray:
    return body.get_pair("wrist") - body.get_pair("shoulder")


DELTAS = {
    f"{limb}_delta": Measure(
        f"{limb}_moves", f"δ of the {limb.replace('_', ' ')}", "degrees", 3, LIMB_VARIABILITY,
        partial(_compute_delta, limb))
    for limb in LIMBS
}  # fmt: skip
# Except for DELTAS, all measures are invariant to mirroring, scaling and translation.
MEASURES = DELTAS | {
    "body_speed": Measure(
        "body_moves", "the speed of the trunk", "torsos/s", 0.05, TRUNK_VARIABILITY,
        lambda body: _average_derivative(body, _get_trunk_centre(body))),
    "vertical_speed": Measure(
        "body_rises_and_falls", "the vertical speed of the trunk", "torsos/s", 0.03, TRUNK_VARIABILITY,
        lambda body: _average_derivative(body, _get_trunk_centre(body).imag)),
    "bounce": Measure(
        "body_bounces", "the vertical acceleration of the trunk", "torsos/s²", 0.3, TRUNK_VARIABILITY,
        lambda body: _average_derivative(body, _get_trunk_centre(body).imag, 2)),
    "bounce_tempo": Measure(
        "body_bobs_fast", "the tempo at which the trunk rises and falls", "Hz", 0.3, TRUNK_VARIABILITY,
        lambda body: _estimate_frequency(body, _get_trunk_centre(body).imag)),
    "lean": Measure(
        "trunk_leans", "the angle of the trunk from upright", "degrees", 10, TRUNK_VARIABILITY,
        lambda body: body.compute_window_mean(_get_lean_angle(body))),
    "hip_height": Measure(
        "hips_are_high", "the height of the hips above the knees", "torsos", 0.15, TRUNK_VARIABILITY,
        lambda body: body.compute_window_mean(
            _get_height_above(body, body.get_midpoint("hip"), "knee").clip(0))),
    "feet_speed": Measure(
        "feet_move", "the speed of the point between the ankles", "torsos/s", 0.03, TRUNK_VARIABILITY,
        lambda body: body.compute_window_mean(body.compute_derivative(body.get_midpoint("ankle")))),
    "step_speed": Measure(
        "feet_take_steps", "the speed of one ankle against the other", "torsos/s", 0.06, TRUNK_VARIABILITY,
        lambda body: _average_derivative(body, np.subtract(*body.get_pair("ankle")))),
    "faster_hand_speed": Measure(
        "a_hand_moves", "the speed of the faster wrist against its shoulder", "torsos/s", 0.1,
        ARM_VARIABILITY, lambda body: _average_derivative(body, _get_wrist_offsets(body)).max(axis=0)),
    "slower_hand_speed": Measure(
        "both_hands_move", "the speed of the slower wrist against its shoulder", "torsos/s", 0.1,
        ARM_VARIABILITY, lambda body: _average_derivative(body, _get_wrist_offsets(body)).min(axis=0)),
    "hand_tempo": Measure(
        "hands_move_fast", "the tempo of the quicker wrist", "Hz", 0.3, ARM_VARIABILITY,
        lambda body: _estimate_frequency(body, _get_wrist_offsets(body)).max(axis=0)),
    "higher_hand_height": Measure(
        "a_hand_is_raised", "the height of the higher wrist above the hips", "torsos", 0.15, ARM_VARIABILITY,
        lambda body: body.compute_window_mean(_get_wrist_heights(body).max(axis=0).clip(0))),
    "lower_hand_height": Measure(
        "both_hands_are_raised", "the height of the lower wrist above the hips", "torsos", 0.15,
        ARM_VARIABILITY, lambda body: body.compute_window_mean(_get_wrist_heights(body).min(axis=0).clip(0))),
    "hand_height_gap": Measure(
        "one_hand_is_higher", "the height of one wrist above the other", "torsos", 0.15, ARM_VARIABILITY,
        lambda body: body.compute_window_mean(np.abs(np.subtract(*_get_wrist_heights(body))))),
    "hand_sweep": Measure(
        "both_hands_rise_and_fall", "the smaller range of the two wrists' heights", "torsos", 0.1,
        ARM_VARIABILITY, lambda body: body.compute_window_range(_get_wrist_heights(body)).min(axis=0)),
    "hand_distance": Measure(
        "hands_are_apart", "the distance between the wrists", "torsos", 0.1, ARM_VARIABILITY,
        lambda body: body.compute_window_mean(abs(np.subtract(*body.get_pair("wrist"))) / body.torso_length)),
} | {
    f"{comparative}_{limb}_delta": Measure(
        concept.format(limb), f"the {comparative} δ of the two {limb.replace('_', ' ')}s", "degrees", 3,
        LIMB_PAIR_VARIABILITY, partial(_reduce_pair_deltas, reduce, limb))
    for limb, (comparative, reduce, concept) in product(
        dict.fromkeys(name.partition("_")[2] for name in LIMBS),
        [("larger", np.max, "either_{}_moves"), ("smaller", np.min, "both_{}s_move")])
}  # fmt: skip


def measure(windows: Windows, names: Iterable[str] = DELTAS, length_s: float | None = None) -> pd.DataFrame:
    """Compute keypoint measures for each window.

    Args:
        windows: Windows aligned to any stream.
        names: Keys of `MEASURES`. The default is the eight δ, in degrees.
        length_s: The duration in seconds to measure over, centred on each window. The default is the window
            length. A range grows with the duration, so a threshold is valid for one duration only.

    Returns:
        One row per window and one column per measure. A value is NaN if a required joint is missing, or the
        window is not covered by keypoints.

    Raises:
        InputError: If a keypoint file cannot be read.
    """
    names = list(dict.fromkeys(names))
    values = np.full((len(windows), len(names)), np.nan)
    by_source: dict[Source, list[tuple[np.ndarray, np.ndarray]]] = defaultdict(list)
    for recording, indices in windows.group_by_recording():
        if source := recording.sources.get("keypoints"):
            by_source[source].append((indices, windows.get_start_rows("keypoints", indices)))
    for source, parts in by_source.items():
        indices, start_frames = map(np.concatenate, zip(*parts, strict=True))
        signal, total_frames = source.signal, source.signal.values.shape[0]
        window_frames = duration_to_rows(windows.length_s, signal.rate_hz)
        measured_frames = duration_to_rows(length_s or windows.length_s, signal.rate_hz)
        # Converting from another stream's clock can round to one frame beyond either end.
        is_covered = (start_frames >= -1) & (start_frames + window_frames <= total_frames + 1)
        if 1 < measured_frames <= total_frames and is_covered.any():
            start_frames = start_frames[is_covered] + (window_frames - measured_frames) // 2
            body = Body(signal, start_frames.clip(0, total_frames - measured_frames), measured_frames)
            for column, name in enumerate(names):
                values[indices[is_covered], column] = MEASURES[name].compute(body)
    return pd.DataFrame(values, columns=names)
