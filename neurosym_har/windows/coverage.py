"""Leakage detection: a record of the data used for fitting, identified by content instead of by path.

A signal is identified by `Source.digest`. A trimmed or converted copy is identified by shingling: a shingle
is a run of consecutive rows, and the hashes of a sample of the shingles are the signal's fingerprints. CSI
that was rescaled, rounded or had its antennas reordered is identified by its sketch (see `sketches`).
"""

import base64
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from neurosym_har.errors import InputError
from neurosym_har.recordings import Recording, Signal, Source, Stream
from neurosym_har.windows.cutting import TOLERANCE_S, Windows
from neurosym_har.windows.movement import compute_moving_mean
from neurosym_har.windows.sketches import CODE_DTYPE, compute_sketch, match_sketches, sum_bands

# A shingle spans enough rows to contain this many values, which makes chance collisions negligible.
_MIN_SHINGLE_VALUES = 24
_MAX_SUBCARRIERS = 64
# Only hashes divisible by this are retained. The sample depends on content alone, so a copy has the same one.
_SAMPLING_MODULUS = 4
_VALUES_PER_BLOCK = 2**21
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True, eq=False)
class Coverage:
    """A set of time intervals of files, with their fingerprints.

    Attributes:
        spans_s: Sorted, disjoint [start, stop] intervals in seconds, keyed by `Source.digest`.
        hashes: The sorted, unique fingerprints of those intervals.
        sketches: The bytes of the sketch of each interval of CSI.
    """

    spans_s: dict[str, list[list[float]]] = field(default_factory=dict)
    hashes: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))
    sketches: frozenset[bytes] = frozenset()

    @classmethod
    def from_windows(cls, windows: Windows) -> Coverage:
        by_digest: dict[str, list[list[float]]] = defaultdict(list)
        hashes, sketches = [np.empty(0, np.uint64)], set()
        for source, stream, _, spans_s in _iter_source_spans(windows):
            merged_s = _merge_spans(spans_s.tolist())
            by_digest[source.digest] += merged_s
            fingerprints = _get_fingerprints(source, stream)
            for span_s in merged_s:
                hashes.append(fingerprints.get_hashes(span_s))
                sketches.add(fingerprints.get_sketch(span_s).tobytes())
        merged_by_digest = {digest: _merge_spans(spans) for digest, spans in by_digest.items()}
        return cls(merged_by_digest, _merge_hashes(hashes), frozenset(sketches - {b""}))

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> Coverage:
        hashes = np.frombuffer(base64.b64decode(record["hashes"]), "<u8")
        return cls(record["spans_s"], hashes, frozenset(map(base64.b64decode, record.get("sketches", ()))))

    def to_json(self) -> dict[str, Any]:
        return {
            "spans_s": self.spans_s,
            "hashes": base64.b64encode(self.hashes.astype("<u8").data).decode(),
            "sketches": [base64.b64encode(sketch).decode() for sketch in sorted(self.sketches)],
        }

    def __or__(self, other: Coverage) -> Coverage:
        spans_s = {
            digest: _merge_spans(self.spans_s.get(digest, []) + other.spans_s.get(digest, []))
            for digest in self.spans_s | other.spans_s
        }
        return Coverage(spans_s, _merge_hashes([self.hashes, other.hashes]), self.sketches | other.sketches)

    def get_spans_s(self, source: Source) -> list[list[float]]:
        """Return the covered intervals of `source`. Files of format 1 and 2 key them by `byte_digest`."""
        return _merge_spans(self.spans_s.get(source.digest, []) + self.spans_s.get(source.byte_digest, []))

    def overlaps(self, windows: Windows) -> np.ndarray:
        """Return a mask of the windows that share a packet or a frame with the covered data."""
        is_overlapping = np.zeros(len(windows), dtype=bool)
        undecided: dict[_Fingerprints, list[tuple[np.ndarray, np.ndarray]]] = defaultdict(list)
        for source, stream, window_indices, spans_s in _iter_source_spans(windows):
            if covered_s := self.get_spans_s(source):
                starts_s, stops_s = np.array(covered_s).T
                started_count = np.searchsorted(starts_s, spans_s[:, 1] - TOLERANCE_S)
                ended_count = np.searchsorted(stops_s, spans_s[:, 0] + TOLERANCE_S)
                is_overlapping[window_indices] |= started_count > ended_count
            if (len(self.hashes) or self.sketches) and not is_overlapping[window_indices].all():
                fingerprints = _get_fingerprints(source, stream)
                is_overlapping[window_indices] |= self._match_hashes(fingerprints, spans_s)
                undecided[fingerprints].append((window_indices, spans_s))
        queries = list(undecided)
        references = [np.frombuffer(sketch, CODE_DTYPE) for sketch in sorted(self.sketches)]
        for index, _, code_indices in match_sketches([query.sketch for query in queries], references):
            for window_indices, spans_s in undecided[queries[index]]:
                starts, stops = code_indices.searchsorted(queries[index].find_code_ranges(spans_s)).T
                is_overlapping[window_indices] |= stops > starts
        return is_overlapping

    def _match_hashes(self, fingerprints: _Fingerprints, spans_s: np.ndarray) -> np.ndarray:
        """Return whether each (span, 2) time interval contains a covered shingle."""
        if not len(self.hashes):
            return np.zeros(len(spans_s), dtype=bool)
        starts, stops = fingerprints.find_hash_ranges(spans_s).T
        offset = starts.min()
        hashes = fingerprints.hashes[offset : stops.max()]
        candidates = self.hashes.take(np.searchsorted(self.hashes, hashes), mode="clip")
        match_counts = np.append(0, np.cumsum(candidates == hashes))
        return match_counts[stops - offset] > match_counts[starts - offset]


def find_duplicate_groups(windows: Windows) -> np.ndarray:
    """Group the recordings that are copies of one clip, so that a cross-validation fold can hold them all.

    Copies share packets or frames of their reference stream. CSI may also be rescaled, rounded or slightly
    noisy, or have its antennas reordered. Disjoint spans of one file are not copies.

    Args:
        windows: The result of `make_windows`, or a subset.

    Returns:
        Each window's group, consecutive from 0, shape (window,). All windows of a recording are in one group.
        The numbers depend on the data alone, not on paths, labels or the order of the recordings.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    recording_indices, inverse = np.unique(windows.recording_indices, return_inverse=True)
    clips = [_identify_clip(windows.recordings[index], windows.sources[index]) for index in recording_indices]
    fingerprints_by_key = dict(clips)
    index_by_key = {key: index for index, key in enumerate(sorted(fingerprints_by_key))}
    hashes = [fingerprints_by_key[key].get_hashes(key[1]) for key in index_by_key]
    sketches = [fingerprints_by_key[key].get_sketch(key[1]) for key in index_by_key]
    # The graph links each clip to the first clip that has one of its hashes, and to its sketch's matches.
    owners = np.repeat(np.arange(len(hashes)), list(map(len, hashes)))
    first_owners = pd.Series(owners).groupby(np.concatenate([np.empty(0, np.uint64), *hashes]), sort=False)
    matches = np.array([match[:2] for match in match_sketches(sketches, sketches)], int).reshape(-1, 2)
    edges = np.hstack([[owners, first_owners.transform("first")], matches.T])
    graph = coo_array((np.ones(edges.shape[1]), edges), shape=(len(hashes), len(hashes)))
    groups = connected_components(graph, directed=False)[1].astype(np.int64)
    return groups[[index_by_key[key] for key, _ in clips]][inverse]


def _identify_clip(
    recording: Recording, source: Source
) -> tuple[tuple[str, tuple[float, float]], _Fingerprints]:
    """Return the digest of `source` with the recording's interval on its clock, and its fingerprints."""
    stream = next(stream for stream, candidate in recording.sources.items() if candidate is source)
    offset_s = recording.get_clock_offset_s(stream)
    stop_s = source.signal.duration_s if recording.end_s is None else recording.end_s + offset_s
    return (source.digest, (recording.start_s + offset_s, stop_s)), _get_fingerprints(source, stream)


def _iter_source_spans(windows: Windows) -> Iterator[tuple[Source, Stream, np.ndarray, np.ndarray]]:
    """Yield each source, its stream, its window indices, and their (window, 2) intervals on its clock."""
    for recording, window_indices in windows.group_by_recording():
        for stream, source in recording.sources.items():
            start_s = windows.start_s[window_indices] + recording.get_clock_offset_s(stream)
            yield source, stream, window_indices, np.stack([start_s, start_s + windows.length_s], axis=1)


def _merge_spans(spans_s: list[list[float]]) -> list[list[float]]:
    merged_s: list[list[float]] = []
    for start_s, stop_s in sorted(spans_s):
        if merged_s and start_s <= merged_s[-1][1] + TOLERANCE_S:
            merged_s[-1][1] = max(merged_s[-1][1], stop_s)
        else:
            merged_s.append([start_s, stop_s])
    return merged_s


def _merge_hashes(hashes: list[np.ndarray]) -> np.ndarray:
    return np.sort(pd.unique(np.concatenate(hashes)))


@dataclass(frozen=True, eq=False)
class _Fingerprints:
    """The hashes of a signal's sampled shingles with their start and stop times, and its sketch."""

    hashes: np.ndarray
    start_s: np.ndarray
    stop_s: np.ndarray
    sketch: np.ndarray
    rate_hz: float

    def find_hash_ranges(self, spans_s: np.ndarray) -> np.ndarray:
        """Return the [start, stop) index range of the shingles inside each (span, 2) time interval."""
        starts = np.searchsorted(self.start_s, spans_s[:, 0])
        return np.stack([starts, np.searchsorted(self.stop_s, spans_s[:, 1]).clip(min=starts)], axis=1)

    def find_code_ranges(self, spans_s: np.ndarray) -> np.ndarray:
        """Return the [start, stop) index range of the codes with both rows inside each time interval."""
        return (np.rint(spans_s * self.rate_hz) - [0, 1]).clip(0, len(self.sketch)).astype(np.int64)

    def get_hashes(self, span_s: Sequence[float]) -> np.ndarray:
        return self.hashes[slice(*self.find_hash_ranges(np.array([span_s]))[0])]

    def get_sketch(self, span_s: Sequence[float]) -> np.ndarray:
        return self.sketch[slice(*self.find_code_ranges(np.array([span_s]))[0])]


_NO_SHINGLES = np.empty(0, np.uint64), np.empty(0), np.empty(0)
_NO_FINGERPRINTS = _Fingerprints(*_NO_SHINGLES, np.empty(0, CODE_DTYPE), 1.0)
_fingerprint_cache: WeakKeyDictionary[Source, _Fingerprints] = WeakKeyDictionary()


def _get_fingerprints(source: Source, stream: Stream) -> _Fingerprints:
    """Return a file's cached fingerprints. Video has none, because re-encoding changes its pixels."""
    if stream != "video" and source not in _fingerprint_cache:
        try:
            _fingerprint_cache[source] = _compute_fingerprints(source.signal, stream)
        except InputError:  # An unreadable stream cannot have been used for fitting.
            _fingerprint_cache[source] = _NO_FINGERPRINTS
    return _fingerprint_cache.get(source, _NO_FINGERPRINTS)


def _compute_fingerprints(signal: Signal, stream: Stream) -> _Fingerprints:
    block_rows = max(1, _VALUES_PER_BLOCK // int(np.prod(signal.values.shape[1:])))
    row_hashes, bands = [], []
    for start in range(0, signal.values.shape[0], block_rows):
        rows = signal.values[start : start + block_rows]
        if stream == "csi":
            rows = np.abs(rows[:, :: -(-rows.shape[1] // _MAX_SUBCARRIERS)])
            bands.append(sum_bands(rows))
        bits = np.ascontiguousarray(rows, np.float32).reshape(len(rows), -1).view(np.uint32)
        # CSI keeps the amplitude's leading bits, which survive conversion.
        row_hashes.append(_hash_rows((bits + 0x400) >> 11 if stream == "csi" else bits))
    if not row_hashes:
        return _NO_FINGERPRINTS
    shingles = _sample_shingles(np.concatenate(row_hashes), bits.shape[1], stream, signal.rate_hz)
    sketch = compute_sketch(np.concatenate(bands)) if bands else _NO_FINGERPRINTS.sketch
    return _Fingerprints(*shingles, sketch, signal.rate_hz)


def _sample_shingles(
    row_hashes: np.ndarray, values_per_row: int, stream: Stream, rate_hz: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the hashes, start times and stop times of the sampled shingles."""
    # Exclude rows equal to a neighbour: gap filler and frozen or repeated packets match in unrelated files.
    is_distinct = np.append(True, row_hashes[1:] != row_hashes[:-1])
    is_distinct &= np.append(is_distinct[1:], True)
    # A row of latents is a whole window, so it must be identifiable alone. Its few values are not rounded.
    min_values, modulus = (4, 1) if stream == "latents" else (_MIN_SHINGLE_VALUES, _SAMPLING_MODULUS)
    shingle_rows = -(-min_values // values_per_row)
    if len(row_hashes) < shingle_rows:
        return _NO_SHINGLES
    hashes = row_hashes if shingle_rows == 1 else _hash_rows(sliding_window_view(row_hashes, shingle_rows))
    is_sampled = (compute_moving_mean(is_distinct, shingle_rows) == 1) & (hashes % modulus == 0)
    # Times are row centres, so rounding errors cannot move them across a window boundary.
    start_s = (np.flatnonzero(is_sampled) + 0.5) / rate_hz
    return hashes[is_sampled], start_s, start_s + (shingle_rows - 1) / rate_hz


def _hash_rows(rows: np.ndarray) -> np.ndarray:
    """Return a polynomial hash of each row, with the high bits XORed into the low bits."""
    hashes = rows.astype(np.uint64) @ np.cumprod(np.full(rows.shape[1], _HASH_MULTIPLIER))
    return hashes ^ (hashes >> np.uint64(32))
