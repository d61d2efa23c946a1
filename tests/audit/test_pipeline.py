import json
from dataclasses import replace

import numpy as np
import pytest
from sklearn import calibration
from sklearn import metrics as sk

import neurosym_har as nh
from neurosym_har.evaluation.scores import score
from neurosym_har.recordings import Recording, Source
from tests.audit.synthetic_data import (
    CONCEPT_VALUES,
    evaluate_without_retraining,
    get_finding_kinds,
    make_latent_recordings,
    make_program,
    train_model,
)


def test_windows_overlapping_training_data_are_excluded():
    recordings = make_latent_recordings(CONCEPT_VALUES)
    training, test = nh.split_windows(nh.make_windows(recordings), by="time")
    audit = evaluate_without_retraining(
        nh.train("deepprobhar", training, epochs=30), make_latent_recordings(CONCEPT_VALUES)
    )
    assert list(audit.windows.window) == list(test.names)
    assert audit.seen_windows == 7 * 120 - len(test) > len(training)
    assert {"left_out", "same_recordings"} <= get_finding_kinds(audit, "note") and not audit.leaking


def test_random_split_requires_include_seen_and_is_marked_leaking():
    training, test = nh.split_windows(nh.make_windows(make_latent_recordings(CONCEPT_VALUES)), by="random")
    model = nh.train("deepprobhar", training, epochs=30)
    with pytest.raises(nh.InputError, match=r"leak.*--include-seen"):
        evaluate_without_retraining(model, test)
    audit = evaluate_without_retraining(model, test, include_seen=True)
    assert audit.leaking and get_finding_kinds(audit) == {"leak"} and "leaking" in repr(audit)


def test_training_data_spliced_into_another_file_is_excluded(sound_model):
    train_signal, test_signal = (
        make_latent_recordings(CONCEPT_VALUES, seed)[0].signal("latents") for seed in (0, 1)
    )
    spliced = replace(train_signal, values=np.concatenate([train_signal.values[50:80], test_signal.values]))
    audit = evaluate_without_retraining(sound_model, [Recording({"latents": Source.of(spliced)}, "walk")])
    assert (audit.seen_windows, audit.test_windows) == (30, 120)


def test_continuous_recordings_get_event_scores(sound_model):
    signals = [
        recording.signal("latents") for recording in make_latent_recordings(CONCEPT_VALUES, 7, rows=50)[:4]
    ]
    sources = {
        "latents": Source.of(
            replace(signals[0], values=np.concatenate([signal.values for signal in signals]))
        )
    }
    # The third ten seconds are a squat, mislabelled as clap.
    labels = "walk", "run", "clap", "jump"
    spans = [
        Recording(sources, label, 10 * index + 0.4, 10 * index + 10.4) for index, label in enumerate(labels)
    ]
    audit = evaluate_without_retraining(sound_model, spans)
    assert audit.to_dict()["events"]["f1"] == 0.75 and audit.events["boundary_error_s"] < 0.5
    assert audit.events["false_alarms_per_hour"] == pytest.approx(3600 / 40.8, rel=0.05)
    points = audit.operating_points.query("threshold == 0").set_index("activity")
    assert points.recall.dropna().to_dict() == {"walk": 1, "run": 1, "jump": 1, "clap": 0}
    assert points.false_alarms_per_hour["squat"] == audit.events["false_alarms_per_hour"]
    legend = audit.figure("events").legends[0]
    assert {text.get_text() for text in legend.texts} == {*labels, "squat"}


def test_metrics_match_scikit_learn_and_score(sound_model, noisy_recordings, noisy_audit):
    table, audit = sound_model.predict(noisy_recordings), noisy_audit
    assert 0.7 < audit.accuracy < 0.97
    assert audit.accuracy == pytest.approx(sk.accuracy_score(table.label, table.best))
    assert audit.f1 == pytest.approx(sk.f1_score(table.label, table.best, average="macro"))
    assert audit.per_clip == score(sound_model, noisy_recordings).per_clip
    assert audit.answered == (table.activity == table.best).mean()
    answered = table[table.activity == table.best]
    accuracy, confidence = calibration.calibration_curve(
        answered.label == answered.best, answered.probability, n_bins=10, strategy="uniform"
    )
    bins = audit.calibration[audit.calibration.concept.isna()]
    np.testing.assert_allclose(bins[["accuracy", "confidence"]].T, [accuracy, confidence], atol=1e-6)
    assert audit.calibration_error == pytest.approx(
        np.average(abs(accuracy - confidence), weights=bins.windows)
    )
    for row in audit.coverage.itertuples():
        accepted = table[table.probability >= row.threshold]
        assert (row.coverage, row.accuracy) == pytest.approx(
            (len(accepted) / len(table), (accepted.label == accepted.best).mean())
        )
    by_subject = (
        (table.label == table.best).groupby(sound_model.windows(noisy_recordings).column("subject")).mean()
    )
    assert dict(zip(audit.groups.value, audit.groups.accuracy, strict=True)) == pytest.approx(
        dict(by_subject)
    )
    assert "subject is bob" in str(audit)


def test_undefined_metrics_are_null(sound_model):
    audit = evaluate_without_retraining(
        sound_model,
        make_latent_recordings({name: CONCEPT_VALUES[name] for name in ("walk", "run")}, 1, 0.6, rows=40),
        baselines=True,
    )
    assert audit.confusion.drop(columns=["walk", "run"]).to_numpy().any()
    record = json.loads(json.dumps(audit.to_dict(), allow_nan=False))
    assert record["activities"]["clap"] == {"windows": 0, "precision": None, "recall": None, "f1": None}
    forearm = record["concepts"]["left_forearm_moves"]
    assert forearm["windows"] == forearm["camera_windows"] == forearm["stated_windows"] == 0
    assert {value for name, value in forearm.items() if "accuracy" in name} == {None}
    assert record["concepts"]["right_upper_arm_moves"]["accuracy"] > 0.6
    assert "not_measurable" in get_finding_kinds(audit, "note")


def test_non_exclusive_multivalued_rules_count_unknown_labels_as_errors(tmp_path):
    program = make_program(
        {"speed": "still, slow, fast", "arms": "yes, no"},
        """activity(X, rest) :- speed(X, still), arms(X, no).
        activity(X, stroll) :- speed(X, slow), arms(X, no).
        activity(X, flail) :- \\+ speed(X, still), arms(X, yes).
        activity(X, sprint) :- speed(X, fast), arms(X, no).
        activity(X, moving) :- \\+ speed(X, still).
        intended(gaps). intended(overlaps).""",
    )
    centres = {"rest": (0, 0), "stroll": (1, 0), "flail": (1.5, 1), "sprint": (2, 0)}
    audit = evaluate_without_retraining(
        train_model(program, centres, epochs=150),
        make_latent_recordings(centres | {"Lie Down": (0, 0)}, 1),
    )
    assert audit.accuracy == pytest.approx(0.8, abs=0.01) and get_finding_kinds(audit) == {"unknown_label"}
    assert audit.concepts.windows.to_dict() == {"speed": 360, "arms": 480}
    assert audit.meanings.set_index(["activity", "concept"]).rules["flail", "speed"] == "slow or fast"
    assert audit.blame.concept[audit.blame.label == "Lie Down"].isna().all()
    audit.to_html(tmp_path / "audit.html")
    assert "no activity" in (tmp_path / "audit.html").read_text()


def test_single_window_with_one_feature_gives_a_wide_interval(tmp_path):
    model = train_model(None, {"low": (0,), "high": (1,)})
    audit = nh.evaluate(model, make_latent_recordings({"low": (0,)}, 1, rows=1))
    assert audit.accuracy == audit.high == 1 and audit.low < 0.25
    audit.to_html(tmp_path / "audit.html")


def test_real_latents_are_audited_on_the_held_out_windows(shared_data):
    recordings = nh.read_recordings(shared_data / "latents" / "manifest.csv")
    training, test = nh.split_windows(nh.make_windows(recordings))
    audit = evaluate_without_retraining(nh.train("presence", training), recordings, baselines=True)
    assert audit.test_windows == len(test) and audit.seen_windows == 57_755 - len(test)
    assert audit.accuracy > 0.95 and audit.classifiers.accuracy.min() > 0.7 and not get_finding_kinds(audit)
