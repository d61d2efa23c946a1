import numpy as np
import pandas as pd
import pytest
import torch

import neurosym_har as nh
from neurosym_har.logic import parse_program


def read_manifest_with_absolute_paths(path, stream):
    table = pd.read_csv(path)
    return table.assign(**{stream: [str(path.parent / name) for name in table[stream]]})


def test_activity_labels_alone_train_the_concepts(latent_model, latent_split):
    scores = nh.score(latent_model, latent_split[1])
    assert (scores.accuracy, scores.clip_accuracy, scores.leaking) == (1, 1, False)
    probabilities = latent_model.query("travels_fast(X, yes)", latent_split[1]).set_index("label").probability
    assert probabilities["run"].min() > 0.5 > probabilities["walk"].max()


def test_concept_that_a_label_leaves_open_stays_uncertain(latent_model, latent_split):
    probabilities = latent_model.query("travels_fast(X, yes)", latent_split[1]).set_index("label").probability
    assert probabilities[["sit", "empty", "jump"]].between(0.3, 0.7).all()


def test_manifest_column_named_after_a_concept_supervises_it(latents):
    table = read_manifest_with_absolute_paths(latents, "latents").assign(
        travels_fast=["", "", "yes", "no", ""]
    )
    model = nh.train("presence", table, epochs=30)
    medians = model.query("travels_fast(X, yes)", table).groupby("label").probability.median()
    assert medians["jump"] > 0.9 and medians["sit"] < 0.1
    assert model.history.settings["stated"] == ["travels_fast"]


def test_seed_determines_the_weights(latent_split):
    first, repeated, other = (
        nh.train("presence", latent_split[0], epochs=2, seed=seed).heads.weight0 for seed in (1, 1, 2)
    )
    assert first.equal(repeated) and not first.equal(other)


def test_training_preserves_the_global_random_state(latent_split):
    state = torch.get_rng_state()
    nh.train("presence", latent_split[0], epochs=1, seed=1)
    assert state.equal(torch.get_rng_state())


def test_scaling_is_fitted_on_the_training_windows(latent_model, latent_split):
    torch.testing.assert_close(latent_model.heads.mean, latent_model.backbone.encode(latent_split[0]).mean(0))


@pytest.mark.parametrize("scale", [True, False])
def test_scale_option_controls_standardisation(simulated_clips, scale):
    assert ((nh.train(None, simulated_clips, epochs=1, scale=scale).heads.scale != 1) == scale).all()


def test_engines_learn_the_same_weights(latent_split):
    circuit_model, stock_model = (
        nh.train("presence", latent_split[0][::20], epochs=3, engine=engine)
        for engine in ("circuit", "deepproblog")
    )
    torch.testing.assert_close(circuit_model.state_dict(), stock_model.state_dict(), atol=1e-4, rtol=0)


def test_learnable_probability_is_trained_with_a_shared_network_and_saved(latent_split, tmp_path):
    program = parse_program("""
        nn(net, [X], Y, [yes, no]) :: here(X, Y).
        nn(net, [X], Y, [yes, no]) :: there(X, Y).
        t(0.5) :: sits.
        activity(X, empty) :- here(X, no).
        activity(X, sit) :- here(X, yes), sits.
        activity(X, walk) :- here(X, yes), \\+ sits.
    """)
    windows = latent_split[0]
    is_selected = np.isin(windows.labels, ["empty", "sit"]) | (windows.labels == "walk") & (
        windows.ids % 3 == 0
    )
    nh.train(program, windows[is_selected], epochs=150).save(tmp_path / "model.nhar")
    parameters = nh.load_model(tmp_path / "model.nhar").program.parameters
    assert list(parameters.values()) == pytest.approx([0.75], abs=0.03)


@pytest.fixture(scope="module")
def renamed_concept_program(latent_model):
    text = latent_model.program.text
    return parse_program(text.replace("travels_fast", "hurries").replace("[yes, no]", "[no, yes]"))


def test_start_model_initialises_the_shared_concepts(latent_model, latent_split, renamed_concept_program):
    model = nh.train(
        renamed_concept_program, latent_split[0], start=latent_model, epochs=1, learning_rate=1e-9
    )
    features = latent_model.state.replay_buffer.features
    actual, expected = (each.networks()["motion_net"](features).detach() for each in (model, latent_model))
    np.testing.assert_allclose(actual.flip(1), expected, atol=1e-5)


def test_new_concept_is_learned_from_a_start_model(latent_model, latent_split, renamed_concept_program):
    model = nh.train(renamed_concept_program, latent_split[0], start=latent_model, epochs=30)
    assert nh.score(model, latent_split[1]).accuracy == 1


def test_without_rules_a_linear_classifier_is_trained(latent_split):
    model = nh.train(None, latent_split[0], epochs=30)
    assert model.heads.parameter_counts() == [9 * 5]
    assert nh.score(model, latent_split[1]).accuracy == 1


def test_activity_without_examples_emits_a_notice(latent_split):
    with pytest.warns(nh.Notice, match="No training window is labelled jump"):
        nh.train("presence", latent_split[0][latent_split[0].labels != "jump"], epochs=1)


def test_accuracy_on_drifting_latents_holds_for_every_seed(shared_data):
    training, test = nh.split_windows(nh.make_windows(nh.read_recordings(shared_data / "latents_drift")))
    for seed in range(5):
        model = nh.train("presence", training[::10], seed=seed, epochs=25)
        assert nh.score(model, test[::10]).accuracy >= 0.97


def test_every_data_type_gives_the_same_weights(simulated_clips, simulated_manifests):
    clips, manifest = simulated_clips[:12], simulated_manifests[0]
    table = read_manifest_with_absolute_paths(manifest, "csi").drop(columns="keypoints")
    array = np.stack([clip.signal("csi").values for clip in clips])
    expected = nh.train(None, array, labels=table.activity, groups=table.subject, rate_hz=30, epochs=1).heads
    for data in manifest, table, clips, nh.make_windows(clips):
        torch.testing.assert_close(nh.train(None, data, epochs=1).heads.state_dict(), expected.state_dict())


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ({"a": 1}, {}, "has the type dict"),
        (np.ones((4, 50)), {"rate_hz": 10}, "Clips are"),
        (np.ones((4, 50, 3)), {"labels": list("abab")}, "Give rate_hz"),
        (np.ones((4, 50, 3)), {"labels": list("ab"), "rate_hz": 10}, "there are 4 clips"),
        (np.ones((4, 50, 3)), {"rate_hz": 10}, "No training window has a label"),
        ([], {}, "no recordings"),
        (np.ones((2, 50, 3)), {"labels": ["5'", '5"'], "rate_hz": 10}, "cannot be told from"),
        (np.ones((2, 50, 3)), {"rate_hz": "10"}, "rate_hz must be a number"),
        (np.ones((2, 50, 3)), {"rate_hz": 10, "window_s": "3"}, "window must be a number"),
        ([], {"epochs": 2.5}, "epochs must be a whole number"),
        ([], {"hidden": (0,)}, "hidden must be a whole number"),
        ([], {"seed": None}, "seed must be a whole number"),
    ],
)
def test_invalid_data_or_option_raises_input_error(data, options, message):
    with pytest.raises(nh.InputError, match=message):
        nh.train(None, data, **options)
