"""The rows of a stream that incomplete windows still need, and their segmentation into windows."""

import math
from collections.abc import Iterator

import numpy as np

from neurosym_har.readers.csi import RowBlock
from neurosym_har.recordings import Recording, Signal, Source
from neurosym_har.support.lazy import LazyArray
from neurosym_har.windows.cutting import Windows, duration_to_rows
from neurosym_har.windows.seams import find_seam_rows

# A backbone that resamples may read this many rows beyond each end of a window.
_MARGIN_ROWS = 2
# A seam is detected from the signal on both of its sides, so this much is kept for the next search.
_SEAM_CONTEXT_S = 2.5


class WindowBuffer:
    """Segments a stream into the same windows as the complete file, in constant memory.

    The exception is a seam: no window waits for the signal that reveals one, so a window that ends just after
    it can be returned.

    Args:
        name: The stream's name in tables and messages.
        length_s: The window length in seconds.
        stride_s: The time in seconds between window starts.

    Attributes:
        rows: The buffered rows, or None before the first block.
        window_count: The number of windows returned so far.
    """

    def __init__(self, name: str, length_s: float, stride_s: float) -> None:
        self.name, self.length_s, self.stride_s = name, length_s, stride_s
        self.rows: RowBlock | None = None
        self.window_count = self._next_start_row = self._last_seam_row = 0

    @property
    def stop_row(self) -> int:
        """The index of the row after the latest one."""
        return self.rows.start_row + len(self.rows.values) if self.rows else 0

    def append_rows(self, block: RowBlock) -> None:
        """Add `block`. After a gap it replaces the buffered rows, because no window spans a gap."""
        if self.rows and block.start_row == self.stop_row:
            block = RowBlock(self.rows.start_row, np.concatenate([self.rows.values, block.values]))
        else:
            self._next_start_row = block.start_row
        self.rows = block

    def pop_windows(self, rate_hz: float, is_final: bool) -> Iterator[Windows]:
        """Yield the newly complete windows, if any, and discard the rows that no later window needs.

        Args:
            rate_hz: Rows per second.
            is_final: Whether no more rows are expected, so that the last window does not wait for a margin.
        """
        length_rows = duration_to_rows(self.length_s, rate_hz)
        stop_row = self.stop_row - (0 if is_final else _MARGIN_ROWS)
        if not (rows := self.rows) or stop_row - self._next_start_row < length_rows:
            return
        start_rows = self._select_start_rows(rows, rate_hz, stop_row)
        first_id, self.window_count = self.window_count, self.window_count + len(start_rows)
        first_row = min(self._next_start_row - _MARGIN_ROWS, self.stop_row - round(_SEAM_CONTEXT_S * rate_hz))
        drop_count = max(first_row - rows.start_row, 0)
        self.rows = RowBlock(rows.start_row + drop_count, rows.values[drop_count:])
        if len(start_rows):
            ids, signal = first_id + np.arange(len(start_rows)), Signal(_index_by_stream_row(rows), rate_hz)
            yield self.make_windows(ids, start_rows / rate_hz, signal)

    def _select_start_rows(self, rows: RowBlock, rate_hz: float, stop_row: int) -> np.ndarray:
        """Advance over the windows that end by `stop_row`. As in a file, the stride restarts at a seam."""
        length_rows, stride_rows = (
            duration_to_rows(self.length_s, rate_hz),
            max(1, round(self.stride_s * rate_hz)),
        )
        start_rows: list[int] = []
        for index in find_seam_rows(Signal(rows.values, rate_hz)):
            if (seam_row := rows.start_row + index) > self._last_seam_row:
                start_rows += range(self._next_start_row, seam_row - length_rows + 1, stride_rows)
                stride_count = max(math.ceil((self._next_start_row - seam_row) / stride_rows), 0)
                self._next_start_row, self._last_seam_row = seam_row + stride_count * stride_rows, seam_row
        last_start_rows = range(self._next_start_row, stop_row - length_rows + 1, stride_rows)
        self._next_start_row += len(last_start_rows) * stride_rows
        return np.array([*start_rows, *last_start_rows], int)

    def make_windows(self, ids: np.ndarray, start_s: np.ndarray, signal: Signal | None = None) -> Windows:
        """Return this stream's windows with `ids` at `start_s`. Without `signal` they have no data."""
        source = Source.of(signal or Signal(np.empty((0, 0, 0)), 1.0), self.name)
        recordings = (Recording({"csi": source}, location=self.name),)
        return Windows(
            recordings, ids, np.zeros(len(ids), int), start_s, self.length_s, self.stride_s, ("csi",)
        )


def _index_by_stream_row(rows: RowBlock) -> LazyArray:
    """Return an array of the length of the whole stream, in which only the buffered rows are readable.

    Windows then have the same row indices as in the complete file, so backbones round them identically.
    """
    offset, values = rows
    shape = offset + len(values), *values.shape[1:]
    return LazyArray(shape, values.dtype, lambda indices: values[indices - offset], offset)
