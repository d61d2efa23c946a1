import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from neurosym_har.errors import Notice
from neurosym_har.extraction import (
    extract,
    read_thresholds,
)
from neurosym_har.extraction.fitting import fit_decision_stump
from neurosym_har.extraction.thresholds import BUNDLED_THRESHOLDS_PATH
from neurosym_har.readers import read_recordings
from neurosym_har.windows.cutting import make_windows
from tests.extraction.builders import make_keypoint_windows


@given(st.lists(st.tuples(st.integers(0, 20), st.booleans()), min_size=2))
def test_decision_stump_minimises_error_count(pairs):
    values, is_positive = map(np.array, zip(*pairs, strict=True))
    threshold = fit_decision_stump(values / 7, is_positive)
    if len(set(is_positive)) == 1 or len(set(values)) == 1:
        assert threshold is None
    else:
        min_error_count = min(
            ((values > candidate) != is_positive).sum() for candidate in np.unique(values)[:-1]
        )
        assert ((values / 7 > threshold) != is_positive).sum() == min_error_count


def test_undetermined_thresholds_fall_back_to_bundled_values(people):
    with pytest.warns(Notice, match="do not determine right_lower_leg_moves"):
        result = extract(
            make_keypoint_windows(
                [recording for recording in people if recording.activity in ("clap", "wipe")]
            )
        )
    bundled = read_thresholds(BUNDLED_THRESHOLDS_PATH).concepts
    assert [name for name, threshold in result.thresholds.concepts.items() if threshold != bundled[name]] == [
        "left_forearm_moves"
    ]
    assert result.accuracy == 1


def test_scenario_s1_reproduces_paper_accuracy_and_bundled_thresholds(shared_data):
    windows = make_windows(read_recordings(shared_data / "keypoints" / "s1.csv"))
    held_out, resubstitution = extract(windows), extract(windows, test=windows)
    assert 0.93 < held_out.accuracy < 0.98 <= held_out.accuracy_fitted_on_all == resubstitution.accuracy
    assert resubstitution.leaking and resubstitution.thresholds == read_thresholds(BUNDLED_THRESHOLDS_PATH)
    assert extract(windows, thresholds=BUNDLED_THRESHOLDS_PATH).leaking
