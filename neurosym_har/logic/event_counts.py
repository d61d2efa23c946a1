"""Predicates that count events. Each event count is one more random variable of the ground program."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from problog.errors import GroundingError
from problog.logic import Constant, Term, is_ground, term2list

from neurosym_har.logic.source import (
    RuleFile,
    Statement,
    format_unquoted,
    load_time_library,
    parse_statements,
)

COUNT_FUNCTOR = "'$count'"
FILE_EXTENT, _ALL_EXTENT = "file", "all"
# '$count'(Sequence, Window, Extent, MaxCount, Count) is a builtin: see `make_count_builtin`.
_EVENT_LIBRARY = """
times(K, What) :- '$sequence'(What, S), '$count'(S, all, all, any, K).
times(K, What, X) :- '$sequence'(What, S), '$count'(S, X, file, any, K).

in_order(What, X, N) :- '$sequence'(What, S), '$count'(S, X, N, 1, 1).

episodes(0, What, _, _) :- '$sequence'(What, _).
episodes(K, What, X, N) :- integer(K), K > 0, '$sequence'(What, S), '$count'(S, X, N, K, K).
episodes(K, What, X, N) :- var(K), '$sequence'(What, S), '$count'(S, X, N, any, C), between(1, C, K).

'$sequence'(A, [A]) :- \\+ is_list(A), '$activities'([A]).
'$sequence'(S, S) :- is_list(S), S = [_ | _], '$activities'(S).
'$activities'([]).
'$activities'([A | Rest]) :- (nonvar(A); var(A), '$activity'(A)), '$activities'(Rest).
"""


@dataclass(frozen=True)
class EventCount:
    """The number of times that a sequence of events occurs in a time range.

    Attributes:
        sequence: The activities of the events, in order.
        window: The window at which the range starts, or None for all the data.
        extent: The length of the range in successive windows, or `FILE_EXTENT` for the window's whole file.
        max_count: The value at which the count saturates, or None.
    """

    sequence: tuple[str, ...]
    window: Term | None
    extent: int | str
    max_count: int | None

    @classmethod
    def from_term(cls, term: Term) -> EventCount:
        """Parse a call or a ground atom of `COUNT_FUNCTOR`."""
        sequence, window, extent, max_count = term.args[:4]
        return cls(
            tuple(map(format_unquoted, term2list(sequence, deep=False))),
            None if str(extent) == _ALL_EXTENT else window,
            int(extent) if extent.is_constant() else str(extent),
            int(max_count) if max_count.is_constant() else None,
        )

    def __str__(self) -> str:
        extent = "the file of" if self.extent == FILE_EXTENT else f"{self.extent} windows from"
        time_range = f"{extent} {self.window}" if self.window else "the data"
        return f"times {' > '.join(self.sequence)} in {time_range}"


# Returns the possible values of an event count that has no `max_count`.
CountRangeLookup = Callable[[EventCount], range]


def get_overridden_library_predicates(source: RuleFile) -> set[str]:
    """Return those of `in_order/3` and `episodes/4` that have the time library's per-window definition."""
    return {
        signature
        for signature in ("in_order/3", "episodes/4")
        if _format_definition(source, signature) == _format_definition(load_time_library(), signature)
    }


def get_count_predicates(source: RuleFile) -> set[str]:
    """Return those of `times/2` and `times/3` that count events because `source` does not define them."""
    return {"times/2", "times/3"} - source.signatures


def make_event_clauses(signatures: set[str], labels: Mapping[str, Term]) -> list[Term]:
    """Return the event library's clauses for `signatures`, and one `'$activity'` fact per label."""
    library = _parse_event_library()
    clauses = [s.term for s in library if s.heads[0].signature in signatures or "$" in s.heads[0].functor]
    return [*clauses, *(Term("'$activity'", label) for label in labels.values())]


def make_count_builtin(get_count_range: CountRangeLookup | None) -> Callable[..., list[tuple[Any, int]]]:
    """Make the builtin that enumerates the values of an event count as mutually exclusive atoms."""

    def enumerate_counts(*args: Any, target: Any, **_: Any) -> list[tuple[Any, int]]:
        *count_args, queried_value = args
        has_valid_extent = _is_integer(count_args[2]) or str(count_args[2]) in (FILE_EXTENT, _ALL_EXTENT)
        if not all(map(is_ground, count_args)) or not has_valid_extent:
            raise GroundingError(
                "an event goal needs a bound window and an integer number of windows. "
                "To count over all the data, write times(K, Activity)"
            )
        if is_ground(queried_value) and not _is_integer(queried_value):
            raise GroundingError(f"{queried_value} is not an integer. Put the count first: times(K, A)")
        count = EventCount.from_term(Term(COUNT_FUNCTOR, *count_args))
        if isinstance(count.extent, int) and count.extent < 1:
            return []
        if count.max_count is not None:
            values = range(count.max_count + 1)
        elif get_count_range:
            values = get_count_range(count)
        else:
            raise GroundingError(
                "events can be counted only in recordings, and not within one window. "
                "Count them in a goal, or in a rule that no activity depends on"
            )
        answers, group = [], (COUNT_FUNCTOR, tuple(count_args))
        bounds = Constant(values.start), Constant(values.stop)
        for value in map(Constant, values):
            if not is_ground(queried_value) or queried_value == value:
                weight = Term(COUNT_FUNCTOR, *count_args, value, *bounds)
                answers.append(((*count_args, value), target.add_atom(weight, weight, group=group)))
        return answers

    return enumerate_counts


def _is_integer(term: Term) -> bool:
    return isinstance(term, Constant) and term.is_integer()


@cache
def _parse_event_library() -> list[Statement]:
    return parse_statements(_EVENT_LIBRARY, "the event library")


def _format_definition(source: RuleFile, signature: str) -> set[str]:
    return {str(s.term) for s in source.statements if s.heads and s.heads[0].signature == signature}
