import numpy as np
import pandas as pd
import pytest

from neurosym_har.audit.rule_likelihood import RuleLikelihood
from neurosym_har.audit.suggestions import find_suggestions
from neurosym_har.logic import parse_program
from tests.audit.synthetic_data import WIAR, make_latent_recordings, make_wiar_centres, train_model

WRONG_RULES = parse_program(WIAR.text.replace("repeated, diagonal, steady", "held, diagonal, steady"))
EDIT_COLUMNS = ["activity", "concept", "old_value", "new_value"]
REPAIR = ["draw_x", "rhythm", "held", "repeated"]


@pytest.fixture(scope="module")
def wrong_model():
    return train_model(WRONG_RULES, make_wiar_centres(), epochs=20, rows=12)


def suggest_edits(model, centres=None, seed=1):
    recordings = make_latent_recordings(centres or make_wiar_centres(), seed, rows=12)
    return find_suggestions(model, model.infer(recordings))


def test_true_rules_get_at_most_two_suggestions(wiar_model):
    assert len(suggest_edits(wiar_model)) <= 2


def test_repair_of_a_wrong_value_in_training_comes_first(wrong_model):
    best = suggest_edits(wrong_model).iloc[0]
    assert (
        list(best[EDIT_COLUMNS]) == REPAIR and best.p_value < 0.05 and min(best.gain, best.held_out_gain) > 1
    )


def test_wrong_edit_after_training_is_reversed(wiar_model):
    assert list(suggest_edits(wiar_model.with_rules(WRONG_RULES)).iloc[0][EDIT_COLUMNS]) == REPAIR


def test_applied_repair_is_not_reversed(wrong_model):
    assert "draw_x" not in set(suggest_edits(wrong_model.with_rules(WIAR)).activity)


def test_held_out_windows_change_only_the_held_out_gain(wrong_model):
    centres = make_wiar_centres()
    rotated = dict(zip(centres, np.roll(list(centres.values()), 3, axis=0), strict=True))
    expected, actual = suggest_edits(wrong_model), suggest_edits(wrong_model, rotated)
    pd.testing.assert_frame_equal(actual.iloc[:, :-1], expected.iloc[:, :-1])
    assert actual.held_out_gain[0] < expected.held_out_gain[0]


def test_training_windows_give_no_held_out_gain(wrong_model):
    gains = suggest_edits(wrong_model, seed=0).held_out_gain
    assert len(gains) and gains.isna().all()


def test_p_values_are_about_uniform_under_the_true_rules():
    rng, p_values = np.random.default_rng(0), []
    rules = np.eye(3)[rng.integers(3, size=(12, 4))].reshape(12, 12)
    edited = rules.copy()
    edited[0, :3] = np.roll(edited[0, :3], 1)
    factor = np.linalg.cholesky((rules @ rules.T / 4) ** 2 + 0.6 * np.eye(12))
    for seed in range(200):
        means = factor @ rng.normal(size=(12, 30))
        p_values.append(RuleLikelihood(rules, [3] * 4, means @ means.T).compute_p_value(edited, seed))
    assert 0.03 < np.mean(np.array(p_values) <= 0.1) < 0.17
