import numpy as np

from tests.audit.synthetic_data import (
    CONCEPT_VALUES,
    evaluate_without_retraining,
    make_latent_recordings,
)


def test_baselines_are_not_fitted_on_test_windows(sound_model):
    """The test labels are rotated, so only a classifier fitted on the test windows could be accurate."""
    shifted = dict(zip(CONCEPT_VALUES, np.roll(list(CONCEPT_VALUES.values()), 1, axis=0), strict=True))
    classifiers = evaluate_without_retraining(
        sound_model, make_latent_recordings(shifted, 3, rows=20), baselines=True
    ).classifiers
    assert len(classifiers) == 4 and (classifiers.accuracy < 0.05).all()
    # 6 features: 6*8+8 + 8*8+8 + 8*7+7, and the same with 22.
    assert list(classifiers.parameters[["small MLP", "large MLP"]]) == [191, 821]
