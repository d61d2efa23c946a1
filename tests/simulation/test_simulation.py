import numpy as np
import pytest

import neurosym_har as nh
from neurosym_har.errors import InputError
from neurosym_har.extraction import camera_view
from neurosym_har.recordings import Recording, Signal, Source
from neurosym_har.simulation import Radio, simulate, simulate_from_keypoints, write_recordings

SMALL_RADIO = Radio(50, 16, 2, snr_db=60)


def measure_amplitude_change(recording):
    """Return the standard deviation of the packet-to-packet amplitude change over the mean amplitude."""
    amplitude = np.abs(recording.signal("csi").values)
    return np.diff(amplitude, axis=0).std() / amplitude.mean()


def test_recording_depends_on_seed_and_not_on_other_recordings():
    in_full_set = simulate(2, 2, radio=SMALL_RADIO)[-3]
    single = simulate(2, 2, ["wave"], radio=SMALL_RADIO)[-1]
    other_seed = simulate(2, 2, ["wave"], radio=SMALL_RADIO, seed=1)[-1]
    assert in_full_set.simulated and in_full_set.columns["subject"] == "p2"
    for stream, shape in ("csi", (100, 16, 2)), ("keypoints", (60, 17, 2)):
        assert in_full_set.signal(stream).values.shape == shape
        assert (
            in_full_set.get_source(stream).digest
            == single.get_source(stream).digest
            != other_seed.get_source(stream).digest
        )


def test_paper_rules_classify_simulated_keypoints():
    windows = nh.make_windows(simulate(4, 8), streams=["keypoints"])
    assert (camera_view(nh.load_program("deepprobhar"), windows).predicted == windows.labels).mean() > 0.95


def test_amplitude_change_increases_with_activity_intensity():
    radio = Radio(150, 8, 2, snr_db=80)
    changes = [
        measure_amplitude_change(recording)
        for recording in simulate(1, 5, ["stand", "wave", "walk", "run"], radio=radio)
    ]
    assert changes == sorted(changes) and changes[0] < changes[-1] / 10


def test_doppler_shift_matches_body_speed():
    # The body recedes from both devices, so both path segments lengthen at nearly its speed.
    def compute_receding_joints(times_s):
        return np.tile(
            (np.array([-1.15, 0, 1.1]) + np.outer(0.5 * times_s + 4, [1, 0, 0]))[:, None], (1, 17, 1)
        )

    amplitude = np.abs(
        Radio(200, 8, 1, snr_db=80).simulate_csi(compute_receding_joints, 0.8, np.random.default_rng(0))
    )
    power = (np.abs(np.fft.rfft(amplitude - amplitude.mean(axis=0), axis=0)) ** 2).sum(axis=(1, 2))
    path_m_s = 2 * 0.5 * 4.2 / np.hypot(4.2, 3.0)
    assert np.fft.rfftfreq(160, 1 / 200)[power.argmax()] == pytest.approx(path_m_s / 0.0571, abs=1.5)


def test_static_channel_does_not_leak_activity():
    recordings = simulate(12, 2, ["jump", "wave", "clap", "wipe"], radio=Radio(20, 16, 4))
    static_channels = np.array(
        [np.abs(recording.signal("csi").values).mean(axis=0).ravel() for recording in recordings]
    )
    distance = np.linalg.norm(static_channels[:, None] - static_channels, axis=-1) + np.diag(
        [np.inf] * len(static_channels)
    )
    labels = np.array([recording.activity for recording in recordings])
    assert (labels[distance.argmin(axis=1)] == labels).mean() < 0.5


def test_write_read_round_trip_preserves_recordings(tmp_path):
    recordings = simulate(1, 4, ["run", "clap"], radio=SMALL_RADIO)
    loaded = nh.read_recordings(write_recordings(recordings, tmp_path / "data" / "manifest.csv"))
    for written, read in zip(recordings, loaded, strict=True):
        assert (read.activity, read.columns) == (written.activity, written.columns)
        for stream in "csi", "keypoints":
            assert read.signal(stream).rate_hz == written.signal(stream).rate_hz
            np.testing.assert_array_equal(read.signal(stream).values, written.signal(stream).values)


def test_simulation_from_keypoints_handles_missing_joints_and_clock_offset():
    def simulate_from_array(keypoints):
        camera = Source.of(Signal(keypoints, 30.0))
        return simulate_from_keypoints(
            [Recording({"keypoints": camera}, "run", 1, 5, offset_s=0.5)], SMALL_RADIO
        )[0]

    keypoints = simulate(1, 6, ["run"])[0].signal("keypoints").values
    keypoints[:, :5] = keypoints[40:44] = np.nan
    recording = simulate_from_array(keypoints)
    assert recording.simulated and (recording.start_s, recording.end_s, recording.offset_s) == (1.5, 5.5, 0)
    assert measure_amplitude_change(recording) > 2 * measure_amplitude_change(
        simulate_from_array(np.repeat(keypoints[:1], 180, axis=0))
    )
    keypoints[:, 9] = np.nan
    with pytest.raises(InputError, match="never seen"):
        simulate_from_array(keypoints).signal("csi")


def test_simulation_from_real_keypoints_reflects_activity_intensity(shared_data):
    recordings = [
        recording
        for recording in nh.read_recordings(shared_data / "keypoints" / "s1.csv")
        if recording.activity in ("run", "clap")
    ]
    changes = {
        recording.activity: measure_amplitude_change(recording)
        for recording in simulate_from_keypoints(recordings, SMALL_RADIO)
    }
    assert changes["run"] > 2 * changes["clap"]


def test_unknown_activity_raises_input_error():
    with pytest.raises(InputError, match="Did you mean wave"):
        simulate(activities=["wvae"])


def test_zero_duration_raises_input_error():
    with pytest.raises(InputError, match="duration"):
        simulate(duration_s=0)


def test_zero_antennas_raises_input_error():
    with pytest.raises(InputError, match="antennas from 1"):
        Radio(antennas=0)
