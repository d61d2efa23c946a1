from dataclasses import replace

import numpy as np
import torch

from neurosym_har.backbones.maskfi import MaskFi
from neurosym_har.recordings import Recording, Source
from neurosym_har.support.settings import Settings


def select_stream(stream, windows):
    recordings = tuple(replace(item, sources={stream: item.sources[stream]}) for item in windows.recordings)
    return replace(windows, recordings=recordings)


def make_recording(offset_s=0.0, **signals):
    return Recording({stream: Source.of(signal) for stream, signal in signals.items()}, offset_s=offset_s)


def make_noise(*shape):
    return np.random.default_rng(0).uniform(1, 2, shape).astype(np.float32)


def make_ramp_video(frame_count):
    """Return video in which the grey level of each frame equals its index."""
    return np.broadcast_to(
        np.arange(frame_count, dtype=np.uint8)[:, None, None, None], (frame_count, 6, 8, 3)
    )


def make_untrained_backbone(windows, **settings):
    torch.manual_seed(0)
    return MaskFi(MaskFi.configure(windows, Settings(**settings))).eval()
