import pytest
import torch

import neurosym_har as nh
from neurosym_har.backbones.storage import load_backbone, save_backbone
from neurosym_har.errors import InputError
from neurosym_har.simulation import Radio, simulate, write_recordings
from neurosym_har.support.settings import Settings
from neurosym_har.training.pretraining import prepare_backbone

RADIO = Radio(30, 16, 2)


@pytest.fixture(scope="module")
def windows():
    return nh.make_windows(simulate(1, 6, ["walk", "wave"], radio=RADIO), 3.0)


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    recordings = simulate(1, 21.3, ["walk", "wave"], radio=RADIO)
    return write_recordings(recordings, tmp_path_factory.mktemp("data") / "manifest.csv")


def test_pretrained_backbone_is_copied_with_its_config(windows, tmp_path):
    backbone = nh.pretrain(windows[:3], preset="paper", antenna=1, epochs=1)
    save_backbone(backbone, tmp_path / "vae.backbone")
    for source in backbone, tmp_path / "vae.backbone", str(tmp_path / "vae.backbone"):
        loaded = nh.train(None, windows, source, antenna=1, epochs=1).backbone
        assert loaded is not backbone and loaded.seen.to_json() == backbone.seen.to_json()
        assert torch.equal(loaded.encode(windows), backbone.encode(windows))
    with pytest.raises(InputError, match="built with fusion=single, not early"):
        prepare_backbone(windows, backbone, Settings(fusion="early"))


@pytest.mark.parametrize(
    ("pretraining", "training", "leaking"),
    [([], [], False), ([], ["--stride", 0.1], False), (["--window", 2], [], False), (["--all"], [], True)],
)
def test_pretrain_command_holds_out_test_split_of_train(
    cli, manifest, tmp_path, pretraining, training, leaking
):
    path = tmp_path / "vae.backbone"
    report = cli(
        "pretrain",
        manifest,
        "-o",
        path,
        "--epochs",
        1,
        "--antenna",
        2,
        "--preset",
        "paper",
        *pretraining,
        "--json",
    ).json
    assert (report["held_out_windows"] == 0) == leaking
    assert load_backbone(path).feature_count == report["features"] == 4
    options = ["--rules", "deepprobhar", "--backbone", path, "--epochs", 1, "-o", tmp_path / "model"]
    assert cli("train", manifest, *options, *training, "--json").json["leaking"] == leaking


def test_pretrain_command_rejects_invalid_arguments(cli, manifest, tmp_path):
    assert (
        "Did you mean vae"
        in cli("pretrain", manifest, "-o", tmp_path / "f", "--backbone", "vea", status=2).output
    )
    assert "no antenna 3" in cli("pretrain", manifest, "-o", tmp_path / "f", "--antenna", 3, status=2).output
    assert "would be lost" in cli("pretrain", manifest, "-o", manifest, status=2).output
