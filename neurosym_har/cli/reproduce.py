"""The `reproduce` command."""

from pathlib import Path
from typing import Annotated, Any

import typer

from neurosym_har.cli.parameters import DataArgument, add_training_options
from neurosym_har.cli.runner import CommandResult

_TABLE_TITLES = {
    "table_1": "Table I: each fusion",
    "table_2": "Table II: beside plain MLPs",
    "table_3": "Table III: concepts trained through the rules",
    "table_3_direct": "Table III: concepts trained directly",
}


@add_training_options("fusion", "antenna", "preset", "engine")
def reproduce_tables(
    data: DataArgument,
    rules: Annotated[str | None, typer.Option(help="By default, the bundled program for the labels.")] = None,
    early: Annotated[
        Path | None,
        typer.Option(metavar="DATA", help="Early-fusion latents. By default an early.csv beside DATA."),
    ] = None,
    split: Annotated[
        str, typer.Option(help="The leak-free split: auto, time, recording or a column.")
    ] = "auto",
    *,
    options: dict[str, Any],
) -> CommandResult:
    """Print the paper's Tables I to III, under its own leaking split and under a leak-free one."""
    from neurosym_har.comparison import reproduction
    from neurosym_har.readers import read_recordings
    from neurosym_har.support.exports import format_score_caveats
    from neurosym_har.support.terminal import create_console, print_table

    recordings = read_recordings(data, rate_hz=options.pop("rate_hz"), format=options.pop("format"))
    default_early_path = data.with_name("early.csv") if data.name == "manifest.csv" else data / "early.csv"
    if early is None and default_early_path.is_file() and "latents" in recordings[0].sources:
        early = default_early_path
    results = reproduction.reproduce(
        recordings,
        rules,
        early=read_recordings(early) if early else (),
        split=split,
        length_s=options.pop("window_s"),
        **options,
    )
    program = next(iter(results[0].audits.values())).program.name
    splits = [
        {"split": tables.split, "leaking": tables.leaking, "simulated": tables.simulated}
        | {name: getattr(tables, name)() for name in _TABLE_TITLES}
        for tables in results
    ]

    def print_tables() -> None:
        for tables, split_title in zip(results, ["The paper's", "A leak-free"], strict=False):
            create_console().print(
                f"{split_title} split ({tables.split}), with {program}\n", style="bold underline"
            )
            for name, title in _TABLE_TITLES.items():
                print_table(
                    getattr(tables, name)(), title + format_score_caveats(tables.leaking, tables.simulated)
                )
                print()

    return CommandResult({"program": program, "splits": splits}, print_tables)
