"""The state that all audit steps share: the test windows, the predictions and the rules' constraints."""

from functools import cached_property

import numpy as np
import pandas as pd
from torch import Tensor

from neurosym_har.evaluation.intervals import BlockBootstrap
from neurosym_har.evaluation.scores import select_clip_values
from neurosym_har.extraction import CameraView, Thresholds, camera_view, find_thresholds
from neurosym_har.logic import Program
from neurosym_har.model.inference import Inference
from neurosym_har.model.model import Model
from neurosym_har.support.names import normalize_name
from neurosym_har.windows.labels import match_labels_to_rules


def find_active_windows(inference: Inference) -> np.ndarray:
    """Return the mask of windows whose pooling weight is at least half of the maximum in their clip."""
    weights = pd.Series(inference.pooling_weights)
    return (weights >= weights.groupby(inference.windows.recording_indices).transform("max") / 2).to_numpy(
        copy=True
    )


def get_concept_slices(program: Program) -> list[slice]:
    """Return the range of each concept in `Program.columns`."""
    offsets = program.column_offsets
    return [slice(offsets[c.name], offsets[c.name] + len(c.values)) for c in program.concepts]


def find_allowed_columns(program: Program) -> np.ndarray:
    """Return (activity + 1, concept column), whether the activity can hold with that value of that concept.

    An unsatisfiable activity allows every value, and so does the last row, for the activity index -1.
    """
    rows = [
        [value in allowed[concept.name] for concept in program.concepts for value in concept.values]
        for allowed in program.find_allowed_values().values()
    ]
    is_allowed = np.pad(rows, ((0, 1), (0, 0)))
    is_allowed[~is_allowed.any(axis=1)] = True
    return is_allowed


def encode_labels(program: Program, labels: np.ndarray) -> np.ndarray:
    """Map labels to activity indices by normalised name, with -1 for a label that has no rule."""
    indices = {normalize_name(activity): index for index, activity in enumerate(program.activities)}
    codes, names = pd.factorize(labels)
    return np.array([indices.get(normalize_name(name), -1) for name in names], dtype=int)[codes]


class AuditContext:
    """A model's inference over labelled windows, with the concept values that its rules allow.

    A column is a (concept, value) pair of `Program.columns`. A value index of -1 means unconstrained.

    Attributes:
        labels: (window,), spelt as in the rules.
        is_correct: (window,), whether the predicted activity equals the label.
        is_answered: (window,), whether the printed answer is the predicted activity.
        confidence: (window,), the probability of the predicted activity.
        is_active: (window,), from `find_active_windows`. Concepts are scored only on active windows.
        concept_log_probs: (window, column), the output of the concept networks.
        concept_slices: The columns of each concept.
        is_allowed: From `find_allowed_columns`.
        predicted_values: (window, concept), the index of the most probable value.
        target_values: (window, concept), the index of the value that an active window's label requires.
    """

    def __init__(self, model: Model, inference: Inference, seed: int) -> None:
        program = model.program
        self.model, self.program, self.seed = model, program, seed
        self.inference, self.windows = inference, inference.windows
        self.labels = match_labels_to_rules(program, self.windows)
        self.is_correct = inference.predicted == self.labels
        self.is_answered = inference.verdicts == inference.predicted
        self.confidence = inference.confidence
        self.is_active = find_active_windows(inference)
        self.concept_log_probs = inference.concept_log_probs
        self.bootstrap = BlockBootstrap(self.windows, seed)
        self.concept_slices, self.is_allowed = get_concept_slices(program), find_allowed_columns(program)
        self.predicted_values = self.decode_values(self.concept_log_probs)
        self.target_values = np.where(self.is_active[:, None], self.get_required_values(self.labels), -1)

    def get_allowed_columns(self, labels: np.ndarray) -> np.ndarray:
        """Return the rows of `is_allowed` for `labels`. A label that has no rule allows every column."""
        return self.is_allowed[encode_labels(self.program, labels)]

    def get_required_values(self, labels: np.ndarray) -> np.ndarray:
        """Return the index of the only value that each label allows, or -1, shape (label, concept)."""
        is_allowed = self.get_allowed_columns(labels)
        masks = [is_allowed[:, columns] for columns in self.concept_slices]
        return np.stack([np.where(mask.sum(axis=1) == 1, mask.argmax(axis=1), -1) for mask in masks], axis=1)

    def decode_values(self, log_probs: Tensor) -> np.ndarray:
        """Take each concept's argmax: (window, column) to (window, concept)."""
        return np.stack([log_probs[:, columns].numpy().argmax(axis=1) for columns in self.concept_slices], 1)

    def get_answer_confidence(self) -> tuple[np.ndarray, np.ndarray]:
        """Return `confidence` and `is_correct` of the answered windows."""
        return self.confidence[self.is_answered], self.is_correct[self.is_answered]

    def score_clips(self, inference: Inference) -> pd.Series:
        """Return whether `inference` classifies each clip correctly, indexed by manifest row."""
        is_correct = inference.clips()["best"].to_numpy() == select_clip_values(self.windows, self.labels)
        return pd.Series(is_correct, index=np.unique(self.windows.recording_indices))

    @cached_property
    def camera(self) -> CameraView:
        """The concept values and activities derived from paired keypoints.

        The thresholds are those stored in the model, or else those in the file beside its rules.
        """
        if not any("keypoints" in recording.sources for recording, _ in self.windows.group_by_recording()):
            no_activities = np.full(len(self.windows), "", dtype=object)
            return CameraView(np.full_like(self.predicted_values, -1), no_activities)
        stored = self.model.history.thresholds
        thresholds = Thresholds.from_json(stored) if stored else find_thresholds(self.program)
        return camera_view(self.program, self.windows, thresholds)
