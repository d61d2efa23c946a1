"""Axis order of CSI arrays."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from neurosym_har.errors import InputError
from neurosym_har.readers.csi import read_csi
from tests.readers.capture_files import make_random_csi

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((900, 56), (900, 56, 1)),
        ((56, 900), (900, 56, 1)),
        ((3, 30, 500), (500, 30, 3)),
        ((500, 3, 30), (500, 30, 3)),
        ((45, 2048, 4), (45, 2048, 4)),
        ((100, 30, 3, 2), (100, 30, 6)),
        ((200, 16, 2), (200, 16, 2)),
        ((450, 8, 1), (450, 8, 1)),
        ((3, 114, 10), (10, 114, 3)),
        ((12, 3, 114, 10), (120, 114, 3)),
        ((3, 56, 12), None),
        ((40, 3, 30, 10), None),
        ((10, 96, 30), None),
        ((64, 256, 2), None),
        ((100, 100), None),
        ((100, 700), None),
        ((256, 150, 2), None),
        ((300, 40, 50), None),
    ],
)
def test_axes_are_inferred_or_reported_ambiguous(save_arrays, shape, expected):
    path = save_arrays("c.npy", csi=np.ones(shape, "f4"))
    if expected:
        assert read_csi(path, 10).values.shape == expected
    else:
        with pytest.raises(InputError, match=r"ambiguous.*--format"):
            read_csi(path, 10)


def test_format_selects_variable_and_axis_order(save_arrays):
    values = make_random_csi(40, 40, 6)
    path = save_arrays(a=values.reshape(40, 40, 2, 3).transpose(3, 1, 2, 0), b=values)
    with pytest.raises(InputError, match=r"holds a \(3, 40, 2, 40\), b .* Set format to the name"):
        read_csi(path, 10)
    with pytest.raises(InputError, match="does not name the axes"):
        read_csi(path, 10, "a:time,subcarrier")
    assert_array_equal(read_csi(path, 10, "a: RX, Subcarriers, TX, Time").values, values)


def test_mmfi_frames_are_concatenated_in_order(save_arrays, small_memory_limits):
    values = np.abs(make_random_csi(120, 114, 3))
    frames = values.reshape(12, 10, 114, 3).transpose(0, 3, 2, 1)
    assert_array_equal(read_csi(save_arrays("c.npy", csi=frames), 100).values, values)


@pytest.mark.parametrize("antenna_count", [2, 4])
def test_rows_that_cycle_through_antennas_require_format(save_arrays, antenna_count):
    values = make_random_csi(90, 256, antenna_count) / 10 + 200 * np.arange(1, antenna_count + 1, dtype="f4")
    path = save_arrays("v5.mat", csi_buff=values.transpose(0, 2, 1).reshape(-1, 256))
    with pytest.raises(InputError, match=f"interleave={antenna_count},"):
        read_csi(path, 10)
    assert_array_equal(read_csi(path, 10, f"interleave={antenna_count}").values, values)
    assert read_csi(path, 10, "interleave=1").values.shape == (90 * antenna_count, 256, 1)
