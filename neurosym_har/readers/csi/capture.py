"""Incremental conversion of capture bytes to uniformly sampled rows, for both files and live streams."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from neurosym_har.errors import InputError, emit_notice, format_short_list, format_suggestion
from neurosym_har.readers.csi import esp32, nexmon
from neurosym_har.readers.csi.atheros import AtherosParser
from neurosym_har.readers.csi.feitcsi import FeitCsiParser
from neurosym_har.readers.csi.intel import Intel5300Parser
from neurosym_har.readers.csi.packets import PacketBatch, PacketLayout, Parser
from neurosym_har.readers.csi.picoscenes import PicoScenesParser
from neurosym_har.readers.csi.resampling import PacketResampler, RowBlock, SparseRowBlock, is_bursty
from neurosym_har.readers.csi.senders import SenderSelector
from neurosym_har.readers.csi.timing import (
    CLOCK_RESET_GAP_S,
    MIN_GAP_S,
    ClockUnwrapper,
    UnknownRateError,
    estimate_nominal_rate_hz,
    validate_rate,
)
from neurosym_har.readers.formats import CAPTURE_FORMATS, FormatSpec, parse_format
from neurosym_har.readers.unreadable import UnreadableFileError

PARSERS: dict[str, type[Parser]] = {
    "intel5300": Intel5300Parser,
    "picoscenes": PicoScenesParser,
    "atheros": AtherosParser,
    "feitcsi": FeitCsiParser,
    "nexmon": nexmon.NexmonParser,
    "esp32": esp32.Esp32Parser,
}
_MIN_DETECTION_BYTES, _MAX_DETECTION_BYTES = 4096, 2**20
# The rate and layout are estimated from the first packets (the probe), which bounds a stream's latency.
_MIN_PROBE_PACKETS, _PROBE_S, _MAX_PROBE_PACKETS = 64, 3.0, 20_000
# The rate of bursty traffic needs a longer probe, which extends past the start-up of the link.
_BURSTY_PROBE_S = 12.0
_MIN_LAYOUT_COVERAGE, _MIN_REESTIMATION_GAIN = 0.9, 1.25
_MAX_LAYOUT_COUNT = 1000
_PCAPNG_MAGIC = b"\n\r\r\n"


class CaptureReader:
    """Parses and resamples a capture in chunks, in constant memory and independently of chunk boundaries.

    Args:
        name: The source's name in messages.
        rate_hz: The output rate. Defaults to the capture's nominal rate.
        format: A capture format, optionally with the number of antennas to keep, as in `intel5300:3`.
        defer_until_final: Buffer all packets until the end of input, and estimate the rate and layout from
            all of them if the first packets are unrepresentative.

    Attributes:
        rate_hz: The output rate, or None until it has been estimated.
        layout: The layout of the output rows, or None until the first rows are returned.
        packet_count: The number of packets parsed.
        layout_counts: The number of packets parsed for each layout.
        label_runs: With `defer_until_final`, the start in seconds and the label of each run of one label.
        resampler: The `PacketResampler`, available once `layout` is set.

    Raises:
        InputError: If `rate_hz` is out of range or `format` is not a capture format.
    """

    def __init__(
        self,
        name: object = "capture",
        rate_hz: float | None = None,
        format: str | FormatSpec | None = None,
        defer_until_final: bool = False,
    ) -> None:
        self.name, self.rate_hz = str(name), validate_rate(name, rate_hz)
        spec = parse_format(format)
        if spec != FormatSpec(spec.text, spec.parser, spec.antenna_count):
            suggestion = format_suggestion(spec.text.partition(":")[0], CAPTURE_FORMATS)
            raise InputError(f"{name}: format={spec.text!r} is not a capture format. {suggestion}")
        self.format, self._antenna_count = spec.parser, spec.antenna_count
        self.layout: PacketLayout | None = None
        self.layout_counts: Counter[PacketLayout] = Counter()
        self.packet_count = self._resampled_packet_count = 0
        self.label_runs: list[tuple[float, str]] = []
        self._head, self._head_bytes = b"", _MIN_DETECTION_BYTES
        self._parser: Parser | None = None
        self._pending: list[PacketBatch] = []
        self._defer_until_final = defer_until_final

    @property
    def mean_rate_hz(self) -> float | None:
        """The mean packet rate by the capture's timestamps, including gaps. None without timestamps."""
        elapsed_s = self._clock.elapsed_us / 1e6 if self.packet_count else 0
        return round((self.packet_count - 1) / elapsed_s, 9) if elapsed_s else None

    def feed(self, data: bytes, final: bool = False) -> list[RowBlock]:
        """Consume the next chunk of the capture.

        Args:
            data: The next bytes, split at any position.
            final: Whether the input ends here, which flushes the buffered rows.

        Returns:
            The completed rows, except for sparse ones (see `SparseRowBlock`).

        Raises:
            InputError: If the format is unknown, the input has no complete packet, or the rate is unknown.
        """
        blocks = self.feed_including_sparse(data, final)
        return [block for block in blocks if not isinstance(block, SparseRowBlock)]

    def feed_including_sparse(self, data: bytes, final: bool = False) -> list[RowBlock]:
        """Like `feed`, with the same arguments and errors, but also return each `SparseRowBlock`."""
        if self._parser is None:
            self._head += data
            if (parser := self._detect_parser(final)) is None:
                return []
            self._parser, self._clock = parser, ClockUnwrapper(parser.clock_bits, parser.dropped_counts)
            data, self._head = self._head, b""
        packets = self._clock.unwrap(self._parser.feed(data, final), final)
        self.packet_count += len(packets)
        for index, label in enumerate(packets.labels if self._defer_until_final else ()):
            if not self.label_runs or label != self.label_runs[-1][1]:
                self.label_runs.append((float(packets.timestamps_us[index]) / 1e6, label))
        self.layout_counts.update(
            {layout: len(indices) for layout, indices in packets.indices_by_layout.items()}
        )
        if len(self.layout_counts) > _MAX_LAYOUT_COUNT:  # Bounds memory on a stream with many senders.
            self.layout_counts = Counter(dict(self.layout_counts.most_common(_MAX_LAYOUT_COUNT // 2)))
        if not packets and not final:
            return []
        self._pending.append(packets)
        if (layout := self.layout or self._configure_resampler(self._parser, final)) is None:
            return []
        blocks = []
        while self._pending:
            packets = self._pending.pop(0)
            blocks += self._resample_batch(self._parser, layout, packets, final and not self._pending)
        return blocks

    def report_dropped_data(self) -> None:
        """Emit notices for discarded input, ignored packets, sparse rows and clock resets."""
        if not (parser := self._parser) or not (layout := self.layout):
            return
        descriptions = [f"{count:,} {reason}" for reason, count in parser.dropped_counts.items() if count]
        if descriptions:
            summary = f"{'; '.join(descriptions)}.{parser.first_error}"
            emit_notice(f"{self.name}: read {self.packet_count:,} complete packets and dropped {summary}")
        if excluded := {
            other: count
            for other, count in self.layout_counts.most_common()
            if not (self._senders.is_compatible(other) and other.sender in self._senders.used_senders)
        }:
            examples = format_short_list(f"{count:,} of {other}" for other, count in excluded.items())
            emit_notice(
                f"{self.name}: ignored {sum(excluded.values()):,} packets of other senders or layouts. "
                f"Kept {layout}; ignored {examples}."
            )
        self.resampler.report_sparse_rows(self.name)
        if self._clock.reset_count:
            emit_notice(
                f"{self.name}: the clock was reset {self._clock.reset_count} time(s). Each reset counts as a "
                f"gap of {CLOCK_RESET_GAP_S} s, so check the times of labels after it."
            )

    def _detect_parser(self, final: bool) -> Parser | None:
        while final or len(self._head) >= self._head_bytes:
            if format := self.format or _detect_capture_format(self.name, self._head[: self._head_bytes]):
                self.format = format
                return PARSERS[format.partition("-")[0]](self.name, format)
            if self._head_bytes >= _MAX_DETECTION_BYTES or (final and self._head_bytes >= len(self._head)):
                raise UnreadableFileError(
                    f"{self.name}: {'is not in a known format' if self._head else 'is empty'}. CSI is read "
                    "from Intel 5300, Atheros, Nexmon, PicoScenes, FeitCSI and ESP32 captures, .mat, .npy "
                    "and .npz, .jsonl, and .csv or .txt tables of numbers. Convert any other file to an "
                    "array (time, subcarrier, antenna), and write that with numpy.save."
                )
            self._head_bytes *= 2
        return None

    def _configure_resampler(self, parser: Parser, final: bool) -> PacketLayout | None:
        """Select the layout and rate and create the resampler. Return None if more packets are needed."""
        if self._defer_until_final and not final:
            return None
        if self._defer_until_final and len(self._pending) > 1:
            packets = PacketBatch.concatenate([replace(batch, data=b"") for batch in self._pending])
        else:
            self._pending = [packets := PacketBatch.concatenate(self._pending)]
        probe_count = _count_probe_packets(packets, _PROBE_S)
        if len(packets) < probe_count and not final:
            return None
        if not packets:
            raise UnreadableFileError(
                f"{self.name}: contains no complete {self.format} packet.{parser.first_error} Check the file."
            )
        settings = self._estimate_settings(packets, probe_count)
        if settings.is_bursty and not self.rate_hz:
            probe_count = _count_probe_packets(packets, _BURSTY_PROBE_S)
            if len(packets) < probe_count and not final:
                return None
            matching = _select_matching_packets(packets.indices_by_layout, settings.layout)
            times_s = packets.timestamps_us[matching[matching < probe_count]] / 1e6
            late_rate_hz = estimate_nominal_rate_hz(times_s[len(times_s) // 2 :])
            settings = settings._replace(nominal_hz=late_rate_hz or settings.nominal_hz)
        if self._defer_until_final:
            required_rows = _MIN_REESTIMATION_GAIN * self._count_measured_rows(packets, settings)
            if len(packets) > required_rows:
                overall_settings = self._estimate_settings(packets, len(packets))
                if self._count_measured_rows(packets, overall_settings) > required_rows:
                    settings = overall_settings
        if not (rate_hz := self.rate_hz or settings.nominal_hz):
            raise UnknownRateError(self.name)
        self.layout, self.rate_hz = settings.layout, rate_hz
        self._common_stream_count = settings.common_stream_count
        self._has_timestamps = settings.nominal_hz is not None
        self._senders = SenderSelector(settings.layout, settings.nominal_hz or rate_hz)
        self.resampler = PacketResampler(rate_hz, settings.nominal_hz or rate_hz, settings.is_bursty)
        return settings.layout

    def _estimate_settings(self, packets: PacketBatch, probe_count: int) -> _Settings:
        """Estimate the layout, rate and burstiness from the first `probe_count` packets."""
        probe = {
            layout: indices[: indices.searchsorted(probe_count)]
            for layout, indices in packets.indices_by_layout.items()
            if indices[0] < probe_count
        }
        layout = _select_common_layout({layout: len(indices) for layout, indices in probe.items()})
        common_stream_count = layout.stream_count
        if self._antenna_count > len(layout.antennas):
            raise InputError(
                f"{self.name}: format requests {self._antenna_count} antennas, but the capture has {layout}."
            )
        if self._antenna_count:
            layout = layout._replace(antennas=layout.antennas[: self._antenna_count])
        times_s = packets.timestamps_us[_select_matching_packets(probe, layout)] / 1e6
        nominal_hz = estimate_nominal_rate_hz(times_s)
        has_bursts = nominal_hz is not None and is_bursty(times_s, nominal_hz)
        return _Settings(layout, nominal_hz, has_bursts, common_stream_count)

    def _count_measured_rows(self, packets: PacketBatch, settings: _Settings) -> float:
        """Estimate the number of rows that would contain a measured packet under `settings`."""
        if settings.nominal_hz is None:
            return len(_select_matching_packets(packets.indices_by_layout, settings.layout))
        senders = SenderSelector(settings.layout, settings.nominal_hz)
        selected = senders.select_packets(packets, packets.timestamps_us / 1e6)
        timestamps_us = packets.timestamps_us[_merge_indices([*selected.values()])]
        covered_s = np.minimum(timestamps_us[1:] - timestamps_us[:-1], MIN_GAP_S * 1e6).sum() / 1e6
        return min(len(timestamps_us), covered_s * (self.rate_hz or settings.nominal_hz) + 1)

    def _resample_batch(
        self, parser: Parser, layout: PacketLayout, packets: PacketBatch, final: bool
    ) -> list[RowBlock]:
        if self._has_timestamps:
            times_s = packets.timestamps_us / 1e6
        else:
            times_s = (self._resampled_packet_count + np.arange(len(packets))) / self.resampler.rate_hz
        self._resampled_packet_count += len(packets)
        selected = self._senders.select_packets(packets, times_s)
        for old_sender, new_sender in self._senders.changes:
            emit_notice(f"{self.name}: the sender changed from {old_sender} to {new_sender}, after a gap.")
        matching = _merge_indices([*selected.values()])
        values = np.empty((len(matching), layout.subcarrier_count, len(layout.antennas)), np.complex64)
        for other, indices in selected.items():
            # A stream's sign can flip between packets, which remapping turns into amplitude noise.
            # So only a change in the stream count is remapped, and not a selection by `format`.
            stream_count = min(other.stream_count, self._common_stream_count)
            decoded = parser.decode(packets.data, packets.offsets[indices], other, stream_count)
            if other.antennas != layout.antennas:
                decoded = decoded.take([other.antennas.index(pair) for pair in layout.antennas], axis=2)
            if len(indices) == len(matching):
                values = decoded
            else:
                values[matching.searchsorted(indices)] = decoded
        return self.resampler.feed(times_s[matching], values, final)


class _Settings(NamedTuple):
    layout: PacketLayout
    nominal_hz: float | None
    is_bursty: bool
    common_stream_count: int


def _select_matching_packets(
    indices_by_layout: dict[PacketLayout, np.ndarray], layout: PacketLayout
) -> np.ndarray:
    """Return the sorted indices of the packets whose layout is a superset of `layout`."""
    return _merge_indices(
        [group for other, group in indices_by_layout.items() if other.is_superset_of(layout)]
    )


def _merge_indices(groups: list[np.ndarray]) -> np.ndarray:
    return groups[0] if len(groups) == 1 else np.sort(np.concatenate([np.empty(0, int), *groups]))


def _detect_capture_format(name: str, head: bytes) -> str | None:
    if head[:4] in nexmon.PCAP_VARIANTS or head[:4] == _PCAPNG_MAGIC:
        return "nexmon"
    for format in "intel5300", "picoscenes", "atheros", "feitcsi":
        if PARSERS[format](name, format).feed(head, final=True):
            return format
    return "esp32" if esp32.LOG_MARKER.search(head.decode(esp32.detect_encoding(head), "replace")) else None


def _count_probe_packets(packets: PacketBatch, probe_s: float) -> int:
    """Return the number of packets needed to estimate the settings, which may exceed `len(packets)`."""
    times_s = packets.timestamps_us[:_MAX_PROBE_PACKETS] / 1e6
    if not times_s[:_MIN_PROBE_PACKETS].any():
        return _MIN_PROBE_PACKETS
    covered_s = np.minimum(times_s[1:] - times_s[:-1], MIN_GAP_S).cumsum()
    return min(max(int(covered_s.searchsorted(probe_s)) + 2, _MIN_PROBE_PACKETS), _MAX_PROBE_PACKETS)


def _select_common_layout(counts: dict[PacketLayout, int]) -> PacketLayout:
    """Select the layout with the most antennas among those with nearly the maximum packet coverage."""
    if len(counts) == 1:
        return next(iter(counts))
    coverage = {
        layout: sum(count for other, count in counts.items() if other.is_superset_of(layout))
        for layout, _ in Counter(counts).most_common(50)
    }
    min_coverage = _MIN_LAYOUT_COVERAGE * max(coverage.values())
    candidates = [layout for layout in coverage if coverage[layout] >= min_coverage]
    return max(candidates, key=lambda layout: (len(layout.antennas), coverage[layout]))
