import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from neurosym_har.extraction import MEASURES, measure
from neurosym_har.extraction.measures import DELTAS
from tests.extraction.builders import (
    animate_forearm,
    make_array_windows,
)

INVARIANT_MEASURES = [name for name in MEASURES if name not in DELTAS]


@pytest.mark.parametrize("rest_angle_deg", [0, 90, 180, 270])
def test_delta_is_independent_of_limb_direction(rest_angle_deg, walker):
    delta = measure(
        make_array_windows(animate_forearm(walker, rest_angle_deg + 20 * np.sin(np.arange(300) * np.pi / 30)))
    )
    np.testing.assert_allclose(delta.pop("left_forearm_delta"), 40, atol=0.3)
    assert (delta == 0).all(axis=None)


@given(frame_count=st.integers(3, 60), step=st.integers(1, 9), seed=st.integers(0, 99))
def test_delta_equals_angle_range_within_each_window(frame_count, step, seed, walker):
    angles_deg = np.random.default_rng(seed).normal(0, 20, 80).cumsum()
    # At 10 fps the median filter is one frame long.
    windows = make_array_windows(
        animate_forearm(walker, angles_deg), 10, length_s=frame_count / 10, stride_s=step / 10
    )
    expected = np.ptp(np.lib.stride_tricks.sliding_window_view(angles_deg, frame_count)[::step], axis=1)
    np.testing.assert_allclose(measure(windows).left_forearm_delta, expected, atol=1e-6)


def test_median_filter_removes_two_frame_outlier(walker):
    angles_deg = np.where(np.isin(np.arange(120), [50, 51]), 170.0, 10.0)
    assert measure(make_array_windows(animate_forearm(walker, angles_deg))).left_forearm_delta.max() == 0


def test_measures_are_invariant_to_mirroring_scaling_and_translation(walker):
    transformed = walker[:, [0, *(np.arange(16) ^ 1) + 1]].astype(float) * [-0.002, 0.002] + [3, 1]
    expected = measure(make_array_windows(walker), INVARIANT_MEASURES)
    np.testing.assert_allclose(
        measure(make_array_windows(transformed), INVARIANT_MEASURES), expected, rtol=1e-5, atol=1e-8
    )


def test_bounce_and_tempo_are_independent_of_frame_rate(walker):
    torso = np.linalg.norm(walker[0, 5:7].mean(axis=0) - walker[0, 11:13].mean(axis=0))
    means = []
    for fps in 15, 30, 60:
        height = 0.3 * torso * np.sin(2 * np.pi * np.arange(6 * fps) / fps)
        hopping = walker[0] + height[:, None, None] * [0, 1]
        means.append(measure(make_array_windows(hopping, fps), ["bounce", "bounce_tempo"]).mean())
    # The power mean (exponent 1/2) of a rectified sine is 0.58 of its peak.
    np.testing.assert_allclose(means, [[0.58 * 0.3 * (2 * np.pi) ** 2, 1]] * 3, rtol=0.2)


def test_short_gap_is_interpolated_and_long_gap_gives_nan(walker):
    occluded = walker.copy()
    occluded[30:33, 9] = occluded[200:230, 9] = np.nan
    windows = make_array_windows(occluded)
    features, unoccluded = measure(windows, MEASURES), measure(make_array_windows(walker), MEASURES)
    overlaps_gap = (windows.stop_s > 200 / 30) & (windows.start_s < 230 / 30)
    assert (features.left_forearm_delta.isna() == overlaps_gap).all()
    assert (
        features.loc[overlaps_gap, ["slower_hand_speed", "larger_forearm_delta", "hand_sweep"]]
        .isna()
        .all(axis=None)
    )
    assert features.right_forearm_delta.equals(unoccluded.right_forearm_delta)
