import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def command(latent_model, latents, tmp_path):
    latent_model.save(tmp_path / "model.nhar")
    return "predict", tmp_path / "model.nhar", latents


def test_output_has_a_probability_distribution_per_window(cli, command, tmp_path):
    assert "jump" in cli(*command, "-o", tmp_path / "out.csv").stdout
    table = pd.read_csv(tmp_path / "out.csv")
    assert table.window.tolist() == [f"w{index}" for index in range(1000)]
    np.testing.assert_allclose(table.filter(like="p(").sum(axis=1), 1, atol=1e-5)


def test_output_does_not_overwrite_the_manifest(cli, command, latents):
    assert "would be lost" in cli(*command, "-o", latents, status=2).stderr
