"""A priority queue of jobs that run one at a time on the main thread, where a signal can interrupt them."""

import _thread
import signal
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from enum import IntEnum
from types import FrameType

from neurosym_har.errors import InputError, Notice, aggregate_notices
from neurosym_har.support.progress import report_progress

# A job that has run for this long shows its progress, and may be preempted if it is a background job.
SLOW_JOB_S = 0.3
if sys.platform == "win32":
    _INTERRUPT_SIGNAL = signal.SIGBREAK
else:
    _INTERRUPT_SIGNAL = signal.SIGUSR1


class Priority(IntEnum):
    """The order in which pending jobs run. A slow background job yields to any other, and restarts."""

    COMMAND = 0
    RENDER = 1
    BACKGROUND = 2


@dataclass(eq=False)
class Job:
    """One unit of work.

    Attributes:
        description: The text beside its progress bar.
        run: Does the work.
        priority: Its position in the queue.
        key: A job replaces the pending job with an equal key. By default the key is unique.
        on_cancel: Called after the user cancelled the job. With None, it cannot be interrupted.
        due_s: The `time.monotonic` value before which it does not start.
        started_s: The `time.monotonic` value at which it started.
        progress: The description and completed fraction of its innermost progress bar.
        is_cancelled: Whether the user asked to cancel it.
    """

    description: str
    run: Callable[[], object]
    priority: Priority = Priority.COMMAND
    key: object = field(default_factory=object)
    on_cancel: Callable[[], object] | None = None
    due_s: float = 0.0
    started_s: float = 0.0
    progress: tuple[str, float] | None = None
    is_cancelled: bool = False

    @property
    def is_slow(self) -> bool:
        return time.monotonic() - self.started_s > SLOW_JOB_S


class _JobInterrupt(BaseException):
    """Not an `Exception`, so that it passes the error handlers of the interrupted code."""


class Worker:
    """Serialises access to the `Workbench`, which is not thread-safe. Any thread may submit a job.

    Args:
        notify: Receives the text and the kind, `error` or `note`, of each error and notice of a job.

    Attributes:
        running_job: The job in progress, or None.
    """

    def __init__(self, notify: Callable[[str, str], None]) -> None:
        self.running_job: Job | None = None
        self._notify, self._condition = notify, threading.Condition()
        self._pending_jobs: dict[object, Job] = {}
        self._emitted_notices: set[str] = set()
        self._is_stopping = False

    def submit_job(self, job: Job) -> None:
        """Add `job` to the queue."""
        with self._condition:
            self._pending_jobs[job.key] = job
            self._condition.notify()

    def cancel_job(self) -> None:
        """Mark the running job for cancellation, which the next `interrupt_if_needed` delivers."""
        if job := self.running_job:
            job.is_cancelled = True

    def interrupt_if_needed(self) -> None:
        """Interrupt a cancelled or preempted job. Call it periodically from another thread."""
        if self._should_interrupt():
            _thread.interrupt_main(_INTERRUPT_SIGNAL)

    def run_until_stopped(self, on_start: Callable[[], object] = lambda: None) -> None:
        """Call `on_start`, then run jobs until SIGINT or SIGTERM. Call it on the main thread."""
        previous_handlers = {
            signal.SIGINT: signal.signal(signal.SIGINT, self._handle_stop_signal),
            signal.SIGTERM: signal.signal(signal.SIGTERM, self._handle_stop_signal),
            _INTERRUPT_SIGNAL: signal.signal(_INTERRUPT_SIGNAL, self._handle_interrupt_signal),
        }
        with suppress(KeyboardInterrupt):
            on_start()
            while not self._is_stopping:
                if job := self._take_job():
                    self._run_job(job)
        self.running_job = None
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)

    def _take_job(self) -> Job | None:
        """Remove and return the next job, or wait for a change of the queue and return None."""
        with self._condition:
            # A job that is not yet due holds back those after it, which would show outdated results.
            job = min(self._pending_jobs.values(), key=lambda job: job.priority, default=None)
            timeout_s = job.due_s - time.monotonic() if job else SLOW_JOB_S
            if job and timeout_s <= 0:
                return self._pending_jobs.pop(job.key)
            self._condition.wait(timeout_s)
            return None

    def _run_job(self, job: Job) -> None:
        def record_progress(description: str, done: int, total: int | None) -> None:
            job.progress = (description, done / total) if total else None

        with collect_notices(self._emitted_notices) as notices, report_progress(record_progress):
            try:
                try:
                    job.started_s, self.running_job = time.monotonic(), job
                    job.run()
                finally:
                    self.running_job = None
            except _JobInterrupt:
                self.running_job = None
                self._finish_interrupted_job(job)
            except (InputError, OSError) as error:
                self._notify(str(error), "error")
            except Exception as error:  # A bug must not end the server, which holds unsaved edits.
                traceback.print_exc()
                self._notify(f"{job.description} failed with {error!r}. The terminal has details.", "error")
        for notice in notices:
            self._notify(notice, "note")

    def _finish_interrupted_job(self, job: Job) -> None:
        if job.is_cancelled and job.on_cancel:
            job.on_cancel()
        else:
            with self._condition:
                self._pending_jobs.setdefault(job.key, job)

    def _should_interrupt(self) -> bool:
        if not (job := self.running_job) or not job.on_cancel:
            return False
        is_preempted = any(
            pending.priority < job.priority or pending.key == job.key
            for pending in list(self._pending_jobs.values())
        )
        return job.is_cancelled or (job.priority == Priority.BACKGROUND and job.is_slow and is_preempted)

    def _handle_stop_signal(self, *_: object) -> None:
        # Python discards an exception that is raised inside a finalizer, so the loop also checks the flag.
        self._is_stopping = True
        raise KeyboardInterrupt

    def _handle_interrupt_signal(self, _: int, frame: FrameType | None) -> None:
        # A partly initialised extension module cannot be imported again, so wait for the next signal.
        is_importing = any(
            caller.f_code.co_name == "_find_and_load" for caller, _ in traceback.walk_stack(frame)
        )
        if self._should_interrupt() and not is_importing:
            raise _JobInterrupt


@contextmanager
def collect_notices(emitted: set[str]) -> Iterator[list[str]]:
    """Yield a list that has the block's notices once it ends, except those in `emitted`, which is updated."""
    notices: list[str] = []
    with (
        warnings.catch_warnings(record=True, action="always", category=Notice) as records,
        aggregate_notices(emitted),
    ):
        yield notices
    notices += [str(record.message) for record in records if record.category is Notice]
