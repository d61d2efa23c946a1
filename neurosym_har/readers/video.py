"""Video files and image directories. Frames are decoded on access and never cached."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageOps

from neurosym_har.errors import InputError
from neurosym_har.readers.arrays import translate_read_errors
from neurosym_har.readers.formats import IMAGE_SUFFIXES
from neurosym_har.recordings import Signal
from neurosym_har.support.files import StrPath, check_input_file
from neurosym_har.support.lazy import LazyArray
from neurosym_har.support.names import make_natural_sort_key

if TYPE_CHECKING:
    from av import VideoFrame
    from av.container import InputContainer

MAX_PIXEL_COUNT = 8192 * 4320
MAX_VIDEO_FRAME_COUNT = 20_000_000
# A longer interval without a frame is a gap in the signal, which no window overlaps.
MIN_GAP_S = 0.5
# A 16-bit image is depth in millimetres, which is mapped linearly from black at 0 to white at this value.
MAX_DEPTH_MM = 8192
# Excludes playlist formats, through which FFmpeg would open other files and URLs.
_CONTAINER_OPTIONS = {"format_whitelist": "mov,matroska,avi", "protocol_whitelist": "file"}


def read_video(path: StrPath, fps: float | None = None) -> Signal:
    """Open a video as upright RGB frames at a constant rate: (time, height, width, 3), uint8.

    Args:
        path: An MP4, MOV, AVI, Matroska or WebM file, or a directory of PNG, JPEG or BMP files.
        fps: The frame rate of a directory. A video file has its own timestamps.
    """
    path = Path(path)
    return _read_image_directory(path, fps) if path.is_dir() else _read_video_file(check_input_file(path))


def _resample_frames(
    path: Path,
    frame_ids: np.ndarray,
    times_s: np.ndarray,
    rate_hz: float,
    decode: Callable[[list[int]], Iterator[np.ndarray]],
) -> Signal:
    """Resample to `rate_hz` by nearest timestamp, so that dropped frames do not shift later ones."""
    row_count = round(times_s[-1] * rate_hz) + 1
    if row_count > MAX_VIDEO_FRAME_COUNT:
        raise InputError(
            f"{path}: the timestamps span {row_count:,} frames; the limit is {MAX_VIDEO_FRAME_COUNT:,}. "
            "Split or repair the video."
        )
    nearest_indices = np.searchsorted((times_s[1:] + times_s[:-1]) / 2, np.arange(row_count) / rate_hz)
    gap_indices = np.flatnonzero(np.diff(times_s) > MIN_GAP_S + 1.5 / rate_hz)
    gaps_s = tuple((float(times_s[index] + 1 / rate_hz), float(times_s[index + 1])) for index in gap_indices)
    (shape,) = (image.shape for image in decode(frame_ids[:1].tolist()))

    def read_rows(rows: np.ndarray) -> np.ndarray:
        row_ids = frame_ids[nearest_indices[rows]]
        unique_ids = np.unique(row_ids)
        images = np.empty((len(rows), *shape), dtype=np.uint8)
        for frame_id, image in zip(unique_ids, decode(unique_ids.tolist()), strict=True):
            if image.shape != shape:
                raise InputError(
                    f"{path}: has frames of {shape[1]} x {shape[0]} and of {image.shape[1]} x "
                    f"{image.shape[0]} pixels. Scale them to one size."
                )
            images[row_ids == frame_id] = image
        return images

    return Signal(LazyArray((row_count, *shape), np.uint8, read_rows), rate_hz, gaps_s)


def _read_image_directory(directory: Path, fps: float | None) -> Signal:
    files = [file for file in directory.glob("[!.]*") if file.suffix.lower() in IMAGE_SUFFIXES]
    files = [file for file in files if file.stat().st_size]
    files.sort(key=lambda file: make_natural_sort_key(file.name))
    if not files:
        raise InputError(f"{directory}: contains no {', '.join(IMAGE_SUFFIXES)} frames. Check the path.")
    if fps is None:
        raise InputError(f"{directory}: images have no frame rate. Set it in a manifest column fps.")
    # If the file names are numbered consecutively, a missing number is a dropped frame.
    frame_numbers = np.array([int(["0", *re.findall(r"\d+", file.stem)][-1][-18:]) for file in files])
    steps, indices, paths = np.diff(frame_numbers), np.arange(len(files)), np.array(files, dtype=object)
    is_consecutive = len(steps) and steps.min() == 1 == np.median(steps)
    times_s = (frame_numbers - frame_numbers[0] if is_consecutive else indices) / fps
    return _resample_frames(directory, indices, times_s, fps, lambda ids: map(_read_image, paths[ids]))


def _read_image(path: Path) -> np.ndarray:
    with (
        translate_read_errors(path, "cannot be read as an image. Replace or remove it."),
        Image.open(path, formats=["PNG", "JPEG", "BMP"]) as image,
    ):
        if image.width * image.height > MAX_PIXEL_COUNT:
            raise InputError(
                f"{path}: has {image.width} x {image.height} pixels; the limit is {MAX_PIXEL_COUNT:,}. "
                "Scale it down."
            )
        upright = ImageOps.exif_transpose(image)
        if upright.mode.startswith("I"):
            grey_levels = np.asarray(upright) // (MAX_DEPTH_MM // 256)
            upright = Image.fromarray(grey_levels.clip(0, 255).astype(np.uint8))
        return np.asarray(upright.convert("RGB"))


@contextmanager
def _open_container(path: Path) -> Iterator[InputContainer]:
    try:
        import av
    except ImportError as error:
        raise InputError(f"{path}: reading video needs PyAV. Run: pip install av") from error
    try:
        # FFmpeg cannot interpret an absolute path as a URL.
        with av.open(str(path.absolute()), container_options=_CONTAINER_OPTIONS) as container:
            if not container.streams.video or container.streams.video[0].codec_context is None:
                raise InputError(f"{path}: has no decodable video stream. Check the path.")
            # By default the decoder conceals errors instead of raising them.
            decoder = container.streams.video[0].codec_context
            decoder.options = {"err_detect": "crccheck+explode", "max_pixels": MAX_PIXEL_COUNT}
            yield container
    except av.FFmpegError as error:
        raise _make_decode_error(path, error.strerror) from error


def _make_decode_error(path: Path, cause: object) -> InputError:
    return InputError(
        f"{path}: damaged, or not an MP4, MOV, AVI, Matroska or WebM video ({cause}). Export it again."
    )


def _read_video_file(path: Path) -> Signal:
    with _open_container(path) as container:
        stream = container.streams.video[0]
        # AVI has no presentation timestamps, so a stream with B-frames must be decoded from the start.
        is_sequential = container.format.name == "avi" and stream.codec_context.has_b_frames
        packets = [
            (packet.dts if is_sequential else packet.pts, packet.is_keyframe)
            for packet in container.demux(stream)
            if packet.size and not (packet.is_corrupt or packet.is_discard)
        ]
        time_base_s, nominal_rate_hz = stream.time_base, float(stream.guessed_rate or 0)
    timestamps = [timestamp for timestamp, _ in packets if timestamp is not None]
    keyframes = np.sort([timestamp for timestamp, is_key in packets if is_key and timestamp is not None])
    frame_ids = np.unique([time for time in timestamps if len(keyframes) and time >= keyframes[0]])
    if len(frame_ids) < 2 or len(set(timestamps)) < len(packets) or not time_base_s:
        raise _make_decode_error(path, "expected at least two frames with distinct timestamps")
    times_s = (frame_ids - frame_ids[0]) * float(time_base_s)
    steps_s = np.diff(times_s)
    rate_hz = 1 / float(steps_s[steps_s < 1.5 * np.median(steps_s)].mean())
    # Timestamps are rounded, so the nominal rate is more exact if it is within 1% of the measured rate.
    rate_hz = nominal_rate_hz if abs(nominal_rate_hz - rate_hz) < 0.01 * rate_hz else rate_hz
    decode = partial(_decode_with_seek, path, keyframes)
    if is_sequential:
        decode = partial(_decode_from_start, path, frame_ids)
    return _resample_frames(path, frame_ids, times_s, rate_hz, decode)


def _decode_with_seek(path: Path, keyframes: np.ndarray, timestamps: list[int]) -> Iterator[np.ndarray]:
    with _open_container(path) as container:
        stream, last_timestamp = container.streams.video[0], None
        for timestamp in timestamps:
            keyframe = int(keyframes[np.searchsorted(keyframes, timestamp, "right") - 1])
            if last_timestamp is None or keyframe > last_timestamp:
                container.seek(keyframe, stream=stream)
                frames = ((frame.pts, frame) for frame in container.decode(stream))
            yield _decode_until(last_timestamp := timestamp, frames, path)


def _decode_from_start(path: Path, frame_ids: np.ndarray, timestamps: list[int]) -> Iterator[np.ndarray]:
    with _open_container(path) as container:
        frames = zip(frame_ids.tolist(), container.decode(video=0), strict=False)
        yield from (_decode_until(timestamp, frames, path) for timestamp in timestamps)


def _decode_until(timestamp: int, frames: Iterator[tuple[int | None, VideoFrame]], path: Path) -> np.ndarray:
    """Advance `frames` to `timestamp`, and return that frame as an upright RGB image."""
    for frame_timestamp, frame in frames:
        if frame_timestamp == timestamp and not frame.is_corrupt:
            return np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))
    raise _make_decode_error(path, "a frame cannot be decoded")
