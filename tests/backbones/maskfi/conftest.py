import pytest

from neurosym_har.backbones.maskfi import MaskFi
from neurosym_har.simulation import Radio, simulate


@pytest.fixture(scope="session")
def paired_windows():
    """Windows of simulated CSI and keypoints."""
    return MaskFi.make_windows(simulate(1, 12, ("run", "wave", "squat"), radio=Radio(50, 16, 2)), 3.0, 0.5)
