"""The result of `extract`: rules, thresholds and scores, as tables, figures and files."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from neurosym_har.errors import InputError, emit_notice, format_short_list
from neurosym_har.evaluation.scores import AccuracySummary, summarise_accuracy
from neurosym_har.extraction.thresholds import COVERAGE_FILE_NAME, THRESHOLDS_FILE_NAME, Thresholds
from neurosym_har.logic import Program
from neurosym_har.logic.decision_tree import build_decision_tree
from neurosym_har.support.exports import ExportMixin, format_score_caveats
from neurosym_har.support.files import StrPath
from neurosym_har.support.outputs import InputPaths, check_output, is_replaceable, write_csv, write_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

RULES_FILE_NAME = "rules.pl"
_OUTPUT_KIND = "result of extract"
_FIGURE_FILE_NAMES = {"delta": "delta.png", "tree": "tree.svg"}


@dataclass(frozen=True, eq=False)
class Extraction(ExportMixin):
    """Rules and thresholds fitted on the training windows, with their scores on the test windows.

    Attributes:
        program: The rules.
        thresholds: The measure and the threshold of each concept.
        table: One row per window: the columns of `Windows.to_frame`, `part` (train or test), `predicted`
            ("" if undecided), the eight δ in degrees, and each other measure that has a threshold.
        accuracy_fitted_on_all: The resubstitution accuracy, as in the paper: fitted and scored on all data.
        leaking: Whether the test windows share frames with those that the thresholds were fitted on. It is
            None if supplied thresholds have no record of their training frames.
        simulated: Whether any window comes from a simulated recording.
        fixed_concepts: The concepts whose thresholds were supplied instead of fitted.
    """

    program: Program
    thresholds: Thresholds
    table: pd.DataFrame
    accuracy_fitted_on_all: float
    leaking: bool | None
    simulated: bool
    fixed_concepts: tuple[str, ...] = ()

    notebook_tables = ("thresholds", "activities")

    @property
    def scores(self) -> AccuracySummary:
        """The scores on the test windows. There is no forced choice, so an undecided window is an error."""
        return score_rows(self._test_rows)

    @property
    def accuracy(self) -> float:
        """The fraction of the test windows that are classified correctly."""
        return self.scores.accuracy

    def by_activity(self) -> pd.DataFrame:
        """Score the test windows of each activity.

        Returns:
            The columns `activity`, `windows`, `accuracy` and `mistaken_for` (the most frequent error).
        """
        records = []
        for label, rows in self._test_rows.groupby("label", sort=False):
            errors = rows.predicted[rows.predicted != label].replace("", "(undecided)")
            records.append((label, len(rows), score_rows(rows).accuracy, next(iter(errors.mode()), "")))
        return pd.DataFrame(records, columns=["activity", "windows", "accuracy", "mistaken_for"])

    def tables(self) -> dict[str, pd.DataFrame]:
        """Collect the tables.

        Returns:
            `thresholds`, `activities` (from `by_activity`) and `delta` (the attribute `table`), by name.
        """
        thresholds = self.thresholds.to_frame()[["concept", "measure", "threshold", "unit"]]
        thresholds["threshold"] = thresholds.threshold.map("{:g}".format)
        return {"thresholds": thresholds, "activities": self.by_activity(), "delta": self.table}

    def plots(self) -> dict[str, Callable[[], Figure]]:
        """List the figures.

        Returns:
            The plotting functions of `delta` and, if the rules form a decision tree, `tree`.
        """
        from neurosym_har.extraction.figures import plot_measures, plot_threshold_tree

        plots: dict[str, Callable[[], Figure]] = {}
        plots["delta"] = partial(plot_measures, self.table, self.thresholds)
        if tree := build_decision_tree(self.program):
            plots["tree"] = partial(plot_threshold_tree, tree, self.thresholds)
        return plots

    def format_caveats(self) -> str:
        """Describe the limitations of the scores.

        Returns:
            Parenthesised notes on leakage and simulated data, or "".
        """
        caveats = format_score_caveats(bool(self.leaking), self.simulated)
        if self.leaking is None:
            caveats += " (leaking if the given thresholds were chosen on the test windows)"
        return caveats

    def __str__(self) -> str:
        subset = "held-out windows" if self.leaking is False else "test windows"
        resubstitution = "Fitted and scored on all of the data, which leaks"
        return (
            f"Accuracy {self.accuracy:.3f} on {len(self._test_rows):,} {subset} "
            f"({self.scores.answered_text}){self.format_caveats()}.\n"
            f"{'Scored on all of the data' if self.fixed_concepts else resubstitution}, as in the paper: "
            f"{self.accuracy_fitted_on_all:.3f}{format_score_caveats(False, self.simulated)}."
        )

    def to_json(self) -> dict[str, Any]:
        """Summarise the result.

        Returns:
            The scores, window counts and thresholds, as `extract --json` prints them.
        """
        return {
            **self.scores._asdict(),
            "accuracy_fitted_on_all": self.accuracy_fitted_on_all,
            "train_windows": len(self.table) - len(self._test_rows),
            "test_windows": len(self._test_rows),
            "undecided_windows": int((self._test_rows.predicted == "").sum()),
            "leaking": self.leaking,
            "simulated": self.simulated,
            "given_thresholds": list(self.fixed_concepts),
            "thresholds": self.thresholds.to_json(),
            "activities": self.by_activity().to_dict("records"),
        }

    def save(self, folder: StrPath, overwrite: bool = False, inputs: InputPaths = ()) -> list[Path]:
        """Write the rules, the thresholds, `delta.csv` and the figures.

        Args:
            folder: The output directory, which is created if necessary.
            overwrite: Also replace files that were edited, or not written by `extract`.
            inputs: Paths that must not be replaced, even with `overwrite`.

        Returns:
            The paths written.

        Raises:
            InputError: If a protected file would be replaced, or the rules consult other files and are not
                already in `folder`. Nothing is written then.
        """
        writers = {Path(folder, name): write for name, write in self._make_writers(folder).items()}
        inputs = [*inputs, *self.table.file.unique()]
        for path in writers:
            check_output(path, _OUTPUT_KIND, inputs, overwrite=True)
        protected = [path for path in writers if not is_replaceable(path, _OUTPUT_KIND)]
        if protected and not overwrite:
            raise InputError(
                f"{format_short_list(protected, 5)}: edited, or not written by extract, so nothing was "
                "changed. Choose another directory, pass --overwrite, or keep your edits with --rules and "
                "--thresholds."
            )
        for path, write in writers.items():
            write(path, _OUTPUT_KIND, overwrite)
        return list(writers)

    def _make_writers(self, directory: StrPath) -> dict[str, Callable[..., None]]:
        """Return a function of (path, kind, overwrite) for each output file name."""
        from neurosym_har.support.figures import save_figure

        writers: dict[str, Callable[..., None]] = {}
        # Rules and thresholds that were read from `directory` are not rewritten, which preserves their text.
        if not _is_same_file(self.program.path, Path(directory, RULES_FILE_NAME)):
            if self.program.includes:
                raise InputError(
                    f"{self.program.name}: consults {format_short_list(self.program.includes)}, so a copy "
                    "would not run alone. Name it rules.pl, and use its directory as the output."
                )
            writers[RULES_FILE_NAME] = partial(write_text, self.program.text)
        if not _is_same_file(self.thresholds.path, Path(directory, THRESHOLDS_FILE_NAME)):
            writers[THRESHOLDS_FILE_NAME] = partial(write_csv, self.thresholds.to_frame())
            if self.thresholds.fitted_on:
                writers[COVERAGE_FILE_NAME] = partial(write_text, self.thresholds.serialise_coverage())
        writers["delta.csv"] = partial(write_csv, self.table.round(4))
        for name in self.plots():
            writers[_FIGURE_FILE_NAMES[name]] = partial(save_figure, self.figure(name))
        if _FIGURE_FILE_NAMES["tree"] not in writers:
            emit_notice(f"{self.program.name}: these rules form no decision tree, so none is drawn.")
        return writers

    @property
    def _test_rows(self) -> pd.DataFrame:
        return self.table[self.table.part == "test"]


def score_rows(rows: pd.DataFrame) -> AccuracySummary:
    """Score a subset of the rows of `Extraction.table`."""
    predicted = rows.predicted.to_numpy()
    return summarise_accuracy(rows.label.to_numpy(), predicted, predicted)


def _is_same_file(first: Path | None, second: Path) -> bool:
    return first is not None and first.exists() and second.exists() and first.samefile(second)
