"""Goals of arbitrary DeepProbLog programs with user-supplied networks."""

import pytest
import torch
from torch import nn

from neurosym_har.errors import InputError
from neurosym_har.logic.neural_query import NeuralQuery
from tests.logic.digit_programs import DIGITS, SimilarityNetwork, make_classifier


def test_repeated_tensor_is_one_random_variable():
    networks, images = (
        {"net": make_classifier(3), "similarity_net": SimilarityNetwork(4, 4, 1)},
        torch.randn(5, 4).double(),
    )
    sums = NeuralQuery(DIGITS, "addition(A, B, Sum)", ["A", "B"], networks)(images, images).exp()
    torch.testing.assert_close(sums[:, ::2], networks["net"](images))
    assert not sums[:, 1::2].any()


def test_conditional_goal_with_logits_gives_posterior():
    networks = {"net": nn.Identity(), "similarity_net": nn.Identity()}
    query = NeuralQuery(DIGITS, "digit(A, N) given addition(A, B, 1)", ["A", "B"], networks, outputs="logits")
    posterior = query(torch.zeros(1, 3), torch.tensor([[1.0, 3, 100]]).log()).exp()
    assert posterior[0].tolist() == pytest.approx([0.75, 0.25, 0])


@pytest.mark.parametrize(
    ("networks", "message"),
    [
        ({"nets": nn.Identity(), "similarity_net": nn.Identity()}, "networks has no entry net"),
        ({"net": nn.Identity(), "similarity_net": nn.Identity()}, r"Expected \(batch, 3\)"),
        ({"net": nn.Linear(4, 3), "similarity_net": nn.Identity()}, "Add a softmax"),
    ],
)
def test_invalid_network_raises_input_error(networks, message):
    with pytest.raises(InputError, match=message):
        NeuralQuery(DIGITS, "digit(A, N)", ["A"], networks)(torch.randn(8, 4))
