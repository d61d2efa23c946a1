"""Train a custom CNN backbone through the rules, save the model and load it. The data is simulated."""

from pathlib import Path
from tempfile import TemporaryDirectory

from torch import nn

import neurosym_har as nh
from neurosym_har.simulation import Radio, simulate


class SmallCNN(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv1d(1, 16, 15, stride=4), nn.ReLU(), nn.Conv1d(16, 16, 5, stride=2))

    def forward(self, amplitude):  # (batch, time, subcarrier, antenna) to (batch, feature)
        amplitude = amplitude / amplitude.mean(dim=2, keepdim=True)  # Remove the receiver's gain
        motion = (amplitude - amplitude.mean(dim=1, keepdim=True)).flatten(2).mT  # and the static channel.
        responses = self.layers(30 * motion.flatten(0, 1)[:, None]).unflatten(0, motion.shape[:2])
        return responses.square().mean(dim=(1, 3)).log()


recordings = simulate(people=5, duration_s=6, radio=Radio(rate_hz=50, subcarriers=8, antennas=2))
model = nh.train("deepprobhar", recordings[:-7], backbone=SmallCNN(), window_s=3)

with TemporaryDirectory() as directory:
    model.save(Path(directory, "cnn.nhar"))  # Only weights are saved, so loading requires the module.
    loaded = nh.load_model(Path(directory, "cnn.nhar"), backbone=SmallCNN())
print("On a new person:", nh.score(loaded, recordings[-7:]))
