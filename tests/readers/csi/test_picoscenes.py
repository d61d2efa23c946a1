"""The PicoScenes parser."""

import csiread
import pytest
from numpy.testing import assert_array_equal

from tests.readers import capture_files as files
from tests.readers.capture_files import make_random_csi, make_timestamps_us
from tests.readers.csi.helpers import decode_all_packets


@pytest.mark.filterwarnings("error")
def test_intel_antenna_permutation_is_undone(read_capture):
    values, orders = make_random_csi(12, 30, 2), [(0, 2), (2, 0)] * 6
    records = map(
        files.encode_picoscenes_packet,
        values,
        make_timestamps_us(12).tolist(),
        [0x5300] * 12,
        orders,
        strict=True,
    )
    assert_array_equal(read_capture(*records).values, values)


def test_values_equal_csiread(shared_data):
    path = shared_data / "formats/picoscenes/rx_by_qca9300.csi"
    (reader := csiread.Picoscenes(str(path), {"CSI": (56, 3, 1)}, False)).read()
    assert_array_equal(decode_all_packets(path, "picoscenes"), reader.raw["CSI"]["CSI"][..., 0])
