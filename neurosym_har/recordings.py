"""Recordings, their lazily read sources and signals, and the options for reading them."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, TypedDict, get_args

import numpy as np
from numpy.typing import ArrayLike

from neurosym_har.errors import InputError
from neurosym_har.support.cache import make_cache_key
from neurosym_har.support.files import hash_content

Stream = Literal["latents", "csi", "keypoints", "video"]
STREAMS: tuple[Stream, ...] = get_args(Stream)
CAMERA_STREAMS: tuple[Stream, ...] = ("keypoints", "video")
_ROWS_PER_HASH_BLOCK = 256


class FileOptions(TypedDict, total=False):
    """Properties that a file may not state. A manifest column of the same name takes precedence.

    Attributes:
        rate_hz: Rows per second of CSI or latents.
        fps: Frames per second of keypoints or of a directory of images.
        window_s: The length in seconds of the window that each row of latents encodes.
        format: The capture format or axis order, such as `"intel5300"` or `"subcarrier,time"`.
        skeleton: The joint layout of keypoints, such as `"coco17"`.
    """

    rate_hz: float | None
    fps: float | None
    window_s: float | None
    format: str | None
    skeleton: str | None


class ReadOptions(FileOptions, total=False):
    """`FileOptions`, and the options for arrays of clips.

    Attributes:
        labels: Each clip's activity, shape (clip,).
        groups: Each clip's person, room or session, shape (clip,).
    """

    labels: ArrayLike | None
    groups: ArrayLike | None


@dataclass(frozen=True, eq=False)
class Signal:
    """One uniformly sampled stream: row `i` of `values` is at time `i / rate_hz`.

    Attributes:
        values: An array with time as its first axis, or an object with `shape` that slices like one.
            csi: (time, subcarrier, antenna), complex64, or float32 linear amplitude.
            latents: (time, antenna, feature), float32.
            keypoints: (time, 17, 2), COCO-17 with y pointing down, NaN for missing joints.
            video: (time, height, width, 3), uint8.
        rate_hz: Rows per second.
        gaps_s: Sorted (start, stop) intervals in seconds whose rows are padding. No window overlaps them.
        row_s: For latents, the length in seconds of the window that each row encodes.
    """

    values: Any
    rate_hz: float
    gaps_s: tuple[tuple[float, float], ...] = ()
    row_s: float | None = None

    @property
    def duration_s(self) -> float:
        """The time in seconds at which the last row ends."""
        return (self.values.shape[0] - 1) / self.rate_hz + (self.row_s or 1 / self.rate_hz)

    def get_valid_intervals_s(self) -> list[tuple[float, float]]:
        """Compute the complement of `gaps_s`.

        Returns:
            The sorted (start, stop) intervals in seconds that contain measured rows.
        """
        edges = [0.0, *(edge for gap in self.gaps_s for edge in gap), self.duration_s]
        return list(zip(edges[::2], edges[1::2], strict=True))


@dataclass(frozen=True, eq=False)
class Source:
    """A lazily read signal. Manifest rows that name the same file share one source.

    Attributes:
        path: The file or directory, or a display name for in-memory data.
        read: Reads the signal. The `signal` property calls it once and caches the result.
        in_memory: Whether the signal has no file of its own at `path`.
        options_key: Text that states every option with which `read` decodes the file at `path`. With None,
            `digest` hashes the signal's values instead.
    """

    path: Path
    read: Callable[[], Signal] = field(repr=False)
    in_memory: bool = False
    options_key: str | None = None

    @classmethod
    def of(cls, signal: Signal, name: str = "array") -> Source:
        """Wrap a signal that is already in memory.

        Args:
            signal: The data.
            name: The name to show in messages and tables instead of a file path.

        Returns:
            An in-memory source for a `Recording`.
        """
        return cls(Path(name), lambda: signal, in_memory=True)

    @cached_property
    def signal(self) -> Signal:
        """The signal, read on first access."""
        return self.read()

    @cached_property
    def digest(self) -> str:
        """The signal's identity in caches and leakage detection: a hash of the bytes and how they are read.

        It is the same after the file is moved or copied, and differs between two variables of one file.
        """
        if self.options_key is not None:
            return make_cache_key(self.byte_digest, self.options_key)
        signal = self.signal
        values_digest = self.byte_digest if self.in_memory else _hash_values(signal.values)
        dtype = signal.values[:1].dtype
        layout = [signal.values.shape, dtype, float(signal.rate_hz), signal.gaps_s, signal.row_s]
        return make_cache_key(values_digest, str(layout))

    @cached_property
    def byte_digest(self) -> str:
        """A hash of the bytes of the file, or of the values in memory, regardless of how they are read."""
        return _hash_values(self.signal.values) if self.in_memory else hash_content(self.path)


def _hash_values(values: Any) -> str:
    digest = hashlib.sha256()
    for start in range(0, values.shape[0], _ROWS_PER_HASH_BLOCK):
        digest.update(np.ascontiguousarray(values[start : start + _ROWS_PER_HASH_BLOCK]).data)
    return digest.hexdigest()[:32]


@dataclass(frozen=True, eq=False)
class Recording:
    """A labelled or unlabelled time span of one or more synchronised streams.

    Attributes:
        sources: The source of each stream: `csi`, `latents`, `keypoints` or `video`.
        activity: The label, or None if unlabelled.
        start_s: The start of the span, in seconds on the Wi-Fi clock.
        end_s: The end of the span on the same clock, or None for the end of the signal.
        offset_s: The time in seconds on the camera's clock when the Wi-Fi clock is at 0.
        columns: The other manifest columns as text, such as `subject` and `session`.
        location: The manifest line or the file, for error messages.
    """

    sources: Mapping[Stream, Source]
    activity: str | None = None
    start_s: float = 0.0
    end_s: float | None = None
    offset_s: float = 0.0
    columns: Mapping[str, str] = field(default_factory=dict)
    location: str = "recording"

    @property
    def simulated(self) -> bool:
        """Whether the manifest column `simulated` is set, which flags the scores as simulated."""
        return self.columns.get("simulated", "").casefold() not in ("", "no", "false", "0")

    def get_source(self, stream: Stream) -> Source:
        """Look up a stream's source without reading it.

        Args:
            stream: `csi`, `latents`, `keypoints` or `video`.

        Returns:
            The entry of `sources`.

        Raises:
            InputError: If the recording lacks `stream`.
        """
        if stream not in self.sources:
            raise InputError(
                f"{self.location}: has {' and '.join(self.sources)}, but {stream} is needed here. "
                f"List the {stream} files in a manifest column of that name."
            )
        return self.sources[stream]

    def signal(self, stream: Stream) -> Signal:
        """Read a stream, or return it from the source's cache.

        Args:
            stream: `csi`, `latents`, `keypoints` or `video`.

        Returns:
            The signal of the whole file, not cropped to `start_s` and `end_s`.

        Raises:
            InputError: If the recording lacks `stream`, or its file is invalid.
        """
        return self.get_source(stream).signal

    def get_clock_offset_s(self, stream: Stream) -> float:
        """Return the offset that converts a time on the Wi-Fi clock to a time in a stream's file.

        Args:
            stream: `csi`, `latents`, `keypoints` or `video`.

        Returns:
            The seconds to add: `offset_s` for camera streams, and otherwise 0.
        """
        return self.offset_s if stream in CAMERA_STREAMS else 0.0
