"""The packet types and parser base classes that all capture formats share."""

import re
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate, groupby
from typing import ClassVar, NamedTuple

import numpy as np


class PacketLayout(NamedTuple):
    """A packet's dimensions and sender. `antennas` are sorted (spatial stream, receive antenna) pairs."""

    subcarrier_count: int
    antennas: tuple[tuple[int, int], ...]
    sender: str = ""

    @property
    def stream_count(self) -> int:
        return self.antennas[-1][0] + 1

    def is_superset_of(self, other: PacketLayout) -> bool:
        if self is other:
            return True
        is_same_link = (self.subcarrier_count, self.sender) == (other.subcarrier_count, other.sender)
        return is_same_link and set(other.antennas) <= set(self.antennas)

    def __str__(self) -> str:
        streams, receivers = (sorted(set(indices)) for indices in zip(*self.antennas, strict=True))
        text = f"{self.subcarrier_count} subcarriers x {len(receivers)} rx"
        if receivers[-1] >= len(receivers):
            text += f" ({'+'.join(str(receiver + 1) for receiver in receivers)})"
        return f"{text} x {len(streams)} tx" + (f" from {self.sender}" if self.sender else "")


@lru_cache(maxsize=256)
def make_full_layout(
    subcarrier_count: int, receivers: Iterable[int], stream_count: int, sender: str = ""
) -> PacketLayout:
    """Return the layout with every combination of the given receive antennas and spatial streams."""
    pairs = tuple((stream, receiver) for stream in range(stream_count) for receiver in sorted(receivers))
    return PacketLayout(subcarrier_count, pairs, sender)


@dataclass(eq=False)
class PacketBatch:
    """Undecoded packets in arrival order. Packet `i` starts at `data[offsets[i]]`.

    `labels` is empty, or has each packet's label if the format can store one.
    """

    data: bytes
    offsets: np.ndarray
    timestamps_us: np.ndarray
    layouts: list[PacketLayout]
    labels: Sequence[str] = ()

    @classmethod
    def from_tuples(cls, packets: list[tuple[bytes, int, PacketLayout]]) -> PacketBatch:
        """Build a batch from each packet's (payload, timestamp in µs, layout)."""
        payloads, timestamps_us, layouts = zip(*packets, strict=True) if packets else ((), (), ())
        offsets = np.array([0, *accumulate(map(len, payloads))])[:-1]
        return cls(b"".join(payloads), offsets, np.array(timestamps_us, np.int64), list(layouts))

    @classmethod
    def concatenate(cls, batches: list[PacketBatch]) -> PacketBatch:
        batches = [batch for batch in batches if batch] or batches[:1]
        if len(batches) == 1:
            return batches[0]
        bases = accumulate((len(batch.data) for batch in batches), initial=0)
        return cls(
            b"".join(batch.data for batch in batches),
            np.concatenate([batch.offsets + base for batch, base in zip(batches, bases, strict=False)]),
            np.concatenate([batch.timestamps_us for batch in batches]),
            [layout for batch in batches for layout in batch.layouts],
            [label for batch in batches for label in batch.labels],
        )

    def __len__(self) -> int:
        return len(self.layouts)

    def take(self, indices: np.ndarray) -> PacketBatch:
        """Select the packets at increasing `indices`, discarding the bytes before the first."""
        offsets = self.offsets[indices]
        skipped_bytes = offsets[0] if len(offsets) else len(self.data)
        layouts = [self.layouts[index] for index in indices.tolist()]
        labels = [self.labels[index] for index in indices.tolist()] if self.labels else ()
        return PacketBatch(
            self.data[skipped_bytes:], offsets - skipped_bytes, self.timestamps_us[indices], layouts, labels
        )

    @cached_property
    def indices_by_layout(self) -> dict[PacketLayout, np.ndarray]:
        """The packet indices of each layout."""
        if self.layouts and self.layouts.count(self.layouts[0]) == len(self):
            return {self.layouts[0]: np.arange(len(self))}
        layout_indices: dict[PacketLayout, list[int]] = defaultdict(list)
        start = 0
        for layout, group in groupby(self.layouts):
            count = len(list(group))
            layout_indices[layout] += range(start, start + count)
            start += count
        return {layout: np.array(indices) for layout, indices in layout_indices.items()}


def read_scalars_at(data: bytes, offsets: np.ndarray, dtype: str) -> np.ndarray:
    """Read one `dtype` scalar at each byte offset."""
    count = max(len(data) - np.dtype(dtype).itemsize + 1, 0)
    return np.ndarray(count, dtype, data, strides=1)[offsets]


def read_bytes_at(data: bytes, offsets: np.ndarray, size: int) -> np.ndarray:
    """Read `size` bytes at each offset, as an array of shape (offset, byte)."""
    return np.ndarray((len(data) - size + 1, size), np.uint8, data, strides=(1, 1))[offsets]


def combine_complex_parts(pairs: np.ndarray) -> np.ndarray:
    """Convert an array whose last axis interleaves real and imaginary parts to complex64."""
    return np.ascontiguousarray(pairs, np.float32).view(np.complex64)


class Parser(ABC):
    """An incremental parser from bytes to packets. Its output is independent of the chunk boundaries.

    Attributes:
        name: The source's name in messages.
        format: The specified or detected capture format.
        dropped_counts: The amount of discarded input by reason, such as "damaged bytes".
        first_error: For a text format, a sentence with the number and fault of the first discarded line.
    """

    clock_bits: ClassVar[int] = 32

    def __init__(self, name: str, format: str) -> None:
        self.name, self.format = name, format
        self.dropped_counts: Counter[str] = Counter()
        self.first_error = ""

    @abstractmethod
    def feed(self, data: bytes, final: bool) -> PacketBatch:
        """Consume `data` and return the packets that it completes. `final` marks the end of input."""

    @abstractmethod
    def decode(self, data: bytes, offsets: np.ndarray, layout: PacketLayout, stream_count: int) -> np.ndarray:
        """Decode packets of one layout to complex64 values of shape (packet, subcarrier, antenna).

        The caller keeps the first `stream_count` spatial streams, which matters if the sender mixes them.
        """


# A record's length in bytes, and its packet's layout (None if the record has no CSI).
RecordInfo = tuple[int, PacketLayout | None]


class RecordParser(Parser):
    """A parser of length-prefixed binary records.

    No format has a checksum, so a packet is accepted only if another packet or the end of input follows it.
    After corrupt data, the parser resynchronizes at the next match of `record_start`.
    """

    record_start: ClassVar[re.Pattern[bytes]]
    header_bytes: ClassVar[int]

    def __init__(self, name: str, format: str) -> None:
        super().__init__(name, format)
        self._pending, self._is_synchronized = b"", True

    @abstractmethod
    def parse_record(self, data: bytes, offset: int) -> RecordInfo | None:
        """Parse the header at `offset`, even if the record extends past `data`. Return None if invalid."""

    @abstractmethod
    def read_timestamps_us(self, data: bytes, offsets: np.ndarray) -> np.ndarray:
        """Read the device timestamp of the record at each offset."""

    def make_run_pattern(self, data: bytes, offset: int, length: int) -> bytes | None:
        """Return a regular expression for records with the same `parse_record` result as this one.

        One match then validates a run of such records, ten times as fast as parsing each.
        """
        return None

    def feed(self, data: bytes, final: bool) -> PacketBatch:
        data, offset = self._pending + data, 0
        end, last_header_offset = len(data), len(data) - self.header_bytes
        record_offsets: list[int] = []
        layouts: list[PacketLayout] = []
        unconfirmed: RecordInfo | None = None
        while offset <= last_header_offset:
            if not self._is_synchronized:
                match = self.record_start.search(data, offset)
                self._is_synchronized = match is not None and match.start() <= last_header_offset
                resume_offset = match.start() if match and self._is_synchronized else last_header_offset + 1
                self.dropped_counts["damaged bytes"] += resume_offset - offset
                offset = resume_offset
                continue
            record = self.parse_record(data, offset)
            if record is None:
                self.dropped_counts["damaged bytes"] += 1
                if unconfirmed:
                    self.dropped_counts["damaged bytes"] += unconfirmed[0]
                    del record_offsets[-1], layouts[-1]
                offset, unconfirmed, self._is_synchronized = offset + 1, None, False
                continue
            length, layout = record
            if offset + length > end:
                break
            stop = offset + length
            # A record without CSI is too weakly validated to confirm the preceding packet.
            if layout:
                if record == unconfirmed and (run_pattern := self.make_run_pattern(data, offset, length)):
                    stop = _find_run_end(run_pattern, data, stop)
                record_offsets += range(offset, stop, length)
                layouts += [layout] * ((stop - offset) // length)
                unconfirmed = record
            offset = stop
        self._pending = data[offset:]
        if final:
            reason = "bytes of an unfinished last packet" if self._is_synchronized else "damaged bytes"
            self.dropped_counts[reason] += end - offset
        elif unconfirmed:
            self._pending = data[record_offsets[-1] : record_offsets[-1] + unconfirmed[0]] + self._pending
            del record_offsets[-1], layouts[-1]
        offsets = np.fromiter(record_offsets, np.int64, len(record_offsets))
        return PacketBatch(data, offsets, self.read_timestamps_us(data, offsets).astype(np.int64), layouts)


def make_record_pattern(data: bytes, offset: int, length: int, spans: Iterable[tuple[int, int]]) -> bytes:
    """Build a regular expression for records that equal this one in the sorted (start, stop) `spans`."""
    pattern, position = b"", 0
    for start, stop in spans:
        pattern += b".{%d}%b" % (start - position, re.escape(data[offset + start : offset + stop]))
        position = stop
    return pattern + b".{%d}" % (length - position)


def _find_run_end(record_pattern: bytes, data: bytes, offset: int) -> int:
    match = re.compile(b"(?:%b)*" % record_pattern, re.DOTALL).match(data, offset)
    return match.end() if match else offset
