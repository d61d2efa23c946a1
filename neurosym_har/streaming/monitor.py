"""Turns a live stream into messages: starts and ends of activities, goals, and changes of the signal."""

import logging
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

from neurosym_har.errors import InputError, format_suggestion
from neurosym_har.logic.events.grid import TimeGrid
from neurosym_har.logic.query_parser import parse_goal
from neurosym_har.model.inference import Inference
from neurosym_har.model.model import Model
from neurosym_har.streaming.activities import ActivityDetector
from neurosym_har.streaming.goals import CompiledGoal, GoalDetector
from neurosym_har.streaming.live import Live
from neurosym_har.streaming.messages import Message, get_local_time
from neurosym_har.streaming.signal_state import SignalChange
from neurosym_har.support.files import read_file_stamp
from neurosym_har.support.names import normalize_name

# A modified rule file is loaded once it has been unchanged for this long, so that a save is complete.
RELOAD_DELAY_S = 0.3

_logger = logging.getLogger(__name__)


class Monitor:
    """Reports what happens on a stream, once per occurrence and in constant memory.

    If the model's rules came from a file, they are reloaded when it is saved. If the saved rules have errors,
    these are logged and the last valid rules stay active.

    Args:
        live: The stream, which has not been fed yet.
        goals: Goals with one window variable and a bounded look-ahead, such as `alarm(X)`.
        thresholds: The minimum probability by activity, by goal, or by the name of a goal's predicate.

    Attributes:
        live: The stream.
        goals: The goals, without duplicates.

    Raises:
        InputError: If a goal is invalid or unbounded, or a threshold has an unknown name or is not in [0, 1].
    """

    def __init__(
        self, live: Live, goals: Sequence[str] = (), thresholds: Mapping[str, float] | None = None
    ) -> None:
        self.live, self.goals = live, list(dict.fromkeys(goals))
        compiled_goals = self._compile_goals(live.model)
        by_activity, by_goal = _resolve_thresholds(
            thresholds or {}, live.model.program.activities, self.goals
        )
        self._activity_detector = ActivityDetector(live.lag_s, by_activity)
        self._goal_detectors = [GoalDetector(goal, by_goal.get(goal.text)) for goal in compiled_goals]
        self._history: Inference | None = None
        self._stream_s, self._arrival_time = 0.0, get_local_time()
        self._rule_watcher = _RuleFileWatcher(live.model)

    def follow(self, pieces: Iterable[bytes]) -> Iterator[Message]:
        """Feed every chunk, then close the stream.

        Args:
            pieces: Consecutive chunks of a capture, such as those of `open_source`.

        Returns:
            An iterator that yields each message as soon as it is decided.

        Raises:
            InputError: As for `Live.feed`.
        """
        for _ in self.live.feed_all(pieces):
            yield from self.collect_messages()

    def collect_messages(self) -> list[Message]:
        """Process the latest call of `feed`, `push` or `close` on `live`. Call it once after each.

        Returns:
            The messages that the call decided, often none.
        """
        if self.live.stream_s > self._stream_s:
            self._stream_s, self._arrival_time = self.live.stream_s, get_local_time()
        messages = [message for update in self.live.updates for message in self._process_update(update)]
        if self.live.is_closed:
            messages += self._finalise_pending()
        elif self._rule_watcher.has_changed():
            messages += self._reload_rules()
        return [*map(self._add_event_time, messages)]

    def _process_update(self, update: Inference | SignalChange) -> list[Message]:
        if isinstance(update, SignalChange):
            if update.is_present:
                return [Message("signal_restored", update.stream_s)]
            return [*self._finalise_pending(), Message("signal_lost", update.stream_s)]
        history = self.live.concatenate_inferences([self._history, update] if self._history else [update])
        messages = [*self._activity_detector.process_windows(update)]
        start_s = history.windows.start_s[-1] - self.live.lag_s
        for detector in self._goal_detectors:
            messages += detector.detect_occurrences(history)
            start_s = min(start_s, detector.get_history_start_s(history))
        self._history = history[history.windows.start_s >= start_s]
        return sorted(messages, key=lambda message: round(message.stream_s, 6))

    def _finalise_pending(self) -> list[Message]:
        messages = [*self._activity_detector.end_run()]
        if self._history:
            for detector in self._goal_detectors:
                messages += detector.detect_occurrences(self._history, is_final=True)
        return messages

    def _add_event_time(self, message: Message) -> Message:
        event_s = message.start_s if message.stop_s is None else message.stop_s
        if event_s is None:
            return message
        return replace(message, event_time=self._arrival_time - timedelta(seconds=self._stream_s - event_s))

    def _compile_goals(self, model: Model) -> list[CompiledGoal]:
        grid = TimeGrid(model.length_s, self.live.stride_s)
        program = model.program.with_states(model.labels)
        return [CompiledGoal(program, goal, grid) for goal in self.goals]

    def _reload_rules(self) -> list[Message]:
        path = self._rule_watcher.path
        try:
            model = self.live.model.with_rules(path)
            goals = self._compile_goals(model)
            history = self._history and model.infer(self._history)
        except InputError as error:
            _logger.warning("%s: not reloaded, so the last valid rules stay active: %s", path, error)
            return []
        self.live.replace_model(model)
        self._history = history
        self._rule_watcher.watch_includes(model)
        for detector, goal in zip(self._goal_detectors, goals, strict=True):
            detector.goal = goal
        _logger.warning("%s: reloaded.", path)
        return [*self._activity_detector.replace_rules(history)] if history else []


class _RuleFileWatcher:
    """Polls a model's rule file, the files that it consults, and the other rule files in its directory."""

    def __init__(self, model: Model) -> None:
        self.path = model.program.path
        self.watch_includes(model)
        self._loaded_stamps = self._latest_stamps = self._read_stamps()
        self._poll_time_s = time.monotonic()

    def watch_includes(self, model: Model) -> None:
        self._includes = list(model.program.includes)

    def has_changed(self) -> bool:
        """Return true once per modification, when two consecutive polls have seen the same files."""
        if time.monotonic() - self._poll_time_s < RELOAD_DELAY_S:
            return False
        stamps, self._poll_time_s = self._read_stamps(), time.monotonic()
        is_stable, self._latest_stamps = stamps == self._latest_stamps, stamps
        if not is_stable or stamps == self._loaded_stamps:
            return False
        self._loaded_stamps = stamps
        return True

    def _read_stamps(self) -> dict[Path, tuple[int, ...] | None]:
        if self.path is None:
            return {}
        directory = self.path.parent
        paths = [self.path, *(directory / name for name in self._includes), *directory.glob("*.pl")]
        return {path: read_file_stamp(path) for path in paths}


def _resolve_thresholds(
    thresholds: Mapping[str, float], activities: Sequence[str], goals: Sequence[str]
) -> tuple[dict[str, float], dict[str, float]]:
    """Split `thresholds` into those by activity and those by goal. An activity's name takes precedence."""
    by_activity, by_goal = dict[str, float](), dict[str, float]()
    for name, threshold in thresholds.items():
        if not 0 <= threshold <= 1:
            raise InputError(f"The threshold of {name} must be a probability from 0 to 1; got {threshold}.")
        if matches := [
            activity for activity in activities if normalize_name(activity) == normalize_name(name)
        ]:
            by_activity |= dict.fromkeys(matches, threshold)
        elif matches := [goal for goal in goals if "".join(name.split()) in _list_goal_names(goal)]:
            by_goal |= dict.fromkeys(matches, threshold)
        else:
            suggestion = format_suggestion(name, [*activities, *goals])
            raise InputError(f"The threshold's name {name} is neither an activity nor a goal. {suggestion}")
    return by_activity, by_goal


def _list_goal_names(goal: str) -> tuple[str, str]:
    return "".join(goal.split()), str(parse_goal(goal)[0].functor)
