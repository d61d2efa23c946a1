"""Torch modules as users write them, for CSI of 8 subcarriers and 2 antennas."""

import pytest
import torch
from torch import nn


class Encoder(nn.Module):
    def __init__(self, feature_count=8):
        super().__init__()
        self.filters = nn.Conv1d(16, feature_count, 3)

    def forward(self, amplitude):
        change = amplitude.flatten(2).diff(dim=1) / (amplitude.mean((1, 2, 3))[:, None, None] + 1e-9)
        return self.filters(change.mT).abs().mean(2)


class WideEncoder(Encoder):
    def forward(self, amplitude):
        return nn.functional.pad(super().forward(amplitude), (2100, 100))


class LegacyEncoder(nn.Module):
    """Uses `view`, the deprecated `weight_norm` and a float64 result, as published networks do."""

    def __init__(self):
        super().__init__()
        with pytest.warns(FutureWarning):
            self.layer = nn.utils.weight_norm(nn.Linear(16, 4))

    def forward(self, amplitude):
        return self.layer(amplitude.view(len(amplitude), -1, 16)).std(1).double()


class ComplexEncoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(16, 4, dtype=torch.cfloat))

    def forward(self, amplitude):
        return (torch.fft.rfft(amplitude.flatten(2), dim=1)[:, 1:] @ self.weight).abs().mean(1)
