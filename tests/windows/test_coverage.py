from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.io import savemat

import neurosym_har as nh
from neurosym_har.support.files import hash_content
from neurosym_har.windows.coverage import Coverage, find_duplicate_groups
from tests.training.synthetic_clips import MOVEMENTS, make_clips

TRANSFORMS = {
    "rescaled": lambda csi: csi * 0.37,
    "normalised per packet": lambda csi: csi / csi.mean(axis=(1, 2), keepdims=True),
    "rounded": np.round,
    "half precision": lambda csi: csi.astype(np.float16),
    "antennas reordered": lambda csi: csi[:, :, ::-1],
    "trimmed, rescaled and rounded": lambda csi: np.round(3 * csi[7:]),
}


def make_clip(seed, row_count=300):
    """Create amplitudes of one static channel with receiver noise and a varying gain."""
    rng = np.random.default_rng(seed)
    channel = 30 + 10 * np.sin(np.arange(90).reshape(30, 3) / 9)
    return (channel + rng.normal(size=(row_count, 30, 3))) * rng.uniform(0.8, 1.2, (row_count, 1, 1))


def make_recording(values, rate_hz=10.0, **span):
    return nh.Recording({"csi": nh.Source.of(nh.Signal(values.astype(np.float32), rate_hz))}, "a", **span)


def make_windows(*clips):
    return nh.make_windows([make_recording(clip) for clip in clips], 3, 1)


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transformed_copy_overlaps_only_where_it_is_covered(name):
    covered = nh.make_windows([make_recording(make_clip(0), end_s=15)], 3, 1)
    coverage = Coverage.from_json((Coverage() | Coverage.from_windows(covered)).to_json())
    windows = make_windows(TRANSFORMS[name](make_clip(0)), TRANSFORMS[name](make_clip(1)))
    is_seen, is_copy = coverage.overlaps(windows), windows.recording_indices == 0
    assert is_seen[is_copy & (windows.start_s < 14)].all()
    assert not is_seen[~is_copy | (windows.start_s >= 15)].any()


def test_smooth_periodic_clips_without_noise_do_not_overlap():
    phases = np.arange(300)[:, None, None] / 20 + np.arange(90).reshape(30, 3) / 9
    first, second = 30 + 5 * np.sin(phases), 30 + 7 * np.sin(phases * 1.001)
    assert not Coverage.from_windows(make_windows(first)).overlaps(make_windows(second)).any()


@pytest.mark.parametrize("amplitude", [1, 6])
def test_repetitions_of_a_periodic_movement_are_not_copies(amplitude):
    windows = nh.make_windows(make_clips(MOVEMENTS, 4, moving_s=(0, 12), amplitude=amplitude), 3)
    is_training = windows.recording_indices < 14
    assert not Coverage.from_windows(windows[is_training]).overlaps(windows[~is_training]).any()
    assert len(set(find_duplicate_groups(windows))) == 28


def test_split_drops_rescaled_copy_of_a_test_clip():
    training, test = nh.split_windows(
        make_windows(make_clip(0), 2 * make_clip(2), make_clip(1), make_clip(2))
    )
    assert (set(training.recording_indices), set(test.recording_indices)) == ({0, 2}, {3})


def test_two_variables_of_one_file_do_not_overlap(tmp_path):
    savemat(tmp_path / "clips.mat", {"first": make_clip(0), "second": make_clip(1)})

    def read_windows(variable):
        return nh.make_windows(nh.read_recordings(tmp_path / "clips.mat", rate_hz=10, format=variable), 3)

    coverage = Coverage.from_windows(read_windows("first"))
    assert not coverage.overlaps(read_windows("second")).any()
    assert coverage.overlaps(read_windows("first")).all()
    assert coverage.overlaps(read_windows("first:time,subcarrier,antenna")).all()


def test_stored_coverage_recognises_training_data_by_its_bytes_and_by_its_hashes():
    stored = Path(__file__).parents[1] / "stored"
    model = nh.load_model(stored / "v2" / "latents.nhar")
    windows = model.windows(stored / "v1" / "latents.csv")
    assert Coverage(hashes=model.seen.hashes).overlaps(windows).all()
    # Format versions 1 and 2 key the intervals by the hash of the file's bytes.
    assert Coverage({hash_content(stored / "v1" / "latents.npy"): [[0, 99]]}).overlaps(windows).all()


def test_digest_distinguishes_custom_readings_of_one_file(tmp_path):
    (tmp_path / "capture").write_bytes(b"0")
    signal = nh.Signal(make_clip(0), 10.0)
    signals = [signal, replace(signal, values=make_clip(1)), replace(signal, rate_hz=20.0), replace(signal)]
    digests = [nh.Source(tmp_path / "capture", lambda signal=signal: signal).digest for signal in signals]
    assert len(set(digests)) == 3 and digests[0] == digests[3]


def test_duplicate_groups_join_copies_independently_of_row_order():
    noisy = make_clip(1) + np.random.default_rng(9).normal(0, 0.3, (300, 30, 3))
    clips = [make_clip(0), make_clip(1), make_clip(2), make_clip(0)[50:], noisy, np.round(make_clip(1) * 2)]

    def get_clip_groups(order):
        windows = make_windows(*(clips[index] for index in order))
        pairs = set(zip(order[windows.recording_indices], find_duplicate_groups(windows), strict=True))
        return [group for _, group in sorted(pairs)]

    groups = get_clip_groups(np.arange(6))
    assert sorted(groups[:3]) == [0, 1, 2] and groups[3:] == [groups[0], groups[1], groups[1]]
    assert get_clip_groups(np.array([5, 3, 2, 4, 0, 1])) == groups


def test_duplicate_groups_separate_the_spans_of_one_file():
    whole = make_recording(make_clip(0))
    spans = [replace(whole, end_s=15), replace(whole, start_s=15), replace(whole, start_s=15)]
    first, second, repeated = find_duplicate_groups(nh.make_windows(spans, 15))
    assert first != second == repeated


def test_duplicate_groups_join_copies_of_latents():
    latents = np.random.default_rng(0).normal(size=(2, 20, 1, 4)).astype(np.float32)
    signals = [nh.Signal(values, 1.0, row_s=1.0) for values in (*latents, latents[0, 5:])]
    windows = nh.make_windows([nh.Recording({"latents": nh.Source.of(signal)}) for signal in signals])
    groups = find_duplicate_groups(windows)
    assert groups[0] == groups[-1] != groups[20]


def test_real_clips_match_their_rounded_copies_and_not_each_other(shared_data):
    recordings = nh.read_recordings(shared_data / "wiar" / "manifest.csv")[:160]
    copies = [
        make_recording(np.abs(recording.signal("csi").values)[:, :, ::-1].round(1), 30.0)
        for recording in recordings[:20]
    ]
    assert find_duplicate_groups(nh.make_windows([*recordings, *copies], 3)).max() == 159
    assert Coverage.from_windows(nh.make_windows(recordings, 3)).overlaps(nh.make_windows(copies, 3)).all()
