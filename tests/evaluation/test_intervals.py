import numpy as np
import pandas as pd
import pytest

import neurosym_har as nh
from neurosym_har.evaluation.intervals import BlockBootstrap
from tests.audit.synthetic_data import (
    make_latent_recordings,
)


def test_interval_covers_true_accuracy_with_autocorrelated_errors():
    windows = nh.make_windows(make_latent_recordings({"a": (0,), "b": (0,)}, rows=300))
    bootstrap, rng = BlockBootstrap(windows), np.random.default_rng(0)
    # Runs of two window lengths, with an accuracy of 0.7.
    samples = [np.roll(np.repeat(rng.random(60) < 0.7, 10), rng.integers(10)) for _ in range(100)]
    estimates = pd.DataFrame(map(bootstrap.estimate_accuracy, samples))
    assert estimates.eval("low <= 0.7 <= high").mean() >= 0.85
    assert (abs(estimates.accuracy - 0.7) < 1.96 * np.sqrt(0.21 / 600)).mean() < 0.6
    assert (estimates.high - estimates.low).mean() < 0.3


def test_smaller_stride_does_not_narrow_the_interval():
    recordings = make_latent_recordings({"a": (0,)}, rows=301)
    dense, sparse = (nh.make_windows(recordings, stride_s=stride_s) for stride_s in (0.2, 1.0))
    lows = [
        BlockBootstrap(windows).estimate_accuracy(np.ones(len(windows), bool))["low"]
        for windows in (dense, sparse)
    ]
    assert lows[0] == pytest.approx(lows[1]) and lows[0] < 0.95


def test_twenty_files_are_resampled_as_whole_files():
    windows = nh.make_windows(make_latent_recordings([("a", (0,))] * 20, rows=200))
    bootstrap = BlockBootstrap(windows)
    assert (
        bootstrap.description == "20 recordings"
        and bootstrap.estimate_accuracy(windows.recording_indices < 10)["low"] < 0.35
    )
