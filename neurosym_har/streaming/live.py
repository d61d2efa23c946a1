"""Incremental inference on a capture, with the same predictions as on the complete file."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from neurosym_har.errors import InputError, aggregate_notices, emit_notice
from neurosym_har.evaluation.scores import check_model
from neurosym_har.logic.events.decoding import Event, EventDecoder
from neurosym_har.logic.events.grid import TimeGrid
from neurosym_har.model.inference import PER_WINDOW, Inference
from neurosym_har.model.model import Model
from neurosym_har.readers.csi import CaptureReader, RowBlock
from neurosym_har.readers.csi.timing import UnknownRateError
from neurosym_har.streaming.buffer import WindowBuffer
from neurosym_har.streaming.signal_state import SignalChange, SilenceTimer
from neurosym_har.streaming.sources import DEFAULT_TIMEOUT_S

DEFAULT_LAG_WINDOWS = 2
_MAX_PACKETS_WITHOUT_ROW = 500


class Live:
    """Classifies the windows of a CSI stream as they complete.

    `feed`, `push` and `close` return rows in the format of `Model.predict`, often none. Only the CSI of
    incomplete windows is buffered, so memory use is constant.

    Args:
        model: A model trained on CSI.
        stride_s: Seconds between window starts. By default the model's stride.
        rate_hz: Rows per second, as for `read_csi`. Required for `push`.
        format: The capture format, as for `read_csi`. By default it is detected.
        name: The stream's name in the `file` column and in messages.
        remember: Whether to store every prediction for `inference`. Memory then grows with each window.
        lag_s: Seconds of look-ahead before an event is final. By default two window lengths.
        timeout_s: The signal is lost once `feed` has received no usable packet for this many seconds, or at a
            gap this long in the packets' timestamps. The pending events then become final.

    Attributes:
        ended: The events that became final in the latest call.
        updates: The inferences and the changes of the signal in the latest call, in time order.
        is_signal_lost: Whether the latest change of the signal was a loss.
        is_closed: Whether `close` has been called.
        capture: The incremental parser and resampler.

    Raises:
        InputError: If the model does not take CSI, `stride_s` or `timeout_s` is not positive, or `lag_s`
            is negative.
    """

    def __init__(
        self,
        model: Model,
        stride_s: float | None = None,
        rate_hz: float | None = None,
        format: str | None = None,
        name: str = "live",
        remember: bool = False,
        lag_s: float | None = None,
        timeout_s: float = DEFAULT_TIMEOUT_S,
    ) -> None:
        check_model(model)
        if "csi" not in model.backbone.streams:
            raise InputError(
                f"Live use needs a model trained on CSI; got one trained on {model.backbone.streams[0]}."
            )
        if stride_s is not None and not 0 < stride_s < np.inf:
            raise InputError(f"stride_s must be a finite number of seconds above 0; got {stride_s}.")
        if lag_s is not None and not 0 <= lag_s < np.inf:
            raise InputError(f"lag_s must be a finite number of seconds, at least 0; got {lag_s}.")
        if not timeout_s > 0:
            raise InputError(f"timeout_s must be a number of seconds above 0; got {timeout_s}.")
        self.model, self.stride_s, self.timeout_s = model, stride_s or model.stride_s, timeout_s
        self.lag_s = DEFAULT_LAG_WINDOWS * model.length_s if lag_s is None else lag_s
        self.ended: list[Event] = []
        self.updates: list[Inference | SignalChange] = []
        self.capture = CaptureReader(name, rate_hz, format)
        self.is_signal_lost = self.is_closed = False
        self._buffer = WindowBuffer(self.capture.name, model.length_s, self.stride_s)
        self._silence_timer = SilenceTimer(self.capture, timeout_s)
        self._decoder: EventDecoder | None = None
        self._last_event = Event(-math.inf, -math.inf, "", 0.0)
        self._unreported_events: list[Event] = []
        self._emitted_notices: set[str] = set()
        self._packet_count_at_last_row = self._row_count = 0
        self._stored_inferences: list[Inference] | None = [] if remember else None

    @property
    def window_count(self) -> int:
        """The number of windows classified so far."""
        return self._buffer.window_count

    @property
    def stream_s(self) -> float:
        """The end of the latest row, in seconds since the first packet."""
        return self._buffer.stop_row / (self.capture.rate_hz or 1)

    @property
    def delay_s(self) -> float:
        """The maximum seconds of signal between the end of an event and the call in which it is final."""
        step_s = TimeGrid(self.model.length_s, self.stride_s).step_s
        return self.model.length_s / 2 + self.lag_s + 2 * step_s

    @property
    def inference(self) -> Inference:
        """All predictions so far, for `segments()`, `clips()` or `Model.query`.

        Raises:
            InputError: If `remember` is false or no window is complete.
        """
        if not (inferences := self._stored_inferences):
            raise InputError("No prediction is stored. Create Live with remember=True, and feed it a window.")
        return self.concatenate_inferences(inferences)

    def concatenate_inferences(self, inferences: Sequence[Inference]) -> Inference:
        """Join inferences of this stream.

        Args:
            inferences: At least one inference, in time order and under the same rules.

        Returns:
            One inference whose windows do not retain the CSI.
        """
        fields: dict[str, Any] = {}
        for name in PER_WINDOW:
            values = [getattr(inference, name) for inference in inferences]
            fields[name] = (torch.cat if torch.is_tensor(values[0]) else np.concatenate)(values)
        ids = np.concatenate([inference.windows.ids for inference in inferences])
        start_s = np.concatenate([inference.windows.start_s for inference in inferences])
        return replace(inferences[0], windows=self._buffer.make_windows(ids, start_s), **fields)

    def replace_model(self, model: Model) -> None:
        """Continue under other rules. The pending events become final in the next call.

        Args:
            model: The result of `with_rules` on the current model.
        """
        self._finalise_events()
        if self._stored_inferences:
            self._stored_inferences = [model.infer(self.inference)]
        self.model = model

    def feed(self, data: bytes) -> pd.DataFrame:
        """Process the next bytes of a capture.

        Args:
            data: The next chunk, which may start or end within a packet. Pass b"" while nothing arrives,
                so that a loss of signal is detected.

        Returns:
            One row per newly completed window.

        Raises:
            InputError: If the stream is closed, or the capture is unreadable or does not fit the model.
        """
        self._check_open()
        with aggregate_notices(self._emitted_notices):
            blocks = self.capture.feed(data)
            self._warn_if_stalled()
        return self._process_blocks(blocks, self._silence_timer.has_expired(bool(blocks)))

    def push(self, values: np.ndarray) -> pd.DataFrame:
        """Process the next uniformly sampled rows of CSI.

        Args:
            values: Complex CSI or linear amplitudes, shape (time, subcarrier, antenna).

        Returns:
            One row per newly completed window.

        Raises:
            InputError: If the stream is closed, `rate_hz` is unset, or `values` is not finite or differs in
                row shape or dtype from earlier calls.
        """
        self._check_open()
        values, buffer = np.asarray(values), self._buffer.rows
        if self.capture.rate_hz is None:
            raise UnknownRateError(self.capture.name)
        dtype = np.complex64 if values.dtype.kind == "c" else np.float32
        is_consistent = not buffer or (buffer.values.shape[1:], buffer.values.dtype) == (
            values.shape[1:],
            dtype,
        )
        if values.ndim != 3 or not is_consistent or not np.isfinite(values).all():
            raise InputError(
                f"{self.capture.name}: values must be finite and shaped (time, subcarrier, antenna), with "
                f"the row shape and dtype of earlier calls; got {values.dtype} of shape {values.shape}."
            )
        return self._process_blocks([RowBlock(self._buffer.stop_row, values.astype(dtype))])

    def close(self) -> pd.DataFrame:
        """End the stream, and finalise its remaining events in `ended`.

        Returns:
            One row per remaining complete window.

        Raises:
            InputError: If the stream is already closed, or the capture is unreadable.
        """
        self._check_open()
        self.is_closed = True
        was_pushed = self._buffer.rows is not None and not self.capture.packet_count
        blocks = [] if was_pushed else self.capture.feed(b"", final=True)
        self.capture.report_dropped_data()
        return self._process_blocks(blocks)

    def feed_all(self, pieces: Iterable[bytes]) -> Iterator[pd.DataFrame]:
        """Feed every chunk, then close the stream.

        Args:
            pieces: Consecutive chunks of a capture.

        Returns:
            An iterator over the result of each `feed` and of `close`, including empty tables.

        Raises:
            InputError: As for `feed`.
        """
        yield from map(self.feed, pieces)
        yield self.close()

    def follow(self, pieces: Iterable[bytes]) -> Iterator[pd.DataFrame]:
        """Feed every chunk, then close the stream.

        Args:
            pieces: Consecutive chunks of a capture.

        Returns:
            An iterator over the non-empty prediction tables.

        Raises:
            InputError: As for `feed`.
        """
        return filter(len, self.feed_all(pieces))

    def events(self, pieces: Iterable[bytes]) -> Iterator[Event]:
        """Feed every chunk, then close the stream.

        Args:
            pieces: Consecutive chunks of a capture.

        Returns:
            An iterator that yields each event within `delay_s` seconds of its end.

        Raises:
            InputError: As for `feed`.
        """
        for _ in self.feed_all(pieces):
            yield from self.ended

    def _check_open(self) -> None:
        if self.is_closed:
            raise InputError(f"{self.capture.name}: the stream is closed. Create a new Live.")

    def _warn_if_stalled(self) -> None:
        """Emit a notice if many packets have arrived without producing a resampled row."""
        capture = self.capture
        if self._buffer.rows is None or capture.resampler.row_count > self._row_count:
            self._packet_count_at_last_row = capture.packet_count
            self._row_count = 0 if self._buffer.rows is None else capture.resampler.row_count
        elif capture.packet_count - self._packet_count_at_last_row > _MAX_PACKETS_WITHOUT_ROW:
            self._packet_count_at_last_row = capture.packet_count
            emit_notice(f"{capture.name}: packets arrive, but none has the initial layout, {capture.layout}.")

    def _process_blocks(self, blocks: list[RowBlock], has_timed_out: bool = False) -> pd.DataFrame:
        self.updates = []
        if rate_hz := self.capture.rate_hz:
            with aggregate_notices(self._emitted_notices):
                for block in blocks:
                    self._append_block(block, rate_hz)
                self._classify_windows(rate_hz, is_final=self.is_closed or has_timed_out)
        if has_timed_out:
            self._mark_signal_lost()
        if self.is_closed:
            self._finalise_events()
        self.ended, self._unreported_events = self._unreported_events, []
        tables = [update.table() for update in self.updates if isinstance(update, Inference)]
        return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()

    def _append_block(self, block: RowBlock, rate_hz: float) -> None:
        if self._buffer.rows and (gap_rows := block.start_row - self._buffer.stop_row):
            self._classify_windows(rate_hz, is_final=True)
            if gap_rows >= self.timeout_s * rate_hz:
                self._mark_signal_lost()
        if self.is_signal_lost:
            self.is_signal_lost = False
            self.updates.append(SignalChange(True, block.start_row / rate_hz))
        self._buffer.append_rows(block)

    def _mark_signal_lost(self) -> None:
        if not self.is_signal_lost:
            self.is_signal_lost = True
            self.updates.append(SignalChange(False, self.stream_s))
            self._finalise_events()

    def _classify_windows(self, rate_hz: float, is_final: bool) -> None:
        for windows in self._buffer.pop_windows(rate_hz, is_final):
            inference = self.model.infer(windows, encode_idle=False)
            self.updates.append(inference)
            if self._stored_inferences is not None:
                self._stored_inferences.append(self.concatenate_inferences([inference]))
            self._decoder = self._decoder or EventDecoder(inference.timeline.chain, self.lag_s)
            self._add_events(self._decoder.push(windows.start_s, inference.timeline.probabilities))

    def _finalise_events(self) -> None:
        decoder, self._decoder = self._decoder, None
        self._add_events(decoder.close() if decoder else [])

    def _add_events(self, events: list[Event]) -> None:
        """Queue `events`, without the time that was reported before the stream stalled and then resumed."""
        for event in events:
            previous = self._last_event
            if event.start_s < previous.stop_s:
                # The same activity is a new event only if it holds in a window that has no reported data.
                margin_s = self.model.length_s / 2 if event.activity == previous.activity else 0
                if event.stop_s <= previous.stop_s + margin_s:
                    continue
                event = replace(event, start_s=previous.stop_s)
            self._unreported_events.append(event)
            self._last_event = event
