"""Plotting of decision trees."""

import textwrap
from collections.abc import Mapping
from typing import Any, NamedTuple

from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch

from neurosym_har.logic.decision_tree import DecisionNode
from neurosym_har.support.figures import (
    BLUE,
    LINE_COLOR,
    MUTED_TEXT_COLOR,
    RED,
    TEXT_COLOR,
    create_figure,
    truncate_label,
)


class TreeAnnotation(NamedTuple):
    """Text drawn beside a node's name, in red if `is_warning`."""

    text: str
    is_warning: bool = False


Annotations = Mapping[str, TreeAnnotation | str]
# In hundredths of an inch.
_ROW_HEIGHT, _LINE_HEIGHT, _BOX_WIDTH, _CHAR_WIDTH, _MARGIN = 36, 15, 132, 7.5, 16


def plot_decision_tree(
    tree: DecisionNode, annotations: Annotations | None = None, leaf_annotations: Annotations | None = None
) -> Figure:
    """Plot `tree` from left to right, with `annotations` by concept and `leaf_annotations` by activity."""
    level_width = _BOX_WIDTH + 26 + _CHAR_WIDTH * _find_max_branch_length(tree)
    leaf_x = tree.depth * level_width
    annotation_x = leaf_x + 16 + 1.15 * _CHAR_WIDTH * max(len(_format_leaf(leaf)) for leaf in tree.leaves)
    max_length = max(len(_get_annotation(leaf_annotations, leaf)[0]) for leaf in tree.leaves)
    width = annotation_x + _CHAR_WIDTH * max_length + _MARGIN
    height = _ROW_HEIGHT * len(tree.leaves) + _MARGIN
    leaf_ys = (_ROW_HEIGHT * (row + 0.5) for row in range(len(tree.leaves)))

    def draw_text(x: float, y: float, text: str, color: str = TEXT_COLOR, **style: Any) -> None:
        axes.text(x, y, text, color=color, va="center", **style)

    def draw_subtree(node: DecisionNode, depth: int) -> tuple[float, float]:
        """Draw a subtree and return the point where its incoming edge ends."""
        if node.concept is None:
            y = next(leaf_ys)
            color = TEXT_COLOR if node.activity else LINE_COLOR
            draw_text(leaf_x + 7, y, _format_leaf(node.activity), color, weight="bold")
            draw_text(annotation_x, y, *_get_annotation(leaf_annotations, node.activity))
            return leaf_x, y
        child_anchors = [draw_subtree(child, depth + 1) for _, child in node.branches]
        x, y = depth * level_width, (child_anchors[0][1] + child_anchors[-1][1]) / 2
        fork_x = x + _BOX_WIDTH + 12
        for (values, _), (end_x, end_y) in zip(node.branches, child_anchors, strict=True):
            edge_xs = [x + _BOX_WIDTH, fork_x, fork_x, end_x]
            axes.plot(edge_xs, [y, y, end_y, end_y], color=LINE_COLOR, linewidth=0.8)
            draw_text(fork_x + 6, end_y - 9, _format_branch(values), MUTED_TEXT_COLOR, size=8)
        text, color = _get_annotation(annotations, node.concept)
        lines = textwrap.wrap(node.concept.replace("_", " "), 17, max_lines=3, placeholder="…")
        box_height = _LINE_HEIGHT * (len(lines) + bool(text)) + 10
        top, fill = y - box_height / 2, "#fdf0ee" if color == RED else "#f1f6fc"
        axes.add_patch(
            FancyBboxPatch((x, top), _BOX_WIDTH, box_height, "round,pad=0,rounding_size=6", fc=fill, ec=color)
        )
        for row, line in enumerate(lines):
            draw_text(x + _BOX_WIDTH / 2, top + 13 + _LINE_HEIGHT * row, line, ha="center")
        text_y = top + 13 + _LINE_HEIGHT * len(lines)
        draw_text(x + _BOX_WIDTH / 2, text_y, text, color, ha="center", weight="bold")
        return x, y

    with create_figure(width / 100, height / 100, layout=None) as figure:
        axes = figure.add_axes((0, 0, 1, 1), xlim=(-2, width - 2), ylim=(height - _MARGIN, -_MARGIN))
        axes.set_axis_off()
        draw_subtree(tree, 0)
    return figure


def _get_annotation(annotations: Annotations | None, name: str | None) -> tuple[str, str]:
    """Return the annotation text for `name` and its color."""
    annotation = (annotations or {}).get(name or "", "")
    text, is_warning = annotation if isinstance(annotation, TreeAnnotation) else TreeAnnotation(annotation)
    return text, RED if is_warning else BLUE


def _format_leaf(activity: str | None) -> str:
    return activity or "no activity"


def _format_branch(values: tuple[str, ...]) -> str:
    return truncate_label(", ".join(values), 16)


def _find_max_branch_length(node: DecisionNode) -> int:
    widths = (
        max(len(_format_branch(values)), _find_max_branch_length(child)) for values, child in node.branches
    )
    return max(widths, default=0)
