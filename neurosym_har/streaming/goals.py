"""Evaluation of a goal on a stream: it is grounded once, and each window is answered when it is decidable."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from problog.logic import Term

from neurosym_har.errors import InputError
from neurosym_har.logic import Program
from neurosym_har.logic.diagram import Diagram
from neurosym_har.logic.event_counts import EventCount
from neurosym_har.logic.events.grid import TimeGrid
from neurosym_har.logic.grounding import Grounding
from neurosym_har.logic.query_parser import WINDOW_NAME_PATTERN, parse_query
from neurosym_har.logic.source import format_unquoted
from neurosym_har.logic.window_data import MAX_LOOKAHEAD_WINDOWS, WindowRows
from neurosym_har.model.inference import Inference
from neurosym_har.model.queries import DEFAULT_THRESHOLD, build_window_data
from neurosym_har.streaming.messages import Message
from neurosym_har.windows.cutting import TOLERANCE_S

# The posterior of an event depends on the signal around it, with an influence that decays over these many
# window lengths before and after the goal's own windows.
EVENT_HISTORY_WINDOWS, EVENT_LOOKAHEAD_WINDOWS = 8, 2
_BOUND_FIX = "Bound it by a number of windows, as in at_least(1, fall, X, 6) or episodes(2, fall, X, 6)."


class CompiledGoal:
    """A goal about one window and a bounded number of its successors.

    Args:
        program: The rules, with window states.
        text: The goal, as for `Model.query`.
        grid: The window length and the stride.

    Attributes:
        lookahead_windows: The number of successive windows after X that an answer waits for.
        history_windows: The number of window lengths before X on which an answer depends.

    Raises:
        InputError: If the goal is invalid, or does not refer to a bounded time from one window variable.
    """

    def __init__(self, program: Program, text: str, grid: TimeGrid) -> None:
        self.text, self._grid = text, grid
        self._query = query = parse_query(program, text)
        if len(query.window_variables) != 1 or query.window_names:
            raise self._make_error(
                "it must have exactly one window variable, as in alarm(X), and name no window. Reach later "
                f"windows with next_window(X, Y). {_BOUND_FIX}"
            )
        self._window = Term(str(query.window_variables[0]))
        # The symbolic windows X, X+1, ..., each with its number of successor steps from X.
        self._offsets = {self._window: 0}
        self._compile_answers()
        choices = self._diagram.choices
        counts = [choice.event_count for choice in choices if choice.event_count]
        if any(choice.concept and choice.inputs[0] not in self._offsets for choice in choices):
            raise self._make_error("its rules name a window. Pass X to them instead.")
        self.lookahead_windows = max(
            [
                len(self._offsets) - 1,
                *(self._get_last_offset(count) + EVENT_LOOKAHEAD_WINDOWS for count in counts),
            ]
        )
        self.history_windows = EVENT_HISTORY_WINDOWS if counts else 0

    def evaluate_windows(
        self, inference: Inference, rows: np.ndarray, threshold: float
    ) -> Iterator[tuple[int, dict[str, str], float]]:
        """Yield (row, bindings, probability) for the answers at `rows` that reach `threshold`, by row."""
        data, rows_by_window = build_window_data(inference), {}
        for window in self._offsets:
            rows_by_window[window] = rows
            rows = np.where(rows < 0, -1, data.successor[rows])
        window_rows = WindowRows(data, {}, rows_by_window)
        probabilities = window_rows.compute_probabilities(
            self._query.program, self._diagram, self._nodes, self._conditions
        )
        for index, answer_index in np.argwhere(threshold <= probabilities.T).tolist():
            values = self._bindings[answer_index]
            bound_rows = {
                name: rows_by_window[term][index] for name, term in values.items() if term in window_rows
            }
            if min(bound_rows.values()) >= 0:
                bindings = {name: format_unquoted(term) for name, term in values.items()}
                bindings |= {name: f"w{data.ids[row]}" for name, row in bound_rows.items()}
                row = int(rows_by_window[self._window][index])
                yield row, bindings, float(probabilities[answer_index, index])

    def get_answer_key(self, bindings: dict[str, str]) -> tuple[str, ...]:
        """Return the values of the variables that are not windows."""
        return tuple(value for value in bindings.values() if not WINDOW_NAME_PATTERN.fullmatch(value))

    def _compile_answers(self) -> None:
        query = self._query
        window_binding = {query.window_variables[0]: self._window}
        variables = [variable for variable in query.variables if variable not in window_binding]
        grounding = Grounding(
            query.program.clause_store, self._get_successor, self._get_count_range, self._reject_annotations
        )
        keys = grounding.ground_bindings(query.goal.apply_term(window_binding), variables)
        if not keys:
            raise self._make_error("the rules can never derive it. Check its arguments.")
        bindings = [window_binding | dict(zip(variables, values, strict=True)) for values in keys]
        condition = query.condition or Term("true")
        condition_keys = [grounding.ground_condition(condition.apply_term(binding)) for binding in bindings]
        self._diagram = Diagram(grounding)
        self._nodes = [*map(self._diagram.compile_node, keys.values())]
        self._conditions = [*map(self._diagram.compile_node, condition_keys)]
        self._bindings = [{str(name): term for name, term in binding.items()} for binding in bindings]

    def _get_successor(self, window: Term) -> tuple[Term, bool] | None:
        if window not in self._offsets:
            raise self._make_error("its rules name a window. Pass X to them instead.")
        offset = self._offsets[window] + 1
        if offset > MAX_LOOKAHEAD_WINDOWS:
            raise self._make_error(f"it is unbounded, or looks over {offset - 1} windows ahead. {_BOUND_FIX}")
        self._offsets[successor := Term(f"{self._window}+{offset}")] = offset
        return successor, False

    def _get_last_offset(self, count: EventCount) -> int:
        """Return how many successors of X the range of `count` extends over."""
        if count.window not in self._offsets or not isinstance(count.extent, int):
            raise self._make_error(f"it is unbounded, because it counts over a whole recording. {_BOUND_FIX}")
        if count.extent > MAX_LOOKAHEAD_WINDOWS:
            raise self._make_error(f"it looks over {MAX_LOOKAHEAD_WINDOWS} windows ahead. Shorten it.")
        return self._offsets[count.window] + count.extent - 1

    def _get_count_range(self, count: EventCount) -> range:
        """An event lasts at least one time step, which bounds the count."""
        return range(int(self._grid.count_steps(self._get_last_offset(count) * self._grid.hop_s)) + 2)

    def _reject_annotations(self, _: Term) -> None:
        raise self._make_error("a stream has no label/2, column/3 or seen/1. Remove them from the goal.")

    def _make_error(self, reason: str) -> InputError:
        return InputError(f"The goal {self.text} cannot be monitored: {reason}")


class GoalDetector:
    """Reports each occurrence of a goal once.

    An occurrence is a span as in `query`: the windows that reach the threshold and overlap or touch.

    Args:
        goal: The goal. It can be replaced by one that is compiled from new rules.
        threshold: The minimum probability. By default that of `query`'s spans.
    """

    def __init__(self, goal: CompiledGoal, threshold: float | None) -> None:
        self.goal, self._threshold = goal, DEFAULT_THRESHOLD if threshold is None else threshold
        self._next_window_id = 0
        # By the values of the variables that are not windows: the starts of recent windows in which it held.
        self._positive_starts_s: dict[tuple[str, ...], list[float]] = defaultdict(list)

    def get_history_start_s(self, history: Inference) -> float:
        """Return the start of the earliest window of `history` that a later answer can depend on."""
        windows = history.windows
        first_pending_row = min(np.searchsorted(windows.ids, self._next_window_id), len(windows) - 1)
        return windows.start_s[first_pending_row] - self.goal.history_windows * windows.length_s

    def detect_occurrences(self, history: Inference, is_final: bool = False) -> Iterator[Message]:
        """Evaluate the pending windows of `history` whose successors have arrived.

        With `is_final`, all pending windows are evaluated as if the recording ended here. They stay pending,
        since the stream may resume.
        """
        windows, window_count = history.windows, len(history.windows)
        next_rows = np.append(np.searchsorted(windows.start_s, windows.stop_s - TOLERANCE_S), window_count)
        last_rows = np.arange(window_count)
        for _ in range(self.goal.lookahead_windows):
            last_rows = next_rows[last_rows]
        is_decidable = last_rows < window_count
        rows = np.flatnonzero((windows.ids >= self._next_window_id) & (is_decidable | is_final))
        if not len(rows):
            return
        self._next_window_id += int(is_decidable[rows].sum())
        reach_s = windows.length_s + TOLERANCE_S
        for starts_s in self._positive_starts_s.values():
            starts_s[:] = [start_s for start_s in starts_s if start_s >= windows.start_s[rows[0]] - reach_s]
        for row, bindings, probability in self.goal.evaluate_windows(history, rows, self._threshold):
            start_s = float(windows.start_s[row])
            starts_s = self._positive_starts_s[self.goal.get_answer_key(bindings)]
            if all(abs(start_s - other_s) > reach_s for other_s in reversed(starts_s)):
                stream_s = float(windows.stop_s[min(last_rows[row], window_count - 1)])
                yield Message("goal", stream_s, None, self.goal.text, probability, start_s, None, bindings)
            starts_s.append(start_s)
