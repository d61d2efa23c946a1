import torch

from neurosym_har.backbones.motion.augmentation import SCATTER_WEIGHT, NuisanceWhitening


def test_whitening_equals_inverse_square_root_of_scatter():
    deviations = torch.randn(6, 20, generator=torch.Generator().manual_seed(0))
    inverse_root = NuisanceWhitening(deviations)(torch.eye(20))
    scatter = torch.eye(20) + SCATTER_WEIGHT * deviations.T @ deviations
    torch.testing.assert_close(inverse_root @ scatter @ inverse_root, torch.eye(20), atol=1e-4, rtol=0)
