"""Completion of the names in a goal."""

import re
from collections.abc import Iterable

from neurosym_har.logic import Program
from neurosym_har.logic.annotations import get_annotation_clauses
from neurosym_har.logic.query_parser import add_time_library
from neurosym_har.logic.states import NON_ACTIVITY_STATES
from neurosym_har.support.names import format_atom
from neurosym_har.windows.cutting import Windows


def get_last_word(text: str) -> str:
    return re.split(r"\W", text)[-1]


def filter_completions(text: str, names: Iterable[str]) -> list[str]:
    """Return the distinct `names` that start with the last word of `text`."""
    prefix = get_last_word(text)
    return [name for name in dict.fromkeys(names) if name.startswith(prefix)]


def complete_goal(text: str, program: Program, windows: Windows) -> list[str]:
    """Return the predicates, or inside a call that predicate's values, that can end `text`."""
    if call := re.search(r"(\w+)\(([^()]*)\Z", text):
        names = [value for concept, value in program.columns if concept == call[1]]
        if call[1] == "column" and not names:
            column = "".join(call[2].split(",")[1:-1]).strip()
            cells = windows.column(column) if column in windows.column_names else windows.column_names
            values = (
                cell if cell.isdecimal() else format_atom(cell) for cell in dict.fromkeys(cells) if cell
            )
            return filter_completions(text, values)
        return filter_completions(text, names or [*program.activities, *NON_ACTIVITY_STATES])
    heads = (head for rule in add_time_library(program).source.statements for head in rule.heads)
    names = [str(head.functor) + "(" * bool(head.arity) for head in heads]
    data_predicates = (signature.partition("/")[0] for signature in get_annotation_clauses(program.source))
    names += [f"{name}(" for name in ("times", *NON_ACTIVITY_STATES, *data_predicates)]
    return filter_completions(text, names if get_last_word(text) == text.lstrip() else [*names, "given "])
