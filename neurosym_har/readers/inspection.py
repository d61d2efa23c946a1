"""Summaries of data files, manifests and directories for the `inspect` command."""

from collections import Counter
from pathlib import Path
from typing import Any, Unpack

from neurosym_har.errors import aggregate_notices
from neurosym_har.readers.csi import describe_csi
from neurosym_har.readers.directories import ARRAY_SUFFIXES, detect_stream
from neurosym_har.readers.keypoints import describe_keypoints, is_keypoints
from neurosym_har.readers.manifest import is_manifest, read_recordings
from neurosym_har.readers.unreadable import check_file_signature, map_readable
from neurosym_har.recordings import FileOptions, Recording, Source, Stream
from neurosym_har.support.files import StrPath


@aggregate_notices()
def describe_data(
    path: StrPath, stream: Stream | None = None, **read_options: Unpack[FileOptions]
) -> dict[str, Any]:
    """Describe a data file, manifest or directory.

    Args:
        path: The file or directory.
        stream: The stream type of arrays, which could be CSI, keypoints or latents. Inferred by default.
        read_options: See `FileOptions`.

    Returns:
        A JSON-serializable dict with `kind`, `shape` (time first), `rate_hz` and details for that kind.
    """
    path = Path(path)
    check_file_signature(path)
    implied_stream = infer_stream_from_options(read_options)
    is_data_file = path.is_file() and not is_manifest(path)
    # With fps or skeleton given, an array is read as keypoints whatever its content.
    has_array_suffix = path.suffix.lower() in ARRAY_SUFFIXES
    is_declared_keypoints = is_data_file and implied_stream == "keypoints" and has_array_suffix
    is_detected_keypoints = path.exists() and not read_options.get("format") and is_keypoints(path)
    if stream == "keypoints" or (stream is None and (is_declared_keypoints or is_detected_keypoints)):
        fps = read_options.get("fps") or read_options.get("rate_hz")
        return {"kind": "keypoints", **describe_keypoints(path, fps, read_options.get("skeleton"))}
    if is_data_file and detect_stream(path, stream or implied_stream, has_format=True) == "csi":
        return {"kind": "csi", **describe_csi(path, read_options.get("rate_hz"), read_options.get("format"))}
    return _describe_recordings(read_recordings(path, stream or implied_stream, **read_options), path)


def infer_stream_from_options(read_options: FileOptions) -> Stream:
    """Infer the stream type of arrays from the options that were given for them."""
    if read_options.get("fps") or read_options.get("skeleton"):
        return "keypoints"
    return "latents" if read_options.get("window_s") else "csi"


def _describe_source(source: Source) -> tuple[tuple[int, ...], float, float, int]:
    """Return the signal's shape, rate in Hz, duration in seconds and number of gaps."""
    signal = source.read()  # `source.signal` would cache every file in memory.
    return signal.values.shape, signal.rate_hz, signal.duration_s, len(signal.gaps_s)


def _describe_recordings(recordings: list[Recording], path: Path) -> dict[str, Any]:
    """Read and summarize every file, which also validates it. `shape` totals the first stream's rows."""
    summaries: dict[str, dict[str, Any]] = {}
    sources = {source: stream for recording in recordings for stream, source in recording.sources.items()}
    descriptions = map_readable(_describe_source, sources)
    readable = descriptions.keys()
    recordings = [recording for recording in recordings if readable >= set(recording.sources.values())]
    for source, ((row_count, *row_shape), rate_hz, duration_s, gap_count) in descriptions.items():
        stream = sources[source]
        summary = summaries.setdefault(stream, {"files": Counter(), "rows": 0, "duration_s": 0.0, "gaps": 0})
        summary["files"][f"{' x '.join(map(str, row_shape))} at {rate_hz:g} Hz"] += 1
        summary["rows"] += row_count
        summary["duration_s"] += duration_s
        summary["gaps"] += gap_count
        if len(summaries) == 1 and summary["rows"] == row_count:
            first_signal: dict[str, Any] = {"stream": stream, "row": row_shape, "rate_hz": rate_hz}
    columns = dict.fromkeys(name for recording in recordings for name in recording.columns)
    return {
        "kind": first_signal["stream"] if [source.path for source in sources] == [path] else "recordings",
        "shape": [summaries[first_signal["stream"]]["rows"], *first_signal["row"]],
        "rate_hz": first_signal["rate_hz"],
        "recordings": len(recordings),
        **summaries,
        "activities": Counter(recording.activity or "(unlabelled)" for recording in recordings),
        "distinct_values": {
            name: len({recording.columns.get(name) for recording in recordings}) for name in columns
        },
    }
