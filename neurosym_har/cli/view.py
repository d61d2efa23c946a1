"""The `view` command."""

from pathlib import Path
from typing import Annotated

import typer

from neurosym_har.cli.parameters import DataArgument, FormatOption, RateOption, RulesOption
from neurosym_har.cli.runner import CommandResult
from neurosym_har.errors import InputError
from neurosym_har.support.outputs import check_output


def plot_recording(
    data: DataArgument,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="IMAGE", help="A .png, .svg or .pdf file to write.")
    ] = Path("view.png"),
    model: Annotated[Path | None, typer.Option(help="Also plot this model's events and concepts.")] = None,
    rules: RulesOption = None,
    file: Annotated[
        str | None, typer.Option(metavar="NAME", help="Which file of DATA. By default the first.")
    ] = None,
    start: Annotated[float, typer.Option(metavar="S", help="The start time in seconds.")] = 0.0,
    stop: Annotated[float | None, typer.Option(metavar="S", help="The stop time in seconds.")] = None,
    rate_hz: RateOption = None,
    format: FormatOption = None,
) -> CommandResult:
    """Plot a recording's amplitude, Doppler spectrogram and labels, and a model's predictions."""
    import neurosym_har as nh
    from neurosym_har.support.figures import check_figure_path, save_figure

    check_output(check_figure_path(output), "figure")
    if rules and not model:
        raise InputError(f"--rules {rules} requires a model. Add --model.")
    loaded_model = nh.load_model(model).with_rules(rules) if model else None
    figure = nh.view(
        data, loaded_model, file=file, start_s=start, stop_s=stop, rate_hz=rate_hz, format=format
    )
    save_figure(figure, output)
    return CommandResult({"picture": str(output)}, lambda: print(f"Wrote {output}"))
