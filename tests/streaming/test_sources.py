"""Live sources on a pseudo-terminal, a UDP socket and files."""

import os
import pty
import socket
import termios
import time
import tty
from contextlib import closing

import pytest

import neurosym_har as nh
from neurosym_har.errors import InputError
from neurosym_har.streaming import growing_file, open_source
from tests.readers.capture_files import encode_nexmon_packet
from tests.streaming.scenes import (
    encode_scene,
    read_until,
    simulate_scene,
    summarise_messages,
    wait_until,
)

FALL_THEN_IDLE = ("idle", 4), ("fall", 2), ("idle", 2)
FALL_THEN_LOSS = ["start fall", "end fall", "signal_lost"]


class PseudoTerminal:
    """A serial device behind a stable symbolic link, as in /dev/serial/by-id."""

    def __init__(self, link):
        self.master, self.slave = pty.openpty()
        link.unlink(missing_ok=True)
        link.symlink_to(os.ttyname(self.slave))
        self.link = link

    def is_echoing(self):
        return bool(termios.tcgetattr(self.slave)[tty.LFLAG] & termios.ECHO)

    def write(self, data):
        with os.fdopen(os.dup(self.master), "wb") as file:
            file.write(data)

    def close(self):
        self.link.unlink()
        os.close(self.master)
        os.close(self.slave)


def test_unplugged_port_reconnects_without_losing_or_repeating_a_fall(fall_model, tmp_path, caplog):
    monitor, link = nh.Monitor(nh.Live(fall_model, timeout_s=0.5)), tmp_path / "ttyUSB0"
    device = PseudoTerminal(link)
    with open_source(link) as chunks:
        with closing(device):
            assert not device.is_echoing()
            device.write(encode_scene(*FALL_THEN_IDLE) + b"CSI_DATA,1,02:a0")
            messages = read_until(monitor, chunks, "start")
        messages += read_until(monitor, chunks, "signal_lost")
        with closing(PseudoTerminal(link)) as device:
            wait_until(lambda: "reconnected" in caplog.text)
            assert not device.is_echoing()
            device.write(b"ets Jun  8 2016 rst:0x1 (POWERON_RESET)\n" + encode_scene(*FALL_THEN_IDLE))
            messages += read_until(monitor, chunks, "signal_lost")
    assert summarise_messages(messages) == [*FALL_THEN_LOSS, "signal_restored", *FALL_THEN_LOSS]


def test_port_in_use_is_refused(tmp_path):
    with (
        closing(PseudoTerminal(tmp_path / "port")) as device,
        open_source(device.link),
        pytest.raises(InputError, match="Close other programs"),
        open_source(device.link),
    ):
        pass


def test_hang_up_of_redirected_stdin_reports_the_event_in_progress(fall_model, tmp_path, monkeypatch):
    device, live = PseudoTerminal(tmp_path / "port"), nh.Live(fall_model)
    tty.setraw(device.slave)
    with os.fdopen(os.dup(device.slave)) as stdin:
        monkeypatch.setattr("sys.stdin", stdin)
        with open_source("-") as chunks:
            with closing(device):
                device.write(encode_scene(("idle", 4), ("fall", 2)))
                wait_until(lambda: live.stream_s > 5.9, lambda: live.feed(next(chunks)))
            assert [event.activity for event in live.events(chunks)][-1] == "fall"


def test_stalled_udp_sender_reports_the_fall_and_the_loss(fall_model, monkeypatch):
    # Each datagram advances the receiver's clock by 20 ms, so that the test need not run in real time.
    arrivals = []
    monkeypatch.setattr(time, "monotonic_ns", lambda: arrivals.append(0) or len(arrivals) * 20_000_000)
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        address = probe.getsockname()
    monitor = nh.Monitor(nh.Live(fall_model, timeout_s=0.3))
    with (
        open_source(f"udp://127.0.0.1:{address[1]}") as chunks,
        socket.socket(type=socket.SOCK_DGRAM) as sender,
    ):
        sender.sendto(b"not CSI", address)
        for index, packet in enumerate(simulate_scene(*FALL_THEN_IDLE)):
            sender.sendto(encode_nexmon_packet(packet, 0)[16 + 42 :], address)
            wait_until(lambda: len(arrivals) > index - 50)  # noqa: B023
        assert summarise_messages(read_until(monitor, chunks, "signal_lost")) == FALL_THEN_LOSS
    assert (monitor.live.capture.format, monitor.live.capture.rate_hz) == ("nexmon", 50)


@pytest.mark.parametrize("url", ["udp://5500", "udp://127.0.0.1", "udp://127.0.0.1:70000"])
def test_malformed_udp_address_is_refused(url):
    with pytest.raises(InputError, match="udp://HOST:PORT"), open_source(url):
        pass


@pytest.mark.parametrize("is_rotated", [False, True], ids=["truncated", "rotated"])
def test_restarted_file_is_read_from_its_start(tmp_path, is_rotated):
    (path := tmp_path / "capture.dat").write_text("first capture")
    chunks = growing_file(path, idle_s=0)
    assert next(chunks) == b"first capture"
    if is_rotated:
        path.rename(tmp_path / "old.dat")
    path.write_text(expected := "a longer second capture" if is_rotated else "second")
    assert b"".join(chunks) == expected.encode()
