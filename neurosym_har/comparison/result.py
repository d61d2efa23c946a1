"""The result of `compare`: each method's score, and paired differences."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from neurosym_har.audit.result import Audit
from neurosym_har.support.exports import ExportMixin, format_score_caveats
from neurosym_har.support.files import StrPath
from neurosym_har.support.outputs import check_output, write_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TABLE_NAMES, FIGURE_NAMES = ("methods", "folds", "differences", "runs"), ("scores", "differences")
REPORT_FILE_NAME = "report.html"


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(ExportMixin):
    """The result of `compare`. The score is the forced-choice accuracy per clip, without abstention.

    Attributes:
        runs: One row per `method`, `fold` and `seed`, with the fields of `Scores`.
        user_method_names: The names of the methods that are not controls.
        audits: The audit of each (method, fold, seed). Empty unless `audit=True`.
    """

    runs: pd.DataFrame
    user_method_names: tuple[str, ...]
    audits: dict[tuple[str, str, int], Audit]

    kind = "comparison"
    notebook_tables = ("folds", "differences")
    latex_columns: ClassVar = {"runs": ["method", "fold", "seed", "clip_accuracy", "clip_answered"]}

    @property
    def leaking(self) -> bool:
        """Whether the test windows of any run overlap its training windows."""
        return bool(self.runs.leaking.any())

    @property
    def simulated(self) -> bool:
        """Whether any run used simulated data."""
        return bool(self.runs.simulated.any())

    @cached_property
    def methods(self) -> pd.DataFrame:
        """One row per method: the score's `mean` and `sd` over its runs, and mean secondary scores."""
        by_method = self.runs.groupby("method", sort=False)
        table = by_method.clip_accuracy.agg(mean="mean", sd="std")
        other_scores = by_method[["clip_answered", "clip_answered_accuracy", "accuracy"]].mean()
        return table.join(
            other_scores.set_axis(["answered", "right if answered", "per window"], axis=1)
        ).rename_axis("name")

    @cached_property
    def folds(self) -> pd.DataFrame:
        """The score averaged over seeds, shape (method, fold)."""
        table = self.runs.pivot_table("clip_accuracy", "method", "fold", sort=False)
        return table.rename_axis(index="name", columns=None)

    @cached_property
    def differences(self) -> pd.DataFrame:
        """Each user method's score minus each later method's, with a paired 95% t interval over folds.

        Seeds share their test clips and are not independent samples, so they are averaged first.
        """
        from scipy.special import stdtrit

        rows, fold_count = [], self.folds.shape[1]
        for index, name in enumerate(self.user_method_names):
            for other_name in self.folds.index[index + 1 :]:
                fold_differences = self.folds.loc[name] - self.folds.loc[other_name]
                mean, half_width = (
                    fold_differences.mean(),
                    stdtrit(fold_count - 1, 0.975) * fold_differences.sem(),
                )
                win_count = np.count_nonzero(fold_differences > 0)
                rows.append([name, other_name, mean, mean - half_width, mean + half_width, win_count])
        return pd.DataFrame(rows, columns=["method", "minus", "difference", "low", "high", "folds_won"])

    def __repr__(self) -> str:
        return f"<Comparison of {len(self.methods)} methods on {self.folds.shape[1]} folds>"

    def __str__(self) -> str:
        lines = [f"{name}: {text}" for name, text in self._format_mean_and_sd().items()]
        return "\n".join([f"Accuracy per clip{self.format_caveats()}", *lines])

    def format_caveats(self) -> str:
        """Return the title suffix that marks leaking splits and simulated data, or an empty string."""
        return format_score_caveats(self.leaking, self.simulated)

    def tables(self) -> dict[str, pd.DataFrame]:
        """Return the tables `methods`, `folds`, `differences` and `runs`, by name."""
        tables = {name: getattr(self, name) for name in TABLE_NAMES}
        return tables | {"folds": self.folds.assign(**{"mean ± sd": self._format_mean_and_sd()})}

    def plots(self) -> Mapping[str, Callable[[], Figure]]:
        """Return the functions that plot `scores` and, for several methods, `differences`, by name."""
        from neurosym_har.comparison import figures

        plots = {"scores": lambda: figures.plot_scores(self.folds, self.methods)}
        if len(self.differences):
            plots["differences"] = lambda: figures.plot_differences(self.differences)
        return plots

    def to_dict(self) -> dict[str, Any]:
        """Convert the comparison to a dictionary.

        Returns:
            The object that `compare --json` prints. A method's `scores` are ordered by fold, then by seed.
        """
        scores = self.runs.groupby("method").clip_accuracy.agg(list)
        methods = [
            {"name": name, "mean": row["mean"], "sd": row["sd"], "scores": scores.loc[name]}
            | {"folds": self.folds.loc[name].to_dict(), "control": name not in self.user_method_names}
            for name, row in zip(self.methods.index, self.methods.to_dict("records"), strict=True)
        ]
        return {
            "methods": methods,
            "folds": list(self.folds),
            "seeds": self.runs.seed.unique().tolist(),
            "differences": self.differences.to_dict("records"),
            "runs": self.runs.to_dict("records"),
            "leaking": self.leaking,
            "simulated": self.simulated,
        }

    def to_html(self, path: StrPath) -> None:
        """Write the report as a self-contained HTML file without scripts.

        Args:
            path: The output file.

        Raises:
            InputError: If `path` is not writable, or is a user's file that would be overwritten.
        """
        from neurosym_har.audit.report import render_template

        page = render_template(__package__, "comparison.html", self.plots(), comparison=self)
        write_text(page, path, "comparison report")

    @classmethod
    def check_output_directory(cls, output_directory: StrPath) -> None:
        """Check that `save` would overwrite none of the user's files.

        Args:
            output_directory: The directory to check.

        Raises:
            InputError: If an output file is not writable, or is a user's file.
        """
        check_output(Path(output_directory, REPORT_FILE_NAME), "comparison report")
        cls.check_csv_outputs(output_directory, TABLE_NAMES)
        cls.check_export_outputs(output_directory, FIGURE_NAMES, TABLE_NAMES)

    def save(self, output_directory: StrPath) -> None:
        """Write `report.html`, each table as CSV and LaTeX, and each figure as SVG and PDF.

        Args:
            output_directory: The directory to write to.

        Raises:
            InputError: As for `check_output_directory`.
        """
        self.check_output_directory(output_directory)
        self.to_html(Path(output_directory, REPORT_FILE_NAME))
        self.to_csv(output_directory)
        self.export(output_directory)

    def _format_mean_and_sd(self) -> pd.Series:
        def format_row(row: pd.Series) -> str:
            return f"{row['mean']:.3f}" + ("" if np.isnan(row["sd"]) else f" ± {row['sd']:.3f}")

        return self.methods.apply(format_row, axis=1)
