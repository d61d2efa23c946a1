"""The `query` command."""

import io
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from neurosym_har.cli.parameters import (
    CorrectionsOption,
    DataArgument,
    EngineOption,
    FormatOption,
    ModelArgument,
    RateOption,
    RulesOption,
    StrideOption,
)
from neurosym_har.cli.runner import CommandResult
from neurosym_har.errors import InputError

if TYPE_CHECKING:
    from neurosym_har.shell import Workbench


def query_model(
    model_path: ModelArgument,
    data: DataArgument,
    goal: Annotated[
        str | None,
        typer.Argument(metavar="[GOAL]", help="Such as 'activity(X, wave)'. Omit it to open the shell."),
    ] = None,
    rules: RulesOption = None,
    corrections: CorrectionsOption = None,
    engine: EngineOption = "circuit",
    top: Annotated[int, typer.Option(min=1, help="Rows in each table. JSON has every answer.")] = 10,
    stride: StrideOption = None,
    rate_hz: RateOption = None,
    format: FormatOption = None,
    as_json: bool = False,
) -> CommandResult:
    """Run a logic query on recordings, or open a shell that reloads the rule file when it changes."""
    from neurosym_har.loading import load_model
    from neurosym_har.logic.checks import load_checked_program
    from neurosym_har.logic.query_parser import parse_query
    from neurosym_har.model.queries import DEFAULT_THRESHOLD
    from neurosym_har.shell import Workbench
    from neurosym_har.shell.display import show_answers

    model = load_model(model_path).with_rules(rules)
    load_checked_program(model.program)
    if goal is not None:  # Validate the goal before the slow encoding.
        parse_query(model.program, goal)
    elif as_json and sys.stdin.isatty():
        raise InputError("--json cannot open the shell. Pass a GOAL, or pipe in one goal per line.")
    windows = model.windows(data, stride, rate_hz=rate_hz, format=format)
    workbench = Workbench(model, windows, engine=engine, corrections=corrections)
    if goal is None:
        if isinstance(sys.stdin, io.TextIOWrapper):
            sys.stdin.reconfigure(errors="replace")
        return CommandResult(lambda: _answer_piped_goals(workbench), lambda: _open_shell(workbench, top))
    ranking = workbench.rank(goal)

    def build_record() -> dict[str, object]:
        return {"answers": ranking.to_records(), "spans": ranking.spans() if ranking.answers.rows else []}

    return CommandResult(build_record, lambda: show_answers(ranking, top, DEFAULT_THRESHOLD))


def _open_shell(workbench: Workbench, top: int) -> None:
    from neurosym_har.shell.commands import Shell
    from neurosym_har.shell.prompt import run_pipe, run_terminal

    shell = Shell(workbench, top)
    if sys.stdin.isatty() and sys.stdout.isatty():
        run_terminal(shell)
    else:
        run_pipe(shell, sys.stdin)


def _answer_piped_goals(workbench: Workbench) -> dict[str, object]:
    """Return the answers to each goal on standard input, and the goals that raised an InputError."""
    from neurosym_har.shell.prompt import read_statements

    answers, errors = [], []
    for goal in read_statements(sys.stdin):
        try:
            answers += [{**answer, "goal": goal} for answer in workbench.rank(goal).to_records()]
        except InputError as error:
            errors.append({"goal": goal, "message": str(error)})
    return {"answers": answers, "errors": errors}
