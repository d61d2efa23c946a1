"""The result type of the rule checks."""

from dataclasses import dataclass
from typing import Literal

from neurosym_har.logic.source import RuleFile

Severity = Literal["error", "warning"]
_MAX_QUOTE_LENGTH = 200


@dataclass(frozen=True)
class RuleFinding:
    """One error or warning about a rule file.

    Attributes:
        severity: `error` for a definite mistake, `warning` for one that may be intentional.
        file: The name of the rule file, or of the consulted file that has the problem.
        line: The line number, from 1.
        source: The text of that line; empty if the finding concerns the whole file.
        message: A description of the problem.
        fix: The suggested correction; may be empty.
    """

    severity: Severity
    file: str
    line: int
    source: str
    message: str
    fix: str

    def __str__(self) -> str:
        parts = [f"{self.file}:{self.line}: {self.severity}: {self.message}"]
        parts += [f"  {self.line:4} | {self.source}"] if self.source else []
        return "\n".join([*parts, f"  fix: {self.fix}"] if self.fix else parts)


def quote_line(text: str, line: int) -> str:
    """Return line number `line` of `text`, truncated and without terminal control characters."""
    line_text = "".join(text.split("\n", line)[line - 1 : line]).expandtabs(4).rstrip()
    quote = line_text[:_MAX_QUOTE_LENGTH]
    return "".join(character if character.isprintable() else " " for character in quote)


def make_finding(
    source: RuleFile, severity: Severity, location: tuple[str, int | None], message: str, fix: str
) -> RuleFinding:
    """Create a finding at `location` = (file, line) in `source` or an include. `line` defaults to 1."""
    file, line = location
    text = quote_line(source.includes.get(file, source.text), line) if line else ""
    return RuleFinding(severity, file, line or 1, text, message, fix)
