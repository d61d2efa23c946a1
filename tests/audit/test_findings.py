import copy
from dataclasses import replace

import numpy as np
import pytest
import torch

import neurosym_har as nh
from neurosym_har.recordings import Recording, Signal, Source
from tests.audit.synthetic_data import (
    CONCEPT_VALUES,
    evaluate_without_retraining,
    get_finding_kinds,
    make_latent_recordings,
    make_program,
    train_model,
)


def test_accurate_model_has_no_warnings(sound_model):
    audit = evaluate_without_retraining(
        sound_model, make_latent_recordings(CONCEPT_VALUES, 1), baselines=True
    )
    assert not get_finding_kinds(audit) and not audit.leaking and audit.seen_windows == 0
    assert (audit.classifiers.accuracy > 0.98).all() and (audit.concepts.direct_accuracy > 0.98).all()


@pytest.mark.parametrize(
    ("network", "fault", "baselines"), [(0, "flip", False), (3, "stuck", False), (5, "flip", True)]
)
def test_corrupted_concept_network_is_reported_as_weak(sound_model, network, fault, baselines):
    model = copy.deepcopy(sound_model)
    weight, bias = model.heads.get_layers()[-1]
    with torch.no_grad():
        weight[network] *= -1 if fault == "flip" else 0
        bias[network] *= -1
    name = model.program.concepts[network].name
    audit = evaluate_without_retraining(model, make_latent_recordings(CONCEPT_VALUES, 1), baselines=baselines)
    assert [
        (finding.kind, finding.concepts) for finding in audit.findings if finding.severity == "warning"
    ] == [("weak_concept", (name,))]
    assert set(audit.blame.concept[audit.blame.windows > 5]) == {name}
    assert audit.accuracy < 0.9 and audit.concepts.accuracy_if_perfect[name] > 0.99
    assert audit.concepts.accuracy_if_perfect.drop(name).max() < 0.9
    assert name in audit.worst.explanation[0] and "missed" in get_finding_kinds(audit, "note")


def make_csi_recordings(seed, factor):
    """Make CSI whose label affects only `factor`: the static channel (room), gain (level) or speed."""
    rng, time_s = np.random.default_rng(seed), np.arange(400)[:, None, None] / 20
    static_channels = np.random.default_rng(0).uniform(2, 4, (3, 8, 1))
    recordings = []
    for index, label in enumerate(["walk", "run", "sit"]):
        motion = 0.5 * np.sin(2 * np.pi * (1 + index * (factor == "speed")) * time_s + np.arange(8)[:, None])
        csi = static_channels[index * (factor == "room")] + motion + rng.normal(0, 0.05, (400, 8, 1))
        csi = (csi * (1 + index * (factor == "level"))).astype(np.float32)
        # The latents are separable for every factor, so only the baseline's accuracy varies.
        features = make_latent_recordings({label: np.eye(3)[index]}, seed, rows=96)[0].sources
        recordings.append(Recording({**features, "csi": Source.of(Signal(csi, 20.0))}, label))
    return recordings


@pytest.mark.parametrize("factor", ["room", "level", "speed"])
def test_static_confound_triggers_still_channel_warning(factor):
    model = nh.train(None, nh.make_windows(make_csi_recordings(0, factor)), epochs=30)
    audit = evaluate_without_retraining(model, make_csi_recordings(1, factor), baselines=True)
    assert audit.accuracy > 0.95
    assert get_finding_kinds(audit) == (set() if factor == "speed" else {"still_channel"})
    assert (audit.classifiers.accuracy["still channel"] > 0.5) == (factor != "speed")


def test_symmetric_rules_trigger_shortcut_warning(tmp_path):
    program = make_program(
        {"left": "yes, no", "right": "yes, no"},
        """activity(X, alike) :- left(X, V), right(X, V).
        activity(X, unlike) :- left(X, V), right(X, W), V \\= W.""",
    )
    centres = [("alike", (0, 0)), ("alike", (1, 1)), ("unlike", (0, 1)), ("unlike", (1, 0))]
    audit = evaluate_without_retraining(train_model(program, centres), make_latent_recordings(centres, 1))
    assert get_finding_kinds(audit) == {"shortcut"} and audit.findings[0].concepts == ("left", "right")
    assert "left exchanges yes and no while right exchanges yes and no" in str(audit)
    assert audit.concepts.accuracy.isna().all() and np.isnan(audit.product_estimate)
    audit.to_html(tmp_path / "audit.html")
    assert "not measurable" in (tmp_path / "audit.html").read_text()


def test_too_few_activities_leave_arbitrary_rules_not_tested():
    centres = {name: CONCEPT_VALUES[name] for name in ("walk", "run", "squat")}
    audit = evaluate_without_retraining(
        train_model("deepprobhar", centres, 5), make_latent_recordings(centres, 1)
    )
    assert "Not tested: whether the rules are arbitrary" in str(audit)
    assert "Not tested: edits of the rules" in str(audit)


def test_missing_activities_trigger_untrained_warning():
    leg_centres = {name: CONCEPT_VALUES[name] for name in ("walk", "run", "squat", "jump")}
    audit = evaluate_without_retraining(
        train_model("deepprobhar", leg_centres), make_latent_recordings(leg_centres, 1)
    )
    untrained = next(finding for finding in audit.findings if finding.kind == "untrained")
    assert untrained.concepts == ("left_upper_arm_moves", "left_forearm_moves")


def test_adaptation_to_test_windows_triggers_adapted_warning(sound_model):
    new_recordings = make_latent_recordings(CONCEPT_VALUES, 5, rows=10)
    adapted = nh.adapt(sound_model, [replace(recording, activity=None) for recording in new_recordings])
    audit = evaluate_without_retraining(
        adapted, new_recordings + make_latent_recordings(CONCEPT_VALUES, 6, rows=10)
    )
    assert (audit.adapted_windows, audit.test_windows) == (70, 140) and "adapted" in get_finding_kinds(audit)
    assert "adapted" not in get_finding_kinds(
        evaluate_without_retraining(adapted, make_latent_recordings(CONCEPT_VALUES, 6, rows=10))
    )
