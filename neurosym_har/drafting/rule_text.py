"""Formats activity descriptions as a commented DeepProbLog program."""

import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from neurosym_har.drafting.concept_table import RuleSpec
from neurosym_har.support.names import format_atom

LINE_WIDTH = 100
_SYNTAX_HELP = (
    "Each nn line declares a concept: a question about the window X, which a small network learns to answer "
    'from your activity labels alone. In a rule, ":-" reads "if", "," reads "and" and ";" reads "or".'
)


@dataclass(frozen=True)
class ConceptDeclaration:
    """A concept's values, and the comment above its `nn` declaration."""

    values: Sequence[str]
    comment: str = ""


def format_program(header: str, concepts: Mapping[str, ConceptDeclaration], rules: Sequence[RuleSpec]) -> str:
    """Return the source. To prevent injection, names are quoted as atoms and other text is a comment."""
    lines = [*_format_comment(header), "%", *_format_comment(_SYNTAX_HELP), ""]
    for name, concept in concepts.items():
        values = ", ".join(map(format_atom, concept.values))
        lines += _format_comment(concept.comment)
        lines.append(f"nn({format_atom(f'{name}_net')}, [X], V, [{values}]) :: {format_atom(name)}(X, V).")
    lines += ["", "% Some combinations of these values are none of the activities.", "intended(gaps)."]
    for rule in rules:
        conditions = [_format_condition(name, rule.values[name]) for name in concepts if name in rule.values]
        lines += ["", *_format_comment(rule.comment), f"activity(X, {format_atom(rule.activity)}) :-"]
        lines += _wrap_rule_body(conditions)
    return "\n".join(lines) + "\n"


def _format_condition(concept: str, values: Sequence[str]) -> str:
    disjunction = " ; ".join(f"{format_atom(concept)}(X, {format_atom(value)})" for value in values)
    return f"({disjunction})" if len(values) > 1 else disjunction


def _wrap_rule_body(conditions: Sequence[str]) -> list[str]:
    """Wrap the conjunction at `LINE_WIDTH`, breaking only between conditions."""
    lines: list[str] = []
    for condition in conditions:
        if lines and len(lines[-1]) + len(condition) + 2 <= LINE_WIDTH:
            lines[-1] += f" {condition},"
        else:
            lines.append(f"    {condition},")
    return [*lines[:-1], lines[-1].removesuffix(",") + "."]


def _format_comment(text: str) -> list[str]:
    return textwrap.wrap(re.sub(r"\s+", " ", text), LINE_WIDTH, initial_indent="% ", subsequent_indent="% ")
