import itertools
import math
import random

import numpy as np
import pytest

from neurosym_har.errors import InputError
from neurosym_har.logic import load_program, parse_program
from neurosym_har.logic.explanations import explain_activity

TREE = load_program("deepprobhar")
TERNARY_CONCEPTS = "".join(f"nn({name}_net, [X], Y, [low, mid, high]) :: {name}(X, Y).\n" for name in "abc")


def make_log_probs(*probabilities):
    return np.log([value for probability in probabilities for value in (probability, 1 - probability)])


def test_explanation_has_proof_and_weakest_step():
    window = make_log_probs(0.1, 0.5, 0.5, 0.5, 0.8, 0.3)
    wave, clap = explain_activity(TREE, window, "wave"), explain_activity(TREE, window, "clap")
    assert wave.probability == pytest.approx(0.72)
    assert [str(step) for step in wave.proof] == [
        "right_lower_leg_moves = no (0.900)",
        "left_upper_arm_moves = yes (0.800)",
    ]
    assert TREE.text.split("\n")[wave.line - 1] == "activity(X, wave) :-"
    assert (wave.is_ruled_out, clap.is_ruled_out) == (False, True)
    assert str(clap).endswith("left_upper_arm_moves rules it out.")
    assert list(clap.to_frame().probability) == pytest.approx([0.9, 0.2, 0.3])


def test_most_probable_activity_is_never_ruled_out():
    run = explain_activity(TREE, make_log_probs(0.7, 0.7, 0.7, 0.5, 0.5, 0.5), "run")
    assert (run.probability, run.is_ruled_out) == (pytest.approx(0.343), False)


@pytest.mark.parametrize("seed", range(20))
def test_best_proof_matches_enumeration(seed):
    rng, values = random.Random(seed), ["low", "mid", "high"]
    table = dict(zip("abc", np.random.default_rng(seed).dirichlet([1, 1, 1], 3), strict=True))
    rules = [[(rng.choice("abc"), rng.randrange(3), rng.random() < 0.5) for _ in range(3)] for _ in range(4)]
    bodies = [
        ", ".join("\\+ " * is_negated + f"{name}(X, {values[i]})" for name, i, is_negated in rule)
        for rule in rules
    ]
    program = parse_program(TERNARY_CONCEPTS + "".join(f"activity(X, go) :- {body}.\n" for body in bodies))

    def enumerate_probability(rules):
        worlds = (dict(zip("abc", world, strict=True)) for world in itertools.product(range(3), repeat=3))
        satisfying_worlds = (
            w
            for w in worlds
            if any(all((w[n] == i) != is_negated for n, i, is_negated in rule) for rule in rules)
        )
        return sum(math.prod(table[name][i] for name, i in world.items()) for world in satisfying_worlds)

    explanation = explain_activity(program, np.log([*table.values()]).ravel(), "go")
    best = max(enumerate_probability([rule]) for rule in rules)
    assert explanation.probability == pytest.approx(enumerate_probability(rules))
    assert math.prod(step.probability for step in explanation.proof) == pytest.approx(best)
    assert enumerate_probability([rules[explanation.line - 4]]) == pytest.approx(best)


def test_explanation_handles_noisy_recursive_and_quoted_rules():
    rules = "p(X) :- q(X).\nq(X) :- p(X).\np(X) :- a(X, low).\nq(X) :- b(X, low).\n"
    program = parse_program(
        TERNARY_CONCEPTS + rules + "0.9::activity(X, 'go on') :- p(X).\nactivity(X, stop) :- \\+ q(X)."
    )
    window = np.log([0.2, 0.4, 0.4, 0.6, 0.2, 0.2, 0.2, 0.4, 0.4])
    assert [step.probability for step in explain_activity(program, window, "go on").proof] == pytest.approx(
        [0.6, 0.9]
    )
    assert sorted(map(str, explain_activity(program, window, "stop").proof)) == [
        "a = mid or high (0.800)",
        "b = mid or high (0.400)",
    ]
    with pytest.raises(InputError, match="Did you mean stop"):
        explain_activity(program, window, "stpo")
