"""Detection of signal loss on a live capture, by the wall clock."""

import time
from dataclasses import dataclass

from neurosym_har.readers.csi import CaptureReader

# A board needs this long to boot and associate, so the timeout is longer until its first packet.
STARTUP_TIMEOUT_S = 30.0


@dataclass(frozen=True)
class SignalChange:
    """The loss or the return of the signal.

    Attributes:
        is_present: Whether usable packets arrive from now on.
        stream_s: The time of the last row before the loss, or of the first after it, in seconds of stream.
    """

    is_present: bool
    stream_s: float


class SilenceTimer:
    """Measures for how long a capture has been polled without delivering usable packets.

    Args:
        capture: The reader of the stream.
        timeout_s: The seconds of silence after which the signal counts as lost.
    """

    def __init__(self, capture: CaptureReader, timeout_s: float) -> None:
        self._capture, self._timeout_s = capture, timeout_s
        self._packet_count = 0
        self._silent_since_s: float | None = None

    def has_expired(self, has_new_rows: bool) -> bool:
        """Register one call of `capture.feed`, and return whether the silence has lasted for the timeout."""
        packet_count, now_s = self._capture.packet_count, time.monotonic()
        # The first packets produce no rows until the rate and the layout have been estimated.
        is_probing = self._capture.layout is None and packet_count > self._packet_count
        self._packet_count = packet_count
        if has_new_rows or is_probing:
            self._silent_since_s = None
            return False
        if self._silent_since_s is None:
            self._silent_since_s = now_s
        timeout_s = self._timeout_s if packet_count else max(self._timeout_s, STARTUP_TIMEOUT_S)
        return now_s - self._silent_since_s >= timeout_s
