"""Plots one recording and, optionally, a model's predictions for it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import numpy as np
from matplotlib.figure import Figure

from neurosym_har.audit.track_plot import draw_tracks
from neurosym_har.audit.tracks import (
    MAX_COLUMN_COUNT,
    Heatmap,
    Tracks,
    build_concept_heatmap,
    collect_labelled_spans,
    compute_column_times_s,
)
from neurosym_har.errors import InputError, aggregate_notices, emit_notice, format_suggestion
from neurosym_har.evaluation.scores import check_model
from neurosym_har.recordings import ReadOptions, Recording, Signal, Stream
from neurosym_har.windows.cutting import Windows
from neurosym_har.windows.inputs import Data, is_array_data, load_recordings

if TYPE_CHECKING:
    from neurosym_har.model.inference import Inference
    from neurosym_har.model.model import Model

# Shorter segments lose frequency resolution, and longer ones cannot resolve a limb's swing in time.
STFT_SEGMENT_S, MIN_SEGMENT_ROWS = 0.5, 32
# The Doppler shift of a limb that moves at 3 m/s, at a carrier frequency of 5 GHz.
MAX_DOPPLER_HZ = 100.0
MAX_SUBCARRIER_COUNT = 128
_MAX_BATCH_VALUE_COUNT = 250_000


@aggregate_notices()
def view(
    data: Data,
    model: Model | None = None,
    *,
    file: str | None = None,
    start_s: float = 0.0,
    stop_s: float | None = None,
    **read_options: Unpack[ReadOptions],
) -> Figure:
    """Plot the amplitude, Doppler spectrogram and labels of one file, or its latents.

    Args:
        data: Data in any form that `train` accepts.
        model: If given, its events and concept probabilities are also plotted.
        file: The name or path suffix of a file in `data`. By default the first file.
        start_s: The start of the plotted interval, in seconds.
        stop_s: The end of the plotted interval, in seconds. By default the end of the file.
        read_options: The options of `ReadOptions`, such as `rate_hz`.

    Returns:
        A Matplotlib figure whose panels share the time axis.

    Raises:
        InputError: If `data` is unreadable, `file` matches no file, or the interval is empty.
    """
    if model is not None:
        check_model(model)
        if is_array_data(data):
            read_options.setdefault("rate_hz", model.history.rate_hz)
    all_recordings = load_recordings(data, **read_options)
    stream = _select_stream(all_recordings[0])
    recordings = _select_file(all_recordings, stream, file)
    source = recordings[0].get_source(stream)
    signal = source.signal
    stop_s = signal.duration_s if stop_s is None else min(stop_s, signal.duration_s)
    if not 0 <= start_s < stop_s:
        raise InputError(
            f"{source.path}: lasts {signal.duration_s:g} s, and the interval must satisfy 0 <= start_s < "
            f"stop_s within it; got start_s={start_s:g} and stop_s={stop_s:g}."
        )
    heatmaps = build_signal_heatmaps(signal, stream, start_s, stop_s)
    spans, concepts = {"labels": collect_labelled_spans(recordings, stream)}, None
    if model is not None:
        inference = model.infer([replace(recordings[0], activity=None, start_s=0.0, end_s=None)])
        spans["events"] = inference.segments()
        concepts = build_concept_heatmap(model.program, inference, start_s, stop_s)
    is_simulated = recordings[0].simulated or bool(model and model.simulated)
    title = source.path.name + " (simulated data)" * is_simulated
    spans = {name: table for name, table in spans.items() if len(table)}
    return draw_tracks(Tracks(title, start_s, stop_s, heatmaps, spans, concepts))


def build_signal_heatmaps(
    signal: Signal, stream: Stream, start_s: float, stop_s: float, max_column_count: int = MAX_COLUMN_COUNT
) -> list[Heatmap]:
    """Sample an interval at uniform time steps: the amplitude and spectrogram of CSI, or the latents."""
    column_count = min(max_column_count, math.ceil((stop_s - start_s) * signal.rate_hz))
    times_s = compute_column_times_s(start_s, stop_s, column_count)
    if stream == "csi":
        return _build_csi_heatmaps(signal, times_s)
    return [_build_latent_heatmap(signal, times_s)]


def plot_window(model: Model, inference: Inference, row: int) -> Figure:
    """Plot the window at `row` of `inference` with half a window on each side. Nothing is encoded again."""
    windows = inference.windows
    recording, stream = get_signal_recording(windows, row)
    signal, source = recording.signal(stream), recording.get_source(stream)
    start_s = max(0.0, windows.start_s[row] - windows.length_s / 2)
    stop_s = min(windows.stop_s[row] + windows.length_s / 2, max(signal.duration_s, windows.stop_s[row]))
    labels = collect_labelled_spans(
        [r for r in windows.recordings if r.sources.get(stream) is source], stream
    )
    answer = windows[row].to_frame().assign(activity=inference.verdicts[row])
    spans = {
        name: table for name, table in {"labels": labels, windows.names[row]: answer}.items() if len(table)
    }
    neighbours = inference[windows.file_indices == windows.file_indices[row]]
    concepts = build_concept_heatmap(model.program, neighbours, start_s, stop_s)
    title = source.path.name + " (simulated data)" * (recording.simulated or model.simulated)
    heatmaps = build_signal_heatmaps(signal, stream, start_s, stop_s)
    return draw_tracks(Tracks(title, start_s, stop_s, heatmaps, spans, concepts))


def get_signal_recording(windows: Windows, row: int) -> tuple[Recording, Stream]:
    """Return the recording of the window at `row`, and the stream to plot."""
    recording = windows.recordings[windows.recording_indices[row]]
    return recording, _select_stream(recording)


def _select_stream(recording: Recording) -> Stream:
    return "latents" if recording.sources.keys() & {"csi", "latents"} == {"latents"} else "csi"


def _select_file(recordings: Sequence[Recording], stream: Stream, file: str | None) -> list[Recording]:
    sources = list(dict.fromkeys(recording.get_source(stream) for recording in recordings))
    if file is not None:
        path_suffix = Path(file).parts
        matches = [source for source in sources if source.path.parts[-len(path_suffix) :] == path_suffix]
        if not matches:
            suggestion = format_suggestion(file, (source.path.name for source in sources))
            raise InputError(f"file={file!r} matches no file in the data. {suggestion}")
        sources = matches
    if len(sources) > 1:
        emit_notice(
            f"Plotting {sources[0].path}, the first of {len(sources):,} files. --file selects another."
        )
    return [recording for recording in recordings if recording.get_source(stream) is sources[0]]


def _build_csi_heatmaps(signal: Signal, times_s: np.ndarray) -> list[Heatmap]:
    """Return the amplitude and the short-time Fourier power spectrum at each of `times_s`, in decibels."""
    row_count, subcarrier_count, antenna_count = signal.values.shape
    segment_rows = min(row_count, max(MIN_SEGMENT_ROWS, round(STFT_SEGMENT_S * signal.rate_hz)))
    subcarrier_step, taper = (
        math.ceil(subcarrier_count / MAX_SUBCARRIER_COUNT),
        np.hanning(segment_rows + 2)[1:-1, None],
    )
    frequencies_hz = np.fft.rfftfreq(2 * segment_rows, 1 / signal.rate_hz)
    frequencies_hz = frequencies_hz[frequencies_hz <= MAX_DOPPLER_HZ]
    amplitudes, powers = [], []
    rows = (times_s * signal.rate_hz).astype(int).clip(max=row_count - 1)
    # Each read of a lazy signal opens its file, so read many segments at once.
    batch_size = max(1, _MAX_BATCH_VALUE_COUNT // (segment_rows * subcarrier_count * antenna_count))
    for batch_rows in np.split(rows, range(batch_size, len(rows), batch_size)):
        start_rows = (batch_rows - segment_rows // 2).clip(0, row_count - segment_rows)
        values = signal.values[start_rows[:, None] + np.arange(segment_rows)]
        segments = np.abs(values[:, :, ::subcarrier_step]).swapaxes(
            2, 3
        )  # (column, row, antenna, subcarrier)
        amplitudes += [
            *segments[np.arange(len(segments)), batch_rows - start_rows].reshape(len(segments), -1)
        ]
        # Divide out each antenna's per-packet gain, then subtract the temporal mean (the static channel).
        normalized = segments / segments.mean(axis=3, keepdims=True).clip(min=1e-12)
        normalized = normalized.reshape(len(segments), segment_rows, -1)
        tapered = (normalized - normalized.mean(axis=1, keepdims=True)) * taper.astype(np.float32)
        spectra = np.fft.rfft(tapered, 2 * segment_rows, axis=1)[:, : len(frequencies_hz)]
        powers += [*np.square(np.abs(spectra) / taper.sum()).mean(axis=2)]
    axis_label = "subcarrier" if antenna_count == 1 else f"subcarrier, {antenna_count} antennas"
    amplitude_db, power_db = _to_decibels(np.square(amplitudes).T), _to_decibels(np.transpose(powers))
    for start_s, stop_s in signal.gaps_s:
        is_in_gap = (start_s <= times_s) & (times_s < stop_s)
        amplitude_db[:, is_in_gap] = power_db[:, is_in_gap] = np.nan
    return [
        Heatmap(amplitude_db, axis_label, "amplitude (dB)", (0, subcarrier_count * antenna_count)),
        Heatmap(power_db, "Doppler shift (Hz)", "power (dB)", (0, frequencies_hz[-1])),
    ]


def _build_latent_heatmap(signal: Signal, times_s: np.ndarray) -> Heatmap:
    window_starts_s = times_s - (signal.row_s or 0) / 2
    rows = (window_starts_s * signal.rate_hz).astype(int).clip(0, signal.values.shape[0] - 1)
    latents = np.stack([signal.values[row : row + 1].ravel() for row in rows], axis=1)
    return Heatmap(latents, "latent", "value (no unit)", (0, len(latents)))


def _to_decibels(power: np.ndarray) -> np.ndarray:
    """Zero power, as on a null subcarrier, becomes NaN."""
    return 10 * np.log10(np.where(power > 0, power, np.nan))
