"""The `compare` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from neurosym_har.cli.parameters import DataArgument, add_training_options
from neurosym_har.cli.runner import CommandResult

if TYPE_CHECKING:
    from neurosym_har.comparison import Comparison

# This many columns of scores fit a terminal of 80 characters.
MAX_METHODS_PER_TABLE = 5


@add_training_options("seed")
def compare_methods(
    data: DataArgument,
    rules: Annotated[list[str], typer.Option(help="A .pl file or a bundled program. Repeatable.")],
    backbone: Annotated[list[str] | None, typer.Option(help="As for train. Repeatable.")] = None,
    by: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Leave out each value of this column in turn.")
    ] = None,
    split: Annotated[
        list[str] | None, typer.Option(help="One fold as for train, instead of --by. Repeatable.")
    ] = None,
    seeds: Annotated[int, typer.Option(metavar="N", help="Run each fold with the seeds 0 to N-1.")] = 3,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="DIR", help="Write the report, CSV and LaTeX.")
    ] = None,
    controls: Annotated[
        bool, typer.Option(help="Add the controls: no rules, shuffled rules, still room.")
    ] = True,
    jobs: Annotated[int | None, typer.Option(help="Parallel runs. By default one per core, up to 4.")] = None,
    cluster: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler.")
    ] = None,
    *,
    options: dict[str, Any],
) -> CommandResult:
    """Cross-validate rule files and backbones against controls. An interrupted comparison resumes."""
    import neurosym_har as nh

    comparison = nh.compare(
        data,
        rules,
        backbone or None,
        by=by,
        splits=split or (),
        seeds=seeds,
        controls=controls,
        output=output,
        jobs=jobs,
        cluster=cluster,
        **options,
    )
    return CommandResult(comparison.to_dict, lambda: _print_comparison(comparison, output))


def _print_comparison(comparison: Comparison, output: Path | None) -> None:
    from neurosym_har.support.exports import move_index_to_column
    from neurosym_har.support.terminal import print_table

    tables = {"Accuracy per clip": comparison.tables()["folds"].iloc[:, -1:]}
    by_fold = comparison.folds.T.rename_axis("fold")
    for start in range(0, by_fold.shape[1], MAX_METHODS_PER_TABLE):
        title = f"By fold, from method {start + 1}" if start else "By fold"
        tables[title] = by_fold.iloc[:, start : start + MAX_METHODS_PER_TABLE]
    tables["Paired differences, with 95% intervals over the folds"] = comparison.differences
    for title, table in tables.items():
        if len(table):
            print_table(move_index_to_column(table), title + comparison.format_caveats())
            print()
    if output:
        print(f"Wrote {output / 'report.html'}, with the tables and figures beside it.")
