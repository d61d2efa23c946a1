from dataclasses import replace
from itertools import combinations, product

import numpy as np
import pytest
import torch

from neurosym_har.audit.blame import find_minimal_corrections
from neurosym_har.model.compiled_rules import CompiledRules, normalise_concepts
from tests.audit.synthetic_data import make_program

PROGRAM = make_program(
    {"speed": "still, slow, fast", "left": "yes, no", "right": "yes, no"},
    """activity(X, rest) :- speed(X, still), left(X, no), right(X, no).
    activity(X, alike) :- speed(X, slow), left(X, V), right(X, V).
    activity(X, flail) :- \\+ speed(X, still), left(X, yes), right(X, no).
    activity(X, rule_only) :- speed(X, fast), left(X, no), right(X, yes).""",
)


@pytest.fixture(scope="module")
def random_inference(sound_model, noisy_recordings):
    logits = 3 * torch.randn(60, len(PROGRAM.columns), generator=torch.Generator().manual_seed(0))
    inference = replace(sound_model.infer(noisy_recordings)[:60], states=np.tile([1.0, 0, 0], (60, 1)))
    rules = CompiledRules(PROGRAM, PROGRAM.activities[:3])
    return inference.with_concepts(normalise_concepts(logits, rules.value_counts), rules)


def answer_after_corrections(inference, corrections):
    log_probs = inference.concept_log_probs.clone()
    for index, (name, value) in enumerate(PROGRAM.columns):
        if name in corrections:
            log_probs[:, index] = 0 if corrections[name] == value else -60
    return inference.with_concepts(log_probs).verdicts


def test_corrections_match_an_exhaustive_search(random_inference):
    labels = np.resize(np.array(PROGRAM.activities, dtype=object), 60)
    expected_sizes = np.full(60, 99)
    for size in range(4):
        for concepts in combinations(PROGRAM.concepts, size):
            for pairs in product(*([(c.name, value) for value in c.values] for c in concepts)):
                is_right = answer_after_corrections(random_inference, dict(pairs)) == labels
                expected_sizes[is_right] = np.minimum(expected_sizes[is_right], size)
    corrections = find_minimal_corrections(random_inference, labels)
    assert list(map(len, corrections)) == list(expected_sizes) and set(expected_sizes) == {0, 1, 2, 3}
    for index, values in enumerate(corrections):
        assert answer_after_corrections(random_inference, values)[index] == labels[index]


def test_no_correction_helps_an_idle_window_or_a_label_without_a_rule(random_inference):
    states = np.array([[0.1, 0.9, 0], [1, 0, 0], [1, 0, 0]])
    inference = replace(random_inference[:3], states=states)
    inference = inference.with_concepts(inference.concept_log_probs)
    assert find_minimal_corrections(inference, np.array(["rest", "juggle", ""])) == [None] * 3


def test_worst_windows_are_non_overlapping_errors(noisy_audit):
    worst = noisy_audit.worst
    assert len(worst) == 10 and (worst.label != worst.predicted).all()
    assert not (worst.sort_values("start_s").groupby(["file", "predicted"]).start_s.diff() < 1).any()
