from dataclasses import replace

import numpy as np
import pytest
import torch

from neurosym_har.extraction import (
    camera_view,
    extract,
)
from neurosym_har.logic.checks import check_rules
from neurosym_har.logic.deepproblog_engine import DeepProbLogCircuit
from neurosym_har.readers import read_recordings
from neurosym_har.windows.cutting import make_windows
from tests.extraction.builders import make_keypoint_windows, mirror_keypoints, transform_keypoints


def test_learned_rules_are_exclusive_exhaustive_and_match_stock_deepproblog(learned_result):
    program = learned_result.program
    assert learned_result.accuracy > 0.95 and program.text.count(":-") == 7
    assert check_rules(program) == []
    assert all(node.is_false() for node in program.build_outcome_nodes()[-2:])
    assert all(
        f"above {threshold.value:g} " in program.text
        for threshold in learned_result.thresholds.concepts.values()
    )
    logits = torch.randn(2, len(program.concepts), 2, generator=torch.Generator().manual_seed(0))
    log_probs = logits.double().log_softmax(-1).flatten(1)
    torch.testing.assert_close(DeepProbLogCircuit(program)(log_probs), program.activity_circuit()(log_probs))


@pytest.mark.parametrize(
    ("transform", "fps"),
    [(mirror_keypoints, 30), (lambda keypoints: keypoints[::3] / 900 + 2, 10)],
)
def test_learned_tree_generalises_to_mirrored_or_rescaled_camera(transform, fps, learned_result, people):
    windows = make_keypoint_windows(
        [transform_keypoints(recording, transform, fps) for recording in people[7:]]
    )
    assert (
        camera_view(learned_result.program, windows, learned_result.thresholds).predicted == windows.labels
    ).mean() > 0.95


def test_activity_with_two_variants_gets_two_rules(people):
    def make_hopping_recording(activity, amplitude_px):
        height = amplitude_px * np.sin(np.arange(360) / 4)[:, None, None] * [0, 1]
        return replace(
            transform_keypoints(people[0], lambda keypoints: keypoints[0] + height), activity=activity
        )

    result = extract(
        make_keypoint_windows(
            [
                make_hopping_recording("extreme", 1),
                make_hopping_recording("moderate", 12),
                make_hopping_recording("extreme", 100),
            ]
        ),
        True,
    )
    assert result.accuracy == 1 and result.program.text.count("activity(X, extreme)") == 2
    assert sorted(result.thresholds.concepts)[1] == sorted(result.thresholds.concepts)[0] + "_more"


def test_mirrored_activities_are_separated_by_single_limb_concept(people):
    right = [recording for recording in people if recording.activity == "wipe"]
    left = [transform_keypoints(recording, mirror_keypoints) for recording in right]
    result = extract(
        make_keypoint_windows(right + [replace(recording, activity="left_wipe") for recording in left]), True
    )
    assert result.accuracy == 1 and result.program.concepts[0].name.startswith(("left", "right"))


def test_learned_tree_generalises_in_leave_one_scenario_out(shared_data):
    windows = make_windows(read_recordings(shared_data / "keypoints" / "manifest.csv"))
    results = [
        extract(windows, learn_tree=True, split=f"session={name}") for name in ("S1", "S2", "S4", "S6")
    ]
    assert np.mean([result.accuracy for result in results]) >= 0.94
    assert max(result.program.text.count(":-") for result in results) <= 10
