"""Migration of backbones from file format version 1. A migrated backbone computes the same features."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from neurosym_har.windows.coverage import Coverage

StateDict = dict[str, Tensor]
_V1_CURVES = ["change", "relative_change", "doppler", "log_doppler", "relative_speed", "shape"]
_V1_PHASE_CURVES = ["direction", "antenna_direction"]
# Version 1 stores the motion backbone's linear layer multiplied by this factor.
_V1_WEIGHT_SCALE = 1000.0


def migrate_backbone_from_v1(
    description: Mapping[str, Any], state: StateDict
) -> tuple[dict[str, Any], StateDict]:
    """Convert a version 1 description and state dict to the arguments of `restore_backbone`."""
    name, config, uses_labels = description["name"], dict(description["config"]), False
    if name == "latents":
        config["groups"] = [config.pop("antennas")]
    elif name == "vae":
        config["preset"] = "paper"
    elif name == "maskfi":
        uses_labels = bool(state["tuned_on"].any())
    elif name == "motion":
        uses_labels = bool(config.pop("activities"))
        config, state = _migrate_motion_backbone(config, state)
    seen = Coverage(description["seen"]).to_json()
    return {"name": name, "config": config, "seen": seen, "uses_labels": uses_labels}, state


def _migrate_motion_backbone(config: dict[str, Any], state: StateDict) -> tuple[dict[str, Any], StateDict]:
    """Use the linear layer as the VAE's encoder. Version 1 has no decoder, which only pretraining needs."""
    config["groups"] = config.pop("antenna_sets")
    config["curves"] = _V1_CURVES + _V1_PHASE_CURVES * config["phase"]
    config |= {"preset": "motion", "with_mean": False, "principal": False}
    return config, {
        **{name: tensor for name, tensor in state.items() if name.startswith("filters.")},
        "vae.weight": state["weight"] / _V1_WEIGHT_SCALE,
        "vae.bias": state["bias"],
        "vae.log_variance": state["log_variance"],
        "vae.log_gain": torch.zeros_like(state["bias"]),
        "vae.log_prior": torch.zeros_like(state["bias"]),
        "vae.log_noise": torch.zeros(()),
    }
