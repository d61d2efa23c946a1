from dataclasses import replace

import numpy as np
import pytest

from neurosym_har.extraction import Threshold, Thresholds, camera_view
from neurosym_har.logic import load_program, parse_program
from neurosym_har.recordings import Recording, Signal, Source
from neurosym_har.windows.cutting import make_windows
from tests.extraction.builders import (
    animate_forearm,
    make_array_windows,
)

PAPER_PROGRAM = load_program("deepprobhar")


def get_keypoints(people, activity):
    return np.array(next(item for item in people if item.activity == activity).signal("keypoints").values)


@pytest.mark.parametrize(("activity", "predicted"), [("clap", ""), ("wipe", ""), ("wave", "wave")])
def test_unknown_concept_makes_only_dependent_activities_undecided(activity, predicted, people):
    values = get_keypoints(people, activity)
    values[:, 9] = np.nan
    view = camera_view(PAPER_PROGRAM, make_array_windows(values))
    assert (view.values[:, 5] == -1).all() and (view.values[:, :5] >= 0).all()
    assert set(view.predicted) == {predicted}


def test_camera_view_applies_clock_offset_of_wifi_windows(people):
    values = np.concatenate([get_keypoints(people, "clap"), get_keypoints(people, "wave")])
    wifi = {"csi": Source.of(Signal(np.ones((2000, 2, 1), np.float32), 100))}
    paired = Recording({**wifi, "keypoints": Source.of(Signal(values, 30))}, offset_s=9.0)
    windows = make_windows([paired, replace(paired, offset_s=-3.0), Recording(wifi)], 3, stride_s=3)
    assert camera_view(PAPER_PROGRAM, windows).predicted.reshape(3, 6).tolist() == [
        ["clap", "wave", "wave", "wave", "wave", ""],
        ["", "clap", "clap", "clap", "clap", "wave"],
        [""] * 6,
    ]


def test_measures_use_window_length_of_thresholds(walker):
    program = parse_program("nn(a, [X]) :: turns(X).\nactivity(X, stir) :- turns(X).")
    values = animate_forearm(walker, np.arange(300) / 3)  # 10 degrees a second.
    for length_s in 1, 3, 6:
        windows = make_array_windows(values, length_s=length_s)
        for value, expected in (28, "stir"), (32, ""):
            thresholds = Thresholds({"turns": Threshold("left_forearm_delta", value)}, window_s=3)
            assert set(camera_view(program, windows, thresholds).predicted) == {expected}


def test_camera_view_supports_probabilistic_and_nested_rules_and_missing_thresholds(people):
    program = parse_program(
        """nn(a, [X], Y, [no, yes]) :: right_lower_leg_moves(X, Y).
        nn(b, [X], Y, [yes, no]) :: right_lower_leg_moves_a_lot(X, Y).
        nn(c, [X], Y, [up, down, no]) :: left_forearm_moves(X, Y).
        activity(X, moving) :- right_lower_leg_moves(X, yes).
        activity(X, walk) :- right_lower_leg_moves(X, yes), right_lower_leg_moves_a_lot(X, yes).
        0.8::activity(X, still) :- right_lower_leg_moves(X, no)."""
    )
    for activity, expected in ("walk", "walk"), ("jump", "moving"), ("clap", "still"):
        view = camera_view(program, make_array_windows(get_keypoints(people, activity)))
        assert set(view.predicted) == {expected} and set(view.values[:, 2]) == {-1}
    assert not camera_view(load_program("presence"), make_windows(people[:1])).has_prediction.any()
