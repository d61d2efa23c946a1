"""Parser for Linux 802.11n CSI Tool logs from the Intel 5300."""

import re
import struct
from functools import cache, lru_cache
from itertools import product

import numpy as np

from neurosym_har.readers.csi.packets import (
    PacketLayout,
    RecordInfo,
    RecordParser,
    combine_complex_parts,
    make_full_layout,
    read_bytes_at,
    read_scalars_at,
)

SUBCARRIER_COUNT = 30
_HEADER = struct.Struct("<3s8x2s5x3s2x")
_CLOCK_OFFSET, _SELECTION_OFFSET, _RATE_OFFSET = 3, 18, 21
_CSI_CODE, _FRAME_CODES, _40_MHZ_FLAG = 0xBB, range(0xC0, 0xC4), 0x800
# The Intel 5300's spatial mapping matrices at 20 and 40 MHz (sm_matrices.m in the CSI Tool).
_THREE_STREAM_PHASE_CYCLES = (
    np.array(
        [[[-15, -99, 9], [69, 65, 13], [-39, 37, 65]], [[-15, -39, 69], [-111, -55, -107], [21, -83, -55]]]
    )
    / 240
)
_SPATIAL_MAPPING = {
    1: np.ones((2, 1, 1)),
    2: np.array([[[1, 1], [1, -1]], [[1, 1j], [1j, 1]]]) / np.sqrt(2),
    3: np.exp(2j * np.pi * _THREE_STREAM_PHASE_CYCLES) / np.sqrt(3),
}


def decode_antenna_order(selection: int, chain_count: int) -> tuple[int, ...] | None:
    """Return the antenna of each receive chain (sorted by signal strength), or None if invalid."""
    antennas = tuple(selection >> 2 * chain & 3 for chain in range(min(chain_count, 4)))
    return antennas if len(set(antennas) - {3}) == chain_count > 0 else None


def unpack_values(
    data: bytes, offsets: np.ndarray, selections: np.ndarray, layout: PacketLayout
) -> np.ndarray:
    """Unpack 8-bit values to shape (packet, subcarrier, antenna), undoing the antenna permutation."""
    stream_count, receiver_count = layout.stream_count, len(layout.antennas) // layout.stream_count
    subcarrier_offsets, shifts = _compute_subcarrier_offsets(len(layout.antennas))
    size = int(subcarrier_offsets[-1]) + 4
    chain_table = _compute_chain_table(receiver_count)
    chain_offsets = offsets + (2 * stream_count * chain_table - 1).take(selections, axis=1)
    pairs = np.empty((len(offsets), SUBCARRIER_COUNT, stream_count, receiver_count), "<u2")
    for stream, receiver in product(range(stream_count), range(receiver_count)):
        packed = read_bytes_at(data, chain_offsets[receiver] + 2 * stream, size)
        words = np.ndarray((size - 3, len(offsets)), "<u4", packed, strides=(1, size))
        pairs[..., stream, receiver] = (words[subcarrier_offsets] >> shifts).T
    return combine_complex_parts(pairs.view(np.int8)).reshape(len(offsets), SUBCARRIER_COUNT, -1)


def reduce_spatial_streams(
    values: np.ndarray, sent_count: int, selected_count: int, is_40_mhz: np.ndarray
) -> np.ndarray:
    """Remap the first `selected_count` spatial streams as if only those had been transmitted.

    The spatial mapping from streams to transmit antennas depends on the stream count, so a change in that
    count would otherwise look like movement.
    """
    if selected_count == sent_count:
        return values
    unmixing = _SPATIAL_MAPPING[sent_count].conj().mT[..., :selected_count]
    remixing = (unmixing @ _SPATIAL_MAPPING[selected_count])[is_40_mhz.astype(int)]
    by_stream = values.reshape(len(values), SUBCARRIER_COUNT, sent_count, -1)
    by_stream[:, :, :selected_count] = np.einsum("pcsr,psk->pckr", by_stream, remixing)
    return by_stream.reshape(values.shape)


@cache
def _compute_subcarrier_offsets(antenna_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each subcarrier's byte offset, and the right shift that extracts a value from its 32-bit word.

    Words start one byte early, so that the last word ends inside the record.
    """
    # A subcarrier has 3 padding bits, then 16 bits for each stream of each receive chain.
    bits = 3 + np.arange(SUBCARRIER_COUNT) * (3 + 16 * antenna_count)
    return bits // 8, (8 + bits[:, None] % 8).astype(np.uint32)


@cache
def _compute_chain_table(receiver_count: int) -> np.ndarray:
    """Return the receive chain of each antenna for every selection byte, shape (antenna, 256)."""
    return np.argsort(np.arange(256) >> 2 * np.arange(receiver_count)[:, None] & 3, axis=0)


@lru_cache(maxsize=1024)
def _parse_header(prefix: bytes, dimensions: bytes, tail: bytes) -> RecordInfo | None:
    (receiver_count, stream_count), antennas = dimensions, decode_antenna_order(tail[0], dimensions[0])
    size = 60 * receiver_count * stream_count + 12
    declared_sizes = int.from_bytes(prefix[:2], "big") - 21, int.from_bytes(tail[1:], "little")
    if prefix[2] == _CSI_CODE and antennas and 1 <= stream_count <= 3 and declared_sizes == (size, size):
        return size + _HEADER.size, make_full_layout(SUBCARRIER_COUNT, antennas, stream_count)
    length = int.from_bytes(prefix[:2], "big")
    return (length + 2, None) if prefix[2] in _FRAME_CODES and 10 < length <= 4096 else None


@lru_cache(maxsize=256)
def _make_run_pattern(prefix: bytes, dimensions: bytes, tail: bytes, length: int) -> bytes:
    antennas = set(decode_antenna_order(tail[0], dimensions[0]) or ())
    chain_count = dimensions[0]
    selections = bytes(n for n in range(256) if set(decode_antenna_order(n, chain_count) or ()) == antennas)
    parts = map(re.escape, (prefix, dimensions, selections, tail[1:]))
    return b"%b.{8}%b.{5}[%b]%b" % tuple(parts) + b".{%d}" % (length - _RATE_OFFSET)


class Intel5300Parser(RecordParser):
    record_start = re.compile(rb"[\x00-\x02].\xbb.{8}[\x01-\x03]{2}", re.DOTALL)
    header_bytes = _HEADER.size

    def parse_record(self, data: bytes, offset: int) -> RecordInfo | None:
        return _parse_header(*_HEADER.unpack_from(data, offset))

    def make_run_pattern(self, data: bytes, offset: int, length: int) -> bytes:
        return _make_run_pattern(*_HEADER.unpack_from(data, offset), length)

    def read_timestamps_us(self, data: bytes, offsets: np.ndarray) -> np.ndarray:
        return read_scalars_at(data, offsets + _CLOCK_OFFSET, "<u4")

    def decode(self, data: bytes, offsets: np.ndarray, layout: PacketLayout, stream_count: int) -> np.ndarray:
        selections = read_scalars_at(data, offsets + _SELECTION_OFFSET, "u1")
        values = unpack_values(data, offsets + _HEADER.size, selections, layout)
        if stream_count == layout.stream_count:
            return values
        is_40_mhz = read_scalars_at(data, offsets + _RATE_OFFSET, "<u2") & _40_MHZ_FLAG > 0
        return reduce_spatial_streams(values, layout.stream_count, stream_count, is_40_mhz)
