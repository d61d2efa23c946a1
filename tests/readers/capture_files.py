"""Encoders for each capture format, written from its specification, for captures with known values."""

import struct

import numpy as np

SENDER = bytes.fromhex("02a0b0c0d0e1")
ESP_COLUMNS = (
    "type,id,mac,rssi,rate,sig_mode,mcs,bandwidth,smoothing,not_sounding,aggregation,stbc,fec_coding,sgi,"
    "noise_floor,ampdu_cnt,channel,secondary_channel,local_timestamp,ant,sig_len,rx_state,len,first_word,data"
)


def make_random_csi(packet_count, subcarrier_count, antenna_count, seed=0):
    parts = np.random.default_rng(seed).integers(
        -100, 100, (2, packet_count, subcarrier_count, antenna_count)
    )
    return (parts[0] + 1j * parts[1]).astype(np.complex64)


def _pack_bits(fields):
    packed = offset = 0
    for value, width in fields:
        packed |= (int(value) % 2**width) << offset
        offset += width
    return packed.to_bytes(-(-offset // 8), "little")


def _encode_intel_payload(packet, order, stream_count):
    """`packet` is (30, antenna), stream by stream; chain j holds the antenna order[j]."""
    chains = packet.reshape(30, stream_count, -1)[:, :, [sorted(order).index(antenna) for antenna in order]]
    fields = []
    for subcarrier in chains:
        fields += [
            (0, 3),
            *((part, 8) for value in subcarrier.T.ravel() for part in (value.real, value.imag)),
        ]
    return _pack_bits(fields), sum(antenna << 2 * chain for chain, antenna in enumerate(order))


def _pack_10_bit_values(values):
    return _pack_bits((part, 10) for value in values for part in (value.imag, value.real))


def encode_intel_packet(packet, timestamps_us, order=(2, 0, 1)):
    stream_count = packet.shape[1] // len(order)
    payload, selection = _encode_intel_payload(packet, order, stream_count)
    header = struct.pack(
        "<I4x2B5xBH2x", timestamps_us % 2**32, len(order), stream_count, selection, len(payload)
    )
    return struct.pack(">HB", len(payload) + 21, 0xBB) + header + payload


def encode_atheros_packet(packet, timestamps_us, endian="<", payload=b"hello"):
    subcarrier_count, stream_count = len(packet), packet.shape[1] // 2
    data = _pack_10_bit_values(packet.reshape(subcarrier_count, stream_count, 2).transpose(0, 2, 1).ravel())
    sizes = (
        25 + len(data) + len(payload),
        timestamps_us % 2**32,
        len(data),
        subcarrier_count,
        2,
        stream_count,
        len(payload),
    )
    return struct.pack(endian + "HQH6x3B4xH", *sizes) + data + payload


def encode_pcap_header(magic=0xA1B2C3D4, endian="<", link=1):
    return struct.pack(endian + "I2H4I", magic, 2, 4, 0, 0, 2**18, link)


def encode_nexmon_packet(
    packet, timestamps_us, version=0x65, sender=SENDER, endian="<", ticks_per_us=1, cores=None
):
    records = b""
    for core in cores or range(packet.shape[1]):
        values = np.stack([packet[:, core].real, packet[:, core].imag], axis=1).astype("<i2").tobytes()
        frame = b"\xff" * 6 + b"NEXMON" + bytes(30) + b"\x11" * 4 + sender
        frame += struct.pack("<4H", timestamps_us // 1000 % 2**16, core, 0, version) + values
        seconds, fraction = divmod(timestamps_us, 10**6)
        records += (
            struct.pack(endian + "4I", seconds, fraction * ticks_per_us, len(frame), len(frame)) + frame
        )
    return records


def encode_picoscenes_packet(packet, timestamps_us, device=0x9300, order=(0, 1)):
    def encode_segment(name, version, body):
        return struct.pack(f"<IB{len(name)}sH", len(name) + 3 + len(body), len(name), name, version) + body

    data, selection = (
        _encode_intel_payload(packet, order, 1)
        if device == 0x5300
        else (_pack_10_bit_values(packet.ravel()), 0)
    )
    csi = struct.pack("<HbH20xH2BxB2xI", device, 1, 20, len(packet), 1, len(order), selection, len(data))
    body = encode_segment(b"RxSBasic", 1, struct.pack("<HQ16x", device, timestamps_us)) + encode_segment(
        b"CSI", 2, csi + data
    )
    body += bytes(10) + SENDER + bytes(12)
    return struct.pack("<2IHB", len(body) + 7, 0x20150315, 1, 2) + body


def encode_feitcsi_packet(packet, timestamps_us):
    """Two receive antennas. The file has each antenna's streams together."""
    values = packet.reshape(len(packet), -1, 2).T
    data = np.stack([values.real, values.imag], axis=-1).astype("<i2").tobytes()
    fields = len(data), 2, values.shape[1], len(packet), SENDER, timestamps_us % 2**32
    return struct.pack("<I42x2B4xI12x6s14xI180x", *fields) + data


def encode_esp32_packet(packet, timestamps_us, sender="02:a0:b0:c0:d0:e1"):
    values = ",".join(f"{value.imag:.0f},{value.real:.0f}" for value in packet[:, 0])
    fields = f"-40,11,1,7,0,1,1,0,0,0,0,-90,0,6,0,{timestamps_us % 2**32},0,66,0,{2 * len(packet)},0"
    return f'CSI_DATA,1,{sender},{fields},"[{values}]"\n'.encode()


# By format: the packet encoder, file header, subcarrier count and antenna count.
FORMATS = {
    "intel5300": (encode_intel_packet, b"", 30, 3),
    "atheros": (encode_atheros_packet, b"", 56, 4),
    "nexmon": (encode_nexmon_packet, encode_pcap_header(), 64, 1),
    "picoscenes": (encode_picoscenes_packet, b"", 56, 2),
    "feitcsi": (encode_feitcsi_packet, b"", 56, 4),
    "esp32": (encode_esp32_packet, ESP_COLUMNS.encode() + b"\n", 64, 1),
}


def make_capture(format, clocks_us, **options):
    """Return a capture's file header, the bytes of each packet, and the encoded CSI values."""
    encode, header, subcarrier_count, antenna_count = FORMATS[format]
    values = make_random_csi(len(clocks_us), subcarrier_count, antenna_count)
    if format == "nexmon":
        values[:, [0, *range(28, 36)]] = 0
    pairs = zip(values, clocks_us, strict=True)
    return header, [encode(packet, int(timestamps_us), **options) for packet, timestamps_us in pairs], values


def make_timestamps_us(packet_count, rate_hz=50, start_us=1_000_000):
    return start_us + np.rint(np.arange(packet_count) * 1e6 / rate_hz).astype(int)
