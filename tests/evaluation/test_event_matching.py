import pandas as pd
import pytest

from neurosym_har.evaluation.event_scores import match_events


def test_events_match_labelled_spans_one_to_one():
    columns = ["file", "start_s", "stop_s", "activity"]
    spans = [("a", 0, 600, "Walk"), ("a", 600, 1200, "walk"), ("a", 1200, 1500, "sit"), ("b", 0, 900, "sit")]
    events = [
        ("a", 0, 400, "walk"),
        ("a", 400, 500, "unknown"),
        ("a", 500, 1260, "several: moving, walk"),
        ("a", 1260, 1320, "sit"),
        ("a", 1320, 1800, "idle"),
        ("b", 0, 1800, "sit"),
    ]
    scores = match_events(pd.DataFrame(events, columns=columns), pd.DataFrame(spans, columns=columns))
    assert (scores.precision, scores.recall, scores.f1) == pytest.approx((2 / 4, 2 / 3, 4 / 7))
    assert (scores.hours, scores.false_alarms_per_hour) == (1, 2)
    assert scores.boundary_error_s == pytest.approx((500 + 60 + 0 + 900) / 4)
