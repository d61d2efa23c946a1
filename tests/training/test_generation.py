import itertools

import pytest
import torch
from torch.nn.functional import one_hot

from neurosym_har.training.generation import InputModel

COMBINATIONS = torch.tensor(list(itertools.product((0, 1), repeat=4)))
# The combinations with at most two values of 1.
TRAINED_COMBINATIONS = COMBINATIONS[COMBINATIONS.sum(1) <= 2]


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


def fit_input_model(combinations=TRAINED_COMBINATIONS, residual=(0.0, 0.0, 0.0, 0.0)):
    """Fit to two examples of each combination, at its concept values plus and minus `residual`."""
    inputs = torch.cat([combinations + torch.tensor(residual), combinations - torch.tensor(residual)])
    return InputModel(inputs, one_hot(combinations.repeat(2, 1), 2).flatten(1).float(), [2] * 4)


def test_only_untrained_combinations_are_generated():
    inputs, combinations = fit_input_model().sample_untrained(500)
    assert len(inputs) == 500
    assert combinations[:, 1::2].unique(dim=0).long().equal(COMBINATIONS[COMBINATIONS.sum(1) > 2])


def test_nothing_is_generated_if_every_combination_is_trained():
    assert [*map(len, fit_input_model(COMBINATIONS).sample_untrained(500))] == [0, 0]


def test_combinations_near_the_trained_ones_are_generated_more_often():
    _, combinations = fit_input_model(COMBINATIONS[:2]).sample_untrained(4000)
    counts = combinations[:, 1:6:2].sum(1).long().bincount()
    # Three times as many combinations differ in one concept as in three.
    assert counts[1] > 2 * 3 * counts[3]


def test_generated_mean_follows_the_concept_values():
    inputs, combinations = fit_input_model().sample_untrained(4000)
    for column, is_present in zip(inputs.T, combinations[:, 1::2].T.bool(), strict=True):
        assert column[is_present].mean() - column[~is_present].mean() > 0.4


def test_generated_inputs_have_the_predictive_variance_of_the_process():
    model = fit_input_model()
    inputs, combinations = model.sample_untrained(4000)
    trained_inputs = model.sample_trained(torch.zeros(4000, dtype=torch.long))
    assert (inputs[combinations[:, 1::2].all(1)].std(0) > 2 * trained_inputs.std(0)).all()


def test_identical_examples_are_sampled_with_a_noise_floor():
    samples = fit_input_model().sample_trained(torch.zeros(2000, dtype=torch.long))
    assert samples.mean(0).abs().max() < 0.02 < samples.std(0).min()


def test_sample_mixes_its_examples_residual_with_noise_of_the_same_covariance():
    samples = fit_input_model(residual=(3.0, -3.0, 0.0, 0.0)).sample_trained(
        torch.zeros(4000, dtype=torch.long)
    )
    assert 1 < samples[:, 0].mean() < 2.9 and samples[:, 0].std() > 1
    assert samples[:, 0].square().mean() == pytest.approx(9, rel=0.1)
    assert samples[:, :2].T.corrcoef()[0, 1] < -0.95
