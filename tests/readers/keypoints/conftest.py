"""Simulated keypoints."""

import numpy as np
import pytest

from neurosym_har.simulation import simulate


@pytest.fixture(scope="session")
def walking_keypoints():
    """12 s of a simulated walk at 30 fps: (360, 17, 2), in pixels."""
    return np.array(simulate(people=1, duration_s=12)[0].signal("keypoints").values)


@pytest.fixture
def clip(walking_keypoints):
    return walking_keypoints[:20].round(2)
