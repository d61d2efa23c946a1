"""Learning a small decision tree with large-margin splits.

A standard tree learner accepts any split that separates the training windows, however small its margin, and
such splits generalise badly to other people. This learner uses vicinal risk minimisation: each window is
replaced by a logistic distribution centred on it, on a logarithmic scale, whose width is the measure's
variability. The best split minimises the ratio of this risk to the between-class variance of the outcome.
"""

import textwrap
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import scipy

from neurosym_har.errors import InputError, format_short_list
from neurosym_har.extraction.fitting import LEARNED_TREE_MARKER, check_multiple_activities
from neurosym_har.extraction.measures import MEASURES, Measure, measure
from neurosym_har.extraction.thresholds import THRESHOLDS_FILE_NAME, Threshold, Thresholds
from neurosym_har.logic import Program, parse_program
from neurosym_har.support.names import format_atom
from neurosym_har.windows.coverage import Coverage
from neurosym_har.windows.cutting import Windows

MAX_LEAF_COUNT = 10
# An activity with two variants gets a leaf for each if the rarer has at least this fraction of its windows.
MIN_VARIANT_FRACTION = 0.2
# The risk added per unit fraction of an activity that a split separates from the activity's majority.
MINORITY_PENALTY = 0.25
# The cost multiplier for a threshold near the noise level, which would separate estimators or rooms.
NOISE_PENALTY = 10
_QUANTILES = (np.arange(100) + 0.5) / 100
_CANDIDATE_COUNT = 200

# An activity, and the (concept, value) pairs on the path from the root.
Leaf = tuple[str, list[tuple[str, str]]]


@dataclass
class _Node:
    """A tree node: the window indices of each activity that reach it, and its split, or None for a leaf."""

    indices: dict[str, np.ndarray]
    split: Threshold | None = None
    children: list[_Node] = field(default_factory=list)


def learn_rules(windows: Windows) -> tuple[Program, Thresholds]:
    """Learn a tree over all measures with at least one leaf per activity, and convert it to rules."""
    check_multiple_activities(windows)
    root = _Node({label: np.flatnonzero(windows.labels == label) for label in pd.unique(windows.labels)})
    _grow_tree(root, measure(windows, MEASURES))
    splits = _list_splits(root)
    names = {split: _make_concept_name(split, splits) for split in splits}

    def iter_leaves(node: _Node, path: list[tuple[str, str]]) -> Iterator[Leaf]:
        if node.split is None:
            yield (
                max(node.indices, key=lambda label: len(node.indices[label]) / len(root.indices[label])),
                path,
            )
        else:
            for value, child in zip(("yes", "no"), node.children, strict=True):
                yield from iter_leaves(child, [*path, (names[node.split], value)])

    leaves = list(iter_leaves(root, []))
    if inseparable := sorted(set(root.indices) - {activity for activity, _ in leaves}):
        path = windows.sources[windows.recording_indices[root.indices[inseparable[0]][0]]].path
        raise InputError(
            f"{path}: no measure separates {format_short_list(inseparable)} from the other activities. Check "
            "that the joints are visible and that each activity has its own files, or merge the labels."
        )
    concepts = {name: split for split, name in names.items()}
    thresholds = Thresholds(concepts, windows.length_s, fitted_on=Coverage.from_windows(windows))
    return parse_program(_format_rules(leaves, thresholds)), thresholds


def _grow_tree(root: _Node, features: pd.DataFrame) -> None:
    """Split nodes breadth first.

    An activity goes to the child that receives most of its windows. While the leaf budget lasts, it also goes
    to the other child if that receives at least `MIN_VARIANT_FRACTION` of them.
    """
    leaf_budget = MAX_LEAF_COUNT - len(root.indices)
    pending = deque([root])
    while pending:
        node = pending.popleft()
        split = _find_best_split(features, node.indices, leaf_budget > 0) if len(node.indices) > 1 else None
        if split is None:
            continue
        values = features[split.measure].to_numpy()
        children = [_Node({}), _Node({})]
        for label, indices in node.indices.items():
            parts = indices[values[indices] > split.value], indices[values[indices] <= split.value]
            minority = int(len(parts[1]) < len(parts[0]))
            children[1 - minority].indices[label] = parts[1 - minority]
            if leaf_budget > 0 and len(parts[minority]) >= MIN_VARIANT_FRACTION * len(root.indices[label]):
                children[minority].indices[label] = parts[minority]
                leaf_budget -= 1
        if all(child.indices for child in children):
            node.split, node.children = split, children
            pending += children


def _format_rules(leaves: list[Leaf], thresholds: Thresholds) -> str:
    """Format a DeepProbLog program with one rule per leaf. The rules are exclusive and exhaustive."""
    header = (
        f"{LEARNED_TREE_MARKER} Exactly one of its rules holds in any window. The "
        f"comments give each threshold as it was learned, over windows of {thresholds.window_s:g} s; the "
        f"camera's view uses those in {THRESHOLDS_FILE_NAME}. A torso is the length from hips to shoulders."
    )
    lines = [*textwrap.wrap(header, 80, initial_indent="% ", subsequent_indent="% "), ""]
    for network_number, (concept, threshold) in enumerate(thresholds.concepts.items(), 1):
        definition = MEASURES[threshold.measure]
        comment = f"% Yes if {definition.description} is above {threshold.value:g} {definition.unit}."
        # ASCII only, because stock DeepProbLog reads files in the system's default encoding.
        lines.append(comment.replace("δ", "range of angle").replace("²", "^2"))
        lines.append(f"nn(net{network_number}, [X], Y, [yes, no]) :: {concept}(X, Y).")
    lines.append("")
    for activity, path in leaves:
        body = ",\n".join(f"    {concept}(X, {value})" for concept, value in path)
        lines.append(f"activity(X, {format_atom(activity)}) :-\n{body}.")
    return "\n".join(lines) + "\n"


def _find_best_split(
    features: pd.DataFrame, activity_indices: dict[str, np.ndarray], allow_variants: bool
) -> Threshold | None:
    """Return the lowest-cost split over all measures, or None if none separates these activities."""
    best_split, min_cost = None, np.inf
    for name in features.columns:
        values = features[name].to_numpy()
        activity_values = [values[indices] for indices in activity_indices.values()]
        threshold, cost = _find_best_threshold(MEASURES[name], activity_values, allow_variants)
        if cost < min_cost:
            best_split, min_cost = Threshold(name, float(f"{threshold:.3g}")), cost
    return best_split


def _find_best_threshold(
    definition: Measure, activity_values: list[np.ndarray], allow_variants: bool
) -> tuple[float, float]:
    """Return the lowest-cost threshold of one measure and its cost, by grid search on a logarithmic scale."""
    finite_values = [values[np.isfinite(values)] for values in activity_values]
    if not all(map(len, finite_values)):
        return 0.0, np.inf
    missing_risk = sum(np.isnan(values).mean() for values in activity_values)
    # Quantiles weight all activities equally, regardless of their window counts.
    quantiles = np.array([np.quantile(values, _QUANTILES) for values in finite_values])
    log_values = np.log(quantiles + definition.noise)
    candidates = np.linspace(log_values.min(), log_values.max(), _CANDIDATE_COUNT)
    # Shape (candidate, activity, quantile).
    margins = (log_values - candidates[:, None, None]) / definition.variability
    fraction_above = (margins > 0).mean(axis=2)
    minority_fraction = np.minimum(fraction_above, 1 - fraction_above)
    vicinal_risk = scipy.special.expit(-np.abs(margins)).mean(axis=2)
    risk = (vicinal_risk + MINORITY_PENALTY * minority_fraction).sum(axis=1) + missing_risk
    is_separating = (fraction_above.max(axis=1) > 0.5) & (fraction_above.min(axis=1) < 0.5)
    is_separating |= allow_variants & (np.ptp(fraction_above, axis=1) > 2 * MIN_VARIANT_FRACTION)
    # The between-class variance is highest for a balanced split, which keeps the tree shallow.
    costs = np.where(is_separating, risk / (fraction_above.var(axis=1) + 1e-9), np.inf)
    threshold = max(np.exp(candidates[costs.argmin()]) - definition.noise, 0)
    return threshold, costs.min() * (NOISE_PENALTY if threshold < 1.5 * definition.noise else 1)


def _list_splits(node: _Node) -> list[Threshold]:
    """Return the distinct splits in pre-order."""
    descendants = [split for child in node.children for split in _list_splits(child)]
    return list(dict.fromkeys([node.split, *descendants])) if node.split else []


def _make_concept_name(split: Threshold, splits: list[Threshold]) -> str:
    values = sorted(other.value or 0 for other in splits if other.measure == split.measure)
    rank = values.index(split.value or 0)
    suffix = ["", "_more", "_even_more"][rank] if rank < 3 else f"_level_{rank + 1}"
    return MEASURES[split.measure].concept + suffix
