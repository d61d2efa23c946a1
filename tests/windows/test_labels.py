import pytest

import neurosym_har as nh
from neurosym_har.windows.labels import add_boundary_windows
from tests.windows.sources import make_source


@pytest.fixture
def windows():
    """Five windows in each of three adjacent spans with the labels a, b and c."""
    sources = {"csi": make_source(240, rate_hz=20.0)}
    spans = [nh.Recording(sources, label, 4 * index, 4 * index + 4) for index, label in enumerate("abc")]
    return nh.make_windows(spans, 2, 0.5)


def test_boundary_windows_get_the_label_at_their_midpoint(windows):
    added = add_boundary_windows(windows[windows.labels != "c"])[10:]
    assert (added.start_s.tolist(), added.labels.tolist()) == ([2.5, 3, 3.5], ["a", "b", "b"])


def test_boundary_windows_never_overlap_a_held_out_span(windows):
    assert len(add_boundary_windows(windows[windows.labels != "b"])) == 10
