"""Terminal output with Rich markup disabled, so that user-supplied text is printed literally."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table

if TYPE_CHECKING:
    import pandas as pd


def create_console() -> Console:
    """Create a console on the current standard output, wide enough not to wrap lines in a pipe."""
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 400
    return console


def print_table(frame: pd.DataFrame, title: str | None = None, max_rows: int | None = None) -> None:
    """Print the first `max_rows` rows without the index. NaN prints as `n/a`, meaning not measurable."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name, dtype in frame.dtypes.items():
        table.add_column(str(name), justify="right" if dtype.kind in "iuf" else "left", overflow="fold")
    for row in frame.iloc[:max_rows].itertuples(index=False):
        table.add_row(*map(format_cell, row, map(str, frame.columns), strict=True))
    console = create_console()
    if title:
        console.print(title, style="bold")
    console.print(table)
    if max_rows is not None and len(frame) > max_rows:
        console.print(f"... and {len(frame) - max_rows:,} more", style="dim")


def format_cell(value: object, column: str = "") -> str:
    """Format a value as one printable line. Floats get three decimals, or two in a column of seconds."""
    if value is None or value != value:
        return "n/a"
    if isinstance(value, float):
        return f"{value:.2f}" if column.endswith("_s") else f"{value:.3f}"
    return "".join(character if character.isprintable() else " " for character in str(value))
