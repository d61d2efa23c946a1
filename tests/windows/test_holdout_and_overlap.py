import numpy as np
import pandas as pd
import pytest

import neurosym_har as nh
from neurosym_har.windows.coverage import Coverage


def make_noise(rows, seed):
    real, imaginary = np.random.default_rng(seed).normal(size=(2, rows, 30, 2))
    return (real + 1j * imaginary).astype(np.complex64)


def make_recording(values, activity="a", **span):
    return nh.Recording({"csi": nh.Source.of(nh.Signal(values, 10.0))}, activity, **span)


def test_rare_activity_does_not_change_the_split_of_others():
    counts = {"common": 8, "other": 8, "rare": 2, "single": 1}
    labels = [label for label, count in counts.items() for _ in range(count)]
    clips = [make_recording(make_noise(50, seed), label) for seed, label in enumerate(labels)]
    clips.append(make_recording(make_noise(600, 99), "long"))
    training, test = nh.split_windows(nh.make_windows(clips, 4))
    assert np.unique(test.recording_indices).tolist() == [6, 7, 14, 15, 17, 19]
    assert set(training.recording_indices) == set(range(20)) - {6, 7, 14, 15, 17}
    assert (
        test.start_s[test.recording_indices == 19].min()
        >= training.stop_s[training.recording_indices == 19].max()
    )


def test_train_reports_held_out_dropped_untested_and_missed_data(cli, latents, tmp_path):
    table = pd.read_csv(latents).assign(session="one")
    table["latents"] = [str(latents.parent / name) for name in table.latents]
    np.save(tmp_path / "odd.npy", np.load(table.latents[1]) + 0.01)
    mislabelled = table[:1].assign(latents="odd.npy", session="two")
    pd.concat([table, mislabelled]).to_csv(tmp_path / "m.csv", index=False)
    command = ["train", tmp_path / "m.csv", "--rules", "presence", "-o", tmp_path / "m.nhar", "--epochs", 10]
    held_out = cli(*command, "--split", "session", "--seed", 4, "--json").json["held_out"]
    assert (held_out["groups"], held_out["seed"], held_out["missed"]) == ({"session": ["two"]}, 4, ["walk"])
    assert held_out["untested"] == ["run", "jump", "sit", "empty"]
    assert [row["file"] for row in held_out["recordings"]] == [str(tmp_path / "odd.npy")]
    assert "Dropped 54 windows" in cli(*command).stdout


def test_split_column_determines_the_test_set():
    parts = ["test", "train", "train", "train"]
    clips = [make_recording(make_noise(50, seed), columns={"split": part}) for seed, part in enumerate(parts)]
    assert set(nh.split_windows(nh.make_windows(clips, 4))[1].recording_indices) == {0}


@pytest.mark.parametrize(
    "transform",
    [
        lambda csi: csi[7:],
        lambda csi: np.concatenate([make_noise(13, 5), csi]),
        lambda csi: np.abs(csi.astype(np.complex128)),
    ],
    ids=["trimmed", "within another file", "amplitude"],
)
def test_coverage_detects_packets_at_any_offset(transform):
    csi = make_noise(300, 0)
    seen = Coverage.from_json(
        Coverage.from_windows(nh.make_windows([make_recording(csi, end_s=15)], 3, 1)).to_json()
    )
    windows = nh.make_windows([make_recording(transform(csi)), make_recording(make_noise(300, 1))], 3, 1)
    is_seen, is_copy = seen.overlaps(windows), windows.recording_indices == 0
    assert is_seen[is_copy & (windows.start_s < 12)].all()
    assert not is_seen[~is_copy | (windows.start_s > 17)].any()


def test_shared_zero_padding_is_not_an_overlap():
    first, second = (
        np.concatenate([np.zeros((100, 30, 2), np.complex64), make_noise(50, seed)]) for seed in (0, 1)
    )
    seen = Coverage.from_windows(nh.make_windows([make_recording(first)], 3))
    assert not seen.overlaps(nh.make_windows([make_recording(second)], 3)).any()
