"""Comparison of a model's predictions before and after a rule edit, a correction or retraining."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd

from neurosym_har.errors import format_count, format_short_list
from neurosym_har.evaluation.intervals import BlockBootstrap
from neurosym_har.evaluation.scores import AccuracySummary, format_score_caveats, summarise_accuracy
from neurosym_har.logic.events.constraints import read_constraints
from neurosym_har.model.inference import Inference
from neurosym_har.model.model import Model
from neurosym_har.windows.labels import match_labels_to_rules

_MAX_PRINTED_MOVES = 8
_MIN_BLOCK_COUNT = 5


@dataclass(frozen=True)
class Accuracy:
    """Per-window classification scores.

    Attributes:
        summary: The forced-choice accuracy, the answered fraction and the accuracy among answered windows.
        window_count: The number of scored windows.
        leaking: Whether training saw the scored windows. If False, only unseen windows are scored.
        simulated: Whether the model or the data is simulated.
    """

    summary: AccuracySummary
    window_count: int
    leaking: bool
    simulated: bool

    @property
    def value(self) -> float:
        """The fraction of windows whose most probable activity equals the label."""
        return self.summary.accuracy

    @property
    def _subset_text(self) -> str:
        kind = "windows" if self.leaking else "unseen windows"
        return f"on {self.window_count:,} {kind}"

    def __str__(self) -> str:
        return f"accuracy {self.value:.3f} {self._subset_text} ({self.summary.answered_text}){self._caveats}"

    @property
    def _caveats(self) -> str:
        return format_score_caveats(self.leaking, self.simulated)

    def format_comparison(self, before: Accuracy) -> str:
        """Format each score as `before -> self`."""
        old, new = before.summary, self.summary
        scores = ("none" if not item.answered else f"{item.answered_accuracy:.3f}" for item in (old, new))
        return (
            f"Accuracy {old.accuracy:.3f} -> {new.accuracy:.3f} {self._subset_text}{self._caveats}.\n"
            f"Answered {old.answered:.1%} -> {new.answered:.1%}, and of those right {' -> '.join(scores)}."
        )


def select_scored_windows(labels: np.ndarray, is_excluded: np.ndarray) -> tuple[np.ndarray, bool]:
    """Return the mask of held-out labelled windows or else of all labelled ones, and whether it leaks."""
    is_labelled = labels != ""
    leaking = bool(is_excluded[is_labelled].all())
    return is_labelled if leaking else is_labelled & ~is_excluded, leaking


def measure_accuracy(model: Model, inference: Inference, is_excluded: np.ndarray) -> Accuracy | None:
    """Score the windows of `select_scored_windows`; None without labels."""
    windows = inference.windows
    labels = match_labels_to_rules(model.program, windows)
    is_scored, leaking = select_scored_windows(labels, is_excluded)
    if not is_scored.any():
        return None
    summary = summarise_accuracy(
        labels[is_scored], inference.predicted[is_scored], inference.verdicts[is_scored]
    )
    return Accuracy(summary, int(is_scored.sum()), leaking, model.simulated or windows.simulated)


@dataclass(frozen=True, eq=False, repr=False)
class Change:
    """The effect of a rule edit on the predictions.

    Attributes:
        rules: The name of the new rule file.
        window_count: The number of windows compared.
        moves: The number of `windows` whose prediction changed from `before` to `after`, largest first.
        added: Each new activity, with the number of windows in which its probability is at least 0.5.
        removed: The activities that the new rules no longer define.
        before: The accuracy under the old rules; None without labels.
        after: The accuracy under the new rules; None without labels.
        event_counts: The number of events before and after; None unless a temporal constraint changed.
    """

    rules: str
    window_count: int
    moves: pd.DataFrame
    added: dict[str, int]
    removed: list[str]
    before: Accuracy | None
    after: Accuracy | None
    event_counts: tuple[int, int] | None = None

    @classmethod
    def from_inferences(
        cls, rules: str, old: Inference, new: Inference, before: Accuracy | None, after: Accuracy | None
    ) -> Change:
        """Compare two inferences on the same windows.

        Args:
            rules: The name of the new rule file.
            old: The inference under the old rules.
            new: The inference under the new rules.
            before: The accuracy of `old`.
            after: The accuracy of `new`.

        Returns:
            The differences in predictions, activities and event counts.
        """
        changed = old.verdicts != new.verdicts
        pairs = Counter(zip(old.verdicts[changed].tolist(), new.verdicts[changed].tolist(), strict=True))
        moves = pd.DataFrame(
            [(*pair, count) for pair, count in pairs.most_common()], columns=["before", "after", "windows"]
        )
        counts = zip(new.activities, (new.probabilities >= 0.5).sum(axis=0).tolist(), strict=True)
        added = {activity: count for activity, count in counts if activity not in old.activities}
        removed = [activity for activity in old.activities if activity not in new.activities]

        event_counts = None
        if read_constraints(old.program) != read_constraints(new.program):
            event_counts = len(old.timeline.events), len(new.timeline.events)
        return cls(rules, len(changed), moves, added, removed, before, after, event_counts)

    def __repr__(self) -> str:
        changed = f"{self.moves.windows.sum():,} of {self.window_count:,} predictions changed"
        lines = [f"Reloaded {self.rules}: {changed}."]
        moves = self.moves.head(_MAX_PRINTED_MOVES).itertuples(index=False)
        lines += [f"{windows:9,}  {before} -> {after}" for before, after, windows in moves]
        if len(self.moves) > _MAX_PRINTED_MOVES:
            lines.append(f"{self.moves.windows[_MAX_PRINTED_MOVES:].sum():9,}  other changes")
        if self.added:
            descriptions = (
                f"{activity} (likely in {count:,} windows)" for activity, count in self.added.items()
            )
            lines.append(f"New: {format_short_list(descriptions, 5)}.")
        if self.removed:
            lines.append(f"Removed: {format_short_list(self.removed, 5)}.")
        if self.event_counts:
            before, after = self.event_counts
            lines.append(f"Temporal constraints changed. Events in the timeline: {before:,} -> {after:,}.")
        if self.before and self.after:
            lines.append(self.after.format_comparison(self.before))
        return "\n".join(lines)


@dataclass(frozen=True, repr=False)
class Correction:
    """The effect of `Workbench.correct`.

    Attributes:
        window: The window's name.
        concept: The corrected concept.
        value: Its true value; None if the correction was removed.
        before: The window's printed answer without this correction.
        after: Its printed answer now.
    """

    window: str
    concept: str
    value: str | None
    before: str
    after: str

    def __repr__(self) -> str:
        statement = f"is {self.value}" if self.value else "is not corrected"
        effect = (
            f"stays {self.after}" if self.before == self.after else f"changes: {self.before} -> {self.after}"
        )
        return f"{self.concept} {statement} in {self.window}. The answer {effect}."


@dataclass(frozen=True, repr=False)
class Retraining:
    """The effect of `Workbench.train`, measured on the same windows before and after.

    Attributes:
        concept_count: The number of retrained concepts.
        corrected_count: The number of corrected windows that were trained on.
        before: The accuracy of the old networks; None without labels.
        after: The accuracy of the new networks; None without labels.
        interval: A 95% confidence interval for `difference`; None with too few independent test windows.
    """

    concept_count: int
    corrected_count: int
    before: Accuracy | None = None
    after: Accuracy | None = None
    interval: tuple[float, float] | None = None

    @classmethod
    def from_inferences(
        cls, model: Model, old: Inference, new: Inference, is_excluded: np.ndarray, corrected_count: int
    ) -> Retraining:
        """Compare two inferences on the same windows.

        Args:
            model: The retrained model.
            old: The inference of the old networks.
            new: The inference of the new networks.
            is_excluded: (window,), whether either model saw a window.
            corrected_count: The number of corrected windows.

        Returns:
            Both scores, and the interval of their difference.
        """
        labels, counts = (
            match_labels_to_rules(model.program, new.windows),
            (len(model.program.concepts), corrected_count),
        )
        is_scored, _ = select_scored_windows(labels, is_excluded)
        if not is_scored.any():
            return cls(*counts)
        differences = (new.predicted == labels).astype(int) - (old.predicted == labels)
        blocks = BlockBootstrap(new.windows[is_scored]).block_indices
        before, after = (measure_accuracy(model, inference, is_excluded) for inference in (old, new))
        return cls(*counts, before, after, _estimate_mean_interval(differences[is_scored], blocks))

    @property
    def difference(self) -> float | None:
        """The gain in accuracy; None without labels."""
        return self.after.value - self.before.value if self.before and self.after else None

    @property
    def is_significant(self) -> bool:
        """Whether `interval` excludes 0."""
        return self.interval is not None and not self.interval[0] <= 0 <= self.interval[1]

    def __repr__(self) -> str:
        corrections = f" with {format_count(self.corrected_count, 'corrected window')}" * bool(
            self.corrected_count
        )
        title = f"Retrained {format_count(self.concept_count, 'concept')}{corrections}."
        if not self.before or not self.after:
            return f"{title}\nThe data has no labels, so there is no accuracy."
        conclusion = "with too few independent windows to tell it from noise"
        if self.interval:
            verdict = "more than noise" if self.is_significant else "within noise"
            conclusion = f"95% interval {self.interval[0]:+.3f} to {self.interval[1]:+.3f}: {verdict}"
        comparison = self.after.format_comparison(self.before)
        return f"{title}\n{comparison}\nChange {self.difference:+.3f}, {conclusion}."


def _estimate_mean_interval(values: np.ndarray, block_indices: np.ndarray) -> tuple[float, float] | None:
    """Return a 95% t interval for the mean, with a standard error that allows correlation within blocks."""
    from scipy.special import stdtrit

    residuals = np.bincount(block_indices, values - values.mean())
    if (block_count := len(residuals)) < _MIN_BLOCK_COUNT:
        return None
    standard_error = np.sqrt((residuals**2).sum() * block_count / (block_count - 1)) / len(values)
    radius = stdtrit(block_count - 1, 0.975) * standard_error
    return float(values.mean() - radius), float(values.mean() + radius)
