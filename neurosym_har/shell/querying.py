"""The queries of a workbench: answers, explanations and drawings."""

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from neurosym_har.errors import InputError
from neurosym_har.logic.circuit_drawing import CircuitDrawing
from neurosym_har.logic.explanations import Explanation, ProofStep, explain_activity, explain_query
from neurosym_har.logic.query_parser import parse_query
from neurosym_har.logic.query_solver import GroundedQuery
from neurosym_har.model.queries import DEFAULT_THRESHOLD, Ranking, build_window_data, rank_answers
from neurosym_har.shell.completion import complete_goal
from neurosym_har.shell.session import Session


class QuerySession(Session):
    """The part of `Workbench` that answers goals."""

    def query(self, goal: str) -> pd.DataFrame:
        """Compute the probability of every answer to a goal.

        Args:
            goal: A ProbLog goal, optionally followed by `given Evidence`.

        Returns:
            One row per answer, most probable first, with a column per variable and `probability`. A window
            variable adds `file`, `start_s`, `stop_s`, `label` and `seen`, which is true for training data.

        Raises:
            InputError: If `goal` is invalid.
        """
        return self.rank(goal).table()

    def spans(self, goal: str, threshold: float = DEFAULT_THRESHOLD) -> pd.DataFrame:
        """Merge the windows in which a goal is probable into time intervals.

        Args:
            goal: A goal with a window variable, such as `activity(X, run)`.
            threshold: The minimum probability of a window in an interval.

        Returns:
            One row per interval: the other variables, `file`, `start_s`, `stop_s`, the number of `windows`,
            their mean `probability` and the `best` window.

        Raises:
            InputError: If `goal` is invalid or has no window variable.
        """
        return self.rank(goal).spans(threshold)

    def timeline(self) -> pd.DataFrame:
        """Decode the most probable events.

        Returns:
            One row per event: `file`, `start_s`, `stop_s`, `activity`, `probability` and `breaks`.
        """
        self._refresh_program()
        return self.inference.segments()

    def rank(self, goal: str) -> Ranking:
        """Evaluate a goal once, for use as both a table and spans.

        Args:
            goal: A ProbLog goal, optionally followed by `given Evidence`.

        Returns:
            The answers, sorted by decreasing probability.

        Raises:
            InputError: If `goal` is invalid.
        """
        self._refresh_program()
        return rank_answers(goal, self.inference, self.engine, self.is_seen)

    def why(self, goal: str) -> Explanation:
        """Explain the most probable answer to a goal.

        Args:
            goal: A ProbLog goal, optionally followed by `given Evidence`.

        Returns:
            That answer's probability and its most probable proof. For an activity that is ruled out, also
            the smallest set of corrections that makes it the printed answer.

        Raises:
            InputError: If `goal` is invalid or has no answer, or the proof search exceeds its limits.
        """
        query = parse_query(self._refresh_program(), goal)
        windows = {}
        if query.window_variables:
            ranking = rank_answers(goal, self.inference, is_seen=self.is_seen)
            if not len(ranking):
                raise InputError("The goal has no answer to explain. Name a window, such as w0, in it.")
            best_answer = ranking.table(1)
            windows = {name: best_answer[name].item() for name in map(str, query.window_variables)}
        grounded = GroundedQuery(query, build_window_data(self.inference, self.is_seen), windows)
        explanation = explain_query(grounded)
        if not explanation.is_ruled_out or explanation.activity is None or query.condition:
            return explanation
        (steps,) = self._find_corrections([self.get_row(str(grounded.goal.args[0]))], [explanation.activity])
        return replace(explanation, corrections=steps)

    def compare(self, window: str) -> pd.DataFrame:
        """Compare all activities in one window.

        Args:
            window: A window name, such as `w12`.

        Returns:
            One row per `activity`, most probable first, with its `probability` and `ruled_out_by`: the
            smallest set of concept values that would make it the printed answer, or else the least probable
            step of its best proof. That is empty if the activity holds.

        Raises:
            InputError: If there is no such window.
        """
        program, row = self._refresh_program(), self.get_row(window)
        inference, activities, rows = self.inference, program.activities, []
        all_steps = self._find_corrections([row] * len(activities), activities)
        for activity, probability, steps in zip(
            activities, inference.probabilities[row].tolist(), all_steps, strict=True
        ):
            is_ruled_out = activity != inference.verdicts[row] and probability < 0.5
            if is_ruled_out and not steps:
                step = explain_activity(program, inference.log_probs[row].numpy(), activity).weakest_step
                steps = (step,) if step else ()
            rows.append((activity, probability, ", ".join(map(str, steps)) * is_ruled_out))
        table = pd.DataFrame(rows, columns=["activity", "probability", "ruled_out_by"])
        return table.sort_values("probability", ascending=False, kind="stable", ignore_index=True)

    def get_concept_probabilities(self, window: str) -> pd.DataFrame:
        """Look up the concept networks' outputs in one window.

        Args:
            window: A window name, such as `w12`.

        Returns:
            One row per `concept` and `value`, with its `probability`.

        Raises:
            InputError: If there is no such window.
        """
        columns = self._refresh_program().without_states.columns
        table = pd.DataFrame(list(columns), columns=["concept", "value"])
        return table.assign(probability=self.inference.concepts[self.get_row(window)].double().exp().numpy())

    def draw(self, goal: str) -> CircuitDrawing:
        """Draw the arithmetic circuit of a goal.

        Args:
            goal: A ProbLog goal. If it has no window variable, each gate shows its probability.

        Returns:
            The drawing, which can be printed, displayed in a notebook or saved.

        Raises:
            InputError: If `goal` is invalid or its circuit is too large to draw.
        """
        query = parse_query(self._refresh_program(), goal)
        data = None if query.window_variables else build_window_data(self.inference, self.is_seen)
        return CircuitDrawing(GroundedQuery(query, data))

    def complete(self, text: str) -> list[str]:
        """List the completions of a goal.

        Args:
            text: The goal up to the cursor.

        Returns:
            The predicates or values that may replace its last word, such as `activity(` or `fall`.
        """
        return complete_goal(text, self.model.program, self.inference.windows)

    def _find_corrections(self, rows: ArrayLike, activities: ArrayLike) -> list[tuple[ProofStep, ...]]:
        """Return each row's smallest set of concept values that makes its activity the printed answer."""
        from neurosym_har.audit.blame import find_minimal_corrections

        inference = self.inference[np.asarray(rows, int)]
        columns, probabilities = inference.program.columns, inference.concept_log_probs.exp().tolist()
        corrections = find_minimal_corrections(inference, np.asarray(activities, object))
        return [
            tuple(ProofStep(*column, row[columns.index(column)], window) for column in (values or {}).items())
            for values, row, window in zip(corrections, probabilities, inference.windows.names, strict=True)
        ]
