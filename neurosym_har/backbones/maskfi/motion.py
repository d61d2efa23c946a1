"""The front end of the `small` preset: each stream becomes motion curves, and each curve group one patch."""

from collections.abc import Mapping
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from neurosym_har.backbones.maskfi.presets import Preset
from neurosym_har.backbones.motion.curves import CURVE_LENGTH, resample_last_axis
from neurosym_har.backbones.motion.filters import DILATIONS, FilterBank
from neurosym_har.backbones.motion.preprocessing import MIN_PACKET_COUNT, read_curves
from neurosym_har.errors import InputError
from neurosym_har.windows.cutting import Windows, duration_to_rows

# The COCO-17 joints of each arm and leg: the root joint, then the two distal joints.
_LIMB_JOINTS = [(5, 7, 9), (6, 8, 10), (11, 13, 15), (12, 14, 16)]
_SHOULDER_JOINTS, _HIP_JOINTS = [5, 6], [11, 12]
_IMAGE_BAND_COUNT = 8
_CAMERA_CURVE_COUNTS = {"keypoints": [6] * (len(_LIMB_JOINTS) + 1), "video": [_IMAGE_BAND_COUNT] * 4}


class MotionFrontEnd(nn.Module):
    """Computes patches that are the responses of fixed filters to one curve group of a frame.

    The responses are pooled over time, so they are invariant to time shifts within the frame.

    Attributes:
        shapes: Each stream's (patch, response).
        dtype: The structured dtype of a frame record, with one field per stream.
        is_scaled: (stream,), whether the filter bank has been standardised on training data.
    """

    def __init__(self, config: Mapping[str, Any], preset: Preset) -> None:
        super().__init__()
        assert preset.filters
        self._frame_fraction = preset.frame_hops / preset.hops
        self._csi_config = config["reading"]
        self.banks = cast(dict[str, FilterBank], nn.ModuleDict())
        self.shapes = {}
        for stream in config["streams"]:
            curve_counts = _CAMERA_CURVE_COUNTS.get(stream) or self._csi_config["curve_counts"]
            self.banks[stream] = bank = FilterBank(curve_counts, preset.filters, with_mean=True)
            self.shapes[stream] = len(curve_counts), bank.response_count // len(curve_counts)
        self.is_scaled = nn.Buffer(torch.zeros(len(self.shapes), dtype=torch.bool))
        self.dtype = np.dtype([(stream, "f4", shape) for stream, shape in self.shapes.items()])

    def select_camera_rows(self, stream: str, row_count: int) -> np.ndarray:
        """Return up to `CURVE_LENGTH` evenly spaced row offsets within a frame."""
        return np.linspace(0, row_count - 1, min(row_count, CURVE_LENGTH)).round().astype(np.int64)

    def read_csi(self, frames: Windows) -> np.ndarray:
        """Return the motion curves (frame, curve, time)."""
        source = frames.sources[0]
        if (packet_count := duration_to_rows(frames.length_s, source.signal.rate_hz)) < MIN_PACKET_COUNT:
            min_window_s = (MIN_PACKET_COUNT + 1) / self._frame_fraction / source.signal.rate_hz
            raise InputError(
                f"{source.path}: each frame of a window has {packet_count} packets, and the minimum is "
                f"{MIN_PACKET_COUNT}. Use --window {min_window_s:.2g} or longer."
            )
        return torch.cat(list(read_curves(frames, self._csi_config))).numpy()

    def read_camera(self, stream: str, values: np.ndarray) -> np.ndarray:
        """Convert poses or images (frame, time, ...) to curves (frame, curve, time)."""
        compute_curves = compute_video_curves if stream == "video" else compute_keypoint_curves
        return resample_last_axis(compute_curves(torch.from_numpy(values).float()).mT, CURVE_LENGTH).numpy()

    def fit_scaling(self, stream: str, curves: np.ndarray) -> None:
        self.banks[stream].fit_scaling(torch.from_numpy(curves))
        self.is_scaled[list(self.shapes).index(stream)] = True

    def forward(self, stream: str, curves: np.ndarray) -> np.ndarray:
        """Map curves to patches (frame, patch, response) of about unit variance."""
        bank = self.banks[stream]
        responses = bank(bank.standardise_curves(torch.from_numpy(curves))) * bank.response_count**0.5
        patches = responses.unflatten(1, (len(DILATIONS), len(bank.curve_counts), -1)).transpose(1, 2)
        # A response that was constant in training has a tiny scale, and would dominate without clipping.
        return patches.flatten(2).clamp(-8, 8).cpu().numpy()


def compute_keypoint_curves(poses: Tensor) -> Tensor:
    """Map poses (frame, time, 17, 2) to the positions and speeds (frame, time, curve) of limbs and trunk.

    Positions are relative to the root joint and divided by the longest visible segment, for invariance to
    translation and scale. A missing joint is treated as stationary.
    """
    shoulders, hips = poses[:, :, _SHOULDER_JOINTS].nanmean(2), poses[:, :, _HIP_JOINTS].nanmean(2)
    segments = [poses[:, :, distal] - poses[:, :, [root]] for root, *distal in _LIMB_JOINTS]
    segments.append(torch.stack([shoulders - hips, hips - hips.nanmean(1, keepdim=True)], 2))
    positions = torch.stack(segments, 2)
    positions = positions.where(positions.isfinite(), positions.nanmean(1, keepdim=True))
    lengths = positions.norm(dim=4).nanmean(1).flatten(1).nan_to_num(0)
    positions = (positions / lengths.amax(1).clamp(min=1e-9).view(-1, 1, 1, 1, 1)).nan_to_num(0)
    speeds = _compute_time_difference(positions).norm(dim=4)
    return torch.cat([positions.flatten(3), speeds.sqrt()], 3).flatten(2)


def compute_video_curves(images: Tensor) -> Tensor:
    """Map images (frame, time, height, width, 3) to curves (frame, time, curve), invariant to lighting.

    The four groups are the standardised intensity and its absolute change, in horizontal and vertical bands.
    """
    grey = images.mean(4)
    grey = (grey - grey.mean((1, 2, 3), keepdim=True)) / (grey.std((1, 2, 3), keepdim=True) + 1e-3)
    change = _compute_time_difference(grey).abs()
    profiles = [values.mean(axis) for axis in (3, 2) for values in (grey, change)]
    return torch.cat([resample_last_axis(profile, _IMAGE_BAND_COUNT) for profile in profiles], 2)


def _compute_time_difference(values: Tensor) -> Tensor:
    """Return the backward difference along axis 1, with reflection padding for the first step."""
    return values.diff(dim=1, prepend=values[:, 1:2] if values.shape[1] > 1 else values)
