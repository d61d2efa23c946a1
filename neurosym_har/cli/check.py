"""The `check` command."""

from dataclasses import asdict
from typing import Annotated

import typer

from neurosym_har.cli.runner import CommandResult


def check_rule_file(
    rules: Annotated[str, typer.Argument(metavar="RULES", help="A .pl file, or a bundled program's name.")],
) -> CommandResult:
    """Check a rule file for errors and likely mistakes. The exit status is 1 if there is an error."""
    from neurosym_har.logic.checks import check_rules
    from neurosym_har.support.terminal import create_console

    findings = check_rules(rules)
    error_count = sum(finding.severity == "error" for finding in findings)
    counts = {"error": error_count, "warning": len(findings) - error_count}

    def print_findings() -> None:
        console = create_console()
        console.soft_wrap = not console.is_terminal
        for finding in findings:
            headline, _, details = str(finding).partition("\n")
            console.print(headline, style="red" if finding.severity == "error" else "yellow")
            console.print(details + "\n")
        summary = " and ".join(
            f"{count} {severity}{'s' * (count > 1)}" for severity, count in counts.items() if count
        )
        console.print(f"{rules}: {summary or 'no findings'}.", style="bold")

    record = {"findings": [asdict(finding) for finding in findings], "errors": error_count}
    return CommandResult(record, print_findings, exit_status=int(error_count > 0))
