from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import neurosym_har as nh
from neurosym_har.errors import InputError, Notice
from neurosym_har.extraction import (
    Thresholds,
    camera_view,
    extract,
    find_thresholds,
)
from neurosym_har.logic import load_program
from neurosym_har.readers import read_recordings
from neurosym_har.recordings import Signal, Source
from tests.extraction.builders import (
    make_keypoint_windows,
    remove_legs,
    transform_keypoints,
    write_manifest,
)


def test_default_split_scores_on_disjoint_windows(people):
    result = extract(make_keypoint_windows(people))
    assert result.accuracy > 0.9 and result.simulated and not result.leaking
    assert result.program.text == load_program("deepprobhar").text
    for _, rows in result.table.groupby("file"):
        assert rows[rows.part == "train"].stop_s.max() <= rows[rows.part == "test"].start_s.min()
    assert extract(make_keypoint_windows(people), split="random").leaking


@pytest.mark.parametrize("learn_tree", [False, True])
def test_test_labels_do_not_affect_fitted_thresholds(learn_tree, people):
    training, test = people[:7], people[7:]
    mislabelled = [
        replace(item, activity=other.activity) for item, other in zip(test, test[1:] + test[:1], strict=True)
    ]
    baseline, permuted = (
        extract(make_keypoint_windows(training), learn_tree, test=make_keypoint_windows(part))
        for part in (test, mislabelled)
    )
    assert baseline.thresholds == permuted.thresholds
    assert permuted.accuracy < 0.2 < 0.8 < baseline.accuracy


def test_missing_joints_are_avoided_by_learned_tree_and_rejected_by_paper_tree(people):
    windows = make_keypoint_windows(
        [
            transform_keypoints(recording, remove_legs)
            for recording in people
            if recording.activity in ("wave", "clap", "jump")
        ]
    )
    assert extract(windows, learn_tree=True).accuracy == 1
    with pytest.raises(InputError, match=r"missing.*right lower leg"):
        extract(windows)
    with pytest.warns(Notice, match="undecided"):
        assert extract(make_keypoint_windows(people), test=windows).accuracy == 0


@pytest.mark.parametrize(
    ("edit", "options", "message"),
    [
        (lambda people: people[:1], [], "only activity to learn from is walk"),
        (lambda people: people[:1], ["--learn-tree"], "only activity"),
        (lambda people: [replace(people[0], activity="dance"), people[1]], [], "line 2.*dance.*--learn-tree"),
        (
            lambda people: [
                transform_keypoints(recording, lambda keypoints: keypoints[:60]) for recording in people[:2]
            ],
            ["--window", "3"],
            r"0\.npy \(2 s\).*window of 3 s",
        ),
        (
            lambda people: [people[0], replace(people[0], activity="amble")],
            ["--learn-tree"],
            "no measure separates",
        ),
        (lambda people: [replace(people[0], activity="")], [], "no activity label"),
        (lambda people: people[:2], ["--window", "0.05"], "fewer than 3 frames"),
        (lambda people: people[:2], ["--rules", "presence"], "no measure is defined"),
    ],
)
def test_invalid_input_reports_error_and_writes_nothing(edit, options, message, people, cli, tmp_path):
    manifest = write_manifest(edit(people), tmp_path)
    error = cli("extract", manifest, "-o", tmp_path / "out", "--json", *options, status=2).json["error"]
    assert pd.Series([error]).str.contains(message).all(), error
    assert not (tmp_path / "out").exists()


def test_scoring_on_fitted_frames_is_flagged_as_leaking(people, cli, tmp_path):
    (tmp_path / "other").mkdir()
    training_manifest, test_manifest = (
        write_manifest(people[:2], tmp_path),
        write_manifest(people[7:9], tmp_path / "other"),
    )
    table = tmp_path / "out" / "thresholds.csv"
    cli("extract", training_manifest, "--test", test_manifest, "-o", table.parent, "--learn-tree")

    def get_leaking(data, *options):
        return cli("extract", data, *options, "--json").json["leaking"]

    assert get_leaking(training_manifest, "--thresholds", table) is True
    assert get_leaking(training_manifest, "--rules", table.with_name("rules.pl")) is True
    assert get_leaking(test_manifest, "--thresholds", table) is False
    assert "leaking" in cli("extract", training_manifest, "--thresholds", table).stdout
    program = load_program(table.with_name("rules.pl"))
    stored = Thresholds.from_json(find_thresholds(program).to_json(with_fitted_on=True))
    assert [
        camera_view(program, make_keypoint_windows(part), stored).leaking
        for part in (people[:2], people[7:9])
    ] == [
        True,
        False,
    ]
    table.with_name("fitted_on.json").unlink()
    assert get_leaking(training_manifest, "--thresholds", table) is None


def test_camera_supervised_model_is_flagged_as_leaking_on_fitted_frames(people, tmp_path):
    def add_latents(recording, seed):
        values = np.random.default_rng(seed).normal(size=(19, 1, 2)).astype(np.float32)
        latents = Source.of(Signal(values, 2, row_s=3))
        return replace(
            recording, sources={"latents": latents, "keypoints": recording.get_source("keypoints")}
        )

    training, test = ([add_latents(people[index], index) for index in part] for part in ((0, 3), (7, 10)))
    result = extract(test, learn_tree=True)
    (tmp_path / "rules.pl").write_text(result.program.text)
    result.thresholds.to_frame().to_csv(tmp_path / "thresholds.csv")
    (tmp_path / "fitted_on.json").write_text(result.thresholds.serialise_coverage())
    for camera in True, False:
        model = nh.train(tmp_path / "rules.pl", training, camera=camera, epochs=1)
        assert nh.score(model, test).leaking == camera


def test_all_data_types_give_same_result_as_command(people, cli, tmp_path):
    manifest = write_manifest(people[:3], tmp_path)
    expected = cli("extract", manifest, "--learn-tree", "--json").json
    frame = pd.read_csv(manifest).assign(
        keypoints=lambda table: [tmp_path / name for name in table.keypoints]
    )
    for data in manifest, frame, read_recordings(manifest), make_keypoint_windows(read_recordings(manifest)):
        assert extract(data, learn_tree=True).to_json().items() <= expected.items()
    with pytest.raises(InputError, match="cut already"):
        extract(make_keypoint_windows(people), window_s=2)


def test_default_window_length_shrinks_to_clip_duration(people):
    result = extract(
        [transform_keypoints(recording, lambda keypoints: keypoints[:45]) for recording in people],
        learn_tree=True,
        split="subject",
    )
    assert result.thresholds.window_s == 1.5 and len(result.table) == 14
