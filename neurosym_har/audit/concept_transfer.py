"""Cross-validation of the concept networks over activities and over people."""

import numpy as np
import pandas as pd

from neurosym_har.audit.context import AuditContext, encode_labels
from neurosym_har.audit.cross_validation import predict_after_retraining
from neurosym_har.evaluation.metrics import adjust_p_values, compute_calibration_error, compute_mean
from neurosym_har.support.progress import track_progress

ACTIVITY_FOLD_COUNT, PEOPLE_FOLD_COUNT = 5, 3
PERMUTATION_COUNT, ALPHA = 2000, 0.05


class ConceptTransfer:
    """Tests of the concepts on activities and people that their networks were not trained on.

    Args:
        context: The audit's state.
        is_enabled: If false, nothing is trained and every score is NaN.

    Attributes:
        obstacle: Why no test can run, or an empty string.
        required_values: (activity, concept), the index of the value that each activity requires, or -1.
        recorded_activities: The indices of the activities that have training or test windows.
        test_activities: The indices of the activities that have test windows.
    """

    def __init__(self, context: AuditContext, is_enabled: bool = True) -> None:
        self._context, self.program = context, context.program
        self.obstacle = "" if is_enabled else "the transfer test was switched off"
        if context.model.backbone.uses_labels:
            self.obstacle = "all of this backbone's features were trained on labels"
        self.required_values = context.get_required_values(np.array(self.program.activities))
        self._buffer = context.model.state.replay_buffer
        self._stored_activities = encode_labels(self.program, self._buffer.labels)
        self._window_activities = np.where(context.is_active, encode_labels(self.program, context.labels), -1)
        self.test_activities = np.setdiff1d(self._window_activities, -1)
        self.recorded_activities = np.setdiff1d(np.union1d(self._stored_activities, self.test_activities), -1)

    def score_concepts(self) -> pd.DataFrame:
        """Build the `transfer_` and `new_people_` columns of `Audit.concepts`."""
        shares, is_scored = self._predict_held_out_activities()
        rng, rows = np.random.default_rng(self._context.seed), []
        for columns, values, mask in zip(
            self._context.concept_slices, self.required_values.T, is_scored.T, strict=True
        ):
            rows.append(_test_accuracy(shares[mask, columns], values[mask], rng))
        names = [concept.name for concept in self.program.concepts]
        table = pd.DataFrame(rows, names, ["accuracy", "chance", "shuffled", "p_value"])
        table = table.assign(p_value=adjust_p_values(table.p_value.to_numpy())).add_prefix("transfer_")
        people = pd.DataFrame(self._score_held_out_people(), names, ["accuracy", "calibration_error"])
        return table.join(people.add_prefix("new_people_"))

    def _predict_held_out_activities(self) -> tuple[np.ndarray, np.ndarray]:
        """Predict each test activity with networks that were trained without it.

        Returns:
            (activity, column), the share of each activity's windows in which a value is the most probable,
            and (activity, concept), whether that counts as a test.
        """
        context, folds = self._context, self._assign_activity_folds()
        is_scored = np.zeros(self.required_values.shape, bool)
        for fold in folds:
            is_scored[fold] = self._is_learnable(fold)
        # With one value, a constant prediction would be accurate.
        is_scored &= [
            len(set(v[mask])) > 1 for v, mask in zip(self.required_values.T, is_scored.T, strict=True)
        ]
        shares = np.zeros((len(is_scored), len(self.program.columns)))
        offsets = [columns.start for columns in context.concept_slices]
        for fold in track_progress([f for f in folds if is_scored[f].any()], "Leaving out activities"):
            is_test = np.isin(self._window_activities, fold)
            is_training = ~np.isin(self._stored_activities, fold)
            log_probs = predict_after_retraining(context, is_training, context.inference.features[is_test])
            if log_probs is None:
                is_scored[fold] = False
                continue
            activities = self._window_activities[is_test, None]
            weights = 1 / np.bincount(activities[:, 0])[activities]
            np.add.at(shares, (activities, context.decode_values(log_probs) + offsets), weights)
        return shares, is_scored

    def _assign_activity_folds(self) -> list[np.ndarray]:
        """Assign the test activities round-robin in the order of their rules, to separate similar ones."""
        order = self.test_activities[np.lexsort(self.required_values[self.test_activities].T[::-1])]
        fold_count = 0 if self.obstacle else min(ACTIVITY_FOLD_COUNT, len(order))
        return [order[index::fold_count] for index in range(fold_count)]

    def _is_learnable(self, fold: np.ndarray) -> np.ndarray:
        """Return (activity of `fold`, concept): whether the rest require its value, and also another one."""
        trained = self.required_values[np.setdiff1d(self._stored_activities, [-1, *fold])]
        is_equal = self.required_values[fold, None] == trained
        return (is_equal & (trained >= 0)).any(axis=1) & (~is_equal & (trained >= 0)).any(axis=1)

    def _score_held_out_people(self) -> list[tuple[float, float]]:
        """Return each concept's accuracy and calibration error on the stored windows of held-out people."""
        context, buffer = self._context, self._buffer
        folds = np.unique(buffer.groups, return_inverse=True)[1] % PEOPLE_FOLD_COUNT
        log_probs = np.full((len(buffer), len(self.program.columns)), np.nan)
        targets = context.get_required_values(buffer.labels)
        can_run = folds.any() and not self.obstacle and (targets >= 0).any()
        for fold in track_progress(np.unique(folds) if can_run else [], "Leaving out people"):
            is_test = (folds == fold) & np.isin(buffer.labels, np.unique(buffer.labels[folds != fold]))
            outputs = predict_after_retraining(context, folds != fold, buffer.features[is_test])
            log_probs[is_test] = np.nan if outputs is None else outputs.numpy()
        rows = []
        for columns, values in zip(context.concept_slices, targets.T, strict=True):
            is_scored = (values >= 0) & ~np.isnan(log_probs[:, 0])
            probabilities = np.exp(log_probs[is_scored, columns])
            is_correct = probabilities.argmax(axis=1) == values[is_scored]
            rows.append(
                (compute_mean(is_correct), compute_calibration_error(probabilities.max(1), is_correct))
            )
        return rows


def _test_accuracy(shares: np.ndarray, values: np.ndarray, rng: np.random.Generator) -> tuple[float, ...]:
    """Score predictions (activity, value) against `values` (activity,), with a permutation test.

    Returns:
        The balanced accuracy, its chance level, its mean after permuting `values`, and the p-value. That is
        NaN if the activities are too few for any result to be significant.
    """
    value_count = len(set(values))
    if value_count < 2:
        return (np.nan,) * 4
    permutations = rng.permuted(np.tile(values, (PERMUTATION_COUNT, 1)), axis=1)
    assignments = np.vstack([values, permutations])
    recalls = shares[np.arange(len(values)), assignments] / np.bincount(values)[assignments]
    accuracies = recalls.sum(axis=1) / value_count
    p_value = np.mean(accuracies >= accuracies[0] - 1e-9)
    has_power = (assignments == values).all(axis=1).mean() <= ALPHA
    return accuracies[0], 1 / value_count, accuracies[1:].mean(), p_value if has_power else np.nan
