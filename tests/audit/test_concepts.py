from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk

import neurosym_har as nh
from neurosym_har.recordings import Source
from neurosym_har.simulation import Radio, simulate
from tests.audit.synthetic_data import (
    CONCEPT_VALUES,
    evaluate_without_retraining,
    make_latent_recordings,
)


def test_concept_accuracy_uses_only_constrained_windows(sound_model, noisy_recordings, noisy_audit):
    labels, required_values = noisy_audit.windows.label.to_numpy(), {"clap": "yes", "wipe": "no"}
    features = sound_model.infer(noisy_recordings).features
    predicted = np.array(["yes", "no"])[sound_model.networks()["net6"](features).argmax(dim=1)]
    is_constrained = np.isin(labels, list(required_values))
    targets, row = (
        [required_values[label] for label in labels[is_constrained]],
        noisy_audit.concepts.loc["left_forearm_moves"],
    )
    assert row.windows == is_constrained.sum()
    assert row.accuracy == pytest.approx(sk.accuracy_score(targets, predicted[is_constrained]))
    assert row.balanced_accuracy == pytest.approx(
        sk.balanced_accuracy_score(targets, predicted[is_constrained])
    )
    cells = noisy_audit.meanings.query("concept == 'left_forearm_moves'").set_index("activity")
    assert cells.rules.dropna().to_dict() == required_values
    assert cells.share["walk"] == pytest.approx(
        pd.Series(predicted[labels == "walk"]).value_counts(normalize=True).max()
    )


def test_product_estimate_multiplies_accuracies_along_tree_paths(noisy_audit):
    a, b, c, d, e, f = noisy_audit.concepts.accuracy
    assert noisy_audit.product_estimate == pytest.approx(
        (2 * a * b * c + 2 * a * b * d + a * e + 2 * a * e * f) / 7
    )


def test_manifest_column_is_ground_truth_for_unlabelled_clips(sound_model):
    def score_forearm(clap_value, wipe_value):
        # The same movements as clap and wipe, but without an activity label.
        stated = make_latent_recordings(
            [(None, CONCEPT_VALUES["clap"])], 2, rows=10, left_forearm_moves=clap_value
        )
        stated += make_latent_recordings(
            [(None, CONCEPT_VALUES["wipe"])], 3, rows=30, left_forearm_moves=wipe_value
        )
        result = evaluate_without_retraining(
            sound_model, make_latent_recordings(CONCEPT_VALUES, 1, rows=10) + stated
        )
        return result.concepts.loc["left_forearm_moves", ["stated_accuracy", "stated_windows", "verdict"]]

    assert list(score_forearm("Yes", "FALSE")) == [1, 40, "senses"]
    assert list(score_forearm("no", "yes")) == [0, 40, "separates"]
    assert (
        list(score_forearm("yes", "")) == [1, 10, "untestable"]
        and score_forearm("no", "").verdict == "separates"
    )
    with pytest.raises(nh.InputError, match=r"yess is not a value.*Did you mean yes"):
        score_forearm("yess", "no")


def test_camera_is_ground_truth_for_unconstrained_concepts():
    def make_paired_recordings(seed):
        return [
            replace(recording, sources={"keypoints": recording.sources["keypoints"], **features.sources})
            for recording in simulate(1, 6, radio=Radio(50, 8, 1), seed=seed)
            for features in make_latent_recordings(
                {recording.activity: CONCEPT_VALUES[recording.activity]}, seed, rows=16
            )
        ]

    def make_3_s_windows(recordings):
        for recording in recordings:
            recording.sources["latents"] = Source.of(replace(recording.signal("latents"), row_s=3.0))
        return nh.make_windows(recordings)

    model = nh.train("deepprobhar", make_3_s_windows(make_paired_recordings(0)), camera=False, epochs=100)
    audit = evaluate_without_retraining(model, make_3_s_windows(make_paired_recordings(1)))
    assert audit.simulated and audit.classifiers.accuracy["video reference"] > 0.8
    forearm = audit.concepts.loc["left_forearm_moves"]
    assert forearm.camera_windows == audit.test_windows == 3.5 * forearm.windows
    cells = audit.meanings.query("concept == 'left_forearm_moves'")
    assert forearm.camera_accuracy_where_open == pytest.approx(
        cells.camera_accuracy[cells.rules.isna()].mean()
    )
    assert cells.camera_accuracy[cells.rules.notna()].min() > 0.9 > forearm.camera_accuracy_where_open
    assert np.isnan(audit.concepts.camera_accuracy_where_open["right_lower_leg_moves"])
    assert not audit.classifiers.leaking.any()
    leaking_thresholds = nh.extract(
        make_paired_recordings(1), test=make_paired_recordings(0)
    ).thresholds.to_json(with_fitted_on=True)
    model.state = replace(model.state, history=replace(model.history, thresholds=leaking_thresholds))
    record = evaluate_without_retraining(model, make_3_s_windows(make_paired_recordings(1))).to_dict()
    assert record["classifiers"]["video reference"]["leaking"] and not record["leaking"]
    assert record["findings"][0]["kind"] == "leaking_thresholds"
