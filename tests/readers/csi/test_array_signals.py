"""Conversion of CSI arrays to signals, in memory and through the cache."""

import shutil
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from neurosym_har.errors import InputError, Notice
from neurosym_har.readers.csi import read_csi
from tests.readers.capture_files import make_random_csi
from tests.readers.csi.helpers import WRITERS

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def cache_directory(tmp_path, monkeypatch, small_memory_limits):
    monkeypatch.setenv("NEUROSYM_HAR_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.mark.parametrize("name", WRITERS)
def test_large_array_is_disk_backed_and_supports_indexing(save_arrays, small_memory_limits, name):
    values = make_random_csi(900, 64, 4)
    path = save_arrays(name, csi=values)
    read_csi(path, 100)
    tracemalloc.start()
    actual = read_csi(path, 100).values
    held_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held_bytes < values.nbytes / 10
    for index in np.s_[:], np.s_[5:50, ::2, 1], 7, [9, 2], np.s_[..., 0], np.s_[900:], np.s_[[1, 2], [3, 4]]:
        assert_array_equal(actual[index], values[index])
    assert_array_equal(read_csi(save_arrays(name, csi=-values), 100).values[:3], -values[:3])


def test_corrupt_cache_entry_is_recomputed(save_arrays, cache_directory):
    path = save_arrays("v7.mat", csi=(values := make_random_csi(200, 64, 2)))
    read_csi(path, 100)
    (converted,) = cache_directory.rglob("*.array")
    original_bytes = converted.read_bytes()
    converted.write_bytes(original_bytes[:5000] + bytes(8) + original_bytes[5008:])
    assert_array_equal(read_csi(path, 100).values[:], values)


def test_cache_is_keyed_by_content_and_signal_survives_its_deletion(save_arrays, cache_directory):
    path = save_arrays("v7.mat", csi=(values := make_random_csi(200, 64, 2)))
    read_csi(path, 100)
    path.chmod(0o400)
    signal = read_csi(path.rename(path.with_name("moved.mat")), 100)
    assert len(list(cache_directory.rglob("*.array"))) == 1
    shutil.rmtree(cache_directory, ignore_errors=True)
    assert_array_equal(signal.values[:], values)


def test_cache_is_pruned_and_may_be_unwritable(save_arrays, cache_directory, monkeypatch):
    monkeypatch.setattr("neurosym_har.support.cache.MAX_CACHE_BYTES", 500_000)
    for seed in range(4):
        read_csi(save_arrays("f.npy", csi=make_random_csi(200, 64, 2, seed)), 100)
    cache_files = list(cache_directory.rglob("*.array"))
    assert len(cache_files) == 2
    monkeypatch.setenv("NEUROSYM_HAR_CACHE", str(cache_files[0]))
    with pytest.warns(Notice, match="computed again"):
        assert_array_equal(
            read_csi(save_arrays("f.npy", csi=make_random_csi(200, 64, 2)), 100).values,
            make_random_csi(200, 64, 2),
        )


@pytest.mark.parametrize("name", ["z.npz", "v5.mat", "v73.mat"])
def test_rate_hz_and_time_s_variables_set_the_timing(save_arrays, name):
    values = make_random_csi(70, 30, 2)
    with pytest.raises(InputError, match="rate_hz"):
        read_csi(save_arrays(name, csi=values))
    assert read_csi(save_arrays(name, csi=values, rate_hz=40.0)).rate_hz == 40
    signal = read_csi(save_arrays(name, csi=values, time_s=5 + np.r_[0:40, 80:110] / 20))
    assert (signal.rate_hz, signal.gaps_s) == (20, ((2, 4),))
    assert_array_equal(signal.values[80:], values[40:])


def test_nan_marks_unused_subcarrier_or_lost_packet(save_arrays):
    values = make_random_csi(100, 30, 2)
    with_missing = values.copy()
    with_missing[:, 4], with_missing[9, 7], with_missing[40:70] = np.nan, np.inf, np.nan
    with pytest.warns(Notice, match="dropped 31 of 100"):
        signal = read_csi(save_arrays(csi=with_missing), 10)
    values[9], values[40:70] = values[8], values[39]
    values[:, 4] = 0
    assert signal.gaps_s == ((4, 7),)
    assert_array_equal(signal.values, values)


def test_increasing_column_raises_input_error(save_arrays):
    table = np.column_stack([np.arange(200) / 50, np.random.default_rng(0).uniform(1, 2, (200, 30))])
    with pytest.raises(InputError, match="column 1 increases with every packet"):
        read_csi(save_arrays("c.npy", csi=table), rate_hz=50)


def test_real_and_imaginary_last_axis_requires_format(save_arrays):
    values = make_random_csi(70, 30, 1) / 7
    path = save_arrays("c.npy", csi=values.view(np.float32))
    with pytest.raises(InputError, match="real,imaginary"):
        read_csi(path, 10)
    assert_array_equal(read_csi(path, 10, "real,imaginary").values, values)


@pytest.mark.parametrize("name", ["c.npy", "v5.mat"])
def test_signed_integers_require_format(save_arrays, name):
    values = make_random_csi(70, 64, 1)
    path = save_arrays(name, csi=values.view(np.float32))
    with pytest.raises(InputError, match="real,imaginary"):
        read_csi(path, 10)
    assert_array_equal(read_csi(path, 10, "real,imaginary").values, values)
