"""The messages that a monitor reports."""

from dataclasses import asdict, dataclass, field
from datetime import datetime
from typing import Any, Literal

from neurosym_har.support.terminal import format_cell

type MessageType = Literal["start", "end", "goal", "signal_lost", "signal_restored"]


def get_local_time() -> datetime:
    """Return the current time with the local UTC offset."""
    return datetime.now().astimezone()


@dataclass(frozen=True)
class Message:
    """One report of a monitor. Times that end in `_s` are seconds since the stream's first packet.

    Attributes:
        type: `start` or `end` of an activity, `goal`, `signal_lost` or `signal_restored`.
        stream_s: The end of the signal on which the message is based.
        activity: For `start` and `end`, the activity.
        goal: For `goal`, the goal as it was passed.
        probability: The activity's event probability so far, or the goal's probability.
        start_s: The estimated start of the activity, or the start of the window in which the goal holds.
        stop_s: For `end`, the estimated end of the activity.
        bindings: For `goal`, the value of each variable, such as {"X": "w12"}.
        time: The wall-clock time at which the message was issued.
        event_time: The wall-clock time of `stop_s` if there is one, or else of `start_s`.
    """

    type: MessageType
    stream_s: float
    activity: str | None = None
    goal: str | None = None
    probability: float | None = None
    start_s: float | None = None
    stop_s: float | None = None
    bindings: dict[str, str] | None = None
    time: datetime = field(default_factory=get_local_time)
    event_time: datetime | None = None

    def to_record(self) -> dict[str, Any]:
        """Convert the message for JSON.

        Returns:
            The attributes that are not None, with wall-clock times in ISO 8601.
        """
        record = {name: value for name, value in asdict(self).items() if value is not None}
        for name, value in record.items():
            if isinstance(value, datetime):
                record[name] = value.isoformat(timespec="milliseconds")
            elif name.endswith("_s"):
                record[name] = round(float(value), 6)
        return record

    def __str__(self) -> str:
        line = f"{self.time:%Y-%m-%d %H:%M:%S}  {self.type:5}"
        if self.probability is not None:
            line += f"  {self.probability:.3f}  {self.activity or self.goal}"
        line += "".join(f"  {name} = {value}" for name, value in (self.bindings or {}).items())
        return format_cell(f"{line}  at {self.event_time:%H:%M:%S}" if self.event_time else line)
