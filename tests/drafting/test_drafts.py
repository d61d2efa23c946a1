import pandas as pd
import pytest

import neurosym_har as nh
from neurosym_har.drafting.concept_table import read_concept_table
from neurosym_har.drafting.vocabulary import BUILTIN_CONCEPTS, BUILTIN_VOCABULARY_PATH, look_up_labels
from neurosym_har.errors import Notice
from neurosym_har.logic.checks import check_rules

PUBLIC_LABELS = {
    "ut_har": "bed fall pickup run sitdown standup walk",
    "ntu_fi": "box circle clean fall run walk",
    "exposing_the_csi": "walk run jump sit empty stand wave clap lie wipe squat stretch",
    "wiar": """horizontal_wave high_wave two_hand_wave high_throw draw_x draw_tick toss_paper forward_kick
        side_kick bend clap walk phone_call drink sit_down squat""",
    "rooms": "jump pick_up run sit_down squat stand_up walk wave fall",
    "limbs": "left_arm right_arm left_leg right_leg jumping_jack stretch none",
    "chairs": "seated standing_up walking turn sitting_down",
}
CONCEPT_TABLE = (
    "Activity,Legs,Arms move?,Indoors,Notes\n"
    "Walk,slow or fast,x,yes,on foot\nWave,still,x,yes,\nSit Down,still,,yes,\nCycle,slow,,yes,\n"
)
EXPECTED_VALUES = {
    "walk": {"arms_move": "yes"},
    "wave": {"legs": "still", "arms_move": "yes"},
    "sit_down": {"legs": "still", "arms_move": "no"},
    "cycle": {"legs": "slow", "arms_move": "no"},
}


def test_builtin_vocabulary_uses_only_declared_concept_values():
    concepts, entries = read_concept_table(BUILTIN_VOCABULARY_PATH)
    assert concepts == list(BUILTIN_CONCEPTS) and len(entries) >= 50
    for entry in entries:
        assert all(value in BUILTIN_CONCEPTS[name]["values"] for name, (value,) in entry.values.items())


def test_every_builtin_spelling_matches_its_activity():
    _, entries = read_concept_table(BUILTIN_VOCABULARY_PATH)
    for entry in entries:
        numbered_labels = [f"07_{spelling}" for spelling in (entry.activity, *entry.spellings)]
        assert [description.values for description in look_up_labels(numbered_labels, entries)] == [
            entry.values
        ] * len(numbered_labels)


@pytest.mark.parametrize("labels", PUBLIC_LABELS.values(), ids=PUBLIC_LABELS)
def test_public_data_set_labels_are_distinguished_by_varying_concepts(labels):
    draft = nh.draft(labels.split())
    assert list(draft.program.activities) == labels.split()
    assert (draft.undescribed, draft.alike, check_rules(draft.program)) == ([], [], [])
    fixed_values = pd.DataFrame(draft.program.fixed_values()).T
    for name, values in draft.concepts.items():
        assert set(fixed_values[name].dropna()) == set(values) and len(values) > 1
    assert "model-labelled" in draft.text


def test_label_lookup_handles_inflections_and_sides():
    draft = nh.draft(["SittingDown", "Standing up", "kick-left", "RightKick", "Sit upright"])
    fixed_values = draft.program.fixed_values()
    assert (fixed_values["kick_left"]["side"], fixed_values["rightkick"]["side"]) == ("left", "right")
    assert "mean sit_down" in draft.text and "mean stand_up" in draft.text
    assert draft.undescribed == ["sit_upright"]


def test_placeholder_rules_can_be_completed_through_the_table(tmp_path):
    with pytest.warns(Notice) as notices:
        draft = nh.draft(["walk", "jog", "run", "juggle", "7", "a'). :- halt. %"])
    assert "jog, run" in str(notices[0].message) and "juggle, 7" in str(notices[1].message)
    assert draft.text.count("FILL IN") == 5 and check_rules(draft.program) == []
    assert len(draft.program.activities) == 6
    draft.save(tmp_path / "table.csv")
    table = pd.read_csv(tmp_path / "table.csv").set_index("activity")
    table.loc["juggle", "travels"], table.loc["jog", "hand_height"] = "no", "low"
    table[:4].to_csv(tmp_path / "table.csv")
    completed_draft = nh.draft(tmp_path / "table.csv")
    assert "FILL IN" not in completed_draft.text and completed_draft.program.fixed_values()["juggle"] == {
        "travels": "no"
    }


@pytest.mark.parametrize(
    "text",
    [
        CONCEPT_TABLE,
        "My study\n" + CONCEPT_TABLE.replace(",", ";").upper(),
        CONCEPT_TABLE.replace("Activity", ""),
    ],
)
def test_concept_table_rows_become_rules(text, tmp_path):
    (tmp_path / "sheet.csv").write_text(text, encoding="utf-8-sig")
    with pytest.warns(Notice, match="agree on indoors"):
        draft = nh.draft(tmp_path / "sheet.csv")
    assert draft.program.fixed_values() == EXPECTED_VALUES
    assert "(legs(X, slow) ; legs(X, fast))" in draft.text and check_rules(draft.program) == []
    vocabulary_draft = nh.draft(["waving", "cycling"], vocabulary=tmp_path / "sheet.csv")
    assert vocabulary_draft.program.fixed_values()["waving"] == EXPECTED_VALUES["wave"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("activity,legs\nwalk,both\n", "only the label walk"),
        ("activity,legs\nwalk,both\n,one\n", "line 3: the activity is empty"),
        ("activity,length\nwalk,long\nrun,short\n", "length/2 is built into ProbLog"),
    ],
)
def test_invalid_concept_table_raises_input_error(text, cause, tmp_path):
    (tmp_path / "sheet.csv").write_text(text)
    with pytest.raises(nh.InputError, match=f"sheet.csv.*{cause}"):
        nh.draft(tmp_path / "sheet.csv")


@pytest.mark.usefixtures("short_training")
def test_drafted_rules_train_without_edits(cli, latents, tmp_path):
    rules = tmp_path / "rules.pl"
    assert cli("draft", latents, "-o", rules, "--json").json["undescribed"] == []
    assert cli("draft", latents).stdout == rules.read_text()
    assert cli("train", latents, "--rules", rules, "-o", tmp_path / "m", "--json").json["accuracy"] > 0.95


def test_draft_does_not_overwrite_edited_rules(cli, latents, tmp_path):
    cli("draft", latents, "-o", rules := tmp_path / "rules.pl")
    rules.write_text(rules.read_text() + "% edited\n")
    assert "would be lost" in cli("draft", latents, "-o", rules, status=2).stderr


def test_similar_spelling_does_not_match_an_activity():
    labels = ["stop", "feel", "reset", "site"]
    with pytest.warns(Notice):
        assert nh.draft([*labels, "walked", "wiping"]).undescribed == labels


def test_total_row_is_ignored(tmp_path):
    (tmp_path / "t.csv").write_text("activity,legs\nwalk,1.0\nsit,0.0\nTotal,1.0\n")
    assert nh.draft(tmp_path / "t.csv").program.fixed_values() == {
        "walk": {"legs": "yes"},
        "sit": {"legs": "no"},
    }


@pytest.mark.parametrize("cell", ["#DIV/0!", "#N/A", "#NAME?", "#WERT!", "#¡VALOR!", "#NV", "Err:502", "###"])
@pytest.mark.parametrize("row", ["sit,{}", "{},still"])
def test_spreadsheet_error_cell_raises_input_error(cell, row, tmp_path):
    (tmp_path / "t.csv").write_text(f"activity,legs\nwalk,slow\n{row.format(cell)}\n")
    with pytest.raises(nh.InputError, match=r"line 3: .* a spreadsheet error"):
        nh.draft(tmp_path / "t.csv")


@pytest.mark.parametrize("cell", ["0,5", "1/2", "01/02/2024"])
def test_number_with_separator_is_not_split_into_values(cell, tmp_path):
    (tmp_path / "t.csv").write_text(f"activity;legs\nwalk;2\nsit;{cell}\n")
    with pytest.raises(nh.InputError, match=f"line 3: legs is {cell}, which can be one value or several"):
        nh.draft(tmp_path / "t.csv")


def test_spreadsheet_errors_in_notes_and_totals_are_ignored(tmp_path):
    (tmp_path / "t.csv").write_text("activity,legs,notes\nwalk,x,#REF!\nsit,,1/2\nTotal,#DIV/0!,\n")
    assert nh.draft(tmp_path / "t.csv").concepts == {"legs": ["yes", "no"]}


def test_equal_numbers_are_one_value(tmp_path):
    (tmp_path / "t.csv").write_text("activity,height\nwalk,1.50\nwalk,1.5E+00\nsit,2.0\n")
    assert nh.draft(tmp_path / "t.csv").concepts == {"height": ["1.5", "2"]}
