"""The Typer arguments and options that several commands share."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from neurosym_har.cli.runner import Command, CommandResult, replace_parameter
from neurosym_har.support.settings import Engine, Fusion

DataArgument = Annotated[
    Path,
    typer.Argument(
        metavar="DATA",
        help="A manifest, a directory, a pattern such as 'lab/{subject}_{activity}.dat', or a file.",
    ),
]
ModelArgument = Annotated[Path, typer.Argument(metavar="MODEL", help="A file written by train.")]
ModelOutputOption = Annotated[
    Path, typer.Option("--output", "-o", metavar="MODEL", help="The model file to write.")
]
RulesOption = Annotated[str | None, typer.Option("--rules", help="Apply these rules instead of the model's.")]
CorrectionsOption = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE.csv", help="The table of corrected concepts that the shell's `correct` writes."
    ),
]
TestOption = Annotated[Path | None, typer.Option(help="Train on all of DATA, and test on this data.")]
SplitOption = Annotated[
    str, typer.Option(help="auto, time, recording, a manifest column, COLUMN=A,B, or random (which leaks).")
]
WindowOption = Annotated[
    float | None, typer.Option("--window", metavar="S", help="Window length in seconds.")
]
StrideOption = Annotated[float | None, typer.Option("--stride", metavar="S", help="Seconds between windows.")]
RateOption = Annotated[float | None, typer.Option(help="Rows per second, for files without timestamps.")]
FormatOption = Annotated[str | None, typer.Option(help="The capture format or axis order, if ambiguous.")]
FpsOption = Annotated[float | None, typer.Option(help="Frames per second, if the input does not state it.")]
SkeletonOption = Annotated[str | None, typer.Option(help="The joint layout, if ambiguous.")]
SeedOption = Annotated[int, typer.Option(help="The random seed.")]
EngineOption = Annotated[Engine, typer.Option(help="The compiled circuit, or stock DeepProbLog.")]

# The type and default of each option, by its parameter name in `train_and_test`.
_TRAINING_OPTIONS: dict[str, tuple[Any, Any]] = {
    "fusion": (Annotated[Fusion | None, typer.Option(help="How antennas are combined.")], None),
    "antenna": (Annotated[int | None, typer.Option(help="The antenna for single fusion, from 1.")], None),
    "preset": (Annotated[str | None, typer.Option(help="A named backbone configuration.")], None),
    "window_s": (WindowOption, None),
    "stride_s": (StrideOption, None),
    "epochs": (Annotated[int | None, typer.Option(help="Run exactly this many epochs.")], None),
    "pretrain_epochs": (Annotated[int | None, typer.Option(help="Unsupervised pretraining epochs.")], None),
    "batch_size": (Annotated[int | None, typer.Option(help="Windows per optimiser step.")], None),
    "learning_rate": (Annotated[float | None, typer.Option(help="Adam's learning rate.")], None),
    "scale": (Annotated[bool, typer.Option(help="Standardise the features; the paper does not.")], True),
    "seed": (SeedOption, 0),
    "engine": (EngineOption, "circuit"),
    "device": (Annotated[str | None, typer.Option(help="A torch device; by default any GPU.")], None),
    "rate_hz": (RateOption, None),
    "format": (FormatOption, None),
}


def add_training_options(*excluded_names: str) -> Callable[[Command], Command]:
    """Return a decorator that adds the training options, and passes their values as the dict `options`."""
    names = [name for name in _TRAINING_OPTIONS if name not in excluded_names]

    def decorate_command(command: Command) -> Command:
        @functools.wraps(command)
        def run_command(**arguments: Any) -> CommandResult:
            options = {name: arguments.pop(name) for name in names}
            return command(**arguments, options=options)

        replace_parameter(run_command, "options", [(name, *_TRAINING_OPTIONS[name]) for name in names])
        return run_command

    return decorate_command
