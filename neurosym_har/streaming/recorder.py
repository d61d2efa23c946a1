"""A prompted recording session, which saves the raw capture and labels spans of it in a manifest."""

import math
import os
import re
from collections.abc import Callable, Sequence
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO, Self

from neurosym_har.errors import InputError
from neurosym_har.readers.csi import CaptureReader, RowBlock
from neurosym_har.streaming.signal_state import SilenceTimer
from neurosym_har.streaming.sources import DEFAULT_TIMEOUT_S
from neurosym_har.streaming.takes import Take, TakeManifest

# The packet rate and loss are measured over at least this long before the first take.
LINK_CHECK_S = 5.0
# If a prompt is later than this on the capture's clock, the schedule is shifted to the prompt.
_MAX_PROMPT_DELAY_S = 1.0
# Chunks are processed in slices, so that a fast replay passes through the same states as a live stream.
_SLICE_BYTES = 4096
_HIGH_LOSS_FRACTION = 0.2


class Recorder:
    """A context manager that prompts for takes and records them. The capture's own clock times the takes.

    Every byte is written as it arrives, and every complete take is added to the manifest at once. A take
    that contains a gap is repeated.

    Args:
        capture: The reader of the source, which has not been fed yet.
        manifest: The manifest, in whose directory the capture is created.
        takes: The takes in the order of recording.
        subject: The person's identifier.
        countdown_s: The seconds between the announcement of a take and its start.
        show_prompt: Shows one line to the person.
        format: The value of the manifest's column `format`, if the capture needs one.

    Attributes:
        rows: The manifest rows of the saved takes.
        capture_path: The raw capture, once the context has been entered.
        link: `rate_hz`, and `loss`, the fraction of expected packets that are missing; empty until measured.

    Raises:
        InputError: If `subject` is empty.
    """

    def __init__(
        self,
        capture: CaptureReader,
        manifest: TakeManifest,
        takes: Sequence[Take],
        subject: str,
        countdown_s: float,
        show_prompt: Callable[[str], object],
        format: str | None = None,
    ) -> None:
        if not subject.strip():
            raise InputError("subject must name the person, such as p1; got an empty string.")
        self._capture, self._manifest, self._takes, self._subject = capture, manifest, takes, subject.strip()
        self._countdown_s, self._show_prompt, self._format = countdown_s, show_prompt, format
        self._repetition_offset = manifest.get_last_repetition(self._subject)
        self._silence_timer, self._is_signal_lost = SilenceTimer(capture, DEFAULT_TIMEOUT_S), False
        self.rows: list[dict[str, Any]] = []
        self.link: dict[str, float] = {}
        self._stop_row = 0
        # The scheduled start of the current take, and the latest countdown value shown; 0 once it has begun.
        self._take_start_s, self._shown_countdown = math.inf, math.inf

    def __enter__(self) -> Self:
        self._session = f"{datetime.now():%Y%m%d-%H%M%S}"
        stem = f"{re.sub(r'\W', '_', self._subject)[:50]}_{self._session}"
        self._file, self.capture_path = _create_capture_file(self._manifest.path.parent, stem)
        self._show_prompt(f"Measuring the link for {LINK_CHECK_S:g} s.")
        return self

    def __exit__(self, *_: object) -> None:
        is_empty = not self._file.tell()
        self._file.close()
        if is_empty:
            self.capture_path.unlink()

    @property
    def is_complete(self) -> bool:
        """Whether every take has been saved."""
        return len(self.rows) == len(self._takes)

    def feed(self, data: bytes, is_backlog: bool = False) -> None:
        """Save the next bytes of the capture, and advance the session to their time.

        Args:
            data: The next chunk, or b"" while nothing arrives.
            is_backlog: Whether the bytes were captured before the session, so that no take may begin in them.

        Raises:
            InputError: If the capture is unreadable, or the manifest cannot be written.
        """
        self._file.write(data)
        self._file.flush()
        has_new_rows = False
        for offset in range(0, len(data), _SLICE_BYTES):
            for block in self._capture.feed(data[offset : offset + _SLICE_BYTES]):
                self._process_block(block, is_backlog)
                has_new_rows = True
        is_signal_lost = self._silence_timer.has_expired(has_new_rows)
        if is_signal_lost and not self._is_signal_lost:
            self._show_prompt("No signal. Check the sender and the receiver, or stop with Ctrl-C.")
        self._is_signal_lost = is_signal_lost

    def redo_take(self) -> None:
        """Repeat the take in progress or, during a countdown, the previous one. Its raw data is kept."""
        if not self.link:
            return
        if self.rows and (self._shown_countdown or self.is_complete):
            self._manifest.remove_row(self.rows.pop())
        self._show_prompt("Repeating the take.")
        self._schedule_take(self._stream_s)

    @property
    def _stream_s(self) -> float:
        return self._stop_row / self._capture.resampler.rate_hz

    def _process_block(self, block: RowBlock, is_backlog: bool) -> None:
        has_gap, self._stop_row = block.start_row > self._stop_row, block.start_row + len(block.values)
        if is_backlog or self.is_complete:
            return
        if not self.link:
            if self._stream_s >= LINK_CHECK_S:
                self._report_link()
                self._schedule_take(LINK_CHECK_S)
        elif has_gap and block.start_row > self._take_start_s * self._capture.resampler.rate_hz:
            self._show_prompt("The signal was interrupted. Repeating the take.")
            self._schedule_take(self._stream_s)
        elif self._stream_s >= (stop_s := self._take_start_s + self._takes[len(self.rows)].duration_s):
            self._save_take(stop_s)
            self._schedule_take(stop_s)
        if self.link and not self.is_complete:
            self._show_countdown()

    def _report_link(self) -> None:
        capture, resampler = self._capture, self._capture.resampler
        loss = max(1 - resampler.used_packet_count / resampler.row_count, 0.0)
        self.link = {"rate_hz": resampler.rate_hz, "loss": round(loss, 3)}
        self._show_prompt(f"{capture.layout}: {resampler.rate_hz:g} packets per second, {loss:.0%} lost.")
        if loss > _HIGH_LOSS_FRACTION:
            self._show_prompt("That loss is high. Lower the sender's rate, or raise the baud rate.")

    def _schedule_take(self, prompt_s: float) -> None:
        if self.is_complete:
            return
        if self._stream_s - prompt_s > _MAX_PROMPT_DELAY_S:
            prompt_s = self._stream_s
        self._take_start_s, self._shown_countdown = round(prompt_s + self._countdown_s, 3), math.inf
        take = self._takes[len(self.rows)]
        self._show_prompt(f"Take {len(self.rows) + 1} of {len(self._takes)}. Get ready: {take.instruction}.")

    def _show_countdown(self) -> None:
        countdown = max(math.ceil(self._take_start_s - self._stream_s), 0)
        if countdown < self._shown_countdown:
            self._shown_countdown, take = countdown, self._takes[len(self.rows)]
            self._show_prompt(
                f"  {countdown}" if countdown else f"  Go: {take.instruction} ({take.duration_s:g} s)"
            )

    def _save_take(self, stop_s: float) -> None:
        os.fsync(self._file.fileno())
        take = self._takes[len(self.rows)]
        row = {
            "csi": self.capture_path,
            "activity": take.activity,
            "subject": self._subject,
            "session": self._session,
            "repetition": str(self._repetition_offset + take.repetition),
            "take_kind": take.kind,
            "start_s": self._take_start_s,
            "end_s": round(stop_s, 3),
            "rate_hz": self._capture.rate_hz,
            **({"format": self._format} if self._format else {}),
        }
        self._manifest.add_row(row)
        self.rows.append(row)
        self._show_prompt("  Stop. Saved.")


def _create_capture_file(directory: Path, stem: str) -> tuple[BinaryIO, Path]:
    directory.mkdir(parents=True, exist_ok=True)
    paths = (directory / f"{stem}_{number}.dat" for number in count(1))
    path = next(path for path in paths if not path.exists())
    return path.open("xb"), path
