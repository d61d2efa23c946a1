"""The data classes that hold an audit's metrics, tables and findings."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from neurosym_har.audit.tracks import Tracks
from neurosym_har.evaluation.scores import Scores
from neurosym_har.logic import Program

# Row names of `Measurements.classifiers`.
MODEL_ROW, DIRECT_ROW = "model", "directly trained concepts"
STILL_CHANNEL_ROW, VIDEO_ROW = "still channel", "video reference"
Severity = Literal["warning", "note"]


@dataclass(frozen=True)
class AuditFinding:
    """One diagnostic message of an audit.

    Attributes:
        severity: "warning" if the model or its score may be invalid, and otherwise "note".
        kind: A stable identifier, such as `leak`, `weak_concept`, `arbitrary_rules` or `not_tested`.
        message: The finding as text.
        concepts: The names of the concepts that it concerns.
    """

    severity: Severity
    kind: str
    message: str
    concepts: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.severity}: {self.message}"


@dataclass(frozen=True, eq=False, repr=False)
class Measurements(Scores):
    """The fields of an `Audit`, in addition to those of `Scores`. A metric that is undefined is NaN.

    Attributes:
        low, high: The bounds of the 95% confidence interval of `accuracy`.
        precision, recall, f1: Macro averages over the activities that have test windows.
        product_estimate: The expected accuracy if the concepts' errors were independent.
        calibration_error: The expected calibration error of the answered windows.
        seen_windows: The number of labelled windows that overlap training data. They are scored only
            with `include_seen`.
        unlabelled_windows: The number of windows without a label.
        adapted_windows: The number of test windows that the model was adapted to without labels.
        held_out: The training run's split, seed, dropped windows, and untested or missed activities.
        events: The event-level scores on continuous recordings; None if every file is one clip.
        worst_recording: The plot data of the continuous recording with the most event errors.
        resampled: The bootstrap's resampling units, such as "20 recordings".
        setup: The `backbone` name, the number of `features`, `window_s`, the numbers of `train_windows` and
            `baseline_windows`, and the `predictable` activities.
        program: The audited rules.
        findings: The warnings, then the notes.
        shuffled_rules: The Mantel test of rule similarity against signal similarity: `correlation`,
            `p_value`, the numbers of `activities` and `shuffles`, and `outcome`, which is better, arbitrary,
            unclear or untestable.
        shuffled_correlations: (shuffle,), that test's null distribution.
        classifiers: The scores of the model, the baselines and the video reference.
        activities: `windows`, `precision`, `recall` and `f1` by activity.
        confusion: Window counts by label (rows) and prediction (columns).
        concepts: By concept, the `verdict`, the `accuracy` on the `windows` whose label determines its value,
            the `transfer_accuracy` on held-out activities, and the other columns of docs/audit.md.
        suggestions: The edits of the rules that the training data supports, best first: `activity`,
            `concept`, `old_value`, `new_value`, `gain`, `p_value` and `held_out_gain`.
        operating_points: For each `activity` and `threshold` on an event's probability, the `recall` and the
            `false_alarms_per_hour`.
        meanings: By activity and concept, the values that the `rules` allow (missing if unconstrained), the
            most frequent prediction (`says`) and its `share`, and the accuracy against rules and camera.
        blame: By `label` and printed answer (`predicted`), the most frequent smallest set of concepts to
            correct (`concept`), and the fraction of those errors that correcting it resolves (`mended`).
        worst: The errors with the lowest label probability, each with its smallest set of `corrections` and
            an `explanation`.
        calibration: Accuracy by confidence bin for each `concept`. Rows without one are for the activity.
        coverage: Coverage and accuracy after rejecting windows below each confidence `threshold`.
        groups: Accuracy for each `value` of each manifest `column`.
        windows: Each test window with its prediction, and its first two principal components `x` and `y`.
        answers: Each concept's most probable value for each row of `windows`.
    """

    low: float
    high: float
    precision: float
    recall: float
    f1: float
    product_estimate: float
    calibration_error: float
    seen_windows: int
    unlabelled_windows: int
    adapted_windows: int
    held_out: dict[str, Any] | None
    events: dict[str, Any] | None
    worst_recording: Tracks | None
    resampled: str
    setup: dict[str, Any]
    program: Program
    findings: list[AuditFinding]
    shuffled_rules: dict[str, Any]
    shuffled_correlations: np.ndarray
    classifiers: pd.DataFrame
    activities: pd.DataFrame
    confusion: pd.DataFrame
    concepts: pd.DataFrame
    suggestions: pd.DataFrame
    operating_points: pd.DataFrame
    meanings: pd.DataFrame
    blame: pd.DataFrame
    worst: pd.DataFrame
    calibration: pd.DataFrame
    coverage: pd.DataFrame
    groups: pd.DataFrame
    windows: pd.DataFrame
    answers: pd.DataFrame

    __eq__, __hash__ = object.__eq__, object.__hash__
