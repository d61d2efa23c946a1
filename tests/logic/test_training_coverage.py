from neurosym_har.logic import load_program, parse_program
from neurosym_har.logic.training_coverage import describe_untrained_uses

TREE = load_program("deepprobhar")
TERNARY_CONCEPTS = "".join(f"nn({name}_net, [X], Y, [low, mid, high]) :: {name}(X, Y).\n" for name in "abc")


def describe_added_rules(added, labels=TREE.activities):
    return describe_untrained_uses(TREE, labels, parse_program(TREE.text + added))


def test_concept_unconstrained_by_a_label_is_reported():
    [note] = describe_added_rules(
        "activity(X, jog_and_wave) :- activity(X, run), left_upper_arm_moves(X, yes)."
    )
    assert note.startswith("jog_and_wave relies on left_upper_arm_moves during run,")


def test_edit_within_constrained_regions_is_not_reported():
    assert describe_added_rules("activity(X, travel) :- activity(X, walk); activity(X, run).") == []
    assert describe_added_rules("activity(X, legs) :- right_lower_leg_moves(X, yes).") == []
    reordered = parse_program(TREE.text.replace("[yes, no]", "[no, yes]").replace("wipe", "scrub"))
    assert describe_untrained_uses(TREE, TREE.activities, reordered) == []


def test_labels_absent_from_training_constrain_nothing():
    notes = describe_added_rules("activity(X, greet) :- activity(X, wave).", labels=["walk", "run"])
    assert "greet is a combination of concepts that no training label had" in notes[0]


def test_values_undistinguished_by_labels_are_reported():
    text = TERNARY_CONCEPTS + "activity(X, calm) :- a(X, low).\nactivity(X, busy) :- \\+ a(X, low).\n"
    edited = parse_program(text + "activity(X, wild) :- a(X, high).")
    [note] = describe_untrained_uses(parse_program(text), ["calm", "busy"], edited)
    assert note.startswith("wild relies on a during busy,")
