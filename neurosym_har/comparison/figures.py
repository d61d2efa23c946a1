"""The figures of a comparison."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from neurosym_har.support.figures import (
    BLUE,
    LINE_COLOR,
    PALETTE,
    TEXT_COLOR,
    assign_colors,
    create_figure,
    truncate_label,
)


def plot_scores(folds: pd.DataFrame, methods: pd.DataFrame) -> Figure:
    """Plot each method's mean and standard deviation, and its score on each fold."""
    y_positions = np.arange(len(methods))
    with create_figure(7.5, 1.4 + 0.42 * len(y_positions)) as figure:
        axes = figure.subplots()
        # Offset the folds vertically, so that markers with equal scores do not overlap.
        offsets = np.linspace(0.02, 0.34, folds.shape[1])
        for (fold, color), offset in zip(assign_colors(folds.columns).items(), offsets, strict=True):
            label = truncate_label(fold) if folds.shape[1] <= len(PALETTE) else None
            axes.plot(folds[fold], y_positions + offset, "o", color=color, markersize=4, label=label)
        axes.errorbar(
            methods["mean"],
            y_positions - 0.2,
            xerr=methods["sd"],
            fmt="D",
            color=TEXT_COLOR,
            label="mean ± sd",
        )
        axes.set_yticks(y_positions, [truncate_label(name, 40) for name in methods.index])
        axes.set(xlim=(0, 1.03), ylim=(len(y_positions) - 0.5, -0.6), ylabel="method")
        axes.set_xlabel("accuracy (fraction of clips)")
        figure.legend(loc="outside lower center", ncols=5)
    return figure


def plot_differences(table: pd.DataFrame) -> Figure:
    """Plot each paired difference with its 95% confidence interval."""
    y_positions = np.arange(len(table))
    pair_labels = [
        f"{truncate_label(row['method'])} − {truncate_label(row['minus'], 40)}" for _, row in table.iterrows()
    ]
    with create_figure(7.5, 0.9 + 0.32 * len(y_positions)) as figure:
        axes = figure.subplots()
        axes.axvline(0, color=LINE_COLOR, linewidth=1)
        half_widths = table.high - table["difference"]
        axes.errorbar(table["difference"], y_positions, xerr=half_widths, fmt="o", color=BLUE)
        axes.set_yticks(y_positions, pair_labels)
        axes.set(ylim=(len(y_positions) - 0.5, -0.5), ylabel="pair")
        axes.set_xlabel("difference in accuracy (fraction of clips), with its 95% interval")
    return figure
