import pytest

from neurosym_har.logic import load_program, parse_program
from neurosym_har.logic.rule_edits import format_diff, replace_required_value

DECLARATIONS = "nn(a_net, [X], V, [yes, no]) :: a(X, V).\nnn(b_net, [X], V, [yes, no]) :: b(X, V).\n"


@pytest.mark.parametrize(
    "rules, expected",
    [
        ("activity(X, p) :- a(X, no), % no\n  b(X, no).", "activity(X, p) :- a(X, no), % no\n  b(X, yes)."),
        (
            "activity(X, p) :- a(X, no), b(X, no).\nactivity(X, p) :- b(X, no), a(X, yes).",
            "activity(X, p) :- a(X, no), b(X, yes).\nactivity(X, p) :- b(X, yes), a(X, yes).",
        ),
        (
            "h(X) :- b(X, no).\nactivity(W, p) :- h(W), a(W, no).\nactivity(X, q) :- h(X), a(X, yes).",
            "h(X) :- b(X, no).\nactivity(W, p) :- a(W, no), b(W, yes).\nactivity(X, q) :- h(X), a(X, yes).",
        ),
    ],
)
def test_edit_changes_only_the_required_value(rules, expected):
    assert (
        replace_required_value(parse_program(DECLARATIONS + rules), "p", "b", "yes")
        == DECLARATIONS + expected
    )


def test_edit_of_a_consulted_clause_is_none():
    program = parse_program(
        ":- consult(more).", includes={"more.pl": DECLARATIONS + "activity(X, p) :- b(X, no)."}
    )
    assert replace_required_value(program, "p", "b", "yes") is None


def test_every_value_of_a_bundled_rule_can_be_replaced():
    program = load_program("rooms")
    for concept in program.concepts:
        value = next(
            value for value in concept.values if value != program.fixed_values()["fall"][concept.name]
        )
        text = replace_required_value(program, "fall", concept.name, value)
        assert parse_program(text).fixed_values()["fall"][concept.name] == value
        assert [line[0] for line in format_diff(program.text, text, "rooms.pl").split("\n")[3:]] == ["-", "+"]
