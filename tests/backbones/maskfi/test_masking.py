import signal
import subprocess
import sys
from dataclasses import replace

import pytest
import torch

import neurosym_har as nh
from neurosym_har.backbones.maskfi import MaskFi, masking
from neurosym_har.backbones.maskfi.presets import PRESETS
from neurosym_har.backbones.storage import load_backbone
from neurosym_har.errors import Notice
from neurosym_har.optimisation import loop
from neurosym_har.simulation import write_recordings
from neurosym_har.training.pretraining import pretrain
from tests.optimisation.helpers import run_two_processes

# With 63 frames, two processes get unequal shards, and the last batch has one frame.
PRETRAIN_OPTIONS = {"epochs": 2, "batch_size": 31}
PRETRAIN_FLAGS = [
    "--all",
    "--backbone",
    "maskfi",
    "--window",
    "3",
    "--stride",
    "0.5",
    "--epochs",
    "2",
    "--batch-size",
    "31",
]
KILL_AT_STEP_3_SCRIPT = """
import os, signal
from neurosym_har.backbones.maskfi import masking
from neurosym_har.optimisation import loop
from neurosym_har.cli import main
loop.SAVE_INTERVAL_S, loss = 0, masking._compute_masked_loss
def compute_loss_or_kill(*arguments):
    return os.kill(os.getpid(), signal.SIGKILL) if arguments[-1] == 3 else loss(*arguments)
masking._compute_masked_loss = compute_loss_or_kill
main()
"""


@pytest.fixture(scope="module")
def manifest(paired_windows, tmp_path_factory):
    return write_recordings(paired_windows.recordings, tmp_path_factory.mktemp("paired") / "manifest.csv")


@pytest.fixture(scope="module")
def windows(manifest):
    return MaskFi.make_windows(nh.read_recordings(manifest), 3.0, 0.5)


@pytest.fixture(scope="module")
def uninterrupted_backbone(windows):
    return pretrain(windows, "maskfi", **PRETRAIN_OPTIONS)


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("NEUROSYM_HAR_CACHE", str(tmp_path))
    return tmp_path / "computed"


def flatten_weights(module):
    return torch.cat([parameter.detach().flatten() for parameter in module.parameters()])


def interrupt_pretraining(windows, monkeypatch, loss_name, step, **options):
    loss = getattr(masking, loss_name)

    def compute_loss_or_interrupt(*arguments):
        if arguments[-1] == step:
            raise KeyboardInterrupt
        return loss(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "SAVE_INTERVAL_S", 0)
        patch.setattr(masking, loss_name, compute_loss_or_interrupt)
        pretrain(windows, "maskfi", **PRETRAIN_OPTIONS | options)


@pytest.mark.end_to_end
def test_killed_pretraining_resumes_to_identical_weights(
    cli, manifest, uninterrupted_backbone, cache_directory, tmp_path
):
    arguments = ["pretrain", str(manifest), "-o", str(tmp_path / "backbone"), *PRETRAIN_FLAGS]
    killed = subprocess.run([sys.executable, "-c", KILL_AT_STEP_3_SCRIPT, *arguments], check=False)
    assert killed.returncode == -signal.SIGKILL
    assert "Pretraining resumes an interrupted run at step 3." in cli(*arguments, "--json").json["notes"]
    assert torch.equal(
        flatten_weights(load_backbone(tmp_path / "backbone")), flatten_weights(uninterrupted_backbone)
    )
    assert not list(cache_directory.glob("*.checkpoint"))


def test_interrupted_tokenizer_training_resumes_to_identical_weights(windows, monkeypatch):
    small_preset = replace(PRESETS["paper"], image_px=32, codebook=16, tokenizer_width=8, width=8, depth=2)
    monkeypatch.setitem(PRESETS, "paper", small_preset)
    expected = flatten_weights(pretrain(windows[:9], "maskfi", preset="paper", **PRETRAIN_OPTIONS))
    interrupt_pretraining(windows[:9], monkeypatch, "_compute_tokenizer_loss", step=2, preset="paper")
    with pytest.warns(Notice, match="csi tokenizer resumes an interrupted run at step 2"):
        resumed = pretrain(windows[:9], "maskfi", preset="paper", **PRETRAIN_OPTIONS)
    assert torch.equal(flatten_weights(resumed), expected)


def test_corrupt_and_unrelated_checkpoints_are_ignored(
    windows, uninterrupted_backbone, cache_directory, monkeypatch
):
    interrupt_pretraining(windows, monkeypatch, "_compute_masked_loss", step=1)
    (checkpoint,) = cache_directory.glob("*.checkpoint")
    checkpoint.write_bytes(checkpoint.read_bytes()[:-9])
    interrupt_pretraining(windows, monkeypatch, "_compute_masked_loss", step=1, learning_rate=0.1)
    with pytest.warns(Notice, match="is damaged"):
        assert torch.equal(
            flatten_weights(pretrain(windows, "maskfi", **PRETRAIN_OPTIONS)),
            flatten_weights(uninterrupted_backbone),
        )


def test_float16_pretraining_resumes_to_identical_weights(windows, monkeypatch):
    float32_weights = flatten_weights(pretrain(windows[:4], "maskfi", **PRETRAIN_OPTIONS))
    monkeypatch.setattr(loop, "select_autocast_dtype", lambda device: torch.float16)
    expected = flatten_weights(pretrain(windows[:4], "maskfi", **PRETRAIN_OPTIONS))
    interrupt_pretraining(windows[:4], monkeypatch, "_compute_masked_loss", step=1)
    assert torch.equal(flatten_weights(pretrain(windows[:4], "maskfi", **PRETRAIN_OPTIONS)), expected)
    assert not torch.equal(expected, float32_weights) and (expected - float32_weights).abs().mean() < 1e-5


@pytest.mark.end_to_end
def test_two_processes_match_single_process_update(manifest, uninterrupted_backbone, tmp_path):
    command = ["-m", "neurosym_har", "pretrain", manifest, *PRETRAIN_FLAGS, "--device", "cpu"]
    run_two_processes(lambda rank: [*command, "-o", tmp_path / rank])
    assert not (tmp_path / "1").exists()
    torch.manual_seed(0)
    initial, single_process = (
        flatten_weights(MaskFi(uninterrupted_backbone.config).encoder),
        flatten_weights(uninterrupted_backbone.encoder),
    )
    distributed = flatten_weights(load_backbone(tmp_path / "0").encoder)
    assert (single_process - initial).abs().max() < 0.01
    assert (distributed - single_process).norm() < 1e-4 * (single_process - initial).norm()
