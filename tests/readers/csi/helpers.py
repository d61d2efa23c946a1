"""Helpers shared by the CSI reader tests."""

import h5py
import numpy as np
import scipy.io

from neurosym_har.readers.csi.capture import PARSERS
from tests.readers.capture_files import make_capture


def decode_all_packets(path, format):
    parser = PARSERS[format](str(path), format)
    packets = parser.feed(path.read_bytes(), final=True)
    assert not parser.dropped_counts.total()
    return [
        parser.decode(packets.data, packets.offsets[[index]], layout, layout.stream_count)[0]
        for index, layout in enumerate(packets.layouts)
    ]


def to_stream_major(packet):
    return packet.transpose(0, 2, 1).reshape(len(packet), -1)


def read_with_timestamps(read_capture, clocks_us, **read_options):
    """Read a capture with these timestamps. Return the signal and the source packet index of each row."""
    header, records, values = make_capture("esp32", clocks_us)
    signal = read_capture(header, *records, **read_options)
    index = {packet.tobytes(): packet_index for packet_index, packet in enumerate(values)}
    return signal, [index[row.tobytes()] for row in signal.values]


def save_matlab_v73(path, variables):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, values in variables.items():
            values = np.ascontiguousarray(np.atleast_2d(values).T)
            if values.dtype.kind == "c":
                values = values.astype("c16").view([("real", "f8"), ("imag", "f8")])
            file.create_dataset(name, data=values, compression="gzip")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")


WRITERS = {
    "c.npy": lambda path, variables: np.save(path, variables["csi"]),
    "f.npy": lambda path, variables: np.save(path, np.asfortranarray(variables["csi"])),
    "z.npz": lambda path, variables: np.savez_compressed(path, **variables),
    "v5.mat": scipy.io.savemat,
    "v7.mat": lambda path, variables: scipy.io.savemat(path, variables, do_compression=True),
    "v73.mat": save_matlab_v73,
}
