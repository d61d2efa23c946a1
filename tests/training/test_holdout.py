import pytest

import neurosym_har as nh


def test_test_array_without_test_labels_raises_input_error(simulated_arrays):
    X, y, _ = simulated_arrays
    with pytest.raises(nh.InputError, match="test_labels"):
        nh.train_and_test(None, X[:12], test=X[:5:-1], labels=y[:12], rate_hz=30)


def test_test_array_is_scored_against_test_labels(simulated_arrays):
    X, y, _ = simulated_arrays
    test, test_labels = X[:11:-1], y[:11:-1]
    trial = nh.train_and_test(
        None, X[:12], test=test, test_labels=test_labels, labels=y[:12], rate_hz=30, epochs=2
    )
    assert trial.scores.clip_accuracy == 1
    assert trial.scores == nh.score(trial.model, test, labels=test_labels)
