"""Small synthetic data sets with known concept values."""

import numpy as np

import neurosym_har as nh
from neurosym_har.logic import load_program, parse_program
from neurosym_har.recordings import Recording, Signal, Source

# The value of each concept of deepprobhar.pl in each activity, including unconstrained concepts.
CONCEPT_VALUES = {
    "walk": (1, 1, 0, 1, 0, 0),
    "run": (1, 1, 1, 1, 1, 1),
    "squat": (1, 0, 0, 1, 0, 0),
    "jump": (1, 0, 1, 0, 1, 0),
    "wave": (0, 0, 1, 0, 1, 1),
    "clap": (0, 0, 0, 0, 0, 1),
    "wipe": (0, 0, 1, 0, 0, 0),
}
WIAR = load_program("wiar")


def make_program(concepts, text, name="rules.pl"):
    """Parse `text` with a neural declaration for each entry of {concept: values}."""
    lines = [
        f"nn({concept}_net, [X], Y, [{values}]) :: {concept}(X, Y)." for concept, values in concepts.items()
    ]
    return parse_program("\n".join([*lines, text]), name)


def make_latent_recordings(centres, seed=0, noise=0.1, rows=120, **columns):
    """Sample one recording of Gaussian latents per centre, at 5 Hz with 1 s windows."""
    rng = np.random.default_rng(seed)
    pairs = centres.items() if isinstance(centres, dict) else centres
    return [
        Recording(
            {"latents": Source.of(Signal(values.astype(np.float32), 5.0, row_s=1.0), f"{label}{seed}.npy")},
            label,
            columns=columns,
        )
        for label, centre in pairs
        for values in [rng.normal(centre, noise, (rows, 1, len(centre)))]
    ]


def make_wiar_centres(omitted_concepts=()):
    """Encode each WiAR activity's concepts, except `omitted_concepts`, plus a random offset."""
    rng, required_values = np.random.default_rng(0), WIAR.fixed_values()
    columns = [column for column in WIAR.columns if column[0] not in omitted_concepts]
    return {
        activity: np.r_[[values[name] == value for name, value in columns], rng.normal(0, 0.2, 16)]
        for activity, values in required_values.items()
    }


def evaluate_without_retraining(model, data, baselines=False, **options):
    return nh.evaluate(model, data, baselines=baselines, transfer=False, **options)


def train_model(program, centres, epochs=40, **options):
    return nh.train(program, nh.make_windows(make_latent_recordings(centres, **options)), epochs=epochs)


def get_finding_kinds(audit, severity="warning"):
    return {finding.kind for finding in audit.findings if finding.severity == severity}
