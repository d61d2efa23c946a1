import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import false_discovery_control
from sklearn import metrics as sk

from neurosym_har.evaluation import metrics


@given(st.lists(st.floats(0, 1), min_size=1, max_size=8))
def test_adjusted_p_values_match_scipy_and_skip_nan(p_values):
    adjusted = metrics.adjust_p_values(np.array([np.nan, *p_values]))
    np.testing.assert_allclose(adjusted, [np.nan, *false_discovery_control(p_values)], atol=1e-12)


@given(st.lists(st.tuples(st.sampled_from("abcd"), st.sampled_from("abcde")), min_size=1, max_size=30))
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_metrics_match_scikit_learn_on_string_labels(pairs):
    labels, predicted = (np.array(side, dtype=object) for side in zip(*pairs, strict=True))
    names, present = list("abcde"), sorted(set(labels))
    confusion = metrics.compute_confusion_matrix(labels, predicted, names)
    assert (confusion.to_numpy() == sk.confusion_matrix(labels, predicted, labels=names)).all()
    expected = sk.precision_recall_fscore_support(
        labels, predicted, labels=present, average=None, zero_division=np.nan
    )
    table = metrics.compute_class_scores(labels, predicted, names)
    np.testing.assert_allclose(table.loc[present, ["precision", "recall", "f1", "windows"]].T, expected)
    assert table.drop(present).drop(columns="windows").isna().all(axis=None)
    macro = sk.precision_recall_fscore_support(
        labels, predicted, labels=present, average="macro", zero_division=0
    )
    assert list(metrics.compute_macro_scores(labels, predicted).values()) == pytest.approx(macro[:3])
