"""What the commands share for live input, and the streaming mode of `predict`."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from neurosym_har.errors import InputError
from neurosym_har.support.outputs import append_csv

if TYPE_CHECKING:
    from neurosym_har.streaming.live import Live

SourceArgument = Annotated[
    str,
    typer.Argument(metavar="SOURCE", help="A serial port, - for standard input, a file, or udp://HOST:PORT."),
]
BaudOption = Annotated[int, typer.Option(min=1, help="The speed of a serial port.")]
TimeoutOption = Annotated[
    float, typer.Option(metavar="S", help="Seconds without packets after which the signal is lost.")
]


@contextmanager
def stop_on_signal(chunks: Iterator[bytes]) -> Iterator[Iterator[bytes]]:
    """Make SIGINT and SIGTERM end `chunks`, so that buffered data is still processed. A second one aborts."""
    previous_handlers: dict[int, Any] = {}
    received_signals: list[int] = []

    def restore_handlers() -> None:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)

    def handle_signal(number: int, _: object) -> None:
        received_signals.append(number)
        restore_handlers()

    def iterate_chunks() -> Iterator[bytes]:
        for chunk in chunks:
            # A signal during the processing of a chunk leaves newer data in the source's buffer.
            is_last = bool(received_signals)
            yield chunk
            if is_last:
                return

    for number in signal.SIGINT, signal.SIGTERM:
        previous_handlers[number] = signal.signal(number, handle_signal)
    try:
        yield iterate_chunks()
    finally:
        restore_handlers()


def check_window_count(live: Live) -> None:
    """Raise `InputError` if the stream ended without a complete window."""
    if not live.window_count:
        raise InputError(
            f"{live.capture.name}: ended before one gap-free window of {live.model.length_s:g} s was "
            "complete. Record a longer capture."
        )


def predict_stream(
    live: Live, chunks: Iterator[bytes], output: Path | None, print_mode: Literal["events", "windows"] | None
) -> None:
    """Print events or windows, and append the windows to `output`, until end of input, SIGINT or SIGTERM."""
    from neurosym_har.streaming.signal_state import SignalChange

    if print_mode == "events":
        print(f"Each event is printed within {live.delay_s:.1f} s of its end.", file=sys.stderr)
    with stop_on_signal(chunks) as stoppable_chunks:
        for predictions in live.feed_all(stoppable_chunks):
            if output and len(predictions):
                append_csv(predictions, output)
            if print_mode == "events":
                for event in live.ended:
                    _print_row(asdict(event))
            elif print_mode == "windows":
                for window in predictions.to_dict("records"):
                    _print_row(window)
            sys.stdout.flush()
            for change in live.updates:
                if isinstance(change, SignalChange):
                    state = "restored" if change.is_present else "lost"
                    print(f"{live.capture.name}: signal {state} at {change.stream_s:.2f} s.", file=sys.stderr)
    check_window_count(live)


def _print_row(row: dict[Any, Any]) -> None:
    """Print an event or a window with the probability of its prediction, including idle and unknown."""
    probability = row.get(f"p({row['activity']})", row["probability"])
    violation = f"  (breaks {row['breaks']})" if row.get("breaks") else ""
    print(f"{row['start_s']:9.2f} {row['stop_s']:9.2f} s  {probability:.3f}  {row['activity']}{violation}")
