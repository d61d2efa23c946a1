"""The exception for invalid input, the warning for notices, and helpers that format their messages."""

import difflib
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# This many similar notices or more are summarised in one line.
_MIN_SUMMARY_COUNT = 3
# Inside `aggregate_notices`: the pending messages as an ordered set, and the messages already emitted.
_notice_buffer: ContextVar[tuple[dict[str, None], set[str]] | None] = ContextVar("notices", default=None)


class InputError(ValueError):
    """Invalid input. The message states the location, the cause and the fix."""


class Notice(UserWarning):
    """A warning about the input or the result, which does not stop the run."""


def emit_notice(message: str) -> None:
    """Issue a `Notice`, which the command line prints and lists under `notes` in its JSON.

    Unlike an ordinary warning, it is shown on every call. Start `message` with its location and a colon, so
    that `aggregate_notices` can group it.
    """
    if buffer := _notice_buffer.get():
        buffer[0][message] = None
    else:
        _issue_warning(message)


@contextmanager
def aggregate_notices(emitted: set[str] | None = None) -> Iterator[None]:
    """Buffer notices until the block or decorated function ends, then deduplicate and summarise them.

    Notices that differ only in their location and their numbers are summarised in one line.

    Args:
        emitted: The messages to suppress, updated in place. Defaults to the set of the enclosing block.
    """
    if emitted is None:
        emitted = outer_buffer[1] if (outer_buffer := _notice_buffer.get()) else set()
    pending: dict[str, None] = {}
    token = _notice_buffer.set((pending, emitted))
    try:
        yield
    finally:
        _notice_buffer.reset(token)
        new_messages = [message for message in pending if message not in emitted]
        emitted.update(new_messages)
        for line in _summarise_messages(new_messages):
            _issue_warning(line)


def _summarise_messages(messages: list[str]) -> Iterator[str]:
    by_template: dict[str, list[str]] = {}
    for message in messages:
        # The first sentence states the problem. Later sentences are details, which may differ.
        problem = message.partition(": ")[2].partition(". ")[0]
        by_template.setdefault(re.sub(r"\d+([.,]\d+)*", "#", problem) or message, []).append(message)
    for group in by_template.values():
        if len(group) < _MIN_SUMMARY_COUNT:
            yield from group
        else:
            locations = format_short_list((message.partition(": ")[0] for message in group[1:]), 2)
            yield f"{group[0]} Likewise {locations}: {len(group):,} in all."


def _issue_warning(message: str) -> None:
    # A notice concerns the user's data, so it cites no source line. Omitting the registry disables
    # Python's suppression of repeated warnings.
    warnings.warn_explicit(message, Notice, "neurosym_har", 0)


def format_suggestion(name: str, valid_names: Iterable[str]) -> str:
    """Return a sentence that suggests the closest match to `name`, or else lists `valid_names`."""
    spellings = {candidate.casefold(): candidate for candidate in valid_names}
    if matches := difflib.get_close_matches(name.casefold(), spellings, n=1):
        return f"Did you mean {spellings[matches[0]]}?"
    return f"Choose from: {format_short_list(spellings.values(), 20)}." if spellings else "There are none."


def format_count(count: int, noun: str) -> str:
    """Format a count with its pluralised noun: `1 window` or `1,200 windows`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_short_list(items: Iterable[object], max_items: int = 3) -> str:
    """Join the first `max_items` items and count the remainder: `a, b, c and 4 more`."""
    texts = [str(item) for item in items]
    remainder = f" and {len(texts) - max_items} more" if len(texts) > max_items else ""
    return ", ".join(texts[:max_items]) + remainder
