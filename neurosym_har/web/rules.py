"""The commands of the Rules panel: edit, save, retrain and suggest."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import pandas as pd

from neurosym_har.errors import InputError
from neurosym_har.model.inference import Inference
from neurosym_har.shell import Change, Workbench
from neurosym_har.shell.changes import Accuracy
from neurosym_har.support.files import PROGRAMS_DIRECTORY
from neurosym_har.web.document import RuleDocument, find_unused_path, write_copy
from neurosym_har.web.views import Views
from neurosym_har.web.worker import Job, Worker, collect_notices

EDIT_DEBOUNCE_S = 0.04


class RulesController:
    """Keeps the editor, the rule file and the active rules consistent. Its methods run on the worker.

    Args:
        workbench: The model and the data.
        worker: The job queue.
        views: Receives the rendered regions.
        model_path: The model's file. Rules without a file of their own are saved beside it.
        on_model_change: Called after the model's answers changed.

    Attributes:
        document: The editor's text and its file.
    """

    # The inference and accuracy that the page shows, and those that it compares them with.
    _shown_state: tuple[Inference, Accuracy | None]
    _baseline: tuple[Inference, Accuracy | None]

    def __init__(
        self,
        workbench: Workbench,
        worker: Worker,
        views: Views,
        model_path: Path,
        on_model_change: Callable[[], None],
    ) -> None:
        self._workbench, self._worker, self._views = workbench, worker, views
        self._model_path, self._on_model_change = model_path, on_model_change
        is_bundled = workbench.path and workbench.path.is_relative_to(PROGRAMS_DIRECTORY)
        self.document = RuleDocument(workbench.rules_text, None if is_bundled else workbench.path)
        self._stamps = self._polled_stamps = workbench.get_file_stamps()
        self._suggestions: tuple[str | None, pd.DataFrame] = None, pd.DataFrame()
        self._edit_rules()
        views.set_value("text", self.document.text)
        self.reset_baseline()

    def receive_text(self, text: str) -> None:
        """Record a keystroke, and apply the text after a pause. Safe on any thread."""
        self.document.text = text
        self._views.values["text"] = text
        due_s = time.monotonic() + EDIT_DEBOUNCE_S
        self._worker.submit_job(Job("Applying the rules", self._apply_text, key="edit", due_s=due_s))

    def poll_files(self) -> None:
        """Schedule a reload if a rule file changed and is now stable. Safe on any thread."""
        previous_stamps, self._polled_stamps = self._polled_stamps, self._workbench.get_file_stamps()
        if previous_stamps == self._polled_stamps != self._stamps:
            self._stamps = self._polled_stamps
            self._worker.submit_job(Job("Reloading the rules", self._reload_file, key="reload"))

    def reset_baseline(self, report: object = None) -> None:
        """Make the present answers the "before" of later edits, and show `report` below the editor."""
        self._baseline = self._workbench.inference, self._workbench.accuracy()
        self._render_regions(report)

    def save_rules(self) -> None:
        if self.document.path:
            try:
                self.document.save()
            finally:
                self._render_regions()
        else:
            self._require_valid_text()
            path = self._workbench.save_rules(find_unused_path(self._model_path, "rules"))
            self.document = RuleDocument(self.document.text, path)
        self._reload_file()
        self.reset_baseline()
        self._views.notify(f"Saved {self.document.path}.")

    def resolve_conflict(self, keep_edits: bool) -> None:
        if self.document.has_conflict:
            copy_path = self.document.resolve_conflict(keep_edits)
            self._views.set_value("text", self.document.text)
            self._reload_file()
            self._views.notify(f"The other version is in {copy_path}.")

    def train_model(self) -> None:
        if not self._edit.needs_training:
            self._require_valid_text()
        retraining = self._workbench.train()
        self._edit_rules()
        self.reset_baseline(retraining)
        self._on_model_change()

    def save_model(self) -> None:
        self._views.notify(f"Saved {self._workbench.save_model(self._model_path)}.")
        self._render_regions()

    def suggest_edits(self) -> None:
        self._require_valid_text()
        text = self.document.text
        self._suggestions = text, self._workbench.suggest()
        self._render_regions(suggestions=self._suggestions[1])

    def apply_suggestion(self, index: int) -> None:
        text, suggestions = self._suggestions
        if text != self.document.text:
            raise InputError("The rules were edited since this suggestion was computed. Press Suggest again.")
        self.document.text = suggestions.text.iloc[index]
        self._views.set_value("text", self.document.text)
        self._apply_text()

    def save_recovery_copy(self) -> Path | None:
        """Write unsaved text to a new file, and return its path."""
        if not self.document.is_modified:
            return None
        return write_copy(self.document.text, self.document.path or self._model_path, "unsaved")

    def _reload_file(self) -> None:
        """Read the rule file and those that it consults, then put the editor's text in force."""
        self._stamps = self._workbench.get_file_stamps()
        if self.document.synchronise():
            self._baseline = self._shown_state
            self._views.set_value("text", self.document.text)
        # `_apply_text` reports the errors and notices of the editor's text.
        with collect_notices(set()), suppress(InputError):
            try:
                self._workbench.load_rules(self.document.path or self._workbench.model.program)
            except InputError:
                self._workbench.refresh()  # Marks this version of the file as read.
        self._apply_text()

    def _apply_text(self) -> None:
        shown_inference, _ = self._shown_state
        self._edit_rules()
        self._render_regions()
        if self._workbench.inference is not shown_inference:
            self._on_model_change()

    def _edit_rules(self) -> None:
        with collect_notices(set()) as self._edit_notices:
            self._edit = self._workbench.edit_rules(self.document.text)

    def _require_valid_text(self) -> None:
        if self._edit.needs_training:
            raise InputError("The rules have an untrained concept. Press Retrain first.")
        if not self._edit.change:
            raise InputError("The rules have errors. Fix them first.")

    def _render_regions(self, report: object = None, suggestions: pd.DataFrame | None = None) -> None:
        workbench, (inference, before) = self._workbench, self._baseline
        name = self.document.path.name if self.document.path else workbench.model.program.name
        after = workbench.accuracy()
        self._shown_state = workbench.inference, after
        change = Change.from_inferences(name, inference, workbench.inference, before, after)
        findings = [item for item in self._edit.findings if item.file == workbench.model.program.name]
        self._views.render_region("scores", change=change, is_simulated=workbench.model.simulated)
        self._views.set_value("findings", findings)
        self._views.render_region("rule_file", name=name, document=self.document)
        self._views.render_region(
            "effect",
            name=name,
            program_name=workbench.model.program.name,
            edit=self._edit,
            notices=self._edit_notices,
            change=change,
            document=self.document,
            has_unsaved_model=workbench.has_unsaved_model,
            suggestions=suggestions,
            report=report,
        )
