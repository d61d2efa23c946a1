"""The `extract` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from neurosym_har.cli.parameters import (
    DataArgument,
    FpsOption,
    SkeletonOption,
    SplitOption,
    StrideOption,
    TestOption,
    WindowOption,
)
from neurosym_har.cli.runner import CommandResult
from neurosym_har.support.files import check_writable
from neurosym_har.support.terminal import create_console, print_table

if TYPE_CHECKING:
    from neurosym_har.extraction import Extraction


def extract_rules(
    data: DataArgument,
    output: Annotated[
        Path | None,
        typer.Option("-o", "--output", metavar="DIR", help="The output directory. Omit it to only score."),
    ] = None,
    test: TestOption = None,
    learn_tree: Annotated[
        bool, typer.Option("--learn-tree", help="Learn a tree for any activities, instead of the paper's.")
    ] = False,
    rules: Annotated[str | None, typer.Option(help="Fit the thresholds of these rules.")] = None,
    thresholds: Annotated[
        Path | None, typer.Option(help="Keep the thresholds of this table, and fit only its empty ones.")
    ] = None,
    split: SplitOption = "auto",
    window_s: WindowOption = None,
    stride_s: StrideOption = None,
    fps: FpsOption = None,
    skeleton: SkeletonOption = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace files in DIR that were edited.")
    ] = False,
) -> CommandResult:
    """Extract editable rules and thresholds from labelled video keypoints."""
    from neurosym_har import extraction

    if output:
        check_writable(output / "rules.pl")
    result = extraction.extract(
        data,
        learn_tree,
        test=test,
        split=split,
        program=rules,
        thresholds=thresholds,
        window_s=window_s,
        stride_s=stride_s,
        fps=fps,
        skeleton=skeleton,
    )
    files = result.save(output, overwrite, [data, test, rules, thresholds]) if output else []
    return CommandResult({**result.to_json(), "files": files}, lambda: _print_extraction(result, files))


def _print_extraction(result: Extraction, files: list[Path]) -> None:
    console, tables = create_console(), result.tables()
    print_table(tables["thresholds"], "A concept is yes above its threshold")
    console.print()
    print_table(tables["activities"])
    console.print(f"\n{result}", style="bold")
    if files:
        console.print(f"Wrote {', '.join(file.name for file in files)} in {files[0].parent}.")
