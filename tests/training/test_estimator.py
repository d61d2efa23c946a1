import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.ensemble import AdaBoostClassifier, BaggingClassifier
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import neurosym_har as nh


def make_classifier(rules="deepprobhar", **options):
    return nh.RuleClassifier(rules, **{"rate_hz": 30, "epochs": 1} | options)


@pytest.fixture(scope="module")
def X(simulated_arrays):
    return simulated_arrays[0]


@pytest.fixture(scope="module")
def y(simulated_arrays):
    return simulated_arrays[1]


@pytest.fixture(scope="module")
def fitted(X, y):
    """A classifier that was fitted on the first two people, and then pickled."""
    return pickle.loads(pickle.dumps(make_classifier().fit(X[:12], y[:12])))


def count_training_clips(classifier):
    """Return the number of training clips of each label, with repetitions."""
    buffer = classifier.model_.state.replay_buffer
    return {label: len(set(buffer.clips[buffer.labels == label])) for label in set(buffer.labels)}


def test_cross_validation_in_a_pipeline(simulated_arrays):
    X, y, subjects = simulated_arrays
    pipeline = make_pipeline(FunctionTransformer(np.sqrt), clone(make_classifier()))
    assert cross_val_score(pipeline, X, y, groups=subjects, cv=LeaveOneGroupOut()).mean() > 0.8


def test_predict_proba_is_a_distribution_whose_mode_is_predicted(fitted, X):
    probabilities = fitted.predict_proba(X[12:])
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert (fitted.classes_[probabilities.argmax(axis=1)] == fitted.predict(X[12:])).all()


def test_predict_log_proba_is_the_finite_logarithm_of_predict_proba(fitted, X):
    log_probabilities = fitted.predict_log_proba(X[12:])
    assert np.isfinite(log_probabilities).all()
    np.testing.assert_allclose(np.exp(log_probabilities), fitted.predict_proba(X[12:]))


def test_predict_concepts_follows_the_rules(fitted, X, y):
    probabilities = fitted.predict_concepts(X[:12])["right_lower_leg_moves", "yes"]
    assert ((probabilities > 0.5) == (y[:12] != "wipe")).all()


def test_unreadable_clip_gets_uniform_probabilities(fitted, X):
    np.testing.assert_allclose(fitted.predict_proba(0 * X[:1]), 1 / 3, atol=1e-3)
    np.testing.assert_allclose(fitted.predict_concepts(0 * X[:1]), 1 / 2, atol=1e-3)


def test_n_features_in_is_the_size_of_the_second_axis(fitted, X):
    assert fitted.n_features_in_ == X.shape[1]


def test_integer_labels_are_returned_unchanged(X, y):
    labels = np.unique(y, return_inverse=True)[1] - 1
    assert (nh.RuleClassifier(rate_hz=30).fit(X[..., 0], labels).predict(X[..., 0]) == labels).all()


def test_missing_labels_are_not_classes(X, y):
    classifier = make_classifier(None).fit(X, [None, "", *y[2:]])
    assert classifier.classes_.tolist() == ["run", "squat", "wipe"]


def test_integer_labels_with_rules_require_activities(X, y):
    with pytest.raises(nh.InputError, match=r"activities=.*np\.unique"):
        cross_val_predict(make_classifier(), X, y, cv=2, method="predict_proba")


def test_activities_name_integer_labels(X, y):
    classifier = make_classifier().set_params(activities=np.unique(y))
    probabilities = cross_val_predict(classifier, X, y, cv=2, method="predict_proba")
    assert (np.unique(y)[probabilities.argmax(axis=1)] == y).mean() > 0.8


def test_continuous_target_raises_value_error(X):
    with pytest.raises(ValueError, match="continuous"):
        make_classifier(None).fit(X, np.linspace(0.1, 0.9, len(X)))


def test_two_spellings_of_one_label_raise_input_error(X, y):
    with pytest.raises(nh.InputError, match="labels Run and run"):
        make_classifier(None).fit(X, ["Run", *y[1:]])


def test_class_weight_repeats_the_clips_of_a_label(X, y):
    classifier = make_classifier(class_weight={"run": 4, "squat": 1, "wipe": 1}).fit(X[:6], y[:6])
    assert count_training_clips(classifier) == {"run": 8, "squat": 2, "wipe": 2}


def test_zero_sample_weight_equals_dropping_the_clip(fitted, X, y):
    classifier = make_classifier().fit(X, y, sample_weight=[1] * 12 + [0] * 6)
    np.testing.assert_allclose(classifier.predict_proba(X), fitted.predict_proba(X))


@pytest.mark.parametrize("weight", [-1, 0, np.nan])
def test_invalid_sample_weight_raises_input_error(X, y, weight):
    with pytest.raises(nh.InputError, match="sample_weight"):
        make_classifier().fit(X, y, sample_weight=np.full(len(X), weight))


@pytest.mark.parametrize("ensemble_type", [BaggingClassifier, AdaBoostClassifier])
def test_ensemble_accepts_flattened_clips(X, y, ensemble_type):
    classifier = make_classifier(activities=np.unique(y), clip_shape=X.shape[1:])
    flattened = X.reshape(len(X), -1)
    ensemble = ensemble_type(classifier, n_estimators=2, random_state=0).fit(flattened[:12], y[:12])
    assert ensemble.score(flattened[12:], y[12:]) > 0.8


def test_numpy_scalar_options_are_accepted_and_saved(X, y, tmp_path):
    options = {name: np.int64(2) for name in ("window_s", "stride_s", "antenna", "epochs", "seed", "hidden")}
    classifier = nh.RuleClassifier(rate_hz=np.int64(30), scale=np.True_, **options)
    classifier.fit(X, y).model_.save(tmp_path / "model.nhar")
    assert nh.load_model(tmp_path / "model.nhar").length_s == 2
