"""The `record` command."""

import queue
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from neurosym_har.cli.live import BaudOption, SourceArgument, stop_on_signal
from neurosym_har.cli.parameters import FormatOption, RateOption
from neurosym_har.cli.runner import CommandResult
from neurosym_har.errors import InputError, format_count
from neurosym_har.streaming.sources import (
    DEFAULT_BAUD_RATE,
    STANDARD_INPUT,
    get_source_name,
    get_unbuffered_stdin,
    open_source,
)

if TYPE_CHECKING:
    from neurosym_har.streaming.recorder import Recorder

_GROWTH_CHECK_S = 1.0


def record_takes(
    source: SourceArgument,
    output_directory: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIRECTORY", help="Where the capture and manifest go.")
    ],
    activities: Annotated[str, typer.Option(metavar="A,B", help="The activities to prompt for.")],
    subject: Annotated[str, typer.Option(help="The person's identifier, such as p1.")],
    repetitions: Annotated[int, typer.Option(min=1, max=1000, help="Takes of each activity.")] = 5,
    duration: Annotated[float, typer.Option(metavar="S", min=1, max=3600, help="Seconds per take.")] = 10,
    countdown: Annotated[float, typer.Option(metavar="S", min=0, max=600, help="Seconds before a take.")] = 5,
    background: Annotated[
        float,
        typer.Option(
            metavar="S", min=0, max=86_400, help="Seconds of stillness, and of everyday background."
        ),
    ] = 30,
    seed: Annotated[int | None, typer.Option(help="The seed of the order. Random by default.")] = None,
    baud: BaudOption = DEFAULT_BAUD_RATE,
    rate_hz: RateOption = None,
    format: FormatOption = None,
    as_json: bool = False,
) -> CommandResult:
    """Prompt a person through activities, and save the capture with a manifest for train or adapt."""
    from neurosym_har.readers.csi import CaptureReader
    from neurosym_har.streaming.recorder import Recorder
    from neurosym_har.streaming.takes import TakeManifest, plan_takes
    from neurosym_har.support.terminal import format_cell

    def show_prompt(line: str) -> None:
        stream = sys.stderr if as_json else sys.stdout
        bell = "\a" if stream.isatty() and line.lstrip().startswith(("Go", "Stop")) else ""
        print(format_cell(line) + bell, file=stream, flush=True)

    takes = plan_takes(activities.split(","), repetitions, duration, background, seed)
    capture, manifest = (
        CaptureReader(get_source_name(source), rate_hz, format),
        TakeManifest(output_directory),
    )
    recorder = Recorder(capture, manifest, takes, subject, countdown, show_prompt, format)
    with open_source(source, baud) as chunks, stop_on_signal(chunks) as chunks, recorder:
        typed_lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        if source != STANDARD_INPUT:
            threading.Thread(target=_read_keyboard, args=[typed_lines], daemon=True).start()
            show_prompt("Type r and Enter to redo a take. Ctrl-C stops, and keeps the finished takes.")
        redo_wait_s = countdown if source != STANDARD_INPUT and sys.stdin.isatty() else 0
        _run_session(recorder, chunks, typed_lines, _measure_backlog_bytes(Path(source)), redo_wait_s)
    if not recorder.rows:
        raise InputError(
            f"{capture.name}: stopped after {format_count(capture.packet_count, 'packet')}, before a take "
            "was complete, so the manifest is unchanged."
        )
    record = {
        "manifest": manifest.path,
        "capture": recorder.capture_path,
        "takes": recorder.rows,
        "planned_takes": len(takes),
        **recorder.link,
    }
    return CommandResult(
        record, lambda: print(f"Added {len(recorder.rows)} of {len(takes)} takes to {manifest.path}")
    )


def _run_session(
    recorder: Recorder,
    chunks: Iterator[bytes],
    typed_lines: queue.SimpleQueue[bytes],
    backlog_bytes: int,
    redo_wait_s: float,
) -> None:
    """Feed `recorder` until `redo_wait_s` after its last take, during which that take can still be redone."""
    last_active_s = time.monotonic()
    for chunk in chunks:
        recorder.feed(chunk, is_backlog=backlog_bytes > 0)
        backlog_bytes -= len(chunk)
        while not typed_lines.empty():
            if typed_lines.get().strip().lower() in (b"r", b"redo"):
                recorder.redo_take()
        if not recorder.is_complete:
            last_active_s = time.monotonic()
        elif time.monotonic() - last_active_s >= redo_wait_s:
            return


def _read_keyboard(typed_lines: queue.SimpleQueue[bytes]) -> None:
    for line in get_unbuffered_stdin():
        typed_lines.put(line)


def _measure_backlog_bytes(path: Path) -> int:
    """Return the size of a file that is growing. A file that is not is a replay, and has no backlog."""
    if not path.is_file():
        return 0
    size = path.stat().st_size
    time.sleep(_GROWTH_CHECK_S)
    return path.stat().st_size if path.stat().st_size > size else 0
