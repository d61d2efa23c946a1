"""Capture reading throughput against csiread, which neither validates records nor resamples."""

import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import csiread
import numpy as np

from benchmarks.harness import SHARED_DATA, measure_throughput, print_throughput
from neurosym_har.errors import Notice
from neurosym_har.readers.csi import describe_csi, read_csi
from neurosym_har.readers.csi.esp32 import Esp32Parser
from neurosym_har.readers.csi.resampling import PacketResampler, join_row_blocks

TARGET_PACKET_COUNT = 20_000
# For each sample file: its header size in bytes, and a csiread constructor for its layout.
SAMPLES: dict[str, tuple[int, Callable[[str], Any]]] = {
    "intel5300/sample_0x1_ap.dat": (0, partial(csiread.Intel, nrxnum=3, ntxnum=2, if_report=False)),
    "atheros/ath_csi_1.dat": (0, partial(csiread.Atheros, nrxnum=3, ntxnum=2, if_report=False)),
    "nexmon/example_4366c0.pcap": (24, partial(csiread.Nexmon, chip="4366c0", bw=80, if_report=False)),
    "picoscenes/rx_by_qca9300.csi": (
        0,
        partial(csiread.Picoscenes, pl_size={"CSI": (56, 3, 1)}, if_report=False),
    ),
    "esp32_csi_tool/example_csi.csv": (0, partial(csiread.ESP32, if_report=False)),
}


def benchmark_reading(title: str, paths: list[Path], make_csiread_reader: Callable[[str], Any]) -> None:
    packet_count = sum(describe_csi(path)["shape"][0] for path in paths)

    def read_all(read: Callable[[str], object]) -> int:
        for path in paths:
            read(str(path))
        return packet_count

    workloads = {
        "read_csi": partial(read_all, read_csi),
        "csiread, given the layout": partial(read_all, lambda path: make_csiread_reader(path).read()),
    }
    print_throughput(title, measure_throughput(workloads, rounds=3), "packets")


def measure_resampling_error(paths: list[Path]) -> None:
    """Print the mean squared amplitude error of resampled bursty logs on every tenth packet, held out."""
    errors: dict[bool, list[float]] = {False: [], True: []}
    for path in paths:
        parser, rate_hz = Esp32Parser(path.name, "esp32"), read_csi(path).rate_hz
        packets = parser.feed(path.read_bytes(), final=True)
        layout, packet_indices = max(packets.indices_by_layout.items(), key=lambda item: len(item[1]))
        values = parser.decode(packets.data, packets.offsets[packet_indices], layout, 1)
        times_s = (packets.timestamps_us[packet_indices] - packets.timestamps_us[packet_indices[0]]) / 1e6
        is_held_out = np.arange(len(packet_indices)) % 10 == 5
        for bursty, squared_errors in errors.items():
            blocks = PacketResampler(rate_hz, rate_hz, bursty).feed(
                times_s[~is_held_out], values[~is_held_out], final=True
            )
            rows = join_row_blocks(path, blocks, rate_hz).values
            nearest = np.rint(times_s[is_held_out] * rate_hz).astype(int).clip(0, len(rows) - 1)
            pair = np.abs([rows[nearest], values[is_held_out]])
            squared_errors.append(np.mean(np.diff(pair / pair.mean(axis=(2, 3), keepdims=True), axis=0) ** 2))
    print(f"\nSquared error: {np.mean(errors[True]):.4f} averaged, {np.mean(errors[False]):.4f} picked")


def main() -> None:
    if not SHARED_DATA.is_dir():
        print("Skipped: needs the real captures in ../shared/data.")
        return
    warnings.simplefilter("ignore", Notice)  # A repeated sample's timestamps reset at each copy.
    for name in "wiar", "rooms":
        clips = sorted((SHARED_DATA / name).glob("*/*.dat"))
        benchmark_reading(
            f"{name}, {len(clips)} files", clips, partial(csiread.Intel, nrxnum=3, ntxnum=1, if_report=False)
        )
    measure_resampling_error(sorted((SHARED_DATA / "limbs").glob("*_[0-9].csv")))
    with tempfile.TemporaryDirectory() as directory:
        logs = sorted((SHARED_DATA / "limbs").glob("*_1.csv"))
        for log in logs:  # csiread cannot parse a header row.
            Path(directory, log.name).write_bytes(log.read_bytes().partition(b"\n")[2])
        headerless_paths = [Path(directory, log.name) for log in logs]
        benchmark_reading(
            f"limbs, {len(logs)} bursty logs", headerless_paths, partial(csiread.ESP32, if_report=False)
        )
        for name, (header_bytes, make_csiread_reader) in SAMPLES.items():
            sample, path = SHARED_DATA / "formats" / name, Path(directory, "capture")
            data, repeat_count = sample.read_bytes(), TARGET_PACKET_COUNT // describe_csi(sample)["shape"][0]
            path.write_bytes(data[:header_bytes] + data[header_bytes:] * repeat_count)
            benchmark_reading(f"{name} x {repeat_count}", [path], make_csiread_reader)
