"""Parser for Nexmon CSI pcap files, which have one UDP record per core and spatial stream of a packet."""

import re
import struct

import numpy as np

from neurosym_har.errors import InputError
from neurosym_har.readers.csi.packets import (
    PacketBatch,
    PacketLayout,
    RecordInfo,
    RecordParser,
    combine_complex_parts,
    make_record_pattern,
    read_bytes_at,
    read_scalars_at,
)
from neurosym_har.readers.formats import NEXMON_CHIPS

# By pcap magic number: the byte order, and the timestamp ticks per microsecond.
PCAP_VARIANTS = {
    b"\xd4\xc3\xb2\xa1": ("<", 1),
    b"\xa1\xb2\xc3\xd4": (">", 1),
    b"\x4d\x3c\xb2\xa1": ("<", 1000),
    b"\xa1\xb2\x3c\x4d": (">", 1000),
}
_CHIP_BY_VERSION = {
    0x0001: "4339",
    **dict.fromkeys((0x0065, 0xA6DC), "43455c0"),
    **dict.fromkeys((0x0003, 0xDEAD), "4358"),
    **dict.fromkeys((0x006A, 0xE834), "4366c0"),
}
# Mantissa and exponent bits of the chips that pack a value as two mantissas with a shared exponent.
_FLOAT_BITS = {"4358": (9, 5), "4366c0": (12, 6)}
# Subcarriers without channel data: the 802.11ac DC and guard subcarriers, and the three that the firmware
# overwrites with status words (28 to 30 at 20 MHz, otherwise 0 to 2).
UNUSED_SUBCARRIERS = {64: np.r_[0, 28:36], 128: np.r_[0:3, 59:70, 127], 256: np.r_[0:3, 123:134, 255]}
_CSI_HEADER = struct.Struct("<2s2x6s2x2B4x")
_FILE_HEADER_BYTES, _RECORD_HEADER_BYTES, _NETWORK_HEADER_BYTES = 24, 16, 42
_CSI_OFFSET = _RECORD_HEADER_BYTES + _NETWORK_HEADER_BYTES
_SEQUENCE_OFFSET, _VERSION_OFFSET, _VALUES_OFFSET = (
    _CSI_OFFSET + 10,
    _CSI_OFFSET + 16,
    _CSI_OFFSET + _CSI_HEADER.size,
)
_VALIDATED_SPANS = (
    (8, 16),
    (22, 28),
    (_CSI_OFFSET, _CSI_OFFSET + 2),
    (_CSI_OFFSET + 4, _SEQUENCE_OFFSET),
    (_CSI_OFFSET + 12, _CSI_OFFSET + 14),
)

# Little-endian with microsecond timestamps, version 2.4, Ethernet frames.
PCAP_FILE_HEADER = struct.pack("<I2H4I", 0xA1B2C3D4, 2, 4, 0, 0, 2**18, 1)


def encode_pcap_record(datagram: bytes, timestamp_us: int) -> bytes:
    """Wrap the payload of a live UDP datagram as a pcap record. Return b"" if it does not contain CSI."""
    if not datagram.startswith(b"\x11\x11"):
        return b""
    frame = (b"\xff" * 6 + b"NEXMON").ljust(_NETWORK_HEADER_BYTES, b"\0") + datagram
    return struct.pack("<4I", *divmod(timestamp_us, 10**6), len(frame), len(frame)) + frame


class NexmonParser(RecordParser):
    record_start = re.compile(rb".{22}NEXMON", re.DOTALL)
    header_bytes = 28
    clock_bits = 64

    def __init__(self, name: str, format: str) -> None:
        super().__init__(name, format)
        self._byte_order, self._ticks_per_us, self._chip = "", 1, format.partition("-")[2]
        self._records_by_antenna: dict[tuple[int, int], bytes] = {}
        self._packet_key: tuple[int, str, int] = (0, "", 0)
        self._timestamp_us = 0

    def parse_record(self, data: bytes, offset: int) -> RecordInfo | None:
        if not self._byte_order:
            return self._parse_file_header(data[offset : offset + _FILE_HEADER_BYTES])
        fraction, captured_bytes, original_bytes = struct.unpack_from(self._byte_order + "4x3I", data, offset)
        if not 14 <= captured_bytes <= original_bytes <= 2**18:
            return None
        length = _RECORD_HEADER_BYTES + captured_bytes
        if data[offset + 22 : offset + 28] != b"NEXMON":
            return (length, None) if fraction < self._ticks_per_us * 10**6 else None
        # Some firmware adds four bytes to some records.
        subcarrier_count = (length - _VALUES_OFFSET) // 8 * 2
        if subcarrier_count not in UNUSED_SUBCARRIERS:
            return None
        if offset + length > len(data):
            return length, None
        magic, sender, low, high = _CSI_HEADER.unpack_from(data, offset + _CSI_OFFSET)
        if magic != b"\x11\x11":
            return None
        antennas = (((low | high) >> 3 & 7, (low | high) & 7),)
        return length, PacketLayout(subcarrier_count, antennas, sender.hex(":"))

    def make_run_pattern(self, data: bytes, offset: int, length: int) -> bytes:
        return make_record_pattern(data, offset, length, _VALIDATED_SPANS)

    def read_timestamps_us(self, data: bytes, offsets: np.ndarray) -> np.ndarray:
        dtype = self._byte_order + "u4"
        seconds, fraction = (read_scalars_at(data, offsets + offset, dtype) for offset in (0, 4))
        return seconds.astype(np.int64) * 10**6 + fraction // self._ticks_per_us

    def feed(self, data: bytes, final: bool) -> PacketBatch:
        """Consume `data` and return the completed packets, each assembled from its records."""
        records = super().feed(data, final)
        sequence_numbers = read_scalars_at(records.data, records.offsets + _SEQUENCE_OFFSET, "<u2").tolist()
        columns = records.offsets.tolist(), records.timestamps_us.tolist(), records.layouts, sequence_numbers
        packets, parts = [], self._records_by_antenna
        for offset, timestamps_us, layout, sequence_number in zip(*columns, strict=True):
            subcarrier_count, (antenna,), sender = layout
            key = subcarrier_count, sender, sequence_number
            # Some firmware always reports sequence number 0, so a repeated antenna also starts a packet.
            if parts and (antenna in parts or self._packet_key != key):
                packets.append(self._assemble_packet())
            if not parts:
                self._timestamp_us, self._packet_key = timestamps_us, key
            end = offset + _VALUES_OFFSET + 4 * subcarrier_count
            parts[antenna] = records.data[offset + _VERSION_OFFSET : end]
        if final and parts:
            packets.append(self._assemble_packet())
        return PacketBatch.from_tuples(packets)

    def decode(self, data: bytes, offsets: np.ndarray, layout: PacketLayout, stream_count: int) -> np.ndarray:
        self._chip = self._chip or self._identify_chip(read_scalars_at(data, offsets, "<u2"))
        record_bytes = 2 + 4 * layout.subcarrier_count
        record_offsets = offsets[:, None] + record_bytes * np.arange(len(layout.antennas))
        packed = read_bytes_at(data, record_offsets.ravel() + 2, 4 * layout.subcarrier_count)
        if self._chip in _FLOAT_BITS:
            values = _unpack_floats(packed.view("<i4"), *_FLOAT_BITS[self._chip])
        else:
            values = combine_complex_parts(packed.view("<i2"))
        values[:, UNUSED_SUBCARRIERS[layout.subcarrier_count]] = 0
        return np.ascontiguousarray(values.reshape(len(offsets), -1, layout.subcarrier_count).mT)

    def _assemble_packet(self) -> tuple[bytes, int, PacketLayout]:
        antennas = tuple(sorted(self._records_by_antenna))
        payload = b"".join(map(self._records_by_antenna.pop, antennas))
        return payload, self._timestamp_us, PacketLayout(self._packet_key[0], antennas, self._packet_key[1])

    def _parse_file_header(self, header: bytes) -> RecordInfo:
        variant = PCAP_VARIANTS.get(header[:4])
        if variant is None or struct.unpack(variant[0] + "I", header[20:]) != (1,):
            raise InputError(
                f"{self.name}: not a pcap file of Ethernet frames. Record with tcpdump -i wlan0 -w, or "
                "convert a pcapng file with editcap -F pcap."
            )
        self._byte_order, self._ticks_per_us = variant
        return _FILE_HEADER_BYTES, None

    def _identify_chip(self, versions: np.ndarray) -> str:
        version = int(np.bincount(versions).argmax())
        if version not in _CHIP_BY_VERSION:
            raise InputError(
                f"{self.name}: the chip version {version:#06x} is unknown, and the value encoding depends "
                f"on the chip. Set format to one of {', '.join(f'nexmon-{chip}' for chip in NEXMON_CHIPS)}."
            )
        return _CHIP_BY_VERSION[version]


def _unpack_floats(words: np.ndarray, mantissa_bits: int, exponent_bits: int) -> np.ndarray:
    """Unpack Nexmon's floats, scaling each record by a power of two to 11 bits as Nexmon's parser does."""
    exponent = words << 32 - exponent_bits >> 32 - exponent_bits
    parts = words >> exponent_bits + mantissa_bits, words >> exponent_bits
    magnitudes = [part & 2 ** (mantissa_bits - 1) - 1 for part in parts]
    scale = ((exponent + 127) << 23).view(np.float32)  # 2**exponent, much faster than ldexp.
    largest = ((magnitudes[0] | magnitudes[1]).astype(np.float32) * scale).max(axis=1, keepdims=True)
    scale *= np.ldexp(np.float32(1), 11 - np.frexp(largest)[1])
    values = np.empty((*words.shape, 2), np.float32)
    for index, (part, magnitude) in enumerate(zip(parts, magnitudes, strict=True)):
        signed = magnitude * (1 - (part >> mantissa_bits - 2 & 2))
        values[..., index] = (signed.astype(np.float32) * scale).astype(np.int32)
    return combine_complex_parts(values)[..., 0]
