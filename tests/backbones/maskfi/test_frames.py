import numpy as np
import pytest
import torch

from neurosym_har.backbones.maskfi import MaskFi
from neurosym_har.backbones.maskfi.frames import Frames
from neurosym_har.backbones.maskfi.presets import PRESETS
from neurosym_har.recordings import Signal
from tests.backbones.maskfi.helpers import (
    make_noise,
    make_ramp_video,
    make_recording,
    make_untrained_backbone,
    select_stream,
)


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("rate_hz", [29.97, 33.7, 100])
def test_frames_read_no_packets_outside_their_window(rate_hz, preset):
    csi = make_noise(900, 8, 1)
    windows = MaskFi.make_windows([make_recording(csi=Signal(csi, rate_hz))], 3.2, 0.7)[3]
    backbone, (start_row,) = (
        make_untrained_backbone(windows, preset=preset),
        windows.get_start_rows("csi", np.array([0])),
    )
    features = backbone.encode(windows)
    csi[:start_row] = csi[start_row + len(windows.view(0, "csi")) :] = np.nan
    assert torch.equal(backbone.encode(windows), features)


def test_video_presence_follows_clock_offset_and_gaps():
    video = Signal(make_ramp_video(50), 25, gaps_s=((1.0, 1.1),))
    windows = MaskFi.make_windows(
        [make_recording(-0.4, csi=Signal(make_noise(320, 8, 1), 100), video=video)], 3.2
    )
    backbone = make_untrained_backbone(windows, preset="paper")
    frames = Frames(windows, backbone.config, ["csi", "video"])
    ((_, records),) = frames.read_blocks(backbone.front_end)
    assert frames.presence["csi"].all()
    assert frames.presence["video"].tolist() == [False, True, True, False, True, True, False, False]
    assert records["video"][:, 0, 0, 0].tolist() == [0, 5, 15, 0, 35, 45, 0, 0]


def test_clip_shorter_than_window_is_padded(paired_windows):
    backbone = make_untrained_backbone(select_stream("csi", paired_windows))
    clip = make_recording(csi=Signal(paired_windows.recordings[0].signal("csi").values[:80], 50))
    frames = backbone.prepare_training_frames(MaskFi.make_windows([clip], 3.0))
    assert frames.presence["csi"].tolist() == [True] * 3
    assert all(np.isfinite(records["csi"]).all() for _, records in frames.read_blocks(backbone.front_end))
