"""The pass-through backbone for precomputed latents."""

from typing import Any

import numpy as np
import torch

from neurosym_har.backbones.base import Backbone, select_antennas
from neurosym_har.errors import InputError
from neurosym_har.support.settings import Settings
from neurosym_har.windows.cutting import Windows


class LatentsBackbone(Backbone):
    """Selects one antenna's latents (single fusion), or concatenates those of all (delayed fusion)."""

    name = "latents"
    streams = ("latents",)
    options = ("fusion", "antenna")

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config)
        self.antennas = [antenna for group in config["groups"] for antenna in group]
        self.feature_count = len(self.antennas) * config["shape"][1]

    @classmethod
    def configure(cls, windows: Windows, settings: Settings) -> dict[str, Any]:
        shape = windows.recordings[windows.recording_indices[0]].signal("latents").values.shape[1:]
        if settings.fusion == "early" and shape[0] > 1:
            raise InputError(
                f"fusion=early is done inside the encoder, and these latents are of {shape[0]} separate "
                "antennas. Use single or delayed fusion, or train on raw CSI with --backbone vae."
            )
        return {"shape": list(shape), **select_antennas(settings, shape[0], "delayed")}

    def encode(self, windows: Windows) -> torch.Tensor:
        features = np.empty((len(windows), self.feature_count), dtype=np.float32)
        for recording, window_indices in windows.group_by_recording():
            values = recording.signal("latents").values
            if list(values.shape[1:]) != self.config["shape"]:
                raise InputError(
                    "{}: has {} antennas of {} features, and the model takes {} antennas of {}. Use latents "
                    "from the encoder that the training data came from.".format(
                        recording.get_source("latents").path, *values.shape[1:], *self.config["shape"]
                    )
                )
            rows = values[windows.get_start_rows("latents", window_indices)]
            features[window_indices] = rows[:, self.antennas].reshape(len(window_indices), -1)
        return torch.from_numpy(features)
