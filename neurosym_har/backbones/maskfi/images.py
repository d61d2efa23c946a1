"""The front end of the `paper` preset: CSI amplitude, video and skeletons as fixed-size images."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch.nn.functional import adaptive_avg_pool1d

from neurosym_har.backbones.base import check_csi_shape
from neurosym_har.backbones.maskfi.presets import Preset
from neurosym_har.windows.cutting import Windows

# Bones as pairs of COCO-17 joints. The trunk and the head belong to both sides.
_TRUNK_BONES = [(5, 6), (11, 12), (0, 5), (0, 6)]
_LEFT_BONES = [*_TRUNK_BONES, (5, 7), (7, 9), (5, 11), (11, 13), (13, 15)]
_RIGHT_BONES = [*_TRUNK_BONES, (6, 8), (8, 10), (6, 12), (12, 14), (14, 16)]
# Grey levels that are typical of a lit room. Gamma changes would not affect pure black and white.
_BACKGROUND_LEVEL, _LINE_LEVEL = 40, 200
_MIN_CANVAS_PX = 128


class ImageFrontEnd:
    """Computes one image per stream and frame, whose patches are rectangles.

    Attributes:
        shapes: Each stream's (channel, height, width).
        dtype: The structured dtype of a frame record, with one field per stream.
    """

    def __init__(self, config: Mapping[str, Any], preset: Preset) -> None:
        self.config, self.preset = config, preset
        csi_shape = 1, len(config["antennas"]) * preset.subcarriers, preset.packets
        camera_shape = 3, preset.image_px, preset.image_px
        self.shapes = {stream: csi_shape if stream == "csi" else camera_shape for stream in config["streams"]}
        self.dtype = np.dtype(
            [(stream, "f4" if stream == "csi" else "u1", shape) for stream, shape in self.shapes.items()]
        )

    def select_camera_rows(self, stream: str, row_count: int) -> np.ndarray:
        """Return the row offsets to read within a frame: the middle row, and for keypoints also the first."""
        return np.array([row_count // 2] if stream == "video" else [row_count // 2, 0])

    def read_csi(self, frames: Windows) -> np.ndarray:
        """Return the CSI images (frame, 1, antenna * subcarrier, packet)."""
        check_csi_shape(frames.recordings[0].get_source("csi"), self.config["csi_shape"])
        # Packets are subsampled, since averaging would remove the high frequencies of a fast movement.
        midpoints = 2 * np.arange(self.preset.packets) + 1
        views = (frames.view(index, "csi") for index in range(len(frames)))
        csi = np.stack([view[midpoints * len(view) // (2 * len(midpoints))] for view in views])
        return compute_csi_images(csi[..., self.config["antennas"]], self.preset)

    def read_camera(self, stream: str, values: np.ndarray) -> np.ndarray:
        """Convert poses or resized images (frame, time, ...) to images (frame, 3, height, width)."""
        if stream == "video":
            return values[:, 0].transpose(0, 3, 1, 2)
        return draw_skeletons(values[:, 0], values[:, 1], self.preset.image_px).transpose(0, 3, 1, 2)

    def __call__(self, stream: str, images: np.ndarray) -> np.ndarray:
        """Return the images unchanged, since this front end has no filters."""
        return images


def compute_csi_images(csi: np.ndarray, preset: Preset) -> np.ndarray:
    """Compute gain-normalised log amplitude, with the antennas stacked along the subcarrier axis.

    Args:
        csi: (frame, packet, subcarrier, antenna), complex or linear amplitude.
        preset: Its `subcarriers` and `motion_scale` are used.

    Returns:
        (frame, 1, antenna * preset.subcarriers, packet), float32.
    """
    frame_count, packet_count, subcarrier_count, _ = csi.shape
    amplitude = torch.from_numpy(np.abs(csi)).float().transpose(2, 3)
    amplitude = amplitude.reshape(frame_count * packet_count, -1, subcarrier_count)
    amplitude = adaptive_avg_pool1d(amplitude, preset.subcarriers).reshape(frame_count, packet_count, -1)
    # The offset keeps the logarithm of null subcarriers finite.
    log_amplitude = (amplitude / amplitude.mean(2, keepdim=True).clamp(min=1e-30) + 0.05).log()
    if preset.motion_scale:
        # Motion changes the channel by a few percent, too little for a small model unless it is amplified.
        static = log_amplitude.mean(1, keepdim=True)
        log_amplitude = 3 * static + ((log_amplitude - static) / preset.motion_scale).asinh() / 2
    return log_amplitude.transpose(1, 2)[:, None].numpy()


def resize_video_frames(images: np.ndarray, size_px: int) -> np.ndarray:
    """Resize images (image, height, width, 3) to (image, size_px, size_px, 3) without cropping."""
    return np.stack([_resize_image(Image.fromarray(image), size_px) for image in images])


def draw_skeletons(poses: np.ndarray, previous_poses: np.ndarray, size_px: int) -> np.ndarray:
    """Draw skeletons scaled to fill the image: the left side red, the right green, the previous pose blue.

    Args:
        poses, previous_poses: (frame, 17, 2), COCO-17 keypoints in any unit. Bones with NaN are omitted.
        size_px: The side length of the images.

    Returns:
        (frame, size_px, size_px, 3), uint8.
    """
    canvas_px = max(size_px, _MIN_CANVAS_PX)
    joints = np.concatenate([poses, previous_poses], axis=1)
    low, high = np.fmin.reduce(joints, axis=1, keepdims=True), np.fmax.reduce(joints, axis=1, keepdims=True)
    extent = np.maximum((high - low).max(axis=2, keepdims=True), 1e-9)
    joints_px = ((joints - (low + high) / 2) / extent * 0.9 + 0.5) * canvas_px
    images = np.empty((len(poses), size_px, size_px, 3), dtype=np.uint8)
    previous_bones = np.array(_LEFT_BONES + _RIGHT_BONES[len(_TRUNK_BONES) :]) + poses.shape[1]
    for channel, bones in enumerate([_LEFT_BONES, _RIGHT_BONES, previous_bones]):
        for image, lines in zip(images, joints_px[:, bones].reshape(len(poses), -1, 4), strict=True):
            canvas = Image.new("L", (canvas_px, canvas_px), _BACKGROUND_LEVEL)
            drawing = ImageDraw.Draw(canvas)
            for line in lines[np.isfinite(lines).all(axis=1)].tolist():
                drawing.line(line, _LINE_LEVEL, canvas_px // 20)
            image[..., channel] = _resize_image(canvas, size_px)
    return images


def _resize_image(image: Image.Image, size_px: int) -> np.ndarray:
    return np.asarray(image.resize((size_px, size_px), Image.Resampling.BOX))
