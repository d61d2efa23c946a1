"""The figure of `Tracks`, whose panels share a time axis."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from neurosym_har.audit.tracks import Heatmap, Tracks
from neurosym_har.support.figures import FILL_COLOR, PALETTE, assign_colors, create_figure, truncate_label
from neurosym_har.support.names import normalize_name

WIDTH_IN, SIGNAL_HEIGHT_IN, CONCEPT_ROW_HEIGHT_IN = 9.3, 1.6, 0.17
_STATE_COLOURS = {"idle": FILL_COLOR, "unknown": "#b9c3d0"}


def draw_tracks(tracks: Tracks) -> Figure:
    """Draw the signal heatmaps, the spans and the concept heatmap, from top to bottom."""
    heights_in = [SIGNAL_HEIGHT_IN] * len(tracks.signals)
    if tracks.spans:
        heights_in.append(0.3 * len(tracks.spans))
    if tracks.concepts:
        heights_in.append(max(0.6, CONCEPT_ROW_HEIGHT_IN * len(tracks.concepts.names)))
    with create_figure(WIDTH_IN, 1.3 + sum(heights_in)) as figure:
        panels = list(
            figure.subplots(len(heights_in), sharex=True, squeeze=False, height_ratios=heights_in).flat
        )
        for axes, heatmap in zip(panels, tracks.signals, strict=False):
            _draw_heatmap(figure, axes, heatmap, tracks, "viridis")
        if tracks.spans:
            _draw_spans(figure, panels[len(tracks.signals)], tracks.spans)
        if tracks.concepts:
            _draw_heatmap(figure, panels[-1], tracks.concepts, tracks, "Blues")
        panels[0].set_title(truncate_label(tracks.file, 80), loc="left")
        panels[-1].set(xlim=(tracks.start_s, tracks.stop_s), xlabel="time (s)")
    return figure


def _draw_heatmap(figure: Figure, axes: Axes, heatmap: Heatmap, tracks: Tracks, colour_map: str) -> None:
    y_limits, (low, high) = heatmap.limits, heatmap.limits
    if heatmap.names:
        y_limits = (len(heatmap.names) - 0.5, -0.5)
        axes.set_yticks(
            range(len(heatmap.names)), [truncate_label(name, 34) for name in heatmap.names], size=8
        )
    elif np.isfinite(heatmap.values).any():
        # Percentile limits keep outliers from dominating the colour scale.
        low, high = np.nanpercentile(heatmap.values, [1, 99.7])
    image = axes.imshow(
        heatmap.values,
        colour_map,
        vmin=low,
        vmax=high,
        extent=(tracks.start_s, tracks.stop_s, *y_limits),
        origin="upper" if heatmap.names else "lower",
        aspect="auto",
        interpolation="nearest",
    )
    axes.set_ylabel(heatmap.title)
    figure.colorbar(image, cax=axes.inset_axes((1.012, 0.05, 0.012, 0.9)), label=heatmap.quantity)


def _draw_spans(figure: Figure, axes: Axes, spans: dict[str, pd.DataFrame]) -> None:
    # Normalising gives the manifest's `Sit Down` and the rules' `sit_down` one colour.
    names = list(dict.fromkeys(normalize_name(name) for table in spans.values() for name in table.activity))
    palette = assign_colors(name for name in names if name not in _STATE_COLOURS) | _STATE_COLOURS
    for row, table in enumerate(spans.values()):
        bars = list(zip(table.start_s, table.stop_s - table.start_s, strict=True))
        axes.broken_barh(
            bars, (row - 0.42, 0.84), facecolors=[palette[normalize_name(name)] for name in table.activity]
        )
    axes.set_yticks(range(len(spans)), list(spans))
    axes.set_ylim(len(spans) - 0.5, -0.5)
    handles = [Patch(color=palette[name], label=truncate_label(name)) for name in names[: len(PALETTE)]]
    figure.legend(handles=handles, loc="outside lower center", ncols=6, handlelength=0.8)
