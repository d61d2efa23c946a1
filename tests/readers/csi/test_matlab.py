"""MATLAB structs, cell arrays, text and corrupt files."""

import io
from itertools import product

import pytest
import scipy.io
import scipy.sparse
from numpy.testing import assert_array_equal

from neurosym_har.errors import InputError
from neurosym_har.readers.csi import read_csi
from tests.readers.capture_files import make_random_csi


def test_cell_array_of_packets_equals_its_capture(shared_data):
    directory = shared_data / "formats/intel5300"
    trace, capture = (read_csi(directory / name) for name in ("matlab_reference/example.mat", "example.dat"))
    assert (trace.rate_hz, trace.gaps_s) == (capture.rate_hz, capture.gaps_s)
    assert_array_equal(trace.values, capture.values)


@pytest.mark.filterwarnings("error")
def test_struct_field_is_read_as_csi(save_arrays):
    values = make_random_csi(70, 30, 2)
    assert_array_equal(read_csi(save_arrays("v7.mat", run={"csi": values, "who": "me"}), 10).values, values)


def test_every_corrupt_byte_of_a_v5_file_is_read_or_raises_input_error(read_capture):
    """SciPy alone ends the process with a segmentation fault on some of these files."""
    file = io.BytesIO()
    scipy.io.savemat(file, {"run": {"csi": make_random_csi(2, 2, 1), "name": "ab"}})
    data, error_count = file.getvalue(), 0
    for offset, value in product(range(128, len(data)), b"\0\x0e"):
        try:
            read_capture(
                data[:offset], bytes([value]), data[offset + 1 :], rate_hz=50, format="time,subcarrier,rx"
            )
        except InputError:
            error_count += 1
    assert 0 < error_count < 2 * (len(data) - 128)


def test_sparse_matrix_and_text_in_a_struct_are_ignored(save_arrays):
    values = make_random_csi(70, 30, 2)
    run = {"mask": scipy.sparse.eye_array(40, format="csc"), "note": "", "empty": [], "csi": values}
    assert_array_equal(read_csi(save_arrays("v7.mat", run=run), 10).values, values)
