"""Linear amplitude, decibels and complex parts are distinguished by their values."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from neurosym_har.errors import InputError, Notice
from neurosym_har.readers.csi import read_csi
from tests.readers.capture_files import make_random_csi

pytestmark = pytest.mark.filterwarnings("error")


def make_uniform(low, high, *shape):
    return np.random.default_rng(0).uniform(low, high, shape)


@pytest.mark.parametrize(("shape", "high"), [((200, 52), 119), ((200, 52), 50), ((3, 114, 10), 119)])
def test_variable_name_does_not_make_amplitude_decibels(save_arrays, shape, high):
    values = make_uniform(37, high, *shape)
    actual = read_csi(save_arrays("v5.mat", CSIamp=values), 100).values
    assert_allclose([actual.min(), actual.max()], [values.min(), values.max()], rtol=1e-6)


def test_decibels_of_integer_parts_are_converted_in_any_layout(save_arrays):
    amplitude = np.abs(make_random_csi(80, 52, 1) + 101).astype(float)
    actual = read_csi(save_arrays("c.npy", csi=20 * np.log10(amplitude)), 100).values
    assert_allclose(actual, amplitude, rtol=1e-5)


def test_negative_levels_are_converted_from_decibels(save_arrays):
    levels = make_uniform(-80, -40, 80, 52, 1)
    assert_allclose(read_csi(save_arrays(csi=levels), 100).values, 10 ** (levels / 20), rtol=1e-5)


def test_ut_har_table_is_converted_unless_format_says_amplitude(save_csv):
    decibels = make_uniform(10, 30, 40, 90)
    table = np.c_[np.arange(40) / 1000, decibels, make_uniform(-3, 3, 40, 90)]
    path = save_csv(pd.DataFrame(table).to_csv(header=False, index=False))
    with pytest.warns(Notice, match="converted from decibels"):
        assert_allclose(read_csi(path).values[..., 0], 10 ** (decibels / 20), rtol=1e-5)
    assert_allclose(read_csi(path, format="amplitude").values[..., 0], decibels, rtol=1e-6)


def test_possible_decibels_in_unknown_layout_are_reported(save_arrays):
    decibels = 20 * np.log10(np.random.default_rng(0).rayleigh(20, (80, 52)))
    with pytest.warns(Notice, match="resemble decibels"):
        read_csi(save_arrays(csi=decibels), 100)
    decibels[:, 0] = -np.inf
    with pytest.raises(InputError, match="may be in decibels"):
        read_csi(save_arrays(csi=decibels), 100)


def test_decibel_header_with_linear_values_raises_input_error(save_csv):
    with pytest.raises(InputError, match="header says dB"):
        read_csi(save_csv(pd.DataFrame(make_uniform(300, 900, 40, 30)).add_prefix("db_").to_csv()), 20)


def test_filter_undershoot_is_read_as_amplitude(save_csv, save_arrays):
    values = make_uniform(500, 900, 60, 52).round()
    values[3, 4] = values[9, 20] = -12
    for path in save_csv(pd.DataFrame(values).to_csv()), save_arrays(csi=values):
        assert_array_equal(read_csi(path, 20).values[..., 0], values)


def test_scaled_interleaved_parts_require_format(save_arrays):
    with pytest.raises(InputError, match="real,imaginary"):
        read_csi(save_arrays(csi=make_random_csi(70, 64, 1)[..., 0].view("f4") / 7), 20)


@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_unsigned_parts_require_format_and_regain_their_sign(save_arrays, save_csv, dtype):
    values = make_random_csi(70, 64, 1)
    parts = values[..., 0].view("f4").astype(int).astype(dtype)
    for path in save_arrays(csi=parts), save_csv(pd.DataFrame(parts).to_csv()):
        with pytest.raises(InputError, match="stored as unsigned"):
            read_csi(path, 20)
        assert_array_equal(read_csi(path, 20, "real,imaginary").values, values)


def test_amplitude_over_the_whole_byte_range_is_not_taken_for_parts(save_arrays):
    values = make_uniform(0, 256, 70, 64, 1).astype("u1")
    assert_array_equal(read_csi(save_arrays(csi=values), 20).values, values)
