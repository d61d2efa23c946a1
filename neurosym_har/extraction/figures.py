"""The paper's Figures 5 and 6: the measures by activity with their thresholds, and the decision tree."""

import math
import textwrap

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from neurosym_har.extraction.measures import MEASURES
from neurosym_har.extraction.thresholds import Thresholds
from neurosym_har.logic.decision_tree import DecisionNode
from neurosym_har.logic.decision_tree_plot import plot_decision_tree
from neurosym_har.support.figures import PALETTE, TEXT_COLOR, create_figure, truncate_label

_PANEL_COLUMNS = 4
_MAX_POINTS_PER_GROUP = 300
_TEXT_BACKGROUND = {"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 0}
_LEGEND_LABELS = {"train": "training windows", "test": "test windows"}


def plot_measures(table: pd.DataFrame, thresholds: Thresholds) -> Figure:
    """Draw a strip plot of each measure in `Extraction.table`, with a line at each threshold."""
    names = [name for name in table.columns if name in MEASURES]
    activities = pd.Index(table.label.unique())
    points = table.sample(frac=1, random_state=0).groupby(["label", "part"]).head(_MAX_POINTS_PER_GROUP)
    jitter = np.random.default_rng(0).uniform(-0.15, 0.15, len(points))
    x = activities.get_indexer(pd.Index(points.label)) + np.where(points.part == "test", 0.18, -0.18) + jitter
    panel_rows = math.ceil(len(names) / _PANEL_COLUMNS)
    panel_width_in = min(max(3.2, 0.3 * len(activities)), 12)
    height_in = 2.9 * panel_rows + 0.5
    # Fixed margins, because a constrained layout draws every panel twice.
    with create_figure(_PANEL_COLUMNS * panel_width_in, height_in, layout=None) as figure:
        figure.subplots_adjust(0.19 / panel_width_in, 1.3 / height_in, 0.99, 1 - 0.6 / height_in, 0.28, 0.8)
        for panel_number, name in enumerate(names, 1):
            axes = figure.add_subplot(panel_rows, _PANEL_COLUMNS, panel_number)
            for (part, label), color in zip(_LEGEND_LABELS.items(), PALETTE, strict=False):
                mask = (points.part == part).to_numpy()
                axes.plot(x[mask], points[name][mask], ".", color=color, ms=3, alpha=0.5, label=label)
            _draw_thresholds(axes, name, thresholds)
            _set_symlog_scale(axes, MEASURES[name].noise)
            axes.set_xticks(range(len(activities)), map(truncate_label, activities), rotation=40, ha="right")
            axes.set(xlim=(-0.6, len(activities) - 0.4), xlabel="Activity")
            axes.set_title(textwrap.fill(MEASURES[name].description, 44), y=1)
            axes.set_ylabel(f"{name} ({MEASURES[name].unit})", size=8)
        figure.legend(handles=figure.axes[0].lines[:2], loc="upper center", ncols=2, markerscale=4)
    return figure


def plot_threshold_tree(tree: DecisionNode, thresholds: Thresholds) -> Figure:
    """Draw the decision tree, with each node annotated with its threshold."""
    annotations = {
        name: f"> {threshold.value:g} {MEASURES[threshold.measure].unit}"
        for name, threshold in thresholds.concepts.items()
    }
    return plot_decision_tree(tree, annotations)


def _draw_thresholds(axes: Axes, measure_name: str, thresholds: Thresholds) -> None:
    for concept, threshold in thresholds.concepts.items():
        if threshold.measure == measure_name and (y := threshold.value) is not None:
            axes.axhline(y, color=TEXT_COLOR, linewidth=1, linestyle="--")
            text, transform = f"{concept} > {y:g}", axes.get_yaxis_transform()
            axes.text(
                1, y, text, transform=transform, ha="right", va="bottom", size=7.5, bbox=_TEXT_BACKGROUND
            )


def _set_symlog_scale(axes: Axes, noise: float) -> None:
    """Make the y axis logarithmic above `noise`, because still and moving limbs differ a hundredfold."""
    axes.set_yscale("symlog", linthresh=noise, linscale=0.5)
    y_max = 1.3 * max(axes.dataLim.y1, 2 * noise)
    candidates = [digit * 10.0**power for power in range(-2, 5) for digit in (1, 3)]
    ticks = [0, *(tick for tick in candidates if 0.99 * noise <= tick <= y_max)]
    axes.set_yticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.minorticks_off()
    axes.set_ylim(0, y_max)
