"""A model's answers for some windows: per window, per clip, and as events."""

from dataclasses import astuple, dataclass, fields, replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from neurosym_har.logic import Program
from neurosym_har.logic.events.chain import DurationParameters
from neurosym_har.logic.events.decoding import Event
from neurosym_har.logic.events.grid import TimeGrid
from neurosym_har.logic.events.outcomes import NO_ACTIVITY, SEVERAL
from neurosym_har.logic.events.timeline import Timeline
from neurosym_har.logic.states import IDLE, UNKNOWN
from neurosym_har.model.compiled_rules import (
    MIN_LOG_PROBABILITY,
    CompiledRules,
    RuleOutputs,
    normalise_concepts,
)
from neurosym_har.windows.cutting import Windows

# The outcomes of a window besides each activity alone.
OTHER_OUTCOMES = (NO_ACTIVITY, SEVERAL, IDLE, UNKNOWN)
# The fields of `Inference` that have a row for each window.
PER_WINDOW = ("features", "signal_measures", "states", "novelty", *RuleOutputs._fields)
# A clip without a moving window is pooled uniformly.
_MIN_POOLING_WEIGHT = 1e-3


@dataclass(frozen=True, eq=False)
class Inference:
    """The result of `Model.infer`, with a row per window. Indexing with a mask or indices selects some.

    Attributes:
        windows: The windows.
        rules: The compiled rules.
        durations: The parameters of each activity's duration distribution.
        features: (window, feature), from the backbone.
        signal_measures: (window, 3), the movement level, the noise, and the level that noise alone gives.
        states: (window, 3), the probabilities of moving, idle and unreadable.
        novelty: (window,), above 1 outside the range of the training features. It is NaN for an idle window
            that was not encoded, whose `best` is `idle`.
        log_probs: (window, column of `program`), the input of the circuits.
        concepts: (window, concept column), the log-probability of each value, as a query returns it.
        probabilities: (window, activity), the exact probability of each of `activities`.
        outcomes: (window, activity + 4), the probability of each activity alone and of `OTHER_OUTCOMES`.
    """

    windows: Windows
    rules: CompiledRules
    durations: DurationParameters
    features: Tensor
    signal_measures: np.ndarray
    states: np.ndarray
    novelty: np.ndarray
    log_probs: Tensor
    concepts: Tensor
    probabilities: np.ndarray
    outcomes: np.ndarray

    def __getitem__(self, index: Any) -> Inference:
        rows = {name: getattr(self, name)[index] for name in PER_WINDOW}
        return replace(self, windows=self.windows[index], **rows)

    @property
    def program(self) -> Program:
        """The active rules, with each window's state."""
        return self.rules.program

    @property
    def activities(self) -> tuple[str, ...]:
        """The activities of the rules, in the order of the columns of `probabilities`."""
        return self.program.activities

    @property
    def concept_log_probs(self) -> Tensor:
        """(window, concept column), the output of the concept networks."""
        return self.log_probs[:, : self.concepts.shape[1]]

    @property
    def pooling_weights(self) -> np.ndarray:
        """(window,), each window's weight within its clip: the probability that it moves."""
        return self.states[:, 0] + _MIN_POOLING_WEIGHT

    @property
    def confidence(self) -> np.ndarray:
        """(window,), the probability of `predicted`."""
        confidence = (self.probabilities * self.rules.is_candidate).max(axis=1)
        return np.where(np.isnan(self.novelty), self.states[:, 1], confidence)

    @cached_property
    def predicted(self) -> np.ndarray:
        """(window,), the most probable activity: the forced choice that accuracy is measured on."""
        indices = np.where(self.rules.is_candidate, self.probabilities, -1).argmax(axis=1)
        return np.where(np.isnan(self.novelty), IDLE, np.array(self.activities, dtype=object)[indices])

    @cached_property
    def verdicts(self) -> np.ndarray:
        """(window,), the printed answer: `predicted`, or `idle`, `unknown` or `several: a, b` if likelier."""
        other_indices = self.outcomes.argmax(axis=1) - len(self.activities)
        other_outcomes = np.array(OTHER_OUTCOMES, dtype=object)[other_indices.clip(min=0)]
        verdicts = np.where(other_indices < 0, self.predicted, other_outcomes)
        if (is_several := other_indices == OTHER_OUTCOMES.index(SEVERAL)).any():
            probabilities = self.probabilities[is_several] * self.rules.is_candidate
            is_present = probabilities >= np.minimum(np.sort(probabilities)[:, [-2]], 0.5)
            combinations, inverse = np.unique(is_present, axis=0, return_inverse=True)
            names = [f"{SEVERAL}: {', '.join(compress(self.activities, row))}" for row in combinations]
            verdicts[is_several] = np.array(names, dtype=object)[inverse]
        return verdicts

    @cached_property
    def timeline(self) -> Timeline:
        """The posterior over events, which `segments` and queries about events read."""
        windows, log_probs = self.windows, self.log_probs.numpy()
        grid = TimeGrid(windows.length_s, windows.stride_s)
        return Timeline(self.program, log_probs, windows.file_indices, windows.start_s, grid, self.durations)

    def with_concepts(self, concept_log_probs: Tensor, rules: CompiledRules | None = None) -> Inference:
        """Evaluate the rules on other outputs of the concept networks.

        Args:
            concept_log_probs: (window, concept column).
            rules: Other rules to evaluate.

        Returns:
            A new inference over the same windows.
        """
        rules = rules or self.rules
        return replace(self, rules=rules, **rules.evaluate_circuits(concept_log_probs, self.states)._asdict())

    def pool_clips(self) -> Inference:
        """Combine the windows of each clip, and evaluate the rules once per clip.

        The networks' log-probabilities are averaged with `pooling_weights`. A clip's P(moving) is the
        maximum over its windows. So is its P(unreadable), capped at 1 - P(moving).

        Returns:
            A row per manifest row that has windows. Its `windows` are the first of each clip.
        """
        recording_indices = self.windows.recording_indices
        _, first_indices, clip_ids = np.unique(recording_indices, return_index=True, return_inverse=True)
        weights = self.pooling_weights / np.bincount(clip_ids, self.pooling_weights)[clip_ids]
        weighted = self.concept_log_probs.clamp(min=MIN_LOG_PROBABILITY) * torch.from_numpy(weights)[:, None]
        logits = weighted.new_zeros(len(first_indices), weighted.shape[1])
        logits.index_add_(0, torch.from_numpy(clip_ids), weighted)
        moving, _, unreadable = pd.DataFrame(self.states).groupby(clip_ids).max().to_numpy().T
        unreadable = np.minimum(unreadable, 1 - moving)
        states = np.column_stack([moving, (1 - moving - unreadable).clip(min=0), unreadable])
        with np.errstate(invalid="ignore"):
            total_weights = np.bincount(clip_ids, weights * ~np.isnan(self.novelty))
            novelty = np.bincount(clip_ids, weights * np.nan_to_num(self.novelty)) / total_weights
        pooled = replace(self[first_indices], states=states, novelty=novelty)
        return pooled.with_concepts(normalise_concepts(logits, self.rules.value_counts).to(self.log_probs))

    def table(self) -> pd.DataFrame:
        """Tabulate the windows.

        Returns:
            A row per window with its location and `label`, the printed answer as `activity`, the most
            probable activity as `best` with its `probability`, a column `p(...)` for each activity and each
            of `OTHER_OUTCOMES`, and `novelty`.
        """
        return pd.concat([self.windows.to_frame(), self._build_answer_table()], axis=1)

    def clips(self) -> pd.DataFrame:
        """Tabulate the clips; see `pool_clips`.

        Returns:
            A row per manifest row that has windows, with the columns of `table` except `window`.
        """
        clips = self.windows.to_frame().groupby(self.windows.recording_indices)
        locations = clips.agg({"file": "first", "start_s": "min", "stop_s": "max", "label": "first"})
        return pd.concat([locations.reset_index(drop=True), self.pool_clips()._build_answer_table()], axis=1)

    def segments(self) -> pd.DataFrame:
        """Decode the most probable events.

        Returns:
            A row per event: `file`, `start_s`, `stop_s`, `activity`, `probability` and `breaks`.
        """
        sources, indices = self.windows.sources, self.windows.recording_indices
        rows = [(str(sources[indices[row]].path), *astuple(event)) for row, event in self.timeline.events]
        return pd.DataFrame(rows, columns=["file", *(field.name for field in fields(Event))])

    def _build_answer_table(self) -> pd.DataFrame:
        probabilities = dict(zip(self.activities, self.probabilities.T, strict=True))
        for name, column in zip(OTHER_OUTCOMES, self.outcomes[:, len(self.activities) :].T, strict=True):
            probabilities.setdefault(name, column)  # The rules may have an activity of that name.
        columns = {"activity": self.verdicts, "best": self.predicted, "probability": self.confidence}
        columns |= {f"p({name})": column for name, column in probabilities.items()}
        return pd.DataFrame(columns | {"novelty": self.novelty})
