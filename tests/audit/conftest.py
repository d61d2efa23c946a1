import pytest

from neurosym_har.audit import evaluate
from tests.audit.synthetic_data import (
    CONCEPT_VALUES,
    WIAR,
    make_latent_recordings,
    make_wiar_centres,
    train_model,
)


@pytest.fixture(scope="session")
def sound_model():
    return train_model("deepprobhar", CONCEPT_VALUES)


@pytest.fixture(scope="session")
def wiar_model():
    return train_model(WIAR, 4 * list(make_wiar_centres().items()), epochs=40, rows=5)


@pytest.fixture(scope="session")
def noisy_recordings():
    """Recordings of two subjects. The second one's noise causes some misclassifications."""
    return make_latent_recordings(CONCEPT_VALUES, 1, 0.1, subject="ann") + make_latent_recordings(
        CONCEPT_VALUES, 2, 0.5, rows=80, subject="bob"
    )


@pytest.fixture(scope="session")
def noisy_audit(sound_model, noisy_recordings):
    return evaluate(sound_model, noisy_recordings)
