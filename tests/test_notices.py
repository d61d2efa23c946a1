"""Deduplication and merging of notices."""

import warnings

import pytest

import neurosym_har as nh
from neurosym_har.errors import aggregate_notices, emit_notice
from tests.readers.capture_files import make_capture, make_timestamps_us


@pytest.fixture
def recorded_warnings():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        yield caught


def test_notice_is_emitted_once_per_call(recorded_warnings):
    @aggregate_notices()
    def emit_repeatedly():
        for _ in range(100):
            with aggregate_notices():
                emit_notice("The rules are stale.")

    emit_repeatedly()
    emit_repeatedly()
    assert [str(warning.message) for warning in recorded_warnings] == ["The rules are stale."] * 2


def test_similar_notices_are_merged_into_one_line(cli, recorded_warnings, tmp_path):
    header, records, _ = make_capture("intel5300", make_timestamps_us(80))
    for number in range(6):
        (tmp_path / f"{number}.dat").write_bytes(b"".join([header, *records])[: -10 - number])
    nh.make_windows(nh.read_recordings(tmp_path), 1.0)
    (line,) = (str(warning.message) for warning in recorded_warnings)
    assert "unfinished last packet" in line and line.endswith("6 in all.")
    assert cli("inspect", tmp_path, "--json").json["notes"] == [line]
