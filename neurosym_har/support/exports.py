"""Export of a result's named figures and tables to image files, CSV, LaTeX and notebooks."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from html import escape
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import pandas as pd

from neurosym_har.errors import InputError, format_suggestion
from neurosym_har.support.files import StrPath
from neurosym_har.support.latex import format_latex_table
from neurosym_har.support.outputs import InputPaths, check_output, write_csv, write_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_VECTOR_SUFFIXES = ".svg", ".pdf"


class ExportMixin:
    """Export methods for a result class that implements `tables` and `plots`.

    Attributes:
        kind: The result's name in the output kind of its files, such as "audit".
        per_window_tables: The tables with one row per window, which `export` omits.
        latex_columns: The default columns in LaTeX of each table that is too wide for a page.
        notebook_tables: The tables that a notebook displays below the result's text.
    """

    kind: ClassVar[str] = "result"
    per_window_tables: ClassVar[tuple[str, ...]] = ()
    latex_columns: ClassVar[Mapping[str, Sequence[str]]] = {}
    notebook_tables: ClassVar[tuple[str, ...]] = ()

    def tables(self) -> dict[str, pd.DataFrame]:
        """Return all tables by name."""
        raise NotImplementedError

    def plots(self) -> Mapping[str, Callable[[], Figure]]:
        """Return the plotting function of each available figure by name."""
        raise NotImplementedError

    def format_caveats(self) -> str:
        """Return the text appended to each figure title and table caption, such as ` (simulated data)`."""
        return ""

    def figure(self, name: str) -> Figure:
        """Plot a figure.

        Args:
            name: A key of `plots()`.

        Returns:
            A new Matplotlib figure, annotated with the result's caveats.

        Raises:
            InputError: If there is no figure `name`.
        """
        figure = _get_by_name("figure", name, self.plots())()
        if caveats := self.format_caveats().strip():
            figure.suptitle(caveats, x=0.99, ha="right", size=8, color="#b3261e")
        return figure

    def save_figure(self, name: str, path: StrPath) -> None:
        """Plot a figure and write it to a file.

        Args:
            name: A key of `plots()`.
            path: The output file. Its suffix selects the format: `.svg`, `.pdf` or `.png`.

        Raises:
            InputError: If the name or the suffix is unknown, or `path` is a user's file.
        """
        from neurosym_har.support.figures import save_figure

        save_figure(self.figure(name), path)

    def to_latex(self, name: str, columns: Sequence[str] | None = None) -> str:
        """Format a table as LaTeX.

        Args:
            name: A key of `tables()`.
            columns: The columns to include. Defaults to `latex_columns[name]`, or else all.

        Returns:
            One or more `table` environments, which require the package booktabs.

        Raises:
            InputError: If the table or a column does not exist.
        """
        table = _get_by_name("table", name, self.tables())
        for column in columns or ():
            _get_by_name("column", column, dict.fromkeys(table.columns))
        if columns := columns or self.latex_columns.get(name):
            table = table[list(columns)]
        caption = name.replace("_", " ").capitalize() + self.format_caveats()
        return format_latex_table(move_index_to_column(table), caption)

    @classmethod
    def check_csv_outputs(cls, directory: StrPath, tables: Iterable[str], inputs: InputPaths = ()) -> None:
        """Check in advance that `to_csv` may write its files.

        Args:
            directory: The output directory.
            tables: The names of the tables.
            inputs: The paths that the run reads.

        Raises:
            InputError: If a file would replace an input or a user's file.
        """
        for name in tables:
            check_output(Path(directory, f"{name}.csv"), f"{cls.kind} table of {name}", inputs)

    def to_csv(self, folder: StrPath) -> None:
        """Write each table as `NAME.csv`, with spreadsheet formulas escaped.

        Args:
            folder: The output directory, which is created if necessary.

        Raises:
            InputError: If a user's file would be replaced. Nothing is written then.
        """
        tables = self.tables()
        self.check_csv_outputs(folder, tables)
        for name, table in tables.items():
            path = Path(folder, f"{name}.csv")
            write_csv(move_index_to_column(table), path, f"{self.kind} table of {name}")

    @classmethod
    def check_export_outputs(cls, directory: StrPath, figures: Iterable[str], tables: Iterable[str]) -> None:
        """Check in advance that `export` may write its files.

        Args:
            directory: The output directory.
            figures: The names of the figures.
            tables: The names of the tables.

        Raises:
            InputError: If a user's file would be replaced.
        """
        for name, suffix in product(figures, _VECTOR_SUFFIXES):
            check_output(Path(directory, name + suffix), f"{cls.kind} figure")
        for name in tables:
            check_output(Path(directory, f"{name}.tex"), f"{cls.kind} table")

    def export(self, directory: StrPath) -> None:
        """Write each figure as `NAME.svg` and `NAME.pdf`, and each summary table as `NAME.tex`.

        Args:
            directory: The output directory, which is created if necessary.

        Raises:
            InputError: If a user's file would be replaced. Nothing is written then.
        """
        from neurosym_har.support.figures import save_figure

        figures, tables = self.plots(), [name for name in self.tables() if name not in self.per_window_tables]
        self.check_export_outputs(directory, figures, tables)
        for name in figures:
            figure = self.figure(name)
            for suffix in _VECTOR_SUFFIXES:
                save_figure(figure, Path(directory, name + suffix), f"{self.kind} figure")
        for name in tables:
            write_text(self.to_latex(name), Path(directory, f"{name}.tex"), f"{self.kind} table")

    def _repr_html_(self) -> str:
        tables = self.tables()
        html_tables = [
            move_index_to_column(tables[name]).to_html(index=False, na_rep="n/a", float_format="%.3f")
            for name in self.notebook_tables
            if len(tables[name])
        ]
        return "".join([f'<pre style="white-space: pre-wrap">{escape(str(self))}</pre>', *html_tables])


def format_score_caveats(leaking: bool, simulated: bool) -> str:
    """Return the notes on leakage and simulated data that are appended to every displayed score."""
    return " (leaking: test windows overlap training data)" * leaking + " (simulated data)" * simulated


def move_index_to_column(table: pd.DataFrame) -> pd.DataFrame:
    """Return the table with a named index as its first column. An unnamed index is dropped."""
    return table.reset_index(drop=not table.index.name, allow_duplicates=True)


def _get_by_name[T](kind: str, name: str, items: Mapping[str, T]) -> T:
    if name not in items:
        raise InputError(f"This result has no {kind} called {name}. {format_suggestion(name, items)}")
    return items[name]
