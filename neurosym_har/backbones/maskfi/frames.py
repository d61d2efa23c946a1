"""Frames: the time segments of a window that the transformer encodes, with Wi-Fi and camera aligned."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from neurosym_har.backbones.maskfi.images import ImageFrontEnd, resize_video_frames
from neurosym_har.backbones.maskfi.motion import MotionFrontEnd
from neurosym_har.backbones.maskfi.presets import Preset
from neurosym_har.errors import InputError
from neurosym_har.recordings import Recording, Stream
from neurosym_har.support.files import MEGABYTE
from neurosym_har.windows.cutting import (
    MAX_PADDING_FRACTION,
    TOLERANCE_S,
    Windows,
    duration_to_rows,
    group_indices_by_key,
)

_MAX_VIDEO_READ_BYTES = 128 * MEGABYTE
_FRAMES_PER_BLOCK = 128
FrontEnd = MotionFrontEnd | ImageFrontEnd


class Frames:
    """The distinct frames of some windows. A frame that several windows share is listed once.

    Attributes:
        count: The number of distinct frames.
        indices_by_window: (window, step), the frame indices of each window in time order. Every frame lies
            inside its window.
        presence: For each of `streams`, a mask (frame,) of the frames that it covers. Camera and Wi-Fi may
            each start late, stop early or be missing from a recording.
        brightness: (frame,), the mean grey level of the video. It is NaN until the frame has been read.
    """

    def __init__(self, windows: Windows, config: Mapping[str, Any], streams: Sequence[Stream]) -> None:
        self.preset, self.length_s = Preset(**config["sizes"]), windows.length_s
        scaled_hop_count = round(self.preset.hops * windows.length_s / config["length_s"])
        self._hop_count = max(self.preset.frame_hops, scaled_hop_count)
        self._step_count = self._hop_count - self.preset.frame_hops + 1
        self.indices_by_window = np.empty((len(windows), self._step_count), dtype=np.int64)
        # For each set of files: one of its recordings, and the start times of its frames in seconds.
        self._groups: list[tuple[Recording, np.ndarray]] = []
        self.count = 0
        for window_indices in _group_windows_by_files(windows):
            recording_index = windows.recording_indices[window_indices[0]]
            rate_hz = windows.sources[recording_index].signal.rate_hz
            offsets, _ = self._compute_layout(rate_hz)
            origin_s = windows.start_s[window_indices[0]]
            start_rows = np.rint((windows.start_s[window_indices, None] - origin_s) * rate_hz) + offsets
            unique_rows, inverse = np.unique(start_rows, return_inverse=True)
            self.indices_by_window[window_indices] = inverse.reshape(start_rows.shape) + self.count
            self._groups.append((windows.recordings[recording_index], origin_s + unique_rows / rate_hz))
            self.count += len(unique_rows)
        self.brightness = np.full(self.count, np.nan)
        self._start_s = np.concatenate([np.zeros(0), *(start_s for _, start_s in self._groups)])
        group_sizes = [len(start_s) for _, start_s in self._groups]
        self._group_indices = np.repeat(np.arange(len(group_sizes)), group_sizes)
        self.presence = {
            stream: np.concatenate(
                [np.zeros(0, bool), *(self._compute_presence(stream, *group) for group in self._groups)]
            )
            for stream in streams
        }
        has_input = np.any([*self.presence.values()], axis=0)[self.indices_by_window].any(axis=1)
        if not has_input.all():
            index = int(has_input.argmin())
            raise InputError(
                f"{windows.recordings[windows.recording_indices[index]].location}: has no "
                f"{' or '.join(streams)} at {windows.start_s[index]:g} s, and this model reads no other "
                "stream. Check the manifest's columns and offset_s, or select the recorded part with start_s "
                "and end_s."
            )

    @property
    def present_streams(self) -> list[Stream]:
        """The streams that cover at least one frame."""
        return [stream for stream, is_present in self.presence.items() if is_present.any()]

    def read_blocks(self, front_end: FrontEnd) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield blocks of frame indices and their records of `front_end.dtype`. Absent streams are 0."""
        for start in range(0, self.count, _FRAMES_PER_BLOCK):
            frame_indices = np.arange(start, min(start + _FRAMES_PER_BLOCK, self.count))
            records = np.zeros(len(frame_indices), front_end.dtype)
            for stream, is_present in self.presence.items():
                if (mask := is_present[frame_indices]).any():
                    inputs = self._read_stream(front_end, stream, frame_indices[mask])
                    records[stream][mask] = front_end(stream, inputs)
            yield frame_indices, records

    def read_sample(self, front_end: FrontEnd, stream: Stream, max_count: int) -> np.ndarray:
        """Read the front end's inputs for up to `max_count` evenly spaced frames that have `stream`."""
        indices = np.flatnonzero(self.presence[stream])
        return self._read_stream(front_end, stream, indices[:: math.ceil(len(indices) / max_count)])

    def read_batches(
        self, front_end: FrontEnd, min_brightness: float = 0.0
    ) -> Iterator[tuple[np.ndarray, np.ndarray, list[str]]]:
        """Yield the frame indices, records and streams of batches whose frames have the same streams.

        Video below `min_brightness` counts as absent in frames that have Wi-Fi.
        """
        for frame_indices, records in self.read_blocks(front_end):
            if "video" in self.presence and "csi" in self.presence:
                is_bright = self.brightness[frame_indices] >= min_brightness
                self.presence["video"][frame_indices] &= is_bright | ~self.presence["csi"][frame_indices]
            for group, streams in self.group_by_streams(frame_indices):
                yield frame_indices[group], records[group], streams

    def group_by_streams(self, frame_indices: np.ndarray) -> Iterator[tuple[np.ndarray, list[str]]]:
        """Group frames by their present streams. Yield indices into `frame_indices`, and those streams."""
        masks = {str(stream): is_present[frame_indices] for stream, is_present in self.presence.items()}
        bit_sets = np.sum([mask * 2**bit for bit, mask in enumerate(masks.values())], axis=0)
        for group in group_indices_by_key(bit_sets):
            if streams := [stream for stream, mask in masks.items() if mask[group[0]]]:
                yield group, streams

    def _locate_rows(
        self, stream: Stream, recording: Recording, start_s: np.ndarray
    ) -> tuple[np.ndarray, int]:
        """Return the start row of each frame in a stream, and the number of rows per frame."""
        rate_hz = recording.signal(stream).rate_hz
        start_rows = np.floor((start_s + recording.get_clock_offset_s(stream)) * rate_hz + 0.5 - TOLERANCE_S)
        return start_rows.astype(np.int64), self._compute_layout(rate_hz)[1]

    def _compute_layout(self, rate_hz: float) -> tuple[np.ndarray, int]:
        """Return the row offset of each frame within a window, and the number of rows per frame."""
        row_count, steps = duration_to_rows(self.length_s, rate_hz), np.arange(self._step_count)
        if self.preset.frame_hops == 1:
            return np.ceil(steps * row_count / self._hop_count), max(1, row_count // self._hop_count)
        # The hop is rounded like a stride, so that windows which are one hop apart share frames.
        offsets = steps * round(self.length_s / self._hop_count * rate_hz)
        return offsets, max(1, row_count - offsets[-1])

    def _compute_presence(self, stream: Stream, recording: Recording, start_s: np.ndarray) -> np.ndarray:
        is_present = np.zeros(len(start_s), dtype=bool)
        if stream in recording.sources:
            signal = recording.signal(stream)
            start_rows, row_count = self._locate_rows(stream, recording, start_s)
            # Motion curves use reflection padding where a clip is shorter than the window.
            is_paddable = stream == "csi" and self.preset.filters and not signal.gaps_s
            is_padded = is_paddable and signal.duration_s < self.length_s
            padding_s = MAX_PADDING_FRACTION * self.length_s if is_padded else 0
            for start, stop in np.add(signal.get_valid_intervals_s(), (0, padding_s)) * signal.rate_hz:
                is_present |= (start_rows >= start - 1e-3) & (start_rows + row_count <= stop + 1e-3)
        return is_present

    def _read_stream(self, front_end: FrontEnd, stream: Stream, frame_indices: np.ndarray) -> np.ndarray:
        groups = group_indices_by_key(self._group_indices[frame_indices])
        return np.concatenate([self._read_group(front_end, stream, frame_indices[group]) for group in groups])

    def _read_group(self, front_end: FrontEnd, stream: Stream, frame_indices: np.ndarray) -> np.ndarray:
        recording, _ = self._groups[self._group_indices[frame_indices[0]]]
        signal = recording.signal(stream)
        start_rows, row_count = self._locate_rows(stream, recording, self._start_s[frame_indices])
        if stream == "csi":
            start_s = start_rows / signal.rate_hz - recording.get_clock_offset_s(stream)
            length_s, zeros = row_count / signal.rate_hz, np.zeros_like(frame_indices)
            frames = Windows((recording,), frame_indices, zeros, start_s, length_s, length_s)
            return front_end.read_csi(frames)
        rows = start_rows[:, None] + front_end.select_camera_rows(stream, row_count)
        unique_rows, inverse = np.unique(rows, return_inverse=True)
        if stream == "keypoints":
            return front_end.read_camera(stream, signal.values[unique_rows][inverse])
        chunk_size = max(1, _MAX_VIDEO_READ_BYTES // math.prod(signal.values.shape[1:]))
        chunks = (signal.values[chunk_rows] for chunk_rows in split_into_batches(unique_rows, chunk_size))
        images = np.concatenate([resize_video_frames(chunk, self.preset.image_px) for chunk in chunks])
        self.brightness[frame_indices] = images.mean((1, 2, 3))[inverse].mean(1)
        return front_end.read_camera(stream, images[inverse])


def split_into_batches(indices: np.ndarray, batch_size: int) -> list[np.ndarray]:
    return np.split(indices, range(batch_size, len(indices), batch_size))


def _group_windows_by_files(windows: Windows) -> list[np.ndarray]:
    """Group window indices by files and clock offset, across manifest rows."""
    groups = defaultdict(list)
    for recording, window_indices in windows.group_by_recording():
        groups[*recording.sources.values(), recording.offset_s].append(window_indices)
    return [np.concatenate(group) for group in groups.values()]
