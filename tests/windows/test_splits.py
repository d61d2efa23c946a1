import pytest
from hypothesis import given
from hypothesis import strategies as st

import neurosym_har as nh
from neurosym_har.recordings import Recording
from neurosym_har.windows.coverage import Coverage
from tests.windows.sources import make_source


def get_packet_numbers(windows):
    return {int(packet) for index in range(len(windows)) for packet in windows.view(index, "csi").ravel()}


@given(
    file_count=st.integers(1, 4),
    length_s=st.floats(0.3, 2),
    stride_s=st.floats(0.1, 2),
    by=st.sampled_from(["auto", "time", "recording", "subject"]),
)
def test_non_random_splits_share_no_packet(file_count, length_s, stride_s, by):
    recordings = []
    for index in range(file_count + (by in ("recording", "subject"))):
        csi = make_source(400, start=1000 * index)
        for activity, start_s in ("a", 0), ("b", 20):
            recordings.append(
                Recording({"csi": csi}, activity, start_s, start_s + 20, columns={"subject": f"s{index}"})
            )
    training, test = nh.split_windows(nh.make_windows(recordings, length_s, stride_s), by)
    assert set(training.labels) == set(test.labels) == {"a", "b"}
    assert not get_packet_numbers(training) & get_packet_numbers(test)
    assert not Coverage.from_windows(training).overlaps(test).any()


def test_random_split_is_detected_as_leaking():
    training, test = nh.split_windows(
        nh.make_windows([Recording({"csi": make_source(400)})], 2, 0.1), "random"
    )
    assert Coverage.from_windows(training).overlaps(test).all()


def test_duplicate_of_test_file_is_excluded_from_training():
    recordings = [Recording({"csi": make_source(50, start)}, "a") for start in (0, 100, 200, 0)]
    training, test = nh.split_windows(nh.make_windows(recordings, 2), "recording")
    assert (set(training.recording_indices), set(test.recording_indices)) == ({1, 2}, {3})


def test_column_split_holds_out_last_or_named_values():
    recordings = [
        Recording({"csi": make_source(50, 100 * index)}, "a", columns={"room": f"R{index}"})
        for index in (10, 9, 2)
    ]
    windows = nh.make_windows(recordings, 2)
    assert set(nh.split_windows(windows, "Room")[1].column("room")) == {"R10"}
    assert set(nh.split_windows(windows, "room=r2, R9")[1].column("room")) == {"R2", "R9"}
    for by, message in (
        ("rom", "Did you mean room"),
        ("room=R3", "No recording has"),
        ("room=r2,r9,r10", "no training"),
    ):
        with pytest.raises(nh.InputError, match=message):
            nh.split_windows(windows, by)
