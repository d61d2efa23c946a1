"""Segmentation of recordings into fixed-length windows, which store time offsets and never copy the data."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from neurosym_har.errors import (
    InputError,
    aggregate_notices,
    emit_notice,
    format_short_list,
    format_suggestion,
)
from neurosym_har.readers.unreadable import map_readable
from neurosym_har.recordings import STREAMS, Recording, Source, Stream
from neurosym_har.support.names import normalize_name
from neurosym_har.support.settings import check_positive_number
from neurosym_har.windows.movement import estimate_window_length_s
from neurosym_har.windows.seams import add_seam_gaps

# The DeepProbHAR paper's window length, used if the data does not determine one.
DEFAULT_LENGTH_S = 3.0
DEFAULT_STRIDE_FRACTION = 1 / 6
# A CSI file may be shorter than a window by this fraction. It is then mirror-padded at its end.
MAX_PADDING_FRACTION = 0.5
MAX_WINDOW_COUNT = 20_000_000
TOLERANCE_S = 1e-6
# Files are outliers if their shape differs from that of at least this fraction of all files.
_MIN_COMMON_FRACTION = 0.75


@dataclass(frozen=True, eq=False, repr=False)
class Windows:
    """Windows in manifest order. Indexing with a mask, a slice or indices returns a subset.

    Attributes:
        recordings: The recordings that were segmented. A subset retains all of them.
        ids: The number in each window's name `w0`, `w1`, ..., shape (window,). A subset retains the numbers.
        recording_indices: Each window's index into `recordings`, shape (window,).
        start_s: Each window's start in seconds on its recording's Wi-Fi clock, shape (window,).
        length_s: The window length in seconds.
        stride_s: The time in seconds between the starts of consecutive windows.
        streams: Streams in order of priority. The first that a recording has is its reference stream, to
            whose rows its windows are aligned.
    """

    recordings: tuple[Recording, ...]
    ids: np.ndarray
    recording_indices: np.ndarray
    start_s: np.ndarray
    length_s: float
    stride_s: float
    streams: tuple[Stream, ...] = STREAMS

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, key: Any) -> Windows:
        key = [key] if isinstance(key, int | np.integer) else key
        indices = self.recording_indices[key]
        return replace(self, ids=self.ids[key], recording_indices=indices, start_s=self.start_s[key])

    def __repr__(self) -> str:
        recording_count = len(np.unique(self.recording_indices))
        return f"<{len(self)} windows of {self.length_s:g} s from {recording_count} recordings>"

    @property
    def stop_s(self) -> np.ndarray:
        """Each window's end in seconds, shape (window,)."""
        return self.start_s + self.length_s

    @cached_property
    def names(self) -> np.ndarray:
        """Each window's name in queries, such as `w0`, shape (window,)."""
        return np.array([f"w{window_id}" for window_id in self.ids.tolist()], dtype=object)

    @property
    def labels(self) -> np.ndarray:
        """Each window's activity label, or "" if it is unlabelled, shape (window,)."""
        return self._broadcast_to_windows([recording.activity or "" for recording in self.recordings])

    @property
    def simulated(self) -> bool:
        """Whether any window comes from a simulated recording."""
        return any(self.recordings[index].simulated for index in np.unique(self.recording_indices))

    @property
    def column_names(self) -> list[str]:
        """The names of the manifest's user-defined columns, such as `subject`."""
        return list(dict.fromkeys(name for recording in self.recordings for name in recording.columns))

    def column(self, name: str) -> np.ndarray:
        """Get a user-defined manifest column.

        Args:
            name: One of `column_names`. Letter case and word separators are ignored.

        Returns:
            Each window's value as a string, shape (window,).

        Raises:
            InputError: If there is no such column.
        """
        key, valid_names = normalize_name(name), self.column_names
        if key not in valid_names:
            raise InputError(f"The manifest has no column {name}. {format_suggestion(name, valid_names)}")
        return self._broadcast_to_windows([recording.columns.get(key, "") for recording in self.recordings])

    @cached_property
    def sources(self) -> list[Source]:
        """The source of the reference stream of each of `recordings`."""
        return [
            recording.get_source(_select_stream(recording, self.streams)) for recording in self.recordings
        ]

    @cached_property
    def file_indices(self) -> np.ndarray:
        """Each window's file as an integer, shape (window,). Several recordings may share one file."""
        index_by_source: dict[Source, int] = {}
        indices = [index_by_source.setdefault(source, len(index_by_source)) for source in self.sources]
        return np.array(indices)[self.recording_indices]

    @cached_property
    def successor_indices(self) -> np.ndarray:
        """The index of the first window of the same file that starts after each window ends, shape (window,).

        It is -1 if there is none, or if the time between the two is at least max(`length_s`, `stride_s`).
        """
        successors = np.full(len(self), -1)
        for indices in group_indices_by_key(self.file_indices):
            indices = indices[np.argsort(self.start_s[indices], kind="stable")]
            start_s = np.append(self.start_s[indices], np.inf)
            stop_s = start_s[:-1] + self.length_s
            next_ranks = np.searchsorted(start_s, stop_s - TOLERANCE_S)
            is_adjacent = start_s[next_ranks] - stop_s < max(self.length_s, self.stride_s) - TOLERANCE_S
            successors[indices[is_adjacent]] = indices[next_ranks[is_adjacent]]
        return successors

    def get_clip_indices(self) -> np.ndarray:
        """Group the windows into clips: a whole short recording, or one window length of a long recording.

        Returns:
            Each window's clip index, consecutive from 0, shape (window,).
        """
        starts_s = pd.Series(self.start_s).groupby(self.recording_indices)
        is_long = starts_s.transform("max") - starts_s.transform("min") > 2 * self.length_s
        segments = (self.start_s // self.length_s * is_long).astype(int)
        return np.unique(self.recording_indices * (segments.max() + 1) + segments, return_inverse=True)[1]

    def group_by_recording(self) -> Iterator[tuple[Recording, np.ndarray]]:
        """Iterate over the recordings that have at least one window.

        Yields:
            The recording and the indices of its windows.
        """
        for window_indices in group_indices_by_key(self.recording_indices):
            yield self.recordings[self.recording_indices[window_indices[0]]], window_indices

    def get_start_rows(self, stream: Stream, window_indices: np.ndarray) -> np.ndarray:
        """Convert the start times of one recording's windows to row indices.

        Args:
            stream: The stream whose rows are counted.
            window_indices: Indices of windows that all belong to one recording.

        Returns:
            Each window's first row. It can be out of range if `stream` is not the reference stream.

        Raises:
            InputError: If the recording lacks `stream`.
        """
        recording = self.recordings[self.recording_indices[window_indices[0]]]
        times_s = self.start_s[window_indices] + recording.get_clock_offset_s(stream)
        return np.rint(times_s * recording.signal(stream).rate_hz).astype(np.int64)

    def view(self, position: int, stream: Stream) -> np.ndarray:
        """Get the data of one window.

        Args:
            position: The window's index in this object, which may differ from its id.
            stream: The stream to read, such as "csi".

        Returns:
            The window's rows of `Signal.values`, time first. CSI that ends early is mirror-padded.

        Raises:
            InputError: If the recording lacks `stream`.
        """
        recording = self.recordings[self.recording_indices[position]]
        signal, offset_s = recording.signal(stream), recording.get_clock_offset_s(stream)
        start_row = round(float(self.start_s[position] + offset_s) * signal.rate_hz)
        row_count = duration_to_rows(self.length_s, signal.rate_hz)
        rows = signal.values[max(start_row, 0) : max(start_row + row_count, 0)]
        if stream == "csi" and 0 < len(rows) < row_count:
            return np.pad(rows, ((0, row_count - len(rows)), (0, 0), (0, 0)), mode="symmetric")
        return rows

    def to_frame(self) -> pd.DataFrame:
        """List the windows.

        Returns:
            One row per window, with the columns `window`, `file`, `start_s`, `stop_s` and `label`.
        """
        paths = self._broadcast_to_windows([str(source.path) for source in self.sources])
        times_s = {"start_s": self.start_s.round(6), "stop_s": self.stop_s.round(6)}
        return pd.DataFrame({"window": self.names, "file": paths, **times_s, "label": self.labels})

    def _broadcast_to_windows(self, recording_values: list[str]) -> np.ndarray:
        return np.array(recording_values, dtype=object)[self.recording_indices]


def duration_to_rows(length_s: float, rate_hz: float) -> int:
    """Return the number of whole rows in `length_s`, at least 1."""
    return max(1, math.floor(length_s * rate_hz + 1e-6))


def select_evenly_spaced(count: int, max_count: int) -> np.ndarray:
    """Return at most `max_count` evenly spaced indices from 0 to `count` - 1."""
    return np.linspace(0, count - 1, min(count, max_count)).round().astype(int)


def group_indices_by_key(keys: np.ndarray) -> list[np.ndarray]:
    """Return the indices of each distinct integer in `keys`, in ascending order of key."""
    order = np.argsort(keys, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(keys) else []


@aggregate_notices()
def make_windows(
    recordings: Sequence[Recording],
    length_s: float | None = None,
    stride_s: float | None = None,
    streams: Sequence[Stream] = STREAMS,
) -> Windows:
    """Segment recordings into sliding windows that cross no gap, and no seam between joined recordings.

    Windows lie within a recording's labelled span. A span shorter than `length_s` gets one window centred
    on it, and so does a CSI file that lasts at least half of `length_s`.

    Args:
        recordings: The result of `read_recordings`.
        length_s: The window length in seconds. The default is estimated from the movement in CSI, and is the
            manifest's `window_s` for latents. Otherwise it is 3 s, or less if most files are shorter.
        stride_s: The time in seconds between window starts. The default is a sixth of `length_s`, or one row
            for latents.
        streams: Streams in order of priority. Windows are aligned to the first that a recording has.

    Returns:
        The windows in the order of `recordings`. Recordings that are too short are omitted with a `Notice`,
        and so are a few files that are unreadable or have another shape than the rest.

    Raises:
        InputError: If an argument is invalid, no window fits, or there would be over 20,000,000 windows.
    """
    if not isinstance(recordings, Sequence) or not all(isinstance(item, Recording) for item in recordings):
        raise InputError("recordings must be a list of Recording objects. Get those from read_recordings.")
    if not recordings:
        raise InputError("There are no recordings to cut into windows: recordings is empty.")
    length_s = check_positive_number("The window length", length_s)
    stride_s = check_positive_number("The stride", stride_s)
    pairs = _exclude_outlier_files([(item, _select_stream(item, streams)) for item in recordings])
    recordings = [recording for recording, _ in pairs]
    first_signal = recordings[0].signal(pairs[0][1])
    if length_s is None:
        is_csi = all(stream == "csi" for _, stream in pairs)
        length_s = estimate_window_length_s(recordings) if is_csi else first_signal.row_s
        length_s = length_s or _choose_default_length_s(pairs)
    if stride_s is None:
        row_period_s = 1 / first_signal.rate_hz
        stride_s = row_period_s if first_signal.row_s else round(length_s * DEFAULT_STRIDE_FRACTION, 9)
    starts_s, too_short, window_count = [], [], 0
    for recording, stream in pairs:
        starts_s.append(_compute_start_times_s(recording, stream, length_s, stride_s))
        window_count += len(starts_s[-1])
        if window_count > MAX_WINDOW_COUNT:
            raise InputError(
                f"A stride of {stride_s:g} s exceeds the limit of {MAX_WINDOW_COUNT:,} windows. Increase it."
            )
        if not len(starts_s[-1]):
            source = recording.get_source(stream)
            too_short.append(f"{source.path} ({source.signal.duration_s:.3g} s)")
    if too_short:
        problem = f"{format_short_list(too_short)}: no unbroken stretch fits a window of {length_s:g} s."
        if not window_count:
            raise InputError(f"{problem} Use a shorter window or longer recordings.")
        emit_notice(f"{problem} Skipping {len(too_short)} of {len(recordings)} recordings.")
    recording_indices = np.repeat(np.arange(len(starts_s)), list(map(len, starts_s)))
    ids, start_s = np.arange(window_count), np.concatenate(starts_s)
    return Windows(tuple(recordings), ids, recording_indices, start_s, length_s, stride_s, tuple(streams))


def _exclude_outlier_files(pairs: list[tuple[Recording, Stream]]) -> list[tuple[Recording, Stream]]:
    """Omit the recordings whose file is unreadable, or lacks channels that most other files have."""
    streams = {recording.get_source(stream): stream for recording, stream in pairs}
    row_shapes = map_readable(lambda source: source.signal.values.shape[1:], streams)
    files = [source for source in row_shapes if streams[source] == "csi" and source.path.exists()]
    for shape, count in Counter(row_shapes[source] for source in files).most_common(1):
        for source in files if count >= _MIN_COMMON_FRACTION * len(files) else ():
            subcarrier_count, antenna_count = row_shapes[source]
            # An additional spatial stream repeats the antennas, so it adds to the common shape.
            if subcarrier_count != shape[0] or antenna_count % shape[1]:
                emit_notice(
                    f"{source.path}: has {subcarrier_count} subcarriers and {antenna_count} antennas, but "
                    f"{count:,} other files have {shape[0]} and {shape[1]}. This file is skipped."
                )
                del row_shapes[source]
    return [(recording, stream) for recording, stream in pairs if recording.get_source(stream) in row_shapes]


def _choose_default_length_s(pairs: Sequence[tuple[Recording, Stream]]) -> float:
    """Return `DEFAULT_LENGTH_S` or, if the median file is shorter, the shortest duration except outliers."""
    durations_s = [recording.signal(stream).duration_s for recording, stream in pairs]
    median_s = np.median(durations_s)
    if median_s >= DEFAULT_LENGTH_S:
        return DEFAULT_LENGTH_S
    shortest_s = min(duration_s for duration_s in durations_s if duration_s >= median_s / 2)
    return max(math.floor(10 * shortest_s + TOLERANCE_S) / 10, 0.1)


def _select_stream(recording: Recording, streams: Sequence[Stream]) -> Stream:
    """Return the recording's reference stream: the first of `streams` that it has."""
    return next((stream for stream in streams if stream in recording.sources), streams[0])


def _compute_start_times_s(
    recording: Recording, stream: Stream, length_s: float, stride_s: float
) -> np.ndarray:
    signal = add_seam_gaps(recording, recording.get_source(stream))
    offset_s = recording.get_clock_offset_s(stream)
    if signal.row_s and abs(signal.row_s - length_s) > TOLERANCE_S:
        raise InputError(
            f"{recording.location}: each row of these latents covers {signal.row_s:g} s, so the window "
            f"length must be {signal.row_s:g} s, not {length_s:g} s."
        )
    span_start_s = recording.start_s + offset_s
    span_stop_s = math.inf if recording.end_s is None else recording.end_s + offset_s
    if span_start_s >= signal.duration_s:
        raise InputError(
            f"{recording.location}: the span starts at {span_start_s:g} s, but "
            f"{recording.get_source(stream).path} lasts {signal.duration_s:g} s. Check start_s and the rate."
        )
    rate_hz, row_count = signal.rate_hz, duration_to_rows(length_s, signal.rate_hz)

    def get_start_row_bounds(start_s: float, stop_s: float) -> tuple[int, int]:
        return math.ceil(start_s * rate_hz - 1e-6), math.floor(stop_s * rate_hz + 1e-6) - row_count

    stride_rows, start_rows = max(1, round(stride_s * rate_hz)), []
    for start_s, stop_s in signal.get_valid_intervals_s():
        min_row, max_row = get_start_row_bounds(max(start_s, span_start_s), min(stop_s, span_stop_s))
        start_rows.append(np.arange(min_row, max_row + 1, stride_rows))
    if not any(map(len, start_rows)):
        centre_s = (span_start_s + min(span_stop_s, signal.duration_s)) / 2
        for start_s, stop_s in signal.get_valid_intervals_s():
            min_row, max_row = get_start_row_bounds(start_s, stop_s)
            if stream == "csi" and not signal.gaps_s and -MAX_PADDING_FRACTION * row_count <= max_row < 0:
                max_row = 0
            if start_s <= centre_s < stop_s and min_row <= max_row:
                start_rows.append(np.clip([round(centre_s * rate_hz - row_count / 2)], min_row, max_row))
    return np.concatenate(start_rows) / rate_hz - offset_s
