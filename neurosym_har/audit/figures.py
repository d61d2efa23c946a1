"""The audit's figures."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba, to_rgba_array
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from neurosym_har.audit.record import Measurements
from neurosym_har.audit.track_plot import draw_tracks
from neurosym_har.logic.decision_tree import DecisionNode, build_decision_tree
from neurosym_har.logic.decision_tree_plot import TreeAnnotation, plot_decision_tree
from neurosym_har.support.figures import (
    BLUE,
    FILL_COLOR,
    LINE_COLOR,
    PALETTE,
    RED,
    TEXT_COLOR,
    assign_colors,
    create_figure,
    truncate_label,
)

# The first colours differ from those of the activities, which appear in the same figures.
VALUE_PALETTE = ("#27364f", "#c8702a", "#1f8f8a", *PALETTE[3:])
# These limits bound a figure's file size and drawing time for any number of windows and activities.
TIMELINE_STEP_COUNT, MAX_BOUNDARY_COUNT, MAX_POINT_COUNT = 720, 60, 700
MAX_TICK_LABEL_COUNT, MAX_PANEL_COUNT, MAX_LEGEND_VALUE_COUNT = 40, 12, 6
# A larger tree does not fit on a page.
MAX_TREE_DEPTH, MAX_LEAF_COUNT = 7, 32
PAGE_WIDTH_IN, UNCONSTRAINED_ALPHA = 9.3, 0.22


def get_plot_functions(audit: Measurements) -> dict[str, Callable[[], Figure]]:
    """Return, by name, a function that creates each figure for which the audit has data."""
    functions: dict[str, Callable[[], Figure]] = {}
    if audit.concepts.transfer_accuracy.notna().any():
        functions["transfer"] = partial(plot_transfer, audit)
    if len(audit.shuffled_correlations):
        functions["shuffled_rules"] = partial(plot_shuffled_rules, audit)
    if root := _build_printable_tree(audit):
        functions["tree"] = partial(plot_tree, audit, root)
    if audit.worst_recording:
        functions["events"] = partial(draw_tracks, audit.worst_recording)
    plots = plot_confusion, plot_operating_points, plot_calibration, plot_coverage
    for plot in *plots, plot_timeline, plot_features:
        functions[plot.__name__.removeprefix("plot_")] = partial(plot, audit)
    return functions


def plot_transfer(audit: Measurements) -> Figure:
    """Plot the balanced accuracy of each concept on training and held-out activities, beside chance."""
    scores, rows = audit.concepts, np.arange(len(audit.concepts))
    with create_figure(5.2, 1.3 + 0.24 * len(rows)) as figure:
        axes = figure.subplots()
        axes.hlines(rows, scores.transfer_chance, scores.transfer_accuracy, "#8fb4e3", linewidth=3)
        axes.plot(scores.transfer_chance, rows, "|", color=TEXT_COLOR, markersize=10, label="chance")
        axes.plot(scores.transfer_accuracy, rows, "o", color=BLUE, label="held-out activities")
        axes.plot(
            scores.balanced_accuracy, rows, "o", color=LINE_COLOR, mfc="white", label="training activities"
        )
        axes.set_yticks(rows, [truncate_label(name) for name in scores.index])
        axes.set(xlim=(-0.02, 1.02), ylim=(len(rows) - 0.5, -0.5), ylabel="concept")
        axes.set_xlabel("balanced accuracy (mean recall)")
        figure.legend(loc="outside lower center", ncols=3)
    return figure


def plot_shuffled_rules(audit: Measurements) -> Figure:
    """Plot the Mantel test's null distribution and the observed correlation."""
    with create_figure(4, 2.6) as figure:
        axes = figure.subplots()
        axes.stairs(
            *np.histogram(audit.shuffled_correlations, 30), fill=True, color=LINE_COLOR, label="shuffled"
        )
        colour = RED if audit.shuffled_rules["outcome"] == "arbitrary" else BLUE
        axes.axvline(audit.shuffled_rules["correlation"], color=colour, linewidth=2, label="these rules")
        axes.set(xlabel="correlation of rules and signal (Pearson's r)", ylabel="shuffles (count)")
        figure.legend(loc="outside lower center", ncols=2)
    return figure


def plot_tree(audit: Measurements, root: DecisionNode) -> Figure:
    """Plot the decision tree with each concept's accuracy and each activity's recall."""
    concepts = audit.concepts.iterrows()
    accuracies = {
        str(name): TreeAnnotation(format_score(row.accuracy), row.verdict == "weak") for name, row in concepts
    }
    recalls = {
        str(name): TreeAnnotation(format_score(recall), recall < 0.5)
        for name, recall in audit.activities.recall.items()
    }
    return plot_decision_tree(root, accuracies, recalls)


def plot_confusion(audit: Measurements) -> Figure:
    """Plot the row-normalised confusion matrix."""
    counts, names = audit.confusion.to_numpy(), [truncate_label(name) for name in audit.confusion.index]
    fractions = counts / counts.sum(axis=1, keepdims=True).clip(min=1)
    rgba = np.where(np.eye(len(names), dtype=bool)[..., None], to_rgba(BLUE), to_rgba(RED))
    rgba[..., 3] = np.where(counts > 0, 0.08 + 0.92 * fractions, 0)
    side_in = min(PAGE_WIDTH_IN, 0.5 + 0.075 * max(map(len, names)) + max(2.4, 0.29 * len(names)))
    with create_figure(side_in, side_in + 0.3) as figure:
        axes = figure.add_subplot(facecolor="#f4f6f9")
        axes.imshow(rgba, interpolation="none")
        axes.set(xlabel="prediction (% of the label's windows)", ylabel="label")
        handles = [Patch(color=BLUE, label="right"), Patch(color=RED, label="wrong")]
        figure.legend(handles=handles, loc="outside lower center", ncols=2, handlelength=0.8)
        if len(names) <= MAX_TICK_LABEL_COUNT:
            axes.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor")
            axes.set_yticks(range(len(names)), names)
            for row, column in np.argwhere(counts):
                fraction = fractions[row, column]
                text = "<1" if fraction < 0.005 else f"{100 * fraction:.0f}"
                colour = "white" if fraction > 0.55 else TEXT_COLOR
                axes.text(column, row, text, ha="center", va="center", size=8, color=colour, in_layout=False)
    return figure


def plot_operating_points(audit: Measurements) -> Figure:
    """Plot recall against false alarms per hour for the activities with the most, with some thresholds."""
    points = audit.operating_points.dropna()
    rates = points.groupby("activity", sort=False).false_alarms_per_hour.max()
    names = rates.index[rates.index.isin(rates.nlargest(MAX_PANEL_COUNT).index)]
    with create_figure(PAGE_WIDTH_IN, 0.5 + 1.7 * max(1, math.ceil(len(names) / 4))) as figure:
        for position, name in enumerate(names, 1):
            axes = figure.add_subplot(math.ceil(len(names) / 4), 4, position)
            curve = points[points.activity == name]
            x, y, max_rate = curve.false_alarms_per_hour, curve.recall, max(rates.max(), 1)
            axes.plot(x, y, ".-", color=BLUE)
            # Of the thresholds whose labels would collide, the lowest is shown.
            previous = np.full(2, np.inf)
            for threshold, rate, recall in zip(curve.threshold, x, y, strict=True):
                if np.abs((point := np.array([rate / max_rate, recall])) - previous).max() > 0.17:
                    offset = {"xytext": (4, -8), "textcoords": "offset points", "in_layout": False}
                    axes.annotate(f"{threshold:g}", (rate, recall), size=7, **offset)  # type: ignore[arg-type]
                    previous = point
            axes.set(xlim=(-0.05 * max_rate, 1.2 * max_rate), ylim=(-0.12, 1.05), title=truncate_label(name))
        figure.supxlabel("false alarms (per hour); the numbers are thresholds", size=9)
        figure.supylabel("recall (fraction of labels)", size=9)
    return figure


def plot_calibration(audit: Measurements) -> Figure:
    """Plot the reliability diagram of the activity and of each concept."""
    with create_figure(4.5, 2.8) as figure:
        axes = figure.subplots()
        axes.plot([0, 1], [0, 1], "--", color=LINE_COLOR, linewidth=1, label="calibrated")
        for index, (_, bins) in enumerate(audit.calibration.groupby("concept")):
            axes.plot(
                bins.confidence, bins.accuracy, color=FILL_COLOR, label=None if index else "each concept"
            )
        bins = audit.calibration[audit.calibration.concept.isna()]
        axes.plot(bins.confidence, bins.accuracy, color=BLUE, label="answered windows")
        axes.scatter(
            bins.confidence, bins.accuracy, 6 + 150 * bins.windows / bins.windows.sum(), BLUE, zorder=3
        )
        axes.set(xlabel="confidence (probability of the prediction)", ylabel="accuracy (fraction of windows)")
        figure.legend(loc="outside lower center", ncols=3)
    return figure


def plot_coverage(audit: Measurements) -> Figure:
    """Plot accuracy against coverage as low-confidence windows are rejected."""
    with create_figure(4.5, 2.8) as figure:
        axes = figure.subplots()
        axes.plot(audit.coverage.coverage, audit.coverage.accuracy, ".-", color=BLUE)
        axes.set(xlim=(0, 1.02), ylim=(min(0.8, audit.coverage.accuracy.min() - 0.05), 1.01))
        axes.set(xlabel="coverage (fraction of windows accepted)", ylabel="accuracy (fraction of windows)")
    return figure


def plot_timeline(audit: Measurements) -> Figure:
    """Plot the errors, labels, predictions and concept values of the test windows, by file and time."""
    windows, palette = audit.windows, assign_colors(audit.activities.index)
    files = pd.factorize(windows.file)[0]
    order = np.lexsort((windows.start_s, files))
    step_starts = np.arange(TIMELINE_STEP_COUNT) * len(order) // TIMELINE_STEP_COUNT
    window_indices = order[step_starts]
    # A step covers several windows, and is marked if any of them is misclassified.
    has_error = np.add.reduceat((windows.label != windows.predicted).to_numpy()[order], step_starts) > 0
    strips = [("errors", to_rgba_array(np.where(has_error, RED, "white")))]
    for name, column in ("label", "label"), ("model", "predicted"), ("camera", "camera"):
        if (windows[column] != "").any():
            strips.append(
                (
                    name,
                    to_rgba_array(
                        [palette.get(value, "white") for value in windows[column].iloc[window_indices]]
                    ),
                )
            )
    strips += [
        (truncate_label(name), _get_value_colours(audit, name, window_indices))
        for name in audit.concepts.index
    ]
    handles = [Patch(color=palette[name], label=truncate_label(name)) for name in palette][: len(PALETTE)]
    with create_figure(PAGE_WIDTH_IN, 0.8 + 0.2 * len(strips) + 0.2 * math.ceil(len(handles) / 6)) as figure:
        axes, key_axes = figure.subplots(1, 2, sharey=True, width_ratios=[2, 1])
        _draw_strip_legends(key_axes, audit, len(strips))
        extent = 0, len(order), len(strips) - 0.5, -0.5
        axes.imshow([strip for _, strip in strips], aspect="auto", interpolation="none", extent=extent)
        axes.hlines(np.arange(len(strips)) + 0.5, 0, len(order), "white", linewidth=2)
        if len(boundaries := np.flatnonzero(np.diff(files[order])) + 1) <= MAX_BOUNDARY_COUNT:
            axes.vlines(boundaries, -0.5, len(strips) - 0.5, "white", linewidth=1)
        axes.set_yticks(range(len(strips)), [name for name, _ in strips])
        axes.set_xlabel("test windows in time order (count)")
        figure.legend(handles=handles, loc="outside lower center", ncols=6, handlelength=0.8)
    return figure


def plot_features(audit: Measurements) -> Figure:
    """Plot a sample of windows on two principal components, coloured by label and by each concept."""
    window_indices = np.random.default_rng(0).permutation(len(audit.windows))[:MAX_POINT_COUNT]
    sample, concepts = audit.windows.iloc[window_indices], audit.program.concepts[: MAX_PANEL_COUNT - 1]
    row_count = len(concepts) // 4 + 1
    with create_figure(PAGE_WIDTH_IN, 0.3 + 2.1 * row_count) as figure:

        def add_panel(
            position: int, title: str, colours: np.ndarray | pd.Series, legend: dict[str, str]
        ) -> None:
            axes = figure.add_subplot(row_count, 4, position, xticks=[], yticks=[])
            axes.set_title(truncate_label(title))
            axes.scatter(sample.x, sample.y, 7, colours, linewidths=0, rasterized=True)
            if 0 < len(legend) <= 6:
                handles = [Patch(color=legend[name], label=truncate_label(name, 14)) for name in legend]
                axes.legend(handles=handles, fontsize=7, handlelength=0.7, loc="best", frameon=True)

        add_panel(1, "label", sample.label.map(assign_colors(audit.activities.index)), {})
        for position, concept in enumerate(concepts, 2):
            legend = dict(zip(concept.values, VALUE_PALETTE, strict=False))
            add_panel(
                position,
                concept.name,
                _get_value_colours(audit, concept.name, window_indices),
                legend,
            )
        figure.supxlabel("first principal component (no unit)", size=9)
        figure.supylabel("second component (no unit)", size=9)
    return figure


def format_score(value: float, digits: int = 3) -> str:
    return "n/a" if pd.isna(value) else f"{value:.{digits}f}"


def _draw_strip_legends(axes: Axes, audit: Measurements, strip_count: int) -> None:
    """Name the colours of the error strip and of each concept's strip, on the same row."""
    legends = {0: {"wrong": RED}}
    for row, concept in enumerate(audit.program.concepts, strip_count - len(audit.program.concepts)):
        legends[row] = dict(zip(concept.values[:MAX_LEGEND_VALUE_COUNT], VALUE_PALETTE, strict=False))
    column_count = max(2, *map(len, legends.values()))
    for row, colours in legends.items():
        for column, (value, colour) in enumerate(colours.items()):
            axes.plot(column, row, "s", color=colour, markersize=6, scaley=False)
            text = truncate_label(value, 40 // column_count)
            axes.annotate(text, (column, row), (6, 0), textcoords="offset points", va="center", size=7)
    axes.set_xlim(-0.1, column_count)
    axes.set_axis_off()


def _get_value_colours(audit: Measurements, concept: str, window_indices: np.ndarray) -> np.ndarray:
    """Return RGBA colours (window, 4) for a concept's predictions, translucent where unconstrained."""
    codes = audit.answers[concept].cat.codes.to_numpy()[window_indices]
    rgba = to_rgba_array(VALUE_PALETTE)[codes % len(VALUE_PALETTE)]
    constraints = audit.meanings[(audit.meanings.concept == concept) & audit.meanings.rules.notna()]
    is_constrained = audit.windows.label.iloc[window_indices].isin(constraints.activity)
    rgba[:, 3] = np.where(is_constrained, 1, UNCONSTRAINED_ALPHA)
    return rgba


def _build_printable_tree(audit: Measurements) -> DecisionNode | None:
    # Categories such as `moving` overlap other activities, so only the predictable ones form the tree.
    root = build_decision_tree(audit.program, audit.setup["predictable"])
    if root is None or not 0 < root.depth <= MAX_TREE_DEPTH or len(root.leaves) > MAX_LEAF_COUNT:
        return None
    # If each rule lists every concept, most leaves have no activity.
    return None if 2 * root.leaves.count(None) > len(root.leaves) else root
