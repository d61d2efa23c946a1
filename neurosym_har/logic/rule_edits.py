"""Edits of a rule file's text that keep its comments and layout."""

import difflib
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, product

from problog.logic import Term

from neurosym_har.errors import InputError
from neurosym_har.logic.program import Program, parse_program
from neurosym_har.logic.source import Statement, format_unquoted, iter_subterms

_MAX_CANDIDATE_COUNT = 64
_STATEMENT_END = re.compile(r"\.(?=\s|%|\Z)")


def replace_required_value(program: Program, activity: str, concept: str, value: str) -> str | None:
    """Return the rule text in which `activity` requires `value` of `concept`, and nothing else changes.

    The value is replaced where the activity's clause names it. If a shared predicate supplies it, the clause
    is written out as a conjunction of concepts. The result is None if neither edit has just that effect, as
    when the clause is in a consulted file.
    """
    allowed_values = program.find_allowed_values()
    expected = allowed_values | {activity: allowed_values[activity] | {concept: (value,)}}
    clauses = [
        statement
        for head, statement in program.source.find_heads("activity/2")
        if format_unquoted(head.args[1]) == activity and statement.file == program.name and statement.body
    ]
    for text in _iter_edits(program, clauses, concept, allowed_values[activity][concept], expected[activity]):
        try:
            if parse_program(text, program.name, program.includes).find_allowed_values() == expected:
                return text
        except InputError:
            continue
    return None


def format_diff(old_text: str, new_text: str, name: str) -> str:
    """Format the changed lines of the file `name` as a unified diff without context."""
    diff_lines = difflib.unified_diff(
        old_text.split("\n"), new_text.split("\n"), name, name, n=0, lineterm=""
    )
    return "\n".join(diff_lines)


def _iter_edits(
    program: Program,
    clauses: list[Statement],
    concept: str,
    old_values: Sequence[str],
    new_values: Mapping[str, tuple[str, ...]],
) -> Iterator[str]:
    """Yield candidate texts, the smallest edit first."""
    text, concepts = program.text, {item.name: item for item in program.concepts}
    goals = concepts[concept].get_value_goals()
    new_terms = [
        t for t in goals[new_values[concept][0]].args if format_unquoted(t) == new_values[concept][0]
    ]
    occurrences = [
        [
            term
            for term in iter_subterms(clause.body)
            if not term.arity and format_unquoted(term) in old_values
        ]
        for clause in clauses
    ]
    # Concepts may share a value, so each choice of one occurrence per clause is a candidate.
    for terms in islice(product(*occurrences), _MAX_CANDIDATE_COUNT if new_terms else 0):
        edited = text
        for term in reversed(terms):
            start = _get_offset(term)
            edited = edited[:start] + str(new_terms[0]) + edited[start + len(str(term)) :]
        yield edited
    if len(clauses) == 1 and _is_conjunction(program, clauses[0]):
        yield _write_out_clause(program, clauses[0], new_values)


def _is_conjunction(program: Program, clause: Statement) -> bool:
    """Return whether the clause's activity holds for every combination of its allowed values."""
    activity, diagram = format_unquoted(clause.heads[0].args[1]), program.diagram
    conditions = [
        diagram.disjoin(*(diagram.get_value_node(name, value) for value in values))
        for name, values in program.find_allowed_values()[activity].items()
    ]
    return (diagram.conjoin(diagram.evidence, *conditions) & ~program.activity_nodes[activity]).is_false()


def _write_out_clause(program: Program, clause: Statement, values: Mapping[str, tuple[str, ...]]) -> str:
    """Replace the clause's body by one condition on each concept that `values` restricts."""
    conditions, head = [], clause.heads[0]
    for concept in program.concepts:
        if len(values[concept.name]) < len(concept.values):
            binding = {concept.window_variable: head.args[0]}
            goals = [str(concept.get_value_goals()[v].apply_term(binding)) for v in values[concept.name]]
            condition = " ; ".join(goals).replace(",", ", ")
            conditions.append(f"({condition})" if len(goals) > 1 else condition)
    start = program.text.index(":-", _get_offset(head)) + len(":-")
    end = _STATEMENT_END.search(program.text, max(map(_get_offset, iter_subterms(clause.body))))
    return f"{program.text[:start]} {', '.join(conditions)}{program.text[end.start() :] if end else '.'}"


def _get_offset(term: Term) -> int:
    return term.location[1] if term.location else 0
