import copy
from itertools import product

import numpy as np
import pytest
import torch

import neurosym_har as nh
from neurosym_har.audit import evaluate
from neurosym_har.training.concept_networks import ConceptTrainer
from tests.audit.synthetic_data import (
    CONCEPT_VALUES,
    WIAR,
    get_finding_kinds,
    make_latent_recordings,
    make_program,
    make_wiar_centres,
    train_model,
)

COMBINATIONS = {f"a{i}{j}{k}": (i, j, k) for i, j, k in product(range(3), range(2), range(2))}
FACTORIAL_RULES = make_program(
    {"legs": "v0, v1, v2", "arms": "v0, v1", "pace": "v0, v1"},
    "\n".join(
        f"activity(X, {name}) :- legs(X, v{i}), arms(X, v{j}), pace(X, v{k})."
        for name, (i, j, k) in COMBINATIONS.items()
    ),
)


def train_and_audit(combinations, offset_scale, offset_size):
    """Audit features that encode legs and arms and not pace, with a random offset for each activity."""
    rng = np.random.default_rng(0)
    centres = {
        name: np.r_[np.eye(3)[i], np.eye(2)[j], rng.normal(0, offset_scale, offset_size)]
        for name, (i, j, _) in zip(COMBINATIONS, combinations, strict=True)
    }
    model = train_model(FACTORIAL_RULES, centres, epochs=200, rows=20, noise=0.05)
    return evaluate(model, make_latent_recordings(centres, 1, 0.05, rows=12), baselines=False)


def test_only_concepts_present_in_the_features_transfer():
    audit = train_and_audit(COMBINATIONS.values(), 0.2, 3)
    assert audit.concepts.accuracy.min() > 0.95 and audit.shuffled_rules["outcome"] == "better"
    assert audit.concepts.verdict.to_dict() == {"legs": "senses", "arms": "senses", "pace": "separates"}
    legs = audit.to_dict()["concepts"]["legs"]
    assert legs["transfer_accuracy"] > 0.9 and legs["transfer_chance"] == pytest.approx(1 / 3)
    assert legs["transfer_shuffled"] < 0.45 and not get_finding_kinds(audit)
    assert "pace only tells the trained activities apart" in str(audit)


def test_shuffled_rules_keep_accuracy_and_trigger_warning():
    audit = train_and_audit(np.random.default_rng(0).permutation(list(COMBINATIONS.values())), 0.15, 8)
    assert audit.accuracy > 0.95 and get_finding_kinds(audit) == {"arbitrary_rules"}
    assert "senses" not in set(audit.concepts.verdict)
    assert (audit.concepts.transfer_accuracy - audit.concepts.transfer_chance).mean() < 0.05


def test_networks_are_trained_without_the_activities_that_they_score(monkeypatch, wiar_model):
    folds, fit = [], ConceptTrainer.fit

    def record_fit(trainer, buffer):
        assert trainer.base is None
        folds.append(set(WIAR.activities) - set(buffer.labels))
        trained = fit(trainer, buffer)
        with torch.no_grad():
            for parameter in trained.heads.parameters():
                parameter.zero_()
        return trained

    monkeypatch.setattr(ConceptTrainer, "fit", record_fit)
    monkeypatch.setattr("neurosym_har.audit.cross_validation.SCHEDULE_FRACTION", 1e-3)
    concepts = evaluate(
        wiar_model, make_latent_recordings(make_wiar_centres(), 1, rows=4), baselines=False
    ).concepts
    assert sorted(name for fold in folds for name in fold) == sorted(WIAR.activities)
    assert (concepts.transfer_accuracy <= concepts.transfer_chance + 1e-9).all()
    assert "senses" not in set(concepts.verdict)


def test_new_people_scores_come_from_networks_trained_without_them():
    program = make_program(
        {"fast": "yes, no"}, "activity(X, run) :- fast(X, yes). activity(X, sit) :- fast(X, no)."
    )
    # Only the second feature tells the people apart, and they move in opposite ways.
    people = {"ann": {"run": (1, 0), "sit": (0, 0)}, "bob": {"run": (0, 1), "sit": (1, 1)}}
    training, test = (
        [
            recording
            for index, (name, centres) in enumerate(people.items())
            for recording in make_latent_recordings(centres, seed + index, rows=30, subject=name)
        ]
        for seed in (0, 2)
    )
    audit = evaluate(nh.train(program, nh.make_windows(training), epochs=100), test, baselines=False)
    fast = audit.concepts.loc["fast"]
    assert fast.accuracy > 0.95 and fast.new_people_accuracy < 0.3 and fast.new_people_calibration_error > 0.5
    assert fast.verdict == "untestable"
    assert f"accuracy for new people is {fast.new_people_accuracy:.2f}" in fast.explanation


def test_untestable_verdict_suggests_recordings(noisy_audit):
    forearm = noisy_audit.to_dict()["concepts"]["left_forearm_moves"]
    assert forearm["transfer_accuracy"] is forearm["transfer_chance"] is None
    assert forearm["verdict"] == "untestable" and "Record another activity" in forearm["explanation"]
    assert noisy_audit.shuffled_rules["outcome"] != "arbitrary"


def test_supervised_features_make_all_concepts_untestable(sound_model):
    model = copy.deepcopy(sound_model)
    model.backbone.uses_labels = True
    audit = evaluate(model, make_latent_recordings(CONCEPT_VALUES, 1, rows=10), baselines=False)
    assert audit.concepts.transfer_accuracy.isna().all() and set(audit.concepts.verdict) == {"untestable"}
    assert audit.shuffled_rules["outcome"] == "untestable"


def test_single_activity_audit_suggests_auditing_the_other_activities():
    model = train_model(WIAR, make_wiar_centres(), epochs=1, rows=12)
    audit = evaluate(
        model, make_latent_recordings({"walk": make_wiar_centres()["walk"]}, 1, rows=12), baselines=False
    )
    untested = audit.concepts.explanation[audit.concepts.verdict == "untestable"]
    assert len(untested) and untested.str.contains("Also audit horizontal_wave").all()
