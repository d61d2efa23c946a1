"""The state of the page, and the jobs that render its panels from a `Workbench`."""

import os
import re
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from neurosym_har.errors import InputError
from neurosym_har.model.queries import DEFAULT_THRESHOLD, Ranking
from neurosym_har.shell import Workbench
from neurosym_har.support.outputs import write_csv
from neurosym_har.web.recording import FileTracks, Interval, build_chart
from neurosym_har.web.rules import RulesController
from neurosym_har.web.views import Views
from neurosym_har.web.worker import Job, Priority, Worker

MAX_ROW_COUNT, MAX_COMPLETION_COUNT = 50, 12


class Session:
    """One user's selection and goal. It lives in the server, so a page that reloads loses nothing.

    Args:
        workbench: The model and the data.
        model_path: The model's file.
        data_path: The data's manifest, directory or file.

    Attributes:
        views: The rendered regions.
        worker: The job queue. Every method that reads `workbench` runs on it.
        rules: The commands of the Rules panel.
        file_names: The name of each file, relative to the files' common directory, by file index.
    """

    def __init__(self, workbench: Workbench, model_path: Path, data_path: Path) -> None:
        self._workbench, self.views = workbench, Views()
        self.worker = Worker(self.views.notify)
        self.rules = RulesController(workbench, self.worker, self.views, model_path, self._refresh_panels)
        windows = workbench.inference.windows
        file_indices, first_rows = np.unique(windows.file_indices, return_index=True)
        paths = [windows.sources[index].path.absolute() for index in windows.recording_indices[first_rows]]
        directory = os.path.commonpath({path.parent for path in paths})
        self.file_names = {
            index: os.path.relpath(path, directory)
            for index, path in zip(file_indices.tolist(), paths, strict=True)
        }
        self._goal, self._shows_spans, self._tab = "", False, "why"
        self._ranking: Ranking | None
        self._cell: tuple[str, str] | None = None
        self._activity: str | None = None
        self._is_audit_current = False
        self._row = int(
            np.argmax(
                workbench.inference.confidence
                * workbench.inference.pooling_weights
                * (1 - workbench.is_seen / 2)
            )
        )
        self._tracks = FileTracks(workbench.inference, windows.file_indices[self._row])
        self._interval_s: Interval = (0.0, self._tracks.duration_s)
        self.views.render_region("title", model_path=model_path, data_path=data_path, windows=windows)
        self.views.set_value("tab", self._tab)
        goal = f"activity(X, {self._format_label(workbench.inference.predicted[self._row])})"
        self.run_goal(goal + ", \\+ seen(X)" * bool(0 < workbench.is_seen.mean() < 1))
        self._select_row(self._row)

    def submit_action(self, name: str, *arguments: object) -> None:
        """Schedule one of the page's actions by name. Safe on any thread."""
        long_actions = {"train_model": "Training", "suggest_edits": "Searching for edits"}
        methods: list[Callable[..., None]] = [
            *(self.run_goal, self.complete_goal, self.show_spans, self.download_answers, self.open_tab),
            *(self.select_window, self.select_file, self.select_moment, self.step_window, self.select_cell),
            *(self.set_zoom, self.scale_zoom, self.explain_activity, self.toggle_correction, self.run_audit),
            *(self.rules.save_rules, self.rules.resolve_conflict, self.rules.train_model),
            *(self.rules.save_model, self.rules.suggest_edits, self.rules.apply_suggestion),
        ]
        job = Job("Working", partial({item.__name__: item for item in methods}[name], *arguments))
        if name in long_actions:
            job.description, job.key = long_actions[name], name
            job.on_cancel = partial(self.views.notify, "Cancelled. Nothing changed.")
        self.worker.submit_job(job)

    def run_goal(self, goal: str) -> None:
        self._goal = self.views.values["goal"] = goal.strip()
        self._ranking = None
        self.views.render_region("answers", table=None, message="Solving…", is_error=False)
        self._schedule_query()

    def complete_goal(self, text: str) -> None:
        stem = re.sub(r"\w*\Z", "", text)
        is_incomplete = stem != text or re.search(r"[(,;]\s*\Z", text)
        names = (
            [name for name in self._workbench.complete(text) if stem + name != text] if is_incomplete else []
        )
        self.views.set_value("completion_texts", [stem + name for name in names])
        self.views.render_region("completions", stem=stem, names=names[:MAX_COMPLETION_COUNT])

    def show_spans(self, shows_spans: bool) -> None:
        self._shows_spans = shows_spans
        self._render_answers()

    def download_answers(self) -> None:
        if self._ranking is None:
            raise InputError("There are no answers to download. Run a goal first.")
        shows_spans = self._shows_spans and bool(self._ranking.answers.rows)
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "spans.csv" if shows_spans else "answers.csv")
            write_csv(self._ranking.spans() if shows_spans else self._ranking.table(), path, "answers")
            self.views.on_update("download", (path.read_bytes(), path.name))

    def open_tab(self, tab: str) -> None:
        self._tab = self.views.values["tab"] = tab
        self._schedule_tab()

    def select_window(self, window: str) -> None:
        self._select_row(self._workbench.get_row(window))

    def select_file(self, file_index: int) -> None:
        """Select the window of a file that has the most confident answer."""
        inference = self._workbench.inference
        if file_index != self._tracks.file_index:
            scores = inference.confidence * inference.pooling_weights
            self._select_row(int(np.where(inference.windows.file_indices == file_index, scores, -1).argmax()))

    def select_moment(self, time_s: float) -> None:
        self.select_window(self._tracks.find_nearest_window(time_s))

    def step_window(self, offset: int) -> None:
        self._select_row(min(max(self._row + offset, 0), len(self._workbench.inference.windows) - 1))

    def select_cell(self, label: str, answer: str) -> None:
        self._cell = None if self._cell == (label, answer) else (label, answer)
        self._schedule_tab()

    def set_zoom(self, start_fraction: float, stop_fraction: float) -> None:
        self._interval_s = start_fraction * self._tracks.duration_s, stop_fraction * self._tracks.duration_s
        self._schedule_render(self._render_recording)

    def scale_zoom(self, factor: float) -> None:
        """Centre the selected window in an interval `factor` times as long as the present one."""
        duration_s, (start_s, stop_s) = self._tracks.duration_s, self._selection_s
        length_s = min(
            max((self._interval_s[1] - self._interval_s[0]) * factor, stop_s - start_s), duration_s
        )
        start_s = min(max((start_s + stop_s - length_s) / 2, 0), duration_s - length_s)
        self.set_zoom(start_s / duration_s, (start_s + length_s) / duration_s)

    def explain_activity(self, activity: str) -> None:
        self._activity = activity
        self._schedule_tab()

    def toggle_correction(self, window: str, concept: str, value: str) -> None:
        is_corrected = self._get_corrections(window).get(concept) == value
        correction = self._workbench.correct(window, concept, None if is_corrected else value)
        self._activity = None
        self.rules.reset_baseline(correction)
        self._refresh_panels()

    def run_audit(self) -> None:
        self._is_audit_current = False
        self._schedule_tab()

    @property
    def _selection_s(self) -> Interval:
        windows = self._workbench.inference.windows
        return float(windows.start_s[self._row]), float(windows.start_s[self._row] + windows.length_s)

    @property
    def _window(self) -> str:
        return self._workbench.inference.windows[self._row].names[0]

    def _format_label(self, activity: str) -> str:
        return str(self._workbench.model.program.label_terms.get(activity, [activity])[-1])

    def _get_corrections(self, window: str) -> dict[str, str]:
        rows = self._workbench.corrections[self._workbench.corrections.window == window]
        return dict(zip(rows.concept, rows.value, strict=True))

    def _select_row(self, row: int) -> None:
        inference = self._workbench.inference
        self._row, self._activity = row, None
        if (file_index := inference.windows.file_indices[row]) != self._tracks.file_index:
            self._tracks = FileTracks(inference, file_index)
            self._interval_s = 0.0, self._tracks.duration_s
        elif not self._interval_s[0] <= sum(self._selection_s) / 2 <= self._interval_s[1]:
            self.scale_zoom(1)
        self.views.set_value("file", int(file_index))
        self.views.set_value("window", self._window)
        self._schedule_selection()

    def _refresh_panels(self) -> None:
        self._is_audit_current = False
        self._schedule_selection()
        self._schedule_query()
        if self._tab != "why":
            self._schedule_tab()

    def _schedule_render(self, render: Callable[[], None]) -> None:
        self.worker.submit_job(Job("Drawing", render, Priority.RENDER, key=render))

    def _schedule_selection(self) -> None:
        self._schedule_render(self._render_recording)
        if self._tab == "why":
            self._schedule_tab()

    def _schedule_query(self) -> None:
        on_cancel = partial(self._clear_answers, "The goal was cancelled. Press Enter to run it again.")
        self.worker.submit_job(
            Job("Solving the goal", self._solve_goal, Priority.BACKGROUND, "query", on_cancel)
        )

    def _schedule_tab(self) -> None:
        """Render the visible one of the tabs Why, Errors and Concepts."""
        if self._tab != "concepts":
            self._schedule_render(self._render_why if self._tab == "why" else self._render_errors)
        elif not self._is_audit_current:
            self.views.render_region("concepts", audit=None, message="Auditing the concepts…")
            on_cancel = partial(self._render_audit_failure, "The audit was cancelled.")
            self.worker.submit_job(
                Job("Auditing", self._render_audit, Priority.BACKGROUND, "audit", on_cancel)
            )

    def _clear_answers(self, message: str, is_error: bool = False) -> None:
        # An invalid goal is kept, because the next edit may define its predicate.
        self._ranking, self._goal = None, self._goal if is_error else ""
        self.views.render_region("answers", table=None, message=message, is_error=is_error)

    def _solve_goal(self) -> None:
        if not self._goal:
            return self._clear_answers("Type a goal, such as activity(X, A), and press Enter.")
        try:
            self._ranking = self._workbench.rank(self._goal)
        except InputError as error:
            return self._clear_answers(str(error), is_error=True)
        return self._render_answers()

    def _render_answers(self) -> None:
        if (ranking := self._ranking) is None:
            return
        spans = ranking.spans() if ranking.answers.rows else None
        shows_spans = self._shows_spans and spans is not None
        table = (
            spans.head(MAX_ROW_COUNT) if spans is not None and shows_spans else ranking.table(MAX_ROW_COUNT)
        )
        self.views.render_region(
            "answers",
            table=table,
            variables=[name for name in ranking.answers.variables if name in table],
            window_column="best" if shows_spans else next(map(str, ranking.answers.rows), None),
            answer_count=len(ranking),
            span_count=None if spans is None else len(spans),
            shows_spans=shows_spans,
            threshold=DEFAULT_THRESHOLD,
        )

    def _render_recording(self) -> None:
        inference = self._workbench.inference
        if self._tracks.inference is not inference:
            self._tracks = FileTracks(inference, self._tracks.file_index)
        self.views.render_region(
            "selection",
            window=inference.windows[self._row].to_frame().iloc[0],
            answer=inference.verdicts[self._row],
            is_seen=self._workbench.is_seen[self._row],
        )
        chart = build_chart(self._tracks, self._interval_s, self._selection_s)
        self.views.set_value("chart", chart)
        self.views.render_region("legend", chart=chart)

    def _render_why(self) -> None:
        workbench, window = self._workbench, self._window
        pairs = zip(workbench.inference.activities, workbench.inference.probabilities[self._row], strict=True)
        activities = dict(sorted(pairs, key=lambda pair: -pair[1]))
        if self._activity not in activities:
            self._activity = next(iter(activities))
        goal = f"activity({window}, {self._format_label(str(self._activity))})"
        self.views.render_region(
            "why",
            window=window,
            program_name=workbench.model.program.name,
            activities=activities,
            activity=self._activity,
            explanation=_call_or_describe_error(workbench.why, goal),
            circuit=_call_or_describe_error(workbench.draw, goal),
            concepts=workbench.get_concept_probabilities(window).groupby("concept", sort=False),
            corrections=self._get_corrections(window),
        )

    def _render_errors(self) -> None:
        workbench = self._workbench
        try:
            confusion, errors = workbench.confusion(), workbench.errors()
        except InputError as error:
            return self.views.render_region("errors", confusion=None, message=str(error))
        windows = workbench.list_windows(*self._cell) if self._cell else errors.window.tolist()
        rows = [workbench.get_row(window) for window in windows[:MAX_ROW_COUNT]]
        table = workbench.inference.windows[rows].to_frame().assign(answer=workbench.inference.verdicts[rows])
        return self.views.render_region(
            "errors",
            confusion=confusion,
            cell=self._cell,
            table=table.merge(errors[["window", "concepts"]], how="left").fillna({"concepts": ""}),
            window_count=len(windows),
            is_leaking=bool((accuracy := workbench.accuracy()) and accuracy.leaking),
        )

    def _render_audit(self) -> None:
        if self._tab != "concepts":
            return
        try:
            audit = self._workbench.audit()
        except InputError as error:
            self._render_audit_failure(str(error))
        else:
            cells = {(row.activity, row.concept): row for row in audit.meanings.itertuples()}
            self.views.render_region("concepts", audit=audit, cells=cells)
            self._is_audit_current = True

    def _render_audit_failure(self, message: str) -> None:
        self.views.render_region("concepts", audit=None, message=message, can_retry=True)


def _call_or_describe_error[T](method: Callable[[str], T], goal: str) -> T | str:
    try:
        return method(goal)
    except InputError as error:
        return str(error)
