"""The `pretrain` command."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from neurosym_har.cli.parameters import DataArgument, SplitOption, add_training_options
from neurosym_har.cli.runner import CommandResult
from neurosym_har.errors import InputError
from neurosym_har.support.outputs import check_output


@add_training_options("pretrain_epochs", "scale", "engine")
def pretrain_backbone(
    data: DataArgument,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The backbone to write.")],
    backbone: Annotated[str, typer.Option(help="vae, maskfi or motion.")] = "vae",
    split: SplitOption = "auto",
    use_all: Annotated[bool, typer.Option("--all", help="Train on all of DATA, with no holdout.")] = False,
    *,
    options: dict[str, Any],
) -> CommandResult:
    """Train a backbone without labels, holding out the test split of train."""
    check_output(output, "backbone", [data])
    if use_all and split != "auto":
        raise InputError(f"Pass either --all or --split; got --all and --split {split}. Omit --split.")

    from neurosym_har.backbones.registry import get_backbone_class
    from neurosym_har.backbones.storage import save_backbone
    from neurosym_har.training import pretraining

    window_s, stride_s = options.pop("window_s"), options.pop("stride_s")
    backbone_class = get_backbone_class(backbone, options["preset"])
    windows = training_windows = pretraining.cut_windows(
        data,
        backbone_class,
        options["preset"],
        window_s,
        stride_s,
        {"rate_hz": options.pop("rate_hz"), "format": options.pop("format")},
    )
    if any(windows.labels) and not use_all:  # Unlabelled data has no test split.
        training_windows = pretraining.select_pretraining_windows(windows, split, options["seed"])
    trained_backbone = pretraining.pretrain(training_windows, backbone, **options)
    if os.environ.get("RANK", "0") != "0":  # Under torchrun, only rank 0 saves and prints.
        raise typer.Exit
    save_backbone(trained_backbone, output)
    record = {
        "backbone": backbone,
        "train_windows": len(training_windows),
        "held_out_windows": len(windows) - len(training_windows),
        "window_s": windows.length_s,
        "features": trained_backbone.feature_count,
        "simulated": training_windows.simulated,
        "file": str(output),
    }
    holdout_text = (
        f", holding out the test data of --split {split}" if len(training_windows) < len(windows) else ""
    )
    summary = (
        f"Pretrained {backbone} on {len(training_windows):,} of {len(windows):,} windows of "
        f"{windows.length_s:g} s{holdout_text}.\nWrote {output}, for the --backbone of train."
    )
    return CommandResult(record, lambda: print(summary))
