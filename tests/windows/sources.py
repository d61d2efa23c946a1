import numpy as np

from neurosym_har.recordings import Signal, Source


def make_source(row_count, start=0, rate_hz=10.0, gaps_s=()):
    """Create CSI in which each packet's value is its packet number."""
    return Source.of(
        Signal(np.arange(start, start + row_count, dtype=np.float32)[:, None, None], rate_hz, gaps_s)
    )
