"""The video reference: concept values from thresholds, and activities from the same rules as for Wi-Fi."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from neurosym_har.errors import InputError
from neurosym_har.extraction.measures import measure
from neurosym_har.extraction.thresholds import POSITIVE_VALUES, Thresholds, find_thresholds
from neurosym_har.logic import Concept, Program
from neurosym_har.logic.layers import compile_layers
from neurosym_har.windows.cutting import Windows

UNKNOWN = -1


@dataclass(frozen=True, eq=False)
class CameraView:
    """The concept values and the activity of each window, derived from its keypoints.

    Attributes:
        values: Indices into each concept's values, or -1 where unknown, shape (window, concept).
        predicted: Each window's activity, shape (window,). It is "" if no rule holds or the result depends on
            an unknown concept.
        leaking: Whether the thresholds were fitted on any of these windows.
    """

    values: np.ndarray
    predicted: np.ndarray
    leaking: bool = False

    @property
    def has_prediction(self) -> np.ndarray:
        """A mask of the windows with a predicted activity, shape (window,)."""
        return self.predicted != ""


def camera_view(program: Program, windows: Windows, thresholds: Thresholds | None = None) -> CameraView:
    """Classify windows by their keypoints.

    Args:
        program: The rules.
        windows: Windows aligned to any stream.
        thresholds: The concepts' thresholds. The default is `find_thresholds(program)`.

    Returns:
        The concept values and activities. A concept is unknown if it has no threshold, its joints are
        missing, or the window is not covered by keypoints.

    Raises:
        InputError: If a concept with a threshold is not binary, or a file cannot be read.
    """
    thresholds = (thresholds or find_thresholds(program) or Thresholds({})).select_for_program(program)
    view = apply_thresholds(program, measure(windows, thresholds.measures, thresholds.window_s), thresholds)
    return replace(view, leaking=thresholds.were_fitted_on(windows))


def apply_thresholds(program: Program, features: pd.DataFrame, thresholds: Thresholds) -> CameraView:
    """Classify windows by their precomputed measures."""
    values = np.full((len(features), len(program.concepts)), UNKNOWN)
    for column, concept in enumerate(program.concepts):
        if (threshold := thresholds.concepts.get(concept.name)) and threshold.value is not None:
            feature, positive_index = features[threshold.measure].to_numpy(), get_positive_index(concept)
            values[feature > threshold.value, column] = positive_index
            values[feature <= threshold.value, column] = 1 - positive_index
    if (values == UNKNOWN).all() or not program.activities:
        return CameraView(values, np.full(len(values), "", dtype=object))
    unique_values, inverse = np.unique(values, axis=0, return_inverse=True)
    return CameraView(values, _predict_activities(program, unique_values)[inverse])


def get_positive_index(concept: Concept) -> int:
    """Return the index of the concept's value that means "above the threshold"."""
    if positive_value := POSITIVE_VALUES.get(frozenset(concept.values)):
        return concept.values.index(positive_value)
    raise InputError(
        f"{concept.statement.file}, line {concept.line}: {concept.name} has a threshold, so its values "
        "must be [yes, no]. Change them, or remove its threshold."
    )


def _predict_activities(program: Program, values: np.ndarray) -> np.ndarray:
    """Return the most probable activity for each row of concept values, as in `CameraView.predicted`."""
    layers = compile_layers(program.diagram, list(program.activity_nodes.values()))
    rng = np.random.default_rng(0)

    def sample_probabilities(values: np.ndarray) -> np.ndarray:
        """Return (row, activity) probabilities, with a new random distribution for each unknown concept."""
        distributions = {}
        for concept, column in zip(program.concepts, values.T, strict=True):
            weights = rng.uniform(1, 2, (len(concept.values), 1))
            one_hot = np.eye(len(weights))[:, column]
            distributions[concept.name] = np.where(column == UNKNOWN, weights / weights.sum(), one_hot)
        inputs = [
            distributions[choice.concept.name][index] for choice, index in layers.inputs if choice.concept
        ]
        with np.errstate(divide="ignore"):
            log_inputs = np.log(np.reshape(inputs, (len(inputs), len(values))))
        return layers.evaluate(len(values), lambda rows: log_inputs[:, rows]).T

    # Polynomial identity testing: an activity's probability is a polynomial in the unknown concepts'
    # probabilities. If it is equal at two random points, it does not depend on them.
    first, second = sample_probabilities(values), sample_probabilities(values)
    is_decided = np.isclose(first, second, rtol=1e-10, atol=0).all(axis=1) & first.any(axis=1)
    # Ties, as between `walk` and `moving`, go to the more specific activity: the one with the lower prior.
    best = (first - 1e-9 * sample_probabilities(np.full_like(values[:1], UNKNOWN))).argmax(axis=1)
    return np.array([*program.activities, ""], dtype=object)[np.where(is_decided, best, -1)]
