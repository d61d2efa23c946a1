import pytest

from neurosym_har.evaluation.operating_points import compute_operating_points
from tests.audit.synthetic_data import CONCEPT_VALUES, make_latent_recordings, train_model


def test_points_count_the_events_that_reach_each_threshold():
    model = train_model("deepprobhar", CONCEPT_VALUES, epochs=10, rows=40)
    # The second clip labelled walk holds a run.
    recordings = make_latent_recordings({name: CONCEPT_VALUES[name] for name in ("walk", "run")}, 1, rows=20)
    recordings += make_latent_recordings({"walk": CONCEPT_VALUES["run"]}, 2, rows=20)
    inference = model.infer(recordings)
    # Mixing in a uniform distribution puts the events' probabilities between the thresholds.
    inference = inference.with_concepts((0.9 * inference.concept_log_probs.exp() + 0.05).log())
    events = inference.segments()
    assert list(events.activity) == ["walk", "run", "run"]
    hours = (events.stop_s - events.start_s).sum() / 3600
    points = compute_operating_points(inference, ["walk", "run", "clap"], None).set_index("activity")
    for activity, label_count, hit, false_alarm in (
        ("walk", 2, events.probability[0], -1),
        ("run", 1, events.probability[1], events.probability[2]),
    ):
        for point in points.loc[activity].itertuples():
            assert point.recall == (hit >= point.threshold) / label_count
            assert point.false_alarms_per_hour == pytest.approx((false_alarm >= point.threshold) / hours)
    assert points.recall["clap"].isna().all() and points.recall["run"].nunique() == 2
