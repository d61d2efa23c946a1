"""Static checks for rule-file mistakes that ProbLog accepts silently. This package does not import torch."""

import re
from pathlib import Path
from weakref import WeakKeyDictionary

from neurosym_har.errors import InputError, emit_notice
from neurosym_har.logic.checks.findings import RuleFinding, make_finding, quote_line
from neurosym_har.logic.checks.negation import check_negations
from neurosym_har.logic.checks.semantics import check_semantics
from neurosym_har.logic.checks.spelling import check_spelling
from neurosym_har.logic.program import Program
from neurosym_har.logic.source import MAX_RULE_FILE_BYTES, RuleError, RuleFile, read_source
from neurosym_har.support.files import StrPath, read_text

__all__ = ["RuleFinding", "check_rules", "load_checked_program"]

_MAX_REPORTED_FINDINGS = 20
_findings_cache: WeakKeyDictionary[Program, list[RuleFinding]] = WeakKeyDictionary()


def check_rules(rules: StrPath | Program) -> list[RuleFinding]:
    """Find the errors and warnings in a rule program.

    Args:
        rules: The path of a rule file, the name of a bundled program, or a `Program`.

    Returns:
        The findings, sorted by file (the main file first) and line.

    Raises:
        InputError: If the file does not exist or exceeds the size limit. Every other problem is a finding.
    """
    return _run_checks(rules)[1]


def load_checked_program(rules: StrPath | Program) -> Program:
    """Load a rule program that has no errors, and emit its warnings as notices.

    Args:
        rules: The path of a rule file, the name of a bundled program, or a `Program`.

    Returns:
        The parsed program.

    Raises:
        InputError: If the file cannot be read or has errors. The message lists the errors.
    """
    program, findings = _run_checks(rules)
    errors = [str(finding) for finding in findings if finding.severity == "error"]
    if errors or program is None:
        if len(errors) > _MAX_REPORTED_FINDINGS:
            errors[_MAX_REPORTED_FINDINGS:] = [f"... and {len(errors) - _MAX_REPORTED_FINDINGS} more"]
        raise InputError("\n".join(["the rules have errors.", *errors]))
    for finding in findings[:_MAX_REPORTED_FINDINGS]:
        emit_notice(str(finding))
    return program


def _run_checks(rules: StrPath | Program) -> tuple[Program | None, list[RuleFinding]]:
    if not isinstance(rules, Program):
        try:
            source = read_source(rules)
        except RuleError as error:
            return None, [_convert_parse_error(Path(rules), error)]
        try:
            rules = Program(source)
        except RuleError as error:
            return None, [_convert_program_error(source, error)]
    program, rules = rules, rules.without_states
    if rules not in _findings_cache:
        findings = []
        if not rules.source.statements:
            findings.append(RuleFinding("warning", rules.name, 1, "", "contains no rule.", "Add one."))
        try:
            findings += check_spelling(rules)
            # A misspelt value also causes semantic findings, so report only the spelling error.
            if not any(finding.severity == "error" for finding in findings):
                findings += check_negations(rules)
                findings += check_semantics(rules)
        except RuleError as error:
            findings.append(_convert_program_error(rules.source, error))
        _findings_cache[rules] = sorted(
            set(findings), key=lambda item: (item.file != rules.name, item.file, item.line, item.message)
        )
    return program, list(_findings_cache[rules])


def _convert_program_error(source: RuleFile, error: RuleError) -> RuleFinding:
    return make_finding(source, "error", (error.file, error.line), *_split_cause_and_fix(error))


def _convert_parse_error(path: Path, error: RuleError) -> RuleFinding:
    """`error.file` may be a consulted file, given relative to the directory of `path`."""
    file = path.parent / error.file
    text = read_text(file, MAX_RULE_FILE_BYTES) if error.line and file.is_file() else ""
    line = quote_line(text, error.line or 1)
    return RuleFinding("error", error.file, error.line or 1, line, *_split_cause_and_fix(error))


def _split_cause_and_fix(error: RuleError) -> tuple[str, str]:
    cause, *fix = re.split(r"(?<=\.) (?=[A-Z])", error.reason, maxsplit=1)
    return cause, "".join(fix)
