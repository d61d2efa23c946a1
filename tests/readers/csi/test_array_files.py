"""Selection and loading of the CSI variable in .npy, .npz and MATLAB files."""

import errno
import io
from contextlib import suppress
from unittest.mock import Mock

import numpy as np
import pytest
import scipy.io
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from neurosym_har.errors import InputError
from neurosym_har.readers.csi import read_csi
from tests.readers.capture_files import make_random_csi
from tests.readers.csi.helpers import WRITERS

fractions = st.floats(0, 1, exclude_max=True)


def apply_edit(data, position, removed_count, added):
    offset = int(position * len(data))
    return data[:offset] + added + data[offset + removed_count :]


@pytest.mark.parametrize("file_type", ["npy", "npz", "mat", "compressed mat", "struct mat"])
@given(
    position=fractions,
    edit=st.none() | st.tuples(st.floats(0, 0.2), st.just(2), st.binary(min_size=2, max_size=2)),
)
def test_corrupt_array_file_is_read_or_raises_input_error(read_capture, file_type, position, edit):
    values, file = make_random_csi(9, 8, 2), io.BytesIO()
    if file_type.endswith("mat"):
        content = {"run": {"csi": values, "who": "me"}} if file_type == "struct mat" else {"csi": values}
        scipy.io.savemat(file, content, do_compression=file_type == "compressed mat")
    else:
        np.save(file, values) if file_type == "npy" else np.savez(file, csi=values)
    data = file.getvalue()
    if edit is None:
        with pytest.raises(InputError):
            read_capture(data[: int(position * len(data))], rate_hz=50)
    else:
        with suppress(InputError):
            assert read_capture(apply_edit(data, *edit), rate_hz=50).values.ndim == 3


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", WRITERS)
def test_complex_and_real_arrays_round_trip(save_arrays, name):
    values = make_random_csi(70, 30, 3)
    actual = read_csi(save_arrays(name, csi=values.astype("c16"), rssi=np.ones((70, 3))), 25)
    assert (actual.rate_hz, actual.values.dtype) == (25, np.complex64)
    assert_array_equal(actual.values, values)
    amplitude = read_csi(save_arrays(name, csi=np.abs(values.real[..., 0]).astype("i2")), 25).values
    assert amplitude.dtype == np.float32
    assert_array_equal(amplitude, np.abs(values.real[..., :1]))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["c.npy", "z.npz", "v7.mat"])
@pytest.mark.parametrize("error", [MemoryError(), OSError(errno.ENOMEM, "Cannot allocate memory")])
def test_out_of_memory_raises_memory_error(save_arrays, monkeypatch, name, error):
    path = save_arrays(name, csi=make_random_csi(70, 30, 2))
    for target in "numpy.lib.format.open_memmap", "numpy.lib.format.read_array", "numpy.memmap":
        monkeypatch.setattr(target, Mock(side_effect=error))
    with pytest.raises(MemoryError):
        read_csi(path, 10)


@pytest.mark.filterwarnings("error")
def test_object_array_is_not_unpickled(save_arrays):
    with pytest.raises(InputError, match=r"not a numeric \.npy file"):
        read_csi(save_arrays("c.npy", csi=np.array([{"csi": 1}])), 10)


@pytest.mark.filterwarnings("error")
def test_metadata_variable_is_never_selected_as_csi(save_arrays):
    values = make_random_csi(40, 30, 3)
    path = save_arrays("v5.mat", trial={"csi": values}, rssi=np.ones((40, 3)))
    for format in None, "trial.csi":
        assert_array_equal(read_csi(path, 10, format).values, values)
    trace = np.array([{"csi": np.ones((1 + n % 2, 3, 30)), "perm": np.ones((1, 3))} for n in range(9)])
    with pytest.raises(InputError, match="changes its shape from packet to packet"):
        read_csi(save_arrays("v5.mat", trace=trace), 10)
    with pytest.raises(InputError, match="needs one array"):
        read_csi(save_arrays("v5.mat", rssi=np.ones((40, 3)), phase=np.ones((40, 30))), 10)
    for variables in {"rssi": np.ones((40, 3))}, {"csi": "lost", "other": np.ones((40, 30))}:
        with pytest.raises(InputError):
            read_csi(save_arrays("v5.mat", **variables), 10)


@pytest.mark.filterwarnings("error")
def test_csiamp_is_converted_from_decibels(save_arrays):
    decibels = np.full((3, 114, 10), 20.0)
    decibels[0, 0, 0] = -np.inf
    amplitude = read_csi(save_arrays("v5.mat", CSIamp=decibels, CSIphase=decibels), 100).values
    assert_allclose(amplitude[:2, 0, 0], [0, 10])


@pytest.mark.filterwarnings("error")
def test_ntu_fi_first_axis_is_split_into_antennas(save_arrays, small_memory_limits):
    values = np.abs(make_random_csi(120, 114, 3))
    decibels = 20 * np.log10(values + 1).T.reshape(342, 120)
    assert_allclose(read_csi(save_arrays("v5.mat", CSIamp=decibels), 100).values, values + 1, rtol=1e-4)
