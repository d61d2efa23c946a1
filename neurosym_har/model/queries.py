"""The answers to a goal about recordings: ranked by probability, and merged into time spans."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from neurosym_har.errors import InputError, emit_notice
from neurosym_har.logic.annotations import LABEL_KEY, SEEN_KEY, AnnotationKey, Annotations
from neurosym_har.logic.query_parser import WINDOW_NAME_PATTERN, parse_goal
from neurosym_har.logic.query_solver import Answers, solve_query
from neurosym_har.logic.states import NON_ACTIVITY_STATES
from neurosym_har.logic.window_data import WindowData
from neurosym_har.model.inference import Inference
from neurosym_har.support.settings import Engine
from neurosym_har.windows.cutting import TOLERANCE_S, Windows
from neurosym_har.windows.labels import match_labels_to_rules

DEFAULT_THRESHOLD = 0.5
# Probabilities below this are zero up to rounding.
_MIN_PROBABILITY = 1e-15


@dataclass(frozen=True, eq=False)
class Ranking:
    """The answers to a goal about `windows`.

    Attributes:
        order: The indices of the answers, the most probable first.
        non_activity_counts: How many of its windows are `idle` or `unknown` with probability above 0.5.
        is_seen: (window,), whether training saw each window; None if that is not known.
        is_excluded: Whether the evidence after `given` leaves every one of several answers impossible.
    """

    answers: Answers
    windows: Windows
    order: np.ndarray
    non_activity_counts: dict[str, int]
    is_seen: np.ndarray | None
    is_excluded: bool

    def __len__(self) -> int:
        return len(self.order)

    def table(self, max_rows: int | None = None) -> pd.DataFrame:
        """Return a row per answer: a column for each variable, and `probability`.

        If variables are windows, the `file`, `start_s`, `stop_s`, `label` and `seen` of the first follow.
        """
        order, answers = self.order[:max_rows], self.answers
        windows = {name: self.windows[rows[order]] for name, rows in answers.rows.items()}
        columns = {
            v: windows[v].names if v in windows else answers.terms[v][order] for v in answers.variables
        }
        table = pd.DataFrame({**columns, "probability": answers.probabilities[order]})
        if not windows:
            return table
        name = next(iter(windows))
        table = table.join(windows[name].to_frame().drop(columns="window"))
        return table if self.is_seen is None else table.assign(seen=self.is_seen[answers.rows[name][order]])

    def to_records(self) -> list[dict[str, object]]:
        """Return each answer's `bindings` and `probability`, and its window's `seen`, for JSON."""
        table, names = self.table(), self.answers.variables
        rows = zip(*(table[name].tolist() for name in (*names, "probability")), strict=True)
        records = [{"bindings": dict(zip(names, row, strict=False)), "probability": row[-1]} for row in rows]
        if "seen" in table:
            records = [
                record | {"seen": seen} for record, seen in zip(records, table["seen"].tolist(), strict=True)
            ]
        return records

    def spans(self, threshold: float = DEFAULT_THRESHOLD) -> pd.DataFrame:
        """Merge the windows whose probability is at least `threshold` into time spans, in time order.

        A row has the variables that are not windows, `file`, `start_s`, `stop_s`, the number of
        `windows`, their mean `probability`, and the `best` of them. Windows join if they overlap or touch.
        """
        answers, windows = self.answers, self.windows
        if not answers.rows and len(answers):
            raise InputError("Spans need a goal about any window. Write X for it, as in activity(X, run).")
        answer_indices = np.flatnonzero(answers.probabilities >= threshold)
        rows = next(iter(answers.rows.values()), answer_indices)[answer_indices]
        keys = [pd.factorize(values[answer_indices])[0] for values in answers.terms.values()]
        groups = np.array([*keys, windows.file_indices[rows]])
        order = np.lexsort((windows.start_s[rows], *groups))
        answer_indices, rows, groups = answer_indices[order], rows[order], groups[:, order]
        start_s, probabilities = windows.start_s[rows], answers.probabilities[answer_indices]
        is_span_start = np.ones(len(answer_indices), bool)
        is_span_start[1:] = np.diff(groups).any(axis=0) | (np.diff(start_s) > windows.length_s + TOLERANCE_S)
        span_starts, span_indices = np.flatnonzero(is_span_start), is_span_start.cumsum() - 1
        counts = np.bincount(span_indices)
        best_indices = np.lexsort((-probabilities, span_indices))[span_starts]
        locations = windows[rows[span_starts]].to_frame()
        columns = {
            **{name: values[answer_indices[span_starts]] for name, values in answers.terms.items()},
            "file": locations["file"],
            "start_s": locations["start_s"],
            "stop_s": (start_s[span_starts + counts - 1] + windows.length_s).round(6),
            "windows": counts,
            "probability": np.bincount(span_indices, probabilities) / counts,
            "best": windows[rows[best_indices]].names,
        }
        time_order = np.lexsort((start_s[span_starts], groups[-1, span_starts]))
        return pd.DataFrame(columns).iloc[time_order].reset_index(drop=True)


def build_window_data(inference: Inference, is_seen: np.ndarray | None = None) -> WindowData:
    """Convert an inference to the input of the query solver. `is_seen` is as for `rank_answers`."""
    windows, program = inference.windows, inference.program
    readers: dict[AnnotationKey, Callable[[], np.ndarray]] = {
        ("column", name): partial(windows.column, name) for name in windows.column_names
    }
    readers[LABEL_KEY] = partial(match_labels_to_rules, program.without_states, windows)
    if is_seen is not None:
        readers[SEEN_KEY] = lambda: np.where(is_seen, "true", "")
    annotations = Annotations(readers, program.label_terms)
    return WindowData(
        inference.log_probs.numpy(), windows.ids, windows.successor_indices, inference.timeline, annotations
    )


def rank_answers(
    goal: str, inference: Inference, engine: Engine = "circuit", is_seen: np.ndarray | None = None
) -> Ranking:
    """Answer a goal from the probabilities that `inference` holds. Nothing is encoded again.

    `is_seen` (window,) marks the windows that training saw. Without it, `seen/1` holds for none.
    """
    data = build_window_data(inference, is_seen)
    answers = solve_query(inference.program, goal, data, engine)
    named_rows = (
        [] if answers.rows else list(data.get_named_rows((), WINDOW_NAME_PATTERN.findall(goal)).values())
    )
    rows = named_rows or slice(None)
    counts = (inference.outcomes[rows, -len(NON_ACTIVITY_STATES) :] > 0.5).sum(axis=0)
    non_activity_counts = {
        name: int(count) for name, count in zip(NON_ACTIVITY_STATES, counts, strict=True) if count
    }
    order = np.argsort(-answers.probabilities, kind="stable")
    return Ranking(
        answers, inference.windows, order, non_activity_counts, is_seen, _report_exclusion(goal, answers)
    )


def _report_exclusion(goal_text: str, answers: Answers) -> bool:
    """Emit a notice if the goal's evidence gives all of several answers the probability 0; return whether."""
    if len(answers) < 2 or answers.probabilities.max() > _MIN_PROBABILITY:
        return False
    goal, condition = parse_goal(goal_text)
    if condition is None:
        return False
    if goal.signature == "activity/2" and goal.args[1].is_var():
        emit_notice(f"The evidence {condition} leaves no activity: no rule holds together with it.")
    else:
        emit_notice(f"The evidence {condition} leaves no answer: it contradicts {goal}.")
    return True
