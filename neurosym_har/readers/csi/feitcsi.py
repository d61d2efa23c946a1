"""Parser for FeitCSI captures from the Intel AX200 and AX210."""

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

# Size of the CSI, receive antennas, streams, subcarriers, sender.
_HEADER = struct.Struct("<I42x2B4xI12x6s198x")
_VALIDATED_SPANS = (0, 4), (46, 48), (52, 56), (68, 74)
_HOST_CLOCK_OFFSET, _CARD_CLOCK_OFFSET = 12, 88


class FeitCsiParser(RecordParser):
    record_start = re.compile(rb".{2}\0\0.{42}[\x01\x02]{2}.{6}\0\0", re.DOTALL)
    header_bytes = _HEADER.size

    def parse_record(self, data: bytes, offset: int) -> RecordInfo | None:
        csi_bytes, receiver_count, stream_count, subcarrier_count, sender = _HEADER.unpack_from(data, offset)
        is_valid = receiver_count in (1, 2) and stream_count in (1, 2) and 52 <= subcarrier_count <= 2048
        if not is_valid or csi_bytes != 4 * receiver_count * stream_count * subcarrier_count:
            return None
        return _HEADER.size + csi_bytes, make_full_layout(
            subcarrier_count, range(receiver_count), stream_count, sender.hex(":")
        )

    def make_run_pattern(self, data: bytes, offset: int, length: int) -> bytes:
        return make_record_pattern(data, offset, length, _VALIDATED_SPANS)

    def read_timestamps_us(self, data: bytes, offsets: np.ndarray) -> np.ndarray:
        card_us = read_scalars_at(data, offsets + _CARD_CLOCK_OFFSET, "<u4")
        return np.where(card_us > 0, card_us, read_scalars_at(data, offsets + _HOST_CLOCK_OFFSET, "<u4"))

    def decode(self, data: bytes, offsets: np.ndarray, layout: PacketLayout, stream_count: int) -> np.ndarray:
        csi_bytes = 4 * layout.subcarrier_count * len(layout.antennas)
        values = combine_complex_parts(read_bytes_at(data, offsets + _HEADER.size, csi_bytes).view("<i2"))
        by_receiver = values.reshape(len(offsets), -1, layout.stream_count, layout.subcarrier_count)
        return by_receiver.transpose(0, 3, 2, 1).reshape(len(offsets), layout.subcarrier_count, -1)
