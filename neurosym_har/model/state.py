"""The record of everything that training produces."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from neurosym_har.backbones import Backbone
from neurosym_har.logic import Program
from neurosym_har.model.heads import Heads
from neurosym_har.model.replay_buffer import ReplayBuffer
from neurosym_har.model.signal_checks import FeatureRange, SignalThresholds
from neurosym_har.windows.coverage import Coverage


@dataclass(frozen=True)
class TrainingHistory:
    """How a model was trained, as plain JSON.

    Attributes:
        length_s, stride_s: The length of the training windows and the time between their starts.
        labels: The activities that have training examples.
        window_count: The number of labelled training windows.
        simulated: Whether any training data was simulated.
        settings: The options of `train`, with the number of epochs that were run.
        thresholds: The thresholds that derive concepts from keypoints, if the rules came with any.
        rate_hz: The packet rate of the training data.
        durations: The parameters of each activity's duration distribution.
        held_out: The description of the test split, if `train_and_test` made the model.
    """

    length_s: float
    stride_s: float
    labels: Sequence[str]
    window_count: int
    simulated: bool
    settings: dict[str, Any] = field(default_factory=dict)
    thresholds: dict[str, Any] | None = None
    rate_hz: float | None = None
    durations: dict[str, list[float]] = field(default_factory=dict)
    held_out: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class ModelState:
    """The parts of a model that stay the same when its rules are edited.

    Attributes:
        program: The rules that the networks were trained under.
        seen: All the data that the networks or the backbone were trained on, apart from `adapted`.
        adapted: The data that the model was adapted to without labels.
    """

    program: Program
    backbone: Backbone
    heads: Heads
    signal_thresholds: SignalThresholds
    feature_range: FeatureRange
    history: TrainingHistory
    replay_buffer: ReplayBuffer
    seen: Coverage
    adapted: Coverage = field(default_factory=Coverage)
