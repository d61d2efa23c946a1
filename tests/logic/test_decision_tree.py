from xml.etree import ElementTree

import pytest

from neurosym_har.logic import load_program
from neurosym_har.logic.decision_tree import build_decision_tree
from neurosym_har.logic.decision_tree_plot import plot_decision_tree
from neurosym_har.support.figures import render_svg
from tests.audit.synthetic_data import (
    CONCEPT_VALUES,
    make_program,
)


def convert_to_dict(node):
    return (
        {", ".join(values): convert_to_dict(child) for values, child in node.branches}
        if node.concept
        else node.activity
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        # One activity on two leaves, a negation, and a gap.
        (
            """activity(X, p) :- a(X, low), b(X, yes).
            activity(X, q) :- a(X, low), b(X, no).
            activity(X, p) :- \\+ a(X, low), b(X, no).""",
            {"low": {"yes": "p", "no": "q"}, "mid, high": {"yes": None, "no": "p"}},
        ),
        # A helper predicate, and a noisy rule.
        (
            """up(X) :- a(X, mid); a(X, high).
            0.9::activity(X, p) :- up(X).
            activity(X, q) :- \\+ up(X).""",
            {"low": "q", "mid, high": "p"},
        ),
        ("activity(X, p) :- a(X, low). activity(X, q) :- b(X, yes).", None),
    ],
)
def test_only_exclusive_rules_convert_to_a_tree(text, expected):
    tree = build_decision_tree(make_program({"a": "low, mid, high", "b": "yes, no"}, text))
    assert (tree and convert_to_dict(tree)) == expected


def test_deepprobhar_tree_matches_the_paper():
    tree = build_decision_tree(load_program("deepprobhar"))
    assert convert_to_dict(tree) == {
        "yes": {"yes": {"yes": "run", "no": "walk"}, "no": {"yes": "squat", "no": "jump"}},
        "no": {"yes": "wave", "no": {"yes": "clap", "no": "wipe"}},
    }
    texts = set(
        ElementTree.fromstring(
            render_svg(plot_decision_tree(tree, {"left_forearm_moves": "δ < 38°"}))
        ).itertext()
    )
    assert {"δ < 38°", *CONCEPT_VALUES} <= texts
