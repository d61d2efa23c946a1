"""Timestamps and rates that array files and tables store."""

import numpy as np
import pandas as pd
import pytest

from neurosym_har.errors import Notice
from neurosym_har.readers.csi import read_csi
from tests.readers.capture_files import make_random_csi

pytestmark = pytest.mark.filterwarnings("error")
VALUES = make_random_csi(70, 30, 1)
TIMES_S = np.r_[0:40, 80:110] / 20


@pytest.mark.parametrize("name", ["z.npz", "v5.mat"])
@pytest.mark.parametrize(
    "clock",
    [
        {"device_ticks_us": (5e9 + TIMES_S * 1e6).round().astype("u8"), "duration_ms": 5500.0},
        {"wifi_rx_ts_us": ((TIMES_S * 1e6).round() - 1e6).astype(int).astype("u4")},
        {"timestamps": 1.7e9 + TIMES_S},
    ],
)
def test_timestamp_variable_sets_rate_and_gaps(save_arrays, name, clock):
    signal = read_csi(save_arrays(name, csi=VALUES, **clock))
    assert (signal.rate_hz, signal.gaps_s) == (20, ((2, 4),))


@pytest.mark.parametrize("scalar", [{"duration_ms": 3500}, {"duration_s": 3.5}, {"Fs": 20}])
def test_duration_or_sampling_rate_sets_rate(save_arrays, scalar):
    assert read_csi(save_arrays(csi=VALUES, **scalar)).rate_hz == 20


def test_unrecognized_clock_is_reported(save_arrays, save_csv):
    table = pd.DataFrame(abs(VALUES[..., 0])).add_prefix("sc_").assign(zeit=TIMES_S)
    for path in save_arrays(csi=VALUES, zeit=TIMES_S), save_csv(table.to_csv()):
        with pytest.warns(Notice, match="ignores zeit, which may be timestamps"):
            read_csi(path, 20)
