"""Progress bars on standard error, separate from the results on standard output."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager
from contextvars import ContextVar

# Receives a task's description, its completed step count, and its total step count if that is known.
type ProgressCallback = Callable[[str, int, int | None], None]
_callback: ContextVar[ProgressCallback | None] = ContextVar("progress_callback", default=None)


@contextmanager
def report_progress(callback: ProgressCallback) -> Iterator[None]:
    """Send the progress of tasks in this block to `callback` instead of a bar. Its exceptions propagate."""
    token = _callback.set(callback)
    try:
        yield
    finally:
        _callback.reset(token)


def track_progress[T](steps: Iterable[T], description: str, total: int | None = None) -> Iterable[T]:
    """Iterate over `steps`, with a progress bar if running in a terminal or a notebook."""
    if callback := _callback.get():
        return _iter_reported(steps, description, len(steps) if isinstance(steps, Sized) else total, callback)
    if not (sys.stderr.isatty() or "ipykernel" in sys.modules):
        return steps
    from rich import console, progress

    return progress.track(steps, description, total, console=console.Console(stderr=True), transient=True)


def _iter_reported[T](
    steps: Iterable[T], description: str, total: int | None, callback: ProgressCallback
) -> Iterator[T]:
    callback(description, 0, total)
    for done_count, step in enumerate(steps, 1):
        yield step
        callback(description, done_count, total)
