"""Byte streams from a serial port, standard input, a growing file or Nexmon's UDP datagrams.

Every source yields a chunk at least every `POLL_INTERVAL_S`. The chunk is empty if nothing has arrived, so
the consumer can detect silence without blocking.
"""

import errno
import logging
import os
import re
import socket
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

import serial

from neurosym_har.errors import InputError
from neurosym_har.support.files import MEGABYTE, StrPath, check_input_file

STANDARD_INPUT = "-"
DEFAULT_BAUD_RATE = 921_600
# The signal counts as lost after this many seconds without a usable packet.
DEFAULT_TIMEOUT_S = 3.0
CHUNK_BYTES = MEGABYTE // 4
# Each chunk has a fixed processing cost, so data is batched for this long.
POLL_INTERVAL_S = 0.2
_MAX_BUFFER_BYTES = 4 * MEGABYTE
_MAX_DATAGRAM_BYTES = 2**16
# `Path` collapses the two slashes of a URL into one.
_UDP_PREFIX = re.compile(r"udp:[/\\]+", re.IGNORECASE)
_WINDOWS_PORT = re.compile(r"COM\d+", re.IGNORECASE)

_logger = logging.getLogger(__name__)
type _Chunks = Generator[bytes]


@contextmanager
def open_source(
    source: StrPath, baud_rate: int = DEFAULT_BAUD_RATE, idle_s: float | None = None
) -> Iterator[Iterator[bytes]]:
    """Open a live source of capture bytes.

    A serial port is reopened after a hang-up, and a file after it is truncated or replaced.

    Args:
        source: `-` for standard input, a serial port, `udp://HOST:PORT` to listen on, a named pipe or a file.
        baud_rate: The speed of a serial port, in bits per second.
        idle_s: End the stream once no byte has arrived for this many seconds. By default there is no limit.

    Yields:
        An iterator over chunks of at most `CHUNK_BYTES` bytes. A chunk is empty if nothing arrived within
        `POLL_INTERVAL_S`.

    Raises:
        InputError: If the source does not exist, is in use, or is an array file.
    """
    name = str(source)
    reader: AbstractContextManager[Iterator[bytes]]
    if name == STANDARD_INPUT:
        reader = _BackgroundReader(_read_until_end(get_unbuffered_stdin().read), is_blocking=True)
    elif _UDP_PREFIX.match(name):
        reader = _BackgroundReader(_read_datagrams(_bind_udp_socket(name)))
    elif _is_serial_port(name):
        reader = _BackgroundReader(_read_serial_port(_open_serial_port(name, baud_rate)))
    elif Path(name).is_fifo():
        reader = _BackgroundReader(_read_named_pipe(Path(name)), is_blocking=True)
    else:
        reader = closing(_follow_file(_check_capture_file(name)))
    with reader as chunks:
        yield _stop_when_idle(chunks, idle_s)


def growing_file(path: StrPath, idle_s: float | None = None) -> Iterator[bytes]:
    """Read a capture from its start and poll for appended bytes, as `tail -F` does.

    Args:
        path: The capture file.
        idle_s: The idle timeout in seconds. By default there is none.

    Returns:
        An iterator over chunks, as for `open_source`.

    Raises:
        InputError: If the file is missing or is an array file.
    """
    return _stop_when_idle(_follow_file(_check_capture_file(path)), idle_s)


def is_device_source(source: StrPath) -> bool:
    """Return whether `source` is standard input, a UDP address or a serial port, and so is always live."""
    name = str(source)
    return name == STANDARD_INPUT or bool(_UDP_PREFIX.match(name)) or _is_serial_port(name)


def get_source_name(source: StrPath) -> str:
    """Return the name of `source` for messages and tables."""
    return (
        "stdin"
        if str(source) == STANDARD_INPUT
        else re.sub(f"(?i)^{_UDP_PREFIX.pattern}", "udp://", str(source))
    )


def get_unbuffered_stdin() -> BinaryIO:
    """Return standard input for a daemon thread, which would hold a buffered reader's lock at shutdown."""
    return getattr(sys.stdin.buffer, "raw", sys.stdin.buffer)


class _BackgroundReader:
    """Reads on a thread, so that no data is dropped and no datagram is timestamped late during inference.

    Args:
        chunks: The source. Unless `is_blocking`, it yields at least every `POLL_INTERVAL_S`.
        is_blocking: Whether the source can block indefinitely, in which case its thread is not joined.
    """

    def __init__(self, chunks: _Chunks, is_blocking: bool = False) -> None:
        self._thread = threading.Thread(target=self._fill_buffer, args=[chunks], daemon=True)
        self._buffer, self._condition = bytearray(), threading.Condition()
        self._is_blocking, self._is_finished = is_blocking, False
        self._error: Exception | None = None

    def __enter__(self) -> Iterator[bytes]:
        self._thread.start()
        return self._drain_buffer()

    def __exit__(self, *_: object) -> None:
        self._finish()
        if not self._is_blocking:
            self._thread.join()

    def _finish(self) -> None:
        with self._condition:
            self._is_finished = True
            self._condition.notify_all()

    def _fill_buffer(self, chunks: _Chunks) -> None:
        try:
            for chunk in chunks:
                with self._condition:
                    self._buffer += chunk
                    if len(self._buffer) >= CHUNK_BYTES:
                        self._condition.notify_all()
                    self._condition.wait_for(
                        lambda: len(self._buffer) < _MAX_BUFFER_BYTES or self._is_finished
                    )
                if self._is_finished:
                    break
        except Exception as error:
            self._error = error
        finally:
            chunks.close()
            self._finish()

    def _drain_buffer(self) -> Iterator[bytes]:
        while not self._is_finished or self._buffer:
            with self._condition:
                self._condition.wait_for(
                    lambda: len(self._buffer) >= CHUNK_BYTES or self._is_finished, POLL_INTERVAL_S
                )
                chunk = bytes(self._buffer[:CHUNK_BYTES])
                del self._buffer[:CHUNK_BYTES]
                self._condition.notify_all()
            yield chunk
        if self._error:
            raise self._error


def _stop_when_idle(chunks: Iterator[bytes], idle_s: float | None) -> Iterator[bytes]:
    last_data_s = time.monotonic()
    for chunk in chunks:
        if not chunk and idle_s is not None and time.monotonic() - last_data_s >= idle_s:
            return
        yield chunk
        if chunk:
            last_data_s = time.monotonic()


def _read_until_end(read: Callable[[int], bytes]) -> _Chunks:
    """Yield chunks until end of file, or until a redirected terminal hangs up, which raises EIO."""
    try:
        yield from iter(partial(read, CHUNK_BYTES), b"")
    except OSError as error:
        if error.errno != errno.EIO:
            raise


def _read_named_pipe(path: Path) -> _Chunks:
    with path.open("rb", buffering=0) as pipe:
        yield from _read_until_end(pipe.read)


def _check_capture_file(path: StrPath) -> Path:
    from neurosym_har.readers.csi import detect_array_format

    if detect_array_format(path := check_input_file(path)):
        raise InputError(
            f"{path}: is an array file, and only packet captures can be followed. Pass it to predict, "
            "without --follow."
        )
    return path


def _follow_file(path: Path) -> _Chunks:
    while True:
        with path.open("rb", buffering=0) as file:
            while (chunk := file.read(CHUNK_BYTES)) or not _is_replaced(path, file.fileno(), file.tell()):
                yield chunk
                if len(chunk) < CHUNK_BYTES:
                    time.sleep(POLL_INTERVAL_S)
        _logger.warning("%s: was truncated or replaced. Reading it from its start.", path)


def _is_replaced(path: Path, descriptor: int, read_bytes: int) -> bool:
    try:
        status = path.stat()
    except FileNotFoundError:
        return False
    return status.st_size < read_bytes or not os.path.samestat(status, os.fstat(descriptor))


def _is_serial_port(name: str) -> bool:
    return Path(name).is_char_device() or (os.name == "nt" and bool(_WINDOWS_PORT.fullmatch(name)))


def _open_serial_port(name: str, baud_rate: int) -> serial.Serial:
    """Open a port in raw mode without echo, which would overflow the input buffer of ESP32-CSI-Tool."""
    try:
        return serial.Serial(name, baud_rate, timeout=POLL_INTERVAL_S, exclusive=True)
    except (OSError, ValueError) as error:
        raise InputError(
            f"{name}: cannot be opened as a serial port at {baud_rate} baud ({error}). Close other programs "
            "that use it, and check that your user has access (on Debian, the group dialout)."
        ) from None


def _read_serial_port(port: serial.Serial) -> _Chunks:
    with port:
        while True:
            try:
                # A read that waits for more bytes would discard those that it has if the port hangs up.
                yield port.read(port.in_waiting or 1)
            except OSError:
                _logger.warning("%s: disconnected. Waiting for it to return.", port.name)
                port.close()
                while not port.is_open:
                    yield b""
                    time.sleep(POLL_INTERVAL_S)
                    with suppress(OSError):
                        port.open()
                _logger.warning("%s: reconnected.", port.name)


def _bind_udp_socket(url: str) -> socket.socket:
    name, (host, _, port) = get_source_name(url), _UDP_PREFIX.sub("", url).rstrip("/").rpartition(":")
    if not host or not port.isdecimal() or not 0 < int(port) < 2**16:
        raise InputError(
            f"{name}: a UDP source must be udp://HOST:PORT, with a local address and a port from 1 to 65535. "
            "For Nexmon's broadcasts, write udp://255.255.255.255:5500."
        )
    receiver = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    try:
        receiver.bind((host, int(port)))
    except OSError as error:
        receiver.close()
        raise InputError(
            f"{name}: cannot listen there ({error.strerror}). Name an IPv4 address of this computer and a "
            "free port."
        ) from None
    receiver.settimeout(POLL_INTERVAL_S)
    return receiver


def _read_datagrams(receiver: socket.socket) -> _Chunks:
    """Convert Nexmon's datagrams to a pcap stream. They have no timestamps, so the arrival time is used."""
    from neurosym_har.readers.csi.nexmon import PCAP_FILE_HEADER, encode_pcap_record

    # The monotonic clock is unaffected by adjustments of the system time.
    header, epoch_offset_ns = PCAP_FILE_HEADER, time.time_ns() - time.monotonic_ns()
    with receiver:
        while True:
            record = b""
            with suppress(TimeoutError):
                datagram = receiver.recv(_MAX_DATAGRAM_BYTES)
                record = encode_pcap_record(datagram, (epoch_offset_ns + time.monotonic_ns()) // 1000)
            if record:
                record, header = header + record, b""
            yield record
