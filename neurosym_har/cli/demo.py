"""The `demo` command."""

import shlex
import shutil
import sys
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from neurosym_har.cli.parameters import SeedOption
from neurosym_har.cli.runner import CommandResult
from neurosym_har.support.terminal import create_console, print_table

if TYPE_CHECKING:
    import pandas as pd

    from neurosym_har.demo import DemoResult


def demonstrate_pipeline(
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="The output directory. No file is replaced.")
    ] = Path("demo"),
    seed: SeedOption = 0,
) -> CommandResult:
    """Run rule extraction, training, a query and an audit on simulated data. Needs no download."""
    from neurosym_har.demo import GOAL, NEW_GOAL, run_demo

    result = run_demo(output, seed, partial(print, file=sys.stderr, flush=True))
    record = {
        **asdict(result.scores),
        "video_accuracy": result.video_accuracy,
        "goal": GOAL,
        "spans": result.spans,
        "new_goal": NEW_GOAL,
        "new_answers": result.predictions_before_rule,
        "new_spans": result.new_spans,
        "folder": result.output_directory,
        "next": _suggest_commands(result.output_directory),
    }
    return CommandResult(record, lambda: _print_demo(result))


def _suggest_commands(output_directory: Path) -> dict[str, str]:
    names = "model.nhar", "rules.pl", "train.csv", "test.csv", "audit.html"
    model, rules, train, test, report = (shlex.quote(str(output_directory / name)) for name in names)
    # After `make demo` the program is in a virtual environment that may not be on the PATH.
    program, invoked_path = "neurosym-har", sys.argv[0]
    if Path(invoked_path).name == program and not shutil.which(program):
        program = shlex.quote(invoked_path)
    return {
        "Ask in a shell while you edit the rules": f"{program} query {model} {test} --rules {rules}",
        "Check the edited rules": f"{program} check {rules}",
        "Train with them": f"{program} train {train} --test {test} --rules {rules} --window 3 -o {model}",
        "Audit each limb's network": f"{program} audit {model} {test} -o {report}",
    }


def _print_demo(result: DemoResult) -> None:
    from neurosym_har.demo import GOAL, NEW_GOAL, NEW_RULE

    console = create_console()
    _print_spans(GOAL, result.spans)
    console.print(
        f"\nOn the unseen person, from video: accuracy {result.video_accuracy:.3f} (simulated data)"
    )
    console.print(f"On the unseen person, from Wi-Fi: {result.scores}", style="bold")
    previous_predictions = " or ".join(dict.fromkeys(result.predictions_before_rule))
    console.print(f"\nTheir jumping jacks are {previous_predictions}, until this rule is added:")
    console.print(NEW_RULE.rstrip())
    _print_spans(NEW_GOAL, result.new_spans)
    console.print(
        f"\nOpen {result.output_directory / 'audit.html'} and {result.output_directory / 'rules.pl'}. Then:"
    )
    for purpose, command in _suggest_commands(result.output_directory).items():
        console.print(f"\n  # {purpose}", style="dim")
        console.print(f"  {command}", soft_wrap=True)


def _print_spans(goal: str, spans: pd.DataFrame) -> None:
    print()
    print_table(spans.assign(file=[Path(file).name for file in spans.file]), f"?- {goal}.", 8)
