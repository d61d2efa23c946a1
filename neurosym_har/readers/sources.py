"""Builds recordings from manifest rows. A file is opened early only to list its clips or labelled spans."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, fields, replace
from functools import cache, partial
from itertools import chain, groupby, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from neurosym_har.errors import InputError, format_suggestion
from neurosym_har.readers import mmfi
from neurosym_har.readers.directories import ARRAY_SUFFIXES, ManifestRow
from neurosym_har.readers.formats import JSON_LINES_SUFFIXES, FormatSpec, parse_format
from neurosym_har.readers.latents import PICKLE_SUFFIXES, read_labelled_latents, read_latents
from neurosym_har.readers.unreadable import check_file_signature, map_readable
from neurosym_har.recordings import STREAMS, Recording, Signal, Source, Stream
from neurosym_har.support.names import is_spelling_variant, normalize_name

SPAN_COLUMNS = ("start_s", "end_s", "offset_s")
RATE_COLUMNS = ("rate_hz", "fps", "window_s")
_CLIP_COLUMN = "clip_index"
# The CSI files that can store labels.
_LABELLED_SUFFIXES = (*ARRAY_SUFFIXES, *JSON_LINES_SUFFIXES, ".log")


@dataclass(frozen=True)
class ReaderConfig:
    """Validated, hashable `FileOptions`."""

    rate_hz: float | None = None
    fps: float | None = None
    window_s: float | None = None
    format: FormatSpec = FormatSpec()  # noqa: RUF009 (it is frozen)
    skeleton: str | None = None

    def __post_init__(self) -> None:
        for name in RATE_COLUMNS:
            if (value := getattr(self, name)) is not None and not 0 < value < 1e6:
                raise InputError(f"{name} must be above 0 and below 1,000,000; got {value:g}.")

    def format_options(self) -> str:
        """List the options that are set. Omitting the defaults keeps stored digests valid if one is added."""
        options = {**vars(self), **{f"format.{name}": value for name, value in vars(self.format).items()}}
        return str(sorted((name, value) for name, value in options.items() if value and name != "format"))

    def apply_overrides(self, options: Mapping[str, Any]) -> ReaderConfig:
        """Return a copy with the fields in `options` replaced, where `format` may be a string."""
        return replace(self, **{**options, "format": parse_format(options.get("format", self.format))})


_OPTION_COLUMNS = [field.name for field in fields(ReaderConfig)]
_RESERVED_COLUMNS = {*STREAMS, *SPAN_COLUMNS, *_OPTION_COLUMNS, "activity"}


class _Segment(NamedTuple):
    """A recording within a file: the whole file, one of its clips, or a span that the file labels."""

    source: Source
    label: str = ""
    span_s: tuple[float, float] | None = None
    clip_index: int | None = None


def build_recordings(rows: Iterable[ManifestRow], defaults: ReaderConfig) -> list[Recording]:
    """Build the recordings of `rows`. Rows with the same file and options share one `Source`."""
    parsed_rows = [_parse_row(location, cells, defaults) for location, cells in rows]
    all_files = chain.from_iterable(files for files, _, _ in parsed_rows)
    segments_by_file, recordings = map_readable(lambda file: _list_segments(*file), all_files), []
    seen_labels: dict[str, tuple[str, str]] = {}
    for files, row_label, template in parsed_rows:
        _check_label_collision(seen_labels, row_label, template.location)
        if not all(file in segments_by_file for file in files):
            continue
        row_recordings = [template]
        for stream, path, config in files:
            segments = segments_by_file[stream, path, config]
            for label in dict.fromkeys(segment.label for segment in segments):
                _check_label_collision(seen_labels, label, str(path))
            attach = partial(_attach_stream, stream=stream, segments=segments)
            row_recordings = list(chain.from_iterable(map(attach, row_recordings)))
        recordings += row_recordings
    return recordings


def _parse_row(
    location: str, cells: dict[str, Any], config: ReaderConfig
) -> tuple[list[tuple[Stream, Path, ReaderConfig]], str, Recording]:
    """Return the row's files, its label as written, and its recording without sources."""
    overrides = {name: cells[name] for name in _OPTION_COLUMNS if cells.get(name) not in (None, "")}
    try:
        config = config.apply_overrides(overrides) if overrides else config
    except InputError as error:
        raise InputError(f"{location}: {error}") from None
    start_s, end_s, offset_s = cells.get("start_s") or 0.0, cells.get("end_s"), cells.get("offset_s") or 0.0
    if start_s < 0 or (end_s is not None and end_s <= start_s):
        raise InputError(f"{location}: start_s must be 0 or more and below end_s; got {start_s=}, {end_s=}.")
    columns = {name: cell for name, cell in cells.items() if name not in _RESERVED_COLUMNS}
    if not (files := [(stream, cells[stream], config) for stream in filter(cells.get, STREAMS)]):
        raise InputError(f"{location}: names no file. Add a path, or remove the row.")
    label = cells.get("activity", "")
    recording = Recording({}, normalize_name(label) or None, start_s, end_s, offset_s, columns, location)
    return files, label, recording


def _check_label_collision(seen_labels: dict[str, tuple[str, str]], label: str, location: str) -> None:
    """Reject a label that normalizes to the same activity as an earlier, different label."""
    first_label, first_location = seen_labels.setdefault(normalize_name(label), (label, location))
    if label != first_label and not is_spelling_variant(label, first_label):
        raise InputError(
            f"{location}: the label {label!r} collides with {first_label!r} ({first_location}). Spell "
            "them identically if they are one activity, and otherwise use different words."
        )


def _select_segments(recording: Recording, stream: Stream, segments: list[_Segment]) -> list[_Segment]:
    """Filter a file's segments by the row's `clip_index` and `activity`."""
    path, clip_index = segments[0].source.path, recording.columns.get(_CLIP_COLUMN)
    if clip_index and segments[0].clip_index is not None:
        if not clip_index.isdecimal() or int(clip_index) >= len(segments):
            raise InputError(
                f"{recording.location}: {_CLIP_COLUMN} must be from 0 to {len(segments) - 1}; "
                f"got {clip_index}."
            )
        segments = [segments[int(clip_index)]]
    # A row that gives its span another label than the file does is a correction.
    is_labelled_span = stream == "csi" and recording.activity and recording.end_s and segments[0].span_s
    if is_labelled_span and not any(_has_label_in_span(segment, recording) for segment in segments):
        return [_Segment(segments[0].source)]
    labels = {normalize_name(segment.label) for segment in segments}
    if recording.activity in labels:
        return [segment for segment in segments if normalize_name(segment.label) == recording.activity]
    if recording.activity and (len(labels) > 1 or stream == "latents") and labels != {""}:
        advice = format_suggestion(recording.activity, sorted(labels - {""}))
        raise InputError(f"{recording.location}: {path} has no activity {recording.activity}. {advice}")
    return segments


def _has_label_in_span(segment: _Segment, recording: Recording) -> bool:
    start_s, end_s = segment.span_s or (0, np.inf)
    overlap_s = min(end_s, recording.end_s or np.inf) - max(start_s, recording.start_s)
    return overlap_s > 1e-6 and normalize_name(segment.label) == recording.activity


def _attach_stream(recording: Recording, stream: Stream, segments: list[_Segment]) -> Iterator[Recording]:
    """Yield a copy of `recording` per selected segment, with that segment's source, label and span."""
    for source, label, span_s, clip_index in _select_segments(recording, stream, segments):
        start_s, end_s, offset_s = recording.start_s, recording.end_s, recording.offset_s
        if span_s and stream == "latents":
            # Each run of a pickle is a separate recording, so the row's times are relative to its start.
            start_s, offset_s = span_s[0] + start_s, offset_s - span_s[0]
            end_s = span_s[1] if end_s is None else min(span_s[1], span_s[0] + end_s)
        elif span_s:
            start_s, end_s = max(span_s[0], start_s), min(span_s[1], end_s or np.inf)
            if start_s >= end_s:
                continue
        sources = {**recording.sources, stream: source}
        activity = recording.activity or normalize_name(label) or None
        columns = {**recording.columns} | ({} if clip_index is None else {_CLIP_COLUMN: str(clip_index)})
        yield Recording(sources, activity, start_s, end_s, offset_s, columns, recording.location)


def _list_segments(stream: Stream, path: Path, config: ReaderConfig) -> list[_Segment]:
    options_key = f"{stream} {config.format_options()}"
    if path.is_file() and not path.stat().st_size:  # It has nothing to list, and fails when it is read.
        return [_Segment(Source(path, partial(_read_signal, stream, path, config)))]
    check_file_signature(path)
    if stream == "latents" and path.suffix.lower() in PICKLE_SUFFIXES:
        signal, spans = read_labelled_latents(path, config.rate_hz, config.window_s)
        source = Source(path, lambda: signal, options_key=options_key)
        return [_Segment(source, label, (start_s, end_s)) for label, start_s, end_s in spans]
    source = Source(path, partial(_read_signal, stream, path, config), options_key=options_key)
    if stream == "csi" and path.suffix.lower() in _LABELLED_SUFFIXES and path.is_file():
        return _list_array_segments(source, config) or [_Segment(source)]
    return [_Segment(source)]


def _list_array_segments(source: Source, config: ReaderConfig) -> list[_Segment]:
    """List the clips or labelled spans in a CSI array file or table."""
    from neurosym_har.readers.csi import array_signals
    from neurosym_har.readers.csi.array_files import detect_array_format, open_csi_array

    if not (array_format := detect_array_format(source.path)):
        return _list_capture_segments(source, config)
    array = open_csi_array(source.path, array_format, config.format)
    read_array = partial(array_signals.read_csi_array, rate_hz=config.rate_hz)
    if array.clip_count:
        # With `in_memory`, a clip's digest is computed from its values instead of the whole file's bytes.
        return [
            _Segment(Source(clip.path, partial(read_array, clip), in_memory=True), label, None, index)
            for index, clip in enumerate(array_signals.split_into_clips(array))
            for label in ([""] if clip.labels is None else clip.labels.tolist())
        ]
    if array_format == "table":  # Reuse the table, which is already parsed.
        source = replace(source, read=partial(read_array, array))
    labels = [""] if array.labels is None else array.labels.tolist()
    if len({*map(normalize_name, set(labels))}) == 1:
        return [_Segment(source, labels[0])]
    times_s, rate_hz = array_signals.compute_packet_times_s(array, config.rate_hz)
    if len(labels) != len(times_s) and not (array_format == "table" and array.axes[0] == "time"):
        raise InputError(
            f"{source.path}: expected one label per packet; "
            f"got {len(times_s):,} packets and {len(labels):,} labels."
        )
    end_s = float(times_s[len(labels)] if len(labels) < len(times_s) else times_s[-1] + 1 / rate_hz)
    return _make_span_segments(source, zip(times_s.tolist(), labels, strict=False), end_s)


def _list_capture_segments(source: Source, config: ReaderConfig) -> list[_Segment]:
    """List the labelled spans of an ESP32 log that has a label column."""
    from neurosym_har.readers.csi import esp32, read_capture

    if not esp32.has_label_column(source.path):
        return []
    signal, reader = read_capture(source.path, config.rate_hz, config.format)
    source, runs = replace(source, read=lambda: signal), reader.label_runs
    if len(runs) == 1:
        return [_Segment(source, runs[0][1])]
    if reader.mean_rate_hz is None:
        raise InputError(f"{source.path}: its labels change, but local_timestamp does not. Split the file.")
    return _make_span_segments(source, runs, signal.duration_s)


def _make_span_segments(source: Source, labels: Iterable[tuple[float, str]], end_s: float) -> list[_Segment]:
    """Merge consecutive (time in seconds, label) pairs of one activity into a segment each."""
    normalize = cache(normalize_name)
    runs = [next(run) for _, run in groupby(labels, key=lambda pair: normalize(pair[1]))]
    spans_s = pairwise([*(start_s for start_s, _ in runs), end_s])
    return [_Segment(source, label, span_s) for (_, label), span_s in zip(runs, spans_s, strict=True)]


def _read_signal(stream: Stream, path: Path, config: ReaderConfig) -> Signal:
    check_file_signature(path)
    if path.is_dir() and (read_frames := mmfi.find_frame_reader(stream, path)):
        return read_frames(path)
    # The readers are imported lazily, since each loads heavy libraries.
    match stream:
        case "latents":
            return read_latents(path, config.rate_hz, config.window_s)
        case "csi":
            from neurosym_har.readers.csi import read_csi

            return read_csi(path, rate_hz=config.rate_hz, format=config.format)
        case "keypoints":
            from neurosym_har.readers.keypoints import read_keypoints

            return read_keypoints(path, fps=config.fps, skeleton=config.skeleton)
        case "video":
            from neurosym_har.readers.video import read_video

            return read_video(path, fps=config.fps)
