import pytest
import torch

from neurosym_har.backbones.motion.curves import CURVE_LENGTH
from neurosym_har.backbones.motion.filters import FilterBank, select_scales


@pytest.mark.parametrize(
    ("window_length_s", "expected"), [(10, [1, 2, 4, 6, 8]), (2, [2, 4, 6, 8]), (0.1, [4, 6, 8])]
)
def test_short_windows_omit_the_finest_dilations(window_length_s, expected):
    assert [dilation for dilation, _ in select_scales(window_length_s)] == expected


def test_strided_filters_sample_the_outputs_of_dense_filters():
    curves = torch.randn(4, 3, CURVE_LENGTH, generator=torch.Generator().manual_seed(0))
    dense, strided = (FilterBank([3], 16, scales=[(4, stride)]) for stride in (1, 4))
    strided.weights = dense.weights
    dense_maxima, strided_maxima = dense(curves)[:, :16], strided(curves)[:, :16]
    assert (strided_maxima <= dense_maxima + 1e-5).all()
    assert 0.1 < torch.isclose(strided_maxima, dense_maxima, atol=1e-5).float().mean() < 0.6
