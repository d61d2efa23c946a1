"""The `predict` command."""

from pathlib import Path
from typing import Annotated

import typer

from neurosym_har.cli.live import BaudOption, TimeoutOption, predict_stream
from neurosym_har.cli.parameters import (
    DataArgument,
    FormatOption,
    ModelArgument,
    RateOption,
    RulesOption,
    StrideOption,
)
from neurosym_har.cli.runner import CommandResult
from neurosym_har.errors import InputError
from neurosym_har.streaming.sources import (
    DEFAULT_BAUD_RATE,
    DEFAULT_TIMEOUT_S,
    get_source_name,
    is_device_source,
    open_source,
)
from neurosym_har.support.outputs import check_output, write_csv

MAX_PRINTED_ROWS = 60


def predict_activities(
    model_path: ModelArgument,
    data: DataArgument,
    rules: RulesOption = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE.csv", help="Write a row per window.")
    ] = None,
    clips: Annotated[bool, typer.Option("--clips", help="Show and write a row per manifest row.")] = False,
    stride: StrideOption = None,
    rate_hz: RateOption = None,
    format: FormatOption = None,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Keep reading a capture as it grows, until Ctrl-C.")
    ] = False,
    idle: Annotated[
        float | None, typer.Option(metavar="S", min=0, help="Follow, and stop after this idle timeout.")
    ] = None,
    timeout: TimeoutOption = DEFAULT_TIMEOUT_S,
    baud: BaudOption = DEFAULT_BAUD_RATE,
    show_windows: Annotated[
        bool, typer.Option("--windows", help="Show each window instead of the events.")
    ] = False,
    as_json: bool = False,
) -> CommandResult:
    """Predict a timeline of events, and each window's activity probabilities.

    A capture is read live if DATA is a serial port, udp://HOST:PORT, or - for standard input.
    """
    from neurosym_har.evaluation.unknown_answers import report_unknown_fraction
    from neurosym_har.loading import load_model
    from neurosym_har.shell.display import show_timeline
    from neurosym_har.streaming import Live
    from neurosym_har.support.terminal import print_table

    if clips and show_windows:
        raise InputError("Pass either --clips (a row per manifest row) or --windows; got both.")
    is_live = follow or idle is not None or is_device_source(data)
    if output:
        # A live run appends to an existing file, so nothing is overwritten.
        check_output(output, "table of predictions", [model_path, data, rules], overwrite=is_live)
        if output.suffix.lower() != ".csv":
            raise InputError(f"--output must be a CSV file; got {output}. End its name in .csv.")
    model = load_model(model_path).with_rules(rules)
    if is_live:
        if clips:
            raise InputError(f"--clips requires a complete recording; got the stream {data}. Omit --clips.")
        live = Live(model, stride, rate_hz, format, get_source_name(data), as_json, timeout_s=timeout)
        with open_source(data, baud, idle) as chunks:
            predict_stream(live, chunks, output, None if as_json else "windows" if show_windows else "events")
        if not as_json:
            return CommandResult({}, lambda: None)
        inference = live.inference
    else:
        windows = model.windows(data, stride, rate_hz=rate_hz, format=format)
        inference = model.infer(windows, encode_idle=clips)
        report_unknown_fraction(inference)
        if output:
            write_csv(inference.clips() if clips else inference.table(), output, "table of predictions")

    def build_record() -> dict[str, object]:
        windows = {} if output else {"windows": inference.table()}
        return {
            "window_count": len(inference.windows),
            "segments": inference.segments(),
            "clips": inference.clips(),
            **windows,
        }

    def print_predictions() -> None:
        if clips:
            table = inference.clips().loc[:, "file":"probability"]
            # `probability` refers to `best`, a column that is redundant if it equals `activity`.
            print_table(table.drop(columns="best") if table["best"].equals(table["activity"]) else table)
        elif show_windows:
            print_table(inference.table().loc[:, "window":"probability"], max_rows=MAX_PRINTED_ROWS)
        else:
            show_timeline(inference.segments(), MAX_PRINTED_ROWS)
        if output:
            print(f"Wrote {output}")

    return CommandResult(build_record, print_predictions)
