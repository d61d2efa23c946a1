"""Window and clip accuracy, with flags for data leakage and simulated data."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Unpack

import numpy as np

from neurosym_har.errors import InputError, emit_notice, format_count, format_short_list
from neurosym_har.recordings import ReadOptions
from neurosym_har.support.exports import format_score_caveats
from neurosym_har.windows.coverage import Coverage
from neurosym_har.windows.cutting import Windows
from neurosym_har.windows.inputs import Data
from neurosym_har.windows.labels import match_labels_to_rules

if TYPE_CHECKING:
    from neurosym_har.model.inference import Inference
    from neurosym_har.model.model import Model


class AccuracySummary(NamedTuple):
    """Forced-choice accuracy, coverage and selective accuracy on a set of windows or clips.

    Attributes:
        accuracy: The fraction whose most probable activity equals the label.
        answered: The fraction whose printed answer is exactly one activity.
        answered_accuracy: The accuracy on that fraction; NaN if it is empty.
    """

    accuracy: float
    answered: float
    answered_accuracy: float

    def __str__(self) -> str:
        return f"{self.accuracy:.3f} ({self.answered_text})"

    @property
    def answered_text(self) -> str:
        accuracy_text = f", {self.answered_accuracy:.3f} of them right" if self.answered else ""
        return f"{self.answered:.1%} answered{accuracy_text}"


def summarise_accuracy(labels: np.ndarray, predicted: np.ndarray, answers: np.ndarray) -> AccuracySummary:
    """Score the most probable activities `predicted`. A row is answered where `answers` equals them."""
    is_correct = predicted == labels
    is_answered = (answers == predicted) & (predicted != "")
    answered_accuracy = float(is_correct[is_answered].mean()) if is_answered.any() else math.nan
    return AccuracySummary(float(is_correct.mean()), float(is_answered.mean()), answered_accuracy)


@dataclass(frozen=True)
class Scores:
    """A model's accuracy on labelled windows and on labelled clips (manifest rows).

    Attributes:
        accuracy: The fraction of windows whose most probable activity equals the label.
        answered: The fraction of windows whose printed answer is exactly one activity.
        answered_accuracy: The accuracy on the answered windows; NaN if there are none.
        clip_accuracy: `accuracy` over clips.
        clip_answered: `answered` over clips.
        clip_answered_accuracy: `answered_accuracy` over clips.
        test_windows: The number of scored windows.
        test_clips: The number of scored clips.
        leaking: Whether any scored window shares a packet with the model's training data.
        simulated: Whether the training or the test recordings are simulated.
    """

    accuracy: float
    answered: float
    answered_accuracy: float
    clip_accuracy: float
    clip_answered: float
    clip_answered_accuracy: float
    test_windows: int
    test_clips: int
    leaking: bool
    simulated: bool

    @property
    def per_window(self) -> AccuracySummary:
        """`accuracy`, `answered` and `answered_accuracy` as a tuple."""
        return AccuracySummary(self.accuracy, self.answered, self.answered_accuracy)

    @property
    def per_clip(self) -> AccuracySummary:
        """The three `clip_` metrics as a tuple."""
        return AccuracySummary(self.clip_accuracy, self.clip_answered, self.clip_answered_accuracy)

    def __str__(self) -> str:
        return (
            f"accuracy {self.accuracy:.3f} on {format_count(self.test_windows, 'window')} "
            f"({self.per_window.answered_text}), "
            f"{self.clip_accuracy:.3f} on {format_count(self.test_clips, 'clip')} "
            f"({self.per_clip.answered_text}){format_score_caveats(self.leaking, self.simulated)}"
        )


def score(model: Model, data: Data, **read_options: Unpack[ReadOptions]) -> Scores:
    """Score a model on the labelled windows of `data`, including any that overlap its training data.

    Args:
        model: A trained model.
        data: A path, recordings, windows or an array of clips.
        **read_options: Passed to `Model.windows`, such as `labels` for an array.

    Returns:
        Window and clip accuracy. `leaking` is true if any window overlaps the training data.

    Raises:
        InputError: `model` is not a `Model`, or `data` is unreadable or has no labelled window.
    """
    check_model(model)
    windows = model.windows(data, **read_options)
    return score_inference(model, model.infer(windows[get_labelled_mask(windows.labels)]))


def score_inference(model: Model, inference: Inference) -> Scores:
    """Score an inference whose windows all have labels."""
    windows = inference.windows
    labels = match_labels_to_rules(model.program, windows)
    if unknown_labels := sorted(set(labels) - set(model.program.activities)):
        emit_notice(f"No rule derives {format_short_list(unknown_labels)}, so those windows count as errors.")
    clips, clip_labels = inference.clips(), select_clip_values(windows, labels)
    return Scores(
        *summarise_accuracy(labels, inference.predicted, inference.verdicts),
        *summarise_accuracy(clip_labels, clips["best"].to_numpy(), clips["activity"].to_numpy()),
        test_windows=len(windows),
        test_clips=len(clips),
        leaking=is_leaking(model, windows),
        simulated=model.simulated or windows.simulated,
    )


def is_leaking(model: Model, windows: Windows) -> bool:
    """Whether any window overlaps the data that the model or its camera thresholds were fitted on."""
    threshold_coverage = (model.history.thresholds or {}).get("fitted_on")
    coverage = model.seen
    if threshold_coverage and model.history.settings.get("camera"):
        coverage = coverage | Coverage.from_json(threshold_coverage)
    return bool(coverage.overlaps(windows).any())


def check_model(model: object) -> None:
    """Raise `InputError` unless `model` is a trained model."""
    if not hasattr(model, "infer"):
        raise InputError(
            f"model must be a Model; got a {type(model).__name__}. Open a model file with load_model."
        )


def get_labelled_mask(labels: np.ndarray) -> np.ndarray:
    """Return the mask of non-empty labels, and raise `InputError` if there are none."""
    if not any(labels):
        raise InputError(
            "The test windows have no labels. Fill in the activity column, or pass labels with an array."
        )
    return labels != ""


def select_clip_values(windows: Windows, values: np.ndarray) -> np.ndarray:
    """Select each clip's first entry of `values` (window,), in the row order of `Inference.clips`."""
    return values[np.unique(windows.recording_indices, return_index=True)[1]]
