"""Tests of manifests, as files and as DataFrames."""

import os
import shutil

import numpy as np
import pandas as pd
import pytest

import neurosym_har as nh
from neurosym_har.logic import parse_program
from neurosym_har.windows.labels import build_classifier_program, encode_activity_labels

MANIFEST = "latents,activity,subject,rate_hz,window_s,start_s\nsub/é.npy,sit_down,Zoë,12.5,2,0.5\n"
MANIFEST_VARIANTS = {
    "byte order mark": MANIFEST.encode("utf-8-sig"),
    "UTF-16": MANIFEST.encode("utf-16"),
    "Windows-1252": MANIFEST.encode("cp1252"),
    "CRLF": MANIFEST.replace("\n", "\r\n").encode(),
    "tabs": MANIFEST.replace(",", "\t").encode(),
    "decimal commas": MANIFEST.replace(",", ";").replace(".5", ",5").encode(),
    "letter case": MANIFEST.replace("latents,activity", "Latents,ACTIVITY")
    .replace("rate_hz", "Rate Hz")
    .encode(),
    "spaces": MANIFEST.replace(",", " , ").encode(),
    "empty rows": MANIFEST.replace("\n", "\n,,,,,\n\n").encode(),
    "empty columns": MANIFEST.replace("\n", ",,\n").encode(),
    "title": f"Latents\nRecorded in May, by us\n\n{MANIFEST}".encode(),
    "backslashes": MANIFEST.replace("/", "\\").encode(),
    "units in brackets": MANIFEST.replace("start_s", "Start [s]").replace("rate_hz", "Rate (Hz)").encode(),
    "letter case in a path": MANIFEST.replace("sub/é.npy", "Sub/É.NPY").encode(),
    "an accent as macOS writes it": MANIFEST.replace("é", "e\u0301").encode(),
    "invisible characters": MANIFEST.replace(".npy,sit_down", ".npy\u200b,sit_down\0").encode(),
    "joined files": MANIFEST.encode("utf-8-sig") + MANIFEST.split()[0].encode("utf-8-sig"),
    "label": MANIFEST.replace("sit_down", "Sit Down").encode(),
}


@pytest.fixture
def directory(tmp_path):
    """A directory with the file of latents that `MANIFEST` names."""
    (tmp_path / "sub").mkdir()
    np.save(tmp_path / "sub" / "é.npy", np.ones((50, 4)))
    return tmp_path


@pytest.fixture
def csi_file(tmp_path, monkeypatch):
    """Write `a.npy`, 10 s of CSI at 10 Hz, into the working directory."""
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", np.ones((100, 8)))


def read_manifest(directory, content):
    (directory / "m.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return nh.read_recordings(directory / "m.csv")


def make_span_windows(*rows):
    table = pd.DataFrame(rows, columns=["activity", "start_s", "end_s"]).assign(csi="a.npy", rate_hz=10)
    return nh.make_windows(nh.read_recordings(table), 1.0)


@pytest.mark.parametrize("variant", MANIFEST_VARIANTS)
def test_manifest_variants_parse_identically(directory, variant):
    [recording] = read_manifest(directory, MANIFEST_VARIANTS[variant])
    assert (recording.activity, recording.start_s, recording.columns) == ("sit_down", 0.5, {"subject": "Zoë"})
    assert recording.signal("latents").rate_hz == 12.5


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("é.npy", "e.npy", "line 2: there is no file .* Did you mean é.npy"),
        ("12.5", "fast", "line 2: rate_hz must be a plain number"),
        ("12.5", "0", "line 2: rate_hz must be above 0"),
        ("12.5", '"1,000"', "can be 1000 or 1.000"),
        ("12.5", "12,5", "line 2: has 7 cells"),
        ("12.5", "", "latents need rate_hz"),
        ("0.5", "-1", "start_s must be 0 or more"),
        ("0.5", "99", "the span starts at 99 s"),
        ("sub/é.npy", "", "names no file"),
        ("latents", "path", "must name a column of paths"),
        ("activity", "label", "no column activity"),
        ("latents,activity", "file,label", "must name a column of paths"),
        ("start_s", "Start time (ms)", "no column start_s. Rename it, with its values in seconds"),
        ("sit_down", '"sit_down\nsub/é.npy,walk', "line 2: opens a quote"),
        ("subject", "Activity", "appears twice"),
    ],
)
def test_invalid_manifest_error_names_the_cause(directory, old, new, message):
    with pytest.raises(nh.InputError, match=message):
        nh.make_windows(read_manifest(directory, MANIFEST.replace(old, new)))


def test_decimal_point_among_decimal_commas_is_ambiguous(directory):
    with pytest.raises(nh.InputError, match=r"line 2: rate_hz is 1.000, which can be 1000 or 1,000"):
        read_manifest(directory, MANIFEST.replace(",", ";").replace("0.5", "0,5").replace("12.5", "1.000"))


def test_unquoted_decimal_comma_does_not_shift_cells(csi_file, tmp_path):
    header = "csi,activity,rate_hz,start_s,end_s\n"
    (tmp_path / "m.csv").write_text(header + "a.npy,walking,100,2,5,\n")
    with pytest.raises(nh.InputError, match="line 2: has 6 cells"):
        nh.read_recordings("m.csv")
    (tmp_path / "m.csv").write_text(header + "a.npy,walking,100,2.5,5,\n")
    assert nh.read_recordings("m.csv")[0].start_s == 2.5


def test_ambiguous_case_insensitive_path_raises_input_error(directory):
    shutil.copy(directory / "sub" / "é.npy", directory / "sub" / "é.NPY")
    with pytest.raises(nh.InputError, match="there is no file"):
        read_manifest(directory, MANIFEST.replace("é.npy", "É.npy"))


def test_directory_manifest_is_found_case_insensitively(directory):
    (directory / "Manifest.CSV").write_bytes(MANIFEST.encode())
    assert [recording.activity for recording in nh.read_recordings(directory)] == ["sit_down"]


def test_manifest_over_line_limit_raises_input_error(directory):
    with pytest.raises(nh.InputError, match="over the limit of 3,000,000 lines"):
        read_manifest(directory, MANIFEST + "\n" * 3_000_000)


def test_manifest_over_size_limit_raises_input_error(directory):
    (directory / "m.csv").write_text(MANIFEST + "\n" * 3_000_000)
    os.truncate(directory / "m.csv", 65 * 2**20)
    with pytest.raises(nh.InputError, match="over the limit of 64 MB"):
        nh.read_recordings(directory / "m.csv")


def test_spreadsheet_error_suggests_csv(tmp_path):
    (tmp_path / "m.xlsx").touch()
    with pytest.raises(nh.InputError, match="Save it as CSV"):
        nh.read_recordings(tmp_path / "m.xlsx")


def test_dataframe_is_read_as_manifest(csi_file):
    table = pd.DataFrame({"CSI": ["a.npy"] * 2, "activity": [1, np.nan], "Start (s)": [None, 1.125]})
    recordings = nh.read_recordings(table, rate_hz=10)
    assert [(recording.activity, recording.start_s) for recording in recordings] == [("1", 0), (None, 1.125)]
    with pytest.raises(nh.InputError, match=r"DataFrame, row 0: there is no file b\.npy"):
        nh.read_recordings(table.assign(CSI="b.npy"))


def test_labels_that_differ_in_sign_are_distinct(csi_file):
    labels = ["-1", "1", "level -2", "level 2", "a-", "a", "+", "-"]
    windows = make_span_windows(*((label, start_s, start_s + 1) for start_s, label in enumerate(labels)))
    assert encode_activity_labels(build_classifier_program(windows.labels), windows).tolist() == list(
        range(8)
    )


def test_spelling_variants_are_one_activity(csi_file):
    assert set(make_span_windows(("Sit Down", 0, 1), ("sit-down", 1, 2)).labels) == {"sit_down"}


def test_labels_that_collide_after_normalization_raise_input_error(csi_file):
    for label, colliding_label in ("5'", '5"'), ("A", "a"), ("x²", "x2"):
        with pytest.raises(nh.InputError, match=r"row 1: the label .* collides with"):
            make_span_windows((label, 0, 1), (colliding_label, 1, 2))


def test_overlapping_labels_must_be_compatible_under_the_rules(csi_file):
    program = parse_program(
        "nn(legs, [X], Y, [walk, sit]) :: legs(X, Y).\n"
        "activity(X, Y) :- legs(X, Y).\nactivity(X, moving) :- legs(X, walk).\n"
    )
    assert (
        len(
            set(
                encode_activity_labels(
                    program, make_span_windows(("walk", 0, 5), ("moving", 0, 5), ("sit", 4.8, 9))
                )
            )
        )
        == 3
    )
    with pytest.raises(nh.InputError, match=r"row 1: labels as sit what DataFrame, row 0 labels as walk"):
        encode_activity_labels(program, make_span_windows(("walk", None, None), ("sit", None, None)))
