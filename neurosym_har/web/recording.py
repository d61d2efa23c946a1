"""The ECharts options of the Recording panel: a signal, spans and concept probabilities on one time axis."""

import base64
import io
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from PIL import Image

from neurosym_har.audit.tracks import Heatmap, build_concept_heatmap, collect_labelled_spans
from neurosym_har.logic.states import IDLE, UNKNOWN
from neurosym_har.model.inference import Inference
from neurosym_har.recordings import Source, Stream
from neurosym_har.support.figures import LINE_COLOR, MUTED_TEXT_COLOR, assign_colors, truncate_label
from neurosym_har.support.names import normalize_name
from neurosym_har.viewer import build_signal_heatmaps

type Interval = tuple[float, float]

MAX_SIGNAL_COLUMN_COUNT = 600
_AXIS_HEIGHT_PX, _SPANS_HEIGHT_PX, _ROW_HEIGHT_PX, _GAP_PX, _MIN_SIGNAL_HEIGHT_PX = 44, 38, 12, 5, 70
_CHARACTER_WIDTH_PX = 5.6
_SLIDER_OPTIONS = {"type": "slider", "height": 12, "bottom": 8} | dict.fromkeys(
    ("brushSelect", "showDetail", "showDataShadow"), False
)
_STATE_COLOURS = {IDLE: "#e6eaf0", UNKNOWN: "#b9c3d0"}


@dataclass(frozen=True, eq=False)
class FileTracks:
    """The labels, events and concepts of one file, computed once for all zoom levels.

    Attributes:
        inference: The outputs for every window of the data.
        file_index: The file's number in `Windows.file_indices`.
    """

    inference: Inference
    file_index: int

    @cached_property
    def file_inference(self) -> Inference:
        return self.inference[self.inference.windows.file_indices == self.file_index]

    @cached_property
    def stream_and_source(self) -> tuple[Stream, Source]:
        """The plotted stream: CSI if the file has it, and otherwise the windows' reference stream."""
        windows = self.file_inference.windows
        sources = windows.recordings[windows.recording_indices[0]].sources
        stream = next(name for name in ("csi", *windows.streams) if name in sources)
        return stream, sources[stream]

    @property
    def duration_s(self) -> float:
        return max(self.stream_and_source[1].signal.duration_s, self.file_inference.windows.stop_s.max())

    @cached_property
    def spans(self) -> dict[str, pd.DataFrame]:
        stream, source = self.stream_and_source
        recordings = [
            item for item in self.inference.windows.recordings if item.sources.get(stream) is source
        ]
        return {
            "labels": collect_labelled_spans(recordings, stream),
            "events": self.file_inference.segments(),
        }

    def find_nearest_window(self, time_s: float) -> str:
        """Return the name of the window whose centre is nearest to `time_s`."""
        windows = self.file_inference.windows
        return windows[int(np.abs(windows.start_s + windows.length_s / 2 - time_s).argmin())].names[0]


@dataclass(frozen=True)
class Chart:
    """The Recording panel's content.

    Attributes:
        options: The ECharts options.
        min_height_px: The height at which every row is legible.
        span_colours: The colour of each visible activity.
        signal_scale: The signal's quantity and the limits of its colour scale; None without a Wi-Fi signal.
    """

    options: dict[str, Any]
    min_height_px: int
    span_colours: dict[str, str]
    signal_scale: tuple[str, float, float] | None


def build_chart(tracks: FileTracks, interval_s: Interval, selection_s: Interval) -> Chart:
    """Plot `interval_s` of a file, with the selected window at `selection_s`.

    The heatmaps are PNG images of the visible interval, so their size does not depend on its duration.
    """
    program = tracks.inference.program.without_states
    concepts = build_concept_heatmap(program, tracks.file_inference, *interval_s)
    # Each row is repeated and given a transparent separator, because the browser interpolates the image.
    concept_pixels = np.repeat(concepts.values, _ROW_HEIGHT_PX, axis=0)
    concept_pixels[::_ROW_HEIGHT_PX] = np.nan
    signal, signal_image, signal_scale = _render_signal(*tracks.stream_and_source, interval_s)
    span_rows, span_colours = _list_visible_spans(tracks, interval_s)
    names = [truncate_label(name, 34) for name in concepts.names]
    grids = _build_grids(names)
    series = [
        ("image", 0, [[*interval_s, signal_image]] if signal else []),
        ("span", 1, span_rows),
        ("image", 2, [[*interval_s, _encode_png(concept_pixels, "Blues", 0, 1.15)]]),
        *(("selection", index, [list(selection_s)]) for index in range(len(grids))),
    ]
    zoom = {"xAxisIndex": [0, 1, 2], "filterMode": "none", "minValueSpan": selection_s[1] - selection_s[0]}
    zoom |= {"startValue": interval_s[0], "endValue": interval_s[1]}
    slider = _SLIDER_OPTIONS | {"left": grids[0]["left"], "right": grids[0]["right"]}
    options = {
        "animation": False,
        "textStyle": {"fontFamily": "Roboto, sans-serif", "color": MUTED_TEXT_COLOR},
        "grid": grids,
        "xAxis": [_build_time_axis(index, tracks.duration_s) for index in range(len(grids))],
        "yAxis": [
            _build_signal_axis(signal),
            _build_name_axis(1, [*tracks.spans]),
            _build_name_axis(2, names),
        ],
        "dataZoom": [zoom | {"type": "inside"}, zoom | slider],
        "series": [_build_series(*arguments) for arguments in series],
    }
    return Chart(options, grids[0]["bottom"] + _MIN_SIGNAL_HEIGHT_PX, span_colours, signal_scale)


def _build_grids(names: list[str]) -> list[dict[str, Any]]:
    """Stack the plot areas from the bottom. The signal takes the remaining height."""
    margins = {"left": max(84, 20 + _CHARACTER_WIDTH_PX * max(map(len, names), default=0)), "right": 16}
    concepts_height_px = _ROW_HEIGHT_PX * len(names)
    spans_bottom_px = _AXIS_HEIGHT_PX + concepts_height_px + _GAP_PX
    extents = [
        {"top": 8, "bottom": spans_bottom_px + _SPANS_HEIGHT_PX + _GAP_PX},
        {"height": _SPANS_HEIGHT_PX, "bottom": spans_bottom_px},
        {"height": concepts_height_px, "bottom": _AXIS_HEIGHT_PX},
    ]
    return [margins | extent | {"outerBoundsMode": "none"} for extent in extents]


def _build_time_axis(grid_index: int, duration_s: float) -> dict[str, Any]:
    return {
        "gridIndex": grid_index,
        "show": grid_index == 2,
        "min": 0,
        "max": duration_s,
        "splitNumber": 8,
        "splitLine": {"show": False},
        "axisLine": {"show": True, "onZero": False, "lineStyle": {"color": LINE_COLOR}},
        "axisLabel": {"formatter": "{value} s", "showMaxLabel": False, "showMinLabel": False, "fontSize": 11}
        | {"color": MUTED_TEXT_COLOR, "margin": 6},
    }


def _build_signal_axis(signal: Heatmap | None) -> dict[str, Any]:
    low, high = signal.limits if signal else (0, 1)
    return {
        "show": signal is not None,
        "name": signal.title.replace(" ", "\n", 1) if signal else "",
        "nameRotate": 0,
        "nameMoveOverlap": False,
        "nameLocation": "middle",
        "nameGap": 30,
        "nameTextStyle": {"fontSize": 11, "color": MUTED_TEXT_COLOR, "align": "right", "lineHeight": 13},
        "min": low,
        "max": round(high, 1),
        "splitNumber": 2,
        "splitLine": {"show": False},
        "axisLine": {"show": False},
        "axisTick": {"show": False},
        "axisLabel": {"fontSize": 11, "color": MUTED_TEXT_COLOR, "hideOverlap": True},
    }


def _build_name_axis(grid_index: int, names: list[str]) -> dict[str, Any]:
    return {
        "gridIndex": grid_index,
        "type": "category",
        "data": names,
        "inverse": True,
        "axisLine": {"show": False},
        "axisTick": {"show": False},
        "axisLabel": {"interval": 0, "fontSize": 11, "color": MUTED_TEXT_COLOR},
    }


def _build_series(shape: str, grid_index: int, rows: list[list[Any]]) -> dict[str, Any]:
    """`shape` names a function of page.js. A row has a start, a stop and that function's other arguments."""
    return {
        "type": "custom",
        ":renderItem": f"workbench.shapes.{shape}",
        "xAxisIndex": grid_index,
        "yAxisIndex": grid_index,
        "dimensions": [{"type": "float"}] * 2 + [{"type": "ordinal"}] * 3,
        "encode": {"x": [0, 1], "y": -1},
        "clip": True,
        "silent": True,
        "progressive": 0,
        "z": 4 if shape == "selection" else 2,
        "data": rows,
    }


def _list_visible_spans(tracks: FileTracks, interval_s: Interval) -> tuple[list[list[Any]], dict[str, str]]:
    rows: list[list[Any]] = [
        [start_s, stop_s, track_index, normalize_name(activity)]
        for track_index, table in enumerate(tracks.spans.values())
        for start_s, stop_s, activity in table[["start_s", "stop_s", "activity"]].to_numpy().tolist()
        if start_s < interval_s[1] and stop_s > interval_s[0]
    ]
    names = dict.fromkeys(row[3] for row in rows)
    # Starting with the rules' activities gives each the same colour in every file.
    colours = assign_colors([*tracks.inference.activities, *names]) | _STATE_COLOURS
    return [[*row, colours[row[3]]] for row in rows], {name: colours[name] for name in names}


@lru_cache(maxsize=8)
def _render_signal(
    stream: Stream, source: Source, interval_s: Interval
) -> tuple[Heatmap | None, str, tuple[str, float, float] | None]:
    """Return the spectrogram or latents, their image and their colour scale; nothing for a camera stream."""
    if stream not in ("csi", "latents"):
        return None, "", None
    heatmap = build_signal_heatmaps(source.signal, stream, *interval_s, MAX_SIGNAL_COLUMN_COUNT)[-1]
    finite_values = heatmap.values[np.isfinite(heatmap.values)]
    low, high = np.percentile(finite_values, [1, 99.7]) if finite_values.size else (0, 1)
    values = np.repeat(heatmap.values, 8, axis=0) if stream == "latents" else heatmap.values
    return heatmap, _encode_png(values[::-1], "viridis", low, high), (heatmap.quantity, low, high)


def _encode_png(values: np.ndarray, colour_map: str, low: float, high: float) -> str:
    """Return a data URL of (row, column) `values`. NaN is transparent."""
    pixels = matplotlib.colormaps[colour_map]((values - low) / (high - low or 1), bytes=True)
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "png", compress_level=1)
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()
