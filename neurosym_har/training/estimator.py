"""The toolkit as a scikit-learn classifier."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d
from torch import nn

from neurosym_har.errors import InputError
from neurosym_har.logic.checks import load_checked_program
from neurosym_har.model.inference import Inference
from neurosym_har.model.model import Rules
from neurosym_har.support.names import normalize_name
from neurosym_har.support.settings import Engine, Fusion
from neurosym_har.training.pretraining import BackboneChoice
from neurosym_har.training.train import train
from neurosym_har.windows.inputs import format_label, is_array_data

# Clips are repeated in proportion to their weights, in steps of the mean weight divided by this.
_WEIGHT_RESOLUTION = 2


class RuleClassifier(ClassifierMixin, BaseEstimator):
    """Classifies clips (clip, time, subcarrier[, antenna]) under rules.

    Args:
        rules, rate_hz, backbone, networks, window_s, stride_s: As for `train`.
        activities: The activities that the labels 0, 1, ... stand for, if `y` has such numbers. Some tools of
            scikit-learn number the labels in sorted order, so give them `np.unique(y)`.
        class_weight: `"balanced"`, or a weight for each label, which multiplies `sample_weight`.
        clip_shape: The shape of one clip, if `X` has flattened clips (clip, value), as bagging needs.
        fusion, antenna, preset, epochs, pretrain_epochs, batch_size, learning_rate, hidden, scale, seed,
            engine, device: The fields of `Settings`.

    Attributes:
        model_: The trained `Model`, to query, audit or save.
        classes_: The labels that it was fitted on. It always predicts one of them.
        n_features_in_: The size of the second axis of `X` in `fit`.
    """

    def __init__(
        self,
        rules: Rules | None = None,
        rate_hz: float | None = None,
        *,
        activities: Sequence[str] | None = None,
        class_weight: Mapping[Any, float] | str | None = None,
        clip_shape: tuple[int, ...] | None = None,
        backbone: BackboneChoice = None,
        networks: Mapping[str, nn.Module] | None = None,
        window_s: float | None = None,
        stride_s: float | None = None,
        fusion: Fusion | None = None,
        antenna: int | None = None,
        preset: str | None = None,
        epochs: int | None = None,
        pretrain_epochs: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        hidden: tuple[int, ...] | None = None,
        scale: bool = True,
        seed: int = 0,
        engine: Engine = "circuit",
        device: str | None = None,
    ) -> None:
        for name, value in list(locals().items()):
            if name != "self":
                setattr(self, name, value)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = self.clip_shape is not None, True
        return tags

    def fit(
        self, X: Any, y: ArrayLike, groups: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> RuleClassifier:
        """Train a model.

        Args:
            X: The clips.
            y: (clip,), each clip's label.
            groups: (clip,), each clip's person. The probabilities are then calibrated on held-out people.
            sample_weight: (clip,), non-negative. Clips are repeated in proportion, or dropped if near 0.

        Returns:
            This classifier.

        Raises:
            InputError: If `X` is no array of clips, or the labels do not match the rules.
        """
        if y is None:
            raise InputError("fit needs y, the label of each clip.")
        y, clips = column_or_1d(y, warn=True), self._convert_clips(X)
        labels = self._convert_labels(y)
        self.classes_ = np.unique([label for label in y.tolist() if format_label(label)])
        self.n_features_in_ = len(X[0])
        if sample_weight is not None or self.class_weight is not None:
            indices = self._resample_clips(y, sample_weight)
            clips, labels = [clips[i] for i in indices], [labels[i] for i in indices]
            groups = None if groups is None else np.asarray(groups)[indices]
        options = self.get_params(deep=False)
        del options["activities"], options["class_weight"], options["clip_shape"]
        self.model_ = train(data=clips, labels=labels, groups=groups, **options)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Classify clips.

        Args:
            X: The clips.

        Returns:
            (clip,), the most probable of `classes_`.
        """
        best_indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best_indices]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Compute class probabilities. The probability of `idle` and `unknown` is spread evenly.

        Args:
            X: The clips.

        Returns:
            (clip, class), with rows that sum to 1.
        """
        inference = self._infer_clips(X)
        activities = [normalize_name(activity) for activity in inference.activities]
        columns = [activities.index(normalize_name(self._get_activity(label))) for label in self.classes_]
        return _spread_remainder(inference.probabilities[:, columns], inference.outcomes[:, -2:].sum(axis=1))

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Compute the logarithm of `predict_proba`.

        Args:
            X: The clips.

        Returns:
            (clip, class).
        """
        return np.log(self.predict_proba(X))

    def predict_concepts(self, X: Any) -> pd.DataFrame:
        """Compute concept probabilities. That of an idle or unreadable clip is spread evenly.

        Args:
            X: The clips.

        Returns:
            A row per clip, and a column per (concept, value).
        """
        inference, program = self._infer_clips(X), self.model_.program
        parts = inference.concepts.double().exp().split([len(c.values) for c in program.concepts], dim=1)
        values = np.hstack([_spread_remainder(part.numpy(), 1 - inference.states[:, 0]) for part in parts])
        columns = pd.MultiIndex.from_tuples(program.columns, names=["concept", "value"])
        return pd.DataFrame(values, columns=columns)

    def _convert_clips(self, X: Any) -> Any:
        if not is_array_data(X):
            raise InputError(f"X is a {type(X).__name__}. Pass an array (clip, time, subcarrier[, antenna]).")
        return X if self.clip_shape is None else np.reshape(X, (len(X), *self.clip_shape))

    def _convert_labels(self, y: np.ndarray) -> list[str]:
        """Convert `y` to activity names, with "" for an unlabelled clip."""
        check_classification_targets([label for label in y.tolist() if format_label(label)])
        labels = [self._get_activity(label) for label in y.tolist()]
        spellings: dict[str, str] = {}
        for label in labels:
            if (other := spellings.setdefault(normalize_name(label), label)) != label:
                raise InputError(f"y has the labels {other} and {label}, which name one activity. Use one.")
        program = None if self.rules is None else load_checked_program(self.rules)
        activities = set(map(normalize_name, program.activities)) if program else set()
        if activities and all(label.isdecimal() and label not in activities for label in labels):
            raise InputError(
                "The labels are numbers, and the rules name their activities. Pass RuleClassifier the name "
                "of each number as activities=[...]. If scikit-learn numbered them, that is np.unique(y)."
            )
        return labels

    def _resample_clips(self, y: np.ndarray, sample_weight: ArrayLike | None) -> np.ndarray:
        """Return clip indices that repeat in proportion to the weights. Every label keeps a clip."""
        check_consistent_length(y, sample_weight)
        class_weights = compute_sample_weight(self.class_weight, y)
        weights = class_weights * (1 if sample_weight is None else sample_weight)
        if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
            raise InputError("sample_weight and class_weight must be finite, non-negative and not all 0.")
        counts = np.rint(_WEIGHT_RESOLUTION * weights / weights[weights > 0].mean()).astype(int)
        heaviest_indices = pd.Series(weights).groupby(y).idxmax().to_numpy()
        counts[heaviest_indices] = counts[heaviest_indices].clip(min=1)
        return np.repeat(np.arange(len(y)), counts // np.gcd.reduce(counts))

    def _get_activity(self, label: Any) -> str:
        text = format_label(label)
        if self.activities is None or not text.isdecimal():
            return text
        if int(text) >= len(self.activities):
            raise InputError(
                f"activities has no name for the label {text}. It must list one for each, from 0."
            )
        return str(self.activities[int(text)])

    def _infer_clips(self, X: Any) -> Inference:
        check_is_fitted(self)
        inference = self.model_.infer(self._convert_clips(X)).pool_clips()
        if len(inference.windows) < len(X):
            raise InputError(
                f"Some clips last less than half a window of {self.model_.length_s:g} s. Remove them."
            )
        return inference


def _spread_remainder(probabilities: np.ndarray, remainder: np.ndarray) -> np.ndarray:
    """Normalise the rows of `probabilities` (clip, choice), and mix in a uniform `remainder` (clip,)."""
    probabilities = probabilities + 1e-300
    # It stays below 1, so that the most probable choice remains so.
    remainder = remainder.clip(0, 1 - 1e-6)[:, None]
    normalised = probabilities / probabilities.sum(axis=1, keepdims=True)
    return (1 - remainder) * normalised + remainder / probabilities.shape[1]
