"""In-memory clips: DataFrames and the order of the axes."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from neurosym_har.errors import InputError, Notice
from neurosym_har.windows.inputs import load_recordings

pytestmark = pytest.mark.filterwarnings("error")


def make_clips(packet_count, subcarrier_count):
    noise = np.random.default_rng(0).normal(size=(3, packet_count, subcarrier_count))
    return (noise + np.linspace(20, 60, subcarrier_count)).astype("f4")


def test_dataframes_are_read_as_their_arrays():
    clips = make_clips(100, 30)
    frames = [pd.DataFrame(clip).add_prefix("sc_") for clip in clips]
    assert_array_equal(
        [item.signal("csi").values[..., 0] for item in load_recordings(frames, rate_hz=50)], clips
    )
    with pytest.raises(InputError, match="columns rssi are not subcarriers"):
        load_recordings([frame.assign(rssi=-40) for frame in frames], rate_hz=50)


@pytest.mark.parametrize("shape", [(30, 200), (30, 200, 3), (3, 30, 200), (200, 3, 30)])
def test_channels_first_shape_raises_input_error(shape):
    with pytest.raises(InputError, match="Transpose the clips"):
        load_recordings([np.ones(shape)], rate_hz=50)


def test_channels_first_values_are_reported_if_the_shape_is_ambiguous():
    with pytest.warns(Notice, match="Transpose the clips"):
        load_recordings(make_clips(192, 52).transpose(0, 2, 1), rate_hz=50)
    assert len(load_recordings(make_clips(52, 192), rate_hz=50)) == 3
