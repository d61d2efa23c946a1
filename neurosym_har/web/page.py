"""The layout of the page, and the binding of its widgets to a `Session`."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

from nicegui import Event, app, ui
from nicegui.events import GenericEventArguments

from neurosym_har.logic.checks import RuleFinding
from neurosym_har.support.figures import BLUE, RED
from neurosym_har.web.recording import Chart
from neurosym_har.web.session import Session
from neurosym_har.web.views import ASSETS_DIRECTORY

POLL_INTERVAL_S = 0.05
_TABS = {"why": "Why", "errors": "Audit: errors", "concepts": "Audit: concepts"}


def register_page(session: Session) -> None:
    """Route `/` to the page, and start the timer that polls the rule files and the worker."""
    updates = Event[str, Any]()
    css, script = ((ASSETS_DIRECTORY / name).read_text(encoding="utf-8") for name in ("page.css", "page.js"))

    def poll_session() -> None:
        session.rules.poll_files()
        session.worker.interrupt_if_needed()
        job = session.worker.running_job
        status = (job.description, job.progress, bool(job.on_cancel)) if job and job.is_slow else None
        if status != session.views.values.get("status"):
            session.views.set_value("status", status)

    @app.on_startup
    def forward_updates() -> None:
        loop = asyncio.get_running_loop()
        session.views.on_update = lambda name, value: loop.call_soon_threadsafe(updates.emit, name, value)
        app.timer(POLL_INTERVAL_S, poll_session)

    @ui.page("/", title="neurosym-har workbench")
    def build_page() -> None:
        ui.add_head_html(f"<style>{css}</style>")
        ui.add_body_html(f'<script type="module">{script}</script>')
        ui.colors(primary=BLUE, negative=RED)
        Page(session, updates)


class Page:
    """The widgets of one browser tab.

    Args:
        session: The state that the widgets show and change.
        updates: Emits the name and value of each region that changes.
    """

    def __init__(self, session: Session, updates: Event[str, Any]) -> None:
        self._session, self._values, self._updates = session, session.views.values, updates
        self._setters: dict[str, Callable[[Any], object]] = {
            "notification": lambda message: _show_notification(*message),
            "download": lambda file: ui.download.content(file[0], file[1], "text/csv"),
        }
        self._local_actions: dict[str, Callable[..., None]] = {
            "reveal_line": self._reveal_line,
            "fill_goal": self._fill_goal,
        }
        self._build_header()
        with ui.element().classes("panels"):
            with ui.element().classes("stack left"):
                self._build_rules_panel()
                self._build_query_panel()
            with ui.element().classes("stack right"):
                self._build_recording_panel()
                self._build_detail_panel()
        for name, value in list(self._values.items()):
            self._apply_update(name, value)
        updates.subscribe(self._apply_update)
        ui.on("action", self._dispatch_action)

    def _apply_update(self, name: str, value: Any) -> None:
        if setter := self._setters.get(name):
            setter(value)

    def _dispatch_action(self, event: GenericEventArguments) -> None:
        name, arguments = event.args["name"], event.args["args"]
        self._local_actions.get(name, partial(self._session.submit_action, name))(*arguments)

    def _add_region(self, name: str) -> ui.html:
        region = ui.html().classes(f"region {name}")
        self._setters[name] = region.set_content
        return region

    def _add_button(self, label: str, *action: Any, icon: str | None = None) -> ui.button:
        """Add a text button, or an icon button with `label` as its tooltip."""
        button = ui.button(
            "" if icon else label, icon=icon, on_click=lambda: self._session.submit_action(*action)
        )
        button.props["aria-label"] = label
        if icon:
            button.props["title"] = label
        return button.props("flat dense no-caps").classes("icon" if icon else "tool")

    def _build_header(self) -> None:
        with ui.element("header"):
            self._add_region("title")
            with ui.element().classes("status").props("role=status") as status:
                label = ui.label()
                bar = ui.linear_progress(show_value=False).props("rounded instant-feedback")
                cancel = ui.button("Cancel", on_click=self._session.worker.cancel_job)
                cancel.props("flat dense no-caps").classes("tool")
            self._add_region("scores")

        def show_status(value: tuple[str, tuple[str, float] | None, bool] | None) -> None:
            status.set_visibility(value is not None)
            description, progress, is_cancellable = value or ("", None, False)
            label.set_text(description)
            bar.set_value(progress[1] if progress else 0)
            bar.props["indeterminate"] = value is not None and progress is None
            cancel.set_visibility(is_cancellable)

        self._setters["status"] = show_status
        show_status(None)

    def _build_rules_panel(self) -> None:
        with ui.element("section").classes("rules").props("aria-label=Rules"):
            with ui.element().classes("bar"):
                ui.html("Rules", tag="h2")
                self._add_region("rule_file")
                self._add_button("Suggest", "suggest_edits")
                self._add_button("Retrain", "train_model")
                self._add_button("Save", "save_rules")
            self._editor = ui.codemirror(
                self._values["text"],
                language="Prolog",  # type: ignore[arg-type]  # page.js registers it.
                theme="githubLight",
                line_wrapping=True,
                on_change=lambda event: self._receive_text(event.value),
                keymap={"Mod-s": lambda: self._session.submit_action("save_rules")},
            )
            self._add_region("effect").props("aria-live=polite")
        self._setters |= {"text": self._editor.set_value, "findings": self._mark_findings}

    def _receive_text(self, text: str) -> None:
        if text != self._values["text"]:
            self._session.rules.receive_text(text)
            self._updates.emit("text", text)

    def _mark_findings(self, findings: list[RuleFinding]) -> None:
        """Calls the component's method, because an update of its properties would discard keystrokes."""
        decorations = [
            {
                "kind": "line",
                "line": finding.line,
                "class": f"finding-{finding.severity}",
                "attributes": {"data-finding": finding.message},
            }
            for finding in findings
        ]
        if self._editor.client.has_socket_connection:
            self._editor.run_method("setDecorations", decorations)
        else:
            self._editor.decorations = decorations

    def _reveal_line(self, line: int) -> None:
        self._editor.reveal_line(line)

    def _build_query_panel(self) -> None:
        submit_action = self._session.submit_action
        with ui.element("section").classes("query").props("aria-label=Query"):
            with ui.element().classes("bar"):
                ui.html("Query", tag="h2")
                self._goal = ui.input(value=self._values["goal"], prefix="?-")
                self._goal.props("dense outlined aria-label=Goal spellcheck=false autocomplete=off")
                self._goal.on_value_change(lambda event: submit_action("complete_goal", event.value))
                self._goal.on("keydown.enter", self._run_goal)
                self._add_button("CSV", "download_answers")
            self._add_region("completions")
            self._add_region("answers")
        self._setters["completion_texts"] = self._goal.set_autocomplete

    def _run_goal(self) -> None:
        self._session.submit_action("complete_goal", "")
        self._session.submit_action("run_goal", self._goal.value)

    def _fill_goal(self, text: str) -> None:
        self._goal.set_value(text)
        self._goal.run_method("focus")

    def _build_recording_panel(self) -> None:
        with ui.element("section").classes("recording").props("aria-label=Recording"):
            with ui.element().classes("bar"):
                ui.html("Recording", tag="h2")
                files = ui.select(self._session.file_names, value=self._values["file"], with_input=True)
                files.props("dense outlined options-dense aria-label=File").on_value_change(self._select_file)
                self._add_button("Previous window", "step_window", -1, icon="chevron_left")
                self._add_button("Next window", "step_window", 1, icon="chevron_right")
                self._add_button("Zoom in", "scale_zoom", 0.25, icon="zoom_in")
                self._add_button("Zoom out", "scale_zoom", 4, icon="zoom_out")
                self._add_button("Whole file", "set_zoom", 0, 1, icon="fit_screen")
            with ui.element().classes("plot"):
                plot = ui.echart({})
            plot.on(
                "click", js_handler=f"event => workbench.selectMoment(getElement({plot.id}).chart, event)"
            )
            plot.on("chart:datazoom", js_handler="event => workbench.reportZoom(event)")
            self._add_region("legend")
        style = ui.html(tag="style", sanitize=False)

        def show_chart(chart: Chart) -> None:
            plot.props["options"] = chart.options
            plot.style(f"min-height: {chart.min_height_px}px")

        self._setters |= {
            "file": files.set_value,
            "chart": show_chart,
            "window": lambda name: style.set_content(
                f"[data-window={name}] {{ background: var(--selected) }}"
            ),
        }

    def _select_file(self, event: Any) -> None:
        if event.value not in (None, self._values["file"]):
            self._session.submit_action("select_file", event.value)

    def _build_detail_panel(self) -> None:
        with ui.element("section").classes("detail").props('aria-label="Why and Audit"'):
            with ui.element().classes("bar"):
                with ui.tabs(value=self._values["tab"]).props("dense no-caps narrow-indicator") as tabs:
                    for name, label in _TABS.items():
                        ui.tab(name, label)
                self._add_region("selection")
            for name in _TABS:
                self._add_region(name).bind_visibility_from(tabs, "value", value=name)
        tabs.on_value_change(lambda event: self._session.submit_action("open_tab", event.value))


def _show_notification(text: str, kind: str) -> None:
    is_error = kind == "error"
    ui.notify(
        text,
        position="bottom-left",
        type="negative" if is_error else None,
        timeout=10_000 if is_error else 4_000,
    )
