"""CSI in JSON Lines."""

import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from neurosym_har.errors import InputError, Notice
from neurosym_har.readers import read_recordings
from neurosym_har.readers.csi import read_csi
from tests.readers.capture_files import make_random_csi

VALUES = make_random_csi(40, 30, 1)


def test_objects_give_amplitudes_clock_and_label(tmp_path):
    packets = [
        {"timestamp": 1.7e9 + index / 10, "subcarriers": row, "label": "walk", "features": {"power": 3}}
        for index, row in enumerate(np.abs(VALUES[..., 0]).tolist())
    ]
    lines = ['{"event": "start"}', *map(json.dumps, packets), '{"timestamp": 17']
    (path := tmp_path / "a.csi.jsonl").write_text("\n".join(lines))
    with pytest.warns(Notice, match="dropped 2 lines"):
        (recording,) = read_recordings(path)
    assert (recording.activity, recording.signal("csi").rate_hz) == ("walk", 10)
    assert_array_equal(recording.signal("csi").values, np.abs(VALUES))


def test_nested_pairs_are_complex_parts(tmp_path):
    (path := tmp_path / "a.jsonl").write_text(
        "\n".join(json.dumps({"csi": row}) for row in VALUES.view("f4").tolist())
    )
    assert_array_equal(read_csi(path, 10, "real,imaginary").values, VALUES)


def test_objects_without_list_raise_input_error(tmp_path):
    (path := tmp_path / "a.jsonl").write_text('{"rssi": -40}')
    with pytest.raises(InputError, match="without a list of numbers"):
        read_csi(path, 10)
