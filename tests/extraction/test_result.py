from dataclasses import replace

import pandas as pd
import pytest

from neurosym_har.extraction import (
    extract,
    find_thresholds,
)
from neurosym_har.logic import load_program
from tests.extraction.builders import (
    remove_legs,
    transform_keypoints,
    write_manifest,
)


def test_edited_thresholds_are_scored_and_replaced_only_with_overwrite(people, cli, tmp_path):
    manifest, output_directory = write_manifest(people[:7], tmp_path), tmp_path / "out"
    first = cli("extract", manifest, "-o", output_directory, "--json").json
    assert (output_directory / "delta.png").read_bytes()[1:4] == b"PNG" and "degrees" in (
        output_directory / "tree.svg"
    ).read_text()
    delta = pd.read_csv(output_directory / "delta.csv").query("part == 'test'")
    assert (
        first["accuracy"] == (delta.label == delta.predicted).mean() and len(delta) == first["test_windows"]
    )
    assert (
        cli("extract", manifest, "--thresholds", output_directory / "thresholds.csv", "--json").json[
            "accuracy"
        ]
        == first["accuracy"]
    )

    table = pd.read_csv(output_directory / "thresholds.csv")
    table.loc[0, "threshold"] = 999.5
    table.to_csv(output_directory / "thresholds.csv", sep=";", decimal=",", index=False)
    (output_directory / "rules.pl").write_text((output_directory / "rules.pl").read_text() + "% edited\n")
    edited_files = {name: (output_directory / name).read_bytes() for name in ("rules.pl", "thresholds.csv")}
    assert (
        find_thresholds(load_program(output_directory / "rules.pl")).concepts["right_lower_leg_moves"].value
        == 999.5
    )
    assert "--overwrite" in cli("extract", manifest, "-o", output_directory, status=2).stderr
    edited = cli(
        "extract",
        manifest,
        "-o",
        output_directory,
        "--thresholds",
        output_directory / "thresholds.csv",
        "--json",
    ).json
    assert edited["accuracy"] == pytest.approx(3 / 7)
    assert edited_files == {name: (output_directory / name).read_bytes() for name in edited_files}
    assert "held-out" in cli("extract", manifest, "-o", output_directory, "--overwrite").stdout
    assert "% edited" not in (output_directory / "rules.pl").read_text()


def test_special_characters_in_labels_are_escaped_in_all_output_files(people, cli, tmp_path):
    labels = ["Sit Down", "=1+1 $\\x$ <b>", "a'). :- halt. % é"]
    recordings = [
        replace(recording, activity=label) for recording, label in zip(people, labels, strict=False)
    ]
    cli("extract", write_manifest(people[:2], tmp_path), "-o", tmp_path, "--learn-tree")
    result = cli(
        "extract", write_manifest(recordings, tmp_path), "-o", tmp_path, "--learn-tree", "--json"
    ).json
    program = load_program(tmp_path / "rules.pl")
    assert result["accuracy"] == 1 and len(program.activities) == 3 and "sit_down" in program.activities
    assert find_thresholds(program).to_json() == result["thresholds"]
    assert (
        "<b>" not in (tmp_path / "tree.svg").read_text() and ",=1" not in (tmp_path / "delta.csv").read_text()
    )


def test_result_reports_answered_fraction_beside_accuracy(people):
    result = extract(people[:7], test=[people[7], transform_keypoints(people[8], remove_legs)])
    assert tuple(result.scores) == (0.5, 0.5, 1.0)
    assert result.to_json()["answered_accuracy"] == 1 and "50.0% answered, 1.000 of them right" in str(result)


def test_figures_have_axis_labels_and_tables_export_to_latex(learned_result, tmp_path):
    panels = learned_result.figure("delta").axes
    assert {axes.get_xlabel() for axes in panels} == {"Activity"}
    assert panels[0].get_ylabel() == "left_upper_arm_delta (degrees)"
    learned_result.save_figure("tree", tmp_path / "tree.pdf")
    assert (tmp_path / "tree.pdf").read_bytes().startswith(b"%PDF")
    concept = learned_result.program.concepts[0].name
    assert concept.replace("_", r"\_") in learned_result.to_latex("thresholds")
    assert "simulated" in learned_result.to_latex("activities") and concept in learned_result._repr_html_()
