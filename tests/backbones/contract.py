"""The assertions that a model must satisfy with any backbone."""

import numpy as np
import pandas as pd

import neurosym_har as nh


def assert_interfaces_agree(model, loaded_model, manifest):
    """Assert that `loaded_model` predicts as `model` does, in tables, goals and the audit."""
    table = model.predict(manifest)
    pd.testing.assert_frame_equal(loaded_model.predict(manifest), table)
    probabilities = loaded_model.query("activity(X, run)", manifest).set_index("X").probability
    np.testing.assert_allclose(probabilities[table.window], table["p(run)"], atol=1e-5)
    audit = nh.evaluate(loaded_model, manifest, baselines=False)
    assert audit.accuracy == (table.best == table.label).mean() and not audit.leaking


def assert_unreadable_signals_are_unknown(model, manifest):
    csi = model.windows(manifest).recordings[0].signal("csi").values[:]
    noise = np.random.default_rng(0).normal(size=(*csi.shape, 2)) @ [1, 1j] * np.abs(csi).mean()
    inference = model.infer(np.stack([noise, 0 * csi, np.broadcast_to(csi[0], csi.shape)]))
    assert set(inference.verdicts) == {"unknown"}
    assert model.query("activity(X, A)", inference).probability.max() < 0.01
