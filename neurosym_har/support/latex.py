"""Formatting tables as LaTeX, with all cell text escaped."""

import numpy as np
import pandas as pd

from neurosym_har.support.terminal import format_cell

_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    # At the start of a row, these two would be parsed as options of the preceding `\\`.
    | {"[": "{[}", "*": "{*}"}
    # Braces prevent ligatures such as `--`.
    | {"-": "-{}", "`": r"\textasciigrave{}", '"': r"\texttt{\char34}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    | {"δ": r"$\delta$", "±": r"$\pm$", "≤": r"$\le$", "≥": r"$\ge$"}
)
# A column with a longer cell is typeset as a paragraph column.
_MAX_UNWRAPPED_LENGTH = 40
# LaTeX truncates a table that is longer than a page, so tables are paginated by their estimated line count.
_MAX_LINES_PER_PAGE, _CHARACTERS_PER_LINE = 40, 26
# Shrinks a wide table to the line width. Without graphicx, it has no effect.
_RESIZE_COMMANDS = (
    r"\providecommand{\resizebox}[3]{#3}",
    r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
)


def format_latex_table(table: pd.DataFrame, caption: str | None = None) -> str:
    """Format the columns, without the index, as a booktabs `tabular`.

    With a `caption`, each page of rows is wrapped in a `table` environment and shrunk to the line width.
    """
    if not caption:
        return "\n".join([r"% Needs \usepackage{booktabs}.", _format_tabular(table), ""])
    lines = [r"% Needs \usepackage{booktabs}, and graphicx to fit a wide table to the page."]
    for page_index, page in enumerate(_split_into_pages(table)):
        title = _escape_text(caption) + ", continued" * (page_index > 0)
        lines += [r"\begin{table}", r"\centering", rf"\caption{{{title}}}"]
        lines += [*_RESIZE_COMMANDS, _format_tabular(page) + "}", r"\end{table}"]
    return "\n".join([*lines, ""])


def _escape_text(text: str) -> str:
    """Escape `text` as one line of LaTeX. Non-ASCII letters remain UTF-8."""
    return format_cell(text).translate(_ESCAPES)


def _split_into_pages(table: pd.DataFrame) -> list[pd.DataFrame]:
    lengths = np.array([max(len(format_cell(value)) for value in row) for row in table.to_numpy()])
    line_counts = np.where(lengths > _MAX_UNWRAPPED_LENGTH, np.ceil(lengths / _CHARACTERS_PER_LINE), 1)
    return [page for _, page in table.groupby((line_counts.cumsum() - 1) // _MAX_LINES_PER_PAGE)] or [table]


def _format_tabular(table: pd.DataFrame) -> str:
    alignments, columns = "", []
    for name, column in table.items():
        cells = [format_cell(value, str(name)) for value in column]
        if column.dtype.kind in "iuf":
            alignments += "r"
            columns.append([cell.replace("-", "$-$") for cell in cells])
        else:
            is_wrapped = max(map(len, cells), default=0) > _MAX_UNWRAPPED_LENGTH
            alignments += r"p{0.4\linewidth}" if is_wrapped else "l"
            columns.append([_escape_text(cell) for cell in cells])
    header = [_escape_text(str(name)) for name in table.columns]
    rows = [" & ".join(cells) + r" \\" for cells in (header, *zip(*columns, strict=True))]
    lines = [rf"\begin{{tabular}}{{{alignments}}}", r"\toprule", rows[0], r"\midrule", *rows[1:]]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}"])
