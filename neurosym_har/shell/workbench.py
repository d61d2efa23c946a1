"""The edit loop: find an error, see its cause, change a rule or a concept, and measure the effect."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from neurosym_har.errors import InputError, aggregate_notices, emit_notice, format_count
from neurosym_har.evaluation.unknown_answers import report_unknown_fraction
from neurosym_har.logic.rule_edits import format_diff, replace_required_value
from neurosym_har.logic.states import IDLE
from neurosym_har.model.model import Model, Rules
from neurosym_har.shell.changes import Change, Correction, Retraining, select_scored_windows
from neurosym_har.shell.querying import QuerySession
from neurosym_har.support.files import StrPath
from neurosym_har.support.names import normalize_name
from neurosym_har.support.settings import Engine
from neurosym_har.training.active_learning import select_informative_windows
from neurosym_har.training.corrections import (
    apply_corrections,
    attach_corrections,
    encode_corrections,
    find_overlapping_windows,
    find_value_index,
    locate_corrections,
    write_corrections,
)
from neurosym_har.training.retraining import add_corrections, add_manifest_concepts, retrain_state
from neurosym_har.windows.coverage import Coverage
from neurosym_har.windows.inputs import Data
from neurosym_har.windows.labels import match_labels_to_rules

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from neurosym_har.audit import Audit

_LOCATION_COLUMNS = ["file", "start_s", "stop_s"]


class Workbench(QuerySession):
    """A model and encoded data, kept in memory for queries, rule edits, corrections and retraining.

    Before each query, a modified rule file is reloaded and the changes are emitted as a notice. If the
    file has errors, they are emitted as a notice and the last valid rules stay active.

    Args:
        model: A trained model, or the path of its file.
        data: Recordings, windows, or the path of a manifest or capture.
        rules: A rule file, bundled program name or `Program` that replaces the model's own rules.
        engine: `circuit` for the compiled circuit, or `deepproblog` for stock DeepProbLog.
        corrections: The CSV file that `correct` writes, which is read if it exists. The default for a model
            file `lab.nhar` is `lab.corrections.csv`. Without either, corrections stay in memory.

    Attributes:
        model: The model under the active rules.
        engine: The engine that answers queries.
        inference: The model's outputs for each window, with the corrections applied.
        corrections: A row per correction: `window`, `file`, `start_s`, `stop_s`, `label`, `concept`, `value`.
        corrections_path: The file of that table, or None.
        path: The tracked rule file; None if the rules did not come from a file.
        is_broken: Whether that file has errors, so that `model` has older rules.
        has_conflict: Whether that file was modified while the active rules had unsaved edits.
        has_unsaved_model: Whether `train` has run since the model was loaded or saved.

    Raises:
        InputError: If `model`, `data`, `rules` or `corrections` cannot be loaded, or they are incompatible.
    """

    def __init__(
        self,
        model: Model | StrPath,
        data: Data,
        rules: Rules | None = None,
        engine: Engine = "circuit",
        corrections: StrPath | None = None,
    ) -> None:
        super().__init__(model, data, rules, engine, corrections)
        self.has_unsaved_model = False
        # Each `train` starts from these, so that it applies a correction only once.
        self._loaded_state, self._is_seen_when_loaded = self.model.state, self.is_seen
        self._suggestions: tuple[str, pd.DataFrame] | None = None
        if corrected_count := int((self._corrected_values >= 0).any(axis=1).sum()):
            emit_notice(
                f"{self.corrections_path}: corrects {format_count(corrected_count, 'window')} of this data."
            )
        report_unknown_fraction(self.inference, ~self.is_seen)

    def errors(self) -> pd.DataFrame:
        """List the held-out windows whose printed answer is not their label.

        Returns:
            One row per window: `window`, `label`, `answer`, `concepts`, `file`, `start_s` and `stop_s`.
            `concepts` is the smallest set of concepts to correct so that the label is the printed answer, or
            empty if no correction does that. The largest confusion is first, and `idle` answers are last.

        Raises:
            InputError: If the data has no labels.
        """
        table = self._tabulate_scored_windows().query("label != answer")
        corrections = self._find_corrections(table.index, table["label"])
        table = table.assign(
            concepts=[", ".join(step.concept for step in steps) for steps in corrections],
            is_idle=table["answer"] == IDLE,
            rank=-table.groupby(["label", "answer"])["window"].transform("size"),
        )
        table = table.sort_values(["is_idle", "rank", "label", "answer"], ignore_index=True)
        return table[["window", "label", "answer", "concepts", *_LOCATION_COLUMNS]]

    def confusion(self) -> pd.DataFrame:
        """Count the held-out windows by label and printed answer.

        Returns:
            A row per label and a column per answer.

        Raises:
            InputError: If the data has no labels.
        """
        table = self._tabulate_scored_windows()
        counts = pd.crosstab(table["label"], table["answer"])
        order = dict.fromkeys([*self.inference.activities, *counts.index, *counts.columns])
        labels = [name for name in order if name in counts.index]
        answers = [name for name in order if name in counts.columns or name in labels]
        return counts.reindex(index=labels, columns=answers, fill_value=0)

    def list_windows(self, label: str, answer: str) -> list[str]:
        """List the windows in one cell of `confusion`.

        Args:
            label: The cell's row.
            answer: The cell's column.

        Returns:
            The window names.

        Raises:
            InputError: If the data has no labels.
        """
        table = self._tabulate_scored_windows()
        return table["window"][(table["label"] == label) & (table["answer"] == answer)].tolist()

    def view(self, window: str) -> Figure:
        """Plot a window's signal, labels, answer and concepts, with half a window on each side.

        Args:
            window: A window name, such as `w12`.

        Returns:
            A Matplotlib figure whose panels share the time axis.

        Raises:
            InputError: If there is no such window.
        """
        from neurosym_har.viewer import plot_window

        self._refresh_program()
        return plot_window(self.model, self.inference, self.get_row(window))

    def audit(self) -> Audit:
        """Audit the model under the active rules, without training the baselines.

        Returns:
            As from `evaluate`. Corrected windows are not test windows; the concepts are scored against them.

        Raises:
            InputError: If the data has no labelled window outside the training data.
        """
        from neurosym_har.audit import evaluate

        self._refresh_program()
        windows = attach_corrections(self.inference.windows, self.model.program, self.corrections)
        return evaluate(self.model, windows, baselines=False)

    @aggregate_notices()
    def train(self) -> Retraining:
        """Retrain the concept networks in memory, under the present rules and with the corrections.

        The backbone and the split stay as they are. Rules with a new concept are put in force afterwards.

        Returns:
            The scores before and after on the same held-out windows, and an interval for their difference.

        Raises:
            InputError: If the rule file has errors, or the rules cannot derive the training labels.
        """
        self._reload_for_training()
        untrained_rules, windows = self._untrained_rules, self.inference.windows
        program = untrained_rules.program if untrained_rules else self.model.program
        values = encode_corrections(self.corrections, program, windows)
        state = add_manifest_concepts(self._loaded_state, program, self._uncorrected)
        state = retrain_state(add_corrections(state, program, self.inference, values), program)
        model = Model(state, file=self.model.file, base_files=self.model.base_files)
        uncorrected, is_corrected = model.infer(self._uncorrected), (values >= 0).any(axis=1)
        is_seen = self._is_seen_when_loaded
        if is_corrected.any():
            is_seen = is_seen | Coverage.from_windows(windows[is_corrected]).overlaps(windows)
        result = Retraining.from_inferences(
            model, self._uncorrected, uncorrected, is_seen | self.is_seen, int(is_corrected.sum())
        )
        self.model, self._uncorrected, self.is_seen = model, uncorrected, is_seen
        self.inference, self._corrected_values = apply_corrections(uncorrected, values), values
        self.has_unsaved_model, self._untrained_rules = True, None
        if untrained_rules and untrained_rules.is_saved:
            self._track_file(program)
        report_unknown_fraction(self.inference, ~is_seen)
        return result

    def save_model(self, path: StrPath | None = None) -> Path:
        """Write the model with the active rules.

        Args:
            path: The output file. None replaces the file that the model was loaded from.

        Returns:
            The path that was written.

        Raises:
            InputError: If there is no path, or it is a file other than a model.
        """
        if (path := path or self.model.file) is None:
            raise InputError("The model was not loaded from a file. Pass the path to write it to.")
        self._refresh_program()
        self.model.save(path)
        self.has_unsaved_model = False
        return Path(path)

    def correct(self, window: str, concept: str, value: str | None) -> Correction:
        """Record a concept's true value in a window, apply it at once, and save the table of corrections.

        The window, and those that overlap it, leave the test set. The next `train` learns from it.

        Args:
            window: A window name, such as `w12`.
            concept: The name of a concept.
            value: One of its values. None removes the correction.

        Returns:
            The window's printed answer before and after.

        Raises:
            InputError: If there is no such window, concept or value, or the table cannot be written.
        """
        self._refresh_program()
        row, program, windows = self.get_row(window), self.model.program, self.inference.windows
        concept_index, value_index = find_value_index(program, concept, value)
        concept = program.concepts[concept_index].name
        table, before = self._read_corrections(), self.inference.verdicts[row]
        is_same_concept = table["concept"].map(normalize_name) == normalize_name(concept)
        table = table[~(is_same_concept & (locate_corrections(table, windows) == row))]
        if value is not None:
            value, record = program.concepts[concept_index].values[value_index], windows[row].to_frame()
            record = record.assign(file=record["file"].map(os.path.realpath), concept=concept, value=value)
            table = pd.concat([table, record], ignore_index=True).astype({"start_s": float, "stop_s": float})
        if self.corrections_path:
            write_corrections(table, self.corrections_path)
        self._set_corrections(table)
        return Correction(window, concept, value, before, self.inference.verdicts[row])

    def rank_corrections(self, count: int = 10) -> pd.DataFrame:
        """List the windows whose correction would teach the networks most. No label is used to choose them.

        Args:
            count: The maximum number of windows.

        Returns:
            One row per window, the most informative first: `window`, its least certain `concept` with the
            network's `value` and `probability`, `answer`, `label`, `file`, `start_s` and `stop_s`.

        Raises:
            InputError: If `count` is not a positive integer.
        """
        if not isinstance(count, int) or count < 1:
            raise InputError(f"count must be an integer of at least 1; got {count!r}.")
        self._refresh_program()
        inference, concepts = self.inference, self.model.program.concepts
        is_candidate = ~find_overlapping_windows(inference.windows, self._corrected_values)
        if not self.is_seen.all():
            is_candidate &= ~self.is_seen
        is_corrected = (self._corrected_values >= 0).any(axis=1)
        rows = select_informative_windows(inference, is_candidate, is_corrected, count)
        records = []
        for log_probs in inference.concept_log_probs[rows]:
            maxima = [part.max(0) for part in log_probs.split(inference.rules.value_counts)]
            concept, (log_prob, index) = min(zip(concepts, maxima, strict=True), key=lambda pair: pair[1][0])
            records.append((concept.name, concept.values[index], float(log_prob.exp())))
        table = inference.windows[rows].to_frame().assign(answer=inference.verdicts[rows])
        table = table.join(pd.DataFrame(records, columns=["concept", "value", "probability"]))
        return table[["window", "concept", "value", "probability", "answer", "label", *_LOCATION_COLUMNS]]

    def suggest(self) -> pd.DataFrame:
        """Propose edits of single values in the rules. They are tuned only on the model's training windows.

        Returns:
            One row per edit, best first, with the columns of `Audit.suggestions`, the `diff` of the rule file
            and its whole new `text`. Those two are empty if the edit must be made by hand.
        """
        from neurosym_har.audit.suggestions import find_suggestions

        self._refresh_program()
        program, table = self.model.program, find_suggestions(self.model, self._uncorrected)
        edits = table[["activity", "concept", "new_value"]].itertuples(index=False)
        texts = [replace_required_value(program, *edit) or "" for edit in edits]
        diffs = [format_diff(program.text, text, program.name) if text else "" for text in texts]
        self._suggestions = program.text, table.assign(diff=diffs, text=texts).reset_index(drop=True)
        return self._suggestions[1].copy()

    def apply_suggestion(self, index: int) -> Change:
        """Put a suggested edit in force. `save_rules` writes it.

        Args:
            index: A row of the last `suggest`, from 0.

        Returns:
            The effect on the predictions.

        Raises:
            InputError: If there is no such row, or the rules changed since `suggest`.
        """
        self._refresh_program()
        if self._suggestions is None or self._suggestions[0] != self.rules_text:
            raise InputError("There are no suggestions for the active rules. Run suggest first.")
        table = self._suggestions[1]
        if index not in table.index:
            raise InputError(f"There is no such suggestion; the last suggest gave {len(table)}.")
        if not (text := table["text"][index]):
            raise InputError(
                "This suggestion has no diff, because no single clause states the value. Edit by hand."
            )
        edit = self.edit_rules(text)
        if edit.change is None:
            raise InputError("\n".join(["the edited rules have errors.", *map(str, edit.findings)]))
        return edit.change

    def _reload_for_training(self) -> None:
        """Reload modified rules, and raise unless they are valid apart from untrained concepts."""
        try:
            self.refresh()
        except InputError:
            if self._untrained_rules is None:
                raise
        if self.is_broken and self._untrained_rules is None and not self.has_unsaved_rules:
            raise InputError(f"{self.path}: has errors. Correct them before training; check lists them.")

    def _tabulate_scored_windows(self) -> pd.DataFrame:
        """Tabulate the windows that `accuracy` scores, indexed by row, with their `answer`."""
        self._refresh_program()
        windows = self.inference.windows
        labels = match_labels_to_rules(self.model.program, windows)
        is_scored, leaking = select_scored_windows(labels, self._get_excluded_mask())
        if not is_scored.any():
            raise InputError("The data has no labels. Fill in the manifest's activity column.")
        if leaking:
            emit_notice("No labelled window is held out, so these are training windows (leaking).")
        table = windows[is_scored].to_frame().set_index(np.flatnonzero(is_scored))
        return table.assign(label=labels[is_scored], answer=self.inference.verdicts[is_scored])
