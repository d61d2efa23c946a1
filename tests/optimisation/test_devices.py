from dataclasses import replace

import pytest
import torch
from torch import nn

import neurosym_har as nh
from neurosym_har.backbones.maskfi.presets import PRESETS
from neurosym_har.evaluation.scores import score
from neurosym_har.simulation import Radio, simulate
from neurosym_har.training import fitting
from tests.optimisation.simulated_device import DEVICE, SimulatedDevice


def make_module():
    return nn.Sequential(nn.Flatten(), nn.Linear(60 * 8 * 2, 4))


@pytest.fixture(scope="module")
def recordings():
    return simulate(1, 5, ("run", "wave"), radio=Radio(30, 8, 2))


@pytest.fixture
def device():
    """A GPU if there is one, else the simulated device."""
    if torch.cuda.is_available():
        yield "cuda"
        return
    with SimulatedDevice() as mode:
        yield str(DEVICE)
    assert mode.operation_count > 0


@pytest.fixture
def short_training(monkeypatch):
    """Limit every fit of concept networks to two steps, and shrink MaskFi's `paper` preset."""
    minimise_loss = fitting.minimise_loss
    monkeypatch.setattr(
        fitting,
        "minimise_loss",
        lambda module, loss, _, *args, **options: minimise_loss(module, loss, 2, *args, **options),
    )
    small_preset = replace(PRESETS["paper"], image_px=32, codebook=16, tokenizer_width=8, width=8, depth=1)
    monkeypatch.setitem(PRESETS, "paper", small_preset)


@pytest.mark.parametrize(
    "operation",
    [
        lambda cpu, other: cpu + other,
        lambda cpu, other: torch.cat([cpu, other]),
        lambda cpu, other: cpu[other.long()],
        lambda cpu, other: other.__setitem__(cpu.long(), cpu),
        lambda cpu, other: nn.Linear(2, 2).to(other.device)(cpu),
        lambda cpu, other: (2 * other).numpy(),
    ],
)
def test_mixing_devices_raises_error(device, operation):
    with pytest.raises((RuntimeError, TypeError), match=r"(?i)cpu"):
        operation(torch.ones(2), torch.ones(2, device=device))


@pytest.mark.parametrize(
    ("backbone", "preset", "streams"),
    [
        ("latents", None, "latents"),
        ("motion", None, "csi"),
        ("vae", "paper", "csi"),
        ("maskfi", "small", "csi"),
        ("maskfi", "small", "csi keypoints"),
        ("maskfi", "paper", "csi keypoints"),
        ("module", None, "csi"),
    ],
)
def test_backbone_keeps_tensors_on_matching_devices(
    backbone, preset, streams, recordings, latents, short_training, device, tmp_path
):
    if backbone == "latents":
        rules, data, options = "presence", nh.make_windows(nh.read_recordings(latents))[::40], {}
    else:
        data = [
            replace(item, sources={name: item.sources[name] for name in streams.split()})
            for item in recordings
        ]
        rules, options = (
            "deepprobhar",
            {"window_s": 2, "pretrain_epochs": None if backbone == "module" else 1},
        )
    module = make_module() if backbone == "module" else None
    model = nh.train(rules, data, module or backbone, preset=preset, device=device, **options)
    model.save(tmp_path / "model")
    assert nh.load_model(tmp_path / "model", backbone=module).predict(data).equals(model.predict(data))
    retrained = nh.train(rules, data, start=nh.adapt(model, data), device=device)
    audit = nh.evaluate(retrained, data, include_seen=True, baselines=False)
    assert audit.to_dict()["accuracy"] == score(retrained, data).accuracy
