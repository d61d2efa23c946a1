"""The `audit` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from neurosym_har.cli.parameters import (
    CorrectionsOption,
    DataArgument,
    FormatOption,
    ModelArgument,
    RateOption,
    RulesOption,
    SeedOption,
    StrideOption,
)
from neurosym_har.cli.runner import CommandResult
from neurosym_har.errors import InputError
from neurosym_har.support.outputs import check_output

if TYPE_CHECKING:
    import pandas as pd

    from neurosym_har.audit import Audit

MAX_PRINTED_ROWS, MAX_MATRIX_ROWS = 8, 10
PRINTED_THRESHOLDS = (0.5, 0.8, 0.95)


def audit_model(
    model_path: ModelArgument,
    data: DataArgument,
    rules: RulesOption = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE.html", help="Write the HTML report.")
    ] = None,
    csv: Annotated[Path | None, typer.Option(metavar="DIR", help="Write every table as CSV.")] = None,
    export: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write the figures as SVG and PDF, the tables as LaTeX."),
    ] = None,
    by: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Break the accuracy down by this column.")
    ] = None,
    include_seen: Annotated[
        bool, typer.Option("--include-seen", help="Include windows that overlap training data, which leaks.")
    ] = False,
    baselines: Annotated[bool, typer.Option(help="Train the plain MLPs and the other controls.")] = True,
    corrections: CorrectionsOption = None,
    transfer: Annotated[
        bool, typer.Option(help="Retrain the concept networks with activities and people left out.")
    ] = True,
    stride: StrideOption = None,
    seed: SeedOption = 0,
    rate_hz: RateOption = None,
    format: FormatOption = None,
) -> CommandResult:
    """Score each concept on held-out data, and test the validity of the result."""
    if output:
        check_output(output, "audit report", [model_path, data, rules])
        if output.suffix.lower() not in (".html", ".htm"):
            raise InputError(f"--output must end in .html; got {output}. For tables, use --csv DIR.")

    from neurosym_har.audit import Audit, evaluate
    from neurosym_har.loading import load_model
    from neurosym_har.training.corrections import attach_corrections, load_checked_corrections

    if csv:
        Audit.check_csv_outputs(csv, Audit.table_names(), [model_path, data, rules])
    model = load_model(model_path).with_rules(rules)
    windows = model.windows(data, stride, rate_hz=rate_hz, format=format)
    if corrections:
        table = load_checked_corrections(corrections, model.program, windows)
        windows = attach_corrections(windows, model.program, table)
    audit = evaluate(
        model,
        windows,
        by=by or None,
        include_seen=include_seen,
        baselines=baselines,
        transfer=transfer,
        seed=seed,
    )
    if output:
        audit.to_html(output)
    if csv:
        audit.to_csv(csv)
    if export:
        audit.export(export)
    return CommandResult(
        audit.to_dict, lambda: _print_audit(audit, [path for path in (output, csv, export) if path])
    )


def _summarise_operating_points(audit: Audit) -> pd.DataFrame:
    """Tabulate `PRINTED_THRESHOLDS` with a row per activity."""
    from neurosym_har.support.terminal import format_cell

    points = audit.operating_points[audit.operating_points.threshold.isin(PRINTED_THRESHOLDS)]
    cells = points.recall.map(format_cell) + points.false_alarms_per_hour.map(" at {:,.1f}/h".format)
    table = points.assign(cell=cells).pivot(index="activity", columns="threshold", values="cell")
    return table.loc[points.activity.unique()]


def _print_audit(audit: Audit, output_paths: list[Path]) -> None:
    from neurosym_har.evaluation.scores import Scores
    from neurosym_har.support.exports import move_index_to_column
    from neurosym_har.support.terminal import create_console, print_table

    console, caveats = create_console(), audit.format_caveats()
    column_titles = {
        "accuracy": "accuracy",
        "windows": "windows",
        "direct_accuracy": "direct",
        "accuracy_if_perfect": "if perfect",
        "transfer_accuracy": "left out",
        "transfer_chance": "chance",
    }
    if audit.concepts.new_people_accuracy.notna().any():
        column_titles |= {"new_people_accuracy": "new people"}
    if audit.concepts.stated_windows.any():
        column_titles |= {"stated_accuracy": "stated"}
    if audit.concepts.camera_windows.any():
        column_titles |= {"camera_accuracy": "camera"}
    tables = {
        "Activities": audit.activities,
        "Confusion matrix": audit.confusion
        if len(audit.confusion) <= MAX_MATRIX_ROWS
        else audit.confusion[:0],
        "Blame": audit.blame[:MAX_PRINTED_ROWS],
        "By manifest column": audit.groups,
        "Beside other classifiers": audit.classifiers[
            ["accuracy", "low", "high", "clip_accuracy", "f1", "leaking"]
        ],
        "Recall at false alarms per hour, by event threshold": _summarise_operating_points(audit),
        "Suggested edits": audit.suggestions[:MAX_PRINTED_ROWS],
        "Concepts, where the label fixes their value": audit.concepts[list(column_titles)].rename(
            columns=column_titles
        ),
    }
    for title, table in tables.items():
        if len(table):
            print_table(move_index_to_column(table), title + caveats)
            console.print()
    console.print(f"Test {Scores.__str__(audit)}.", style="bold")
    for verdict in audit.format_verdicts():
        console.print(verdict)
    for finding in audit.findings:
        console.print(str(finding), style="red" if finding.severity == "warning" else None)
    for path in output_paths:
        console.print(f"Wrote {path}")
