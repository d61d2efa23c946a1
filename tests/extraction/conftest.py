import numpy as np
import pytest

from neurosym_har.extraction import extract
from neurosym_har.simulation import simulate
from tests.extraction.builders import make_keypoint_windows


@pytest.fixture(scope="session")
def people():
    """Recordings of two simulated people, 12 s for each of the paper's activities."""
    return simulate(people=2, duration_s=12)


@pytest.fixture(scope="session")
def walker(people):
    """The keypoints of a walking person in pixels, shape (360, 17, 2)."""
    return np.array(people[0].signal("keypoints").values)


@pytest.fixture(scope="session")
def learned_result(people):
    """A tree learned from one person and tested on the other."""
    return extract(make_keypoint_windows(people), learn_tree=True, split="subject")
