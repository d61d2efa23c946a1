"""The state of a workbench: a model, encoded data, corrections, and the rules that are being edited."""

import os
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from neurosym_har.errors import InputError, aggregate_notices, emit_notice, format_short_list
from neurosym_har.loading import load_model
from neurosym_har.logic import Program
from neurosym_har.logic.checks import RuleFinding, check_rules, load_checked_program
from neurosym_har.logic.checks.findings import quote_line
from neurosym_har.logic.source import MAX_RULE_FILE_BYTES, RuleError, parse_source
from neurosym_har.model.binding import find_trained_concept
from neurosym_har.model.inference import Inference
from neurosym_har.model.model import Model, Rules
from neurosym_har.model.queries import build_window_data
from neurosym_har.shell.changes import Accuracy, Change, measure_accuracy
from neurosym_har.support.files import PROGRAMS_DIRECTORY, StrPath, read_file_stamp, read_text
from neurosym_har.support.outputs import write_text
from neurosym_har.support.settings import Engine
from neurosym_har.training.corrections import (
    COLUMNS,
    apply_corrections,
    encode_corrections,
    find_overlapping_windows,
    get_default_corrections_path,
    read_corrections,
)
from neurosym_har.windows.inputs import Data

FileStamps = dict[Path, tuple[int, ...] | None]


@dataclass(frozen=True)
class RuleEdit:
    """The result of `Workbench.edit_rules`.

    Attributes:
        findings: The errors and warnings in the text.
        change: The effect on the predictions; None if the text was not put in force.
        needs_training: Whether the text is valid but has an untrained concept. `train` then uses it.
    """

    findings: list[RuleFinding]
    change: Change | None = None
    needs_training: bool = False


class _UntrainedRules(NamedTuple):
    """Valid rules that wait for `train`, and whether they are those of the file `program.path`."""

    program: Program
    is_saved: bool


class Session:
    """The part of `Workbench` that holds its state and changes its rules. See there for the arguments."""

    inference: Inference
    _loaded_stamps: FileStamps

    def __init__(
        self,
        model: Model | StrPath,
        data: Data,
        rules: Rules | None = None,
        engine: Engine = "circuit",
        corrections: StrPath | None = None,
    ) -> None:
        if not isinstance(model, Model | str | os.PathLike):
            raise InputError(f"model must be a Model or a file path; got {type(model).__name__}.")
        self.model = (model if isinstance(model, Model) else load_model(model)).with_rules(rules)
        self.engine = engine
        self._untrained_rules: _UntrainedRules | None = None
        self._track_file(self.model.program)
        corrections = corrections or (self.model.file and get_default_corrections_path(self.model.file))
        self.corrections_path = Path(corrections).absolute() if corrections else None
        self.corrections = pd.DataFrame(columns=COLUMNS)
        self.corrections = self._read_corrections()
        self._uncorrected = self.model.infer(data, encode_idle=False)
        self._set_corrections(self.corrections)

    def __repr__(self) -> str:
        return f"<Workbench: {self.model.program.name} on {len(self.inference.windows):,} windows>"

    @cached_property
    def is_seen(self) -> np.ndarray:
        """(window,), whether a window shares data with the model's training data."""
        return self.model.seen.overlaps(self.inference.windows)

    @property
    def rules_text(self) -> str:
        """The text of the active rules."""
        return self.model.program.text

    @property
    def has_unsaved_rules(self) -> bool:
        """Whether the active rules differ from those that were last loaded or saved."""
        return self.rules_text != self._saved_text

    @property
    def is_stale(self) -> bool:
        """Whether a rule file was modified since it was last loaded."""
        return self.get_file_stamps() != self._loaded_stamps

    def accuracy(self) -> Accuracy | None:
        """Score the predictions against the labels.

        Returns:
            The accuracy on the labelled windows that are neither seen nor corrected. If there are none, the
            accuracy on all labelled windows, marked as leaking. None without labels.
        """
        self._refresh_program()
        return measure_accuracy(self.model, self._uncorrected, self._get_excluded_mask())

    def load_rules(self, rules: Rules) -> Change:
        """Switch to other rules and track their file.

        Args:
            rules: A rule file, bundled program name or `Program`.

        Returns:
            The effect on the predictions.

        Raises:
            InputError: If the rules have errors or an untrained concept. The last valid rules stay in
                force, and in the second case `train` uses the new ones.
        """
        change = self._switch_model(self._bind_rules(rules, is_saved=True))
        self._track_file(self.model.program)
        return change

    def edit_rules(self, text: str) -> RuleEdit:
        """Put unsaved rule text in force. If it has errors, the last valid rules stay.

        Args:
            text: The whole rule file. It may consult the files that the active rules do.

        Returns:
            The findings of `check`, and the effect on the predictions.
        """
        current, findings, self._untrained_rules = self.model.program, [], None
        try:
            program = Program(replace(parse_source(text, current.name, current.includes), path=self.path))
            findings = check_rules(program)
            if any(finding.severity == "error" for finding in findings):
                return RuleEdit(findings)
            with aggregate_notices({str(finding) for finding in findings}):
                change = self._switch_model(self._bind_rules(program, is_saved=False))
        except InputError as error:
            line, cause = (error.line or 1, error.reason) if isinstance(error, RuleError) else (1, str(error))
            finding = RuleFinding("error", current.name, line, quote_line(text, line), cause, "")
            return RuleEdit([finding, *findings], needs_training=self._untrained_rules is not None)
        return RuleEdit(findings, change)

    def save_rules(self, path: StrPath | None = None) -> Path:
        """Write the active rules, and track that file.

        Args:
            path: A new rule file. Consulted files are written relative to its directory. None replaces the
                tracked file.

        Returns:
            The path of the rule file.

        Raises:
            InputError: If a new file exists already, or the tracked file was modified since it was loaded.
        """
        program = self.model.program
        if path is None:
            path = self._check_tracked_file()
            write_text(program.text, path, "rule file", overwrite=True)
            self._track_file(program)
            return path
        path = Path(path)
        includes = {name: text for name, text in program.includes.items() if not name.startswith("library/")}
        texts = {path: program.text} | {path.parent / name: text for name, text in includes.items()}
        for file in texts:
            if os.path.lexists(file):
                raise InputError(f"{file}: exists already. Load it, or choose another name or directory.")
        for file, text in texts.items():
            write_text(text, file, "rule file")
        self.load_rules(path)
        return path

    def refresh(self) -> Change | None:
        """Reload the rule file if it was modified since it was last loaded.

        Returns:
            The effect on the predictions, or None if no file was modified.

        Raises:
            InputError: If the modified file has errors, or would replace unsaved rules; raised once per
                modification.
        """
        stamps = self.get_file_stamps()
        if self.path is None or stamps == self._loaded_stamps:
            return None
        self._loaded_stamps = stamps
        if self.has_unsaved_rules:
            self.has_conflict = True
            raise InputError(
                f"{self.path}: was modified, but the active rules have unsaved edits, so they stay. "
                "Save them to another file, or load this one to discard them."
            )
        self.is_broken = True
        try:
            change = self._switch_model(self._bind_rules(self.path, is_saved=True))
            self.is_broken, self.has_conflict, self._saved_text = False, False, self.rules_text
        finally:
            # Keep the stamps from before the reload, so that a concurrent save is detected.
            self._loaded_stamps = {
                file: stamps.get(file, stamp) for file, stamp in self.get_file_stamps().items()
            }
        return change

    def get_file_stamps(self) -> FileStamps:
        """Read the modification stamps of the rule files.

        Returns:
            (mtime_ns, ctime_ns, size, inode) by path, or None for a missing file. While the rules are
            broken, every `.pl` file in their directory is included, because the error may be in any.
        """
        if self.path is None:
            return {}
        directory = self.path.parent
        files = [self.path, *(directory / name for name in self.model.program.includes)]
        files += directory.glob("*.pl") if self.is_broken else ()
        return {file: read_file_stamp(file) for file in files}

    def get_row(self, window: str) -> int:
        """Convert a window name to an index.

        Args:
            window: A window name, such as `w12`.

        Returns:
            The window's row in `inference`.

        Raises:
            InputError: If there is no such window.
        """
        return build_window_data(self.inference).get_row(window)

    def _track_file(self, program: Program) -> None:
        """Record `program` as the saved rules, and watch its file if it has one."""
        self.path, self._saved_text = program.path.absolute() if program.path else None, program.text
        self.is_broken = self.has_conflict = False
        self._loaded_stamps = self.get_file_stamps()
        with suppress(InputError):  # The file may have been modified since the model read it.
            if self.path and read_text(self.path, MAX_RULE_FILE_BYTES) != program.text:
                self._loaded_stamps = {}

    def _check_tracked_file(self) -> Path:
        """Return the tracked file if replacing it loses nothing."""
        if self.path is None or self.path.is_relative_to(PROGRAMS_DIRECTORY):
            raise InputError(
                "The rules have no file of their own. Save them to a new file, such as rules.pl."
            )
        if self.path.exists() and read_text(self.path, MAX_RULE_FILE_BYTES) != self._saved_text:
            raise InputError(
                f"{self.path}: was modified since it was loaded. Save the rules to another file."
            )
        return self.path

    @aggregate_notices()
    def _bind_rules(self, rules: Rules, is_saved: bool) -> Model:
        """Return the model under `rules`. With untrained concepts, keep them for `train` and raise."""
        self._untrained_rules = None
        program = load_checked_program(rules)
        untrained = [c for c in program.concepts if not find_trained_concept(c, self.model.state.program)]
        if untrained and program.activities:
            self._untrained_rules = _UntrainedRules(program, is_saved)
            names = format_short_list(concept.name for concept in untrained)
            raise untrained[0].statement.make_error(
                f"the networks are untrained for {names}, with these values. Run train to learn them."
            )
        return self.model.with_rules(program)

    def _switch_model(self, model: Model) -> Change:
        uncorrected, is_excluded = model.infer(self._uncorrected), self._get_excluded_mask()
        values = encode_corrections(self.corrections, model.program, uncorrected.windows)
        inference = apply_corrections(uncorrected, values)
        before = measure_accuracy(self.model, self._uncorrected, is_excluded)
        after = measure_accuracy(model, uncorrected, is_excluded)
        change = Change.from_inferences(model.program.name, self.inference, inference, before, after)
        self.model, self._uncorrected, self.inference = model, uncorrected, inference
        self._corrected_values = values
        return change

    def _read_corrections(self) -> pd.DataFrame:
        """Read the table if it has a file, which another program may have edited."""
        path = self.corrections_path
        return read_corrections(path) if path and path.exists() else self.corrections

    def _set_corrections(self, corrections: pd.DataFrame) -> None:
        uncorrected = self._uncorrected
        values = encode_corrections(corrections, self.model.program, uncorrected.windows)
        if (is_unencoded := (values >= 0).any(axis=1) & np.isnan(uncorrected.novelty)).any():
            encoded = self.model.infer(uncorrected.windows[is_unencoded])
            uncorrected.features[is_unencoded], uncorrected.novelty[is_unencoded] = (
                encoded.features,
                encoded.novelty,
            )
            self._uncorrected = self.model.infer(uncorrected)
        self.corrections, self._corrected_values = corrections, values
        self.inference = apply_corrections(self._uncorrected, values)

    def _get_excluded_mask(self) -> np.ndarray:
        """Return the windows that are not held out: those that were seen, or overlap a corrected one."""
        return self.is_seen | find_overlapping_windows(self.inference.windows, self._corrected_values)

    def _refresh_program(self) -> Program:
        """Reload modified rules, emit changes and errors as notices, and return the program with states."""
        try:
            if change := self.refresh():
                emit_notice(str(change))
        except InputError as error:
            emit_notice(str(error))
        if self.is_broken and self.path:
            emit_notice(f"{self.path.name} has errors, so this answer is from the last valid rules.")
        return self.inference.program
