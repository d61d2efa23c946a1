"""Every registered backbone, including a plugin's, behaves alike in Python and on the command line."""

import importlib
import sys

import pytest

import neurosym_har as nh
from neurosym_har.backbones.base import REGISTERED_BACKBONES
from tests.backbones.contract import assert_interfaces_agree, assert_unreadable_signals_are_unknown

pytestmark = pytest.mark.usefixtures("short_training")

PLUGIN_SOURCE = """
import numpy as np
import torch
import neurosym_har as nh

class Spread(nh.Backbone):
    name = "spread"

    def __init__(self, config):
        super().__init__(config)
        self.feature_count = config["count"]

    @classmethod
    def configure(cls, windows, settings):
        return {"count": windows.view(0, "csi")[0].size}

    def encode(self, windows):
        rows = [np.abs(windows.view(n, "csi")).std(0).ravel() for n in range(len(windows))]
        return torch.from_numpy(np.stack(rows))
"""
BACKBONE_OPTIONS = [
    {"backbone": "motion"},
    {"backbone": "vae", "fusion": "delayed"},
    {"backbone": "vae", "preset": "paper", "pretrain_epochs": 1},
    {"backbone": "maskfi", "pretrain_epochs": 1},
    {"backbone": "spread"},
]


@pytest.fixture(scope="module", autouse=True)
def installed_plugin(tmp_path_factory):
    """A package that registers the backbone `spread` through an entry point."""
    directory = tmp_path_factory.mktemp("plugin")
    (directory / "spread_backbone.py").write_text(PLUGIN_SOURCE)
    (metadata := directory / "spread-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: spread\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[neurosym_har.backbones]\nspread = spread_backbone:Spread\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(directory)
        yield
    REGISTERED_BACKBONES[:] = [backbone for backbone in REGISTERED_BACKBONES if backbone.name != "spread"]
    sys.modules.pop("spread_backbone", None)


@pytest.fixture(scope="module", params=BACKBONE_OPTIONS, ids=lambda row: "-".join(map(str, row.values())))
def command_result(request, cli, simulated_manifests, tmp_path_factory):
    """The options, and the JSON output and model of the `train` command with them."""
    options, path = request.param | {"epochs": 2}, tmp_path_factory.mktemp("registry") / "model.nhar"
    flags = [part for name, value in options.items() for part in (f"--{name.replace('_', '-')}", value)]
    command = "train", simulated_manifests[0], "--test", simulated_manifests[1], "--rules", "deepprobhar"
    return options, cli(*command, *flags, "-o", path, "--json").json, nh.load_model(path)


def test_command_and_python_train_the_same_model(command_result, simulated_manifests):
    (options, record, loaded_model), (training, test) = command_result, simulated_manifests
    model = nh.train("deepprobhar", training, **options)
    assert (record["window_s"], record["stride_s"]) == (model.length_s, model.stride_s)
    assert record["accuracy"] == nh.score(model, test).accuracy
    assert_interfaces_agree(model, loaded_model, test)


def test_unreadable_signals_are_unknown(command_result, simulated_manifests):
    assert_unreadable_signals_are_unknown(command_result[2], simulated_manifests[1])


def test_subclass_without_its_own_name_is_not_saved(simulated_clips, tmp_path):
    class Unnamed(importlib.import_module("spread_backbone").Spread):
        pass

    with pytest.raises(nh.InputError, match="a name of its own"):
        nh.train("deepprobhar", simulated_clips, Unnamed, epochs=1).save(tmp_path / "model.nhar")
    assert not (tmp_path / "model.nhar").exists()
