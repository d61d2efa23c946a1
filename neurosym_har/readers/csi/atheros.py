"""Parser for Atheros CSI Tool logs of either byte order."""

import re
import struct

import numpy as np

from neurosym_har.readers.csi.packets import (
    PacketLayout,
    RecordInfo,
    RecordParser,
    combine_complex_parts,
    make_full_layout,
    make_record_pattern,
    read_bytes_at,
    read_scalars_at,
)

_HEADERS = struct.Struct("<H8xH6x3B4xH"), struct.Struct(">H8xH6x3B4xH")
_VALIDATED_SPANS = (0, 2), (10, 12), (18, 21), (25, 27)


def unpack_values(data: bytes, offsets: np.ndarray, value_count: int) -> np.ndarray:
    """Unpack `value_count` values per packet. Five bytes hold two values as 10-bit parts, imaginary first."""
    packed = read_bytes_at(data, offsets, value_count * 5 // 2)
    parts = np.empty((packed.size // 5, 4), np.float32)
    for byte_index, part_index in enumerate([1, 0, 3, 2]):
        words = np.ndarray(len(parts), "<i2", packed, offset=byte_index, strides=5).copy()
        words <<= 6 - 2 * byte_index
        words >>= 6
        parts[:, part_index] = words
    return combine_complex_parts(parts).reshape(len(offsets), value_count)


class AtherosParser(RecordParser):
    record_start = re.compile(rb".{18}[\x38\x72][\x01-\x03]{2}", re.DOTALL)
    header_bytes = _HEADERS[0].size
    _has_started = False

    def parse_record(self, data: bytes, offset: int) -> RecordInfo | None:
        is_first_record, self._has_started = not self._has_started, True
        for header in _HEADERS:
            length, csi_bytes, subcarrier_count, receiver_count, stream_count, payload_bytes = (
                header.unpack_from(data, offset)
            )
            if length != 25 + csi_bytes + payload_bytes:
                continue
            if not csi_bytes:
                return length + 2, None
            expected_bytes = subcarrier_count * receiver_count * stream_count * 20 // 8
            is_valid_shape = subcarrier_count in (56, 114) and max(receiver_count, stream_count) <= 3
            if is_valid_shape and 0 < expected_bytes <= csi_bytes <= expected_bytes + 8:
                return length + 2, make_full_layout(subcarrier_count, range(receiver_count), stream_count)
        # Some versions of the tool start the file with one byte that marks the byte order.
        return (1, None) if is_first_record and data[offset] in (0x00, 0xFF) else None

    def make_run_pattern(self, data: bytes, offset: int, length: int) -> bytes:
        return make_record_pattern(data, offset, length, _VALIDATED_SPANS)

    def read_timestamps_us(self, data: bytes, offsets: np.ndarray) -> np.ndarray:
        length, csi_bytes, payload_bytes = (
            read_scalars_at(data, offsets + offset, "<u2").astype(int) for offset in (0, 10, 25)
        )
        is_little_endian = length == 25 + csi_bytes + payload_bytes
        little_endian_us, big_endian_us = (read_scalars_at(data, offsets + 2, order + "i8") for order in "<>")
        return np.where(is_little_endian, little_endian_us, big_endian_us)

    def decode(self, data: bytes, offsets: np.ndarray, layout: PacketLayout, stream_count: int) -> np.ndarray:
        value_count = layout.subcarrier_count * len(layout.antennas)
        values = unpack_values(data, offsets + self.header_bytes, value_count)
        order = np.arange(values.shape[1]).reshape(layout.subcarrier_count, -1, layout.stream_count).mT
        return values.take(order.reshape(layout.subcarrier_count, -1), axis=1)
