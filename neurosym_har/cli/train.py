"""The `train` command."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from neurosym_har.cli.parameters import (
    CorrectionsOption,
    DataArgument,
    ModelOutputOption,
    SplitOption,
    TestOption,
    add_training_options,
)
from neurosym_har.cli.runner import CommandResult
from neurosym_har.errors import InputError, format_count
from neurosym_har.support.outputs import check_output

if TYPE_CHECKING:
    from neurosym_har.training.holdout import Trial


@add_training_options()
def train_model(
    data: DataArgument,
    output: ModelOutputOption,
    rules: Annotated[str | None, typer.Option(help="A .pl file, or the name of a bundled program.")] = None,
    plain: Annotated[bool, typer.Option("--plain", help="A linear classifier instead of rules.")] = False,
    test: TestOption = None,
    split: SplitOption = "auto",
    backbone: Annotated[
        str | None, typer.Option(help="motion, vae, maskfi, latents, or a file from pretrain.")
    ] = None,
    start: Annotated[Path | None, typer.Option(metavar="MODEL", help="Fine-tune this model.")] = None,
    camera: Annotated[
        bool | None,
        typer.Option(help="Supervise concepts with paired keypoints. The default if DATA has any."),
    ] = None,
    corrections: CorrectionsOption = None,
    *,
    options: dict[str, Any],
) -> CommandResult:
    """Learn the concepts of a rule file from activity labels, and test on held-out data."""
    from neurosym_har.logic.checks import load_checked_program

    if plain == (rules is not None):
        received = "both" if plain else "neither"
        raise InputError(f"Give either --rules, such as --rules deepprobhar, or --plain; got {received}.")
    check_output(output, "model", [data, test, rules, backbone, start, corrections])
    program = load_checked_program(rules) if rules else None

    from neurosym_har.evaluation.unknown_answers import report_unknown_fraction
    from neurosym_har.loading import load_model
    from neurosym_har.training.holdout import train_and_test

    initial_model = load_model(start) if start else None
    trial = train_and_test(
        program,
        data,
        split,
        test,
        backbone=backbone,
        start=initial_model,
        camera=camera,
        corrections=corrections,
        **options,
    )
    trial.model.save(output)
    report_unknown_fraction(trial.inference)
    return CommandResult(_build_record(trial, output), lambda: _print_summary(trial, output))


def _build_record(trial: Trial, output: Path) -> dict[str, Any]:
    model = trial.model
    test_clips = trial.inference.clips()[["file", "start_s", "stop_s", "label"]]
    return {
        **asdict(trial.scores),
        "train_windows": model.history.window_count,
        "split": trial.held_out["split"],
        "held_out": {**trial.held_out, "recordings": test_clips},
        "backbone": model.backbone.name,
        "window_s": model.length_s,
        "stride_s": model.stride_s,
        "epochs": model.history.settings["epochs"],
        "parameters": model.heads.parameter_counts(),
        "model": str(output),
    }


def _print_summary(trial: Trial, output: Path) -> None:
    from neurosym_har.training.holdout import describe_held_out

    model = trial.model
    print(
        f"Trained {format_count(len(model.program.concepts), 'concept')} of {model.program.name} on "
        f"{model.history.window_count:,} windows of {model.length_s:g} s ({model.backbone.name} backbone)."
    )
    print(*describe_held_out(trial.held_out), f"Test {trial.scores}.", f"Wrote {output}", sep="\n")
