"""The `draft` command."""

from pathlib import Path
from typing import Annotated

import typer

from neurosym_har.cli.runner import CommandResult
from neurosym_har.support.outputs import check_output


def draft_rules(
    data: Annotated[
        Path, typer.Argument(metavar="DATA", help="Labelled data, or a table of activities by concepts.")
    ],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Rules as .pl, or a table to fill in as .csv."),
    ] = None,
    vocabulary: Annotated[
        Path | None, typer.Option(metavar="FILE.csv", help="A table in which to look up DATA's labels.")
    ] = None,
) -> CommandResult:
    """Generate an initial rule file from your labels. Without -o it is printed."""
    from neurosym_har import drafting

    if output:
        check_output(output, drafting.get_output_kind(output), [data, vocabulary])
    result = drafting.draft(data, vocabulary)
    if output:
        result.save(output)
    record = {
        "activities": result.program.activities,
        "concepts": result.concepts,
        "undescribed": result.undescribed,
        "alike": result.alike,
        "rules": result.text,
        "file": output,
    }
    summary = (
        f"Described {len(result.program.activities)} activities by {', '.join(result.concepts)}.\n"
        f"Wrote {output}. Review it, and correct what your subjects did differently.\n"
    )
    return CommandResult(record, lambda: print(summary if output else result.text, end=""))
