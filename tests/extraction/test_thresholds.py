import json

import pytest

from neurosym_har.errors import InputError
from neurosym_har.extraction import (
    Threshold,
    Thresholds,
    read_thresholds,
)
from neurosym_har.logic import load_program

# Every release must read this table and this record unchanged.
FORMAT_1_TABLE = """concept,measure,threshold,unit,meaning,window_s,format
feet_move,feet_speed,0.16,torsos/s,the speed of the point between the ankles,2.0,1
left_forearm_moves,left_forearm_delta,,degrees,delta of the left forearm,2.0,1
"""
FORMAT_1_JSON = """{"format": 1, "window_s": 2.0, "concepts": {
"feet_move": {"measure": "feet_speed", "threshold": 0.16},
"left_forearm_moves": {"measure": "left_forearm_delta", "threshold": null}}}"""
FORMAT_1 = Thresholds(
    {"feet_move": Threshold("feet_speed", 0.16), "left_forearm_moves": Threshold("left_forearm_delta")}, 2.0
)


def test_format_1_table_and_json_are_readable(tmp_path):
    (tmp_path / "t.csv").write_text(FORMAT_1_TABLE)
    assert read_thresholds(tmp_path / "t.csv") == Thresholds.from_json(json.loads(FORMAT_1_JSON)) == FORMAT_1


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0.16", "high", "line 2: threshold must be a plain number"),
        ("0.16", "-1", "line 2: .*must be at least 0"),
        ("feet_speed", "foot_speed", "line 2: .*Did you mean feet_speed"),
        ("left_forearm_moves", "Feet Move", "line 3: feet_move is listed twice"),
        ("forearm,2.0", "forearm,3.0", "line 3: window_s"),
        ("2.0,1", "2.0,2", "format 2.*Upgrade"),
    ],
)
def test_invalid_table_raises_input_error_with_location(old, new, message, tmp_path):
    (tmp_path / "t.csv").write_text(FORMAT_1_TABLE.replace(old, new))
    with pytest.raises(InputError, match=message):
        read_thresholds(tmp_path / "t.csv")


def test_totals_row_is_not_reported_as_newer_format(tmp_path):
    (tmp_path / "t.csv").write_text("concept,measure,threshold,format\na,bounce,2,1\nTotal,,2,6\n")
    with pytest.raises(InputError, match="line 3: the column measure is empty"):
        read_thresholds(tmp_path / "t.csv")


@pytest.mark.parametrize(
    "text", ["sensor,limit\ndoor,3\n", "", "concept,measure,threshold\nfever,celsius,high\n"]
)
def test_unrelated_thresholds_file_is_ignored_by_train(text, latents, cli, tmp_path):
    (tmp_path / "rules.pl").write_text(load_program("presence").text)
    (tmp_path / "thresholds.csv").write_text(text)
    cli("train", latents, "--rules", tmp_path / "rules.pl", "--epochs", 1, "-o", tmp_path / "model")
