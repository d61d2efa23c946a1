"""Tests of the MM-Fi directory reader and the bundled MM-Fi rules."""

import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.io import loadmat, savemat

import neurosym_har as nh
from neurosym_har.logic.checks import check_rules
from neurosym_har.logic.deepproblog_engine import DeepProbLogCircuit
from neurosym_har.readers.mmfi import ACTIONS


def write_action_directory(root, subject=1, action=1, frame_count=1):
    """Write an action directory, and return it with its amplitudes in dB as (packet, subcarrier, antenna)."""
    directory = root / f"E{(subject + 9) // 10:02}" / f"S{subject:02}" / f"A{action:02}"
    (directory / "wifi-csi").mkdir(parents=True)
    (directory / "rgb").mkdir()
    rng = np.random.default_rng([subject, action])
    amplitude_db = 40 + action * rng.normal(0, 0.2, (frame_count, 3, 114, 10))
    for frame_number, frame in enumerate(amplitude_db, 1):
        savemat(
            directory / "wifi-csi" / f"frame{frame_number:03}.mat", {"CSIamp": frame, "CSIphase": frame * 0}
        )
        np.save(directory / "rgb" / f"frame{frame_number:03}.npy", rng.uniform(0, 480, (17, 2)))
    return directory, np.concatenate(amplitude_db, axis=2).T


def test_csi_is_read_as_linear_amplitude_at_100_hz(tmp_path):
    directory, amplitude_db = write_action_directory(tmp_path, 12, 26, frame_count=3)
    for data in tmp_path, tmp_path / "E02", directory.parent, directory:
        (recording,) = nh.read_recordings(data)
        assert (recording.activity, recording.columns["subject"]) == ("jump", "S12")
    csi, keypoints = recording.signal("csi"), recording.signal("keypoints")
    assert (csi.rate_hz, csi.values.shape, keypoints.rate_hz) == (100, (30, 114, 3), 10)
    assert np.allclose(csi.values[:], 10 ** (amplitude_db / 20))
    assert np.allclose(keypoints.values[2], np.load(directory / "rgb" / "frame003.npy"))


def test_manifest_can_reference_frame_directories(tmp_path):
    write_action_directory(tmp_path, frame_count=2)
    (tmp_path / "custom.csv").write_text("csi,keypoints\nE01/S01/A01/wifi-csi,E01/S01/A01/rgb\n")
    (recording,) = nh.read_recordings(tmp_path / "custom.csv")
    assert [recording.signal(stream).duration_s for stream in ("csi", "keypoints")] == pytest.approx(
        [0.2, 0.2]
    )


def test_infinite_values_are_interpolated_and_missing_frames_are_gaps(tmp_path):
    directory, amplitude_db = write_action_directory(tmp_path, frame_count=8)
    frame = amplitude_db[:10].T.copy()
    frame[1, 7, 4] = -np.inf
    savemat(directory / "wifi-csi" / "frame001.mat", {"CSIamp": frame})
    (directory / "wifi-csi" / "frame004.mat").write_bytes(b"")
    (directory / "rgb" / "frame002.npy").unlink()
    (recording,) = nh.read_recordings(tmp_path)
    values = recording.signal("csi").values[:]
    assert np.isfinite(values).all()
    assert values[4, 7, 1] == pytest.approx(10 ** (amplitude_db[[3, 5], 7, 1].mean() / 20))
    assert np.allclose(values[40:], 10 ** (amplitude_db[40:] / 20))
    assert nh.make_windows([recording], 0.3, 0.1).start_s == pytest.approx([0, 0.4, 0.5])
    assert recording.signal("keypoints").gaps_s == ((0.1, 0.2),)


def test_downloaded_images_are_read_as_video(tmp_path):
    directory, _ = write_action_directory(tmp_path)
    Image.new("RGB", (8, 6)).save(directory / "rgb" / "frame001.png")
    assert nh.read_recordings(tmp_path)[0].signal("video").values.shape == (1, 6, 8, 3)


def test_official_splits_hold_out_expected_subjects(tmp_path):
    for subject in range(1, 41):
        for action in 1, 2:
            write_action_directory(tmp_path, subject, action)
    windows = nh.make_windows(nh.read_recordings(tmp_path), 0.1)
    held_out = {
        split: nh.split_windows(windows, split)[1]
        for split in ("cross_subject", "cross_scene", "random_split")
    }
    assert set(held_out["cross_subject"].column("subject")) == {f"S{n:02}" for n in range(5, 41, 5)}
    assert set(held_out["cross_scene"].column("subject")) == {f"S{n}" for n in range(31, 41)}
    random_split_windows = held_out["random_split"]
    subjects = [
        set(random_split_windows.column("subject")[random_split_windows.labels == action])
        for action in ACTIONS[:2]
    ]
    assert len(subjects[0]) == len(subjects[1]) == 8 and subjects[0] != subjects[1]


def test_protocol_selects_actions(tmp_path):
    for action in 1, 2:
        write_action_directory(tmp_path, action=action)
    for protocol, action in ("protocol1", ACTIONS[1]), ("protocol2", ACTIONS[0]):
        assert {recording.activity for recording in nh.read_recordings(tmp_path, format=protocol)} == {action}
    with pytest.raises(nh.InputError, match="Did you mean protocol"):
        nh.read_recordings(tmp_path, format="protocol 1")


@pytest.fixture(scope="module")
def single_frame_action(tmp_path_factory):
    directory, amplitude_db = write_action_directory(tmp_path_factory.mktemp("mmfi"))
    return directory, (directory / "wifi-csi" / "frame001.mat").read_bytes(), 10 ** (amplitude_db / 20)


@given(
    offset=st.integers(1, 400) | st.integers(1, 54_000), noise=st.none() | st.binary(min_size=1, max_size=4)
)
def test_corrupt_frame_keeps_its_values_or_raises_input_error(single_frame_action, offset, noise):
    directory, data, amplitude = single_frame_action
    damaged = data[:offset] + noise + data[offset + len(noise) :] if noise else data[:offset]
    (directory / "wifi-csi" / "frame001.mat").write_bytes(damaged)
    try:
        values = nh.read_recordings(directory)[0].signal("csi").values[:]
    except nh.InputError as error:
        assert "frame001.mat" in str(error)
    else:
        # The format has no checksum, so up to two values that the noise overlaps can change.
        assert np.isfinite(values).all() and (~np.isclose(values, amplitude)).sum() <= 2


def test_published_frame_matches_scipy(shared_data, tmp_path):
    directory, _ = write_action_directory(tmp_path)
    path = shutil.copyfile(shared_data / "formats/mmfi/frame001.mat", directory / "wifi-csi" / "frame001.mat")
    values = nh.read_recordings(tmp_path)[0].signal("csi").values[:]
    assert np.allclose(20 * np.log10(values.T), loadmat(path)["CSIamp"])


def test_mmfi_rules_cover_27_actions_without_findings():
    assert sorted(nh.load_program("mmfi").activities) == sorted(ACTIONS)
    assert len(set(ACTIONS)) == 27
    assert check_rules("mmfi") == []


def test_mmfi_circuit_matches_deepproblog():
    program = nh.load_program("mmfi")
    torch.manual_seed(0)
    logits = [torch.randn(2, len(concept.values), dtype=torch.float64) for concept in program.concepts]
    log_probs = torch.cat([concept_logits.log_softmax(1) for concept_logits in logits], 1)
    assert torch.allclose(DeepProbLogCircuit(program)(log_probs), program.activity_circuit()(log_probs))


def test_train_command_uses_official_split(cli, tmp_path):
    for subject in 1, 5:
        for action in 1, 26:
            write_action_directory(tmp_path / "mmfi", subject, action, frame_count=16)
    options = ["--backbone", "maskfi", "--window", 0.8, "--split", "cross_subject", "--pretrain-epochs", 2]
    result = cli(
        "train",
        tmp_path / "mmfi",
        "--rules",
        "mmfi",
        "-o",
        tmp_path / "m",
        *options,
        "--epochs",
        60,
        "--json",
    )
    assert (result.json["train_windows"], result.json["test_windows"], result.json["accuracy"]) == (14, 14, 1)
