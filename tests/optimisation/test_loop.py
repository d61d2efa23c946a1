import copy

import pytest
import torch

from neurosym_har.errors import InputError
from neurosym_har.optimisation import minimise_loss


@pytest.mark.parametrize("in_terms", [False, True])
def test_updates_match_torch_adamw(in_terms):
    torch.manual_seed(0)
    layer, batches = torch.nn.Linear(5, 3), torch.randn(3, 7, 5)
    reference_layer = copy.deepcopy(layer)

    def compute_loss(step):
        terms = (layer(row).square().sum() for row in batches[step])
        return terms if in_terms else sum(terms)

    minimise_loss(layer, compute_loss, 3, lambda _: 0.01, "Training", weight_decay=0.1)
    reference_optimiser = torch.optim.AdamW(reference_layer.parameters(), 0.01, weight_decay=0.1)
    for batch in batches:
        reference_optimiser.zero_grad()
        reference_layer(batch).square().sum().backward()
        reference_optimiser.step()
    torch.testing.assert_close(layer.state_dict(), reference_layer.state_dict())


def test_nan_weights_stop_training_with_input_error():
    layer, steps = torch.nn.Linear(1, 1), []

    def compute_loss(step):
        steps.append(step)
        return layer.weight.sum() * torch.nan

    with pytest.raises(InputError, match="Training diverged"):
        minimise_loss(layer, compute_loss, 10_000, lambda _: 0.01, "Training")
    assert len(steps) < 1000
