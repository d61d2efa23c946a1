import numpy as np
import pytest

import neurosym_har as nh
from tests.training.synthetic_clips import MOVEMENTS, RATE_HZ, make_clips, make_program


def add_noise(clip, seed):
    values = clip.signal("csi").values
    noise = np.random.default_rng(seed).normal(0, 0.002, values.shape).astype(np.float32)
    return nh.Recording({"csi": nh.Source.of(nh.Signal(values + noise, RATE_HZ))}, clip.activity)


@pytest.mark.parametrize("row_order", ["appended", "interleaved", "shuffled"])
def test_noisy_copies_share_a_fold_and_keep_new_clips_answered(row_order):
    clips = make_clips(MOVEMENTS[:3], 4)
    clips += [add_noise(clip, seed) for seed, clip in enumerate(clips, 1000)]
    indices = {
        "appended": np.arange(24),
        "interleaved": np.arange(24).reshape(2, 12).T.ravel(),
        "shuffled": np.random.default_rng(0).permutation(24),
    }[row_order]
    model = nh.train(make_program(MOVEMENTS[:3]), [clips[index] for index in indices])
    buffer = model.state.replay_buffer
    assert len(set(zip(indices[buffer.clips] % 12, buffer.folds, strict=True))) == 12
    assert nh.score(model, make_clips(MOVEMENTS[:3], 2, 50)).per_clip == (1, 1, 1)
