"""Classification and calibration metrics. A metric that is undefined on the data is NaN.

They are a few lines of NumPy each, whereas importing scikit-learn and scipy.stats takes 1.5 s.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

CALIBRATION_BIN_COUNT = 10
COVERAGE_LEVELS = np.arange(20, 0, -1) / 20


def compute_mean(values: np.ndarray) -> float:
    """Return the mean, or NaN without a warning if `values` is empty."""
    return float(values.mean()) if len(values) else np.nan


def compute_balanced_accuracy(targets: np.ndarray, predicted: np.ndarray) -> float:
    """Return the mean recall over the classes that occur in `targets`."""
    return float(pd.Series(predicted == targets).groupby(targets).mean().mean())


def compute_macro_scores(labels: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    """Average `precision`, `recall` and `f1` over the classes in `labels`; an undefined precision is 0."""
    scores = compute_class_scores(labels, predicted, pd.unique(labels).tolist()).fillna(0)
    return {name: float(scores[name].mean()) for name in ("precision", "recall", "f1")}


def compute_class_scores(labels: np.ndarray, predicted: np.ndarray, classes: Sequence[Any]) -> pd.DataFrame:
    """Tabulate `windows`, `precision`, `recall` and `f1` by class. A class with no windows has NaN scores."""
    support, predicted_counts, hit_counts = (
        pd.Series(names).value_counts().reindex(classes, fill_value=0).to_numpy()
        for names in (labels, predicted, labels[labels == predicted])
    )
    with np.errstate(invalid="ignore"):
        columns = {"windows": support, "precision": hit_counts / predicted_counts}
        columns |= {"recall": hit_counts / support, "f1": 2 * hit_counts / (support + predicted_counts)}
    table = pd.DataFrame(columns, index=pd.Index(classes, name="activity"))
    table.loc[support == 0, "precision":] = np.nan
    return table


def compute_confusion_matrix(
    labels: np.ndarray, predicted: np.ndarray, classes: Sequence[str]
) -> pd.DataFrame:
    """Count windows by label (rows) and prediction (columns)."""
    rows, columns = (pd.Index(classes).get_indexer(pd.Index(names)) for names in (labels, predicted))
    counts = np.zeros((len(classes) + 1, len(classes) + 1), int)  # The index -1 collects other names.
    np.add.at(counts, (rows, columns), 1)
    return pd.DataFrame(counts[:-1, :-1], index=pd.Index(classes, name="label"), columns=pd.Index(classes))


def adjust_p_values(p_values: np.ndarray) -> np.ndarray:
    """Apply the Benjamini-Hochberg correction to the p-values that are not NaN."""
    descending = pd.Series(p_values).dropna().sort_values(ascending=False)
    scaled = descending * len(descending) / np.arange(len(descending), 0, -1)
    return scaled.cummin().reindex(range(len(p_values))).to_numpy()


def compute_reliability_bins(confidence: np.ndarray, is_correct: np.ndarray) -> pd.DataFrame:
    """Tabulate mean `confidence`, `accuracy` and `windows` for each non-empty equal-width confidence bin."""
    frame = pd.DataFrame({"confidence": confidence.astype(float), "accuracy": is_correct.astype(float)})
    bins = frame.groupby(np.searchsorted(np.linspace(0, 1, CALIBRATION_BIN_COUNT + 1)[1:-1], confidence))
    return bins.mean().assign(windows=bins.size()).reset_index(drop=True)


def compute_calibration_error(confidence: np.ndarray, is_correct: np.ndarray) -> float:
    """Return the expected calibration error (ECE)."""
    bins = compute_reliability_bins(confidence, is_correct)
    return float(((bins.confidence - bins.accuracy).abs() * bins.windows).sum() / (len(is_correct) or np.nan))


def compute_coverage_curve(confidence: np.ndarray, is_correct: np.ndarray) -> pd.DataFrame:
    """Tabulate `coverage` and `accuracy` after rejecting the windows below each confidence `threshold`."""
    order = np.argsort(-confidence, kind="stable")
    descending, correct_counts = confidence[order].astype(float), np.cumsum(is_correct[order])
    thresholds = descending[np.ceil(COVERAGE_LEVELS * len(order) - 1e-9).astype(int) - 1]
    # Windows of equal confidence are accepted or rejected together.
    accepted_counts = np.unique(np.searchsorted(-descending, -thresholds, side="right"))[::-1]
    return pd.DataFrame(
        {
            "threshold": descending[accepted_counts - 1],
            "coverage": accepted_counts / len(order),
            "accuracy": correct_counts[accepted_counts - 1] / accepted_counts,
        }
    )
