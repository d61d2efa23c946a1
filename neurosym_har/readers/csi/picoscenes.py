"""Parser for PicoScenes `.csi` files from the QCA9300 and the Intel 5300."""

import re
import struct
from typing import NamedTuple

import numpy as np

from neurosym_har.errors import InputError
from neurosym_har.readers.csi import atheros, intel
from neurosym_har.readers.csi.packets import (
    PacketLayout,
    RecordInfo,
    RecordParser,
    make_full_layout,
    make_record_pattern,
    read_scalars_at,
)

_FRAME_HEADER, _SEGMENT_HEADER = struct.Struct("<I6sB"), struct.Struct("<IB")
_MAGIC = b"\x15\x03\x15\x20\x01\x00"
_MAX_FRAME_BYTES = 2**24
_QCA9300, _IWL5300 = 0x9300, 0x5300
# By the CSI segment's version: device, bandwidth, subcarriers, receivers, antenna order, size in bytes.
_CSI_HEADERS = {
    1: struct.Struct("<HxH20xHxBxBI"),
    2: struct.Struct("<HxH20xHxBxB2xI"),
    3: struct.Struct("<HxH20xHxB3xB2xI"),
    4: struct.Struct("<H2xH20xHxB3xB2xI"),
}


class _FrameInfo(NamedTuple):
    """A parsed frame. Offsets are relative to its start; `validated_spans` are the bytes that were parsed."""

    layout: PacketLayout
    clock_offset: int
    values_offset: int
    selection: int
    bandwidth_mhz: int
    validated_spans: list[tuple[int, int]]


class PicoScenesParser(RecordParser):
    record_start = re.compile(b".{4}" + re.escape(_MAGIC), re.DOTALL)
    header_bytes = _FRAME_HEADER.size
    _has_packets = False

    def parse_record(self, data: bytes, offset: int) -> RecordInfo | None:
        length, magic, _ = _FRAME_HEADER.unpack_from(data, offset)
        if magic != _MAGIC or not _FRAME_HEADER.size <= length <= _MAX_FRAME_BYTES:
            return None
        if offset + length + 4 > len(data):
            return length + 4, None
        try:
            return length + 4, self._parse_frame(data, offset).layout
        except struct.error, LookupError:
            return None

    def make_run_pattern(self, data: bytes, offset: int, length: int) -> bytes:
        return make_record_pattern(data, offset, length, self._parse_frame(data, offset).validated_spans)

    def read_timestamps_us(self, data: bytes, offsets: np.ndarray) -> np.ndarray:
        return read_scalars_at(data, offsets + self._read_frame_fields(data, offsets)[0], "<i8")

    def decode(self, data: bytes, offsets: np.ndarray, layout: PacketLayout, stream_count: int) -> np.ndarray:
        _, values_offset, selections, bandwidths_mhz = self._read_frame_fields(data, offsets)
        if layout.subcarrier_count == intel.SUBCARRIER_COUNT:
            values = intel.unpack_values(data, offsets + values_offset, selections, layout)
            is_40_mhz = bandwidths_mhz > 20
            return intel.reduce_spatial_streams(values, layout.stream_count, stream_count, is_40_mhz)
        value_count = layout.subcarrier_count * len(layout.antennas)
        values = atheros.unpack_values(data, offsets + values_offset, value_count)
        return values.reshape(len(offsets), layout.subcarrier_count, -1)

    def _read_frame_fields(self, data: bytes, offsets: np.ndarray) -> np.ndarray:
        """Return the integer fields of each `_FrameInfo`, shape (4, frame), parsing equal headers once."""
        fields, index = np.empty((4, len(offsets)), np.int64), 0
        while index < len(offsets):
            frame = self._parse_frame(data, int(offsets[index]))
            span_offsets = np.concatenate([np.arange(*span) for span in frame.validated_spans])
            next_offsets = offsets[index : index + 256]
            next_offsets = next_offsets[next_offsets + span_offsets[-1] < len(data)]
            span_bytes = np.frombuffer(data, np.uint8)[next_offsets[:, None] + span_offsets]
            run_length = int(np.append((span_bytes != span_bytes[0]).any(axis=1), True).argmax())
            fields[:, index : index + run_length] = np.array(frame[1:5])[:, None]
            index += run_length
        return fields

    def _parse_frame(self, data: bytes, frame_offset: int) -> _FrameInfo:
        length, _, segment_count = _FRAME_HEADER.unpack_from(data, frame_offset)
        frame, offset = data[frame_offset : frame_offset + length + 4], _FRAME_HEADER.size
        segments, validated_spans = {}, [(0, offset)]
        for _ in range(segment_count):
            size, name_bytes = _SEGMENT_HEADER.unpack_from(frame, offset)
            body_offset = offset + _SEGMENT_HEADER.size + name_bytes
            if body_offset + 2 > offset + 4 + size:
                raise LookupError
            name = frame[offset + _SEGMENT_HEADER.size : body_offset].rstrip(b"\0")
            segments[name] = body_offset + 2, offset + 4 + size
            validated_spans.append((offset, body_offset + 2))
            offset += 4 + size
        (basic_offset, basic_end), (csi_offset, csi_end) = segments[b"RxSBasic"], segments[b"CSI"]
        (sender,) = struct.unpack_from("<10x6s", frame, offset)
        header = self._get_csi_header(*struct.unpack_from("<2H", frame, csi_offset - 2))
        device, bandwidth, subcarrier_count, receiver_count, selection, size = header.unpack_from(
            frame, csi_offset
        )
        if device == _IWL5300:
            antenna_order, padding_bytes = intel.decode_antenna_order(selection, receiver_count), 12
            expected_subcarriers, stream_bytes = 30, 60
        else:
            antenna_order, padding_bytes = tuple(range(receiver_count)), 0
            expected_subcarriers, stream_bytes = (56, 140) if bandwidth == 20 else (114, 285)
        stream_count = (size - padding_bytes) // stream_bytes // max(receiver_count, 1)
        is_complete = csi_offset + header.size + size <= csi_end and basic_offset + 10 <= basic_end
        is_valid_shape = subcarrier_count == expected_subcarriers and receiver_count <= 3
        if not (antenna_order and is_complete and is_valid_shape and 1 <= stream_count <= 3):
            raise LookupError
        self._has_packets = True
        validated_spans += [(csi_offset, csi_offset + header.size), (offset + 10, offset + 16)]
        layout = make_full_layout(subcarrier_count, antenna_order, stream_count, sender.hex(":"))
        return _FrameInfo(
            layout, basic_offset + 2, csi_offset + header.size, selection, bandwidth, sorted(validated_spans)
        )

    def _get_csi_header(self, version: int, device: int) -> struct.Struct:
        if version in _CSI_HEADERS and device in (_QCA9300, _IWL5300):
            return _CSI_HEADERS[version]
        if self._has_packets:
            raise LookupError
        problem = f"is from the device {device:#06x}, and only the QCA9300 and the Intel 5300 are supported"
        if version not in _CSI_HEADERS:
            problem = (
                f"has CSI segments of version {version}, and only versions 1 to 4 are supported, which "
                "PicoScenes wrote until August 2023"
            )
        raise InputError(
            f"{self.name}: this PicoScenes file {problem}. Export its CSI as .mat or .npy with its toolbox."
        )
